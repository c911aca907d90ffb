// What the files that write a CPU kernel share.
#ifndef CKGEN_WRITE_C_CPU_WRITER_H
#define CKGEN_WRITE_C_CPU_WRITER_H

#include "gen/write_c/cpu.h"

static inline const CpuFamily *last_family(CpuVariants variants) {
  return variants.count ? LAST(variants).target->family : NULL;
}

// cpu_variants.c
const char *variant_parameters(const CpuKernel *cpu);
void change_family(Lines *lines, const CpuFamily *from, const CpuFamily *to, const char *gap);

// cpu_plan.c
Strings plan_arguments(const CpuKernel *cpu, const char *shares);
void write_plan(CpuKernel *cpu);

#endif
