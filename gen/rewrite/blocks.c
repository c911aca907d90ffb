// Turns a sum down the rows of a tensor, such as the gradient of a weight, into partial sums over blocks of rows. Each
// row adds to its block's sums in memory, so the stage can share its loops with those that work a row at a time.
#include "gen/rewrite/rewrite.h"

// A block is a task. Longer ones leave less to add up afterwards, and shorter ones serve more threads.
enum { SHORT_SHIFT = 3, LONG_SHIFT = 5, MANY_ROWS = 16 << LONG_SHIFT, FEWEST_ROWS = 2 << SHORT_SHIFT };

static bool sums_rows(const Kernel *kernel, const Stage *stage) {
  const int kept = stage->axes.count - stage->reduced;
  if (stage->reduction != REDUCE_SUM || !is_real(type_of(stage->body)) || !may_reorder(kernel, stage) || stage->scan ||
      !kept || stage->axes.count > CKGEN_MAX_RANK)
    return false;
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  if (has_varying_extents(stage, nodes)) return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && node->free.count == stage->axes.count &&
        bare_index(read_subscripts(node)[0]) == stage->axes.items[kept])
      return true;
  return false;
}

static const Expr *block_shift(Pool *pool, const Index *rows) {
  const Expr *many = expr_binary(pool, OP_GREATER_EQUAL, rows->extent, expr_integer(pool, MANY_ROWS));
  const Expr *shift = expr_select(pool, many, expr_integer(pool, LONG_SHIFT), expr_integer(pool, SHORT_SHIFT));
  expr_suggest_name(shift, format(pool->arena, "%s_block_shift", rows->name), false);
  return shift;
}

static void add_in_blocks(Kernel *kernel, const Stage *sum) {
  Pool *pool = kernel->pool;
  const int kept = sum->axes.count - sum->reduced, place = sum->reduced - 1;
  const Index *rows = LAST(sum->axes);
  const Expr *one = expr_integer(pool, 1), *zero = expr_integer(pool, 0), *row = expr_index(pool, rows);
  const Expr *shift = block_shift(pool, rows), *length = expr_binary(pool, OP_SHIFT_LEFT, one, shift);
  expr_suggest_name(length, format(pool->arena, "%s_block_length", rows->name), false);
  const Expr *last_row = expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_MAX, rows->extent, zero), one);
  Index *block = new_index(pool, format(pool->arena, "%s_block", rows->name),
                           expr_binary(pool, OP_ADD, expr_binary(pool, OP_SHIFT_RIGHT, last_row, shift), one));
  block->origin = (Origin){.parts = {rows}, .divisor = 1 << LONG_SHIFT};

  Indices shape = {0};
  for (int at = 0; at < sum->axes.count; at++)
    PUSH(pool->arena, shape, at == place ? block : sum->axes.items[(kept + at) % sum->axes.count]);
  const Tensor *parts =
      add_temporary(kernel, format(pool->arena, "%s_parts", sum->target->name), ROLE_CARRY, type_of(sum->body), shape);
  Stage *adder = new_stage(pool, parts, shape, NULL, NULL), *total = NEW(pool->arena, Stage);
  *total = *sum;
  total->body = expr_read(pool, parts, adder->guard, adder->subscripts);
  total->axes = (Indices){0};
  FOR_EACH (const Index *, axis, sum->axes) PUSH(pool->arena, total->axes, axis == rows ? block : axis);
  total->texts = (Strings){0};
  PUSH(pool->arena, total->texts, format(pool->arena, "Add up the blocks of %s.", sum->target->name));

  adder->axes.items[place] = adder->blocked = rows;
  adder->block_length = length;
  adder->accumulates = true;
  adder->texts = sum->texts;
  adder->subscripts[place] = expr_binary(pool, OP_SHIFT_RIGHT, row, shift);
  const Expr *continues = expr_binary(
      pool, OP_NOT_EQUAL, expr_binary(pool, OP_BIT_AND, row, expr_binary(pool, OP_SUBTRACT, length, one)), zero);
  const Head addition = {.op = OP_ADD, .type = type_of(sum->body), .rounding = ROUNDING_FUSES_SECOND};
  adder->body =
      expr_make(pool, addition, (const Expr *[]){expr_read(pool, parts, continues, adder->subscripts), sum->body}, 2);
  PUSH(pool->arena, kernel->stages, adder);
  PUSH(pool->arena, kernel->stages, total);
}

Form with_sums_in_blocks(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
  Pool *pool = old->pool;
  Kernel *kernel = begin_form(old);
  const Expr *pays = expr_truth(pool, true);
  FOR_EACH (Stage *, stage, old->stages) {
    const Expr *enough = sums_rows(old, stage) ? expr_binary(pool, OP_GREATER_EQUAL, LAST(stage->axes)->extent,
                                                             expr_integer(pool, FEWEST_ROWS))
                                               : expr_truth(pool, false);
    if (is_integer_constant(enough, 0)) {
      PUSH(pool->arena, kernel->stages, stage);
      continue;
    }
    add_in_blocks(kernel, stage);
    pays = expr_binary(pool, OP_AND, pays, enough);
  }
  return (Form){kernel->stages.count > old->stages.count ? kernel : NULL, pays};
}
