// Each of ggml's threads runs one share. Its threads meet after every node, so each phase is a node.
#include "operators.h"

#include "rmsnorm.h"
#include "wkv7.h"

// What a node needs beside its tensors. It lives in the context, so `no_alloc` graphs have it too.
typedef struct {
  int phase;
  float eps;

} Node;

static int most_shares(int threads) { return threads == GGML_N_TASKS_MAX ? GGML_MAX_N_THREADS : threads; }

// The workspace is an argument of every phase, so ggml's allocator keeps it until the last.
static struct ggml_tensor *add_phases(struct ggml_context *context, ggml_custom_op_t run, const int64_t shape[4],
                                      struct ggml_tensor *const *inputs, int count, int phases, int64_t bytes,
                                      int threads, float eps) {
  GGML_ASSERT(phases >= 0 && bytes >= 0);
  struct ggml_tensor *arguments[GGML_MAX_SRC], *result = NULL;
  for (int at = 0; at < count; at++) {
    GGML_ASSERT(inputs[at]->type == GGML_TYPE_F32 && ggml_is_contiguous(inputs[at]));
    arguments[at] = inputs[at];
  }
  arguments[count] = ggml_new_tensor_1d(context, GGML_TYPE_I8, bytes);
  for (int phase = 0; phase < phases || !result; phase++) {
    Node *node = ggml_new_buffer(context, sizeof *node);
    *node = (Node){phase, eps};
    result = result ? ggml_custom_inplace(context, result, arguments, count + 1, run, threads, node)
                    : ggml_custom_4d(context, GGML_TYPE_F32, shape[0], shape[1], shape[2], shape[3], arguments,
                                     count + 1, run, threads, node);
  }
  return result;
}

// The inputs, and then the workspace. A later phase has the node before it in front of these.
static struct ggml_tensor *const *arguments_of(const struct ggml_tensor *result, const Node *node) {
  return result->src + (node->phase > 0);
}

static void run_rmsnorm(struct ggml_tensor *result, int thread, int threads, void *data) {
  const Node *node = data;
  struct ggml_tensor *const *in = arguments_of(result, node), *x = in[0], *weight = in[1], *workspace = in[2];
  const int status = ck_rmsnorm_share(x->data, weight->data, node->eps, result->data, ggml_nrows(x), x->ne[0],
                                      workspace->data, workspace->ne[0], node->phase, thread, threads);
  GGML_ASSERT(status == 0);
}

struct ggml_tensor *custom_rmsnorm(struct ggml_context *context, struct ggml_tensor *x, struct ggml_tensor *weight,
                                   float eps, int threads) {
  const int64_t rows = ggml_nrows(x), columns = x->ne[0];
  GGML_ASSERT(ggml_nelements(weight) == columns);
  return add_phases(context, run_rmsnorm, x->ne, (struct ggml_tensor *[]){x, weight}, 2,
                    ck_rmsnorm_phases(rows, columns), ck_rmsnorm_workspace(rows, columns, most_shares(threads)),
                    threads, eps);
}

// ggml lists the fastest dimension first, and puts the tokens of all sequences in one.
typedef struct {
  int64_t sequences, tokens, heads, size;
} Sizes;

static Sizes sizes_of(struct ggml_tensor *const *inputs) {
  const int64_t *shape = inputs[0]->ne, sequences = inputs[6]->ne[1];
  return (Sizes){sequences, shape[2] / sequences, shape[1], shape[0]};
}

static void run_wkv7(struct ggml_tensor *result, int thread, int threads, void *data) {
  const Node *node = data;
  struct ggml_tensor *const *in = arguments_of(result, node);
  const Sizes sizes = sizes_of(in);
  float *y = result->data, *state = y + ggml_nelements(in[0]);
  const int status = ck_wkv7_share(in[0]->data, in[1]->data, in[2]->data, in[3]->data, in[4]->data, in[5]->data,
                                   in[6]->data, y, state, sizes.sequences, sizes.tokens, sizes.heads, sizes.size,
                                   in[7]->data, in[7]->ne[0], node->phase, thread, threads);
  GGML_ASSERT(status == 0);
}

struct ggml_tensor *custom_wkv7(struct ggml_context *context, struct ggml_tensor *const inputs[7], int threads) {
  const Sizes n = sizes_of(inputs);
  for (int at = 1; at < 6; at++) GGML_ASSERT(ggml_are_same_shape(inputs[at], inputs[0]));
  GGML_ASSERT(inputs[0]->ne[2] % n.sequences == 0 && inputs[6]->ne[0] == n.heads * n.size * n.size);
  const int64_t shape[] = {n.heads * n.size, n.sequences * (n.tokens + n.size), 1, 1};
  return add_phases(context, run_wkv7, shape, inputs, 7, ck_wkv7_phases(n.sequences, n.tokens, n.heads, n.size),
                    ck_wkv7_workspace(n.sequences, n.tokens, n.heads, n.size, most_shares(threads)), threads, 0);
}
