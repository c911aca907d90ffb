#include "runtime/cli/tune.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/support.h"
#include "runtime/cli/timing.h"

enum { CHOSEN, FIXED, FIRST_STRATEGY };

static const double SECONDS_FOR_EACH = 0.2;

static void list_strategies(Tuning *tuning, const CkgenSpec *spec, int kernel, CkgenTarget target,
                            const int64_t *sizes) {
  char *listed, *rest = NULL;
  CkgenError error;
  if (!ckgen_list_strategies(spec, kernel, target, sizes, &listed, &error)) cli_fail_with(&error);
  char *names = cli_format("%s", listed);
  free(listed);
  tuning->strategies = cli_allocate(strlen(names) + 1, sizeof *tuning->strategies);
  for (const char *name = strtok_r(names, " ", &rest); name; name = strtok_r(NULL, " ", &rest))
    tuning->strategies[tuning->count++] = name;
}

// NULL if another kernel of the spec refuses those sizes.
static CkgenSpec *with_fixed_sizes(const CkgenSpec *spec, int number, const int64_t *sizes) {
  const CkgenKernel *kernel = ckgen_kernel(spec, number);
  CkgenSource source = ckgen_source(spec);
  CkgenDefine *defines = cli_allocate((size_t)source.define_count + (size_t)kernel->size_count, sizeof *defines);
  for (int at = 0; at < source.define_count; at++) defines[at] = source.defines[at];
  for (int at = 0; at < kernel->size_count; at++)
    if (kernel->sizes[at].fixed < 0)
      defines[source.define_count++] = (CkgenDefine){kernel->sizes[at].name, cli_format("%" PRId64, sizes[at])};
  source.defines = defines;
  const CkgenImports imports = ckgen_imports(spec);
  CkgenSpec *fixed = NULL;
  CkgenError error;
  return ckgen_open_with(&source, &imports, &fixed, &error) ? fixed : NULL;
}

Tuning cli_tune(const CkgenSpec *spec, int kernel, Backend backend, const CkrtThreads *threads, const int64_t *sizes) {
  Tuning tuning = {0};
  list_strategies(&tuning, spec, kernel, backend.target, sizes);
  const int count = FIRST_STRATEGY + tuning.count;
  CkgenSpec *fixed = with_fixed_sizes(spec, kernel, sizes);
  Loaded *loaded = cli_allocate((size_t)count, sizeof *loaded);
  const CkrtKernel **kernels = cli_allocate((size_t)count, sizeof(const CkrtKernel *));
  for (int at = 0; at < count; at++) {
    loaded[at] = cli_load_kernel(at == FIXED && fixed ? fixed : spec, kernel, backend,
                                 at < FIRST_STRATEGY ? NULL : tuning.strategies[at - FIRST_STRATEGY]);
    kernels[at] = loaded[at].kernel;
  }
  const Timing *timings = cli_time_kernels(spec, kernel, kernels, count, threads, sizes, SECONDS_FOR_EACH);
  tuning.chosen = timings[CHOSEN].median;
  tuning.fixed = fixed ? timings[FIXED].median : NAN;
  tuning.seconds = cli_allocate((size_t)count, sizeof *tuning.seconds);
  for (int at = 0; at < tuning.count; at++) {
    tuning.seconds[at] = timings[FIRST_STRATEGY + at].median;
    if (tuning.seconds[at] < tuning.seconds[tuning.winner]) tuning.winner = at;
  }
  for (int at = 0; at < count; at++) ckrt_unload(loaded[at].module);
  ckgen_close(fixed);
  return tuning;
}
