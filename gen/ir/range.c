// Interval arithmetic on 64-bit integers that wrap. A result that may wrap can be anything.
#include "gen/ir/ops.h"

static int64_t apply(Op op, int64_t a, int64_t b) {
  return apply_op(op, TYPE_I64, TYPE_I64, (Number[]){{.integer = a}, {.integer = b}}).integer;
}

static bool overflows(Op op, int64_t a, int64_t b) {
  switch (op) {
  case OP_ADD: return apply(OP_ADD_OVERFLOWS, a, b);
  case OP_SUBTRACT: return apply(OP_SUBTRACT_OVERFLOWS, a, b);
  case OP_MULTIPLY: return apply(OP_MULTIPLY_OVERFLOWS, a, b);
  case OP_SHIFT_LEFT: return apply(OP_SHIFT_RIGHT, apply(op, a, b), b) != a;
  case OP_FLOOR_DIVIDE: return a == INT64_MIN && b == -1;
  default: return false;
  }
}

// For an operation that is monotonic in each operand, whose extremes are therefore at the corners.
static Range corners(Op op, Range a, Range b, bool *wraps) {
  Range result = {INT64_MAX, INT64_MIN};
  for (int corner = 0; corner < 4; corner++) {
    const int64_t left = corner & 1 ? a.high : a.low, right = corner & 2 ? b.high : b.low;
    *wraps |= overflows(op, left, right);
    result.low = lesser(result.low, apply(op, left, right));
    result.high = greater(result.high, apply(op, left, right));
  }
  return *wraps ? ANY_INTEGER : result;
}

static Range hull(Range a, Range b) { return (Range){lesser(a.low, b.low), greater(a.high, b.high)}; }

static Range quotient(Range a, Range b, bool *wraps) {
  if (b.low > 0 || b.high < 0) return corners(OP_FLOOR_DIVIDE, a, b, wraps);
  Range result = {0, 0};
  if (b.high > 0) result = hull(result, corners(OP_FLOOR_DIVIDE, a, (Range){1, b.high}, wraps));
  if (b.low < 0) result = hull(result, corners(OP_FLOOR_DIVIDE, a, (Range){b.low, -1}, wraps));
  return result;
}

// The smallest 2^k - 1 that is no less than `value`.
static int64_t fill_bits(int64_t value) {
  int64_t filled = 0;
  while (filled < value) filled = 2 * filled + 1;
  return filled;
}

static Range bitwise(Op op, Range a, Range b) {
  if (op == OP_BIT_AND && (a.low >= 0 || b.low >= 0))
    return (Range){0, lesser(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
  const Range both = hull(a, b);
  const int64_t top = fill_bits(greater(both.high, ~both.low));
  return (Range){both.low >= 0 ? 0 : ~top, top};
}

static Range truth(bool always, bool never) { return (Range){always, !never}; }

static Range may_overflow(Op op, Range a, Range b) {
  bool wraps = false;
  corners(op, a, b, &wraps);
  return truth(false, !wraps);
}

Range range_of_op(Op op, const Range *operands, bool *wraps) {
  const Range a = operands[0], b = op_info(op)->operands > 1 ? operands[1] : a, zero = {0, 0};
  const bool equal = a.low == b.high && a.high == b.low, apart = a.high < b.low || b.high < a.low;
  *wraps = false;
  switch (op) {
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
  case OP_MIN:
  case OP_MAX:
  case OP_AND:
  case OP_OR: return corners(op, a, b, wraps);
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return corners(op, a, (Range){greater(b.low, 0), lesser(b.high, 63)}, wraps);
  case OP_NEGATE: return corners(OP_SUBTRACT, zero, a, wraps);
  case OP_ABS: {
    const Range negated = corners(OP_SUBTRACT, zero, a, wraps);
    return *wraps ? negated : (Range){greater(0, greater(a.low, negated.low)), greater(a.high, negated.high)};
  }
  case OP_FLOOR_DIVIDE: return quotient(a, b, wraps);
  case OP_MODULO: {
    const int64_t high = b.high > 0 ? b.high - 1 : 0;
    return (Range){b.low < 0 ? b.low + 1 : 0, a.low >= 0 ? lesser(a.high, high) : high};
  }
  case OP_BIT_AND:
  case OP_BIT_XOR:
  case OP_BIT_OR: return bitwise(op, a, b);
  case OP_SELECT: return hull(b, operands[2]);
  case OP_NOT: return truth(!a.high, a.low);
  case OP_LESS: return truth(a.high < b.low, a.low >= b.high);
  case OP_LESS_EQUAL: return truth(a.high <= b.low, a.low > b.high);
  case OP_GREATER: return truth(a.low > b.high, a.high <= b.low);
  case OP_GREATER_EQUAL: return truth(a.low >= b.high, a.high < b.low);
  case OP_EQUAL: return truth(equal, apart);
  case OP_NOT_EQUAL: return truth(apart, equal);
  case OP_ADD_OVERFLOWS: return may_overflow(OP_ADD, a, b);
  case OP_SUBTRACT_OVERFLOWS: return may_overflow(OP_SUBTRACT, a, b);
  case OP_MULTIPLY_OVERFLOWS: return may_overflow(OP_MULTIPLY, a, b);
  case OP_F16_BITS: return (Range){0, UINT16_MAX};
  case OP_F32_BITS: return (Range){0, UINT32_MAX};
  default: return ANY_INTEGER;
  }
}
