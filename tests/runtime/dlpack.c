// Calls with tensors as DLPack's own header defines them.
#include <dlpack/dlpack.h>

#include "tests/runtime/harness.h"

static const char SPEC[] =
    "kernel f[N, D](in x: f32[N, D] strided, in w: i8[D + 1], in bias: bf16, out y: f32[N, D]) {\n"
    "  y[n, d] = x[n, d] * w[d + 1] + bias\n"
    "}";

static const DLDataType F32 = {kDLFloat, 32, 1};

typedef struct {
  Compiled compiled;
  float x[8], y[6];
  int8_t w[4];
  uint16_t bias;
  int64_t x_shape[2], x_strides[2], w_shape[1], y_shape[2];
  DLTensor tensors[4];
} Fixture;

static DLTensor tensor_of(void *data, DLDataType type, int rank, int64_t *shape) {
  return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = type, .shape = shape};
}

// x is the last three columns of a matrix of four.
static Fixture *reset(Fixture *f) {
  *f = (Fixture){.compiled = f->compiled,
                 .x = {0, 1, 2, 3, 0, 4, 5, 6},
                 .w = {0, 1, -1, 2},
                 .bias = 0x3F00,
                 .x_shape = {2, 3},
                 .x_strides = {4, 1},
                 .w_shape = {4},
                 .y_shape = {2, 3}};
  f->tensors[0] = tensor_of(f->x, F32, 2, f->x_shape);
  f->tensors[0].strides = f->x_strides;
  f->tensors[0].byte_offset = sizeof(float);
  f->tensors[1] = tensor_of(f->w, (DLDataType){kDLInt, 8, 1}, 1, f->w_shape);
  f->tensors[2] = tensor_of(&f->bias, (DLDataType){kDLBfloat, 16, 1}, 0, NULL);
  f->tensors[3] = tensor_of(f->y, F32, 2, f->y_shape);
  return f;
}

static bool call(const Fixture *f, const int64_t *sizes) {
  const void *tensors[] = {f->tensors, f->tensors + 1, f->tensors + 2, f->tensors + 3};
  return ckrt_call_dlpack(f->compiled.kernel, tensors, COUNT_OF(tensors), sizes, NULL, &error);
}

static void check_results(Fixture *f) {
  const float wanted[] = {1.5f, -1.5f, 6.5f, 4.5f, -4.5f, 12.5f};
  CHECK(call(reset(f), NULL));
  for (int at = 0; at < COUNT_OF(wanted); at++) CHECK(f->y[at] == wanted[at]);
  reset(f)->x_strides[0] = 0;
  CHECK(call(f, (int64_t[]){2, -1}) && f->y[5] == wanted[2]);
  reset(f);
  f->x_shape[0] = f->y_shape[0] = 0;
  f->tensors[0].data = f->tensors[3].data = NULL;
  CHECK(call(f, NULL));
}

#define SPOILT(change, phrase) (reset(f), (change), REFUSED(call(f, NULL), phrase), CHECK(f->y[0] == 0))

static void check_refusals(Fixture *f) {
  SPOILT(f->tensors[1].dtype.code = kDLUInt, "'w' must hold i8, not u8");
  SPOILT(f->tensors[2].dtype.code = kDLFloat, "'bias' must hold bf16, not f16");
  SPOILT(f->tensors[0].dtype.lanes = 4, "'x' must hold f32, not vectors of f32");
  SPOILT(f->tensors[3].device.device_type = kDLCUDA, "'y' is on a device");
  SPOILT(f->tensors[3].ndim = 1, "'y' must have 2 dimensions, not 1");
  SPOILT(f->y_shape[1] = 2, "dimension 1 of 'y' is 2, but it must be D = 3, as in 'x'");
  SPOILT(f->w_shape[0] = 3, "dimension 0 of 'w' is 3, but it must be D + 1 = 4");
  SPOILT(f->x_shape[0] = -1, "dimension 0 of 'x' is negative");
  SPOILT(f->x_strides[1] = 2, "the last dimension must be contiguous");
  SPOILT(f->x_strides[0] = -4, "the stride -4 of 'x' is negative");
  SPOILT(f->tensors[3].strides = f->x_strides, "dimension 0 of 'y' has the stride 4, not 3");
  SPOILT(f->tensors[1].data = NULL, "'w' is a null pointer");
  SPOILT(f->tensors[3].data = f->x, "'y' overlaps 'x'");
  REFUSED(call(reset(f), (int64_t[]){3, -1}), "dimension 0 of 'x' is 2, but it must be N = 3");
  REFUSED(ckrt_call_dlpack(f->compiled.kernel, NULL, 0, NULL, NULL, &error), "takes 4 tensors, not 0");
}

TEST(sizes_and_strides_come_from_tensors) {
  Fixture f = {.compiled = compile(SPEC)};
  check_results(&f);
  check_refusals(&f);
  ckrt_unload(f.compiled.module);
}

TEST(a_library_takes_tensors_too) {
  Fixture f = {0};
  build_library(SPEC, NULL);
  CHECK(ckrt_load_library("./kernels.so", NULL, &f.compiled.module, &error));
  CHECK(ckrt_kernel(f.compiled.module, "f", &f.compiled.kernel, &error));
  check_results(&f);
  check_refusals(&f);
  ckrt_unload(f.compiled.module);
}

// Older headers lack DLManagedTensorVersioned.
typedef struct {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  DLTensor tensor;
} Versioned;

TEST(a_read_only_tensor_is_never_written) {
  Fixture f = {.compiled = compile(SPEC)};
  Versioned given[COUNT_OF(f.tensors)];
  reset(&f);
  for (int at = 0; at < COUNT_OF(given); at++) given[at] = (Versioned){.major = 1, .flags = 1, .tensor = f.tensors[at]};
  const void *managed[] = {given, given + 1, given + 2, given + 3};
  REFUSED(ckrt_call_dlpack_versioned(f.compiled.kernel, managed, 4, NULL, NULL, &error), "'y' is written to, but");
  given[3] = (Versioned){.major = 2, .tensor = f.tensors[3]};
  REFUSED(ckrt_call_dlpack_versioned(f.compiled.kernel, managed, 4, NULL, NULL, &error), "version 2, not 1");
  CHECK(f.y[0] == 0);
  given[3].major = 1;
  CHECK(ckrt_call_dlpack_versioned(f.compiled.kernel, managed, 4, NULL, NULL, &error) && f.y[0] == 1.5f);
  ckrt_unload(f.compiled.module);
}

TEST(a_size_that_no_shape_shows_must_be_given) {
  const Compiled compiled = compile("kernel f[K](out y: f32[K + 1]) { y[i] = K }");
  float y[3] = {0};
  const DLTensor tensor = tensor_of(y, F32, 1, (int64_t[]){3});
  REFUSED(ckrt_call_dlpack(compiled.kernel, (const void *[]){&tensor}, 1, NULL, NULL, &error), "the size 'K'");
  CHECK(ckrt_call_dlpack(compiled.kernel, (const void *[]){&tensor}, 1, (int64_t[]){2}, NULL, &error) && y[2] == 2);
  ckrt_unload(compiled.module);
}
