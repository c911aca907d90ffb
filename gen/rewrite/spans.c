// Finds the columns outside which a row adds nothing to any sum of pairs, from the masks on the way to those sums. A
// product with a masked factor counts as 0, as a gradient allows; another kernel has to keep its NaNs.
#include "gen/ir/poly.h"
#include "gen/rewrite/pairs.h"

#include <math.h>

enum { MOST_BOUNDS = 8 };

// A bound is kept as `column >= begin` or `column < end`, with a canonical right side.
typedef struct {
  const Kernel *kernel;
  const Pairs *pairs;
  Map bounds; // by node and by tensor: those that hold wherever it is not 0, or is true
  Map scores; // and wherever it is not -inf, or is false
} Spanner;

static Exprs look_up(const Map *bounds, const void *node) {
  const Exprs *known = map_get(bounds, node);
  return known ? *known : (Exprs){0};
}

static Exprs bounds_of(const Spanner *spanner, const void *node) { return look_up(&spanner->bounds, node); }

static void record(Arena *arena, Map *known, const void *node, Exprs bounds) {
  Exprs *kept = NEW(arena, Exprs);
  *kept = bounds;
  map_put(arena, known, node, kept);
}

static bool has_bound(Exprs bounds, const Expr *wanted) {
  FOR_EACH (const Expr *, bound, bounds)
    if (bound == wanted) return true;
  return false;
}

static Exprs in_both(Arena *arena, Exprs a, Exprs b) {
  Exprs both = {0};
  FOR_EACH (const Expr *, bound, a)
    if (has_bound(b, bound)) PUSH(arena, both, bound);
  return both;
}

static Exprs in_either(Arena *arena, Exprs a, Exprs b) {
  Exprs either = in_both(arena, a, a);
  FOR_EACH (const Expr *, bound, b)
    if (!has_bound(either, bound) && either.count < MOST_BOUNDS) PUSH(arena, either, bound);
  return either;
}

static bool is_known_by_row(const Spanner *spanner, const Expr *value) {
  const Pairs *pairs = spanner->pairs;
  FOR_EACH (const Index *, index, value->free)
    if (index != pairs->row && !has_index(pairs->batch, index)) return false;
  const Exprs nodes = postorder(spanner->kernel->pool->arena, &value, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && map_get(&spanner->bounds, node->head.tensor)) return false;
  return true;
}

// Arithmetic that may wrap around proves nothing.
static Exprs bound_by(const Spanner *spanner, const Expr *test) {
  const Range SAFE = {-(INT64_C(1) << 60), INT64_C(1) << 60};
  Pool *pool = spanner->kernel->pool;
  const Op op = op_of(test);
  const bool is_less = op == OP_LESS || op == OP_LESS_EQUAL;
  Exprs bounds = {0};
  if (!is_less && op != OP_GREATER && op != OP_GREATER_EQUAL) return bounds;
  const Expr *low = test->operands[!is_less], *high = test->operands[is_less],
             *column = expr_index(pool, spanner->pairs->column);
  const Expr *gap = expr_binary(pool, OP_SUBTRACT, high, low);
  const int64_t slope = poly_slope(pool, gap, spanner->pairs->column);
  if ((slope != 1 && slope != -1) || low->wraps || high->wraps) return bounds;
  // The test is that `slope * column + rest >= 0`.
  const Expr *rest =
      expr_with_integer(pool, OP_SUBTRACT, expr_binary(pool, slope > 0 ? OP_SUBTRACT : OP_ADD, gap, column),
                        op == OP_LESS || op == OP_GREATER);
  const Expr *limit =
      poly_canonical(pool, slope > 0 ? expr_unary(pool, OP_NEGATE, rest) : expr_with_integer(pool, OP_ADD, rest, 1));
  if (is_known_by_row(spanner, limit) && range_within(limit->range, SAFE.low, SAFE.high))
    PUSH(pool->arena, bounds, expr_binary(pool, slope > 0 ? OP_GREATER_EQUAL : OP_LESS, column, limit));
  return bounds;
}

static bool is_lowest(const Expr *value) { return is_constant(value) && value->head.number.real == -INFINITY; }

static Exprs bound_score(const Spanner *spanner, const Expr *node) {
  Arena *arena = spanner->kernel->pool->arena;
  const Expr *const *operands = node->operands;
  if (!is_real(type_of(node)) || !node->count) return (Exprs){0};
  if (node->head.tensor) return is_static(read_guard(node)) ? look_up(&spanner->scores, node->head.tensor) : (Exprs){0};
  const Exprs first = look_up(&spanner->scores, operands[0]),
              last = look_up(&spanner->scores, operands[node->count - 1]);
  switch (op_of(node)) {
  case OP_ADD: return in_either(arena, first, last);
  case OP_SUBTRACT:
  case OP_ROUNDED: return first;
  case OP_MULTIPLY:
  case OP_DIVIDE: return is_positive(operands[1]) ? first : (Exprs){0};
  case OP_SELECT:
    if (is_lowest(operands[1])) return in_either(arena, look_up(&spanner->scores, operands[0]), last);
    return is_lowest(operands[2])
               ? in_either(arena, bounds_of(spanner, operands[0]), look_up(&spanner->scores, operands[1]))
               : (Exprs){0};
  default: return (Exprs){0};
  }
}

