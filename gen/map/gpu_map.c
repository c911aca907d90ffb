// Chooses a kernel's schedules for blocks of threads. A candidate is a form of the kernel, fused in some way and tuned.
// Each of its roots is a launch.
#include "gen/map/forms.h"
#include "gen/map/gpu.h"
#include "gen/map/map.h"

#include <math.h>

enum { LONG_SCAN = 256, TEXT_BUDGET = 4000, FALLBACK_TEXT_BUDGET = 500, MOST_SITES = 3, MOST_CUT_STAGES = 24 };

// The most that a schedule for short rows may cost, beside the general one. That reads each row again, and the model
// trusts the caches with it more than a busy device deserves.
static const double WORTH_A_SIZE_TEST = 1.25;

// Many calls are far smaller than the model guesses, and then pay for each launch. Many devices have no f64 matrix
// units.
static const double FURTHER_LAUNCH = 1.3, MATRIX_PRODUCTS = 1.1;

typedef struct {
  const char *name;
  const Kernel *kernel;
  Profiles stages;
  Nests roots;
  Cost cost;
} Candidate;

typedef struct {
  Arena *arena;
  Outlook outlook;
  VECTOR(Candidate) candidates;
} Mapper;

static int count_shared_task_loops(Arena *arena, Profiles stages, int first, int end) {
  const Nests roots = build_nests(arena, (Profiles){stages.items + first, end - first, 0}, NULL, 1, FUSE_FOR_THREADS);
  return count_task_loops(LAST(roots));
}

// Whether the stage at `end` would leave the launch from `first` on with only its first axis for tasks; or, in a spread
// form, either of them with fewer than it has alone.
static bool costs_tasks(Arena *arena, Profiles stages, int first, int end, Style style) {
  const int together = count_shared_task_loops(arena, stages, first, end + 1);
  if (together > 1 && style == STYLE_CUT) return false;
  const int before = count_shared_task_loops(arena, stages, first, end),
            own = count_shared_task_loops(arena, stages, end, end + 1);
  return style == STYLE_CUT ? before > 1 && own > 1 : together < greater(before, own);
}

static Nests build_cut_nests(Arena *arena, Profiles stages, Style style) {
  Nests roots = {0};
  for (int first = 0, end = 1; first < stages.count; end++) {
    if (end < stages.count && !costs_tasks(arena, stages, first, end, style)) continue;
    const Nests some = build_nests(arena, (Profiles){stages.items + first, end - first, 0}, NULL, 1, FUSE_FOR_THREADS);
    FOR_EACH (Nest *, root, some) PUSH(arena, roots, root);
    first = end;
  }
  return roots;
}

static Candidate make_candidate(const Mapper *mapper, const char *name, const Kernel *kernel, Fusion fusion,
                                Style style) {
  Arena *arena = mapper->arena;
  Candidate candidate = {.name = name, .kernel = kernel, .stages = profile_stages(arena, kernel)};
  const int *use_counts = count_uses(arena, kernel, candidate.stages);
  candidate.roots = build_nests(arena, candidate.stages, NULL, 1, fusion);
  if (style == STYLE_CUT || style == STYLE_SPREAD) {
    const int whole = candidate.roots.count;
    candidate.roots = build_cut_nests(arena, candidate.stages, style);
    if (candidate.roots.count == whole) return (Candidate){.cost.cycles = INFINITY};
    style = STYLE_FREE;
  }
  FOR_EACH (Nest *, root, candidate.roots) {
    const Cost cost = tune_grid(arena, &mapper->outlook, root, use_counts, style);
    candidate.cost.cycles += cost.cycles;
    for (int at = 0; at < LIMIT_COUNT; at++) candidate.cost.by_limit[at] += cost.by_limit[at];
  }
  bool has_products = false;
  FOR_EACH (const Stage *, stage, kernel->stages) has_products |= stage->manner == MANNER_PRODUCT;
  candidate.cost.cycles *=
      (1 + (FURTHER_LAUNCH - 1) * (candidate.roots.count - 1)) * (has_products ? MATRIX_PRODUCTS : 1);
  return candidate;
}

// Of two with one name, the cheaper stays.
static void add_candidate(Mapper *mapper, Candidate candidate) {
  const char *name = candidate.name;
  if (isinf(candidate.cost.cycles)) return;
  if (!mapper->candidates.count || !same_name(LAST(mapper->candidates).name, name))
    PUSH(mapper->arena, mapper->candidates, candidate);
  else if (candidate.cost.cycles < LAST(mapper->candidates).cost.cycles)
    LAST(mapper->candidates) = candidate;
}

