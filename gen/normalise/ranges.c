// Gives integers forms that 32-bit lanes can take, where their ranges allow. In
// `abs(n) > 192 ? inf : f(int(n))`, clamping n changes nothing that is kept, and lets `int(n)` have 32-bit lanes.
#include "gen/normalise/normalise.h"

#include <math.h>

enum { MOST_VISITS = 64, WIDEST_BOUND = 1 << 20 };

typedef struct {
  Pool *pool;
  const Expr *real;
  int64_t bound;
  int visits_left; // which also bounds the recursion
  Map done;
} Confinement;

static const Expr *confine(Confinement *confinement, const Expr *expr) {
  // A node is younger than all that it holds. An extent is also held by its index, so a reduction is left whole.
  if (expr->id <= confinement->real->id || !expr->count || op_of(expr) == OP_REDUCE) return expr;
  if (op_of(expr) == OP_CONVERT && type_of(expr) == TYPE_I64 && expr->operands[0] == confinement->real)
    return expr_clamp(confinement->pool, expr, -confinement->bound, confinement->bound);
  const Expr *made = map_get(&confinement->done, expr), *operands[MAX_OPERANDS];
  if (made || --confinement->visits_left < 0) return made ? made : expr;
  for (int at = 0; at < expr->count; at++) operands[at] = confine(confinement, expr->operands[at]);
  made = expr_make(confinement->pool, expr->head, operands, expr->count);
  expr_suggest_name(made, expr->hint, expr->weak_hint);
  map_put(confinement->pool->arena, &confinement->done, expr, made);
  return made;
}

const Expr *confine_arm(Pool *pool, const Expr *choice) {
  if (op_of(choice) != OP_SELECT) return choice;
  const Expr *test = choice->operands[0], *arms[] = {choice->operands[1], choice->operands[2]};
  const bool beyond = op_of(test) == OP_GREATER || op_of(test) == OP_GREATER_EQUAL;
  if (!beyond && op_of(test) != OP_LESS && op_of(test) != OP_LESS_EQUAL) return choice;
  const Expr *magnitude = test->operands[0], *limit = test->operands[1];
  if (op_of(magnitude) != OP_ABS || !is_real(type_of(limit)) || !is_constant(limit) ||
      fabs(limit->head.number.real) > WIDEST_BOUND)
    return choice;
  Confinement confinement = {pool, magnitude->operands[0], (int64_t)fabs(limit->head.number.real), MOST_VISITS, {0}};
  arms[beyond] = confine(&confinement, arms[beyond]);
  // A walk that gave up may have changed a guard but not its subscript.
  return confinement.visits_left < 0 ? choice : expr_select(pool, test, arms[0], arms[1]);
}

// `a * factor >> shift`, with the factor in two halves if that keeps each product within 32 bits.
static const Expr *shifted_product(Pool *pool, const Expr *a, int64_t factor, int shift) {
  const int half = (64 - __builtin_clzll((uint64_t)factor)) / 2;
  const Expr *whole = expr_with_integer(pool, OP_MULTIPLY, a, factor),
             *low = expr_with_integer(pool, OP_MULTIPLY, a, factor & ((INT64_C(1) << half) - 1)),
             *most = expr_binary(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, a, factor >> half),
                                 expr_with_integer(pool, OP_SHIFT_RIGHT, low, half));
  const bool splits = whole->range.high > UINT32_MAX && low->range.high <= UINT32_MAX && most->range.high <= UINT32_MAX;
  return expr_with_integer(pool, OP_SHIFT_RIGHT, splits ? most : whole, splits ? shift - half : shift);
}

// No lanes can divide integers. With m = ceil(2^s / d), a * m >> s is a // d as long as a * (m * d - 2^s) < 2^s.
const Expr *divide_by_multiplying(Pool *pool, const Expr *node) {
  if ((op_of(node) != OP_FLOOR_DIVIDE && op_of(node) != OP_MODULO) || !node->reads || !is_constant(node->operands[1]))
    return node;
  const Expr *dividend = node->operands[0], *divisor = node->operands[1];
  const int64_t d = integer_of(divisor);
  if (d < 3 || d > INT32_MAX / 4 || !(d & (d - 1)) || !range_within(dividend->range, -(INT32_MAX / 4), INT32_MAX / 4))
    return node;
  const int64_t lift = divide_up(greater(-dividend->range.low, 0), d), most = dividend->range.high + lift * d;
  int shift = 1;
  while (most * (divide_up(INT64_C(1) << shift, d) * d - (INT64_C(1) << shift)) >= INT64_C(1) << shift) shift++;
  const Expr *lifted = expr_with_integer(pool, OP_ADD, dividend, lift * d);
  const Expr *quotient = expr_with_integer(
      pool, OP_SUBTRACT, shifted_product(pool, lifted, divide_up(INT64_C(1) << shift, d), shift), lift);
  if (op_of(node) == OP_FLOOR_DIVIDE) return quotient;
  // The clamp only tells the range.
  return expr_clamp(pool, expr_binary(pool, OP_SUBTRACT, dividend, expr_binary(pool, OP_MULTIPLY, quotient, divisor)),
                    0, d - 1);
}
