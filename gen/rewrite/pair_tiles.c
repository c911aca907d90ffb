// Computes the values of pairs again, a tile at a time, so that none is stored and each serves all the sums that need
// it:
//
//   for batch, group:                    the tasks
//     for column_block of the group:
//       pack what the columns have       once for all rows
//       for row_block:
//         values[row, column]            as far as the tile's rows reach
//         by_column += sum(row)
//         by_row[group] += sum(column)
//   by_row = sum(group)
//
// The groups depend on the sizes alone, so the bits do not depend on the shares.
#include "gen/rewrite/pairs.h"

enum {
  ROWS = 4 * ROW_GRAIN,
  COLUMN_GRAIN = 64,
  MOST_COLUMNS = 256,
  FEWEST_TASKS = 8,         // each group has sums for all rows, so there are no more than give this many
  FEWEST_PAIRS = 256 * 256, // fewer stay in a cache
  TILE_AXES = 3,            // the group and the two blocks
};

typedef enum { LEVEL_COLUMNS, LEVEL_TILE } Level;

// The indices that stand for the row and the column in some stages.
typedef struct {
  const Index *row, *column;
  Map others; // twins of their other axes
} Sides;

typedef struct {
  Kernel *kernel;
  Pool *pool;
  Arena *arena;
  const Pairs *pairs;
  const Index *group, *column_block, *row_block;
  const Expr *column_start, *row_start, *length;
  const Expr *rows, *columns; // that a tile takes
  Sides block, shared;        // for all the columns of a block; and for the stages of a tile that are no products
  Sides *sides;               // of the stage at hand
  Map parts;                  // by tensor of a member: its Part
  Map copies;                 // by a read of an input: that of its copy
  Stages by_group, by_block, by_tile, stores;
} Tiler;

typedef struct {
  const Stage *whole;
  const Tensor *tensor;
  Level level;
} Part;

static bool is_role(const Pairs *pairs, const Index *axis) {
  return axis == pairs->row || axis == pairs->column || has_index(pairs->batch, axis);
}

// Blocks --------------------------------------------------------------------------------------------------------------

// The most elements that a row or a column has in an operand.
static const Expr *count_depth(Pool *pool, const Pairs *pairs) {
  const Expr *most = expr_integer(pool, 1);
  FOR_EACH (Member, member, pairs->members) {
    const Expr *own = expr_integer(pool, 1);
    FOR_EACH (const Index *, axis, member.stage->axes)
      if (!is_role(pairs, axis))
        own = expr_binary(pool, OP_COUNT_PRODUCT, own, expr_clamp(pool, axis->extent, 1, INT16_MAX));
    most = expr_binary(pool, OP_MAX, most, own);
  }
  return most;
}

static const Expr *steps_through(Pool *pool, const Expr *count, const Expr *step) {
  const Expr *last = expr_with_integer(pool, OP_SUBTRACT, expr_with_integer(pool, OP_MAX, count, 0), 1);
  return expr_with_integer(pool, OP_ADD, expr_binary(pool, OP_FLOOR_DIVIDE, last, step), 1);
}

static const Index *new_count(const Tiler *tiler, const Index *axis, const char *role, const Expr *count) {
  return new_index(tiler->pool, format(tiler->arena, "%s_%s", axis->name, role), count);
}

static const Index *new_side(const Tiler *tiler, const Index *axis, const Expr *count) {
  const bool is_row = axis == tiler->pairs->row;
  Index *side = new_index(tiler->pool, axis->name, count);
  side->bound = side->origin.length = is_row ? expr_integer(tiler->pool, ROWS) : tiler->length;
  side->divided = axis;
  side->whole =
      expr_binary(tiler->pool, OP_ADD, is_row ? tiler->row_start : tiler->column_start, expr_index(tiler->pool, side));
  return side;
}

static Sides new_sides(const Tiler *tiler) {
  return (Sides){
      new_side(tiler, tiler->pairs->row, tiler->rows), new_side(tiler, tiler->pairs->column, tiler->columns), {0}};
}

