// Gives each product in the term of a small contraction a sum of its own, as the three directions of an element want
// different loops:
//
//   sum(l: d[i, l] * r[e, k, j, l] + d[j, l] * s[e, k, l, i])        sum(l: ...) + sum(l: ...)
#include "gen/rewrite/parts.h"

enum { DEEPEST_SUM = 4 };

// The sum of the terms' own sums, or NULL if one of them is no small contraction.
static const Expr *sum_apart(Kernel *kernel, const Stage *whole, const Expr *term, int depth) {
  Pool *pool = kernel->pool;
  if ((op_of(term) == OP_ADD || op_of(term) == OP_SUBTRACT) && depth < DEEPEST_SUM) {
    const Expr *first = sum_apart(kernel, whole, term->operands[0], depth + 1),
               *second = first ? sum_apart(kernel, whole, term->operands[1], depth + 1) : NULL;
    return second ? expr_binary(pool, op_of(term), first, second) : NULL;
  }
  Stage own = *whole;
  own.body = term;
  if (!is_small_contraction(&own)) return NULL;
  const Indices shape = {whole->axes.items, whole->axes.count - 1, 0};
  const Tensor *part =
      add_temporary(kernel, format(pool->arena, "%s_sum", whole->target->name), ROLE_LET, type_of(term), shape);
  Stage *stage = new_stage(pool, part, shape, NULL, term);
  PUSH(pool->arena, stage->axes, LAST(whole->axes));
  stage->reduction = REDUCE_SUM;
  stage->reduced = 1;
  stage->texts = whole->texts;
  PUSH(pool->arena, kernel->stages, stage);
  return read_in_full(pool, part, shape);
}

Form with_sums_apart(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *whole = old->stages.items[place];
  if (machine->workers || !machine->register_bytes || whole->reduction != REDUCE_SUM ||
      op_of(whole->body) == OP_MULTIPLY || !may_reorder(old, whole) || whole->axes.count > CKGEN_MAX_RANK)
    return (Form){0};
  Kernel *kernel = begin_form_at(old, place);
  Stage *total = NEW(pool->arena, Stage);
  *total = *whole;
  total->body = sum_apart(kernel, whole, whole->body, 0);
  if (!total->body) return (Form){0};
  total->axes = (Indices){whole->axes.items, whole->axes.count - 1, 0};
  total->reduction = REDUCE_NONE;
  total->reduced = 0;
  return (Form){end_form_with(kernel, old, place, total), NULL};
}
