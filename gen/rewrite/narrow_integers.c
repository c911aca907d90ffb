// Stores each integer `let` in as few bits as its range allows.
#include "gen/rewrite/rewrite.h"

// A byte would have to be widened for every use.
static CkgenDtype narrowest_dtype(const Kernel *kernel, const Machine *machine, Range range) {
  if (!machine->has_short_lanes || kernel->real != TYPE_F32) return CKGEN_I32;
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
    narrow->dtype = narrowest_dtype(old, machine, tensor->range);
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
