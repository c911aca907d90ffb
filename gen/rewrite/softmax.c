// Recognises a softmax, however its statements are worded.
#include "gen/rewrite/softmax.h"

#include "gen/ir/poly.h"
#include "gen/ir/words.h"

#include <math.h>

enum { MOST_NODES = 256, MOST_INLINED = 16, DEEPEST = 8 };

typedef struct {
  const Kernel *kernel;
  Pool *pool;
  Softmax *softmax;
  const Lifetime *lives;
  const Expr *offset; // of a key's place from the index of a reduction
  int first;          // of the stages that it takes in
} Finder;

static Exprs nodes_of(const Finder *finder, const Expr *expr) { return postorder(finder->pool->arena, &expr, 1); }

static bool is_real_constant(const Expr *expr, double value) {
  return is_constant(expr) && is_real(type_of(expr)) && expr->head.number.real == value;
}

static bool is_exponential(const Expr *expr) { return op_of(expr) == OP_EXP || op_of(expr) == OP_EXP2; }

// Terms ---------------------------------------------------------------------------------------------------------------

static bool is_plain(const Finder *finder, const Stage *stage) {
  const Exprs nodes = stage_nodes(finder->pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR || is_on_words(op_of(node))) return false;
  return nodes.count <= MOST_NODES && !stage->scan && !stage->accumulates && may_reorder(finder->kernel, stage);
}

// The stage of a `let` that has a value for each row and key, if `read` is of one; or NULL.
static const Stage *find_keyed_let(const Finder *finder, const Expr *read, const Index *key) {
  const Tensor *tensor = read->head.tensor;
  const Indices rows = finder->softmax->rows;
  if (!tensor || tensor->role != ROLE_LET || tensor->rank != rows.count + 1) return NULL;
  const Lifetime life = finder->lives[tensor->id];
  const Stage *let = finder->kernel->stages.items[life.first];
  if (life.last_store != life.first || !is_true(let->guard) || let->axes.count - let->reduced != tensor->rank ||
      !is_plain(finder, let))
    return NULL;
  int keys = 0;
  for (int at = 0; at < tensor->rank; at++) {
    const Index *own = let->axes.items[at];
    if (bare_index(let->subscripts[at]) != own) return NULL;
    if (has_index(rows, own) ? read_subscripts(read)[at] != let->subscripts[at]
                             : poly_slope(finder->pool, read_subscripts(read)[at], key) != 1)
      return NULL;
    keys += !has_index(rows, own);
  }
  for (int at = tensor->rank; at < let->axes.count; at++)
    if (!is_static(let->axes.items[at]->extent)) return NULL;
  return keys == 1 ? let : NULL;
}

static int key_dimension(const Finder *finder, const Stage *let) {
  int at = 0;
  while (has_index(finder->softmax->rows, let->axes.items[at])) at++;
  return at;
}

static void note_replaced(Finder *finder, const Tensor *tensor) {
  PUSH(finder->pool->arena, finder->softmax->replaced, tensor);
  finder->first = (int)lesser(finder->first, finder->lives[tensor->id].first);
}

// Or NULL if it grows too large.
static const Expr *inlined_term(Finder *finder, const Stage *stage) {
  const Expr *term = stage->body;
  for (int count = 0; count < MOST_INLINED; count++) {
    const Exprs nodes = nodes_of(finder, term);
    const Expr *before = term;
    for (int at = 0; at < nodes.count && nodes.count <= MOST_NODES && term == before; at++) {
      const Expr *read = nodes.items[at];
      const Stage *let = find_keyed_let(finder, read, LAST(stage->axes));
      if (!let || let->reduction) continue;
      note_replaced(finder, let->target);
      term = replace_node(finder->pool, term, read, value_at(finder->pool, let, let->guard, read_subscripts(read)));
    }
    if (term == before) return nodes.count <= MOST_NODES ? term : NULL;
  }
  return NULL;
}

