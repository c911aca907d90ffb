// The runtime's interface: turn a kernel into machine code in this process, and call it.
//
// As in the compiler, no function prints, exits or keeps global state.
#ifndef CKRT_H
#define CKRT_H

#include "gen/ckgen.h"

bool ckrt_cpu_runs(CkgenTarget target);
CkgenTarget ckrt_best_target(void);

typedef struct CkrtKernel CkrtKernel;

// Generates one kernel for one target, builds it with $CC (or cc) and loads it. `strategy` may be NULL.
// `spec` must outlive the result.
bool ckrt_load(const CkgenSpec *spec, int kernel, CkgenTarget target, const char *strategy, CkrtKernel **loaded,
               CkgenError *error);
void ckrt_unload(CkrtKernel *loaded);

// Calls the generated entry, with arguments as for ckgen_interpret.
bool ckrt_call(const CkrtKernel *loaded, const int64_t *sizes, void *const *arguments, CkgenError *error);

// As ckrt_call, but makes `calls` calls in a row, and gives the time that they took without the setting up.
bool ckrt_time(const CkrtKernel *loaded, const int64_t *sizes, void *const *arguments, int64_t calls, double *seconds,
               CkgenError *error);

#endif
