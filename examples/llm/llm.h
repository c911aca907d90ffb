// A Llama, from its GGUF file to its logits. A function that cannot go on says why and ends the program.
#ifndef LLM_H
#define LLM_H

#include <ckrt.h>

// support.c -----------------------------------------------------------------------------------------------------------

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...); // the caller frees it

// Zeros, at the start of a cache line. They last as long as the program.
void *allocate(int64_t count, int64_t size);

// gguf.c --------------------------------------------------------------------------------------------------------------

typedef struct {
  const uint8_t *at, *end;
} Bytes;

typedef struct {
  Bytes name, value;
  uint32_t type;
} Setting;

typedef struct {
  Bytes name;
  uint32_t type;
  uint64_t columns, rows, offset;
  bool is_used;
} Tensor;

typedef struct {
  const char *path;
  Setting *settings;
  Tensor *tensors;
  int64_t setting_count, tensor_count;
  Bytes data;
} Gguf;

Gguf open_gguf(const char *path);

// These give `usual` if the file lacks the setting. A number whose `usual` is NAN must be there.
double gguf_number(const Gguf *file, const char *name, double usual);
char *gguf_text(const Gguf *file, const char *name, const char *usual); // the caller frees it

Tensor *find_tensor(const Gguf *file, const char *name); // or NULL

// kernels.c -----------------------------------------------------------------------------------------------------------

enum { MOST_SIZES = 5 };

typedef struct {
  int64_t of[MOST_SIZES];
} Sizes;

void start_threads(int count);
CkrtModule *compile(const char *spec);
const CkrtKernel *find_kernel(CkrtModule *module, const char *name);

// A kernel must always get the same strides.
void run(const CkrtKernel *kernel, Sizes sizes, const int64_t *strides, const void *const *arguments);

#define ARGUMENTS(...) ((const void *const[]){__VA_ARGS__})

// matrix.c ------------------------------------------------------------------------------------------------------------

typedef struct {
  const CkrtKernel *multiply, *expand;
  int64_t rows, blocks, row_bytes;
  const uint8_t *stored; // in the file
  const void *weights;   // as `multiply` takes them
} Matrix;

Matrix find_matrix(const Gguf *file, const char *name, int64_t rows, int64_t columns);
Matrix pack_matrix(Matrix matrix); // which `multiply` needs
void multiply(const Matrix *matrix, int64_t tokens, const float *x, float *y);
void expand_row(const Matrix *matrix, int64_t row, float *y);

// model.c -------------------------------------------------------------------------------------------------------------

typedef struct {
  const float *attention_norm, *feed_forward_norm;
  Matrix query, key, value, output, gate, up, down;
} Layer;

typedef struct {
  int64_t vocabulary, width, hidden, heads, cached_heads, head_size, layer_count, trained_context;
  float epsilon, rope_base, rope_stretch;
  const float *rope_slowing, *output_norm;
  Matrix embedding, output;
  Layer *layers;
} Model;

Model load_model(const char *path);

// context.c -----------------------------------------------------------------------------------------------------------

// The tokens that a model has read.
typedef struct Context Context;

Context *new_context(const Model *model, int64_t room);
void forget_tokens(Context *context);
int64_t room_left(const Context *context);

// Gives the logits of the token after these, which last until the next call.
const float *read_tokens(Context *context, const int32_t *tokens, int64_t count);
int32_t likeliest_token(const Context *context);

// chat.c --------------------------------------------------------------------------------------------------------------

// Answers each line of the standard input.
void chat(const char *path, const Model *model, Context *context, int64_t longest_answer);

#endif
