// The one description of values that are worked out for every pair of a row and a column, and then summed both ways, as
// in the backward pass of attention. No loop can go around both kinds of sum, so the values would all have to be
// stored.
#ifndef CKGEN_REWRITE_PAIRS_H
#define CKGEN_REWRITE_PAIRS_H

#include "gen/rewrite/parts.h"

typedef struct {
  Stage *stage; // in the indices of the pairs
  int place;
  bool is_sum; // over the rows, the columns or both; otherwise it has a value for each pair
} Member;

typedef struct {
  Indices batch; // each value of these has pairs of its own
  const Index *row, *column;
  VECTOR(Member) members; // the last sums, and the values that they need
  int first_sum;          // its place
  const bool *is_late;    // by place, from there on: it must wait for the sums
  Exprs begins, ends;     // for a row: no column before any of the first, or from any of the second on, adds anything
} Pairs;

// False unless the stage at `place` is such a sum over the rows.
bool find_pairs(const Kernel *kernel, int place, Pairs *pairs);

// spans.c. Fills in `begins` and `ends`.
void find_spans(const Kernel *kernel, Pairs *pairs);

#endif
