#include "gen/map/cpu_access.h"

#include "gen/ir/packing.h"
#include "gen/ir/words.h"

#include <math.h>

enum { FAILED_FORWARDING = 4 }; // in latencies

Placement place(const Nest *leaf, AxisSet axes) {
  Placement placement = {.copies = 1, .lanes = 1};
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    const AxisSet bit = axes & axis_bit(leaf->profile->stage, loop->index);
    if (!bit) continue;
    placement.copies *= loop->copies;
    if (!placement.loop && !loop->unrolled) placement.loop = loop;
    if (leaf->profile->serial & bit) placement.copies *= loop->lanes;
    if (loop->lanes == 1 || leaf->profile->serial & bit) continue;
    placement.lanes = loop->lanes;
    placement.lane_axis = bit;
  }
  return placement;
}

static bool lanes_are_adjacent(const Home *home, const Access *access, const Nest *leaf, Placement at) {
  if (home->kind == HOME_PARAMETER || home->innermost == home->tensor->rank - 1)
    return access->contiguous & at.lane_axis;
  return axis_bit(leaf->profile->stage, bare_index(access->subscripts[home->innermost])) == at.lane_axis;
}

// The constant that a subscript adds last.
static int64_t last_term(const Expr *subscript) {
  if (is_constant(subscript)) return integer_of(subscript);
  const Op op = op_of(subscript);
  for (int at = 1; (op == OP_ADD && at >= 0) || (op == OP_SUBTRACT && at == 1); at--)
    if (is_constant(subscript->operands[at]))
      return (op == OP_ADD ? 1 : -1) * (integer_of(subscript->operands[at]) % INT16_MAX);
  return 0;
}

