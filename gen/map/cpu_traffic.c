// Plans for memory that the caches do not hold: which accesses to fetch ahead, and which stores may go past the caches.
// Neither changes a result.
#include "gen/ir/edges.h"
#include "gen/ir/poly.h"
#include "gen/map/cost.h"

#include <math.h>

enum {
  MEMORY_LATENCY = 600,
  NEAREST_PREFETCH = 2,
  FARTHEST_STEP = 4,
  FARTHEST_TERM = 16,
  SHORTEST_PREFETCHED_LOOP = 16,
  MOST_LINES_IN_A_STEP = 16,
  FEW_STREAMS = 2,
  MANY_STREAMS = 6,
  FAR_BYTES = 4096,
  NEAR_BYTES = 256, // the more streams there are, the fewer lines of each can be on their way
};

// Each subscript is a bare index, but an axis before the last may have been cut into blocks.
static bool is_in_order(const Access *access) {
  for (int at = 0; at < access->tensor->rank; at++)
    if (!inner_index(access->subscripts[at])) return false;
  return access->tensor->rank > 0 && bare_index(access->subscripts[access->tensor->rank - 1]);
}

static const Nest *loop_of(Use use, int dimension) {
  return enclosing_loop(use.leaf, inner_index(use.access->subscripts[dimension]));
}

// The loop in which an access jumps from one short stretch of memory to another, which hardware does not foresee.
static Nest *jumping_loop(Use use) {
  const int last = use.access->tensor->rank - 1;
  const Nest *along = loop_of(use, last), *across = NULL;
  for (int at = 0; at < last; at++) {
    const Nest *loop = loop_of(use, at);
    if (!loop || loop->lanes > 1) return NULL;
    if (!across || loop->depth > across->depth) across = loop;
  }
  if (!along || !across || along == across || !is_static(along->index->extent) || across->index->extent->reads ||
      across->unrolled || !across->sequential)
    return NULL;
  const bool whole_rows = along->depth > across->depth || along->unrolled;
  return whole_rows && across == loop_of(use, last - 1) ? NULL : (Nest *)across;
}

// The loop over the rows of a block that is copied out of a wider matrix. Each row ends before hardware has learnt it.
static Nest *loop_down_block(Use use) {
  const Access *access = use.access;
  const int last = access->tensor->rank - 1;
  if (last < 1 || access->writes || use.leaf->profile->stage->reduction || bare_index(access->subscripts[last]))
    return NULL;
  for (int at = 0; at <= last; at++)
    if (!inner_index(access->subscripts[at]) || !loop_of(use, at)) return NULL;
  const Nest *along = loop_of(use, last), *across = loop_of(use, last - 1);
  const bool is_by_rows = along == use.leaf->parent && along->parent == across && along->lanes > 1;
  return is_by_rows && !along->unrolled && !across->unrolled && across->depth > 1 ? (Nest *)across : NULL;
}

// Whether the next task touches other elements.
static bool is_fresh(const Machine *machine, Use use) {
  for (const Nest *loop = root_of(use.leaf);; loop = loop->children.items[0]) {
    if (use.access->axes & axis_bit(use.leaf->profile->stage, loop->index)) return true;
    if (ends_task_loops(machine, loop) || loop->children.items[0]->sequential || is_innermost(loop)) return false;
  }
}

static void add_prefetch(Arena *arena, Nest *loop, Prefetch kind, Use use) {
  FOR_EACH (Use, earlier, loop->prefetched[kind])
    if (earlier.access->tensor == use.access->tensor) return;
  PUSH(arena, loop->prefetched[kind], use);
}

static Nest *find_prefetching_loop(const Assumptions *assumptions, Use use) {
  const Machine *machine = assumptions->machine;
  if (!is_parameter(use.access->tensor)) return NULL;
  Nest *loop = is_in_order(use.access) ? jumping_loop(use) : loop_down_block(use);
  if (!loop || iteration_count(assumptions, loop) < SHORTEST_PREFETCHED_LOOP) return NULL;
  // What comes round again may still have left the caches.
  return is_fresh(machine, use) ||
                 (assumptions->sizes && typical_bytes(assumptions, use.access->tensor) > machine->caches[1].bytes)
             ? loop
             : NULL;
}

static void plan_later_step(Arena *arena, const Assumptions *assumptions, const Homes *homes, Use use) {
  Nest *loop = find_prefetching_loop(assumptions, use);
  if (!loop) return;
  if (!loop->prefetch_steps) {
    const double step = estimate(assumptions, homes, loop).cycles / iteration_count(assumptions, loop);
    loop->prefetch_steps = (int)greater(
        NEAREST_PREFETCH, lesser((int64_t)(MEMORY_LATENCY / step), loop->scan ? FARTHEST_STEP : FARTHEST_TERM));
  }
  add_prefetch(arena, loop, PREFETCH_LATER_STEP, use);
}

