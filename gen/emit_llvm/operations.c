// Prints arithmetic. All but a few operations are generic, since LLVM aborts on an intrinsic that the CPU lacks.
#include "gen/emit_llvm/printer.h"

enum { MOST_LANES = 16, CURRENT_ROUNDING = 4 };

static Value intrinsic(Printer *printer, const char *name, const Value *operands, int count) {
  return call(printer, operands[0], format(printer->arena, "llvm.%s.%s", name, mangled(printer, operands[0])), operands,
              count);
}

static Value negated(Printer *printer, Value a) {
  return is_real_value(a) ? emit(printer, a, "fneg %s", typed(printer, a))
                          : binary(printer, "sub", integer_like(printer, a, 0), a);
}

static Value extreme(Printer *printer, Op op, Value a, Value b) {
  const bool least = op == OP_MIN || op == OP_LESSER, real = is_real_value(a);
  const Value chosen = choose(printer,
                              compare(printer,
                                      real    ? (least ? "olt" : "ogt")
                                      : least ? "slt"
                                              : "sgt",
                                      a, b),
                              a, b);
  return real && (op == OP_MIN || op == OP_MAX) ? choose(printer, compare(printer, "uno", a, a), a, chosen) : chosen;
}

// Integers ------------------------------------------------------------------------------------------------------------

// Rounds toward minus infinity. The divisors 0 and -1, which would trap, are worked out apart.
static Value divide_down(Printer *printer, Op op, Value a, Value divisor) {
  const Value b = frozen(printer, divisor), zero = integer_like(printer, a, 0);
  const Value apart = compare_with(printer, "ule", with_integer(printer, "add", b, 1), 1),
              safe = choose(printer, apart, integer_like(printer, a, 1), b);
  const Value rest = binary(printer, "srem", a, safe), inexact = compare_with(printer, "ne", rest, 0);
  const Value over = binary(printer, "and", inexact, compare_with(printer, "slt", binary(printer, "xor", a, b), 0));
  if (op == OP_MODULO) return binary(printer, "add", rest, choose(printer, over, b, zero));
  const Value quotient = binary(printer, "sdiv", a, safe),
              down = binary(printer, "sub", quotient, cast(printer, "zext", over, a.element));
  return choose(printer, apart, binary(printer, "mul", a, b), down);
}

static Value overflows(Printer *printer, const char *operation, Value a, Value b) {
  const Value flag = with_element(a, "i1"),
              pair = {format(printer->arena, "{%s, %s}", type_text(printer, a), type_text(printer, flag)), 1, NULL};
  const char *name = format(printer->arena, "llvm.s%s.with.overflow.%s", operation, mangled(printer, a));
  return emit(printer, flag, "extractvalue %s, 1", typed(printer, call(printer, pair, name, (Value[]){a, b}, 2)));
}

static Value combine_counts(Printer *printer, Op op, Value a, Value b) {
  const Value too_many = integer_like(printer, a, -1),
              negative = compare_with(printer, "slt", binary(printer, "or", a, b), 0);
  if (op == OP_COUNT_SUM) {
    const Value room = binary(printer, "sub", integer_like(printer, a, INT64_MAX - WORKSPACE_ALIGNMENT), a);
    const Value lines =
        with_integer(printer, "and", with_integer(printer, "add", b, WORKSPACE_ALIGNMENT - 1), -WORKSPACE_ALIGNMENT);
    const Value fails = binary(printer, "or", negative, compare(printer, "sgt", b, room));
    return choose(printer, fails, too_many, binary(printer, "add", a, lines));
  }
  const Value fails = binary(printer, "or", negative, overflows(printer, "mul", a, b)),
              first_empty = compare_with(printer, "eq", a, 0);
  const Value product = choose(printer, fails, too_many, binary(printer, "mul", a, b));
  return choose(printer, binary(printer, "or", first_empty, compare_with(printer, "eq", b, 0)),
                integer_like(printer, a, 0), product);
}

static Value share_start(Printer *printer, Value tasks, Value share, Value shares) {
  const Value even = binary(printer, "mul", binary(printer, "sdiv", tasks, shares), share);
  return binary(printer, "add", even, extreme(printer, OP_MIN, share, binary(printer, "srem", tasks, shares)));
}

static Value count_steps(Printer *printer, Value count, Value step) {
  const Value whole = binary(printer, "udiv", count, step),
              rest = compare_with(printer, "ne", binary(printer, "urem", count, step), 0);
  return binary(printer, "add", whole, cast(printer, "zext", rest, "i64"));
}

// Reals ---------------------------------------------------------------------------------------------------------------

