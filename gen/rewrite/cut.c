// Cuts a kernel before a stage that brings in an axis of its own, as a product does after its operand has been scaled.
// The stages from there on get indices of their own, and so new loops, in which that axis can give tasks.
#include "gen/rewrite/rewrite.h"

enum { FEWEST_TASKS = 64 };

// Whether the stage would go within the outermost loop of one before it, and has results along an axis that none of
// those has.
static bool widens(const Kernel *kernel, int place) {
  const Stage *stage = kernel->stages.items[place];
  const int kept = stage->axes.count - stage->reduced;
  if (!place || kept < 2 || stage->scan || kernel->stages.items[place - 1]->scan) return false;
  bool shares = false;
  uint32_t known = 0; // by axis
  for (int at = 0; at < place; at++) {
    const Indices axes = kernel->stages.items[at]->axes;
    if (!axes.count || axes.items[0] != stage->axes.items[0]) continue;
    shares = true;
    FOR_EACH (const Index *, axis, stage->axes) known |= (uint32_t)has_index(axes, axis) << axis_at;
  }
  return shares && !(known & 1U << 1) && stage->axes.items[1]->extent->range.high >= FEWEST_TASKS;
}

Form with_cut(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  if (old->stages.count > MOST_COPIED_STAGES || !widens(old, place)) return (Form){0};
  Arena *arena = old->pool->arena;
  Kernel *kernel = begin_form(old);
  Map twins = {0};
  FOR_EACH (Stage *, original, old->stages) {
    Stage *stage = original;
    if (original_at >= place) {
      if (has_varying_extents(original, stage_nodes(arena, original))) return (Form){0};
      *(stage = NEW(arena, Stage)) = *original;
      take_twins(old->pool, &twins, stage, 0);
    }
    PUSH(arena, kernel->stages, stage);
  }
  return (Form){kernel, NULL};
}
