// Merges the last two axes of the stages that only ever use them together, so that short rows fill whole registers. The
// tensors that those stages touch lose a dimension, and other stages subscript them by `row * length + column`.
#include "gen/ir/contraction.h"
#include "gen/rewrite/rewrite.h"

typedef struct {
  Pool *pool;
  Tensor **flat;               // by tensor; NULL for one that keeps its shape
  const Index *columns, *both; // of the current stage; `both` is NULL if it keeps its axes
} Flattener;

static bool mentions(const Expr *expr, const Index *rows, const Index *columns) {
  return has_index(expr->free, rows) || has_index(expr->free, columns);
}

// Whether the axes cover the access's last two dimensions, and have no part in the others.
static bool ends_with_axes(const Tensor *tensor, const Expr *const *subscripts, const Index *rows,
                           const Index *columns) {
  const int last = tensor->rank - 1;
  for (int at = 0; at < last - 1; at++)
    if (mentions(subscripts[at], rows, columns)) return false;
  return last > 0 && !tensor->strided && bare_index(subscripts[last - 1]) == rows &&
         bare_index(subscripts[last]) == columns && spans(subscripts[last - 1], tensor, last - 1) &&
         spans(subscripts[last], tensor, last);
}

static bool is_count(const Expr *extent) { return extent->range.low >= 0 || op_of(extent) == OP_COUNT_PRODUCT; }

static bool can_flatten(const Stage *stage, Exprs nodes, int lanes) {
  const int kept = stage->axes.count - stage->reduced;
  if (kept < 2 || stage->scan) return false;
  const Index *rows = stage->axes.items[kept - 2], *columns = stage->axes.items[kept - 1];
  if (!is_count(rows->extent) || !is_count(columns->extent) ||
      (is_constant(columns->extent) && integer_of(columns->extent) % lanes == 0))
    return false;
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; at < node->count; at++) {
      const Index *index = bare_index(node->operands[at]);
      if ((index == rows || index == columns) &&
          (!node->head.tensor || !ends_with_axes(node->head.tensor, read_subscripts(node), rows, columns)))
        return false;
    }
  return !bare_index(stage->body) && ends_with_axes(stage->target, stage->subscripts, rows, columns);
}

static void flatten_tensor(const Flattener *flattener, const Tensor *tensor) {
  if (flattener->flat[tensor->id]) return;
  Tensor *flat = flattener->flat[tensor->id] = NEW(flattener->pool->arena, Tensor);
  *flat = *tensor;
  const int last = --flat->rank - 1;
  flat->dimensions[last] =
      expr_binary(flattener->pool, OP_COUNT_PRODUCT, tensor->dimensions[last], tensor->dimensions[last + 1]);
}

// Merges the last two subscripts in place, and gives the tensor that they are then for.
static const Tensor *flatten_access(const Flattener *flattener, const Tensor *tensor, const Expr **subscripts) {
  Pool *pool = flattener->pool;
  if (!flattener->flat[tensor->id]) return tensor;
  const int last = tensor->rank - 1;
  subscripts[last - 1] =
      flattener->both && bare_index(subscripts[last]) == flattener->columns
          ? expr_index(pool, flattener->both)
          : expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, subscripts[last - 1], tensor->dimensions[last]),
                        subscripts[last]);
  return flattener->flat[tensor->id];
}

static const Expr *flatten_read(void *data, const Expr *old, const Expr *const *operands) {
  const Flattener *flattener = data;
  const Expr *subscripts[CKGEN_MAX_RANK];
  if (!old->head.tensor) return NULL;
  for (int at = 1; at < old->count; at++) subscripts[at - 1] = operands[at];
  const Tensor *tensor = flatten_access(flattener, old->head.tensor, subscripts);
  return expr_read(flattener->pool, tensor, operands[0], subscripts);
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
  const int kept = old->axes.count - old->reduced;
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  flattener->both = NULL;
  if (merges) {
    flattener->columns = old->axes.items[kept - 1];
    flattener->both = merged_axis(pool, merged, old->axes.items[kept - 2], flattener->columns);
    stage->axes = (Indices){0};
    FOR_EACH (const Index *, axis, old->axes)
      if (axis_at != kept - 2) PUSH(pool->arena, stage->axes, axis_at == kept - 1 ? flattener->both : axis);
  }
  rewrite_stage(&(Rewriter){.pool = pool, .rule = flatten_read, .data = flattener}, stage);
  stage->target = flatten_access(flattener, old->target, stage->subscripts);
  return stage;
}

// Rows of unknown length may be long, and a large product gains more from blocks than its neighbours do from full
// lanes.
static bool loses_blocks(const Stage *old, const Stage *stage) {
  return stage->reduction && stage->target != old->target && stage->subscripts[stage->target->rank - 1]->wraps &&
         !is_small_contraction(old);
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
    merges[stage_at] = !has_varying_extents(stage, nodes) && can_flatten(stage, nodes, lanes);
    if (!merges[stage_at]) continue;
    any = true;
    flatten_tensor(&flattener, stage->target);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor && node->count > 1 &&
          node->operands[node->count - 1] == stage->subscripts[stage->target->rank - 1])
        flatten_tensor(&flattener, node->head.tensor);
  }
  FOR_EACH (InPlacePair, pair, old->in_place)
    if (!flattener.flat[pair.input] != !flattener.flat[pair.output]) return (Form){0};
  if (!any) return (Form){0};
  const bool *is_fixed = find_fixed_tensors(old);
  for (int at = 0; at < old->tensors.count; at++)
    if (flattener.flat[at] && (is_fixed[at] || old->tensors.items[at]->is_plain)) return (Form){0};

  Kernel *kernel = begin_form(old);
  Map merged = {0};
  for (int at = 0; at < old->tensors.count; at++)
    if (flattener.flat[at]) kernel->tensors.items[at] = flattener.flat[at];
  FOR_EACH (const Stage *, stage, old->stages) {
    PUSH(arena, kernel->stages, flatten_stage(&flattener, &merged, stage, merges[stage_at]));
    // A stage that keeps its axes must not lose their tasks and lanes to a subscript that cannot be seen through.
    if (!merges[stage_at] && loses_blocks(stage, LAST(kernel->stages))) return (Form){0};
    FOR_EACH (const Index *, axis, stage->axes)
      if (!merges[stage_at] && !is_reduced(stage, axis_at) && is_parallel(old->pool, stage, axis) &&
          !is_parallel(old->pool, LAST(kernel->stages), axis))
        return (Form){0};
  }
  return (Form){kernel, NULL};
}
