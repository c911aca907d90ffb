// Strength reduction of `pow` with a constant operand. The result keeps the bound of 4 ULP and C's special values.
//
//   pow(x, 3)      x * x * x
//   pow(x, -1.5)   1 / (abs(x) * sqrt(x)), with tests for -inf and for a divisor that would be subnormal
//   pow(2, x)      exp2(x)
#include "gen/normalise/normalise.h"

#include <float.h>
#include <math.h>

// Each rounding costs up to 1 ULP, and the last half of that. A factor sqrt(x) has its own and its product's.
enum { MOST_ROUNDINGS = 4, ROOT_ROUNDINGS = 2 };
enum { GREATEST_EXPONENT = 32 };

typedef struct {
  Pool *pool;
  Head head;
} Power;

static const Expr *number(Power power, double value) { return expr_real(power.pool, power.head.type, value); }

static const Expr *with_number(Power power, Op op, const Expr *a, double b) {
  return expr_binary(power.pool, op, a, number(power, b));
}

static const Expr *times(Power power, const Expr *a, const Expr *b) {
  return expr_binary(power.pool, OP_MULTIPLY, a, b);
}

static const Expr *fused(Power power, const Expr *a, const Expr *b, const Expr *c) {
  return expr_make(power.pool, (Head){.op = OP_FMA, .type = power.head.type}, (const Expr *[]){a, b, c}, 3);
}

static const Expr *magnitude(Power power, const Expr *x) { return expr_unary(power.pool, OP_ABS, x); }

static double next_real(Power power, double value, double toward) {
  return power.head.type == TYPE_F32 ? nextafterf((float)value, (float)toward) : nextafter(value, toward);
}

// Constant exponents --------------------------------------------------------------------------------------------------

// A rounded product, and what it lacks of the exact one.
typedef struct {
  const Expr *value, *error; // the second is NULL for none
} Product;

// The two factors of the last step of square-and-multiply.
typedef struct {
  Product a, b;
} Factors;

static const Expr *add_cross_terms(Power power, Factors factors, const Expr *sum) {
  if (factors.a.error) sum = fused(power, factors.a.error, factors.b.value, sum);
  return factors.b.error ? fused(power, factors.b.error, factors.a.value, sum) : sum;
}

static Factors factorise(Power power, const Expr *x, int exponent) {
  const int inner_exponent = exponent % 2 ? exponent - 1 : exponent / 2;
  Product inner = {x, NULL};
  if (inner_exponent > 1) {
    const Factors factors = factorise(power, x, inner_exponent);
    inner.value = times(power, factors.a.value, factors.b.value);
    const Expr *negated = expr_unary(power.pool, OP_NEGATE, inner.value);
    inner.error = add_cross_terms(power, factors, fused(power, factors.a.value, factors.b.value, negated));
  }
  return (Factors){inner, exponent % 2 ? (Product){x, NULL} : inner};
}

// A square doubles the error of its operand, so x^n has that of n - 1 roundings in any order. Where those and the
// `later` ones are too many, the errors are added back, except to an infinity or to a zero, which may be negative.
static const Expr *whole_power(Power power, const Expr *x, int exponent, int later) {
  // The square of the greatest f32 with a finite cube must be rounded down. No other short product overflows early.
  static const double GREATEST_SQUARE = 0x1.428a2ep85;
  if (exponent == 1) return x;
  Factors factors = factorise(power, x, exponent);
  if (exponent == 3 && !later && power.head.type == TYPE_F32)
    factors.a.value = with_number(power, OP_MIN, factors.a.value, GREATEST_SQUARE);
  const Expr *product = times(power, factors.a.value, factors.b.value);
  if (exponent - 1 + later <= MOST_ROUNDINGS) return product;
  const Expr *error = add_cross_terms(power, factors, number(power, 0));
  const Expr *is_small = expr_binary(power.pool, OP_LESS, magnitude(power, error), magnitude(power, product));
  return expr_select(power.pool, is_small, fused(power, factors.a.value, factors.b.value, error), product);
}

