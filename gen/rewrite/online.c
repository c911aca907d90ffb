// Takes a softmax's keys a block at a time, each block with a maximum of its own, so that no row of scores is stored:
//
//   for head, row_block:                 the tasks
//     for key_block:
//       pack keys and values             once for all rows that share them
//       for row:
//         score, top, weight = exp(score - top), parts = sum(key: weight * value)
//     for row: result = sum(key_block: exp(top - shift) * parts)
//
// A running maximum would save the room for the parts, but these need no scan, and let blocks be tasks too. A row
// goes through a block only as far as its extent and its mask reach.
#include "gen/rewrite/softmax.h"

#include <float.h>

enum {
  KEYS = 256,      // of a block: a run, as lowering would cut a long sum
  MOST_ROWS = 192, // that share a packed block: enough to repay packing, and few enough for their parts to stay near
  FEWEST_ROWS = 8, // that repay it at all
  MOST_TASKS_SHIFT = 5,
  DEVICE_TASKS_SHIFT = 9,
  SELDOM = 4, // for the cost model: one block in so many is a row's first, or is within its window
};

typedef struct {
  Kernel *kernel;
  Pool *pool;
  const Kernel *old;
  const Softmax *softmax;
  bool packs;
  Indices outer, inner; // the rows around a block and within it
  Indices sharers;      // the softmax's rows that the inner ones stand for
  const Expr *merged;   // the one inner row by those, if they have been merged; or NULL
  Map unmerged;         // and each of those by that row
  Halves keys;          // with all the keys of a block
  const Expr *start;    // of the block
  const Index *taken;   // the keys that a row goes through
  const Index *held;    // and that any does
  const Expr *front;    // how many of those are before the row's first
  Stages queries, panels, stages;
  Rewriter values; // from the softmax's expressions to those of a block
  const Stage *top;
} Blocker;

// Rows ----------------------------------------------------------------------------------------------------------------

static void note_shared_rows(const Softmax *softmax, Arena *arena, const Expr *term, Indices *rows) {
  const Exprs nodes = postorder(arena, &term, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (!node->head.tensor || !has_index(node->free, softmax->key)) continue;
    bool is_vector = false;
    FOR_EACH (const Index *, index, node->free) is_vector |= index != softmax->key && !has_index(softmax->rows, index);
    FOR_EACH (const Index *, index, node->free)
      if (is_vector) PUSH(arena, *rows, index);
  }
}

static bool changes_keys(const Softmax *softmax, const Index *row) {
  return has_index(softmax->end->free, row) || has_index(softmax->is_live->free, row);
}

// The rows that have the same keys and values. Those that differ in how many they take come first.
static Indices find_inner_rows(Arena *arena, const Softmax *softmax) {
  Indices own = {0}, inner = {0};
  FOR_EACH (const Stage *, product, softmax->products) note_shared_rows(softmax, arena, product->body, &own);
  FOR_EACH (WeightedSum, sum, softmax->sums) note_shared_rows(softmax, arena, sum.inner, &own);
  for (int is_ragged = 1; is_ragged >= 0 && own.count; is_ragged--)
    FOR_EACH (const Index *, row, softmax->rows)
      if (!has_index(own, row) && (row->divided || !row->whole) && changes_keys(softmax, row) == is_ragged)
        PUSH(arena, inner, row);
  return inner;
}

// Later rows may take more keys, so blocks from the two ends take turns and any range of tasks gets its share.
static void alternate_blocks(Pool *pool, Halves halves) {
  const Expr *block = expr_index(pool, halves.block), *half = expr_with_integer(pool, OP_SHIFT_RIGHT, block, 1);
  const Expr *from_end =
      expr_binary(pool, OP_SUBTRACT, expr_with_integer(pool, OP_SUBTRACT, halves.block->extent, 1), half);
  const Expr *is_odd = expr_with_integer(pool, OP_NOT_EQUAL, expr_with_integer(pool, OP_BIT_AND, block, 1), 0);
  const Expr *place = expr_select(pool, is_odd, expr_binary(pool, OP_MAX, from_end, expr_integer(pool, 0)), half);
  Index *part = (Index *)halves.part;
  part->extent = replace_node(pool, part->extent, block, place);
  ((Index *)halves.block)->whole = part->whole = replace_node(pool, part->whole, block, place);
}

