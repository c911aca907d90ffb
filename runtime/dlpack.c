// Calls a kernel on DLPack tensors, whose shapes give its sizes.
#include "runtime/dlpack.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const CkgenKernel *kernel;
  Tensor *tensors;
  CkgenShape *shapes;
  const CkgenShape **given; // those that the tensors tell, or NULL
  void **arguments;
  CkrtBuffer *buffers; // for Metal
  int64_t *sizes, *strides;
  int *origins; // by size: the parameter that gave it, or -1
} Binding;

int code_of(CkgenDtype dtype) {
  return dtype == CKGEN_BF16          ? CODE_BRAIN_FLOAT
         : dtype == CKGEN_BOOL        ? CODE_BOOL
         : ckgen_dtype(dtype)->real   ? CODE_FLOAT
         : ckgen_dtype(dtype)->lowest ? CODE_INT
                                      : CODE_UNSIGNED;
}

static bool check_kind(const CkgenKernel *kernel, const Backend *backend, const CkgenParameter *parameter,
                       const Tensor *tensor, CkgenError *error) {
  static const char *const letters[] = {[CODE_INT] = "i",
                                        [CODE_UNSIGNED] = "u",
                                        [CODE_FLOAT] = "f",
                                        [3] = "handle",
                                        [CODE_BRAIN_FLOAT] = "bf",
                                        "complex",
                                        "bool"};
  const CkgenDtypeInfo *wanted = ckgen_dtype(parameter->dtype);
  const int device = !backend || is_passed_by_value(parameter) ? DEVICE_CPU
                     : backend == &CUDA_BACKEND                ? DEVICE_CUDA
                     : backend == &METAL_BACKEND               ? DEVICE_METAL
                                                               : DEVICE_OTHER;
  const bool is_reached_by_both = tensor->device_type == DEVICE_CUDA_HOST || tensor->device_type == DEVICE_CUDA_MANAGED;
  if (tensor->device_type != device && (!is_reached_by_both || (device != DEVICE_CPU && device != DEVICE_CUDA)))
    return refuse(error, "kernel '%s': '%s' is on a device of DLPack's type %d, not in %s memory", kernel->name,
                  parameter->name, (int)tensor->device_type,
                  device == DEVICE_CPU     ? "the CPU's"
                  : device == DEVICE_CUDA  ? "a CUDA device's"
                  : device == DEVICE_METAL ? "Metal's"
                                           : "ET-SoC's");
  const bool is_bytes = tensor->type_code == CODE_UNSIGNED && tensor->bits == 8 && tensor->lanes == 1;
  if (parameter->packed)
    return (is_bytes && tensor->rank == 1 && tensor->shape && (!tensor->strides || tensor->strides[0] == 1)) ||
           refuse(error, "kernel '%s': '%s' must first be packed, and then be one row of u8", kernel->name,
                  parameter->name);
  if ((tensor->type_code != code_of(parameter->dtype) && !(is_bytes && parameter->dtype == CKGEN_BOOL)) ||
      tensor->bits != 8 * wanted->bytes || tensor->lanes != 1)
    return refuse(error, "kernel '%s': '%s' must hold %s, not %s%s%d", kernel->name, parameter->name, wanted->name,
                  tensor->lanes != 1 ? "vectors of " : "",
                  tensor->type_code < sizeof letters / sizeof *letters ? letters[tensor->type_code] : "other",
                  tensor->bits);
  if (tensor->rank != parameter->rank)
    return refuse(error, "kernel '%s': '%s' must have %d dimension%s, not %d", kernel->name, parameter->name,
                  parameter->rank, parameter->rank == 1 ? "" : "s", (int)tensor->rank);
  if (tensor->rank && !tensor->shape)
    return refuse(error, "kernel '%s': '%s' has no shape", kernel->name, parameter->name);
  return true;
}

