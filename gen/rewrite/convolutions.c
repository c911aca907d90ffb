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
  Map phases; // by an axis that a stride gave: its value
  const Expr *needs;
  bool has_filter; // so the depth is short
} Convolver;

// Windows -------------------------------------------------------------------------------------------------------------

static const Expr *with_value(Pool *pool, const Expr *expr, const Index *index, int64_t value) {
  return replace_node(pool, expr, expr_index(pool, index), expr_integer(pool, value));
}

static void require_at_most(Convolver *convolver, const Expr *value, const Expr *limit) {
  convolver->needs =
      both_needs(convolver->pool, convolver->needs, expr_binary(convolver->pool, OP_LESS_EQUAL, value, limit));
}

// Its padded copy must be little longer than its axes are, or have no gaps, and no arithmetic on it may wrap around.
static bool add_window(Convolver *convolver, const Expr *subscript) {
  Pool *pool = convolver->pool;
  const Expr *start = subscript, *linear = expr_integer(pool, 0), *span = expr_integer(pool, 1), *axes = linear,
             *terms = span;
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
    terms = expr_binary(pool, OP_COUNT_PRODUCT, terms, expr_with_integer(pool, OP_MAX, index->extent, 1));
    is_gentle &= range_within(slope->range, -MOST_PADDING, MOST_PADDING);
    if (!rises) least = expr_binary(pool, OP_SUBTRACT, least, reach);
  }
  if (!poly_equal(pool, subscript, expr_binary(pool, OP_ADD, start, linear))) return false;
  const Exprs nodes = postorder(pool->arena, &span, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE) require_at_most(convolver, node, expr_integer(pool, LONGEST_AXIS));
  const Expr *room = expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, axes, MOST_PADDING), SLACK);
  if (!is_gentle) require_at_most(convolver, span, expr_binary(pool, OP_MAX, room, terms));
  const Index *place = new_index(pool, subscript->free.items[0]->name, poly_canonical(pool, span));
  PUSH(pool->arena, convolver->windows, (Window){subscript, poly_canonical(pool, least), place});
  return true;
}

static bool slides(const Stage *sum, const Expr *subscript) {
  bool has[2] = {false, false};
  FOR_EACH (const Index *, index, subscript->free) has[is_reduced(sum, find_index(sum->axes, index))] = true;
  return has[0] && has[1] && !subscript->reads;
}

// The read of reals with the most indices that has windows; or NULL. A matrix whose rows lie in one dimension has none.
static const Expr *find_sliding_read(Arena *arena, const Stage *sum, const Expr *operand) {
  const Exprs nodes = postorder(arena, &operand, 1);
  const Expr *found = NULL;
  FOR_EACH (const Expr *, node, nodes) {
    int windows = 0;
    for (int at = 1; node->head.tensor && is_real(type_of(node)) && at < node->count; at++)
      if (slides(sum, node->operands[at]))
        windows += is_row_major(node->operands[at], node->operands[at]->free.items[0]) ? 1 : 2;
    if (windows > 1 && (!found || node->free.count > found->free.count)) found = node;
  }
  return found;
}

