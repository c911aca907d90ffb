// The condition on the sizes under which a call may take the code whose indices have 32 bits.
#include "gen/lower/lowering.h"

typedef struct {
  Pool *pool;
  const Expr *bits;
  Map seen;
} Condition;

// Gathers the bits of all the magnitudes. A count that has overflowed is -1, and so has them all.
static void bound(Condition *condition, const Expr *value, bool may_be_negative) {
  Pool *pool = condition->pool;
  if (map_get(&condition->seen, value) ||
      range_within(value->range, -(int64_t)may_be_negative * (SMALL_CALL - 1), SMALL_CALL - 1))
    return;
  map_put(pool->arena, &condition->seen, value, value);
  if (may_be_negative && value->range.low <= -SMALL_CALL) value = expr_unary(pool, OP_ABS, value);
  condition->bits = condition->bits ? expr_binary(pool, OP_BIT_OR, condition->bits, value) : value;
}

const Expr *is_small_call(const Kernel *kernel, Exprs counts) {
  Condition condition = {kernel->pool, NULL, {0}};
  FOR_EACH (CkgenSize, size, kernel->sizes) bound(&condition, expr_size(kernel->pool, size_at, size.name), false);
  for (int at = 0; at < kernel->parameters.count; at++)
    bound(&condition, tensor_bytes(kernel->pool, kernel->tensors.items[at], 0), false);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (stage->scan && is_static(stage->scan->index->extent)) bound(&condition, stage->scan->index->extent, true);
    FOR_EACH (const Index *, axis, stage->axes)
      if (is_static(axis->extent)) bound(&condition, axis->extent, true);
  }
  FOR_EACH (const Expr *, count, counts) bound(&condition, count, false);
  if (!condition.bits) return expr_truth(kernel->pool, true);
  const Expr *high =
      expr_binary(kernel->pool, OP_SHIFT_RIGHT, condition.bits, expr_integer(kernel->pool, __builtin_ctz(SMALL_CALL)));
  return expr_binary(kernel->pool, OP_EQUAL, high, expr_integer(kernel->pool, 0));
}
