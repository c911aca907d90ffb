// What the parts of differentiation share. versions.c and prepare.c split the forward statements, adjoint.c takes an
// adjoint back through one of them with the rules of slopes.c, gather.c and solve.c add up what reaches a tensor, and
// scans.c and escapes.c reverse a scan. Then products.c, zeros.c and sorting.c give the sums their final forms,
// saving.c may divide the work between two kernels, and finish.c makes a kernel of it all.
//
// Until then statements are drafts: several may use one index, in any order of ids.
#ifndef CKGEN_DERIVER_H
#define CKGEN_DERIVER_H

#include "gen/grad/grad.h"

// The adjoint of a value along some paths, for each value of the indices that were open there.
typedef struct {
  const Expr *value;
  const Expr *mask; // where the paths are taken; elsewhere the value may be anything
  bool has_gaps;    // a value of 0 may stand for a path that is not taken
  Indices context;  // outermost first, without the scan's index
  int results;      // how many of those are axes of the statement, and not binders
} Flow;

// A flow that has reached a read.
typedef struct {
  const Expr *read;
  Flow flow;
} Arrival;

typedef VECTOR(Arrival) Arrivals;

// The same, once it is filed under the read's tensor.
typedef struct {
  Flow flow;
  const Expr *subscripts[CKGEN_MAX_RANK];
} Contribution;

typedef VECTOR(Contribution) Contributions;

// A carry of a scan. In the statements of a step, `before` and `after` are `let`s.
typedef struct {
  const Stage *definition;
  const Tensor *initial, *carry, *before, *after;
} Carried;

// One statement outside any scan, or a whole scan. Each statement defines a `let` or stores an output.
typedef struct {
  const Scan *scan;
  Stages statements;
  VECTOR(Carried) carries;
} Passage;

typedef VECTOR(Passage) Passages;

typedef struct {
  Arena *arena;
  Pool *pool;
  Kernel *kernel;
  Span span;
  int operations;
  Stages *drafts;        // where new statements go
  const Scan *scan;      // and the scan that they are in
  Map active;            // the tensors that have an adjoint, and the nodes that depend on those smoothly
  Map stepwise;          // the tensors that last for one step
  Map carry_of;          // by forward carry, and by `let` that stands for its value in a step
  Map partial;           // the tensors that are stored only up to a varying extent
  Map parts;             // by name: how many have had it
  Map pending;           // by tensor: its Contributions so far
  Tensors escapes;       // the tensors that the current step has reached, but that outlast it
  Map escaping;          // by those: that step's Contributions
  Map slicers;           // by tensor: the statement that fills it a step at a time
  Map sliced;            // by such a statement: the tensor whose adjoint it holds
  Map results;           // by forward output: the same in a pair, whose forward kernel has them too
  Map shifts;            // the tensors that need no adjoint, as their slopes cancel
  Map scales;            // by the target of a product: the value that only scales it
  Map bypassed;          // by the target of the statement that reads such a value: its tensor
  Map products;          // the terms of matrix products
  Map gapped;            // those among them whose adjoint may be 0 because a path was not taken
  Map saved_scans;       // those whose values a pair saves
  bool saves;            // it derives one of a pair
  bool is_derived_again; // so a formula's slopes must be right too, wherever its value is
} Deriver;

// drafts.c

// Copies expressions, with new binders.
typedef struct {
  Deriver *deriver;
  Map values;  // by index: what replaces it
  Map indices; // by index: its copy
  Map tensors; // by tensor: what replaces it
  // While an index is solved for, its value is in range only where `holds`, and `subscript` is then `place`.
  const Index *solved;
  const Expr *holds, *subscript, *place;
  const char *(*name_index)(void *names, const char *wish); // or NULL
  void *names;
  const Expander *expander; // or NULL
  Rewriter rewriter;
} Copier;

const Expr *copy_expr(Copier *copier, const Expr *expr);
const Index *copy_index(Copier *copier, const Index *index);
Stage *copy_stage(Copier *copier, const Stage *stage); // with new axes, in the same scan
const Expr *fresh_copy(Deriver *deriver, const Expr *expr);
void check_size(Deriver *deriver, int operations); // counts them against the limit

// Adds the indices and those that their extents need, each after those, but for the scan's.
void enclose(const Deriver *deriver, Indices indices, Indices *closed);
bool can_store(Indices shape);
bool is_stepwise(const Deriver *deriver, const Expr *expr);

Tensor *new_like(Deriver *deriver, const Tensor *like, const char *name, Role role);
const char *adjoint_name(const Deriver *deriver, const Tensor *tensor);
const char *part_name(Deriver *deriver, const Stage *statement, const char *role);
Stage *add_draft(Deriver *deriver, const Tensor *target, Indices shape, const Expr *body);
const Expr *read_at(Deriver *deriver, const Tensor *tensor, Indices shape);
const Expr *add_let(Deriver *deriver, const char *name, Indices shape, const Expr *value); // gives its read
const Expr *store_if_possible(Deriver *deriver, const char *name, const Expr *value);      // or else gives the value

