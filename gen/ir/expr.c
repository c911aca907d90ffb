// Makes, simplifies and walks the expressions of Tensor IR.
#include "gen/ir/expr.h"

#include <math.h>
#include <string.h>

// No loop that ends has more steps than this, which keeps sums of indices clear of overflow.
static const int64_t GREATEST_INDEX = INT64_C(1) << 56;

bool same_subscripts(const Expr *const *a, const Expr *const *b, int rank) {
  for (int at = 0; at < rank; at++)
    if (a[at] != b[at]) return false;
  return true;
}

bool is_integer_constant(const Expr *expr, int64_t value) {
  return is_constant(expr) && !is_real(type_of(expr)) && integer_of(expr) == value;
}

// Fixing a size may since have folded the product away.
const Expr *fused_product(const Expr *sum) {
  const Rounding rounding = sum->head.rounding;
  if (rounding != ROUNDING_FUSES_FIRST && rounding != ROUNDING_FUSES_SECOND) return NULL;
  const Expr *term = sum->operands[rounding == ROUNDING_FUSES_SECOND];
  return op_of(term) == OP_MULTIPLY ? term : NULL;
}

Exprs conjuncts(Arena *arena, const Expr *condition) {
  Exprs found = {0}, pending = {0};
  Map seen = {0};
  if (!is_true(condition)) PUSH(arena, pending, condition);
  while (pending.count) {
    const Expr *term = POP(pending);
    if (map_get(&seen, term)) continue;
    map_put(arena, &seen, term, term);
    if (op_of(term) != OP_AND) PUSH(arena, found, term);
    for (int at = 1; op_of(term) == OP_AND && at >= 0; at--) PUSH(arena, pending, term->operands[at]);
  }
  return found;
}

// The union of two sorted sets, less `bound`. It is `a` or `b` itself where that will do.
static Indices unite(Arena *arena, Indices a, Indices b, const Index *bound) {
  if (!bound && (!b.count || a.items == b.items)) return a;
  if (!bound && !a.count) return b;
  Indices both = {0};
  for (int i = 0, j = 0; i < a.count || j < b.count;) {
    const Index *next = j == b.count || (i < a.count && a.items[i]->id < b.items[j]->id) ? a.items[i] : b.items[j];
    i += i < a.count && a.items[i] == next;
    j += j < b.count && b.items[j] == next;
    if (next != bound) PUSH(arena, both, next);
  }
  return both;
}

// An index that may have no value must not look like a constant, or its reads could leave its empty loop.
static Range range_of_index(const Index *index) {
  const Range extent = index->extent ? index->extent->range : ANY_INTEGER;
  return (Range){0, greater(lesser(extent.high, GREATEST_INDEX), extent.low > 0 ? 1 : 2) - 1};
}

// Integers up to this are exact in every real type.
enum { EXACT_INTEGERS = 1 << 24 };

// Of `int(real)`, where `real` may be clamped by constants. A NaN gives 0.
static Range range_of_truncation(const Expr *real) {
  Range range = ANY_INTEGER;
  for (int depth = 0; depth < 2 && (op_of(real) == OP_MIN || op_of(real) == OP_MAX);
       depth++, real = real->operands[1]) {
    const double limit = is_constant(real->operands[0]) ? real->operands[0]->head.number.real : INFINITY;
    if (fabs(limit) > EXACT_INTEGERS || (op_of(real) == OP_MIN ? limit < 0 : limit > 0)) break;
    if (op_of(real) == OP_MIN)
      range.high = lesser(range.high, (int64_t)limit);
    else
      range.low = greater(range.low, (int64_t)limit);
  }
  return range;
}

static Range range_of_node(Head head, const Expr *const *operands, int count, bool *wraps) {
  switch (head.op) {
  case OP_CONSTANT: return (Range){head.number.integer, head.number.integer};
  case OP_SIZE: return (Range){0, INT64_MAX};
  case OP_CONVERT: return range_of_truncation(operands[0]);
  case OP_INDEX: return range_of_index(head.index);
  case OP_ARGUMENT: return (Range){0, 1};
  case OP_READ: return (Range){lesser(head.tensor->range.low, 0), greater(head.tensor->range.high, 0)};
  case OP_REDUCE: return head.reduction == REDUCE_ARGMAX ? (Range){-1, range_of_index(head.index).high} : ANY_INTEGER;
  default: break;
  }
  if (is_on_words(head.op)) return range_of_number(head.number);
  if (head.type == TYPE_BOOL && is_real(type_of(operands[0]))) return (Range){0, 1};
  Range ranges[MAX_OPERANDS] = {{0, 0}};
  for (int at = 0; at < count; at++) ranges[at] = operands[at]->range;
  return range_of_op(head.op, ranges, wraps);
}

