// Spreads the loops of one root over a block's threads, by hill climbing from a few plain layouts.
//
// All the loops over an index are split alike, so that a value can stay in the registers of the thread that made it.
// Indices that share a stage take different digits of the thread's number, the most contiguous one the lowest.
#include "gen/ir/contraction.h"
#include "gen/map/gpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  UNROLL = 0, // in place of a number of copies
  MOST_COPIES = 16,
  MOST_UNROLLED = 64,
  MOST_INSTRUCTIONS = 1200,
  MOST_KNOBS = 64,
  MOST_TUNED_KNOBS = 14,
  MOST_TUNED_LEAVES = 48,
  ROUNDS = 12,
  USUAL_THREADS = 256,
  COOPERATING_THREADS = 128,
  OPEN_SIDE = 8,
};

static const double WORTH_A_MOVE = 0.995, HOPELESS = 4;

typedef struct {
  int threads, copies;
  int is_grouped; // as wide as the others, so that layouts compare as bytes
} Split;

typedef struct {
  const Index *index;
  Nests loops;
  int64_t limit;
  double contiguity;
  int place, width;    // of its first loop; of the accesses along it
  uint64_t neighbours; // a bit for each knob that it shares a stage with
  bool is_single;      // it must take one value at a time
  bool is_reduced;
  bool is_held;      // a short row that several loops go through, and that must therefore be unrolled
  int fixed_threads; // or 0
  int stride;
} Knob;

typedef struct {
  Split splits[MOST_KNOBS];
} Layout;

typedef struct {
  Arena *arena;
  const Outlook *outlook;
  Nest *root;
  Nests leaves;
  Homes homes;
  VECTOR(Knob) knobs;
  Nests tiled; // the loops of reductions that read from tiles
  int least_threads;
  Map judged; // the cost of each layout
  Layout best;
  Cost cost;
} Tuner;

// Knobs ---------------------------------------------------------------------------------------------------------------

static Knob *find_knob(const Tuner *tuner, const Index *index) {
  for (int at = 0; at < tuner->knobs.count; at++)
    if (tuner->knobs.items[at].index == index) return &tuner->knobs.items[at];
  return NULL;
}

// A product or a bulk copy takes the whole block, below the loop over its first axis.
static bool mark_cooperation(Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  if (stage->manner != MANNER_PRODUCT && stage->manner != MANNER_BULK) return false;
  Nest *nest = leaf;
  for (; nest->parent && nest->first == nest->last; nest = nest->parent) nest->cooperates = true;
  return true;
}

static void collect_knobs(Arena *arena, Tuner *tuner, Nest *loop) {
  if (loop->kind == NEST_STAGE || loop->cooperates) return;
  if (!loop->scan && !find_knob(tuner, loop->index) && tuner->knobs.count < MOST_KNOBS)
    PUSH(arena, tuner->knobs,
         (Knob){.index = loop->index,
                .limit = limit_of(tuner->outlook, loop->index),
                .place = tuner->knobs.count,
                .width = GROUP_BYTES});
  Knob *knob = find_knob(tuner, loop->index);
  if (knob) PUSH(arena, knob->loops, loop);
  FOR_EACH (Nest *, child, loop->children) collect_knobs(arena, tuner, child);
}

// Whether every use has the same subscripts, so that the value may well stay in a register.
static bool is_private(const Tuner *tuner, const Tensor *tensor) {
  const Home *home = map_get(&tuner->homes.by_tensor, tensor);
  FOR_EACH (Use, use, home->uses)
    if (!same_subscripts(use.access->subscripts, home->uses.items[0].access->subscripts, tensor->rank)) return false;
  return home->scope != NULL;
}

static void note_stage(const Tuner *tuner, const Nest *leaf) {
  const Profile *profile = leaf->profile;
  FOR_EACH (const Index *, axis, profile->stage->axes) {
    Knob *knob = find_knob(tuner, axis);
    if (!knob) continue;
    knob->is_single |= leaf->cooperates || (profile->ordered | profile->pinned) & 1U << axis_at || knob->limit < 1 ||
                       axis == recurring_axis(profile->stage);
    knob->is_reduced |= is_reduced(profile->stage, axis_at);
    FOR_EACH (Access, access, profile->accesses) {
      if (access.aliased || !(access.contiguous & 1U << axis_at) || is_private(tuner, access.tensor)) continue;
      // What has more axes has more bytes.
      knob->contiguity += is_parameter(access.tensor) ? exp2(__builtin_popcount(access.axes) + access.writes) : 1;
      if (is_parameter(access.tensor))
        knob->width = (int)lesser(knob->width, GROUP_BYTES / ckgen_dtype(access.tensor->dtype)->bytes);
    }
  }
}

