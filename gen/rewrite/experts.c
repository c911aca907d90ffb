// Multiplies together the rows that pick the same matrix, as tokens pick experts in `w[id[t], n, k] * x[t, k]`. A scan
// lists each matrix's rows, and the product then goes through the matrices, and through their lists a tile at a time.
#include "gen/rewrite/parts.h"

enum {
  TILE = 4,        // rows. A list's last tile repeats its last row, and stores the same results again
  USUAL_TILES = 8, // for the cost model
};

typedef struct {
  const Expr *pick, *count; // the subscript from data, and its dimension
  bool may_miss;            // the picks past the last matrix then get a list, and after that so do the negative ones
} Choice;

static const Expr *bounds_test(Pool *pool, Choice choice, const Expr *pick, bool is_upper) {
  return is_upper ? expr_binary(pool, OP_LESS, pick, choice.count) : expr_with_integer(pool, OP_GREATER_EQUAL, pick, 0);
}

// Whether a pick that is outside may stand for any other on its side: it only subscripts such dimensions, under their
// bounds tests.
static bool is_only_a_subscript(Pool *pool, Exprs nodes, const Choice *choice) {
  const Expr *above = bounds_test(pool, *choice, choice->pick, false),
             *below = bounds_test(pool, *choice, choice->pick, true);
  bool has_above = is_true(above), has_below = false, is_plain = true;
  FOR_EACH (const Expr *, node, nodes) {
    has_above |= node == above;
    has_below |= node == below;
    for (int at = 0; at < node->count && node != above && node != below; at++)
      is_plain &= node->operands[at] != choice->pick ||
                  (node->head.tensor && node->head.tensor->dimensions[at - 1] == choice->count);
  }
  return is_plain && has_above && has_below;
}

static bool are_rows(const Kernel *kernel, const Stage *stage, const Expr *pick, const Expr *matrix) {
  const int kept = stage->axes.count - stage->reduced;
  FOR_EACH (const Index *, row, pick->free)
    if (!can_tile(kernel, stage, row) || row == stage->axes.items[kept - 1]) return false;
  for (int at = 1; at < matrix->count; at++)
    FOR_EACH (const Index *, row, pick->free)
      if (matrix->operands[at] != pick && has_index(matrix->operands[at]->free, row)) return false;
  return pick->free.count && has_index(matrix->free, stage->axes.items[kept - 1]) &&
         has_index(matrix->free, stage->axes.items[kept]);
}

static bool find_choice(const Kernel *kernel, const Stage *stage, Choice *choice) {
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  if (has_varying_extents(stage, nodes) || !is_true(stage->guard)) return false;
  FOR_EACH (const Expr *, node, nodes)
    FOR_EACH (InPlacePair, pair, kernel->in_place)
      if (node->head.tensor && node->head.tensor->id == pair.input && stage->target->id == pair.output) return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor == stage->target) return false;
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 1; node->head.tensor && at < node->count; at++) {
      *choice = (Choice){node->operands[at], node->head.tensor->dimensions[at - 1], !is_static(read_guard(node))};
      if (choice->pick->reads && are_rows(kernel, stage, choice->pick, node) &&
          (!choice->may_miss || is_only_a_subscript(kernel->pool, nodes, choice)))
        return true;
    }
  return false;
}

static Tensor *add_list(Kernel *kernel, const char *name, Indices shape) {
  Tensor *tensor = add_temporary(kernel, name, ROLE_CARRY, TYPE_I64, shape);
  tensor->dtype = CKGEN_I32;
  tensor->range = (Range){0, INT32_MAX};
  return tensor;
}

static void add_step(Kernel *kernel, const Scan *scan, const Expr *element, const Expr *value) {
  Stage *stage = new_stage(kernel->pool, element->head.tensor, (Indices){0}, scan, value);
  for (int at = 0; at < stage->target->rank; at++) stage->subscripts[at] = read_subscripts(element)[at];
  PUSH(kernel->pool->arena, kernel->stages, stage);
}

typedef struct {
  const Index *matrix;
  const Expr *length; // of its list
  Tensors rows;       // for each axis of the rows: its values, by matrix and place
} Lists;

