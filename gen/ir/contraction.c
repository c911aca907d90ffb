// Takes contractions apart. normalise/factors.c has grouped their factors by side.
#include "gen/ir/contraction.h"

static bool varies_with(const Expr *expr, Indices indices) {
  FOR_EACH (const Index *, index, indices)
    if (has_index(expr->free, index)) return true;
  return false;
}

// False if some read runs along all three directions, since each term then waits for a load of its own.
static bool find_operands(Arena *arena, const Expr *term, Contraction *contraction) {
  Exprs pending = {0};
  Map seen = {0};
  contraction->left = contraction->right = (Exprs){0};
  PUSH(arena, pending, term);
  while (pending.count) {
    const Expr *node = POP(pending);
    const bool has_row = has_index(node->free, contraction->row),
               has_column = has_index(node->free, contraction->column);
    if (map_get(&seen, node) || !node->reads || !varies_with(node, contraction->depth) || (!has_row && !has_column))
      continue;
    map_put(arena, &seen, node, node);
    if (has_row != has_column && is_real(type_of(node)))
      PUSH(arena, *(has_row ? &contraction->left : &contraction->right), node);
    else if (op_of(node) == OP_REDUCE || is_on_words(op_of(node)) || (op_of(node) == OP_READ && has_row && has_column))
      return false;
    else if (op_of(node) != OP_READ)
      for (int at = node->count - 1; at >= 0; at--) PUSH(arena, pending, node->operands[at]);
  }
  return contraction->left.count && contraction->right.count;
}

bool find_contraction(Arena *arena, const Stage *stage, Contraction *contraction) {
  const int kept = stage->axes.count - stage->reduced;
  if (stage->reduction != REDUCE_SUM || !is_real(type_of(stage->body)) || kept < 2) return false;
  *contraction =
      (Contraction){.column = stage->axes.items[kept - 1], .depth = {stage->axes.items + kept, stage->reduced, 0}};
  for (int at = kept - 2; at >= 0; at--) {
    contraction->row = stage->axes.items[at];
    if (find_operands(arena, stage->body, contraction)) return true;
  }
  return false;
}

static bool is_on_side(const Stage *stage, const Index *axis, bool in_first, bool in_second) {
  const bool first = has_index(stage->body->operands[0]->free, axis),
             second = has_index(stage->body->operands[1]->free, axis);
  return (first && !second) == in_first && (second && !first) == in_second;
}

Indices side_axes(Arena *arena, const Stage *stage, bool in_first, bool in_second) {
  Indices axes = {0};
  for (int at = 1; at < stage->axes.count - 1; at++)
    if (is_on_side(stage, stage->axes.items[at], in_first, in_second)) PUSH(arena, axes, stage->axes.items[at]);
  return axes;
}

static bool has_side(const Stage *stage, bool in_first) {
  for (int at = 1; at < stage->axes.count - 1; at++)
    if (is_on_side(stage, stage->axes.items[at], in_first, !in_first)) return true;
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
  return has_side(stage, true) && has_side(stage, false);
}
