// Plans the fetching of items: slices of a constant size, such as the elements of a mesh, on each of which a kernel
// works in several passes. Left alone, one pass waits for memory and the others leave it idle. So all the passes fetch
// the next item, each a part that matches its time.
#include "gen/map/cost.h"

#include <math.h>

enum { SMALLEST_ITEM = 512, MOST_LINES_AT_ONCE = 24, UNCACHED_BYTES = 2 << 20 };

typedef struct {
  Nest *loop;
  double runs, cycles; // for one item
} Pass;

typedef VECTOR(Pass) Passes;

typedef struct {
  Arena *arena;
  const Assumptions *assumptions;
  const Homes *homes;
  Passes passes;
} Planner;

// False if the length of some loop comes with the call.
static bool list_passes(Planner *planner, const Nest *outer, double entries) {
  FOR_EACH (Nest *, loop, outer->children) {
    if (loop->kind == NEST_STAGE) continue;
    if (loop->scan || !is_constant(loop->index->extent)) return false;
    const double runs = entries * (double)divide_up(greater(integer_of(loop->index->extent), 1), step_of(loop));
    const int count = planner->passes.count;
    if (!list_passes(planner, loop, runs)) return false;
    // The terms of a sum are too short a step.
    if (loop->unrolled || (loop->sequential && is_innermost(loop))) continue;
    const double all = entries * estimate(planner->assumptions, planner->homes, loop).cycles;
    double own = all;
    for (int at = count; at < planner->passes.count; at++) own -= planner->passes.items[at].cycles;
    if (own > all / 4) PUSH(planner->arena, planner->passes, (Pass){loop, runs, own});
  }
  return true;
}

static int64_t item_bytes(const Planner *planner, const Home *home, Use use, const Nest *items) {
  const Tensor *tensor = home->tensor;
  if (home->kind != HOME_PARAMETER || home->streams || tensor->strided || tensor->rank < 2 ||
      !encloses(items, use.leaf) || inner_index(use.access->subscripts[0]) != items->index)
    return 0;
  const Expr *bytes = tensor_bytes(planner->assumptions->kernel->pool, tensor, 1);
  const int64_t most = planner->assumptions->machine->caches[1].bytes / 16;
  return is_constant(bytes) && range_within(bytes->range, SMALLEST_ITEM, most) ? integer_of(bytes) : 0;
}

typedef struct {
  Use use;
  int64_t bytes;
} Item;

typedef VECTOR(Item) Items;

static void share_out(const Planner *planner, Items items, double lines, const Expr *is_uncached) {
  const int line = planner->assumptions->machine->line_bytes;
  double cycles = 0;
  FOR_EACH (Pass, pass, planner->passes) cycles += pass.cycles;
  int at = 0;
  int64_t done = 0; // bytes of that item
  FOR_EACH (Pass, pass, planner->passes) {
    double wanted = fmin(ceil(lines * pass.cycles / cycles / pass.runs - 0.25), MOST_LINES_AT_ONCE);
    cycles -= pass.cycles;
    pass.loop->fetches_items_if = is_uncached;
    while (at < items.count && (wanted > 0 || (pass_at == planner->passes.count - 1 && wanted > -MOST_LINES_AT_ONCE))) {
      const Item item = items.items[at];
      const double left = (double)divide_up(item.bytes - done, line),
                   each = fmin(ceil(left / pass.runs), fmax(wanted, 1));
      PUSH(planner->arena, pass.loop->portions, (Portion){item.use, item.bytes + done, (int)each});
      wanted -= each;
      const double fetched = fmin(each * pass.runs, left);
      lines -= fetched;
      done += (int64_t)fetched * line;
      if (done < item.bytes) continue;
      done = 0;
      at++;
    }
  }
}

static bool plan_loop(Planner planner, Nest *loop) {
  Pool *pool = planner.assumptions->kernel->pool;
  if (step_of(loop) > 1 || !list_passes(&planner, loop, 1) || planner.passes.count < 2) return false;
  Items items = {0};
  int64_t bytes = 0;
  FOR_EACH (const Home *, home, planner.homes->list)
    FOR_EACH (Use, use, home->uses) {
      const int64_t own = item_bytes(&planner, home, use, loop);
      if (!own) continue;
      PUSH(planner.arena, items, (Item){use, own});
      bytes += own;
      break;
    }
  if (!items.count) return false;
  const Expr *is_uncached = expr_binary(pool, OP_GREATER, items.items[0].use.access->tensor->dimensions[0],
                                        expr_integer(pool, UNCACHED_BYTES / bytes));
  expr_suggest_name(is_uncached, "is_uncached", false);
  if (!is_integer_constant(is_uncached, 0))
    share_out(&planner, items, (double)bytes / planner.assumptions->machine->line_bytes, is_uncached);
  FOR_EACH (Pass, pass, planner.passes)
    if (pass.loop->portions.count) PUSH(planner.arena, loop->passes, pass.loop);
  return true;
}

bool plan_items(Arena *arena, const Assumptions *assumptions, const Homes *homes, Nest *root) {
  Nest *loop = root;
  if (loop->kind == NEST_LOOP && loop->index->origin.length && loop->children.count == 1)
    loop = loop->children.items[0];
  return loop->kind == NEST_LOOP && plan_loop((Planner){arena, assumptions, homes, {0}}, loop);
}
