// Makes inputs for a kernel about which nothing is known but its signature.
//
// No one range of values suits every kernel: a recurrence overflows on large ones, and a logarithm needs positive ones.
// So ranges are tried in turn, until the interpreter's results are moderate and enough of them are numbers.
#include "runtime/cli/trial.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

typedef struct {
  double low, high; // of the elements of real tensors
  bool whole_bytes; // i8 and u8 take any value, as packed data does
} Recipe;

static const Recipe recipes[] = {
    {-4, 4, true},       {-1, 1, false}, {-0.25, 0.25, false},       {0.125, 1, false}, {-0.0625, 0.0625, false},
    {-1, -0.125, false}, {1, 4, false},  {-0x1p-10, 0x1p-10, false}, {16, 256, false},
};

enum {
  MODERATE = 1000000,
  LARGEST_SUBSCRIPT = 32,
  RUBBISH = 0x7B, // large and finite in every type, so that an element that is never written cannot match
  NUDGES = 12,
  NUDGE_ULPS = 32,
};

double cli_load_value(CkgenDtype dtype, const void *array, int64_t at) {
  return ckgen_dtype(dtype)->real ? ckgen_load_real(dtype, array, at) : (double)ckgen_load_integer(dtype, array, at);
}

// Mostly a subscript into one of the sizes, and now and then just outside it.
static int64_t draw_integer(Trial *trial) {
  Random *random = &trial->random;
  if (!trial->kernel->size_count || random_integer(random, 0, 7) == 0) return random_integer(random, -9, 9);
  const int64_t size = trial->sizes[random_integer(random, 0, trial->kernel->size_count - 1)];
  return random_integer(random, 0, size < LARGEST_SUBSCRIPT ? size : LARGEST_SUBSCRIPT);
}

static void draw_inputs(Trial *trial, const Recipe *recipe) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &trial->kernel->parameters[p];
    const CkgenDtypeInfo *type = ckgen_dtype(parameter->dtype);
    // A scalar is often a base, a rate or an epsilon, and a little under 1 suits them all.
    const Recipe range = parameter->rank || recipe->low >= 1 ? *recipe : (Recipe){0.5, 0.9375, false};
    for (int64_t at = 0; trial->inputs[p] && at < trial->shapes[p].elements; at++) {
      if (type->real)
        ckgen_store_real(parameter->dtype, trial->inputs[p], at, random_real(&trial->random, range.low, range.high));
      else if (type->bytes == 1 && range.whole_bytes)
        ckgen_store_integer(parameter->dtype, trial->inputs[p], at,
                            random_integer(&trial->random, type->lowest, type->highest));
      else
        ckgen_store_integer(parameter->dtype, trial->inputs[p], at, draw_integer(trial));
    }
  }
}

static void fill_arguments(const Trial *trial, void **arguments) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &trial->kernel->parameters[p];
    const size_t bytes = cli_tensor_bytes(parameter, trial->shapes[p].elements);
    if (!arguments[p]) arguments[p] = cli_allocate_tensor(parameter, trial->shapes[p].elements);
    if (trial->inputs[p])
      memcpy(arguments[p], trial->inputs[p], bytes);
    else
      memset(arguments[p], RUBBISH, bytes);
  }
}

void *const *cli_fresh_arguments(const Trial *trial) {
  fill_arguments(trial, trial->call);
  return trial->call;
}

static void interpret(const Trial *trial, void *const *arguments) {
  CkgenError error;
  const bool done = trial->stand_in ? cli_call(trial->stand_in, trial->sizes, arguments, NULL, false, &error)
                                    : ckgen_interpret(trial->spec, trial->number, trial->sizes, arguments, &error);
  if (!done) cli_fail_with(&error);
}

static bool is_output(const Trial *trial, int parameter) {
  return trial->kernel->parameters[parameter].direction != CKGEN_IN;
}

// The slope of a logarithm is a number even where its value is none, and differences need the values.
static bool has_forward_nan(const Trial *trial) {
  fill_arguments(trial, trial->scratch);
  CkgenError error;
  if (!ckgen_interpret_forward(trial->spec, trial->number, trial->sizes, trial->scratch, &error)) cli_fail_with(&error);
  for (int p = trial->kernel->first_seed; p < trial->kernel->parameter_count; p++)
    for (int64_t at = 0; trial->inputs[p] && at < trial->shapes[p].elements; at++)
      if (isnan(ckgen_load_real(trial->kernel->parameters[p].dtype, trial->scratch[p], at))) return true;
  return false;
}