static bool covers(Use use, int dimension) {
  return spans(use.access->subscripts[dimension], use.access->tensor, dimension);
}

// A tile of rows that are each read once makes several short streams, which end before hardware has learnt them. This
// gives the loop along such rows, or NULL.
static Nest *loop_along_rows(const Assumptions *assumptions, Use use) {
  const Tensor *tensor = use.access->tensor;
  const Stage *stage = use.leaf->profile->stage;
  if (tensor->role != ROLE_IN || tensor->strided || !stage->reduction || stage->scan) return NULL;
  for (int at = 0; at + 1 < tensor->rank; at++) {
    if (!covers(use, at) || !covers(use, at + 1)) return NULL;
    const Nest *rows = loop_of(use, at);
    Nest *along = (Nest *)loop_of(use, at + 1);
    if (!rows || !along || rows->lanes > 1 || along->depth <= rows->depth) return NULL;
    if (rows->copies == 1) continue;
    if (rows->unrolled || along->unrolled || along->parent != rows) return NULL;
    if (is_constant(along->index->extent) && iteration_count(assumptions, along) < SHORTEST_PREFETCHED_LOOP &&
        is_innermost(along))
      return NULL;
    // An operand that is broadcast is read too slowly to need it.
    bool on_lanes = along->lanes > 1;
    for (const Nest *inner = use.leaf->parent; inner != along; inner = inner->parent) {
      if (!is_constant(inner->index->extent)) return NULL;
      on_lanes |= inner->lanes > 1 && use.access->axes & axis_bit(stage, inner->index);
    }
    double item = ckgen_dtype(tensor->dtype)->bytes;
    for (int inner = at + 2; inner < tensor->rank; inner++)
      item *= is_constant(tensor->dimensions[inner]) ? (double)integer_of(tensor->dimensions[inner]) : INFINITY;
    const double step_bytes = item * rows->copies * (double)step_of(along);
    return on_lanes && step_bytes <= MOST_LINES_IN_A_STEP * assumptions->machine->line_bytes ? along : NULL;
  }
  return NULL;
}

// The same for rows of words, which are the lanes.
static Nest *loop_along_words(const Assumptions *assumptions, Use use) {
  const Tensor *tensor = use.access->tensor;
  const Nest *rows = use.access->word && tensor->role == ROLE_IN && !tensor->strided ? lane_loop(use.leaf) : NULL;
  for (int at = 0; rows && at + 1 < tensor->rank; at++) {
    const Expr *next = use.access->subscripts[at + 1];
    if (!is_place_of(use.access->subscripts[at], rows->index) || next->free.count != 1) continue;
    const Nest *along = enclosing_loop(use.leaf, next->free.items[0]);
    return along && along->depth > rows->depth && poly_slope(assumptions->kernel->pool, next, along->index) > 0 &&
                   is_constant(tensor_bytes(assumptions->kernel->pool, tensor, at + 2))
               ? (Nest *)along
               : NULL;
  }
  return NULL;
}

// Inputs with rows of one length that are read side by side are as a rule one buffer, passed once for each type.
static bool repeats_rows(Pool *pool, const Nest *loop, Use use) {
  FOR_EACH (Use, earlier, loop->prefetched[PREFETCH_NEXT_ROWS])
    if (use.access->word && earlier.access->tensor->dtype != use.access->tensor->dtype &&
        tensor_bytes(pool, earlier.access->tensor, 0) == tensor_bytes(pool, use.access->tensor, 0))
      return true;
  return false;
}

// A copy of a block has no arithmetic to hide its stalls behind, so its prefetches only shorten them.
bool is_prefetched(const Assumptions *assumptions, Use use) {
  return loop_along_rows(assumptions, use) || loop_along_words(assumptions, use) ||
         (is_in_order(use.access) && find_prefetching_loop(assumptions, use));
}

bool can_stream(const Kernel *kernel, const Home *home) {
  const Use use = home->uses.items[0];
  const Tensor *tensor = home->tensor;
  if (tensor->role != ROLE_OUT || home->uses.count > 1 || !is_in_order(use.access) ||
      tensor->dtype != dtype_of_real(kernel->real))
    return false;
  for (int at = 0, depth = 0; at < tensor->rank; at++) {
    const Nest *loop = loop_of(use, at);
    depth += loop->index->divided != NULL;
    if (loop->depth != depth++ || loop->scan || (loop->lanes > 1) != (at == tensor->rank - 1)) return false;
  }
  return true;
}

