// Chooses among the forms of a kernel: rewrites of its Tensor IR, each of which is mapped like the original. Some serve
// every call, and one more may serve the calls that pass a test of their sizes.
#include "gen/map/cpu_map.h"
#include "gen/map/map.h"
#include "gen/rewrite/rewrite.h"

enum { LONG_SCAN = 256, LONGEST_SHORT_SCAN = 32 };

// The most that a form may cost, as a share of what it replaces. Blocks need a workspace, and the walk down columns
// that they replace is helped by prefetching.
static const double WORTH_A_SIZE_TEST = 0.85, WORTH_BLOCKS = 0.75;

typedef struct {
  Arena *arena;
  const char *strategy; // forced only once the forms are chosen, so that it meets the choices that `explain` lists
  bool keeps_all;
} Chooser;

static const Kernel *kernel_of(Mapping mapping) { return mapping.assumptions.kernel; }

static double score_at(Mapping mapping, int64_t scan_steps) {
  mapping.assumptions.scan_steps = scan_steps;
  return score(&mapping.assumptions, &mapping.whole);
}

// The mapping of another form, if there is one and it costs less than `share` of this one.
static Mapping better_of(const Chooser *chooser, Mapping mapping, const Kernel *other, double share) {
  if (!other) return mapping;
  verify_kernel(other, true);
  const int64_t steps = mapping.assumptions.scan_steps;
  const Mapping rival = map_form(chooser->arena, other, mapping.assumptions);
  return chooser->keeps_all || score_at(rival, steps) < share * score_at(mapping, steps) ? rival : mapping;
}

static Schedule *finish(const Chooser *chooser, Mapping mapping, const char *purpose, const Expr *only_if) {
  Schedule *schedule = assemble_schedule(mapping.mapper, chooser->strategy);
  schedule->purpose = purpose;
  schedule->only_if = only_if && !is_true(only_if) ? only_if : NULL;
  return schedule;
}

static Mapping map_general(const Chooser *chooser, const Kernel *kernel, const Machine *machine) {
  const int lanes = machine_lanes(machine, kernel->real);
  Mapping best = map_form(chooser->arena, kernel, assume(chooser->arena, kernel, machine, LONG_SCAN));
  best = better_of(chooser, best, with_recomputed_values(kernel), 1);
  for (const Kernel *tried = NULL; lanes > 1 && tried != kernel_of(best);) {
    tried = kernel_of(best);
    best = better_of(chooser, best, with_flat_rows(tried, lanes), 1);
  }
  return best;
}

// Whether the carries leave half the registers free. Copying them in and out then costs no more than a step's own loads
// and stores would.
static bool carries_in_registers(Mapping mapping) {
  const Machine *machine = mapping.assumptions.machine;
  int64_t registers = 0;
  place_homes(machine, &mapping.whole.homes);
  FOR_EACH (const Home *, home, mapping.whole.homes.list) {
    if (home->tensor->role != ROLE_CARRY) continue;
    if (home->kind != HOME_REGISTERS) return false;
    registers += divide_up(home->elements, machine_lanes(machine, kernel_of(mapping)->real));
  }
  return 2 * registers <= machine->registers;
}

// A long scan repays moving its state into a better layout. A short one, as in decoding, may not, and gains nothing
// from the general forms.
static Schedule *map_short_scans(const Chooser *chooser, const Kernel *kernel, Mapping general) {
  const Scan *scan = NULL;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (stage->scan && stage->scan->outer) return NULL;
    if (stage->scan && !scan && !is_constant(stage->scan->index->extent)) scan = stage->scan;
  }
  if (!scan) return NULL;
  Assumptions assumptions = general.assumptions;
  assumptions.scan_steps = 1;
  Mapping brief = map_form(chooser->arena, kernel, assumptions);
  if (chooser->keeps_all || !carries_in_registers(brief))
    brief = better_of(chooser, brief, with_carries_in_place(kernel, scan), 1);
  if (!chooser->keeps_all && score_at(brief, 1) >= WORTH_A_SIZE_TEST * score_at(general, 1)) return NULL;
  int64_t limit = 2;
  while (limit < LONGEST_SHORT_SCAN && (chooser->keeps_all || score_at(brief, limit) < score_at(general, limit)))
    limit *= 2;
  Pool *pool = kernel->pool;
  const Expr *steps = scan->index->extent, *serves = expr_binary(pool, OP_LESS, steps, expr_integer(pool, limit));
  if (kernel_of(brief)->seeded.count)
    serves = expr_binary(pool, OP_AND, expr_binary(pool, OP_GREATER, steps, expr_integer(pool, 0)), serves);
  return finish(chooser, brief, "short", serves);
}