// A size that a shape contradicts is reported later, with that dimension.
static bool infer_sizes(const CkrtKernel *loaded, const Binding *binding, const int64_t *given, CkgenError *error) {
  const CkgenKernel *kernel = binding->kernel;
  for (int size = 0; size < kernel->size_count; size++) {
    binding->sizes[size] = given && given[size] != -1 ? given[size] : kernel->sizes[size].fixed;
    binding->origins[size] = -1;
  }
  for (int at = 0; at < kernel->parameter_count; at++)
    for (int dimension = 0; binding->given[at] && dimension < kernel->parameters[at].rank; dimension++) {
      const int size = kernel->parameters[at].bare_sizes[dimension];
      const int64_t length = binding->given[at]->dimensions[dimension];
      if (length < 0)
        return refuse(error, "kernel '%s': dimension %d of '%s' is negative", kernel->name, dimension,
                      kernel->parameters[at].name);
      if (size < 0 || binding->sizes[size] != -1) continue;
      binding->sizes[size] = length;
      binding->origins[size] = at;
    }
  for (int size = 0; size < kernel->size_count; size++) {
    if (binding->sizes[size] == -1 &&
        !ckgen_solve_sizes(loaded->spec, loaded->number, binding->given, binding->sizes, error))
      return false;
    if (binding->sizes[size] == -1)
      return refuse(error, "kernel '%s': the shapes do not give the size '%s', so it must be given", kernel->name,
                    kernel->sizes[size].name);
  }
  return true;
}

// What is packed has its shape in its head, which cannot be read on a device.
static bool take_shape(const Binding *binding, const Backend *backend, int at, CkgenError *error) {
  const CkgenParameter *parameter = &binding->kernel->parameters[at];
  const Tensor *tensor = &binding->tensors[at];
  CkgenShape *shape = &binding->shapes[at];
  if (parameter->packed && backend) return true;
  binding->given[at] = shape;
  if (parameter->packed && (uintptr_t)binding->arguments[at] % (unsigned)ckgen_dtype(parameter->dtype)->bytes)
    return refuse(error, "kernel '%s': '%s' is not aligned to its elements", binding->kernel->name, parameter->name);
  if (parameter->packed)
    return (tensor->data && tensor->shape[0] >= CKGEN_PACKED_HEAD_BYTES &&
            ckgen_packed_shape(parameter, binding->arguments[at], shape)) ||
           refuse(error, "kernel '%s': '%s' must first be packed, by this version of ckgen", binding->kernel->name,
                  parameter->name);
  for (int dimension = 0; dimension < parameter->rank; dimension++)
    shape->dimensions[dimension] = tensor->shape[dimension];
  return true;
}

static bool check_packed_length(const Binding *binding, int at, CkgenError *error) {
  const CkgenParameter *parameter = &binding->kernel->parameters[at];
  const int64_t wanted = ckgen_packed_bytes(parameter, &binding->shapes[at]), length = binding->tensors[at].shape[0];
  return length == wanted ||
         refuse(error, "kernel '%s': packed for these sizes, '%s' has %" PRId64 " bytes, not %" PRId64,
                binding->kernel->name, parameter->name, wanted, length);
}

static bool check_shape(const Binding *binding, int at, CkgenError *error) {
  const CkgenParameter *parameters = binding->kernel->parameters, *parameter = &parameters[at];
  for (int dimension = 0; dimension < parameter->rank; dimension++) {
    const int64_t length = binding->tensors[at].shape[dimension], wanted = binding->shapes[at].dimensions[dimension];
    const int size = parameter->bare_sizes[dimension], origin = size < 0 ? -1 : binding->origins[size];
    const char *text = parameter->dimensions[dimension];
    const bool is_number = !text[strspn(text, "0123456789")];
    const bool is_record = binding->kernel->records[at] && dimension == parameter->rank - 1;
    if (length != wanted)
      return refuse(error, "kernel '%s': dimension %d of '%s' is %" PRId64 ", but it must be %s%s%" PRId64 "%s%s%s",
                    binding->kernel->name, dimension, parameter->name, length, is_number ? "" : text,
                    is_number ? "" : " = ", wanted,
                    is_record    ? ", the bytes of a record"
                    : origin < 0 ? ""
                                 : ", as in '",
                    origin < 0 ? "" : parameters[origin].name, origin < 0 ? "" : "'");
  }
  return true;
}

