// One call from Python: reads the values, finds their plan, makes the results, and runs it without the GIL.
#include "runtime/python/extension.h"

enum { LARGE_BYTES = 4 << 20 }; // from which NumPy asks for huge pages too

// Callers -------------------------------------------------------------------------------------------------------------

static const char CALLER[] = "ckgen.caller";

static void free_caller(Caller *caller) {
  for (int at = 0; at < KEPT_PLANS; at++) drop_plan(caller->plans[at]);
  // This may wait for another thread to finish compiling, which does not need the GIL meanwhile.
  ckrt_unload(caller->module);
  Py_XDECREF(caller->spec);
  free(caller->is_free);
  free(caller->folded_ranks);
  free(caller);
}

static void close_caller(PyObject *capsule) { free_caller(PyCapsule_GetPointer(capsule, CALLER)); }

static bool load_kernel(Caller *caller, const CkgenSpec *spec, const char *name, const CkrtOptions *options) {
  CkgenError error;
  PyThreadState *state = PyEval_SaveThread();
  bool loaded = ckrt_compile_spec(spec, options, &caller->module, &error);
  if (loaded) announce_compiling(caller->module, announce_in_python);
  loaded = loaded && ckrt_kernel(caller->module, name, &caller->kernel, &error);
  PyEval_RestoreThread(state);
  return loaded || raise_error(&error);
}

static bool count_values(Caller *caller, const char *is_free) {
  const CkgenKernel *kernel = caller->kernel->description;
  caller->is_free = calloc((size_t)kernel->size_count + 1, sizeof *caller->is_free);
  caller->folded_ranks = calloc((size_t)kernel->parameter_count, sizeof *caller->folded_ranks);
  if (!caller->is_free || !caller->folded_ranks) return PyErr_NoMemory();
  for (int at = 0; at < kernel->size_count; at++) caller->number_count += caller->is_free[at] = is_free[at];
  for (const CkgenParameter *parameter = kernel->parameters; parameter < kernel->parameters + kernel->parameter_count;
       parameter++) {
    caller->result_count += parameter->direction == CKGEN_OUT;
    caller->updates |= parameter->direction == CKGEN_INOUT;
    if (parameter->packed) caller->number_count += parameter->rank;
  }
  return true;
}

// (spec, name, a byte for each size that says whether a call gives it, target or None, emulates)
static PyObject *make_caller(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *owner;
  const CkgenSpec *spec;
  const char *name, *is_free;
  Py_ssize_t count;
  int emulates;
  CkrtOptions options = {0};
  if (!PyArg_ParseTuple(arguments, "Osy#zp", &owner, &name, &is_free, &count, &options.target, &emulates) ||
      !take_spec(owner, (void *)&spec))
    return NULL;
  options.emulate = emulates;
  Caller *caller = calloc(1, sizeof *caller);
  if (!caller) return PyErr_NoMemory();
  caller->spec = Py_NewRef(owner);
  PyObject *capsule = load_kernel(caller, spec, name, &options) && count_values(caller, is_free)
                          ? PyCapsule_New(caller, CALLER, close_caller)
                          : NULL;
  if (!capsule) free_caller(caller);
  return capsule;
}

// Arguments -----------------------------------------------------------------------------------------------------------

typedef struct {
  Caller *caller;
  const CkgenKernel *description;
  PyObject *kernel, *host;
  Argument *arguments; // by parameter, and then one for a device's workspace
  void **pointers;
  int64_t *numbers;
  Fold fold;
} Call;

// The host converts or copies a value, or says why it will not.
static bool adapt(const Call *call, int at) {
  Argument *argument = &call->arguments[at];
  PyObject *adapted =
      PyObject_CallFunction(PyTuple_GetItem(call->host, HOST_ADAPT), "OiO", call->kernel, at, argument->value);
  if (!adapted) return false;
  Py_DECREF(argument->value);
  argument->value = adapted;
  return true;
}

static bool refuse_argument(const Call *call, int at) {
  return raise_text("kernel '%s': '%s' must be aligned to its elements and have at most %d dimensions",
                    call->description->name, call->description->parameters[at].name, MOST_DIMENSIONS);
}

static bool take_argument(const Call *call, int at) {
  enum { MOST_ADAPTATIONS = 3 }; // a subclass may become an array, then a number, and be refused as that
  for (int round = 0;; round++) {
    const Fit fit = read_argument(call->host, &call->description->parameters[at], &call->arguments[at]);
    if (fit != FIT_NOT) return fit == FIT_WELL;
    if (round == MOST_ADAPTATIONS) return refuse_argument(call, at);
    if (!adapt(call, at)) return false;
  }
}

