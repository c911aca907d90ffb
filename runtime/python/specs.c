// Opens specs, and answers what the package asks about their kernels. A spec is a capsule, which closes it.
#include "runtime/python/extension.h"

static const char SPEC[] = "ckgen.spec";

int take_spec(PyObject *capsule, void *spec) {
  return (*(const CkgenSpec **)spec = PyCapsule_GetPointer(capsule, SPEC)) != NULL;
}

static void close_spec(PyObject *capsule) { ckgen_close(PyCapsule_GetPointer(capsule, SPEC)); }

// Takes both references, and gives NULL if either is.
static PyObject *append(PyObject *list, PyObject *item) {
  if (list && (!item || PyList_Append(list, item) != 0)) Py_CLEAR(list);
  Py_XDECREF(item);
  return list;
}

// Opening -------------------------------------------------------------------------------------------------------------

static bool read_define(PyObject *pair, void *place) {
  CkgenDefine *define = place;
  return PyArg_ParseTuple(pair, "ss", &define->name, &define->value);
}

static bool read_folder(PyObject *path, void *place) { return PyArg_Parse(path, "y", (const char **)place); }

static bool read_import(PyObject *triple, void *place) {
  CkgenImport *import = place;
  Py_ssize_t length = 0;
  int is_shipped = 0;
  const bool done = PyArg_ParseTuple(triple, "yy#p", &import->path, &import->text, &length, &is_shipped);
  import->length = (size_t)length;
  import->is_shipped = is_shipped;
  return done;
}

// The items point into the tuple's. NULL with an exception.
static void *read_array(PyObject *tuple, size_t size, bool (*read_item)(PyObject *, void *), int *count) {
  if (PyErr_Occurred() || (*count = (int)PyTuple_Size(tuple)) < 0) return NULL;
  char *items = calloc((size_t)*count + 1, size);
  if (!items) return PyErr_NoMemory();
  for (int at = 0; at < *count; at++)
    if (!read_item(PyTuple_GetItem(tuple, at), items + (size_t)at * size)) {
      free(items);
      return NULL;
    }
  return items;
}

static PyObject *open_source(const CkgenSource *source, const CkgenImports *imports, const char *only) {
  CkgenSpec *spec;
  CkgenError error;
  PyThreadState *state = PyEval_SaveThread();
  const bool opened = ckgen_open_kernel(source, imports, only, &spec, &error);
  PyEval_RestoreThread(state);
  PyObject *capsule = opened || raise_error(&error) ? PyCapsule_New(spec, SPEC, close_spec) : NULL;
  if (!capsule) ckgen_close(spec);
  return capsule;
}

// (text, path, defines, uses_sleef, is_file, folders, files, one kernel or None). Files are searched for only if none
// is given.
static PyObject *open_spec(PyObject *module, PyObject *arguments) {
  (void)module;
  CkgenSource source = {0};
  CkgenImports imports = {0};
  Py_ssize_t length;
  PyObject *defines, *folders, *files;
  const char *only;
  int uses_sleef, is_file;
  if (!PyArg_ParseTuple(arguments, "y#yOppOOz", &source.text, &length, &source.path, &defines, &uses_sleef, &is_file,
                        &folders, &files, &only))
    return NULL;
  source.length = (size_t)length;
  source.math = uses_sleef ? CKGEN_MATH_SLEEF : CKGEN_MATH_DEFAULT;
  imports.is_file = is_file;
  void *arrays[3];
  source.defines = arrays[0] = read_array(defines, sizeof(CkgenDefine), read_define, &source.define_count);
  imports.folders = arrays[1] = read_array(folders, sizeof(const char *), read_folder, &imports.folder_count);
  arrays[2] = read_array(files, sizeof(CkgenImport), read_import, &imports.file_count);
  if (imports.file_count) imports.files = arrays[2];
  PyObject *capsule = arrays[2] ? open_source(&source, &imports, only) : NULL;
  for (int at = 0; at < 3; at++) free(arrays[at]);
  return capsule;
}

static PyObject *describe_import(CkgenImport import) {
  return Py_BuildValue("yy#N", import.path, import.text, (Py_ssize_t)import.length, PyBool_FromLong(import.is_shipped));
}

