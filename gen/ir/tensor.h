// Tensor IR: a kernel as a list of stages, each of which fills one tensor, and the passes that stay within it.
#ifndef CKGEN_IR_TENSOR_H
#define CKGEN_IR_TENSOR_H

#include "gen/ir/expr.h"

enum { MAX_AXES = 2 * CKGEN_MAX_RANK }; // of a stage

// A scan that has an `outer` one runs once in each step of that, through one segment of its own steps. Only gradients
// have these, and the stages of the inner scan never name the outer one's index.
typedef struct Scan {
  const Index *index;
  bool reverse;
  const char *text;
  const struct Scan *outer;
  const Expr *segment_length;
  bool has_segments; // it is such an outer one
} Scan;

static inline const Scan *outermost(const Scan *scan) { return scan && scan->outer ? scan->outer : scan; }

// The steps that a scan takes in one run, which are never none if it has an outer scan.
const Expr *scan_begin(Pool *pool, const Scan *scan);
const Expr *scan_end(Pool *pool, const Scan *scan);

// How a block of threads is to do a stage. See threads.h.
typedef enum { MANNER_PLAIN, MANNER_AHEAD, MANNER_PRODUCT, MANNER_BULK } Manner;

// For each value of the axes, `target[subscripts] = body` where the guard holds.
//
// In a checked kernel a stage is a statement: its body may hold reductions, and it reads all before it stores. After
// `normalise`, a stage may store each element as soon as it has it.
typedef struct {
  const Tensor *target;
  const Expr *subscripts[CKGEN_MAX_RANK];
  const Expr *guard, *body;
  Indices axes;        // in index order, without the scan's index
  Reduction reduction; // of the body, over the last `reduced` axes; only after `normalise`
  int reduced;
  bool in_order;      // its terms go to one accumulator in index order, in runs of a fixed length
  Reduction combines; // with the old element, as `+=` does; only before `normalise`
  Reduction scatters; // its body does so, and terms may meet; only after `normalise`
  bool is_staged;     // it scatters into wide copies, which the stage before it makes and the one after it stores back
  const Scan *scan;   // the stages of a scan, and of those within it, are adjacent
  bool is_rare;       // its guard seldom holds
  bool accumulates;   // it adds to what its own earlier iterations stored, and the first reads nothing
  Manner manner;
  Strings texts; // the statements that it computes, for comments
} Stage;

typedef VECTOR(Stage *) Stages;
typedef VECTOR(const Tensor *) Tensors;

// The results of a generated entry.
typedef enum { CALL_BAD_SIZE = -1, CALL_REQUIRE = -3 } CallError;

// A condition on the sizes, under which the call is refused.
typedef struct {
  const Expr *fails;
  CallError error;
  const char *message;
} CallCheck;

// An input that may be given the same pointer as an output.
typedef struct {
  int input, output;
} InPlacePair;

// The values that `specialize` names for some sizes together.
typedef struct {
  Integers sizes;
  VECTOR(const int64_t *) rows;
} Tuples;

typedef struct Kernel {
  const char *name;
  const struct Kernel *forward; // of a gradient
  const char *body_text;        // and its statements, which no spec has
  bool reads_saved;             // it is one whose forward values are inputs
  bool saves;                   // it is the other half of such a pair
  bool is_batch;                // of the kernel that the above describe
  Pool *pool;
  Type real; // the working type
  bool strict, calls_library, uses_sleef;
  bool names_sleef;     // the spec itself does, and not only `--math sleef`, which is for CPUs
  bool divides_exactly; // see has_steps
  bool is_fallback;     // it serves the sizes that no specialized variant does
  VECTOR(CkgenSize) sizes;
  VECTOR(Tuples) specialized; // no size is in two
  VECTOR(CkgenParameter) parameters;
  VECTOR(const CkgenRecord *) records; // by parameter
  Tensors tensors;                     // the parameters come first
  Stages stages;
  VECTOR(CallCheck) checks; // in the order in which they are made; that a tensor's bytes fit is not among them
  VECTOR(InPlacePair) in_place;
  // Outputs that hold a carry. Until the first step of its scan has stored to one, reads of it go to the input.
  VECTOR(InPlacePair) seeded;
} Kernel;

// The number of shares of a call on a CPU, as one more size. Only the lengths of blocks and the workspace depend on it.
static inline const Expr *expr_shares(const Kernel *kernel) {
  return expr_size(kernel->pool, kernel->sizes.count, "shares");
}

// A `let` or `carry` that holds values of the given type, with the indices' bounds as its dimensions.
Tensor *add_temporary(Kernel *kernel, const char *name, Role role, Type type, Indices shape);

// A stage that stores to all of `target`, at the bare `shape`, which may hold the scan's index.
Stage *new_stage(Pool *pool, const Tensor *target, Indices shape, const Scan *scan, const Expr *body);

// The dimension at which a stage stores to the current step of its scan, or -1.
int step_dimension(const Stage *stage);

// New indices for all of the stage's target, or for its current step.
Indices shape_of_target(Pool *pool, const Stage *stage);

// In `w[id[t, u], n, k]`, the axes that pick a matrix go before its rows, which can then take the lanes.
// It reorders `shape`, which is to hold the value.
Indices with_picks_first(Arena *arena, const Expr *value, Indices shape);

const Expr *read_in_full(Pool *pool, const Tensor *tensor, Indices shape);

static inline bool is_reduced(const Stage *stage, int axis) { return axis >= stage->axes.count - stage->reduced; }

// The last axis, if the body is a recurrence along it; or NULL.
static inline const Index *recurring_axis(const Stage *stage) {
  return op_of(stage->body) == OP_RECUR ? LAST(stage->axes) : NULL;
}

