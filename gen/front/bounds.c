// Checks that a read without `??` stays in its tensor. The extremes of each subscript are worked out as expressions of
// the sizes. The read is then safe, refused, or left for the call to check.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

enum { SPARE_NODES = 500 };

// A missing end is unknown.
typedef struct {
  const Expr *low, *high;
} Interval;

static const Expr *combine(Pool *pool, Op op, const Expr *a, const Expr *b) {
  return a && b ? expr_binary(pool, op, a, b) : NULL;
}

// One known end is enough to bound a minimum from above, or a maximum from below.
static const Expr *tighter(Pool *pool, Op op, const Expr *a, const Expr *b) {
  return a && b ? expr_binary(pool, op, a, b) : a ? a : b;
}

static Interval hull(Pool *pool, Interval a, Interval b) {
  return (Interval){combine(pool, OP_MIN, a.low, b.low), combine(pool, OP_MAX, a.high, b.high)};
}

static bool never_negative(Pool *pool, Interval a) {
  return a.low && !is_real(type_of(a.low)) && poly_nonnegative(pool, a.low, (Exprs){0});
}

static bool is_point(Interval a) { return a.low && a.low == a.high; }

// For an operation that is monotonic in each operand.
static Interval corners(Pool *pool, Op op, Interval a, Interval b) {
  const bool falls = op == OP_SHIFT_RIGHT; // as `b` rises
  if (never_negative(pool, b) && (is_point(b) || never_negative(pool, a)))
    return (Interval){combine(pool, op, a.low, falls ? b.high : b.low),
                      combine(pool, op, a.high, falls ? b.low : b.high)};
  if (op == OP_MULTIPLY && is_point(a) && never_negative(pool, a)) return corners(pool, op, b, a);
  Interval result = {0};
  for (int corner = 0; corner < 4; corner++) {
    const Expr *value = combine(pool, op, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low);
    result = corner ? hull(pool, result, (Interval){value, value}) : (Interval){value, value};
  }
  return result;
}

static const Expr *apply_to_end(Pool *pool, const Expr *node, const Expr *end) {
  return end ? expr_make(pool, node->head, &end, 1) : NULL;
}

static const Expr *greatest_magnitude(Pool *pool, Interval a) {
  return combine(pool, OP_MAX, a.high, a.low ? expr_unary(pool, OP_NEGATE, a.low) : NULL);
}

static Interval integer_interval(Pool *pool, Op op, Interval a, Interval b) {
  const Expr *zero = expr_integer(pool, 0), *one = expr_integer(pool, 1);
  const bool a_natural = never_negative(pool, a), b_natural = never_negative(pool, b);
  switch (op) {
  case OP_FLOOR_DIVIDE: {
    if (is_point(b)) return corners(pool, op, a, b);
    const Expr *most = greatest_magnitude(pool, a);
    return (Interval){a_natural && b_natural ? zero : combine(pool, OP_SUBTRACT, zero, most), most};
  }
  case OP_MODULO: {
    const Expr *high = combine(pool, OP_MAX, combine(pool, OP_SUBTRACT, b.high, one), zero);
    return (Interval){b_natural ? zero : combine(pool, OP_MIN, combine(pool, OP_ADD, b.low, one), zero),
                      a_natural ? tighter(pool, OP_MIN, a.high, high) : high};
  }
  case OP_BIT_AND:
    if (!a_natural && !b_natural) return (Interval){0};
    return (Interval){zero, tighter(pool, OP_MIN, a_natural ? a.high : NULL, b_natural ? b.high : NULL)};
  case OP_BIT_XOR:
    if (!a_natural || !b_natural) return (Interval){0};
    // Flipping some low bits, as in `i ^ 1`, reaches no further than setting them.
    if (is_point(b) && is_constant(b.low))
      b.low = b.high = expr_integer(pool, (int64_t)(UINT64_MAX >> __builtin_clzll((uint64_t)integer_of(b.low) | 1)));
    return (Interval){zero, integer_interval(pool, OP_BIT_OR, a, b).high};
  default: // OP_BIT_OR
    if (!a_natural || !b_natural) return (Interval){0};
    // Setting the low bits, as in `i | 1`, keeps the order.
    if (is_point(b) && is_constant(b.low) && ((uint64_t)integer_of(b.low) & ((uint64_t)integer_of(b.low) + 1)) == 0)
      return corners(pool, op, a, b);
    return (Interval){combine(pool, OP_MAX, a.low, b.low), combine(pool, OP_ADD, a.high, b.high)};
  }
}