// A block's columns are as many as keep a few panels of them in the second cache. Groups take blocks in turn, since the
// first columns may have the most rows.
static void cut_blocks(Tiler *tiler, const Machine *machine) {
  enum { PANELS = 4 };
  Pool *pool = tiler->pool;
  const Pairs *pairs = tiler->pairs;
  const int64_t room = machine->caches[1].bytes / PANELS / (tiler->kernel->real == TYPE_F32 ? 4 : 8) / COLUMN_GRAIN;
  const Expr *depth = expr_clamp(pool, count_depth(pool, pairs), 1, INT32_MAX);
  const Expr *grains = expr_binary(pool, OP_FLOOR_DIVIDE, expr_integer(pool, room), depth);
  tiler->length =
      expr_with_integer(pool, OP_MULTIPLY, expr_clamp(pool, grains, 1, MOST_COLUMNS / COLUMN_GRAIN), COLUMN_GRAIN);
  expr_suggest_name(tiler->length, format(tiler->arena, "%s_block_length", pairs->column->name), false);
  const Expr *blocks = steps_through(pool, pairs->column->extent, tiler->length), *batch = expr_integer(pool, 1);
  FOR_EACH (const Index *, axis, pairs->batch)
    batch = expr_binary(pool, OP_MULTIPLY, batch, expr_clamp(pool, axis->extent, 1, FEWEST_TASKS));
  const Expr *wanted = steps_through(pool, expr_integer(pool, FEWEST_TASKS), batch);
  const Expr *groups = expr_clamp(pool, expr_binary(pool, OP_MIN, wanted, blocks), 1, FEWEST_TASKS);
  expr_suggest_name(groups, format(tiler->arena, "%s_groups", pairs->column->name), false);
  const Expr *rows = expr_integer(pool, ROWS);
  tiler->group = new_count(tiler, pairs->column, "group", groups);
  tiler->column_block = new_count(tiler, pairs->column, "block", steps_through(pool, blocks, groups));
  tiler->row_block = new_count(tiler, pairs->row, "block", steps_through(pool, pairs->row->extent, rows));
  // For the cost model, one group has all the blocks.
  ((Index *)tiler->group)->origin = (Origin){.parts = {new_index(pool, "one", expr_integer(pool, 1))}, .divisor = ROWS};
  ((Index *)tiler->column_block)->origin = (Origin){{pairs->column}, MOST_COLUMNS, tiler->length};
  ((Index *)tiler->row_block)->origin = (Origin){{pairs->row}, ROWS, rows};

  const Expr *block =
      expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, expr_index(pool, tiler->column_block), groups),
                  expr_index(pool, tiler->group));
  tiler->column_start = expr_binary(pool, OP_MULTIPLY, block, tiler->length);
  tiler->row_start = expr_binary(pool, OP_MULTIPLY, expr_index(pool, tiler->row_block), rows);
  tiler->columns = expr_binary(pool, OP_MIN, tiler->length,
                               expr_binary(pool, OP_SUBTRACT, pairs->column->extent, tiler->column_start));
  tiler->rows = expr_binary(pool, OP_MIN, rows, expr_binary(pool, OP_SUBTRACT, pairs->row->extent, tiler->row_start));
  tiler->block.column = new_side(tiler, pairs->column, tiler->columns);
  ((Index *)tiler->row_block)->whole = new_side(tiler, pairs->row, tiler->rows)->whole;
  ((Index *)tiler->group)->whole = ((Index *)tiler->column_block)->whole = tiler->block.column->whole;
}

// The axes of the loops around a group's stages, a block's or a tile's.
static Indices outer_axes(const Tiler *tiler, int count) {
  const Index *const own[TILE_AXES] = {tiler->group, tiler->column_block, tiler->row_block};
  Indices axes = {0};
  FOR_EACH (const Index *, axis, tiler->pairs->batch) PUSH(tiler->arena, axes, axis);
  for (int at = 0; at < count; at++) PUSH(tiler->arena, axes, own[at]);
  return axes;
}

static Indices level_axes(const Tiler *tiler, Level level) {
  return outer_axes(tiler, TILE_AXES - (level == LEVEL_COLUMNS));
}

