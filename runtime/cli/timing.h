// Times a compiled kernel on generated inputs.
#ifndef CLI_TIMING_H
#define CLI_TIMING_H

#include "runtime/ckrt.h"

// Of one call, in seconds.
typedef struct {
  double median, fastest, slowest; // among the rounds
  int rounds;
  int64_t batch; // the calls in a row, after which the `inout`s get their first values again
} Timing;

// Times builds of one kernel for one target on the same inputs, turn by turn, and gives a timing for each. Each takes
// about `budget` seconds, unless a few calls take longer. One that is far slower than the first has only one round.
const Timing *cli_time_kernels(const CkgenSpec *spec, int kernel, const CkrtKernel *const *loaded, int count,
                               const CkrtThreads *threads, const int64_t *sizes, double budget);

#endif