const Expr *reduce_over(Deriver *deriver, Reduction reduction, Indices binders, const Expr *term);
const Expr *number(const Deriver *deriver, double value);
const Expr *masked_value(const Deriver *deriver, Flow flow);
static inline bool is_sparse(Flow flow) { return flow.has_gaps || !is_true(flow.mask); }

// versions.c. In the kernel that it gives, a `let` that `combines` is a scatter, and starts as the identity of that.
const Kernel *take_versions(Deriver *deriver, const Kernel *forward);
void spell_scatters(Deriver *deriver); // among the drafts

// activity.c
Map find_active(const Kernel *forward, Integers inputs); // the tensors that lie between an input and an output
bool mark_node(Deriver *deriver, const Expr *node);      // as active, if it is; its operands come first

// prepare.c

// `parameters` maps those of the forward kernel to the new ones, and an output to its adjoint.
Passages prepare(Deriver *deriver, const Kernel *forward, Integers inputs, Map *parameters);

// shifts.c
void detach_shifts(Deriver *deriver, Passages passages);

// scales.c
void contribute_to_scale(Deriver *deriver, const Stage *product, Flow flow); // if the product has one

// slopes.c
bool has_slope(const Expr *node, int operand);

// The flow that a node passes to an operand. `result` is the node's value.
Flow pull_back(const Deriver *deriver, const Expr *node, const Expr *result, int operand, Flow flow);

// Gives the flow the value `product`, which is its own times a slope that may not be finite.
Flow close_gaps(const Deriver *deriver, Flow flow, const Expr *product);

// adjoint.c. A flow with no value is 0.
Flow add_flows(const Deriver *deriver, Flow a, Flow b);

// Takes the adjoint of a statement's target, in terms of its indices, to what it reads.
void propagate(Deriver *deriver, const Stage *statement, Flow flow);

// share.c. Rewrites the flows in place.
void share_values(Deriver *deriver, const Stage *statement, Arrivals arrivals);

// solve.c

// Rewrites a contribution to be that to the element at `shape`, or gives false if a subscript cannot be solved. Unless
// it `solves`, it only compares the subscripts, which is slow but never fails.
bool solve_subscripts(Deriver *deriver, const Tensor *tensor, Contribution *contribution, Indices shape, bool solves);

// gather.c
void contribute(Deriver *deriver, const Tensor *tensor, const Expr *const *subscripts, Flow flow);
Contributions take_pending(Deriver *deriver, const Tensor *tensor);
Indices name_axes(Deriver *deriver, const Tensor *tensor, Contributions contributions);
Flow flow_of(Deriver *deriver, const Tensor *adjoint, Indices shape, bool has_gaps);
const Expr *value_or_zero(const Deriver *deriver, Flow flow);
Flow sum_but_for(Deriver *deriver, Flow flow, Indices kept);
Indices find_places(const Deriver *deriver, const Tensor *tensor, const Contribution *contribution); // of its context
static inline bool divides_rows(const Expr *subscript) {
  return (op_of(subscript) == OP_FLOOR_DIVIDE || op_of(subscript) == OP_SHIFT_RIGHT) &&
         bare_index(subscript->operands[0]) && is_static(subscript->operands[1]);
}

// The sum of the contributions at each element of `shape`, with no mask.
Flow gather(Deriver *deriver, const Tensor *tensor, Contributions contributions, Indices shape);
const Tensor *begin_sums(Deriver *deriver, const Tensor *tensor, Contributions contributions); // zeros, to scatter to
void scatter(Deriver *deriver, const Tensor *sums, Contribution contribution);
Flow settle_adjoint(Deriver *deriver, const Stage *statement); // that of its target, as a read

// scans.c

// What a scan's forward run leaves for the walk back.
typedef struct {
  int widest;          // the greatest rank of a step's part of a tensor that has all steps already
  bool is_saved;       // between the kernels of a pair
  bool has_all_steps;  // so nothing is replayed
  Tensors checkpoints; // otherwise, by carry
  Map steps;           // by a step's tensor: the one that has its value in every step
} Recording;

Recording *run_scan_forward(Deriver *deriver, const Passage *passage);
void run_scan_backward(Deriver *deriver, const Passage *passage, Recording *recording);

// products.c
void form_products(Deriver *deriver, Stage *statement);
Indices direct_indices(Arena *arena, const Expr *value); // that subscript reals, other than through data

// sorting.c
void sort_scatters(Deriver *deriver);

// zeros.c
void guard_zero_adjoints(Deriver *deriver, Integers seeds);

// saving.c. `forward` has the first statements, which are those of the forward kernel.
Tensors choose_saved(Deriver *deriver, Stages forward);
void read_saved(Deriver *deriver, Tensors saved, int first_seed);
void write_saved(Deriver *deriver, Tensors saved, Stages forward, const Map *parameters);

// finish.c
void finish_kernel(Deriver *deriver, const Expander *expander);

#endif