static void follow_style(const Tuner *tuner, const Stage *stage, Style style) {
  int room = tuner->outlook->assumptions.machine->most_threads;
  for (int at = stage->axes.count - 1; at > 0; at--) {
    Knob *knob = find_knob(tuner, stage->axes.items[at]);
    if (!knob) continue;
    const int side = is_constant(knob->index->extent) ? (int)knob->limit : OPEN_SIDE;
    knob->fixed_threads = is_reduced(stage, at) || (at == 1 && style == STYLE_SLABS) ? 1 : (int)lesser(side, room);
    room /= knob->fixed_threads;
  }
}

static int compare_knobs(const void *first, const void *second) {
  const Knob *a = first, *b = second;
  return a->contiguity != b->contiguity ? (a->contiguity < b->contiguity) - (a->contiguity > b->contiguity)
                                        : b->place - a->place;
}

static void order_knobs(Tuner *tuner) {
  if (tuner->knobs.count) qsort(tuner->knobs.items, (size_t)tuner->knobs.count, sizeof(Knob), compare_knobs);
  for (int at = 0; at < tuner->knobs.count; at++) tuner->knobs.items[at].neighbours = 0;
  FOR_EACH (const Nest *, leaf, tuner->leaves) {
    uint64_t together = 0;
    FOR_EACH (Knob, knob, tuner->knobs)
      together |= (uint64_t)has_index(leaf->profile->stage->axes, knob.index) << knob_at;
    for (int at = 0; at < tuner->knobs.count; at++)
      if (together >> at & 1) tuner->knobs.items[at].neighbours |= together;
  }
}

// Puts the reduced axes within a warp, where shuffles reach. False if they already come first.
static bool put_reduced_first(Tuner *tuner) {
  double most = 0;
  bool changes = false;
  FOR_EACH (Knob, knob, tuner->knobs) {
    most = fmax(most, knob.contiguity);
    for (int other = 0; other < knob_at && knob.is_reduced && knob.contiguity; other++)
      changes |= knob.neighbours >> other & 1 && !tuner->knobs.items[other].is_reduced;
  }
  for (int at = 0; at < tuner->knobs.count && changes; at++)
    tuner->knobs.items[at].contiguity += tuner->knobs.items[at].is_reduced * (most + 1);
  order_knobs(tuner);
  return changes;
}

static void find_knobs(Arena *arena, Tuner *tuner, Style style) {
  FOR_EACH (Nest *, leaf, tuner->leaves)
    if (mark_cooperation(leaf)) tuner->least_threads = COOPERATING_THREADS;
  collect_knobs(arena, tuner, tuner->root);
  FOR_EACH (const Nest *, leaf, tuner->leaves) {
    note_stage(tuner, leaf);
    if ((style == STYLE_POINTS || style == STYLE_SLABS) && is_small_contraction(leaf->profile->stage))
      follow_style(tuner, leaf->profile->stage, style);
    if (style == STYLE_TILES && is_large_contraction(leaf->profile) && leaf->parent->children.count == 1 &&
        leaf->parent->index == LAST(leaf->profile->stage->axes))
      PUSH(arena, tuner->tiled, leaf->parent);
  }
  for (int at = 0; at < tuner->knobs.count; at++) {
    Knob *knob = &tuner->knobs.items[at];
    knob->is_held = tuner->outlook->is_bound && knob->index->extent == tuner->outlook->row && knob->loops.count > 1 &&
                    !knob->is_single && style != STYLE_PLAIN;
    const bool is_whole = is_static(knob->index->extent) || knob->index->divided;
    knob->width = !knob->contiguity || !is_whole ? 1 : knob->width == GROUP_BYTES ? 4 : (int)lesser(knob->width, 8);
    while (is_constant(knob->index->extent) && knob->limit % knob->width) knob->width /= 2;
  }
}

