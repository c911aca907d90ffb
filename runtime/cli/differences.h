// Tests a derived gradient against finite differences of its forward kernel. The interpreter runs both, in f64.
#ifndef CLI_DIFFERENCES_H
#define CLI_DIFFERENCES_H

#include "runtime/cli/compare.h"
#include "runtime/cli/sizes.h"

#define CLI_SLOPE_TOLERANCE 1e-6

// `rows` has one for each parameter. Gives the number of calls.
int cli_compare_slopes(const CkgenSpec *spec, int kernel, SizeTuples sizes, Row *rows);

#endif
