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
  CkgenUse *uses;
  void **inputs;  // NULL for an `out`
  void **wanted;  // the arguments after the interpreter has run
  void **call;    // see cli_fresh_arguments
  void **scratch; // for the calls that measure `spreads`
  // How far each of the interpreter's own results has moved when its roundings were disturbed.
  double **spreads;
  int disturbances;
  void **poisoned;   // see cli_may_overflow
  CkgenWatch *watch; // has seen the call that gave `wanted`
  bool is_smooth;
  bool is_extreme; // its inputs were chosen to go far, whatever they do to the results
} Trial;

// `seed` picks the inputs. Unless `stand_in` is NULL, it runs in the interpreter's place, for a benchmark.
Trial *cli_begin_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed, const CkrtKernel *stand_in);

// For a gradient, with inputs at which neither it nor its forward kernel gives a NaN, if there are such.
Trial *cli_begin_smooth_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed);

// With mild inputs, for the caller to change before it calls cli_interpret_trial.
Trial *cli_begin_extreme_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed);
void cli_interpret_trial(const Trial *trial, int64_t most_steps); // 0 for any number
void cli_end_trial(const Trial *trial);

// Arguments for a call: copies of the inputs, and outputs full of rubbish. They last until the next use of this.
void *const *cli_fresh_arguments(const Trial *trial);

// Runs the interpreter once more with its roundings moved, and widens `spreads`. False once it has done
// so often enough.
bool cli_disturb(Trial *trial);

// Whether some value that makes a result overflows or nearly, or is a divisor that may be flushed to 0.
bool cli_may_overflow(Trial *trial, int parameter, int64_t at);

// A number in a parameter. Of the bytes of records, only the first of each number has one.
typedef struct {
  CkgenDtype dtype;
  size_t offset;           // in bytes
  const CkgenField *field; // or NULL
} Cell;

bool cli_find_cell(const Trial *trial, int parameter, int64_t at, Cell *cell);
double cli_load_cell(Cell cell, const void *array);

// An element of any type, as a double.
double cli_load_value(CkgenDtype dtype, const void *array, int64_t at);

#endif