static Stage *add_stage(Tiler *tiler, Stages *list, Stage *stage, const char *text) {
  if (text) PUSH(tiler->arena, stage->texts, text);
  PUSH(tiler->arena, *list, stage);
  return stage;
}

static Stage *new_part(const Tiler *tiler, const Tensor *whole, const char *role, Role kind, Indices shape,
                       const Expr *body) {
  const Tensor *tensor =
      add_temporary(tiler->kernel, format(tiler->arena, "%s%s", whole->name, role), kind, type_of(body), shape);
  return new_stage(tiler->pool, tensor, shape, NULL, body);
}

// A tile takes only the columns that one of its rows reaches, and no rows if there are none.
static void skip_dead_columns(Tiler *tiler) {
  Pool *pool = tiler->pool;
  const Pairs *pairs = tiler->pairs;
  if (!pairs->begins.count && !pairs->ends.count) return;
  const Expr *zero = expr_integer(pool, 0), *reach = tiler->columns, *front = zero;
  FOR_EACH (const Expr *, end, pairs->ends)
    reach = expr_binary(pool, OP_MIN, reach, expr_binary(pool, OP_SUBTRACT, end, tiler->column_start));
  FOR_EACH (const Expr *, begin, pairs->begins)
    front = expr_binary(pool, OP_MAX, front, expr_binary(pool, OP_SUBTRACT, begin, tiler->column_start));
  const Index *row = new_side(tiler, pairs->row, tiler->rows);
  reach = replace_node(pool, expr_select(pool, expr_binary(pool, OP_LESS, front, reach), reach, zero),
                       expr_index(pool, pairs->row), row->whole);
  Stage *most =
      new_part(tiler, &(Tensor){.name = pairs->column->name}, "_taken", ROLE_LET, level_axes(tiler, LEVEL_TILE), reach);
  add_stage(tiler, &tiler->by_tile, reducing(tiler->arena, most, REDUCE_MAX, row),
            "Count the columns that some row takes.");
  tiler->columns = expr_binary(pool, OP_MIN, expr_binary(pool, OP_MAX, result_of(pool, most), zero), tiler->length);
  tiler->rows = expr_select(pool, expr_binary(pool, OP_GREATER, tiler->columns, zero), tiler->rows, zero);
}

// Stages of a tile ----------------------------------------------------------------------------------------------------

static const Index *own_axis(const Tiler *tiler, const Index *axis) {
  if (axis == tiler->pairs->row) return tiler->sides->row;
  if (axis == tiler->pairs->column) return tiler->sides->column;
  return has_index(tiler->pairs->batch, axis) ? axis : twin_of(tiler->pool, &tiler->sides->others, axis);
}

static const Expr *tile_node(void *data, const Expr *old, const Expr *const *operands) {
  const Tiler *tiler = data;
  Pool *pool = tiler->pool;
  if (bare_index(old)) {
    const Index *own = own_axis(tiler, bare_index(old));
    return own->divided ? own->whole : expr_index(pool, own);
  }
  const Part *part = old->head.tensor ? map_get(&tiler->parts, old->head.tensor) : NULL;
  if (!part) return NULL;
  const Indices outer = level_axes(tiler, part->level);
  const Expr *subscripts[CKGEN_MAX_RANK];
  int rank = 0;
  FOR_EACH (const Index *, axis, outer) subscripts[rank++] = expr_index(pool, axis);
  for (int at = 0; at < old->head.tensor->rank; at++) {
    const Index *axis = bare_index(part->whole->subscripts[at]);
    if (has_index(outer, axis)) continue;
    subscripts[rank++] = is_role(tiler->pairs, axis) ? expr_index(pool, own_axis(tiler, axis)) : operands[1 + at];
  }
  // A value that stays in a register has no load for its guard to mask.
  const Expr *read = expr_read(pool, part->tensor, operands[0], subscripts);
  if (is_static(operands[0]) || !is_real(type_of(read))) return read;
  return expr_select(pool, operands[0], read, expr_real(pool, type_of(read), 0));
}

