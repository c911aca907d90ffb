// Subscripts with edges: a clamp, a `%`, an `abs` or a choice, between which they are plain sums of an axis.
#ifndef CKGEN_IR_EDGES_H
#define CKGEN_IR_EDGES_H

#include "gen/ir/expr.h"

// For `(axis + offset) % extent`, with the axis's own extent: the least such offset. NULL for any other node.
const Expr *offset_in_period(Pool *pool, const Expr *node, const Index *axis);

// Such a remainder as a choice, whose only division is that of the offset.
const Expr *unwrap_remainder(Pool *pool, const Expr *node, const Index *axis);

// A subscript, where a condition holds.
typedef struct {
  const Expr *condition, *subscript;
} Branch;

typedef VECTOR(Branch) Branches;

// The few branches that make up a subscript, each of which moves with the axis by at most one element; or none.
Branches list_branches(Pool *pool, const Expr *subscript, const Index *axis);

// The constant that a subscript adds to the axis away from its edges, or NULL.
const Expr *inner_offset(Pool *pool, const Expr *subscript, const Index *axis);

// The axis as it was before it was cut.
static inline const Expr *whole_position(Pool *pool, const Index *axis) {
  return axis->divided ? axis->whole : expr_index(pool, axis);
}

#endif
