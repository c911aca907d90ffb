// Narrows the integers that one arm of a choice makes from a real which its condition bounds. In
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
