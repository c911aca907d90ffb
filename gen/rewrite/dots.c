// Turns sums of products of small integers into dot products of words:
//
//   y[m, n] = sum(b: d[n, b] * step[m, b] * sum(i < 32: (nibble(w[n, b], i) - 8) * q[m, b, i]))
//
// The *weights* are the factor with rows of its own, `n`, which take the lanes. All that a block of them needs is
// written out in one stage, so that its subscripts and shifts are constants, and bytes.c then decodes four at a time. A
// bias makes them unsigned. The other factor, the *activations*, is stored as bytes first, and so are its sums, which
// take the bias out again. No step rounds or saturates.
#include "gen/rewrite/dots.h"

#include <stdlib.h>

enum { WIDEST_STRIDE = 8, TRIED_TERMS = 32, MOST_NESTED_LETS = 6, MOST_NEW_NODES = 60000, SIGN = 128 };

// How a machine multiplies a word of weights.
typedef enum {
  BY_BYTES,  // four products and their sum
  BY_PAIRS,  // two sums of two, in 16 bits
  BY_SHORTS, // two products at a time, where those sums could saturate or the activations need 16 bits
} Method;

typedef struct {
  const Stage *stage;
  const Expr *weight, *activation;
  Indices rows;
  int inner;          // its last axes, which are written out
  const Index *along; // the one of those that words run along
  int64_t stride;     // between the elements of a word
  int64_t bias;
  Method method;
  const Expr *copy, *correction; // reads, at its own axes; the second may be NULL
} Dot;

typedef struct {
  const Kernel *old;
  Kernel *kernel;
  Pool *pool;
  const Machine *machine;
  Users users;
  Map dots;   // by stage
  Map copies; // by what they hold
  Indices rows;
  Strings texts;
  int depth, most_nodes;
} Dotter;

// Finding -------------------------------------------------------------------------------------------------------------

static bool is_byte(const Expr *factor) {
  return range_within(factor->range, INT8_MIN, INT8_MAX) || range_within(factor->range, 0, UINT8_MAX);
}

static bool has_static_axes(const Stage *stage) {
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) return false;
  return !stage->scan && !stage->accumulates && !recurring_axis(stage);
}

bool multiplies_bytes(const Stage *stage) {
  const Expr *term = stage->body;
  return stage->reduction == REDUCE_SUM && op_of(term) == OP_MULTIPLY && type_of(term) == TYPE_I64 &&
         is_short(term->operands[0]) && is_short(term->operands[1]) &&
         (is_narrow(term->operands[0]) || is_narrow(term->operands[1])) && has_static_axes(stage) &&
         stage->reduced < stage->axes.count;
}

// How many of its last reduced axes can be written out, each term of which has `*terms` already. It updates those.
static int count_inner_axes(const Stage *stage, int64_t *terms) {
  int count = 0;
  for (; count < stage->reduced && stage->reduction == REDUCE_SUM; count++) {
    const Expr *extent = stage->axes.items[stage->axes.count - 1 - count]->extent;
    if (!is_constant(extent) || !range_within(extent->range, 1, MOST_DOT_TERMS / *terms)) break;
    *terms *= integer_of(extent);
  }
  return count;
}

static bool can_write_out(const Kernel *kernel, const Stage *stage, Exprs nodes) {
  const int kept = stage->axes.count - stage->reduced;
  if (stage->target->role != ROLE_LET || stage->target->is_revised || stage->target->rank != kept ||
      !is_true(stage->guard) || !has_static_axes(stage) || has_varying_extents(stage, nodes) ||
      !may_reorder(kernel, stage) || count_inner_axes(stage, &(int64_t){1}) < stage->reduced)
    return false;
  for (int at = 0; at < kept; at++)
    if (bare_index(stage->subscripts[at]) != stage->axes.items[at]) return false;
  // What it reads must still be there later.
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (node->head.rounding == ROUNDING_BY_RECIPROCAL) return false;
    if (tensor && (tensor->is_revised || (tensor->role != ROLE_IN && tensor->role != ROLE_LET))) return false;
    FOR_EACH (InPlacePair, pair, kernel->in_place)
      if (tensor && pair.input == tensor->id) return false;
  }
  return true;
}

Users find_users(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Users users = {.pool = kernel->pool};
  const int count = kernel->tensors.count;
  users.writers = NEW_ARRAY(arena, const Stage *, count);
  users.readers = NEW_ARRAY(arena, const Stage *, count);
  users.reader_counts = NEW_ARRAY(arena, int, count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      if (!node->head.tensor) continue;
      users.readers[node->head.tensor->id] = stage;
      users.reader_counts[node->head.tensor->id]++;
    }
    if (can_write_out(kernel, stage, nodes)) users.writers[stage->target->id] = stage;
  }
  return users;
}

