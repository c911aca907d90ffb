// Makes a matrix product of a sum over windows, as in a convolution or either of its adjoints, whatever their layout:
//
//   padded[n, i, u, v] = x[n, i, u - 1, v - 1] ?? 0
//   rows[m, o] = sum(i, a, b: padded[n, i, r + a, c + b] * w[o, i, a, b])       where m counts (n, r, c)
//   y[n, o, r, c] = rows[m, o]
//
// The windows are on the side whose elements are broadcast, so neither their strides nor their lengths matter.
#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

enum { LONGEST_AXIS = 1 << 20, MOST_PADDING = 8, SLACK = 64 };

// A subscript that is linear in several indices.
typedef struct {
  const Expr *subscript, *least;
  const Index *place; // through all its values
} Window;

typedef struct {
  Kernel *kernel;
  Pool *pool;
  Stage *sum;
  VECTOR(Window) windows;
  const Expr *needs;
} Convolver;

// Windows -------------------------------------------------------------------------------------------------------------

static const Expr *with_value(Pool *pool, const Expr *expr, const Index *index, int64_t value) {
  return replace_node(pool, expr, expr_index(pool, index), expr_integer(pool, value));
}

static void require_at_most(Convolver *convolver, const Expr *value, const Expr *limit) {
  convolver->needs =
      both_needs(convolver->pool, convolver->needs, expr_binary(convolver->pool, OP_LESS_EQUAL, value, limit));
}

// Its padded copy must be little longer than its axes are, and no arithmetic on it may wrap around.
static bool add_window(Convolver *convolver, const Expr *subscript) {
  Pool *pool = convolver->pool;
  const Expr *start = subscript, *linear = expr_integer(pool, 0), *span = expr_integer(pool, 1), *axes = linear;
  FOR_EACH (const Index *, index, subscript->free) start = with_value(pool, start, index, 0);
  const Expr *least = start;
  bool is_gentle = true;
  FOR_EACH (const Index *, index, subscript->free) {
    const Expr *slope = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, with_value(pool, subscript, index, 1),
                                                         with_value(pool, subscript, index, 0)));
    const Expr *back = poly_canonical(pool, expr_unary(pool, OP_NEGATE, slope));
    const bool rises = poly_nonnegative(pool, slope, (Exprs){0});
    if (!is_static(slope) || (!rises && !poly_nonnegative(pool, back, (Exprs){0}))) return false;
    const Expr *last = expr_with_integer(pool, OP_SUBTRACT, expr_with_integer(pool, OP_MAX, index->extent, 1), 1);
    const Expr *reach = expr_binary(pool, OP_MULTIPLY, rises ? slope : back, last);
    linear = expr_binary(pool, OP_ADD, linear, expr_binary(pool, OP_MULTIPLY, slope, expr_index(pool, index)));
    span = expr_binary(pool, OP_ADD, span, reach);
    axes = expr_binary(pool, OP_ADD, axes, last);
    is_gentle &= range_within(slope->range, -MOST_PADDING, MOST_PADDING);
    if (!rises) least = expr_binary(pool, OP_SUBTRACT, least, reach);
  }
  if (!poly_equal(pool, subscript, expr_binary(pool, OP_ADD, start, linear))) return false;
  const Exprs nodes = postorder(pool->arena, &span, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE) require_at_most(convolver, node, expr_integer(pool, LONGEST_AXIS));
  const Expr *room = expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, axes, MOST_PADDING), SLACK);
  if (!is_gentle) require_at_most(convolver, span, room);
  const Index *place = new_index(pool, subscript->free.items[0]->name, poly_canonical(pool, span));
  PUSH(pool->arena, convolver->windows, (Window){subscript, poly_canonical(pool, least), place});
  return true;
}

static bool slides(const Stage *sum, const Expr *subscript) {
  bool has[2] = {false, false};
  FOR_EACH (const Index *, index, subscript->free) has[is_reduced(sum, find_index(sum->axes, index))] = true;
  return has[0] && has[1] && !subscript->reads;
}

// The read of reals with the most indices, if it has windows; or NULL.
static const Expr *find_sliding_read(Arena *arena, const Stage *sum, const Expr *operand) {
  const Exprs nodes = postorder(arena, &operand, 1);
  const Expr *found = NULL;
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 1; node->head.tensor && is_real(type_of(node)) && at < node->count; at++)
      if (slides(sum, node->operands[at]) && (!found || node->free.count > found->free.count)) found = node;
  return found;
}

static const Expr *place_node(void *data, const Expr *old, const Expr *const *operands) {
  const Convolver *convolver = data;
  Pool *pool = convolver->pool;
  (void)operands;
  if (type_of(old) != TYPE_I64 || old->reads || old->free.count < 2) return NULL;
  FOR_EACH (Window, window, convolver->windows) {
    const Expr *offset = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, old, window.subscript));
    if (is_static(offset))
      return expr_binary(pool, OP_ADD, expr_index(pool, window.place),
                         poly_canonical(pool, expr_binary(pool, OP_ADD, window.least, offset)));
  }
  return NULL;
}

