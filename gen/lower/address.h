// Offsets into memory, kept as sums of terms until an access is made. The part that outer loops fix is then computed
// outside, copies differ by a constant, and the step between lanes is known.
#ifndef CKGEN_LOWER_ADDRESS_H
#define CKGEN_LOWER_ADDRESS_H

#include "gen/lower/lowering.h"

typedef struct {
  Instruction *value;
  int64_t factor;
} Addend;

// The addends, plus the constant, plus `step` times the lane's number, plus `scattered`.
typedef struct {
  VECTOR(Addend) addends;
  int64_t constant;
  Instruction *step, *scattered; // either may be NULL
} Offset;

Offset uniform_offset(Lowering *lowering, Instruction *value, int64_t slope);

// A subscript that is known to be in range.
Offset offset_of(Lowering *lowering, const Expr *subscript);

// A subscript that is in range only where `guard` and `mask` hold; either may be NULL. Elsewhere it is kept harmless.
Offset guarded_offset(Lowering *lowering, const Expr *subscript, Instruction *guard, Instruction *mask, bool last);

Offset add_offsets(Lowering *lowering, Offset a, Offset b);
Offset scale_offset(Lowering *lowering, Offset offset, Instruction *factor);

// Fills in an access's operation, offset and spread.
void address_access(Lowering *lowering, Offset offset, bool stores, Instruction *access);

#endif