static Value call_each_lane(Printer *printer, const char *name, const Value *operands, int count) {
  Value result = with_element(operands[0], operands[0].element);
  if (result.lanes == 1) return call(printer, result, name, operands, count);
  for (int lane = 0; lane < result.lanes; lane++) {
    Value scalars[2] = {{0}};
    for (int at = 0; at < count; at++) scalars[at] = lane_of(printer, operands[at], lane);
    result = with_lane(printer, result, lane, call(printer, (Value){result.element, 1, NULL}, name, scalars, count));
  }
  return result;
}

static Value call_library(Printer *printer, const Instruction *instruction, const Value *operands) {
  const OpInfo *info = op_info(instruction->op);
  const Value a = operands[0];
  if (instruction->library != LIBRARY_SLEEF)
    return call_each_lane(printer, format(printer->arena, "%s%s", info->name, is_a(a, "float") ? "f" : ""), operands,
                          info->operands);
  const char *symbol =
      sleef_symbol(printer->arena, instruction->op, instruction->type, a.lanes, printer->machine->sleef_family);
  return call(printer, a, symbol, operands, info->operands);
}

static Value scale_by_instruction(Printer *printer, Value a, Value exponent) {
  const bool single = is_a(a, "float");
  const Value arguments[] = {
      a, exponent, a, {single ? "i16" : "i8", 1, "-1"}, integer_like(printer, type_for(TYPE_I32, 1), CURRENT_ROUNDING)};
  return call(printer, a, single ? printer->machine->llvm->scale_f32 : printer->machine->llvm->scale_f64, arguments,
              COUNT_OF(arguments));
}

static Value times_power(Printer *printer, Value a, Value biased) {
  const Value bits = with_integer(printer, "shl", biased, is_a(a, "float") ? 23 : 52);
  return binary(printer, "fmul", a, cast(printer, "bitcast", bits, a.element));
}

// A whole exponent plus twice the bias, in the low bits of an integer. AVX2 cannot convert an f64 to 64 bits.
static Value twice_biased(Printer *printer, Value exponent) {
  if (is_a(exponent, "float"))
    return with_integer(printer, "add", frozen(printer, cast(printer, "fptosi", exponent, "i32")), INT64_C(2) * 127);
  return cast(printer, "bitcast", binary(printer, "fadd", exponent, real_like(printer, exponent, 0x1.8p52 + 2 * 1023)),
              "i64");
}

// In two steps, because the power of two itself may not be a float.
static Value print_scale(Printer *printer, Value a, Value exponent) {
  if (printer->machine->scales) return scale_by_instruction(printer, a, exponent);
  const Value both = twice_biased(printer, exponent);
  const Value first = with_integer(printer, "lshr", both, 1), half_way = times_power(printer, a, first);
  return times_power(printer, half_way, binary(printer, "sub", both, first));
}

static Value print_ldexp(Printer *printer, Value a, Value exponent) {
  enum { FARTHEST = 400 }; // takes any float to 0 or to infinity
  if (a.lanes > 1 && printer->machine->scales)
    return scale_by_instruction(printer, a, cast(printer, "sitofp", exponent, a.element));
  if (a.lanes == 1 || is_a(a, "double"))
    return call_each_lane(printer, is_a(a, "float") ? "ldexpf" : "ldexp",
                          (Value[]){a, cast(printer, "trunc", exponent, "i32")}, 2);
  // The product is exact in f64, so it is rounded once.
  Value near = extreme(printer, OP_MAX, exponent, integer_like(printer, exponent, -FARTHEST));
  near = extreme(printer, OP_MIN, near, integer_like(printer, exponent, FARTHEST));
  const Value biased = cast(printer, "zext", with_integer(printer, "add", near, 1023), "i64");
  return cast(printer, "fptrunc", times_power(printer, cast(printer, "fpext", a, "double"), biased), "float");
}

static Value print_ldexp_real(Printer *printer, Value a, Value exponent) {
  Value near = extreme(printer, OP_LARGER, real_like(printer, a, -WIDEST_EXPONENT), exponent);
  near = extreme(printer, OP_LESSER, real_like(printer, a, WIDEST_EXPONENT), near);
  near = choose(printer, compare(printer, "ord", exponent, exponent), near, real_like(printer, a, 0));
  return printer->machine->scales ? scale_by_instruction(printer, a, near)
                                  : print_ldexp(printer, a, cast(printer, "fptosi", near, "i32"));
}

static Value round_to(Printer *printer, Value a, CkgenDtype dtype) {
  return widen_stored(printer, narrow_to_store(printer, a, dtype), dtype, a);
}

// Lanes ---------------------------------------------------------------------------------------------------------------

