// The reference value of each built-in, from the C library's f64 functions, whose errors are about 2^-29 ULP of f32.
#include <math.h>
#include <stddef.h>

#include "tests/sweep/sweep.h"

static double reciprocal_root(double x) { return 1 / sqrt(x); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x == -INFINITY ? 0 : x / (1 + exp(-x)); }
static double softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }
static double gelu(double x) { return x == -INFINITY ? 0 : x / 2 * erfc(-x / sqrt(2)); }
static double relu(double x) { return x < 0 ? 0 : x; }

const Function functions[] = {
    {"exp", exp, RULE_RESULT, NULL},
    {"exp2", exp2, RULE_RESULT, NULL},
    {"expm1", expm1, RULE_RESULT, NULL},
    {"sinh", sinh, RULE_RESULT, NULL},
    {"cosh", cosh, RULE_RESULT, NULL},
    {"tanh", tanh, RULE_RESULT, NULL},
    {"sigmoid", sigmoid, RULE_RESULT, NULL},
    {"silu", silu, RULE_RESULT, NULL},
    {"softplus", softplus, RULE_RESULT, NULL},
    {"gelu", gelu, RULE_ARGUMENT, NULL},
    {"erf", erf, RULE_RESULT, NULL},
    {"erfc", erfc, RULE_RESULT, NULL},
    {"log", log, RULE_RESULT, NULL},
    {"log2", log2, RULE_RESULT, NULL},
    {"log10", log10, RULE_RESULT, NULL},
    {"log1p", log1p, RULE_RESULT, NULL},
    {"pow", NULL, RULE_RESULT, pow},
    {"sqrt", sqrt, RULE_RESULT, NULL},
    {"rsqrt", reciprocal_root, RULE_RESULT, NULL},
    {"cbrt", cbrt, RULE_RESULT, NULL},
    {"hypot", NULL, RULE_RESULT, hypot},
    {"sin", sin, RULE_RESULT, NULL},
    {"cos", cos, RULE_RESULT, NULL},
    {"tan", tan, RULE_RESULT, NULL},
    {"asin", asin, RULE_RESULT, NULL},
    {"acos", acos, RULE_RESULT, NULL},
    {"atan", atan, RULE_RESULT, NULL},
    {"atan2", NULL, RULE_RESULT, atan2},
    {"abs", fabs, RULE_EXACT, NULL},
    {"floor", floor, RULE_EXACT, NULL},
    {"round", rint, RULE_EXACT, NULL},
    {"relu", relu, RULE_EXACT, NULL},
};
const int function_count = sizeof functions / sizeof *functions;

static bool is_same(double a, double b) { return a == b || (isnan(a) && isnan(b)); }

// Most of the number line is so large or so small that a function is constant there, or a multiple of x, to the
// precision of f64. The ends and the middle of a block show that, as no function turns twice within such a block.
static bool extend_references(const Function *function, Block *block) {
  const int count = block->count;
  const double x[] = {block->x[0], block->x[count / 2 - 1], block->x[count - 1]};
  const double y[] = {function->reference(x[0]), function->reference(x[1]), function->reference(x[2])};
  if (is_same(y[0], y[1]) && is_same(y[0], y[2])) {
    for (int at = 0; at < count; at++) block->wanted[at] = y[0];
    return true;
  }
  const double slope = y[0] / x[0], slack = fabs(slope) * 0x1p-50;
  if (!isfinite(slope) || !(fabs(y[1] / x[1] - slope) <= slack && fabs(y[2] / x[2] - slope) <= slack)) return false;
  for (int at = 0; at < count; at++) block->wanted[at] = slope * block->x[at];
  return true;
}

void find_references(const Function *function, Block *block) {
  if (!function->reference) {
    for (int at = 0; at < block->count; at++) block->wanted[at] = function->of_pair(block->x[at], block->other[at]);
  } else if (!block->consecutive || !extend_references(function, block)) {
    for (int at = 0; at < block->count; at++) block->wanted[at] = function->reference(block->x[at]);
  }
}