static const Expr *in_tile(Tiler *tiler, const Expr *expr) {
  return rewrite(&(Rewriter){.pool = tiler->pool, .rule = tile_node, .data = tiler}, expr);
}

static Indices own_results(const Tiler *tiler, const Stage *whole, Indices shape) {
  for (int at = 0; at < whole->target->rank; at++)
    if (!has_index(tiler->pairs->batch, bare_index(whole->subscripts[at])))
      PUSH(tiler->arena, shape, own_axis(tiler, bare_index(whole->subscripts[at])));
  return shape;
}

static Stage *add_part(Tiler *tiler, const Stage *whole, Level level, Sides *sides) {
  tiler->sides = sides;
  Stage *stage = new_part(tiler, whole->target, whole->reduction ? "_tile" : "", ROLE_LET,
                          own_results(tiler, whole, level_axes(tiler, level)), in_tile(tiler, whole->body));
  ((Tensor *)stage->target)->range = whole->target->range;
  FOR_EACH (const Index *, axis, whole->axes)
    if (is_reduced(whole, axis_at) && !has_index(tiler->pairs->batch, axis))
      reducing(tiler->arena, stage, whole->reduction, own_axis(tiler, axis));
  stage->in_order = whole->in_order;
  stage->texts = whole->texts;
  Part *part = NEW(tiler->arena, Part);
  *part = (Part){whole, stage->target, level};
  map_put(tiler->arena, &tiler->parts, whole->target, part);
  return add_stage(tiler, level == LEVEL_TILE ? &tiler->by_tile : &tiler->by_block, stage, NULL);
}

// Operands ------------------------------------------------------------------------------------------------------------

static bool is_of_columns(const Tiler *tiler, const Expr *operand) {
  const Exprs nodes = postorder(tiler->arena, &operand, 1);
  FOR_EACH (const Expr *, node, nodes) {
    const Part *part = map_get(&tiler->parts, node->head.tensor);
    if (part && part->level == LEVEL_TILE) return false;
  }
  return has_index(operand->free, tiler->pairs->column) && !has_index(operand->free, tiler->pairs->row);
}

// A copy reads along its operand's rows, whichever way those run. `side` takes the lanes of its reader, or is NULL.
static void pack(Tiler *tiler, Stage *reader, const Expr *operand, const Index *side) {
  Indices shape = {0};
  for (int runs = 0; runs < 2; runs++)
    FOR_EACH (const Index *, axis, reader->axes)
      if (has_index(operand->free, axis) && runs_along(tiler->arena, operand, axis) == runs)
        PUSH(tiler->arena, shape, axis);
  const Level level = is_of_columns(tiler, operand) ? LEVEL_COLUMNS : LEVEL_TILE;
  Sides own = level == LEVEL_COLUMNS ? (Sides){.column = tiler->block.column} : new_sides(tiler);
  const Stage *copy = add_part(tiler, pack_operand(tiler->kernel, reader, operand, shape), level,
                               side || level == LEVEL_COLUMNS ? &own : &tiler->shared);
  if (side) lay_in_strips(copy, own_axis(tiler, side));
}

static bool may_be_replaced(const Kernel *kernel, const Tensor *input) {
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    if (pair.input == input->id) return true;
  return false;
}

// An input is copied for a whole block if a sum may be stored in its place, which that block can then do at once.
static void copy_columns(Tiler *tiler, Stage *reader, const Expr *value) {
  const Exprs nodes = postorder(tiler->arena, &value, 1);
  for (int at = nodes.count - 1; at >= 0; at--) {
    const Expr *read = nodes.items[at];
    if (!read->head.tensor || !may_be_replaced(tiler->kernel, read->head.tensor) || !is_of_columns(tiler, read))
      continue;
    if (map_get(&tiler->copies, read)) {
      reader->body = replace_node(tiler->pool, reader->body, read, map_get(&tiler->copies, read));
      continue;
    }
    Stage alone = *reader;
    alone.body = read;
    pack(tiler, &alone, read, NULL);
    map_put(tiler->arena, &tiler->copies, read, alone.body);
    reader->body = replace_node(tiler->pool, reader->body, read, alone.body);
  }
}