static Value lanes_below(Printer *printer, Value type, Value start, Value bound) {
  const Value left = binary(printer, "sub", extreme(printer, OP_MAX, bound, start), start),
              all = integer_like(printer, left, type.lanes);
  const Value count = choose(printer, compare(printer, "ult", left, all), left, all);
  if (printer->machine->cheap_masks) return mask_of_count(printer, count, type.lanes);
  const char *element = type.lanes == machine_lanes(printer->machine, TYPE_F32) ? "i32" : "i64";
  const Value counts = splat(printer, cast(printer, "trunc", count, element), type.lanes);
  return compare(printer, "slt", lane_numbers(printer, counts), counts);
}

// Halves again and again, as the generated C does.
static Value across_lanes(Printer *printer, Op op, Value type, Value a) {
  const bool real = is_real_value(a);
  while (a.lanes > 1) {
    int lanes[MOST_LANES];
    const int half = a.lanes / 2;
    for (int lane = 0; lane < a.lanes; lane++) lanes[lane] = lane;
    const Value low = half > 1 ? shuffled(printer, a, a, lanes, half) : lane_of(printer, a, 0);
    const Value high = half > 1 ? shuffled(printer, a, a, lanes + half, half) : lane_of(printer, a, 1);
    a = op == OP_LANE_SUM       ? binary(printer, real ? "fadd" : "add", low, high)
        : op == OP_LANE_PRODUCT ? binary(printer, real ? "fmul" : "mul", low, high)
        : real && printer->machine->orders_zeros
            ? intrinsic(printer, op == OP_LANE_MIN ? "minimum" : "maximum", (Value[]){low, high}, 2)
            : extreme(printer, op == OP_LANE_MIN ? OP_MIN : OP_MAX, low, high);
  }
  return real ? a : resize(printer, a, type.element, true);
}

static Value permute(Printer *printer, Value table, Value keys) {
  const LlvmTarget *target = printer->machine->llvm;
  const char *name = is_real_value(table) ? target->permute_reals : target->permute_integers;
  return name ? call(printer, table, name, (Value[]){table, keys}, 2) : permute_by_bytes(printer, table, keys);
}

static Value rearrange(Printer *printer, const Instruction *instruction, Value a, Value b) {
  int lanes[MOST_LANES];
  for (int lane = 0; lane < a.lanes; lane++) lanes[lane] = rearranged_lane(instruction, lane, a.lanes);
  return shuffled(printer, a, b.text ? b : a, lanes, a.lanes);
}

static Value interleave(Printer *printer, const Instruction *instruction, Value a, Value b) {
  const Op op = instruction->op;
  const int span = instruction->number.integer ? 128 / bits_of(a) : a.lanes;
  int lanes[MOST_LANES];
  for (int lane = 0; lane < a.lanes; lane++) {
    const int own = lane % span, from = op == OP_EVENS || op == OP_ODDS
                                            ? 2 * own + (op == OP_ODDS)
                                            : own / 2 + own % 2 * span + (op == OP_ZIP_HIGH ? span / 2 : 0);
    lanes[lane] = lane - own + from % span + from / span * a.lanes;
  }
  return shuffled(printer, a, b, lanes, a.lanes);
}

// Choosing ------------------------------------------------------------------------------------------------------------

// The instruction or the predicate for an operation that is just one, on integers and on reals; or NULL.
static const char *plain_name(Op op, bool real) {
  static const char *const names[OP_COUNT][2] = {[OP_ADD] = {"add", "fadd"},
                                                 [OP_SUBTRACT] = {"sub", "fsub"},
                                                 [OP_MULTIPLY] = {"mul", "fmul"},
                                                 [OP_MULTIPLY_SHORTS] = {"mul"},
                                                 [OP_DIVIDE] = {NULL, "fdiv"},
                                                 [OP_QUOTIENT] = {"udiv"},
                                                 [OP_REMAINDER] = {"urem"},
                                                 [OP_BIT_AND] = {"and"},
                                                 [OP_BIT_OR] = {"or"},
                                                 [OP_BIT_XOR] = {"xor"},
                                                 [OP_AND] = {"and"},
                                                 [OP_OR] = {"or"},
                                                 [OP_IS_WITHIN] = {"ult"},
                                                 [OP_LESS] = {"slt", "olt"},
                                                 [OP_LESS_EQUAL] = {"sle", "ole"},
                                                 [OP_GREATER] = {"sgt", "ogt"},
                                                 [OP_GREATER_EQUAL] = {"sge", "oge"},
                                                 [OP_EQUAL] = {"eq", "oeq"},
                                                 [OP_NOT_EQUAL] = {"ne", "une"}};
  return names[op][real];
}

