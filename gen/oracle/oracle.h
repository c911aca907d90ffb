// What can be learnt of a checked kernel without compiling it. It shares no pass with generated code.
#ifndef CKGEN_ORACLE_ORACLE_H
#define CKGEN_ORACLE_ORACLE_H

#include "gen/ir/tensor.h"

// The reference interpreter, for a checked kernel. See ckgen_shapes and ckgen_interpret.
void evaluate_shapes(Arena *arena, const Kernel *kernel, const int64_t *sizes, CkgenShape *shapes);
const int64_t *evaluate_sizes(Arena *arena, const Kernel *kernel, const int64_t *sizes, Exprs values); // of any form
void interpret(Arena *arena, const Kernel *kernel, const int64_t *sizes, void *const *arguments, CkgenWatch *watch);
// Each `detach` gives what it does for the arguments `held`, unless that is NULL.
void interpret_held(Arena *arena, const Kernel *kernel, const int64_t *sizes, void *const *arguments,
                    void *const *held);
void find_uses(Arena *arena, const Kernel *kernel, const int64_t *sizes, CkgenUse *uses); // uses.c

// measure.c. See ckgen_count_work and ckgen_estimate_cost.
double count_work(Arena *arena, const Kernel *kernel, const int64_t *sizes);
double estimate_cost(Arena *arena, const Kernel *kernel, const int64_t *sizes);

// The sum of the tallies at given sizes. See ckgen_count_operations.
double count_operations(Arena *arena, const Kernel *kernel, const int64_t *sizes);

#endif
