// Groups the factors of a sum's term into two, each of which lacks an axis, so that a contraction is one multiply-add
// for each term however it was written:
//
//   sum(k: x[m, k] * w[n, k] * scale[k])        sum(k: x[m, k] * (w[n, k] * scale[k]))
//
// A product that is seen elsewhere has been marked as rounded, and stays as it is.
#include "gen/normalise/normalise.h"

Exprs list_factors(Arena *arena, const Expr *term, int fewest_axes) {
  Exprs factors = {0}, pending = {0};
  PUSH(arena, pending, term);
  while (pending.count) {
    const Expr *node = POP(pending);
    const bool opens = op_of(node) == OP_MULTIPLY && node->free.count >= fewest_axes;
    if (opens && factors.count + pending.count + 2 <= MOST_FACTORS) {
      PUSH(arena, pending, node->operands[1]);
      PUSH(arena, pending, node->operands[0]);
    } else {
      PUSH(arena, factors, node);
    }
  }
  return factors;
}

static const Expr *regroup(Pool *pool, const Expr *term) {
  const Exprs factors = list_factors(pool->arena, term, term->free.count);
  const Expr *widest = factors.items[0], *sides[2] = {NULL, NULL};
  FOR_EACH (const Expr *, factor, factors)
    if (factor->free.count > widest->free.count) widest = factor;
  if (factors.count < 3) return term;
  Indices others = {0};
  FOR_EACH (const Expr *, factor, factors)
    if (!has_indices(widest->free, factor->free))
      FOR_EACH (const Index *, index, factor->free)
        if (!has_index(others, index)) PUSH(pool->arena, others, index);
  if (!others.count || others.count == term->free.count) return term;
  // A factor that fits both goes with the smaller.
  FOR_EACH (const Expr *, factor, factors) {
    const Expr **side = &sides[has_indices(others, factor->free)];
    *side = *side ? expr_binary(pool, OP_MULTIPLY, *side, factor) : factor;
  }
  return expr_binary(pool, OP_MULTIPLY, sides[0], sides[1]);
}

void group_term(const Kernel *kernel, Stage *stage) {
  if (stage->reduction == REDUCE_SUM && is_real(type_of(stage->body)) && may_reorder(kernel, stage))
    stage->body = regroup(kernel->pool, stage->body);
}

void group_factors(Kernel *kernel) {
  FOR_EACH (Stage *, stage, kernel->stages) group_term(kernel, stage);
}
