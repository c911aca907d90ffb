// Chooses a schedule for one form of a kernel. Stages that may share their outermost loop form a group. A candidate for
// a group says which axis of each stage takes the lanes, and how far to fuse; the copies of its loops are then tuned,
// and the cheapest wins.
#include "gen/map/cpu_map.h"

#include "gen/ir/contraction.h"

#include <math.h>

enum {
  MAX_LANE_CHOICES = 8,
  MAX_TUNED_ACCESSES = 400, // a larger group keeps one copy in each loop, so that compiling stays linear

  LARGE_TASK_CYCLES = 20000, // a task that takes longer is split along its next loop
};

static const double NEAR_THE_BEST = 1.3, CLOSE = 1.6;

typedef VECTOR(Candidate *) Candidates;

typedef struct {
  Profiles stages;
  Indices *shared[FUSE_ALL + 1]; // by fusion and stage: the axes of the loops that hold all the stages of its root
  bool tunable, has_small_products;
  bool turns_short_rows; // some stage has them along an axis that is not the last of its results
  Candidates candidates;
  double least; // of their scores
} Group;

struct Mapper {
  Arena *arena;
  Assumptions assumptions;
  int lanes;
  const int *use_counts;
  VECTOR(Group) groups;
};

// Candidates ----------------------------------------------------------------------------------------------------------

static bool can_take_lanes(const Profile *profile, const Index *index) {
  // A stage that works within blocks has better axes than those that count them.
  FOR_EACH (const Index *, axis, profile->stage->axes)
    if (axis->divided && index->origin.divisor > 1) return false;
  // So has one whose blocks each run a scan.
  if (index->whole && !index->divided && (profile->stage->scan || profile->stage->target->role == ROLE_CARRY))
    return false;
  const AxisSet allowed = profile->word_rows ? profile->word_rows : SCAN_AXIS - 1;
  return axis_bit(profile->stage, index) & allowed & ~(profile->ordered | profile->pinned);
}

// The axis that a panel of the stage was laid out for, or NULL.
static const Index *across_strips(const Profile *profile) {
  FOR_EACH (Access, access, profile->accesses) {
    const Index *axis = access.tensor->in_strips ? bare_index(access.subscripts[access.tensor->side]) : NULL;
    if (axis && can_take_lanes(profile, axis)) return axis;
  }
  return NULL;
}

// A small contraction, though its rows may have been merged since, and its items cut into blocks.
static bool sums_within_items(const Stage *stage) {
  enum { LAST_AXES = 3 };
  bool is_small = stage->reduced == 1 && !stage->scan && stage->axes.count > LAST_AXES &&
                  LAST(stage->axes)->extent->range.high <= LONGEST_SIDE;
  for (int at = stage->axes.count - LAST_AXES; is_small && at < stage->axes.count; at++)
    is_small = is_constant(stage->axes.items[at]->extent);
  return is_small || is_small_contraction(stage);
}

// The axis along which most of a stage's accesses are adjacent, and which fills most lanes.
static const Index *own_lane_axis(const Mapper *mapper, const Profile *profile, Indices avoided) {
  const Index *best = across_strips(profile);
  if (best && !has_index(avoided, best)) return best;
  best = NULL;
  double least = (double)profile->accesses.count;
  FOR_EACH (const Index *, axis, profile->stage->axes) {
    if (!can_take_lanes(profile, axis) || has_index(avoided, axis)) continue;
    const AxisSet bit = 1U << axis_at;
    double cost = 0;
    FOR_EACH (Access, access, profile->accesses)
      cost += has_plain_layout(access.tensor) && !access.aliased && access.axes & bit & ~access.contiguous
                  ? mapper->lanes
                  : 1;
    cost /= (double)greater(lesser(axis->extent->range.high, mapper->lanes), 1);
    if (cost > least ||
        (cost == least && best && is_reduced(profile->stage, axis_at) && sums_within_items(profile->stage)))
      continue;
    least = cost;
    best = axis;
  }
  return best;
}

