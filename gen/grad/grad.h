// Reverse-mode differentiation, from one checked kernel to another.
#ifndef CKGEN_GRAD_H
#define CKGEN_GRAD_H

#include "gen/ir/tensor.h"

// Spells out a composite function, for a kernel whose functions come from a library. Its slope must be found first.
typedef struct {
  const Expr *(*expand)(void *data, Op op, const Expr *argument);
  void *data;
} Expander;

// A gradient may be one kernel, or a pair: the forward kernel with more outputs, and a backward one that reads those.
// A batch is no gradient, and is derived by the checker.
typedef enum { DERIVES_GRADIENT, DERIVES_SAVING, DERIVES_FROM_SAVED, DERIVES_BATCH } Derivation;

// The kernel that gives the gradients of the `inputs`, which are places among the parameters. It shares the pool of
// `forward`, which has no `inout` and no clashing name. Errors point at `span`. `expander` is NULL if
// the result is to be differentiated again. A saving kernel with nothing to save is NULL.
Kernel *derive_gradient(const Kernel *forward, Integers inputs, Derivation derivation, Span span,
                        const Expander *expander);

// Whether the kernel has only statements that a spec could have, so that it can be differentiated again.
bool is_differentiable(const Kernel *kernel);

#endif
