// The plug-in that Python loads as `ckgen._extension`. It has its own copy of the runtime, and keeps to CPython's
// stable ABI. The package decides what a call means; this reads its arguments, makes its results and runs it.
#ifndef CKRT_PYTHON_EXTENSION_H
#define CKRT_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "runtime/dlpack.h"

// module.c ------------------------------------------------------------------------------------------------------------

// What the package gives to `connect`.
typedef struct {
  PyObject *error;           // the class
  PyObject *export_error;    // and that for an array that cannot be exported
  PyObject *begin_compiling; // (kernel) gives an object to `cancel` afterwards
  PyObject *may_interrupt;   // (is_repeatable)
} Hooks;

extern Hooks hooks;

// Each sets an exception, and gives false.
bool raise_error(const CkgenError *error);
__attribute__((format(printf, 1, 2))) bool raise_text(const char *pattern, ...);

bool read_integers(PyObject *sequence, int64_t *integers, int count);
PyObject *integers_as_tuple(const int64_t *integers, int count);

// specs.c -------------------------------------------------------------------------------------------------------------

extern PyMethodDef SPEC_FUNCTIONS[];

int take_spec(PyObject *capsule, void *spec); // a converter for PyArg_ParseTuple

// arguments.c ---------------------------------------------------------------------------------------------------------

enum { MOST_DIMENSIONS = 32 }; // before they are folded

// The fields of a Host of _hosts.py.
enum { HOST_KIND, HOST_EXPORT, HOST_MAKERS, HOST_ADAPT, HOST_COUNT_THREADS, HOST_SPREADS_SHAPES };

typedef struct {
  PyObject *value, *export; // both owned; the second keeps the memory valid
  Tensor tensor;            // its shape and strides are those below
  int64_t shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
  int64_t number; // the bytes of a scalar that was given as one
} Argument;

// Several dimensions that stand for one size.
typedef struct {
  int size, rank; // the second is 0 if there are none
  int origin;     // the parameter that first had them, or -1
  int64_t lengths[MOST_DIMENSIONS];
} Fold;

typedef enum { FIT_FAILED, FIT_NOT, FIT_WELL } Fit; // the first has set an exception

// Whether `argument->value` is of the host's kind and the parameter's type. If so, describes it.
Fit read_argument(PyObject *host, const CkgenParameter *parameter, Argument *argument);

// Gives it the parameter's rank. It does not fit if only a copy would have a layout that the kernel takes.
Fit fold_argument(const CkgenKernel *kernel, int at, Fold *fold, Argument *argument);

PyObject *unfold_shape(const CkgenParameter *parameter, const CkgenShape *shape, const Fold *fold);

// threads.c -----------------------------------------------------------------------------------------------------------

extern PyMethodDef THREAD_FUNCTIONS[];

bool find_threads(PyObject *host, CkrtThreads *threads);

// interrupts.c: runs a call on the main thread, without the GIL, so that SIGINT ends it. Says whether that did.
bool run_until_interrupted(CkrtCall *call, void *const *arguments, bool *done, CkgenError *error);

// plans.c -------------------------------------------------------------------------------------------------------------

typedef struct {
  int users; // the calls that are running, and the caller's list; counted under the GIL
  CkrtCall *call;
  bool is_long;
  int length;
  int64_t key[]; // all that it was prepared for
} Plan;

enum { KEPT_PLANS = 8 };

// A kernel for one target.
typedef struct {
  PyObject *spec;
  CkrtModule *module;
  const CkrtKernel *kernel;
  bool *is_free; // by size: a call gives it, or -1
  int number_count, result_count;
  bool updates;         // it has an inout
  int8_t *folded_ranks; // by parameter: of the last call that was folded, with what the package said of it
  int folded_size, folded_rank;
  Plan *plans[KEPT_PLANS];
  int oldest;
} Caller;

// `arguments` has one for each parameter, with no value for an output that is yet to be made. `numbers` are the free
// sizes, and then the shapes that were packed. NULL with an exception.
Plan *find_plan(Caller *caller, PyObject *kernel, const Argument *arguments, const int64_t *numbers,
                const CkrtThreads *threads);
void drop_plan(Plan *plan);
void announce_in_python(void); // that the call is compiling

// calls.c and survey.c
extern PyMethodDef CALL_FUNCTIONS[], SURVEY_FUNCTIONS[];

#endif
