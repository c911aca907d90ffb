// Describes a schedule to the spec's author, in the spec's names.
#include "gen/schedule/schedule.h"

#include <math.h>

static bool is_task_loop(const Schedule *schedule, const Nest *loop) {
  FOR_EACH (Phase, phase, schedule->phases)
    FOR_EACH (const Nest *, task_loop, phase.task_loops)
      if (task_loop == loop) return true;
  return false;
}

// Such as "tasks, 16 lanes x 4 registers". Empty for a plain loop.
static const char *describe_split(Arena *arena, const Nest *loop, bool tasks) {
  Strings parts = {0};
  if (tasks) PUSH(arena, parts, "tasks");
  if (loop->cooperates) return "the whole block together";
  if (loop->threads > 1) PUSH(arena, parts, format(arena, "%d threads", loop->threads));
  if (loop->adjacent > 1) PUSH(arena, parts, format(arena, "%d adjacent", loop->adjacent));
  if (loop->threads > 1 && loop->copies > 1)
    PUSH(arena, parts, format(arena, "%d each", loop->copies));
  else if (loop->lanes > 1 && loop->copies > 1)
    PUSH(arena, parts, format(arena, "%d lanes x %d registers", loop->lanes, loop->copies));
  else if (loop->lanes > 1)
    PUSH(arena, parts, format(arena, "%d lanes", loop->lanes));
  else if (loop->copies > 1)
    PUSH(arena, parts, loop->unrolled ? "unrolled" : format(arena, "%d at a time", loop->copies));
  if (loop->tile_steps)
    PUSH(arena, parts, format(arena, "tiles of %lld", (long long)(loop->tile_steps * step_of(loop))));
  return join(arena, parts, ", ");
}

// The different ways in which the loops over one name are split.
typedef struct {
  const char *name;
  Strings splits;
} Axis;

typedef VECTOR(Axis) Axes;

static void summarise_nests(Arena *arena, Nests nests, Nests task_loops, Axes *axes) {
  enum { MOST_AXES = 16, MOST_SPLITS = 4 };
  FOR_EACH (const Nest *, nest, nests) {
    if (nest->kind == NEST_STAGE) continue;
    const char *split = describe_split(arena, nest, nest->depth < task_loops.count);
    int at = 0;
    while (at < axes->count && !same_name(axes->items[at].name, nest->index->name)) at++;
    if (*split && at == axes->count && at < MOST_AXES) PUSH(arena, *axes, (Axis){.name = nest->index->name});
    if (*split && at < axes->count) {
      Strings *splits = &axes->items[at].splits;
      if (splits->count < MOST_SPLITS && !has_string(*splits, split)) PUSH(arena, *splits, split);
    }
    summarise_nests(arena, nest->children, task_loops, axes);
  }
}

const char *summarise_schedule(Arena *arena, const Schedule *schedule) {
  Axes axes = {0};
  Strings parts = {0};
  FOR_EACH (Phase, phase, schedule->phases) summarise_nests(arena, phase.roots, phase.task_loops, &axes);
  FOR_EACH (Axis, axis, axes)
    PUSH(arena, parts, format(arena, "%s: %s.", axis.name, join(arena, axis.splits, "; later ")));
  return join(arena, parts, "  ");
}

// Why a loop has no lanes or is no source of tasks, where a stage forces that.
static const char *describe_constraint(const Schedule *schedule, const Nest *loop) {
  for (int at = loop->first; at <= loop->last; at++) {
    const Profile *profile = schedule->leaves.items[at]->profile;
    const int axis = find_index(profile->stage->axes, loop->index);
    if (axis < 0) continue;
    if (loop->index == recurring_axis(profile->stage)) return "each step follows from the one before";
    if (profile->serial & 1U << axis && loop->lanes > 1) return "its stores may meet, so they take the lanes in turn";
    if (profile->ordered & 1U << axis)
      return is_reduced(profile->stage, axis)
                 ? (profile->stage->in_order ? "another sum has the same terms, so both take them in order"
                                             : "strict terms are taken in order")
                 : "its stores may meet, so they go in order";
    if (profile->pinned & 1U << axis && !loop->index->origin.parts[0]) return "an extent depends on it";
  }
  return NULL;
}

