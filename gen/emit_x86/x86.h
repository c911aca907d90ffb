// The x86 targets, and the spelling of their operations on lanes as intrinsics.
#ifndef CKGEN_EMIT_X86_X86_H
#define CKGEN_EMIT_X86_X86_H

#include "gen/write_c/cpu.h"

extern const CpuFamily X86_FAMILY;
extern const Cpu AVX2_CPU, AVX512_CPU;

// A lane is as wide as the working type. Beside f32, a 64-bit type is a pair of registers, `low` and `high`.
static inline bool is_paired(const Speller *speller, Type type) {
  return speller->real == TYPE_F32 && (type == TYPE_I64 || type == TYPE_F64);
}

static inline int lane_count(const Speller *speller) { return machine_lanes(speller->dialect->machine, speller->real); }
static inline bool is_avx512(const Speller *speller) { return speller->dialect->machine->register_bytes == 64; }

const char *x86_lane_type(const Speller *speller, Type type);
const char *x86_lane_suffix(const Speller *speller);
Phrase x86_spell_lanes(const Speller *speller, const Instruction *instruction, const Phrase *operands);

// The pattern for an instruction whose types are all native, or NULL. One that starts with "return " or ends in ";" is
// the body of a routine, and may repeat its operands.
const char *find_intrinsics(const Speller *speller, const Instruction *instruction);

#endif
