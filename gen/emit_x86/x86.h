// The CPU back end: portable C, AVX2 and AVX-512 in one file, behind one dispatch.
#ifndef CKGEN_EMIT_X86_H
#define CKGEN_EMIT_X86_H

#include "gen/lower/lower.h"
#include "gen/write_c/entries.h"

const Dialect *cpu_dialect(CkgenTarget target);

typedef enum { ENTRY_PLAIN, ENTRY_WORKSPACE, ENTRY_PHASES, ENTRY_SHARE, ENTRY_COUNT } Entry;

// What each entry adds to the prefix and the kernel's name.
extern const char *const ENTRY_SUFFIXES[ENTRY_COUNT];

extern const char CPU_INTRODUCTION[];

Output start_cpu_output(Arena *arena, const char *prefix, Strings entries, Lines *header);

// A function that runs a kernel, and the calls that it serves.
typedef struct {
  CkgenTarget target;
  const char *name;
  const Expr *serves, *workspace_bytes;
  int phases;
} CpuVariant;

typedef VECTOR(CpuVariant) CpuVariants;

// Writes a kernel as: begin_cpu_kernel, write_cpu_variant for each variant with the best first, and end_cpu_kernel.
typedef struct {
  KernelWriter writer;
  const char *plan, *body_type, *phase, *share, *shares;
  CpuVariants variants;
} CpuKernel;

void begin_cpu_kernel(CpuKernel *cpu, Output *output, const Kernel *kernel);

// `sizes` has the value that the variant fixes for each size, or -1.
void write_cpu_variant(CpuKernel *cpu, Arena *scratch, CkgenTarget target, const int64_t *sizes, const Expr *serves,
                       const Program *program);
void end_cpu_kernel(CpuKernel *cpu);

const char *cpu_source(const Output *output, const char *spec_name);

#endif
