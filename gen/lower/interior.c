// Finds the stretch of a loop in which no subscript is at an edge. There a bounds test holds, and a clamp or a `%`
// leaves its operand as it is, so that the accesses are plain ones.
#include "gen/ir/poly.h"
#include "gen/lower/lowering.h"

#include <stdlib.h>

enum { WIDEST_EDGE = 32, MOST_COMPARED = 16 };

// Within these, no bound overflows.
static const int64_t STEEPEST_SLOPE = 1 << 16, FARTHEST_OFFSET = INT64_C(1) << 61;

typedef struct {
  const Lowering *lowering;
  const Nest *loop;
  Pool *pool;
  const Expr *begin, *end, *exists;
  Exprs begins, ends; // that those come from
  bool varies;        // some edge is along the loop, and not only beside it
} Edges;

// Whether the index has one value throughout the loop.
static bool is_outside(const Edges *edges, const Index *index) {
  const Nest *outer = enclosing_loop(edges->loop, index);
  return outer && step_of(outer) == 1;
}

static bool is_invariant(const Edges *edges, const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    if (!is_outside(edges, index)) return false;
  return !expr->reads;
}

// The least or the greatest that a subscript adds to the loop's index, over the loops inside; or NULL if it is no such
// sum.
static const Expr *extreme_offset(const Edges *edges, const Expr *subscript, bool is_greatest) {
  Pool *pool = edges->pool;
  const Index *own = edges->loop->index;
  if (subscript->reads || poly_slope(pool, subscript, own) != 1) return NULL;
  Map values = {0};
  FOR_EACH (const Index *, index, subscript->free) {
    if (is_outside(edges, index)) continue;
    const int64_t slope = poly_slope(pool, subscript, index);
    if (index != own &&
        (enclosing_loop(edges->loop, index) || !is_static(index->extent) || !slope || llabs(slope) > STEEPEST_SLOPE))
      return NULL;
    map_put(pool->arena, &values, index,
            index != own && (slope > 0) == is_greatest
                ? expr_binary(pool, OP_SUBTRACT, index->extent, expr_integer(pool, 1))
                : expr_integer(pool, 0));
  }
  return substitute_indices(pool, &values, subscript);
}

static const Expr *clamp_offset(Edges *edges, const Expr *offset) {
  const Expr *near = expr_clamp(edges->pool, offset, -FARTHEST_OFFSET, FARTHEST_OFFSET);
  if (near != offset)
    edges->exists = expr_binary(edges->pool, OP_AND, edges->exists, expr_binary(edges->pool, OP_EQUAL, near, offset));
  return near;
}

// Whether `a` is sure to be little more than `b`.
static bool is_near(Pool *pool, const Expr *a, const Expr *b) {
  const Expr *excess = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, a, b));
  return excess->range.high <= WIDEST_EDGE;
}

static bool is_sum_loop(const Edges *edges) {
  for (int at = edges->loop->first; at <= edges->loop->last; at++) {
    const Stage *stage = edges->lowering->schedule->leaves.items[at]->profile->stage;
    if (is_reduced(stage, find_index(stage->axes, edges->loop->index))) return true;
  }
  return false;
}

// Narrows the interior to where `least <= subscript < limit`, if it can. Either may be NULL.
static bool keep_within(Edges *edges, const Expr *subscript, const Expr *least, const Expr *limit) {
  Pool *pool = edges->pool;
  const Expr *low = extreme_offset(edges, subscript, false);
  if (!low || (least && !is_invariant(edges, least)) || (limit && !is_invariant(edges, limit))) return false;
  const Expr *high = limit ? extreme_offset(edges, subscript, true) : NULL;
  const Expr *begin = least ? expr_binary(pool, OP_SUBTRACT, least, low) : NULL,
             *end = limit ? expr_binary(pool, OP_SUBTRACT, limit, high) : NULL;
  // Past an edge the terms of a sum all go to one accumulator, so there must be few. An extent with no known bound
  // is as a rule written to stay within the tensors.
  const Expr *bound = bound_of(edges->loop->index);
  if (is_sum_loop(edges) &&
      ((begin && !is_near(pool, begin, expr_integer(pool, 0))) || (end && bound && !is_near(pool, bound, end))))
    return false;
  if (begin) PUSH(pool->arena, edges->begins, begin);
  if (end) PUSH(pool->arena, edges->ends, end);
  if (least)
    edges->begin = expr_binary(pool, OP_MAX, edges->begin,
                               expr_binary(pool, OP_SUBTRACT, clamp_offset(edges, least), clamp_offset(edges, low)));
  if (limit) {
    high = clamp_offset(edges, high);
    end = expr_binary(pool, OP_SUBTRACT, expr_clamp(pool, limit, -FARTHEST_OFFSET, FARTHEST_OFFSET), high);
    edges->end = edges->end ? expr_binary(pool, OP_MIN, edges->end, end) : end;
  }
  return edges->varies = true;
}