// The length of the access's row, if it and its neighbours take all of that at once; otherwise 0.
static int count_row(const Home *home, Use use) {
  const int last = home->tensor->rank - 1;
  const int length = use.access->stride ? use.access->stride : (int)integer_of(home->tensor->dimensions[last]);
  const Indices parts = use.access->subscripts[last]->free;
  const bool takes_all = !use.access->stride && is_read_in_rows(home->tensor);
  FOR_EACH (const Index *, part, parts) {
    const Nest *loop = enclosing_loop(use.leaf, part);
    if (loop && loop->lanes == 1) return loop->unrolled && (takes_all || loop->copies >= length) ? length : 0;
  }
  if (takes_all && is_constant(use.access->subscripts[last])) return length;
  uint32_t taken = 0;
  for (int at = 0; at < home->uses.count && at < 4 * LARGEST_GROUP; at++) {
    const Access *other = home->uses.items[at].access;
    if (other->subscripts[last]->free.count == parts.count && other->writes == use.access->writes &&
        same_subscripts(other->subscripts, use.access->subscripts, last))
      taken |= 1U << (last_term(other->subscripts[last]) % length + length) % length;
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
  return least_of(likely_length(assumptions, loop->index) / loop->lanes, 1);
}

// What a register costs whose lanes are not adjacent, in whole accesses.
static int count_pieces(const Assumptions *assumptions, const Home *home, Use use, Placement at) {
  const Machine *machine = assumptions->machine;
  if (!machine->has_fixed_lanes && !use.access->writes &&
      is_table_read(home->tensor, use.access->subscripts, at.lanes) && !(use.access->outer_axes & at.lane_axis))
    return 1;
  const int row = use.access->grouped & at.lane_axis && !machine->has_fixed_lanes ? count_row(home, use) : 0;
  if (row && row <= MOST_INTERLEAVED && ckgen_dtype(home->tensor->dtype)->bytes == 1) return 1;
  if (row % 2) return row;
  if (use.access->reversed & at.lane_axis && !machine->has_fixed_lanes && filled_part(assumptions, use.leaf) >= 1)
    return 2;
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
  return home->kind == HOME_STACK && !access->writes && at.lanes > 1 &&
         (double)home->elements <= at.lanes * at.copies && place(writer.leaf, writer.access->axes).lanes == 1;
}

// Stores, narrow elements and places that come from data all take longer than a load at a stride.
static int gather_slots(const Machine *machine, const Access *access) {
  bool is_slow = access->writes || ckgen_dtype(access->tensor->dtype)->bytes < 4;
  for (int at = 0; at < access->tensor->rank; at++) is_slow |= access->subscripts[at]->reads;
  return is_slow ? machine->scatter_slots : machine->gather_slots;
}

// What the last register holds of a row of constant length, if that does not fill it; otherwise 0.
static int64_t ragged_row(const Home *home, Use use, Placement at) {
  const Expr *extent = at.lanes > 1 ? lane_loop(use.leaf)->index->extent : NULL;
  const bool is_padded = home->padding > 1 || (home->tensor->rank && home->tiles[home->innermost]);
  return extent && is_constant(extent) && !is_padded ? integer_of(extent) % at.lanes : 0;
}

// Such rows begin within a line, and a register that spans two takes two turns.
static double count_crossings(const Machine *machine, const Home *home, Use use, Placement at) {
  const int64_t bytes = ckgen_dtype(home->tensor->dtype)->bytes, rest = ragged_row(home, use, at);
  if (!machine->line_bytes || !use.access->outer_axes || !rest) return 0;
  return (double)((at.lanes - (rest & -rest)) * bytes) / machine->line_bytes / (use.access->writes ? 2 : 1);
}

// Nothing is forwarded from a masked store, so the first reader of such rows waits for them to reach the cache.
static bool follows_masked_stores(const Home *home, Use use) {
  const Use writer = home->uses.items[0];
  return home->kind == HOME_STACK && home->uses.count > 1 && home->uses.items[1].leaf == use.leaf &&
         home->uses.items[1].access->subscripts == use.access->subscripts &&
         ragged_row(home, writer, place(writer.leaf, writer.access->axes));
}

// How many scalars one load brings, if the lanes' products can take them from its register.
static int count_neighbours(const Machine *machine, const Home *home, Use use, Placement at) {
  const Nest *lanes = machine->multiplies_by_lane && at.lanes == 1 && !use.access->writes ? lane_loop(use.leaf) : NULL;
  if (!lanes || ckgen_dtype(home->tensor->dtype)->bytes * lanes->lanes != machine->register_bytes) return 1;
  for (const Nest *loop = use.leaf->parent; loop; loop = loop->parent) {
    at.lane_axis = axis_bit(use.leaf->profile->stage, loop->index);
    if (loop->copies % lanes->lanes == 0 && at.lane_axis && lanes_are_adjacent(home, use.access, use.leaf, at))
      return lanes->lanes;
  }
  return 1;
}

bool takes_pairs(const Machine *machine, const Nest *leaf, Placement at) {
  return machine->has_short_lanes && leaf->profile->has_shorts && at.lanes > 1 && lane_loop(leaf)->copies > 1;
}

// A chunk takes a load for each row, and most of those a blend. Two rounds of shuffles then turn four registers.
static Price price_words(const Machine *machine, Use use, Placement at) {
  const Access *access = use.access;
  enum { TURNING_SLOTS = 8 };
  if (at.lanes == 1 && machine->multiplies_by_lane && lane_loop(use.leaf))
    return (Price){.moves = at.copies / CHUNK_WORDS, .factors = at.copies};
  if (at.lanes == 1) return (Price){.moves = at.copies};
  // A tile that takes little of a strip's width fetches each line again and again.
  const double passes = STRIP_ROWS / (double)step_of(lane_loop(use.leaf));
  if (access->tensor->packing.outer) return (Price){.moves = at.copies * (passes > 2 ? passes : 1)};
  const bool is_chunk = place_in_chunk(access->word) >= 0 && access->outer_axes & at.lane_axis;
  return (Price){.moves = at.copies * at.lanes,
                 .slots = at.copies * (is_chunk ? at.lanes - CHUNK_WORDS + TURNING_SLOTS : 2 * at.lanes),
                 .held = is_chunk ? at.copies * CHUNK_WORDS : 0};
}

Price price_access(const Assumptions *assumptions, const Home *home, Use use, Placement at) {
  const Machine *machine = assumptions->machine;
  if (use.access->word || (use.leaf->profile->has_words && home->tensor->packing.outer))
    return price_words(machine, use, at);
  Price price = {.moves = at.copies,
                 .is_scattered = at.lanes > 1 && !lanes_are_adjacent(home, use.access, use.leaf, at)};
  if (price.is_scattered) {
    const int pieces = count_pieces(assumptions, home, use, at);
    const bool is_square = is_transposed(machine, home, use);
    price.is_gather = pieces == at.lanes && !is_square;
    price.moves *= pieces;
    // A square waits in registers, and its shuffles have fewer units than sums do.
    price.slots = price.moves * (1 + (is_square ? 0.5 : price.is_gather ? gather_slots(machine, use.access) : 0));
    price.held = is_square ? at.copies : 0;
  }
  const int neighbours = count_neighbours(machine, home, use, at);
  if (neighbours > 1) price.factors = price.moves /= neighbours;
  const double crossings = price.is_scattered ? 0 : price.moves * count_crossings(machine, home, use, at);
  price.moves += crossings;
  price.slots += crossings;
  if (follows_masked_stores(home, use)) price.first_wait = FAILED_FORWARDING * machine->latency;
  if (waits_for_stores(home, use.access, at)) price.wait = FAILED_FORWARDING * machine->latency;
  // A register that is nearly empty spans lines that it does not need, and is never forwarded from a store.
  if (at.lanes > 1 && knows_memory(assumptions) && filled_part(assumptions, use.leaf) <= 0.25) price.slots += at.copies;
  // A narrow element is widened, and then spread if the lanes share it.
  if (!price.is_scattered && takes_pairs(machine, use.leaf, at)) {
    price.moves /= 2;
    price.slots += ckgen_dtype(home->tensor->dtype)->bytes < 2 ? price.moves : 0;
  } else if (ckgen_dtype(home->tensor->dtype)->bytes < 4 && lane_loop(use.leaf) && !machine->single_issue)
    price.slots += at.copies * (1 + (at.lanes == 1));
  return price;
}
