// The x86 targets, and the spelling of their operations on lanes as intrinsics.
#ifndef CKGEN_EMIT_X86_X86_H
#define CKGEN_EMIT_X86_X86_H

#include "gen/write_c/cpu.h"
#include "gen/write_c/intrinsics.h"

extern const Cpu AVX2_CPU, AVX512_CPU;
extern const Intrinsics AVX2_INTRINSICS, AVX512_INTRINSICS;

#endif
