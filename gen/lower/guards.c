// Tests a store's guard once, around all the loops that do not change it. A skipped store then costs nothing more, and
// the accesses of the others need no test of their own.
#include "gen/lower/lowering.h"

Instruction *both_hold(Lowering *lowering, Instruction *a, Instruction *b) {
  Builder *builder = &lowering->builder;
  if (!a || !b) return a ? a : b;
  const Instruction *above = a->op == OP_AND ? a->operands[1] : a;
  if (!lowering->machine || lowering->machine->most_threads || a->varying || b->varying || b->op != OP_LESS ||
      above->op != OP_GREATER_EQUAL || above->operands[0] != b->operands[0] || !is_number(above->operands[1], 0))
    return build_binary(builder, OP_AND, a, b);
  Instruction *limit = b->operands[1];
  const bool is_size = limit->op == OP_PARAMETER && limit->is_count;
  Instruction *within = build_binary(builder, OP_IS_WITHIN, b->operands[0],
                                     is_size ? limit : build_binary(builder, OP_MAX, limit, above->operands[1]));
  return both_hold(lowering, above == a ? NULL : a->operands[0], within);
}

bool is_proven(const Lowering *lowering, const Expr *condition) {
  const Block *branch = type_of(condition) == TYPE_BOOL ? map_get(&lowering->proven, condition) : NULL;
  return branch && !branch->closed;
}

static bool has_one_value(const Lowering *lowering, const Nest *nest, const Expr *test) {
  FOR_EACH (const Index *, index, test->free) {
    const Cursor *cursor = enclosing_loop(nest, index) ? cursor_of(lowering, index) : NULL;
    if (!cursor || cursor->lanes > 1 || cursor->end - cursor->first > 1) return false;
  }
  return test->reads && !is_proven(lowering, test);
}

bool open_guard(Lowering *lowering, const Nest *nest) {
  Builder *builder = &lowering->builder;
  const Nest *leaf = lowering->schedule->leaves.items[nest->first];
  const Stage *stage = leaf->profile->stage;
  if (nest->first < nest->last || nest->scan || lowering->machine->workers || lowering->root || stage->reduction)
    return false;
  const Exprs all = conjuncts(lowering->arena, stage->guard);
  Exprs tests = {0};
  Instruction *holds = NULL;
  FOR_EACH (const Expr *, test, all) {
    if (!has_one_value(lowering, nest, test)) continue;
    first_copy(lowering, leaf, test->free);
    Instruction *own = lower_expr(lowering, test).value;
    if (own->varying) continue;
    holds = both_hold(lowering, holds, own);
    PUSH(lowering->arena, tests, test);
  }
  if (!holds) return false;
  suggest_name(holds, "inside");
  const Block *branch = open_if(builder, holds)->body;
  FOR_EACH (const Expr *, test, tests) map_put(lowering->arena, &lowering->proven, test, branch);
  return true;
}