static void offer(Mapper *mapper, const char *name, const Kernel *kernel, Fusion fusion, Style style) {
  add_candidate(mapper, make_candidate(mapper, name, kernel, fusion, style));
}

static const Stage *find_large_contraction(Arena *arena, const Kernel *kernel) {
  const Profiles stages = profile_stages(arena, kernel);
  FOR_EACH (const Profile *, profile, stages)
    if (is_large_contraction(profile)) return profile->stage;
  return NULL;
}

static Outcome map_fused(const void *mapper, const Kernel *form) {
  Candidate *candidate = NEW(((const Mapper *)mapper)->arena, Candidate);
  *candidate = make_candidate(mapper, "fused", form, FUSE_FOR_THREADS, STYLE_FREE);
  return (Outcome){.form.kernel = form, .cost = candidate->cost.cycles, .mapping = candidate};
}

static void offer_rewrite(Mapper *mapper, const Rewrite *rewrite, const Kernel *kernel) {
  const Machine *machine = mapper->outlook.assumptions.machine;
  const char *name = same_name(rewrite->name, "products") ? machine->products : rewrite->name;
  const Style style = same_name(name, "1d") ? STYLE_POINTS : same_name(name, "kstep") ? STYLE_SLABS : STYLE_FREE;
  int place = 0, sites = 0;
  for (Form form; sites++ < MOST_SITES && (form = next_form(machine, rewrite, kernel, NULL, &place)).kernel; place++) {
    verify_kernel(form.kernel, true);
    Candidate candidate = make_candidate(mapper, name, form.kernel, FUSE_FOR_THREADS, style);
    if (!mapper->outlook.is_bound) candidate.cost.cycles /= rewrite->worth;
    add_candidate(mapper, candidate);
  }
}

static bool has_scan(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (stage->scan) return true;
  return false;
}

static void list_candidates(Mapper *mapper, const Kernel *kernel) {
  const Assumptions *assumptions = &mapper->outlook.assumptions;
  const Search search = {assumptions->machine, map_fused, mapper, false, assumptions->effort, INT64_MAX, NULL};
  const Outcome fused = best_form(&search, map_fused(mapper, kernel), FOR_EVERY_CALL);
  if (isfinite(fused.cost)) PUSH(mapper->arena, mapper->candidates, *(const Candidate *)fused.mapping);
  for (const Rewrite *rewrite = REWRITES; rewrite->name; rewrite++) {
    if (rewrite->occasion != FOR_A_STRATEGY) continue;
    offer_rewrite(mapper, rewrite, kernel);
    if (fused.form.kernel != kernel) offer_rewrite(mapper, rewrite, fused.form.kernel);
  }
  if (find_large_contraction(mapper->arena, kernel)) offer(mapper, "tiled", kernel, FUSE_FOR_THREADS, STYLE_TILES);
  if (kernel->stages.count <= MOST_CUT_STAGES && !has_scan(kernel))
    offer(mapper, "cut", kernel, FUSE_FOR_THREADS, STYLE_CUT);
  // Without fusion each step of a scan goes through memory, which no layout mends.
  if (kernel->stages.count > 1 && !has_scan(kernel)) offer(mapper, "unfused", kernel, FUSE_NONE, STYLE_FREE);
  offer(mapper, "trivial", kernel, FUSE_NONE, STYLE_PLAIN);
}

const char *const CONTRACTION_STRATEGIES[5] = {"dmma_tma", "dmma", "simdgroup", "kstep", "1d"};

static int choose(const Mapper *mapper, const char *strategy) {
  int cheapest = 0;
  FOR_EACH (Candidate, candidate, mapper->candidates) {
    if (strategy && same_name(candidate.name, strategy)) return candidate_at;
    if (candidate.cost.cycles < mapper->candidates.items[cheapest].cost.cycles) cheapest = candidate_at;
  }
  for (int at = 0; strategy && at + 1 < COUNT_OF(CONTRACTION_STRATEGIES); at++)
    if (same_name(strategy, CONTRACTION_STRATEGIES[at])) return choose(mapper, CONTRACTION_STRATEGIES[at + 1]);
  return cheapest;
}

static Choice describe_choice(const Mapper *mapper, int chosen, const char *strategy) {
  const Candidate *best = &mapper->candidates.items[chosen];
  Choice choice = {.stages = best->stages, .declined = strategy && !same_name(best->name, strategy)};
  FOR_EACH (Candidate, candidate, mapper->candidates) {
    Limit greatest = 0;
    for (Limit limit = 0; limit < LIMIT_COUNT; limit++)
      if (candidate.cost.by_limit[limit] > candidate.cost.by_limit[greatest]) greatest = limit;
    PUSH(mapper->arena, choice.options,
         (Option){candidate.name, candidate.cost.cycles, greatest, candidate_at == chosen});
  }
  return choice;
}

