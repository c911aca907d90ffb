// Gives a stage that reads at `c // m` or `c % m` an axis for each of those, where whole runs of m make up c's extent.
// That is how a spec joins two dimensions or decodes a block, and its reads are then adjacent and need no division.
#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

typedef struct {
  Pool *pool;
  const Index *axis;
  const Expr *length, *run, *place;
} Runs;

const Expr *divisor_of(Pool *pool, const Expr *node) {
  if (node->count != 2 || !bare_index(node->operands[0]) || !is_static(node->operands[1])) return NULL;
  const Expr *by = node->operands[1];
  const int64_t bits = is_constant(by) && range_within(by->range, 1, INT32_MAX) ? integer_of(by) : 0;
  switch (op_of(node)) {
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return is_integer_constant(by, 1) ? NULL : poly_canonical(pool, by);
  case OP_SHIFT_RIGHT: return bits && bits < 32 ? expr_integer(pool, INT64_C(1) << bits) : NULL;
  case OP_BIT_AND: return bits && !(bits & (bits + 1)) ? expr_integer(pool, bits + 1) : NULL;
  default: return NULL;
  }
}

static const Expr *unravel_node(void *data, const Expr *old, const Expr *const *operands) {
  const Runs *runs = data;
  (void)operands;
  if (bare_index(old) == runs->axis)
    return expr_binary(runs->pool, OP_ADD, expr_binary(runs->pool, OP_MULTIPLY, runs->run, runs->length), runs->place);
  if (divisor_of(runs->pool, old) != runs->length || bare_index(old->operands[0]) != runs->axis) return NULL;
  return is_remainder(old) ? runs->place : runs->run;
}

static bool unravel_once(Pool *pool, Stage *stage) {
  Arena *arena = pool->arena;
  const Exprs nodes = stage_nodes(arena, stage);
  if (stage->reduction == REDUCE_ARGMAX || stage->in_order || stage->axes.count == MAX_AXES ||
      has_varying_extents(stage, nodes))
    return false;
  FOR_EACH (const Expr *, node, nodes) {
    const Expr *length = divisor_of(pool, node);
    const Index *axis = length ? bare_index(node->operands[0]) : NULL;
    const int place = axis ? find_index(stage->axes, axis) : -1;
    // Two axes of results, or two long ones of the depth, would keep a product from being blocked.
    if (place < 0 || (stage->reduction && !(is_reduced(stage, place) && is_constant(length)))) continue;
    const Expr *count = poly_quotient(pool, axis->extent, length);
    if (is_integer_constant(count, 1) || !poly_nonnegative(pool, length, (Exprs){0}) ||
        !poly_equal(pool, expr_binary(pool, OP_MULTIPLY, count, length), axis->extent))
      continue;
    Index *run = new_index(pool, format(arena, "%s_run", axis->name), count);
    const Index *within = new_index(pool, axis->name, length);
    if (is_constant(length) && !is_constant(count) && range_within(length->range, 1, INT32_MAX))
      run->origin = (Origin){.parts = {axis}, .divisor = (int)integer_of(length)};
    Runs runs = {pool, axis, length, expr_index(pool, run), expr_index(pool, within)};
    rewrite_stage(&(Rewriter){.pool = pool, .rule = unravel_node, .data = &runs}, stage);
    stage->reduced += is_reduced(stage, place);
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
