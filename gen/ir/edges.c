#include "gen/ir/edges.h"

#include "gen/ir/poly.h"

#include <stdlib.h>

enum { MOST_BRANCHES = 4, MOST_PERIODS = 2, MOST_NODES = 40 };

static const Index *whole_axis(const Index *axis) { return axis->divided ? axis->divided : axis; }

const Expr *offset_in_period(Pool *pool, const Expr *node, const Index *axis) {
  if (op_of(node) != OP_MODULO || node->operands[1] != whole_axis(axis)->extent || !is_static(node->operands[1]) ||
      poly_slope(pool, node->operands[0], axis) != 1)
    return NULL;
  const Expr *sum = node->operands[0], *period = node->operands[1];
  const Expr *offset = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, sum, whole_position(pool, axis))),
             *less = offset;
  // No loop that ends is so long that a few periods would overflow.
  for (int periods = 0; periods <= MOST_PERIODS && !is_constant(period); periods++) {
    if (range_within(less->range, INT32_MIN, INT32_MAX)) return less;
    less = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, less, period));
  }
  if (is_constant(period) && is_constant(offset) && integer_of(offset) > integer_of(period) / 2 && !sum->wraps)
    return expr_binary(pool, OP_SUBTRACT, offset, period);
  return sum->wraps ? NULL : offset;
}

const Expr *unwrap_remainder(Pool *pool, const Expr *node, const Index *axis) {
  const Expr *offset = offset_in_period(pool, node, axis);
  if (!offset) return NULL;
  const Expr *period = node->operands[1], *zero = expr_integer(pool, 0), *position = whole_position(pool, axis);
  // The period is at least 1 wherever the axis has a value.
  if (is_integer_constant(offset, -1)) {
    const Expr *before = expr_binary(pool, OP_ADD, position, offset);
    return expr_select(pool, expr_binary(pool, OP_LESS, before, zero), expr_binary(pool, OP_ADD, before, period),
                       before);
  }
  const int64_t most = expr_index(pool, whole_axis(axis))->range.high;
  if (!range_within(offset->range, 0, 1))
    offset = expr_clamp(pool, expr_binary(pool, OP_MODULO, offset, period), 0, most);
  const Expr *sum = expr_binary(pool, OP_ADD, position, offset);
  return expr_select(pool, expr_binary(pool, OP_LESS, sum, period), sum, expr_binary(pool, OP_SUBTRACT, sum, period));
}

// A node with an edge as a condition and two values; or false.
static bool take_apart(Pool *pool, const Expr *node, const Index *axis, const Expr *parts[3]) {
  const Expr *choice = op_of(node) == OP_SELECT ? node : unwrap_remainder(pool, node, axis);
  for (int at = 0; choice && at < 3; at++) parts[at] = op_of(choice) == OP_SELECT ? choice->operands[at] : choice;
  if (choice && op_of(choice) != OP_SELECT) parts[0] = expr_truth(pool, true);
  if (choice) return true;
  const Op op = op_of(node);
  if (op != OP_MIN && op != OP_MAX && op != OP_ABS) return false;
  parts[1] = node->operands[0];
  parts[2] = op == OP_ABS ? expr_unary(pool, OP_NEGATE, parts[1]) : node->operands[1];
  parts[0] = expr_binary(pool, op == OP_MIN ? OP_LESS : OP_GREATER_EQUAL, parts[1],
                         op == OP_ABS ? expr_integer(pool, 0) : parts[2]);
  return true;
}

static bool add_branches(Pool *pool, Branch branch, const Index *axis, int depth, Branches *branches) {
  if (is_integer_constant(branch.condition, 0)) return true;
  const Exprs nodes = postorder(pool->arena, &branch.subscript, 1);
  FOR_EACH (const Expr *, node, nodes) {
    const Expr *parts[3];
    if (!has_index(node->free, axis)) continue;
    if (node->head.tensor || is_real(type_of(node)) || nodes.count > MOST_NODES) return false;
    if (type_of(node) != TYPE_I64 || !take_apart(pool, node, axis, parts)) continue;
    bool fits = depth < MOST_BRANCHES;
    for (int side = 1; side < 3 && fits; side++) {
      const Expr *condition = side == 1 ? parts[0] : expr_unary(pool, OP_NOT, parts[0]);
      const Branch own = {expr_binary(pool, OP_AND, branch.condition, condition),
                          replace_node(pool, branch.subscript, node, parts[side])};
      fits = add_branches(pool, own, axis, depth + 1, branches);
    }
    return fits;
  }
  PUSH(pool->arena, *branches, branch);
  return branches->count <= MOST_BRANCHES &&
         (!has_index(branch.subscript->free, axis) || llabs(poly_slope(pool, branch.subscript, axis)) == 1);
}

Branches list_branches(Pool *pool, const Expr *subscript, const Index *axis) {
  Branches branches = {0};
  return add_branches(pool, (Branch){expr_truth(pool, true), subscript}, axis, 0, &branches) ? branches : (Branches){0};
}

const Expr *inner_offset(Pool *pool, const Expr *subscript, const Index *axis) {
  if (is_place_of(subscript, axis)) return expr_integer(pool, 0);
  const Branches branches = has_index(subscript->free, axis) ? list_branches(pool, subscript, axis) : (Branches){0};
  const Expr *offset = offset_in_period(pool, subscript, axis);
  FOR_EACH (Branch, branch, branches)
    if (!offset || !is_constant(offset))
      offset = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, branch.subscript, whole_position(pool, axis)));
  return offset && is_constant(offset) ? offset : NULL;
}
