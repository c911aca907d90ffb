// Hill climbing on the copies of loops.
#include "gen/map/cpu_tune.h"

#include "gen/map/cpu_memory.h"

#include <math.h>

enum {
  UNROLL = 0, // in place of a number of copies
  MAX_UNROLLED = 16,
  MAX_LANE_COPIES = 4,
  USUAL_STEP_BYTES = 128,
  MAX_ROW_COPIES = 6,
  MAX_ROWS_BY_LANE = 8,
  WIDE_TILE = 16, // for a sum down the columns of a matrix, so that each visit to a page takes a good part of it
  MAX_INSTRUCTIONS = 1500,
  MAX_PAIRED_MOVES = 6,
  MOST_LOOPS_APART = 32, // of more, only those over one index move, and together
  ROUNDS = 3,
  FEWEST_SEEDED_TILES = 3,
  FEWEST_LONG_STEPS = 64,
  ALLOCATION_CYCLES = 200,
  FEWEST_SHARED_CYCLES = 1000,
};

// That the rounds from each on can bring, as a rule.
static const double MOST_GAIN[ROUNDS] = {8, 1.6, 1.3};

static const int OPTIONS[] = {1, 2, 4, 6, 8, WIDE_TILE, UNROLL};

// Any phase costs a barrier and an allocation, which only a small call notices.
static const double SHARE_OF_A_PHASE = 0.05;
static const double SHARE_OF_MORE_TASKS = 0.17; // as a power
static const double ONE_TASK = 1.4;             // since other threads then have nothing to do
static const double SELDOM = 0.02;
static const double WORTH_MORE_TEXT = 0.97;

static int missing_task_loops(const Machine *machine, const Nest *root) {
  if (root->kind != NEST_LOOP || root->sequential) return 2;
  const Nest *next = root->children.items[0];
  return !is_innermost(root) && (root->children.count > 1 || next->kind != NEST_LOOP || next->sequential ||
                                 (machine->workers && root->lanes == 1 && ends_task_loops(machine, root)));
}

// The first axis is often a batch of one, so threads need the second too. Workers may be so many that a call lacks the
// tasks for all, and copies of the loops that give tasks leave fewer.
static double scarcity(const Machine *machine, const Nest *loop) {
  const double share = machine->task_loop_cost;
  const int missing = missing_task_loops(machine, loop);
  double copies = 1;
  for (; machine->workers && loop->kind == NEST_LOOP && !loop->sequential; loop = loop->children.items[0]) {
    if (!is_innermost(loop)) copies *= loop->copies;
    if (ends_task_loops(machine, loop)) break;
  }
  return (1 + share * missing * (machine->workers ? missing : 1)) * pow(copies, SHARE_OF_MORE_TASKS);
}

static bool is_long_call(const Assumptions *assumptions) {
  return assumptions->sizes && assumptions->scan_steps >= FEWEST_LONG_STEPS;
}

// Whether nothing gives tasks but sizes that the class of calls knows to be small.
static bool lacks_tasks(const Assumptions *assumptions, const Nest *root) {
  if (!is_long_call(assumptions)) return false;
  for (const Nest *loop = root; loop->kind == NEST_LOOP && !loop->sequential && !loop->unrolled;
       loop = loop->children.items[0]) {
    // Blocks whose length is not told shrink until each share has one.
    const Index *index = loop->index;
    if (index->counts_shares || (index->origin.divisor > 1 && !index->origin.length) ||
        iteration_count(assumptions, loop) > 2)
      return false;
    if (ends_task_loops(assumptions->machine, loop)) break;
  }
  return true;
}

static bool is_rare(const Nest *nest) {
  while (nest->children.count == 1) nest = nest->children.items[0];
  return nest->profile && nest->profile->stage->is_rare;
}

// The loop over the columns of the product that reads a panel; or NULL.
static Nest *columns_of(const Home *home) {
  Nest *columns = home->tensor->in_strips && home->scope ? (Nest *)lane_loop(LAST(home->uses).leaf) : NULL;
  return columns && columns->parent ? columns : NULL;
}

// Products that share a loop over rows, or over tiles of pairs, all need their tiles of registers, and so more text.
static int count_shared_tiles(const Candidate *candidate) {
  const Nest *columns = NULL;
  int in_rows = 1, in_tiles = 1;
  FOR_EACH (const Home *, home, candidate->homes.list) {
    const Nest *own = columns_of(home);
    if (own && columns && own != columns && own->parent == columns->parent) in_rows = 2;
    if (own && columns && own->parent != columns->parent && own->parent->parent == columns->parent->parent) in_tiles++;
    if (own) columns = own;
  }
  return in_tiles >= FEWEST_SEEDED_TILES ? in_tiles : in_rows;
}