// Layouts -------------------------------------------------------------------------------------------------------------

static bool is_power_of_two(int number) { return !(number & (number - 1)); }

static bool split_loops(const Knob *knob, Split split) {
  if (split.threads < 1 || split.copies > MOST_COPIES || (split.threads > 1 && split.threads / 2 >= knob->limit))
    return false;
  if (knob->is_held && split.copies != UNROLL) return false;
  if (knob->fixed_threads && !knob->is_single && split.threads != knob->fixed_threads) return false;
  const int adjacent = !split.is_grouped        ? 1
                       : split.copies == UNROLL ? knob->width
                                                : (int)lesser(knob->width, split.copies);
  const int64_t groups = divide_up(knob->limit, (int64_t)split.threads * adjacent);
  if (split.copies == UNROLL && (groups < 1 || groups > MOST_UNROLLED / adjacent)) return false;
  const int copies = split.copies == UNROLL ? (int)groups * adjacent : split.copies;
  if (knob->is_single && split.threads * copies > 1) return false;
  FOR_EACH (Nest *, loop, knob->loops) {
    loop->threads = split.threads;
    loop->thread_stride = knob->stride;
    loop->adjacent = adjacent;
    loop->copies = copies;
    loop->unrolled = split.copies == UNROLL;
  }
  return true;
}

// A knob's digit starts above all those of its more contiguous neighbours. Shuffles need powers of two.
static bool apply(Tuner *tuner, const Layout *layout) {
  const int most = tuner->outlook->assumptions.machine->most_threads;
  int threads = tuner->least_threads;
  bool reduces = false, is_binary = true;
  for (int at = 0; at < tuner->knobs.count; at++) {
    Knob *knob = &tuner->knobs.items[at];
    const Split split = layout->splits[at];
    knob->stride = 1;
    for (int other = 0; other < at && split.threads > 1; other++) {
      const int span = tuner->knobs.items[other].stride * layout->splits[other].threads;
      for (const int unit = knob->stride; knob->neighbours >> other & 1 && knob->stride % span && knob->stride <= most;)
        knob->stride += unit;
    }
    if (!split_loops(knob, split) || (int64_t)knob->stride * split.threads > most) return false;
    threads = (int)greater(threads, (int64_t)knob->stride * split.threads);
    reduces |= knob->is_reduced && split.threads > 1;
    is_binary &= is_power_of_two(split.threads);
  }
  FOR_EACH (Nest *, loop, tuner->tiled) {
    if (loop->unrolled) return false;
    loop->tile_steps = (int)divide_up(TILE_DEPTH, step_of(loop));
  }
  tuner->root->block_threads = (int)divide_up(threads, WARP) * WARP;
  place_homes(tuner->outlook->assumptions.machine, &tuner->homes);
  return is_binary || !reduces;
}

// Keeps the layout if it is better.
static bool judge(Tuner *tuner, const Layout *layout) {
  void **known =
      map_place(tuner->arena, &tuner->judged, layout, (size_t)greater(tuner->knobs.count, 1) * sizeof(Split));
  if (!*known) {
    Cost *made = *known = NEW(tuner->arena, Cost);
    made->cycles = INFINITY;
    if (apply(tuner, layout)) *made = estimate_grid(tuner->outlook, &tuner->homes, tuner->leaves, tuner->root);
  }
  const Cost cost = *(const Cost *)*known;
  const bool is_too_long = cost.instructions > MOST_INSTRUCTIONS && cost.instructions > tuner->cost.instructions &&
                           isfinite(tuner->cost.cycles);
  if (is_too_long || cost.cycles >= WORTH_A_MOVE * tuner->cost.cycles) return false;
  tuner->best = *layout;
  tuner->cost = cost;
  return true;
}

typedef struct {
  int first_threads; // the most for the lowest digit
  int reduced_threads;
  int unrolled; // the most copies
} Start;

