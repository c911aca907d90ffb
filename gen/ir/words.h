// Words: 32-bit lanes that hold four bytes or two shorts, for integer dot products. Only rewrites make these
// operations, so the interpreter never meets one.
#ifndef CKGEN_IR_WORDS_H
#define CKGEN_IR_WORDS_H

#include "gen/ir/tensor.h"

enum { WORD_BYTES = 4, CHUNK_WORDS = 4, CHUNK_BYTES = CHUNK_WORDS * WORD_BYTES };

static const Range ANY_WORD = {0, UINT32_MAX};

// The result must be known to lie in `range`, which must fit 32 bits with a sign or without.
const Expr *expr_on_words(Pool *pool, Op op, Range range, const Expr *const *operands);

// The four bytes from the element that `read` names.
const Expr *expr_word(Pool *pool, const Expr *read);

// One word of the chunk that starts there. All of that must be within the tensor wherever the read's guard holds.
const Expr *expr_chunk_word(Pool *pool, const Expr *read, int word);

// Its place in the chunk, or -1 for a lone word.
static inline int place_in_chunk(const Expr *word) { return (int)integer_of(word->operands[1]); }

// A stage whose body is a row stores its parts to consecutive elements of its target's last dimension.
const Expr *expr_row(Pool *pool, Exprs parts);
Exprs parts_of_row(Arena *arena, const Expr *row);

// What an element of that type would be with those bits, which are no more than it has.
const Expr *element_from_bits(Pool *pool, const Tensor *like, const Expr *bits);

#endif