static Lists list_rows(Kernel *kernel, const Stage *site, Choice choice, const Expr *all_rows) {
  Pool *pool = kernel->pool;
  Arena *arena = pool->arena;
  const Expr *always = expr_truth(pool, true), *one = expr_integer(pool, 1);
  const Indices rows = choice.pick->free;
  Lists lists = {.matrix =
                     new_index(pool, "matrix", expr_with_integer(pool, OP_ADD, choice.count, choice.may_miss ? 2 : 0))};
  Scan *scan = NEW(arena, Scan);
  *scan = (Scan){.index = new_index(pool, "row", all_rows), .text = "List the rows that pick each matrix."};
  const Indices matrices = {&lists.matrix, 1, 0}, places = {(const Index *[]){lists.matrix, scan->index}, 2, 0};
  const Tensor *lengths = add_list(kernel, format(arena, "%s_rows", site->target->name), matrices);
  Stage *empty = new_stage(pool, lengths, matrices, NULL, expr_integer(pool, 0));
  take_twins(pool, &(Map){0}, empty, 0);
  PUSH(arena, kernel->stages, empty);
  lists.length = read_in_full(pool, lengths, matrices);

  const Map values = unravel_index(pool, expr_index(pool, scan->index), rows);
  const Expr *pick = substitute_indices(pool, &values, choice.pick);
  const Expr *last = expr_binary(pool, OP_SUBTRACT, lists.matrix->extent, one);
  pick = expr_select(pool, expr_with_integer(pool, OP_LESS, pick, 0), last,
                     expr_binary(pool, OP_MIN, pick, choice.may_miss ? choice.count : last));
  const Expr *length = expr_read(pool, lengths, always, &pick);
  FOR_EACH (const Index *, row, rows) {
    PUSH(arena, lists.rows, add_list(kernel, format(arena, "%s_%s", site->target->name, row->name), places));
    add_step(kernel, scan, expr_read(pool, LAST(lists.rows), always, (const Expr *[]){pick, length}),
             map_get(&values, row));
  }
  add_step(kernel, scan, length, expr_binary(pool, OP_ADD, length, one));
  return lists;
}

static Stage *multiply_lists(Pool *pool, const Stage *site, Choice choice, Lists lists, const Expr *all_rows) {
  Arena *arena = pool->arena;
  const Expr *matrix = expr_index(pool, lists.matrix), *last = expr_with_integer(pool, OP_SUBTRACT, lists.length, 1);
  Index *tile = new_index(
            pool, "tile",
            expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_SHIFT_RIGHT, last, __builtin_ctz(TILE)), 1)),
        *row = new_index(pool, "row", expr_integer(pool, TILE));
  tile->bound = all_rows;
  tile->origin = (Origin){.parts = {new_index(pool, "tile", expr_integer(pool, USUAL_TILES))}, .divisor = 1};
  ((Index *)lists.matrix)->stores_apart = tile->stores_apart = row->stores_apart = true;
  const Expr *place = expr_binary(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, expr_index(pool, tile), TILE),
                                  expr_index(pool, row));
  place = expr_binary(pool, OP_MIN, place, last);

  Rewriter listed = {.pool = pool};
  map_put(arena, &listed.done, choice.pick, matrix);
  const Expr *signed_matrix =
      choice.pick->range.low >= 0
          ? matrix
          : expr_select(pool, expr_binary(pool, OP_GREATER, matrix, choice.count), expr_integer(pool, -1), matrix);
  for (int is_upper = 0; is_upper < 2 && choice.may_miss; is_upper++) {
    const Expr *test = bounds_test(pool, choice, choice.pick, is_upper);
    if (!is_constant(test)) map_put(arena, &listed.done, test, bounds_test(pool, choice, signed_matrix, is_upper));
  }
  FOR_EACH (const Index *, axis, choice.pick->free)
    map_put(arena, &listed.done, expr_index(pool, axis),
            expr_read(pool, lists.rows.items[axis_at], expr_truth(pool, true), (const Expr *[]){matrix, place}));
  Stage *stage = NEW(arena, Stage);
  *stage = *site;
  rewrite_stage(&listed, stage);
  stage->axes = (Indices){0};
  PUSH(arena, stage->axes, lists.matrix);
  PUSH(arena, stage->axes, tile);
  PUSH(arena, stage->axes, row);
  FOR_EACH (const Index *, axis, site->axes)
    if (!has_index(choice.pick->free, axis)) PUSH(arena, stage->axes, axis);
  return stage;
}

Form with_rows_by_matrix(const Kernel *old, const Machine *machine, int place) {
  enum { FEWEST_ROWS = 2, MOST_ADDED_AXES = 2 };
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  Choice choice;
  if (machine->workers || site->reduction != REDUCE_SUM || site->scan || site->axes.count - site->reduced < 2 ||
      site->axes.count > MAX_AXES - MOST_ADDED_AXES || !find_choice(old, site, &choice))
    return (Form){0};
  const Expr *all_rows = expr_integer(pool, 1),
             *columns = site->axes.items[site->axes.count - site->reduced - 1]->extent;
  FOR_EACH (const Index *, row, choice.pick->free)
    all_rows =
        expr_binary(pool, OP_COUNT_PRODUCT, all_rows, expr_binary(pool, OP_MAX, row->extent, expr_integer(pool, 0)));
  Kernel *kernel = begin_form_at(old, place);
  const Lists lists = list_rows(kernel, site, choice, all_rows);
  // The lists then take no more room than the results do.
  const Expr *most =
      expr_binary(pool, OP_MIN, expr_with_integer(pool, OP_FLOOR_DIVIDE, all_rows, FEWEST_ROWS), columns);
  const Expr *needs = expr_binary(pool, OP_AND, expr_binary(pool, OP_LESS_EQUAL, choice.count, most),
                                  expr_with_integer(pool, OP_LESS_EQUAL, all_rows, INT32_MAX));
  needs = expr_binary(pool, OP_AND, needs, expr_with_integer(pool, OP_GREATER, choice.count, 0));
  return (Form){end_form_with(kernel, old, place, multiply_lists(pool, site, choice, lists, all_rows)), needs};
}
