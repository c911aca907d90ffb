// Lowers integers, which have 64 bits. Beside f32 lanes that takes two registers, so a varying integer is also made as
// its low 32 bits. Those give the whole value where its range is small, and are all that a bit pattern needs.
#include "gen/lower/lowering.h"

// Slopes and starts stay this far from overflow, so that idle lanes cannot wrap.
enum { STEEPEST_SLOPE = 1 << 20 };
static const Range CLEAR_OF_OVERFLOW = {INT64_MIN / 2, INT64_MAX / 2};

static bool fits_lane(Range range) { return range_within(range, INT32_MIN, INT32_MAX); }

Instruction *low_bits(Lowered integer) { return integer.low ? integer.low : integer.value; }

Instruction *narrowest(Lowered integer, Range range) { return fits_lane(range) ? low_bits(integer) : integer.value; }

Lowered lowered_from_unsigned(Lowering *lowering, Instruction *value) {
  if (value->type != TYPE_I32) return lowered_from(lowering, value);
  Builder *builder = &lowering->builder;
  Instruction *wide = build_convert(builder, TYPE_I64, value);
  return (Lowered){.value = build_binary(builder, OP_BIT_AND, wide, build_integer(builder, UINT32_MAX)), .low = value};
}

// Completes an integer from either of its forms; a narrow one must be its whole value.
Lowered lowered_from(Lowering *lowering, Instruction *value) {
  Builder *builder = &lowering->builder;
  if (!value->varying || !is_integer(value->type) || !has_narrow_lanes(lowering)) return (Lowered){.value = value};
  return (Lowered){.value = build_convert(builder, TYPE_I64, value), .low = build_convert(builder, TYPE_I32, value)};
}

static Instruction *add_lanes(Builder *builder, Type type, Instruction *start) {
  return build_binary(builder, OP_ADD, start,
                      build(builder, (Instruction){.op = OP_LANE, .type = type, .varying = true}));
}

Lowered lower_index(Lowering *lowering, const Cursor *cursor) {
  Builder *builder = &lowering->builder;
  Instruction *start = build_binary(builder, OP_ADD, cursor->start, build_integer(builder, copy_offset(cursor)));
  if (cursor->lanes == 1) return (Lowered){.value = start};
  return (Lowered){add_lanes(builder, TYPE_I64, start),
                   has_narrow_lanes(lowering) ? add_lanes(builder, TYPE_I32, start) : NULL, start, 1, NULL};
}

// The operation on whole values, in its plainest form.
static Instruction choose_operation(Lowering *lowering, const Expr *expr, const Lowered *operands) {
  Instruction model = {.op = op_of(expr), .type = TYPE_I64, .wraps = expr->wraps};
  for (int at = 0; at < expr->count; at++) model.operands[at] = operands[at].value;
  const Range a = expr->operands[0]->range, b = expr->operands[expr->count - 1]->range;
  if (model.op == OP_SHIFT_LEFT) model.wraps |= a.low < 0;
  if (model.op != OP_FLOOR_DIVIDE && model.op != OP_MODULO) return model;
  const bool divides = model.op == OP_FLOOR_DIVIDE;
  if (!operands[0].value->varying && !operands[1].value->varying && a.low >= 0 && b.low > 0) {
    model.op = divides ? OP_QUOTIENT : OP_REMAINDER;
  } else if (b.low == b.high && b.low > 0 && !(b.low & (b.low - 1))) {
    model.op = divides ? OP_SHIFT_RIGHT : OP_BIT_AND;
    model.operands[1] = build_integer(&lowering->builder, divides ? __builtin_ctzll((uint64_t)b.low) : b.low - 1);
  }
  return model;
}

// A power of two is left to become a shift.
static bool are_short_factors(const Lowering *lowering, Range a, Range b) {
  const Range constant = a.low == a.high ? a : b;
  return lowering->machine && lowering->machine->has_short_lanes && range_within(a, INT16_MIN, INT16_MAX) &&
         range_within(b, INT16_MIN, INT16_MAX) && (a.low >= 0 || b.low >= 0) &&
         (constant.low != constant.high || __builtin_popcountll((uint64_t)constant.low) > 1);
}

