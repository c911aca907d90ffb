// Finds a kernel's sizes from the shapes of its arguments, for a call in a spec and for one from a host.
#ifndef CKGEN_IR_SIZES_H
#define CKGEN_IR_SIZES_H

#include "gen/ir/expr.h"

typedef struct {
  const Expr *dimension; // of a parameter, in its kernel's sizes
  const Expr *length;    // of the argument, in `pool`
} Equation;

typedef VECTOR(Equation) Equations;

// Fills in each of the `values` that is NULL, and that some dimension has as its only unknown, to the first power. Bare
// sizes go first. It tests no equation.
void solve_sizes(Pool *pool, Equations equations, const Expr **values);

#endif