static Value print_shift(Printer *printer, const Instruction *instruction, Value a, Value count) {
  const char *name = instruction->op == OP_SHIFT_LEFT ? "shl" : instruction->op == OP_SHIFT_RIGHT ? "ashr" : "lshr";
  if (instruction->operands[1]->op == OP_CONSTANT)
    return with_integer(printer, name, a, instruction->operands[1]->number.integer);
  return frozen(printer, binary(printer, name, a, count));
}

Value print_operation(Printer *printer, const Instruction *instruction, Value type, const Value *operands) {
  const Op op = instruction->op;
  const Value a = operands[0], b = operands[1], c = operands[2];
  const char *plain = plain_name(op, is_real_value(a));
  if (plain) return (op_info(op)->kind == KIND_COMPARISON ? compare : binary)(printer, plain, a, b);
  if (is_on_words(op) || op == OP_MATRIX_SIGNED) return print_on_words(printer, op, operands);
  if (op_info(op)->kind == KIND_CONVERSION) return print_conversion(printer, op, type, a);
  if (op_info(op)->kind == KIND_ELEMENTARY) return call_library(printer, instruction, operands);
  switch (op) {
  case OP_NEGATE: return negated(printer, a);
  case OP_NOT: return with_integer(printer, "xor", a, 1);
  case OP_SELECT: return choose(printer, a, b, c);
  case OP_MIN:
  case OP_MAX:
  case OP_LESSER:
  case OP_LARGER: return extreme(printer, op, a, b);
  case OP_MINIMUM:
  case OP_MAXIMUM: return intrinsic(printer, op_info(op)->name, operands, 2);
  case OP_SHIFT_BYTES: return shift_bytes(printer, a, instruction->operands[1]->number.integer);
  case OP_ABS:
    return is_real_value(a) ? intrinsic(printer, "fabs", &a, 1) : extreme(printer, OP_MAX, a, negated(printer, a));
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return divide_down(printer, op, a, b);
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT:
  case OP_SHIFT_RIGHT_UNSIGNED: return print_shift(printer, instruction, a, b);
  case OP_ADD_OVERFLOWS: return overflows(printer, "add", a, b);
  case OP_SUBTRACT_OVERFLOWS: return overflows(printer, "sub", a, b);
  case OP_MULTIPLY_OVERFLOWS: return overflows(printer, "mul", a, b);
  case OP_COUNT_PRODUCT:
  case OP_COUNT_SUM: return combine_counts(printer, op, a, b);
  case OP_SHARE_START: return share_start(printer, a, b, c);
  case OP_STEPS: return count_steps(printer, a, b);
  case OP_CARVE: return emit(printer, a, "getelementptr i8, %s, %s", typed(printer, a), typed(printer, b));
  case OP_VIEW:
    return emit(printer, a, "getelementptr i8, %s, i64 %lld", typed(printer, a),
                (long long)instruction->number.integer);
  case OP_SQRT: return intrinsic(printer, "sqrt", &a, 1);
  case OP_RSQRT: return binary(printer, "fdiv", real_like(printer, a, 1), intrinsic(printer, "sqrt", &a, 1));
  case OP_FLOOR: return intrinsic(printer, "floor", &a, 1);
  case OP_ROUND: return intrinsic(printer, "rint", &a, 1);
  case OP_FMA: return intrinsic(printer, "fma", operands, 3);
  case OP_FMA_NEGATED: return intrinsic(printer, "fma", (Value[]){negated(printer, a), b, c}, 3);
  case OP_FMA_SUBTRACT: return intrinsic(printer, "fma", (Value[]){a, b, negated(printer, c)}, 3);
  case OP_SCALE: return print_scale(printer, a, b);
  case OP_LDEXP: return print_ldexp(printer, a, b);
  case OP_LDEXP_REAL: return print_ldexp_real(printer, a, b);
  case OP_ROUND_F16: return round_to(printer, a, CKGEN_F16);
  case OP_ROUND_BF16: return round_to(printer, a, CKGEN_BF16);
  case OP_ROUND_F32: return round_to(printer, a, CKGEN_F32);
  case OP_BROADCAST: return splat(printer, cast(printer, "trunc", a, type.element), type.lanes);
  case OP_LANES_BELOW: return lanes_below(printer, type, a, b);
  case OP_ANY: return compare_with(printer, "ne", bits_of_mask(printer, a), 0);
  case OP_FIRST_LANE: return lane_of(printer, a, 0);
  case OP_PERMUTE: return permute(printer, a, b);
  case OP_BLEND:
  case OP_REORDER: return rearrange(printer, instruction, a, b);
  case OP_EVENS:
  case OP_ODDS:
  case OP_ZIP_LOW:
  case OP_ZIP_HIGH: return interleave(printer, instruction, a, b);
  default: EXPECT(printer->arena, op >= OP_LANE_SUM && op <= OP_LANE_MAX); return across_lanes(printer, op, type, a);
  }
}
