// Counts the real operations of a checked kernel, for `ckgen bench`. docs/commands.md states the rule.
#ifndef CKGEN_IR_OPERATIONS_H
#define CKGEN_IR_OPERATIONS_H

#include "gen/ir/tensor.h"

// So many operations for each tuple of the indices. Each index comes after those that its extent needs.
typedef struct {
  Indices indices;
  int operations;
} Tally;

typedef VECTOR(Tally) Tallies;

Tallies tally_operations(Arena *arena, const Kernel *kernel);

// The sum of the tallies at given sizes, from measure.c. See ckgen_count_operations.
double count_operations(Arena *arena, const Kernel *kernel, const int64_t *sizes);

#endif