// Runs the interpreter on one recipe's inputs, and rates its results from 0 to 1. Some NaNs do no harm, as with the
// logarithms of signed inputs, but a huge value or an infinity suggests an overflow that depends on the order of work.
static double try_recipe(Trial *trial, int recipe, int seed) {
  trial->random = (Random){(uint64_t)seed * COUNT_OF(recipes) + (uint64_t)recipe};
  draw_inputs(trial, &recipes[recipe]);
  fill_arguments(trial, trial->wanted);
  interpret(trial, trial->wanted);
  double rating = trial->is_smooth && has_forward_nan(trial) ? 0 : 1;
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenDtype dtype = trial->kernel->parameters[p].dtype;
    const int64_t elements = trial->shapes[p].elements;
    if (!is_output(trial, p) || !ckgen_dtype(dtype)->real || !elements) continue;
    int64_t moderate = 0, huge = 0;
    for (int64_t at = 0; at < elements; at++) {
      const double magnitude = fabs(ckgen_load_real(dtype, trial->wanted[p], at));
      moderate += magnitude <= MODERATE;
      huge += magnitude > MODERATE;
    }
    const double share = (double)moderate / (double)elements, numbers = (double)(moderate + huge) / (double)elements;
    rating = fmin(rating, huge ? 0.5 * share + 0.125 * numbers : trial->is_smooth ? share : 4 * share);
  }
  return rating;
}

static Trial *allocate_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, const CkrtKernel *stand_in) {
  Trial *trial = cli_allocate(1, sizeof *trial);
  *trial = (Trial){
      .spec = spec, .number = kernel, .kernel = ckgen_kernel(spec, kernel), .stand_in = stand_in, .sizes = sizes};
  const size_t count = (size_t)trial->kernel->parameter_count;
  trial->shapes = cli_allocate(count, sizeof *trial->shapes);
  trial->inputs = cli_allocate(count, sizeof(void *));
  trial->wanted = cli_allocate(count, sizeof(void *));
  trial->call = cli_allocate(count, sizeof(void *));
  trial->scratch = cli_allocate(count, sizeof(void *));
  trial->spreads = cli_allocate(count, sizeof(double *));
  CkgenError error;
  if (!ckgen_shapes(spec, kernel, sizes, trial->shapes, &error)) cli_fail_with(&error);
  for (size_t p = 0; p < count; p++)
    if (trial->kernel->parameters[p].direction != CKGEN_OUT)
      trial->inputs[p] = cli_allocate_tensor(&trial->kernel->parameters[p], trial->shapes[p].elements);
  return trial;
}

static Trial *choose_inputs(Trial *trial, int seed) {
  int best = 0;
  double best_rating = -1;
  for (int recipe = seed % 2; recipe < COUNT_OF(recipes); recipe++) { // every other trial skips the widest
    const double rating = try_recipe(trial, recipe, seed);
    if (rating >= 1) return trial;
    if (rating > best_rating) {
      best = recipe;
      best_rating = rating;
    }
  }
  try_recipe(trial, best, seed);
  return trial;
}

Trial *cli_begin_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed, const CkrtKernel *stand_in) {
  return choose_inputs(allocate_trial(spec, kernel, sizes, stand_in), seed);
}

Trial *cli_begin_smooth_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed) {
  Trial *trial = allocate_trial(spec, kernel, sizes, NULL);
  trial->is_smooth = true;
  return choose_inputs(trial, seed);
}

void cli_end_trial(const Trial *trial) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    free(trial->inputs[p]);
    free(trial->wanted[p]);
    free(trial->call[p]);
    free(trial->scratch[p]);
    free(trial->spreads[p]);
  }
}

// The 16-bit types stay as they are: their smallest step is far more than a rounding error of the working type.
static void nudge_inputs(Trial *trial, void *const *arguments) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenDtype dtype = trial->kernel->parameters[p].dtype;
    if (!trial->inputs[p] || (dtype != CKGEN_F32 && dtype != CKGEN_F64)) continue;
    const double reach = NUDGE_ULPS * (dtype == CKGEN_F32 ? FLT_EPSILON : DBL_EPSILON) / 2;
    for (int64_t at = 0; at < trial->shapes[p].elements; at++) {
      const double factor = 1 + random_real(&trial->random, -reach, reach);
      ckgen_store_real(dtype, arguments[p], at, ckgen_load_real(dtype, arguments[p], at) * factor);
    }
  }
}

static void measure_spreads(Trial *trial) {
  for (int nudge = 0; nudge < NUDGES; nudge++) {
    fill_arguments(trial, trial->scratch);
    nudge_inputs(trial, trial->scratch);
    interpret(trial, trial->scratch);
    for (int p = 0; p < trial->kernel->parameter_count; p++) {
      if (!is_output(trial, p)) continue;
      const CkgenParameter *parameter = &trial->kernel->parameters[p];
      const CkgenParameter doubles = {.name = parameter->name, .dtype = CKGEN_F64};
      if (!trial->spreads[p]) trial->spreads[p] = cli_allocate_tensor(&doubles, trial->shapes[p].elements);
      for (int64_t at = 0; at < trial->shapes[p].elements; at++) {
        const double moved = cli_load_value(parameter->dtype, trial->scratch[p], at);
        const double wanted = cli_load_value(parameter->dtype, trial->wanted[p], at);
        trial->spreads[p][at] = fmax(trial->spreads[p][at], fabs(moved - wanted));
      }
    }
  }
  trial->spreads_known = true;
}

double cli_sensitivity(Trial *trial, int parameter, int64_t at) {
  if (!trial->spreads_known) measure_spreads(trial);
  return trial->spreads[parameter][at];
}
