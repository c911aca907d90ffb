// Finds the sizes along which a kernel's rows meet, so that a host does not join several sequences into one.
#include "gen/ir/tensor.h"

static void mark_sizes(Arena *arena, const Expr *count, bool *meet) {
  const Exprs nodes = postorder(arena, &count, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE) meet[integer_of(node)] = true;
}

static void mark_shifts(const Tensor *tensor, const Expr *const *subscripts, bool *meet) {
  for (int at = 0; at < tensor->rank; at++)
    if (op_of(tensor->dimensions[at]) == OP_SIZE && !bare_index(subscripts[at]) && !subscripts[at]->reads)
      meet[integer_of(tensor->dimensions[at])] = true;
}

// The size that an index subscripts bare or runs to, or NULL.
static const Expr *size_under(const Map *dimensions, const Index *index) {
  const Expr *count = map_get(dimensions, index) ? map_get(dimensions, index) : index->extent;
  return op_of(count) == OP_SIZE ? count : NULL;
}

static void mark_pairs(const Map *dimensions, Indices indices, bool *meet) {
  FOR_EACH (const Index *, index, indices)
    for (int earlier = 0; earlier < index_at && size_under(dimensions, index); earlier++)
      if (size_under(dimensions, indices.items[earlier]) == size_under(dimensions, index))
        meet[integer_of(size_under(dimensions, index))] = true;
}

static void mark_stage(Arena *arena, const Stage *stage, bool *meet) {
  const Exprs nodes = stage_nodes(arena, stage);
  Map dimensions = {0};
  if (stage->scan) mark_sizes(arena, stage->scan->index->extent, meet);
  mark_shifts(stage->target, stage->subscripts, meet);
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (tensor) mark_shifts(tensor, read_subscripts(node), meet);
    for (int at = 0; tensor && at < tensor->rank; at++)
      if (bare_index(read_subscripts(node)[at]))
        map_put(arena, &dimensions, bare_index(read_subscripts(node)[at]), tensor->dimensions[at]);
    if (op_of(node) == OP_REDUCE)
      FOR_EACH (const Index *, outer, node->head.index->extent->free)
        if (!node->head.index->extent->reads && is_static(outer->extent)) mark_sizes(arena, outer->extent, meet);
  }
  mark_pairs(&dimensions, stage->axes, meet);
  FOR_EACH (const Expr *, node, nodes) mark_pairs(&dimensions, node->free, meet);
}

const bool *find_meeting_rows(Arena *arena, const Kernel *kernel) {
  bool *meet = NEW_ARRAY(arena, bool, kernel->sizes.count + 1);
  while (kernel->forward) kernel = kernel->forward;
  Arena *scratch = arena_scratch(arena);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    mark_stage(scratch, stage, meet);
    arena_clear(scratch);
  }
  return meet;
}
