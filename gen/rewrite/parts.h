// What the rewrites are made of.
#ifndef CKGEN_REWRITE_PARTS_H
#define CKGEN_REWRITE_PARTS_H

#include "gen/ir/contraction.h"
#include "gen/rewrite/rewrite.h"

// split.c
typedef struct {
  const Index *block, *part;
} Halves;

// `bound` is the room that a temporary keeps for a block.
Halves halve_axis(Pool *pool, const Index *axis, const Expr *length, const Expr *bound);

// Whether the stage has results along the axis, and could take them a block at a time.
bool can_tile(const Kernel *kernel, const Stage *stage, const Index *axis);

// Has each stage of a scan, or outside all, do so if it can. The stages keep their places. `leader` may be NULL.
Kernel *with_tiled_axis(const Kernel *old, const Index *axis, Halves halves, const Index *leader, const Scan *scan);

// The kernel with an axis that a reduction runs over cut into blocks of `1 << shift`, each with a partial result; or
// NULL if that cannot be done.
const Kernel *with_split_axis(const Kernel *old, const Index *axis, int shift);

// pack.c. The first gives a stage that stores an operand over `shape`, and has `reader` read that instead.
Stage *pack_operand(Kernel *kernel, Stage *reader, const Expr *operand, Indices shape);
bool runs_along(Arena *arena, const Expr *operand, const Index *axis); // in memory

// Whether there is too little of a contraction's right operand for its layout to matter.
bool is_slight(const Contraction *contraction);

// Marks the panel that `copy` stores as one whose readers have their lanes along `side`.
void lay_in_strips(const Stage *copy, const Index *side);

#endif