static const Expr *intern(Pool *pool, Head head, const Expr *const *operands, int count) {
  int64_t key[3 + MAX_OPERANDS] = {
      head.op | head.type << 8 | head.reduction << 16 | head.continues << 20 | head.library << 24 | head.rounding << 28,
      head.number.integer,
      head.tensor ? (intptr_t)head.tensor : (intptr_t)head.index,
  };
  for (int at = 0; at < count; at++) key[3 + at] = operands[at]->id;
  void **place = map_place(pool->arena, &pool->nodes, key, (size_t)(3 + count) * sizeof key[0]);
  if (*place) return *place;

  Expr *expr = *place = NEW(pool->arena, Expr);
  *expr = (Expr){.head = head, .id = pool->node_count++, .count = count, .range = ANY_INTEGER};
  expr->operands = NEW_ARRAY(pool->arena, const Expr *, count);
  expr->reads = head.op == OP_READ || head.op == OP_REDUCE;
  expr->calls = is_function(head.op) || head.op == OP_REDUCE;
  for (int at = 0; at < count; at++) {
    expr->operands[at] = operands[at];
    expr->free = unite(pool->arena, expr->free, operands[at]->free, head.index);
    expr->reads |= operands[at]->reads;
    expr->calls |= operands[at]->calls;
  }
  if (head.op == OP_INDEX) PUSH(pool->arena, expr->free, head.index);
  if (!is_real(head.type)) expr->range = range_of_node(head, operands, count, &expr->wraps);
  return expr;
}

static const Expr *constant(Pool *pool, Type type, Number number) {
  return intern(pool, (Head){.op = OP_CONSTANT, .type = type, .number = number}, NULL, 0);
}

static const Expr *fold_constants(Pool *pool, Head head, const Expr *const *operands, int count) {
  const OpKind kind = op_info(head.op)->kind;
  if (kind != KIND_ARITHMETIC && kind != KIND_COMPARISON && kind != KIND_CONVERSION) return NULL;
  Number numbers[MAX_OPERANDS];
  for (int at = 0; at < count; at++) {
    if (!is_constant(operands[at])) return NULL;
    numbers[at] = operands[at]->head.number;
  }
  const Number result = apply_op(head.op, head.type, type_of(operands[0]), numbers);
  // C has no literal for the sign and payload of a NaN.
  return is_real(head.type) && isnan(result.real) ? NULL : constant(pool, head.type, result);
}

// Clamping before `int` gives the same as after it, and keeps the integer narrow from the start.
static const Expr *clamp_before_truncating(Pool *pool, Op op, const Expr *a, const Expr *b) {
  const bool small =
      op == OP_MIN ? range_within(b->range, 0, EXACT_INTEGERS) : range_within(b->range, -EXACT_INTEGERS, 0);
  if (op_of(a) != OP_CONVERT || !is_constant(b) || !small) return NULL;
  const Expr *real = a->operands[0], *limit = expr_real(pool, type_of(real), (double)integer_of(b));
  return expr_convert(pool, OP_CONVERT, TYPE_I64, expr_binary(pool, op, limit, real));
}

static const Expr *simplify_extreme(Pool *pool, Op op, const Expr *a, const Expr *b) {
  if (a == b || a->range.high <= b->range.low) return op == OP_MIN ? a : b;
  if (b->range.high <= a->range.low) return op == OP_MIN ? b : a;
  return clamp_before_truncating(pool, op, a, b);
}

// (16 * h + i) // 32 is h // 2, and (16 * h + i) % 32 is 16 * (h % 2) + i, if 0 <= i < 16. The other way round,
// (32 * h + i) // 16 is 2 * h + i // 16.
static const Expr *divide_digits(Pool *pool, Op op, const Expr *a, const Expr *b) {
  if (!is_constant(b) || integer_of(b) <= 0) return NULL;
  if (op == OP_MODULO && range_within(a->range, 0, integer_of(b) - 1)) return a;
  for (int at = 0; at < 2 && op == OP_MODULO && op_of(a) == OP_MULTIPLY && !a->wraps; at++)
    if (is_constant(a->operands[at]) && integer_of(a->operands[at]) % integer_of(b) == 0) return expr_integer(pool, 0);
  for (int at = 0; at < 4 && op_of(a) == OP_ADD && !a->wraps; at++) {
    const Expr *product = a->operands[at / 2], *low = a->operands[1 - at / 2];
    if (op_of(product) != OP_MULTIPLY || product->wraps || !is_constant(product->operands[at % 2])) continue;
    const Expr *base = product->operands[at % 2], *high = product->operands[1 - at % 2];
    if (integer_of(base) > integer_of(b) && integer_of(base) % integer_of(b) == 0 && low->range.low >= 0) {
      const Expr *rest = expr_binary(pool, op, low, b);
      return op == OP_MODULO
                 ? rest
                 : expr_binary(pool, OP_ADD,
                               expr_with_integer(pool, OP_MULTIPLY, high, integer_of(base) / integer_of(b)), rest);
    }
    if (integer_of(base) <= 1 || integer_of(b) % integer_of(base) || !range_within(low->range, 0, integer_of(base) - 1))
      continue;
    const Expr *part = expr_binary(pool, op, high, expr_integer(pool, integer_of(b) / integer_of(base)));
    return op == OP_MODULO ? expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, base, part), low) : part;
  }
  return NULL;
}

