// Generated kernels as custom operators of ggml's CPU backend. Tensors are contiguous f32.
#ifndef OPERATORS_H
#define OPERATORS_H

#include <ggml.h>

// Like ggml_mul(ggml_rms_norm(x, eps), weight). `threads` is the most that the graph will run on, or
// GGML_N_TASKS_MAX.
struct ggml_tensor *custom_rmsnorm(struct ggml_context *context, struct ggml_tensor *x, struct ggml_tensor *weight,
                                   float eps, int threads);

// Like ggml_rwkv_wkv7, whose arguments `inputs` has in their order: the outputs, and then the new state.
struct ggml_tensor *custom_wkv7(struct ggml_context *context, struct ggml_tensor *const inputs[7], int threads);

#endif
