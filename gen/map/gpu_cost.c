// Estimates the cycles of one launch. It takes about the largest of its issue slots, its passes through the nearest
// cache, its traffic beyond that, and the waiting that other blocks cannot hide. The figures only rank schedules.
#include "gen/map/gpu.h"

#include <math.h>

enum {
  SECTOR_BYTES = 32,
  LINE_BYTES = 128,
  BANKS = 32,
  LARGEST_TABLE = 256 << 10,
  BLOCK_CYCLES = 60,
  LAUNCH_CYCLES = 5000
};

enum {
  FIXED_REGISTERS = 24,
  TASK_SLOTS = 40,
  LOOP_SLOTS = 6,
  LIBRARY_SLOTS = 50,
  WORD_BYTES = 8,

  REMEMBERED_USES = 8
};

typedef struct {
  const Outlook *outlook;
  const Processor *processor;
  const Homes *homes;
  int task_loops, threads;
  CallShape shape;

  double slots, passes, waits; // of one warp
  double block_bytes, memory_bytes, shared_bytes;
  double held, passing; // registers
  double instructions;
  const Nest *waited_in; // the loop whose loads have been waited for, since threads last met
  bool has_waited, has_shared, has_tiles;
} Estimator;

// No NaN comes here, and the C library's would be calls.

// Repeats -------------------------------------------------------------------------------------------------------------

static double steps_of(const Estimator *estimator, const Nest *loop) {
  return loop->unrolled ? 1 : ceil(loop->lengths[estimator->shape] / (double)step_of(loop));
}

// How a thread repeats what depends on some axes.
typedef struct {
  double copies, trips;
  const Nest *loop; // the innermost rolled one that it is in, or NULL
} Repeats;

static Repeats repeats_of(const Estimator *estimator, const Nest *leaf, AxisSet axes) {
  Repeats repeats = {1, 1, NULL};
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    const bool depends = axes & axis_bit(leaf->profile->stage, loop->index);
    if (depends) repeats.copies *= loop->copies;
    if (loop->unrolled || loop->depth < estimator->task_loops) continue;
    if (depends && !repeats.loop) repeats.loop = loop;
    if (repeats.loop) repeats.trips *= steps_of(estimator, loop);
  }
  return repeats;
}

// Accesses ------------------------------------------------------------------------------------------------------------

// The elements between the addresses at two neighbouring values of an axis, roughly.
static double elements_along(const Home *home, const Access *access, const Index *axis, AxisSet bit) {
  enum { UNKNOWN_ROW = 1031, SCATTERED = 33 };
  double elements = 1;
  if (access->contiguous & bit) return 1;
  for (int at = home->tensor->rank - 1; at >= 0; at--) {
    const Expr *subscript = access->subscripts[at], *count = home->tensor->dimensions[at];
    if (has_index(subscript->free, axis))
      return elements * (subscript->reads ? SCATTERED : bare_index(subscript) ? 1 : 2);
    elements *= home->tiles[at]      ? (double)step_of(home->tiles[at])
                : is_constant(count) ? (double)integer_of(count)
                                     : UNKNOWN_ROW;
  }
  return 0;
}

// The bytes of one warp's access, as pieces of equal length. Some may fall in the same banks of shared memory.
typedef struct {
  double run, pieces, clashes;
} Footprint;

static Footprint find_footprint(const Home *home, const Nest *leaf, const Access *access, int width) {
  const double bytes = ckgen_dtype(home->tensor->dtype)->bytes;
  double run = bytes * width, pieces = 1, clashes = 1;
  for (int stride = 1; stride < WARP;) {
    const Nest *next = NULL;
    for (const Nest *loop = leaf->parent; loop; loop = loop->parent)
      if (loop->threads > 1 && loop->thread_stride >= stride && (!next || loop->thread_stride < next->thread_stride))
        next = loop;
    if (!next || next->thread_stride >= WARP) break;
    stride = next->thread_stride + 1;
    const double lanes = least_of(next->threads, (double)WARP / next->thread_stride);
    const double step =
        bytes * next->adjacent * elements_along(home, access, next->index, axis_bit(leaf->profile->stage, next->index));
    if (step <= most_of(run, SECTOR_BYTES)) {
      run += step * (lanes - 1);
    } else {
      pieces *= lanes;
      if (fmod(step, LINE_BYTES / 2.0) == 0) clashes *= lanes;
    }
  }
  return (Footprint){run, pieces, clashes};
}

