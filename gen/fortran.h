// Writes a Fortran module that declares a spec's entries through iso_c_binding.
#ifndef CKGEN_FORTRAN_H
#define CKGEN_FORTRAN_H

#include "gen/spec.h"

// Those for the CPU and for CUDA, as far as the options have these targets.
const char *fortran_module(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options);

#endif