// The dividend, where an adjoint takes a stride back out of its subscript.
static const Expr *without_divisor(const Expr *subscript) {
  return op_of(subscript) == OP_FLOOR_DIVIDE && is_static(subscript->operands[1]) ? subscript->operands[0] : subscript;
}

// Gives the read of a copy that has the operand's value at every place of its windows; or NULL.
static const Expr *pad(Convolver *convolver, const Expr *operand, const Expr *read) {
  Pool *pool = convolver->pool;
  if (operand == read && is_static(read_guard(read)) &&
      read->head.tensor->dtype == dtype_of_real(convolver->kernel->real))
    return read;
  Indices shape = {0};
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < read->head.tensor->rank; at++) {
    const Expr *subscript = without_divisor(read_subscripts(read)[at]);
    if (!subscript->free.count) continue;
    if (subscript->reads || (!bare_index(subscript) && !add_window(convolver, subscript))) return NULL;
    subscripts[shape.count] =
        bare_index(subscript)
            ? subscript
            : poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, subscript, LAST(convolver->windows).least));
    const Index *axis = bare_index(subscript) ? bare_index(subscript) : LAST(convolver->windows).place;
    if (has_index(shape, axis)) return NULL;
    PUSH(pool->arena, shape, axis);
  }
  const Expr *value = rewrite(&(Rewriter){.pool = pool, .rule = place_node, .data = convolver}, operand);
  FOR_EACH (const Index *, index, value->free)
    if (!has_index(shape, index)) return NULL;
  const char *name = read->head.tensor->name;
  Tensor *padded =
      add_temporary(convolver->kernel, format(pool->arena, "%s_padded", name), ROLE_LET, type_of(value), shape);
  padded->is_plain = true;
  Stage *copy = new_stage(pool, padded, shape, NULL, value);
  take_twins(pool, &(Map){0}, copy, 0);
  PUSH(pool->arena, copy->texts, format(pool->arena, "Copy %s with its padding.", name));
  PUSH(pool->arena, convolver->kernel->stages, copy);
  return expr_read(pool, padded, copy->guard, subscripts);
}

// Rows ----------------------------------------------------------------------------------------------------------------

// The sum's results: those that only the windows have, those that only the other side has, and the rest.
typedef struct {
  Indices rows, columns, batch;
} Sides;

static Sides find_sides(Arena *arena, const Stage *sum, const Expr *windowed, const Expr *dense) {
  Sides sides = {0};
  for (int at = 0; at < sum->axes.count - sum->reduced; at++) {
    const bool slides = has_index(windowed->free, sum->axes.items[at]),
               stays = has_index(dense->free, sum->axes.items[at]);
    PUSH(arena, *(slides == stays ? &sides.batch : slides ? &sides.rows : &sides.columns), sum->axes.items[at]);
  }
  return sides;
}

// One index through all the rows fills a tile of registers, however few each of their axes has.
static const Index *merge_rows(Pool *pool, Indices rows, const Expr **place) {
  const Index *all = NULL;
  FOR_EACH (const Index *, row, rows) {
    const Expr *count = expr_with_integer(pool, OP_MAX, row->extent, 0);
    Index *more = new_index(pool, "row", all ? expr_binary(pool, OP_COUNT_PRODUCT, all->extent, count) : count);
    more->origin = (Origin){.parts = {row, all}, .divisor = 1};
    more->stores_apart = true;
    *place = all ? expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, *place, count), expr_index(pool, row))
                 : expr_index(pool, row);
    all = more;
  }
  return all;
}

// Gives the place of the product. Unless the columns are the target's last dimension, a copy turns its results.
static int add_product(const Convolver *convolver, Sides sides) {
  Pool *pool = convolver->pool;
  Stage *whole = convolver->sum, *product = NEW(pool->arena, Stage);
  const Index *column = sides.columns.items[0];
  const Expr *place = NULL;
  const Index *row = merge_rows(pool, sides.rows, &place);
  Indices shape = sides.batch;
  PUSH(pool->arena, shape, row);
  PUSH(pool->arena, shape, column);
  *product = *whole;
  const bool is_turned = bare_index(whole->subscripts[whole->target->rank - 1]) != column;
  if (is_turned) {
    const char *name = format(pool->arena, "%s_rows", whole->target->name);
    *product = *new_stage(pool, add_temporary(convolver->kernel, name, ROLE_LET, type_of(whole->body), shape), shape,
                          NULL, whole->body);
    ((Tensor *)product->target)->is_plain = true;
    product->texts = whole->texts;
  }
  const Expr *result = result_of(pool, product);
  product->axes = shape;
  product->reduced = 0;
  for (int at = whole->axes.count - whole->reduced; at < whole->axes.count; at++)
    reducing(pool->arena, product, REDUCE_SUM, whole->axes.items[at]);
  const Map values = unravel_index(pool, row, sides.rows);
  Rewriter unravelled = {.pool = pool};
  FOR_EACH (const Index *, axis, sides.rows)
    map_put(pool->arena, &unravelled.done, expr_index(pool, axis), map_get(&values, axis));
  rewrite_stage(&unravelled, product);
  take_twins(pool, &(Map){0}, product, 0);
  ((Index *)product->axes.items[sides.batch.count])->stores_apart = true;
  PUSH(pool->arena, convolver->kernel->stages, product);
  if (!is_turned) return convolver->kernel->stages.count - 1;

  whole->axes = (Indices){whole->axes.items, whole->axes.count - whole->reduced, 0};
  whole->reduction = REDUCE_NONE;
  whole->reduced = 0;
  whole->body = replace_node(pool, result, expr_index(pool, row), place);
  PUSH(pool->arena, convolver->kernel->stages, whole);
  return convolver->kernel->stages.count - 2;
}

