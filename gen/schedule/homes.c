// Gives each temporary the smallest home that its schedule allows. A dimension whose loop is around all its uses keeps
// only the part that the current iteration covers. If unrolled loops cover the rest, the value stays in registers.
#include "gen/schedule/schedule.h"

enum { LONGEST_WAIT = 16 }; // in stages, which keeps the search for hosts linear

int *count_uses(Arena *arena, const Kernel *kernel, Profiles stages) {
  int *counts = NEW_ARRAY(arena, int, kernel->tensors.count);
  FOR_EACH (const Profile *, profile, stages)
    FOR_EACH (Access, access, profile->accesses) counts[access.tensor->id] += !access.aliased;
  return counts;
}

static bool always_subscripts(const Home *home, int dimension, const Index *index) {
  FOR_EACH (Use, use, home->uses)
    if (bare_index(use.access->subscripts[dimension]) != index) return false;
  return true;
}

static void find_scope(Home *home) {
  const Tensor *tensor = home->tensor;
  const Nest *scope = home->uses.items[0].leaf->parent;
  while (scope && !encloses(scope, LAST(home->uses).leaf)) scope = scope->parent;
  home->scope = scope;
  for (; scope; scope = scope->parent)
    for (int at = 0; at < tensor->rank; at++)
      if (always_subscripts(home, at, scope->index)) {
        home->tiles[at] = scope;
        break;
      }
}

// The last use with lanes decides, as values are read more often than written.
static void find_innermost(Home *home) {
  FOR_EACH (Use, use, home->uses)
    for (int at = 0; at < home->tensor->rank && !has_plain_layout(home->tensor); at++) {
      const Index *index = bare_index(use.access->subscripts[at]);
      const Nest *loop = index ? enclosing_loop(use.leaf, index) : NULL;
      if (loop && loop->lanes > 1) home->innermost = at;
    }
}

// Whole registers can be forwarded from a store to a load, and stay aligned from row to row.
static void find_padding(Home *home) {
  int lanes = 1;
  bool whole = !has_plain_layout(home->tensor) && home->tensor->rank && !home->tiles[home->innermost];
  FOR_EACH (Use, use, home->uses) {
    const Index *index = whole && use.access->writes ? bare_index(use.access->subscripts[home->innermost]) : NULL;
    const Nest *loop = index ? enclosing_loop(use.leaf, index) : NULL;
    if (use.access->writes) whole &= loop && loop->lanes > 1 && is_true(use.leaf->profile->stage->guard);
    if (loop) lanes = loop->lanes;
  }
  home->padding = whole ? lanes : 1;
  home->has_strips = home->tensor->in_strips && home->padding > 1;
  FOR_EACH (Use, use, home->uses) {
    const Index *index = home->has_strips ? bare_index(use.access->subscripts[home->innermost]) : NULL;
    home->has_strips = index && enclosing_loop(use.leaf, index)->lanes > 1;
  }
}

// Only a walk across rows or strips suffers if they are a power of two apart.
static void find_skew(const Machine *machine, Home *home) {
  const Tensor *tensor = home->tensor;
  home->skew = 0;
  if (!machine->line_bytes || has_plain_layout(tensor) || tensor->rank < 2 || home->host) return;
  home->skewed = !home->has_strips ? home->innermost : tensor->rank - 1 - (home->innermost == tensor->rank - 1);
  const int line = home->has_strips ? 1 : machine->line_bytes / ckgen_dtype(tensor->dtype)->bytes;
  if (home->tiles[home->skewed] || tensor->dimensions[home->skewed]->range.high < (int64_t)FEWEST_SKEWS * line) return;
  bool is_crossed = home->has_strips;
  FOR_EACH (Use, use, home->uses) {
    const Nest *loop = use.leaf->parent;
    while (loop && (loop->unrolled || !(use.access->axes & axis_bit(use.leaf->profile->stage, loop->index))))
      loop = loop->parent;
    is_crossed |= loop && !loop->scan && (!home->scope || loop->depth > home->scope->depth) &&
                  !has_index(use.access->subscripts[home->innermost]->free, loop->index);
  }
  if (is_crossed) home->skew = home->has_strips ? 1 : (int)greater(line, home->padding);
}

