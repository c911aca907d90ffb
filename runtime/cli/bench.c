// `ckgen bench SPEC SIZE=N...`: times one kernel, and compares it with the least time that this machine allows.
//
// That limit is a roofline: the longer of the time to move the parameters' bytes, and the time to do the operations.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"
#include "runtime/cli/counts.h"
#include "runtime/cli/roofline.h"
#include "runtime/cli/sizes.h"
#include "runtime/cli/timing.h"
#include "runtime/cli/tune.h"
#include "runtime/cli/values.h"

enum { MEASURED = 6, COUNTED = 17 }; // the digits of a figure in JSON

static const double BUDGET_SECONDS = 0.45, GIGA = 1e9;

typedef struct {
  const CkgenKernel *kernel;
  Backend backend;
  int threads;
  int64_t *sizes;

  double bytes, working_set; // with each `inout` twice, and once
  double operations;         // NaN if the number depends on the data
  Timing timing;
  double bandwidth, peak; // in a second
} Bench;

// Sizes and counts ----------------------------------------------------------------------------------------------------

static void check_names(const Options *options, const CkgenKernel *kernel) {
  const char **names = cli_allocate((size_t)kernel->size_count, sizeof *names);
  for (int s = 0; s < kernel->size_count; s++) names[s] = kernel->sizes[s].name;
  for (int a = 0; a < options->assignment_count; a++) {
    const char *name = options->assignments[a].name;
    bool known = false;
    for (int s = 0; s < kernel->size_count; s++) known |= !strcmp(name, names[s]);
    if (!known)
      cli_fail("kernel '%s' has no size '%s' (it has %s)%s", kernel->name, name,
               kernel->size_count ? cli_join(names, kernel->size_count) : "none",
               cli_suggestion(name, names, kernel->size_count));
  }
}

// A value that differs from that of -D is refused later, with the kernel's other checks.
static int64_t *read_sizes(const Options *options, const CkgenKernel *kernel) {
  int64_t *sizes = cli_allocate((size_t)kernel->size_count, sizeof *sizes);
  const char *missing = "";
  for (int s = 0; s < kernel->size_count; s++) {
    const CkgenSize *size = &kernel->sizes[s];
    const char *value = cli_assigned_value(options, size->name);
    sizes[s] = value ? cli_parse_size(size->name, value) : size->fixed;
    if (sizes[s] < 0) missing = cli_format("%s %s=NUMBER", missing, size->name);
  }
  if (*missing) cli_fail("kernel '%s' needs a value for each size: add%s", kernel->name, missing);
  return sizes;
}

static void count_bytes(Bench *bench, const CkgenSpec *spec, int number) {
  CkgenShape *shapes = cli_allocate((size_t)bench->kernel->parameter_count, sizeof *shapes);
  CkgenError error;
  if (!ckgen_shapes(spec, number, bench->sizes, shapes, &error)) cli_fail_with(&error);
  for (int p = 0; p < bench->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &bench->kernel->parameters[p];
    const double bytes = (double)cli_tensor_bytes(parameter, shapes[p].elements);
    bench->working_set += bytes;
    bench->bytes += parameter->direction == CKGEN_INOUT ? 2 * bytes : bytes;
  }
}

static double count_operations(const Bench *bench, const CkgenSpec *spec, int number) {
  double operations = 0;
  CkgenError error;
  if (!ckgen_count_operations(spec, number, bench->sizes, &operations, &error)) cli_fail_with(&error);
  return operations < 0 ? NAN : operations;
}

// The report ----------------------------------------------------------------------------------------------------------

static double limit_of(const Bench *bench) {
  return fmax(bench->bytes / bench->bandwidth, bench->operations / bench->peak);
}

static const char *bound_of(const Bench *bench) {
  return bench->operations / bench->peak > bench->bytes / bench->bandwidth ? "arithmetic" : "bandwidth";
}

static const char *format_seconds(double seconds) {
  static const char *const units[] = {"s", "ms", "us", "ns"};
  int unit = 0;
  for (; seconds < 1 && unit + 1 < COUNT_OF(units); unit++) seconds *= 1000;
  return cli_format("%.4g %s", seconds, units[unit]);
}

// A spec's names are ASCII words, so none needs escaping.
static void print_subject(const Bench *bench, bool as_json) {
  if (!as_json) {
    printf("%s on %s%s%s%s\n", bench->kernel->name, cli_backend_name(bench->backend),
           bench->threads > 1 ? cli_format(" with %d threads", bench->threads) : "",
           bench->kernel->size_count ? " at " : "", cli_describe_sizes(bench->kernel, bench->sizes));
    return;
  }
  printf("{\"kernel\": \"%s\", \"target\": \"%s\", \"threads\": %d, \"sizes\": {", bench->kernel->name,
         cli_backend_name(bench->backend), bench->threads);
  for (int s = 0; s < bench->kernel->size_count; s++)
    printf("%s\"%s\": %" PRId64, s ? ", " : "", bench->kernel->sizes[s].name, bench->sizes[s]);
  putchar('}');
}

static void print_text(const Bench *bench) {
  const Timing *timing = &bench->timing;
  printf("time        %s a call (median of %d rounds, from %s to %s)\n", format_seconds(timing->median), timing->rounds,
         format_seconds(timing->fastest), format_seconds(timing->slowest));
  printf("bandwidth   %.2f GB/s (%.0f bytes; a copy reaches %.2f GB/s)\n", bench->bytes / timing->median / GIGA,
         bench->bytes, bench->bandwidth / GIGA);
  if (isnan(bench->operations))
    puts("arithmetic  unknown (the number of operations depends on the data)");
  else
    printf("arithmetic  %.2f GFLOP/s (%.0f operations; %s multiply-adds reach %.2f GFLOP/s)\n",
           bench->operations / timing->median / GIGA, bench->operations, ckgen_dtype(bench->kernel->working_type)->name,
           bench->peak / GIGA);
  printf("share       %.0f%% of the limit (%s, set by %s)\n", 100 * limit_of(bench) / timing->median,
         format_seconds(limit_of(bench)), bound_of(bench));
}

