// The traffic of an access in a call whose sizes are unknown. With no footprints to go by, it takes the tensors to be
// in the second cache, and so favours schedules that are good there and not bad beyond.
#include "gen/map/cpu_memory.h"

#include "gen/ir/words.h"

#include <math.h>

enum {
  FROM_MEMORY = 4,
  FRESH_PAGES = 16,
  HELP_FROM_REUSE = 4,
  WORST_SHORTFALL = 16,
  STRETCH_BYTES = 1024, // adjacent bytes from which a walk across rows costs little more than one along them
};

// Whether an access goes through more than the nearest cache holds, in one iteration of the loops that it shares with
// another.
static bool outgrows_cache(const Assumptions *assumptions, Use use, const Nest *shared) {
  const Tensor *tensor = use.access->tensor;
  double bytes = ckgen_dtype(tensor->dtype)->bytes;
  for (int at = 0; at < tensor->rank; at++) {
    const Index *index = bare_index(use.access->subscripts[at]);
    const Nest *loop = index ? enclosing_loop(use.leaf, index) : NULL;
    if (loop) bytes *= (double)step_of(loop) * (loop->depth <= shared->depth ? 1 : iteration_count(assumptions, loop));
  }
  return bytes > assumptions->machine->caches[0].bytes;
}

static const Nest *common_loop(const Nest *a, const Nest *b) {
  while (!encloses(a, b)) a = a->parent;
  return a;
}

// How many times over an access brings its bytes from an outer cache. The first use of a tensor in a root does, unless
// it is one short row for all tasks, and so does a later pass over more than the nearest cache holds.
static double traffic_factor(const Assumptions *assumptions, const Nest *root, const Home *home, const Access *access,
                             const Nest *leaf) {
  if (home->kind == HOME_SHARE || home->kind == HOME_OUTPUT)
    return outgrows_cache(assumptions, home->uses.items[0], home->scope);
  if (home->kind != HOME_PARAMETER && home->kind != HOME_WORKSPACE) return 0;
  if (home->tensor->in_strips && typical_bytes(assumptions, home->tensor) <= assumptions->machine->caches[0].bytes)
    return 0;
  if (home->tensor->rank < 2 && !(access->axes & axis_bit(leaf->profile->stage, root->index))) return 0;
  // A carry that moves from its seed to an output brings both through the caches, once in all its steps.
  FOR_EACH (InPlacePair, pair, assumptions->kernel->seeded)
    if (pair.output == home->tensor->id && access->writes) return 1 / (double)assumptions->scan_steps;
  // Uses in one loop share it, so that the order of statements and operands does not matter.
  int sharers = 0;
  const Nest *earlier = NULL;
  FOR_EACH (Use, use, home->uses) {
    if (use.leaf->parent == leaf->parent)
      sharers++;
    else if (sharers)
      break;
    else if (encloses(root, use.leaf))
      earlier = use.leaf;
  }
  if (earlier) return outgrows_cache(assumptions, (Use){leaf, access}, common_loop(leaf, earlier)) / (double)sharers;
  // A later phase finds a large tensor gone from every cache.
  if (home->kind == HOME_PARAMETER && home->tensor->rank > 1 && home->uses.items[0].leaf->first < root->first)
    return (double)FROM_MEMORY / sharers;
  // The pages of a large workspace are as a rule new, and so cost more than any cache miss.
  return (home->kind != HOME_WORKSPACE ? 1.0 : home->tensor->rank < 2 ? 2 : FRESH_PAGES) / sharers;
}

// A walk across rows defeats the hardware's prefetching, and its stalls hide behind nothing. Relative to its traffic.
static double walk_penalty(const Home *home, const Access *access, const Nest *leaf, Placement at) {
  // So does working in several distant places at once.
  for (int far = 0; far < home->tensor->rank - 2; far++) {
    const Index *index = bare_index(access->subscripts[far]);
    const Nest *loop = index ? enclosing_loop(leaf, index) : NULL;
    if (loop && !loop->sequential && loop->copies > 1 && !is_constant(home->tensor->dimensions[home->tensor->rank - 1]))
      return 2;
  }
  const Index *row = home->tensor->rank > 1 ? bare_index(access->subscripts[home->tensor->rank - 2]) : NULL;
  const Nest *rows = row ? enclosing_loop(leaf, row) : NULL;
  if (access->writes && rows && rows->copies > 1 && !rows->unrolled && at.loop != rows &&
      !leaf->profile->stage->reduction && !leaf->profile->stage->scan)
    return 1;
  const Placement along = place(leaf, access->contiguous);
  if (!along.loop || !at.loop || along.loop == at.loop) return 0;
  const double stretch = along.copies * along.lanes * ckgen_dtype(home->tensor->dtype)->bytes;
  // Rows that come round again, or that a scan fetches ahead, do less harm.
  const bool once = !along.loop->parent && !at.loop->scan;
  const double shortfall = STRETCH_BYTES / stretch / (once ? 1 : HELP_FROM_REUSE);
  return least_of(shortfall, WORST_SHORTFALL) / 2;
}

// Copies are in separate places unless the dimensions after theirs are covered whole.
static double count_places(const Assumptions *assumptions, const Access *access, const Nest *leaf) {
  double places = 1;
  bool whole = true;
  for (int at = access->tensor->rank - 1; at >= 0; at--) {
    const Index *index = bare_index(access->subscripts[at]);
    const Nest *loop = index ? enclosing_loop(leaf, index) : NULL;
    if (loop && !whole) places *= loop->copies;
    whole = whole && loop && iteration_count(assumptions, loop) <= 1;
  }
  return places;
}

static bool outlives_tasks(const Home *home) { return home->kind == HOME_PARAMETER || home->kind == HOME_WORKSPACE; }

// The order within such an item does not matter, since all of it is fetched ahead.
static bool has_small_items(const Machine *machine, const Tensor *tensor) {
  double bytes = ckgen_dtype(tensor->dtype)->bytes;
  for (int at = 1; at < tensor->rank; at++) bytes *= (double)tensor->dimensions[at]->range.high;
  return tensor->rank > 2 && 2 * bytes <= machine->caches[0].bytes;
}

static int moved_bytes(const Access *access) {
  return !access->word                      ? ckgen_dtype(access->tensor->dtype)->bytes
         : place_in_chunk(access->word) < 0 ? WORD_BYTES
                                            : CHUNK_BYTES;
}

Traffic guess_traffic(const Assumptions *assumptions, const Nest *root, const Home *home, Use use, Placement at) {
  const Machine *machine = assumptions->machine;
  const double bytes = use.access->count * at.copies * at.lanes * moved_bytes(use.access) *
                       traffic_factor(assumptions, root, home, use.access, use.leaf);
  const double near = bytes / machine->caches[0].refill_bytes;
  const bool walks = machine->fetches_ahead && outlives_tasks(home) && !has_small_items(machine, home->tensor);
  return (Traffic){.near = near, .stalls = walks ? near * walk_penalty(home, use.access, use.leaf, at) : 0};
}

double count_streams(const Assumptions *assumptions, const Nest *root, const Home *home, Use use) {
  if (!outlives_tasks(home) || !(use.access->axes & axis_bit(use.leaf->profile->stage, root->index))) return 0;
  return least_of(traffic_factor(assumptions, root, home, use.access, use.leaf), 1) *
         count_places(assumptions, use.access, use.leaf);
}