// The negation of a test of integers, as another test; or NULL.
static const Expr *opposite_of(Pool *pool, const Expr *test) {
  static const Op opposites[OP_COUNT] = {[OP_LESS] = OP_GREATER_EQUAL,
                                         [OP_LESS_EQUAL] = OP_GREATER,
                                         [OP_GREATER] = OP_LESS_EQUAL,
                                         [OP_GREATER_EQUAL] = OP_LESS};
  const Op op = opposites[op_of(test)];
  return op && type_of(test->operands[0]) == TYPE_I64 ? expr_binary(pool, op, test->operands[0], test->operands[1])
                                                      : NULL;
}

// Those that hold wherever a test fails.
static Exprs bound_failure(const Spanner *spanner, const Expr *test) {
  const Expr *opposite = opposite_of(spanner->kernel->pool, test);
  if (opposite) return bound_by(spanner, opposite);
  if (op_of(test) == OP_OR)
    return in_either(spanner->kernel->pool->arena, look_up(&spanner->scores, test->operands[0]),
                     look_up(&spanner->scores, test->operands[1]));
  return op_of(test) == OP_NOT ? bounds_of(spanner, test->operands[0]) : (Exprs){0};
}

static Exprs bound_node(const Spanner *spanner, const Expr *node) {
  Arena *arena = spanner->kernel->pool->arena;
  const Expr *const *operands = node->operands;
  if (node->head.tensor)
    return in_either(arena, bounds_of(spanner, read_guard(node)),
                     node->head.tensor->is_flag ? (Exprs){0} : bounds_of(spanner, node->head.tensor));
  if (!node->count || type_of(node) == TYPE_I64) return (Exprs){0};
  if (type_of(operands[0]) == TYPE_I64 && type_of(node) == TYPE_BOOL) return bound_by(spanner, node);
  const Exprs first = bounds_of(spanner, operands[0]), last = bounds_of(spanner, operands[node->count - 1]);
  const bool drops_nans = spanner->kernel->forward;
  switch (op_of(node)) {
  case OP_AND: return in_either(arena, first, last);
  case OP_OR:
  case OP_ADD:
  case OP_SUBTRACT: return in_both(arena, first, last);
  case OP_NEGATE:
  case OP_ABS:
  case OP_ROUNDED: return first;
  case OP_NOT: return look_up(&spanner->scores, operands[0]);
  case OP_EXP:
  case OP_EXP2: return drops_nans ? look_up(&spanner->scores, operands[0]) : (Exprs){0};
  case OP_NOT_EQUAL: return is_real_zero(operands[1]) ? first : (Exprs){0};
  case OP_MULTIPLY: return drops_nans ? in_either(arena, first, last) : in_both(arena, first, last);
  case OP_DIVIDE: return drops_nans ? first : (Exprs){0};
  case OP_SELECT: {
    const Exprs taken = in_either(arena, first, bounds_of(spanner, operands[1]));
    if (is_real_zero(operands[1])) return in_either(arena, look_up(&spanner->scores, operands[0]), last);
    return is_real_zero(operands[2]) ? taken : in_both(arena, taken, last);
  }
  default: return (Exprs){0};
  }
}

void find_spans(const Kernel *kernel, Pairs *pairs) {
  Arena *arena = kernel->pool->arena;
  Spanner spanner = {.kernel = kernel, .pairs = pairs};
  Exprs common = {0};
  bool is_first = true;
  FOR_EACH (Member, member, pairs->members) {
    const Stage *stage = member.stage;
    const Exprs nodes = postorder(arena, &stage->body, 1);
    FOR_EACH (const Expr *, node, nodes) {
      record(arena, &spanner.bounds, node, bound_node(&spanner, node));
      record(arena, &spanner.scores, node,
             type_of(node) == TYPE_BOOL ? bound_failure(&spanner, node) : bound_score(&spanner, node));
    }
    if (!stage->reduction) record(arena, &spanner.scores, stage->target, look_up(&spanner.scores, stage->body));
    const Exprs own =
        !stage->reduction || stage->reduction == REDUCE_SUM ? bounds_of(&spanner, stage->body) : (Exprs){0};
    record(arena, &spanner.bounds, stage->target, own);
    if (!member.is_sum) continue;
    common = is_first ? own : in_both(arena, common, own);
    is_first = false;
  }
  FOR_EACH (const Expr *, bound, common)
    if (!is_constant(bound))
      PUSH(arena, *(op_of(bound) == OP_LESS ? &pairs->ends : &pairs->begins), bound->operands[1]);
}