// A dimension of one element has no stride to speak of, and nor has any of an empty tensor.
static bool take_strides(const Binding *binding, int at, int64_t *strides, CkgenError *error) {
  const CkgenParameter *parameter = &binding->kernel->parameters[at];
  const Tensor *tensor = &binding->tensors[at];
  int64_t contiguous = binding->shapes[at].elements > 0;
  for (int dimension = parameter->rank - 1; dimension >= 0; contiguous *= tensor->shape[dimension--]) {
    const bool matters = tensor->strides && contiguous && tensor->shape[dimension] > 1,
               is_free = parameter->strided && dimension < parameter->rank - 1;
    const int64_t stride = matters ? tensor->strides[dimension] : contiguous;
    if (is_free)
      strides[dimension] = stride;
    else if (stride != contiguous)
      return refuse(error, "kernel '%s': dimension %d of '%s' has the stride %" PRId64 ", not %" PRId64 "; %s",
                    binding->kernel->name, dimension, parameter->name, stride, contiguous,
                    dimension < parameter->rank - 1 ? "copy the tensor, or declare it 'strided'"
                                                    : "the last dimension must be contiguous");
  }
  return true;
}

static bool bind_tensors(const CkrtKernel *kernel, const Binding *binding, Operands operands, CkgenError *error) {
  const CkgenKernel *description = binding->kernel;
  for (int at = 0; at < description->parameter_count; at++) {
    Tensor *tensor = &binding->tensors[at];
    if (!operands.tensors[at]) {
      tensor->shape = binding->shapes[at].dimensions;
      continue;
    }
    memcpy(tensor, operands.tensors[at], sizeof *tensor);
    if (!check_kind(description, kernel->backend, &description->parameters[at], tensor, error)) return false;
    binding->buffers[at] = (CkrtBuffer){tensor->data, (int64_t)tensor->byte_offset};
    binding->arguments[at] = tensor->device_type == DEVICE_METAL ? (void *)&binding->buffers[at]
                             : tensor->data                      ? (char *)tensor->data + tensor->byte_offset
                                                                 : NULL;
    if (!take_shape(binding, kernel->backend, at, error)) return false;
    if (operands.packed_shapes && operands.packed_shapes[at]) binding->given[at] = operands.packed_shapes[at];
  }
  if (!infer_sizes(kernel, binding, operands.sizes, error) ||
      !ckrt_shapes(kernel, binding->sizes, binding->shapes, error))
    return false;
  if (!kernel->backend && !check_packing(description, binding->shapes, binding->arguments, error)) return false;
  int64_t *strides = binding->strides;
  for (int at = 0; at < description->parameter_count; at++) {
    if (description->parameters[at].packed
            ? !check_packed_length(binding, at, error)
            : !check_shape(binding, at, error) || !take_strides(binding, at, strides, error))
      return false;
    if (description->parameters[at].strided) strides += description->parameters[at].rank - 1;
  }
  return true;
}

// Without a current context, a call goes to the device of its tensors.
static bool prepare_bound(const CkrtKernel *kernel, const Binding *binding, const CkrtPlace *given, CkrtCall **call,
                          CkgenError *error) {
  const CkgenKernel *description = binding->kernel;
  CkrtPlace place = given ? *given : (CkrtPlace){0};
  for (int at = 0; at < description->parameter_count; at++)
    if (binding->tensors[at].device_type == DEVICE_CUDA) place.device = binding->tensors[at].device_number;
  if (!ckrt_prepare(kernel, binding->sizes, binding->strides, &place, call, error)) return false;
  const int device = device_for(*call) < 0 ? place.device : device_for(*call);
  for (int at = 0; at < description->parameter_count; at++)
    if (binding->tensors[at].device_type == DEVICE_CUDA && binding->tensors[at].device_number != device)
      return refuse(error, "kernel '%s': '%s' is on device %d, but the call runs on device %d", description->name,
                    description->parameters[at].name, (int)binding->tensors[at].device_number, device);
  return true;
}

