// Makes inputs for a kernel about which nothing is known but its signature.
//
// No one range of values suits every kernel: a recurrence overflows on large ones, and a logarithm needs positive ones.
// So ranges are tried in turn, until the interpreter's results are moderate and enough of them are numbers.
#include "runtime/cli/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

typedef struct {
  double low, high; // of the elements of real tensors
  bool whole_bytes; // narrow and unsigned integers take any value, as quantised data does
  bool has_outliers;
} Recipe;

static const Recipe recipes[] = {
    {-4, 4, true, true},         {-4, 4, true, false},     {-1, 1, false, false},
    {-0.25, 0.25, false, false}, {0.125, 1, false, false}, {-0.0625, 0.0625, false, false},
    {-1, -0.125, false, false},  {1, 4, false, false},     {-0x1p-10, 0x1p-10, false, false},
    {16, 256, false, false},
};

enum { RECIPE_OUTLIERS, RECIPE_WIDE, RECIPE_MILD };

enum {
  MODERATE = 1000000,
  OUTLIER_FACTOR = 10,
  SMALL_INTEGER = 32,
  LARGE_INTEGER = 1 << 13, // more than the sizes of a check, and no burden as an extent
  RUBBISH = 0x7B,          // large and finite in every type, so that an element that is never written cannot match
  DISTURBANCES = 12,
};

double cli_load_value(CkgenDtype dtype, const void *array, int64_t at) {
  return ckgen_dtype(dtype)->real ? ckgen_load_real(dtype, array, at) : (double)ckgen_load_integer(dtype, array, at);
}

bool cli_find_cell(const Trial *trial, int parameter, int64_t at, Cell *cell) {
  const CkgenParameter *declared = &trial->kernel->parameters[parameter];
  const CkgenRecord *record = trial->kernel->records[parameter];
  *cell = (Cell){declared->dtype, cli_tensor_bytes(declared, at), NULL};
  if (!record) return true;
  const CkgenField *field = &record->fields[record->field_count - 1];
  while (field->offset > at % record->bytes) field--;
  *cell = (Cell){field->dtype, (size_t)at, field};
  return (at % record->bytes - field->offset) % ckgen_dtype(field->dtype)->bytes == 0;
}

double cli_load_cell(Cell cell, const void *array) {
  return cli_load_value(cell.dtype, (const char *)array + cell.offset, 0);
}

// A subscript anywhere in its dimension, the longest run, or segments of one length that fill theirs.
static int64_t draw_typical_integer(Trial *trial, int parameter, int64_t at) {
  const CkgenUse use = trial->uses[parameter];
  const int64_t last = use.span ? use.span - 1 : 0;
  const double segment = (double)use.span / (double)trial->shapes[parameter].elements;
  switch (use.kind) {
  case CKGEN_USE_LENGTH: return last;
  case CKGEN_USE_SEGMENT_LENGTH: return (int64_t)segment;
  case CKGEN_USE_SEGMENT_END: return (int64_t)(segment * (double)(at + 1));
  case CKGEN_USE_SEGMENT_START: return (int64_t)(segment * (double)at);
  default: return random_integer(&trial->random, 0, last);
  }
}

// For a check, mostly a subscript into one of the sizes, and now and then just outside it.
static int64_t draw_integer(Trial *trial, int parameter, int64_t at) {
  Random *random = &trial->random;
  const CkgenUse use = trial->uses[parameter];
  if (use.kind && trial->stand_in) return draw_typical_integer(trial, parameter, at);
  if (use.kind && use.kind <= CKGEN_USE_LENGTH && random_integer(random, 0, 1))
    return random_integer(random, 0, use.span < LARGE_INTEGER ? use.span : LARGE_INTEGER);
  if (!trial->kernel->size_count || random_integer(random, 0, 7) == 0) return random_integer(random, -9, 9);
  const int64_t size = trial->sizes[random_integer(random, 0, trial->kernel->size_count - 1)];
  return random_integer(random, 0, size < SMALL_INTEGER ? size : SMALL_INTEGER);
}

static double draw_real(Random *random, const Recipe *range) {
  const double value = random_real(random, range->low, range->high);
  return range->has_outliers && random_integer(random, 0, 7) == 0 ? OUTLIER_FACTOR * value : value;
}