// How many bytes after the element that its stage stores an input is read, a register at a time; or NULL if that is not
// a constant number of elements, rows and planes.
static const Expr *bytes_beyond_store(Pool *pool, Use use) {
  const Stage *stage = use.leaf->profile->stage;
  const Tensor *tensor = use.access->tensor;
  const Use store = {use.leaf, &LAST(use.leaf->profile->accesses)};
  if (tensor->role != ROLE_IN || stage->reduction || stage->scan || tensor->rank != stage->target->rank ||
      !is_in_order(store.access) || loop_of(store, tensor->rank - 1)->lanes == 1)
    return NULL;
  const Expr *bytes = expr_integer(pool, 0);
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *offset = inner_offset(pool, use.access->subscripts[at], inner_index(stage->subscripts[at]));
    if (!offset || (tensor->strided && integer_of(offset))) return NULL;
    if (integer_of(offset) > 0 && at < tensor->rank - 1)
      bytes =
          expr_binary(pool, OP_ADD, bytes, expr_binary(pool, OP_MULTIPLY, offset, tensor_bytes(pool, tensor, at + 1)));
  }
  return bytes;
}

// Of a stencil's reads, only that which comes first to each line needs it fetched.
static const Expr *farthest_read(Pool *pool, const Home *home, const Nest *loop) {
  const Expr *most = expr_integer(pool, 0);
  FOR_EACH (Use, use, home->uses) {
    const Expr *bytes = use.leaf->parent == loop ? bytes_beyond_store(pool, use) : NULL;
    if (bytes) most = expr_binary(pool, OP_MAX, most, bytes);
  }
  return most;
}

// If an earlier pass has brought a lone stream's row in, the next row is fetched while this one's results are stored.
static const Expr *stream_distance(Pool *pool, const Homes *homes, Use use, int streams) {
  const Tensor *tensor = use.access->tensor;
  const Home *home = map_get(&homes->by_tensor, tensor);
  const Nest *loop = use.leaf->parent, *first = home->uses.items[0].leaf;
  const Expr *distance = expr_binary(pool, OP_ADD, farthest_read(pool, home, loop),
                                     expr_integer(pool, streams <= FEW_STREAMS ? FAR_BYTES : NEAR_BYTES));
  if (streams > 1 || encloses(loop, first) || !loop->parent || !encloses(loop->parent, first) || tensor->strided)
    return distance;
  const Expr *ahead = expr_binary(pool, OP_ADD, tensor_bytes(pool, tensor, tensor->rank - 1), distance);
  expr_suggest_name(ahead, "next_row", false);
  return ahead;
}

// Hardware fetches a few streams well enough, unless streamed stores compete with them.
static void plan_streams(Arena *arena, const Assumptions *assumptions, const Homes *homes, Nests roots) {
  Map has_items = {0};
  FOR_EACH (Nest *, root, roots)
    if (plan_items(arena, assumptions, homes, root)) map_put(arena, &has_items, root, root);
  Nests loops = {0};
  FOR_EACH (const Home *, home, homes->list)
    FOR_EACH (Use, use, home->uses) {
      if (map_get(&has_items, root_of(use.leaf)) || !bytes_beyond_store(assumptions->kernel->pool, use)) continue;
      Access *beside = NEW(arena, Access);
      *beside = (Access){.tensor = home->tensor, .subscripts = use.leaf->profile->stage->subscripts};
      if (!use.leaf->parent->prefetched[PREFETCH_STREAM].count) PUSH(arena, loops, use.leaf->parent);
      add_prefetch(arena, use.leaf->parent, PREFETCH_STREAM, (Use){use.leaf, beside});
    }
  FOR_EACH (Nest *, loop, loops) {
    Uses *inputs = &loop->prefetched[PREFETCH_STREAM];
    bool pays = inputs->count >= MANY_STREAMS;
    FOR_EACH (Use, use, *inputs)
      pays |= ((const Home *)map_get(&homes->by_tensor, use.leaf->profile->stage->target))->streams;
    if (!pays) inputs->count = 0;
    FOR_EACH (Use, use, *inputs)
      PUSH(arena, loop->bytes_ahead, stream_distance(assumptions->kernel->pool, homes, use, inputs->count));
  }
}

void plan_traffic(Arena *arena, const Assumptions *assumptions, const Homes *homes, Nests roots) {
  if (!assumptions->machine->line_bytes) return;
  FOR_EACH (Home *, home, homes->list)
    FOR_EACH (Use, use, home->uses) {
      if (home->kind != HOME_PARAMETER) continue;
      Nest *along = (use.access->word ? loop_along_words : loop_along_rows)(assumptions, use);
      if (along && !repeats_rows(assumptions->kernel->pool, along, use))
        add_prefetch(arena, along, PREFETCH_NEXT_ROWS, use);
      plan_later_step(arena, assumptions, homes, use);
      home->streams = assumptions->machine->streams && can_stream(assumptions->kernel, home);
    }
  FOR_EACH (const Home *, home, homes->list)
    if (home->kind == HOME_OUTPUT)
      ((Home *)map_get(&homes->by_tensor, home->host))->streams = false; // it is in the cache already
  plan_streams(arena, assumptions, homes, roots);
}