static const Expr *settle(void *data, const Expr *old, const Expr *const *operands) {
  Edges *edges = data;
  Pool *pool = edges->pool;
  const Op op = op_of(old);
  if (old->count != 2 || type_of(operands[0]) != TYPE_I64 || old->reads || is_static(old)) return NULL;
  if (type_of(old) == TYPE_BOOL && is_invariant(edges, old) && (op == OP_GREATER_EQUAL || op == OP_LESS)) {
    edges->exists = expr_binary(pool, OP_AND, edges->exists, old);
    return expr_truth(pool, true);
  }
  if (op == OP_GREATER_EQUAL && keep_within(edges, operands[0], operands[1], NULL)) return expr_truth(pool, true);
  if (op == OP_LESS && keep_within(edges, operands[0], NULL, operands[1])) return expr_truth(pool, true);
  if (op == OP_MODULO && wraps_once(old, edges->loop->index) &&
      keep_within(edges, operands[0], expr_integer(pool, 0), operands[1]))
    return operands[0];
  for (int side = 0; side < 2 && (op == OP_MIN || op == OP_MAX); side++)
    if (keep_within(edges, operands[side], op == OP_MAX ? operands[!side] : NULL,
                    op == OP_MIN ? operands[!side] : NULL))
      return operands[side];
  return NULL;
}

static bool may_have_interior(const Lowering *lowering, const Nest *loop) {
  return !lowering->machine->workers && !lowering->cut_loop && !loop->unrolled &&
         (loop->lanes > 1 || is_innermost(loop)) && loop->index->extent->range.high > 2 * step_of(loop);
}

bool find_interior(Lowering *lowering, const Nest *loop, Interior *interior) {
  if (!may_have_interior(lowering, loop)) return false;
  Pool *pool = lowering->kernel->pool;
  Edges edges = {.lowering = lowering,
                 .loop = loop,
                 .pool = pool,
                 .begin = expr_integer(pool, 0),
                 .exists = expr_truth(pool, true)};
  Rewriter rewriter = {.pool = pool, .rule = settle, .data = &edges};
  for (int at = loop->first; at <= loop->last; at++) {
    const Exprs nodes = stage_nodes(lowering->arena, lowering->schedule->leaves.items[at]->profile->stage);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_REDUCE) return false;
    FOR_EACH (const Expr *, node, nodes)
      for (int operand = 0; node->head.tensor && operand < node->count; operand++)
        rewrite(&rewriter, node->operands[operand]);
  }
  if (!edges.varies) return false;
  // Reads may take turns, as where two vectors are joined.
  FOR_EACH (const Expr *, begin, edges.begins)
    FOR_EACH (const Expr *, end, edges.ends)
      if (begin_at < MOST_COMPARED && end_at < MOST_COMPARED && is_near(pool, end, begin)) return false;
  first_copy(lowering, lowering->schedule->leaves.items[loop->first], (Indices){0});
  const Expr *end = expr_select(pool, edges.exists, edges.end ? edges.end : loop->index->extent, expr_integer(pool, 0));
  *interior = (Interior){lower_expr(lowering, edges.begin).value, lower_expr(lowering, end).value, rewriter.done};
  return true;
}
