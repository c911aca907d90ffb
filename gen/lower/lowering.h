// What the parts of the lowering share. phases.c makes tasks, loops.c loops, reduce.c accumulators,
// homes.c homes, memory.c accesses, expr.c values, and integer.c the lanes of integers.
#ifndef CKGEN_LOWER_LOWERING_H
#define CKGEN_LOWER_LOWERING_H
#include "gen/optimise/optimise.h"

#include "gen/lower/lower.h"

// An expression's value. An integer that varies is made in each form that applies, and the unused ones die later.
typedef struct {
  Instruction *value;
  Instruction *low;   // its low 32 bits, where that is the width of a lane
  Instruction *start; // if it is start + slope * lane
  int64_t slope;
  Instruction *pair; // the low 16 bits of this copy and the next; or NULL
} Lowered;

// Where an index is in the loop that is being written.
typedef struct {
  Instruction *start;
  int lanes, copies;
  Instruction *last_mask; // the live lanes of the last copy; NULL if all are
  Instruction *fresh;     // of a step that may have backed up: the first value that no earlier step has had
  Instruction **masks;    // of each copy, in a step that keeps within a strip of packed rows; or NULL
  int copy;               // the one that is being evaluated
  Block *block;
  int first, end; // the copies that statements go through at present

  // Where the copies of some rows each have an extent of their own: the masks that take the place of `last_mask`.
  Indices rows;
  Instruction **row_masks;

  // Only for blocks of threads, where `start` is the thread's own.
  int threads, adjacent;
  Instruction *own, *left; // the values of the step before `start`, and those of the extent from it on
  Instruction *origin;     // of the step
  int64_t sure;            // how many of the step's values are known to be within the extent
} Cursor;

static inline int64_t copy_offset(const Cursor *cursor) {
  if (!cursor->threads) return (int64_t)cursor->copy * cursor->lanes;
  return (int64_t)(cursor->copy / cursor->adjacent) * cursor->threads * cursor->adjacent +
         cursor->copy % cursor->adjacent;
}

// Groups need a tensor's address and strides, or a count, to be a multiple of their width.
typedef struct {
  const Tensor *tensor; // either this or the next is NULL
  const Expr *count;
  int width;
} Alignment;

typedef struct {
  Builder builder;
  Arena *arena;
  const Kernel *kernel;
  const Machine *machine; // NULL where no lanes are in use
  const Schedule *schedule;
  const Routines *routines;
  bool exact; // every operation is done as written

  Instruction **arguments, **sizes;
  const Function *called[OP_COUNT][2], *over_sleef[OP_COUNT][2]; // by whether they work on lanes
  const Function *batched[OP_COUNT], *on_device[OP_COUNT];
  Map cursors; // by index
  Map values;  // by expression, while `stamp` stays the same
  int stamp;
  const Nest *cut_loop;  // the open one that has been cut at its edges, so that those inside it are not; or NULL
  const Map *settled;    // by expression: what it comes to in the interior that is being written; or NULL
  Map proven;            // by condition: the branch that is taken only where it holds
  bool is_settled_whole; // by a branch around the loop
  Exprs pending;
  int branch_depth;
  const Nest *leaf;

  Map storage;                    // by tensor
  Map residents;                  // by loop: the homes that it scopes
  Map states;                     // by leaf: the variables of its recurrence, by copy
  Map pass_runs;                  // by loop: the variable that counts its iterations in the current item
  VECTOR(Instruction) prefetches; // that wait for their places among the words of a long block
  Map sums;                       // by leaf
  Map stretches;                  // by task loop, where a task is a step of each
  const char *last_comment;

  // Only for blocks of threads.
  const Nest *root;
  Instruction *thread, *aligned, *scratch, *signals;
  VECTOR(Alignment) alignments;
  bool passes_through_memory; // its threads read what others have stored, and not only in shared memory
  Map tiles;                  // by read
  Instruction *loads_only_if; // for the stage at hand, or NULL
  Map given;                  // by expression: the parameter that has its value
} Lowering;

static inline bool has_only_lanes(const Lowering *lowering) {
  return lowering->machine && lowering->machine->has_only_lanes;
}

// The extents of a loop, by the copies of the rows that it depends on.
typedef struct {
  Indices rows;
  Instruction **extents, *least, *most;
} Ragged;

// The part of a loop's extent that is to run. `end` is the extent or a multiple of the step.
typedef struct {
  Instruction *begin, *end, *extent;
  bool partial;
  const Ragged *ragged; // or NULL
} Stretch;

// loops.c
static inline Cursor *cursor_of(const Lowering *lowering, const Index *index) {
  return map_get(&lowering->cursors, index);
}
Cursor *place_cursor(Lowering *lowering, const Index *index, Cursor cursor);

