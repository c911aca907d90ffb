// Estimates the cycles of a tree of loops. An iteration takes the largest of its issue slots, its loads, its stores,
// its traffic to outer caches and the latency that it passes to the next, and then the time of its inner loops. The
// figures only rank schedules.
#include "gen/map/cpu_memory.h"

#include <math.h>

enum {
  MAX_DEPTH = MAX_AXES + 3,
  MOST_SPLIT_LOOPS = 2,
  FAILED_FORWARDING = 4, // in latencies
  BRANCH_SLOTS = 2,
  FROM_MEMORY = 4,
  FRESH_PAGES = 16,
  LOOP_SLOTS = 2,           // for the counter, the addresses and the branch
  SPARE_REGISTERS = 3,      // for the values between operations
  LANE_REDUCTION_STEPS = 5, // dependent operations in a sum across lanes
  STRETCH_BYTES = 1024,     // adjacent bytes from which a walk across rows costs little more than one along them
};

// How much longer a polynomial takes when no other runs beside it.
static const double LONE_CHAIN = 1.2;

// One iteration of a rolled loop, without its inner rolled loops.
typedef struct {
  double slots, loads, stores, traffic, latency, inner;
  double far, inner_far;        // cycles of traffic from beyond the second cache
  double runs;                  // in the whole call
  double carried;               // registers that it updates
  double streams;               // separate places that its traffic comes from
  double updates;               // of those
  double scattered;             // of its loads and stores, those that go lane by lane
  double by_limit[LIMIT_COUNT]; // of `inner`
  double held;                  // registers that it only reads
} Tally;

typedef struct {
  const Assumptions *assumptions;
  const Machine *machine;
  const Homes *homes;
  const Nest *root;
  Tally tallies[MAX_DEPTH + 1]; // by the loop's depth, plus one
  Residence residence;          // of the loop at hand
  int split_loops;              // around it, whose bodies are being costed apart
  double instructions, versions;
} Estimator;

// Where a value that depends on some axes is computed, and how many times side by side.
typedef struct {
  const Nest *loop; // NULL outside all loops
  double copies;
  int lanes;
  AxisSet lane_axis;
} Placement;

static Placement place(const Nest *leaf, AxisSet axes) {
  Placement placement = {.copies = 1, .lanes = 1};
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    const AxisSet bit = axes & axis_bit(leaf->profile->stage, loop->index);
    if (!bit) continue;
    placement.copies *= loop->copies;
    if (!placement.loop && !loop->unrolled) placement.loop = loop;
    if (loop->lanes == 1) continue;
    placement.lanes = loop->lanes;
    placement.lane_axis = bit;
  }
  return placement;
}

static Tally *tally_of(Estimator *estimator, const Nest *loop) {
  return &estimator->tallies[loop ? loop->depth + 1 : 0];
}

static void count_operations(Estimator *estimator, const Nest *leaf, Work work, const Nest *innermost) {
  const Placement at = place(leaf, work.axes);
  const double call = (double)estimator->machine->library_call * estimator->machine->issue_width;
  const double waiting = at.lanes > 1 && at.copies < BATCH ? LONE_CHAIN : 1;
  const double functions = at.lanes > 1 ? work.function_slots * waiting : work.functions * call;
  const double one_by_one = work.library_calls * call + work.divisions * estimator->machine->division_slots;
  // Scalar integers have units of their own, and about twice as many.
  const double spared = at.lanes == 1 && !estimator->machine->single_issue ? work.integer_slots / 2.0 : 0;
  const double others = (work.slots - spared + one_by_one * at.lanes) * (leaf->profile->long_chain ? waiting : 1);
  tally_of(estimator, at.loop)->slots += at.copies * (functions + others);
  if (at.loop != innermost && work.axes) tally_of(estimator, innermost)->held += at.copies;
  estimator->instructions += estimator->versions * at.copies * (work.slots + 4 * (work.functions + work.library_calls));
}

static bool lanes_are_adjacent(const Home *home, const Access *access, const Nest *leaf, Placement at) {
  if (home->kind == HOME_PARAMETER || home->innermost == home->tensor->rank - 1)
    return access->contiguous & at.lane_axis;
  return axis_bit(leaf->profile->stage, bare_index(access->subscripts[home->innermost])) == at.lane_axis;
}

