// Makes the module, and turns errors and lists of integers from one language into the other.
#include "runtime/python/extension.h"

Hooks hooks;

bool raise_error(const CkgenError *error) {
  PyErr_Format(hooks.error, "%s", error->message);
  return false;
}

bool raise_text(const char *pattern, ...) {
  CkgenError error;
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(error.message, sizeof error.message, pattern, arguments);
  va_end(arguments);
  return raise_error(&error);
}

// One that is too large becomes the nearest, which the kernel's own checks then refuse by name.
bool read_integers(PyObject *sequence, int64_t *integers, int count) {
  for (int at = 0; at < count; at++) {
    int overflow = 0;
    PyObject *item = PySequence_GetItem(sequence, at);
    if (!item) return false;
    integers[at] = PyLong_AsLongLongAndOverflow(item, &overflow);
    Py_DECREF(item);
    if (overflow) integers[at] = overflow > 0 ? INT64_MAX : INT64_MIN;
    if (integers[at] == -1 && PyErr_Occurred()) return false;
  }
  return true;
}

PyObject *integers_as_tuple(const int64_t *integers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int at = 0; tuple && at < count; at++) {
    PyObject *item = PyLong_FromLongLong(integers[at]);
    if (!item || PyTuple_SetItem(tuple, at, item) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *connect_hooks(PyObject *module, PyObject *arguments) {
  (void)module;
  if (!PyArg_ParseTuple(arguments, "OOOO", &hooks.error, &hooks.export_error, &hooks.begin_compiling,
                        &hooks.may_interrupt))
    return NULL;
  Py_INCREF(arguments); // for good
  return Py_NewRef(Py_None);
}

__attribute__((visibility("default"))) PyObject *PyInit__extension(void) {
  static PyMethodDef functions[] = {{"connect", connect_hooks, METH_VARARGS, NULL}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_extension", .m_size = -1, .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module &&
      (PyModule_AddFunctions(module, SPEC_FUNCTIONS) != 0 || PyModule_AddFunctions(module, CALL_FUNCTIONS) != 0 ||
       PyModule_AddFunctions(module, THREAD_FUNCTIONS) != 0 || PyModule_AddFunctions(module, SURVEY_FUNCTIONS) != 0 ||
       PyModule_AddStringConstant(module, "version", CKGEN_VERSION) != 0))
    Py_CLEAR(module);
  return module;
}
