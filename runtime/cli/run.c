// `ckgen run SPEC NAME=VALUE... -o DIR`: runs one kernel on .npy files and numbers, and writes its results.
//
// Names, ranks, sizes and shapes are all checked from the files' headers, before any data is read or code is built.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/engine.h"
#include "runtime/cli/npy.h"
#include "runtime/cli/values.h"

typedef struct {
  const Options *options;
  const CkgenSpec *spec;
  int number;
  const CkgenKernel *kernel;
  int64_t *sizes;
  const char **size_sources; // where each size's value came from, or NULL while it has none
  Npy **files;               // by parameter; NULL for an `out`, and for one given as a number
  CkgenShape *shapes;
  void **arguments;
} Run;

// "f32[N, D]"
static const char *describe_type(const CkgenParameter *parameter) {
  const char *name = ckgen_dtype(parameter->dtype)->name;
  return parameter->rank ? cli_format("%s[%s]", name, cli_join(parameter->dimensions, parameter->rank)) : name;
}

static void check_name(const CkgenKernel *kernel, const char *name) {
  const char **names = cli_allocate((size_t)kernel->parameter_count + (size_t)kernel->size_count, sizeof *names);
  int count = 0;
  for (int p = 0; p < kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &kernel->parameters[p];
    if (parameter->direction != CKGEN_OUT)
      names[count++] = parameter->name;
    else if (!strcmp(name, parameter->name))
      cli_fail("'%s' is an output of kernel '%s' and takes no value; it is written to the folder of -o", name,
               kernel->name);
  }
  for (int s = 0; s < kernel->size_count; s++) names[count++] = kernel->sizes[s].name;
  for (int n = 0; n < count; n++)
    if (!strcmp(name, names[n])) return;
  cli_fail("kernel '%s' has no input or size '%s' (it takes %s)%s", kernel->name, name,
           count ? cli_join(names, count) : "none", cli_suggestion(name, names, count));
}

static void check_names(const Run *run) {
  const CkgenKernel *kernel = run->kernel;
  for (int a = 0; a < run->options->assignment_count; a++) check_name(kernel, run->options->assignments[a].name);
  const char **missing = cli_allocate((size_t)kernel->parameter_count, sizeof *missing);
  int count = 0;
  for (int p = 0; p < kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &kernel->parameters[p];
    if (parameter->direction != CKGEN_OUT && !cli_assigned_value(run->options, parameter->name))
      missing[count++] = cli_format("'%s' (%s)", parameter->name, describe_type(parameter));
  }
  if (count) cli_fail("kernel '%s' needs a value for %s", kernel->name, cli_join(missing, count));
}

// Sizes and shapes ----------------------------------------------------------------------------------------------------

static void learn_size(const Run *run, int size, int64_t value, const char *source) {
  if (!run->size_sources[size]) {
    run->sizes[size] = value;
    run->size_sources[size] = source;
  } else if (run->sizes[size] != value) {
    cli_fail("size '%s' is %" PRId64 " from %s, but %" PRId64 " from %s", run->kernel->sizes[size].name,
             run->sizes[size], run->size_sources[size], value, source);
  }
}

static void open_argument(const Run *run, int p) {
  const CkgenParameter *parameter = &run->kernel->parameters[p];
  const char *value = cli_assigned_value(run->options, parameter->name);
  if (cli_is_number(value)) {
    if (parameter->rank)
      cli_fail("'%s' is %s and takes a .npy file, not the number %s", parameter->name, describe_type(parameter), value);
    return;
  }
  if (!parameter->rank && access(value, F_OK))
    cli_fail("'%s' is a scalar, but '%s' is neither a number nor a file", parameter->name, value);
  const Npy *npy = run->files[p] = npy_open(value);
  if (npy->rank != parameter->rank)
    cli_fail("'%s' is %s, of rank %d, but '%s' has shape %s, of rank %d", parameter->name, describe_type(parameter),
             parameter->rank, value, cli_format_list(npy->dimensions, npy->rank), npy->rank);
  for (int d = 0; d < parameter->rank; d++)
    if (parameter->bare_sizes[d] >= 0)
      learn_size(run, parameter->bare_sizes[d], npy->dimensions[d],
                 cli_format("axis %d of '%s' (%s)", d, parameter->name, value));
}

// Those that stand bare in no shape.
static void solve_sizes(const Run *run) {
  const CkgenShape **given = cli_allocate((size_t)run->kernel->parameter_count, sizeof(CkgenShape *));
  for (int p = 0; p < run->kernel->parameter_count; p++) {
    if (!run->files[p]) continue;
    memcpy(run->shapes[p].dimensions, run->files[p]->dimensions, (size_t)run->files[p]->rank * sizeof(int64_t));
    given[p] = &run->shapes[p];
  }
  for (int s = 0; s < run->kernel->size_count; s++)
    if (!run->size_sources[s]) run->sizes[s] = -1;
  CkgenError error;
  if (!ckgen_solve_sizes(run->spec, run->number, given, run->sizes, &error)) cli_fail_with(&error);
}