static Layout starting_layout(const Tuner *tuner, Start start) {
  Layout layout = {0};
  int spans[MOST_KNOBS];
  FOR_EACH (Knob, knob, tuner->knobs) {
    int below = 1, threads = 1;
    for (int other = 0; other < knob_at; other++)
      if (knob.neighbours >> other & 1) below = (int)greater(below, spans[other]);
    const int width = start.unrolled > 1 && !knob.is_single && !knob.fixed_threads && below == 1 ? knob.width : 1;
    int most = knob.is_single
                   ? 1
                   : (int)lesser(lesser(USUAL_THREADS / below, below == 1 ? start.first_threads : USUAL_THREADS),
                                 knob.is_reduced ? start.reduced_threads : USUAL_THREADS);
    if (knob.is_held && most == USUAL_THREADS) most = (int)greater(most, knob.limit / WARP);
    while (2 * threads <= most && (int64_t)threads * width < knob.limit) threads *= 2;
    if (knob.fixed_threads && !knob.is_single) threads = knob.fixed_threads;
    const bool unrolls = knob.limit > 0 && divide_up(knob.limit, threads) <= (knob.is_single ? 1 : start.unrolled);
    layout.splits[knob_at] = (Split){threads, unrolls || knob.is_held ? UNROLL : width, width > 1};
    spans[knob_at] = threads > 1 ? below * threads : 1;
  }
  return layout;
}

// The last two kept axes of each contraction get a square of threads, and each thread a square of results.
static Layout tiled_layout(const Tuner *tuner, int copies) {
  enum { SIDE = 16 };
  Layout layout = starting_layout(tuner, (Start){WARP, 1, 1});
  FOR_EACH (const Nest *, loop, tuner->tiled) {
    const Indices axes = loop->children.items[0]->profile->stage->axes;
    FOR_EACH (const Index *, axis, axes) {
      const Knob *knob = find_knob(tuner, axis);
      if (!knob) continue;
      Split split = {1, axis == loop->index ? knob->width : 1, knob->width > 1};
      while (axis != loop->index && axis_at + 3 >= axes.count && (int64_t)split.threads * split.copies < knob->limit &&
             split.copies < copies)
        *(split.threads < SIDE ? &split.threads : &split.copies) *= 2;
      layout.splits[knob - tuner->knobs.items] = knob->is_single ? (Split){1, 1, false} : split;
    }
  }
  return layout;
}

// Sides of odd lengths may leave no digit for the outer axes.
static void repair(Tuner *tuner, Layout *layout) {
  for (int at = tuner->knobs.count - 1; at >= 0 && !apply(tuner, layout); at--)
    if (!tuner->knobs.items[at].fixed_threads && !tuner->knobs.items[at].is_held)
      layout->splits[at] = (Split){1, 1, false};
}

// Climbing ------------------------------------------------------------------------------------------------------------

static int halved(int threads) {
  return is_power_of_two(threads) ? threads / 2 : 1 << (31 - __builtin_clz((unsigned)threads));
}

static bool try_knob(Tuner *tuner, int at) {
  const Knob *knob = &tuner->knobs.items[at];
  const Split now = tuner->best.splits[at];
  const int more = 2 * (is_power_of_two(now.threads) ? now.threads : halved(now.threads)),
            exact = is_constant(knob->index->extent) && knob->limit < WARP ? (int)knob->limit : 0;
  const Split moves[] = {{more, now.copies, now.is_grouped},
                         {halved(now.threads), now.copies, now.is_grouped},
                         {exact, UNROLL, false},
                         {now.threads, now.copies ? 2 * now.copies : knob->width, true},
                         {now.threads, now.copies > 1 ? now.copies / 2 : !now.copies, now.is_grouped},
                         {now.threads, now.copies, !now.is_grouped},
                         {halved(now.threads), 2 * now.copies, true},
                         {1, now.copies, now.is_grouped}};
  bool improved = false;
  for (int move = 0; move < COUNT_OF(moves) && !knob->is_single; move++) {
    Layout layout = tuner->best;
    layout.splits[at] = moves[move];
    improved |= judge(tuner, &layout);
  }
  return improved;
}

// Moves threads from one index to another, or gives both more copies, as a tile of registers needs.
static bool try_pair(Tuner *tuner, int from, int to) {
  Layout layout = tuner->best;
  layout.splits[from].threads /= 2;
  layout.splits[to].threads *= 2;
  const bool moved = judge(tuner, &layout);
  layout = tuner->best;
  layout.splits[from].copies *= 2;
  layout.splits[to].copies *= 2;
  return (from < to && layout.splits[from].copies && layout.splits[to].copies && judge(tuner, &layout)) || moved;
}

