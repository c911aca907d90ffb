// The target for 64-bit Arm, and the spelling of its operations on lanes as intrinsics.
#ifndef CKGEN_EMIT_NEON_NEON_H
#define CKGEN_EMIT_NEON_NEON_H

#include "gen/write_c/cpu.h"
#include "gen/write_c/intrinsics.h"

extern const Cpu NEON_CPU;
extern const Intrinsics NEON_INTRINSICS;

#endif
