// The invariants of a schedule.
#include "gen/schedule/schedule.h"

static void verify_leaf(Arena *arena, const Nest *leaf) {
  const Profile *profile = leaf->profile;
  const Stage *stage = profile->stage;
  AxisSet held = 0;
  int lane_loops = 0, reduced_loops = 0, threads = 1;
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    if (stage->scan && stage->scan->outer && loop->scan == stage->scan->outer) continue;
    const AxisSet bit = axis_bit(stage, loop->index);
    const bool is_serial = profile->serial & bit && loop == leaf->parent && loop->lanes > 1;
    EXPECT(arena, bit && !(held & bit));
    EXPECT(arena, !(profile->pinned & bit) || step_of(loop) == 1 || allows_copies(loop) || is_serial);
    EXPECT(arena, !(profile->ordered & bit) || ((loop->lanes * loop->threads == 1 || is_serial) && loop->sequential));
    FOR_EACH (const Index *, needed, loop->index->extent->free) EXPECT(arena, enclosing_loop(loop, needed));
    // A reduction's own loops are its innermost, in the order of its binders.
    if (reduced_loops < stage->reduced)
      EXPECT(arena, loop->index == stage->axes.items[stage->axes.count - ++reduced_loops]);
    held |= bit;
    lane_loops += loop->lanes > 1;
    threads *= loop->threads;
  }
  EXPECT(arena, threads <= greater(root_of(leaf)->block_threads, 1));
  EXPECT(arena, lane_loops <= 1 && held == (((1U << stage->axes.count) - 1) | (stage->scan ? SCAN_AXIS : 0)));
}

// Stages that touch one buffer keep their order if either writes it.
static void verify_order(Arena *arena, const Schedule *schedule) {
  const Kernel *kernel = schedule->kernel;
  Map leaves = {0};
  FOR_EACH (const Nest *, leaf, schedule->leaves) map_put(arena, &leaves, leaf->profile->stage, leaf);
  int *last_write = NEW_ARRAY(arena, int, kernel->tensors.count),
      *last_use = NEW_ARRAY(arena, int, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Nest *leaf = map_get(&leaves, stage);
    EXPECT(arena, leaf);
    FOR_EACH (Access, access, leaf->profile->accesses) {
      const int id = access.tensor->id;
      EXPECT(arena, leaf->first >= (access.writes ? last_use[id] : last_write[id]));
      last_use[id] = (int)greater(last_use[id], leaf->first);
      if (access.writes) last_write[id] = leaf->first;
    }
  }
}

void verify_schedule(Arena *arena, const Schedule *schedule) {
  EXPECT(arena, schedule->leaves.count == schedule->kernel->stages.count);
  FOR_EACH (const Nest *, leaf, schedule->leaves) verify_leaf(arena, leaf);
  verify_order(arena, schedule);
  FOR_EACH (Phase, phase, schedule->phases)
    FOR_EACH (const Nest *, loop, phase.task_loops) EXPECT(arena, !loop->sequential && phase.roots.count == 1);
}