static Interval interval_of(Pool *pool, const Expr *node, const Interval *operands) {
  const Op op = op_of(node);
  const Interval a = operands[0], b = operands[1];
  switch (op) {
  case OP_ADD: return (Interval){combine(pool, op, a.low, b.low), combine(pool, op, a.high, b.high)};
  case OP_SUBTRACT: return (Interval){combine(pool, op, a.low, b.high), combine(pool, op, a.high, b.low)};
  case OP_NEGATE: return (Interval){apply_to_end(pool, node, a.high), apply_to_end(pool, node, a.low)};
  case OP_MIN: return (Interval){combine(pool, op, a.low, b.low), tighter(pool, op, a.high, b.high)};
  case OP_MAX: return (Interval){tighter(pool, op, a.low, b.low), combine(pool, op, a.high, b.high)};
  case OP_SELECT: return hull(pool, b, operands[2]);
  case OP_ABS:
    return (Interval){expr_convert(pool, OP_CONVERT, type_of(node), expr_integer(pool, 0)),
                      greatest_magnitude(pool, a)};
  case OP_CONVERT:
  case OP_FLOOR:
  case OP_ROUND:
  case OP_SQRT: return (Interval){apply_to_end(pool, node, a.low), apply_to_end(pool, node, a.high)};
  case OP_DIVIDE: return is_point(b) ? corners(pool, op, a, b) : (Interval){0};
  case OP_MULTIPLY:
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return corners(pool, op, a, b);
  case OP_FLOOR_DIVIDE:
  case OP_MODULO:
  case OP_BIT_AND:
  case OP_BIT_XOR:
  case OP_BIT_OR: return integer_interval(pool, op, a, b);
  case OP_READ:
    if (!node->head.tensor->elements || is_real(type_of(node))) return (Interval){0};
    return (Interval){expr_integer(pool, node->range.low), expr_integer(pool, node->range.high)};
  default: return (Interval){0};
  }
}

// The interval of `expr` over all data and all values of `index`, in terms of the sizes and the outer indices.
static Interval eliminate(Pool *pool, const Expr *expr, const Index *index) {
  const Exprs nodes = postorder(pool->arena, &expr, 1);
  Interval *intervals = NEW_ARRAY(pool->arena, Interval, nodes.count);
  Map places = {0};
  FOR_EACH (const Expr *, node, nodes) {
    Interval operands[MAX_OPERANDS] = {{0}}, *interval = &intervals[node_at];
    for (int at = 0; at < node->count; at++) operands[at] = *(Interval *)map_get(&places, node->operands[at]);
    if (!node->reads && !has_index(node->free, index))
      *interval = (Interval){node, node};
    else if (index && bare_index(node) == index)
      *interval =
          (Interval){expr_integer(pool, 0), expr_binary(pool, OP_SUBTRACT, index->extent, expr_integer(pool, 1))};
    else
      *interval = interval_of(pool, node, operands);
    map_put(pool->arena, &places, node, interval);
  }
  return intervals[nodes.count - 1];
}

// Indices go from the innermost out, with like terms gathered in between, so that `i - j` is 0 or more for `j < i + 1`.
static const Expr *extreme(Pool *pool, const Expr *expr, bool highest) {
  // Each index that goes may multiply the size of the result.
  const int most_nodes = SPARE_NODES + 4 * postorder(pool->arena, &expr, 1).count;
  while (expr && !is_static(expr)) {
    if (bare_index(expr) && !highest) return expr_integer(pool, 0);
    const Interval interval = eliminate(pool, poly_canonical(pool, expr), expr->free.count ? LAST(expr->free) : NULL);
    expr = highest ? interval.high : interval.low;
    if (expr && postorder(pool->arena, &expr, 1).count > most_nodes) return NULL;
  }
  return expr ? poly_canonical(pool, expr) : NULL;
}

const Expr *overflow_condition(Pool *pool, const Expr *expr) {
  const Expr *overflows = expr_truth(pool, false);
  const Exprs nodes = postorder(pool->arena, &expr, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (!node->wraps) continue;
    const Op op = op_of(node);
    const Expr *a = node->count == 1 ? expr_integer(pool, 0) : node->operands[0], *b = node->operands[node->count - 1];
    if (op == OP_SHIFT_LEFT) b = expr_binary(pool, OP_SHIFT_LEFT, expr_integer(pool, 1), b);
    const Op test = op == OP_ADD                               ? OP_ADD_OVERFLOWS
                    : op == OP_MULTIPLY || op == OP_SHIFT_LEFT ? OP_MULTIPLY_OVERFLOWS
                                                               : OP_SUBTRACT_OVERFLOWS;
    if (op != OP_FLOOR_DIVIDE) overflows = expr_binary(pool, OP_OR, overflows, expr_binary(pool, test, a, b));
  }
  return overflows;
}

