// Rewrites of Tensor IR that may or may not pay. Each gives another form of a kernel, for the chooser to cost.
#ifndef CKGEN_REWRITE_REWRITE_H
#define CKGEN_REWRITE_REWRITE_H

#include "gen/ir/machine.h"
#include "gen/ir/tensor.h"

typedef struct {
  const Kernel *kernel; // NULL if the rewrite does not fit
  const Expr *needs;    // the condition on the sizes under which it may be used; or NULL
} Form;

// Either may be NULL.
static inline const Expr *both_needs(Pool *pool, const Expr *a, const Expr *b) {
  return a && b ? expr_binary(pool, OP_AND, a, b) : a ? a : b;
}

enum { MOST_COPIED_STAGES = 96 }; // a rewrite that goes through all stages at each site leaves a longer kernel alone

// The calls for which a rewrite is tried.
typedef enum {
  FOR_EVERY_CALL,
  FOR_LARGE_CALLS,  // it pays only where no size is short
  FOR_A_CLASS,      // it pays only at some sizes
  FOR_IDLE_THREADS, // it pays only where some phase lacks tasks
  FOR_SHORT_SCANS,  // a long scan repays moving its state into a better layout
  FOR_ITS_NEEDS,    // it pays wherever those hold, for reasons that the model or its samples do not show
  FOR_MANY_WORKERS, // it gives tasks, whose gain a model that times a single task cannot see
  FOR_A_STRATEGY,   // of blocks of threads, which has the rewrite's name and is tuned apart
} Occasion;

typedef enum {
  AT_THE_KERNEL, // it ignores the place
  AT_ANY_STAGE,
  AT_CONTESTED_STAGES, // contractions and scans, which other rewrites want too
  AT_STORED_VALUES,    // the stages whose values have to wait in a workspace
} Sites;

typedef struct {
  const char *name;                                                    // one word, for the variants that have it
  Form (*apply)(const Kernel *old, const Machine *machine, int place); // at the stage with that place
  Sites sites;
  Occasion occasion;
  double worth; // the most that its form may cost, as a fraction of the one that it replaces
} Rewrite;

// In the order in which they are tried. The last has no name.
extern const Rewrite REWRITES[];

// Moves carries into the outputs that they end in.
Form with_carries_in_place(const Kernel *old, const Machine *machine, int place);

// Multiplies small integers four at a time, with a row of weights in each lane. It gains so much that it is not costed,
// and gives NULL where it does not fit. The second says quickly whether it may.
const Kernel *with_dot_products(const Kernel *original, const Machine *machine);
bool has_dot_products(const Kernel *kernel);

// Decodes the weights of such a stage once for all rows of activations.
Form with_decoded_weights(const Kernel *old, const Machine *machine, int place);

// Stores integers in 16 or 32 bits where they fit.
Form with_narrow_integers(const Kernel *old, const Machine *machine, int place);

// Inlines a `let` that is computed from inputs alone.
Form with_inlined_value(const Kernel *old, const Machine *machine, int place);

// Inlines the values that keep a loop from going around a scan.
Form with_recomputed_values(const Kernel *old, const Machine *machine, int place);

// Gives each of the products that a small contraction adds a sum of its own.
Form with_sums_apart(const Kernel *old, const Machine *machine, int place);

// Sums each component of a short vector apart, so that they can share the loop of what they all read.
Form with_components_apart(const Kernel *old, const Machine *machine, int place);

// The first gives a window that is cut short at the ends of a tensor its whole length. The second writes out the terms
// of a small one.
Form with_whole_windows(const Kernel *old, const Machine *machine, int place);
Form with_taps_spelt_out(const Kernel *old, const Machine *machine, int place);

// These add in place to a scatter's target: all the terms if they are few, or those of the rows that get few.
Form with_few_terms_in_place(const Kernel *old, const Machine *machine, int place);
Form with_counted_rows(const Kernel *old, const Machine *machine, int place);

// Merges the last two axes of stages, where rows may not fill the lanes.
Form with_flat_rows(const Kernel *old, const Machine *machine, int place);

// Cuts in two the axes that stages divide, so that they need not.
Form with_unravelled_axes(const Kernel *old, const Machine *machine, int place);

// Computes the values that a stencil reads a block at a time, each with the halo that its readers need.
Form with_halos(const Kernel *old, const Machine *machine, int place);

// Keeps the stages from this one on out of the loops of those before.
Form with_cut(const Kernel *old, const Machine *machine, int place);

