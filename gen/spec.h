// An open spec, as spec.c makes it and compile.c uses it.
#ifndef CKGEN_SPEC_H
#define CKGEN_SPEC_H

#include "gen/front/check.h"

struct CkgenSpec {
  Arena *arena;
  Source source;
  Unit unit;
  VECTOR(CkgenKernel) descriptions;
  VECTOR(const Kernel *) kernels; // checked, for the interpreter
};

// Fails if the kernel is one that cannot be used.
void require_usable(Arena *arena, const CkgenSpec *spec, int kernel);

#endif
