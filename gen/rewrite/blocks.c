// Turns a sum down the rows of a tensor, such as the gradient of a weight, into partial sums over blocks of rows. Each
// row adds to its block's sums in memory, so the stage can share its loops with those that work a row at a time.
#include "gen/rewrite/parts.h"

// A block is a task. Longer ones leave less to add up afterwards, and shorter ones serve more threads.
enum { SHORT_BLOCK = 8, LONG_BLOCK = 32, MANY_ROWS = 16 * LONG_BLOCK, FEWEST_ROWS = 2 * SHORT_BLOCK };

static bool sums_rows(const Kernel *kernel, const Stage *stage) {
  const int kept = stage->axes.count - stage->reduced;
  if (stage->reduction != REDUCE_SUM || !is_real(type_of(stage->body)) || !may_reorder(kernel, stage) || stage->scan ||
      !kept || stage->axes.count >= CKGEN_MAX_RANK)
    return false;
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  if (has_varying_extents(stage, nodes)) return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && node->free.count == stage->axes.count &&
        bare_index(read_subscripts(node)[0]) == stage->axes.items[kept])
      return true;
  return false;
}

static Halves halve_rows(Pool *pool, const Index *rows) {
  const Expr *many = expr_binary(pool, OP_GREATER_EQUAL, rows->extent, expr_integer(pool, MANY_ROWS));
  const Expr *length = expr_select(pool, many, expr_integer(pool, LONG_BLOCK), expr_integer(pool, SHORT_BLOCK));
  expr_suggest_name(length, format(pool->arena, "%s_block_length", rows->name), false);
  return halve_axis(pool, rows, length, expr_integer(pool, LONG_BLOCK));
}

// A stage that stores the terms of a sum, rows first. It is cut like its neighbours, and then made to add them up.
static Stage *list_terms(Kernel *kernel, const Stage *sum) {
  const int kept = sum->axes.count - sum->reduced;
  Indices shape = {0};
  for (int at = 0; at < sum->axes.count; at++)
    PUSH(kernel->pool->arena, shape, sum->axes.items[(kept + at) % sum->axes.count]);
  const Tensor *terms = add_temporary(kernel, "terms", ROLE_LET, type_of(sum->body), shape);
  Stage *stage = new_stage(kernel->pool, terms, shape, NULL, sum->body);
  stage->texts = sum->texts;
  return stage;
}

static void add_in_blocks(Kernel *kernel, const Stage *sum, const Stage *terms, Halves rows) {
  Pool *pool = kernel->pool;
  Indices shape = {0};
  FOR_EACH (const Index *, axis, terms->axes)
    if (axis != rows.part) PUSH(pool->arena, shape, axis);
  const Tensor *parts =
      add_temporary(kernel, format(pool->arena, "%s_parts", sum->target->name), ROLE_CARRY, type_of(sum->body), shape);
  Stage *adder = new_stage(pool, parts, shape, NULL, NULL), *total = NEW(pool->arena, Stage);
  *total = *sum;
  total->body = expr_read(pool, parts, adder->guard, adder->subscripts);
  total->axes = (Indices){0};
  FOR_EACH (const Index *, axis, sum->axes)
    PUSH(pool->arena, total->axes, axis == rows.part->divided ? rows.block : axis);
  total->texts = (Strings){0};
  PUSH(pool->arena, total->texts, format(pool->arena, "Add up the blocks of %s.", sum->target->name));

  adder->axes = terms->axes;
  adder->accumulates = true;
  adder->texts = terms->texts;
  const Expr *continues = expr_binary(pool, OP_NOT_EQUAL, expr_index(pool, rows.part), expr_integer(pool, 0));
  const Head addition = {.op = OP_ADD, .type = type_of(sum->body), .rounding = ROUNDING_FUSES_SECOND};
  adder->body =
      expr_make(pool, addition, (const Expr *[]){expr_read(pool, parts, continues, adder->subscripts), terms->body}, 2);
  PUSH(pool->arena, kernel->stages, adder);
  PUSH(pool->arena, kernel->stages, total);
}

Form with_sums_in_blocks(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  Pool *pool = old->pool;
  if (!sums_rows(old, old->stages.items[place])) return (Form){0};
  const Index *rows = LAST(old->stages.items[place]->axes);
  if (rows->origin.divisor > 1) return (Form){0};
  Kernel *listed = begin_form(old);
  FOR_EACH (Stage *, stage, old->stages)
    PUSH(pool->arena, listed->stages,
         sums_rows(old, stage) && LAST(stage->axes) == rows ? list_terms(listed, stage) : stage);
  const Halves halves = halve_rows(pool, rows);
  const Kernel *tiled = with_tiled_axis(listed, rows, halves, NULL, NULL);
  Kernel *kernel = begin_form(tiled);
  FOR_EACH (Stage *, stage, tiled->stages) {
    Stage *original = old->stages.items[stage_at];
    if (listed->stages.items[stage_at] == original)
      PUSH(pool->arena, kernel->stages, stage);
    else
      add_in_blocks(kernel, original, stage, halves);
  }
  return (Form){kernel, expr_binary(pool, OP_GREATER_EQUAL, rows->extent, expr_integer(pool, FEWEST_ROWS))};
}
