// Finds a Llama's settings and weights in its file, and refuses whatever would make it another kind of model.
#include "llm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_SIZE = 1 << 24, LONGEST_NAME = 64 };

static int64_t read_size(const Gguf *file, const char *name, double usual) {
  const double size = gguf_number(file, name, usual);
  if (!(size >= 1 && size <= LARGEST_SIZE) || size != floor(size))
    fail("%s: %s is %g, and not a whole number from 1 to %d", file->path, name, size, LARGEST_SIZE);
  return (int64_t)size;
}

static float read_factor(const Gguf *file, const char *name, double usual) {
  const double factor = gguf_number(file, name, usual);
  if (!(factor > 1e-30 && factor < 1e30)) fail("%s: %s is %g, which is out of range", file->path, name, factor);
  return (float)factor;
}

static void read_rope(const Gguf *file, Model *model) {
  if (model->head_size % 2 ||
      read_size(file, "llama.rope.dimension_count", (double)model->head_size) != model->head_size)
    fail("%s: a rotary embedding of part of a head is not supported", file->path);
  model->rope_base = read_factor(file, "llama.rope.freq_base", 10000);
  char *scaling = gguf_text(file, "llama.rope.scaling.type", "linear");
  if (!strcmp(scaling, "none"))
    model->rope_stretch = 1;
  else if (!strcmp(scaling, "linear"))
    model->rope_stretch =
        read_factor(file, "llama.rope.scaling.factor", gguf_number(file, "llama.rope.scale_linear", 1));
  else
    fail("%s: the rotary scaling '%s' is not supported", file->path, scaling);
  free(scaling);
}

static Model read_settings(const Gguf *file) {
  char *architecture = gguf_text(file, "general.architecture", "");
  if (strcmp(architecture, "llama") != 0)
    fail("%s: the architecture '%s' is not supported; only 'llama' is", file->path, architecture);
  free(architecture);
  if (gguf_number(file, "llama.expert_count", 0) != 0) fail("%s: a model with experts is not supported", file->path);
  if (gguf_number(file, "split.count", 0) > 1) fail("%s is one of several parts; merge them first", file->path);
  Model model = {.width = read_size(file, "llama.embedding_length", NAN),
                 .hidden = read_size(file, "llama.feed_forward_length", NAN),
                 .heads = read_size(file, "llama.attention.head_count", NAN),
                 .layer_count = read_size(file, "llama.block_count", NAN),
                 .trained_context = read_size(file, "llama.context_length", NAN),
                 .epsilon = read_factor(file, "llama.attention.layer_norm_rms_epsilon", NAN)};
  model.cached_heads = read_size(file, "llama.attention.head_count_kv", (double)model.heads);
  model.head_size = read_size(file, "llama.attention.key_length", floor((double)model.width / (double)model.heads));
  if (model.heads % model.cached_heads) fail("%s: its heads do not share their keys evenly", file->path);
  if (model.layer_count > file->tensor_count) fail("%s has more layers than tensors", file->path);
  read_rope(file, &model);
  return model;
}

static const float *load_vector(const Gguf *file, const char *name, int64_t length) {
  const Matrix row = find_matrix(file, name, 1, length);
  float *vector = allocate(length, sizeof *vector);
  expand_row(&row, 0, vector);
  return vector;
}

static Matrix load_matrix(const Gguf *file, const char *name, int64_t rows, int64_t columns) {
  return pack_matrix(find_matrix(file, name, rows, columns));
}

static const char *name_in_layer(char name[LONGEST_NAME], int64_t layer, const char *part) {
  snprintf(name, LONGEST_NAME, "blk.%d.%s.weight", (int)layer, part);
  return name;
}

static Layer load_layer(const Gguf *file, const Model *model, int64_t at) {
  const int64_t width = model->width, hidden = model->hidden;
  const int64_t queries = model->heads * model->head_size, keys = model->cached_heads * model->head_size;
  char name[LONGEST_NAME];
  Layer layer;
  layer.attention_norm = load_vector(file, name_in_layer(name, at, "attn_norm"), width);
  layer.query = load_matrix(file, name_in_layer(name, at, "attn_q"), queries, width);
  layer.key = load_matrix(file, name_in_layer(name, at, "attn_k"), keys, width);
  layer.value = load_matrix(file, name_in_layer(name, at, "attn_v"), keys, width);
  layer.output = load_matrix(file, name_in_layer(name, at, "attn_output"), width, queries);
  layer.feed_forward_norm = load_vector(file, name_in_layer(name, at, "ffn_norm"), width);
  layer.gate = load_matrix(file, name_in_layer(name, at, "ffn_gate"), hidden, width);
  layer.up = load_matrix(file, name_in_layer(name, at, "ffn_up"), hidden, width);
  layer.down = load_matrix(file, name_in_layer(name, at, "ffn_down"), width, hidden);
  return layer;
}

static const float *load_rope_slowing(const Gguf *file, int64_t pairs) {
  if (find_tensor(file, "rope_freqs.weight")) return load_vector(file, "rope_freqs.weight", pairs);
  float *ones = allocate(pairs, sizeof *ones);
  for (int64_t at = 0; at < pairs; at++) ones[at] = 1;
  return ones;
}

Model load_model(const char *path) {
  const Gguf file = open_gguf(path);
  Model model = read_settings(&file);
  const Tensor *embedding = find_tensor(&file, "token_embd.weight");
  if (!embedding || !embedding->rows || embedding->rows > LARGEST_SIZE)
    fail("%s lacks a token_embd.weight of 1 to %d rows", path, LARGEST_SIZE);
  model.vocabulary = (int64_t)embedding->rows;
  model.embedding = find_matrix(&file, "token_embd.weight", model.vocabulary, model.width);
  model.layers = allocate(model.layer_count, sizeof *model.layers);
  for (int64_t at = 0; at < model.layer_count; at++) model.layers[at] = load_layer(&file, &model, at);
  model.rope_slowing = load_rope_slowing(&file, model.head_size / 2);
  model.output_norm = load_vector(&file, "output_norm.weight", model.width);
  const char *output = find_tensor(&file, "output.weight") ? "output.weight" : "token_embd.weight";
  model.output = load_matrix(&file, output, model.vocabulary, model.width);
  // To pass over a bias, say, would give wrong answers.
  for (const Tensor *tensor = file.tensors; tensor < file.tensors + file.tensor_count; tensor++) {
    const ptrdiff_t length = tensor->name.end - tensor->name.at;
    if (!tensor->is_used)
      fail("%s: the tensor %.*s is not supported", path, length < LONGEST_NAME ? (int)length : LONGEST_NAME,
           tensor->name.at);
  }
  return model;
}