static const Kernel *with_row_blocks(const Kernel *old, const Softmax *softmax, Indices inner) {
  Pool *pool = old->pool;
  const Index *row = NULL;
  const Expr *others = expr_integer(pool, 1), *grains = expr_integer(pool, MOST_ROWS / ROW_GRAIN);
  FOR_EACH (const Index *, each, inner)
    if (!row && !each->divided && each->extent->range.high > LONGEST_SIDE)
      row = each;
    else
      others = expr_binary(pool, OP_COUNT_PRODUCT, others, bound_of(each));
  if (!row) return old;
  grains = expr_binary(pool, OP_FLOOR_DIVIDE, grains, expr_clamp(pool, others, 1, MOST_ROWS));
  const Expr *most =
      expr_with_integer(pool, OP_MULTIPLY, expr_clamp(pool, grains, 1, MOST_ROWS / ROW_GRAIN), ROW_GRAIN);
  const Expr *length = expr_binary(pool, OP_MIN, fair_length(old, row, MOST_ROWS, ROW_GRAIN), most);
  expr_suggest_name(length, format(pool->arena, "%s_block_length", row->name), false);
  const Halves halves = halve_axis(pool, row, length, most);
  if (changes_keys(softmax, row)) alternate_blocks(pool, halves);
  return with_tiled_axis(old, row, halves, NULL, NULL);
}

// One index through all the rows of a block fills a tile of registers, however few each of their axes has.
static void merge_rows(Blocker *blocker) {
  Pool *pool = blocker->pool;
  const Index *all = blocker->sharers.items[0];
  blocker->merged = expr_index(pool, all);
  for (int at = 1; at < blocker->sharers.count; at++) {
    const Index *row = blocker->sharers.items[at];
    Index *more = new_index(pool, "row", expr_binary(pool, OP_MULTIPLY, all->extent, row->extent));
    more->bound = expr_binary(pool, OP_COUNT_PRODUCT, bound_of(all), bound_of(row));
    more->origin = (Origin){.parts = {all, row}, .divisor = 1};
    all = more;
    blocker->merged =
        expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, blocker->merged, row->extent), expr_index(pool, row));
  }
  blocker->unmerged = unravel_index(pool, expr_index(pool, all), blocker->sharers);
  FOR_EACH (const Index *, row, blocker->sharers)
    map_put(pool->arena, &blocker->values.done, expr_index(pool, row), map_get(&blocker->unmerged, row));
  blocker->inner = (Indices){0};
  PUSH(pool->arena, blocker->inner, all);
}

// Stages of a block ---------------------------------------------------------------------------------------------------

static Indices with_axis(Arena *arena, Indices axes, const Index *last) {
  Indices more = {0};
  FOR_EACH (const Index *, axis, axes) PUSH(arena, more, axis);
  PUSH(arena, more, last);
  return more;
}

// The block's axes, and then those of its rows that `expr` has. NULL has all.
static Indices block_shape(const Blocker *blocker, const Expr *expr) {
  Indices shape = with_axis(blocker->pool->arena, blocker->outer, blocker->keys.block);
  FOR_EACH (const Index *, row, blocker->inner)
    if (!expr || has_index(expr->free, row)) PUSH(blocker->pool->arena, shape, row);
  return shape;
}

static Stage *new_let(const Blocker *blocker, const Stage *source, const char *role, Indices shape, const Expr *body) {
  const char *name = format(blocker->pool->arena, "%s_%s", source->target->name, role);
  return new_stage(blocker->pool, add_temporary(blocker->kernel, name, ROLE_LET, type_of(body), shape), shape, NULL,
                   body);
}

static const Expr *add_to(const Blocker *blocker, Stages *stages, Stage *stage, const char *text) {
  if (text) PUSH(blocker->pool->arena, stage->texts, text);
  PUSH(blocker->pool->arena, *stages, stage);
  return result_of(blocker->pool, stage);
}