// `word & mask`, if that only clears what a shift has moved from one byte into the next; or NULL.
static Instruction *shift_bytes(Builder *builder, const Instruction *word, const Instruction *mask) {
  const Instruction *count =
      word->op == OP_SHIFT_RIGHT || word->op == OP_SHIFT_RIGHT_UNSIGNED ? word->operands[1] : NULL;
  if (!count || count->varying || !word->varying || count->number.integer > 7 ||
      !is_number(mask, INT64_C(0x01010101) * (UINT8_MAX >> count->number.integer)))
    return NULL;
  return build_binary(builder, OP_SHIFT_BYTES, word->operands[0], word->operands[1]);
}

// The same on 32-bit lanes, or NULL if its low bits depend on high bits of its operands.
static Instruction *lower_narrow(Lowering *lowering, const Expr *expr, const Lowered *operands, Instruction model) {
  const Range a = expr->operands[0]->range, b = expr->operands[expr->count - 1]->range;
  const bool short_shift = model.operands[expr->count - 1]->op == OP_CONSTANT
                               ? model.operands[expr->count - 1]->number.integer < 32
                               : b.high < 32;
  switch (model.op) {
  case OP_NEGATE:
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
  case OP_BIT_AND:
  case OP_BIT_OR:
  case OP_BIT_XOR:
  case OP_SELECT:
  case OP_F16_BITS:
  case OP_F32_BITS: break;
  case OP_CONVERT:
    if (!fits_lane(expr->range)) return NULL;
    break;
  case OP_SHIFT_LEFT:
    if (!short_shift) return NULL;
    break;
  case OP_SHIFT_RIGHT:
    if (!short_shift || (!fits_lane(a) && !range_within(a, 0, UINT32_MAX))) return NULL;
    if (!fits_lane(a)) model.op = OP_SHIFT_RIGHT_UNSIGNED;
    break;
  default:
    if (!fits_lane(a) || !fits_lane(b) || !fits_lane(expr->range)) return NULL;
  }
  if (model.op == OP_BIT_AND && lowering->machine && lowering->machine->shifts_bytes) {
    Instruction *shifted = shift_bytes(&lowering->builder, low_bits(operands[0]), model.operands[1]);
    if (shifted) return shifted;
  }
  if (model.op == OP_MULTIPLY && are_short_factors(lowering, a, b)) model.op = OP_MULTIPLY_SHORTS;
  model.type = TYPE_I32;
  for (int at = 0; at < expr->count; at++)
    if (operands[at].low) model.operands[at] = operands[at].low;
  return build(&lowering->builder, model);
}

// Sums and constant multiples of the lane's index keep its form.
static void follow_slope(Lowering *lowering, const Expr *expr, const Lowered *operands, Lowered *result) {
  Instruction model = {.op = op_of(expr), .type = TYPE_I64, .wraps = expr->wraps};
  int64_t factor = 0;
  for (int at = 0; at < expr->count; at++) {
    model.operands[at] = operands[at].value->varying ? operands[at].start : operands[at].value;
    if (!model.operands[at]) return;
    if (is_constant(expr->operands[at])) factor = integer_of(expr->operands[at]);
  }
  const int64_t a = operands[0].slope, b = operands[1].slope;
  if (model.op == OP_ADD) result->slope = a + b;
  if (model.op == OP_SUBTRACT) result->slope = a - b;
  if (model.op == OP_NEGATE) result->slope = -a;
  if (model.op == OP_MULTIPLY && factor > -STEEPEST_SLOPE && factor < STEEPEST_SLOPE) result->slope = (a + b) * factor;
  if (result->slope <= -STEEPEST_SLOPE || result->slope >= STEEPEST_SLOPE) result->slope = 0;
  if (result->slope) result->start = build(&lowering->builder, model);
}

// The remainders of a run of integers take one division, beside those of the lanes' numbers, which leave the loop.
static Instruction *wrap_lanes(Builder *builder, Instruction *start, Instruction *divisor) {
  Instruction *lane = build(builder, (Instruction){.op = OP_LANE, .type = TYPE_I64, .varying = true});
  Instruction *below = build_binary(builder, OP_SUBTRACT, build_binary(builder, OP_MODULO, start, divisor), divisor);
  Instruction *sum = build_binary(builder, OP_ADD, below, build_binary(builder, OP_MODULO, lane, divisor));
  return build_select(builder, build_binary(builder, OP_LESS, sum, build_integer(builder, 0)),
                      build_binary(builder, OP_ADD, sum, divisor), sum);
}