static void find_sizes(const Run *run) {
  const CkgenKernel *kernel = run->kernel;
  for (int s = 0; s < kernel->size_count; s++) {
    const CkgenSize *size = &kernel->sizes[s];
    const char *value = cli_assigned_value(run->options, size->name);
    if (size->fixed >= 0) learn_size(run, s, size->fixed, cli_format("-D %s=%" PRId64, size->name, size->fixed));
    if (value)
      learn_size(run, s, cli_parse_size(size->name, value), cli_format("the argument %s=%s", size->name, value));
  }
  for (int p = 0; p < kernel->parameter_count; p++)
    if (kernel->parameters[p].direction != CKGEN_OUT) open_argument(run, p);
  solve_sizes(run);
  for (int s = 0; s < kernel->size_count; s++)
    if (run->sizes[s] < 0)
      cli_fail("the shapes of the inputs do not give size '%s'; give it as %s=NUMBER", kernel->sizes[s].name,
               kernel->sizes[s].name);
}

static void find_shapes(const Run *run) {
  CkgenError error;
  if (!ckgen_shapes(run->spec, run->number, run->sizes, run->shapes, &error)) cli_fail_with(&error);
  for (int p = 0; p < run->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &run->kernel->parameters[p];
    const Npy *npy = run->files[p];
    const int64_t *wanted = run->shapes[p].dimensions;
    if (npy && memcmp(npy->dimensions, wanted, (size_t)parameter->rank * sizeof *wanted) != 0)
      cli_fail("'%s' is %s, which is %s at these sizes, but '%s' has shape %s", parameter->name,
               describe_type(parameter), cli_format_list(wanted, parameter->rank), npy->path,
               cli_format_list(npy->dimensions, npy->rank));
  }
}

// The call ------------------------------------------------------------------------------------------------------------

static void read_arguments(const Run *run) {
  for (int p = 0; p < run->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &run->kernel->parameters[p];
    if (run->files[p]) {
      run->arguments[p] = npy_read(run->files[p], parameter);
      continue;
    }
    run->arguments[p] = cli_allocate_tensor(parameter, run->shapes[p].elements);
    if (parameter->direction != CKGEN_OUT)
      cli_parse_scalar(parameter, cli_assigned_value(run->options, parameter->name), run->arguments[p]);
  }
}

static bool call_compiled(const Run *run, CkgenError *error) {
  const Loaded loaded =
      cli_load_kernel(run->spec, run->number, cli_choose_backend(run->options), run->options->strategy);
  CkrtThreads threads = cli_start_threads(run->options, true);
  cli_show_progress("%s: compiling and running", run->kernel->name);
  const bool done = cli_call(loaded.kernel, run->sizes, run->arguments, &threads, false, error);
  cli_clear_progress();
  ckrt_stop_threads(&threads);
  ckrt_unload(loaded.module);
  return done;
}

// Before the call, which may be long.
static void check_outputs(const Run *run) {
  for (int p = 0; p < run->kernel->parameter_count; p++) {
    const Output output = npy_output(run->options->folder, &run->kernel->parameters[p]);
    if (run->kernel->parameters[p].direction != CKGEN_IN) cli_replaces_own_file(run->options, &output);
  }
}

static void write_results(const Run *run) {
  Output *outputs = cli_allocate((size_t)run->kernel->parameter_count, sizeof *outputs);
  int count = 0;
  for (int p = 0; p < run->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &run->kernel->parameters[p];
    if (parameter->direction == CKGEN_IN) continue;
    outputs[count] = npy_output(run->options->folder, parameter);
    npy_fill(&outputs[count++], parameter, &run->shapes[p], &run->arguments[p]);
  }
  cli_write_outputs(run->options, outputs, count);
}

Status command_run(const Options *options, const Specs *specs) {
  Run run = {.options = options, .spec = specs->specs[0], .number = cli_choose_kernel(specs)};
  run.kernel = ckgen_kernel(run.spec, run.number);
  const size_t size_count = (size_t)run.kernel->size_count, parameter_count = (size_t)run.kernel->parameter_count;
  run.sizes = cli_allocate(size_count, sizeof *run.sizes);
  run.size_sources = cli_allocate(size_count, sizeof *run.size_sources);
  run.files = cli_allocate(parameter_count, sizeof(Npy *));
  run.shapes = cli_allocate(parameter_count, sizeof *run.shapes);
  run.arguments = cli_allocate(parameter_count, sizeof *run.arguments);

  check_names(&run);
  find_sizes(&run);
  find_shapes(&run);
  check_outputs(&run);
  read_arguments(&run);
  CkgenError error;
  const bool done = options->reference ? ckgen_interpret(run.spec, run.number, run.sizes, run.arguments, &error)
                                       : call_compiled(&run, &error);
  if (!done) cli_fail_with(&error);
  write_results(&run);
  for (size_t p = 0; p < parameter_count; p++) free(run.arguments[p]);
  return STATUS_DONE;
}