// With phases, the taps of a filter slide too, but only through a few places.
static bool is_longer_side(Arena *arena, const Stage *sum, const Expr *operand) {
  const Expr *read = find_sliding_read(arena, sum, operand);
  for (int at = 1; read && at < read->count; at++)
    if (slides(sum, read->operands[at]) && !range_within(read->operands[at]->range, -SLACK, SLACK)) return true;
  return false;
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

// Gives the read of a copy that has the operand's value at every place of its windows; or NULL.
static const Expr *pad(Convolver *convolver, const Expr *operand, const Expr *read) {
  Pool *pool = convolver->pool;
  if (operand == read && is_static(read_guard(read)) &&
      read->head.tensor->dtype == dtype_of_real(convolver->kernel->real))
    return read;
  Indices shape = {0};
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < read->head.tensor->rank; at++) {
    const Expr *subscript = read_subscripts(read)[at];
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

// A gradient's test for zero may differ between the windows that share a place, and then stays with the product.
static const Expr *pad_operand(Convolver *convolver, const Expr *operand, const Expr *read) {
  const Convolver before = *convolver;
  const Expr *padded = pad(convolver, operand, read);
  if (padded || op_of(operand) != OP_SELECT || !is_real_zero(operand->operands[2])) return padded;
  *convolver = before;
  padded = pad(convolver, operand->operands[1], read);
  return padded ? expr_select(convolver->pool, operand->operands[0], padded, operand->operands[2]) : NULL;
}

// Phases --------------------------------------------------------------------------------------------------------------

static const Expr *guard_reads(void *pool, const Expr *old, const Expr *const *operands) {
  const Tensor *tensor = old->head.tensor;
  if (!tensor || !is_static(operands[0])) return NULL;
  return expr_read(pool, tensor, expr_binary(pool, OP_AND, operands[0], expr_inside(pool, tensor, operands + 1)),
                   operands + 1);
}

// The adjoint of a stride has `(r + 1) // 2` in its windows and `(r + 1) % 2` in its filters. Each becomes an axis of
// the sum, the second a column. The first may go past the ends of `r`.
static void split_phases(Convolver *convolver, const Expr *quotient) {
  Pool *pool = convolver->pool;
  Stage *sum = convolver->sum;
  const Expr *dividend = quotient->operands[0], *stride = quotient->operands[1];
  const Index *axis = dividend->free.count == 1 ? dividend->free.items[0] : NULL;
  const int place = find_index(sum->axes, axis);
  if (place < 0 || is_reduced(sum, place) || sum->axes.count == MAX_AXES || !is_constant(stride) ||
      !range_within(stride->range, 2, MOST_PADDING))
    return;
  const Expr *offset = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, dividend, expr_index(pool, axis)));
  if (!is_static(offset) || offset->range.low < 0 || offset->range.low > SLACK) return;
  const Expr *last = expr_binary(pool, OP_ADD, expr_clamp(pool, axis->extent, 1, LONGEST_AXIS),
                                 expr_with_integer(pool, OP_SUBTRACT, expr_clamp(pool, offset, 0, SLACK), 1));
  Index *run =
      new_index(pool, axis->name, expr_with_integer(pool, OP_ADD, expr_binary(pool, OP_FLOOR_DIVIDE, last, stride), 1));
  const Index *phase = new_index(pool, format(pool->arena, "%s_phase", axis->name), stride);
  const Expr *remainder = expr_binary(pool, OP_MODULO, dividend, stride);
  Rewriter apart = {.pool = pool, .rule = guard_reads, .data = pool};
  map_put(pool->arena, &apart.done, quotient, expr_index(pool, run));
  map_put(pool->arena, &apart.done, remainder, expr_index(pool, phase));
  const Expr *body = rewrite(&apart, sum->body);
  if (has_index(body->free, axis)) return;
  require_at_most(convolver, axis->extent, expr_integer(pool, LONGEST_AXIS));
  require_at_most(convolver, offset, expr_integer(pool, SLACK));
  map_put(pool->arena, &convolver->phases, run, quotient);
  map_put(pool->arena, &convolver->phases, phase, remainder);
  sum->body = body;
  const Indices old = sum->axes;
  sum->axes = (Indices){0};
  PUSH(pool->arena, sum->axes, phase);
  FOR_EACH (const Index *, each, old) PUSH(pool->arena, sum->axes, each == axis ? run : each);
}

// Sides ---------------------------------------------------------------------------------------------------------------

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

// One index through several axes fills a tile of registers, however few values each has.
typedef struct {
  const Index *index;
  const Expr *place; // its value, by those axes
} Merged;

static Merged merge_axes(Pool *pool, const char *name, Indices axes) {
  Merged merged = {axes.items[0], expr_index(pool, axes.items[0])};
  for (int at = 1; at < axes.count; at++) {
    const Index *axis = axes.items[at];
    Index *more =
        new_index(pool, name,
                  expr_binary(pool, OP_COUNT_PRODUCT, expr_with_integer(pool, OP_MAX, merged.index->extent, 0),
                              expr_with_integer(pool, OP_MAX, axis->extent, 0)));
    more->origin = (Origin){.parts = {axis, merged.index}, .divisor = 1};
    merged = (Merged){more, expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, merged.place, axis->extent),
                                        expr_index(pool, axis))};
  }
  return merged;
}

