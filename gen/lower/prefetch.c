// Lowers prefetches: of the lines that a later iteration of a loop will touch, and of inputs that are read in order.
#include "gen/ir/packing.h"
#include "gen/ir/poly.h"
#include "gen/lower/lowering.h"

static const Index *last_axis(Use use) { return inner_index(use.access->subscripts[use.access->tensor->rank - 1]); }

static void lower_prefetch(Lowering *lowering, const Access *access, Instruction *bytes_ahead) {
  append(&lowering->builder, describe_prefetch(lowering, access, bytes_ahead));
}

void release_prefetches(Lowering *lowering, int kept) {
  while (lowering->prefetches.count > kept) append(&lowering->builder, POP(lowering->prefetches));
}

// One line for each that the current copies begin.
static void prefetch_stretch(Lowering *lowering, Use use, Instruction *bytes_ahead) {
  const Tensor *tensor = use.access->tensor;
  const int line = lowering->machine->line_bytes / ckgen_dtype(tensor->dtype)->bytes;
  const Cursor *along = cursor_of(lowering, last_axis(use));
  Indices axes = {0};
  for (int at = 0; at < tensor->rank; at++)
    if (!has_index(axes, inner_index(use.access->subscripts[at])))
      PUSH(lowering->arena, axes, inner_index(use.access->subscripts[at]));
  first_copy(lowering, use.leaf, axes);
  do
    if (along->copy * along->lanes % line == 0) lower_prefetch(lowering, use.access, bytes_ahead);
  while (next_copy(lowering, axes));
}

// Fetches, in one loop, all the stretches along an index whose own loops are further in.
static void prefetch_rows(Lowering *lowering, const Nest *loop, const Index *along) {
  Builder *builder = &lowering->builder;
  int widest = 1;
  FOR_EACH (Use, use, loop->prefetched[PREFETCH_LATER_STEP])
    if (last_axis(use) == along) widest = (int)greater(widest, ckgen_dtype(use.access->tensor->dtype)->bytes);
  Instruction *extent = lower_expr(lowering, along->extent).value;
  Instruction *counter =
      open_loop(builder, along->name, build_integer(builder, 0), extent, lowering->machine->line_bytes / widest)
          ->counter;
  place_cursor(lowering, along, (Cursor){.start = counter, .lanes = 1, .copies = 1});
  FOR_EACH (Use, use, loop->prefetched[PREFETCH_LATER_STEP])
    if (last_axis(use) == along) prefetch_stretch(lowering, use, NULL);
  close_block(builder);
  map_put(lowering->arena, &lowering->cursors, along, NULL);
}

// A loop over one block of a sum's terms fetches on into the next block.
static Instruction *lower_reach(Lowering *lowering, const Nest *loop) {
  Pool *pool = lowering->kernel->pool;
  const Index *index = loop->index;
  if (!loop->sequential || loop->scan || !index->divided || !is_static(index->divided->extent))
    return lower_extent(lowering, loop);
  const Expr *begin = replace_node(pool, index->whole, expr_index(pool, index), expr_integer(pool, 0));
  return lower_expr(lowering, expr_binary(pool, OP_SUBTRACT, index->divided->extent, begin)).value;
}

// The iteration that is fetched is kept within the extent, so that every address is one of the tensor's.
static void prefetch_ahead(Lowering *lowering, const Nest *loop, Cursor cursor) {
  Builder *builder = &lowering->builder;
  const bool reverse = loop->scan && loop->scan->reverse;
  Instruction *distance = build_integer(builder, (int64_t)loop->prefetch_steps * cursor.copies);
  Instruction *limit =
      reverse ? build_integer(builder, 0)
              : build_binary(builder, OP_SUBTRACT, lower_reach(lowering, loop), build_integer(builder, cursor.copies));
  cursor.start = build_binary(builder, reverse ? OP_MAX : OP_MIN,
                              build_binary(builder, reverse ? OP_SUBTRACT : OP_ADD, cursor.start, distance), limit);
  suggest_name(limit, format(lowering->arena, "%s_last", loop->index->name));
  suggest_name(cursor.start, format(lowering->arena, "%s_ahead", loop->index->name));
  place_cursor(lowering, loop->index, cursor);
  append_comment(builder, "Fetch what a later step will use.");
  Indices done = {0};
  FOR_EACH (Use, use, loop->prefetched[PREFETCH_LATER_STEP]) {
    if (cursor_of(lowering, last_axis(use))) {
      prefetch_stretch(lowering, use, NULL);
    } else if (!has_index(done, last_axis(use))) {
      prefetch_rows(lowering, loop, last_axis(use));
      PUSH(lowering->arena, done, last_axis(use));
    }
  }
}

