// What the back ends for CPUs share: one file that holds every target's variants, behind one dispatch.
#ifndef CKGEN_WRITE_C_CPU_H
#define CKGEN_WRITE_C_CPU_H

#include "gen/lower/lower.h"
#include "gen/write_c/entries.h"

// Instruction sets that one compiler builds together.
typedef struct {
  const char *macro, *opening; // the second defines the first as 1 or 0
  const char *support;
  const char *is_contracted, *has_fma; // tests, in C; the second is NULL if all have it
} CpuFamily;

typedef VECTOR(const CpuFamily *) CpuFamilies;

typedef struct Cpu {
  const Dialect *dialect;
  const CpuFamily *family; // NULL for portable C
  const char *runs;        // the test that this CPU has its instructions
  const struct Cpu
      *extension; // the same with more instructions for dot products of bytes, which only some have; or NULL
} Cpu;

extern const Cpu PORTABLE_CPU;

typedef struct {
  Output file;
  CpuFamilies families; // whose support it may need, whichever targets it has
} CpuOutput;

typedef enum { ENTRY_PLAIN, ENTRY_WORKSPACE, ENTRY_PHASES, ENTRY_SHARE, ENTRY_COUNT } Entry;

// What each entry adds to the prefix and the kernel's name.
extern const char *const ENTRY_SUFFIXES[ENTRY_COUNT];

extern const char CPU_INTRODUCTION[];

CpuOutput start_cpu_output(CpuFamilies families, Arena *arena, const char *prefix, Strings entries, Lines *header);

// A function that runs a kernel, and the calls that it serves.
typedef struct {
  const Cpu *target;
  const char *name;
  const Expr *serves, *workspace_bytes;
  int phases;
} CpuVariant;

typedef VECTOR(CpuVariant) CpuVariants;

// Writes a kernel as: begin_cpu_kernel, write_cpu_variant for each variant with the best first, and end_cpu_kernel.
typedef struct {
  KernelWriter writer;
  CpuFamilies families;
  const char *plan, *body_type, *phase, *share, *shares;
  CpuVariants variants;
} CpuKernel;

void begin_cpu_kernel(CpuKernel *cpu, CpuOutput *output, const Kernel *kernel);

// `sizes` has the value that the variant fixes for each size, or -1.
void write_cpu_variant(CpuKernel *cpu, Arena *scratch, const Cpu *target, const int64_t *sizes, const Expr *serves,
                       const Program *program);
void end_cpu_kernel(CpuKernel *cpu);

const char *cpu_source(const CpuOutput *output, const char *spec_name);

#endif