static void unravel(Rewriter *rewriter, const Index *merged, Indices axes) {
  const Map values = unravel_index(rewriter->pool, expr_index(rewriter->pool, merged), axes);
  FOR_EACH (const Index *, axis, axes)
    map_put(rewriter->pool->arena, &rewriter->done, expr_index(rewriter->pool, axis), map_get(&values, axis));
}

// Whether the other side is a filter, and not the results of all the windows, which has their first axis.
static bool is_filter(Arena *arena, const Expr *dense, const Expr *read) {
  const Exprs nodes = postorder(arena, &dense, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && node->count == read->count && node->operands[1] == read->operands[1]) return false;
  return true;
}

// Taps whose number comes with the call are few, and would make a poor innermost loop.
static Indices with_open_taps_first(Arena *arena, const Stage *sum, const Expr *read) {
  Indices axes = {0};
  for (int turn = 0; turn < 3; turn++)
    FOR_EACH (const Index *, axis, sum->axes) {
      bool is_tap = false;
      for (int at = 1; at < read->count; at++)
        is_tap |= slides(sum, read->operands[at]) && has_index(read->operands[at]->free, axis);
      if (turn == (!is_reduced(sum, axis_at) ? 0 : is_tap && !is_constant(axis->extent) ? 1 : 2))
        PUSH(arena, axes, axis);
    }
  return axes;
}

// A filter's rows are too short to be turned in registers, so that is done once, and not for each block of rows.
static const Expr *turn_filter(const Convolver *convolver, const Expr *dense, Indices columns, Merged column) {
  Pool *pool = convolver->pool;
  Indices shape = {0};
  FOR_EACH (const Index *, axis, convolver->sum->axes)
    if (!has_index(columns, axis) && has_index(dense->free, axis)) PUSH(pool->arena, shape, axis);
  if (shape.count == CKGEN_MAX_RANK) return NULL;
  PUSH(pool->arena, shape, column.index);
  Stage reader = {.body = dense}, *copy = pack_operand(convolver->kernel, &reader, dense, shape);
  ((Tensor *)copy->target)->is_plain = true;
  copy->subscripts[--copy->axes.count] = column.place;
  FOR_EACH (const Index *, axis, columns) PUSH(pool->arena, copy->axes, axis);
  take_twins(pool, &(Map){0}, copy, 0);
  PUSH(pool->arena, convolver->kernel->stages, copy);
  return reader.body;
}

// Gives the place of the product. Unless the columns are the target's last dimension, a copy turns its results.
static int add_product(const Convolver *convolver, const Stage *site, Sides sides, Merged column) {
  Pool *pool = convolver->pool;
  const Stage *sum = convolver->sum;
  const Merged row = merge_axes(pool, "row", sides.rows);
  Indices shape = sides.batch;
  PUSH(pool->arena, shape, row.index);
  PUSH(pool->arena, shape, column.index);
  Stage *product = NEW(pool->arena, Stage), *copy = NEW(pool->arena, Stage);
  *product = *sum;
  const bool is_turned =
      convolver->phases.count || bare_index(site->subscripts[site->target->rank - 1]) != column.index;
  if (is_turned) {
    const char *name = format(pool->arena, "%s_rows", site->target->name);
    *product = *new_stage(pool, add_temporary(convolver->kernel, name, ROLE_LET, type_of(sum->body), shape), shape,
                          NULL, sum->body);
    ((Tensor *)product->target)->is_plain = true;
    product->texts = site->texts;
  }
  Map places = {0};
  map_put(pool->arena, &places, row.index, row.place);
  map_put(pool->arena, &places, column.index, column.place);
  *copy = (Stage){
      .target = site->target, .guard = site->guard, .axes = {site->axes.items, site->axes.count - site->reduced, 0}};
  copy->body =
      substitute_indices(pool, &convolver->phases, substitute_indices(pool, &places, result_of(pool, product)));
  for (int at = 0; at < site->target->rank; at++) copy->subscripts[at] = site->subscripts[at];
  PUSH(pool->arena, copy->texts, format(pool->arena, "Turn the rows of %s.", site->target->name));

  product->axes = shape;
  product->reduced = 0;
  Rewriter unravelled = {.pool = pool};
  unravel(&unravelled, row.index, sides.rows);
  // The first axes of a long depth become one, if blocks would otherwise give a panel too many.
  const Indices depth = {sum->axes.items + sum->axes.count - sum->reduced, sum->reduced, 0};
  const Indices first = {depth.items, (int)greater(shape.count + depth.count + BLOCK_AXES - CKGEN_MAX_RANK, 0) + 1, 0};
  const int merged = !convolver->has_filter && first.count > 1 && first.count <= depth.count ? first.count : 0;
  if (merged) {
    reducing(pool->arena, product, REDUCE_SUM, merge_axes(pool, "term", first).index);
    unravel(&unravelled, LAST(product->axes), first);
  }
  for (int at = merged; at < depth.count; at++) reducing(pool->arena, product, REDUCE_SUM, depth.items[at]);
  rewrite_stage(&unravelled, product);
  take_twins(pool, &(Map){0}, product, 0);
  ((Index *)product->axes.items[sides.batch.count])->stores_apart = true;
  PUSH(pool->arena, convolver->kernel->stages, product);
  if (is_turned) PUSH(pool->arena, convolver->kernel->stages, copy);
  return convolver->kernel->stages.count - 1 - is_turned;
}

