// Looks over a call on PyTorch's tensors, to tell whether it may skip the dispatcher. In Python this would take as long
// as a small operator does.
#include "runtime/python/extension.h"

// As _torch/tensors.py has them.
enum { IS_WATCHED = 1, NEEDS_GRADIENT = 2, IS_ELSEWHERE = 4, FAILED = -1 };
enum { PLAIN_TYPES, WATCHED_TYPES, WATCHERS, IS_NEGATED, GRADIENT_NAME, CPU_NAME };

// Takes the reference.
static int flag_if(PyObject *answer, bool truth, int flag) {
  const int is_true = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return is_true < 0 ? FAILED : is_true == truth ? flag : 0;
}

static bool has_exactly(PyObject *types, PyObject *value) {
  for (Py_ssize_t at = PyTuple_Size(types) - 1; at >= 0; at--)
    if (PyTuple_GetItem(types, at) == (PyObject *)Py_TYPE(value)) return true;
  return false;
}

static int survey_value(PyObject *rules, PyObject *value) {
  if (PyFloat_CheckExact(value) || PyLong_CheckExact(value)) return 0;
  if (!has_exactly(PyTuple_GetItem(rules, PLAIN_TYPES), value)) {
    const int is_watched = PyObject_IsInstance(value, PyTuple_GetItem(rules, WATCHED_TYPES));
    return is_watched < 0 ? FAILED : is_watched * IS_WATCHED;
  }
  int flags = flag_if(PyObject_GetAttr(value, PyTuple_GetItem(rules, GRADIENT_NAME)), true, NEEDS_GRADIENT);
  if (flags != FAILED) flags |= flag_if(PyObject_GetAttr(value, PyTuple_GetItem(rules, CPU_NAME)), false, IS_ELSEWHERE);
  if (flags != FAILED)
    flags |= flag_if(PyObject_CallFunctionObjArgs(PyTuple_GetItem(rules, IS_NEGATED), value, NULL), true, IS_WATCHED);
  return flags;
}

// (rules, values) gives the flags.
static PyObject *survey(PyObject *module, PyObject *const *given, Py_ssize_t count) {
  (void)module;
  if (count != 2) return PyErr_Format(PyExc_TypeError, "survey takes 2 arguments");
  PyObject *watchers = PyTuple_GetItem(given[0], WATCHERS);
  int flags = 0;
  for (Py_ssize_t at = PyTuple_Size(watchers) - 1; at >= 0 && !flags; at--)
    flags = flag_if(PyObject_CallNoArgs(PyTuple_GetItem(watchers, at)), true, IS_WATCHED);
  for (Py_ssize_t at = PyTuple_Size(given[1]) - 1; at >= 0 && !(flags & IS_WATCHED); at--)
    flags |= survey_value(given[0], PyTuple_GetItem(given[1], at));
  return flags == FAILED ? NULL : PyLong_FromLong(flags);
}

PyMethodDef SURVEY_FUNCTIONS[] = {{"survey", (PyCFunction)(void (*)(void))survey, METH_FASTCALL, NULL}, {0}};
