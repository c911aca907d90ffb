// What an access brings through each level of cache, in a call whose sizes are known. The outermost loop whose single
// iteration fits a cache fetches all that it touches once; the loops around it fetch that again in each iteration.
#include "gen/map/cpu_memory.h"

#include "gen/ir/poly.h"

#include <math.h>

enum { LEARNT_BYTES = 512 }; // of a stretch, after which hardware fetches the rest ahead

static const double LEFT_BY_PREFETCHES = 0.3; // of the stalls

// The elements that an access touches, as stretches of adjacent bytes.
typedef struct {
  double stretches, stretch_bytes;
  double pitch; // between the nearest of them
} Footprint;

double typical_bytes(const Assumptions *assumptions, const Tensor *tensor) {
  double bytes = ckgen_dtype(tensor->dtype)->bytes;
  for (int at = 0; at < tensor->rank; at++) {
    const double count = typical_value(assumptions, tensor->dimensions[at]);
    bytes *= count < 0 ? INFINITY : count;
  }
  return bytes;
}

static double length_of(const Assumptions *assumptions, const Nest *loop) {
  return loop->scan ? iteration_count(assumptions, loop) : likely_length(assumptions, loop->index);
}

// An index that stands for several axes is in a subscript for each, but takes each of its values only once.
static bool is_counted_later(Use use, int dimension, const Index *index) {
  for (int at = dimension + 1; index->stores_apart && at < use.access->tensor->rank; at++)
    if (has_index(use.access->subscripts[at]->free, index)) return true;
  return false;
}

static double kept_values(const Assumptions *assumptions, const Home *home, int dimension) {
  if (home->tiles[dimension]) return (double)step_of(home->tiles[dimension]);
  const double count = typical_value(assumptions, home->tensor->dimensions[dimension]);
  return count < 0 ? INFINITY : dimension == home->innermost ? ceil(count / home->padding) * home->padding : count;
}

// How one loop moves a subscript.
typedef struct {
  int depth;
  double within, outside; // the values that it gives over its whole length, and in one step
  double slope;           // or 0 if it moves by one element
} Motion;

// All that the footprints of a use need, which is the same at every depth.
typedef struct {
  const Home *home;
  double line;
  double kept[CKGEN_MAX_RANK]; // by dimension, from the innermost in memory
  bool is_covered[CKGEN_MAX_RANK];
  int ends[CKGEN_MAX_RANK]; // of each dimension's motions
  Motion motions[CKGEN_MAX_RANK * (MAX_AXES + 2)];
} Reach;

static void find_reach(const Assumptions *assumptions, const Home *home, Use use, Reach *reach) {
  const int rank = home->tensor->rank;
  reach->home = home;
  reach->line = assumptions->machine->line_bytes;
  for (int place = 0, count = 0; place < rank; reach->ends[place++] = count) {
    const int outer = rank - 1 - place, at = place ? outer + (outer >= home->innermost) : home->innermost;
    const Expr *subscript = use.access->subscripts[at];
    reach->kept[place] = kept_values(assumptions, home, at);
    // A block that is written out has an access for each of its parts, and together they cover it.
    reach->is_covered[place] = use.leaf->profile->has_words && is_constant(subscript) && isfinite(reach->kept[place]);
    FOR_EACH (const Index *, index, subscript->free) {
      const Nest *loop = enclosing_loop(use.leaf, index);
      if (!loop || is_counted_later(use, at, index)) continue;
      const double length = length_of(assumptions, loop);
      const double slope = use.access->contiguous & axis_bit(use.leaf->profile->stage, index) ? 0
                           : use.access->word
                               ? (double)greater(poly_slope(assumptions->kernel->pool, subscript, index), 1)
                               : 1;
      reach->motions[count++] = (Motion){loop->depth, length, least_of((double)step_of(loop), length), slope};
    }
  }
}

// How many values a subscript takes in the loops from `depth` inward. Axes that both move by one element overlap.
static double count_values(const Reach *reach, int place, int depth) {
  double product = 1, sum = 1;
  for (int at = place ? reach->ends[place - 1] : 0; at < reach->ends[place]; at++) {
    const Motion *motion = &reach->motions[at];
    const double covered = motion->depth >= depth ? motion->within : motion->outside;
    if (motion->slope == 0)
      sum += covered - 1;
    else
      product *= covered * motion->slope;
  }
  return product * sum;
}

