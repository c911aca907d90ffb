// Finds the stretch of a loop in which no subscript is at an edge. There a bounds test holds, and a clamp, a `%` or a
// choice near an end leaves one of its operands, so that the accesses are plain ones. A test that the loop does not
// change, or whose edges come from data, is made once for all of it.
#include "gen/ir/edges.h"
#include "gen/ir/poly.h"
#include "gen/lower/storage.h"

#include <stdlib.h>

enum { WIDEST_EDGE = 32, MOST_COMPARED = 16 };

// Within these, no bound overflows.
static const int64_t STEEPEST_SLOPE = 1 << 16, FARTHEST_OFFSET = INT64_C(1) << 61;

typedef struct {
  Lowering *lowering;
  const Nest *loop;
  Pool *pool;
  const Expr *begin, *end, *exists;
  Exprs begins, ends; // that those come from
  Map bounds_tests;   // the conditions that guards are made of
} Edges;

// Whether each copy of the index has one value throughout the loop.
static bool is_outside(const Edges *edges, const Index *index) {
  const Nest *outer = enclosing_loop(edges->loop, index);
  return outer && outer->lanes == 1;
}

static bool is_invariant(const Edges *edges, const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    if (!is_outside(edges, index)) return false;
  const Exprs nodes = expr->reads ? postorder(edges->pool->arena, &expr, 1) : (Exprs){0};
  FOR_EACH (const Expr *, node, nodes)
    if (is_real(type_of(node)) ||
        (node->head.tensor && is_written_in(storage_of(edges->lowering, node->head.tensor), edges->loop)))
      return false;
  return true;
}

// The least or the greatest that a subscript adds to the loop's index, over the loops inside; or NULL if it is no such
// sum.
static const Expr *extreme_offset(const Edges *edges, const Expr *subscript, bool is_greatest) {
  Pool *pool = edges->pool;
  const Index *own = edges->loop->index;
  if (poly_slope(pool, subscript, own) != 1) return NULL;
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
  const Expr *offset = substitute_indices(pool, &values, subscript);
  return is_invariant(edges, offset) ? offset : NULL;
}

static void require(Edges *edges, const Expr *condition) {
  edges->exists = expr_binary(edges->pool, OP_AND, edges->exists, condition);
}

