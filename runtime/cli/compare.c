// An error is |got - wanted| / (|wanted| + scale), so that a result is not failed for being near zero.
//
// The scale is the size of the terms that make that one result, which shows in how far it moves when the interpreter is
// disturbed. So a huge value elsewhere, as under a mask, hides nothing. It is never more than the RMS of the output: a
// result that is off by more is ill-conditioned if the interpreter's own moves as far, and otherwise wrong.
#include "runtime/cli/compare.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/cli/sizes.h"
#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

typedef struct {
  double relative;
  double absolute; // a built-in may flush a subnormal result, and f16's subnormals are coarse
} Tolerance;

static Tolerance tolerance_of(CkgenDtype dtype, bool is_exact) {
  static const Tolerance of_reals[] = {
      [CKGEN_F16] = {1e-3, 0x1p-24},
      [CKGEN_BF16] = {8e-3, FLT_MIN},
      [CKGEN_F32] = {2e-5, FLT_MIN},
      [CKGEN_F64] = {1e-12, DBL_MIN},
  };
  return is_exact || !ckgen_dtype(dtype)->real ? (Tolerance){0, 0} : of_reals[dtype];
}

double cli_tolerance(CkgenDtype dtype, bool is_exact) { return tolerance_of(dtype, is_exact).relative; }

// Of the finite elements. hypot keeps the squares from overflowing.
static double root_mean_square(const Trial *trial, int parameter, const CkgenField *field) {
  const int64_t elements = trial->shapes[parameter].elements,
                count = field ? elements / trial->kernel->records[parameter]->bytes * field->elements : elements;
  double root = 0;
  for (int64_t at = 0; at < elements; at++) {
    Cell cell;
    if (!cli_find_cell(trial, parameter, at, &cell) || cell.field != field) continue;
    const double value = cli_load_cell(cell, trial->wanted[parameter]);
    if (isfinite(value)) root = hypot(root, value / sqrt((double)count));
  }
  return root;
}

typedef struct {
  Trial *trial;
  int parameter;
  Tolerance tolerance;
  double root_mean_square;
} Judge;

typedef enum { VERDICT_CLOSE, VERDICT_EXCUSED, VERDICT_WRONG } Verdict;

static double spread_of(const Judge *judge, int64_t at) {
  return judge->trial->disturbances ? judge->trial->spreads[judge->parameter][at] : 0;
}

static double scale_of(const Judge *judge, int64_t at) {
  const double epsilon = judge->trial->kernel->working_type == CKGEN_F64 ? DBL_EPSILON : FLT_EPSILON;
  return fmin(spread_of(judge, at) / (CKGEN_NOISE_ULPS * epsilon / 2), judge->root_mean_square);
}

// Once a recurrence is chaotic, a few runs say little about the farthest that another may land.
static double excusable(const Judge *judge, int64_t at, double wanted) {
  const double spread = spread_of(judge, at);
  const bool is_chaotic =
      judge->trial->watch->has_scan && judge->tolerance.relative > 0 && spread > 0.01 * fabs(wanted);
  return (is_chaotic ? 32 : 2) * spread;
}

// Disturbs the interpreter only as often as it takes to show that a distance is small.
static Verdict judge_distance(const Judge *judge, int64_t at, double wanted, double distance) {
  const double relative = judge->tolerance.relative;
  const bool may_be_close = distance <= relative * (fabs(wanted) + judge->root_mean_square);
  do {
    if (distance <= relative * (fabs(wanted) + scale_of(judge, at))) return VERDICT_CLOSE;
    if (!may_be_close && distance <= excusable(judge, at, wanted)) return VERDICT_EXCUSED;
  } while (cli_disturb(judge->trial));
  return VERDICT_WRONG;
}

// Where an overflow lands depends on the order of the work, and a NaN may be a rounding away.
static Verdict judge_not_finite(const Judge *judge, int64_t at) {
  if (!judge->trial->is_extreme) return VERDICT_WRONG;
  if (cli_may_overflow(judge->trial, judge->parameter, at)) return VERDICT_EXCUSED;
  while (!isinf(spread_of(judge, at)))
    if (!cli_disturb(judge->trial)) return VERDICT_WRONG;
  return VERDICT_EXCUSED;
}

