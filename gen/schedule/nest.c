// Puts loops around stages, fusing from the outside in.
//
// Stages may share a loop over an index if each holds it, and each buffer that one of them writes and another touches
// has it as the bare subscript of one dimension in all their accesses. Iterations then work on disjoint slices. A scan
// is never cut: a loop goes around all of it, or inside it. A reduction's own loops are its innermost.
#include "gen/ir/words.h"
#include "gen/schedule/schedule.h"

enum {
  MAX_SKIPPED = 8, // items that a loop may move past, to take in a later one
  MAX_FUSED = 256, // items in one loop, which keeps the search linear
};

// A stage, or the stages of a scan that has no loop yet.
typedef struct {
  int first, end;
  const Scan *scan;
} Item;

typedef VECTOR(Item) Items;

typedef struct {
  Arena *arena, *brief; // the second holds contacts while one run is gathered
  Profiles stages;
  const Index *const *lane_axes;
  int lanes;
  Fusion fusion;
  AxisSet *bound; // by stage
} Nester;

// How some items use one buffer.
typedef struct {
  bool written;
  uint32_t bare; // the dimensions that every access subscripts by the loop's index
} Contact;

static bool takes_lanes(const Nester *nester, int stage, const Index *index) {
  return nester->lane_axes && nester->lane_axes[stage] == index;
}

// Whether the stage's next loop may be over `index`.
static bool is_ready(const Nester *nester, int place, const Index *index) {
  const Profile *profile = nester->stages.items[place];
  const int axis = find_index(profile->stage->axes, index);
  if (axis < 0 || nester->bound[place] & 1U << axis) return false;
  FOR_EACH (const Index *, needed, index->extent->free)
    if (axis_bit(profile->stage, needed) & ~nester->bound[place] & ~SCAN_AXIS) return false;
  const AxisSet earlier = ((1U << axis) - 1) & ~nester->bound[place];
  const bool is_serial = profile->serial & 1U << axis && takes_lanes(nester, place, index);
  if (is_serial || is_reduced(profile->stage, axis) || index == recurring_axis(profile->stage) ||
      nester->fusion < FUSE_ALL)
    return !earlier;
  return !(profile->ordered & 1U << axis) || !(earlier & profile->ordered);
}

// A block's number and a place within that block name different elements, so each way has bits of its own.
static uint32_t bare_dimensions(const Access *access, const Index *index) {
  uint32_t dimensions = 0;
  for (int at = 0; at < access->tensor->rank; at++) {
    const Expr *subscript = access->subscripts[at];
    if (is_place_of(subscript, index)) dimensions |= 1U << (at + (subscript == index->whole ? CKGEN_MAX_RANK : 0));
  }
  return dimensions;
}

// A reduction over `index` stores after that loop. That is too late for a later stage in it, but harms no earlier one.
static void record(const Nester *nester, Map *contacts, Item item, const Index *index, bool late_stores) {
  for (int place = item.first; place < item.end; place++)
    FOR_EACH (Access, access, nester->stages.items[place]->accesses) {
      const Stage *stage = nester->stages.items[place]->stage;
      const bool late = access.writes && index && is_reduced(stage, find_index(stage->axes, index));
      if (access.tensor->role == ROLE_IN || (late && !late_stores)) continue;
      Contact *contact = map_get(contacts, access.tensor);
      if (!contact) {
        contact = NEW(nester->brief, Contact);
        contact->bare = UINT32_MAX;
        map_put(nester->brief, contacts, access.tensor, contact);
      }
      contact->written |= access.writes;
      contact->bare &= bare_dimensions(&access, index);
    }
}

// Whether the item must wait for the recorded ones to end, were they in a loop over `index`, or in none if it is NULL.
static bool conflicts(const Nester *nester, const Map *contacts, Item item, const Index *index) {
  Map own = {0};
  record(nester, &own, item, index, false);
  for (int place = item.first; place < item.end; place++)
    FOR_EACH (Access, access, nester->stages.items[place]->accesses) {
      const Contact *theirs = map_get(contacts, access.tensor), *ours = map_get(&own, access.tensor);
      if (theirs && ours && (theirs->written || ours->written) && !(theirs->bare & ours->bare)) return true;
    }
  return false;
}

static bool can_enter(const Nester *nester, Item item, const Index *index, bool lanes) {
  for (int place = item.first; place < item.end; place++)
    if (!is_ready(nester, place, index) || takes_lanes(nester, place, index) != lanes) return false;
  if (!item.scan) return true;
  if (!is_static(index->extent)) return false;
  // Each step of a scan depends on the last, so its stages must agree with themselves too.
  Map own = {0};
  record(nester, &own, item, index, true);
  for (int place = item.first; place < item.end; place++) {
    const Stage *stage = nester->stages.items[place]->stage;
    const Contact *contact = map_get(&own, stage->target);
    if (!contact->bare || is_reduced(stage, find_index(stage->axes, index))) return false;
  }
  return true;
}