// Whether the stage is a product, whose operands are then packed.
static bool pack_operands(Tiler *tiler, Stage *stage) {
  Contraction contraction = {0};
  const bool is_product = find_contraction(tiler->arena, stage, &contraction) &&
                          !has_index(tiler->pairs->batch, contraction.row) &&
                          !range_within(contraction.column->extent->range, 0, 4);
  FOR_EACH (const Expr *, operand, contraction.right)
    if (is_product && is_of_columns(tiler, operand)) pack(tiler, stage, operand, contraction.column);
  copy_columns(tiler, stage, stage->body);
  if (!is_product || !find_contraction(tiler->arena, stage, &contraction)) return false;
  FOR_EACH (const Expr *, operand, contraction.left)
    if (op_of(operand) != OP_READ || operand->head.tensor->dtype != dtype_of_real(tiler->kernel->real))
      pack(tiler, stage, operand, NULL);
  FOR_EACH (const Expr *, operand, contraction.right)
    if (!is_of_columns(tiler, operand)) pack(tiler, stage, operand, contraction.column);
  return true;
}

// Sums ----------------------------------------------------------------------------------------------------------------

// Whether a block can store its own columns of the result as soon as it has them.
static bool stores_at_once(const Tiler *tiler, const Kernel *old, const Stage *sum) {
  FOR_EACH (const Index *, axis, tiler->pairs->batch)
    if (sums_over(sum, axis)) return false;
  if (sum->target->role != ROLE_LET && sum->target->role != ROLE_OUT) return false;
  bool *is_read = NEW_ARRAY(tiler->arena, bool, old->tensors.count);
  FOR_EACH (const Stage *, stage, old->stages) {
    bool is_member = false;
    FOR_EACH (Member, member, tiler->pairs->members) {
      if (member.place != stage_at) continue;
      is_member = true;
      stage = member.stage;
    }
    const Exprs nodes = is_member || tiler->pairs->is_late[stage_at] ? stage_nodes(tiler->arena, stage) : (Exprs){0};
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor &&
          (!is_member || !has_index(node->free, tiler->pairs->column) || has_index(node->free, tiler->pairs->row)))
        is_read[node->head.tensor->id] = true;
  }
  FOR_EACH (InPlacePair, pair, old->in_place)
    if (pair.output == sum->target->id && is_read[pair.input]) return false;
  return true;
}

static void add_to_total(Tiler *tiler, const Stage *tile, const Stage *zeros, const Expr *const *subscripts) {
  Stage *adder = NEW(tiler->arena, Stage);
  *adder = (Stage){.target = zeros->target,
                   .guard = zeros->guard,
                   .axes = {tile->axes.items, tile->target->rank, 0},
                   .accumulates = true};
  for (int at = 0; at < zeros->target->rank; at++) adder->subscripts[at] = subscripts[at];
  adder->body = expr_binary(tiler->pool, OP_ADD, result_of(tiler->pool, adder), result_of(tiler->pool, tile));
  add_stage(tiler, &tiler->by_tile, adder, NULL);
}

// The stage of the sum, with the terms that `parts` has for its batch and its groups.
// The shape of a tensor that has all the sum's results after the outer axes.
static Indices with_all_results(const Tiler *tiler, const Stage *sum, int outer) {
  Indices shape = outer_axes(tiler, outer);
  Map twins = {0};
  for (int at = 0; at < sum->target->rank; at++)
    if (!has_index(shape, bare_index(sum->subscripts[at])))
      PUSH(tiler->arena, shape, twin_of(tiler->pool, &twins, bare_index(sum->subscripts[at])));
  return shape;
}

static void place_results(Tiler *tiler, const Stage *sum, int outer, const Expr **subscripts) {
  const Indices axes = own_results(tiler, sum, outer_axes(tiler, outer));
  FOR_EACH (const Index *, axis, axes)
    subscripts[axis_at] = axis->divided ? axis->whole : expr_index(tiler->pool, axis);
}

