// Finds the tensors and the nodes that need an adjoint.
#include "gen/grad/deriver.h"

// The tensors on which a statement's value depends smoothly.
static Tensors find_sources(Arena *arena, const Stage *stage) {
  const Exprs nodes = postorder(arena, &stage->body, 1);
  Tensors sources = {0};
  Map reached = {0};
  if (is_real(type_of(stage->body))) map_put(arena, &reached, stage->body, stage);
  for (int at = nodes.count - 1; at >= 0; at--) {
    const Expr *node = nodes.items[at];
    if (!map_get(&reached, node)) continue;
    if (node->head.tensor) PUSH(arena, sources, node->head.tensor);
    for (int operand = 0; operand < node->count; operand++)
      if (has_slope(node, operand)) map_put(arena, &reached, node->operands[operand], stage);
  }
  return sources;
}

static bool *spread(Arena *arena, const Integers *edges, int count, Integers pending) {
  bool *reached = NEW_ARRAY(arena, bool, count);
  while (pending.count) {
    const int id = POP(pending);
    if (reached[id]) continue;
    reached[id] = true;
    FOR_EACH (int, next, edges[id]) PUSH(arena, pending, next);
  }
  return reached;
}

Map find_active(const Kernel *forward, Integers inputs) {
  Arena *arena = forward->pool->arena;
  const int count = forward->tensors.count;
  Integers *readers = NEW_ARRAY(arena, Integers, count), *sources = NEW_ARRAY(arena, Integers, count);
  Integers starts = {0}, ends = {0};
  FOR_EACH (int, input, inputs) PUSH(arena, starts, input);
  FOR_EACH (const Stage *, stage, forward->stages) {
    const Tensors read = find_sources(arena, stage);
    FOR_EACH (const Tensor *, source, read) {
      PUSH(arena, readers[source->id], stage->target->id);
      PUSH(arena, sources[stage->target->id], source->id);
    }
    if (is_output(stage->target)) PUSH(arena, ends, stage->target->id);
  }
  const bool *varies = spread(arena, readers, count, starts), *matters = spread(arena, sources, count, ends);
  Map active = {0};
  FOR_EACH (const Tensor *, tensor, forward->tensors)
    if (varies[tensor_at] && matters[tensor_at]) map_put(arena, &active, tensor, tensor);
  return active;
}

bool mark_node(Deriver *deriver, const Expr *node) {
  bool is_active = map_get(&deriver->active, node->head.tensor);
  for (int at = 0; at < node->count; at++)
    is_active |= has_slope(node, at) && map_get(&deriver->active, node->operands[at]);
  if (is_active) map_put(deriver->arena, &deriver->active, node, node);
  return is_active;
}