static const Stage *writer_of(const Dotter *dotter, const Expr *node) {
  const Tensor *tensor = node->head.tensor;
  return tensor && tensor->id < dotter->old->tensors.count ? dotter->users.writers[tensor->id] : NULL;
}

// Whether it is decoded from stored integers, and not rounded from reals.
static bool is_stored(const Dotter *dotter, const Expr *factor, int depth) {
  const Exprs nodes = postorder(dotter->pool->arena, &factor, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (is_real(type_of(node))) return false;
    if (!node->head.tensor || node->head.tensor->role == ROLE_IN) continue;
    if (!depth || !writer_of(dotter, node) || !is_stored(dotter, writer_of(dotter, node)->body, depth - 1))
      return false;
  }
  return true;
}

// Either factor may have the weights. The one with the later axis of the results is taken.
static bool find_factors(const Dotter *dotter, Dot *dot) {
  const Stage *stage = dot->stage;
  for (int at = stage->axes.count - stage->reduced - 1; at >= 0 && !dot->weight; at--)
    for (int side = 0; side < 2; side++) {
      const Expr *own = stage->body->operands[side], *other = stage->body->operands[!side];
      if (is_narrow(own) && has_index(own->free, stage->axes.items[at]) &&
          !has_index(other->free, stage->axes.items[at]) && is_stored(dotter, own, 2))
        *dot = (Dot){.stage = stage, .weight = own, .activation = other};
    }
  FOR_EACH (const Index *, axis, stage->axes)
    if (dot->weight && !is_reduced(stage, axis_at) && has_index(dot->weight->free, axis) &&
        !has_index(dot->activation->free, axis))
      PUSH(dotter->pool->arena, dot->rows, axis);
  return dot->weight && dot->activation->free.count <= CKGEN_MAX_RANK;
}

// The stage that sums the blocks: the last of a chain in which each is the only reader of the one before.
static const Stage *find_top(const Dotter *dotter, const Dot *dot, int *inner) {
  int64_t terms = 1;
  const Stage *top = dot->stage;
  for (*inner = count_inner_axes(top, &terms); *inner == top->reduced && dotter->users.writers[top->target->id];) {
    const Stage *reader = dotter->users.readers[top->target->id];
    const Exprs nodes = reader ? stage_nodes(dotter->pool->arena, reader) : (Exprs){0};
    bool is_aligned = reader && dotter->users.reader_counts[top->target->id] == 1 && has_static_axes(reader) &&
                      !has_varying_extents(reader, nodes) && may_reorder(dotter->old, reader);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor == top->target)
        is_aligned &=
            is_static(read_guard(node)) && same_subscripts(read_subscripts(node), top->subscripts, top->target->rank);
    FOR_EACH (const Index *, row, dot->rows)
      is_aligned = is_aligned && !is_reduced(reader, find_index(reader->axes, row));
    if (!is_aligned) break;
    top = reader;
    *inner = count_inner_axes(top, &terms);
  }
  return top;
}

// Writing out ---------------------------------------------------------------------------------------------------------

// A stage at some values of its axes.
typedef struct {
  const Stage *stage;
  const Expr *guard, *values[MAX_AXES];
} Point;

static Point own_point(Pool *pool, const Stage *stage) {
  Point point = {stage, expr_truth(pool, true), {0}};
  FOR_EACH (const Index *, axis, stage->axes) point.values[axis_at] = expr_index(pool, axis);
  return point;
}

// Gives the last `inner` axes, but for `skipped`, the values of their combination with this number. False past the
// last.
static bool move_point(Pool *pool, Point *point, int inner, const Index *skipped, int64_t number) {
  const Indices axes = point->stage->axes;
  for (int at = axes.count - 1; at >= axes.count - inner; at--) {
    if (axes.items[at] == skipped) continue;
    point->values[at] = expr_integer(pool, number % integer_of(axes.items[at]->extent));
    number /= integer_of(axes.items[at]->extent);
  }
  return !number;
}

static const Expr *expr_at(Pool *pool, const Point *point, const Expr *expr) {
  Stage stage = *point->stage;
  stage.body = expr;
  return value_at(pool, &stage, point->guard, point->values);
}

static const Expr *write_out(Dotter *dotter, Point point, int inner);

