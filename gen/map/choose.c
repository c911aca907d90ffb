// The chooser for machines whose tasks have one thread. It maps a kernel for calls of unknown size, and then again for
// each sample of classes.c. Each time it tries the rewrites at every site, and keeps what the cost model finds cheaper.
// A sample that gains enough gets a variant, which serves the class of calls around it.
#include "gen/map/classes.h"
#include "gen/map/map.h"
#include "gen/rewrite/rewrite.h"

#include <math.h>

enum {
  LONG_SCAN = 256,
  LONGEST_SHORT_SCAN = 31,
  MOST_CLASSES = 5,         // the general one among them
  FEW_CLASSES = 2,          // for a fallback or a long kernel
  MOST_SITES_APART = 4,     // more are rewritten all together or not at all, so that compiling stays linear
  MOST_SAMPLED_STAGES = 48, // a longer kernel is not mapped for short sizes
};

// The most that a variant may cost on its sample, as a fraction of the one that would serve that otherwise.
static const double WORTH_A_FORM = 0.93, WORTH_A_SHORT_SCAN = 0.85, WORTH_A_SHORT_FORM = 0.75,
                    WORTH_A_SHORT_SIZE = 0.55;

typedef struct {
  Arena *arena;
  const Kernel *kernel;
  const Machine *machine;
  bool keeps_all;
  Classes classes;
} Chooser;

static const Kernel *kernel_of(Mapping mapping) { return mapping.assumptions.kernel; }

static double cost_of(const Class *class) { return score(&class->mapping.assumptions, &class->mapping.whole); }

static const Expr *both(Pool *pool, const Expr *a, const Expr *b) {
  return a && b ? expr_binary(pool, OP_AND, a, b) : a ? a : b;
}

// Rewrites ------------------------------------------------------------------------------------------------------------

// The first form from `*place` on, which is left after the stages that it made.
static Form next_form(const Chooser *chooser, const Rewrite *rewrite, const Kernel *old, int *place) {
  for (; *place < (rewrite->is_local ? old->stages.count : 1); ++*place) {
    const Form form = rewrite->apply(old, chooser->machine, *place);
    if (!form.kernel || (form.needs && is_integer_constant(form.needs, 0))) continue;
    verify_kernel(form.kernel, true);
    return form;
  }
  return (Form){0};
}

// A form no longer fits the rewrite that made it, so this ends.
static Form rewrite_everywhere(const Chooser *chooser, const Rewrite *rewrite, const Kernel *old, int *sites) {
  Form all = {0};
  int place = 0;
  for (Form form; (form = next_form(chooser, rewrite, all.kernel ? all.kernel : old, &place)).kernel; ++*sites) {
    all = (Form){form.kernel, both(old->pool, all.needs, form.needs)};
    if (!rewrite->is_local) break;
  }
  return all;
}

static bool keep_if_better(const Chooser *chooser, Class *best, const Rewrite *rewrite, Form form) {
  const Class rival = {.mapping = map_form(chooser->arena, form.kernel, best->mapping.assumptions),
                       .purpose = rewrite->occasion == FOR_EVERY_CALL ? best->purpose : rewrite->name,
                       .needs = both(form.kernel->pool, best->needs, form.needs)};
  const bool is_better = chooser->keeps_all || cost_of(&rival) < rewrite->worth * cost_of(best);
  if (is_better) *best = rival;
  return is_better;
}

static void try_rewrite(const Chooser *chooser, Class *best, const Rewrite *rewrite) {
  int sites = 0;
  const Form all = rewrite_everywhere(chooser, rewrite, kernel_of(best->mapping), &sites);
  if (!all.kernel) return;
  if (!rewrite->is_local) {
    // Rows that have been merged once may be merged again.
    if (keep_if_better(chooser, best, rewrite, all) && rewrite->occasion == FOR_EVERY_CALL)
      try_rewrite(chooser, best, rewrite);
    return;
  }
  Class each = *best;
  keep_if_better(chooser, best, rewrite, all);
  if (chooser->keeps_all || sites == 1 || sites > MOST_SITES_APART) return;
  int place = 0;
  for (Form form; (form = next_form(chooser, rewrite, kernel_of(each.mapping), &place)).kernel;)
    if (!keep_if_better(chooser, &each, rewrite, form)) place++;
  if (cost_of(&each) < cost_of(best)) *best = each;
}