static const Expr *clamp_offset(Edges *edges, const Expr *offset) {
  const Expr *near = expr_clamp(edges->pool, offset, -FARTHEST_OFFSET, FARTHEST_OFFSET);
  if (near != offset) require(edges, expr_binary(edges->pool, OP_EQUAL, near, offset));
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

// Narrows the interior to where `subscript >= least`, if it can. With `at_an_end`, only by a little.
static bool keep_above(Edges *edges, const Expr *subscript, const Expr *least, bool at_an_end) {
  Pool *pool = edges->pool;
  const Expr *low = extreme_offset(edges, subscript, false), *zero = expr_integer(pool, 0);
  if (!low || !is_invariant(edges, least)) return false;
  const Expr *begin = expr_binary(pool, OP_SUBTRACT, least, low);
  if (begin->reads && !at_an_end) {
    require(edges, expr_binary(pool, OP_GREATER_EQUAL, clamp_offset(edges, low), least));
    return true;
  }
  // Past an edge the terms of a sum all go to one accumulator, so there must be few.
  if (begin->reads || ((at_an_end || is_sum_loop(edges)) && !is_near(pool, begin, zero))) return false;
  PUSH(pool->arena, edges->begins, begin);
  begin = expr_binary(pool, OP_SUBTRACT, clamp_offset(edges, least), clamp_offset(edges, low));
  edges->begin = expr_binary(pool, OP_MAX, edges->begin, begin);
  return true;
}

// Likewise to where `subscript < limit`.
static bool keep_below(Edges *edges, const Expr *subscript, const Expr *limit, bool at_an_end) {
  Pool *pool = edges->pool;
  const Index *own = edges->loop->index;
  const Expr *high = extreme_offset(edges, subscript, true);
  if (!high || !is_invariant(edges, limit)) return false;
  const Expr *end = expr_binary(pool, OP_SUBTRACT, limit, high),
             *bound = own->divided ? own->divided->extent : bound_of(own);
  const Expr *start = expr_binary(pool, OP_SUBTRACT, whole_position(pool, own), expr_index(pool, own));
  const bool is_at_end = bound && is_near(pool, bound, expr_binary(pool, OP_ADD, start, end));
  // An extent that varies is as a rule written to stay within the tensors.
  const bool is_whole = !at_an_end && (end->reads || (is_sum_loop(edges) && !is_static(own->extent) && !is_at_end));
  if (!is_whole && (end->reads || ((at_an_end || is_sum_loop(edges)) && !is_at_end))) return false;
  if (!is_whole) PUSH(pool->arena, edges->ends, end);
  end = expr_binary(pool, OP_SUBTRACT, expr_clamp(pool, limit, -FARTHEST_OFFSET, FARTHEST_OFFSET),
                    clamp_offset(edges, high));
  if (is_whole)
    require(edges, expr_binary(pool, OP_LESS_EQUAL, own->extent, end));
  else
    edges->end = edges->end ? expr_binary(pool, OP_MIN, edges->end, end) : end;
  return true;
}

// What `rising op level` is between the ends of the loop, if it changes only near one of those; or NULL.
static const Expr *settle_comparison(Edges *edges, Op op, const Expr *rising, const Expr *level) {
  Pool *pool = edges->pool;
  const Expr *next = expr_binary(pool, OP_ADD, level, expr_integer(pool, 1));
  const bool splits_after = op == OP_LESS_EQUAL || op == OP_GREATER, is_match = op == OP_EQUAL || op == OP_NOT_EQUAL;
  if (keep_above(edges, rising, splits_after || is_match ? next : level, true))
    return expr_truth(pool, op == OP_GREATER || op == OP_GREATER_EQUAL || op == OP_NOT_EQUAL);
  if (keep_below(edges, rising, splits_after ? next : level, true))
    return expr_truth(pool, op == OP_LESS || op == OP_LESS_EQUAL || op == OP_NOT_EQUAL);
  return NULL;
}

static const Expr *settle_remainder(Edges *edges, const Expr *remainder) {
  Pool *pool = edges->pool;
  const Expr *offset = offset_in_period(pool, remainder, edges->loop->index);
  if (!offset || offset->reads || !range_within(offset->range, -WIDEST_EDGE, WIDEST_EDGE)) return NULL;
  const Expr *sum = expr_binary(pool, OP_ADD, whole_position(pool, edges->loop->index), offset);
  return keep_above(edges, sum, expr_integer(pool, 0), true) && keep_below(edges, sum, remainder->operands[1], true)
             ? sum
             : NULL;
}

static const Expr *settle_magnitude(Edges *edges, const Expr *value) {
  Pool *pool = edges->pool;
  const Expr *negated = poly_canonical(pool, expr_unary(pool, OP_NEGATE, value));
  return keep_above(edges, value, expr_integer(pool, 0), true) ||
                 keep_below(edges, negated, expr_integer(pool, 1), true)
             ? value
             : NULL;
}

static const Expr *settle_bounds_test(Edges *edges, const Expr *test, const Expr *const *operands) {
  if (is_invariant(edges, test))
    require(edges, test);
  else if (!(op_of(test) == OP_LESS ? keep_below : keep_above)(edges, operands[0], operands[1], false))
    return NULL;
  return expr_truth(edges->pool, true);
}

static const Expr *settle(void *data, const Expr *old, const Expr *const *operands) {
  Edges *edges = data;
  const Op op = op_of(old);
  if (old->head.tensor) return is_invariant(edges, old) ? old : NULL; // it may be read before the loop, with its guard
  if (!old->count || type_of(operands[0]) != TYPE_I64 || is_static(old)) return NULL;
  if (map_get(&edges->bounds_tests, old)) return settle_bounds_test(edges, old, operands);
  if (old->reads) return NULL;
  if (op == OP_MODULO) return settle_remainder(edges, old);
  if (op == OP_ABS) return settle_magnitude(edges, operands[0]);
  for (int side = 0; side < 2 && old->count == 2; side++) {
    const Expr *own = operands[side], *other = operands[!side];
    const Expr *truth = op >= OP_LESS && op <= OP_NOT_EQUAL
                            ? settle_comparison(edges, side ? mirrored_comparison(op) : op, own, other)
                            : NULL;
    if (truth) return truth;
    if ((op == OP_MAX && keep_above(edges, own, other, false)) ||
        (op == OP_MIN && keep_below(edges, own, other, false)))
      return own;
  }
  return NULL;
}

static void note_bounds_tests(Edges *edges, const Expr *guard) {
  const Exprs tests = conjuncts(edges->pool->arena, guard);
  FOR_EACH (const Expr *, test, tests)
    if ((op_of(test) == OP_LESS || op_of(test) == OP_GREATER_EQUAL) && !is_proven(edges->lowering, test))
      map_put(edges->pool->arena, &edges->bounds_tests, test, test);
}

static bool settle_stages(Edges *edges, Rewriter *rewriter) {
  for (int at = edges->loop->first; at <= edges->loop->last; at++) {
    const Exprs nodes = stage_nodes(edges->pool->arena, edges->lowering->schedule->leaves.items[at]->profile->stage);
    FOR_EACH (const Expr *, node, nodes) {
      if (op_of(node) == OP_REDUCE) return false;
      if (node->head.tensor && has_index(node->free, edges->loop->index)) note_bounds_tests(edges, read_guard(node));
    }
    FOR_EACH (const Expr *, node, nodes) {
      for (int operand = 0; node->head.tensor && operand < node->count; operand++)
        rewrite(rewriter, node->operands[operand]);
      if (op_of(node) == OP_SELECT && !node->operands[0]->reads) rewrite(rewriter, node->operands[0]);
    }
  }
  return true;
}

// Joins its values for all the copies of the loops outside.
static Instruction *over_copies(const Edges *edges, Op op, const Expr *expr) {
  Lowering *lowering = edges->lowering;
  first_copy(lowering, lowering->schedule->leaves.items[edges->loop->first], expr->free);
  Instruction *all = lower_expr(lowering, expr).value;
  while (next_copy(lowering, expr->free))
    all = build_binary(&lowering->builder, op, all, lower_expr(lowering, expr).value);
  return all;
}

static bool may_have_interior(const Lowering *lowering, const Nest *loop) {
  return !lowering->machine->workers && !lowering->cut_loop && !loop->unrolled && !backs_up(loop) &&
         (loop->lanes > 1 || is_innermost(loop)) && loop->index->extent->range.high > 2 * step_of(loop);
}

bool find_interior(Lowering *lowering, const Nest *loop, Interior *interior) {
  if (!may_have_interior(lowering, loop)) return false;
  Pool *pool = lowering->kernel->pool;
  const Expr *zero = expr_integer(pool, 0);
  Edges edges = {.lowering = lowering, .loop = loop, .pool = pool, .begin = zero, .exists = expr_truth(pool, true)};
  Rewriter rewriter = {.pool = pool, .rule = settle, .data = &edges};
  if (!settle_stages(&edges, &rewriter)) return false;
  if (edges.begin == zero && !edges.end) {
    if (is_constant(edges.exists) || !is_innermost(loop)) return false;
    *interior = (Interior){.is_whole = over_copies(&edges, OP_AND, edges.exists), .settled = rewriter.done};
    return true;
  }
  // Reads may take turns, as where two vectors are joined.
  FOR_EACH (const Expr *, begin, edges.begins)
    FOR_EACH (const Expr *, end, edges.ends)
      if (begin_at < MOST_COMPARED && end_at < MOST_COMPARED && is_near(pool, end, begin)) return false;
  const Expr *end = expr_select(pool, edges.exists, edges.end ? edges.end : loop->index->extent, zero);
  *interior = (Interior){.begin = over_copies(&edges, OP_MAX, edges.begin), .settled = rewriter.done};
  interior->end = over_copies(&edges, OP_MIN, end);
  return true;
}

const Expr *read_in_branches(Lowering *lowering, const Expr *read) {
  Pool *pool = lowering->kernel->pool;
  const Tensor *tensor = read->head.tensor;
  const Nest *lanes = lane_loop(lowering->leaf);
  if (!lanes || !tensor->rank || lowering->machine->has_fixed_lanes) return NULL;
  const Expr *last = read->operands[tensor->rank];
  const Lowered place = lower_expr(lowering, last);
  const Branches branches =
      place.value->varying && !place.slope ? list_branches(pool, last, lanes->index) : (Branches){0};
  const Expr *choice = NULL, *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < tensor->rank; at++) subscripts[at] = read_subscripts(read)[at];
  for (int at = 0; at < branches.count && branches.count > 1; at++) {
    const Branch branch = branches.items[at];
    subscripts[tensor->rank - 1] = poly_canonical(pool, branch.subscript);
    const Expr *own =
        expr_read(pool, tensor, expr_binary(pool, OP_AND, read_guard(read), branch.condition), subscripts);
    choice = choice ? expr_select(pool, branch.condition, own, choice) : own;
  }
  return choice;
}
