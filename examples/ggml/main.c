// Runs each custom operator beside ggml's own, on several numbers of threads, and compares them.
#include "operators.h"

#include <ggml-cpu.h>
#include <math.h>
#include <stdio.h>

enum { SEQUENCES = 2, TOKENS = 33, HEADS = 5, HEAD_SIZE = 64, MOST_THREADS = 3, CONTEXT_BYTES = 16 << 20 };

static struct ggml_tensor *fill(struct ggml_tensor *tensor, float low, float high) {
  static uint32_t state = 1;
  for (int64_t at = 0; at < ggml_nelements(tensor); at++) {
    state = state * 1664525 + 1013904223;
    ((float *)tensor->data)[at] = low + (high - low) * (float)(state >> 8) / (1 << 24);
  }
  return tensor;
}

static bool agree(struct ggml_context *context, const char *name, struct ggml_tensor *custom, struct ggml_tensor *own,
                  int threads) {
  struct ggml_cgraph *graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, custom);
  ggml_build_forward_expand(graph, own);
  if (ggml_graph_compute_with_ctx(context, graph, threads) != GGML_STATUS_SUCCESS) return false;
  const float *got = custom->data, *wanted = own->data;
  double error = 0, size = 0;
  for (int64_t at = 0; at < ggml_nelements(own); at++) {
    error = hypot(error, got[at] - wanted[at]);
    size = hypot(size, wanted[at]);
  }
  printf("%-7s on %d threads differs from ggml's by %.1e\n", name, threads, error / size);
  return ggml_are_same_shape(custom, own) && error <= 1e-6 * size;
}

static bool try_rmsnorm(struct ggml_context *context, int tasks, int threads) {
  const float eps = 1e-5f;
  struct ggml_tensor *x = fill(ggml_new_tensor_3d(context, GGML_TYPE_F32, 577, TOKENS, SEQUENCES), -3, 3);
  struct ggml_tensor *weight = fill(ggml_new_tensor_1d(context, GGML_TYPE_F32, x->ne[0]), 0, 2);
  return agree(context, "rmsnorm", custom_rmsnorm(context, x, weight, eps, tasks),
               ggml_mul(context, ggml_rms_norm(context, x, eps), weight), threads);
}

static bool try_wkv7(struct ggml_context *context, int tasks, int threads) {
  struct ggml_tensor *in[7];
  for (int at = 0; at < 6; at++)
    in[at] =
        fill(ggml_new_tensor_3d(context, GGML_TYPE_F32, HEAD_SIZE, HEADS, (int64_t)SEQUENCES * TOKENS), -0.2f, 0.2f);
  fill(in[1], 0.5f, 1); // the decay
  in[6] = fill(ggml_new_tensor_2d(context, GGML_TYPE_F32, (int64_t)HEADS * HEAD_SIZE * HEAD_SIZE, SEQUENCES), -1, 1);
  return agree(context, "wkv7", custom_wkv7(context, in, tasks),
               ggml_rwkv_wkv7(context, in[0], in[1], in[2], in[3], in[4], in[5], in[6]), threads);
}

int main(void) {
  bool all = true;
  for (int threads = 1; threads <= MOST_THREADS; threads++) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = CONTEXT_BYTES});
    const int tasks = threads == MOST_THREADS ? GGML_N_TASKS_MAX : threads;
    all &= try_rmsnorm(context, tasks, threads);
    all &= try_wkv7(context, tasks, threads);
    ggml_free(context);
  }
  return !all;
}
