// One trial of `check`: generated inputs at one tuple of sizes, and the interpreter's results for them.
#ifndef CLI_TRIAL_H
#define CLI_TRIAL_H

#include "runtime/ckrt.h"
#include "runtime/cli/random.h"

// Each array has an element for each parameter.
typedef struct {
  const CkgenSpec *spec;
  int number;
  const CkgenKernel *kernel;
  const CkrtKernel *stand_in;
  const int64_t *sizes;
  CkgenShape *shapes;
  Random random;
  void **inputs;  // NULL for an `out`
  void **wanted;  // the arguments after the interpreter has run
  void **call;    // see cli_fresh_arguments
  void **scratch; // for the calls that measure `spreads`
  double **spreads;
  bool spreads_known, is_smooth;
} Trial;

// `seed` picks the inputs. Unless `stand_in` is NULL, it runs in the interpreter's place, for sizes too large for that.
Trial *cli_begin_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed, const CkrtKernel *stand_in);

// For a gradient, with inputs at which neither it nor its forward kernel gives a NaN, if there are such.
Trial *cli_begin_smooth_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed);
void cli_end_trial(const Trial *trial);

// Arguments for a call: copies of the inputs, and outputs full of rubbish. They last until the next use of this.
void *const *cli_fresh_arguments(const Trial *trial);

// How far the interpreter's own result for an element moves when the inputs move by a few rounding errors.
double cli_sensitivity(Trial *trial, int parameter, int64_t at);

// An element of any type, as a double.
double cli_load_value(CkgenDtype dtype, const void *array, int64_t at);

#endif
