// Describes a number, a NumPy array or an export of DLPack as the runtime takes it, and folds its leading dimensions.
#include "runtime/python/extension.h"

#include <math.h>

// Numbers -------------------------------------------------------------------------------------------------------------

static bool store_number(CkgenDtype dtype, PyObject *value, void *place) {
  const CkgenDtypeInfo *type = ckgen_dtype(dtype);
  if (type->real) {
    const double real = PyFloat_AsDouble(value);
    const bool overflows = real == -1 && PyErr_Occurred();
    if (overflows) PyErr_Clear();
    ckgen_store_real(dtype, place, 0, real);
    return !overflows && (!isfinite(real) || isfinite(ckgen_load_real(dtype, place, 0)));
  }
  if (!PyLong_Check(value)) return false;
  int overflows;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflows);
  ckgen_store_integer(dtype, place, 0, integer);
  return !overflows && integer >= type->lowest && integer <= type->highest;
}

static Fit read_number(const CkgenParameter *parameter, Argument *argument) {
  argument->tensor = (Tensor){.data = &argument->number,
                              .device_type = DEVICE_CPU,
                              .type_code = (uint8_t)code_of(parameter->dtype),
                              .bits = (uint8_t)(8 * ckgen_dtype(parameter->dtype)->bytes),
                              .lanes = 1};
  return store_number(parameter->dtype, argument->value, &argument->number) ? FIT_WELL : FIT_NOT;
}

// Arrays --------------------------------------------------------------------------------------------------------------

// NumPy's `__array_struct__`. Its export through DLPack refuses an array that is read-only, as mapped weights are.
typedef struct {
  int two, rank;
  char kind;
  int item_bytes, flags;
  const Py_intptr_t *shape, *strides;
  void *data;
} Interface;

enum { IS_ALIGNED = 0x100, IS_NATIVE = 0x200, IS_WRITABLE = 0x400 };

static Fit read_interface(const CkgenParameter *parameter, Argument *argument) {
  static PyObject *name;
  if (!name && !(name = PyUnicode_InternFromString("__array_struct__"))) return FIT_FAILED;
  argument->export = PyObject_GetAttr(argument->value, name);
  const Interface *array = argument->export ? PyCapsule_GetPointer(argument->export, NULL) : NULL;
  if (!array) return FIT_FAILED;
  const int flags = IS_ALIGNED | IS_NATIVE | (parameter->direction == CKGEN_IN ? 0 : IS_WRITABLE);
  const int code = array->kind == 'f'   ? CODE_FLOAT
                   : array->kind == 'i' ? CODE_INT
                   : array->kind == 'u' ? CODE_UNSIGNED
                   : array->kind == 'b' ? CODE_BOOL
                                        : -1;
  if ((array->flags & flags) != flags || code < 0 || array->rank > MOST_DIMENSIONS) return FIT_NOT;
  argument->tensor =
      (Tensor){array->data, DEVICE_CPU, 0, array->rank, (uint8_t)code, (uint8_t)(8 * array->item_bytes), .lanes = 1};
  for (int at = 0; at < array->rank; at++) {
    argument->shape[at] = array->shape[at];
    argument->strides[at] = array->strides[at] / array->item_bytes;
  }
  return FIT_WELL;
}

// DLPack's table of functions, where a library has one. It spares a capsule for each array.
typedef struct {
  uint32_t major, minor;
  void *previous, *others[3];
  int (*describe)(PyObject *array, Tensor *tensor);
} Exchange;