enum { LONGEST_SHORT_SCAN = 31 };

// The first scan whose length comes with the call, or else the first short one; NULL if there is none, or if any has
// segments.
const Scan *find_open_scan(const Kernel *kernel);

// Whether the stage's terms may be taken in any order.
bool may_reorder(const Kernel *kernel, const Stage *stage);

// Every node that a stage evaluates, those of its extents included, operands first.
Exprs stage_nodes(Arena *arena, const Stage *stage);
Exprs stage_reads(Arena *arena, const Stage *stage); // those that are reads

// Whether an axis's extent varies, or one of the stage's `nodes` is a reduction or a recurrence. `rewrite_stage` leaves
// extents alone.
bool has_varying_extents(const Stage *stage, Exprs nodes);

// By tensor: whether a stage with such extents reads it, so that a rewrite must leave it as it is.
bool *find_fixed_tensors(const Kernel *kernel);

typedef struct {
  int first, last;         // the stages that touch a tensor; `first` is -1 if none does
  int second, before_last; // the next and the last but one, or -1
  int last_store;          // or -1
  bool is_state;           // a scan carries it
} Lifetime;

Lifetime *find_lifetimes(const Kernel *kernel); // by tensor

// Rewrites the subscripts, the guard and the body.
void rewrite_stage(Rewriter *rewriter, Stage *stage);

// Rewrites the extents too. An axis whose extent changes gets a new index, which `renewed` then has by the old one.
void rewrite_with_extents(Rewriter *rewriter, Map *renewed, Stage *stage);
void renew_index(Rewriter *rewriter, Map *renewed, const Index *axis); // even if its extent stays

// Adds an axis that the stage reduces.
Stage *reducing(Arena *arena, Stage *stage, Reduction reduction, const Index *axis);

// The expression with each index replaced by what `values` maps it to, if anything.
const Expr *substitute_indices(Pool *pool, const Map *values, const Expr *expr);

// What a read of a `let` becomes when that is inlined. The subscripts stand for its axes, in order.
const Expr *value_at(Pool *pool, const Stage *let, const Expr *guard, const Expr *const *subscripts);

// A Rewriter's rule and its data, for reading some tensors in place of others.
typedef struct {
  Pool *pool;
  Map tensors; // by the one that each replaces
} Redirection;

const Expr *redirect_read(void *redirection, const Expr *old, const Expr *const *operands);

// An index with the axis's extent, which shares no loop with it. `twins` has those that were made before.
const Index *twin_of(Pool *pool, Map *twins, const Index *axis);

// Gives a stage the twins of its axes from `first` on. No extent may depend on those.
void take_twins(Pool *pool, Map *twins, Stage *stage, int first);

const Expr *count_combinations(Pool *pool, Indices axes); // of their values

// The most values of an index below `extent` that have one quotient by `divisor`. A quotient by 0 is 0.
const Expr *length_of_group(Pool *pool, const Expr *extent, const Expr *divisor);

// By axis: its value, where `whole` goes through all their combinations in order.
Map unravel_index(Pool *pool, const Expr *whole, Indices axes);

// Whether the subscript is `row * length + column`, with a column that stays below the length. The row is another
// index, or is again such a sum, and the axis is among them. It could wrap only after 2^63 iterations.
bool is_row_major(const Expr *subscript, const Index *axis);

// Whether distinct values of the axis store to distinct elements, whatever the other axes are.
bool is_parallel(Pool *pool, const Stage *stage, const Index *axis);

// Whether the subscript is a bare index that goes through all of that dimension.
bool spans(const Expr *subscript, const Tensor *tensor, int dimension);

// A copy with no stages and its own list of tensors, to become another form of the kernel.
Kernel *begin_form(const Kernel *old);

// These replace the stage at `place`. The stages that the new one needs are added between the first two.
Kernel *begin_form_at(const Kernel *old, int place);
Kernel *end_form_with(Kernel *kernel, const Kernel *old, int place, Stage *stage);
Kernel *with_stage(const Kernel *old, int place, Stage *stage);

// Drops the stages that no output depends on.
void remove_dead_stages(Kernel *kernel);

// The bytes of the dimensions from `first_dimension` on, or -1 if that overflows.
const Expr *tensor_bytes(Pool *pool, const Tensor *tensor, int first_dimension);
const Expr *has_at_least(Pool *pool, const Tensor *tensor, int64_t bytes);

// Whether two parameters have the same type and layout at every size.
bool are_alike(Pool *pool, const Tensor *a, const Tensor *b);

// The kernel with each index replaced by the one that `joined` maps it to, if any, and with constants for the sizes
// whose `values` are not negative. Either may be NULL.
Kernel *substitute_kernel(const Kernel *old, const Map *joined, const int64_t *values);

// A copy with tensors of its own, in which the stages from each one that `starts_anew` share no index with earlier
// ones.
Kernel *with_indices_apart(const Kernel *old, const bool *starts_anew);

// Whether the kernel rounds reals to whole numbers or compares them, so that the last bit of a quotient could show as
// 41 / 41 being less than 1.
bool has_steps(const Kernel *kernel);

// As ckgen_test_rows.
bool do_rows_meet(Arena *arena, const Kernel *kernel, int size);

void verify_kernel(const Kernel *kernel, bool normal);
void dump_stage(Text *out, const Stage *stage);
void dump_kernel(Text *out, const Kernel *kernel);

// As ckgen.h describes it, in one line with no quote or backslash.
const char *signature_text(const Kernel *kernel);

#endif
