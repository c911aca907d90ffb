// Sums of products.
#ifndef CKGEN_IR_CONTRACTION_H
#define CKGEN_IR_CONTRACTION_H

#include "gen/ir/tensor.h"

// Whether the stage is one of many small matrix products, which its first axis counts.
bool is_small_contraction(const Stage *stage);

#endif
