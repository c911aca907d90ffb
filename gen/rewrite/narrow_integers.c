// Stores in 32 bits the integer `let`s whose ranges allow it. Beside f32 lanes that is the width at which they are
// used.
#include "gen/rewrite/rewrite.h"

Form with_narrow_integers(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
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
    narrow->dtype = CKGEN_I32;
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
