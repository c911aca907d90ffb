// Merges the last two axes of the stages that only ever use them together, so that short rows fill whole registers. The
// tensors that those stages touch lose a dimension, and other stages subscript them by `row * length + column`.
#include "gen/ir/contraction.h"
#include "gen/ir/edges.h"
#include "gen/ir/poly.h"
#include "gen/rewrite/rewrite.h"

#include <stdlib.h>

typedef struct {
  Pool *pool;
  Tensor **flat;                      // by tensor; NULL for one that keeps its shape
  const Index *rows, *columns, *both; // of the current stage; `both` is NULL if it keeps its axes
  Map tests;                          // by a bounds test of the rows: that of the merged subscript
} Flattener;

static bool mentions(const Expr *expr, const Index *rows, const Index *columns) {
  return has_index(expr->free, rows) || has_index(expr->free, columns);
}

// What an access adds to the rows, if the axes run through its last two dimensions and no others; otherwise NULL.
static const Expr *row_offset(Pool *pool, const Tensor *tensor, const Expr *const *subscripts, const Index *rows,
                              const Index *columns) {
  const int last = tensor->rank - 1;
  for (int at = 0; at < last - 1; at++)
    if (mentions(subscripts[at], rows, columns)) return NULL;
  if (last < 1 || tensor->strided || bare_index(subscripts[last]) != columns ||
      !spans(subscripts[last], tensor, last) || !has_index(subscripts[last - 1]->free, rows))
    return NULL;
  const Expr *offset =
      poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, subscripts[last - 1], expr_index(pool, rows)));
  const bool is_small = range_within(offset->range, INT16_MIN, INT16_MAX) && !offset->reads;
  return is_small && !mentions(offset, rows, columns) && (is_constant(columns->extent) || !offset->free.count) ? offset
                                                                                                               : NULL;
}

// The same for a read that stays within the rows at their ends, by a clamp or by wrapping around; or NULL.
static const Expr *edge_offset(Pool *pool, const Tensor *tensor, const Expr *const *subscripts, const Index *rows,
                               const Index *columns) {
  enum { FARTHEST = 2 }; // a clamp becomes a choice for each row that it may stand for
  if (tensor->rank < 2 || !is_constant(columns->extent)) return NULL;
  const int row = tensor->rank - 2;
  const Expr *own = subscripts[row], *count = tensor->dimensions[row], *inside[CKGEN_MAX_RANK];
  const Expr *last = expr_binary(pool, OP_SUBTRACT, count, expr_integer(pool, 1));
  const Expr *offset = offset_in_period(pool, own, rows);
  for (int at = 0; at < tensor->rank; at++) inside[at] = at == row ? expr_index(pool, rows) : subscripts[at];
  if (rows->extent != count || rows->divided || !row_offset(pool, tensor, inside, rows, columns)) return NULL;
  if (!offset) {
    bool is_clamped[2] = {false, false}; // from below, and from above
    for (Op op; ((op = op_of(own)) == OP_MAX || op == OP_MIN) && !is_clamped[op == OP_MIN];) {
      const Expr *limit = op == OP_MIN ? last : expr_integer(pool, 0);
      if (own->operands[0] != limit && own->operands[1] != limit) return NULL;
      own = own->operands[own->operands[0] == limit];
      is_clamped[op == OP_MIN] = true;
    }
    offset = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, own, expr_index(pool, rows)));
    if (!is_constant(offset) || (integer_of(offset) && !is_clamped[integer_of(offset) > 0])) return NULL;
  }
  return is_constant(offset) && range_within(offset->range, -FARTHEST, FARTHEST) ? offset : NULL;
}

static bool can_merge(Pool *pool, const Expr *read, const Index *rows, const Index *columns) {
  const Tensor *tensor = read->head.tensor;
  return tensor && (row_offset(pool, tensor, read_subscripts(read), rows, columns) ||
                    edge_offset(pool, tensor, read_subscripts(read), rows, columns));
}

static bool is_count(const Expr *extent) { return extent->range.low >= 0 || op_of(extent) == OP_COUNT_PRODUCT; }

// The place of the first of two axes to merge: the last of its results, or else the last that it reduces. Or -1.
static int find_rows(const Stage *stage) {
  const int kept = stage->axes.count - stage->reduced;
  if (stage->scan) return -1;
  return kept >= 2 ? kept - 2 : stage->reduced >= 2 ? stage->axes.count - 2 : -1;
}

static const Expr *bounds_test(Pool *pool, const Expr *subscript, const Expr *count, int side) {
  return side ? expr_binary(pool, OP_LESS, subscript, count)
              : expr_binary(pool, OP_GREATER_EQUAL, subscript, expr_integer(pool, 0));
}

