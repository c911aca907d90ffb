// Passes on Loop IR.
#ifndef CKGEN_OPTIMISE_OPTIMISE_H
#define CKGEN_OPTIMISE_OPTIMISE_H

#include "gen/ir/loop.h"
#include "gen/ir/machine.h"

// finish.c. Drops what has no effect on memory or on the result.
void finish_function(Builder *builder);

// interleave.c. Makes whole registers of strided accesses that fill one another's gaps. Only `finish_function` may
// follow.
void group_accesses(Builder *builder, const Machine *machine);

// tails.c. Comes after `group_accesses`, which needs the masks.
void unmask_tails(Builder *builder, const Machine *machine);

// neighbours.c
void load_neighbours(Builder *builder, const Machine *machine);

// matrices.c. Comes after `load_neighbours`.
void multiply_matrices(Builder *builder, const Machine *machine);

// offsets.c. Comes before `finish_function`, which drops what it leaves unused.
void simplify_offsets(Builder *builder);

// outline.c. Cuts a long function, which is finished, into parts.
void outline_function(Builder *builder);

// order.c. These come after `finish_function`.
void load_early(Arena *arena, Block *block);
void delay_factors(Arena *arena, const Function *function); // of dot products, so that few are in registers at once

// pairs.c. Comes last, since any later move would part them.
void pair_accesses(Arena *arena, const Function *function);

// threads.c
void delay_stores(Arena *arena, Block *block);
void lift_arrays(Arena *arena, Block *top);
void keep_products(Block *block, bool all);

// indices.c
enum { SMALL_CALL = 1 << 30 };
void mark_indices(Arena *arena, const Function *function);
bool fits_index(const Instruction *value); // true also of none, and of what is no integer

#endif