// Those that it takes through the nearest cache, or through the banks of shared memory. Even a value that all threads
// share takes a pass for every 8 of its bytes.
static double count_passes(Footprint print, bool is_shared, double bytes) {
  if (is_shared) return most_of(most_of(ceil(print.pieces * print.run / LINE_BYTES), print.clashes), bytes / 8);
  return most_of(print.pieces * ceil(print.run / LINE_BYTES), bytes / 4) +
         print.pieces * ceil(print.run / SECTOR_BYTES) / 4;
}

// The bytes that an access touches.
typedef struct {
  double in_task, in_all;
  double live; // the share of its threads and copies that are within the extents
} Reach;

static Reach find_reach(const Estimator *estimator, const Nest *leaf, const Access *access) {
  const double bytes = ckgen_dtype(access->tensor->dtype)->bytes;
  Reach reach = {bytes, bytes, 1};
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    const AxisSet bit = access->axes & axis_bit(leaf->profile->stage, loop->index);
    if (!bit) continue;
    const double length = loop->lengths[estimator->shape], step = (double)step_of(loop),
                 least = access->contiguous & bit ? least_of(length, LINE_BYTES / bytes) : 1;
    reach.in_all *= most_of(length, least);
    reach.in_task *= most_of(loop->depth >= estimator->task_loops ? length : least_of(length, step), least);
    reach.live *= least_of(length / steps_of(estimator, loop) / step, 1);
  }
  return reach;
}

// Whether an earlier stage has left the same value in a register.
static bool is_loaded(const Estimator *estimator, const Home *home, const Access *access, const Nest *leaf,
                      Repeats repeats) {
  for (int at = 0; at < home->uses.count && at < REMEMBERED_USES && home->uses.items[at].leaf != leaf; at++) {
    const Use use = home->uses.items[at];
    if (home->tensor->role == ROLE_IN &&
        same_subscripts(use.access->subscripts, access->subscripts, home->tensor->rank) &&
        repeats_of(estimator, use.leaf, access->axes).loop == repeats.loop)
      return true;
  }
  return false;
}

// Of a large tensor, the outer cache holds only some for a second use, and so it is with a block's workspace.
static void count_traffic(Estimator *estimator, const Home *home, const Access *access, Reach reach) {
  const bool is_tensor = home->kind == HOME_PARAMETER || home->kind == HOME_WORKSPACE;
  const double bytes = reach.in_all;
  estimator->block_bytes += reach.in_task;
  if (is_tensor && (home->uses.items[0].access == access || access->writes))
    estimator->memory_bytes += bytes;
  else if (bytes > estimator->outlook->assumptions.machine->caches[1].bytes)
    estimator->memory_bytes += bytes / (is_tensor ? 2 : 8);
}

// A loop waits once for all its loads. A small table is in the nearest cache.
static void count_wait(Estimator *estimator, const Home *home, const Nest *leaf, const Access *access, Repeats repeats,
                       Reach reach) {
  if (access->writes || leaf->profile->stage->manner == MANNER_AHEAD) return;
  const bool is_near =
      home->kind == HOME_STACK || reach.in_all < estimator->outlook->assumptions.machine->caches[0].bytes;
  if (is_near) estimator->waits += repeats.trips * estimator->processor->cache_latency / leaf->profile->accesses.count;
  if (is_near || (estimator->has_waited && estimator->waited_in == repeats.loop)) return;
  estimator->waits += repeats.trips * estimator->processor->memory_latency;
  estimator->has_waited = true;
  estimator->waited_in = repeats.loop;
}

// The nearest cache does not keep a stream from one request to the next, nor join the parts of a sector that are
// stored.
static void count_waste(Estimator *estimator, const Access *access, Reach reach, double requested) {
  const double waste = most_of(requested * reach.live - reach.in_task, 0);
  if (!access->writes && reach.in_all <= LARGEST_TABLE) return;
  estimator->memory_bytes += (access->writes ? 2 : 0.5) * waste / reach.in_task * reach.in_all;
  estimator->block_bytes += 2 * waste;
}