static void print_field(const char *name, double value, int digits) {
  printf(", \"%s\": %s", name, isfinite(value) ? cli_format("%.*g", digits, value) : "null");
}

static void print_json(const Bench *bench) {
  const Timing *timing = &bench->timing;
  print_field("seconds", timing->median, MEASURED);
  print_field("fastest_seconds", timing->fastest, MEASURED);
  print_field("slowest_seconds", timing->slowest, MEASURED);
  print_field("rounds", timing->rounds, COUNTED);
  print_field("batch", (double)timing->batch, COUNTED);
  print_field("bytes", bench->bytes, COUNTED);
  print_field("operations", bench->operations, COUNTED);
  print_field("gb_per_second", bench->bytes / timing->median / GIGA, MEASURED);
  print_field("gflop_per_second", bench->operations / timing->median / GIGA, MEASURED);
  print_field("copy_gb_per_second", bench->bandwidth / GIGA, MEASURED);
  print_field("peak_gflop_per_second", bench->peak / GIGA, MEASURED);
  print_field("limit_seconds", limit_of(bench), MEASURED);
  print_field("share", limit_of(bench) / timing->median, MEASURED);
  printf(", \"bound\": \"%s\"}\n", bound_of(bench));
}

// Strategies ----------------------------------------------------------------------------------------------------------

static const double CLEAR_GAIN = 0.95; // of the chosen call's time

static void print_beside(const char *name, double seconds, double chosen) {
  printf("%-20s %10s %8.2f\n", name, format_seconds(seconds), seconds / chosen);
}

// The choice is printed rather than kept, since strategies differ in the last bits and a build must repeat.
static void tune(const Bench *bench, const CkgenSpec *spec, int number, const CkrtThreads *threads, bool as_json) {
  const Tuning tuning = cli_tune(spec, number, bench->backend, threads, bench->sizes);
  const char *winner = tuning.count ? tuning.strategies[tuning.winner] : "";
  print_subject(bench, as_json);
  if (as_json) {
    print_field("chosen_seconds", tuning.chosen, MEASURED);
    print_field("fixed_seconds", tuning.fixed, MEASURED);
    fputs(", \"strategies\": {", stdout);
    for (int at = 0; at < tuning.count; at++)
      printf("%s\"%s\": %.6g", at ? ", " : "", tuning.strategies[at], tuning.seconds[at]);
    printf("}, \"winner\": \"%s\"}\n", winner);
    return;
  }
  print_beside("as chosen", tuning.chosen, tuning.chosen);
  if (!isnan(tuning.fixed)) print_beside("sizes fixed by -D", tuning.fixed, tuning.chosen);
  for (int at = 0; at < tuning.count; at++) print_beside(tuning.strategies[at], tuning.seconds[at], tuning.chosen);
  if (tuning.count && tuning.seconds[tuning.winner] < CLEAR_GAIN * tuning.chosen)
    printf("To pin the fastest: --strategy %s\n", winner);
  else
    puts("No strategy is clearly faster than the choice.");
}

// The command ---------------------------------------------------------------------------------------------------------

static void count(const Bench *bench, const CkgenSpec *spec, int number, const Options *options) {
  const Loaded loaded = cli_load_kernel(spec, number, bench->backend, options->strategy);
  cli_show_progress("%s: emulating", bench->kernel->name);
  const Counts counts = cli_count_call(loaded.kernel, bench->backend.target, bench->sizes, bench->bytes);
  cli_clear_progress();
  ckrt_unload(loaded.module);
  print_subject(bench, options->json);
  cli_print_counts(bench->kernel, &counts, options->json);
}

static void measure(Bench *bench, const CkgenSpec *spec, int number, const CkrtThreads *threads,
                    const Options *options) {
  const Loaded loaded = cli_load_kernel(spec, number, bench->backend, options->strategy);
  bench->timing = *cli_time_kernels(spec, number, &loaded.kernel, 1, threads, bench->sizes, BUDGET_SECONDS);
  ckrt_unload(loaded.module);
  bench->operations = count_operations(bench, spec, number); // only now, as it is slow at sizes that no memory holds
  bench->bandwidth = cli_measure_bandwidth(bench->backend, threads, bench->working_set);
  bench->peak = fmin(bench->threads, ckrt_count_cpus()) * cli_measure_peak(bench->backend, bench->kernel->working_type);
  print_subject(bench, options->json);
  (options->json ? print_json : print_text)(bench);
}

Status command_bench(const Options *options, const Specs *specs) {
  const CkgenSpec *spec = specs->specs[0];
  const int number = cli_choose_kernel(specs);
  Bench bench = {.kernel = ckgen_kernel(spec, number), .backend = cli_choose_backend(options)};
  check_names(options, bench.kernel);
  bench.sizes = read_sizes(options, bench.kernel);
  count_bytes(&bench, spec, number);

  CkrtThreads threads = cli_start_threads(options, false);
  bench.threads = cli_is_device(bench.backend) ? 1 : threads.count;
  if (options->emulate)
    count(&bench, spec, number, options);
  else if (options->tune)
    tune(&bench, spec, number, &threads, options->json);
  else
    measure(&bench, spec, number, &threads, options);
  ckrt_stop_threads(&threads);
  return STATUS_DONE;
}