static bool has_site(const Chooser *chooser, Occasion occasion) {
  const Kernel *kernel = kernel_of(chooser->classes.items[0].mapping);
  for (const Rewrite *rewrite = REWRITES; rewrite->name; rewrite++)
    if (rewrite->occasion == occasion && next_form(chooser, rewrite, kernel, &(int){0}).kernel) return true;
  return false;
}

// Two local rewrites may want the same site, so each also gets to go first.
static Class best_form(const Chooser *chooser, Class start, Occasion occasion) {
  Class best = start, shared = start;
  double least = INFINITY;
  for (const Rewrite *first = REWRITES; first->name; first++) {
    if (first->occasion != occasion) continue;
    Class own = shared;
    try_rewrite(chooser, &own, first);
    if (!first->is_local) best = shared = own;
    if (!first->is_local || kernel_of(own.mapping) == kernel_of(shared.mapping)) continue;
    for (const Rewrite *rest = first + 1; rest->name; rest++)
      if (rest->occasion == occasion) try_rewrite(chooser, &own, rest);
    const double cost = chooser->keeps_all ? 0 : cost_of(&own) / first->worth;
    if (cost < least) best = own;
    least = fmin(least, cost);
  }
  return best;
}

// Classes -------------------------------------------------------------------------------------------------------------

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

// A short scan, as in decoding, gains nothing from the general forms.
static Class map_sample(const Chooser *chooser, Sample sample) {
  const Mapping general = chooser->classes.items[0].mapping;
  const Kernel *start = sample.is_short_scan ? chooser->kernel : kernel_of(general);
  Class class = {.mapping =
                     map_form(chooser->arena, start, assume_sizes(chooser->arena, general.assumptions, sample.sizes))};
  if (sample.short_size < 0) class = best_form(chooser, class, FOR_LARGE_CALLS);
  if (!sample.is_short_scan)
    class = best_form(chooser, class, FOR_A_CLASS);
  else if (chooser->keeps_all || !carries_in_registers(class.mapping))
    class = best_form(chooser, class, FOR_SHORT_SCANS);
  if (sample.short_size >= 0 || !class.purpose) class.purpose = sample.name;
  return class;
}

static double count_points(const Assumptions *assumptions, const Kernel *kernel) {
  double total = 0;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    double points = stage->scan ? (double)assumptions->scan_steps : 1;
    FOR_EACH (const Index *, axis, stage->axes) points *= likely_length(assumptions, axis);
    total += points;
  }
  return total;
}

// Whether the general schedule takes more time for each point of the work than it was chosen for.
static bool is_strained(const Chooser *chooser, Sample sample) {
  const Mapping general = chooser->classes.items[0].mapping;
  const Assumptions own = assume_sizes(chooser->arena, general.assumptions, sample.sizes);
  const double time = score_at(chooser->arena, class_at(chooser->classes, sample.sizes)->mapping, sample.sizes);
  return WORTH_A_SHORT_FORM * time / count_points(&own, chooser->kernel) >
         score(&general.assumptions, &general.whole) / count_points(&general.assumptions, chooser->kernel) / 2;
}

static bool is_worth_mapping(const Chooser *chooser, Sample sample, bool has_forms) {
  if (sample.short_size < 0) return has_forms;
  if (sample.is_short_scan) return true;
  return !chooser->machine->workers && chooser->kernel->stages.count <= MOST_SAMPLED_STAGES &&
         is_strained(chooser, sample);
}

