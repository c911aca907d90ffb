// Keeps a kernel's last few prepared calls, so that one at the same shapes only has to run.
#include "runtime/python/extension.h"

// A call with more workspace takes far longer than preparing it does, and would hold on to the memory.
enum { MOST_KEPT_BYTES = 256 << 10 };

// From about a millisecond on, watching for Ctrl-C costs nothing to speak of.
static const double COST_OF_A_LONG_CALL = 1e7;

void drop_plan(Plan *plan) {
  if (!plan || --plan->users) return;
  ckrt_release(plan->call);
  free(plan);
}

// Keys ----------------------------------------------------------------------------------------------------------------

enum { WORDS_OF_AN_ARGUMENT = 2 + 2 * CKGEN_MAX_RANK };

static void write_key(Plan *plan, const CkgenKernel *kernel, const Argument *arguments, const int64_t *numbers,
                      int number_count, const CkrtThreads *threads) {
  int64_t *next = plan->key;
  *next++ = threads->count;
  *next++ = (intptr_t)threads->context;
  for (int at = 0; at < number_count; at++) *next++ = numbers[at];
  for (const Argument *argument = arguments; argument < arguments + kernel->parameter_count; argument++) {
    *next++ = argument->value ? argument->tensor.device_type : 0;
    if (!argument->value) continue;
    *next++ = argument->tensor.device_number;
    for (int at = 0; at < argument->tensor.rank; at++) {
      *next++ = argument->shape[at];
      *next++ = argument->strides[at];
    }
  }
  plan->length = (int)(next - plan->key);
}

static Plan *find_kept(const Caller *caller, const Plan *wanted) {
  for (int at = 0; at < KEPT_PLANS; at++) {
    Plan *plan = caller->plans[at];
    if (plan && plan->length == wanted->length &&
        !memcmp(plan->key, wanted->key, (size_t)wanted->length * sizeof *wanted->key))
      return plan;
  }
  return NULL;
}

// Preparing -----------------------------------------------------------------------------------------------------------

// Of the call that this thread is preparing.
static _Thread_local PyObject *preparing, *notice;

void announce_in_python(void) {
  if (notice) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred()) notice = PyObject_CallFunctionObjArgs(hooks.begin_compiling, preparing, NULL);
  PyGILState_Release(state);
}

// False if a signal's handler raised an exception meanwhile: Ctrl-C also ends the C compiler, which is then no error.
static bool end_notice(void) {
  PyObject *begun = notice;
  notice = NULL;
  if (begun) Py_XDECREF(PyObject_CallMethod(begun, "cancel", NULL));
  Py_XDECREF(begun);
  return !PyErr_Occurred() && PyErr_CheckSignals() == 0;
}

// What prepare_dlpack takes for one call.
typedef struct {
  const void **tensors;
  int64_t *sizes;
  CkgenShape *packed;
  const CkgenShape **packed_shapes;
  void **pointers;
  CkrtBuffer *buffers;
} Request;

static void fill_request(const Caller *caller, const Argument *arguments, const int64_t *numbers,
                         const Request *request) {
  const CkgenKernel *kernel = caller->kernel->description;
  for (int at = 0; at < kernel->size_count; at++) request->sizes[at] = caller->is_free[at] ? *numbers++ : -1;
  for (int at = 0; at < kernel->parameter_count; at++) {
    if (arguments[at].value) request->tensors[at] = &arguments[at].tensor;
    if (!kernel->parameters[at].packed) continue;
    request->packed_shapes[at] = &request->packed[at];
    for (int dimension = 0; dimension < kernel->parameters[at].rank; dimension++)
      request->packed[at].dimensions[dimension] = *numbers++;
  }
}

static bool prepare_request(const CkrtKernel *kernel, const Request *request, const CkrtThreads *threads, Plan *plan,
                            CkgenError *error) {
  const Operands operands = {request->tensors, request->sizes, request->packed_shapes};
  double cost = 0;
  if (!prepare_dlpack(kernel, operands, &(CkrtPlace){.threads = threads}, request->pointers, request->buffers,
                      &plan->call, error) ||
      (!kernel->backend && !ckgen_estimate_cost(kernel->spec, kernel->number, plan->call->numbers, &cost, error)))
    return false;
  plan->is_long = cost > COST_OF_A_LONG_CALL && plan->call->shares <= CKRT_MAX_THREADS;
  return true;
}

static bool prepare(const Caller *caller, const Argument *arguments, const int64_t *numbers, const CkrtThreads *threads,
                    Plan *plan, CkgenError *error) {
  const CkgenKernel *kernel = caller->kernel->description;
  const size_t count = (size_t)kernel->parameter_count;
  const Request request = {(const void **)calloc(count, sizeof(void *)),
                           calloc((size_t)kernel->size_count + 1, sizeof(int64_t)),
                           calloc(count, sizeof(CkgenShape)),
                           (const CkgenShape **)calloc(count, sizeof(CkgenShape *)),
                           (void **)calloc(count, sizeof(void *)),
                           calloc(count, sizeof(CkrtBuffer))};
  const bool has_memory = request.tensors && request.sizes && request.packed && request.packed_shapes &&
                          request.pointers && request.buffers;
  if (has_memory) fill_request(caller, arguments, numbers, &request);
  const bool done =
      has_memory ? prepare_request(caller->kernel, &request, threads, plan, error) : refuse(error, "out of memory");
  free((void *)request.tensors);
  free(request.sizes);
  free(request.packed);
  free((void *)request.packed_shapes);
  free((void *)request.pointers);
  free(request.buffers);
  return done;
}

static void keep(Caller *caller, Plan *plan) {
  if (plan->call->workspace && plan->call->bytes > MOST_KEPT_BYTES) return;
  drop_plan(caller->plans[caller->oldest]);
  caller->plans[caller->oldest] = plan;
  caller->oldest = (caller->oldest + 1) % KEPT_PLANS;
  plan->users++;
}

Plan *find_plan(Caller *caller, PyObject *kernel, const Argument *arguments, const int64_t *numbers,
                const CkrtThreads *threads) {
  const CkgenKernel *description = caller->kernel->description;
  const int number_count = caller->number_count;
  const int words = 2 + number_count + description->parameter_count * WORDS_OF_AN_ARGUMENT;
  Plan *plan = malloc(sizeof *plan + (size_t)words * sizeof *plan->key);
  if (!plan) return (Plan *)PyErr_NoMemory();
  *plan = (Plan){.users = 1};
  write_key(plan, description, arguments, numbers, number_count, threads);
  Plan *kept = find_kept(caller, plan);
  if (kept) {
    free(plan);
    kept->users++;
    return kept;
  }
  CkgenError error;
  preparing = kernel;
  PyThreadState *state = PyEval_SaveThread();
  const bool is_prepared = prepare(caller, arguments, numbers, threads, plan, &error);
  PyEval_RestoreThread(state);
  if (end_notice() && (is_prepared || raise_error(&error))) {
    keep(caller, plan);
    return plan;
  }
  drop_plan(plan);
  return NULL;
}
