// Finds the stretch of a loop in which no subscript is at an edge. There a bounds test holds, and a clamp or a `%`
// leaves its operand as it is, so that the accesses are plain ones.
#include "gen/ir/poly.h"
#include "gen/lower/lowering.h"

#include <stdlib.h>

// Within these, no bound overflows.
static const int64_t STEEPEST_SLOPE = 1 << 16, FARTHEST_OFFSET = INT64_C(1) << 61;

typedef struct {
  const Lowering *lowering;
  const Nest *loop;
  Pool *pool;
  const Expr *begin, *end, *exists;
  bool varies; // some edge is along the loop, and not only beside it
} Survey;

// Whether the index has one value throughout the loop.
static bool is_outside(const Survey *survey, const Index *index) {
  const Nest *outer = enclosing_loop(survey->loop, index);
  return outer && step_of(outer) == 1;
}

static bool is_invariant(const Survey *survey, const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    if (!is_outside(survey, index)) return false;
  return !expr->reads;
}

// The least or the greatest that a subscript adds to the loop's index, over the loops inside; or NULL if it is no such
// sum.
static const Expr *extreme_offset(const Survey *survey, const Expr *subscript, bool is_greatest) {
  Pool *pool = survey->pool;
  const Index *own = survey->loop->index;
  if (subscript->reads || poly_slope(pool, subscript, own) != 1) return NULL;
  Map values = {0};
  FOR_EACH (const Index *, index, subscript->free) {
    if (is_outside(survey, index)) continue;
    const int64_t slope = poly_slope(pool, subscript, index);
    if (index != own &&
        (enclosing_loop(survey->loop, index) || !is_static(index->extent) || !slope || llabs(slope) > STEEPEST_SLOPE))
      return NULL;
    map_put(pool->arena, &values, index,
            index != own && (slope > 0) == is_greatest
                ? expr_binary(pool, OP_SUBTRACT, index->extent, expr_integer(pool, 1))
                : expr_integer(pool, 0));
  }
  return substitute_indices(pool, &values, subscript);
}

static const Expr *clamp_offset(Survey *survey, const Expr *offset) {
  const Expr *near = expr_clamp(survey->pool, offset, -FARTHEST_OFFSET, FARTHEST_OFFSET);
  if (near != offset)
    survey->exists =
        expr_binary(survey->pool, OP_AND, survey->exists, expr_binary(survey->pool, OP_EQUAL, near, offset));
  return near;
}

// Narrows the interior to where `least <= subscript < limit`, if it can. Either may be NULL.
static bool keep_within(Survey *survey, const Expr *subscript, const Expr *least, const Expr *limit) {
  Pool *pool = survey->pool;
  const Expr *low = extreme_offset(survey, subscript, false);
  if (!low || (least && !is_invariant(survey, least)) || (limit && !is_invariant(survey, limit))) return false;
  if (least)
    survey->begin = expr_binary(pool, OP_MAX, survey->begin,
                                expr_binary(pool, OP_SUBTRACT, clamp_offset(survey, least), clamp_offset(survey, low)));
  if (limit) {
    const Expr *high = clamp_offset(survey, extreme_offset(survey, subscript, true));
    const Expr *end = expr_binary(pool, OP_SUBTRACT, expr_clamp(pool, limit, -FARTHEST_OFFSET, FARTHEST_OFFSET), high);
    survey->end = survey->end ? expr_binary(pool, OP_MIN, survey->end, end) : end;
  }
  return survey->varies = true;
}

static const Expr *settle(void *data, const Expr *old, const Expr *const *operands) {
  Survey *survey = data;
  Pool *pool = survey->pool;
  const Op op = op_of(old);
  if (old->count != 2 || type_of(operands[0]) != TYPE_I64 || old->reads || is_static(old)) return NULL;
  if (type_of(old) == TYPE_BOOL && is_invariant(survey, old) && (op == OP_GREATER_EQUAL || op == OP_LESS)) {
    survey->exists = expr_binary(pool, OP_AND, survey->exists, old);
    return expr_truth(pool, true);
  }
  if (op == OP_GREATER_EQUAL && keep_within(survey, operands[0], operands[1], NULL)) return expr_truth(pool, true);
  if (op == OP_LESS && keep_within(survey, operands[0], NULL, operands[1])) return expr_truth(pool, true);
  if (op == OP_MODULO && keep_within(survey, operands[0], expr_integer(pool, 0), operands[1])) return operands[0];
  for (int side = 0; side < 2 && (op == OP_MIN || op == OP_MAX); side++)
    if (keep_within(survey, operands[side], op == OP_MAX ? operands[!side] : NULL,
                    op == OP_MIN ? operands[!side] : NULL))
      return operands[side];
  return NULL;
}

static bool may_have_interior(const Lowering *lowering, const Nest *loop) {
  return !lowering->machine->workers && !lowering->is_around_interior && !loop->unrolled &&
         (loop->lanes > 1 || is_innermost(loop)) && loop->index->extent->range.high > 2 * step_of(loop);
}

bool find_interior(Lowering *lowering, const Nest *loop, Interior *interior) {
  if (!may_have_interior(lowering, loop)) return false;
  Pool *pool = lowering->kernel->pool;
  Survey survey = {lowering, loop, pool, expr_integer(pool, 0), NULL, expr_truth(pool, true), false};
  Rewriter rewriter = {.pool = pool, .rule = settle, .data = &survey};
  for (int at = loop->first; at <= loop->last; at++) {
    const Exprs nodes = stage_nodes(lowering->arena, lowering->schedule->leaves.items[at]->profile->stage);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_REDUCE) return false;
    FOR_EACH (const Expr *, node, nodes)
      for (int operand = 0; node->head.tensor && operand < node->count; operand++)
        rewrite(&rewriter, node->operands[operand]);
  }
  if (!survey.varies) return false;
  first_copy(lowering, lowering->schedule->leaves.items[loop->first], (Indices){0});
  const Expr *end =
      expr_select(pool, survey.exists, survey.end ? survey.end : loop->index->extent, expr_integer(pool, 0));
  *interior = (Interior){lower_expr(lowering, survey.begin).value, lower_expr(lowering, end).value, rewriter.done};
  return true;
}