// Unlike sqrt and rsqrt, pow takes -0 for 0 and -inf for inf.
static const Expr *root(Power power, Op op, const Expr *x) {
  const Expr *base = expr_select(power.pool, with_number(power, OP_EQUAL, x, -INFINITY), number(power, INFINITY), x);
  return magnitude(power, expr_unary(power.pool, op, base));
}

static const Expr *positive_power(Power power, const Expr *x, double exponent, int later) {
  const int whole = (int)exponent;
  if (whole == exponent) return whole_power(power, x, whole, later);
  return times(power, whole_power(power, magnitude(power, x), whole, later + ROOT_ROUNDINGS), root(power, OP_SQRT, x));
}

// Subnormal numbers would spoil a divisor, or if they are flushed, the errors that are added back. So an x below 1 is
// first lifted, by an even power of two that its root keeps exact.
static const Expr *lifted_power(Power power, const Expr *x, double exponent) {
  Pool *pool = power.pool;
  const double size = fabs(exponent), bits = power.head.type == TYPE_F32 ? 32 : 64, lift = 2 * ceil(bits / 2 / size);
  const Expr *is_small = with_number(power, OP_LESS, magnitude(power, x), 1);
  const Expr *lifted = expr_select(pool, is_small, with_number(power, OP_MULTIPLY, x, ldexp(1, (int)lift)), x);
  const Expr *drop = expr_select(pool, is_small, number(power, ldexp(1, (int)(-lift * exponent))), number(power, 1));
  const Expr *result = positive_power(power, lifted, size, exponent < 0);
  if (exponent < 0) return expr_binary(pool, OP_DIVIDE, drop, result);
  // A sum must not regroup this tiny factor with those of the spec.
  return expr_unary(pool, OP_ROUNDED, times(power, drop, result));
}

static bool overflows(Power power, double x, double exponent) {
  return power.head.type == TYPE_F32 ? isinf((float)pow(x, exponent)) : isinf(pow(x, exponent));
}

// Rounding errors must not take a result that is just finite to an infinity.
static const Expr *keep_finite(Power power, const Expr *x, double exponent, const Expr *result) {
  const double greatest = power.head.type == TYPE_F32 ? FLT_MAX : DBL_MAX, outward = exponent > 0 ? INFINITY : 0;
  double edge = number(power, pow(greatest, 1 / exponent))->head.number.real;
  while (!overflows(power, edge, exponent)) edge = next_real(power, edge, outward);
  while (overflows(power, edge, exponent)) edge = next_real(power, edge, 1);
  const Expr *capped = with_number(power, OP_MIN, result, greatest);
  if (fmod(exponent, 2) == -1) capped = with_number(power, OP_MAX, capped, -greatest);
  const Expr *is_finite =
      with_number(power, exponent > 0 ? OP_LESS_EQUAL : OP_GREATER_EQUAL, magnitude(power, x), edge);
  return expr_select(power.pool, is_finite, capped, result);
}

static const Expr *with_constant_exponent(Power power, const Expr *x, double exponent) {
  if (fabs(exponent) > GREATEST_EXPONENT || 2 * exponent != floor(2 * exponent)) return NULL;
  if (exponent == 0) return number(power, 1);
  if (exponent == -1) return expr_binary(power.pool, OP_DIVIDE, number(power, 1), x);
  if (fabs(exponent) == 0.5) return root(power, exponent > 0 ? OP_SQRT : OP_RSQRT, x);
  const bool is_whole = exponent == floor(exponent);
  const bool is_plain = exponent > 0 && floor(exponent) - 1 + (is_whole ? 0 : ROOT_ROUNDINGS) <= MOST_ROUNDINGS;
  const Expr *result = is_plain ? positive_power(power, x, exponent, 0) : lifted_power(power, x, exponent);
  return exponent > 0 && is_whole ? result : keep_finite(power, x, exponent, result);
}

// Constant bases ------------------------------------------------------------------------------------------------------

typedef struct {
  double high, low;
} Pair;

