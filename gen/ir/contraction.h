// The one description of a contraction: a sum over a depth, of terms made from operands that each lack an axis.
//
//   y[b, m, n] = sum(k: 2 * x[b, m, k] * w[n, k])       row m, column n; left 2 * x[b, m, k], right w[n, k]
//
// The terms need not be products: a squared distance has the same operands, and gains as much from their reuse.
#ifndef CKGEN_IR_CONTRACTION_H
#define CKGEN_IR_CONTRACTION_H

#include "gen/ir/tensor.h"

typedef struct {
  const Index *row, *column; // the second is the last axis of the results
  Indices depth;
  Exprs left, right; // the largest parts of a term that vary with the depth, and lack the column or the row
} Contraction;

// False if the stage is none.
bool find_contraction(Arena *arena, const Stage *stage, Contraction *contraction);

enum { LONGEST_SIDE = 32 }; // of a small one

// Whether the stage is one of many small matrix products, which its first axis counts. Its term is then one product.
bool is_small_contraction(const Stage *stage);

// The kept inner axes of such a stage that its first factor has or lacks and its second lacks or has. With neither,
// all the others.
Indices side_axes(Arena *arena, const Stage *stage, bool in_first, bool in_second);

#endif
