// Derives `batch(f, x, ...)`: the kernel that does what `f` does for each value of one more, leading, dimension.
#include "gen/front/checker.h"

#include <stdlib.h>

typedef struct {
  Pool *pool;
  Kernel *kernel;
  Span span;
  bool *varies; // by tensor: it has the new dimension
  const Expr *size;

  // Of the current stage.
  const Expr *member;
  Rewriter rewriter;
  Map indices;
} Batcher;

static bool reads_varying(const Batcher *batcher, const Stage *stage) {
  const Exprs nodes = stage_nodes(batcher->pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && batcher->varies[node->head.tensor->id]) return true;
  return false;
}

// What comes from shared inputs alone is computed once.
static void find_varying(const Batcher *batcher, const Kernel *old) {
  FOR_EACH (const Tensor *, tensor, old->tensors)
    batcher->varies[tensor_at] |= is_output(tensor) || (tensor->is_view && batcher->varies[tensor->owner]);
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    FOR_EACH (const Stage *, stage, old->stages)
      if (!batcher->varies[stage->target->id] && reads_varying(batcher, stage))
        has_grown = batcher->varies[stage->target->id] = true;
  }
}

// Sizes and tensors ---------------------------------------------------------------------------------------------------

static bool has_name(const Kernel *kernel, const char *name) {
  FOR_EACH (CkgenSize, size, kernel->sizes)
    if (same_name(size.name, name)) return true;
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    if (same_name(tensor->name, name)) return true;
  return false;
}

static void add_size(Batcher *batcher, const Kernel *old) {
  Arena *arena = batcher->pool->arena;
  Kernel *kernel = batcher->kernel;
  const char *name = "BATCH";
  for (int number = 2; has_name(old, name); number++) name = format(arena, "BATCH%d", number);
  kernel->sizes.items = NULL;
  kernel->sizes.count = kernel->sizes.capacity = 0;
  FOR_EACH (CkgenSize, size, old->sizes) PUSH(arena, kernel->sizes, size);
  batcher->size = expr_size(batcher->pool, kernel->sizes.count, name);
  PUSH(arena, kernel->sizes, (CkgenSize){.name = name, .fixed = -1});
}

static Tensor *widen_tensor(const Batcher *batcher, const Tensor *old) {
  Arena *arena = batcher->pool->arena;
  if (old->packed) fail_at(arena, batcher->span, "'%s' is 'packed', so a whole batch must share it", old->name);
  if (old->rank == CKGEN_MAX_RANK)
    fail_at(arena, batcher->span, "in a batch, '%s' has a rank above %d, which is the limit", old->name, old->rank);
  Tensor *tensor = NEW(arena, Tensor);
  *tensor = *old;
  tensor->dimensions[0] = batcher->size;
  for (tensor->rank = 1; tensor->rank <= old->rank; tensor->rank++)
    tensor->dimensions[tensor->rank] = old->dimensions[tensor->rank - 1];
  return tensor;
}

static void widen_parameter(const Kernel *kernel, CkgenParameter *parameter) {
  for (int at = parameter->rank++; at; at--) {
    parameter->dimensions[at] = parameter->dimensions[at - 1];
    parameter->bare_sizes[at] = parameter->bare_sizes[at - 1];
  }
  parameter->dimensions[0] = LAST(kernel->sizes).name;
  parameter->bare_sizes[0] = kernel->sizes.count - 1;
}

static void widen_tensors(const Batcher *batcher, const Kernel *old) {
  Kernel *kernel = batcher->kernel;
  kernel->parameters.items = NULL;
  kernel->parameters.count = kernel->parameters.capacity = 0;
  FOR_EACH (CkgenParameter, parameter, old->parameters) PUSH(batcher->pool->arena, kernel->parameters, parameter);
  FOR_EACH (const Tensor *, narrow, old->tensors) {
    if (!batcher->varies[narrow_at]) continue;
    Tensor *tensor = widen_tensor(batcher, narrow);
    kernel->tensors.items[narrow_at] = tensor;
    if (narrow_at >= kernel->parameters.count) continue;
    widen_parameter(kernel, &kernel->parameters.items[narrow_at]);
    tensor->strided = kernel->parameters.items[narrow_at].strided;
  }
}

// Stages --------------------------------------------------------------------------------------------------------------

// Its extent has been rewritten by now. A scan's index stays as it is.
static const Index *renewed(const Batcher *batcher, const Index *old) {
  Index *index = map_get(&batcher->indices, old);
  if (index && !index->extent) index->extent = map_get(&batcher->rewriter.done, old->extent);
  return index ? index : old;
}

static void put_member_first(const Batcher *batcher, const Expr *const *old, int rank, const Expr **subscripts) {
  for (int at = rank; at; at--) subscripts[at] = old[at - 1];
  subscripts[0] = batcher->member;
}