static bool is_welcome(const Nester *nester, int first, int place) {
  if ((nester->fusion != FUSE_ALIKE && nester->fusion != FUSE_ONE_SUM) || !nester->bound[first]) return true;
  for (int at = first; at < place && nester->fusion == FUSE_ONE_SUM; at++)
    if (nester->stages.items[at]->stage->reduction && nester->stages.items[place]->stage->reduction) return false;
  const Stage *a = nester->stages.items[first]->stage, *b = nester->stages.items[place]->stage;
  const int kept = a->axes.count - a->reduced;
  bool alike = kept == b->axes.count - b->reduced;
  for (int at = 0; at < kept && alike; at++) alike = a->axes.items[at] == b->axes.items[at];
  return alike;
}

// The items of one loop, with those that it moves past.
typedef struct {
  const Index *index;
  bool lanes;
  Items before, inside, after;
  int taken; // from the list, into the three above
} Run;

static Run gather_run(const Nester *nester, const Item *items, int count, const Index *index) {
  Run run = {.index = index, .lanes = takes_lanes(nester, items->first, index)};
  Map inside = {0}, after = {0};
  int before_count = 0, after_count = 0;
  const int limit = (int)lesser(count, nester->fusion == FUSE_NONE ? 1 : MAX_FUSED);
  for (int at = 0; at < limit && at - run.taken < MAX_SKIPPED; at++) {
    const Item item = items[at];
    const bool waits = at && conflicts(nester, &after, item, NULL);
    if (!waits && is_welcome(nester, items->first, item.first) && can_enter(nester, item, index, run.lanes) &&
        !conflicts(nester, &inside, item, index)) {
      PUSH(nester->arena, run.inside, item);
      record(nester, &inside, item, index, true);
      run.taken = at + 1;
      before_count = run.before.count;
      after_count = run.after.count;
    } else if (!at || run.before.count + run.after.count == MAX_SKIPPED) {
      break;
    } else if (!waits && !conflicts(nester, &inside, item, NULL)) {
      PUSH(nester->arena, run.before, item);
    } else {
      PUSH(nester->arena, run.after, item);
      record(nester, &after, item, NULL, true);
    }
  }
  arena_clear(nester->brief);
  run.before.count = before_count;
  run.after.count = after_count;
  return run;
}

bool runs_along_short_rows(const Profile *profile, const Index *axis) {
  FOR_EACH (Access, access, profile->accesses)
    if (access.grouped && !access.stride && bare_index(access.subscripts[access.tensor->rank - 1]) == axis) return true;
  return false;
}

enum { OUTSIDE, INSIDE, INNERMOST };

static int place_of_axis(const Nester *nester, int place, const Index *axis) {
  const Profile *profile = nester->stages.items[place];
  if (nester->fusion == FUSE_FOR_THREADS) return profile->ordered & axis_bit(profile->stage, axis) ? INSIDE : OUTSIDE;
  if (takes_lanes(nester, place, axis) && !profile->has_words) return INSIDE;
  return nester->fusion == FUSE_ROWS_INSIDE && runs_along_short_rows(profile, axis) ? INNERMOST : OUTSIDE;
}

// The loop that takes in most. On a tie the earlier axis goes outside, and the lanes inside.
static Run best_run(const Nester *nester, const Item *items, int count) {
  const Stage *stage = nester->stages.items[items->first]->stage;
  Run best = {0};
  if (items->scan && nester->fusion == FUSE_NONE) return best;
  for (int place = OUTSIDE; place <= INNERMOST; place++)
    FOR_EACH (const Index *, axis, stage->axes) {
      if (place_of_axis(nester, items->first, axis) != place || !is_ready(nester, items->first, axis)) continue;
      const Run run = gather_run(nester, items, count, axis);
      if (run.inside.count + run.before.count > best.inside.count + best.before.count) best = run;
    }
  return best;
}

static Nest *add_nest(const Nester *nester, Nest *parent, Nests *siblings, NestKind kind) {
  Nest *nest = NEW(nester->arena, Nest);
  *nest = (Nest){.kind = kind,
                 .lanes = 1,
                 .copies = 1,
                 .threads = 1,
                 .thread_stride = 1,
                 .adjacent = 1,
                 .parent = parent,
                 .depth = parent ? parent->depth + 1 : 0};
  PUSH(nester->arena, *siblings, nest);
  return nest;
}