static const char *format_cell(Cell cell, const void *array) {
  if (!ckgen_dtype(cell.dtype)->real)
    return cli_format("%" PRId64, ckgen_load_integer(cell.dtype, (const char *)array + cell.offset, 0));
  return cli_format("%.*g", cell.dtype == CKGEN_F64 ? 17 : 9, cli_load_cell(cell, array));
}

const char *cli_describe_call(const Trial *trial) {
  return trial->kernel->size_count ? cli_format("with %s, ", cli_describe_sizes(trial->kernel, trial->sizes)) : "";
}

// `field` is NULL unless it has records.
static void compare_numbers(Trial *trial, int parameter, const CkgenField *field, const void *results, bool is_exact,
                            Row *row) {
  const CkgenParameter *declared = &trial->kernel->parameters[parameter];
  const CkgenDtype dtype = field ? field->dtype : declared->dtype;
  const CkgenShape *shape = &trial->shapes[parameter];
  const void *expected = trial->wanted[parameter];
  const Judge judge = {trial, parameter, tolerance_of(dtype, is_exact), root_mean_square(trial, parameter, field)};
  const int weight = !trial->is_extreme;
  for (int64_t at = 0; at < shape->elements; at++) {
    Cell cell;
    if (!cli_find_cell(trial, parameter, at, &cell) || cell.field != field) continue;
    const double got = cli_load_cell(cell, results), wanted = cli_load_cell(cell, expected);
    row->values += weight;
    row->numbers += weight && !isnan(wanted);
    if (isnan(got) && isnan(wanted)) continue;
    if (!memcmp((const char *)results + cell.offset, (const char *)expected + cell.offset,
                (size_t)ckgen_dtype(dtype)->bytes))
      continue;

    const bool finite = isfinite(got) && isfinite(wanted);
    const double distance = finite ? fmax(fabs(got - wanted) - judge.tolerance.absolute, 0) : INFINITY;
    // Doubles cannot show the difference between two large integers.
    const bool is_hidden = !ckgen_dtype(dtype)->real && distance == 0;
    const Verdict verdict = is_exact || is_hidden ? VERDICT_WRONG
                            : finite              ? judge_distance(&judge, at, wanted, distance)
                                                  : judge_not_finite(&judge, at);
    row->excused += weight && verdict == VERDICT_EXCUSED;
    if (verdict == VERDICT_EXCUSED) continue;
    // The scale of a close result was measured only as far as needed.
    const double scale = verdict == VERDICT_CLOSE || is_exact ? judge.root_mean_square : scale_of(&judge, at);
    if (distance > 0) row->worst = fmax(row->worst, finite ? distance / (fabs(wanted) + scale) : INFINITY);
    if (verdict == VERDICT_WRONG && !row->mismatch)
      row->mismatch = cli_format("%s%s%s%s is %s, but the interpreter gives %s", cli_describe_call(trial),
                                 declared->name, cli_format_subscripts(shape->dimensions, declared->rank, at),
                                 field ? cli_format(", in its field '%s',", field->name) : "",
                                 format_cell(cell, results), format_cell(cell, expected));
  }
}

void cli_compare_output(Trial *trial, int parameter, const void *results, bool is_exact, Row *row) {
  const CkgenRecord *record = trial->kernel->records[parameter];
  if (!record) compare_numbers(trial, parameter, NULL, results, is_exact, row);
  for (int at = 0; record && at < record->field_count; at++)
    compare_numbers(trial, parameter, &record->fields[at], results, is_exact, row);
}

const char *cli_find_fault(const Row *row) {
  if (row->mismatch) return row->mismatch;
  if (row->values && !row->numbers) return "every result was NaN, so nothing could be compared";
  if (2 * row->excused <= row->numbers) return NULL;
  return cli_format("%" PRId64 " of %" PRId64 " results are ill-conditioned, so too little could be compared",
                    row->excused, row->numbers);
}