// Whether an access goes through more than the nearest cache holds, in one iteration of the loops that it shares with
// another.
static bool outgrows_cache(const Estimator *estimator, Use use, const Nest *shared) {
  const Tensor *tensor = use.access->tensor;
  double bytes = ckgen_dtype(tensor->dtype)->bytes;
  for (int at = 0; at < tensor->rank; at++) {
    const Index *index = bare_index(use.access->subscripts[at]);
    const Nest *loop = index ? enclosing_loop(use.leaf, index) : NULL;
    if (loop)
      bytes *=
          (double)step_of(loop) * (loop->depth <= shared->depth ? 1 : iteration_count(estimator->assumptions, loop));
  }
  return bytes > estimator->machine->caches[0].bytes;
}

static const Nest *common_loop(const Nest *a, const Nest *b) {
  while (!encloses(a, b)) a = a->parent;
  return a;
}

// How many times over an access brings its bytes from an outer cache. The first use of a tensor in a root does, unless
// it is one short row for all tasks, and so does a later pass over more than the nearest cache holds.
static double traffic_factor(const Estimator *estimator, const Home *home, const Access *access, const Nest *leaf) {
  if (home->kind == HOME_SHARE || home->kind == HOME_OUTPUT)
    return outgrows_cache(estimator, home->uses.items[0], home->scope);
  if (home->kind != HOME_PARAMETER && home->kind != HOME_WORKSPACE) return 0;
  if (home->tensor->in_strips &&
      typical_bytes(estimator->assumptions, home->tensor) <= estimator->machine->caches[0].bytes)
    return 0;
  if (home->tensor->rank < 2 && !(access->axes & axis_bit(leaf->profile->stage, estimator->root->index))) return 0;
  // A carry that moves from its seed to an output brings both through the caches, once in all its steps.
  FOR_EACH (InPlacePair, pair, estimator->assumptions->kernel->seeded)
    if (pair.output == home->tensor->id && access->writes) return 1 / (double)estimator->assumptions->scan_steps;
  // Uses in one loop share it, so that the order of statements and operands does not matter.
  int sharers = 0;
  const Nest *earlier = NULL;
  FOR_EACH (Use, use, home->uses) {
    if (use.leaf->parent == leaf->parent)
      sharers++;
    else if (sharers)
      break;
    else if (encloses(estimator->root, use.leaf))
      earlier = use.leaf;
  }
  if (earlier) return outgrows_cache(estimator, (Use){leaf, access}, common_loop(leaf, earlier)) / (double)sharers;
  // A later phase finds a large tensor gone from every cache.
  if (home->kind == HOME_PARAMETER && home->tensor->rank > 1 &&
      home->uses.items[0].leaf->first < estimator->root->first)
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
  return fmin(STRETCH_BYTES / stretch / (once ? 1 : 4), 16) / 2;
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

// The length of the access's row, if it and its neighbours take all of that at once; otherwise 0.
static int count_row(const Home *home, Use use) {
  const int last = home->tensor->rank - 1, length = (int)integer_of(home->tensor->dimensions[last]);
  const Indices parts = use.access->subscripts[last]->free;
  const Nest *loop = parts.count == 1 ? enclosing_loop(use.leaf, parts.items[0]) : NULL;
  if (parts.count) return loop && loop->unrolled && loop->lanes == 1 && loop->copies == length ? length : 0;
  uint32_t taken = 0;
  for (int at = 0; at < home->uses.count && at < 4 * LARGEST_GROUP; at++) {
    const Access *other = home->uses.items[at].access;
    if (is_constant(other->subscripts[last]) && other->writes == use.access->writes &&
        same_subscripts(other->subscripts, use.access->subscripts, last))
      taken |= 1U << (integer_of(other->subscripts[last]) & (length - 1));
  }
  return __builtin_popcount(taken) == length ? length : 0;
}

// Whether the copies of a loop take as many adjacent elements as there are lanes, so that whole rows can be shuffled.
static bool is_transposed(const Machine *machine, const Home *home, Use use) {
  const Nest *loop = use.leaf->parent;
  // The stores of several squares would come mixed, and then none is found.
  if (use.access->writes && lane_loop(use.leaf)->copies > 1) return false;
  return loop->copies > 1 && loop->copies == transposing_copies(machine, loop) &&
         use.access->contiguous & axis_bit(use.leaf->profile->stage, loop->index) &&
         home->innermost == home->tensor->rank - 1;
}

// The part of a register that the lanes' axis of a stage fills, if it is shorter than one.
static double filled_part(const Assumptions *assumptions, const Nest *leaf) {
  const Nest *loop = lane_loop(leaf);
  return fmin(likely_length(assumptions, loop->index) / loop->lanes, 1);
}

// What a register costs whose lanes are not adjacent, in whole accesses.
static int count_pieces(const Assumptions *assumptions, const Home *home, Use use, Placement at) {
  const Machine *machine = assumptions->machine;
  if (!machine->has_fixed_lanes && !use.access->writes &&
      is_table_read(home->tensor, use.access->subscripts, at.lanes) && !(use.access->outer_axes & at.lane_axis))
    return 1;
  const int row = use.access->grouped & at.lane_axis && !machine->has_fixed_lanes ? count_row(home, use) : 0;
  if (row) return row <= MOST_INTERLEAVED ? 2 : (int)lesser(INT64_C(2) * __builtin_ctz((unsigned)row), at.lanes);
  // The idle rows of a square are masked one by one.
  if (is_transposed(machine, home, use))
    return __builtin_ctz((unsigned)at.lanes) * (filled_part(assumptions, use.leaf) < 1 ? 2 : 1);
  if (!machine->interleaves || !(use.access->interleaved & at.lane_axis)) return at.lanes;
  return (int)lesser(use.access->writes ? 2 * MOST_INTERLEAVED : MOST_INTERLEAVED, at.lanes);
}

// A load of lanes waits until the scalars that were just stored there have reached the cache.
static bool waits_for_stores(const Home *home, const Access *access, Placement at) {
  const Use writer = home->uses.items[0];
  return home->kind == HOME_STACK && !access->writes && at.lanes > 1 && home->elements <= at.lanes * at.copies &&
         place(writer.leaf, writer.access->axes).lanes == 1;
}

static bool knows_memory(const Assumptions *assumptions) {
  return assumptions->sizes && assumptions->machine->caches[1].bytes;
}

// The traffic of one iteration, in cycles.
static Traffic traffic_of(const Estimator *estimator, const Home *home, Use use, Placement at, bool is_gather,
                          double runs) {
  const Machine *machine = estimator->machine;
  if (knows_memory(estimator->assumptions)) {
    const Traffic whole = count_traffic(estimator->assumptions, home, use, estimator->residence, is_gather);
    return (Traffic){whole.near / runs, whole.far / runs, whole.stalls / runs};
  }
  const double factor = traffic_factor(estimator, home, use.access, use.leaf);
  const double near =
      at.copies * at.lanes * ckgen_dtype(home->tensor->dtype)->bytes * factor / machine->caches[0].refill_bytes;
  const bool walks = machine->fetches_ahead && (home->kind == HOME_PARAMETER || home->kind == HOME_WORKSPACE);
  return (Traffic){.near = near, .stalls = walks ? near * walk_penalty(home, use.access, use.leaf, at) : 0};
}

static void count_access(Estimator *estimator, const Nest *leaf, const Access *access, const Nest *innermost) {
  const Home *home = map_get(&estimator->homes->by_tensor, access->tensor);
  const Placement at = place(leaf, access->axes);
  Tally *tally = tally_of(estimator, at.loop), *inside = tally_of(estimator, innermost);
  if (home->kind == HOME_REGISTERS) {
    if (!innermost || home->scope->depth >= innermost->depth) return;
    // A reduction counts its own accumulators. Counting them again keeps tiles modest where the sizes are unknown.
    if (access->writes && leaf->profile->stage->reduction && estimator->assumptions->sizes) return;
    if (access->writes) inside->carried += at.copies;
    if (access->writes) inside->updates += at.copies;
    if (home->tensor->role == ROLE_LET) inside->held += at.copies;
    return;
  }
  const Machine *machine = estimator->machine;
  const Use use = {leaf, access};
  const bool scattered = at.lanes > 1 && !lanes_are_adjacent(home, access, leaf, at);
  const int pieces = scattered ? count_pieces(estimator->assumptions, home, use, at) : 1;
  const bool is_gather = scattered && pieces == at.lanes && !is_transposed(machine, home, use);
  const double count = at.copies * pieces;
  *(access->writes ? &tally->stores : &tally->loads) += count;
  const Traffic traffic = traffic_of(estimator, home, use, at, is_gather, tally->runs);
  tally->traffic += traffic.near;
  tally->far += traffic.far;
  tally->inner += traffic.stalls;
  tally->by_limit[LIMIT_TRAFFIC] += traffic.stalls;
  if ((home->kind == HOME_PARAMETER || home->kind == HOME_WORKSPACE) && traffic.near > 0 &&
      access->axes & axis_bit(leaf->profile->stage, estimator->root->index))
    tally->streams +=
        fmin(traffic_factor(estimator, home, access, leaf), 1) * count_places(estimator->assumptions, access, leaf);
  if (scattered)
    tally->slots +=
        count * (1 + (!is_gather                                                      ? 0
                      : access->writes || ckgen_dtype(home->tensor->dtype)->bytes < 4 ? machine->scatter_slots
                                                                                      : machine->gather_slots));
  // A scalar that may be out of range takes a branch.
  if (access->is_tested && at.lanes == 1) tally->slots += BRANCH_SLOTS * at.copies;
  if (waits_for_stores(home, access, at)) tally->inner += FAILED_FORWARDING * machine->latency;
  // A register that is nearly empty spans lines that it does not need, and is never forwarded from a store.
  if (at.lanes > 1 && knows_memory(estimator->assumptions) && filled_part(estimator->assumptions, leaf) <= 0.25)
    tally->slots += at.copies;
  const int lanes = place(leaf, ~0U).lanes;
  // A narrow element is widened, and then spread if the lanes share it.
  if (ckgen_dtype(home->tensor->dtype)->bytes < 4 && lanes > 1 && !machine->single_issue)
    tally->slots += at.copies * (1 + (at.lanes < lanes));
  if (scattered) tally->scattered += count;
  // The squares that are being turned wait in registers, and shuffles have fewer units than sums.
  if (scattered && is_transposed(machine, home, use)) {
    tally->held += at.copies;
    tally->slots += count / 2;
  }
  if (at.loop != innermost) inside->held += at.copies;
  estimator->instructions += estimator->versions * at.copies * (scattered ? 3 : 1);
}

static void count_reduction(Estimator *estimator, const Nest *leaf) {
  const Machine *machine = estimator->machine;
  const Stage *stage = leaf->profile->stage;
  const AxisSet kept = (1U << (stage->axes.count - stage->reduced)) - 1, reduced = (SCAN_AXIS - 1) & ~kept;
  const Placement results = place(leaf, kept | SCAN_AXIS), terms = place(leaf, reduced), all = place(leaf, ~0U);
  const int accumulators = accumulator_count(machine, leaf);
  const bool fused = stage->reduction == REDUCE_SUM && op_of(stage->body) == OP_MULTIPLY &&
                     is_real(type_of(stage->body)) && machine->fuses;
  const int slots = fused ? 0 : stage->reduction == REDUCE_ARGMAX ? 5 : op_info(reduction_op(stage->reduction))->cost;
  tally_of(estimator, all.loop)->slots += all.copies * slots;
  if (terms.loop) {
    Tally *tally = tally_of(estimator, terms.loop);
    tally->latency = fmax(tally->latency, machine->latency * terms.copies / accumulators);
    tally->carried += results.copies * accumulators;
    tally->updates += all.copies;
  }
  const bool across =
      terms.lanes > 1 ? !lane_sum_heir(estimator->homes, leaf) : inherits_lane_sum(estimator->homes, leaf);
  const int finish = accumulators - 1 + (across ? op_info(OP_LANE_SUM)->cost : 0);
  Tally *outside = tally_of(estimator, results.loop);
  outside->slots += results.copies * finish;
  if (across && results.loop && results.loop->scan)
    outside->latency += (LANE_REDUCTION_STEPS + (terms.loop ? 0 : terms.copies / 2)) * machine->latency;
  // Elsewhere the next row's work hides much of that chain, unless the rows are very short.
  else if (terms.lanes > 1 && terms.loop && across && estimator->assumptions->sizes)
    outside->inner += LANE_REDUCTION_STEPS * machine->latency / 2.0;
  estimator->instructions += estimator->versions * (all.copies * slots + results.copies * finish);
}

// An update that reads only itself and the parameters runs beside the scan's other chains. Any other may lengthen them.
static void count_carry(Estimator *estimator, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  bool follows = false;
  FOR_EACH (Access, access, leaf->profile->accesses)
    follows |= access.tensor != stage->target && (access.tensor->role == ROLE_CARRY || access.tensor->role == ROLE_LET);
  Tally *tally = tally_of(estimator, enclosing_loop(leaf, stage->scan->index));
  const Home *home = map_get(&estimator->homes->by_tensor, stage->target);
  const double latency = (home->kind == HOME_REGISTERS ? 2 : 3) * estimator->machine->latency;
  tally->latency = follows ? tally->latency + latency : fmax(tally->latency, latency);
}

static void count_stage(Estimator *estimator, const Nest *leaf) {
  const Profile *profile = leaf->profile;
  const Nest *innermost = place(leaf, ~0U).loop;
  *estimator->assumptions->effort += profile->accesses.count;
  FOR_EACH (Work, work, profile->work) count_operations(estimator, leaf, work, innermost);
  FOR_EACH (Access, access, profile->accesses)
    if (!access.aliased) count_access(estimator, leaf, &access, innermost);
  if (profile->stage->reduction) count_reduction(estimator, leaf);
  if (profile->stage->scan && profile->stage->target->role == ROLE_CARRY) count_carry(estimator, leaf);
}

static Cost cost_of(const Machine *machine, Tally tally) {
  const double room = machine->registers - SPARE_REGISTERS;
  const double spilled = tally.carried > room ? tally.updates * (1 - room / tally.carried) : 0;
  const double reloaded = fmin(fmax(tally.carried + tally.held - room, 0), tally.held);
  const double loads = (tally.loads + reloaded + spilled) / machine->load_width, stores = tally.stores + spilled;
  const double slots =
      (tally.slots + LOOP_SLOTS + (machine->single_issue ? loads + stores : 2 * spilled)) / machine->issue_width;
  const double crowding = 1 + fmin(fmax(tally.streams / FOLLOWED_STREAMS - 1, 0), 1) / 4;
  const double traffic = tally.traffic * crowding, busiest = fmax(fmax(slots, traffic), fmax(loads, stores));
  // Nothing overlaps perfectly, so the idler units still count a little, and so does a chain that is nearly as long.
  const double issue = busiest + (slots + loads + stores + traffic - busiest) / 8 + tally.inner;
  const double chain = tally.latency;
  Cost cost = {.cycles = sqrt(sqrt(issue * issue * issue * issue + chain * chain * chain * chain))};

  Limit limit = busiest == traffic ? LIMIT_TRAFFIC : busiest == slots ? LIMIT_ARITHMETIC : LIMIT_ACCESSES;
  if (limit != LIMIT_TRAFFIC && tally.scattered > busiest / 2) limit = LIMIT_SCATTERED;
  for (int at = 0; at < LIMIT_COUNT; at++) cost.by_limit[at] = tally.by_limit[at];
  cost.by_limit[chain > issue ? LIMIT_LATENCY : limit] += cost.cycles - tally.inner;
  // Far traffic overlaps with work, but not with that of the inner loops.
  cost.far = tally.far + tally.inner_far;
  const double with_far = sqrt(cost.cycles * cost.cycles + cost.far * cost.far - tally.inner_far * tally.inner_far);
  cost.by_limit[LIMIT_TRAFFIC] += with_far - cost.cycles;
  cost.cycles = with_far;
  return cost;
}

static void count_nest(Estimator *estimator, const Nest *nest, Tally *outer);

// For a loop whose length only the call knows: a test for each body, the last register's mask, and a sum's runs.
static int count_entry_slots(const Nest *loop) {
  return LOOP_SLOTS * (1 + (loop->copies > 1) + 2 * (loop->lanes > 1) + 3 * (loop->lanes > 1 && loop->sequential));
}

// `passes` counts the runs of all the loop's bodies.
static void count_body(Estimator *estimator, const Nest *loop, Tally *outer, double runs, double passes) {
  Tally *tally = tally_of(estimator, loop);
  *tally = (Tally){.runs = outer->runs * passes};
  FOR_EACH (const Nest *, child, loop->children) count_nest(estimator, child, tally);
  const Cost each = cost_of(estimator->machine, *tally);
  outer->inner += runs * each.cycles;
  outer->inner_far += runs * each.far;
  // The C compiler works out a step's addresses before the scan, which a single step does not repay.
  if (loop->scan) outer->slots += tally->loads + tally->stores;
  for (int at = 0; at < LIMIT_COUNT; at++) outer->by_limit[at] += runs * each.by_limit[at];
}

// Where what is left over is much of a loop, each body is costed with its own copies.
static void count_bodies(Estimator *estimator, Nest *loop, Tally *outer) {
  enum { MOST_WHOLE_STEPS = 2 };
  const Bodies bodies = list_bodies(estimator->assumptions, loop);
  if (bodies.count < 2 || bodies.items[0].runs > MOST_WHOLE_STEPS || loop->copies == 1 ||
      estimator->split_loops == MOST_SPLIT_LOOPS) {
    const double runs = iteration_count(estimator->assumptions, loop);
    count_body(estimator, loop, outer, runs, runs);
    return;
  }
  double passes = 0;
  FOR_EACH (Body, body, bodies) passes += body.runs;
  const double versions = estimator->versions;
  estimator->split_loops++;
  FOR_EACH (Body, body, bodies) {
    loop->copies = body.copies;
    count_body(estimator, loop, outer, body.runs, passes);
    estimator->versions = 0;
  }
  estimator->split_loops--;
  estimator->versions = versions;
  loop->copies = bodies.items[0].copies;
}

static void count_nest(Estimator *estimator, const Nest *nest, Tally *outer) {
  if (nest->kind == NEST_STAGE) {
    count_stage(estimator, nest);
    return;
  }
  const Residence residence = estimator->residence;
  estimator->residence = enter_loop(estimator->assumptions, estimator->homes, nest, outer->runs, residence);
  const double versions = estimator->versions;
  const Expr *extent = nest->index->extent;
  const bool divides = is_constant(extent) ? integer_of(extent) % step_of(nest) == 0 : step_of(nest) == 1;
  if (!nest->unrolled && !divides && (nest->copies > 1 || !masks_wide_steps(estimator->machine, nest)))
    estimator->versions *=
        1 + (estimator->assumptions->sizes && pairs_rest(estimator->machine, nest) ? 3.0 : 1) / nest->copies;
  if (!is_constant(extent) && knows_memory(estimator->assumptions)) outer->slots += count_entry_slots(nest);
  if (nest->unrolled)
    FOR_EACH (const Nest *, child, nest->children) count_nest(estimator, child, outer);
  else
    count_bodies(estimator, (Nest *)nest, outer);
  estimator->versions = versions;
  estimator->residence = residence;
}

Cost estimate(const Assumptions *assumptions, const Homes *homes, const Nest *root) {
  Estimator estimator = {
      .assumptions = assumptions, .machine = assumptions->machine, .homes = homes, .root = root, .versions = 1};
  estimator.tallies[0].runs = 1;
  if (knows_memory(assumptions) && !root->parent)
    estimator.residence = enter_loop(assumptions, homes, NULL, 1, (Residence){.outgrown = CACHE_LEVELS});
  count_nest(&estimator, root, estimator.tallies);
  Cost cost = cost_of(estimator.machine, estimator.tallies[0]);
  cost.instructions = estimator.instructions;
  return cost;
}