static Stage *total_rows(Tiler *tiler, const Stage *sum, const Stage *tile) {
  const Expr *zero = expr_real(tiler->pool, type_of(sum->body), 0), *subscripts[CKGEN_MAX_RANK] = {0};
  Stage *zeros = new_part(tiler, sum->target, "_parts", ROLE_CARRY, with_all_results(tiler, sum, 1), zero);
  place_results(tiler, sum, 1, subscripts);
  add_to_total(tiler, tile, add_stage(tiler, &tiler->by_group, zeros, NULL), subscripts);
  return join_parts(tiler->pool, sum, zeros->target, outer_axes(tiler, tiler->group != NULL));
}

// Gives the stage that is left for the sum's own place, or NULL.
static Stage *total_columns(Tiler *tiler, const Kernel *old, const Stage *sum, const Stage *tile) {
  Pool *pool = tiler->pool;
  const Indices own = own_results(tiler, sum, level_axes(tiler, LEVEL_COLUMNS));
  const Expr *subscripts[CKGEN_MAX_RANK] = {0};
  FOR_EACH (const Index *, axis, own) subscripts[axis_at] = expr_index(pool, axis);
  Sides block = {.column = tiler->block.column};
  tiler->sides = &block;
  const Indices shape = own_results(tiler, sum, level_axes(tiler, LEVEL_COLUMNS));
  Stage *zeros = new_part(tiler, sum->target, "_block", ROLE_CARRY, shape, expr_real(pool, type_of(sum->body), 0));
  add_to_total(tiler, tile, add_stage(tiler, &tiler->by_block, zeros, NULL), subscripts);

  Stage *store = NEW(tiler->arena, Stage);
  *store = (Stage){.target = sum->target, .guard = sum->guard, .axes = shape, .body = result_of(pool, zeros)};
  add_stage(tiler, &tiler->stores, store, format(tiler->arena, "Store the block of %s.", sum->target->name));
  if (stores_at_once(tiler, old, sum)) {
    for (int at = 0; at < sum->target->rank; at++) store->subscripts[at] = in_tile(tiler, sum->subscripts[at]);
    return NULL;
  }
  store->target =
      new_part(tiler, sum->target, "_parts", ROLE_LET, with_all_results(tiler, sum, 0), store->body)->target;
  place_results(tiler, sum, 0, store->subscripts);
  return join_parts(tiler->pool, sum, store->target, outer_axes(tiler, 0));
}

// Forms ---------------------------------------------------------------------------------------------------------------

static bool has_room(const Pairs *pairs) {
  FOR_EACH (Member, member, pairs->members) {
    int own = 0;
    FOR_EACH (const Index *, axis, member.stage->axes) own += !is_role(pairs, axis);
    if (pairs->batch.count + TILE_AXES + 2 + own - (member.stage->reduction && own) > CKGEN_MAX_RANK) return false;
  }
  return true;
}

static void add_all(Kernel *kernel, Stages stages) {
  FOR_EACH (Stage *, stage, stages) PUSH(kernel->pool->arena, kernel->stages, stage);
}

static const Kernel *tile_pairs(const Kernel *old, const Machine *machine, const Pairs *pairs) {
  Tiler tiler = {.kernel = begin_form(old), .pool = old->pool, .arena = old->pool->arena, .pairs = pairs};
  cut_blocks(&tiler, machine);
  skip_dead_columns(&tiler);
  tiler.shared = new_sides(&tiler);
  Stage **late = NEW_ARRAY(tiler.arena, Stage *, old->stages.count);
  FOR_EACH (Stage *, stage, old->stages)
    if (pairs->is_late[stage_at])
      late[stage_at] = stage;
    else
      PUSH(tiler.arena, tiler.kernel->stages, stage);
  FOR_EACH (Member, member, pairs->members) {
    Stage *whole = NEW(tiler.arena, Stage);
    *whole = *member.stage;
    // A product's tile of registers suits no other stage.
    Sides own = new_sides(&tiler);
    const Stage *tile = add_part(&tiler, whole, LEVEL_TILE, pack_operands(&tiler, whole) ? &own : &tiler.shared);
    if (member.is_sum)
      late[member.place] =
          sums_over(whole, pairs->column) ? total_rows(&tiler, whole, tile) : total_columns(&tiler, old, whole, tile);
  }
  const Stages lists[] = {tiler.by_group, tiler.by_block, tiler.by_tile, tiler.stores};
  for (int at = 0; at < COUNT_OF(lists); at++) add_all(tiler.kernel, lists[at]);
  for (int place = 0; place < old->stages.count; place++)
    if (late[place]) PUSH(tiler.arena, tiler.kernel->stages, late[place]);
  remove_dead_stages(tiler.kernel);
  return tiler.kernel;
}

