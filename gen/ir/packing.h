// The layout of a `packed` input: a head, which says what it was packed for, and then the elements in their own order.
#ifndef CKGEN_IR_PACKING_H
#define CKGEN_IR_PACKING_H

#include "gen/ir/tensor.h"

// The head is this word, the dimensions, and zeros. The word depends on the version, the type and the rank.
int64_t packing_stamp(const CkgenParameter *parameter);

// That a caller gives for a parameter, from the dimension `first` on; or -1 if that overflows.
const Expr *given_bytes(Pool *pool, const Tensor *tensor, int first);

#endif
