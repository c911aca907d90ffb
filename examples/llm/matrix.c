// A file's matrices, in any of its formats. A format's kernels are compiled when a matrix first has it.
#include "llm.h"

#include <inttypes.h>
#include <stdlib.h>

static const char BLOCKS_SPEC[] = {
#include "blocks.bytes"
    0};
static const char REALS_SPEC[] = {
#include "reals.bytes"
    0};

typedef struct {
  const char *name; // in specs
  int length;       // of a block
  CkrtModule *module;
} Format;

// By ggml's number. Any other format that ggml.ck describes needs only a line here.
static Format formats[] = {
    [0] = {.name = "f32", .length = 1},      [1] = {.name = "f16", .length = 1},
    [2] = {.name = "q4_0", .length = 32},    [3] = {.name = "q4_1", .length = 32},
    [6] = {.name = "q5_0", .length = 32},    [7] = {.name = "q5_1", .length = 32},
    [8] = {.name = "q8_0", .length = 32},    [10] = {.name = "q2_K", .length = 256},
    [11] = {.name = "q3_K", .length = 256},  [12] = {.name = "q4_K", .length = 256},
    [13] = {.name = "q5_K", .length = 256},  [14] = {.name = "q6_K", .length = 256},
    [20] = {.name = "iq4_nl", .length = 32}, [23] = {.name = "iq4_xs", .length = 256},
    [30] = {.name = "bf16", .length = 1},    [34] = {.name = "tq1_0", .length = 256},
    [35] = {.name = "tq2_0", .length = 256}, [39] = {.name = "mxfp4", .length = 32},
};

static CkrtModule *compile_format(const Format *format) {
  const char *name = format->name;
  char *spec = format->length == 1 ? text_of("%s type block = %s", REALS_SPEC, name)
                                   : text_of("%s type block = %s  const LENGTH = %d"
                                             "  fn dot(b, q) = %s_dot(b, q)  fn value(b, i) = %s_value(b, i)",
                                             BLOCKS_SPEC, name, format->length, name, name);
  CkrtModule *module = compile(spec);
  free(spec);
  return module;
}

static int64_t block_bytes(const CkrtKernel *kernel) {
  const CkgenKernel *description = ckrt_describe(kernel);
  const CkgenRecord *record = description->records[0];
  return record ? record->bytes : ckgen_dtype(description->parameters[0].dtype)->bytes;
}

Matrix find_matrix(const Gguf *file, const char *name, int64_t rows, int64_t columns) {
  Tensor *tensor = find_tensor(file, name);
  if (!tensor) fail("%s lacks the tensor %s", file->path, name);
  tensor->is_used = true;
  if (tensor->rows != (uint64_t)rows || tensor->columns != (uint64_t)columns)
    fail("%s: %s is %" PRIu64 " by %" PRIu64 ", but the settings make it %" PRId64 " by %" PRId64, file->path, name,
         tensor->rows, tensor->columns, rows, columns);
  if (tensor->type >= sizeof formats / sizeof *formats || !formats[tensor->type].name)
    fail("%s: %s has ggml's type %" PRIu32 ", which is not supported", file->path, name, tensor->type);
  Format *format = &formats[tensor->type];
  if (columns % format->length) fail("%s is damaged: the rows of %s are not whole blocks", file->path, name);
  if (!format->module) format->module = compile_format(format);

  Matrix matrix = {.multiply = find_kernel(format->module, "multiply"),
                   .expand = find_kernel(format->module, "expand"),
                   .rows = rows,
                   .blocks = columns / format->length};
  matrix.row_bytes = matrix.blocks * block_bytes(matrix.expand);
  const uint64_t room = (uint64_t)(file->data.end - file->data.at);
  if (tensor->offset % 8) fail("%s is damaged: %s is not aligned", file->path, name);
  if (tensor->offset > room || tensor->rows > (room - tensor->offset) / (uint64_t)matrix.row_bytes)
    fail("%s is cut short or damaged: %s goes past its end", file->path, name);
  matrix.weights = matrix.stored = file->data.at + tensor->offset;
  return matrix;
}

Matrix pack_matrix(Matrix matrix) {
  const CkgenParameter *parameter = &ckrt_describe(matrix.multiply)->parameters[0];
  if (!parameter->packed) return matrix;
  const CkgenShape shape = {.dimensions = {matrix.rows, matrix.blocks, block_bytes(matrix.multiply)}};
  void *packed = allocate(ckgen_packed_bytes(parameter, &shape), 1);
  ckgen_pack(parameter, &shape, matrix.stored, packed);
  matrix.weights = packed;
  return matrix;
}

// NOLINTBEGIN(readability-non-const-parameter): the kernels write to `y`
void multiply(const Matrix *matrix, int64_t tokens, const float *x, float *y) {
  run(matrix->multiply, (Sizes){{tokens, matrix->rows, matrix->blocks}}, NULL, ARGUMENTS(matrix->weights, x, y));
}

void expand_row(const Matrix *matrix, int64_t row, float *y) {
  run(matrix->expand, (Sizes){{matrix->blocks}}, NULL, ARGUMENTS(matrix->stored + row * matrix->row_bytes, y));
}
// NOLINTEND(readability-non-const-parameter)