static Schedule *assemble(const Mapper *mapper, const char *strategy) {
  Arena *arena = mapper->arena;
  const int chosen = choose(mapper, strategy);
  const Candidate best = mapper->candidates.items[chosen];
  Schedule *schedule = NEW(arena, Schedule);
  *schedule = (Schedule){.kernel = best.kernel,
                         .machine = mapper->outlook.assumptions.machine,
                         .leaves = number_leaves(arena, best.roots)};
  schedule->homes = find_homes(arena, schedule->leaves, count_uses(arena, best.kernel, best.stages));
  place_homes(schedule->machine, &schedule->homes);
  PUSH(arena, schedule->choices, describe_choice(mapper, chosen, strategy));
  FOR_EACH (Nest *, root, best.roots) {
    Phase phase = {0};
    PUSH(arena, phase.roots, root);
    for (Nest *loop = root; phase.task_loops.count < count_task_loops(root); loop = loop->children.items[0])
      PUSH(arena, phase.task_loops, loop);
    PUSH(arena, schedule->phases, phase);
  }
  place_barriers(arena, schedule);
  return schedule;
}

// Short rows ----------------------------------------------------------------------------------------------------------

// The extent of an index that has several loops in one root, if only the call knows it. NULL if there is none.
static const Expr *find_row(Arena *arena, Nests nests, Map *seen) {
  FOR_EACH (const Nest *, nest, nests) {
    if (nest->kind == NEST_STAGE) continue;
    Map own = {0};
    Map *indices = seen ? seen : &own;
    const Expr *extent = nest->index->extent;
    if (map_get(indices, nest->index) && is_static(extent) && !is_constant(extent)) return extent;
    map_put(arena, indices, nest->index, nest);
    const Expr *inner = find_row(arena, nest->children, indices);
    if (inner) return inner;
  }
  return NULL;
}

static bool unrolls(Nests nests, const Expr *extent) {
  FOR_EACH (const Nest *, nest, nests)
    if (nest->index && ((nest->index->extent == extent && nest->unrolled) || unrolls(nest->children, extent)))
      return true;
  return false;
}

static double cost_at(const Mapper *mapper, const Outlook *outlook, Candidate candidate) {
  const int *use_counts = count_uses(mapper->arena, candidate.kernel, candidate.stages);
  double cycles = 0;
  FOR_EACH (Nest *, root, candidate.roots) {
    const Nests leaves = number_leaves(mapper->arena, (Nests){&root, 1, 0});
    const Homes homes = find_homes(mapper->arena, leaves, use_counts);
    place_homes(outlook->assumptions.machine, &homes);
    guess_lengths(outlook, root);
    cycles += estimate_grid(outlook, &homes, leaves, root).cycles;
  }
  return cycles;
}

// It is needed if the rows would otherwise go to a schedule for longer ones.
static Schedule *map_short_rows(const Mapper *general, const Kernel *kernel, const Expr *row, int64_t bound,
                                bool is_needed, const char *strategy) {
  Mapper mapper = {general->arena, {general->outlook.assumptions, row, bound, true, false, NULL}, {0}};
  list_candidates(&mapper, kernel);
  const Candidate best = mapper.candidates.items[choose(&mapper, strategy)];
  if (!is_needed &&
      (!unrolls(best.roots, row) ||
       best.cost.cycles >
           WORTH_A_SIZE_TEST * cost_at(general, &mapper.outlook, general->candidates.items[choose(general, strategy)])))
    return NULL;
  Schedule *schedule = assemble(&mapper, strategy);
  schedule->only_if = expr_binary(kernel->pool, OP_LESS_EQUAL, row, expr_integer(kernel->pool, bound));
  schedule->purpose = format(mapper.arena, "to%lld", (long long)bound);
  return schedule;
}

// Large tiles ---------------------------------------------------------------------------------------------------------