static void climb(Tuner *tuner) {
  bool improved = true;
  for (int round = 0; round < ROUNDS && improved; round++) {
    improved = false;
    for (int at = 0; at < tuner->knobs.count; at++) improved |= try_knob(tuner, at);
    FOR_EACH (Knob, knob, tuner->knobs)
      for (int other = 0; other < tuner->knobs.count && !knob.is_single; other++)
        if (other != knob_at && knob.neighbours >> other & 1) improved |= try_pair(tuner, knob_at, other);
  }
}

// A bulk copy can only go to shared memory, which the whole block must see as one slice.
static bool cooperation_holds(const Tuner *tuner) {
  FOR_EACH (const Nest *, leaf, tuner->leaves) {
    const Stage *stage = leaf->profile->stage;
    const Nest *outer = leaf;
    while (outer && outer->cooperates) outer = outer->parent;
    if (leaf->cooperates &&
        (outer != tuner->root || outer->index != stage->axes.items[0] || count_task_loops(outer) != 1))
      return false;
    if (stage->manner == MANNER_BULK &&
        ((const Home *)map_get(&tuner->homes.by_tensor, stage->target))->kind != HOME_STACK)
      return false;
  }
  return true;
}

// Leaves the loops as the best layout has them.
static Cost search(Tuner *tuner, Style style) {
  static const Start starts[] = {{WARP, USUAL_THREADS, 1},
                                 {WARP, USUAL_THREADS, 32},
                                 {USUAL_THREADS, USUAL_THREADS, 32},
                                 {WARP, 1, 16},
                                 {WARP, 4, 32}};
  const bool climbs =
      style != STYLE_PLAIN && tuner->knobs.count <= MOST_TUNED_KNOBS && tuner->leaves.count <= MOST_TUNED_LEAVES;
  Layout tried[COUNT_OF(starts)], best = {0};
  Cost least = {.cycles = INFINITY};
  for (int at = 0; at < (style == STYLE_PLAIN ? 1 : COUNT_OF(starts)); at++) {
    bool is_new = true;
    tried[at] = tuner->tiled.count ? tiled_layout(tuner, at ? 4 : 8) : starting_layout(tuner, starts[at]);
    repair(tuner, &tried[at]);
    for (int earlier = 0; earlier < at; earlier++) is_new &= memcmp(&tried[earlier], &tried[at], sizeof *tried) != 0;
    tuner->cost.cycles = INFINITY;
    if (!is_new || !judge(tuner, &tried[at]) || tuner->cost.cycles > HOPELESS * least.cycles) continue;
    if (climbs) climb(tuner);
    if (tuner->cost.cycles >= WORTH_A_MOVE * least.cycles) continue;
    best = tuner->best;
    least = tuner->cost;
  }
  tuner->best = best;
  if (isfinite(least.cycles)) apply(tuner, &best);
  return least;
}

Cost tune_grid(Arena *arena, const Outlook *outlook, Nest *root, const int *use_counts, Style style) {
  Tuner tuner = {.arena = arena, .outlook = outlook, .root = root, .least_threads = WARP};
  tuner.leaves = number_leaves(arena, (Nests){&root, 1, 0});
  tuner.homes = find_homes(arena, tuner.leaves, use_counts);
  find_knobs(arena, &tuner, style);
  order_knobs(&tuner);
  guess_lengths(outlook, root);
  Cost cost = search(&tuner, style);

  Tuner other = tuner;
  other.judged = (Map){0};
  other.knobs.items = NEW_ARRAY(arena, Knob, tuner.knobs.count);
  FOR_EACH (Knob, knob, tuner.knobs) other.knobs.items[knob_at] = knob;
  const Cost rival = style == STYLE_FREE && put_reduced_first(&other) ? search(&other, style) : cost;
  if (rival.cycles < WORTH_A_MOVE * cost.cycles)
    cost = rival;
  else if (isfinite(cost.cycles))
    apply(&tuner, &tuner.best);
  return cooperation_holds(&tuner) ? cost : (Cost){.cycles = INFINITY};
}
