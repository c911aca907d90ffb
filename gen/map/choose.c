// The chooser for machines whose tasks have one thread. It maps a kernel for calls of unknown size, and then again for
// each sample of survey.c. Each time it tries the rewrites at every site, and keeps what the cost model finds cheaper.
// The mappings that gain most become variants, each for a class of calls.
#include "gen/map/classes.h"
#include "gen/map/forms.h"
#include "gen/map/map.h"
#include "gen/map/programs.h"

#include <math.h>

enum {
  LONG_SCAN = 256,
  MOST_CLASSES = 7, // the general one among them
  FEW_CLASSES = 2,  // for a fallback or a long kernel
  // The effort past which the less weighty samples and forms are left untried. It takes about a fifth of a second.
  MOST_EFFORT = 500000,
  MOST_SAMPLED_STAGES = 48, // a longer kernel is not mapped for short sizes
};

// The most that a short scan's variant may cost, as a fraction of the general one.
static const double WORTH_A_SHORT_SCAN = 0.85;

typedef struct {
  Arena *arena;
  const Kernel *kernel;
  const Machine *machine;
  bool keeps_all;
  const int64_t *effort;
  Decisions decisions;
} Chooser;

static const Kernel *kernel_of(Mapping mapping) { return mapping.assumptions.kernel; }

static double cost_of(const Class *class) { return score(&class->mapping.assumptions, &class->mapping.whole); }

static int64_t most_effort(const Chooser *chooser) { return MOST_EFFORT / (chooser->kernel->is_fallback ? 4 : 1); }

static Class rewritten(const Chooser *chooser, Class start, Occasion occasion) {
  return rewrite_class(chooser->arena, start, occasion, chooser->keeps_all ? EVERY_EFFORT : most_effort(chooser));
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
  const Mapping general = chooser->decisions.classes.items[0].mapping;
  const Kernel *start = sample.is_short_scan ? chooser->kernel : kernel_of(general);
  Class class = {.mapping =
                     map_form(chooser->arena, start, assume_sample(chooser->arena, general.assumptions, sample))};
  if (sample.short_size < 0 && !sample.is_short_scan) class = rewritten(chooser, class, FOR_LARGE_CALLS);
  if (!sample.is_short_scan)
    class = rewritten(chooser, class, FOR_A_CLASS);
  else if (chooser->keeps_all || !carries_in_registers(class.mapping))
    class = rewritten(chooser, class, FOR_SHORT_SCANS);
  if (!sample.is_short_scan && leaves_threads_idle(&class.mapping.assumptions, &class.mapping.whole))
    class = rewritten(chooser, class, FOR_IDLE_THREADS);
  if (sample.short_size >= 0 || !class.purpose) class.purpose = sample.name;
  class.sample = sample;
  return class;
}

static void try_short_scan(Chooser *chooser, Sample sample) {
  const Mapping general = chooser->decisions.classes.items[0].mapping;
  Class class = map_sample(chooser, sample);
  if (!chooser->keeps_all && cost_of(&class) >= WORTH_A_SHORT_SCAN * score_at(chooser->arena, general, sample)) return;
  add_class(chooser->arena, &chooser->decisions, class,
            bound_steps(chooser->arena, &class, chooser->keeps_all ? NULL : &general));
}

static void try_samples(Chooser *chooser, Samples samples) {
  const Mapping general = chooser->decisions.classes.items[0].mapping;
  const bool is_long = chooser->kernel->stages.count > MOST_SAMPLED_STAGES,
             has_forms = has_site(chooser->machine, kernel_of(general), &general.whole.homes, FOR_LARGE_CALLS) ||
                         has_site(chooser->machine, kernel_of(general), &general.whole.homes, FOR_A_CLASS),
             maps_any = !is_long && !chooser->machine->workers;
  if (!has_forms && !maps_any) return;
  Survey survey = survey_calls(chooser->arena, general);
  Classes candidates = {0};
  FOR_EACH (Sample, sample, samples) {
    // Without an open size, all samples are one call.
    if (sample.is_short_scan || (sample_at && survey.calls.count == 1)) continue;
    if (sample_at > maps_any && *chooser->effort > most_effort(chooser)) break;
    if (sample.short_size >= 0 && !(maps_any && is_strained(chooser->arena, &survey, general, sample.sizes))) continue;
    Class class = map_sample(chooser, sample);
    const Mappings mappings = list_close_mappings(class.mapping);
    const Expr *needs = class.needs;
    FOR_EACH (Mapping, mapping, mappings) {
      class.mapping = mapping;
      class.needs =
          both_needs(chooser->kernel->pool, needs, has_whole_steps(chooser->kernel->pool, mapping.whole.roots));
      PUSH(chooser->arena, candidates, class);
    }
  }
  const int most = chooser->kernel->is_fallback || is_long ? FEW_CLASSES : MOST_CLASSES;
  add_best_rules(chooser->arena, &survey, candidates, most, &chooser->decisions);
}