static PyObject *list_imports(PyObject *module, PyObject *capsule) {
  (void)module;
  const CkgenSpec *spec;
  if (!take_spec(capsule, (void *)&spec)) return NULL;
  const CkgenImports imports = ckgen_imports(spec);
  PyObject *list = PyList_New(0);
  for (int at = 0; at < imports.file_count; at++) list = append(list, describe_import(imports.files[at]));
  return list;
}

static PyObject *list_shipped(PyObject *module, PyObject *nothing) {
  (void)module, (void)nothing;
  PyObject *list = PyList_New(0);
  for (int at = 0; ckgen_shipped(at).path; at++) list = append(list, describe_import(ckgen_shipped(at)));
  return list;
}

static PyObject *uses_define(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  const char *name;
  if (!PyArg_ParseTuple(arguments, "O&s", take_spec, &spec, &name)) return NULL;
  return PyBool_FromLong(ckgen_uses_define(spec, name));
}

// Describing, as _parameters.py reads it ------------------------------------------------------------------------------

static PyObject *describe_record(const CkgenRecord *record) {
  if (!record) return Py_NewRef(Py_None);
  PyObject *fields = PyList_New(0);
  for (const CkgenField *field = record->fields; field < record->fields + record->field_count; field++)
    fields = append(fields, Py_BuildValue("ssN", field->name, ckgen_dtype(field->dtype)->name,
                                          integers_as_tuple(field->dimensions, field->rank)));
  return Py_BuildValue("sN", record->name, fields);
}

static PyObject *describe_parameter(const CkgenKernel *kernel, int at) {
  static const char *const directions[] = {[CKGEN_IN] = "in", [CKGEN_OUT] = "out", [CKGEN_INOUT] = "inout"};
  const CkgenParameter *parameter = &kernel->parameters[at];
  PyObject *dimensions = PyList_New(0);
  for (int dimension = 0; dimension < parameter->rank; dimension++) {
    const int size = parameter->bare_sizes[dimension];
    dimensions = append(
        dimensions, Py_BuildValue("sz", parameter->dimensions[dimension], size < 0 ? NULL : kernel->sizes[size].name));
  }
  return Py_BuildValue("ssszNiiN", parameter->name, directions[parameter->direction],
                       ckgen_dtype(parameter->dtype)->name, kernel->type_names[at], dimensions, parameter->strided,
                       parameter->packed, describe_record(kernel->records[at]));
}

static PyObject *describe_kernel(const CkgenKernel *kernel) {
  PyObject *sizes = PyList_New(0), *parameters = PyList_New(0);
  for (int at = 0; at < kernel->size_count; at++)
    sizes = append(sizes, Py_BuildValue("sL", kernel->sizes[at].name, (long long)kernel->sizes[at].fixed));
  for (int at = 0; at < kernel->parameter_count; at++) parameters = append(parameters, describe_parameter(kernel, at));
  return Py_BuildValue("sNNsi", kernel->name, sizes, parameters, ckgen_dtype(kernel->working_type)->name,
                       kernel->strict);
}

static PyObject *list_kernels(PyObject *module, PyObject *capsule) {
  (void)module;
  const CkgenSpec *spec;
  if (!take_spec(capsule, (void *)&spec)) return NULL;
  PyObject *list = PyList_New(0);
  for (int at = 0; at < ckgen_kernel_count(spec); at++) list = append(list, describe_kernel(ckgen_kernel(spec, at)));
  return list;
}

static PyObject *take_text(bool is_made, char *text, const CkgenError *error) {
  PyObject *result = is_made || raise_error(error) ? PyUnicode_DecodeFSDefault(text) : NULL;
  free(text);
  return result;
}

// (spec, kernel)
static PyObject *identify(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  int kernel;
  char *text;
  CkgenError error;
  if (!PyArg_ParseTuple(arguments, "O&i", take_spec, &spec, &kernel)) return NULL;
  const bool is_made = ckgen_identify(spec, kernel, &text, &error);
  return take_text(is_made, text, &error);
}