// The most groups in one bank, among those that a warp reads from a tile.
static int count_clashes(const Tile *tile) {
  const int banks = LINE_BYTES / tile->width / tile->element_bytes;
  int depths[BANKS] = {0}, deepest = 0;
  for (int lane = 0; lane < WARP; lane++) {
    int64_t offset = 0;
    int first = 0; // of the lanes that read the same
    for (int at = 0; at < tile->rank; at++) {
      const Nest *loop = tile->loops[at];
      const int digit = lane / loop->thread_stride % loop->threads;
      offset = offset * (at == tile->rank - 1 ? tile->row : tile->lengths[at]) + (int64_t)digit * loop->adjacent;
      first += digit * loop->thread_stride;
    }
    if (lane == first) deepest = (int)greater(deepest, ++depths[offset / tile->width % banks]);
  }
  return deepest;
}

// Gives the registers that it loads. Those for the next tile are held all the while.
static double count_tile(Estimator *estimator, const Nest *leaf, const Tile *tile, Repeats repeats) {
  const double bytes = (double)tile->width * tile->element_bytes,
               own = most_of((double)tile->elements / estimator->threads, 1),
               tiles = repeats.trips / leaf->parent->tile_steps, copies = tiles * ceil(own / tile->width),
               reads = repeats.copies / tile->width;

  estimator->shared_bytes += (double)tile->room * tile->element_bytes;
  estimator->has_tiles = true;
  estimator->held += own * tile->element_bytes / 4;
  estimator->slots += reads * repeats.trips + 8 * copies;
  estimator->passes +=
      reads * repeats.trips * count_passes((Footprint){bytes, 1, count_clashes(tile)}, true, bytes) + copies * bytes;
  estimator->waits +=
      tiles * estimator->processor->barrier_latency + repeats.trips * estimator->processor->cache_latency / 2;
  estimator->instructions += reads + 2 * own;
  return repeats.copies * tile->element_bytes / 4;
}

// Rows whose distance only the call knows each keep an address through a loop.
static double count_addresses(const Nest *leaf, const Access *access) {
  const Tensor *tensor = access->tensor;
  double rows = 1;
  bool is_known = !tensor->strided;
  for (int at = 1; at < tensor->rank; at++) is_known &= is_constant(tensor->dimensions[at]);
  for (const Nest *loop = leaf->parent; loop && !is_known; loop = loop->parent)
    if (access->axes & ~access->contiguous & axis_bit(leaf->profile->stage, loop->index)) rows *= loop->copies;
  return rows;
}

// Gives the registers that it loads.
static double count_access(Estimator *estimator, const Nest *leaf, const Access *access) {
  const Home *home = map_get(&estimator->homes->by_tensor, access->tensor);
  const Repeats repeats = repeats_of(estimator, leaf, access->axes);
  const double words = repeats.copies * (access->tensor->type == TYPE_F32 ? 1 : 2);
  const bool is_first = home->uses.items[0].access == access;
  if (is_first && home->kind == HOME_STACK)
    estimator->shared_bytes += (double)home->elements * ckgen_dtype(home->tensor->dtype)->bytes;
  if (is_first && home->kind == HOME_REGISTERS &&
      (home->tensor->role == ROLE_CARRY || LAST(home->uses).leaf->parent != leaf->parent))
    estimator->held += words;
  if (home->kind == HOME_REGISTERS)
    return access->writes ? 0
                          : words * (home->tensor->role == ROLE_LET &&
                                     LAST(home->uses).leaf->parent == home->uses.items[0].leaf->parent);
  if (!access->writes && is_loaded(estimator, home, access, leaf, repeats)) return 2 * words;
  const Reach reach = home->kind == HOME_STACK ? (Reach){0} : find_reach(estimator, leaf, access);
  if (home->kind != HOME_STACK) count_traffic(estimator, home, access, reach);
  if (leaf->cooperates) return 0;

  Tile tile;
  if (find_tile(leaf, access, &tile)) return count_tile(estimator, leaf, &tile, repeats);

  const int width = group_width(home, leaf, access->subscripts);
  const Footprint print = find_footprint(home, leaf, access, width);
  const bool is_once = access->writes || is_done_once(estimator->homes, leaf);
  const double count = repeats.copies / width, all_warps = (double)estimator->threads / WARP,
               warps = is_once ? least_of(count_storing_warps(leaf), all_warps) : all_warps;
  if (home->kind != HOME_STACK)
    count_waste(estimator, access, reach,
                warps * count * repeats.trips * print.pieces * ceil(print.run / SECTOR_BYTES) * SECTOR_BYTES);
  estimator->slots += 3 * count * repeats.trips;
  if (repeats.loop && home->kind != HOME_STACK) estimator->held += count_addresses(leaf, access) - 1;
  estimator->passes += warps / all_warps * count * repeats.trips *
                       count_passes(print, home->kind == HOME_STACK, width * ckgen_dtype(home->tensor->dtype)->bytes);
  estimator->instructions += count;
  count_wait(estimator, home, leaf, access, repeats, reach);
  if (home->kind == HOME_STACK) {
    // One barrier serves all the stores before a load.
    if (access->writes && !estimator->has_shared)
      estimator->waits += repeats.trips * estimator->processor->barrier_latency;
    estimator->has_shared = access->writes;
  }
  return access->writes ? 0 : words;
}

