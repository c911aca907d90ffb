// Finds the sizes along which one row's results depend on other rows, so that a host does not join several sequences
// or samples into one. A sum over the rows is harmless until it comes back to them.
#include "gen/ir/tensor.h"

typedef struct {
  Arena *arena;
  int size;
  bool *is_summed; // by tensor: it holds something of several rows
} Finder;

static bool is_size(const Finder *finder, const Expr *count) {
  return op_of(count) == OP_SIZE && integer_of(count) == finder->size;
}

static bool depends_on_size(const Finder *finder, const Expr *count) {
  const Exprs nodes = postorder(finder->arena, &count, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (is_size(finder, node)) return true;
  return false;
}

// Whether data alone gives the subscript, as in `x[order[n]]`.
static bool is_gathered(Arena *arena, const Expr *subscript) {
  const Exprs nodes = postorder(arena, &subscript, 1);
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; at < node->count && op_of(node) != OP_READ && node->reads; at++)
      if (!node->operands[at]->reads && node->operands[at]->free.count) return false;
  return subscript->reads && subscript->free.count;
}

static bool has_shift(const Finder *finder, const Tensor *tensor, const Expr *const *subscripts) {
  for (int at = 0; at < tensor->rank; at++)
    if (!spans(subscripts[at], tensor, at) && depends_on_size(finder, tensor->dimensions[at]) &&
        !is_gathered(finder->arena, subscripts[at]))
      return true;
  return false;
}

static bool do_rows_meet_in(const Finder *finder, const Stage *stage) {
  const Exprs nodes = stage_nodes(finder->arena, stage);
  bool is_summed = false, has_rows = false, scatters = false;
  if (stage->scan && depends_on_size(finder, stage->scan->index->extent)) return true;
  if (has_shift(finder, stage->target, stage->subscripts)) return true;
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (tensor && has_shift(finder, tensor, read_subscripts(node))) return true;
    is_summed |=
        tensor ? finder->is_summed[tensor->id] : op_of(node) == OP_REDUCE && is_size(finder, node->operands[1]);
  }
  FOR_EACH (const Index *, axis, stage->axes) {
    bool is_kept = false;
    for (int at = 0; at < stage->target->rank; at++) is_kept |= bare_index(stage->subscripts[at]) == axis;
    has_rows |= is_size(finder, axis->extent) && is_kept;
    scatters |= is_size(finder, axis->extent) && !is_kept;
  }
  finder->is_summed[stage->target->id] |= is_summed || scatters;
  return is_summed && has_rows && is_output(stage->target);
}

bool do_rows_meet(Arena *arena, const Kernel *kernel, int size) {
  while (kernel->forward && size < kernel->forward->sizes.count) kernel = kernel->forward;
  const Finder finder = {arena, size, NEW_ARRAY(arena, bool, kernel->tensors.count)};
  // A scan's later steps read what its last statements stored.
  for (int round = 0; round < 2; round++)
    FOR_EACH (const Stage *, stage, kernel->stages)
      if (do_rows_meet_in(&finder, stage)) return true;
  return false;
}
