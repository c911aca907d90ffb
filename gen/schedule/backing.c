// Finds the loops whose last step may back up. See `Backing`.
#include "gen/schedule/schedule.h"

static Backing choose_backing(const Homes *homes, const Nest *loop) {
  if (loop->kind != NEST_LOOP || loop->sequential || loop->pinned || !holds_words(loop)) return BACKS_NEVER;
  const bool has_chunks = holds_chunks(loop);
  bool has_strips = false;
  FOR_EACH (const Home *, home, homes->list)
    FOR_EACH (Use, use, home->uses) {
      if (!encloses(loop, use.leaf)) continue;
      if (use.leaf->profile->stage->scan) return BACKS_NEVER;
      has_strips |= home->tensor->packing.outer || (home->tensor->in_strips && !home->tiles[home->tensor->side]);
    }
  // Chunks are never masked, and a register must not span two strips.
  if (loop->lanes == 1 || (has_chunks && !has_strips)) return BACKS_BY_ELEMENTS;
  return has_chunks ? BACKS_NEVER : BACKS_BY_REGISTERS;
}

void let_loops_back_up(const Homes *homes, Nests nests) {
  FOR_EACH (Nest *, nest, nests) {
    nest->backing = choose_backing(homes, nest);
    let_loops_back_up(homes, nest->children);
  }
}

static const Expr *require_steps(Pool *pool, Nests nests, const Expr *all) {
  FOR_EACH (const Nest *, nest, nests) {
    if (backs_up(nest) && least_extent(nest) > 1)
      all = expr_binary(pool, OP_AND, all,
                        expr_with_integer(pool, OP_GREATER_EQUAL, nest->index->extent, least_extent(nest)));
    all = require_steps(pool, nest->children, all);
  }
  return all;
}

const Expr *has_whole_steps(Pool *pool, Nests nests) {
  const Expr *all = require_steps(pool, nests, expr_truth(pool, true));
  return is_true(all) ? NULL : all;
}