static Footprint footprint_of(const Reach *reach, int depth) {
  const Home *home = reach->home;
  const double line = reach->line;
  Footprint footprint = {1, ckgen_dtype(home->tensor->dtype)->bytes, 0};
  double pitch = footprint.stretch_bytes;
  for (int place = 0; place < home->tensor->rank; place++) {
    const double kept = reach->kept[place],
                 values = reach->is_covered[place] ? kept : least_of(count_values(reach, place, depth), kept);
    if (footprint.stretches == 1) footprint.pitch = pitch;
    // A gap shorter than a line saves nothing.
    if (footprint.stretches > 1 || pitch - footprint.stretch_bytes >= line)
      footprint.stretches *= values;
    else
      footprint.stretch_bytes += (values - 1) * pitch;
    pitch *= kept;
  }
  // A panel is laid out in the order in which it is used.
  if (home->has_strips) return (Footprint){1, footprint.stretches * footprint.stretch_bytes, 0};
  if (footprint.stretches > 1) footprint.stretch_bytes = most_of(footprint.stretch_bytes, line);
  return footprint;
}

static double bytes_of(Footprint footprint) { return footprint.stretches * footprint.stretch_bytes; }

// Rows that are a power of two apart meet in a few of a cache's sets. Only those of temporaries are skewed.
static double room_for(const Home *home, Footprint footprint) {
  enum { PAGE_BYTES = 4096, FEWEST_CROWDING = 64 };
  if (home->kind != HOME_PARAMETER || footprint.stretches < FEWEST_CROWDING || !isfinite(footprint.pitch))
    return bytes_of(footprint);
  const int offset = (int)fmod(footprint.pitch, PAGE_BYTES);
  return footprint.stretches * most_of(footprint.stretch_bytes, offset ? offset & -offset : PAGE_BYTES);
}

static bool takes_memory(const Home *home) { return home->kind != HOME_REGISTERS && home->kind != HOME_OUTPUT; }

// Of one iteration of a loop, or of the whole call if that is NULL. It stops counting past `limit`.
static double count_live_bytes(const Assumptions *assumptions, const Homes *homes, const Nest *loop, double limit) {
  enum { MOST_COUNTED_USES = 4 };
  double total = 0;
  FOR_EACH (const Home *, home, homes->list) {
    double most = 0;
    int counted = 0;
    if (!takes_memory(home)) continue;
    FOR_EACH (Use, use, home->uses) {
      if (loop && !encloses(loop, use.leaf)) continue;
      if (counted++ == MOST_COUNTED_USES) break;
      Reach reach;
      find_reach(assumptions, home, use, &reach);
      most = most_of(most, room_for(home, footprint_of(&reach, loop ? loop->depth + 1 : 0)));
    }
    total += most;
    if (total > limit) break;
  }
  return total;
}

Residence enter_loop(const Assumptions *assumptions, const Homes *homes, const Nest *loop, double entries,
                     Residence residence) {
  if (!residence.outgrown) return residence;
  const double bytes =
      loop && is_innermost(loop)
          ? 0
          : count_live_bytes(assumptions, homes, loop, assumptions->machine->caches[residence.outgrown - 1].bytes);
  while (residence.outgrown && bytes <= assumptions->machine->caches[residence.outgrown - 1].bytes) {
    residence.loops[--residence.outgrown] = loop;
    residence.entries[residence.outgrown] = entries;
  }
  return residence;
}

// The adjacent bytes that it takes in turn: before it has been to more places than hardware follows, or until the rows
// that it runs along together end.
static double stretch_of(const Reach *reach, Use use) {
  double stretch = INFINITY, rows = 1;
  for (int depth = use.leaf->depth; depth >= 0; depth--) {
    const Footprint footprint = footprint_of(reach, depth);
    if (footprint.stretches > FOLLOWED_STREAMS) return footprint.stretch_bytes;
    if (footprint.stretches == 1 && rows > 1) return footprint.stretch_bytes / rows;
    rows = footprint.stretches;
    if (rows > 1) stretch = footprint.stretch_bytes;
  }
  return stretch;
}