// A value can wait in the output that its last reader stores at the same element, once nothing more is to be read from
// an input that may be that output.
static const Tensor *find_host(const Homes *homes, const Home *home, Nests leaves) {
  const Tensor *tensor = home->tensor;
  const Use first = home->uses.items[0], last = LAST(home->uses);
  const Access *store = &LAST(last.leaf->profile->accesses);
  const Tensor *output = store->tensor;
  if (tensor->role != ROLE_LET || output->role != ROLE_OUT || output->dtype != tensor->dtype ||
      output->rank != tensor->rank || !tensor->rank)
    return NULL;
  if (last.leaf->profile->stage->reduction || first.leaf->profile->stage->scan || last.leaf->profile->stage->scan ||
      last.leaf->first - first.leaf->first > LONGEST_WAIT)
    return NULL;
  FOR_EACH (Use, use, home->uses)
    if (!same_subscripts(use.access->subscripts, store->subscripts, tensor->rank)) return NULL;
  for (int at = first.leaf->first + 1; at <= last.leaf->first; at++)
    FOR_EACH (Access, access, leaves.items[at]->profile->accesses)
      if (access.aliased && access.tensor == output) return NULL;
  FOR_EACH (Access, access, last.leaf->profile->accesses)
    if (!access.aliased && ((const Home *)map_get(&homes->by_tensor, access.tensor))->host == output) return NULL;
  return output;
}

Homes find_homes(Arena *arena, Nests leaves, const int *use_counts) {
  Homes homes = {0};
  FOR_EACH (const Nest *, leaf, leaves)
    for (int at = 0; at < leaf->profile->accesses.count; at++) {
      const Access *access = &leaf->profile->accesses.items[at];
      if (access->aliased) continue;
      Home *home = map_get(&homes.by_tensor, access->tensor);
      if (!home) {
        home = NEW(arena, Home);
        home->tensor = access->tensor;
        map_put(arena, &homes.by_tensor, access->tensor, home);
        PUSH(arena, homes.list, home);
      }
      PUSH(arena, home->uses, (Use){leaf, access});
    }
  FOR_EACH (Home *, home, homes.list) {
    const bool has_all_uses = home->uses.count == use_counts[home->tensor->id];
    if (!is_parameter(home->tensor) && has_all_uses) find_scope(home);
    home->innermost = home->tensor->rank - 1;
    // Some of its users cannot choose its layout for the others.
    if (has_all_uses || home->tensor->in_strips) find_innermost(home);
    find_padding(home);
    if (home->scope && home->innermost == home->tensor->rank - 1) home->host = find_host(&homes, home, leaves);
  }
  return homes;
}

static bool are_split_alike(const Nest *a, const Nest *b) {
  return a->lanes == b->lanes && a->threads == b->threads && a->thread_stride == b->thread_stride &&
         a->adjacent == b->adjacent;
}

// Whether every use names its elements by the same copies and lanes.
static bool fits_registers(const Home *home) {
  const Tensor *tensor = home->tensor;
  for (int at = 0; at < tensor->rank; at++) {
    const Nest *earlier = NULL;
    for (int use_at = 0; use_at < home->uses.count && !home->tiles[at]; use_at++) {
      const Use use = home->uses.items[use_at];
      const Index *index = bare_index(use.access->subscripts[at]);
      const Nest *loop = index ? enclosing_loop(use.leaf, index) : NULL;
      if (!loop || !loop->unrolled || index->extent != tensor->dimensions[at] ||
          (earlier && !are_split_alike(earlier, loop)))
        return false;
      for (int other = 0; other < tensor->rank; other++)
        if (other != at && use.access->subscripts[other] == use.access->subscripts[at]) return false;
      earlier = loop;
    }
  }
  // A running total is read before it is first stored, where its guard fails.
  if (!home->uses.items[0].access->writes) return false;
  // A store that may be skipped needs memory to mask.
  FOR_EACH (Use, use, home->uses)
    if (use.leaf->cooperates || takes_lanes_in_turn(use.leaf) ||
        (use.access->writes && !is_true(use.leaf->profile->stage->guard)))
      return false;
  return true;
}