static void describe_shape(Text *out, Nests nests) {
  FOR_EACH (const Nest *, nest, nests) {
    text_print(out, "(%d %d", nest->index ? nest->index->id : nest->profile->stage->target->id, nest->lanes);
    describe_shape(out, nest->children);
    text_add(out, ")");
  }
}

static bool can_change_places(const Nest *loop) {
  return loop->kind == NEST_LOOP && !loop->sequential && !loop->pinned && !is_constant(loop->index->extent);
}

// A loop over lanes that will as a rule run once goes outside its neighbours, short of the outermost, so
// that it is seldom entered.
static void lift_short_lanes(const Assumptions *assumptions, Nests nests) {
  FOR_EACH (Nest *, outer, nests) {
    lift_short_lanes(assumptions, outer->children);
    Nest *inner = outer->children.count == 1 ? outer->children.items[0] : NULL;
    if (!inner || !outer->depth || inner->lanes == 1 || !can_change_places(outer) || !can_change_places(inner) ||
        iteration_count(assumptions, inner) > 2)
      continue;
    const Index *index = outer->index;
    outer->index = inner->index;
    outer->lanes = inner->lanes;
    inner->index = index;
    inner->lanes = 1;
  }
}

static void add_candidate(const Mapper *mapper, Group *group, const char *name, const Index **lane_axes,
                          Fusion fusion) {
  Arena *arena = mapper->arena;
  Candidate *candidate = NEW(arena, Candidate);
  *candidate = (Candidate){.name = name, .roots = build_nests(arena, group->stages, lane_axes, mapper->lanes, fusion)};
  lift_short_lanes(&mapper->assumptions, candidate->roots);
  Text shape = {.arena = arena};
  describe_shape(&shape, candidate->roots);
  candidate->shape = shape.bytes;
  FOR_EACH (const Candidate *, other, group->candidates)
    if (fusion != FUSE_NONE && same_name(other->shape, candidate->shape)) return;
  candidate->homes = find_homes(arena, number_leaves(arena, candidate->roots), mapper->use_counts);
  // The general schedule must serve every size.
  if (mapper->assumptions.sizes) let_loops_back_up(&candidate->homes, candidate->roots);
  // A kernel is mapped for many samples, but only once in general.
  const double rival = mapper->assumptions.sizes ? group->least : INFINITY;
  if (fusion != FUSE_NONE)
    tune(arena, &mapper->assumptions, candidate, group->tunable ? TUNE_SINGLY : TUNE_LITTLE, rival);
  group->least = fmin(group->least, score(&mapper->assumptions, candidate));
  PUSH(arena, group->candidates, candidate);
}

// Whether no stage has it as the last axis of its results.
static bool is_outer_axis(const Group *group, const Index *axis) {
  FOR_EACH (const Profile *, profile, group->stages)
    if (find_index(profile->stage->axes, axis) + 1 == profile->stage->axes.count - profile->stage->reduced)
      return false;
  return true;
}

// A stage that lacks `axis` finds its own. It leaves the shared loops alone, unless the candidate is "split".
static void add_lane_candidates(const Mapper *mapper, Group *group, const Index *axis) {
  const Index **lane_axes = NEW_ARRAY(mapper->arena, const Index *, group->stages.count);
  for (int split = 0; split < 2; split++)
    for (Fusion fusion = FUSE_ALL; fusion != FUSE_NONE; fusion--) {
      FOR_EACH (const Profile *, profile, group->stages)
        lane_axes[profile_at] =
            axis && (can_take_lanes(profile, axis) ||
                     (profile->serial & axis_bit(profile->stage, axis) && !mapper->assumptions.machine->workers))
                ? axis
                : own_lane_axis(mapper, profile, split ? (Indices){0} : group->shared[fusion][profile_at]);
      const char *name = format(mapper->arena, "lanes-%s%s%s", axis ? axis->name : "panels", split ? "-split" : "",
                                fusion == FUSE_ALL ? "" : "-rows");
      add_candidate(mapper, group, name, lane_axes, fusion);
      // Many workers gain tasks if the loops that run in order go inside, even inside the lanes.
      if (mapper->assumptions.machine->workers && fusion == FUSE_ALL && !split)
        add_candidate(mapper, group, format(mapper->arena, "%s-outer", name), lane_axes, FUSE_FOR_THREADS);
      if (group->turns_short_rows && fusion == FUSE_ALL && !split)
        add_candidate(mapper, group, format(mapper->arena, "%s-groups", name), lane_axes, FUSE_ROWS_INSIDE);
      if (group->has_small_products && fusion == FUSE_ALL && !split && axis && !is_outer_axis(group, axis)) {
        add_candidate(mapper, group, format(mapper->arena, "%s-apart", name), lane_axes, FUSE_ALIKE);
        add_candidate(mapper, group, format(mapper->arena, "%s-singly", name), lane_axes, FUSE_ONE_SUM);
      }
    }
}