typedef struct {
  const Finder *finder;
  const Index *axis;
  Op failing; // the bounds test of a key's place that is taken to fail, if it is one
} Placing;

static bool is_within(const Expr *subscript, const Expr *dimension) {
  const Index *index = inner_index(subscript);
  return index && (bare_index(subscript) ? bound_of(index) : index->divided->extent) == dimension;
}

// Blocks read at keys that a row does not take, where only a bounds test is safe.
static const Expr *guard_by_bounds(Pool *pool, const Index *key, const Tensor *tensor, const Expr *const *operands) {
  const Expr *guard = expr_truth(pool, true);
  Exprs tests = conjuncts(pool->arena, operands[0]);
  bool was_vouched = false;
  FOR_EACH (const Expr *, test, tests) {
    if (!is_static(test) || is_constant(test)) continue;
    tests.items[test_at] = guard;
    was_vouched = true;
  }
  for (int at = 0; at < tensor->rank; at++) {
    if (is_within(operands[1 + at], tensor->dimensions[at]) ||
        (!was_vouched && !has_index(operands[1 + at]->free, key)))
      continue;
    PUSH(pool->arena, tests, expr_with_integer(pool, OP_GREATER_EQUAL, operands[1 + at], 0));
    PUSH(pool->arena, tests, expr_binary(pool, OP_LESS, operands[1 + at], tensor->dimensions[at]));
  }
  FOR_EACH (const Expr *, test, tests) guard = expr_binary(pool, OP_AND, guard, test);
  tests = conjuncts(pool->arena, guard);
  guard = expr_truth(pool, true);
  FOR_EACH (const Expr *, test, tests) guard = expr_binary(pool, OP_AND, guard, test);
  return guard;
}

static const Expr *place_node(void *data, const Expr *old, const Expr *const *operands) {
  const Placing *placing = data;
  Pool *pool = placing->finder->pool;
  const Index *key = placing->finder->softmax->key;
  const Op op = op_of(old);
  if (!has_index(old->free, placing->axis) && (!old->head.tensor || is_true(read_guard(old)))) return NULL;
  if (bare_index(old)) return expr_binary(pool, OP_SUBTRACT, expr_index(pool, key), placing->finder->offset);
  if (old->head.tensor) {
    const Expr *read = expr_read(pool, old->head.tensor, expr_truth(pool, true), operands + 1);
    return find_keyed_let(placing->finder, read, key)
               ? read
               : expr_read(pool, old->head.tensor, guard_by_bounds(pool, key, old->head.tensor, operands),
                           operands + 1);
  }
  if (op == placing->failing && bare_index(operands[0]) == key &&
      operands[1] == (op == OP_LESS ? key->extent : expr_integer(pool, 0)))
    return expr_truth(pool, false);
  const bool is_sum = (op == OP_ADD || op == OP_SUBTRACT) && type_of(old) == TYPE_I64;
  return is_sum && !is_constant(placing->finder->offset) ? poly_canonical(pool, expr_make(pool, old->head, operands, 2))
                                                         : NULL;
}

static const Expr *by_place(const Finder *finder, const Expr *term, const Index *axis, Op failing) {
  return rewrite(&(Rewriter){.pool = finder->pool, .rule = place_node, .data = &(Placing){finder, axis, failing}},
                 term);
}

static bool vanishes(const Expr *term, int depth) {
  const Op op = op_of(term);
  if (is_exponential(term))
    return op_of(term->operands[0]) == OP_SUBTRACT && is_real_constant(term->operands[0]->operands[0], -INFINITY);
  if (!depth || (op != OP_MULTIPLY && op != OP_DIVIDE)) return is_real_constant(term, 0);
  return vanishes(term->operands[0], depth - 1) || (op == OP_MULTIPLY && vanishes(term->operands[1], depth - 1));
}