// Shapes --------------------------------------------------------------------------------------------------------------

// (spec, kernel, size)
static PyObject *test_rows(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  int kernel, size;
  bool meet = false;
  CkgenError error;
  if (!PyArg_ParseTuple(arguments, "O&ii", take_spec, &spec, &kernel, &size)) return NULL;
  return ckgen_test_rows(spec, kernel, size, &meet, &error) || raise_error(&error) ? PyBool_FromLong(meet) : NULL;
}

// (spec, kernel, a byte for each size that says whether it is given)
static PyObject *write_formulas(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  int kernel;
  const char *is_given;
  Py_ssize_t count;
  char *text;
  CkgenError error;
  if (!PyArg_ParseTuple(arguments, "O&iy#", take_spec, &spec, &kernel, &is_given, &count)) return NULL;
  const bool is_made = ckgen_write_formulas(spec, kernel, (const bool *)is_given, &text, &error);
  return take_text(is_made, text, &error);
}

static PyObject *shape_outputs(const CkgenSpec *spec, int number, const int64_t *sizes, CkgenShape *shapes) {
  const CkgenKernel *kernel = ckgen_kernel(spec, number);
  CkgenError error;
  PyObject *list = ckgen_shapes(spec, number, sizes, shapes, &error) || raise_error(&error) ? PyList_New(0) : NULL;
  for (int at = 0; list && at < kernel->parameter_count; at++)
    if (kernel->parameters[at].direction == CKGEN_OUT)
      list = append(list, integers_as_tuple(shapes[at].dimensions, kernel->parameters[at].rank));
  return list;
}

// (spec, kernel, sizes) gives the shapes of the outputs.
static PyObject *find_shapes(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  int number;
  PyObject *given;
  if (!PyArg_ParseTuple(arguments, "O&iO", take_spec, &spec, &number, &given)) return NULL;
  const CkgenKernel *kernel = ckgen_kernel(spec, number);
  int64_t *sizes = calloc((size_t)kernel->size_count + 1, sizeof *sizes);
  CkgenShape *shapes = calloc((size_t)kernel->parameter_count, sizeof *shapes);
  PyObject *list = !sizes || !shapes                                 ? PyErr_NoMemory()
                   : read_integers(given, sizes, kernel->size_count) ? shape_outputs(spec, number, sizes, shapes)
                                                                     : NULL;
  free(sizes);
  free(shapes);
  return list;
}

// (spec, kernel, parameter, shape, from, to) packs between two addresses, unless the second is 0. Gives the bytes.
static PyObject *pack(PyObject *module, PyObject *arguments) {
  (void)module;
  const CkgenSpec *spec;
  int kernel, at;
  PyObject *lengths, *from, *to;
  if (!PyArg_ParseTuple(arguments, "O&iiOOO", take_spec, &spec, &kernel, &at, &lengths, &from, &to)) return NULL;
  const CkgenParameter *parameter = &ckgen_kernel(spec, kernel)->parameters[at];
  CkgenShape shape = {0};
  if (!read_integers(lengths, shape.dimensions, parameter->rank)) return NULL;
  if (PyLong_AsVoidPtr(to)) ckgen_pack(parameter, &shape, PyLong_AsVoidPtr(from), PyLong_AsVoidPtr(to));
  return PyLong_FromLongLong(ckgen_packed_bytes(parameter, &shape));
}

PyMethodDef SPEC_FUNCTIONS[] = {{"open_spec", open_spec, METH_VARARGS, NULL},
                                {"list_imports", list_imports, METH_O, NULL},
                                {"list_shipped", list_shipped, METH_NOARGS, NULL},
                                {"uses_define", uses_define, METH_VARARGS, NULL},
                                {"list_kernels", list_kernels, METH_O, NULL},
                                {"identify", identify, METH_VARARGS, NULL},
                                {"test_rows", test_rows, METH_VARARGS, NULL},
                                {"write_formulas", write_formulas, METH_VARARGS, NULL},
                                {"find_shapes", find_shapes, METH_VARARGS, NULL},
                                {"pack", pack, METH_VARARGS, NULL},
                                {0}};