static void refine_candidates(const Mapper *mapper, const Group *group) {
  FOR_EACH (const Candidate *, candidate, group->candidates)
    if (score(&mapper->assumptions, candidate) <= NEAR_THE_BEST * group->least)
      tune(mapper->arena, &mapper->assumptions, candidate, TUNE_IN_PAIRS, INFINITY);
}

// Two axes may have one name, and a strategy then means the cheaper of their candidates.
static void drop_namesakes(const Mapper *mapper, Candidates *candidates) {
  int kept = 0;
  FOR_EACH (Candidate *, candidate, *candidates) {
    int at = 0;
    while (at < kept && !same_name(candidates->items[at]->name, candidate->name)) at++;
    if (at == kept || score(&mapper->assumptions, candidate) < score(&mapper->assumptions, candidates->items[at]))
      candidates->items[at] = candidate;
    kept += at == kept;
  }
  candidates->count = kept;
}

static void list_candidates(const Mapper *mapper, Group *group) {
  // Each stage's own favourite comes first, in case there are too many to try.
  Indices axes = {0};
  for (int all = 0; all < 2 && mapper->lanes > 1; all++)
    FOR_EACH (const Profile *, profile, group->stages) {
      const Index *favourite = own_lane_axis(mapper, profile, (Indices){0});
      FOR_EACH (const Index *, axis, profile->stage->axes)
        if ((all || axis == favourite) && axes.count < (group->tunable ? MAX_LANE_CHOICES : 2) &&
            can_take_lanes(profile, axis) && !has_index(axes, axis))
          PUSH(mapper->arena, axes, axis);
    }
  FOR_EACH (const Index *, axis, axes) add_lane_candidates(mapper, group, axis);
  // One product's column may be the next one's depth, and then no one axis suits both.
  bool has_panels = false;
  FOR_EACH (const Profile *, profile, group->stages) has_panels |= mapper->lanes > 1 && across_strips(profile);
  if (has_panels) add_lane_candidates(mapper, group, NULL);
  add_candidate(mapper, group, "scalar", NULL, FUSE_ALL);
  add_candidate(mapper, group, "scalar-rows", NULL, FUSE_IN_ORDER);
  if (group->tunable) refine_candidates(mapper, group);
  drop_namesakes(mapper, &group->candidates);
  add_candidate(mapper, group, "trivial", NULL, FUSE_NONE);
}

// Fuses without regard to lanes. Gives each stage the axes that its whole root shares, and marks as `tied` to the next
// stage each one after which the list cannot be cut between roots.
static Indices *survey_fusion(Arena *arena, Profiles stages, Fusion fusion, bool *tied) {
  const Nests roots = build_nests(arena, stages, NULL, 1, fusion), leaves = number_leaves(arena, roots);
  Indices *shared = NEW_ARRAY(arena, Indices, stages.count);
  int latest = 0;
  FOR_EACH (const Nest *, root, roots) {
    Indices axes = {0};
    for (const Nest *nest = root; root->first < root->last; nest = nest->children.items[0]) {
      PUSH(arena, axes, nest->index);
      if (nest->children.count > 1) break;
    }
    for (int at = root->first; at <= root->last; at++) {
      const int place = leaves.items[at]->profile->place;
      shared[place] = axes;
      latest = (int)greater(latest, place);
      tied[at] |= at < root->last || latest > at;
    }
  }
  return shared;
}