// A reduction's term at a key's place; or NULL if it may have terms that count and are at no place.
static const Expr *placed_term(const Finder *finder, const Stage *stage, const Expr *term) {
  Pool *pool = finder->pool;
  const Index *axis = LAST(stage->axes);
  Exprs facts = {0};
  FOR_EACH (const Index *, row, finder->softmax->rows)
    PUSH(pool->arena, facts,
         expr_binary(pool, OP_SUBTRACT,
                     expr_with_integer(pool, OP_SUBTRACT, row->divided ? row->divided->extent : row->extent, 1),
                     row->divided ? row->whole : expr_index(pool, row)));
  const Expr *past = expr_binary(pool, OP_ADD, finder->offset, axis->extent), *length = finder->softmax->key->extent;
  for (int is_past = 0; is_past < 2; is_past++) {
    if (is_past && bound_of(axis) == length && is_integer_constant(finder->offset, 0)) continue;
    if (poly_nonnegative(pool, is_past ? expr_binary(pool, OP_SUBTRACT, length, past) : finder->offset, facts))
      continue;
    const Expr *outside = by_place(finder, term, axis, is_past ? OP_LESS : OP_GREATER_EQUAL);
    if (!(stage->reduction == REDUCE_MAX ? is_real_constant(outside, -INFINITY) : vanishes(outside, DEEPEST)))
      return NULL;
  }
  return by_place(finder, term, axis, OP_CONSTANT);
}

// Scores --------------------------------------------------------------------------------------------------------------

// Whether it reads what is not known before the maximum is.
static bool is_late(const Finder *finder, const Expr *expr) {
  const Exprs nodes = nodes_of(finder, expr);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && finder->lives[node->head.tensor->id].last_store >= finder->softmax->place) return true;
  return false;
}

static bool find_keys(Finder *finder, const Stage *maximum, const Expr *term) {
  Pool *pool = finder->pool;
  const Index *axis = LAST(maximum->axes);
  const Expr *length = bound_of(axis);
  finder->offset = expr_integer(pool, 0);
  const Exprs nodes = nodes_of(finder, term);
  FOR_EACH (const Expr *, node, nodes) {
    const Stage *let = find_keyed_let(finder, node, axis);
    if (!let) continue;
    const int at = key_dimension(finder, let);
    length = let->target->dimensions[at];
    finder->offset =
        poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, read_subscripts(node)[at], expr_index(pool, axis)));
  }
  // The bound of an extent that is read may be only that of its type.
  if (!length || (length == axis->bound && is_constant(length)) || is_late(finder, finder->offset)) return false;
  Softmax *softmax = finder->softmax;
  softmax->key = new_index(pool, axis->name, length);
  const Expr *count = expr_clamp(pool, axis->extent, 0, INT64_C(1) << 62);
  softmax->begin = expr_binary(pool, OP_MAX, finder->offset, expr_integer(pool, 0));
  softmax->end = axis->extent == length && is_integer_constant(finder->offset, 0)
                     ? length
                     : expr_binary(pool, OP_MIN, expr_binary(pool, OP_ADD, finder->offset, count), length);
  return true;
}

static bool note_products(Finder *finder, const Expr *term) {
  Pool *pool = finder->pool;
  Softmax *softmax = finder->softmax;
  const Exprs nodes = nodes_of(finder, term);
  FOR_EACH (const Expr *, node, nodes) {
    const Stage *let = find_keyed_let(finder, node, softmax->key);
    bool is_known = !let;
    FOR_EACH (const Expr *, read, softmax->product_reads) is_known |= read == node;
    if (is_known) continue;
    const int at = key_dimension(finder, let);
    if (bare_index(read_subscripts(node)[at]) != softmax->key || let->target->dimensions[at] != softmax->key->extent ||
        !let->reduction || let->reduction >= REDUCE_ARGMAX)
      return false;
    Stage *product = NEW(pool->arena, Stage);
    *product = *let;
    product->body = replace_node(pool, let->body, let->subscripts[at], read_subscripts(node)[at]);
    PUSH(pool->arena, softmax->products, product);
    PUSH(pool->arena, softmax->product_reads, node);
    note_replaced(finder, let->target);
  }
  return true;
}

