// The one lowering, from a schedule to Loop IR, for every target.
#ifndef CKGEN_LOWER_LOWER_H
#define CKGEN_LOWER_LOWER_H

#include "gen/ir/loop.h"
#include "gen/schedule/schedule.h"

// The prelude's definitions of functions, by operation, as expressions of their arguments.
typedef struct {
  const Expr *on_lanes[OP_COUNT];     // approximations in the working type
  const Expr *on_device[OP_COUNT];    // in f32, where the machine at hand has its own
  const Expr *over_library[OP_COUNT]; // of the composite functions, in the working type
} Routines;

// One way to run a kernel. The function takes the kernel's parameters, sizes and strides, then the workspace, the
// phase, the share and the number of shares.
typedef struct {
  const Schedule *schedule;
  const Function *function;
  const Expr *workspace_bytes; // of the sizes and of the number of shares, as one more; -1 if it overflows
} Program;

Program lower(Arena *arena, const Schedule *schedule, const Routines *routines);

// One phase for blocks of threads. The function takes the kernel's parameters, sizes and strides, the given values, the
// workspace, the result of `is_aligned`, and the numbers of the thread, of its block and of all blocks.
typedef struct {
  const Function *function;
  const Function *is_aligned; // of those before the workspace; NULL if nothing depends on it
  const Expr *blocks;
  int threads;

  // For harts, the function takes the workspace, the share and the number of shares after the given values, and
  // `blocks` counts harts. A span is a tensor whose lines they may share.
  Integers spans;                       // each one's parameter, or -1 if it is in the workspace
  const Function *measure;              // of those before the workspace: gives each span's bytes, and then its grain
  int64_t usually_shared;               // a bit for each span that is, however the call is aligned
  int spills, wide_spills, spill_bytes; // as the back end has allocated them; the last for each hart, in the workspace
} Launch;

typedef struct {
  const Schedule *schedule;
  VECTOR(Launch) launches;
  Exprs given;                 // integers that the host works out from the sizes
  const Expr *is_small;        // whether a call may take the code in which indices have 32 bits
  const Expr *workspace_bytes; // -1 if that or a number of tasks overflows
} GridProgram;

GridProgram lower_grid(Arena *arena, const Schedule *schedule, const Routines *routines);
GridProgram lower_harts(Arena *arena, const Schedule *schedule, const Routines *routines);

// A function of `size_count` sizes that returns each of `values` in turn, for the code around a program.
const Function *lower_sizes(Arena *arena, const Kernel *kernel, int size_count, Exprs values);

// The name of the parameter that holds a stride.
const char *stride_name(Arena *arena, const Tensor *tensor, int dimension);

#endif