// Goes through the combinations of the copies of `axes`, the last fastest: `first_copy(...); do ... while
// (next_copy(...))`.
void first_copy(Lowering *lowering, const Nest *leaf, Indices axes);
bool next_copy(Lowering *lowering, Indices axes);

int count_copies(const Lowering *lowering, Indices axes);
int current_copy(const Lowering *lowering, Indices axes); // its place among those

// The cursor that gives the current stage its lanes, or NULL; and its mask for the current copy, or NULL.
const Cursor *lane_cursor(const Lowering *lowering);
Instruction *live_lanes(const Lowering *lowering);

Instruction *named(Lowering *lowering, Instruction *value, const char *name, const char *suffix);
Instruction *lower_extent(Lowering *lowering, const Nest *loop);

// `quoted` tells that its statements are in a comment already. `tasks` is NULL unless it is the last task loop.
void lower_nest(Lowering *lowering, const Nest *nest, bool quoted, const Stretch *tasks);

void lower_body(Lowering *lowering, const Nest *loop, Cursor cursor, bool quoted);
bool keeps_to_strips(const Lowering *lowering, const Nest *loop);
Instruction *lower_whole_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool has_rest, bool quoted);
Instruction *lanes_below(Lowering *lowering, Instruction *start, Instruction *bound);

// ragged.c. The first gives NULL if all the current copies have one extent.
const Ragged *find_ragged_rows(Lowering *lowering, const Nest *loop);
void lower_ragged_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted);

// guards.c. Uniform tests that an integer is at least 0 and below a limit become one. `a` and `b` may be NULL.
Instruction *both_hold(Lowering *lowering, Instruction *a, Instruction *b);

// The first opens a branch around a nest for what its stage's guard says of all its iterations, if anything.
bool open_guard(Lowering *lowering, const Nest *nest);
bool is_proven(const Lowering *lowering, const Expr *condition);

// interior.c
typedef struct {
  Instruction *begin, *end; // they may lie outside the loop's extent, or cross
  Instruction *is_whole;    // in place of those, if it is all or nothing
  Map settled;
} Interior;

bool find_interior(Lowering *lowering, const Nest *loop, Interior *interior);

// A read whose subscript has edges along the lanes, as a choice between plain ones; or NULL. Its operands are lowered.
const Expr *read_in_branches(Lowering *lowering, const Expr *read);

// threads.c
Cursor spread_cursor(Lowering *lowering, const Nest *loop, Instruction *origin, Instruction *extent);
void lower_thread_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted);
void lower_thread_stage(Lowering *lowering, const Nest *leaf);
bool may_be_idle(const Cursor *cursor); // at its current copy, in some thread

// `mask`, and that the thread's values of the indices are within their extents. `mask` and `skipped` may be NULL, and
// so is the result if it always holds.
Instruction *live_threads(Lowering *lowering, Instruction *mask, Indices indices, const Index *skipped);
Instruction *storing_threads(Lowering *lowering); // of the current stage; NULL if all store
void lower_barrier(Lowering *lowering, Barrier barrier);
Instruction *across_threads(Lowering *lowering, const Nest *leaf, Reduction reduction, Instruction *value);

// tiles.c
void lower_tiled_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted);
Instruction *read_from_tile(Lowering *lowering, const Expr *read); // NULL if it has none

// products.c
void lower_together(Lowering *lowering, const Nest *nest);
void open_bulk_copies(Lowering *lowering);
void await_bulk_copies(Lowering *lowering, const Nest *nest); // those that it is the first to read
void close_bulk_copies(Lowering *lowering);

// grid.c
void require_alignment(Lowering *lowering, const Tensor *tensor, const Expr *count, int width);

// small_call.c
const Expr *is_small_call(const Kernel *kernel, Exprs counts); // `counts` must be small too

// groups.c. `access` is to the current copy, and lacks only the mask of the groups' axis.
Instruction group_access(Lowering *lowering, const Home *home, Instruction access, const Index *axis, int width);
Instruction *join_elements(Lowering *lowering, Instruction *const *elements, int width, CkgenDtype dtype);

// prefetch.c
void lower_prefetches(Lowering *lowering, const Nest *loop, Cursor cursor); // before the cursor is placed
void prefetch_streams(Lowering *lowering, const Nest *loop);                // after the body, whose offsets it shares

void release_prefetches(Lowering *lowering, int kept); // all but so many of those that wait

// expr.c
Lowered lower_expr(Lowering *lowering, const Expr *expr);
Instruction *add_term(Lowering *lowering, Instruction *sum, const Expr *term);
bool is_saturation(const Expr *expr); // a choice between an infinity and another constant, which few values reach
bool may_vary(const Lowering *lowering, const Expr *expr); // between lanes; it need not be lowered yet

// function.c
Instruction *lower_function(Lowering *lowering, const Expr *expr, Instruction model);
void batch_functions(Lowering *lowering, const Nest *leaf); // before the leaf's copies are lowered