static Cost total_cost(const Assumptions *assumptions, const Candidate *candidate) {
  Cost total = {0};
  place_homes(assumptions->machine, &candidate->homes);
  FOR_EACH (const Nest *, root, candidate->roots) {
    const Cost cost = estimate(assumptions, &candidate->homes, root);
    total.cycles += cost.cycles * (is_rare(root) ? SELDOM : 1) * scarcity(assumptions->machine, root) *
                    (lacks_tasks(assumptions, root) ? ONE_TASK : 1);
    total.instructions += cost.instructions;
    for (int at = 0; at < LIMIT_COUNT; at++) total.by_limit[at] += cost.by_limit[at];
  }
  const int roots = candidate->roots.count;
  bool allocates = false;
  FOR_EACH (const Home *, home, candidate->homes.list)
    allocates |= home->kind == HOME_SHARE || home->kind == HOME_WORKSPACE;
  if (allocates && assumptions->sizes)
    total.cycles += ALLOCATION_CYCLES + count_page_cycles(assumptions, &candidate->homes);
  // Text that only a class of long calls runs is repaid sooner than text that every call must bring in.
  total.instructions /= count_shared_tiles(candidate);
  const double budget = assumptions->text_budget * (is_long_call(assumptions) ? 4 : 1);
  total.cycles *=
      1 + total.instructions / budget + SHARE_OF_A_PHASE * roots + assumptions->machine->phase_cost * (roots - 1);
  return total;
}

double score(const Assumptions *assumptions, const Candidate *candidate) {
  return total_cost(assumptions, candidate).cycles;
}

bool leaves_threads_idle(const Assumptions *assumptions, const Candidate *candidate) {
  double idle = 0, all = 0;
  place_homes(assumptions->machine, &candidate->homes);
  FOR_EACH (const Nest *, root, candidate->roots) {
    const double cycles = estimate(assumptions, &candidate->homes, root).cycles;
    all += cycles;
    idle += lacks_tasks(assumptions, root) ? cycles : 0;
  }
  return idle > fmax(all / 8, FEWEST_SHARED_CYCLES);
}

double count_instructions(const Assumptions *assumptions, const Candidate *candidate) {
  return total_cost(assumptions, candidate).instructions;
}

Limit greatest_limit(const Assumptions *assumptions, const Candidate *candidate) {
  const Cost cost = total_cost(assumptions, candidate);
  Limit greatest = 0;
  for (Limit limit = 0; limit < LIMIT_COUNT; limit++)
    if (cost.by_limit[limit] > cost.by_limit[greatest]) greatest = limit;
  return greatest;
}

static int copies_of(const Nest *loop) { return loop->unrolled ? UNROLL : loop->copies; }

static bool crosses_rows(const Nest *leaf) {
  FOR_EACH (Access, access, leaf->profile->accesses)
    if (access.outer_axes & axis_bit(leaf->profile->stage, leaf->parent->index)) return true;
  return false;
}

static bool sums_columns(const Nest *loop) {
  const Nest *inner = loop->children.items[0];
  return loop->lanes > 1 && !loop->parent && inner->kind == NEST_LOOP && inner->sequential && is_innermost(inner) &&
         inner->children.count == 1 && !has_functions(inner->children.items[0]) &&
         crosses_rows(inner->children.items[0]);
}

static bool holds_scan(const Nest *nest) {
  FOR_EACH (const Nest *, child, nest->children)
    if (child->scan || holds_scan(child)) return true;
  return false;
}

// The first of several axes around a scan counts sequences, and there is often only one.
static bool counts_sequences(const Nest *loop) {
  return !loop->parent && loop->lanes == 1 && loop->children.items[0]->kind == NEST_LOOP && holds_scan(loop);
}

// A panel is a small part of the work of a typical call, but most of one with few rows. So it is always turned in
// registers, where that takes these copies.
static int packing_copies(const Machine *machine, const Nest *loop) {
  const Nest *leaf = loop->children.items[0];
  return leaf->kind == NEST_STAGE && leaf->profile->stage->target->in_strips ? transposing_copies(machine, loop) : 0;
}

// The outermost loops with loops inside are where the tasks come from, even past one that runs once.
static bool gives_tasks(const Nest *loop) {
  if (loop->sequential || is_innermost(loop)) return false;
  const Nest *outer = loop->parent;
  return !outer || (outer->children.count == 1 && is_integer_constant(outer->index->extent, 1) && gives_tasks(outer));
}

