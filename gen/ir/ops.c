// The meaning of each operation on numbers, for the interpreter and for folding constants.
#include "gen/ir/ops.h"

#include <math.h>

const OpInfo *op_info(Op op) {
  static const OpInfo table[] = {
#define OP(constant, name, operands, kind, cost) {name, operands, KIND_##kind, cost},
#include "gen/ir/ops.def"
#undef OP
  };
  return &table[op];
}

bool is_function(Op op) { return op_info(op)->kind == KIND_ELEMENTARY || op_info(op)->kind == KIND_COMPOSITE; }

// The scalar forms that use FMA give the bits of the vector ones.
const char *sleef_symbol(Arena *arena, Op op, Type real, int lanes, const char *family) {
  const char *bound = op == OP_HYPOT ? "u05" : op == OP_ERFC ? "u15" : "u10";
  return format(arena, "Sleef_finz_%s%c%d_%s%s", op_info(op)->name, real == TYPE_F32 ? 'f' : 'd', lanes, bound,
                lanes == 1 ? "purecfma" : family);
}

const char *type_name(Type type) {
  static const char *const names[] = {"none", "bool", "i16", "i32", "i64", "f32", "f64", "pointer", "group"};
  return names[type];
}

const char *reduction_name(Reduction reduction) {
  static const char *const names[] = {"", "sum", "prod", "max", "min", "argmax", "last"};
  return names[reduction];
}

Op reduction_op(Reduction reduction) {
  static const Op ops[] = {OP_ADD, OP_ADD, OP_MULTIPLY, OP_MAX, OP_MIN, OP_MAX, OP_ROUNDED};
  return ops[reduction];
}

Number reduction_identity(Reduction reduction, Type type) {
  static const double reals[] = {0, 0, 1, -INFINITY, INFINITY, -INFINITY, 0};
  static const int64_t integers[] = {0, 0, 1, INT64_MIN, INT64_MAX, INT64_MIN, 0};
  return is_real(type) ? (Number){.real = reals[reduction]} : (Number){.integer = integers[reduction]};
}

static int64_t on_integers(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
  case OP_NEGATE: return (int64_t)(0 - (uint64_t)a);
  case OP_ABS: return a < 0 ? on_integers(OP_NEGATE, a, 0) : a;
  case OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case OP_SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
  case OP_MULTIPLY_SHORTS:
  case OP_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
  case OP_QUOTIENT:
  case OP_FLOOR_DIVIDE:
    if (b == 0 || b == -1) return on_integers(OP_MULTIPLY, a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  case OP_REMAINDER:
  case OP_MODULO:
    if (b == 0 || b == -1) return 0;
    return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
  case OP_AND:
  case OP_BIT_AND: return a & b;
  case OP_OR:
  case OP_BIT_OR: return a | b;
  case OP_BIT_XOR: return a ^ b;
  case OP_NOT: return !a;
  case OP_SHIFT_LEFT: return (int64_t)((uint64_t)a << (b & 63));
  case OP_SHIFT_RIGHT: return a >> (b & 63);
  case OP_SHIFT_RIGHT_UNSIGNED: return (int64_t)((uint64_t)a >> (b & 63));
  case OP_LESSER:
  case OP_MIN: return lesser(a, b);
  case OP_LARGER:
  case OP_MAX: return greater(a, b);
  case OP_LESS: return a < b;
  case OP_LESS_EQUAL: return a <= b;
  case OP_GREATER: return a > b;
  case OP_GREATER_EQUAL: return a >= b;
  case OP_EQUAL: return a == b;
  case OP_NOT_EQUAL: return a != b;
  case OP_IS_WITHIN: return a >= 0 && a < b;
  case OP_COUNT_PRODUCT: return !a || !b ? 0 : a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) ? -1 : result;
  case OP_COUNT_SUM:
    if (a < 0 || b < 0 || b > INT64_MAX - WORKSPACE_ALIGNMENT - a) return -1;
    return a + divide_up(b, WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT;
  case OP_ADD_OVERFLOWS: return __builtin_add_overflow(a, b, &result);
  case OP_SUBTRACT_OVERFLOWS: return __builtin_sub_overflow(a, b, &result);
  case OP_MULTIPLY_OVERFLOWS: return __builtin_mul_overflow(a, b, &result);
  default: return 0;
  }
}

