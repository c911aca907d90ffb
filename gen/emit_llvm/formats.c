// Prints changes of type, and those between the stored types and the ones that a kernel computes in.
#include "gen/emit_llvm/printer.h"

Value element_type(CkgenDtype dtype, int lanes) {
  static const char *const elements[] = {
      [CKGEN_F16] = "i16", [CKGEN_BF16] = "i16", [CKGEN_F32] = "float", [CKGEN_F64] = "double",
      [CKGEN_I8] = "i8",   [CKGEN_U8] = "i8",    [CKGEN_I32] = "i32",   [CKGEN_I64] = "i64",
      [CKGEN_I16] = "i16", [CKGEN_U16] = "i16",  [CKGEN_U32] = "i32"};
  return (Value){elements[dtype], lanes, NULL};
}

static Value magnitude_of(Printer *printer, Value real) {
  return call(printer, real, format(printer->arena, "llvm.fabs.%s", mangled(printer, real)), &real, 1);
}

static Value to_real(Printer *printer, Value real, Value type) {
  return cast(printer, bits_of(type) > bits_of(real) ? "fpext" : "fptrunc", real, type.element);
}

// Without the fence LLVM compares and chooses in 16 bits, and so a lane at a time.
static Value from_f16(Printer *printer, Value half) {
  const Value wide = cast(printer, "fpext", cast(printer, "bitcast", half, "half"), "float");
  return call(printer, wide, format(printer->arena, "llvm.arithmetic.fence.%s", mangled(printer, wide)), &wide, 1);
}

// For a machine without F16C, where LLVM would call a routine of the C compiler's.
static Value from_f16_by_bits(Printer *printer, Value half) {
  const Value bits = cast(printer, "zext", half, "i32"), magnitude = with_integer(printer, "and", bits, 0x7FFF);
  const Value sign = with_integer(printer, "shl", with_integer(printer, "and", bits, 0x8000), 16);
  const Value whole = cast(printer, "sitofp", magnitude, "float"), moved = with_integer(printer, "shl", magnitude, 13);
  const Value subnormal =
      cast(printer, "bitcast", binary(printer, "fmul", whole, real_like(printer, whole, 0x1p-24)), "i32");
  const Value normal = with_integer(printer, "add", moved, 0x38000000),
              not_a_number = with_integer(printer, "or", moved, 0x7FC00000);
  Value result = choose(printer, compare_with(printer, "eq", magnitude, 0x7C00),
                        integer_like(printer, bits, 0x7F800000), not_a_number);
  result = choose(printer, compare_with(printer, "ult", magnitude, 0x7C00), normal, result);
  result = choose(printer, compare_with(printer, "ult", magnitude, 0x400), subnormal, result);
  return cast(printer, "bitcast", binary(printer, "or", sign, result), "float");
}

static Value to_f16_by_bits(Printer *printer, Value single) {
  const Value bits = cast(printer, "bitcast", single, "i32"),
              magnitude = with_integer(printer, "and", bits, 0x7FFFFFFF);
  const Value sign = with_integer(printer, "and", with_integer(printer, "lshr", bits, 16), 0x8000),
              kept = with_integer(printer, "lshr", magnitude, 13);
  const Value rebased = with_integer(printer, "add", magnitude, 0xFFF - 0x38000000);
  Value result =
      with_integer(printer, "lshr", binary(printer, "add", rebased, with_integer(printer, "and", kept, 1)), 13);
  // Beside 0.5, the last place of a float is that of a subnormal f16.
  const Value beside_half = binary(printer, "fadd", magnitude_of(printer, single), real_like(printer, single, 0.5));
  const Value subnormal = with_integer(printer, "and", cast(printer, "bitcast", beside_half, "i32"), 0x7FF);
  const Value not_a_number = with_integer(printer, "or", with_integer(printer, "and", kept, 0x3FF), 0x7E00);
  result = choose(printer, compare_with(printer, "ult", magnitude, 0x38800000), subnormal, result);
  result =
      choose(printer, compare_with(printer, "uge", magnitude, 0x47800000), integer_like(printer, bits, 0x7C00), result);
  result = choose(printer, compare_with(printer, "ugt", magnitude, 0x7F800000), not_a_number, result);
  return cast(printer, "trunc", binary(printer, "or", sign, result), "i16");
}