// The part of a tensor's traffic within a loop that falls to one use. Those in the first body that has any share it.
static double part_of(const Home *home, Use use, const Nest *loop) {
  int sharers = 0;
  FOR_EACH (Use, other, home->uses) {
    if (other.leaf->parent == use.leaf->parent)
      sharers++;
    else if (!sharers && encloses(loop, other.leaf))
      return 0;
  }
  return 1.0 / sharers;
}

// What is stored is fetched first and written back later, unless it is streamed. Masked stores that overlap each wait
// for their lines.
static double weight_of_store(const Assumptions *assumptions, const Home *home, Use use) {
  const Index *index = home->tensor->rank ? bare_index(use.access->subscripts[home->innermost]) : NULL;
  const Nest *loop = index && home->padding == 1 ? enclosing_loop(use.leaf, index) : NULL;
  const double overlap = loop && loop->lanes > 1 ? least_of(loop->lanes / likely_length(assumptions, index), 4) : 1;
  const bool streams = overlap <= 1 && can_stream(assumptions->kernel, home) &&
                       typical_bytes(assumptions, home->tensor) >= STREAMED_BYTES &&
                       !masks_wide_steps(assumptions->machine, loop);
  return streams ? 0.75 : 1.5 * most_of(overlap, 1);
}

Traffic count_traffic(const Assumptions *assumptions, const Home *home, Use use, Residence residence, bool is_gather,
                      double runs) {
  const Machine *machine = assumptions->machine;
  Traffic traffic = {0};
  Reach reach;
  reach.home = NULL; // until it is needed
  double stretch = is_gather ? machine->line_bytes : 0;
  for (int level = 0; level < CACHE_LEVELS; level++) {
    const Nest *loop = residence.loops[level];
    if (!loop || (home->scope && home->scope->depth >= loop->depth && home->kind != HOME_OUTPUT)) continue;
    double bytes = part_of(home, use, loop);
    if (bytes == 0) continue;
    if (!reach.home) find_reach(assumptions, home, use, &reach);
    bytes *= residence.entries[level] / runs * bytes_of(footprint_of(&reach, loop->depth));
    if (stretch == 0) stretch = stretch_of(&reach, use);
    // Each level adds what it is slower by than the one before.
    const Cache *cache = &machine->caches[level];
    const double moved = bytes * (use.access->writes ? weight_of_store(assumptions, home, use) : 1);
    *(level ? &traffic.far : &traffic.near) +=
        moved / cache->refill_bytes - (level > 1 ? moved / cache[-1].refill_bytes : 0);
    traffic.stalls += bytes / machine->line_bytes * (cache->jump_cycles - (level ? cache[-1].jump_cycles : 0)) /
                      (1 + stretch / LEARNT_BYTES);
  }
  if (traffic.stalls > 0 && is_prefetched(assumptions, use)) traffic.stalls *= LEFT_BY_PREFETCHES;
  // A stage that sums nothing has the misses of many iterations under way at once.
  if (!use.leaf->profile->stage->reduction) traffic.stalls /= 2;
  return traffic;
}

// The system clears each page of a workspace that is too large for the allocator to keep. One that outgrows the call's
// own tensors is charged again, since its memory is dear too.
double count_page_cycles(const Assumptions *assumptions, const Homes *homes) {
  static const double CYCLES_FOR_A_BYTE = 0.25;
  const Machine *machine = assumptions->machine;
  double total = 0, given = machine->caches[1].bytes;
  FOR_EACH (const Home *, home, homes->list) {
    double bytes = ckgen_dtype(home->tensor->dtype)->bytes;
    for (int at = 0; at < home->tensor->rank; at++) bytes *= kept_values(assumptions, home, at);
    if (home->kind == HOME_PARAMETER) given += bytes;
    if ((home->kind == HOME_SHARE || home->kind == HOME_WORKSPACE) && isfinite(bytes)) total += bytes;
  }
  const double kept = machine->caches[CACHE_LEVELS - 1].bytes;
  return kept > 0 ? CYCLES_FOR_A_BYTE * (most_of(total - kept, 0) + 2 * most_of(total - given, 0)) : 0;
}
