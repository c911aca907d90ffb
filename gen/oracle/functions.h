// The interpreter's elementary and composite functions. They come from libraries, and never from the prelude.
#ifndef CKGEN_ORACLE_FUNCTIONS_H
#define CKGEN_ORACLE_FUNCTIONS_H

#include "gen/ir/ops.h"

// SLEEF's entries for one working type, found when first used. Starts as zeros.
typedef struct {
  void *entries[OP_COUNT];
} Sleef;

double apply_function(Arena *arena, Sleef *sleef, Op op, Type type, Library library, const Number *operands);

#endif
