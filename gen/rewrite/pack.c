// Gives the reused operand of a contraction a stage that copies it. Fused under the loop over a tile, that stage keeps
// one panel of the operand adjacent in memory, in the working type and with the lanes' axis last.
#include "gen/rewrite/rewrite.h"

// A copy pays if the operand is read this many times, and outgrows the nearest cache.
enum { LEAST_REUSE = 24, LEAST_BYTES = 64 << 10 };

// The axis along which the stage reads the same panel again, or NULL if the read is no such operand.
static const Index *reusing_axis(const Stage *stage, const Expr *read) {
  const Tensor *tensor = read->head.tensor;
  const int kept = stage->axes.count - stage->reduced;
  if (!tensor || tensor->role != ROLE_IN || !is_real(tensor->type) || !is_true(read_guard(read)) || kept < 2)
    return NULL;
  if (read->free.count != tensor->rank || !has_index(read->free, stage->axes.items[kept - 1]) ||
      !has_index(read->free, LAST(stage->axes)))
    return NULL;
  for (int at = 0; at < tensor->rank; at++)
    if (!has_index(stage->axes, bare_index(read_subscripts(read)[at]))) return NULL;
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) return NULL;
  const Index *rows = stage->axes.items[kept - 2];
  return has_index(read->free, rows) ? NULL : rows;
}

typedef struct {
  const Expr *from, *to;
} Swap;

static const Expr *swap_read(void *data, const Expr *old, const Expr *const *operands) {
  const Swap *swap = data;
  (void)operands;
  return old == swap->from ? swap->to : NULL;
}

static void pack_read(Kernel *kernel, Stages stages, int place, const Expr *read) {
  Pool *pool = kernel->pool;
  const Tensor *tensor = read->head.tensor;

  Indices shape = {0};
  for (int at = 0; at < tensor->rank; at++) PUSH(pool->arena, shape, bare_index(read_subscripts(read)[at]));
  const Tensor *panel =
      add_temporary(kernel, format(pool->arena, "%s_panel", tensor->name), ROLE_LET, tensor->type, shape);
  Stage *copy = new_stage(pool, panel, shape, NULL, read), *reader = NEW(pool->arena, Stage);
  PUSH(pool->arena, copy->texts, format(pool->arena, "Copy a panel of %s.", tensor->name));
  *reader = *stages.items[place];
  Swap swap = {read, expr_read(pool, panel, copy->guard, copy->subscripts)};
  rewrite_stage(&(Rewriter){.pool = pool, .rule = swap_read, .data = &swap}, reader);

  FOR_EACH (Stage *, stage, stages) {
    if (stage_at == place) PUSH(pool->arena, kernel->stages, copy);
    PUSH(pool->arena, kernel->stages, stage_at == place ? reader : stage);
  }
}

const Kernel *with_packed_operand(const Kernel *old, const Expr **pays) {
  Pool *pool = old->pool;
  FOR_EACH (const Stage *, stage, old->stages) {
    const Exprs nodes = stage->reduction && !stage->scan ? stage_nodes(pool->arena, stage) : (Exprs){0};
    FOR_EACH (const Expr *, node, nodes) {
      const Index *rows = reusing_axis(stage, node);
      if (!rows) continue;
      const Expr *reused = expr_binary(pool, OP_GREATER_EQUAL, rows->extent, expr_integer(pool, LEAST_REUSE));
      *pays = expr_binary(pool, OP_AND, reused, has_at_least(pool, node->head.tensor, LEAST_BYTES));
      if (is_integer_constant(*pays, 0)) continue;
      Kernel *kernel = begin_form(old);
      pack_read(kernel, old->stages, stage_at, node);
      return kernel;
    }
  }
  return NULL;
}
