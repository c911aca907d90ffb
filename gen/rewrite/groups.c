// Cuts an axis of results into the groups that read the same operand, as heads do with `keys[h // (H // G)]`. A tile of
// rows then loads it once.
#include "gen/rewrite/parts.h"

enum { USUAL_GROUP = 4 }; // for the cost model, which cannot guess a quotient of sizes

// The quotient of a kept axis by which a reduction subscripts an operand; or NULL.
static const Expr *find_group(const Kernel *kernel, const Stage *stage) {
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  FOR_EACH (const Expr *, read, nodes)
    for (int at = 1; read->head.tensor && at < read->count; at++) {
      const Expr *group = read->operands[at];
      const Index *axis = op_of(group) == OP_FLOOR_DIVIDE ? bare_index(group->operands[0]) : NULL;
      if (axis && is_static(group->operands[1]) && group->operands[1]->range.low >= 0 &&
          has_index(read->free, LAST(stage->axes)) &&
          axis != stage->axes.items[stage->axes.count - stage->reduced - 1] && can_tile(kernel, stage, axis))
        return group;
    }
  return NULL;
}

Form with_groups_of_rows(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  const bool fits = !machine->workers && site->reduction && site->reduced < site->axes.count && !site->scan &&
                    old->stages.count <= MOST_COPIED_STAGES;
  const Expr *group = fits ? find_group(old, site) : NULL;
  if (!group) return (Form){0};
  const Index *axis = bare_index(group->operands[0]);
  const Expr *divisor = group->operands[1];
  const Expr *length =
      is_constant(divisor) && integer_of(divisor) ? divisor : length_of_group(pool, axis->extent, divisor);
  expr_suggest_name(length, format(pool->arena, "%s_group_length", axis->name), false);
  Halves halves = halve_axis_by(pool, axis, length);
  halves.quotient = group;
  if (!is_constant(length)) {
    Index *block = (Index *)halves.block;
    block->origin.divisor = USUAL_GROUP;
    block->origin.length = ((Index *)halves.part)->origin.length = expr_integer(pool, USUAL_GROUP);
  }
  return (Form){with_tiled_axis(old, axis, halves, NULL, NULL), NULL};
}
