// What the rewrites are made of.
#ifndef CKGEN_REWRITE_PARTS_H
#define CKGEN_REWRITE_PARTS_H

#include "gen/ir/contraction.h"
#include "gen/rewrite/rewrite.h"

// split.c
typedef struct {
  const Index *block, *part;
  const Expr *quotient; // of the axis, that is known to be the block; or NULL
} Halves;

enum {
  ROW_GRAIN = 24, // a multiple of the rows of every tile
  MOST_BLOCK_ROWS =
      20 * ROW_GRAIN, // of a block: enough to repay packing, and few enough for the partial sums to stay near
};

// The most, or less so that each share gets a block. It is a multiple of `grain`.
const Expr *fair_length(const Kernel *kernel, const Index *axis, int64_t most, int64_t grain);

// The product of the bounds of the axes that have one and are not left out.
const Expr *multiply_bounds(Pool *pool, Indices axes, Indices left_out);

bool is_block_count(const Index *axis); // of an axis that has been cut already, or its twin

// `bound` is the room that a temporary keeps for a block.
Halves halve_axis(Pool *pool, const Index *axis, const Expr *length, const Expr *bound);

Halves halve_axis_by(Pool *pool, const Index *axis, const Expr *length); // which does not depend on the shares

const Tensor *halve_dimension(Arena *arena, const Tensor *tensor, int dimension, Halves halves);

// The block goes before `leader`, if that is further out. It may be NULL.
Indices halve_axes(Arena *arena, Indices old, Halves halves, const Index *leader);

// Gives each stage that does not stay both halves for the axis. The stages keep their places.
// One that reduces the axis or scatters along it is left for the caller to mend.
Kernel *with_halved_axis(const Kernel *old, Halves halves, const Index *leader, const bool *stays);

// Whether the stage has results along the axis, and could take them a block at a time.
bool can_tile(const Kernel *kernel, const Stage *stage, const Index *axis);

// Has each stage of a scan, or outside all, do so if it can.
Kernel *with_tiled_axis(const Kernel *old, const Index *axis, Halves halves, const Index *leader, const Scan *scan);

// unravel.c. What a node divides an index by, with `>>` and `&` among the ways; or NULL.
const Expr *divisor_of(Pool *pool, const Expr *node);
static inline bool is_remainder(const Expr *node) { return op_of(node) == OP_MODULO || op_of(node) == OP_BIT_AND; }

// cache_blocks.c
enum { BLOCK_AXES = 3 }; // that blocks add to a contraction
bool can_block(const Kernel *kernel, const Stage *stage, Contraction *contraction);

// Otherwise a stage after the contraction needs whole rows of it, and only blocks of rows can be tasks.
bool are_columns_tasks(const Kernel *kernel, const Stage *site, const Contraction *contraction);

// row_blocks.c. It serves any number of rows.
Form with_rows_in_blocks(const Kernel *old, const Machine *machine, int place);

// partials.c
typedef enum {
  SPLIT_ALL,          // or none
  SPLIT_FOR_TASKS,    // those that can be, scatters too
  SPLIT_FOR_A_DEVICE, // and contractions, whose results the caller knows to be few
  SPLIT_IN_ROWS,      // likewise, but each row joins its own blocks at once
} SplitKind;

// The axis along which a stage's terms meet, if it could be cut; or NULL.
const Index *joined_axis(const Kernel *kernel, const Stage *stage, SplitKind kind);

// The kernel with such an axis cut into blocks, each with partial results; or NULL if that cannot be done.
const Kernel *with_split_axis(const Kernel *old, const Index *axis, const Expr *length, SplitKind kind);

// pack.c. The first gives a stage that stores an operand over `shape`, and has `reader` read that instead.
Stage *pack_operand(Kernel *kernel, Stage *reader, const Expr *operand, Indices shape);
bool runs_along(Arena *arena, const Expr *operand, const Index *axis); // in memory

// The place before a scan, if no step changes the operand; otherwise -1.
int place_before(const Kernel *kernel, const Scan *scan, const Expr *operand);

// Whether a left operand is as good where it is: it has the working type, and a copy could not move its rows in runs.
bool is_ready(Arena *arena, const Kernel *kernel, const Expr *operand, const Index *row);

// Whether there is too little of a contraction's right operand for its layout to matter.
bool is_slight(const Contraction *contraction);

// Marks the panel that `copy` stores as one whose readers have their lanes along `side`.
void lay_in_strips(const Stage *copy, const Index *side);

static inline Indices result_axes(const Stage *stage) {
  return (Indices){stage->axes.items, stage->axes.count - stage->reduced, 0};
}

static inline bool sums_over(const Stage *stage, const Index *axis) {
  return has_index(stage->axes, axis) && is_reduced(stage, find_index(stage->axes, axis));
}

static inline bool is_positive(const Expr *real) {
  return op_of(real) == OP_SQRT || op_of(real) == OP_RSQRT || (is_constant(real) && real->head.number.real > 0);
}

// A read of the element that the stage stores.
static inline const Expr *result_of(Pool *pool, const Stage *stage) {
  return expr_read(pool, stage->target, stage->guard, stage->subscripts);
}

// Whether a stage that writes or reads `tensor` works on reals.
bool meets_reals(const Kernel *kernel, const Tensor *tensor);

// partials.c: adds up the `parts` of a sum with bare subscripts. They have the `outer` axes, and then its others.
Stage *join_parts(Pool *pool, const Stage *sum, const Tensor *parts, Indices outer);

#endif