static const Expr *write_out_read(void *data, const Expr *old, const Expr *const *operands) {
  Dotter *dotter = data;
  const Stage *let = writer_of(dotter, old);
  if (!let || !mentions_any(old, dotter->rows) || !is_static(operands[0]) || dotter->depth == MOST_NESTED_LETS ||
      dotter->pool->node_count > dotter->most_nodes)
    return NULL;
  Point point = {let, operands[0], {0}};
  for (int at = 0; at < let->target->rank; at++) point.values[at] = operands[1 + at];
  dotter->depth++;
  const Expr *value = write_out(dotter, point, let->reduced);
  dotter->depth--;
  FOR_EACH (const char *, text, let->texts)
    if (!has_string(dotter->texts, text)) PUSH(dotter->pool->arena, dotter->texts, text);
  // A stored product was rounded.
  return is_real(type_of(value)) && op_of(value) == OP_MULTIPLY ? expr_unary(dotter->pool, OP_ROUNDED, value) : value;
}

static const Expr *expand(Dotter *dotter, const Point *point, const Expr *expr) {
  return rewrite(&(Rewriter){.pool = dotter->pool, .rule = write_out_read, .data = dotter},
                 expr_at(dotter->pool, point, expr));
}

// Which element of the axis the words have at a place.
static const Expr *element_at(Pool *pool, const Expr *place, int64_t stride) {
  if (stride == 1) return place;
  const Expr *word = expr_with_integer(pool, OP_FLOOR_DIVIDE, place, WORD_BYTES);
  const Expr *start =
      expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_FLOOR_DIVIDE, word, stride), WORD_BYTES * stride);
  const Expr *step =
      expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_MODULO, place, WORD_BYTES), stride);
  return expr_binary(pool, OP_ADD, expr_binary(pool, OP_ADD, start, step),
                     expr_with_integer(pool, OP_MODULO, word, stride));
}

static bool is_unsigned(const Dot *dot) { return dot->activation->range.high > INT8_MAX; }

static int64_t unsigned_bias(const Dot *dot) {
  return range_within(dot->weight->range, 0, UINT8_MAX) ? 0 : -dot->weight->range.low;
}

static const Expr *weights_at(Dotter *dotter, const Dot *dot, Point point, int64_t place) {
  Pool *pool = dotter->pool;
  const Expr *elements[WORD_BYTES];
  for (int at = 0; at < WORD_BYTES; at++) {
    point.values[find_index(dot->stage->axes, dot->along)] =
        element_at(pool, expr_integer(pool, place + at), dot->stride);
    elements[at] = expand(dotter, &point, dot->weight);
    // The range of a `let` may be tighter than that of its value, written out.
    elements[at] = expr_clamp(pool, elements[at], dot->weight->range.low, dot->weight->range.high);
  }
  const Expr *word = pack_bytes(pool, elements, unsigned_bias(dot));
  return dot->bias == unsigned_bias(dot) ? word : flip_signs(pool, word);
}

static const Expr *activations_at(Pool *pool, const Dot *dot, Point point, int64_t place) {
  point.values[find_index(dot->stage->axes, dot->along)] = expr_integer(pool, place);
  return expr_word(pool, expr_at(pool, &point, dot->copy));
}

// The integer sum so far, and the sums of pairs that have yet to join it.
typedef struct {
  const Expr *sum, *pairs;
  int64_t count; // of the words in those
} Total;

static Range products_of(const Dot *dot, int64_t count, Range before) {
  bool wraps;
  const Range weights = {dot->weight->range.low + dot->bias, dot->weight->range.high + dot->bias};
  const Range each = range_of_op(OP_MULTIPLY, (Range[]){weights, dot->activation->range}, &wraps);
  return (Range){before.low + count * lesser(each.low, 0), before.high + count * greater(each.high, 0)};
}

static void add_shorts(Pool *pool, const Dot *dot, Total *total, const Expr *a, const Expr *b, int64_t products) {
  const Expr *sum =
      expr_on_words(pool, OP_DOT_SHORTS, products_of(dot, products, (Range){0, 0}), (const Expr *[]){a, b});
  total->sum = expr_binary(pool, OP_ADD, total->sum, sum);
}

static void widen_pairs(Pool *pool, const Dot *dot, Total *total) {
  if (total->pairs)
    add_shorts(pool, dot, total, total->pairs, expr_integer(pool, 0x00010001), WORD_BYTES * total->count);
  *total = (Total){.sum = total->sum};
}