static bool take_values(const Call *call, PyObject *values, PyObject *results) {
  int inputs = 0, outputs = 0;
  for (int at = 0; at < call->description->parameter_count; at++) {
    const bool is_result = call->description->parameters[at].direction == CKGEN_OUT;
    if (is_result && results == Py_None) continue;
    PyObject *value = is_result ? PyTuple_GetItem(results, outputs++) : PyTuple_GetItem(values, inputs++);
    if (!value) return false;
    call->arguments[at].value = Py_NewRef(value);
    if (!take_argument(call, at)) return false;
  }
  if (!call->caller->number_count) return true;
  PyObject *numbers = PyTuple_GetSlice(values, inputs, PY_SSIZE_T_MAX);
  const bool done = numbers && read_integers(numbers, call->numbers, call->caller->number_count);
  Py_XDECREF(numbers);
  return done;
}

static int rank_at(const Call *call, int at) {
  return call->arguments[at].value ? call->arguments[at].tensor.rank : -1;
}

// The package has the rule.
static bool ask_for_fold(Call *call) {
  Caller *caller = call->caller;
  const int count = call->description->parameter_count;
  PyObject *ranks = PyTuple_New(count);
  for (int at = 0; ranks && at < count; at++)
    PyTuple_SetItem(ranks, at, PyLong_FromLong(rank_at(call, at))); // small integers take no memory
  PyObject *fold = PyObject_CallMethod(call->kernel, "_find_fold", "(N)", ranks);
  const bool done = fold && PyArg_ParseTuple(fold, "ii", &caller->folded_size, &caller->folded_rank);
  for (int at = 0; done && at < count; at++) caller->folded_ranks[at] = (int8_t)rank_at(call, at);
  Py_XDECREF(fold);
  return done;
}

static bool find_fold(Call *call) {
  const CkgenKernel *kernel = call->description;
  const Caller *caller = call->caller;
  bool is_plain = true, is_known = caller->folded_rank;
  for (int at = 0; at < kernel->parameter_count; at++) {
    const int rank = rank_at(call, at);
    is_plain &= rank < 0 || rank == (kernel->parameters[at].packed ? 1 : kernel->parameters[at].rank);
    is_known &= rank == caller->folded_ranks[at];
  }
  if (is_plain) return true;
  if (!is_known && !ask_for_fold(call)) return false;
  call->fold.size = caller->folded_size;
  call->fold.rank = caller->folded_rank;
  return true;
}

static bool fold_values(Call *call) {
  if (!find_fold(call)) return false;
  for (int at = 0; at < call->description->parameter_count; at++) {
    Argument *argument = &call->arguments[at];
    Fit fit = argument->value ? fold_argument(call->description, at, &call->fold, argument) : FIT_WELL;
    if (fit == FIT_NOT)
      fit = adapt(call, at) && take_argument(call, at) ? fold_argument(call->description, at, &call->fold, argument)
                                                       : FIT_FAILED;
    if (fit != FIT_WELL) return fit == FIT_NOT && refuse_argument(call, at);
  }
  return true;
}

// Results -------------------------------------------------------------------------------------------------------------

static bool make_array(const Call *call, const CkgenParameter *parameter, PyObject *shape, Argument *argument) {
  PyObject *maker = PyTuple_GetItem(PyTuple_GetItem(call->host, HOST_MAKERS), parameter->dtype);
  if (shape && maker)
    argument->value = parameter->rank && PyTuple_GetItem(call->host, HOST_SPREADS_SHAPES) == Py_True
                          ? PyObject_Call(maker, shape, NULL)
                          : PyObject_CallFunctionObjArgs(maker, shape, NULL);
  Py_XDECREF(shape);
  const Fit fit = argument->value ? read_argument(call->host, parameter, argument) : FIT_FAILED;
  return fit == FIT_WELL ||
         (fit == FIT_NOT &&
          raise_text("kernel '%s': the array that was made for '%s' is read-only, of another type, or "
                     "has more than %d dimensions",
                     call->description->name, parameter->name, MOST_DIMENSIONS));
}

