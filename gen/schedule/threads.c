// Which threads make an access, and how many elements each moves at once. The cost model and the lowering both ask.
#include "gen/schedule/threads.h"

#include <math.h>

enum { MOST_USES = 8 }; // of a value whose readers are looked at

static int width_for(const Home *home, const Nest *loop) {
  return (int)lesser(loop->adjacent, GROUP_BYTES / ckgen_dtype(home->tensor->dtype)->bytes);
}

const Index *group_axis(const Home *home, const Nest *leaf, const Expr *const *subscripts) {
  const int last = home->tensor->rank - 1;
  const Nest *loop = last < 0 || home->tensor->elements ? NULL : leaf->parent;
  while (loop && (loop->adjacent == 1 || !is_place_of(subscripts[last], loop->index))) loop = loop->parent;
  if (!loop) return NULL;
  for (int at = 0; at < last; at++)
    if (has_index(subscripts[at]->free, loop->index)) return NULL;
  const Expr *row = home->tensor->dimensions[last];
  return last && !home->tiles[last] && is_constant(row) && integer_of(row) % width_for(home, loop) ? NULL : loop->index;
}

int group_width(const Home *home, const Nest *leaf, const Expr *const *subscripts) {
  const Index *axis = group_axis(home, leaf, subscripts);
  return axis ? width_for(home, enclosing_loop(leaf, axis)) : 1;
}

static bool goes_to_memory(const Homes *homes, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  return !stage->reduction && ((const Home *)map_get(&homes->by_tensor, stage->target))->kind != HOME_REGISTERS;
}

bool is_done_once(const Homes *homes, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  const Home *home = map_get(&homes->by_tensor, stage->target);
  if (stage->reduction || home->kind != HOME_REGISTERS) return !stage->reduction;
  if (home->uses.count > MOST_USES) return false;
  FOR_EACH (Use, use, home->uses) {
    const Indices axes = use.leaf->profile->stage->axes;
    if (use.access->writes) continue;
    if (!goes_to_memory(homes, use.leaf) || axes.count != stage->axes.count) return false;
    FOR_EACH (const Index *, axis, axes)
      if (!has_index(stage->axes, axis)) return false;
  }
  return true;
}

int count_storing_warps(const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  double warps = 1;
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent)
    if (loop->threads > 1 && !is_reduced(stage, find_index(stage->axes, loop->index)))
      warps *= fmax(fmin(loop->threads, (double)loop->threads * loop->thread_stride / WARP), 1);
  return (int)ceil(warps);
}

int count_task_loops(const Nest *root) {
  int count = 0;
  for (const Nest *loop = root; loop->kind == NEST_LOOP && !loop->sequential && !loop->cooperates;
       loop = loop->children.items[0]) {
    count++;
    if (loop->children.count > 1) break;
  }
  return count;
}