// Stages --------------------------------------------------------------------------------------------------------------

static void count_reduction(Estimator *estimator, const Nest *leaf, double words) {
  const Stage *stage = leaf->profile->stage;
  const Repeats results = repeats_of(estimator, leaf, ((1U << (stage->axes.count - stage->reduced)) - 1) | SCAN_AXIS),
                terms = repeats_of(estimator, leaf, ~0U);
  if (op_of(stage->body) != OP_MULTIPLY || stage->reduction != REDUCE_SUM)
    estimator->slots += terms.copies * terms.trips * words;
  // A long sum has totals too.
  if (terms.loop != results.loop) estimator->held += 2 * results.copies * words;
  const Nest *loop = leaf->parent;
  for (int at = 0; at < stage->reduced; at++, loop = loop->parent) {
    if (loop->threads == 1) continue;
    const double shuffles = log2(most_of(least_of(loop->threads, (double)WARP / loop->thread_stride), 1)),
                 warps = loop->threads / exp2(shuffles);
    const double steps = shuffles * words + (warps > 1 ? warps + 4 : 0);
    estimator->slots += 2 * steps * results.copies * results.trips;
    estimator->passes += steps * results.copies * results.trips;
    estimator->waits += results.trips * (shuffles * estimator->processor->shuffle_latency +
                                         (warps > 1) * results.copies * 3 * estimator->processor->barrier_latency);
    estimator->instructions += results.copies;
    estimator->has_waited = false;
  }
}

// The block's warps share the fragments of a product. A bulk copy costs only its wait.
static void count_cooperation(Estimator *estimator, const Nest *leaf) {
  const int depth = estimator->outlook->assumptions.machine->fragment_depth;
  const Stage *stage = leaf->profile->stage;
  double steps =
      stage->manner == MANNER_PRODUCT ? (double)WARP / estimator->threads / FRAGMENT_SIDE / FRAGMENT_SIDE / depth : 0;
  for (int at = 1; at < stage->axes.count; at++) {
    const double length = (double)integer_of(stage->axes.items[at]->extent), unit = at == 1 ? FRAGMENT_SIDE
                                                                                    : at == stage->axes.count - 1
                                                                                        ? depth
                                                                                        : 1;
    steps *= ceil(length / unit) * unit;
  }
  estimator->slots += 16 * steps + 10;
  estimator->passes += 8 * steps;
  estimator->waits += steps * estimator->processor->cache_latency +
                      (stage->manner == MANNER_BULK && !estimator->has_waited ? estimator->processor->memory_latency
                                                                              : estimator->processor->barrier_latency);
  estimator->has_waited = stage->manner == MANNER_BULK;
}

