// Stores only a block of rows of a product whose values are then reduced along their rows, as the logits of a loss are.
// That takes much the same time as storing them all, so the cost model has no reason to choose it.
#include "gen/rewrite/parts.h"

// Whether the stage's values go only into sums along their rows, and into no other product.
static bool is_reduced_along_rows(const Kernel *kernel, int place) {
  const int results = kernel->stages.items[place]->axes.count - kernel->stages.items[place]->reduced;
  Arena *arena = kernel->pool->arena;
  bool *follows = NEW_ARRAY(arena, bool, kernel->tensors.count);
  follows[kernel->stages.items[place]->target->id] = true;
  for (int at = place + 1; at < kernel->stages.count; at++) {
    const Stage *stage = kernel->stages.items[at];
    const Exprs nodes = stage_nodes(arena, stage);
    bool reads = false;
    FOR_EACH (const Expr *, node, nodes) reads |= node->head.tensor && follows[node->head.tensor->id];
    if (!reads) continue;
    if (find_contraction(arena, stage, &(Contraction){0}) || stage->scan) return false;
    follows[stage->target->id] |= stage->axes.count - stage->reduced >= results;
    if (follows[stage->target->id] && is_parameter(stage->target)) return false;
  }
  return true;
}

// A total over all rows would have to wait for every block, so each row gets a total first.
static const Kernel *with_totals_of_rows(const Kernel *old, const Contraction *contraction) {
  Pool *pool = old->pool;
  Kernel *kernel = begin_form(old);
  FOR_EACH (Stage *, stage, old->stages) {
    if (stage->reduction == REDUCE_SUM && stage->axes.count == 2 && !stage->scan && may_reorder(old, stage) &&
        is_real(type_of(stage->body)) && stage->reduced == 2 && stage->axes.items[0] == contraction->row) {
      const Indices shape = {(const Index **)&contraction->row, 1, 0};
      const Tensor *totals = add_temporary(kernel, format(pool->arena, "%s_rows", stage->target->name), ROLE_LET,
                                           type_of(stage->body), shape);
      Stage *rows = new_stage(pool, totals, shape, NULL, stage->body), *total = NEW(pool->arena, Stage);
      PUSH(pool->arena, kernel->stages, reducing(pool->arena, rows, REDUCE_SUM, stage->axes.items[1]));
      *total = *stage;
      total->axes = (Indices){0};
      total->reduced = 0;
      total->body = result_of(pool, rows);
      stage = reducing(pool->arena, total, REDUCE_SUM, contraction->row);
    }
    PUSH(pool->arena, kernel->stages, stage);
  }
  return kernel;
}

Form with_rows_in_blocks(const Kernel *old, const Machine *machine, int place) {
  const Stage *site = old->stages.items[place];
  Contraction contraction;
  if (site->target->role != ROLE_LET || site->scan || !is_real(type_of(site->body)) || !machine->register_bytes ||
      !can_block(old, site, &contraction) || contraction.row->divided || are_columns_tasks(old, site, &contraction) ||
      !is_reduced_along_rows(old, place))
    return (Form){0};
  const Kernel *by_rows = with_totals_of_rows(old, &contraction);
  while (by_rows->stages.items[place] != site) place++;
  return with_cache_blocks(by_rows, machine, place);
}

Form with_many_rows_in_blocks(const Kernel *old, const Machine *machine, int place) {
  enum { FEWEST_VALUES = 1 << 23, FEWEST_ROWS = 2 * MOST_BLOCK_ROWS };
  Pool *pool = old->pool;
  const Form form = with_rows_in_blocks(old, machine, place);
  Contraction contraction;
  if (!form.kernel || !find_contraction(pool->arena, old->stages.items[place], &contraction)) return (Form){0};
  const Expr *rows = expr_clamp(pool, contraction.row->extent, 0, INT32_MAX),
             *values = expr_binary(pool, OP_MULTIPLY, rows, expr_clamp(pool, contraction.column->extent, 0, INT32_MAX));
  const Expr *is_large = both_needs(pool, expr_with_integer(pool, OP_GREATER_EQUAL, rows, FEWEST_ROWS),
                                    expr_with_integer(pool, OP_GREATER_EQUAL, values, FEWEST_VALUES));
  return (Form){form.kernel, both_needs(pool, is_large, form.needs)};
}