static bool can_flatten(Pool *pool, const Stage *stage, Exprs nodes, int lanes) {
  const int place = find_rows(stage);
  if (place < 0 || (is_reduced(stage, place) && stage->in_order)) return false;
  const Index *rows = stage->axes.items[place], *columns = stage->axes.items[place + 1];
  if (!is_count(rows->extent) || !is_count(columns->extent) ||
      (is_constant(columns->extent) && integer_of(columns->extent) % lanes == 0))
    return false;
  // What holds either axis, and is not known to lose it.
  Map holders = {0}, tests = {0};
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    for (int side = 0; side < 2 && tensor && row_offset(pool, tensor, read_subscripts(node), rows, columns); side++)
      map_put(pool->arena, &tests,
              bounds_test(pool, node->operands[tensor->rank - 1], tensor->dimensions[tensor->rank - 2], side), node);
  }
  FOR_EACH (const Expr *, node, nodes) {
    const int count = can_merge(pool, node, rows, columns) ? node->count - 2 : node->count;
    bool holds = bare_index(node) == rows || bare_index(node) == columns;
    for (int at = 0; at < count && !map_get(&tests, node); at++) holds |= map_get(&holders, node->operands[at]) != NULL;
    if (holds) map_put(pool->arena, &holders, node, node);
  }
  return !map_get(&holders, stage->body) && !mentions(stage->guard, rows, columns) &&
         (is_reduced(stage, place) || row_offset(pool, stage->target, stage->subscripts, rows, columns));
}

static void flatten_tensor(const Flattener *flattener, const Tensor *tensor) {
  if (flattener->flat[tensor->id]) return;
  Tensor *flat = flattener->flat[tensor->id] = NEW(flattener->pool->arena, Tensor);
  *flat = *tensor;
  const int last = --flat->rank - 1;
  flat->dimensions[last] =
      expr_binary(flattener->pool, OP_COUNT_PRODUCT, tensor->dimensions[last], tensor->dimensions[last + 1]);
}

// The subscript that stands for an access's last two, if the current stage merges their axes; otherwise NULL.
static const Expr *merged_subscript(const Flattener *flattener, const Tensor *tensor, const Expr *const *subscripts) {
  Pool *pool = flattener->pool;
  const Expr *offset =
      flattener->both ? row_offset(pool, tensor, subscripts, flattener->rows, flattener->columns) : NULL;
  if (!offset) return NULL;
  if (is_integer_constant(offset, 0)) return expr_index(pool, flattener->both);
  return expr_binary(pool, OP_ADD, expr_index(pool, flattener->both),
                     expr_binary(pool, OP_MULTIPLY, offset, flattener->columns->extent));
}

// Likewise for a read that has an `edge_offset`.
static const Expr *merged_at_edges(const Flattener *flattener, const Tensor *tensor, const Expr *const *subscripts) {
  Pool *pool = flattener->pool;
  const Expr *offset =
      flattener->both ? edge_offset(pool, tensor, subscripts, flattener->rows, flattener->columns) : NULL;
  if (!offset) return NULL;
  const int64_t rows = integer_of(offset), length = integer_of(flattener->columns->extent);
  const Expr *own = expr_index(pool, flattener->both), *count = flattener->both->extent, *merged = own;
  if (op_of(subscripts[tensor->rank - 2]) == OP_MODULO)
    return expr_binary(pool, OP_MODULO, expr_binary(pool, OP_ADD, own, expr_integer(pool, rows * length)), count);
  for (int64_t step = 1; step <= llabs(rows); step++) {
    const Expr *further = expr_binary(pool, OP_ADD, own, expr_integer(pool, (rows < 0 ? -step : step) * length));
    merged = expr_select(pool, bounds_test(pool, further, count, rows > 0), further, merged);
  }
  return merged;
}

// Merges the last two subscripts in place, and gives the tensor that they are then for.
static const Tensor *flatten_access(const Flattener *flattener, const Tensor *tensor, const Expr **subscripts) {
  Pool *pool = flattener->pool;
  if (!flattener->flat[tensor->id]) return tensor;
  const int last = tensor->rank - 1;
  const Expr *merged = merged_subscript(flattener, tensor, subscripts);
  if (!merged) merged = merged_at_edges(flattener, tensor, subscripts);
  subscripts[last - 1] =
      merged ? merged
             : expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, subscripts[last - 1], tensor->dimensions[last]),
                           subscripts[last]);
  return flattener->flat[tensor->id];
}

static const Expr *flatten_node(void *data, const Expr *old, const Expr *const *operands) {
  const Flattener *flattener = data;
  const Expr *subscripts[CKGEN_MAX_RANK];
  if (!old->head.tensor) return map_get(&flattener->tests, old);
  for (int at = 1; at < old->count; at++) subscripts[at - 1] = operands[at];
  const Tensor *tensor = flatten_access(flattener, old->head.tensor, subscripts);
  return expr_read(flattener->pool, tensor, operands[0], subscripts);
}

static void merge_tests(Flattener *flattener, const Stage *stage) {
  Pool *pool = flattener->pool;
  const Exprs nodes = stage_nodes(pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    const Expr *merged = tensor ? merged_subscript(flattener, tensor, read_subscripts(node)) : NULL;
    for (int side = 0; side < 2 && merged; side++) {
      const int row = tensor->rank - 2;
      const Expr *test = bounds_test(pool, read_subscripts(node)[row], tensor->dimensions[row], side);
      if (!is_constant(test))
        map_put(pool->arena, &flattener->tests, test,
                bounds_test(pool, merged, flattener->flat[tensor->id]->dimensions[row], side));
    }
  }
}