static void count_stage(Estimator *estimator, const Nest *leaf) {
  const Profile *profile = leaf->profile;
  const double words = estimator->outlook->assumptions.kernel->real == TYPE_F64 ? 2 : 1;
  double loaded = 0;
  FOR_EACH (Access, access, profile->accesses)
    if (!access.aliased) loaded += count_access(estimator, leaf, &profile->accesses.items[access_at]);
  if (leaf->cooperates) {
    count_cooperation(estimator, leaf);
    return;
  }
  // The device's compiler need not keep all the loads in flight at once.
  estimator->passing = most_of(estimator->passing, loaded * 3 / 4);
  FOR_EACH (Work, work, profile->work) {
    const Repeats repeats = repeats_of(estimator, leaf, work.axes);
    // In f64 every function is the device's library's.
    const int functions = words > 1 ? LIBRARY_SLOTS * work.functions : work.function_slots;
    estimator->slots += repeats.copies * repeats.trips *
                        (words * (work.slots + op_info(OP_MODULO)->cost * work.divisions) + functions +
                         LIBRARY_SLOTS * work.library_calls);
    estimator->instructions += repeats.copies * (work.slots + 4 * (work.functions + work.library_calls));
  }
  estimator->slots += LOOP_SLOTS * repeats_of(estimator, leaf, ~0U).trips;
  if (profile->stage->reduction) count_reduction(estimator, leaf, words);
}

static Cost estimate_launch(Estimator *estimator, Nests leaves, const Nest *root) {
  const Machine *machine = estimator->outlook->assumptions.machine;
  FOR_EACH (const Nest *, leaf, leaves) count_stage(estimator, leaf);
  double blocks = 1;
  for (const Nest *loop = root; loop->depth < estimator->task_loops; loop = loop->children.items[0])
    blocks *= steps_of(estimator, loop);

  const double threads = estimator->threads, each = most_of(blocks / machine->processors, 1),
               slots = estimator->slots + TASK_SLOTS;
  // A fallback has more unknown sizes, whose offsets take registers that are not counted.
  const double registers = FIXED_REGISTERS + estimator->held + estimator->passing,
               room = least_of(estimator->outlook->assumptions.kernel->is_fallback ? machine->registers / 2.0
                                                                                   : machine->registers,
                               estimator->processor->registers / threads);
  const double resident = most_of(
      floor(least_of(least_of(estimator->processor->resident_blocks, estimator->processor->resident_threads / threads),
                     least_of(estimator->processor->registers / registers / threads,
                              estimator->processor->shared_bytes / (estimator->shared_bytes + 1)))),
      1);
  Cost cost = {.instructions = estimator->instructions};
  cost.by_limit[LIMIT_ARITHMETIC] = each * (threads / WARP * slots / estimator->processor->schedulers + BLOCK_CYCLES);
  cost.by_limit[LIMIT_ACCESSES] = each * threads / WARP * estimator->passes;
  cost.by_limit[LIMIT_TRAFFIC] =
      most_of(each * estimator->block_bytes / machine->caches[0].refill_bytes,
              estimator->memory_bytes / estimator->processor->memory_bytes / machine->processors);
  cost.by_limit[LIMIT_LATENCY] = most_of(each / resident, 1) * (estimator->waits + 1.5 * slots);
  // Nothing overlaps perfectly, so the lesser limits still count a little.
  double squares = 0, sum = 0;
  for (int at = 0; at < LIMIT_COUNT; at++) {
    squares += cost.by_limit[at] * cost.by_limit[at];
    sum += cost.by_limit[at];
  }
  if (estimator->has_tiles && estimator->shared_bytes > machine->stack_bytes - WORD_BYTES * threads - RESERVED_BYTES)
    return (Cost){.cycles = INFINITY};
  const double spills = registers > 0.9 * room ? 2 * registers / room : 1;
  cost.cycles = (sqrt(squares) + sum / 8) * spills * spills *
                    (1 + cost.instructions / estimator->outlook->assumptions.text_budget) +
                LAUNCH_CYCLES;
  return cost;
}

Cost estimate_grid(const Outlook *outlook, const Homes *homes, Nests leaves, const Nest *root) {
  static const double weights[CALL_SHAPES] = {0.5, 0.25, 0.25};
  Cost total = {.cycles = 1};
  for (CallShape shape = 0; shape < CALL_SHAPES; shape++) {
    Estimator estimator = {.outlook = outlook,
                           .processor = &outlook->assumptions.machine->processor,
                           .homes = homes,
                           .task_loops = count_task_loops(root),
                           .threads = root->block_threads,
                           .shape = shape};
    const Cost cost = estimate_launch(&estimator, leaves, root);
    const double cycles = total.cycles * pow(cost.cycles, weights[shape]);
    if (outlook->is_large) return cost;
    if (shape == CALL_LARGE) total = cost;
    total.cycles = cycles;
  }
  return total;
}