static const Expr *simplify_integers(Pool *pool, Op op, const Expr *a, const Expr *b) {
  switch (op) {
  case OP_ADD:
  case OP_BIT_XOR:
  case OP_BIT_OR: return is_integer_constant(a, 0) ? b : is_integer_constant(b, 0) ? a : NULL;
  case OP_SUBTRACT: return is_integer_constant(b, 0) ? a : a == b ? expr_integer(pool, 0) : NULL;
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return is_integer_constant(b, 0) ? a : NULL;
  case OP_COUNT_PRODUCT:
    if (is_integer_constant(a, 0)) return a;
    // fall through
  case OP_MULTIPLY: return is_integer_constant(a, 1) ? b : is_integer_constant(b, 1) ? a : NULL;
  case OP_FLOOR_DIVIDE: return is_integer_constant(b, 1) ? a : divide_digits(pool, op, a, b);
  case OP_MODULO: return divide_digits(pool, op, a, b);
  case OP_MIN:
  case OP_MAX: return simplify_extreme(pool, op, a, b);
  case OP_AND: return a == b || is_true(b) ? a : is_true(a) ? b : NULL;
  case OP_OR: return a == b || is_integer_constant(b, 0) ? a : is_integer_constant(a, 0) ? b : NULL;
  case OP_LESS:
    if (bare_index(a) && bare_index(a)->extent == b) return expr_truth(pool, true);
    return a == b ? expr_truth(pool, false) : NULL;
  case OP_GREATER:
  case OP_NOT_EQUAL: return a == b ? expr_truth(pool, false) : NULL;
  case OP_LESS_EQUAL:
  case OP_GREATER_EQUAL:
  case OP_EQUAL: return a == b ? expr_truth(pool, true) : NULL;
  default: return NULL;
  }
}

// Each rebuilding clamps again. A clamp that an index's range made needless is needed once the index is replaced by a
// subscript that may be outside.
static const Expr *clamp_count(Pool *pool, Op op, const Expr *a, const Expr *count) {
  const int64_t low = op == OP_LDEXP ? -WIDEST_EXPONENT : 0, high = op == OP_LDEXP ? WIDEST_EXPONENT : WIDEST_SHIFT;
  return range_within(count->range, low, high) ? NULL : expr_binary(pool, op, a, expr_clamp(pool, count, low, high));
}

// An element of a table at constant subscripts, or NULL.
static const Expr *look_up(Pool *pool, const Tensor *table, const Expr *const *operands) {
  if (!table->elements || !is_true(operands[0])) return NULL;
  int64_t place = 0;
  for (int at = 0; at < table->rank; at++) {
    const int64_t count = integer_of(table->dimensions[at]);
    if (!is_constant(operands[1 + at]) || !range_within(operands[1 + at]->range, 0, count - 1)) return NULL;
    place = place * count + integer_of(operands[1 + at]);
  }
  return is_real(table->type) ? expr_real(pool, table->type, ckgen_load_real(table->dtype, table->elements, place))
                              : expr_integer(pool, ckgen_load_integer(table->dtype, table->elements, place));
}