static bool fits_short(const Dot *dot, int64_t words) {
  return range_within(products_of(dot, 2 * words, (Range){0, 0}), INT16_MIN, INT16_MAX);
}

static void add_word(Dotter *dotter, const Dot *dot, Point point, int64_t place, Total *total) {
  Pool *pool = dotter->pool;
  const Expr *weights = weights_at(dotter, dot, point, place), *activations = activations_at(pool, dot, point, place);
  // Where the signs differ, the first operand has none.
  const bool swaps = !dotter->machine->needs_like_signs && is_unsigned(dot);
  const Expr *operands[] = {total->sum, swaps ? activations : weights, swaps ? weights : activations};
  switch (dot->method) {
  case BY_BYTES:
    total->sum = expr_on_words(pool,
                               !dotter->machine->needs_like_signs ? OP_DOT_BYTES
                               : is_unsigned(dot)                 ? OP_DOT_UNSIGNED
                                                                  : OP_DOT_SIGNED,
                               products_of(dot, WORD_BYTES, total->sum->range), operands);
    break;
  case BY_PAIRS: {
    if (!fits_short(dot, total->count + 1)) widen_pairs(pool, dot, total);
    const Expr *pairs =
        expr_on_words(pool, dotter->machine->needs_like_signs ? OP_PAIR_SIGNED : OP_PAIR_BYTES, ANY_WORD, operands + 1);
    total->pairs =
        total->count++ ? expr_on_words(pool, OP_ADD_SHORTS, ANY_WORD, (const Expr *[]){total->pairs, pairs}) : pairs;
    break;
  }
  case BY_SHORTS:
    add_shorts(pool, dot, total, alternate_bytes(pool, weights, 0), activations, 2);
    add_shorts(pool, dot, total, alternate_bytes(pool, weights, 1), activations_at(pool, dot, point, place + 2), 2);
    break;
  }
}

static const Expr *write_out_dot(Dotter *dotter, const Dot *dot, Point point) {
  Pool *pool = dotter->pool;
  Total total = {0};
  for (int64_t run = 0; move_point(pool, &point, dot->inner, dot->along, run); run++) {
    if (!run) total.sum = dot->correction ? expr_at(pool, &point, dot->correction) : expr_integer(pool, 0);
    for (int64_t place = 0; place < integer_of(dot->along->extent); place += WORD_BYTES)
      add_word(dotter, dot, point, place, &total);
  }
  widen_pairs(pool, dot, &total);
  return total.sum;
}

// The sum over the last `inner` axes.
static const Expr *write_out(Dotter *dotter, Point point, int inner) {
  Pool *pool = dotter->pool;
  const Dot *dot = map_get(&dotter->dots, point.stage);
  if (dot && dot->copy) return write_out_dot(dotter, dot, point);
  const Expr *sum = NULL;
  for (int64_t number = 0; move_point(pool, &point, inner, NULL, number); number++) {
    const Expr *term = expand(dotter, &point, point.stage->body);
    const bool fuses = is_real(type_of(term)) && op_of(term) == OP_MULTIPLY;
    const Head head = {
        .op = OP_ADD, .type = type_of(term), .rounding = fuses ? ROUNDING_FUSES_SECOND : ROUNDING_AS_WRITTEN};
    sum = sum ? expr_make(pool, head, (const Expr *[]){sum, term}, 2) : term;
  }
  return sum;
}

// Planning ------------------------------------------------------------------------------------------------------------

// The operations that decode the first few words.
static int count_decoding(Dotter *dotter, const Dot *dot) {
  Point point = own_point(dotter->pool, dot->stage);
  move_point(dotter->pool, &point, dot->inner, dot->along, 0);
  const int64_t terms = lesser(integer_of(dot->along->extent), TRIED_TERMS);
  Exprs words = {0};
  for (int64_t place = 0; place < terms; place += WORD_BYTES)
    PUSH(dotter->pool->arena, words, weights_at(dotter, dot, point, place));
  const Exprs nodes = postorder(dotter->pool->arena, words.items, words.count);
  int count = 0;
  FOR_EACH (const Expr *, node, nodes) count += node->reads;
  return count * TRIED_TERMS / (int)terms;
}