static bool fits(const Kernel *old, const Machine *machine, int place, Pairs *pairs) {
  return !machine->workers && machine->caches[1].bytes && find_pairs(old, place, pairs) && has_room(pairs);
}

Form with_pairs_in_tiles(const Kernel *old, const Machine *machine, int place) {
  Pairs pairs;
  return (Form){fits(old, machine, place, &pairs) ? tile_pairs(old, machine, &pairs) : NULL, NULL};
}

static const Expr *are_many(Pool *pool, const Pairs *pairs) {
  const Expr *rows = expr_clamp(pool, pairs->row->extent, 0, INT32_MAX),
             *columns = expr_clamp(pool, pairs->column->extent, 0, INT32_MAX);
  const Expr *operands = expr_binary(pool, OP_MULTIPLY, expr_binary(pool, OP_ADD, rows, columns),
                                     expr_clamp(pool, count_depth(pool, pairs), 1, INT16_MAX));
  return expr_binary(pool, OP_GREATER_EQUAL, expr_binary(pool, OP_MULTIPLY, rows, columns),
                     expr_with_integer(pool, OP_MAX, operands, FEWEST_PAIRS));
}

// The pairs of attention can rule out those of the projections around it, which are fewer and call no function.
static int rate_pairs(const Pairs *pairs) {
  bool calls = false;
  FOR_EACH (Member, member, pairs->members) calls |= !member.is_sum && member.stage->body->calls;
  return 1 + calls + 2 * (calls && (pairs->batch.count || pairs->row->extent == pairs->column->extent));
}

// Pairs with a side as long as their depth never outnumber the elements of their operands.
static bool can_be_many(const Pairs *pairs) {
  FOR_EACH (Member, member, pairs->members)
    FOR_EACH (const Index *, axis, member.stage->axes)
      if (!is_role(pairs, axis) && (axis->extent == pairs->row->extent || axis->extent == pairs->column->extent))
        return false;
  return true;
}

// `depth` may be NULL, for any.
static bool find_best(const Kernel *kernel, const Machine *machine, const Expr *depth, Pairs *best) {
  int most = 0;
  Pairs pairs;
  for (int place = 0; place < kernel->stages.count; place++) {
    if (!fits(kernel, machine, place, &pairs) || !can_be_many(&pairs) || rate_pairs(&pairs) <= most ||
        (depth && count_depth(kernel->pool, &pairs) != depth))
      continue;
    most = rate_pairs(&pairs);
    *best = pairs;
  }
  return most;
}

// Pairs of one depth are tiled together, if any are many. Deeper ones may then be far too few to repay it.
Form with_many_pairs_in_tiles(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  Form all = {old, NULL};
  const Expr *is_any_many = expr_truth(pool, false), *depth = NULL;
  for (Pairs pairs; find_best(all.kernel, machine, depth, &pairs);) {
    depth = count_depth(pool, &pairs);
    is_any_many = expr_binary(pool, OP_OR, is_any_many, are_many(pool, &pairs));
    all.kernel = tile_pairs(all.kernel, machine, &pairs);
  }
  if (all.kernel == old) return (Form){0};
  // Nor may an earlier pass through the pairs store them all.
  for (place = 0; place < all.kernel->stages.count; place++) {
    const Form form = with_rows_in_blocks(all.kernel, machine, place);
    if (form.kernel) all = (Form){form.kernel, both_needs(pool, all.needs, form.needs)};
  }
  return (Form){all.kernel, both_needs(pool, is_any_many, all.needs)};
}