static bool make_results(const Call *call, const CkrtCall *prepared) {
  const int count = call->description->parameter_count;
  for (int at = 0; at < count; at++) {
    const CkgenParameter *parameter = &call->description->parameters[at];
    Argument *argument = &call->arguments[at];
    if (!argument->value) {
      if (!make_array(call, parameter, unfold_shape(parameter, &prepared->shapes[at], &call->fold), argument))
        return false;
      if (!prepared->kernel->backend && prepared->layout.views[at].reach >= LARGE_BYTES)
        ckrt_advise_fresh(argument->tensor.data, prepared->layout.views[at].reach);
    }
    call->pointers[at] = argument->tensor.data;
  }
  // The host's allocator knows of its streams, and of a graph that is being captured.
  static const CkgenParameter workspace = {.name = "workspace", .direction = CKGEN_OUT, .dtype = CKGEN_U8, .rank = 1};
  return !prepared->on_device || !prepared->bytes ||
         make_array(call, &workspace, integers_as_tuple(&prepared->bytes, 1), &call->arguments[count]);
}

static PyObject *gather_results(const Call *call) {
  const int count = call->caller->result_count;
  PyObject *results = count > 1 ? PyTuple_New(count) : Py_NewRef(Py_None);
  for (int at = 0, next = 0; results && next < count; at++) {
    if (call->description->parameters[at].direction != CKGEN_OUT) continue;
    PyObject *result = Py_NewRef(call->arguments[at].value);
    if (count > 1) {
      PyTuple_SetItem(results, next++, result);
      continue;
    }
    Py_DECREF(results);
    return result;
  }
  return results;
}

// Running -------------------------------------------------------------------------------------------------------------

// If the program's handler of SIGINT raises nothing, the call starts again.
static bool run_plan(const Call *call, const Plan *plan, bool is_repeatable, void *stream) {
  PyObject *answer = plan->is_long ? PyObject_CallFunction(hooks.may_interrupt, "i", is_repeatable) : NULL;
  if (plan->is_long && !answer) return false;
  const bool is_watched = answer == Py_True;
  Py_XDECREF(answer);
  const Argument *workspace = &call->arguments[call->description->parameter_count];
  const Means means = {.stream = stream, .workspace = workspace->value ? workspace->tensor.data : NULL};
  for (;;) {
    CkgenError error;
    bool done, is_interrupted = false;
    PyThreadState *state = PyEval_SaveThread();
    if (is_watched)
      is_interrupted = run_until_interrupted(plan->call, call->pointers, &done, &error);
    else
      done = run_with(plan->call, call->pointers, means, &error);
    PyEval_RestoreThread(state);
    if (!is_interrupted) return done || raise_error(&error);
    PyErr_SetInterrupt();
    if (PyErr_CheckSignals() != 0) return false;
  }
}

static PyObject *make_call(Call *call, PyObject *values, PyObject *results, void *stream) {
  CkrtThreads threads = {0};
  if (!take_values(call, values, results) || !fold_values(call) ||
      (!call->caller->kernel->backend && !find_threads(call->host, &threads)))
    return NULL;
  Plan *plan = find_plan(call->caller, call->kernel, call->arguments, call->numbers, &threads);
  const bool done = plan && make_results(call, plan->call) &&
                    run_plan(call, plan, !call->caller->updates && results == Py_None, stream);
  drop_plan(plan);
  return done ? gather_results(call) : NULL;
}

// (caller, kernel, host, values, results or None, stream). The values are a tuple, as an operator takes them.
static PyObject *run(PyObject *module, PyObject *const *given, Py_ssize_t given_count) {
  (void)module;
  if (given_count != 6) return PyErr_Format(PyExc_TypeError, "run takes 6 arguments");
  Caller *caller = PyCapsule_GetPointer(given[0], CALLER);
  void *stream = PyLong_AsVoidPtr(given[5]);
  if (!caller || PyErr_Occurred()) return NULL;
  Call call = {caller, caller->kernel->description, given[1], given[2], .fold.origin = -1};
  const size_t count = (size_t)call.description->parameter_count + 1;
  call.arguments = malloc(count * (sizeof(Argument) + sizeof(void *)) + (size_t)caller->number_count * sizeof(int64_t));
  if (!call.arguments) return PyErr_NoMemory();
  call.numbers = (int64_t *)(call.arguments + count);
  call.pointers = (void **)(call.numbers + caller->number_count);
  for (size_t at = 0; at < count; at++) call.arguments[at].value = call.arguments[at].export = NULL;
  PyObject *results = make_call(&call, given[3], given[4], stream);
  for (size_t at = 0; at < count; at++) {
    Py_XDECREF(call.arguments[at].export);
    Py_XDECREF(call.arguments[at].value);
  }
  free(call.arguments);
  return results;
}

PyMethodDef CALL_FUNCTIONS[] = {{"make_caller", make_caller, METH_VARARGS, NULL},
                                {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
                                {0}};
