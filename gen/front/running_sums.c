// Holds a running sum in f64, so that it is as accurate as `sum`, and rounds it wherever it is read:
//
//   scan t < T { total = total + x[t] }
//
// A state that feeds its own terms, or that sums outer products, would cost several times as much, and stays as it is.
#include "gen/front/checker.h"

enum { MOST_TERMS = 8 };

typedef struct {
  Pool *pool;
  const Stage *update;
  const bool *follows_carries; // by tensor
} Summer;

static bool is_own_value(const Stage *stage, const Expr *node) {
  return node->head.tensor == stage->target && is_true(read_guard(node)) &&
         same_subscripts(read_subscripts(node), stage->subscripts, stage->target->rank);
}

static bool follows_carries(const Summer *summer, const Expr *expr) {
  const Exprs nodes = postorder(summer->pool->arena, &expr, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && summer->follows_carries[node->head.tensor->id]) return true;
  return false;
}

static bool is_outer_product(const Summer *summer, const Expr *term) {
  const Exprs nodes = postorder(summer->pool->arena, &term, 1);
  bool any = false;
  FOR_EACH (const Expr *, node, nodes) {
    int axes = 0;
    FOR_EACH (const Index *, axis, summer->update->axes) axes += node->head.tensor && has_index(node->free, axis);
    if (axes == summer->update->axes.count) return false;
    any |= axes > 0;
  }
  return any && summer->update->axes.count > 1;
}

static bool is_term(const Summer *summer, const Expr *term) {
  return !follows_carries(summer, term) && !is_outer_product(summer, term);
}

// The sum in f64, with `total` for the carry's own value; or NULL if it is not that value and some terms.
static const Expr *widen_sum(const Summer *summer, const Expr *sum, const Expr *total, int depth) {
  if (is_own_value(summer->update, sum)) return total;
  if ((op_of(sum) != OP_ADD && op_of(sum) != OP_SUBTRACT) || depth == MOST_TERMS) return NULL;
  const int side = op_of(sum) == OP_ADD && follows_carries(summer, sum->operands[1]);
  const Expr *term = sum->operands[!side],
             *rest = is_term(summer, term) ? widen_sum(summer, sum->operands[side], total, depth + 1) : NULL;
  return rest ? expr_binary(summer->pool, op_of(sum), rest, expr_convert(summer->pool, OP_CONVERT, TYPE_F64, term))
              : NULL;
}

static const Expr *read_rounded(void *data, const Expr *old, const Expr *const *operands) {
  const Expr *read = redirect_read(data, old, operands);
  return read ? expr_convert(((Redirection *)data)->pool, OP_CONVERT, TYPE_F32, read) : NULL;
}

// By tensor: the one statement of a scan that assigns it, unless an extent reads it, which no rewrite can change.
static const Stage **find_updates(const Kernel *kernel, bool *follows) {
  Arena *arena = kernel->pool->arena;
  const Stage **updates = NEW_ARRAY(arena, const Stage *, kernel->tensors.count);
  bool *is_barred = NEW_ARRAY(arena, bool, kernel->tensors.count),
       *is_watched = NEW_ARRAY(arena, bool, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const int id = stage->target->id;
    if (!stage->scan || stage->target->role != ROLE_CARRY) continue;
    is_barred[id] |= updates[id] || stage->combines;
    updates[id] = stage;
    follows[id] = true;
  }
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    Exprs extents = {0};
    FOR_EACH (const Index *, axis, stage->axes) PUSH(arena, extents, axis->extent);
    FOR_EACH (const Expr *, node, nodes) {
      const Tensor *read = node->head.tensor;
      if (op_of(node) == OP_REDUCE) PUSH(arena, extents, node->operands[1]);
      if (read && stage->scan) follows[stage->target->id] |= follows[read->id];
      if (read && stage->scan && read != stage->target) is_watched[read->id] = true;
    }
    const Exprs parts = postorder(arena, extents.items, extents.count);
    FOR_EACH (const Expr *, part, parts)
      if (part->head.tensor) is_barred[part->head.tensor->id] = true;
  }
  // A gradient has a total for each weight that a scan reads, which would make up much of each step.
  // With short segments, their own sums are many, and get a wide total.
  for (int id = 0; id < kernel->tensors.count; id++) {
    const bool adds_segments = kernel->reads_saved && updates[id] && updates[id]->scan->has_segments;
    if (is_barred[id] || (kernel->forward && !is_watched[id] && !adds_segments)) updates[id] = NULL;
  }
  return updates;
}

void widen_running_sums(Kernel *kernel) {
  Pool *pool = kernel->pool;
  if (kernel->strict || kernel->real != TYPE_F32) return;
  bool *follows = NEW_ARRAY(pool->arena, bool, kernel->tensors.count);
  const Stage **updates = find_updates(kernel, follows);
  const Expr **sums = NEW_ARRAY(pool->arena, const Expr *, kernel->tensors.count);
  Redirection redirection = {.pool = pool};
  FOR_EACH (const Tensor *, tensor, kernel->tensors) {
    const Stage *update = updates[tensor_at];
    if (!update || tensor->dtype != CKGEN_F32) continue;
    Tensor *wide = NEW(pool->arena, Tensor);
    *wide = *tensor;
    wide->dtype = CKGEN_F64;
    wide->type = TYPE_F64;
    const Expr *total = expr_read(pool, wide, expr_truth(pool, true), update->subscripts);
    sums[tensor_at] = widen_sum(&(Summer){pool, update, follows}, update->body, total, 0);
    if (sums[tensor_at]) map_put(pool->arena, &redirection.tensors, tensor, kernel->tensors.items[tensor_at] = wide);
  }
  if (!redirection.tensors.count) return;
  Rewriter rewriter = {.pool = pool, .rule = read_rounded, .data = &redirection};
  FOR_EACH (Stage *, stage, kernel->stages) {
    const int id = stage->target->id;
    rewrite_stage(&rewriter, stage);
    if (!sums[id]) continue;
    stage->target = kernel->tensors.items[id];
    stage->body = stage == updates[id] ? sums[id] : expr_convert(pool, OP_CONVERT, TYPE_F64, stage->body);
  }
}
