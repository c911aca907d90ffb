// Rewrites of Tensor IR that may or may not pay. Each gives another form of a kernel, for the chooser to cost.
#ifndef CKGEN_REWRITE_REWRITE_H
#define CKGEN_REWRITE_REWRITE_H

#include "gen/ir/tensor.h"

// The kernel with carries moved into the outputs that they end in, or NULL if none can be. If any is `seeded`, the
// kernel is right only when `scan` takes a step.
const Kernel *with_carries_in_place(const Kernel *old, const Scan *scan);

// The kernel with the values inlined that keep a loop from going around a scan, or NULL if there are none.
const Kernel *with_recomputed_values(const Kernel *old);

// The kernel with a stage that copies the reused operand of its first contraction, or NULL if it has none. `*pays` gets
// the condition on the sizes under which that is worth doing.
const Kernel *with_packed_operand(const Kernel *old, const Expr **pays);

// The kernel with its sums down the rows of tensors made in blocks of rows, or NULL if it has none. `*pays` is as
// above.
const Kernel *with_sums_in_blocks(const Kernel *old, const Expr **pays);

// The kernel with the last two axes of stages merged, where rows may not fill the lanes; or NULL if none can be.
const Kernel *with_flat_rows(const Kernel *old, int lanes);

// The kernel with an axis that a reduction runs over cut into blocks of `1 << shift`, each with a partial result; or
// NULL if that cannot be done.
const Kernel *with_split_axis(const Kernel *old, const Index *axis, int shift);

// The kernel with its scans' inputs read a step before they are used, or NULL if there are none. If `shares`, one that
// several rows use is read once for all of them.
const Kernel *with_reads_ahead(const Kernel *old, bool shares);

// The kernel with the small contractions that a matrix instruction can do marked as products, or NULL if none can be.
const Kernel *with_products(const Kernel *old, Type fragment_type);

// The kernel with an index of their own for the sums of its small contractions.
const Kernel *with_own_sums(const Kernel *old);

// The kernel with copies of the small slices of inputs that stages read more than once, or NULL if it has none. With
// `in_bulk`, those that are read only once are copied too. `room` bounds the bytes of the copies and the products.
const Kernel *with_staged_inputs(const Kernel *old, bool in_bulk, int64_t room);

#endif
