// Puts a barrier wherever one thread may touch an element that another has stored, or store one that another has read.
//
// Each goes as far out as it can, before a whole loop rather than in it, so that loads may still leave loops.
#include "gen/map/gpu.h"

#include <string.h>

// Which thread touches each element: the digit that each dimension gives. Any other digit is 0.
typedef struct {
  enum { UNTOUCHED, OWNED, OPEN } state; // open if several threads may touch one element, or it is not known which
  struct {
    const Index *part; // NULL if the subscript is the loop's index alone
    int64_t threads, stride, adjacent;
  } digits[CKGEN_MAX_RANK];
} Owners;

typedef struct {
  const Home *home;
  Owners readers, writers;
} Touch;

typedef struct {
  VECTOR(Touch *) list;
  Map by_home;
} Touches;

typedef struct {
  Arena *arena;
  const Schedule *schedule;
  const Nest *root;
} Placer;

static Owners find_owners(const Placer *placer, const Nest *leaf, const Access *access) {
  const Stage *stage = leaf->profile->stage;
  Owners owners = {.state = leaf->cooperates ? OPEN : OWNED};
  int threads = 1;
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    if (loop->threads == 1 || (access->writes && is_reduced(stage, find_index(stage->axes, loop->index)))) continue;
    int at = 0;
    while (at < access->tensor->rank && !is_place_of(access->subscripts[at], loop->index)) at++;
    if (at == access->tensor->rank) return (Owners){.state = OPEN};
    owners.digits[at].part = bare_index(access->subscripts[at]) ? NULL : loop->index;
    owners.digits[at].threads = loop->threads;
    owners.digits[at].stride = loop->thread_stride;
    owners.digits[at].adjacent = loop->adjacent;
    threads *= loop->threads;
  }
  // Spare threads repeat a stage's reads, but not its stores.
  if (!access->writes && threads < placer->root->block_threads) owners.state = OPEN;
  return owners;
}

static bool may_differ(const Owners *a, const Owners *b) {
  if (a->state == UNTOUCHED || b->state == UNTOUCHED) return false;
  return a->state == OPEN || b->state == OPEN || memcmp(a->digits, b->digits, sizeof a->digits) != 0;
}

static void merge_owners(Owners *into, const Owners *more) {
  if (into->state == UNTOUCHED)
    *into = *more;
  else if (may_differ(into, more))
    into->state = OPEN;
}

static void add_touch(const Placer *placer, Touches *touches, const Touch *more) {
  Touch *touch = map_get(&touches->by_home, more->home);
  if (!touch) {
    touch = NEW(placer->arena, Touch);
    touch->home = more->home;
    map_put(placer->arena, &touches->by_home, more->home, touch);
    PUSH(placer->arena, touches->list, touch);
  }
  merge_owners(&touch->readers, &more->readers);
  merge_owners(&touch->writers, &more->writers);
}

static void add_touches(const Placer *placer, Touches *touches, const Touches *more) {
  FOR_EACH (const Touch *, touch, more->list) add_touch(placer, touches, touch);
}

// A bulk copy has waits of its own.
static void add_accesses(const Placer *placer, Touches *touches, const Nest *leaf, bool stores) {
  const Map *homes = &placer->schedule->homes.by_tensor;
  FOR_EACH (Access, access, leaf->profile->accesses) {
    if (access.writes != stores || access.tensor->role == ROLE_IN || leaf->profile->stage->manner == MANNER_BULK)
      continue;
    Touch touch = {.home = map_get(homes, access.tensor)};
    if (touch.home->kind == HOME_REGISTERS) continue;
    if (touch.home->kind == HOME_OUTPUT) touch.home = map_get(homes, touch.home->host);
    *(stores ? &touch.writers : &touch.readers) = find_owners(placer, leaf, &access);
    add_touch(placer, touches, &touch);
  }
}

// If `loop` is given, the later touches are in its next iteration, which has other elements unless it is sequential or
// they lie in storage that each iteration uses again.
static bool conflict(const Touches *earlier, const Touches *later, const Nest *loop) {
  FOR_EACH (const Touch *, second, later->list) {
    const Touch *first = map_get(&earlier->by_home, second->home);
    const Nest *scope = second->home->scope;
    if (!first || (loop && !loop->sequential && !(scope && scope->depth >= loop->depth))) continue;
    if (may_differ(&first->writers, &second->readers) || may_differ(&first->readers, &second->writers) ||
        may_differ(&first->writers, &second->writers))
      return true;
  }
  return false;
}

// Threads that have different places in a parallel loop have different elements. If those places tell warps apart, only
// a warp's own threads need meet.
static Barrier barrier_within(const Placer *placer, const Nest *loop) {
  int warps = 1;
  for (; loop; loop = loop->parent)
    if (!loop->sequential && loop->thread_stride % WARP == 0) warps *= loop->threads;
  return warps * WARP == placer->root->block_threads ? BARRIER_WARP : BARRIER_BLOCK;
}

// A reduction stores after the outermost of its loops.
static bool stores_after(const Nest *leaf, const Nest *nest) {
  const Stage *stage = leaf->profile->stage;
  return stage->reduced ? nest->index == stage->axes.items[stage->axes.count - stage->reduced] : nest == leaf;
}

static Touches place_in(const Placer *placer, Nest *nest) {
  Touches all = {0}, opening = {0}, recent = {0}, stores = {0};
  bool has_met = false;
  if (nest->kind == NEST_STAGE) add_accesses(placer, &all, nest, false);
  FOR_EACH (Nest *, child, nest->children) {
    const Touches own = place_in(placer, child);
    if (conflict(&recent, &own, NULL)) {
      child->barrier_before = barrier_within(placer, nest);
      recent = (Touches){0};
      has_met = true;
    }
    add_touches(placer, &recent, &own);
    add_touches(placer, &all, &own);
    if (!has_met) add_touches(placer, &opening, &own);
  }
  // The last of the loops that give tasks stands for the loop over them.
  const int task_loops = count_task_loops(placer->root);
  const bool repeats = nest->depth < task_loops ? nest->depth == task_loops - 1 : !nest->unrolled;
  if (repeats && conflict(&recent, &opening, nest)) nest->barrier_after_step = barrier_within(placer, nest);
  for (int at = nest->first; at <= nest->last; at++)
    if (stores_after(placer->schedule->leaves.items[at], nest))
      add_accesses(placer, &stores, placer->schedule->leaves.items[at], true);
  if (conflict(&all, &stores, NULL)) nest->barrier_to_store = barrier_within(placer, nest->parent);
  add_touches(placer, &all, &stores);
  return all;
}

void place_barriers(Arena *arena, const Schedule *schedule) {
  FOR_EACH (Phase, phase, schedule->phases)
    place_in(&(Placer){arena, schedule, phase.roots.items[0]}, phase.roots.items[0]);
}