// They pay only where the results fill many of them.
static Schedule *map_large_tiles(const Mapper *general, const Kernel *kernel, const char *strategy) {
  enum { SHORTEST_SIDE = 96, FEWEST_RESULTS = 1 << 20 };
  Pool *pool = kernel->pool;
  const Stage *stage = find_large_contraction(general->arena, kernel);
  if (!stage || !same_name(general->candidates.items[choose(general, strategy)].name, "tiled")) return NULL;
  const Expr *results = expr_integer(pool, 1), *pays = expr_truth(pool, true);
  for (int at = 0; at < stage->axes.count - 1; at++) {
    const Expr *extent = stage->axes.items[at]->extent;
    results = expr_binary(pool, OP_MULTIPLY, results, extent);
    if (at + 3 >= stage->axes.count)
      pays = expr_binary(pool, OP_AND, pays,
                         expr_binary(pool, OP_GREATER_EQUAL, extent, expr_integer(pool, SHORTEST_SIDE)));
  }
  pays =
      expr_binary(pool, OP_AND, pays, expr_binary(pool, OP_GREATER_EQUAL, results, expr_integer(pool, FEWEST_RESULTS)));
  if (is_constant(pays)) return NULL;
  Mapper mapper = {general->arena, {.assumptions = general->outlook.assumptions, .is_large = true}, {0}};
  offer(&mapper, "tiled", kernel, FUSE_FOR_THREADS, STYLE_TILES);
  if (!mapper.candidates.count) return NULL;
  Schedule *schedule = assemble(&mapper, strategy);
  schedule->only_if = pays;
  schedule->purpose = "large";
  return schedule;
}

// Few rows ------------------------------------------------------------------------------------------------------------

// A strategy that is named serves these calls too.
static Schedule *map_few_rows(const Mapper *general, const Kernel *kernel, const char *strategy) {
  const Spread spread = strategy ? (Spread){0} : with_few_rows_spread(kernel, general->outlook.assumptions.machine);
  const Form form = spread.form;
  // A scan that is left needs its own variants more.
  if (!form.kernel || is_integer_constant(form.needs, 0) || has_scan(form.kernel)) return NULL;
  verify_kernel(form.kernel, true);
  Mapper mapper = {general->arena, {.assumptions = general->outlook.assumptions, .spread = &spread}, {0}};
  mapper.outlook.assumptions.text_budget = FALLBACK_TEXT_BUDGET;
  offer(&mapper, "fused", form.kernel, FUSE_FOR_THREADS, STYLE_FREE);
  if (form.kernel->stages.count <= MOST_CUT_STAGES) offer(&mapper, "cut", form.kernel, FUSE_FOR_THREADS, STYLE_SPREAD);
  if (find_large_contraction(mapper.arena, form.kernel))
    offer(&mapper, "tiled", form.kernel, FUSE_FOR_THREADS, STYLE_TILES);
  if (!mapper.candidates.count) return NULL;
  Schedule *schedule = assemble(&mapper, NULL);
  schedule->only_if = form.needs;
  schedule->purpose = "spread";
  return schedule;
}

Schedules map_grid(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy) {
  static const int64_t row_bounds[] = {1024, 4096, 16384}, state_bounds[] = {16, 128};
  Mapper general = {.arena = arena, .outlook.assumptions = assume(arena, kernel, machine, LONG_SCAN)};
  general.outlook.assumptions.text_budget = kernel->is_fallback ? FALLBACK_TEXT_BUDGET : TEXT_BUDGET;
  // Lengths are guessed from an axis's widest stage, which should be one of a scan if there is such a one.
  const bool scans = has_scan(kernel);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    FOR_EACH (const Index *, axis, stage->axes)
      if (stage->scan &&
          stage->axes.count == ((const Stage *)map_get(&general.outlook.assumptions.ranks, axis))->axes.count)
        map_put(arena, &general.outlook.assumptions.ranks, axis, stage);
  }
  if (strategy && is_for_testing(strategy)) strategy = NULL;
  list_candidates(&general, kernel);
  EXPECT(arena, general.candidates.count);

  const Expr *row =
      kernel->is_fallback
          ? NULL
          : find_row(arena, build_nests(arena, profile_stages(arena, kernel), NULL, 1, FUSE_FOR_THREADS), NULL);
  Schedules schedules = {0};
  Schedule *large = map_large_tiles(&general, kernel, strategy);
  Schedule *spread = map_few_rows(&general, kernel, strategy);
  if (spread) PUSH(arena, schedules, spread);
  if (large) PUSH(arena, schedules, large);
  int64_t longest = 0; // of the rows that earlier schedules serve
  const int64_t *bounds = scans ? state_bounds : row_bounds;
  Schedule *bounded[COUNT_OF(row_bounds)] = {0};
  for (int at = (scans ? COUNT_OF(state_bounds) : COUNT_OF(row_bounds)) - 1; row && at >= 0; at--) {
    bounded[at] = map_short_rows(&general, kernel, row, bounds[at], longest, strategy);
    if (bounded[at] && !longest) longest = bounds[at];
  }
  for (int at = 0; at < COUNT_OF(bounded); at++)
    if (bounded[at]) PUSH(arena, schedules, bounded[at]);
  if (longest) {
    general = (Mapper){arena, {general.outlook.assumptions, row, 4 * longest, false, false, NULL}, {0}};
    list_candidates(&general, kernel);
  }
  PUSH(arena, schedules, assemble(&general, strategy));
  return schedules;
}