void add_call_check(Checker *checker, const Expr *fails, CallError error, const char *message) {
  if (is_integer_constant(fails, 0) || map_get(&checker->checks, fails)) return;
  map_put(checker->arena, &checker->checks, fails, fails);
  PUSH(checker->arena, checker->kernel->checks, (CallCheck){fails, error, message});
}

static bool may_wrap(Arena *arena, const Expr *expr) {
  const Exprs nodes = postorder(arena, &expr, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->wraps || (is_real(type_of(node)) && !is_static(node))) return true;
  return false;
}

static bool is_polynomial(Arena *arena, const Expr *expr) {
  const Exprs nodes = postorder(arena, &expr, 1);
  FOR_EACH (const Expr *, node, nodes) {
    const Op op = op_of(node);
    if (!is_static(node) && op != OP_INDEX && op != OP_ADD && op != OP_SUBTRACT && op != OP_MULTIPLY && op != OP_NEGATE)
      return false;
  }
  return true;
}

// An extent that varies has a bound only if it cannot wrap, and the call checks that one of sizes alone does not.
static bool indices_are_bounded(const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    if (!bound_of(index)) return false;
  return true;
}

// Intervals assume exact, ordered arithmetic. That holds for a polynomial whose extremes do not overflow, but not where
// a wrapped value or a NaN goes on into another kind of operation.
static bool intervals_hold(Arena *arena, const Expr *subscript) {
  return indices_are_bounded(subscript) &&
         (!subscript->count || is_polynomial(arena, subscript) || !may_wrap(arena, subscript));
}

void bound_extent(Pool *pool, Index *index) {
  // Reductions within extents can form a long chain, which each would walk again.
  if (!is_static(index->extent) && !index->extent->calls && indices_are_bounded(index->extent) &&
      !may_wrap(pool->arena, index->extent))
    index->bound = extreme(pool, index->extent, true);
}

// What is known wherever the statement runs.
typedef struct {
  Exprs facts; // each is 0 or more
  const Expr *holds;
} Running;

static Running running(Pool *pool, const Binding *scope) {
  Running result = {.holds = expr_truth(pool, true)};
  for (; scope; scope = scope->outer) {
    const Expr *extent = bound_of(scope->index);
    if (!extent) continue;
    PUSH(pool->arena, result.facts, expr_binary(pool, OP_SUBTRACT, extent, expr_integer(pool, 1)));

    const Expr *positive = expr_binary(pool, OP_GREATER, extent, expr_integer(pool, 0));

    result.holds = expr_binary(pool, OP_AND, positive, result.holds);
  }
  return result;
}

static const char *choice_advice(const Checker *checker) {
  return checker->chooses ? " (a read needs '?\?' even in an arm of '?:')" : "";
}

static _Noreturn void refuse_read(const Checker *checker, const Site *site, int dimension, const char *cause) {
  const Operand *subscript = &site->part.subscripts[dimension];
  const bool is_in_function = site->trail && site->trail != *trail_of(checker->arena);
  if (is_in_function) *trail_of(checker->arena) = site->trail;
  if (is_in_function)
    fail_at(checker->arena, subscript->span,
            "this subscript of '%s' %s; clamp it with min and max, or give the read in '%s' a '?\?'",
            site->part.symbol->tensor->name, cause, site->trail->callee);
  if (!site->read)
    fail_at(checker->arena, subscript->span, "this subscript of '%s' %s; clamp it with min and max",
            site->part.symbol->tensor->name, cause);
  if (is_constant(subscript->expr) && integer_of(subscript->expr) < 0)
    fail_at(checker->arena, subscript->span, "this subscript of '%s' %s; count from the end as in %s - 1",
            site->part.symbol->tensor->name, cause,
            expr_text(checker->arena, site->part.symbol->tensor->dimensions[dimension]));
  fail_at(checker->arena, subscript->span, "this subscript of '%s' %s; say what to read outside it, as in %.*s ?? 0%s",
          site->part.symbol->tensor->name, cause, (int)site->span.length, site->span.source->text + site->span.offset,
          choice_advice(checker));
}

