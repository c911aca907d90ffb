// Judges compiled code's results by the interpreter's.
#ifndef CLI_COMPARE_H
#define CLI_COMPARE_H

#include "runtime/cli/trial.h"

// What is known of one output of one kernel: a row of the table of `check`.
typedef struct {
  double worst;
  int64_t values, numbers; // compared on ordinary inputs, and of those not NaN
  int64_t excused;         // of those
  const char *mismatch;    // the first, or NULL
} Row;

// Relative; 0 for the same bits.
double cli_tolerance(CkgenDtype dtype, bool is_exact);

void cli_compare_output(Trial *trial, int parameter, const void *results, bool is_exact, Row *row);

// Why the row fails, or NULL.
const char *cli_find_fault(const Row *row);

// "with N=3, ", or nothing if the kernel has no sizes.
const char *cli_describe_call(const Trial *trial);

#endif
