// Chooses the long reductions and scatters that are cut into blocks, and the lengths of those. A length depends on the
// sizes alone, and so do the bits.
#include "gen/rewrite/parts.h"

enum { SHORT_SHIFT = 6, LONG_SHIFT = 13, FEWEST_SPLIT = 64 };

static const Index *first_reduced(const Stage *stage) {
  return stage->reduced ? stage->axes.items[stage->axes.count - stage->reduced] : NULL;
}

// An axis is cut at the first stage that reduces it.
static Form split_at(const Kernel *old, int place, int shift) {
  const Index *axis = first_reduced(old->stages.items[place]);
  for (int at = 0; at < place && axis; at++)
    if (first_reduced(old->stages.items[at]) == axis) axis = NULL;
  return (Form){axis ? with_split_axis(old, axis, expr_integer(old->pool, INT64_C(1) << shift), SPLIT_ALL) : NULL,
                NULL};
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
    const Kernel *further =
        with_split_axis(form.kernel, axis, expr_integer(pool, stage->reduced > 1 ? 1 : 1 << BLOCK_SHIFT), SPLIT_ALL);
    if (!further) continue;
    PUSH(pool->arena, done, axis);
    const Expr *least = expr_integer(pool, stage->reduced > 1 ? 2 : 2 << BLOCK_SHIFT);
    form = (Form){further, expr_binary(pool, OP_OR, form.needs, expr_binary(pool, OP_GREATER, axis->extent, least))};
  }
  return done.count ? form : (Form){0};
}

Form with_searched_blocks(const Kernel *old, const Machine *machine, int place) {
  enum { SEARCHED_REGISTERS = 64 };
  const Stage *stage = old->stages.items[place];
  const Index *axis = stage->reduction == REDUCE_ARGMAX ? joined_axis(old, stage, SPLIT_IN_ROWS) : NULL;
  if (!axis || is_block_count(axis) || machine->workers) return (Form){0};
  const Expr *length = expr_integer(old->pool, (int64_t)SEARCHED_REGISTERS * machine_lanes(machine, old->real));
  return (Form){with_split_axis(old, axis, length, SPLIT_IN_ROWS), NULL};
}

// It is at least 1, and far from overflow.
static const Expr *count_of(Pool *pool, const Expr *count) { return expr_clamp(pool, count, 1, INT64_C(1) << 48); }

// A block has enough terms to repay its partial results. Bins take room, so there are few sets of them.
static const Expr *task_length(Pool *pool, const Stage *stage, const Index *axis) {
  enum { FEWEST_TERMS = 4096, TERMS_FOR_A_BIN = 8, TERMS_FOR_A_RESULT = 1024, MOST_SETS_SHIFT = 6 };
  const Expr *each = expr_integer(pool, 1), *terms = expr_integer(pool, TERMS_FOR_A_BIN);
  FOR_EACH (const Index *, other, stage->axes)
    if (other != axis) each = expr_binary(pool, OP_COUNT_PRODUCT, each, other->extent);
  for (int at = 0; at < stage->target->rank && stage->scatters; at++)
    terms = expr_binary(pool, OP_COUNT_PRODUCT, terms, stage->target->dimensions[at]);
  terms = expr_binary(pool, OP_MAX, terms, expr_integer(pool, FEWEST_TERMS));
  const Expr *length = expr_binary(pool, OP_FLOOR_DIVIDE, terms, count_of(pool, each));
  if (stage->scatters)
    length =
        expr_binary(pool, OP_MAX, length,
                    expr_binary(pool, OP_ADD, expr_integer(pool, 1),
                                expr_binary(pool, OP_SHIFT_RIGHT, axis->extent, expr_integer(pool, MOST_SETS_SHIFT))));
  else if (stage->reduced < stage->axes.count)
    length = expr_binary(pool, OP_MAX, length, expr_integer(pool, TERMS_FOR_A_RESULT));
  length = count_of(pool, length);
  expr_suggest_name(length, format(pool->arena, "%s_block_length", axis->name), false);
  return length;
}

// Otherwise clearing and joining them would be most of the work. Sums in place need no room, and so gain less.
static const Expr *has_terms_for_bins(Pool *pool, const Stage *scatter) {
  enum { BINS_FOR_A_STAGED_TERM = 2, TERMS_FOR_A_BIN = 16 };
  const Expr *terms = expr_integer(pool, scatter->is_staged ? BINS_FOR_A_STAGED_TERM : 1),
             *bins = expr_integer(pool, scatter->is_staged ? 1 : TERMS_FOR_A_BIN);
  FOR_EACH (const Index *, axis, scatter->axes) terms = expr_binary(pool, OP_COUNT_PRODUCT, terms, axis->extent);
  for (int at = 0; at < scatter->target->rank; at++)
    bins = expr_binary(pool, OP_COUNT_PRODUCT, bins, scatter->target->dimensions[at]);
  return expr_binary(pool, OP_GREATER_EQUAL, terms, bins);
}

Form with_blocks_as_tasks(const Kernel *old, const Machine *machine, int place) {
  const Stage *stage = old->stages.items[place];
  const bool fits = !machine->workers && old->stages.count <= MOST_COPIED_STAGES;
  const Index *axis = fits ? joined_axis(old, stage, SPLIT_FOR_TASKS) : NULL;
  if (!axis || is_block_count(axis) || (!stage->scatters && axis->extent->range.high < FEWEST_SPLIT)) return (Form){0};
  return (Form){with_split_axis(old, axis, task_length(old->pool, stage, axis), SPLIT_FOR_TASKS),
                stage->scatters ? has_terms_for_bins(old->pool, stage) : NULL};
}

Form with_private_bins(const Kernel *old, const Machine *machine, int place) {
  return old->stages.items[place]->is_staged ? with_blocks_as_tasks(old, machine, place) : (Form){0};
}