// A byte may hold adjacent elements, and then those of a word are further apart.
static bool choose_words(Dotter *dotter, Dot *dot) {
  Dot best = *dot;
  int least = INT32_MAX;
  dotter->rows = dot->rows;
  for (int at = 1; at <= dot->inner; at++) {
    dot->along = dot->stage->axes.items[dot->stage->axes.count - at];
    for (dot->stride = 1; dot->stride <= WIDEST_STRIDE && has_index(dot->activation->free, dot->along) &&
                          integer_of(dot->along->extent) % (WORD_BYTES * dot->stride) == 0;
         dot->stride *= 2) {
      const int count = count_decoding(dotter, dot);
      if (count < least - least / 8) best = *dot, least = count;
    }
  }
  *dot = best;
  return dot->along;
}

static void choose_method(const Machine *machine, Dot *dot) {
  dot->bias = unsigned_bias(dot);
  const bool needs_sign =
      is_unsigned(dot) != machine->needs_like_signs && dot->weight->range.high + dot->bias > INT8_MAX;
  const bool can_pair = !needs_sign && fits_short(dot, 1) && !(machine->needs_like_signs && is_unsigned(dot));
  // With like signs, products that widen make a dot product sooner than shorts do.
  dot->method = !is_byte(dot->activation)                             ? BY_SHORTS
                : can_pair && !machine->has_byte_dots                 ? BY_PAIRS
                : machine->has_byte_dots || machine->needs_like_signs ? BY_BYTES
                                                                      : BY_SHORTS;
  if (needs_sign && dot->method == BY_BYTES) dot->bias -= SIGN;
}

// What takes the bias out is added in 32 bits, beside the products.
static bool has_small_bias(const Dot *dot, int64_t terms) {
  const Range activations = dot->activation->range;
  return llabs(dot->bias) * greater(-activations.low, activations.high) * terms <= INT64_C(1) << 30;
}

// A read of a new `let` over `shape` that holds the sum of `value` over `summed`. Products share those that are alike.
static const Expr *add_let(Dotter *dotter, const Dot *dot, const char *role, Indices shape, Indices summed,
                           const Expr *value, CkgenDtype dtype) {
  Pool *pool = dotter->pool;
  intptr_t terms = 1;
  FOR_EACH (const Index *, axis, summed) terms *= integer_of(axis->extent);
  const intptr_t key[] = {(intptr_t)value, (intptr_t)LAST(summed.count ? summed : shape), dtype, summed.count, terms};
  void **known = map_place(pool->arena, &dotter->copies, key, sizeof key);
  if (*known) return *known;
  const char *name = dot->activation->head.tensor ? dot->activation->head.tensor->name : dot->stage->target->name;
  Tensor *tensor = add_temporary(dotter->kernel, format(pool->arena, "%s_%s", name, role), ROLE_LET, TYPE_I64, shape);
  Stage *stage = new_stage(pool, tensor, shape, NULL, value);
  tensor->dtype = dtype;
  tensor->range = value->range;
  tensor->is_read_by_words = !summed.count;
  FOR_EACH (const Index *, axis, summed) {
    PUSH(pool->arena, stage->axes, axis);
    tensor->range = range_of_op(OP_MULTIPLY, (Range[]){tensor->range, axis->extent->range}, &(bool){false});
    stage->reduction = REDUCE_SUM;
    stage->reduced++;
  }
  PUSH(pool->arena, stage->texts,
       format(pool->arena, summed.count ? "Sum %s, to take out the bias of the other factor." : "Store %s in words.",
              name));
  PUSH(pool->arena, dotter->kernel->stages, stage);
  return *known = (void *)read_in_full(pool, tensor, shape);
}

static void store_activations(Dotter *dotter, Dot *dot) {
  Pool *pool = dotter->pool;
  const Indices axes = dot->stage->axes, inner = {axes.items + axes.count - dot->inner, dot->inner, 0};
  Indices shape = {0}, outer = {0};
  FOR_EACH (const Index *, axis, axes) {
    if (has_index(dot->activation->free, axis) && axis != dot->along) PUSH(pool->arena, shape, axis);
    if (has_index(dot->activation->free, axis) && !has_index(inner, axis)) PUSH(pool->arena, outer, axis);
  }
  PUSH(pool->arena, shape, dot->along);
  const Expr *own = expr_index(pool, dot->along), *place = own;
  if (dot->method == BY_SHORTS) {
    // Alternate bytes make a pair, so the middle two of each four change places.
    const Expr *differs = expr_binary(pool, OP_BIT_XOR, own, expr_with_integer(pool, OP_SHIFT_RIGHT, own, 1));
    place = expr_binary(pool, OP_BIT_XOR, own,
                        expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_BIT_AND, differs, 1), 3));
  }
  const Expr *value = replace_node(pool, dot->activation, own, element_at(pool, place, dot->stride));
  dot->copy = add_let(dotter, dot, "words", shape, (Indices){0}, value,
                      dot->method == BY_SHORTS ? CKGEN_I16
                      : is_unsigned(dot)       ? CKGEN_U8
                                               : CKGEN_I8);
  if (dot->bias)
    dot->correction = add_let(dotter, dot, "bias", outer, inner,
                              expr_with_integer(pool, OP_MULTIPLY, dot->activation, -dot->bias), CKGEN_I32);
}

