// The one description of a softmax whose weights are only summed, as in attention or a log-sum-exp: a maximum over some
// keys, and sums over the same keys whose terms have a factor exp(score - shift).
#ifndef CKGEN_REWRITE_SOFTMAX_H
#define CKGEN_REWRITE_SOFTMAX_H

#include "gen/rewrite/parts.h"

// A sum's term is `inner` times `outer`. Only the second needs the maximum, and it does not vary within a block of
// keys.
typedef struct {
  int place;
  const Expr *inner, *outer; // the second may be NULL
  bool is_chosen;            // the spec makes some terms 0, whatever the shift
} WeightedSum;

// All expressions have the `let`s between the stages inlined, and take the keys by their place.
typedef struct {
  int place;               // of the maximum
  Indices rows;            // that has a result for each value of these
  const Index *key;        // through all places
  const Expr *begin, *end; // the places that a row takes, within those
  const Expr *score;
  const Expr *block_top; // it stands for the greatest score of a block, in the sums' terms
  const Expr *is_live;   // false where a mask makes the score -inf
  Stages products;       // the reductions that scores are made from, with `key` as their last result
  Exprs product_reads;   // of each
  Exprs weights;         // the exponentials in the inner terms
  VECTOR(WeightedSum) sums;
  Tensors replaced; // nothing else may need these
} Softmax;

// False if the stage at `place` is the maximum of none.
bool find_softmax(const Kernel *kernel, int place, Softmax *softmax);

#endif