static void draw_inputs(Trial *trial, int recipe, int seed) {
  trial->random = (Random){(uint64_t)seed * COUNT_OF(recipes) + (uint64_t)recipe};
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &trial->kernel->parameters[p];
    // A scalar is often a base, a rate or an epsilon, and a little under 1 suits them all.
    const Recipe range =
        parameter->rank || recipes[recipe].low >= 1 ? recipes[recipe] : (Recipe){.low = 0.5, .high = 0.9375};
    const bool takes_any = range.whole_bytes && !(trial->stand_in && trial->uses[p].kind);
    for (int64_t at = 0; trial->inputs[p] && at < trial->shapes[p].elements; at++) {
      Cell cell;
      if (!cli_find_cell(trial, p, at, &cell)) continue;
      const CkgenDtypeInfo *type = ckgen_dtype(cell.dtype);
      void *place = (char *)trial->inputs[p] + cell.offset;
      const bool holds_bits = type->bytes == 1 || cell.dtype == CKGEN_I16 || (!type->lowest && !trial->uses[p].kind);
      if (type->real)
        ckgen_store_real(cell.dtype, place, 0, draw_real(&trial->random, &range));
      else
        ckgen_store_integer(cell.dtype, place, 0,
                            (holds_bits && takes_any) || cell.dtype == CKGEN_BOOL
                                ? random_integer(&trial->random, type->lowest, type->highest)
                                : draw_integer(trial, p, at));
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

void cli_interpret_trial(const Trial *trial, int64_t most_steps) {
  fill_arguments(trial, trial->wanted);
  *trial->watch = (CkgenWatch){.most_steps = most_steps};
  CkgenError error;
  const bool done = trial->stand_in ? cli_call(trial->stand_in, trial->sizes, trial->wanted, NULL, false, &error)
                                    : ckgen_interpret_watched(trial->spec, trial->number, trial->sizes, trial->wanted,
                                                              trial->watch, &error);
  if (!done) cli_fail_with(&error);
}

static bool is_output(const Trial *trial, int parameter) {
  return trial->kernel->parameters[parameter].direction != CKGEN_IN;
}

// The slope of a logarithm is a number even where its value is none, and differences need the values.
static bool has_forward_nan(const Trial *trial) {
  fill_arguments(trial, trial->scratch);
  CkgenError error;
  if (!ckgen_interpret_forward(trial->spec, trial->number, trial->sizes, trial->scratch, NULL, &error))
    cli_fail_with(&error);
  for (int p = trial->kernel->first_seed; p < trial->kernel->parameter_count; p++)
    for (int64_t at = 0; trial->inputs[p] && at < trial->shapes[p].elements; at++)
      if (isnan(ckgen_load_real(trial->kernel->parameters[p].dtype, trial->scratch[p], at))) return true;
  return false;
}

// Runs the interpreter on one recipe's inputs, and rates its results from 0 to 1. Some NaNs do no harm, as with the
// logarithms of signed inputs, but a huge value or an infinity suggests an overflow that depends on the order of work.
static double try_recipe(Trial *trial, int recipe, int seed) {
  trial->is_extreme = recipe == RECIPE_OUTLIERS;
  draw_inputs(trial, recipe, seed);
  cli_interpret_trial(trial, 0);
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
  trial->uses = cli_allocate(count, sizeof *trial->uses);
  trial->watch = malloc(sizeof *trial->watch);
  if (!trial->watch) cli_fail("out of memory");
  CkgenError error;
  if (!ckgen_shapes(spec, kernel, sizes, trial->shapes, &error) ||
      !ckgen_find_uses(spec, kernel, sizes, trial->uses, &error))
    cli_fail_with(&error);
  for (size_t p = 0; p < count; p++)
    if (trial->kernel->parameters[p].direction != CKGEN_OUT)
      trial->inputs[p] = cli_allocate_tensor(&trial->kernel->parameters[p], trial->shapes[p].elements);
  return trial;
}

static Trial *choose_inputs(Trial *trial, int seed) {
  int best = 0;
  double best_rating = -1;
  const int first = seed % 2 ? RECIPE_MILD : seed % 4 == 2 && !trial->stand_in ? RECIPE_OUTLIERS : RECIPE_WIDE;
  for (int recipe = first; recipe < COUNT_OF(recipes); recipe++) {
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

Trial *cli_begin_extreme_trial(const CkgenSpec *spec, int kernel, const int64_t *sizes, int seed) {
  Trial *trial = allocate_trial(spec, kernel, sizes, NULL);
  trial->is_extreme = true;
  draw_inputs(trial, RECIPE_MILD, seed);
  return trial;
}

void cli_end_trial(const Trial *trial) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    free(trial->inputs[p]);
    free(trial->wanted[p]);
    free(trial->call[p]);
    free(trial->scratch[p]);
    free(trial->spreads[p]);
    if (trial->poisoned) free(trial->poisoned[p]);
  }
  free(trial->watch);
}

bool cli_disturb(Trial *trial) {
  if (trial->disturbances == DISTURBANCES) return false;
  fill_arguments(trial, trial->scratch);
  CkgenWatch watch = {.noise = (uint64_t)++trial->disturbances};
  CkgenError error;
  if (!ckgen_interpret_watched(trial->spec, trial->number, trial->sizes, trial->scratch, &watch, &error))
    cli_fail_with(&error);
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    if (!is_output(trial, p)) continue;
    const CkgenParameter *parameter = &trial->kernel->parameters[p];
    const CkgenParameter doubles = {.name = parameter->name, .dtype = CKGEN_F64};
    if (!trial->spreads[p]) trial->spreads[p] = cli_allocate_tensor(&doubles, trial->shapes[p].elements);
    for (int64_t at = 0; at < trial->shapes[p].elements; at++) {
      Cell cell;
      if (!cli_find_cell(trial, p, at, &cell)) continue;
      const double moved = cli_load_cell(cell, trial->scratch[p]), wanted = cli_load_cell(cell, trial->wanted[p]);
      const double distance = isnan(moved) != isnan(wanted) ? INFINITY : fabs(moved - wanted);
      trial->spreads[p][at] = fmax(trial->spreads[p][at], distance);
    }
  }
  return true;
}

bool cli_may_overflow(Trial *trial, int parameter, int64_t at) {
  if (!trial->watch->left_range) return false;
  if (!trial->poisoned) {
    fill_arguments(trial, trial->poisoned = cli_allocate((size_t)trial->kernel->parameter_count, sizeof(void *)));
    CkgenError error;
    if (!ckgen_interpret_watched(trial->spec, trial->number, trial->sizes, trial->poisoned,
                                 &(CkgenWatch){.poisons = true, .most_steps = 2 * trial->watch->steps}, &error))
      cli_fail_with(&error);
  }
  Cell cell;
  return cli_find_cell(trial, parameter, at, &cell) && !isfinite(cli_load_cell(cell, trial->poisoned[parameter]));
}
