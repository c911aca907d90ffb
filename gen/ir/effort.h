// What a call costs, roughly. See ckgen_estimate_cost.
#ifndef CKGEN_IR_EFFORT_H
#define CKGEN_IR_EFFORT_H

#include "gen/ir/tensor.h"

enum { GUESS_FOR_DATA = 32 }; // the length of an extent that has no bound in the sizes

typedef struct {
  double factor;
  Exprs extents;
} EffortTerm;

typedef VECTOR(EffortTerm) Effort;

Effort find_effort(Arena *arena, const Kernel *kernel);

// As an integer expression of the spec's language.
const char *effort_text(Arena *arena, Effort effort);

#endif