static bool compare_reals(Op op, double a, double b) {
  switch (op) {
  case OP_LESS: return a < b;
  case OP_LESS_EQUAL: return a <= b;
  case OP_GREATER: return a > b;
  case OP_GREATER_EQUAL: return a >= b;
  case OP_EQUAL: return a == b;
  default: return a != b;
  }
}

// The bits of a real of any stored type.
typedef union {
  uint16_t half;
  uint32_t single;
} Stored;

static double round_to(CkgenDtype dtype, double value) {
  Stored stored;
  ckgen_store_real(dtype, &stored, 0, value);
  return ckgen_load_real(dtype, &stored, 0);
}

// An f32 result is this one rounded again. That is exact for + - * / and sqrt, since f64 has over twice the digits.
static double on_reals(Op op, bool single, const Number *operands) {
  const double a = operands[0].real, b = op_info(op)->operands > 1 ? operands[1].real : 0;
  switch (op) {
  case OP_NEGATE: return -a;
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_DIVIDE: return a / b;
  case OP_LESSER:
  case OP_MIN: return a < b || isnan(a) ? a : b;
  case OP_LARGER:
  case OP_MAX: return a > b || isnan(a) ? a : b;
  case OP_ABS: return fabs(a);
  case OP_SQRT: return sqrt(a);
  case OP_RSQRT: return 1 / (single ? (float)sqrt(a) : sqrt(a));
  case OP_FLOOR: return floor(a);
  case OP_ROUND: return rint(a);
  case OP_FMA: return single ? fmaf((float)a, (float)b, (float)operands[2].real) : fma(a, b, operands[2].real);
  case OP_LDEXP: return ldexp(a, (int)operands[1].integer);
  case OP_SCALE: return a * exp2(b);
  case OP_ROUND_F16: return round_to(CKGEN_F16, a);
  case OP_ROUND_BF16: return round_to(CKGEN_BF16, a);
  case OP_ROUND_F32: return (float)a;
  case OP_SLOPE_OF:
  case OP_ROUNDED: return a;
  default: return NAN;
  }
}

static int64_t truncate_real(double value) {
  if (isnan(value)) return 0;
  return value >= 0x1p63 ? INT64_MAX : value < -0x1p63 ? INT64_MIN : (int64_t)value;
}

static Number convert(Op op, Type type, Type from, Number a) {
  Stored stored;
  switch (op) {
  case OP_F16_BITS: ckgen_store_real(CKGEN_F16, &stored, 0, a.real); return (Number){.integer = stored.half};
  case OP_F32_BITS: ckgen_store_real(CKGEN_F32, &stored, 0, a.real); return (Number){.integer = stored.single};
  case OP_F64_BITS:
  case OP_F64_FROM_BITS: return a;
  case OP_F16_FROM_BITS:
    stored.half = (uint16_t)a.integer;
    return (Number){.real = ckgen_load_real(CKGEN_F16, &stored, 0)};
  case OP_F32_FROM_BITS:
    stored.single = (uint32_t)a.integer;
    return (Number){.real = ckgen_load_real(CKGEN_F32, &stored, 0)};
  default: break;
  }
  if (!is_real(type)) return (Number){.integer = is_real(from) ? truncate_real(a.real) : a.integer};
  if (type == TYPE_F32) return (Number){.real = is_real(from) ? (float)a.real : (float)a.integer};
  return (Number){.real = is_real(from) ? a.real : (double)a.integer};
}

Number apply_op(Op op, Type type, Type from, const Number *operands) {
  const OpInfo *info = op_info(op);
  if (info->kind == KIND_CONVERSION) return convert(op, type, from, operands[0]);
  if (!is_real(from))
    return (Number){.integer = on_integers(op, operands[0].integer, info->operands > 1 ? operands[1].integer : 0)};
  if (info->kind == KIND_COMPARISON) return (Number){.integer = compare_reals(op, operands[0].real, operands[1].real)};
  const double result = on_reals(op, type == TYPE_F32, operands);
  return (Number){.real = type == TYPE_F32 ? (float)result : result};
}

Op mirrored_comparison(Op op) {
  switch (op) {
  case OP_LESS: return OP_GREATER;
  case OP_LESS_EQUAL: return OP_GREATER_EQUAL;
  case OP_GREATER: return OP_LESS;
  case OP_GREATER_EQUAL: return OP_LESS_EQUAL;
  default: return op;
  }
}
