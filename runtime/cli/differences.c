// A probe moves one input a little each way, along a random direction or in one element, and weighs how far each
// output moves by its adjoint.
#include "runtime/cli/differences.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/explore.h"
#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

enum { BELOW, CENTRE, ABOVE, POINTS };

// A longer step meets more kinks, and a shorter one more rounding.
static const double STEPS[] = {1e-6, 1e-4, 1e-8};
static const double SMOOTH_ENOUGH = 1e-3;

typedef struct {
  Trial *trial;
  void **points[POINTS]; // the forward kernel's arguments at each
  int input, output;
  double *direction;
} Prober;

typedef struct {
  double derived, measured;
  double scale;  // of the terms of `derived`
  double doubt;  // how far `measured` may be off, at a kink or by rounding
  bool is_blind; // an output is infinite, or turns many times within the step, and so cannot show its slope
} Probe;

static bool is_seed(const CkgenKernel *kernel, int parameter) {
  return parameter >= kernel->first_seed && kernel->parameters[parameter].direction == CKGEN_IN;
}

static void run_forward(const Prober *prober, int point, double step) {
  const Trial *trial = prober->trial;
  void **arguments = prober->points[point];
  double *moved = NULL;
  for (int p = 0; p < trial->kernel->first_seed; p++) arguments[p] = trial->inputs[p];
  if (point != CENTRE) {
    const int64_t elements = trial->shapes[prober->input].elements;
    const double *centre = trial->inputs[prober->input];
    arguments[prober->input] = moved = cli_allocate_tensor(&trial->kernel->parameters[prober->input], elements);
    for (int64_t at = 0; at < elements; at++) moved[at] = centre[at] + step * prober->direction[at];
  }
  CkgenError error;
  if (!ckgen_interpret_forward(trial->spec, trial->number, trial->sizes, arguments, trial->inputs, &error))
    cli_fail_with(&error);
  free(moved);
}

static Probe probe(const Prober *prober, double step) {
  enum { ROUNDINGS = 16 };
  const Trial *trial = prober->trial;
  Probe result = {0};
  double reach = 0; // an output may be small only because values of this size cancel in it
  const double *gradient = trial->wanted[prober->output];
  for (int64_t at = 0; at < trial->shapes[prober->output].elements; at++) {
    const double term = prober->direction[at] != 0 ? gradient[at] * prober->direction[at] : 0;
    result.derived += term;
    result.scale += fabs(term);
    reach = fmax(reach, fabs(prober->direction[at]));
  }
  run_forward(prober, BELOW, -step);
  run_forward(prober, ABOVE, step);
  double largest = 0, moved = 0;
  for (int p = 0; p < trial->kernel->parameter_count; p++)
    for (int64_t at = 0; is_seed(trial->kernel, p) && at < trial->shapes[p].elements; at++) {
      const double seed = ((double *)trial->inputs[p])[at], centre = ((double *)prober->points[CENTRE][p])[at];
      const double below = ((double *)prober->points[BELOW][p])[at], above = ((double *)prober->points[ABOVE][p])[at];
      result.is_blind |= isinf(centre) != 0;
      if (isfinite(centre)) largest = fmax(largest, fabs(seed) * fmax(fabs(centre), reach));
      if (below == centre && above == centre) continue;
      const double bend = (above - centre) - (centre - below);
      result.is_blind |= trial->is_extreme && fabs(bend) > SMOOTH_ENOUGH * (fabs(above) + fabs(below));
      result.measured += seed * (above - below) / (2 * step);
      result.doubt += fabs(seed * bend) / step;
      moved += fabs(seed * centre);
    }
  result.doubt += ROUNDINGS * DBL_EPSILON * (largest + moved) / step;
  return result;
}

static bool agrees(Probe probe, double slack) {
  return fabs(probe.derived - probe.measured) <= CLI_SLOPE_TOLERANCE * probe.scale + slack;
}

// Unless a step agrees outright, the one that leaves least doubt decides.
static void judge(const Prober *prober, const char *where, Row *row) {
  Probe best = probe(prober, STEPS[0]);
  const int weight = !prober->trial->is_extreme;
  row->values += weight;
  if (!isfinite(best.measured + best.doubt) || isinf(best.scale)) return;
  row->numbers += weight;
  // At large inputs a step may span many turns of a sine, and its doubt be small by chance.
  bool is_steady = !prober->trial->is_extreme;
  for (int at = 1; at < COUNT_OF(STEPS) && !agrees(best, 0); at++) {
    const Probe own = probe(prober, STEPS[at]);
    is_steady |= fabs(own.measured - best.measured) <=
                 SMOOTH_ENOUGH * fmin(fabs(best.measured), fabs(best.derived - best.measured));
    if (agrees(own, 0) || own.doubt < best.doubt) best = own;
  }
  const double distance = fabs(best.derived - best.measured);
  if (!agrees(best, 0) && (best.is_blind || !is_steady || agrees(best, best.doubt))) {
    row->excused += weight && (best.is_blind || best.doubt > SMOOTH_ENOUGH * best.scale);
    return;
  }
  if (isnan(distance)) row->worst = INFINITY;
  if (distance > 0) row->worst = fmax(row->worst, distance / fmax(best.scale, fabs(best.measured)));
  if (!agrees(best, 0) && !row->mismatch)
    row->mismatch =
        cli_format("with %s, the slope %s is %.9g, but finite differences give %.9g",
                   cli_describe_sizes(prober->trial->kernel, prober->trial->sizes), where, best.derived, best.measured);
}