// The extents of blocks are too long to read.
static const char *describe_range(Arena *arena, const Index *index) {
  const Origin origin = index->origin;
  if (is_constant(index->extent)) return format(arena, " < %s", expr_text(arena, index->extent));
  if (index->counts_shares) return " in the shares";
  if (index->divided && index->extent->range.high > INT32_MAX) return " in a block";
  if (index->divided) return format(arena, " in a block of up to %lld", (long long)index->extent->range.high);
  if (origin.parts[0] && !origin.parts[1] && origin.divisor > 1)
    return format(arena, " in the blocks of %s", origin.parts[0]->name);
  return format(arena, " < %s", expr_text(arena, index->extent));
}

static void explain_nests(Text *out, const Schedule *schedule, Nests nests) {
  FOR_EACH (const Nest *, nest, nests) {
    if (nest->barrier_before) text_print(out, "%*sbarrier\n", 2 * nest->depth + 6, "");
    text_print(out, "%*s", 2 * nest->depth + 6, "");
    if (nest->kind == NEST_STAGE) {
      const Stage *stage = nest->profile->stage;
      const int accumulators = stage->reduction ? accumulator_count(schedule->machine, nest) : 1;
      text_print(out, "%s%s%s", stage->target->name, stage->reduction ? ": " : "", reduction_name(stage->reduction));
      text_add(out, accumulators > 1 ? format(out->arena, " in %d accumulators\n", accumulators) : "\n");
    } else if (nest->scan) {
      text_print(out, "%s\n", nest->scan->text);
    } else {
      const char *split = describe_split(out->arena, nest, is_task_loop(schedule, nest)),
                 *why = describe_constraint(schedule, nest);
      text_print(out, "for %s%s%s%s", nest->index->name, describe_range(out->arena, nest->index), *split ? ": " : "",
                 split);
      text_add(out, why ? format(out->arena, " (%s)\n", why) : "\n");
    }
    explain_nests(out, schedule, nest->children);
  }
}

static const char *describe_home(Arena *arena, const Machine *machine, const Home *home) {
  const char *loop = home->scope ? home->scope->index->name : "";
  switch (home->kind) {
  case HOME_REGISTERS: return format(arena, "in registers, fused into the loop over %s", loop);
  case HOME_STACK:
    return format(arena, "in %lld bytes of %s, within the loop over %s",
                  (long long)home->elements * ckgen_dtype(home->tensor->dtype)->bytes,
                  machine->most_threads ? "shared memory" : "stack", loop);
  case HOME_SHARE:
    return format(arena, "in each %s's workspace, within the loop over %s", machine->most_threads ? "block" : "share",
                  loop);
  case HOME_OUTPUT: return format(arena, "in %s, until that is stored", home->host->name);
  default: return "in the workspace, since no loop holds all its uses";
  }
}

static void explain_choice(Text *out, Choice choice) {
  static const char *const limits[LIMIT_COUNT] = {"arithmetic", "loads and stores",
                                                  "lanes that are not adjacent in memory", "traffic from outer caches",
                                                  "waiting for earlier results"};
  Strings names = {0};
  Map seen = {0};
  double chosen = 1;
  FOR_EACH (const Profile *, profile, choice.stages) {
    const Tensor *target = profile->stage->target;
    if (!map_get(&seen, target)) PUSH(out->arena, names, target->name);
    map_put(out->arena, &seen, target, target);
  }
  FOR_EACH (Option, option, choice.options)
    if (option.chosen) chosen = option.cycles;
  text_print(out, "    strategies for %s, by estimated time:\n", join(out->arena, names, ", "));
  FOR_EACH (Option, option, choice.options) {
    const long long hundredths = (long long)fmin(100 * option.cycles / chosen + 0.5, 1e15);
    const char *verdict = !option.chosen    ? ""
                          : choice.declined ? "chosen, as the given strategy does not apply; "
                                            : "chosen; ";
    text_print(out, "      %-20s %4lld.%02lld  %smost of its time goes to %s\n", option.name, hundredths / 100,
               hundredths % 100, verdict, limits[option.limit]);
  }
}

void explain_schedule(Text *out, const Schedule *schedule) {
  FOR_EACH (Phase, phase, schedule->phases) {
    const int threads = phase.roots.items[0]->block_threads;
    text_print(out, "    phase %d%s%s:\n", phase_at, phase.task_loops.count ? "" : ", as one task",
               threads ? format(out->arena, ", on blocks of %d threads", threads) : "");
    explain_nests(out, schedule, phase.roots);
  }
  FOR_EACH (const Home *, home, schedule->homes.list)
    if (home->kind != HOME_PARAMETER)
      text_print(out, "    %s is %s\n", home->tensor->name, describe_home(out->arena, schedule->machine, home));
  FOR_EACH (Choice, choice, schedule->choices) explain_choice(out, choice);
}