// Some cores reach their bandwidth only with several streams, but each may end a step within a line.
static int count_streams(int64_t step_bytes, int line) {
  enum { MOST_STREAMS = 4, MOST_WASTED = 2 };
  int streams = MOST_STREAMS;
  while (streams * divide_up(step_bytes / streams, line) > divide_up(step_bytes, line) + MOST_WASTED) streams /= 2;
  return streams;
}

// The next tile's rows follow one another, so they are fetched in order, at the pace at which this tile is read.
// Weights in words are fetched whatever their size, since a model has many tensors and each is read once.
static void prefetch_tile(Lowering *lowering, Use use, const Nest *loop, Cursor cursor) {
  enum { UNCACHED_BYTES = 1 << 20 };
  Builder *builder = &lowering->builder;
  Pool *pool = lowering->kernel->pool;
  const Tensor *tensor = use.access->tensor;
  const Expr *subscripts[CKGEN_MAX_RANK], *zero = expr_integer(pool, 0);
  for (int at = 0; at < tensor->rank; at++) subscripts[at] = zero;
  Indices outer = {0};
  int along = 0;
  for (; !has_index(use.access->subscripts[along]->free, loop->index); along++) {
    const Expr *subscript = use.access->subscripts[along],
               *last = expr_with_integer(pool, OP_SUBTRACT, tensor->dimensions[along], 1);
    subscripts[along] = inner_index(subscript)
                            ? subscript
                            : expr_binary(pool, OP_MAX, expr_binary(pool, OP_MIN, subscript, last), zero);
    FOR_EACH (const Index *, index, subscript->free) {
      if (!cursor_of(lowering, index)) return;
      PUSH(lowering->arena, outer, index);
    }
  }
  const Cursor *across = cursor_of(lowering, inner_index(subscripts[along - 1]));
  const int rows = across->copies * across->lanes;
  const Expr *uncached = use.access->word ? expr_truth(pool, true) : has_at_least(pool, tensor, UNCACHED_BYTES);
  if (rows == 1 || is_integer_constant(uncached, 0)) return;

  first_copy(lowering, use.leaf, outer);
  const int64_t pace = rows * poly_slope(pool, use.access->subscripts[along], loop->index) *
                       integer_of(tensor_bytes(pool, tensor, along + 1));
  const Expr *row = tensor_bytes(pool, tensor, along);
  Instruction *test = lower_expr(lowering, uncached).value;
  const int line = lowering->machine->line_bytes,
            streams = use.access->word ? count_streams(pace * step_of(loop), line) : 1;
  const int distance = tensor->packing.outer ? (int)greater(rows, STRIP_ROWS) : rows;
  Instruction *done = build_binary(builder, OP_MULTIPLY, cursor.start, build_integer(builder, pace / streams));
  Instructions aheads = {0};
  for (int stream = 0; stream < streams; stream++) {
    const Expr *bytes = expr_with_integer(pool, OP_COUNT_PRODUCT, row, distance + stream * rows / streams);
    Instruction *tile = named(lowering, lower_expr(lowering, bytes).value, "tile_bytes", "");
    PUSH(lowering->arena, aheads, named(lowering, build_binary(builder, OP_ADD, tile, done), "ahead", ""));
  }
  if (!is_true(uncached)) open_if(builder, named(lowering, test, tensor->name, "_is_large"));
  // In a burst they would fill the queue of misses, and the arithmetic behind them would wait.
  const bool waits = use.access->word && use.leaf->parent == loop;
  for (int64_t at = streams * divide_up(pace * step_of(loop) / streams, line) - 1; at >= 0; at--) {
    Instruction *bytes =
        build_binary(builder, OP_ADD, aheads.items[at % streams], build_integer(builder, at / streams * line));
    Instruction prefetch = describe_prefetch(lowering, &(Access){.tensor = tensor, .subscripts = subscripts}, bytes);
    prefetch.stays_apart = waits;
    PUSH(lowering->arena, lowering->prefetches, prefetch);
  }
  if (!waits) release_prefetches(lowering, 0);
  if (!is_true(uncached)) close_block(builder);
}