static bool reads_products(const Finder *finder, const Expr *expr) {
  const Exprs nodes = nodes_of(finder, expr);
  FOR_EACH (const Expr *, node, nodes)
    if (find_keyed_let(finder, node, finder->softmax->key)) return true;
  return false;
}

// What a score needs so as not to be -inf, as far as that is known without its products.
static const Expr *find_live(const Finder *finder, const Expr *score, int depth) {
  Pool *pool = finder->pool;
  const Expr *always = expr_truth(pool, true), *const *operands = score->operands;
  if (is_constant(score)) return expr_truth(pool, !is_real_constant(score, -INFINITY));
  if (!depth || !has_index(score->free, finder->softmax->key)) return always;
  switch (op_of(score)) {
  case OP_READ:
    return reads_products(finder, score)
               ? always
               : expr_binary(pool, OP_NOT_EQUAL, score, expr_real(pool, type_of(score), -INFINITY));
  case OP_ADD:
    return expr_binary(pool, OP_AND, find_live(finder, operands[0], depth - 1),
                       find_live(finder, operands[1], depth - 1));
  case OP_SUBTRACT: return find_live(finder, operands[0], depth - 1);
  case OP_MULTIPLY:
  case OP_DIVIDE: return is_positive(operands[1]) ? find_live(finder, operands[0], depth - 1) : always;
  case OP_SELECT:
    if (reads_products(finder, operands[0])) return always;
    return expr_binary(
        pool, OP_OR, expr_binary(pool, OP_AND, operands[0], find_live(finder, operands[1], depth - 1)),
        expr_binary(pool, OP_AND, expr_unary(pool, OP_NOT, operands[0]), find_live(finder, operands[2], depth - 1)));
  default: return always;
  }
}

// Sums ----------------------------------------------------------------------------------------------------------------

// The value that a read of a row's `let` stands for, without any mark of rounding.
static const Expr *look_through(const Finder *finder, const Expr *expr) {
  for (int depth = 0; depth < DEEPEST; depth++) {
    const Tensor *tensor = expr->head.tensor;
    const Stage *let = tensor && tensor->role == ROLE_LET && !tensor->is_revised
                           ? finder->kernel->stages.items[finder->lives[tensor->id].first]
                           : NULL;
    if (let && !let->reduction && !let->scan && same_subscripts(read_subscripts(expr), let->subscripts, tensor->rank))
      expr = let->body;
    else if (op_of(expr) == OP_ROUNDED)
      expr = expr->operands[0];
  }
  return expr;
}

static bool is_logarithm(const Finder *finder, const Expr *expr) {
  const Op op = op_of(look_through(finder, expr));
  return op == OP_LOG || op == OP_LOG2 || op == OP_LOG1P;
}

// Whether a shift is what `scaled`, a multiple of the score, comes to at the maximum; or more, as with a sink or a
// log-sum-exp. Under any other, a block's own maximum could overflow or lose weights that the spec keeps.
static bool follows_maximum(const Finder *finder, const Expr *shift, const Expr *scaled, int depth) {
  const Softmax *softmax = finder->softmax;
  shift = look_through(finder, shift);
  if (scaled != softmax->score && op_of(scaled) == OP_ROUNDED) scaled = scaled->operands[0];
  if (scaled == softmax->score && shift == result_of(finder->pool, finder->kernel->stages.items[softmax->place]))
    return true;
  const Op op = op_of(shift);
  for (int side = 0; side < 2 && depth && shift->count >= 2; side++) {
    const Expr *own = shift->operands[side + (op == OP_SELECT)], *other = shift->operands[!side + (op == OP_SELECT)];
    const Expr *inner = scaled;
    bool fits =
        op == OP_MAX || (op == OP_ADD && is_logarithm(finder, other)) || (op == OP_SELECT && is_constant(other));
    if (scaled != softmax->score && op == op_of(scaled) && (op == OP_MULTIPLY || (op == OP_DIVIDE && !side))) {
      const int factor = has_index(scaled->operands[0]->free, softmax->key);
      fits = scaled->operands[factor] == other;
      inner = scaled->operands[!factor];
    }
    if (fits && follows_maximum(finder, own, inner, depth - 1)) return true;
  }
  return false;
}

