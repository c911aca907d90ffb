// The sizes at which `check` calls a kernel.
#ifndef CLI_SIZES_H
#define CLI_SIZES_H

#include "runtime/cli/options.h"

typedef struct {
  int64_t **tuples; // each has a value for each of the kernel's sizes
  int count;
  int refused;         // awkward values at which the kernel accepted no tuple
  const char *refusal; // the reason for the first of those
} SizeTuples;

// Distinct valid tuples, the same on every run. A size that the options give or fix keeps its value in all of them.
// Fails if it finds none at which the kernel writes anything.
SizeTuples cli_choose_sizes(const Options *options, const CkgenSpec *spec, int kernel);

// "N=3 D=17"
const char *cli_describe_sizes(const CkgenKernel *kernel, const int64_t *sizes);

#endif