static const Stage *maximum_of(const Blocker *blocker) { return blocker->old->stages.items[blocker->softmax->place]; }

// An index through so many of the block's first keys.
static const Index *first_keys(const Blocker *blocker, const Expr *count) {
  const Index *all = blocker->keys.part;
  Index *keys = new_index(blocker->pool, all->name, count);
  keys->bound = all->bound;
  keys->origin = all->origin;
  keys->divided = all->divided;
  keys->whole = expr_binary(blocker->pool, OP_ADD, blocker->start, expr_index(blocker->pool, keys));
  return keys;
}

static const Expr *within_block(const Blocker *blocker, const Expr *count) {
  Pool *pool = blocker->pool;
  return expr_binary(pool, OP_MIN, expr_binary(pool, OP_MAX, count, expr_integer(pool, 0)), blocker->keys.part->bound);
}

static const Expr *of_inner_rows(const Blocker *blocker, const Expr *expr) {
  return substitute_indices(blocker->pool, &blocker->unmerged, expr);
}

// Lanes find the greatest of reals sooner than that of integers.
static const Expr *reach_of_mask(Blocker *blocker, const Expr *reach) {
  Pool *pool = blocker->pool;
  const Softmax *softmax = blocker->softmax;
  const Type real = blocker->old->real;
  const Index *keys = first_keys(blocker, reach);
  const Expr *is_live =
      replace_node(pool, of_inner_rows(blocker, softmax->is_live), expr_index(pool, softmax->key), keys->whole);
  const Expr *count = expr_convert(pool, OP_CONVERT, real, expr_with_integer(pool, OP_ADD, expr_index(pool, keys), 1));
  const Expr *term = expr_select(pool, is_live, count, expr_real(pool, real, 0));
  Stage *stage = new_let(blocker, maximum_of(blocker), "reach",
                         block_shape(blocker, expr_select(pool, is_live, reach, expr_integer(pool, -1))), term);
  const Expr *last = add_to(blocker, &blocker->panels, reducing(pool->arena, stage, REDUCE_MAX, keys),
                            "Find the last key of the block that is not masked.");
  return within_block(blocker, expr_convert(pool, OP_CONVERT, TYPE_I64, last));
}

static void find_taken_keys(Blocker *blocker) {
  Pool *pool = blocker->pool;
  const Softmax *softmax = blocker->softmax;
  const Expr *reach =
      within_block(blocker, expr_binary(pool, OP_SUBTRACT, of_inner_rows(blocker, softmax->end), blocker->start));
  blocker->front = expr_integer(pool, 0);
  if (!is_integer_constant(softmax->begin, 0)) {
    blocker->front =
        within_block(blocker, expr_binary(pool, OP_SUBTRACT, of_inner_rows(blocker, softmax->begin), blocker->start));
    reach = expr_select(pool, expr_binary(pool, OP_LESS, blocker->front, reach), reach, expr_integer(pool, 0));
  }
  if (!is_true(softmax->is_live)) reach = reach_of_mask(blocker, reach);
  blocker->held = blocker->taken = first_keys(blocker, reach);
  if (!blocker->packs) return;

  const Indices shape = block_shape(blocker, reach), block = {shape.items, blocker->outer.count + 1, 0};
  if (shape.count > block.count) {
    Stage *most = new_let(blocker, maximum_of(blocker), "held", block, reach);
    for (int at = block.count; at < shape.count; at++) reducing(pool->arena, most, REDUCE_MAX, shape.items[at]);
    reach = within_block(blocker, add_to(blocker, &blocker->panels, most, "Count the keys that some row takes."));
  }
  blocker->held = first_keys(blocker, reach);
}

// Gives a stage that has the taken keys as an axis these instead, each of which stands for `place` among those.
static void move_keys(const Blocker *blocker, Stage *stage, const Index *keys, const Expr *place) {
  Pool *pool = blocker->pool;
  Map values = {0};
  map_put(pool->arena, &values, blocker->taken, place);
  stage->axes.items[find_index(stage->axes, blocker->taken)] = keys;
  stage->body = substitute_indices(pool, &values, stage->body);
  for (int at = 0; at < stage->target->rank; at++)
    stage->subscripts[at] = substitute_indices(pool, &values, stage->subscripts[at]);
}

