// The passes from a checked kernel to one that can be scheduled.
#ifndef CKGEN_NORMALISE_NORMALISE_H
#define CKGEN_NORMALISE_NORMALISE_H

#include "gen/ir/tensor.h"

// Passes, in their order. Each keeps the meaning, and none depends on a target or on the value of a size.
Kernel *normalise(const Kernel *checked);
void share_reductions(Kernel *kernel);
void order_twin_sums(Kernel *kernel);
void choose_roundings(Kernel *kernel);
void group_factors(Kernel *kernel);
Kernel *join_axes(const Kernel *normal);
void find_in_place_pairs(Kernel *kernel);
void narrow_extents(Kernel *kernel);

// orders.c, for a kernel whose sizes have been fixed where they will be. A call takes the first order that serves it.
typedef struct {
  const Kernel *kernel;
  const Expr *only_if; // NULL for the last
} Order;

typedef VECTOR(Order) Orders;

Orders order_sums(const Kernel *kernel);

// factors.c. The factors come in their written order, and a product with fewer axes counts as one.
enum { MOST_FACTORS = 16 };

Exprs list_factors(Arena *arena, const Expr *term, int fewest_axes);
void group_term(const Kernel *kernel, Stage *stage);

// ranges.c. A `//` or `%` of data by a constant as a product and a shift, where its range allows. Any other node stays
// as it is.
const Expr *divide_by_multiplying(Pool *pool, const Expr *node);

// Likewise a choice, with `int(x)` clamped in an arm that is taken only for a small `abs(x)`.
const Expr *confine_arm(Pool *pool, const Expr *choice);

// powers.c. Cheaper operations for a `pow` of these operands, if one is a constant that allows it; or NULL.
const Expr *reduce_power(Pool *pool, Head head, const Expr *const *operands);

#endif
