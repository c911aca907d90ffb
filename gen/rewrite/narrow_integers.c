// Stores each integer `let` in as few bits as its range allows.
#include "gen/rewrite/parts.h"

bool meets_reals(const Kernel *kernel, const Tensor *tensor) {
  FOR_EACH (const Stage *, stage, kernel->stages) {
    bool uses = stage->target == tensor, has_reals = false;
    const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      uses |= op_of(node) == OP_READ && node->head.tensor == tensor;
      has_reals |= is_real(type_of(node));
    }
    if (uses && has_reals) return true;
  }
  return false;
}

// A byte would have to be widened for every use, and so would 16 bits beside the lanes of reals.
static CkgenDtype narrowest_dtype(const Kernel *kernel, const Machine *machine, const Tensor *tensor) {
  if (!machine->has_short_lanes || kernel->real != TYPE_F32 || meets_reals(kernel, tensor)) return CKGEN_I32;
  const Range range = tensor->range;
  return range_within(range, INT16_MIN, INT16_MAX) ? CKGEN_I16
         : range_within(range, 0, UINT16_MAX)      ? CKGEN_U16
                                                   : CKGEN_I32;
}

Form with_narrow_integers(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  Arena *arena = old->pool->arena;
  const bool *is_fixed = find_fixed_tensors(old);
  Kernel *kernel = begin_form(old);
  Redirection redirection = {.pool = old->pool};
  FOR_EACH (const Tensor *, tensor, old->tensors) {
    if (tensor->role != ROLE_LET || tensor->dtype != CKGEN_I64 || is_fixed[tensor_at] || tensor->is_plain ||
        !range_within(tensor->range, INT32_MIN, INT32_MAX))
      continue;
    Tensor *narrow = NEW(arena, Tensor);
    *narrow = *tensor;
    narrow->dtype = narrowest_dtype(old, machine, tensor);
    map_put(arena, &redirection.tensors, tensor, kernel->tensors.items[tensor_at] = narrow);
  }
  if (!redirection.tensors.count) return (Form){0};
  Rewriter rewriter = {.pool = old->pool, .rule = redirect_read, .data = &redirection};
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    rewrite_stage(&rewriter, stage);
    stage->target = kernel->tensors.items[stage->target->id];
    PUSH(arena, kernel->stages, stage);
  }
  return (Form){kernel, NULL};
}
