// Counts the real operations of a checked kernel, for `ckgen bench`. docs/commands.md states the rule.
#ifndef CKGEN_ORACLE_OPERATIONS_H
#define CKGEN_ORACLE_OPERATIONS_H

#include "gen/ir/tensor.h"

// So many operations for each tuple of the indices. Each index comes after those that its extent needs.
typedef struct {
  Indices indices;
  int operations;
} Tally;

typedef VECTOR(Tally) Tallies;

Tallies tally_operations(Arena *arena, const Kernel *kernel);

#endif
