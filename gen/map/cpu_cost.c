// Estimates the cycles of a tree of loops. An iteration takes the largest of its issue slots, its loads, its stores,
// its traffic to outer caches and the latency that it passes to the next, and then the time of its inner loops. The
// figures only rank schedules.
#include "gen/map/cpu_access.h"
#include "gen/map/cpu_memory.h"

#include <math.h>

enum {
  MAX_DEPTH = MAX_AXES + 3,
  MOST_SPLIT_LOOPS = 2,
  WORDS_FOR_AN_INSTRUCTION = 2,
  LOOP_SLOTS = 2,           // for the counter, the addresses and the branch
  MISPREDICTED_CYCLES = 12, // to leave a loop whose length comes from data, for each step along a row
  SPARE_REGISTERS = 3,      // for the values between operations
  LANE_REDUCTION_STEPS = 5, // dependent operations in a sum across lanes
};

// How much longer a polynomial takes when no other runs beside it.
static const double LONE_CHAIN = 1.2;

// One iteration of a rolled loop, without its inner rolled loops.
typedef struct {
  double slots, loads, stores, traffic, latency, inner;
  double far, inner_far;        // cycles of traffic from beyond the second cache
  double runs;                  // in the whole call
  double carried;               // registers that it updates
  double multiplied;            // registers that each lane of a factor meets
  double updates;               // of those
  double streams;               // separate places that its traffic comes from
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
  double spared = at.lanes == 1 && !estimator->machine->single_issue ? work.integer_slots / 2.0 : 0;
  // Words have to go into lanes and back.
  if (leaf->profile->has_words && !lane_loop(leaf)) spared = -2.0 * work.integer_slots;
  const double others = (work.slots - spared + one_by_one * at.lanes) * (leaf->profile->long_chain ? waiting : 1);
  tally_of(estimator, at.loop)->slots +=
      at.copies * (functions + others) / (takes_pairs(estimator->machine, leaf, at) ? 2 : 1);
  if (at.loop != innermost && work.axes) tally_of(estimator, innermost)->held += at.copies;
  estimator->instructions += estimator->versions * at.copies * (work.slots + 4 * (work.functions + work.library_calls));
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
  const Use use = {leaf, access};
  const Price price = price_access(estimator->assumptions, home, use, at);
  const Traffic traffic =
      knows_memory(estimator->assumptions)
          ? count_traffic(estimator->assumptions, home, use, estimator->residence, price.is_gather, tally->runs)
          : guess_traffic(estimator->assumptions, estimator->root, home, use, at);
  *(access->writes ? &tally->stores : &tally->loads) += access->count * price.moves;
  tally->slots += access->count * price.slots;
  tally->held += price.held;
  tally->carried += price.factors;
  if (price.factors > 0) tally->multiplied = lane_loop(leaf)->copies;
  if (price.is_scattered) tally->scattered += access->count * price.moves;
  tally->traffic += traffic.near;
  tally->far += traffic.far;
  tally->inner += traffic.stalls + price.wait;
  tally->by_limit[LIMIT_TRAFFIC] += traffic.stalls;
  if (price.first_wait > 0) {
    const Nest *scope = home->scope;
    while (scope && scope->unrolled) scope = scope->parent;
    tally_of(estimator, scope)->inner += price.first_wait;
  }
  if (traffic.near > 0) tally->streams += count_streams(estimator->assumptions, estimator->root, home, use);
  if (at.loop != innermost) inside->held += at.copies;
  estimator->instructions += estimator->versions * access->count * at.copies * (price.is_scattered ? 3 : 1);
}

