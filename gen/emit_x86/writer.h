// What the files that write a CPU kernel share.
#ifndef CKGEN_EMIT_X86_WRITER_H
#define CKGEN_EMIT_X86_WRITER_H

#include "gen/emit_x86/x86.h"

static inline Strings slice(Strings strings, int first, int count) {
  return (Strings){count ? strings.items + first : NULL, count, 0};
}

static inline Strings sizes_in(const CpuKernel *writer, Strings all) {
  return slice(all, writer->kernel->parameters.count, writer->kernel->sizes.count);
}

static inline const char *list(const CpuKernel *writer, Strings parts) { return join(writer->arena, parts, ", "); }

static inline CkgenTarget last_target(CpuVariants variants) {
  return variants.count ? LAST(variants).target : CKGEN_TARGET_C;
}

// variants.c
const char *variant_parameters(const CpuKernel *writer);
void change_target(Lines *lines, CkgenTarget from, CkgenTarget to, const char *gap);
int open_function(CpuKernel *writer, const char *prototype); // gives the mark for `close_function`
void close_function(CpuKernel *writer, int mark);

// checks.c
void write_plan(CpuKernel *writer);
void write_check(CpuKernel *writer);

// launch.c
const char *entry_prototype(const CpuKernel *writer, Entry entry);

// files.c
void write_declarations(const CpuKernel *writer);

#endif