static void place_items(const Nester *nester, Items items, Nest *parent, Nests *siblings);

static void place_loop(const Nester *nester, Run run, Nest *parent, Nests *siblings) {
  Nest *loop = add_nest(nester, parent, siblings, NEST_LOOP);
  loop->index = run.index;
  loop->lanes = run.lanes ? nester->lanes : 1;
  bool is_rigid = false;
  FOR_EACH (Item, item, run.inside)
    for (int place = item.first; place < item.end; place++) {
      const Profile *profile = nester->stages.items[place];
      const int axis = find_index(profile->stage->axes, run.index);
      nester->bound[place] |= 1U << axis;
      loop->sequential |= is_reduced(profile->stage, axis) || profile->ordered & 1U << axis;
      loop->sequential |= run.index == recurring_axis(profile->stage);
      loop->sequential |= !is_static(run.index->extent); // tasks are counted before any index has a value
      loop->pinned |= (profile->pinned & 1U << axis) != 0;
      is_rigid |= profile->pinned & ~profile->ragged & 1U << axis || profile->stage->scan ||
                  is_reduced(profile->stage, axis) || profile->ordered & 1U << axis;
    }
  loop->ragged = loop->pinned && !is_rigid;
  place_items(nester, run.inside, loop, &loop->children);
}

// The items of a scan's body, or of the whole kernel if `outer` is NULL.
static Items list_items(const Nester *nester, int first, int end, const Scan *outer) {
  Items items = {0};
  for (int place = first; place < end; place++) {
    const Scan *own = nester->stages.items[place]->stage->scan;
    const Scan *scan = own == outer ? NULL : outer ? own : outermost(own);
    if (scan && items.count && LAST(items).scan == scan)
      LAST(items).end++;
    else
      PUSH(nester->arena, items, (Item){place, place + 1, scan});
  }
  return items;
}

static void place_scan(const Nester *nester, Item item, Nest *parent, Nests *siblings) {
  Nest *nest = add_nest(nester, parent, siblings, NEST_SCAN);
  nest->scan = item.scan;
  nest->index = nest->scan->index;
  nest->sequential = nest->pinned = true;
  place_items(nester, list_items(nester, item.first, item.end, item.scan), nest, &nest->children);
}

static void place_items(const Nester *nester, Items items, Nest *parent, Nests *siblings) {
  for (int at = 0; at < items.count;) {
    const Item item = items.items[at];
    const Run run = best_run(nester, items.items + at, items.count - at);
    if (run.taken) {
      place_items(nester, run.before, parent, siblings);
      place_loop(nester, run, parent, siblings);
      at += run.taken - run.after.count;
      FOR_EACH (Item, later, run.after) items.items[at + later_at] = later;
      continue;
    }
    if (item.scan)
      place_scan(nester, item, parent, siblings);
    else
      add_nest(nester, parent, siblings, NEST_STAGE)->profile = nester->stages.items[item.first];
    at++;
  }
}

Nests build_nests(Arena *arena, Profiles stages, const Index *const *lane_axes, int lanes, Fusion fusion) {
  const Nester nester = {
      arena, arena_brief(arena), stages, lane_axes, lanes, fusion, NEW_ARRAY(arena, AxisSet, stages.count)};
  Nests roots = {0};
  place_items(&nester, list_items(&nester, 0, stages.count, NULL), NULL, &roots);
  return roots;
}

static void number_nests(Arena *arena, Nests nests, Nests *leaves) {
  FOR_EACH (Nest *, nest, nests) {
    nest->first = leaves->count;
    if (nest->kind == NEST_STAGE) PUSH(arena, *leaves, nest);
    number_nests(arena, nest->children, leaves);
    nest->last = leaves->count - 1;
  }
}

Nests number_leaves(Arena *arena, Nests roots) {
  Nests leaves = {0};
  number_nests(arena, roots, &leaves);
  return leaves;
}

bool is_innermost(const Nest *loop) {
  FOR_EACH (const Nest *, child, loop->children)
    if (child->kind != NEST_STAGE) return false;
  return true;
}

bool allows_copies(const Nest *loop) {
  if (loop->ragged) return loop->lanes == 1;
  FOR_EACH (const Nest *, child, loop->children)
    if (child->kind != NEST_STAGE || child->profile->stage->reduction || child->profile->stage->accumulates)
      return false;
  return loop->pinned && loop->kind == NEST_LOOP && loop->lanes == 1;
}

