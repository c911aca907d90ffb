// `ckgen bench --tune`: races the schedule that the compiler chose against those that a user could ask for.
#ifndef CLI_TUNE_H
#define CLI_TUNE_H

#include "runtime/cli/engine.h"

// In seconds a call.
typedef struct {
  double chosen, fixed; // the second with every size given by -D
  const char **strategies;
  double *seconds; // by strategy
  int count, winner;
} Tuning;

Tuning cli_tune(const CkgenSpec *spec, int kernel, Backend backend, const CkrtThreads *threads, const int64_t *sizes);

#endif
