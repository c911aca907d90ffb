// Gives each share a range of a scatter's target. All shares go through all the terms, and skip those of the others, so
// each element still takes its terms in order, and the bits do not depend on the number of shares.
#include "gen/rewrite/parts.h"

// The first dimension that data subscripts, if no axis can give tasks before the first that takes part; or -1.
static int find_scattered_dimension(const Stage *stage, Pool *pool) {
  if (stage->scan || stage->reduction || stage->accumulates || stage->target->is_view || !stage->axes.count ||
      stage->axes.count == MAX_AXES || is_parallel(pool, stage, stage->axes.items[0]))
    return -1;
  for (int at = 0; at < stage->target->rank; at++)
    if (stage->subscripts[at]->reads && has_index(stage->subscripts[at]->free, stage->axes.items[0])) return at;
  return -1;
}

static Stage *keep_to_range(Pool *pool, const Stage *old, int dimension, const Index *share) {
  const Expr *subscript = old->subscripts[dimension], *count = old->target->dimensions[dimension];
  const Expr *zero = expr_integer(pool, 0), *one = expr_integer(pool, 1);
  const Expr *length = expr_binary(pool, OP_FLOOR_DIVIDE, expr_clamp(pool, count, 0, INT64_MAX / 2), share->extent);
  length = expr_binary(pool, OP_ADD, length, one);
  const Expr *begin =
      expr_clamp(pool, expr_binary(pool, OP_MULTIPLY, expr_index(pool, share), length), 0, INT64_MAX / 2);
  length = expr_binary(pool, OP_MIN, length, expr_binary(pool, OP_SUBTRACT, count, begin));
  expr_suggest_name(begin, "own_begin", false);
  expr_suggest_name(length, "own_count", false);

  const Expr *place = expr_binary(pool, OP_SUBTRACT, subscript, begin);
  const Expr *guard = expr_binary(pool, OP_AND, expr_binary(pool, OP_GREATER_EQUAL, place, zero),
                                  expr_binary(pool, OP_LESS, place, length));
  const Exprs tests = conjuncts(pool->arena, old->guard);
  FOR_EACH (const Expr *, test, tests)
    if (test != expr_binary(pool, OP_GREATER_EQUAL, subscript, zero) &&
        test != expr_binary(pool, OP_LESS, subscript, count))
      guard = expr_binary(pool, OP_AND, guard, test);

  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  stage->axes = (Indices){0};
  for (int at = -1; at < old->axes.count; at++) PUSH(pool->arena, stage->axes, at < 0 ? share : old->axes.items[at]);
  stage->guard = guard;
  stage->body =
      replace_node(pool, old->body, result_of(pool, old), expr_read(pool, old->target, guard, old->subscripts));
  stage->scatters = REDUCE_NONE;
  return stage;
}

Form with_owned_ranges(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  const int dimension = machine->workers ? -1 : find_scattered_dimension(site, pool);
  if (dimension < 0 || has_varying_extents(site, stage_nodes(pool->arena, site))) return (Form){0};
  Index *share = new_index(pool, "owner", expr_clamp(pool, expr_shares(old), 1, INT32_MAX));
  share->counts_shares = true;
  return (Form){with_stage(old, place, keep_to_range(pool, site, dimension, share)), NULL};
}