// Short registers need more rows to make as much of each that is loaded, and can afford them if lanes serve as factors.
static int most_rows(const Machine *machine) { return machine->multiplies_by_lane ? MAX_ROWS_BY_LANE : MAX_ROW_COPIES; }

// Along a row, they also need more to pay for the loop.
static int most_registers(const Machine *machine, const Nest *loop) {
  return is_innermost(loop) ? (int)greater(MAX_LANE_COPIES, USUAL_STEP_BYTES / machine->register_bytes)
                            : MAX_LANE_COPIES;
}

// False, with nothing changed, if the loop cannot have that many.
static bool set_copies(const Machine *machine, Nest *loop, int copies) {
  const Expr *extent = loop->index->extent;
  const int64_t registers = is_constant(extent) ? divide_up(integer_of(extent), loop->lanes) : INT64_MAX;
  const bool is_pinned_loop = loop->pinned && (machine->workers || !allows_copies(loop));
  if (loop->copies > 1 && loop->copies == packing_copies(machine, loop)) return false;
  if (copies != 1 && registers > 1 && !loop->backing && holds_words(loop)) return false;
  if (copies == UNROLL) {
    if (gives_tasks(loop) && loop->lanes == 1) return false;
    if (registers < 1 || registers > (loop->pinned || gives_tasks(loop) ? 1 : MAX_UNROLLED)) return false;
  } else {
    if (registers == 1 || (copies > 1 && (is_pinned_loop || copies >= registers || counts_sequences(loop))))
      return false;
    const bool is_usual = copies <= (loop->lanes > 1 ? most_registers(machine, loop) : most_rows(machine));
    if (!is_usual && copies != transposing_copies(machine, loop) &&
        !(copies == WIDE_TILE && machine->fetches_ahead && sums_columns(loop)))
      return false;
  }
  loop->unrolled = copies == UNROLL;
  loop->copies = loop->unrolled ? (int)registers : copies;
  return true;
}

static void collect_loops(Arena *arena, Nests nests, Nests *loops) {
  FOR_EACH (Nest *, nest, nests) {
    if (nest->kind == NEST_LOOP) PUSH(arena, *loops, nest);
    collect_loops(arena, nest->children, loops);
  }
}

typedef struct {
  const Assumptions *assumptions;
  const Candidate *candidate;
  Nests loops;
  int *best_copies; // by loop
  Cost best;
  Arena *arena;
  Map judged; // by the copies of all loops
  int *copies;
} Climb;

// Whether that changed any of the loops.
static bool move(const Climb *climb, Nests loops, int copies) {
  bool changed = false;
  FOR_EACH (Nest *, loop, loops)
    changed |= copies_of(loop) != copies && set_copies(climb->assumptions->machine, loop, copies);
  return changed;
}

// Keeps the loops as they are if that is better, and otherwise goes back.
static bool judge(Climb *climb) {
  FOR_EACH (const Nest *, loop, climb->loops) climb->copies[loop_at] = copies_of(loop);
  void **judged = map_place(climb->arena, &climb->judged, climb->copies, (size_t)climb->loops.count * sizeof(int));
  const Cost cost = *judged ? climb->best : total_cost(climb->assumptions, climb->candidate);
  *judged = climb;
  const bool grows = cost.instructions > climb->best.instructions;
  const bool better = cost.cycles < climb->best.cycles * (grows ? WORTH_MORE_TEXT : 1) &&
                      (!grows || cost.instructions <= MAX_INSTRUCTIONS);
  if (better) climb->best = cost;
  FOR_EACH (Nest *, loop, climb->loops) {
    if (better) climb->best_copies[loop_at] = copies_of(loop);
    set_copies(climb->assumptions->machine, loop, climb->best_copies[loop_at]);
  }
  return better;
}

static bool try_singly(Climb *climb, Nests loops) {
  bool improved = false;
  for (int at = 0; at < COUNT_OF(OPTIONS); at++) improved |= move(climb, loops, OPTIONS[at]) && judge(climb);
  return improved;
}

static bool try_pair(Climb *climb, Nests first, Nests second) {
  bool improved = false;
  for (int at = 0; at < COUNT_OF(OPTIONS) * COUNT_OF(OPTIONS); at++) {
    if (!move(climb, first, OPTIONS[at / COUNT_OF(OPTIONS)])) continue;
    move(climb, second, OPTIONS[at % COUNT_OF(OPTIONS)]);
    improved |= judge(climb);
  }
  return improved;
}

