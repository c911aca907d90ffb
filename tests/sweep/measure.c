// Measures errors by the rules of the language. The loops have no branches, so that the C compiler vectorises them.
#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/sweep/sweep.h"

enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7FF, BIAS = 1023 };

// For numbers that are not negative, the bits have the order of the values.
static int64_t bits_of(double value) {
  int64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static double from_bits(int64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// 1 over the spacing of f32 at `value`. Beyond the normal numbers it is that of the nearest of them.
static double per_unit_at(double value) {
  int64_t exponent = ((bits_of(value) >> FRACTION_BITS) & EXPONENT_MASK) - BIAS;
  exponent = exponent < FLT_MIN_EXP - 1 ? FLT_MIN_EXP - 1 : exponent;
  exponent = exponent > FLT_MAX_EXP - 1 ? FLT_MAX_EXP - 1 : exponent;
  return from_bits((BIAS + FLT_MANT_DIG - 1 - exponent) << FRACTION_BITS);
}

void find_units(Rule rule, Block *block) {
  const int count = block->count;
  const double largest_argument = rule == RULE_ARGUMENT ? FLT_MAX : -1; // an infinite one has no last place
  for (int at = 0; at < count; at++) {
    const double x = block->x[at], wanted = block->wanted[at];
    block->per_unit[at] = per_unit_at(fabs(x) <= largest_argument ? x : wanted);
  }
}

static inline double error_of(double got, double wanted, double per_unit) {
  const double overflow = 0x1.ffffffp127; // from here on, f32 rounds to infinity
  const double error = fabs(got - wanted) * per_unit;
  const double rounded = fabs(wanted) >= overflow ? wanted * INFINITY : wanted;
  const double allowed = fabs(wanted) < FLT_MIN ? 0 : rounded;
  const double unordered = isnan(got) ? (isnan(wanted) ? 0 : INFINITY) : INFINITY;
  return got == allowed ? 0 : isnan(error) ? unordered : error;
}

Worst find_worst(const Block *block, const float *results, double known) {
  const int count = block->count;
  int64_t largest = 0;
  for (int at = 0; at < count; at++) {
    const int64_t bits = bits_of(error_of(results[at], block->wanted[at], block->per_unit[at]));
    largest = bits > largest ? bits : largest;
  }
  const double error = from_bits(largest);
  for (int at = 0; error > known && at < count; at++)
    if (error_of(results[at], block->wanted[at], block->per_unit[at]) == error)
      return (Worst){error, block->x[at], block->other[at]};
  return (Worst){0};
}
