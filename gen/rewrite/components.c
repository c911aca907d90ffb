// Gives each component of a summed vector a sum of its own:
//
//   force[i, c] = sum(j: weight[i, j] * offset[i, j, c])
//
// A sum's loops are its innermost, so the loop over `c` would keep `weight` out of that over `j`, and in memory.
#include "gen/rewrite/parts.h"

enum { MOST_COMPONENTS = 4 };

static bool shares_terms(Arena *arena, const Stage *stage, const Index *component) {
  const Exprs nodes = stage_nodes(arena, stage);
  if (has_varying_extents(stage, nodes)) return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && node->head.tensor->role == ROLE_LET && node->free.count == stage->axes.count - 1 &&
        !has_index(node->free, component))
      return true;
  return false;
}

static const Expr *sum_component(Kernel *kernel, const Stage *whole, Indices shape, int number) {
  Pool *pool = kernel->pool;
  const Expr *component = expr_index(pool, whole->axes.items[shape.count]);
  const char *name = format(pool->arena, "%s_%d", whole->target->name, number);
  Stage *stage = new_stage(pool, add_temporary(kernel, name, ROLE_LET, whole->target->type, shape), shape, whole->scan,
                           replace_node(pool, whole->body, component, expr_integer(pool, number)));
  for (int at = shape.count + 1; at < whole->axes.count; at++) PUSH(pool->arena, stage->axes, whole->axes.items[at]);
  stage->reduction = whole->reduction;
  stage->reduced = whole->reduced;
  stage->in_order = whole->in_order;
  stage->texts = whole->texts;
  PUSH(pool->arena, kernel->stages, stage);
  return read_in_full(pool, stage->target, shape);
}

Form with_components_apart(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *whole = old->stages.items[place];
  const int kept = whole->axes.count - whole->reduced;
  const Index *component = whole->reduction && kept ? whole->axes.items[kept - 1] : NULL;
  if (!component || machine->workers || old->stages.count > MOST_COPIED_STAGES || !is_constant(component->extent) ||
      !range_within(component->extent->range, 2, MOST_COMPONENTS) || is_constant(LAST(whole->axes)->extent) ||
      !shares_terms(pool->arena, whole, component))
    return (Form){0};
  Kernel *kernel = begin_form_at(old, place);
  Stage *vector = NEW(pool->arena, Stage);
  *vector = *whole;
  vector->axes = (Indices){whole->axes.items, kept, 0};
  vector->reduction = REDUCE_NONE;
  vector->reduced = 0;
  for (int number = 0; number < integer_of(component->extent); number++) {
    const Expr *own = sum_component(kernel, whole, (Indices){whole->axes.items, kept - 1, 0}, number),
               *is_own = expr_binary(pool, OP_EQUAL, expr_index(pool, component), expr_integer(pool, number));
    vector->body = number ? expr_select(pool, is_own, own, vector->body) : own;
  }
  return (Form){end_form_with(kernel, old, place, vector), NULL};
}