static const Expr *widen_node(void *data, const Expr *old, const Expr *const *operands) {
  const Batcher *batcher = data;
  Head head = old->head;
  if (head.tensor && batcher->varies[head.tensor->id]) {
    const Expr *subscripts[CKGEN_MAX_RANK];
    put_member_first(batcher, operands + 1, head.tensor->rank, subscripts);
    return expr_read(batcher->pool, batcher->kernel->tensors.items[head.tensor->id], operands[0], subscripts);
  }
  if (!head.index) return NULL;
  head.index = renewed(batcher, head.index);
  return expr_make(batcher->pool, head, (const Expr *[]){old->count ? operands[0] : NULL, head.index->extent},
                   old->count);
}

static int compare_ids(const void *a, const void *b) {
  return (*(const Index *const *)a)->id - (*(const Index *const *)b)->id;
}

// They are bound within the new axis, and so need greater ids.
static void begin_indices(Batcher *batcher, const Stage *stage) {
  Arena *arena = batcher->pool->arena;
  const Exprs nodes = stage_nodes(arena, stage);
  Indices olds = {0};
  FOR_EACH (const Index *, axis, stage->axes) PUSH(arena, olds, axis);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE) PUSH(arena, olds, node->head.index);
  if (olds.count) qsort((void *)olds.items, (size_t)olds.count, sizeof(const Index *), compare_ids);
  FOR_EACH (const Index *, old, olds) {
    if (map_get(&batcher->indices, old)) continue;
    Index *index = new_index(batcher->pool, old->name, NULL);
    index->bound = old->bound;
    map_put(arena, &batcher->indices, old, index);
  }
}

static Stage *widen_stage(Batcher *batcher, const Stage *old) {
  Arena *arena = batcher->pool->arena;
  if (old->axes.count >= CKGEN_MAX_RANK)
    fail_at(arena, batcher->span, "in a batch, a statement has more than %d indices on its left, which is the limit",
            CKGEN_MAX_RANK);
  const Index *member = new_index(batcher->pool, "member", batcher->size);
  batcher->member = expr_index(batcher->pool, member);
  batcher->rewriter = (Rewriter){.pool = batcher->pool, .rule = widen_node, .data = batcher};
  batcher->indices = (Map){0};
  begin_indices(batcher, old);
  Stage *stage = NEW(arena, Stage);
  *stage = *old;
  stage->axes = (Indices){0};
  PUSH(arena, stage->axes, member);
  FOR_EACH (const Index *, axis, old->axes) {
    rewrite(&batcher->rewriter, axis->extent);
    PUSH(arena, stage->axes, renewed(batcher, axis));
  }
  rewrite_stage(&batcher->rewriter, stage);
  put_member_first(batcher, stage->subscripts, old->target->rank, stage->subscripts);
  stage->target = batcher->kernel->tensors.items[old->target->id];
  return stage;
}

// Kernels -------------------------------------------------------------------------------------------------------------

static void mark_inputs(const Batcher *batcher, const Kernel *old, const KernelSyntax *syntax) {
  Arena *arena = batcher->pool->arena;
  Map inputs = {0};
  Strings names = {0};
  FOR_EACH (CkgenParameter, parameter, old->parameters) {
    if (parameter.direction == CKGEN_OUT) continue;
    map_put_name(arena, &inputs, parameter.name, &batcher->varies[parameter_at]);
    PUSH(arena, names, parameter.name);
  }
  FOR_EACH (const Token *, name, syntax->chosen) {
    bool *varies = map_get_name(&inputs, name->text);
    if (!varies)
      fail_at(arena, name->span, "'%s' has no input '%s'%s", syntax->origin->text, name->text,
              suggestion(arena, name->text, names));
    if (*varies) fail_at(arena, name->span, "'%s' is named twice", name->text);
    *varies = true;
  }
}

Kernel *derive_batch(const Kernel *old, const KernelSyntax *syntax) {
  Arena *arena = old->pool->arena;
  Batcher batcher = {.pool = old->pool,
                     .kernel = begin_form(old),
                     .span = syntax->origin->span,
                     .varies = NEW_ARRAY(arena, bool, old->tensors.count)};
  Kernel *kernel = batcher.kernel;
  kernel->is_batch = true;
  kernel->body_text = NULL;
  mark_inputs(&batcher, old, syntax);
  find_varying(&batcher, old);
  add_size(&batcher, old);
  widen_tensors(&batcher, old);
  FOR_EACH (Stage *, stage, old->stages)
    PUSH(arena, kernel->stages, batcher.varies[stage->target->id] ? widen_stage(&batcher, stage) : stage);
  return kernel;
}
