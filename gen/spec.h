// An open spec, as spec.c makes it and compile.c uses it.
#ifndef CKGEN_SPEC_H
#define CKGEN_SPEC_H

#include "gen/front/check.h"

struct CkgenSpec {
  Arena *arena;
  Source source;
  CkgenImports imports;
  Unit unit;
  VECTOR(CkgenKernel) descriptions;
  VECTOR(const Kernel *) kernels;        // checked, for the interpreter
  VECTOR(const KernelSyntax *) syntaxes; // of those
};

// The prelude, with the functions of prelude_f64.ck in place of their namesakes.
const File *parse_wide_prelude(Arena *arena);

// Fails if the spec has no kernel of that number.
void require_kernel(Arena *arena, const CkgenSpec *spec, int kernel);

#endif
