// The layout of a `packed` input: a head, which says what it was packed for, and then the elements. Those are in
// their own order, or in strips of interleaved rows.
#ifndef CKGEN_IR_PACKING_H
#define CKGEN_IR_PACKING_H

#include "gen/ir/tensor.h"

// The head is this word, the dimensions, and zeros. The word depends on the version, the type and the rank.
int64_t packing_stamp(const CkgenParameter *parameter);

// That a caller gives for a parameter, from the dimension `first` on; or -1 if that overflows.
const Expr *given_bytes(Pool *pool, const Tensor *tensor, int first);

enum { STRIP_ROWS = 16 }; // the most lanes of any machine

// The counts that ckg_interleave_rows takes.
Exprs shape_in_rows(Pool *pool, const Tensor *tensor);

// Where a read of interleaved rows finds its element: at `start + lane * step` elements. Its row is given apart, as a
// strip and a lane.
typedef struct {
  const Expr *start, *step;
} PackedPlace;

PackedPlace find_packed_place(Pool *pool, const Tensor *tensor, const Expr *const *subscripts, const Expr *strip);

// The kernel with each such read going to a view of the bytes as they lie, but in stages of words.
const Kernel *with_packed_places(const Kernel *old);

#endif