// How much an exponent exceeds what it would be at the block's top; or NULL if it is not affine in the score.
static const Expr *excess_of(const Finder *finder, const Expr *exponent, bool *is_shifted, int depth) {
  const Softmax *softmax = finder->softmax;
  const Op op = op_of(exponent);
  if (exponent == softmax->score) return expr_binary(finder->pool, OP_SUBTRACT, exponent, softmax->block_top);
  if (depth && op == OP_ROUNDED) return excess_of(finder, exponent->operands[0], is_shifted, depth - 1);
  if (!depth || (op != OP_SUBTRACT && op != OP_MULTIPLY && op != OP_DIVIDE)) return NULL;
  const int side = op == OP_MULTIPLY && has_index(exponent->operands[1]->free, softmax->key);
  const Expr *own = exponent->operands[side], *other = exponent->operands[!side];
  const Expr *excess = has_index(other->free, softmax->key) ? NULL : excess_of(finder, own, is_shifted, depth - 1);
  if (!excess) return NULL;
  if (op == OP_SUBTRACT) {
    const bool fits = *is_shifted ? is_logarithm(finder, other) : follows_maximum(finder, other, own, DEEPEST);
    *is_shifted = true;
    return fits ? excess : NULL;
  }
  FOR_EACH (const Index *, index, other->free)
    if (!has_index(softmax->rows, index)) return NULL;
  return is_late(finder, other) ? NULL : expr_binary(finder->pool, op, excess, other);
}

// NULL stands for 1.
static const Expr *join_factors(Pool *pool, Op op, const Expr *a, const Expr *b) {
  if (!b || (!a && op == OP_MULTIPLY)) return a ? a : b;
  return expr_binary(pool, op, a ? a : expr_real(pool, type_of(b), 1), b);
}

static bool split_term(Finder *finder, const Expr *term, WeightedSum *sum, int depth) {
  Pool *pool = finder->pool;
  Softmax *softmax = finder->softmax;
  const Op op = op_of(term);
  *sum = (WeightedSum){0};
  if (!has_index(term->free, softmax->key) || !is_late(finder, term)) {
    *(has_index(term->free, softmax->key) ? &sum->inner : &sum->outer) = term;
    return true;
  }
  if (is_exponential(term)) {
    const Expr *excess = excess_of(finder, term->operands[0], &(bool){false}, DEEPEST);
    if (!excess) return false;
    sum->inner = expr_make(pool, term->head, &excess, 1);
    sum->outer = replace_node(pool, term, softmax->score, softmax->block_top);
    PUSH(pool->arena, softmax->weights, sum->inner);
    return true;
  }
  if (depth && op == OP_SELECT && !is_late(finder, term->operands[0])) {
    const int zero = is_real_constant(term->operands[1], 0) ? 1 : 2;
    if (!is_real_constant(term->operands[zero], 0) || !split_term(finder, term->operands[3 - zero], sum, depth - 1))
      return false;
    const Expr *operands[] = {term->operands[0], term->operands[1], term->operands[2]};
    operands[3 - zero] = sum->inner ? sum->inner : expr_real(pool, type_of(term), 1);
    sum->inner = expr_make(pool, term->head, operands, 3);
    return sum->is_chosen = true;
  }
  WeightedSum a, b;
  if (!depth || (op != OP_MULTIPLY && op != OP_DIVIDE) || !split_term(finder, term->operands[0], &a, depth - 1) ||
      !split_term(finder, term->operands[1], &b, depth - 1) || (op == OP_DIVIDE && b.inner && b.outer))
    return false;
  *sum = (WeightedSum){.inner = join_factors(pool, op, a.inner, b.inner),
                       .outer = join_factors(pool, op, a.outer, b.outer),
                       .is_chosen = a.is_chosen || b.is_chosen};
  return true;
}