// Forms ---------------------------------------------------------------------------------------------------------------

// With fewer columns or terms, the lanes do better along the windows.
static const Expr *is_worthwhile(const Kernel *kernel, const Machine *machine, const Stage *sum, Sides sides) {
  enum { FEWEST_TERMS = 24, FEWEST_ROWS = 12 };
  Pool *pool = kernel->pool;
  const Indices depth = {sum->axes.items + sum->axes.count - sum->reduced, sum->reduced, 0};
  const Expr *fills = expr_with_integer(pool, OP_GREATER_EQUAL, count_combinations(pool, sides.columns),
                                        machine_lanes(machine, kernel->real) * 3 / 4);
  return both_needs(
      pool, fills,
      both_needs(pool, expr_with_integer(pool, OP_GREATER_EQUAL, count_combinations(pool, depth), FEWEST_TERMS),
                 expr_with_integer(pool, OP_GREATER_EQUAL, count_combinations(pool, sides.rows), FEWEST_ROWS)));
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
  if (!machine->caches[1].bytes || !machine->register_bytes || !is_plain_product(old, site) ||
      !find_sliding_read(pool->arena, site, site->body))
    return (Form){0};
  Convolver convolver = {.kernel = begin_form_at(old, place), .pool = pool, .sum = NEW(pool->arena, Stage)};
  Stage *sum = convolver.sum;
  *sum = *site;
  const Exprs nodes = postorder(pool->arena, &site->body, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_FLOOR_DIVIDE && !node->reads) split_phases(&convolver, node);
  if (op_of(sum->body) != OP_MULTIPLY) return (Form){0};
  const int side = !is_longer_side(pool->arena, sum, sum->body->operands[0]);
  const Expr *windowed = sum->body->operands[side], *dense = sum->body->operands[!side];
  const Expr *read = find_sliding_read(pool->arena, sum, windowed);
  const Sides sides = find_sides(pool->arena, sum, windowed, dense);
  if (!read || !sides.rows.count || !sides.columns.count || sides.batch.count + 2 > CKGEN_MAX_RANK) return (Form){0};
  const Merged column = merge_axes(pool, "column", sides.columns);
  convolver.has_filter = is_filter(pool->arena, dense, read);
  if (convolver.has_filter) sum->axes = with_open_taps_first(pool->arena, sum, read);
  if (sides.columns.count > 1 || (convolver.has_filter && !runs_along(pool->arena, dense, column.index)))
    dense = turn_filter(&convolver, dense, sides.columns, column);
  const Expr *padded = dense ? pad_operand(&convolver, windowed, read) : NULL;
  if (!padded) return (Form){0};
  sum->body = expr_binary(pool, OP_MULTIPLY, padded, dense);
  const int product = add_product(&convolver, site, sides, column);
  for (int at = place + 1; at < old->stages.count; at++)
    PUSH(pool->arena, convolver.kernel->stages, old->stages.items[at]);
  const Form blocked = with_cache_blocks(convolver.kernel, machine, product);
  return (Form){
      blocked.kernel ? blocked.kernel : convolver.kernel,
      both_needs(pool, is_worthwhile(old, machine, sum, sides), both_needs(pool, convolver.needs, blocked.needs))};
}
