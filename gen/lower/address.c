// The arithmetic of offsets. An offset within a tensor cannot overflow, so none of it wraps.
#include "gen/lower/address.h"

enum { MAX_DEPTH = 8, SMALL = 1 << 20 };

// A subscript this far out of range still gives an offset in bytes that does not overflow.
static const int64_t HARMLESS = INT64_C(1) << 58;

static int64_t wrapping(Op op, int64_t a, int64_t b) {
  return apply_op(op, TYPE_I64, TYPE_I64, (Number[]){{.integer = a}, {.integer = b}}).integer;
}

static void add_addend(Lowering *lowering, Offset *offset, Addend addend) {
  if (addend.value->op == OP_CONSTANT) {
    offset->constant =
        wrapping(OP_ADD, offset->constant, wrapping(OP_MULTIPLY, addend.value->number.integer, addend.factor));
    return;
  }
  int at = 0;
  while (at < offset->addends.count && offset->addends.items[at].value != addend.value) at++;
  if (at == offset->addends.count) PUSH(lowering->arena, offset->addends, (Addend){addend.value, 0});
  offset->addends.items[at].factor = wrapping(OP_ADD, offset->addends.items[at].factor, addend.factor);
}

static Instruction *add_optional(Builder *builder, Instruction *a, Instruction *b) {
  return a && b ? build_binary(builder, OP_ADD, a, b) : a ? a : b;
}

// Scattered offsets are narrow only while nothing is added to them or multiplies them.
static Instruction *widened(Builder *builder, Instruction *scattered) {
  return scattered ? build_convert(builder, TYPE_I64, scattered) : NULL;
}

Offset add_offsets(Lowering *lowering, Offset a, Offset b) {
  Builder *builder = &lowering->builder;
  Offset sum = {.constant = wrapping(OP_ADD, a.constant, b.constant), .step = add_optional(builder, a.step, b.step)};
  sum.scattered = a.scattered ? a.scattered : b.scattered;
  if (a.scattered && b.scattered) {
    Instruction *first = widened(builder, a.scattered);
    sum.scattered = build_binary(builder, OP_ADD, first, widened(builder, b.scattered));
  }
  FOR_EACH (Addend, addend, a.addends) add_addend(lowering, &sum, addend);
  FOR_EACH (Addend, addend, b.addends) add_addend(lowering, &sum, addend);
  return sum;
}

static Instruction *name_offset(const Builder *builder, Instruction *offset) {
  const Block *block = offset->block;
  while (block->owner && !block->owner->counter) block = block->parent;
  if (!offset->name)
    offset->name = block->owner ? format(builder->arena, "at_%s", block->owner->counter->name) : "step";
  return offset;
}

// Adds from the outermost loop in, so that each partial sum lands in the loop that last changes it.
static Instruction *sum_addends(Lowering *lowering, Offset offset) {
  Builder *builder = &lowering->builder;
  Instruction *sum = build_integer(builder, 0);
  for (int depth = 0; depth <= builder->block->depth; depth++)
    FOR_EACH (Addend, addend, offset.addends) {
      if (addend.value->block->depth != depth) continue;
      const bool subtracts = addend.factor < 0 && addend.factor != INT64_MIN && !is_number(sum, 0);
      Instruction *term = build_binary(builder, OP_MULTIPLY, addend.value,
                                       build_integer(builder, subtracts ? -addend.factor : addend.factor));
      sum = name_offset(builder,
                        build_binary(builder, subtracts ? OP_SUBTRACT : OP_ADD, sum, name_offset(builder, term)));
    }
  return sum;
}

Offset scale_offset(Lowering *lowering, Offset offset, Instruction *factor) {
  Builder *builder = &lowering->builder;
  if (is_number(factor, 1)) return offset;
  Offset scaled = {0};
  // The step is worked out before its loop, which may have too few lanes to take one.
  if (offset.step)
    scaled.step = name_offset(
        builder,
        build(builder,
              (Instruction){.op = OP_MULTIPLY, .type = TYPE_I64, .operands = {offset.step, factor}, .wraps = true}));
  if (offset.scattered)
    scaled.scattered = build_binary(builder, OP_MULTIPLY, widened(builder, offset.scattered), factor);
  if (factor->op == OP_CONSTANT) {
    FOR_EACH (Addend, addend, offset.addends)
      add_addend(lowering, &scaled,
                 (Addend){addend.value, wrapping(OP_MULTIPLY, addend.factor, factor->number.integer)});
    scaled.constant = wrapping(OP_MULTIPLY, offset.constant, factor->number.integer);
    return scaled;
  }
  // The constant is multiplied with the rest. Alone, that product would leave the loop that keeps it in range.
  const bool falls = offset.constant < 0 && offset.constant != INT64_MIN;
  Instruction *sum = build_binary(builder, falls ? OP_SUBTRACT : OP_ADD, sum_addends(lowering, offset),
                                  build_integer(builder, falls ? -offset.constant : offset.constant));
  add_addend(lowering, &scaled,
             (Addend){name_offset(builder, build_binary(builder, OP_MULTIPLY, name_offset(builder, sum), factor)), 1});
  return scaled;
}

