// Cuts long reductions into blocks for machines with many workers, which would otherwise stand idle.
#include "gen/rewrite/parts.h"

enum { SHORT_SHIFT = 6, LONG_SHIFT = 13 };

static const Index *first_reduced(const Stage *stage) {
  return stage->reduced ? stage->axes.items[stage->axes.count - stage->reduced] : NULL;
}

// An axis is cut at the first stage that reduces it.
static Form split_at(const Kernel *old, int place, int shift) {
  const Index *axis = first_reduced(old->stages.items[place]);
  for (int at = 0; at < place && axis; at++)
    if (first_reduced(old->stages.items[at]) == axis) axis = NULL;
  return (Form){axis ? with_split_axis(old, axis, shift) : NULL, NULL};
}

Form with_short_parts(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  return split_at(old, place, SHORT_SHIFT);
}

Form with_long_parts(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  return split_at(old, place, LONG_SHIFT);
}

Form with_spread_totals(const Kernel *old, const Machine *machine, int place) {
  enum { BLOCK_SHIFT = 11, MOST_SPLITS = 8 };
  (void)machine, (void)place;
  Pool *pool = old->pool;
  Form form = {old, expr_truth(pool, false)};
  Indices done = {0};
  FOR_EACH (const Stage *, stage, old->stages) {
    const Index *axis = stage->reduced == stage->axes.count ? first_reduced(stage) : NULL;
    if (!axis || has_index(done, axis) || done.count == MOST_SPLITS) continue;
    const Kernel *further = with_split_axis(form.kernel, axis, stage->reduced > 1 ? 0 : BLOCK_SHIFT);
    if (!further) continue;
    PUSH(pool->arena, done, axis);
    const Expr *least = expr_integer(pool, stage->reduced > 1 ? 2 : 2 << BLOCK_SHIFT);
    form = (Form){further, expr_binary(pool, OP_OR, form.needs, expr_binary(pool, OP_GREATER, axis->extent, least))};
  }
  return done.count ? form : (Form){0};
}
