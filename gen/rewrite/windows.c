// Rewrites of reductions over a window that moves with their results.
#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

enum { MOST_TAPS = 49, LONGEST_SIDE_OF_TAPS = 7, SLACK = 64 };

// Whole windows -------------------------------------------------------------------------------------------------------

// The range from the greatest of `begins` to the least of `ends`. Either list may repeat its first.
typedef struct {
  const Expr *begin, *begins[2], *ends[2];
} Window;

static Window take_apart(Pool *pool, const Expr *extent) {
  const bool is_range =
      op_of(extent) == OP_SUBTRACT && (op_of(extent->operands[1]) == OP_MAX || op_of(extent->operands[0]) == OP_MIN);
  const Expr *end = is_range ? extent->operands[0] : extent;
  Window window = {.begin = is_range ? extent->operands[1] : expr_integer(pool, 0)};
  for (int at = 0; at < 2; at++) {
    window.begins[at] = op_of(window.begin) == OP_MAX ? window.begin->operands[at] : window.begin;
    window.ends[at] = op_of(end) == OP_MIN ? end->operands[at] : end;
  }
  return window;
}

typedef struct {
  Pool *pool;
  const Index *axis, *tap;
  const Expr *place, *is_within; // the axis by the tap, and whether that is one of its values
} Shift;

static const Expr *shift_node(void *data, const Expr *old, const Expr *const *operands) {
  const Shift *shift = data;
  Pool *pool = shift->pool;
  if (!has_index(old->free, shift->axis)) return old;
  if (bare_index(old)) return shift->place;
  if (old->head.tensor)
    return expr_read(pool, old->head.tensor, expr_binary(pool, OP_AND, shift->is_within, operands[0]), operands + 1);
  const bool is_sum = (op_of(old) == OP_ADD || op_of(old) == OP_SUBTRACT) && type_of(old) == TYPE_I64 && !old->reads;
  return is_sum ? poly_canonical(pool, expr_make(pool, old->head, operands, 2)) : NULL;
}

static Stage *widen_window(Pool *pool, const Stage *old, Window window, int begin, int end, const Expr *length) {
  Shift shift = {pool, LAST(old->axes), new_index(pool, LAST(old->axes)->name, length), NULL, expr_truth(pool, true)};
  const Expr *position =
      poly_canonical(pool, expr_binary(pool, OP_ADD, window.begins[begin], expr_index(pool, shift.tap)));
  shift.place = expr_binary(pool, OP_SUBTRACT, position, window.begin);
  if (window.begins[0] != window.begins[1])
    shift.is_within = expr_binary(pool, OP_GREATER_EQUAL, position, window.begins[!begin]);
  if (window.ends[0] != window.ends[1])
    shift.is_within =
        expr_binary(pool, OP_AND, shift.is_within, expr_binary(pool, OP_LESS, position, window.ends[!end]));

  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  stage->axes = (Indices){0};
  FOR_EACH (const Index *, axis, old->axes) PUSH(pool->arena, stage->axes, axis == shift.axis ? shift.tap : axis);
  const Type type = type_of(old->body);
  const Head identity = {.op = OP_CONSTANT, .type = type, .number = reduction_identity(old->reduction, type)};
  stage->body = expr_select(pool, shift.is_within,
                            rewrite(&(Rewriter){.pool = pool, .rule = shift_node, .data = &shift}, old->body),
                            expr_make(pool, identity, NULL, 0));
  return stage;
}

static bool has_one_varying_extent(Arena *arena, const Stage *stage) {
  Stage rest = *stage;
  rest.axes.count--;
  return !is_static(LAST(stage->axes)->extent) && !has_varying_extents(&rest, stage_nodes(arena, &rest));
}