Offset uniform_offset(Lowering *lowering, Instruction *value, int64_t slope) {
  Offset offset = {.step = slope ? build_integer(&lowering->builder, slope) : NULL};
  add_addend(lowering, &offset, (Addend){value, 1});
  return offset;
}

// A hart's gather takes 32 bits of bytes.
static Offset scattered_offset(const Lowering *lowering, Lowered whole, Range range) {
  const bool is_far = lowering->machine->gathers_by_bytes && !range_within(range, INT32_MIN / 8, INT32_MAX / 8);
  return (Offset){.scattered = is_far ? whole.value : narrowest(whole, range)};
}

static Offset decompose(Lowering *lowering, const Expr *expr, int depth) {
  Builder *builder = &lowering->builder;
  const Lowered whole = lower_expr(lowering, expr);
  const Op op = depth < MAX_DEPTH && !is_static(expr) ? op_of(expr) : OP_COUNT;
  if (op == OP_INDEX) {
    const Cursor *cursor = cursor_of(lowering, expr->head.index);
    const Offset copy = {.constant = copy_offset(cursor)};
    return add_offsets(lowering, uniform_offset(lowering, cursor->start, cursor->lanes > 1), copy);
  }
  if (op == OP_NEGATE)
    return scale_offset(lowering, decompose(lowering, expr->operands[0], depth + 1), build_integer(builder, -1));
  if (op == OP_ADD || op == OP_SUBTRACT) {
    const Offset a = decompose(lowering, expr->operands[0], depth + 1),
                 b = decompose(lowering, expr->operands[1], depth + 1);
    return add_offsets(lowering, a, scale_offset(lowering, b, build_integer(builder, op == OP_ADD ? 1 : -1)));
  }
  for (int side = 0; side < 2 && op == OP_MULTIPLY; side++)
    if (is_static(expr->operands[side])) {
      const Offset other = decompose(lowering, expr->operands[1 - side], depth + 1);
      return scale_offset(lowering, other, lower_expr(lowering, expr->operands[side]).value);
    }
  if (!whole.value->varying) return uniform_offset(lowering, whole.value, 0);
  return whole.slope ? uniform_offset(lowering, whole.start, whole.slope)
                     : scattered_offset(lowering, whole, expr->range);
}

Offset offset_of(Lowering *lowering, const Expr *subscript) {
  const Lowered whole = lower_expr(lowering, subscript);
  const Offset offset = decompose(lowering, subscript, 0);
  return offset.scattered ? scattered_offset(lowering, whole, subscript->range) : offset;
}

Offset guarded_offset(Lowering *lowering, const Expr *subscript, Instruction *guard, Instruction *mask, bool last) {
  Builder *builder = &lowering->builder;
  const int64_t harmless = last ? HARMLESS : SMALL;
  if (bare_index(subscript) || range_within(subscript->range, -harmless, harmless))
    return offset_of(lowering, subscript);
  const Lowered whole = lower_expr(lowering, subscript);
  if (whole.value->varying && !whole.slope) return scattered_offset(lowering, whole, subscript->range);
  Instruction *start = whole.slope ? whole.start : whole.value, *zero = build_integer(builder, 0);
  if (guard) start = build_select(builder, guard, start, zero);
  if (mask && whole.slope) start = build_select(builder, build_unary(builder, OP_ANY, mask), start, zero);
  return uniform_offset(lowering, start, whole.slope);
}

void address_access(Lowering *lowering, Offset offset, bool stores, Instruction *access) {
  Builder *builder = &lowering->builder;
  // Steps in two dimensions may cancel. A store stays one of lanes even so, as each has its own value and mask.
  if (!stores && offset.step && is_number(offset.step, 0)) offset.step = NULL;
  access->operands[ACCESS_OFFSET] = sum_addends(lowering, offset);
  access->number.integer = offset.constant;
  access->varying = offset.step || offset.scattered;
  access->op = stores ? OP_STORE : OP_LOAD;
  if (offset.scattered) {
    access->op = stores ? OP_SCATTER : OP_GATHER;
    if (offset.step) {
      Instruction *lane = build(builder, (Instruction){.op = OP_LANE, .type = TYPE_I64, .varying = true});
      Instruction *stepped = build_binary(builder, OP_MULTIPLY, lane, offset.step);
      offset.scattered = build_binary(builder, OP_ADD, widened(builder, offset.scattered), stepped);
    }
    access->operands[ACCESS_SPREAD] = offset.scattered;
  } else if (offset.step && !is_number(offset.step, 1)) {
    access->op = stores ? OP_STORE_STRIDED : OP_LOAD_STRIDED;
    access->operands[ACCESS_SPREAD] = offset.step;
  }
}