// Each term of a sum of blocks is an integer sum with a register of its own. If even those are too many, each product
// goes through the stack.
static void count_block_sums(const Machine *machine, const Nest *leaf, Tally *tally, double copies) {
  const double room = machine->registers - SPARE_REGISTERS - place(leaf, leaf->profile->word_rows).copies;
  // Without loads inside its instructions, a machine has no registers to spare for the results either.
  const double needed = copies * (machine->has_byte_dots && !machine->multiplies_by_lane ? 1 : 2);
  tally->carried += copies;
  FOR_EACH (Access, access, leaf->profile->accesses) {
    if (!access.word) continue;
    tally->stores += access.count * most_of(needed - room, 0);
    // Two rows of activations halve their products, and then their sums must be unzipped.
    const Placement at = place(leaf, access.axes);
    if (machine->has_byte_matrices && lane_loop(leaf) && at.lanes == 1 && (int)at.copies % 2 == 0)
      tally->slots -= copies * (access.count / 2.0 - 1);
    // Packed weights must be zipped for that, which those of a panel are.
    if (machine->has_byte_matrices && access.tensor->packing.outer && copies > at.copies)
      tally->slots += access.count * at.copies;
  }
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
    tally->latency = most_of(tally->latency, machine->latency * terms.copies / accumulators);
    tally->carried += results.copies * accumulators;
    tally->updates += all.copies;
    if (leaf->profile->has_words) count_block_sums(machine, leaf, tally, all.copies);
  } else if (results.copies > machine->registers && !machine->single_issue) {
    // Unrolled terms are taken for all the results in turn, so those wait on the stack.
    const double spilled = all.copies * (1 - (double)(machine->registers - SPARE_REGISTERS) / results.copies);
    tally_of(estimator, all.loop)->loads += spilled;
    tally_of(estimator, all.loop)->stores += spilled;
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
  tally->latency = follows ? tally->latency + latency : most_of(tally->latency, latency);
}

static void count_stage(Estimator *estimator, const Nest *leaf) {
  const Profile *profile = leaf->profile;
  const Nest *innermost = place(leaf, ~0U).loop;
  const double versions = estimator->versions;
  // A block that is written out stands for loops, and a tile of such blocks is all of a kernel's time.
  if (profile->has_words) estimator->versions /= WORDS_FOR_AN_INSTRUCTION;
  *estimator->assumptions->effort += profile->accesses.count;
  FOR_EACH (Work, work, profile->work) count_operations(estimator, leaf, work, innermost);
  FOR_EACH (Access, access, profile->accesses)
    if (!access.aliased) count_access(estimator, leaf, &access, innermost);
  tally_of(estimator, innermost)->slots += profile->stage->target->zipped_parts * place(leaf, ~0U).copies;
  if (profile->stage->reduction) count_reduction(estimator, leaf);
  if (profile->stage->scan && profile->stage->target->role == ROLE_CARRY) count_carry(estimator, leaf);
  estimator->versions = versions;
}

static double count_reloads(const Machine *machine, Tally tally) {
  return least_of(most_of(tally.carried + tally.held - (machine->registers - SPARE_REGISTERS), 0), tally.held);
}

static Cost cost_of(const Machine *machine, Tally tally) {
  const double room = machine->registers - SPARE_REGISTERS - tally.multiplied;
  const double spilled = tally.carried > room ? tally.updates * (1 - room / tally.carried) : 0;
  const double reloaded = count_reloads(machine, tally);
  const double loads = (tally.loads + reloaded + spilled) / machine->load_width, stores = tally.stores + spilled;
  const double accesses =
      machine->single_issue ? loads + stores : 2 * spilled + machine->access_slots * (tally.loads + reloaded + stores);
  const double slots = (tally.slots + most_of(LOOP_SLOTS, machine->issue_width) + accesses) / machine->issue_width;
  const double crowding = 1 + least_of(most_of(tally.streams / FOLLOWED_STREAMS - 1, 0), 1) / 4;
  const double traffic = tally.traffic * crowding, busiest = most_of(most_of(slots, traffic), most_of(loads, stores));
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
  outer->stores += count_reloads(estimator->machine, *tally); // which wait on the stack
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
  if (!nest->unrolled && !divides && !backs_up(nest) &&
      (nest->copies > 1 || !masks_wide_steps(estimator->machine, nest)))
    estimator->versions *=
        1 + (estimator->assumptions->sizes && pairs_rest(estimator->machine, nest) ? 3.0 : 1) / nest->copies;
  if (!is_constant(extent) && knows_memory(estimator->assumptions)) outer->slots += count_entry_slots(nest);
  if (extent->reads && !nest->index->whole && !nest->index->origin.parts[0] && nest->parent &&
      !has_index(extent->free, nest->parent->index))
    outer->inner += MISPREDICTED_CYCLES;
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
