// Gives an integer sum of products over a long depth the shape of a quantised one: whole blocks, which dots.c can write
// out, and the few terms that they leave over.
#include "gen/rewrite/dots.h"

enum { BLOCK_TERMS = 32 };

static bool is_long_dot(const Stage *stage) {
  if (!multiplies_bytes(stage) || stage->axes.count >= CKGEN_MAX_RANK || !is_true(stage->guard)) return false;
  const Expr *depth = LAST(stage->axes)->extent;
  return depth->range.low >= 0 && (!is_constant(depth) || integer_of(depth) > MOST_DOT_TERMS ||
                                   (integer_of(depth) > BLOCK_TERMS && integer_of(depth) % WORD_BYTES));
}

// The sum over `axes` in place of the stage's last, which they add up to as `place`.
static const Expr *add_part(Kernel *kernel, const Stage *whole, const char *role, Indices axes, const Expr *place) {
  Pool *pool = kernel->pool;
  const Indices kept = result_axes(whole);
  Tensor *sum = add_temporary(kernel, format(pool->arena, "%s_%s", whole->target->name, role), ROLE_LET,
                              type_of(whole->body), kept);
  // A subscript such as `k // 64` does not vary in the rest, so its read could leave that loop when it is empty.
  const Expr *runs = expr_truth(pool, true), *values[MAX_AXES];
  FOR_EACH (const Index *, axis, whole->axes)
    values[axis_at] = axis == LAST(whole->axes) ? place : expr_index(pool, axis);
  if (axes.count == 1) runs = expr_with_integer(pool, OP_GREATER, axes.items[0]->extent, 0);
  Stage *stage = new_stage(pool, sum, kept, NULL, value_at(pool, whole, runs, values));
  for (int at = kept.count; at < whole->axes.count - 1; at++) PUSH(pool->arena, stage->axes, whole->axes.items[at]);
  FOR_EACH (const Index *, axis, axes) PUSH(pool->arena, stage->axes, axis);
  stage->reduction = REDUCE_SUM;
  stage->reduced = stage->axes.count - kept.count;
  stage->texts = whole->texts;
  PUSH(pool->arena, kernel->stages, stage);
  return read_in_full(pool, sum, kept);
}

void add_rest_of_sum(Kernel *kernel, const Stage *whole, const Expr *blocks, int64_t length) {
  Pool *pool = kernel->pool;
  const Index *depth = LAST(whole->axes),
              *rest = new_index(pool, depth->name, expr_with_integer(pool, OP_MODULO, depth->extent, length));
  const Expr *end =
      expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_FLOOR_DIVIDE, depth->extent, length), length);
  Stage *total = NEW(pool->arena, Stage);
  *total = *whole;
  total->body = blocks;
  if (!is_integer_constant(rest->extent, 0))
    total->body = expr_binary(pool, OP_ADD, blocks,
                              add_part(kernel, whole, "rest", (Indices){&rest, 1, 0},
                                       expr_binary(pool, OP_ADD, end, expr_index(pool, rest))));
  if (!is_real(type_of(blocks)) &&
      !range_within(total->body->range, whole->target->range.low, whole->target->range.high))
    total->body = expr_clamp(pool, total->body, whole->target->range.low, whole->target->range.high);
  total->axes = result_axes(whole);
  total->reduction = REDUCE_NONE;
  total->reduced = 0;
  PUSH(pool->arena, kernel->stages, total);
}

static void add_in_blocks(Kernel *kernel, const Stage *whole) {
  Pool *pool = kernel->pool;
  const Index *depth = LAST(whole->axes);
  const Expr *count = expr_with_integer(pool, OP_FLOOR_DIVIDE, depth->extent, BLOCK_TERMS);
  Index *block = new_index(pool, format(pool->arena, "%s_block", depth->name), count);
  block->origin = (Origin){.parts = {depth}, .divisor = BLOCK_TERMS};
  const Index *halves[] = {block, new_index(pool, depth->name, expr_integer(pool, BLOCK_TERMS))};
  const Expr *start = expr_with_integer(pool, OP_MULTIPLY, expr_index(pool, block), BLOCK_TERMS);
  const Expr *place = expr_binary(pool, OP_ADD, start, expr_index(pool, halves[1]));
  add_rest_of_sum(kernel, whole, add_part(kernel, whole, "blocks", (Indices){halves, 2, 0}, place), BLOCK_TERMS);
}

const Kernel *with_dots_in_blocks(const Kernel *old) {
  Kernel *kernel = begin_form(old);
  FOR_EACH (Stage *, stage, old->stages) {
    if (is_long_dot(stage))
      add_in_blocks(kernel, stage);
    else
      PUSH(old->pool->arena, kernel->stages, stage);
  }
  return kernel;
}
