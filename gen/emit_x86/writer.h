// What the files that write a CPU kernel share.
#ifndef CKGEN_EMIT_X86_WRITER_H
#define CKGEN_EMIT_X86_WRITER_H

#include "gen/emit_x86/x86.h"

static inline CkgenTarget last_target(CpuVariants variants) {
  return variants.count ? LAST(variants).target : CKGEN_TARGET_C;
}

// variants.c
const char *variant_parameters(const CpuKernel *cpu);
void change_target(Lines *lines, CkgenTarget from, CkgenTarget to, const char *gap);

// checks.c
Strings plan_arguments(const CpuKernel *cpu, const char *shares);
void write_plan(CpuKernel *cpu);

#endif