// Data that is wrapped into a period mostly lies there already, and then no lane need divide.
static Instruction *wrap_if_outside(Builder *builder, Instruction model) {
  Instruction *dividend = model.operands[0], *result = declare_variable(builder, "wrapped", dividend);
  Instruction *is_below = build_binary(builder, OP_LESS, dividend, build_integer(builder, 0));
  Instruction *is_outside =
      build_binary(builder, OP_OR, is_below, build_binary(builder, OP_GREATER_EQUAL, dividend, model.operands[1]));
  open_if(builder, build_unary(builder, OP_ANY, is_outside));
  model.varying = true;
  model.operands[1] = build_varying(builder, TYPE_I64, model.operands[1]);
  set_variable(builder, result, append(builder, model));
  close_block(builder);
  return result;
}

Lowered lower_integer_op(Lowering *lowering, const Expr *expr, const Lowered *operands) {
  Builder *builder = &lowering->builder;
  const Instruction model = choose_operation(lowering, expr, operands);
  if (model.op == OP_MODULO && operands[0].slope == 1 && !operands[1].value->varying && !expr->operands[0]->wraps &&
      expr->operands[1]->range.low >= 0)
    return lowered_from(lowering, wrap_lanes(builder, operands[0].start, operands[1].value));
  if (model.op == OP_MODULO && expr->reads && operands[0].value->varying && is_static(expr->operands[1]) &&
      !is_constant(expr->operands[1]) && lowering->leaf && !has_only_lanes(lowering))
    return lowered_from(lowering, wrap_if_outside(builder, model));
  Lowered result = {.value = build(builder, model)};
  result.value->is_data = true;
  if (!result.value->varying) return result;
  follow_slope(lowering, expr, operands, &result);
  if (!has_narrow_lanes(lowering)) return result;
  result.pair = lower_short_op(lowering, expr, operands, model);
  result.low = lower_narrow(lowering, expr, operands, model);
  if (!result.low) {
    result.low = build_convert(builder, TYPE_I32, result.value);
  } else if (fits_lane(expr->range)) {
    result.value = build_convert(builder, TYPE_I64, result.low);
  } else if (range_within(expr->range, 0, UINT32_MAX)) {
    result.value = lowered_from_unsigned(lowering, result.low).value;
  }
  return result;
}

// `rising op bound`, where `rising` goes up by one a lane, is a run of lanes.
static Instruction *compare_rising(Builder *builder, Op op, Instruction *start, Instruction *bound) {
  if (op == OP_LESS_EQUAL || op == OP_GREATER)
    start = build_binary(builder, OP_SUBTRACT, start, build_integer(builder, 1));
  Instruction *below = build(
      builder, (Instruction){.op = OP_LANES_BELOW, .type = TYPE_BOOL, .varying = true, .operands = {start, bound}});
  return op == OP_LESS || op == OP_LESS_EQUAL ? below : build_unary(builder, OP_NOT, below);
}

Instruction *lower_integer_comparison(Lowering *lowering, const Expr *expr, const Lowered *operands) {
  const Op op = op_of(expr);
  for (int side = 0; side < 2 && mirrored_comparison(op) != op; side++) {
    Instruction *other = operands[1 - side].value;
    if (operands[side].slope == 1 && !other->varying &&
        range_within(expr->operands[side]->range, CLEAR_OF_OVERFLOW.low, CLEAR_OF_OVERFLOW.high))
      return compare_rising(&lowering->builder, side ? mirrored_comparison(op) : op, operands[side].start, other);
  }
  // A bounds test stays in narrow lanes, however large the limit is.
  if (op == OP_LESS && operands[0].low && fits_lane(expr->operands[0]->range) && !operands[1].value->varying &&
      expr->operands[1]->range.low >= 0 && !fits_lane(expr->operands[1]->range)) {
    Builder *builder = &lowering->builder;
    Instruction *last = build_binary(builder, OP_SUBTRACT, operands[1].value, build_integer(builder, 1));
    return build_binary(builder, OP_LESS_EQUAL, operands[0].low,
                        build_binary(builder, OP_MIN, last, build_integer(builder, INT32_MAX)));
  }
  const bool narrow = fits_lane(expr->operands[0]->range) && fits_lane(expr->operands[1]->range);
  return build_binary(&lowering->builder, op, narrow ? low_bits(operands[0]) : operands[0].value,
                      narrow ? low_bits(operands[1]) : operands[1].value);
}