bool prepare_dlpack(const CkrtKernel *kernel, Operands operands, const CkrtPlace *place, void **arguments,
                    CkrtBuffer *buffers, CkrtCall **call, CkgenError *error) {
  const CkgenKernel *description = kernel->description;
  const size_t count = (size_t)description->parameter_count, numbers = (size_t)description->size_count + 1;
  const Binding binding = {description,
                           calloc(count, sizeof(Tensor)),
                           calloc(count, sizeof(CkgenShape)),
                           calloc(count, sizeof(CkgenShape *)),
                           arguments,
                           buffers,
                           calloc(numbers, sizeof(int64_t)),
                           calloc((size_t)count_strides(description) + 1, sizeof(int64_t)),
                           calloc(numbers, sizeof(int))};
  const bool has_memory =
      binding.tensors && binding.shapes && binding.given && binding.sizes && binding.strides && binding.origins;
  *call = NULL;
  const bool done = !has_memory ? refuse(error, "out of memory")
                                : bind_tensors(kernel, &binding, operands, error) &&
                                      prepare_bound(kernel, &binding, place, call, error);
  free(binding.tensors);
  free(binding.shapes);
  free((void *)binding.given);
  free(binding.sizes);
  free(binding.strides);
  free(binding.origins);
  if (!done) {
    ckrt_release(*call);
    *call = NULL;
  }
  return done;
}

bool ckrt_call_dlpack(const CkrtKernel *kernel, const void *const *tensors, int count, const int64_t *sizes,
                      const CkrtPlace *place, CkgenError *error) {
  const CkgenKernel *description = kernel->description;
  if (count != description->parameter_count)
    return refuse(error, "kernel '%s' takes %d tensor%s, not %d", description->name, description->parameter_count,
                  description->parameter_count == 1 ? "" : "s", count);
  for (int at = 0; at < count; at++)
    if (!tensors[at])
      return refuse(error, "kernel '%s': '%s' is a null pointer", description->name, description->parameters[at].name);
  void **arguments = (void **)calloc((size_t)count, sizeof *arguments);
  CkrtBuffer *buffers = calloc((size_t)count, sizeof *buffers);
  CkrtCall *call = NULL;
  const bool done = !arguments || !buffers ? refuse(error, "out of memory")
                                           : prepare_dlpack(kernel, (Operands){tensors, sizes, NULL}, place, arguments,
                                                            buffers, &call, error) &&
                                                 ckrt_run(call, arguments, error);
  ckrt_release(call);
  free((void *)arguments);
  free(buffers);
  return done;
}

// Only the version may be read before it is known.
static bool check_managed(const CkgenKernel *kernel, const CkgenParameter *parameter, const void *given,
                          CkgenError *error) {
  Managed managed;
  memcpy(&managed.major, given, sizeof managed.major);
  if (managed.major != MAJOR_VERSION)
    return refuse(error, "kernel '%s': '%s' is of DLPack's version %" PRIu32 ", not %d", kernel->name, parameter->name,
                  managed.major, MAJOR_VERSION);
  memcpy(&managed, given, sizeof managed);
  if (parameter->direction != CKGEN_IN && managed.flags & FLAG_READ_ONLY)
    return refuse(error, "kernel '%s': '%s' is written to, but the tensor is read-only", kernel->name, parameter->name);
  return true;
}

bool ckrt_call_dlpack_versioned(const CkrtKernel *kernel, const void *const *managed, int count, const int64_t *sizes,
                                const CkrtPlace *place, CkgenError *error) {
  const CkgenKernel *description = kernel->description;
  const void **tensors = (const void **)calloc((size_t)description->parameter_count, sizeof *tensors);
  bool done = tensors || refuse(error, "out of memory");
  for (int at = 0; done && at < count && at < description->parameter_count; at++) {
    if (!managed[at]) continue;
    done = check_managed(description, &description->parameters[at], managed[at], error);
    tensors[at] = (const char *)managed[at] + offsetof(Managed, tensor);
  }
  done = done && ckrt_call_dlpack(kernel, tensors, count, sizes, place, error);
  free((void *)tensors);
  return done;
}
