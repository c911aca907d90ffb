// `ckgen check SPEC...`: compares each kernel's compiled code with the interpreter, and prints the worst errors.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/counts.h"
#include "runtime/cli/differences.h"
#include "runtime/cli/engine.h"
#include "runtime/cli/explore.h"

static const char DIFFERENCES[] = "differences";

typedef struct {
  Backend backend;
  Loaded loaded;
  Row *rows;           // by parameter
  const char *refusal; // the first call that failed, or NULL
} Contender;

typedef struct {
  const Options *options;
  CkrtThreads threads;
  Backend targets[2 * CKGEN_TARGET_COUNT];
  int target_count;
  uint32_t holders; // the targets that hold some kernel, or that -t does not name
  int kernel_width, target_width, output_width;
  int rows, failed_rows;
} Check;

// Comparing -----------------------------------------------------------------------------------------------------------

static bool is_exact(const CkgenKernel *kernel, Backend backend) {
  return kernel->strict && (!cli_is_device(backend) || !kernel->calls_library);
}

static void compare_call(const Check *check, Trial *trial, Contender *contender) {
  if (contender->refusal) return; // or a compiler that fails would be run again for each call
  void *const *arguments = cli_fresh_arguments(trial);
  CkgenError error;
  if (!cli_call(contender->loaded.kernel, trial->sizes, arguments, &check->threads, !contender->backend.emulates,
                &error)) {
    contender->refusal = cli_format("%s%s", cli_describe_call(trial), error.message);
    return;
  }
  for (int p = 0; p < trial->kernel->parameter_count; p++)
    if (trial->kernel->parameters[p].direction != CKGEN_IN)
      cli_compare_output(trial, p, arguments[p], is_exact(trial->kernel, contender->backend), &contender->rows[p]);
}

// Gives the number of calls.
static int compare_calls(const Check *check, Explorer *explorer, Contender *contenders, int count) {
  const SizeTuples sizes = explorer->sizes;
  for (int call = 0;; call++) {
    if (call < sizes.count)
      cli_show_progress("%s: call %d of %d", ckgen_kernel(explorer->spec, explorer->number)->name, call + 1,
                        sizes.count);
    Trial *trial = call < sizes.count
                       ? cli_begin_trial(explorer->spec, explorer->number, sizes.tuples[call], call, NULL)
                       : cli_explore(explorer);
    if (!trial) return call;
    cli_note_trial(explorer, trial);
    if (check->options->emulate) cli_reorder_emulator(call % 2);
    for (int t = 0; t < count; t++) compare_call(check, trial, &contenders[t]);
    cli_end_trial(trial);
  }
}

// The table -----------------------------------------------------------------------------------------------------------

static void print_columns(const Check *check, const char *const columns[7]) {
  printf("%-*s  %-*s  %-*s  %5s  %11s  %9s  %s\n", check->kernel_width, columns[0], check->target_width, columns[1],
         check->output_width, columns[2], columns[3], columns[4], columns[5], columns[6]);
}

// `target` is NULL for finite differences.
static void print_rows(Check *check, const CkgenKernel *kernel, const Backend *target, const Contender *contender,
                       int calls) {
  if (!check->rows)
    print_columns(check, (const char *[]){"kernel", "target", "output", "calls", "worst error", "tolerance", "result"});
  for (int p = 0; p < kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &kernel->parameters[p];
    if (parameter->direction == CKGEN_IN) continue;
    const Row *row = &contender->rows[p];
    const char *fault = contender->refusal ? contender->refusal : cli_find_fault(row);
    const char *verdict = row->excused ? cli_format("ok (%" PRId64 " ill-conditioned)", row->excused) : "ok";
    double tolerance = target ? cli_tolerance(parameter->dtype, is_exact(kernel, *target)) : CLI_SLOPE_TOLERANCE;
    for (int f = 0; target && kernel->records[p] && f < kernel->records[p]->field_count; f++)
      tolerance = fmax(tolerance, cli_tolerance(kernel->records[p]->fields[f].dtype, is_exact(kernel, *target)));
    print_columns(
        check, (const char *[]){kernel->name, target ? cli_backend_name(*target) : DIFFERENCES, parameter->name,
                                cli_format("%d", calls), cli_format(row->worst > 0 ? "%.1e" : "%g", row->worst),
                                tolerance > 0 ? cli_format("%.0e", tolerance) : "exact", fault ? "FAILED" : verdict});
    if (fault) printf("  %s\n", fault);
    check->rows++;
    check->failed_rows += fault != NULL;
  }
}

static void check_kernel(Check *check, const CkgenSpec *spec, int number) {
  const CkgenKernel *kernel = ckgen_kernel(spec, number);
  const SizeTuples sizes = cli_choose_sizes(check->options, spec, number);
  Contender *contenders = cli_allocate((size_t)check->target_count, sizeof *contenders);
  int target_count = 0;
  for (int t = 0; t < check->target_count; t++) {
    const Backend backend = check->targets[t];
    if (kernel->obstacles[backend.target] && check->holders >> backend.target & 1)
      fprintf(stderr, "ckgen: note: kernel '%s' is left out for %s, as %s\n", kernel->name,
              ckgen_target_name(backend.target), kernel->obstacles[backend.target]);
    else
      contenders[target_count++] =
          (Contender){backend, cli_load_kernel(spec, number, backend, check->options->strategy),
                      cli_allocate((size_t)kernel->parameter_count, sizeof(Row)), NULL};
  }
  Explorer explorer = {.spec = spec, .number = number, .sizes = sizes};
  const int calls = target_count ? compare_calls(check, &explorer, contenders, target_count) : 0;
  cli_clear_progress();
  if (kernel->gradient) {
    const Contender slopes = {.rows = cli_allocate((size_t)kernel->parameter_count, sizeof(Row))};
    print_rows(check, kernel, NULL, &slopes, cli_compare_slopes(spec, number, sizes, slopes.rows));
  }
  for (int t = 0; t < target_count; t++) {
    print_rows(check, kernel, &contenders[t].backend, &contenders[t], calls);
    ckrt_unload(contenders[t].loaded.module);
  }
  if (sizes.refused)
    printf("  %d awkward size%s refused, the first because %s\n", sizes.refused, sizes.refused == 1 ? " was" : "s were",
           sizes.refusal);
  const char *unexplored = cli_describe_unexplored(&explorer);
  if (unexplored) printf("  %s\n", unexplored);
  fflush(stdout);
}