static Fit export_tensor(PyObject *export, const CkgenParameter *parameter, Argument *argument, Tensor *tensor) {
  static const char versioned[] = "dltensor_versioned";
  if (PyCapsule_CheckExact(export)) {
    const Exchange *exchange = PyCapsule_GetPointer(export, "dlpack_exchange_api");
    if (exchange && (exchange->major != MAJOR_VERSION || !exchange->describe)) return FIT_NOT;
    return exchange && exchange->describe(argument->value, tensor) == 0 ? FIT_WELL : FIT_FAILED;
  }
  if (!(argument->export = PyObject_CallFunctionObjArgs(export, argument->value, NULL))) return FIT_FAILED;
  const Managed *managed =
      PyCapsule_IsValid(argument->export, versioned) ? PyCapsule_GetPointer(argument->export, versioned) : NULL;
  if (managed &&
      (managed->major != MAJOR_VERSION || (managed->flags & FLAG_READ_ONLY && parameter->direction != CKGEN_IN)))
    return FIT_NOT;
  const Tensor *held = managed ? &managed->tensor : PyCapsule_GetPointer(argument->export, "dltensor");
  if (held) *tensor = *held;
  return held ? FIT_WELL : FIT_FAILED;
}

// The package may then try another way, which it must not do after any other error.
static void blame_export(const CkgenParameter *parameter) {
  if (!PyErr_ExceptionMatches(PyExc_RuntimeError) && !PyErr_ExceptionMatches(PyExc_BufferError)) return;
  PyObject *type, *cause, *trace;
  PyErr_Fetch(&type, &cause, &trace);
  PyErr_Format(hooks.export_error, "'%s' cannot be exported: %S", parameter->name, cause ? cause : type);
  Py_XDECREF(type);
  Py_XDECREF(cause);
  Py_XDECREF(trace);
}

static Fit read_export(PyObject *export, const CkgenParameter *parameter, Argument *argument) {
  Tensor *tensor = &argument->tensor;
  const Fit fit = export_tensor(export, parameter, argument, tensor);
  if (fit == FIT_FAILED) blame_export(parameter);
  if (fit != FIT_WELL) return fit;
  if (tensor->rank > MOST_DIMENSIONS) return FIT_NOT;
  if (tensor->data) tensor->data = (char *)tensor->data + tensor->byte_offset;
  tensor->byte_offset = 0;
  int64_t contiguous = 1;
  for (int at = tensor->rank - 1; at >= 0; at--) {
    argument->shape[at] = tensor->shape[at];
    argument->strides[at] = tensor->strides ? tensor->strides[at] : contiguous;
    contiguous = (int64_t)((uint64_t)contiguous * (uint64_t)tensor->shape[at]); // that of an empty one may wrap
  }
  return FIT_WELL;
}

static bool has_type(const CkgenParameter *parameter, const Tensor *tensor) {
  const CkgenDtype dtype = parameter->packed ? CKGEN_U8 : parameter->dtype;
  return tensor->type_code == code_of(dtype) && tensor->bits == 8 * ckgen_dtype(dtype)->bytes && tensor->lanes == 1 &&
         (uintptr_t)tensor->data % (unsigned)ckgen_dtype(dtype)->bytes == 0;
}

static bool is_empty(const Argument *argument) {
  for (int at = 0; at < argument->tensor.rank; at++)
    if (!argument->shape[at]) return true;
  return false;
}

Fit read_argument(PyObject *host, const CkgenParameter *parameter, Argument *argument) {
  PyObject *value = argument->value, *export = PyTuple_GetItem(host, HOST_EXPORT);
  Py_CLEAR(argument->export);
  if (PyFloat_Check(value) || PyLong_Check(value))
    return is_passed_by_value(parameter) ? read_number(parameter, argument) : FIT_NOT;
  // A subclass of NumPy's array may mean more than its elements, as a masked one does.
  PyTypeObject *kind = (PyTypeObject *)PyTuple_GetItem(host, HOST_KIND);
  if (export == Py_None ? Py_TYPE(value) != kind : !PyObject_TypeCheck(value, kind)) return FIT_NOT;
  const Fit fit = export == Py_None ? read_interface(parameter, argument) : read_export(export, parameter, argument);
  argument->tensor.shape = argument->shape;
  argument->tensor.strides = argument->strides;
  if (fit != FIT_WELL) return fit;
  // PyTorch has tensors of zeros with no memory.
  return has_type(parameter, &argument->tensor) && (argument->tensor.data || is_empty(argument)) ? FIT_WELL : FIT_NOT;
}