// chains.c
void interleave_chains(Lowering *lowering, const Nest *leaf); // before the leaf's copies are lowered

// integer.c
static inline bool has_narrow_lanes(const Lowering *lowering) {
  return lowering->builder.function->lanes > 1 && lowering->builder.function->real == TYPE_F32;
}
Lowered lowered_from(Lowering *lowering, Instruction *value);
Lowered lowered_from_unsigned(Lowering *lowering, Instruction *value); // whose 32-bit lanes have no sign
Lowered lower_index(Lowering *lowering, const Cursor *cursor);
Lowered lower_integer_op(Lowering *lowering, const Expr *expr, const Lowered *operands);
Instruction *lower_integer_comparison(Lowering *lowering, const Expr *expr, const Lowered *operands);
Instruction *low_bits(Lowered integer);
Instruction *narrowest(Lowered integer, Range range);

// shorts.c. The first makes an access one of 16-bit lanes, for the current copy and the next, if it can.
bool widen_to_pair(const Lowering *lowering, Instruction *access);
Instruction *short_bits(Lowering *lowering, Lowered integer); // or NULL
Instruction *lower_short_op(Lowering *lowering, const Expr *expr, const Lowered *operands, Instruction model);

// homes.c
typedef struct {
  const Expr *common_bytes, *share_bytes; // the second for the latest phase
  Map offsets;                            // by home
} Workspace;

void declare_parameters(Lowering *lowering);
const Expr *kept_count(Pool *pool, const Home *home, int dimension); // in memory
void lay_out_workspace(Lowering *lowering, Nests leaves, Instruction *start, Instruction *share, Workspace *workspace);
const Expr *total_bytes(Pool *pool, const Workspace *workspace, Exprs by_phase); // -1 if any of those is
Instruction *pointer_to(Lowering *lowering, const Tensor *tensor);
Instruction *stride_of(Lowering *lowering, const Tensor *tensor, int dimension);
void open_homes(Lowering *lowering, const Nest *scope);

// memory.c
typedef struct {
  Instruction access;
  Block *floor; // the loop that it may not leave
  int version;
} Load;

Load describe_load(Lowering *lowering, const Expr *load); // a read of a tensor in memory, or a word of one
Lowered lower_read(Lowering *lowering, const Expr *read);
void lower_store_at(Lowering *lowering, const Expr *const *subscripts, Lowered value); // to the current stage's target
void lower_store(Lowering *lowering, Lowered value);
void finish_stores(Lowering *lowering);
Instruction describe_prefetch(Lowering *lowering, const Access *access, Instruction *bytes_ahead);
Instruction *is_large(Lowering *lowering, const Tensor *tensor); // enough to be streamed
void fence_streams(Lowering *lowering);

// phases.c. The first begins a function that takes the kernel's parameters, sizes and strides.
Lowering start_lowering(Arena *arena, const Schedule *schedule, const Routines *routines);
void lower_share(Lowering *lowering, Phase phase, Instruction *share, Instruction *shares); // of one task, all of it

// launches.c
typedef Launch LaunchLowering(Lowering lowering, Exprs given, Phase phase, Workspace *bytes);
GridProgram lower_launches(Arena *arena, const Schedule *schedule, const Routines *routines,
                           LaunchLowering *lower_launch);
Lowering start_launch(Arena *arena, const Schedule *schedule, const Routines *routines, Exprs given);
const Expr *task_length(Pool *pool, const Nest *loop);
const Expr *count_steps(Pool *pool, const Nest *loop); // of that length
const Expr *count_tasks(Pool *pool, Phase phase);

// loads.c. Each gives NULL for any other expression.
Instruction *load_either(Lowering *lowering, const Expr *choice, Instruction *condition); // `x[t - 1, c] ?? first[c]`
Instruction *load_pair(Lowering *lowering, const Expr *sum); // `bytes[k] | (bytes[k + 1] << 8)`

// words.c
Lowered lower_word_op(Lowering *lowering, const Expr *expr);
Instruction *read_zipped(Lowering *lowering, const Expr *read); // NULL unless it is of a panel's zipped words
void store_row(Lowering *lowering);

// recur.c
void open_recurrences(Lowering *lowering, const Nest *loop);
Instruction *lower_recurrence(Lowering *lowering, const Expr *recurrence); // once for each copy, in order

// reduce.c
void open_reductions(Lowering *lowering, const Nest *loop);
int64_t run_length(Lowering *lowering, const Nest *loop); // 0 if the loop needs no runs
void open_runs(Lowering *lowering, const Nest *loop);
void accumulate(Lowering *lowering, const Nest *leaf);
void close_runs(Lowering *lowering, const Nest *loop, Instruction *more); // whether another run follows
void close_reductions(Lowering *lowering, const Nest *loop, Instruction *extent);
Lowered lower_inner_reduction(Lowering *lowering, const Expr *reduction);

#endif