// To 2^-92, a bit at a time: squaring a mantissa doubles its logarithm. Unlike log2l, this is alike on every host.
static Pair binary_logarithm(double base) {
  enum { HIGH_BITS = 40, ALL_BITS = 92 };
  Pair logarithm = {ilogb(base), 0}, mantissa = {scalbn(base, -ilogb(base)), 0};
  for (int bit = 1; bit <= ALL_BITS; bit++) {
    const double square = fma(mantissa.high, mantissa.high, 0);
    const double rest = fma(2 * mantissa.high, mantissa.low, fma(mantissa.high, mantissa.high, -square));
    mantissa.high = square + rest;
    mantissa.low = square - mantissa.high + rest;
    if (mantissa.high - 2 + mantissa.low < 0) continue;
    mantissa = (Pair){mantissa.high / 2, mantissa.low / 2};
    *(bit <= HIGH_BITS ? &logarithm.high : &logarithm.low) += ldexp(1, -bit);
  }
  return logarithm;
}

static const Expr *power_of_two(Power power, const Expr *exponent) {
  power.head.op = OP_EXP2;
  return expr_make(power.pool, power.head, &exponent, 1);
}

// 2^(p + e) is 2^p (1 + e ln 2), where p is the rounded product with the logarithm and e the little that it lacks.
// p stays short of overflow, so that the last step decides that. x is clamped so that e is finite.
static const Expr *corrected_power(Power power, const Expr *x, Pair logarithm) {
  static const double LN_2 = 0.69314718055994530942;
  Pool *pool = power.pool;
  const double top = next_real(power, power.head.type == TYPE_F32 ? FLT_MAX_EXP : DBL_MAX_EXP, 0);
  const Expr *high = number(power, logarithm.high + logarithm.low);
  const Expr *low = number(power, logarithm.high - high->head.number.real + logarithm.low);
  const double reach = 1.5 * top / fabs(high->head.number.real);
  x = with_number(power, OP_MIN, with_number(power, OP_MAX, x, -reach), reach);
  const Expr *product = with_number(power, OP_MIN, times(power, x, high), top), *rough = power_of_two(power, product);
  const Expr *rest = fused(power, x, low, fused(power, x, high, expr_unary(pool, OP_NEGATE, product)));
  return fused(power, rough, with_number(power, OP_MULTIPLY, rest, LN_2), rough);
}

// So that `int(pow(10, k))` is not one too few. Below the limit, 4 ULP are less than a half.
static const Expr *keep_whole(Power power, const Expr *x, const Expr *result) {
  Pool *pool = power.pool;
  const double limit = 0.125 / (power.head.type == TYPE_F32 ? FLT_EPSILON : DBL_EPSILON);
  const Expr *is_count = expr_binary(pool, OP_EQUAL, x, expr_unary(pool, OP_ROUND, magnitude(power, x)));
  return expr_select(pool, expr_binary(pool, OP_AND, is_count, with_number(power, OP_LESS, result, limit)),
                     expr_unary(pool, OP_ROUND, result), result);
}

static bool is_power_of_two(double value) { return value && value == ldexp(1, ilogb(value)); }

static const Expr *with_constant_base(Power power, double base, const Expr *x) {
  if (base == 1) return number(power, 1);
  // Near 1, the logarithm would have too few significant bits.
  if (base <= 0 || isinf(base) || fabs(base - 1) < 0x1p-24) return NULL;
  if (base == 2) return power_of_two(power, x);
  if (is_power_of_two(base) && is_power_of_two(fabs((double)ilogb(base))))
    return power_of_two(power, with_number(power, OP_MULTIPLY, x, ilogb(base)));
  const Expr *result = corrected_power(power, x, binary_logarithm(base));
  return base == floor(base) ? keep_whole(power, x, result) : result;
}

const Expr *reduce_power(Pool *pool, Head head, const Expr *const *operands) {
  if (head.op != OP_POW || head.library != LIBRARY_ANY) return NULL;
  const Power power = {pool, head};
  const Expr *base = operands[0], *exponent = operands[1];
  if (is_constant(exponent)) return with_constant_exponent(power, base, exponent->head.number.real);
  return is_constant(base) ? with_constant_base(power, base->head.number.real, exponent) : NULL;
}