// The condition on the sizes under which one end of one subscript is out of range where the statement runs. Sets
// `*conditional` unless that end is in range even where it does not.
static const Expr *check_end(const Checker *checker, const Site *site, int dimension, bool highest, bool *conditional) {
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  const Expr *subscript = site->part.subscripts[dimension].expr,
             *count = site->part.symbol->tensor->dimensions[dimension];
  const Expr *never = expr_truth(pool, false), *one = expr_integer(pool, 1);
  if (highest ? subscript->range.high < count->range.low : subscript->range.low >= 0) return never;
  if (highest && bare_index(subscript) && bare_index(subscript)->extent == count) return never;

  const Expr *end = extreme(pool, subscript, highest);
  if (!end) {
    bool data = subscript->reads;
    FOR_EACH (const Index *, index, subscript->free) data |= index->extent->reads;
    refuse_read(checker, site, dimension,
                data ? "has a range that depends on data" : "has a range that cannot be worked out");
  }
  const Expr *room = highest ? expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_SUBTRACT, count, one), end) : end;
  // A later pass could fold the index out of any other subscript, and so move the read out of its empty loop.
  if (is_polynomial(arena, subscript) && poly_nonnegative(pool, poly_canonical(pool, room), (Exprs){0})) return never;

  const Running runs = running(pool, site->scope);
  *conditional = true;
  if (poly_nonnegative(pool, poly_canonical(pool, room), runs.facts)) return never;
  const Expr *excess = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, expr_integer(pool, -1), room));
  if (!is_integer_constant(runs.holds, 0) && poly_nonnegative(pool, excess, runs.facts))
    refuse_read(
        checker, site, dimension,
        highest ? format(arena, "reaches %s, but the dimension is %s", expr_text(arena, end), expr_text(arena, count))
                : format(arena, "goes down to %s", expr_text(arena, end)));
  const Expr *outside = highest ? expr_binary(pool, OP_GREATER_EQUAL, end, count)
                                : expr_binary(pool, OP_LESS, end, expr_integer(pool, 0));
  return expr_binary(pool, OP_OR, overflow_condition(pool, end), outside);
}

// Where the sizes alone make a subscript wrap, the call can say so, which is better than reading a guard's 0.
static void refuse_overflowing_sizes(Checker *checker, const Site *site, const Expr *subscript) {
  Pool *pool = checker->pool;
  const Exprs nodes = postorder(checker->arena, &subscript, 1);
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; at < node->count && !is_static(node) && op_of(node) != OP_READ; at++)
      if (is_static(node->operands[at]))
        add_call_check(checker, overflow_condition(pool, node->operands[at]), CALL_BAD_SIZE,
                       format(checker->arena, "a subscript of '%s' overflows", site->part.symbol->tensor->name));
}

const Expr *check_bounds(Checker *checker, const Site *site) {
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  const Tensor *tensor = site->part.symbol->tensor;
  const Expr *guard = expr_truth(pool, true);
  bool trusted = true, conditional = false;
  const Expr *subscripts[CKGEN_MAX_RANK];
  Tensor leading = *tensor;
  leading.rank = site->part.count;
  for (int dimension = 0; dimension < leading.rank; dimension++) {
    const Expr *subscript = subscripts[dimension] = site->part.subscripts[dimension].expr;
    if (subscript->range.low >= 0 && subscript->range.high < tensor->dimensions[dimension]->range.low) continue;
    const Expr *below = check_end(checker, site, dimension, false, &conditional);
    const Expr *outside = expr_binary(pool, OP_OR, below, check_end(checker, site, dimension, true, &conditional));
    if (!intervals_hold(arena, subscript)) {
      trusted = false;
      refuse_overflowing_sizes(checker, site, subscript);
    }
    // If the read is safe only where the statement runs, it must not be moved out of an empty loop.
    if (conditional) guard = running(pool, site->scope).holds;
    if (is_integer_constant(outside, 0)) continue;
    add_call_check(checker, expr_binary(pool, OP_AND, guard, outside), CALL_BAD_SIZE,
                   format(arena, "%s reads outside '%s', whose dimension there is %s%s",
                          expr_text(arena, site->read ? site->read : subscript), tensor->name,
                          expr_text(arena, tensor->dimensions[dimension]), choice_advice(checker)));
  }
  return trusted ? guard : expr_inside(pool, &leading, subscripts);
}
