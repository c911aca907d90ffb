// The parts of the rewrite that makes integer dot products. dots.c describes it.
#ifndef CKGEN_REWRITE_DOTS_H
#define CKGEN_REWRITE_DOTS_H

#include "gen/ir/words.h"
#include "gen/rewrite/parts.h"

// bytes.c. A word whose bytes are four integers, the first lowest, each plus `bias`. Those sums must fit a u8.
const Expr *pack_bytes(Pool *pool, const Expr *const elements[WORD_BYTES], int64_t bias);

// The word with the top bit of each byte changed, which turns i8 into u8 less 128, and back.
const Expr *flip_signs(Pool *pool, const Expr *word);

// The bytes of a word from `first` on, at every other place, as two shorts.
const Expr *alternate_bytes(Pool *pool, const Expr *word, int first);

// chunks.c. Has the reads of inputs that vary with one of the `rows` take their elements from chunks.
const Expr *read_in_chunks(const Kernel *kernel, const Expr *body, Indices rows);

// scaled_dots.c. Gives the kernel itself if no sum has such scales. Without a machine, it moves only what all would.
const Kernel *with_scales_outside(const Kernel *old, const Machine *machine);

// long_dots.c. Cuts the depth of each integer sum of products that is too long to write out into blocks and a rest.
const Kernel *with_dots_in_blocks(const Kernel *old);

// Stores a sum, given that of the whole blocks of its last axis.
void add_rest_of_sum(Kernel *kernel, const Stage *whole, const Expr *blocks, int64_t length);

enum { MOST_DOT_TERMS = 256 }; // that are written out

// Whether the stage sums products of two integers, which fit 16 bits, and one of which has no more values than a byte.
bool multiplies_bytes(const Stage *stage);

// The stages that use each tensor.
typedef struct {
  Pool *pool;
  const Stage **writers; // its one stage, if that could be written out where it is read
  const Stage **readers; // the last
  int *reader_counts;
} Users;

Users find_users(const Kernel *kernel);

static inline bool is_short(const Expr *factor) {
  return factor->reads && range_within(factor->range, INT16_MIN, INT16_MAX);
}

// Whether a byte could hold it, after a bias.
static inline bool is_narrow(const Expr *factor) {
  return is_short(factor) && factor->range.high - factor->range.low <= UINT8_MAX;
}

static inline bool mentions_any(const Expr *expr, Indices indices) {
  FOR_EACH (const Index *, index, indices)
    if (has_index(expr->free, index)) return true;
  return false;
}

#endif
