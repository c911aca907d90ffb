// Rewrites of Tensor IR that may or may not pay. Each gives another form of a kernel, for the chooser to cost.
#ifndef CKGEN_REWRITE_REWRITE_H
#define CKGEN_REWRITE_REWRITE_H

#include "gen/ir/machine.h"
#include "gen/ir/tensor.h"

typedef struct {
  const Kernel *kernel; // NULL if the rewrite does not fit
  const Expr *needs;    // the condition on the sizes under which it is right; or NULL
} Form;

// The calls for which a rewrite is tried.
typedef enum {
  FOR_EVERY_CALL,
  FOR_LARGE_CALLS, // it pays only where no size is short
  FOR_A_CLASS,     // it pays only at some sizes
  FOR_SHORT_SCANS, // a long scan repays moving its state into a better layout
} Occasion;

typedef struct {
  const char *name;                                                    // one word, for the variants that have it
  Form (*apply)(const Kernel *old, const Machine *machine, int place); // at the stage with that place
  bool is_local; // otherwise it rewrites the whole kernel, and ignores the place
  Occasion occasion;
  double worth; // the most that its form may cost, as a fraction of the one that it replaces
} Rewrite;

// In the order in which they are tried. The last has no name.
extern const Rewrite REWRITES[];

// Moves carries into the outputs that they end in.
Form with_carries_in_place(const Kernel *old, const Machine *machine, int place);

// Inlines the values that keep a loop from going around a scan.
Form with_recomputed_values(const Kernel *old, const Machine *machine, int place);

// Merges the last two axes of stages, where rows may not fill the lanes.
Form with_flat_rows(const Kernel *old, const Machine *machine, int place);

// Makes the sums down the rows of tensors in blocks of rows.
Form with_sums_in_blocks(const Kernel *old, const Machine *machine, int place);

// For a contraction. These copy its reused operands: a panel for each task, all of them before any task, or a block at
// a time with all three of its axes cut.
Form with_packed_operands(const Kernel *old, const Machine *machine, int place);
Form with_operands_packed_first(const Kernel *old, const Machine *machine, int place);
Form with_cache_blocks(const Kernel *old, const Machine *machine, int place);

// The rest serve machines with many workers, whose mappers choose their parameters.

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
