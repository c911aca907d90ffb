// Gives a stage that reads at `c // m` or `c % m` an axis for each of those, where whole runs of m make up c's extent.
// That is how a spec joins two dimensions, and its reads are then adjacent and need no division.
#include "gen/ir/poly.h"
#include "gen/rewrite/rewrite.h"

typedef struct {
  Pool *pool;
  const Index *axis;
  const Expr *length, *run, *place;
} Runs;

static bool divides_axis(const Expr *node) {
  return (op_of(node) == OP_FLOOR_DIVIDE || op_of(node) == OP_MODULO) && bare_index(node->operands[0]) &&
         is_static(node->operands[1]) && !is_integer_constant(node->operands[1], 1);
}

static const Expr *unravel_node(void *data, const Expr *old, const Expr *const *operands) {
  const Runs *runs = data;
  (void)operands;
  if (bare_index(old) == runs->axis)
    return expr_binary(runs->pool, OP_ADD, expr_binary(runs->pool, OP_MULTIPLY, runs->run, runs->length), runs->place);
  if (!divides_axis(old) || bare_index(old->operands[0]) != runs->axis ||
      !poly_equal(runs->pool, old->operands[1], runs->length))
    return NULL;
  return op_of(old) == OP_MODULO ? runs->place : runs->run;
}

static bool unravel_once(Pool *pool, Stage *stage) {
  Arena *arena = pool->arena;
  const Exprs nodes = stage_nodes(arena, stage);
  if (stage->reduction || stage->axes.count == MAX_AXES || has_varying_extents(stage, nodes)) return false;
  FOR_EACH (const Expr *, node, nodes) {
    const Index *axis = divides_axis(node) ? bare_index(node->operands[0]) : NULL;
    const int place = axis ? find_index(stage->axes, axis) : -1;
    if (place < 0) continue;
    const Expr *length = poly_canonical(pool, node->operands[1]), *count = poly_quotient(pool, axis->extent, length);
    if (!poly_nonnegative(pool, length, (Exprs){0}) ||
        !poly_equal(pool, expr_binary(pool, OP_MULTIPLY, count, length), axis->extent))
      continue;
    const Index *run = new_index(pool, format(arena, "%s_run", axis->name), count),
                *within = new_index(pool, axis->name, length);
    Runs runs = {pool, axis, length, expr_index(pool, run), expr_index(pool, within)};
    rewrite_stage(&(Rewriter){.pool = pool, .rule = unravel_node, .data = &runs}, stage);
    const Indices old = stage->axes;
    stage->axes = (Indices){0};
    FOR_EACH (const Index *, each, old) {
      if (each == axis) PUSH(arena, stage->axes, run);
      PUSH(arena, stage->axes, each == axis ? within : each);
    }
    return true;
  }
  return false;
}

Form with_unravelled_axes(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  (void)place;
  Kernel *kernel = begin_form(old);
  bool any = false;
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(old->pool->arena, Stage);
    *stage = *original;
    while (unravel_once(old->pool, stage)) any = true;
    PUSH(old->pool->arena, kernel->stages, stage);
  }
  return (Form){any ? kernel : NULL, NULL};
}