// Makes a sum down the rows of a tensor in blocks of rows, and so the others down those rows.
Form with_sums_in_blocks(const Kernel *old, const Machine *machine, int place);

// For a contraction. These copy its reused operands: a panel for each task, all of them before any task, or a block at
// a time with all three of its axes cut.
Form with_packed_operands(const Kernel *old, const Machine *machine, int place);
Form with_operands_packed_first(const Kernel *old, const Machine *machine, int place);
Form with_cache_blocks(const Kernel *old, const Machine *machine, int place);

// The last, for a matrix that each step of a scan multiplies by.
Form with_fixed_matrix_in_blocks(const Kernel *old, const Machine *machine, int place);
Form with_many_rows_in_blocks(const Kernel *old, const Machine *machine, int place);

// Makes a product in blocks of a sum over windows, with a padded copy of what they slide over.
Form with_windows_as_rows(const Kernel *old, const Machine *machine, int place);

// Cuts into blocks the axis of a scan that only the sums which leave each step go across.
Form with_shared_inputs_in_blocks(const Kernel *old, const Machine *machine, int place);

// Cuts an axis of a reduction's results into the groups that read the same operand.
Form with_groups_of_rows(const Kernel *old, const Machine *machine, int place);

// Multiplies together the rows whose subscripts from data pick the same matrix.
Form with_rows_by_matrix(const Kernel *old, const Machine *machine, int place);

// Reduces only the block of a carry in which a step has changed an element.
Form with_incremental_reductions(const Kernel *old, const Machine *machine, int place);

// These take a softmax's keys in blocks: packed for a block of rows, or else as tasks.
Form with_online_softmax(const Kernel *old, const Machine *machine, int place);
Form with_keys_as_tasks(const Kernel *old, const Machine *machine, int place);

// These compute again, a tile at a time, the values of pairs that are summed both ways. The second is for the calls
// that have more of those than of their operands.
Form with_pairs_in_tiles(const Kernel *old, const Machine *machine, int place);
Form with_many_pairs_in_tiles(const Kernel *old, const Machine *machine, int place);

// These cut the axis of a reduction into blocks, each with a partial result. Short ones suit a sum down columns, and
// long ones a single result. The third cuts every reduction to one value.
Form with_short_parts(const Kernel *old, const Machine *machine, int place);
Form with_long_parts(const Kernel *old, const Machine *machine, int place);
Form with_spread_totals(const Kernel *old, const Machine *machine, int place);

typedef struct {
  Form form;
  Indices rows; // the axes of the few results
  int length;   // that is typical of each
} Spread;

// For a device, cuts the axis that has the most terms for a result. It is not costed, and pays where its needs hold.
Spread with_few_rows_spread(const Kernel *old, const Machine *machine);

// Give an affine scan's steps to the lanes, and the second gives blocks of them to tasks too.
Form with_lanes_along_steps(const Kernel *old, const Machine *machine, int place);
Form with_steps_in_blocks(const Kernel *old, const Machine *machine, int place);

// Finds an argmax in the block that has the greatest term, which is quicker than to keep each lane's best index.
Form with_searched_blocks(const Kernel *old, const Machine *machine, int place);

// Has a scatter that would copy each element that it reaches copy all of them, once for each block of its terms.
Form with_private_bins(const Kernel *old, const Machine *machine, int place);

// These give tasks to a reduction or a scatter that has none: blocks of its terms, or ranges of its target.
Form with_blocks_as_tasks(const Kernel *old, const Machine *machine, int place);
Form with_owned_ranges(const Kernel *old, const Machine *machine, int place);

// Read a scan's inputs a step before they are used. In the second, one that several rows use is read once for all.
Form with_own_reads_ahead(const Kernel *old, const Machine *machine, int place);
Form with_shared_reads_ahead(const Kernel *old, const Machine *machine, int place);

// Copies the small slices of inputs that stages read more than once, in a kernel without small contractions.
Form with_staged_inputs(const Kernel *old, const Machine *machine, int place);

// For small contractions, whose inputs they also copy. These give the sums indices of their own; mark those that a
// matrix instruction can do as products; or do that and copy even what is read only once, in bulk.
Form with_own_sums(const Kernel *old, const Machine *machine, int place);
Form with_products(const Kernel *old, const Machine *machine, int place);
Form with_products_in_bulk(const Kernel *old, const Machine *machine, int place);

#endif
