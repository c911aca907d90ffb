// What scans.c and escapes.c share while they reverse one scan.
#ifndef CKGEN_GRAD_REVERSER_H
#define CKGEN_GRAD_REVERSER_H

#include "gen/grad/deriver.h"

typedef struct {
  Deriver *deriver;
  const Passage *passage;
  Recording *recording;
  Map adjoints; // by a carry's last value in a step: its adjoint; and by that adjoint, itself
  Scan *segments, *replay, *walk;
  Stages opening, rewind, replayed, walked, closing; // before the scans, and then the parts of a segment
} Reverser;

static inline void write_to(Deriver *deriver, Stages *drafts, const Scan *scan) {
  deriver->drafts = drafts;
  deriver->scan = scan;
}

// scans.c. A tensor that has each step's value of `own` has the steps in its second dimension, after the sequences.
const Tensor *record_steps(Deriver *deriver, const Tensor *own, const char *name);
const Expr *read_step(Deriver *deriver, const Tensor *steps, const Expr *read, const Expr *step);

// escapes.c
void let_escape(Reverser *reverser, const Tensor *tensor, Contributions contributions);

#endif