static bool sums_alike(const Finder *finder, const Stage *stage, const Stage *maximum) {
  if (stage->reduction != REDUCE_SUM || stage->reduced != 1 || type_of(stage->body) != type_of(maximum->body) ||
      LAST(stage->axes)->extent != LAST(maximum->axes)->extent || stage->axes.count > CKGEN_MAX_RANK ||
      !is_plain(finder, stage))
    return false;
  int rows = 0;
  for (int at = 0; at < stage->axes.count - 1; at++) {
    const bool is_row = has_index(finder->softmax->rows, stage->axes.items[at]);
    if (!is_row && !is_static(stage->axes.items[at]->extent)) return false;
    rows += is_row;
  }
  return rows == finder->softmax->rows.count;
}

// A sum that does not fit leaves no trace.
static void try_sum(Finder *finder, const Stage *stage, int place) {
  const Softmax before = *finder->softmax;
  WeightedSum sum;
  const Expr *term = inlined_term(finder, stage);
  if (term) term = placed_term(finder, stage, term);
  if (!term || !split_term(finder, term, &sum, DEEPEST) || finder->softmax->weights.count == before.weights.count ||
      !note_products(finder, term)) {
    *finder->softmax = before;
    return;
  }
  sum.place = place;
  PUSH(finder->pool->arena, finder->softmax->sums, sum);
}

// Reads move among these stages, so none may store over what another reads.
static bool are_reads_free(const Finder *finder) {
  for (int at = finder->first; at < LAST(finder->softmax->sums).place; at++) {
    const Stage *stage = finder->kernel->stages.items[at];
    if (stage->target->role != ROLE_LET && stage->target->role != ROLE_OUT) return false;
    FOR_EACH (InPlacePair, pair, finder->kernel->in_place)
      if (pair.output == stage->target->id) return false;
  }
  return true;
}

bool find_softmax(const Kernel *kernel, int place, Softmax *softmax) {
  Pool *pool = kernel->pool;
  const Stage *maximum = kernel->stages.items[place];
  if (maximum->reduction != REDUCE_MAX || maximum->reduced != 1 || type_of(maximum->body) != kernel->real ||
      maximum->axes.count >= CKGEN_MAX_RANK)
    return false;
  const Index *axis = LAST(maximum->axes);
  *softmax = (Softmax){.place = place, .rows = {maximum->axes.items, maximum->axes.count - 1, 0}};
  Finder finder = {.kernel = kernel, .pool = pool, .softmax = softmax, .lives = find_lifetimes(kernel), .first = place};
  FOR_EACH (const Index *, row, softmax->rows)
    if (!is_static(row->extent) && (!row->divided || row->extent->reads)) return false;
  const Expr *term =
      axis->divided || is_block_count(axis) || !is_plain(&finder, maximum) ? NULL : inlined_term(&finder, maximum);
  if (!term || is_late(&finder, term) || !find_keys(&finder, maximum, term)) return false;
  softmax->score = placed_term(&finder, maximum, term);
  if (!softmax->score || !has_index(softmax->score->free, softmax->key) || !note_products(&finder, softmax->score))
    return false;
  softmax->is_live = softmax->products.count ? find_live(&finder, softmax->score, DEEPEST) : expr_truth(pool, true);
  softmax->block_top =
      expr_convert(pool, OP_CONVERT, kernel->real, expr_index(pool, new_index(pool, "top", softmax->key->extent)));
  for (int at = place + 1; at < kernel->stages.count; at++)
    if (sums_alike(&finder, kernel->stages.items[at], maximum)) try_sum(&finder, kernel->stages.items[at], at);
  return softmax->sums.count && are_reads_free(&finder);
}
