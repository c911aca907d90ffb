// Recognises sums of products.
#include "gen/ir/contraction.h"

enum { LONGEST_SIDE = 32 };

static bool has_own_axis(const Stage *stage, const Expr *operand, const Expr *other) {
  for (int at = 1; at < stage->axes.count - 1; at++)
    if (has_index(operand->free, stage->axes.items[at]) && !has_index(other->free, stage->axes.items[at])) return true;
  return false;
}

bool is_small_contraction(const Stage *stage) {
  if (stage->reduction != REDUCE_SUM || stage->reduced != 1 || stage->scan || stage->axes.count < 4 ||
      op_of(stage->body) != OP_MULTIPLY || !is_real(type_of(stage->body)))
    return false;
  // Sides whose length comes with the call are taken to be small if they are all the same.
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent) || (axis_at && !range_within(axis->extent->range, 1, LONGEST_SIDE) &&
                                     (is_constant(axis->extent) || axis->extent != LAST(stage->axes)->extent)))
      return false;
  const Expr *a = stage->body->operands[0], *b = stage->body->operands[1];
  return has_own_axis(stage, a, b) && has_own_axis(stage, b, a);
}
