// Finds whether a scan's steps are `carry = factor * carry + term`, element by element.
#ifndef CKGEN_REWRITE_AFFINE_H
#define CKGEN_REWRITE_AFFINE_H

#include "gen/ir/tensor.h"

typedef struct {
  const Expr *factor, *term; // of the working type, in the axes of the update; neither depends on a carry
} Affine;

typedef struct {
  Stages stages;
  bool *is_free;   // by stage: it is a `let` that depends on no carry and no store of the scan
  Affine *updates; // by stage; with no factor unless it assigns a carry
} AffineScan;

// Of the scan that begins at `place`. False if there is none, or it is not affine.
bool find_affine_scan(const Kernel *kernel, int place, AffineScan *found);

#endif