static const Expr *simplify(Pool *pool, Head head, const Expr *const *operands, int count) {
  const bool counts = head.op == OP_SHIFT_LEFT || head.op == OP_SHIFT_RIGHT || head.op == OP_LDEXP;
  const Expr *a = operands[0], *folded = counts ? clamp_count(pool, head.op, a, operands[1]) : NULL;
  if (!folded) folded = fold_constants(pool, head, operands, count);
  if (folded) return folded;
  switch (head.op) {
  case OP_SELECT:
    if (is_constant(a) || operands[1] == operands[2]) return operands[is_true(a) ? 1 : 2];
    return NULL;
  case OP_READ:
    return is_integer_constant(a, 0) ? constant(pool, head.type, (Number){0}) : look_up(pool, head.tensor, operands);
  case OP_REDUCE: return NULL;
  case OP_WORD: return is_constant(a) ? expr_integer(pool, 0) : NULL; // its guard never holds
  case OP_CONVERT:
    if (head.type == TYPE_F32 && op_of(a) == OP_CONVERT && type_of(a) == TYPE_F64 &&
        type_of(a->operands[0]) == TYPE_F32)
      return a->operands[0];
    return type_of(a) == head.type ? a : NULL;
  case OP_NEGATE:
  case OP_NOT: return op_of(a) == head.op ? a->operands[0] : NULL;
  case OP_MIN:
  case OP_MAX:
    // With the constant first, one instruction passes a NaN through.
    if (is_real(head.type) && is_constant(operands[1]) && !is_constant(a))
      return expr_binary(pool, head.op, operands[1], a);
    break;
  default: break;
  }
  return count == 2 && !is_real(type_of(a)) ? simplify_integers(pool, head.op, a, operands[1]) : NULL;
}

const Expr *expr_make(Pool *pool, Head head, const Expr *const *operands, int count) {
  if (!count) return intern(pool, head, NULL, 0);
  const Expr *simpler = simplify(pool, head, operands, count);
  if (simpler) return simpler;
  const Expr *expr = intern(pool, head, operands, count);
  const bool known = !is_real(head.type) && expr->range.low == expr->range.high;
  return known ? constant(pool, head.type, (Number){.integer = expr->range.low}) : expr;
}

const Expr *expr_integer(Pool *pool, int64_t value) { return constant(pool, TYPE_I64, (Number){.integer = value}); }

const Expr *expr_truth(Pool *pool, bool value) { return constant(pool, TYPE_BOOL, (Number){.integer = value}); }

const Expr *expr_real(Pool *pool, Type type, double value) {
  return constant(pool, type, (Number){.real = type == TYPE_F32 ? (float)value : value});
}

const Expr *expr_size(Pool *pool, int place, const char *name) {
  Expr *size = (Expr *)intern(pool, (Head){.op = OP_SIZE, .type = TYPE_I64, .number.integer = place}, NULL, 0);
  size->hint = name;
  return size;
}

const Expr *expr_index(Pool *pool, const Index *index) {
  return intern(pool, (Head){.op = OP_INDEX, .type = TYPE_I64, .index = index}, NULL, 0);
}

const Expr *expr_unary(Pool *pool, Op op, const Expr *a) {
  return expr_make(pool, (Head){.op = op, .type = type_of(a)}, &a, 1);
}

const Expr *expr_binary(Pool *pool, Op op, const Expr *a, const Expr *b) {
  const Type type = op_info(op)->kind == KIND_COMPARISON ? TYPE_BOOL : type_of(a);
  return expr_make(pool, (Head){.op = op, .type = type}, (const Expr *[]){a, b}, 2);
}

const Expr *expr_with_integer(Pool *pool, Op op, const Expr *a, int64_t b) {
  return expr_binary(pool, op, a, expr_integer(pool, b));
}

const Expr *expr_select(Pool *pool, const Expr *condition, const Expr *then, const Expr *otherwise) {
  const Expr *operands[] = {condition, then, otherwise};
  return expr_make(pool, (Head){.op = OP_SELECT, .type = type_of(then)}, operands, 3);
}

const Expr *expr_convert(Pool *pool, Op op, Type type, const Expr *a) {
  return expr_make(pool, (Head){.op = op, .type = type}, &a, 1);
}

const Expr *expr_clamp(Pool *pool, const Expr *integer, int64_t low, int64_t high) {
  return expr_binary(pool, OP_MIN, expr_binary(pool, OP_MAX, integer, expr_integer(pool, low)),
                     expr_integer(pool, high));
}

const Expr *expr_stored(Pool *pool, CkgenDtype dtype, const Expr *value) {
  const CkgenDtypeInfo *info = ckgen_dtype(dtype);
  if (dtype == CKGEN_BOOL && !range_within(value->range, 0, 1))
    return expr_select(pool, expr_binary(pool, OP_NOT_EQUAL, value, expr_integer(pool, 0)), expr_integer(pool, 1),
                       expr_integer(pool, 0));
  if (!info->real) return expr_clamp(pool, value, info->lowest, info->highest);
  if (dtype == CKGEN_F64 || dtype == dtype_of_real(type_of(value))) return value;
  return expr_unary(pool,
                    dtype == CKGEN_F16    ? OP_ROUND_F16
                    : dtype == CKGEN_BF16 ? OP_ROUND_BF16
                                          : OP_ROUND_F32,
                    value);
}

