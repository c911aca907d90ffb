// Finds the inputs that may be given an output's pointer. It sees no target, size or schedule, so tuning cannot change
// the list; every schedule then treats a listed pair as one buffer.
#include "gen/normalise/normalise.h"

typedef struct {
  int stage;
  const Expr *read;
} Use;

typedef VECTOR(Use) Uses;

// The input is read at the element that will be stored, or along a whole dimension by an earlier reduction.
static bool precedes_store(const Kernel *kernel, Use use, int store) {
  const Stage *reader = kernel->stages.items[use.stage], *writer = kernel->stages.items[store];
  if (use.stage > store) return false;
  for (int at = 0; at < writer->target->rank; at++) {
    const Expr *subscript = read_subscripts(use.read)[at];
    if (subscript == writer->subscripts[at]) continue;
    const Index *stored = bare_index(writer->subscripts[at]);
    const int axis = find_index(reader->axes, bare_index(subscript));
    const bool is_step = writer->scan && writer->scan->index == stored;
    const bool holds =
        has_index(reader->axes, stored) || (is_step && outermost(reader->scan) == outermost(writer->scan));
    if (use.stage == store || axis < 0 || !is_reduced(reader, axis) || holds) return false;
  }
  return true;
}

void find_in_place_pairs(Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Uses *uses = NEW_ARRAY(arena, Uses, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) PUSH(arena, uses[node->head.tensor->id], (Use){stage_at, node});
  }
  bool *has_views = NEW_ARRAY(arena, bool, kernel->tensors.count); // whose uses do not name it
  FOR_EACH (const Tensor *, tensor, kernel->tensors) has_views[tensor->owner] |= tensor->is_view;
  FOR_EACH (const Stage *, writer, kernel->stages) {
    const Tensor *output = writer->target;
    for (int id = 0; id < kernel->parameters.count && output->role == ROLE_OUT && !output->is_view; id++) {
      const Tensor *input = kernel->tensors.items[id];
      bool safe = input->role == ROLE_IN && input->rank && !has_views[id] && are_alike(kernel->pool, input, output);
      FOR_EACH (Use, use, uses[id]) safe = safe && precedes_store(kernel, use, writer_at);
      if (safe) PUSH(arena, kernel->in_place, (InPlacePair){id, output->id});
    }
  }
}
