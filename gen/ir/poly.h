// Integer expressions as polynomials in sizes and indices, with all other operations as opaque atoms.
#ifndef CKGEN_IR_POLY_H
#define CKGEN_IR_POLY_H

#include "gen/ir/expr.h"

// The same value with like terms gathered. Equal polynomials give the same node.
const Expr *poly_canonical(Pool *pool, const Expr *expr);

bool poly_equal(Pool *pool, const Expr *a, const Expr *b);

// The quotient, rounded down. It is a polynomial if the divisor is one term that divides every term of the dividend.
const Expr *poly_quotient(Pool *pool, const Expr *dividend, const Expr *divisor);

// Whether `expr` >= 0 can be proved, in exact arithmetic, wherever each of the `facts` is >= 0.
bool poly_nonnegative(Pool *pool, const Expr *expr, Exprs facts);

// The constant c for which `expr` is c * index plus something without the index; 0 if there is none.
int64_t poly_slope(Pool *pool, const Expr *expr, const Index *index);

#endif
