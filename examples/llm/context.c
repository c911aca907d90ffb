// Takes tokens through a model's layers. This file only orders the calls: the arithmetic is in the specs.
#include "llm.h"

#include <inttypes.h>

static const char LAYERS_SPEC[] = {
#include "layers.bytes"
    0};

enum { LONGEST_BATCH = 256 }; // enough tokens to repay reading the weights, and few enough to stay in a cache

struct Context {
  const Model *model;
  const CkrtKernel *norm, *add, *angles, *turn, *remember, *attend, *gate, *likeliest;
  int64_t room, length;
  uint16_t *keys, *values; // [layer, cached head, room, head size]
  float *state, *normed, *change, *projected, *query, *key, *value, *gates, *ups, *cosine, *sine, *logits;
};

// Some rows of a batch. The last is the latest token.
typedef struct {
  int64_t first, count;
} Rows;

static float *new_batch(int64_t width) { return allocate(LONGEST_BATCH * width, sizeof(float)); }

Context *new_context(const Model *model, int64_t room) {
  CkrtModule *module = compile(LAYERS_SPEC);
  const int64_t queries = model->heads * model->head_size, keys = model->cached_heads * model->head_size;
  Context *context = allocate(1, sizeof *context);
  *context = (Context){
      .model = model,
      .norm = find_kernel(module, "norm"),
      .add = find_kernel(module, "add"),
      .angles = find_kernel(module, "angles"),
      .turn = find_kernel(module, "turn"),
      .remember = find_kernel(module, "remember"),
      .attend = find_kernel(module, "attend"),
      .gate = find_kernel(module, "gate"),
      .likeliest = find_kernel(module, "likeliest"),
      .room = room,
      .keys = allocate(model->layer_count * room, keys * (int64_t)sizeof(uint16_t)),
      .values = allocate(model->layer_count * room, keys * (int64_t)sizeof(uint16_t)),
      .state = new_batch(model->width),
      .normed = new_batch(model->width),
      .change = new_batch(model->width),
      .projected = new_batch(queries),
      .query = new_batch(queries),
      .key = new_batch(keys),
      .value = new_batch(keys),
      .gates = new_batch(model->hidden),
      .ups = new_batch(model->hidden),
      .cosine = new_batch(model->head_size / 2),
      .sine = new_batch(model->head_size / 2),
      .logits = allocate(model->vocabulary, sizeof(float)),
  };
  return context;
}

void forget_tokens(Context *context) { context->length = 0; }

int64_t room_left(const Context *context) { return context->room - context->length; }

static void normalise(const Context *context, Rows rows, const float *weight) {
  const Model *model = context->model;
  const int64_t start = rows.first * model->width;
  run(context->norm, (Sizes){{rows.count, model->width}}, NULL,
      ARGUMENTS(context->state + start, weight, &model->epsilon, context->normed + start));
}

static void project(const Context *context, Rows rows, const Matrix *matrix, float *y) {
  multiply(matrix, rows.count, context->normed + rows.first * context->model->width, y);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes to `y`
static void project_and_turn(const Context *context, Rows rows, const Matrix *matrix, float *y) {
  const int64_t size = context->model->head_size, start = rows.first * size / 2;
  project(context, rows, matrix, context->projected);
  run(context->turn, (Sizes){{rows.count, matrix->rows / size, size / 2}}, NULL,
      ARGUMENTS(context->projected, context->cosine + start, context->sine + start, y));
}

static void add_product(const Context *context, Rows rows, const Matrix *matrix, const float *x) {
  multiply(matrix, rows.count, x, context->change);
  run(context->add, (Sizes){{rows.count, matrix->rows}}, NULL,
      ARGUMENTS(context->state + rows.first * matrix->rows, context->change));
}

// All of the batch goes into the caches, and the `wanted` rows attend.
static void attend(const Context *context, int64_t layer_at, Rows batch, Rows wanted) {
  const Model *model = context->model;
  const Layer *layer = &model->layers[layer_at];
  const int64_t groups = model->cached_heads, size = model->head_size, head = context->room * size;
  const int64_t strides[] = {head, size, head, size}, start = (context->length - batch.count) * size;
  uint16_t *keys = context->keys + layer_at * groups * head, *values = context->values + layer_at * groups * head;
  normalise(context, batch, layer->attention_norm);
  project_and_turn(context, batch, &layer->key, context->key);
  project(context, batch, &layer->value, context->value);
  run(context->remember, (Sizes){{batch.count, groups, size}}, strides,
      ARGUMENTS(context->key, context->value, keys + start, values + start));
  if (!wanted.count) return;
  project_and_turn(context, wanted, &layer->query, context->query);
  run(context->attend, (Sizes){{wanted.count, context->length, groups, model->heads / groups, size}}, strides,
      ARGUMENTS(context->query, keys, values, context->projected));
  add_product(context, wanted, &layer->output, context->projected);
}

static void feed_forward(const Context *context, const Layer *layer, Rows rows) {
  normalise(context, rows, layer->feed_forward_norm);
  project(context, rows, &layer->gate, context->gates);
  project(context, rows, &layer->up, context->ups);
  run(context->gate, (Sizes){{rows.count, context->model->hidden}}, NULL,
      ARGUMENTS(context->gates, context->ups, context->gates));
  add_product(context, rows, &layer->down, context->gates);
}

static void read_batch(Context *context, const int32_t *tokens, int64_t count, bool wants_logits) {
  const Model *model = context->model;
  for (int64_t at = 0; at < count; at++) expand_row(&model->embedding, tokens[at], context->state + at * model->width);
  const int32_t first = (int32_t)context->length;
  run(context->angles, (Sizes){{count, model->head_size / 2}}, NULL,
      ARGUMENTS(&first, &model->rope_base, &model->rope_stretch, model->rope_slowing, context->cosine, context->sine));
  context->length += count;
  const Rows batch = {0, count}, last = {count - 1, wants_logits};
  for (int64_t at = 0; at < model->layer_count; at++) {
    // Of the last layer, later tokens need only the keys and values.
    const Rows wanted = at + 1 < model->layer_count ? batch : last;
    attend(context, at, batch, wanted);
    if (wanted.count) feed_forward(context, &model->layers[at], wanted);
  }
  if (!wants_logits) return;
  normalise(context, last, model->output_norm);
  project(context, last, &model->output, context->logits);
}

const float *read_tokens(Context *context, const int32_t *tokens, int64_t count) {
  if (count > room_left(context)) fail("the context of %" PRId64 " tokens is full", context->room);
  for (int64_t at = 0; at < count; at++)
    if (tokens[at] < 0 || tokens[at] >= context->model->vocabulary)
      fail("token %" PRId32 " is not among the model's %" PRId64, tokens[at], context->model->vocabulary);
  for (; count > LONGEST_BATCH; count -= LONGEST_BATCH, tokens += LONGEST_BATCH)
    read_batch(context, tokens, LONGEST_BATCH, false);
  if (count) read_batch(context, tokens, count, true);
  return context->logits;
}

int32_t likeliest_token(const Context *context) {
  int32_t token = 0;
  run(context->likeliest, (Sizes){{1, context->model->vocabulary}}, NULL, ARGUMENTS(context->logits, &token));
  return token;
}
