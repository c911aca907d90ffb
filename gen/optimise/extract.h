// How outline.c moves code into functions of its own.
#ifndef CKGEN_OPTIMISE_EXTRACT_H
#define CKGEN_OPTIMISE_EXTRACT_H

#include "gen/ir/loop.h"

typedef struct {
  Builder *caller;
  Map notes, parts;
  int runs; // so far
} Extractor;

Extractor start_extractor(Builder *caller);

// A part cannot hand back a pointer.
bool can_extract(const Instruction *instruction);

// Appends to `out` what takes the place of `run`, which must not separate a loop from one that resumes it.
void extract(Extractor *extractor, Instructions run, Instructions *out);

// Drops the values that only parts used, and which those now make for themselves.
void drop_unused(Extractor *extractor, Block *block);

#endif