static Indices operand_shape(const Blocker *blocker, const Stage *reader, const Expr *operand, bool has_rows) {
  Arena *arena = blocker->pool->arena;
  Indices shape = block_shape(blocker, has_rows ? NULL : operand);
  const bool are_keys_last = runs_along(arena, operand, blocker->taken);
  if (has_index(operand->free, blocker->taken) && !are_keys_last) PUSH(arena, shape, blocker->taken);
  FOR_EACH (const Index *, axis, reader->axes)
    if (has_index(operand->free, axis) && !has_index(shape, axis) && axis != blocker->taken) PUSH(arena, shape, axis);
  if (has_index(operand->free, blocker->taken) && are_keys_last) PUSH(arena, shape, blocker->taken);
  return shape;
}

// They are read by the softmax's own rows, since an output may be in their place.
static void pack_queries(Blocker *blocker, Stage *reader, const Expr *operand, Indices by_block) {
  Pool *pool = blocker->pool;
  Indices shape = {0}, axes = {0};
  FOR_EACH (const Index *, axis, by_block)
    if (axis != blocker->keys.block) PUSH(pool->arena, shape, axis);
  Stage *copy = pack_operand(blocker->kernel, reader, operand, shape);
  Rewriter apart = {.pool = pool};
  Map renewed = {0};
  FOR_EACH (const Index *, axis, shape) {
    if (axis_at >= blocker->outer.count + blocker->inner.count) renew_index(&apart, &renewed, axis);
    if (!blocker->merged || axis != blocker->inner.items[0]) {
      PUSH(pool->arena, axes, axis);
      continue;
    }
    map_put(pool->arena, &apart.done, expr_index(pool, axis), blocker->merged);
    FOR_EACH (const Index *, row, blocker->sharers) {
      const Expr *own = of_inner_rows(blocker, expr_index(pool, row));
      if (own->count) map_put(pool->arena, &apart.done, own, expr_index(pool, row));
      PUSH(pool->arena, axes, row);
    }
  }
  copy->axes = axes;
  rewrite_with_extents(&apart, &renewed, copy);
  add_to(blocker, &blocker->queries, copy, NULL);
}

static void pack_operands(Blocker *blocker, Stage *reader) {
  Pool *pool = blocker->pool;
  Contraction contraction;
  if (!blocker->packs || !find_contraction(pool->arena, reader, &contraction) ||
      !has_index(blocker->inner, contraction.row))
    return;
  const int block_axes = blocker->outer.count + 1;
  FOR_EACH (const Expr *, operand, contraction.right) {
    const Indices shape = operand_shape(blocker, reader, operand, false);
    if (block_shape(blocker, operand).count > block_axes || !has_index(shape, blocker->taken) ||
        shape.count > CKGEN_MAX_RANK)
      continue;
    Stage *copy = pack_operand(blocker->kernel, reader, operand, shape);
    lay_in_strips(copy, contraction.column);
    Rewriter twins = {.pool = pool};
    Map renewed = {0};
    for (int at = block_axes; at < shape.count; at++)
      if (shape.items[at] != blocker->taken) renew_index(&twins, &renewed, shape.items[at]);
    rewrite_with_extents(&twins, &renewed, copy);
    const Index *held = first_keys(blocker, blocker->held->extent);
    move_keys(blocker, copy, held, expr_index(pool, held));
    add_to(blocker, &blocker->panels, copy, NULL);
  }
  FOR_EACH (const Expr *, operand, contraction.left) {
    const Indices shape = operand_shape(blocker, reader, operand, true);
    if (shape.count > CKGEN_MAX_RANK) continue;
    if (!has_index(operand->free, blocker->taken))
      pack_queries(blocker, reader, operand, shape);
    else if (!is_ready(pool->arena, blocker->kernel, operand, contraction.row))
      add_to(blocker, &blocker->stages, pack_operand(blocker->kernel, reader, operand, shape), NULL);
  }
}