const Expr *expr_read(Pool *pool, const Tensor *tensor, const Expr *guard, const Expr *const *subscripts) {
  const Expr *operands[MAX_OPERANDS] = {guard};
  for (int at = 0; at < tensor->rank; at++) operands[1 + at] = subscripts[at];
  return expr_make(pool, (Head){.op = OP_READ, .type = tensor->type, .tensor = tensor}, operands, 1 + tensor->rank);
}

const Expr *expr_inside(Pool *pool, const Tensor *tensor, const Expr *const *subscripts) {
  const Expr *inside = expr_truth(pool, true);
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *above = expr_binary(pool, OP_GREATER_EQUAL, subscripts[at], expr_integer(pool, 0));
    const Expr *below = expr_binary(pool, OP_LESS, subscripts[at], tensor->dimensions[at]);
    inside = expr_binary(pool, OP_AND, expr_binary(pool, OP_AND, inside, above), below);
  }
  return inside;
}

void expr_suggest_name(const Expr *expr, const char *name, bool weak) {
  if (!expr->count || !name || (expr->hint && (weak || !expr->weak_hint))) return;
  // The name is no part of the node's meaning, so setting it late breaks no sharing.
  ((Expr *)expr)->hint = name;
  ((Expr *)expr)->weak_hint = weak;
}

Index *new_index(Pool *pool, const char *name, const Expr *extent) {
  Index *index = NEW(pool->arena, Index);
  *index = (Index){.name = name, .extent = extent, .id = pool->index_count++};
  return index;
}

// Appends the nodes under `root` that `seen` lacks, operands first, and marks each as seen by mapping it to itself.
// `seen` lives in `arena`, and `order` in `brief`.
static void collect(Arena *arena, Arena *brief, const Expr *root, Map *seen, Exprs *order) {
  typedef struct {
    const Expr *expr;
    int next;
  } Visit;
  VECTOR(Visit) stack = {0};
  if (!map_get(seen, root)) PUSH(brief, stack, (Visit){root, 0});
  while (stack.count) {
    Visit *top = &LAST(stack);
    if (top->next < top->expr->count) {
      const Expr *operand = top->expr->operands[op_of(top->expr) == OP_REDUCE ? 1 - top->next : top->next];
      top->next++;
      if (!map_get(seen, operand)) PUSH(brief, stack, (Visit){operand, 0});
      continue;
    }
    map_put(arena, seen, top->expr, top->expr);
    PUSH(brief, *order, top->expr);
    stack.count--;
  }
}

static Exprs keep(Arena *arena, Arena *brief, Exprs order) {
  const Exprs kept = {NEW_ARRAY(arena, const Expr *, order.count), order.count, order.count};
  FOR_EACH (const Expr *, node, order) kept.items[node_at] = node;
  arena_clear(brief);
  return kept;
}

Exprs postorder(Arena *arena, const Expr *const *roots, int count) {
  Arena *brief = arena_brief(arena);
  Map seen = {0};
  Exprs order = {0};
  for (int at = 0; at < count; at++) collect(brief, brief, roots[at], &seen, &order);
  return keep(arena, brief, order);
}

const Expr *rewrite(Rewriter *rewriter, const Expr *root) {
  Pool *pool = rewriter->pool;
  Exprs order = {0};
  Arena *brief = arena_brief(pool->arena);
  collect(pool->arena, brief, root, &rewriter->done, &order);
  order = keep(pool->arena, brief, order);
  FOR_EACH (const Expr *, old, order) {
    const Expr *operands[MAX_OPERANDS] = {0};
    for (int at = 0; at < old->count; at++) operands[at] = map_get(&rewriter->done, old->operands[at]);
    const Expr *made = rewriter->rule ? rewriter->rule(rewriter->data, old, operands) : NULL;
    if (!made) made = expr_make(pool, old->head, operands, old->count);
    expr_suggest_name(made, old->hint, old->weak_hint);
    map_put(pool->arena, &rewriter->done, old, made);
  }
  return map_get(&rewriter->done, root);
}

static const Expr *swap_node(void *pair, const Expr *old, const Expr *const *operands) {
  const Expr *const *nodes = (const Expr *const *)pair;
  (void)operands;
  return old == nodes[0] ? nodes[1] : NULL;
}

const Expr *replace_node(Pool *pool, const Expr *expr, const Expr *from, const Expr *to) {
  const Expr *pair[] = {from, to};
  return rewrite(&(Rewriter){.pool = pool, .rule = swap_node, .data = (void *)pair}, expr);
}