// Many workers need the tasks of a register tile's second side too, if each tile has a loop to repay finding it.
bool ends_task_loops(const Machine *machine, const Nest *loop) {
  if (loop->children.count > 1 || loop->task_length) return true;
  return step_of(loop) > 1 && !(machine->workers && holds_rolled_loop(loop->children.items[0]));
}

bool holds_rolled_loop(const Nest *loop) {
  FOR_EACH (const Nest *, child, loop->children)
    if (child->kind != NEST_STAGE && (!child->unrolled || holds_rolled_loop(child))) return true;
  return false;
}

bool has_functions(const Nest *leaf) {
  FOR_EACH (Work, work, leaf->profile->work)
    if (work.functions) return true;
  return false;
}

static bool holds_sum(const Nest *loop) {
  FOR_EACH (const Nest *, child, loop->children)
    if (child->kind == NEST_STAGE ? child->profile->stage->reduction != REDUCE_NONE : !child->scan && holds_sum(child))
      return true;
  return false;
}

static bool holds_shorts(const Nest *nest) {
  FOR_EACH (const Nest *, child, nest->children)
    if (holds_shorts(child)) return true;
  return nest->kind == NEST_STAGE && nest->profile->has_shorts;
}

bool holds_chunks(const Nest *nest) {
  FOR_EACH (const Nest *, child, nest->children)
    if (holds_chunks(child)) return true;
  for (int at = 0; nest->kind == NEST_STAGE && at < nest->profile->accesses.count; at++) {
    const Expr *word = nest->profile->accesses.items[at].word;
    if (word && place_in_chunk(word) >= 0) return true;
  }
  return false;
}

bool holds_words(const Nest *nest) {
  FOR_EACH (const Nest *, child, nest->children)
    if (holds_words(child)) return true;
  return nest->kind == NEST_STAGE && nest->profile->has_words;
}

// A lone copy is bound by memory, and hardware may not fetch ahead for masked loads that jump. Nor can a masked copy
// be one of a pair, or be loaded in chunks.
bool masks_wide_steps(const Machine *machine, const Nest *loop) {
  if (holds_words(loop)) return loop->lanes > 1 && !holds_chunks(loop);
  return machine->cheap_masks && loop->lanes > 1 && holds_rolled_loop(loop) && !is_constant(loop->index->extent) &&
         (loop->first < loop->last || holds_sum(loop) || loop->children.items[0]->scan) && !holds_shorts(loop);
}

bool pairs_rest(const Machine *machine, const Nest *loop) {
  enum { FEWEST_ROWS = 4 };
  for (const Nest *outer = loop; outer; outer = outer->parent)
    if (outer->scan) return false;
  return machine->register_bytes && !machine->workers && loop->lanes == 1 && loop->copies >= FEWEST_ROWS &&
         !is_constant(loop->index->extent) && holds_rolled_loop(loop) && holds_sum(loop);
}

int accumulator_count(const Machine *machine, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  int64_t results = 1, terms = 1;
  bool rolled = false;
  FOR_EACH (const Index *, axis, stage->axes) {
    const Nest *loop = enclosing_loop(leaf, axis);
    *(is_reduced(stage, axis_at) ? &terms : &results) *= greater(loop->copies, 1);
    rolled |= is_reduced(stage, axis_at) && !loop->unrolled;
  }
  // Without a loop, nothing waits on the chain: the processor overlaps it with its neighbours.
  if (!rolled || leaf->profile->ordered || stage->reduction >= REDUCE_ARGMAX) return 1;
  enum { MOST_CHAINS_BESIDE_WORK = 8 };
  int64_t chains = (int64_t)machine->latency * machine->issue_width;
  if (leaf->parent->children.count > 1) chains = lesser(chains, MOST_CHAINS_BESIDE_WORK);
  return (int)lesser(terms, divide_up(chains, results));
}

int transposing_copies(const Machine *machine, const Nest *loop) {
  const Nest *lanes = lane_loop(loop->parent);
  if (!lanes || machine->has_fixed_lanes || loop->kind != NEST_LOOP || !is_innermost(loop)) return 0;
  FOR_EACH (const Nest *, leaf, loop->children) {
    // A sum does better with its lanes along the rows, and no shuffles.
    if (leaf->profile->stage->reduction) continue;
    const AxisSet along = axis_bit(leaf->profile->stage, loop->index),
                  across = axis_bit(leaf->profile->stage, lanes->index);
    FOR_EACH (Access, access, leaf->profile->accesses)
      if (access.contiguous & along && access.axes & across && !access.aliased && !access.tensor->in_strips &&
          is_real(access.tensor->type) && !(access.grouped & across))
        return lanes->lanes;
  }
  return 0;
}