static void store_value(Blocker *blocker, const Expr *value, Stage *stage) {
  map_put(blocker->pool->arena, &blocker->values.done, value, add_to(blocker, &blocker->stages, stage, NULL));
}

// In a row's first block, a reduction begins among the keys.
static Stage *from_front(const Blocker *blocker, Stage *stage, const Expr *count) {
  Pool *pool = blocker->pool;
  if (is_integer_constant(blocker->front, 0)) return stage;
  Index *keys = new_index(pool, blocker->taken->name, within_block(blocker, count));
  keys->origin = (Origin){.parts = {blocker->taken}, .divisor = 1};
  move_keys(blocker, stage, keys, expr_binary(pool, OP_ADD, blocker->front, expr_index(pool, keys)));
  return stage;
}

static const Expr *count_own_keys(const Blocker *blocker) {
  return expr_binary(blocker->pool, OP_SUBTRACT, blocker->taken->extent, blocker->front);
}

static void add_weights(Blocker *blocker) {
  Pool *pool = blocker->pool;
  const Softmax *softmax = blocker->softmax;
  const Stage *maximum = maximum_of(blocker);
  const Indices rows = block_shape(blocker, NULL), shape = with_axis(pool->arena, rows, blocker->taken);
  map_put(pool->arena, &blocker->values.done, expr_index(pool, softmax->key), blocker->taken->whole);
  FOR_EACH (const Stage *, product, softmax->products) {
    Stage *stage = new_let(blocker, product, "block", shape, rewrite(&blocker->values, product->body));
    for (int at = product->target->rank; at < product->axes.count; at++)
      reducing(pool->arena, stage, product->reduction, product->axes.items[at]);
    stage->texts = product->texts;
    pack_operands(blocker, stage);
    store_value(blocker, softmax->product_reads.items[product_at], stage);
  }
  const Expr *score = rewrite(&blocker->values, softmax->score);
  if (!score->head.tensor) store_value(blocker, softmax->score, new_let(blocker, maximum, "score", shape, score));

  Stage *top = new_let(blocker, maximum, "parts", rows, rewrite(&blocker->values, softmax->score));
  top->texts = maximum->texts;
  blocker->top = from_front(blocker, reducing(pool->arena, top, REDUCE_MAX, blocker->taken), count_own_keys(blocker));
  add_to(blocker, &blocker->stages, top, NULL);
}

// A block whose scores are all -inf has weights of 0.
static const Expr *above_lowest(Pool *pool, const Expr *top) {
  return expr_binary(pool, OP_MAX, expr_real(pool, type_of(top), type_of(top) == TYPE_F32 ? -FLT_MAX : -DBL_MAX), top);
}

static void add_exponentials(Blocker *blocker) {
  Pool *pool = blocker->pool;
  const Indices shape = with_axis(pool->arena, block_shape(blocker, NULL), blocker->taken);
  map_put(pool->arena, &blocker->values.done, blocker->softmax->block_top,
          above_lowest(pool, result_of(pool, blocker->top)));
  FOR_EACH (const Expr *, weight, blocker->softmax->weights)
    if (!map_get(&blocker->values.done, weight))
      store_value(blocker, weight,
                  new_let(blocker, maximum_of(blocker), "weight", shape, rewrite(&blocker->values, weight)));
}