static void probe_input(Prober *prober, Row *row) {
  Trial *trial = prober->trial;
  const CkgenParameter *input = &trial->kernel->parameters[prober->input];
  const CkgenShape *shape = &trial->shapes[prober->input];
  const double *centre = trial->inputs[prober->input];
  if (!shape->elements) return;
  prober->direction = cli_allocate_tensor(input, shape->elements);
  for (int64_t at = 0; at < shape->elements; at++)
    prober->direction[at] = random_real(&trial->random, -1, 1) * fabs(centre[at]);
  judge(prober, cli_format("along a random change of %s", input->name), row);
  const int64_t chosen = random_integer(&trial->random, 0, shape->elements - 1);
  for (int64_t at = 0; at < shape->elements; at++) prober->direction[at] = at == chosen ? fabs(centre[at]) : 0;
  const char *element = cli_format("%s%s", input->name, cli_format_subscripts(shape->dimensions, input->rank, chosen));
  judge(prober, cli_format("along %s, times its size,", element), row);
  free(prober->direction);
}

static void probe_trial(Trial *trial, Row *rows) {
  const CkgenKernel *kernel = trial->kernel;
  Prober prober = {.trial = trial};
  for (int point = 0; point < POINTS; point++) {
    prober.points[point] = (void **)cli_allocate((size_t)kernel->parameter_count, sizeof(void *));
    for (int p = 0; p < kernel->parameter_count; p++)
      if (is_seed(kernel, p))
        prober.points[point][p] = cli_allocate_tensor(&kernel->parameters[p], trial->shapes[p].elements);
  }
  run_forward(&prober, CENTRE, 0);
  for (prober.output = 0; prober.output < kernel->parameter_count; prober.output++)
    for (prober.input = 0; prober.input < kernel->first_seed; prober.input++)
      if (kernel->parameters[prober.output].direction == CKGEN_OUT &&
          !strcmp(kernel->parameters[prober.output].name + strlen("d_"), kernel->parameters[prober.input].name))
        probe_input(&prober, &rows[prober.output]);
  for (int point = 0; point < POINTS; point++)
    for (int p = kernel->first_seed; p < kernel->parameter_count; p++) free(prober.points[point][p]);
}

// A gradient tests its seeds for 0, and the interpreter shares those tests.
static void zero_some_seeds(Trial *trial) {
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenShape *shape = &trial->shapes[p];
    const int rank = trial->kernel->parameters[p].rank;
    for (int64_t at = 0; is_seed(trial->kernel, p) && at < shape->elements; at++)
      if (at % 5 == 1 || (rank && at / shape->dimensions[rank - 1] % 3 == 1)) ((double *)trial->inputs[p])[at] = 0;
  }
  cli_interpret_trial(trial, 0);
}

int cli_compare_slopes(const CkgenSpec *spec, int kernel, SizeTuples sizes, Row *rows) {
  CkgenSource source = ckgen_source(spec);
  source.is_wide = true;
  const CkgenImports imports = ckgen_imports(spec);
  CkgenSpec *wide;
  CkgenError error;
  if (!ckgen_open_with(&source, &imports, &wide, &error)) cli_fail_with(&error);
  Explorer explorer = {.spec = wide, .number = kernel, .sizes = sizes, .avoids_kinks = true};
  int call = 0;
  for (;; call++) {
    if (call < sizes.count)
      cli_show_progress("%s: differences %d of %d", ckgen_kernel(spec, kernel)->name, call + 1, sizes.count);
    Trial *trial =
        call < sizes.count ? cli_begin_smooth_trial(wide, kernel, sizes.tuples[call], call) : cli_explore(&explorer);
    if (!trial) break;
    if (call % 4 == 3) zero_some_seeds(trial);
    cli_note_trial(&explorer, trial);
    if (!trial->is_extreme || !trial->watch->left_range) probe_trial(trial, rows);
    cli_end_trial(trial);
  }
  cli_clear_progress();
  ckgen_close(wide);
  return call;
}
