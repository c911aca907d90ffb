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
  const Compiled compiled = compile("kernel f[K](out y: f32[K // 2]) { y[i] = K }");
  float y[3] = {0};
  const DLTensor tensor = tensor_of(y, F32, 1, (int64_t[]){3});
  REFUSED(ckrt_call_dlpack(compiled.kernel, (const void *[]){&tensor}, 1, NULL, NULL, &error), "the size 'K'");
  CHECK(ckrt_call_dlpack(compiled.kernel, (const void *[]){&tensor}, 1, (int64_t[]){7}, NULL, &error) && y[2] == 7);
  ckrt_unload(compiled.module);
}

// Runs `check` on the spec's kernel `f` as the engine compiles it, and then as a library has it.
static void check_both_ways(const char *spec, void (*check)(const CkrtKernel *kernel)) {
  Compiled compiled = compile(spec);
  check(compiled.kernel);
  ckrt_unload(compiled.module);
  build_library(spec, NULL);
  CHECK(ckrt_load_library("./kernels.so", NULL, &compiled.module, &error));
  CHECK(ckrt_kernel(compiled.module, "f", &compiled.kernel, &error));
  check(compiled.kernel);
  ckrt_unload(compiled.module);
}

static bool call_three(const CkrtKernel *kernel, const DLTensor tensors[3], const int64_t *sizes) {
  return ckrt_call_dlpack(kernel, (const void *[]){tensors, tensors + 1, tensors + 2}, 3, sizes, NULL, &error);
}

static void check_solving(const CkrtKernel *kernel) {
  float x[] = {1, 2, 3, 4, 5}, w[] = {1, 10, 0}, y[8] = {0};
  int64_t lengths[] = {5, 3, 8};
  const DLTensor tensors[] = {tensor_of(x, F32, 1, lengths), tensor_of(w, F32, 1, lengths + 1),
                              tensor_of(y, F32, 1, lengths + 2)};
  CHECK(call_three(kernel, tensors, NULL) && y[0] == 21 && y[7] == 54);
  CHECK(call_three(kernel, tensors, (int64_t[]){-1, 2}));
  REFUSED(call_three(kernel, tensors, (int64_t[]){3, -1}), "but it must be");
  lengths[2] = 9;
  REFUSED(call_three(kernel, tensors, NULL), "dimension 0 of 'y' is 9, but it must be 2 * N = 8");
  lengths[1] = 0;
  REFUSED(call_three(kernel, tensors, NULL), "the shapes give K = -1");
}

TEST(sizes_are_solved_from_shapes) {
  check_both_ways("kernel f[N, K](in x: f32[N + K - 1], in w: f32[K + 1], out y: f32[2 * N]) {\n"
                  "  y[i] = sum(k < K: (x[i // 2 + k] ?? 0) * w[k])\n"
                  "}",
                  check_solving);
}

static const DLDataType BYTE = {kDLUInt, 8, 1}, BOOL = {6, 8, 1}; // older headers lack kDLBool

static void check_bools(const CkrtKernel *kernel) {
  uint8_t keep[] = {0, 1, 200};
  uint16_t x[] = {7, 8, 65535};
  uint32_t y[3] = {0};
  int64_t length = 3;
  DLTensor tensors[] = {tensor_of(keep, BOOL, 1, &length), tensor_of(x, (DLDataType){kDLUInt, 16, 1}, 1, &length),
                        tensor_of(y, (DLDataType){kDLUInt, 32, 1}, 1, &length)};
  CHECK(call_three(kernel, tensors, NULL) && y[0] == 0 && y[1] == 8U << 16 && y[2] == 0xFFFF0000);
  tensors[0].dtype = BYTE;
  CHECK(call_three(kernel, tensors, NULL));
  tensors[0].dtype.code = kDLInt;
  REFUSED(call_three(kernel, tensors, NULL), "'keep' must hold bool, not i8");
  tensors[0].dtype = tensors[1].dtype = BOOL;
  REFUSED(call_three(kernel, tensors, NULL), "'x' must hold u16, not bool");
}