static int64_t count_elements(const Home *home) {
  int64_t elements = 1;
  for (int at = 0; at < home->tensor->rank; at++) {
    const Expr *dimension = home->tensor->dimensions[at];
    if (!home->tiles[at] && !is_constant(dimension)) return -1;
    int64_t count = home->tiles[at] ? step_of(home->tiles[at]) : greater(integer_of(dimension), 0);
    if (at == home->innermost && __builtin_mul_overflow(divide_up(count, home->padding), home->padding, &count))
      return -1;
    if (at == home->skewed && count >= (int64_t)FEWEST_SKEWS * home->skew) count |= home->skew;
    if (__builtin_mul_overflow(elements, count, &elements)) return -1;
  }
  return elements;
}

const Nest *root_of(const Nest *nest) {
  while (nest->parent) nest = nest->parent;
  return nest;
}

// Each launch has the whole of a block's shared memory, but for a word a thread and the padding of its arrays.
void place_homes(const Machine *machine, const Homes *homes) {
  enum { WORD_BYTES = 8, PADDING_BYTES = 16, SIGNAL_BYTES = 256 };
  int64_t stack_left = machine->stack_bytes;
  const Nest *launch = NULL;
  FOR_EACH (Home *, home, homes->list) {
    if (machine->most_threads && home->scope && root_of(home->scope) != launch) {
      launch = root_of(home->scope);
      stack_left = machine->stack_bytes - (int64_t)WORD_BYTES * launch->block_threads - SIGNAL_BYTES;
    }
    const int bytes = ckgen_dtype(home->tensor->dtype)->bytes;
    find_skew(machine, home);
    home->elements = count_elements(home);
    if (!home->scope) {
      home->kind = is_parameter(home->tensor) ? HOME_PARAMETER : HOME_WORKSPACE;
    } else if (fits_registers(home)) {
      home->kind = HOME_REGISTERS;
    } else if (home->elements >= 0 && home->elements <= stack_left / bytes) {
      home->kind = HOME_STACK;
      stack_left -= home->elements * bytes + (launch ? PADDING_BYTES : 0);
    } else {
      home->kind = home->host ? HOME_OUTPUT : HOME_SHARE;
    }
  }
}

const Nest *lane_loop(const Nest *leaf) {
  while (leaf && leaf->lanes == 1) leaf = leaf->parent;
  return leaf;
}

bool takes_lanes_in_turn(const Nest *leaf) {
  const Nest *loop = leaf->profile->serial ? lane_loop(leaf) : NULL;
  return loop && leaf->profile->serial & axis_bit(leaf->profile->stage, loop->index);
}

const Nest *lane_sum_heir(const Homes *homes, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  const Home *home = map_get(&homes->by_tensor, stage->target);
  if (home->kind != HOME_REGISTERS || home->uses.count != 2 || !LAST(home->uses).access->factor) return NULL;
  const Nest *lanes = lane_loop(leaf), *heir = LAST(home->uses).leaf;
  if (!lanes || !is_reduced(stage, find_index(stage->axes, lanes->index)) || lane_loop(heir)) return NULL;
  // A longer sum is cut into runs, whose total has no lanes.
  int64_t terms = 1;
  FOR_EACH (const Index *, axis, stage->axes)
    if (is_reduced(stage, axis_at))
      terms = lesser(terms * lesser(greater(axis->extent->range.high, 1), LONGEST_RUN + 1), LONGEST_RUN + 1);
  return terms <= LONGEST_RUN ? heir : NULL;
}

bool inherits_lane_sum(const Homes *homes, const Nest *leaf) {
  FOR_EACH (Access, access, leaf->profile->accesses)
    if (access.factor)
      return lane_sum_heir(homes, ((const Home *)map_get(&homes->by_tensor, access.tensor))->uses.items[0].leaf) ==
             leaf;
  return false;
}