// One product's row may be another's depth, so moves by index can leave both with poor tiles. Factors that come from
// lanes need a register's worth of the depth, which pays only with the right tile.
static void try_tiles_apart(Climb *climb) {
  const bool by_lane = climb->assumptions->machine->multiplies_by_lane;
  Nests depths = {0};
  FOR_EACH (Nest *, loop, climb->loops)
    if (is_innermost(loop) && !loop->unrolled && loop->lanes == 1 && loop->depth > 1 && loop->parent->lanes > 1 &&
        loop->children.items[0]->profile->stage->reduction)
      PUSH(climb->arena, depths, loop);
  for (int at = 0; at < depths.count && (depths.count > 1 || by_lane); at++) {
    Nest *columns = depths.items[at]->parent, *rows = columns->parent;
    for (int tile = 0; tile < COUNT_OF(OPTIONS) * COUNT_OF(OPTIONS); tile++) {
      move(climb, (Nests){&rows, 1, 0}, OPTIONS[tile / COUNT_OF(OPTIONS)]);
      move(climb, (Nests){&columns, 1, 0}, OPTIONS[tile % COUNT_OF(OPTIONS)]);
      move(climb, (Nests){&depths.items[at], 1, 0}, by_lane ? columns->lanes : 2);
      judge(climb);
    }
  }
}

// Among many products, no one move gains enough of the whole. So each starts with as large a tile as the registers
// hold.
static void seed_tiles(const Machine *machine, const Candidate *candidate) {
  FOR_EACH (const Home *, home, candidate->homes.list) {
    Nest *columns = columns_of(home);
    if (!columns || columns->parent->kind != NEST_LOOP || columns->parent->lanes > 1) continue;
    int copies = MAX_LANE_COPIES;
    while (copies > 1 && (most_rows(machine) + 1) * copies >= machine->registers) copies /= 2;
    if (!set_copies(machine, columns, copies)) set_copies(machine, columns, UNROLL);
    set_copies(machine, columns->parent, most_rows(machine));
  }
}

void tune(Arena *arena, const Assumptions *assumptions, const Candidate *candidate, Tuning tuning, double rival) {
  Climb climb = {.assumptions = assumptions, .candidate = candidate, .arena = arena};
  collect_loops(arena, candidate->roots, &climb.loops);
  FOR_EACH (Nest *, loop, climb.loops)
    if (is_constant(loop->index->extent) && integer_of(loop->index->extent) <= loop->lanes)
      set_copies(assumptions->machine, loop, UNROLL);
    else if (packing_copies(assumptions->machine, loop))
      set_copies(assumptions->machine, loop, packing_copies(assumptions->machine, loop));
  if (count_shared_tiles(candidate) >= FEWEST_SEEDED_TILES) seed_tiles(assumptions->machine, candidate);
  if (tuning == TUNE_LITTLE) return;

  // A value reaches registers only when all the loops over its index unroll, so those move together too.
  VECTOR(Nests) kinds = {0};
  climb.best_copies = NEW_ARRAY(arena, int, climb.loops.count);
  climb.copies = NEW_ARRAY(arena, int, climb.loops.count);
  FOR_EACH (Nest *, loop, climb.loops) {
    Nests alike = {0};
    FOR_EACH (Nest *, other, climb.loops)
      if (other->index == loop->index && other->lanes == loop->lanes) PUSH(arena, alike, other);
    if (alike.count && alike.items[0] == loop) PUSH(arena, kinds, alike);
    climb.best_copies[loop_at] = copies_of(loop);
  }
  climb.best = total_cost(assumptions, candidate);

  // The innermost indices shape the tiles.
  const bool is_large = climb.loops.count > MOST_LOOPS_APART;
  const int first_paired =
      tuning == TUNE_IN_PAIRS ? (int)greater(kinds.count - MAX_PAIRED_MOVES / (is_large ? 2 : 1), 0) : kinds.count;
  bool improved = true;
  for (int round = 0; round < ROUNDS && improved && climb.best.cycles < rival * MOST_GAIN[round]; round++) {
    improved = false;
    for (int at = first_paired; at < kinds.count && !round; at++)
      for (int other = at + 1; other < kinds.count; other++)
        improved |= try_pair(&climb, kinds.items[at], kinds.items[other]);
    if (tuning == TUNE_IN_PAIRS && !round && !is_large) try_tiles_apart(&climb);
    for (int at = kinds.count - 1; at >= 0; at--) {
      const Nests alike = kinds.items[at];
      improved |= try_singly(&climb, alike);
      for (int one = 0; one < alike.count && alike.count > 1 && !is_large; one++)
        improved |= try_singly(&climb, (Nests){&alike.items[one], 1, 0});
    }
  }
}