static void find_groups(Mapper *mapper, Profiles stages) {
  Arena *arena = mapper->arena;
  bool *tied = NEW_ARRAY(arena, bool, stages.count);
  Indices *in_order = survey_fusion(arena, stages, FUSE_IN_ORDER, tied),
          *all = survey_fusion(arena, stages, FUSE_ALL, tied);

  for (int first = 0, end = 0; first < stages.count; first = end) {
    int accesses = 0;
    do accesses += stages.items[end]->accesses.count;
    while (tied[end++]);
    Group group = {
        .stages = {stages.items + first, end - first, 0}, .tunable = accesses <= MAX_TUNED_ACCESSES, .least = INFINITY};
    FOR_EACH (const Profile *, profile, group.stages) {
      const Stage *stage = profile->stage;
      if (mapper->assumptions.machine->workers) break;
      group.has_small_products |= sums_within_items(stage);
      for (int at = 0; at < stage->axes.count - stage->reduced - 1 && !stage->reduction; at++)
        group.turns_short_rows |= runs_along_short_rows(profile, stage->axes.items[at]);
    }
    group.shared[FUSE_IN_ORDER] = in_order + first;
    group.shared[FUSE_ALL] = all + first;
    list_candidates(mapper, &group);
    PUSH(arena, mapper->groups, group);
  }
}

static int find_option(const Choice *choice, const char *name) {
  FOR_EACH (Option, option, choice->options)
    if (name && same_name(option.name, name)) return option_at;
  return -1;
}

static const Candidate *choose(const Mapper *mapper, const Group *group, const char *preferred, const char *forced,
                               Choice *choice) {
  *choice = (Choice){.stages = group->stages};
  int best = 0;
  FOR_EACH (const Candidate *, candidate, group->candidates) {
    PUSH(mapper->arena, choice->options,
         (Option){candidate->name, score(&mapper->assumptions, candidate),
                  greatest_limit(&mapper->assumptions, candidate), false});
    if (LAST(choice->options).cycles < choice->options.items[best].cycles) best = candidate_at;
  }
  if (find_option(choice, preferred) >= 0) best = find_option(choice, preferred);
  if (find_option(choice, forced) >= 0) best = find_option(choice, forced);
  choice->declined = forced && find_option(choice, forced) < 0;
  choice->options.items[best].chosen = true;
  return group->candidates.items[best];
}

// Schedules -----------------------------------------------------------------------------------------------------------

// The outermost loop gives tasks. So does the next, if the first may well be short, and further ones while tasks are
// long.
static Nests find_task_loops(const Mapper *mapper, const Homes *homes, Nest *root) {
  Nests loops = {0};
  for (Nest *loop = root; loop->kind == NEST_LOOP && !loop->sequential && !loop->unrolled;
       loop = loop->children.items[0]) {
    const bool second =
        loops.count == 1 && (!is_constant(loop->index->extent) || is_integer_constant(root->index->extent, 1));
    if (loops.count && !second && !mapper->assumptions.machine->workers &&
        estimate(&mapper->assumptions, homes, loop).cycles < LARGE_TASK_CYCLES)
      break;
    PUSH(mapper->arena, loops, loop);
    if (ends_task_loops(mapper->assumptions.machine, loop)) break;
  }
  return loops;
}

// So that a worker can keep what it stores in its cache.
static void give_tasks_whole_lines(const Schedule *schedule, Nest *loop) {
  int64_t length = step_of(loop);
  for (int at = loop->first; at <= loop->last; at++)
    while (length * ckgen_dtype(schedule->leaves.items[at]->profile->stage->target->dtype)->bytes %
           schedule->machine->incoherent_bytes)
      length *= 2;
  if (loop->lanes > 1 && !loop->task_length && length > step_of(loop))
    loop->task_length = expr_integer(schedule->kernel->pool, length);
}