// The forms that pay only for large tensors, each on top of the last that was kept.
static Schedule *map_large_tensors(const Chooser *chooser, Mapping general) {
  const struct {
    const Kernel *(*rewrite)(const Kernel *old, const Expr **pays);
    const char *purpose;
    double share;
  } forms[] = {{with_sums_in_blocks, "blocks", WORTH_BLOCKS}, {with_packed_operand, "packed", 1}};
  Pool *pool = kernel_of(general)->pool;
  const Expr *serves = expr_truth(pool, true);
  const char *purpose = NULL;
  Mapping best = general;
  // A hart's cache holds no panel, and packing one would leave only the panels as tasks.
  const int count = general.assumptions.machine->second_cache ? COUNT_OF(forms) : 1;
  for (int at = 0; at < count && !kernel_of(general)->is_fallback; at++) {
    const Expr *pays = NULL;
    const Kernel *form = forms[at].rewrite(kernel_of(best), &pays);
    best = better_of(chooser, best, form, forms[at].share);
    if (kernel_of(best) != form) continue;
    purpose = forms[at].purpose;
    if (!chooser->keeps_all) serves = expr_binary(pool, OP_AND, serves, pays);
  }
  return purpose ? finish(chooser, best, purpose, serves) : NULL;
}

// A reduction to one value would be one hart's work. The cost model, which times a single task, cannot see the gain.
static Schedule *map_long_reductions(const Chooser *chooser, Mapping general) {
  enum { BLOCK_SHIFT = 11, MOST_SPLITS = 8 };
  const Kernel *kernel = kernel_of(general), *split = kernel;
  const Expr *pays = expr_truth(kernel->pool, false);
  Indices done = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Index *axis = stage->reduced && stage->reduced == stage->axes.count ? stage->axes.items[0] : NULL;
    if (!axis || has_index(done, axis) || done.count == MOST_SPLITS) continue;
    const Kernel *further = with_split_axis(split, axis, stage->reduced > 1 ? 0 : BLOCK_SHIFT);
    if (!further) continue;
    verify_kernel(split = further, true);
    PUSH(chooser->arena, done, axis);
    const Expr *least = expr_integer(kernel->pool, stage->reduced > 1 ? 2 : 2 << BLOCK_SHIFT);
    pays = expr_binary(kernel->pool, OP_OR, pays, expr_binary(kernel->pool, OP_GREATER, axis->extent, least));
  }
  if (!done.count) return NULL;
  const Assumptions assumptions = assume(chooser->arena, split, general.assumptions.machine, LONG_SCAN);
  return finish(chooser, map_form(chooser->arena, split, assumptions), "split", chooser->keeps_all ? NULL : pays);
}

Schedules map_kernel(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy) {
  const bool keeps_all = strategy && same_name(strategy, EVERY_FORM);
  const Chooser chooser = {arena, keeps_all ? NULL : strategy, keeps_all};
  const Mapping general = map_general(&chooser, kernel, machine);
  Schedule *special = machine->register_bytes ? map_short_scans(&chooser, kernel, general) : NULL;
  if (machine->register_bytes && !special) special = map_large_tensors(&chooser, general);
  if (machine->workers && !special) special = map_long_reductions(&chooser, general);
  Schedules schedules = {0};
  if (special) PUSH(arena, schedules, special);
  if (!special || special->only_if) PUSH(arena, schedules, finish(&chooser, general, NULL, NULL));
  return schedules;
}