// Stages with the same axes get the same merged one, so that they can still share its loop.
static const Index *merged_axis(Pool *pool, Map *merged, const Index *rows, const Index *columns) {
  const Index *key[] = {rows, columns};
  void **place = map_place(pool->arena, merged, key, sizeof key);
  if (*place) return *place;
  Index *both = *place = new_index(pool, format(pool->arena, "%s_%s", rows->name, columns->name),
                                   expr_binary(pool, OP_COUNT_PRODUCT, rows->extent, columns->extent));
  both->origin = (Origin){.parts = {rows, columns}, .divisor = 1};
  expr_suggest_name(both->extent, format(pool->arena, "%s_count", both->name), false);
  return both;
}

static Stage *flatten_stage(Flattener *flattener, Map *merged, const Stage *old, bool merges) {
  Pool *pool = flattener->pool;
  const int place = find_rows(old);
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  flattener->both = NULL;
  flattener->tests = (Map){0};
  if (merges) {
    flattener->rows = old->axes.items[place];
    flattener->columns = old->axes.items[place + 1];
    flattener->both = merged_axis(pool, merged, flattener->rows, flattener->columns);
    merge_tests(flattener, old);
    stage->reduced -= is_reduced(old, place);
    stage->axes = (Indices){0};
    FOR_EACH (const Index *, axis, old->axes)
      if (axis_at != place) PUSH(pool->arena, stage->axes, axis_at == place + 1 ? flattener->both : axis);
  }
  rewrite_stage(&(Rewriter){.pool = pool, .rule = flatten_node, .data = flattener}, stage);
  stage->target = flatten_access(flattener, old->target, stage->subscripts);
  return stage;
}

// Rows of unknown length may be long, and a large product gains more from blocks than its neighbours do from full
// lanes.
static bool loses_blocks(const Stage *old, const Stage *stage) {
  return stage->reduction && stage->target != old->target && stage->subscripts[stage->target->rank - 1]->wraps &&
         !is_small_contraction(old);
}

// Nor could a `let` that is read at other rows be cut into blocks with halos any more.
static bool loses_halos(const Flattener *flattener, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (tensor && tensor->role == ROLE_LET && flattener->flat[tensor->id] &&
        !is_constant(tensor->dimensions[tensor->rank - 1]) && !bare_index(read_subscripts(node)[tensor->rank - 2]) &&
        !read_subscripts(node)[tensor->rank - 2]->reads)
      return true;
  }
  return false;
}

Form with_flat_rows(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  const int lanes = machine->most_threads ? WARP : machine_lanes(machine, old->real);
  if (lanes == 1) return (Form){0};
  Arena *arena = old->pool->arena;
  Flattener flattener = {.pool = old->pool, .flat = NEW_ARRAY(arena, Tensor *, old->tensors.count)};
  bool *merges = NEW_ARRAY(arena, bool, old->stages.count), any = false;
  FOR_EACH (const Stage *, stage, old->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    merges[stage_at] = !has_varying_extents(stage, nodes) && can_flatten(old->pool, stage, nodes, lanes);
    if (!merges[stage_at]) continue;
    any = true;
    const Index *const *axes = stage->axes.items + find_rows(stage);
    if (!is_reduced(stage, find_rows(stage))) flatten_tensor(&flattener, stage->target);
    FOR_EACH (const Expr *, node, nodes)
      if (can_merge(old->pool, node, axes[0], axes[1])) flatten_tensor(&flattener, node->head.tensor);
  }
  FOR_EACH (InPlacePair, pair, old->in_place)
    if (!flattener.flat[pair.input] != !flattener.flat[pair.output]) return (Form){0};
  if (!any) return (Form){0};
  const bool *is_fixed = find_fixed_tensors(old);
  // The loop over a carry's rows could not go around its scan, were they merged with its columns.
  const Lifetime *lives = find_lifetimes(old);
  for (int at = 0; at < old->tensors.count; at++)
    if (flattener.flat[at] && (is_fixed[at] || lives[at].is_state || old->tensors.items[at]->is_plain))
      return (Form){0};

  Kernel *kernel = begin_form(old);
  Map merged = {0};
  for (int at = 0; at < old->tensors.count; at++)
    if (flattener.flat[at]) kernel->tensors.items[at] = flattener.flat[at];
  FOR_EACH (const Stage *, stage, old->stages) {
    PUSH(arena, kernel->stages, flatten_stage(&flattener, &merged, stage, merges[stage_at]));
    // A stage that keeps its axes must not lose their tasks and lanes to a subscript that cannot be seen through.
    if (!merges[stage_at] && loses_blocks(stage, LAST(kernel->stages))) return (Form){0};
    if (loses_halos(&flattener, stage_nodes(arena, stage))) return (Form){0};
    FOR_EACH (const Index *, axis, stage->axes)
      if (!merges[stage_at] && !is_reduced(stage, axis_at) && is_parallel(old->pool, stage, axis) &&
          !is_parallel(old->pool, LAST(kernel->stages), axis))
        return (Form){0};
  }
  return (Form){kernel, NULL};
}