// Folding -------------------------------------------------------------------------------------------------------------

static bool is_folded(const CkgenParameter *parameter, int dimension, const Fold *fold) {
  return fold->rank && !parameter->packed && parameter->bare_sizes[dimension] == fold->size;
}

static bool agree_on_lengths(const CkgenKernel *kernel, int at, const int64_t *lengths, Fold *fold) {
  const size_t bytes = (size_t)fold->rank * sizeof *lengths;
  if (fold->origin < 0) memcpy(fold->lengths, lengths, bytes);
  if (fold->origin < 0) fold->origin = at;
  if (!memcmp(fold->lengths, lengths, bytes)) return true;
  PyObject *own = integers_as_tuple(lengths, fold->rank), *first = integers_as_tuple(fold->lengths, fold->rank);
  if (own && first)
    PyErr_Format(hooks.error, "kernel '%s': %s stands for the dimensions %R in '%s', but for %R in '%s'", kernel->name,
                 kernel->sizes[fold->size].name, first, kernel->parameters[fold->origin].name, own,
                 kernel->parameters[at].name);
  Py_XDECREF(own);
  Py_XDECREF(first);
  return false;
}

// Whether one stride goes through them all.
static bool join_dimensions(Argument *argument, int from, int count, int to) {
  int64_t length = 1, stride = 0;
  bool is_even = true;
  for (int at = from + count - 1; at >= from; at--) {
    if (length == 1) stride = argument->strides[at];
    is_even &= argument->shape[at] == 1 || (uint64_t)argument->strides[at] == (uint64_t)stride * (uint64_t)length;
    if (__builtin_mul_overflow(length, argument->shape[at], &length)) length = INT64_MAX;
  }
  argument->shape[to] = length;
  argument->strides[to] = stride;
  return is_even;
}

static bool has_layout(const CkgenParameter *parameter, const Argument *argument) {
  uint64_t contiguous = 1;
  for (int at = argument->tensor.rank - 1; at >= 0; contiguous *= (uint64_t)argument->shape[at--]) {
    const bool is_free = parameter->strided && at < argument->tensor.rank - 1;
    if (argument->shape[at] > 1 &&
        (is_free ? argument->strides[at] < 0 : (uint64_t)argument->strides[at] != contiguous))
      return false;
  }
  return true;
}

Fit fold_argument(const CkgenKernel *kernel, int at, Fold *fold, Argument *argument) {
  const CkgenParameter *parameter = &kernel->parameters[at];
  bool is_even = true;
  if (fold->rank && !parameter->packed) {
    for (int dimension = 0, from = 0; dimension < parameter->rank; dimension++) {
      const int count = is_folded(parameter, dimension, fold) ? fold->rank : 1;
      if (count > 1 && !agree_on_lengths(kernel, at, argument->shape + from, fold)) return FIT_FAILED;
      is_even &= join_dimensions(argument, from, count, dimension);
      from += count;
    }
    argument->tensor.rank = parameter->rank;
  }
  return is_empty(argument) || (is_even && has_layout(parameter, argument)) ? FIT_WELL : FIT_NOT;
}

PyObject *unfold_shape(const CkgenParameter *parameter, const CkgenShape *shape, const Fold *fold) {
  int64_t lengths[CKGEN_MAX_RANK * MOST_DIMENSIONS];
  int rank = 0;
  for (int dimension = 0; dimension < parameter->rank; dimension++)
    if (is_folded(parameter, dimension, fold))
      for (int at = 0; at < fold->rank; at++) lengths[rank++] = fold->lengths[at];
    else
      lengths[rank++] = shape->dimensions[dimension];
  return integers_as_tuple(lengths, rank);
}