// Rounds to nearest even. A NaN is made quiet instead, since it could round to infinity.
static Value to_bf16(Printer *printer, Value single) {
  const Value bits = cast(printer, "bitcast", single, "i32"),
              odd = with_integer(printer, "and", with_integer(printer, "lshr", bits, 16), 1);
  const Value rounded = with_integer(printer, "add", binary(printer, "add", bits, odd), 0x7FFF),
              quiet = with_integer(printer, "or", bits, 0x400000);
  return cast(
      printer, "trunc",
      with_integer(printer, "lshr", choose(printer, compare(printer, "uno", single, single), quiet, rounded), 16),
      "i16");
}

// Rounds to odd, so that rounding the result again, to 16 bits, is as good as rounding once.
static Value round_to_odd(Printer *printer, Value wide) {
  const Value nearest = cast(printer, "fptrunc", wide, "float"), back = cast(printer, "fpext", nearest, "double");
  const Value size = magnitude_of(printer, back), went_up = compare(printer, "ogt", size, magnitude_of(printer, wide));
  const Value bits = cast(printer, "bitcast", nearest, "i32"),
              truncated = binary(printer, "sub", bits, cast(printer, "zext", went_up, "i32"));
  const Value odd = cast(printer, "bitcast", with_integer(printer, "or", truncated, 1), "float");
  return choose(printer, compare(printer, "one", back, wide), odd, nearest);
}

Value widen_stored(Printer *printer, Value stored, CkgenDtype dtype, Value type) {
  if (!ckgen_dtype(dtype)->real) return resize(printer, stored, type.element, ckgen_dtype(dtype)->lowest < 0);
  if (dtype == CKGEN_BF16)
    stored = cast(printer, "bitcast", with_integer(printer, "shl", cast(printer, "zext", stored, "i32"), 16), "float");
  if (dtype == CKGEN_F16)
    stored = printer->machine->register_bytes ? from_f16(printer, stored) : from_f16_by_bits(printer, stored);
  return to_real(printer, stored, type);
}

Value narrow_to_store(Printer *printer, Value value, CkgenDtype dtype) {
  const Value type = element_type(dtype, value.lanes);
  if (!ckgen_dtype(dtype)->real) return resize(printer, value, type.element, true);
  if (dtype == CKGEN_F32 || dtype == CKGEN_F64) return to_real(printer, value, type);
  const Value single = is_a(value, "double") ? round_to_odd(printer, value) : value;
  if (dtype == CKGEN_BF16) return to_bf16(printer, single);
  return printer->machine->register_bytes ? cast(printer, "bitcast", cast(printer, "fptrunc", single, "half"), "i16")
                                          : to_f16_by_bits(printer, single);
}

// Saturates, and gives 0 for a NaN. A real that becomes 32 bits has been clamped to fit.
static Value truncate(Printer *printer, Value real, Value type) {
  Value whole = frozen(printer, cast(printer, "fptosi", real, type.element));
  if (is_a(type, "i64")) {
    whole = choose(printer, compare(printer, "oge", real, real_like(printer, real, 0x1p63)),
                   integer_like(printer, type, INT64_MAX), whole);
    whole = choose(printer, compare(printer, "olt", real, real_like(printer, real, -0x1p63)),
                   integer_like(printer, type, INT64_MIN), whole);
  }
  return choose(printer, compare(printer, "ord", real, real), whole, integer_like(printer, type, 0));
}

Value print_conversion(Printer *printer, Op op, Value type, Value a) {
  switch (op) {
  case OP_F16_BITS: return resize(printer, narrow_to_store(printer, a, CKGEN_F16), type.element, false);
  case OP_F32_BITS:
    return resize(printer, cast(printer, "bitcast", narrow_to_store(printer, a, CKGEN_F32), "i32"), type.element,
                  false);
  case OP_F64_BITS:
  case OP_F64_FROM_BITS: return cast(printer, "bitcast", a, type.element);
  case OP_F16_FROM_BITS: return widen_stored(printer, cast(printer, "trunc", a, "i16"), CKGEN_F16, type);
  case OP_F32_FROM_BITS:
    return to_real(printer, cast(printer, "bitcast", cast(printer, "trunc", a, "i32"), "float"), type);
  default: break;
  }
  if (is_real_value(a)) return is_real_value(type) ? to_real(printer, a, type) : truncate(printer, a, type);
  if (is_a(a, "i1")) a = cast(printer, "zext", a, "i32");
  return is_real_value(type) ? cast(printer, "sitofp", a, type.element) : resize(printer, a, type.element, true);
}