// One candidate of each group, in turn. `choices` may be NULL.
static Candidate join_groups(const Mapper *mapper, const char *preferred, const char *forced, Choices *choices) {
  Arena *arena = mapper->arena;
  Candidate whole = {0};
  FOR_EACH (Group, group, mapper->groups) {
    Choice choice;
    const Candidate *best = choose(mapper, &group, preferred, forced, &choice);
    if (choices) PUSH(arena, *choices, choice);
    FOR_EACH (Nest *, root, best->roots) PUSH(arena, whole.roots, root);
  }
  whole.homes = find_homes(arena, number_leaves(arena, whole.roots), mapper->use_counts);
  place_homes(mapper->assumptions.machine, &whole.homes);
  return whole;
}

Mappings list_close_mappings(Mapping mapping) {
  enum { MOST_MAPPINGS = 4 };
  const Mapper *mapper = mapping.mapper;
  const Group *heaviest = mapper->groups.items;
  FOR_EACH (Group, group, mapper->groups)
    if (group.least > heaviest->least) heaviest = &mapper->groups.items[group_at];
  Mappings mappings = {0};
  PUSH(mapper->arena, mappings, mapping);
  if (!mapper->groups.count) return mappings;
  Choice choice;
  choose(mapper, heaviest, NULL, NULL, &choice);
  while (mappings.count < MOST_MAPPINGS) {
    Option *next = NULL;
    FOR_EACH (Option, option, choice.options)
      if (!option.chosen && (!next || option.cycles < next->cycles)) next = &choice.options.items[option_at];
    if (!next || next->cycles > CLOSE * heaviest->least) break;
    next->chosen = true;
    PUSH(mapper->arena, mappings,
         (Mapping){mapper, mapping.assumptions, next->name, join_groups(mapper, next->name, NULL, NULL)});
  }
  return mappings;
}

Schedule *assemble_schedule(Mapping mapping, const char *forced) {
  const Mapper *mapper = mapping.mapper;
  Arena *arena = mapper->arena;
  Schedule *schedule = NEW(arena, Schedule);
  *schedule = (Schedule){.kernel = mapper->assumptions.kernel, .machine = mapper->assumptions.machine};
  const Candidate whole = join_groups(mapper, mapping.strategy, forced, &schedule->choices);
  schedule->leaves = number_leaves(arena, whole.roots);
  schedule->homes = whole.homes;
  plan_traffic(arena, &mapper->assumptions, &schedule->homes, whole.roots);
  FOR_EACH (Nest *, root, whole.roots) {
    const Nests task_loops = find_task_loops(mapper, &schedule->homes, root);
    FOR_EACH (Nest *, loop, task_loops)
      if (schedule->machine->incoherent_bytes) give_tasks_whole_lines(schedule, loop);
    if (task_loops.count || !schedule->phases.count || LAST(schedule->phases).task_loops.count)
      PUSH(arena, schedule->phases, (Phase){.task_loops = task_loops});
    Phase *phase = &LAST(schedule->phases);
    PUSH(arena, phase->roots, root);
  }
  return schedule;
}

Mapping map_form(Arena *arena, const Kernel *kernel, Assumptions assumptions) {
  const Profiles stages = profile_stages(arena, kernel);
  Mapper *mapper = NEW(arena, Mapper);
  assumptions.kernel = kernel;
  *mapper = (Mapper){.arena = arena,
                     .assumptions = assumptions,
                     .lanes = machine_lanes(assumptions.machine, kernel->real),
                     .use_counts = count_uses(arena, kernel, stages)};
  find_groups(mapper, stages);
  return (Mapping){mapper, assumptions, NULL, join_groups(mapper, NULL, NULL, NULL)};
}
