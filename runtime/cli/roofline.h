// This machine's limits on one core, measured with kernels that are built and timed like any other.
#ifndef CLI_ROOFLINE_H
#define CLI_ROOFLINE_H

#include "gen/ckgen.h"

// Bytes read and written in a second by a copy on the best target, whose two arrays together have `working_set` bytes.
double cli_measure_bandwidth(double working_set);

// Operations in a second, a multiply-add being two. `real` is f32 or f64.
double cli_measure_peak(CkgenTarget target, CkgenDtype real);

#endif
