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
    {"exp", exp, RULE_RESULT},           {"exp2", exp2, RULE_RESULT},       {"expm1", expm1, RULE_RESULT},
    {"tanh", tanh, RULE_RESULT},         {"sigmoid", sigmoid, RULE_RESULT}, {"silu", silu, RULE_RESULT},
    {"softplus", softplus, RULE_RESULT}, {"gelu", gelu, RULE_ARGUMENT},     {"erf", erf, RULE_RESULT},
    {"log", log, RULE_RESULT},           {"log2", log2, RULE_RESULT},       {"log1p", log1p, RULE_RESULT},
    {"pow", NULL, RULE_RESULT},          {"sqrt", sqrt, RULE_RESULT},       {"rsqrt", reciprocal_root, RULE_RESULT},
    {"sin", sin, RULE_RESULT},           {"cos", cos, RULE_RESULT},         {"abs", fabs, RULE_EXACT},
    {"floor", floor, RULE_EXACT},        {"round", rint, RULE_EXACT},       {"relu", relu, RULE_EXACT},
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
    for (int at = 0; at < block->count; at++) block->wanted[at] = pow((double)block->x[at], (double)block->other[at]);
  } else if (!block->consecutive || !extend_references(function, block)) {
    for (int at = 0; at < block->count; at++) block->wanted[at] = function->reference(block->x[at]);
  }
}