static const Expr *add_parts(Blocker *blocker, WeightedSum sum) {
  Pool *pool = blocker->pool;
  const Stage *whole = blocker->old->stages.items[sum.place];
  Indices shape = block_shape(blocker, NULL);
  const int rows = shape.count;
  for (int at = 0; at < whole->axes.count - 1; at++)
    if (!has_index(blocker->softmax->rows, whole->axes.items[at])) PUSH(pool->arena, shape, whole->axes.items[at]);
  Stage *parts = reducing(pool->arena, new_let(blocker, whole, "parts", shape, rewrite(&blocker->values, sum.inner)),
                          REDUCE_SUM, blocker->taken);
  parts->texts = whole->texts;
  pack_operands(blocker, parts);
  if (shape.count == rows || is_integer_constant(blocker->front, 0) || !blocker->packs)
    return add_to(blocker, &blocker->stages, from_front(blocker, parts, count_own_keys(blocker)), NULL);

  // Rows share their values only where they begin together, which they do in every block but their first.
  const Expr *zero = expr_integer(pool, 0), *is_first = expr_binary(pool, OP_GREATER, blocker->front, zero);
  Stage *first =
      reducing(pool->arena, new_let(blocker, whole, "first", shape, parts->body), REDUCE_SUM, blocker->taken);
  from_front(blocker, first, expr_select(pool, is_first, count_own_keys(blocker), zero));
  ((Index *)LAST(first->axes))->origin.divisor = SELDOM;
  const Index *later = first_keys(blocker, expr_select(pool, is_first, zero, blocker->taken->extent));
  move_keys(blocker, parts, later, expr_index(pool, later));
  const Expr *rest = add_to(blocker, &blocker->stages, parts, NULL);
  const Expr *both = expr_binary(pool, OP_ADD, rest, add_to(blocker, &blocker->stages, first, NULL));
  return add_to(blocker, &blocker->stages, new_let(blocker, whole, "both", shape, both), NULL);
}

// Joins ---------------------------------------------------------------------------------------------------------------

typedef struct {
  const Index *block; // through those of a row
  const Expr *place;  // of that among all
  Map factors;        // by expression: a read of it
} Join;

static Join start_join(const Blocker *blocker) {
  Pool *pool = blocker->pool;
  const Softmax *softmax = blocker->softmax;
  const Index *all = blocker->keys.block;
  const Expr *length = blocker->keys.part->bound, *first = expr_binary(pool, OP_FLOOR_DIVIDE, softmax->begin, length);
  const Expr *last = expr_binary(pool, OP_FLOOR_DIVIDE, expr_with_integer(pool, OP_SUBTRACT, softmax->end, 1), length);
  const Expr *count = expr_with_integer(pool, OP_ADD, expr_binary(pool, OP_SUBTRACT, last, first), 1);
  if (!is_integer_constant(softmax->begin, 0))
    count = expr_select(pool, expr_binary(pool, OP_LESS, softmax->begin, softmax->end), count, expr_integer(pool, 0));
  Index *block = new_index(pool, all->name, count);
  block->bound = all->extent;
  block->origin = all->origin;
  return (Join){.block = block, .place = expr_binary(pool, OP_ADD, first, expr_index(pool, block))};
}

static const Expr *in_join(const Blocker *blocker, const Join *join, const Expr *expr) {
  Map values = {0};
  map_put(blocker->pool->arena, &values, blocker->keys.block, join->place);
  if (blocker->merged) map_put(blocker->pool->arena, &values, blocker->inner.items[0], blocker->merged);
  return substitute_indices(blocker->pool, &values, expr);
}

// The rows come in the order of the blocks' loops, which they can then share.
static Indices outer_rows_first(const Blocker *blocker, Indices old) {
  Indices axes = {0};
  FOR_EACH (const Index *, row, blocker->outer) PUSH(blocker->pool->arena, axes, row);
  FOR_EACH (const Index *, axis, old)
    if (!has_index(axes, axis)) PUSH(blocker->pool->arena, axes, axis);
  return axes;
}

static Indices join_axes_of(const Blocker *blocker, const Join *join, Indices kept) {
  return with_axis(blocker->pool->arena, outer_rows_first(blocker, kept), join->block);
}

static void add_later_stage(const Blocker *blocker, const Stage *original) {
  Stage *stage = NEW(blocker->pool->arena, Stage);
  *stage = *original;
  bool has_rows = !stage->scan && !stage->accumulates;
  FOR_EACH (const Index *, row, blocker->outer)
    has_rows &= has_index(stage->axes, row) && !is_reduced(stage, find_index(stage->axes, row)) &&
                is_parallel(blocker->pool, stage, row);
  // A `let` keeps its axes in the order of its dimensions.
  if (has_rows && (stage->target->role != ROLE_LET || stage->reduction))
    stage->axes = outer_rows_first(blocker, stage->axes);
  add_to(blocker, &blocker->kernel->stages, stage, NULL);
}