// What to check -------------------------------------------------------------------------------------------------------

typedef struct {
  const CkgenSpec *spec;
  int number;
} Subject;

static Subject *list_subjects(const Specs *specs, int *count) {
  size_t most = 0;
  for (int s = 0; s < specs->count; s++) most += (size_t)ckgen_kernel_count(specs->specs[s]);
  Subject *subjects = cli_allocate(most, sizeof *subjects);
  for (int s = 0; s < specs->count; s++)
    for (int k = 0; k < ckgen_kernel_count(specs->specs[s]); k++)
      if (specs->options[s].kernel == CKGEN_ALL_KERNELS || specs->options[s].kernel == k)
        subjects[(*count)++] = (Subject){specs->specs[s], k};
  if (!*count) cli_fail("there is no kernel in %s", cli_join(specs->paths, specs->count));
  return subjects;
}

static void check_size_name(const Subject *subjects, int count, const char *name) {
  const char *hint = "";
  for (int s = 0; s < count; s++) {
    const CkgenKernel *kernel = ckgen_kernel(subjects[s].spec, subjects[s].number);
    for (int n = 0; n < kernel->size_count; n++) {
      if (!strcmp(name, kernel->sizes[n].name)) return;
      if (!*hint) hint = cli_suggestion(name, &kernel->sizes[n].name, 1);
    }
  }
  cli_fail("no kernel being checked has a size '%s'%s", name, hint);
}

static void widen(int *width, const char *text) {
  if ((int)strlen(text) > *width) *width = (int)strlen(text);
}

// A target that -t names is never skipped: loading it fails, and says why.
static void choose_targets(Check *check) {
  const Options *options = check->options;
  const bool names_some = options->targets || options->jit_targets || options->reference;
  for (CkgenTarget t = 0; t < CKGEN_TARGET_COUNT; t++) {
    if (!CKGEN_IS_CPU(t)) continue;
    if (names_some ? (options->targets >> t) & 1 : ckrt_cpu_runs(t))
      check->targets[check->target_count++] = (Backend){.target = t};
    else if (!names_some)
      printf("%s is skipped: this CPU cannot run it\n", ckgen_target_name(t));
  }
  CkgenError absence;
  if (!names_some && ckrt_has_jit(&absence))
    check->targets[check->target_count++] = (Backend){.target = ckrt_best_target(), .jit = true};
  else if (!names_some)
    printf("jit is skipped: %s\n", absence.message);
  for (CkgenTarget t = 0; t < CKGEN_TARGET_COUNT; t++)
    if ((options->jit_targets >> t) & 1)
      check->targets[check->target_count++] = cli_available_backend((Backend){.target = t, .jit = true});
  for (CkgenTarget t = 0; t < CKGEN_TARGET_COUNT; t++) {
    if (CKGEN_IS_CPU(t)) continue;
    if (names_some ? options->targets >> t & 1 : ckrt_has_device(t, options->emulate, &absence))
      check->targets[check->target_count++] = (Backend){.target = t, .emulates = options->emulate};
    else if (!names_some)
      printf("%s is skipped: %s\n", ckgen_target_name(t), absence.message);
  }
  for (int t = 0; t < check->target_count; t++) widen(&check->target_width, cli_backend_name(check->targets[t]));
}

Status command_check(const Options *options, const Specs *specs) {
  int count = 0;
  const Subject *subjects = list_subjects(specs, &count);
  for (int a = 0; a < options->assignment_count; a++) check_size_name(subjects, count, options->assignments[a].name);
  Check check = {.options = options,
                 .kernel_width = sizeof "kernel" - 1,
                 .target_width = sizeof "target" - 1,
                 .output_width = sizeof "output" - 1};
  bool has_gradient = false;
  for (int s = 0; s < count; s++) {
    const CkgenKernel *kernel = ckgen_kernel(subjects[s].spec, subjects[s].number);
    for (int t = 0; t < CKGEN_TARGET_COUNT; t++)
      check.holders |= (uint32_t)(!options->targets || !kernel->obstacles[t]) << t;
    widen(&check.kernel_width, kernel->name);
    has_gradient |= kernel->gradient;
    if (kernel->gradient) widen(&check.target_width, DIFFERENCES);
    for (int p = 0; p < kernel->parameter_count; p++)
      if (kernel->parameters[p].direction != CKGEN_IN) widen(&check.output_width, kernel->parameters[p].name);
  }
  choose_targets(&check);
  if (options->reference && !check.target_count && !has_gradient)
    cli_fail_usage("target 'ref' alone checks only the slopes of gradients, and there is no gradient to check");
  check.threads = cli_start_threads(options, true);
  for (int s = 0; s < count; s++) check_kernel(&check, subjects[s].spec, subjects[s].number);
  ckrt_stop_threads(&check.threads);
  if (check.failed_rows) cli_fail("%d of %d comparisons with the interpreter failed", check.failed_rows, check.rows);
  return STATUS_DONE;
}