TEST(a_bool_is_a_byte) {
  check_both_ways("kernel f[N](in keep: bool[N], in x: u16[N], out y: u32[N]) { y[i] = (keep[i] * x[i]) << 16 }",
                  check_bools);
}

static void check_records(const CkrtKernel *kernel) {
  uint8_t x[] = {2, 0x34, 0x12, 0, 0, 0, 3, 0xFF, 0xFF}, by[] = {1, 0, 0}, y[6] = {0};
  int64_t shape[] = {2, 3};
  DLTensor tensors[] = {tensor_of(x, BYTE, 2, shape), tensor_of(by, BYTE, 1, shape + 1), tensor_of(y, BYTE, 2, shape)};
  tensors[0].strides = (int64_t[]){6, 1};
  CHECK(call_three(kernel, tensors, NULL) && !memcmp(y, (uint8_t[]){3, 0x68, 0x24, 4, 0xFD, 0xFF}, sizeof y));
  shape[1] = 4;
  REFUSED(call_three(kernel, tensors, NULL), "dimension 1 of 'x' is 4, but it must be 3");
  tensors[0].ndim = 1;
  REFUSED(call_three(kernel, tensors, NULL), "'x' must have 2 dimensions, not 1");
}

TEST(a_record_is_a_row_of_bytes) {
  check_both_ways("record pair { a: u8, b: i16 }\n"
                  "kernel f[N](in x: pair[N] strided, in by: pair, out y: pair[N]) {\n"
                  "  y[i].a = x[i].a + by.a  y[i].b = x[i].a * x[i].b\n"
                  "}",
                  check_records);
}

static void check_packed(const CkrtKernel *kernel) {
  const CkgenParameter *parameter = &ckrt_describe(kernel)->parameters[1];
  const CkgenShape shape = {.dimensions = {2, 3}};
  float x[] = {1, 10, 100}, w[] = {1, 2, 3, 4, 5, 6}, y[2] = {0}, packed[64] = {0};
  int64_t lengths[] = {2, 3}, bytes = ckgen_packed_bytes(parameter, &shape);
  CHECK(bytes > 0 && bytes < (int64_t)sizeof packed);
  DLTensor tensors[] = {tensor_of(x, F32, 1, lengths + 1), tensor_of(w, F32, 2, lengths),
                        tensor_of(y, F32, 1, lengths)};
  REFUSED(call_three(kernel, tensors, NULL), "'w' must first be packed, and then be one row of u8");
  tensors[1] = tensor_of(packed, BYTE, 1, &bytes);
  REFUSED(call_three(kernel, tensors, NULL), "'w' must first be packed, by this version");
  REFUSED(ckrt_call(kernel, lengths, (void *[]){x, packed, y}, NULL, &error), "'w' must first be packed");

  ckgen_pack(parameter, &(CkgenShape){.dimensions = {3, 2}}, w, packed);
  REFUSED(call_three(kernel, tensors, NULL), "'w' was packed with K = 2, but that is 3");
  REFUSED(ckrt_call(kernel, lengths, (void *[]){x, packed, y}, NULL, &error), "'w' was packed with N = 3");
  ckgen_pack(parameter, &shape, w, packed);
  bytes--;
  REFUSED(call_three(kernel, tensors, NULL), "packed for these sizes, 'w' has");
  bytes++;
  tensors[1].byte_offset = 1;
  REFUSED(call_three(kernel, tensors, NULL), "'w' is not aligned");
  tensors[1].byte_offset = 0;
  tensors[2].data = packed + bytes / (int64_t)sizeof *packed - 1;
  REFUSED(call_three(kernel, tensors, NULL), "'y' overlaps 'w'");
  tensors[2].data = y;
  CHECK(y[0] == 0 && call_three(kernel, tensors, NULL) && y[0] == 321 && y[1] == 654);
  tensors[1].device.device_type = kDLCUDAHost;
  CHECK(call_three(kernel, tensors, NULL));
}

TEST(a_packed_input_must_be_packed_for_the_call) {
  check_both_ways("kernel f[N, K](in x: f32[K], in w: f32[N, K] packed, out y: f32[N]) {\n"
                  "  y[n] = sum(k: w[n, k] * x[k])\n"
                  "}",
                  check_packed);
}