void prefetch_streams(Lowering *lowering, const Nest *loop) {
  const Uses inputs = loop->prefetched[PREFETCH_STREAM];
  Cursor *cursor = cursor_of(lowering, loop->index);
  // The end of a row matters only where rows are short, and then this loop holds others.
  if (!inputs.count || (is_innermost(loop) && !loop->unrolled && (cursor->copies < loop->copies || cursor->last_mask)))
    return;
  cursor->first = 0;
  Instruction *test = is_large(lowering, inputs.items[0].access->tensor);
  if (is_number(test, 0)) return;
  Instructions distances = {0};
  FOR_EACH (const Expr *, bytes, loop->bytes_ahead) PUSH(lowering->arena, distances, lower_expr(lowering, bytes).value);
  // Beside an inner loop, a test costs more than needless prefetches do.
  const bool tests = !is_number(test, 1) && !holds_rolled_loop(loop);
  if (tests) open_if(&lowering->builder, test);
  FOR_EACH (Use, use, inputs) prefetch_stretch(lowering, use, distances.items[use_at]);
  if (tests) close_block(&lowering->builder);
}

// Each pass counts its own runs. From the loops' indices, C compilers would keep every address up to date in every
// iteration, even in a call that fetches nothing.
static void prefetch_items(Lowering *lowering, const Nest *loop) {
  Builder *builder = &lowering->builder;
  const int line = lowering->machine->line_bytes;
  first_copy(lowering, lowering->schedule->leaves.items[loop->first], (Indices){0});
  Instruction *test = lower_expr(lowering, loop->fetches_items_if).value;
  open_if(builder, test);
  Instruction *counter = map_get(&lowering->pass_runs, loop), *runs = get_variable(builder, counter);
  set_variable(builder, counter, build_binary(builder, OP_ADD, runs, build_integer(builder, 1)));
  FOR_EACH (Portion, portion, loop->portions) {
    const Expr *subscripts[CKGEN_MAX_RANK] = {portion.use.access->subscripts[0]};
    for (int at = 1; at < CKGEN_MAX_RANK; at++) subscripts[at] = expr_integer(lowering->kernel->pool, 0);
    Instruction *done = build_binary(builder, OP_MULTIPLY, runs, build_integer(builder, (int64_t)portion.lines * line));
    suggest_name(done, "fetched");
    for (int64_t at = 0; at < portion.lines; at++)
      lower_prefetch(lowering, &(Access){.tensor = portion.use.access->tensor, .subscripts = subscripts},
                     build_binary(builder, OP_ADD, done, build_integer(builder, portion.first + at * line)));
  }
  close_block(builder);
}

void lower_prefetches(Lowering *lowering, const Nest *loop, Cursor cursor) {
  FOR_EACH (const Nest *, pass, loop->passes)
    map_put(lowering->arena, &lowering->pass_runs, pass,
            declare_variable(&lowering->builder, "runs", build_integer(&lowering->builder, 0)));
  if (loop->portions.count) prefetch_items(lowering, loop);
  if (loop->prefetched[PREFETCH_LATER_STEP].count) prefetch_ahead(lowering, loop, cursor);
  if (cursor.copies < loop->copies || cursor.last_mask) return;
  FOR_EACH (Use, use, loop->prefetched[PREFETCH_NEXT_ROWS]) prefetch_tile(lowering, use, loop, cursor);
}
