// Tests a derived gradient against finite differences of its forward kernel. The interpreter runs both, in f64.
#ifndef CLI_DIFFERENCES_H
#define CLI_DIFFERENCES_H

#include "runtime/cli/sizes.h"

#define CLI_SLOPE_TOLERANCE 1e-6

// What is known of one output of one kernel: a row of the table of `check`.
typedef struct {
  double worst;
  int64_t values, numbers; // compared, and of those not NaN
  int64_t excused;
  const char *mismatch; // the first, or NULL
} Row;

// `rows` has one for each parameter.
void cli_compare_slopes(const CkgenSpec *spec, int kernel, SizeTuples sizes, Row *rows);

#endif