// A filter's rows are too short to be turned in registers, so that is done once, and not for each block of rows.
static void turn_filters(const Convolver *convolver, const Expr *dense, const Index *column) {
  Pool *pool = convolver->pool;
  Stage *sum = convolver->sum;
  Indices shape = {0};
  FOR_EACH (const Index *, axis, sum->axes)
    if (axis != column && has_index(dense->free, axis)) PUSH(pool->arena, shape, axis);
  if (!shape.count || shape.count == CKGEN_MAX_RANK || runs_along(pool->arena, dense, column)) return;
  FOR_EACH (const Index *, axis, shape)
    if (runs_along(pool->arena, dense, axis) && axis->extent->range.high > LONGEST_SIDE) return;
  PUSH(pool->arena, shape, column);
  Stage *copy = pack_operand(convolver->kernel, sum, dense, shape);
  ((Tensor *)copy->target)->is_plain = true;
  take_twins(pool, &(Map){0}, copy, 0);
  PUSH(pool->arena, convolver->kernel->stages, copy);
}

static const Expr *count_values(Pool *pool, Indices axes) {
  const Expr *count = expr_integer(pool, 1);
  FOR_EACH (const Index *, axis, axes)
    count = expr_binary(pool, OP_COUNT_PRODUCT, count, expr_with_integer(pool, OP_MAX, axis->extent, 0));
  return count;
}

// With fewer columns or terms, the lanes do better along the windows.
static const Expr *is_worthwhile(const Kernel *kernel, const Machine *machine, const Stage *sum, Sides sides) {
  enum { FEWEST_TERMS = 24, FEWEST_ROWS = 12 };
  Pool *pool = kernel->pool;
  const Indices depth = {sum->axes.items + sum->axes.count - sum->reduced, sum->reduced, 0};
  const Expr *fills = expr_with_integer(pool, OP_GREATER_EQUAL, sides.columns.items[0]->extent,
                                        machine_lanes(machine, kernel->real) * 3 / 4);
  return both_needs(pool, fills,
                    both_needs(pool, expr_with_integer(pool, OP_GREATER_EQUAL, count_values(pool, depth), FEWEST_TERMS),
                               expr_with_integer(pool, OP_GREATER_EQUAL, count_values(pool, sides.rows), FEWEST_ROWS)));
}

static bool is_plain_product(const Kernel *kernel, const Stage *sum) {
  if (sum->reduction != REDUCE_SUM || op_of(sum->body) != OP_MULTIPLY || !is_real(type_of(sum->body)) || sum->scan ||
      !may_reorder(kernel, sum) || !is_true(sum->guard) || !sum->target->rank)
    return false;
  FOR_EACH (const Index *, axis, sum->axes)
    if (axis->whole || axis->stores_apart) return false;
  return !has_varying_extents(sum, stage_nodes(kernel->pool->arena, sum));
}

Form with_windows_as_rows(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  if (!machine->caches[1].bytes || !machine->register_bytes || !is_plain_product(old, site)) return (Form){0};
  const int side = !find_sliding_read(pool->arena, site, site->body->operands[0]);
  const Expr *windowed = site->body->operands[side], *dense = site->body->operands[!side];
  const Expr *read = find_sliding_read(pool->arena, site, windowed);
  const Sides sides = find_sides(pool->arena, site, windowed, dense);
  if (!read || !sides.rows.count || sides.columns.count != 1) return (Form){0};
  Convolver convolver = {.kernel = begin_form_at(old, place), .pool = pool, .sum = NEW(pool->arena, Stage)};
  *convolver.sum = *site;
  const Expr *padded = pad(&convolver, windowed, read);
  if (!padded) return (Form){0};
  convolver.sum->body = expr_binary(pool, OP_MULTIPLY, padded, dense);
  turn_filters(&convolver, dense, sides.columns.items[0]);
  const int product = add_product(&convolver, sides);
  for (int at = place + 1; at < old->stages.count; at++)
    PUSH(pool->arena, convolver.kernel->stages, old->stages.items[at]);
  const Form blocked = with_cache_blocks(convolver.kernel, machine, product);
  return (Form){
      blocked.kernel ? blocked.kernel : convolver.kernel,
      both_needs(pool, is_worthwhile(old, machine, site, sides), both_needs(pool, convolver.needs, blocked.needs))};
}
