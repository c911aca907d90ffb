// Plans for memory that the caches do not hold: which accesses to fetch ahead, and which stores may go past the caches.
// Neither changes a result.
#include "gen/ir/schedule.h"

enum { MEMORY_LATENCY = 600, NEAREST_PREFETCH = 2, FARTHEST_PREFETCH = 4, SHORTEST_PREFETCHED_LOOP = 16 };

static bool all_bare(const Access *access) {
  for (int at = 0; at < access->tensor->rank; at++)
    if (!bare_index(access->subscripts[at])) return false;
  return access->tensor->rank > 0;
}

static const Nest *loop_of(Use use, int dimension) {
  return enclosing_loop(use.leaf, bare_index(use.access->subscripts[dimension]));
}

// The loop in which an access jumps from one short stretch of memory to another, which hardware does not foresee.
static Nest *jumping_loop(Use use) {
  const int last = use.access->tensor->rank - 1;
  const Nest *along = loop_of(use, last), *across = NULL;
  for (int at = 0; at < last; at++) {
    const Nest *loop = loop_of(use, at);
    if (!loop || loop->lanes > 1) return NULL;
    if (!across || loop->depth > across->depth) across = loop;
  }
  if (!along || !across || along == across || !is_static(along->index->extent) || !is_static(across->index->extent) ||
      across->unrolled || !across->sequential)
    return NULL;
  const bool whole_rows = along->depth > across->depth || along->unrolled;
  return whole_rows && across == loop_of(use, last - 1) ? NULL : (Nest *)across;
}

// Whether no other iteration of the outermost loop touches the same elements.
static bool is_fresh(Use use) {
  const Nest *root = use.leaf;
  while (root->parent) root = root->parent;
  return use.access->axes & axis_bit(use.leaf->profile->stage, root->index);
}

static void plan_prefetch(Arena *arena, const Assumptions *assumptions, const Homes *homes, Use use) {
  Nest *loop = jumping_loop(use);
  if (!loop || !is_fresh(use) || iteration_count(assumptions, loop) < SHORTEST_PREFETCHED_LOOP) return;
  FOR_EACH (Use, earlier, loop->prefetched)
    if (earlier.access->tensor == use.access->tensor) return;
  if (!loop->prefetched.count) {
    const double step = estimate(assumptions, homes, loop).cycles / iteration_count(assumptions, loop);
    loop->prefetch_steps = (int)greater(NEAREST_PREFETCH, lesser((int64_t)(MEMORY_LATENCY / step), FARTHEST_PREFETCH));
  }
  PUSH(arena, loop->prefetched, use);
}

// Whether the store fills whole registers, one after another through all of its tensor.
static bool is_sequential(const Kernel *kernel, Use use) {
  const Tensor *tensor = use.access->tensor;
  if (tensor->role != ROLE_OUT || tensor->dtype != (kernel->real == TYPE_F32 ? CKGEN_F32 : CKGEN_F64)) return false;
  for (int at = 0; at < tensor->rank; at++) {
    const Nest *loop = loop_of(use, at);
    if (loop->depth != at || loop->scan || (loop->lanes > 1) != (at == tensor->rank - 1)) return false;
  }
  return true;
}

void plan_traffic(Arena *arena, const Assumptions *assumptions, const Homes *homes) {
  if (!assumptions->machine->line_bytes) return;
  FOR_EACH (Home *, home, homes->list)
    FOR_EACH (Use, use, home->uses) {
      if (home->kind != HOME_PARAMETER || !all_bare(use.access)) continue;
      plan_prefetch(arena, assumptions, homes, use);
      home->streams = home->uses.count == 1 && is_sequential(assumptions->kernel, use);
    }
  FOR_EACH (const Home *, home, homes->list)
    if (home->kind == HOME_OUTPUT)
      ((Home *)map_get(&homes->by_tensor, home->host))->streams = false; // it is in the cache already
}