static void add_join(const Blocker *blocker, const Join *join, const Stage *whole, const Expr *term) {
  Arena *arena = blocker->pool->arena;
  Stage *stage = NEW(arena, Stage);
  *stage = *whole;
  stage->axes = join_axes_of(blocker, join, (Indices){whole->axes.items, whole->axes.count - 1, 0});
  stage->body = term;
  stage->texts = (Strings){0};
  add_to(blocker, &blocker->kernel->stages, stage, format(arena, "Join the blocks of %s.", whole->target->name));
}

static void join_sum(Blocker *blocker, Join *join, WeightedSum sum, const Expr *parts) {
  Pool *pool = blocker->pool;
  const Stage *whole = blocker->old->stages.items[sum.place];
  const Expr *factor = in_join(
      blocker, join,
      replace_node(pool, sum.outer, blocker->softmax->block_top, above_lowest(pool, result_of(pool, blocker->top))));
  const Indices shape = join_axes_of(blocker, join, blocker->softmax->rows);
  bool is_of_rows = true;
  FOR_EACH (const Index *, index, factor->free) is_of_rows &= has_index(shape, index);
  if (is_of_rows && !map_get(&join->factors, factor))
    map_put(pool->arena, &join->factors, factor,
            add_to(blocker, &blocker->kernel->stages, new_let(blocker, whole, "factor", shape, factor), NULL));
  parts = in_join(blocker, join, parts);
  const Expr *term = expr_binary(pool, OP_MULTIPLY, is_of_rows ? map_get(&join->factors, factor) : factor, parts),
             *zero = expr_real(pool, type_of(term), 0);
  add_join(blocker, join, whole,
           sum.is_chosen ? expr_select(pool, expr_binary(pool, OP_EQUAL, parts, zero), zero, term) : term);
}

// Forms ---------------------------------------------------------------------------------------------------------------

// With rows of their own, blocks share no loop with their joins, and so are tasks.
static void add_block_stages(const Blocker *blocker) {
  Rewriter twins = {.pool = blocker->pool};
  Map renewed = {0};
  FOR_EACH (const Index *, row, blocker->softmax->rows)
    if (!blocker->packs) renew_index(&twins, &renewed, row);
  const Stages parts[] = {blocker->queries, blocker->panels, blocker->stages};
  for (int part = 0; part < COUNT_OF(parts); part++)
    FOR_EACH (const Stage *, original, parts[part]) {
      Stage *stage = NEW(blocker->pool->arena, Stage);
      *stage = *original;
      rewrite_with_extents(&twins, &renewed, stage);
      add_to(blocker, &blocker->kernel->stages, stage, NULL);
    }
}

static bool is_stored(const Kernel *kernel, Tensors tensors) {
  FOR_EACH (const Stage *, stage, kernel->stages)
    FOR_EACH (const Tensor *, tensor, tensors)
      if (stage->target == tensor) return true;
  return false;
}

static const Kernel *block_softmax(const Kernel *old, const Softmax *softmax, const Expr *length, bool packs) {
  Pool *pool = old->pool;
  Blocker blocker = {.kernel = begin_form_at(old, softmax->place),
                     .pool = pool,
                     .old = old,
                     .softmax = softmax,
                     .packs = packs,
                     .inner = find_inner_rows(pool->arena, softmax),
                     .keys = halve_axis_by(pool, softmax->key, length),
                     .values = {.pool = pool}};
  FOR_EACH (const Index *, row, softmax->rows)
    if (!has_index(blocker.inner, row) && !row->whole) PUSH(pool->arena, blocker.outer, row);
  FOR_EACH (const Index *, row, softmax->rows)
    if (!has_index(blocker.inner, row) && row->whole) PUSH(pool->arena, blocker.outer, row);
  blocker.sharers = blocker.inner;
  if (blocker.inner.count > 1) merge_rows(&blocker);
  if (!is_integer_constant(softmax->begin, 0) && packs)
    ((Index *)blocker.keys.block)->origin.length = expr_with_integer(pool, OP_MULTIPLY, length, SELDOM);
  blocker.start = expr_binary(pool, OP_MULTIPLY, expr_index(pool, blocker.keys.block), length);
  find_taken_keys(&blocker);
  add_weights(&blocker);
  add_exponentials(&blocker);
  Exprs parts = {0};
  FOR_EACH (WeightedSum, sum, softmax->sums) PUSH(pool->arena, parts, add_parts(&blocker, sum));
  add_block_stages(&blocker);

  Join join = start_join(&blocker);
  add_join(&blocker, &join, maximum_of(&blocker), in_join(&blocker, &join, result_of(pool, blocker.top)));
  for (int place = softmax->place + 1, next = 0; place < old->stages.count; place++)
    if (next < parts.count && softmax->sums.items[next].place == place) {
      join_sum(&blocker, &join, softmax->sums.items[next], parts.items[next]);
      next++;
    } else {
      add_later_stage(&blocker, old->stages.items[place]);
    }
  remove_dead_stages(blocker.kernel);
  return is_stored(blocker.kernel, softmax->replaced) ? NULL : blocker.kernel;
}