// A window that is cut short at the ends, as in `max(i - R, 0)..min(i + R + 1, N)`, has an extent that keeps the lanes
// from `i`. Whole, with a test for each term, it has an interior.
Form with_whole_windows(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *stage = old->stages.items[place];
  if (machine->workers || !stage->reduction || stage->reduction >= REDUCE_ARGMAX || !may_reorder(old, stage) ||
      LAST(stage->axes)->divided || LAST(stage->axes)->extent->reads || !has_one_varying_extent(pool->arena, stage))
    return (Form){0};
  const Window window = take_apart(pool, LAST(stage->axes)->extent);
  for (int at = 0; at < 4; at++) {
    const int begin = at / 2, end = at % 2;
    const Expr *length = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, window.ends[end], window.begins[begin]));
    if (!is_static(length) || (!window.begins[begin]->free.count && !window.ends[!end]->free.count) ||
        (!window.begins[begin]->free.count && window.begins[0] != window.begins[1]))
      continue;
    // The other bounds are those of a tensor, of which the window must be a small part.
    const Expr *needs = NULL;
    FOR_EACH (const Index *, index, LAST(stage->axes)->extent->free) {
      if (!is_static(index->extent) || range_within(length->range, 0, SLACK)) continue;
      needs = both_needs(pool, needs,
                         expr_binary(pool, OP_LESS_EQUAL, length,
                                     expr_binary(pool, OP_MAX, index->extent, expr_integer(pool, SLACK))));
    }
    // A size so large that the length wraps must not make it look short.
    const Exprs nodes = postorder(pool->arena, &LAST(stage->axes)->extent, 1);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_SIZE && !is_constant(length))
        needs = both_needs(pool, needs, expr_binary(pool, OP_LESS, node, expr_integer(pool, INT64_C(1) << 48)));
    return (Form){with_stage(old, place, widen_window(pool, stage, window, begin, end, length)), needs};
  }
  return (Form){0};
}

// Taps ----------------------------------------------------------------------------------------------------------------

static bool is_small_window(Arena *arena, const Stage *stage) {
  int64_t taps = 1;
  FOR_EACH (const Index *, axis, stage->axes) {
    if (!is_reduced(stage, axis_at)) continue;
    if (!is_constant(axis->extent) || !range_within(axis->extent->range, 1, LONGEST_SIDE_OF_TAPS)) return false;
    taps *= integer_of(axis->extent);
  }
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (is_real(type_of(node))) return false;
  return taps <= MOST_TAPS && stage->reduced < stage->axes.count && !has_varying_extents(stage, nodes);
}

// Whether a subscript has both a reduced axis and one of the result's.
static bool slides(Arena *arena, const Stage *stage) {
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    for (int at = 1; op_of(node) == OP_READ && at <= node->head.tensor->rank; at++) {
      bool has[2] = {false, false};
      FOR_EACH (const Index *, axis, stage->axes)
        has[is_reduced(stage, axis_at)] |= has_index(node->operands[at]->free, axis);
      if (has[0] && has[1]) return true;
    }
  }
  return false;
}

static const Expr *spell_out(Pool *pool, const Stage *stage, Map *taps, int axis) {
  if (axis == stage->axes.count) return substitute_indices(pool, taps, stage->body);
  const Expr *all = NULL;
  for (int64_t tap = 0; tap < integer_of(stage->axes.items[axis]->extent); tap++) {
    map_put(pool->arena, taps, stage->axes.items[axis], expr_integer(pool, tap));
    const Expr *own = spell_out(pool, stage, taps, axis + 1);
    all = all ? expr_binary(pool, reduction_op(stage->reduction), all, own) : own;
  }
  return all;
}

// A few integer terms, written out, have their weights as constants, and may take 16-bit lanes.
Form with_taps_spelt_out(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *whole = old->stages.items[place];
  if (!machine->has_short_lanes || !whole->reduction || whole->reduction >= REDUCE_ARGMAX ||
      !is_small_window(pool->arena, whole))
    return (Form){0};
  // Any other short sum on its way to reals, as over the parts of a quantised block, gains from neither.
  if (!slides(pool->arena, whole) && meets_reals(old, whole->target)) return (Form){0};
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *whole;
  stage->axes.count -= whole->reduced;
  stage->axes.capacity = stage->reduced = 0;
  stage->reduction = REDUCE_NONE;
  stage->body = spell_out(pool, whole, &(Map){0}, stage->axes.count);
  return (Form){with_stage(old, place, stage), NULL};
}