// The model cannot see this gain, so the forms are kept whatever they cost.
static void give_workers_tasks(Chooser *chooser, Class general) {
  Chooser eager = *chooser;
  eager.keeps_all = true;
  Class class = rewritten(&eager, general, FOR_MANY_WORKERS);
  if (chooser->keeps_all) class.needs = NULL;
  if (class.purpose) add_class(chooser->arena, &chooser->decisions, class, (Box){0});
}

static void serve_needs(Chooser *chooser, const Rewrite *rewrite) {
  const Mapping general = chooser->decisions.classes.items[0].mapping;
  Form form = rewrite_all_sites(chooser->machine, rewrite, kernel_of(general), NULL, &(int){0});
  // The general form may have merged the axes that it wants.
  if (!form.kernel && kernel_of(general) != chooser->kernel)
    form = rewrite_all_sites(chooser->machine, rewrite, chooser->kernel, NULL, &(int){0});
  if (!form.kernel) return;
  verify_kernel(form.kernel, true);
  const Sample sample = sample_for_needs(chooser->arena, kernel_of(general));
  const Assumptions call = assume_sample(chooser->arena, general.assumptions, sample);
  *call.effort = 0; // it has a budget of its own
  Class class = rewritten(chooser, (Class){.mapping = map_form(chooser->arena, form.kernel, call)}, FOR_A_CLASS);
  Pool *pool = form.kernel->pool;
  class.needs =
      both_needs(pool, both_needs(pool, form.needs, class.needs), has_whole_steps(pool, class.mapping.whole.roots));
  class.purpose = rewrite->name;
  class.sample = sample;
  add_class(chooser->arena, &chooser->decisions, class, (Box){0});
}

// For testing. Each rewrite that needs a class of its own serves every call that it is right for.
static void keep_every_form(Chooser *chooser) {
  Class class = chooser->decisions.classes.items[0];
  for (Occasion occasion = FOR_LARGE_CALLS; occasion <= FOR_IDLE_THREADS; occasion++)
    class = rewritten(chooser, class, occasion);
  if (class.purpose) add_class(chooser->arena, &chooser->decisions, class, (Box){0});
}

static void map_classes(Chooser *chooser) {
  const Samples samples = list_samples(chooser->arena, chooser->kernel);
  if (chooser->keeps_all)
    keep_every_form(chooser);
  else
    try_samples(chooser, samples);
  FOR_EACH (Sample, sample, samples)
    if (sample.is_short_scan) try_short_scan(chooser, sample);
  for (const Rewrite *rewrite = REWRITES; rewrite->name; rewrite++)
    if (rewrite->occasion == FOR_ITS_NEEDS) serve_needs(chooser, rewrite);
}

static void map_whole(Chooser *chooser, Assumptions assumptions) {
  const Class general =
      rewritten(chooser, (Class){.mapping = map_form(chooser->arena, chooser->kernel, assumptions)}, FOR_EVERY_CALL);
  PUSH(chooser->arena, chooser->decisions.classes, general);
  if (chooser->machine->register_bytes) map_classes(chooser);
  if (chooser->machine->workers && chooser->decisions.classes.count == 1) give_workers_tasks(chooser, general);
}

Schedules map_kernel(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy) {
  const Assumptions assumptions = assume(arena, kernel, machine, LONG_SCAN);
  const bool keeps_all = strategy && same_name(strategy, EVERY_FORM),
             tests_pieces = strategy && same_name(strategy, EVERY_PIECE),
             takes_turns = tests_pieces || (strategy && same_name(strategy, EVERY_CLASS));
  Chooser chooser = {
      .arena = arena, .kernel = kernel, .machine = machine, .keeps_all = keeps_all, .effort = assumptions.effort};
  if (!keeps_all && is_program(kernel, machine, tests_pieces))
    chooser.decisions = map_program(arena, assumptions, tests_pieces);
  else
    map_whole(&chooser, assumptions);

  // A strategy is forced only now, so that it meets the choices that `explain` lists.
  Schedules schedules = {0};
  for (int at = chooser.decisions.classes.count - 1; at >= 0 && (!schedules.count || LAST(schedules)->only_if); at--) {
    const Class *class = &chooser.decisions.classes.items[at];
    Schedule *schedule = assemble_schedule(class->mapping, keeps_all || takes_turns ? NULL : strategy);
    const Expr *condition = (takes_turns ? turn_of : condition_of)(&chooser.decisions, at);
    FOR_EACH (Phase, phase, schedule->phases)
      if (strategy) condition = both_needs(kernel->pool, condition, has_whole_steps(kernel->pool, phase.roots));
    schedule->only_if = is_true(condition) ? NULL : condition;
    schedule->purpose = class->purpose;
    PUSH(arena, schedules, schedule);
  }
  return schedules;
}