static bool fits(const Kernel *old, const Machine *machine, int place, Softmax *softmax) {
  return !machine->workers && old->stages.count <= MOST_COPIED_STAGES && find_softmax(old, place, softmax) &&
         softmax->key->extent->range.high > LONGEST_SIDE;
}

Form with_online_softmax(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  Softmax softmax;
  const Indices inner =
      fits(old, machine, place, &softmax) ? find_inner_rows(old->pool->arena, &softmax) : (Indices){0};
  if (!inner.count) return (Form){0};
  const Expr *needs =
      expr_binary(pool, OP_AND, expr_with_integer(pool, OP_GREATER, bound_of(inner.items[0]), 1),
                  expr_with_integer(pool, OP_GREATER_EQUAL, multiply_bounds(pool, inner, (Indices){0}), FEWEST_ROWS));
  const Kernel *tiled = with_row_blocks(old, &softmax, inner);
  if (tiled != old && !find_softmax(tiled, place, &softmax)) return (Form){0};
  return (Form){block_softmax(tiled, &softmax, expr_integer(pool, KEYS), true), needs};
}

// A cache may have room for far more keys than it holds, so the blocks are few.
Form with_keys_as_tasks(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  Softmax softmax;
  if (!fits(old, machine, place, &softmax)) return (Form){0};
  const int shift = machine->processors ? DEVICE_TASKS_SHIFT : MOST_TASKS_SHIFT;
  const Expr *last =
      expr_with_integer(pool, OP_SUBTRACT, expr_clamp(pool, softmax.key->extent, 1, INT64_C(1) << 48), 1);
  const Expr *runs = expr_with_integer(pool, OP_SHIFT_RIGHT, last, __builtin_ctz(KEYS) + shift);
  const Expr *length = expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_ADD, runs, 1), KEYS);
  expr_suggest_name(length, format(pool->arena, "%s_block_length", softmax.key->name), false);
  const Indices inner = find_inner_rows(pool->arena, &softmax);
  Indices outer = {0};
  FOR_EACH (const Index *, row, softmax.rows)
    if (!has_index(inner, row)) PUSH(pool->arena, outer, row);
  const Expr *needs = expr_with_integer(pool, OP_GREATER, softmax.key->extent, 2 * (int64_t)KEYS);
  // With a mask, blocks also skip keys. Their lengths must then be exact as reals.
  needs =
      expr_binary(pool, OP_AND, needs,
                  is_true(softmax.is_live)
                      ? expr_with_integer(pool, OP_LESS, multiply_bounds(pool, outer, (Indices){0}), 1 << shift)
                      : expr_with_integer(pool, OP_LESS, softmax.key->extent, INT64_C(1) << (FLT_MANT_DIG + shift)));
  if (inner.count && !inner.items[0]->divided)
    needs = expr_binary(
        pool, OP_AND, needs,
        expr_binary(pool, OP_OR, expr_with_integer(pool, OP_EQUAL, inner.items[0]->extent, 1),
                    expr_with_integer(pool, OP_LESS, multiply_bounds(pool, inner, (Indices){0}), FEWEST_ROWS)));
  return (Form){block_softmax(old, &softmax, length, false), needs};
}