// Weights are dearer to fetch and to turn than activations, so each tile of them serves all those before the next.
static Indices order_axes(Arena *arena, const Dot *dot, const Stage *top, int inner) {
  Indices axes = {0};
  for (int turn = 0; turn < 3; turn++)
    for (int at = 0; at < top->axes.count - inner; at++) {
      const Index *axis = top->axes.items[at];
      if (turn == (is_reduced(top, at) ? 2 : !has_index(dot->weight->free, axis))) PUSH(arena, axes, axis);
    }
  return axes;
}

static Stage *write_out_top(Dotter *dotter, const Dot *dot, const Stage *top, int inner) {
  Pool *pool = dotter->pool;
  dotter->rows = dot->rows;
  dotter->texts = (Strings){0};
  dotter->most_nodes = pool->node_count + MOST_NEW_NODES;
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *top;
  stage->body = read_in_chunks(dotter->kernel, write_out(dotter, own_point(pool, top), inner), dot->rows);
  stage->axes = order_axes(pool->arena, dot, top, inner);
  stage->reduced -= inner;
  if (!stage->reduced) stage->reduction = REDUCE_NONE;
  FOR_EACH (const char *, text, top->texts)
    if (!has_string(dotter->texts, text)) PUSH(pool->arena, dotter->texts, text);
  stage->texts = dotter->texts;
  return stage;
}

typedef struct {
  const Dot *dot;
  int inner;
} Top;

bool has_dot_products(const Kernel *kernel) {
  if (kernel->real != TYPE_F32) return false;
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (multiplies_bytes(stage)) return true;
  return with_scales_outside(kernel, NULL) != kernel;
}

const Kernel *with_dot_products(const Kernel *original, const Machine *machine) {
  if (!machine->has_byte_pairs || !has_dot_products(original)) return NULL;
  const Kernel *old = with_dots_in_blocks(with_scales_outside(original, machine));
  Arena *arena = old->pool->arena;
  Dotter dotter = {.old = old, .kernel = begin_form(old), .pool = old->pool, .machine = machine};
  dotter.users = find_users(old);
  Map tops = {0};
  Map starts = {0}; // the stages that begin new loops
  bool follows_copies = false;
  FOR_EACH (Stage *, stage, old->stages) {
    Dot *dot = NEW(arena, Dot);
    dot->stage = stage;
    dotter.most_nodes = old->pool->node_count + MOST_NEW_NODES;
    if (multiplies_bytes(stage) && !has_varying_extents(stage, stage_nodes(arena, stage)) &&
        find_factors(&dotter, dot)) {
      int64_t terms = 1;
      dot->inner = count_inner_axes(stage, &terms);
      choose_method(machine, dot);
      if (!has_small_bias(dot, terms)) dot->weight = NULL;
    }
    if (dot->weight && choose_words(&dotter, dot)) {
      const int count = dotter.kernel->stages.count;
      store_activations(&dotter, dot);
      follows_copies |= dotter.kernel->stages.count > count;
      map_put(arena, &dotter.dots, stage, dot);
      Top *top = NEW(arena, Top);
      top->dot = dot;
      map_put(arena, &tops, find_top(&dotter, dot, &top->inner), top);
    }
    const Top *top = map_get(&tops, stage);
    PUSH(arena, dotter.kernel->stages, top ? write_out_top(&dotter, top->dot, stage, top->inner) : stage);
    if (top && follows_copies) map_put(arena, &starts, LAST(dotter.kernel->stages), stage);
    follows_copies &= !top;
  }
  if (!tops.count) return NULL;
  // The rows of the weights give the tasks, and all of them need all the activations.
  remove_dead_stages(dotter.kernel);
  bool *starts_anew = NEW_ARRAY(arena, bool, dotter.kernel->stages.count);
  FOR_EACH (const Stage *, stage, dotter.kernel->stages) starts_anew[stage_at] = map_get(&starts, stage);
  return with_indices_apart(dotter.kernel, starts_anew);
}