static void try_sample(Chooser *chooser, Sample sample) {
  Class class = map_sample(chooser, sample);
  const bool is_rewritten = kernel_of(class.mapping) != kernel_of(chooser->classes.items[0].mapping);
  const double worth = sample.short_size < 0  ? WORTH_A_FORM
                       : sample.is_short_scan ? WORTH_A_SHORT_SCAN
                       : is_rewritten         ? WORTH_A_SHORT_FORM
                                              : WORTH_A_SHORT_SIZE;
  const Class *rival = class_at(chooser->classes, sample.sizes);
  if (cost_of(&class) >= worth * score_at(chooser->arena, rival->mapping, sample.sizes)) return;
  find_bounds(chooser->arena, &class, chooser->classes, sample);
  int64_t *most = sample.short_size < 0 ? NULL : &class.most[sample.short_size];
  if (most && sample.is_short_scan) *most = *most ? lesser(*most, LONGEST_SHORT_SCAN) : LONGEST_SHORT_SCAN;
  // A gain at one value alone is an accident of the model, unless that value is 1.
  if (most && *most > 1 && *most == class.least[sample.short_size]) return;
  PUSH(chooser->arena, chooser->classes, class);
}

// A reduction to one value would be the work of one of many workers. The cost model, which times a single task, cannot
// see the gain.
static void map_long_reductions(Chooser *chooser, Mapping general) {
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
  if (!done.count) return;
  const Assumptions assumptions = assume(chooser->arena, split, general.assumptions.machine, LONG_SCAN);
  const Class class = {.mapping = map_form(chooser->arena, split, assumptions),
                       .purpose = "split",
                       .needs = chooser->keeps_all ? NULL : pays};
  PUSH(chooser->arena, chooser->classes, class);
}

// For testing. Each rewrite that needs a class of its own serves every call that it is right for, and short scans
// come first.
static void keep_every_form(Chooser *chooser, Samples samples) {
  Class class = best_form(chooser, best_form(chooser, chooser->classes.items[0], FOR_LARGE_CALLS), FOR_A_CLASS);
  if (class.purpose) PUSH(chooser->arena, chooser->classes, class);
  FOR_EACH (Sample, sample, samples) {
    if (!sample.is_short_scan) continue;
    class = map_sample(chooser, sample);
    class.least = NEW_ARRAY(chooser->arena, int64_t, chooser->kernel->sizes.count);
    class.most = NEW_ARRAY(chooser->arena, int64_t, chooser->kernel->sizes.count);
    class.most[sample.short_size] = LONGEST_SHORT_SCAN;
    PUSH(chooser->arena, chooser->classes, class);
  }
}

static void map_classes(Chooser *chooser, const Assumptions *assumptions) {
  const Samples samples = list_samples(chooser->arena, assumptions);
  if (chooser->keeps_all) {
    keep_every_form(chooser, samples);
    return;
  }
  const bool is_fallback = chooser->kernel->is_fallback, is_long = chooser->kernel->stages.count > MOST_SAMPLED_STAGES;
  const bool has_forms = !is_fallback && (has_site(chooser, FOR_LARGE_CALLS) || has_site(chooser, FOR_A_CLASS));
  FOR_EACH (Sample, sample, samples)
    if (chooser->classes.count < (is_fallback || is_long ? FEW_CLASSES : MOST_CLASSES) &&
        is_worth_mapping(chooser, sample, has_forms))
      try_sample(chooser, sample);
}

Schedules map_kernel(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy) {
  Chooser chooser = {arena, kernel, machine, strategy && same_name(strategy, EVERY_FORM), {0}};
  const Assumptions assumptions = assume(arena, kernel, machine, LONG_SCAN);
  const Class general = best_form(&chooser, (Class){.mapping = map_form(arena, kernel, assumptions)}, FOR_EVERY_CALL);
  PUSH(arena, chooser.classes, general);
  if (machine->register_bytes) map_classes(&chooser, &assumptions);
  if (machine->workers && chooser.classes.count == 1) map_long_reductions(&chooser, general.mapping);

  // A strategy is forced only now, so that it meets the choices that `explain` lists.
  Schedules schedules = {0};
  for (int at = chooser.classes.count - 1; at >= 0 && (!schedules.count || LAST(schedules)->only_if); at--) {
    const Class *class = &chooser.classes.items[at];
    Schedule *schedule = assemble_schedule(class->mapping.mapper, chooser.keeps_all ? NULL : strategy);
    const Expr *condition = condition_of(class);
    schedule->only_if = is_true(condition) ? NULL : condition;
    schedule->purpose = class->purpose;
    PUSH(arena, schedules, schedule);
  }
  return schedules;
}
