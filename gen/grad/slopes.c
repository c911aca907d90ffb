// The rule that takes an adjoint from each operation to its operands.
#include "gen/grad/deriver.h"

#include <math.h>

// One application of a rule.
typedef struct {
  const Deriver *deriver;
  const Expr *node;
} Rule;

bool has_slope(const Expr *node, int operand) {
  const Op op = op_of(node);
  if (op == OP_SLOPE_OF) return operand == 1;
  return is_real(type_of(node)) && is_real(type_of(node->operands[operand])) && op != OP_FLOOR && op != OP_ROUND;
}

static const Expr *apply(Rule rule, Op op, const Expr *a, const Expr *b) {
  Pool *pool = rule.deriver->pool;
  if (op == OP_MULTIPLY && a == number(rule.deriver, 1)) return b;
  if ((op == OP_MULTIPLY || op == OP_POW) && b == number(rule.deriver, 1)) return a;
  if (!is_function(op)) return b ? expr_binary(pool, op, a, b) : expr_unary(pool, op, a);
  return expr_make(pool, (Head){.op = op, .type = type_of(a), .library = rule.node->head.library},
                   (const Expr *[]){a, b}, b ? 2 : 1);
}

static const Expr *times(Rule rule, const Expr *a, const Expr *b) { return apply(rule, OP_MULTIPLY, a, b); }
static const Expr *scaled(Rule rule, double factor, const Expr *a) {
  return times(rule, number(rule.deriver, factor), a);
}
static const Expr *one_less(Rule rule, const Expr *a) { return apply(rule, OP_SUBTRACT, number(rule.deriver, 1), a); }
static const Expr *one_more(Rule rule, const Expr *a) { return apply(rule, OP_ADD, number(rule.deriver, 1), a); }
static const Expr *test(Rule rule, Op op, const Expr *a) { return apply(rule, op, a, number(rule.deriver, 0)); }

static const Expr *gaussian(Rule rule, double height, double rate, const Expr *x) {
  return scaled(rule, height, apply(rule, OP_EXP, times(rule, scaled(rule, rate, x), x), NULL));
}

// 1 - x^2 is factored, so that it does not cancel near 1 and -1.
static const Expr *arcsine_slope(Rule rule, const Expr *x) {
  return apply(rule, OP_RSQRT, times(rule, one_less(rule, x), one_more(rule, x)), NULL);
}

// The slope of x g(x), from g and its slope, which vanishes faster than x grows.
static const Expr *gate_slope(Rule rule, const Expr *x, const Expr *gate, const Expr *slope) {
  return expr_select(rule.deriver->pool, test(rule, OP_EQUAL, slope), gate,
                     apply(rule, OP_ADD, gate, times(rule, x, slope)));
}

static const Expr *function_slope(Rule rule, const Expr *x, const Expr *y) {
  static const double LN_2 = 0.69314718055994530942, ROOT_HALF = 0.70710678118654752440,
                      TWO_OVER_ROOT_PI = 1.12837916709551257390;
  switch (op_of(rule.node)) {
  case OP_EXP: return y;
  case OP_EXP2: return scaled(rule, LN_2, y);
  case OP_EXPM1: return apply(rule, OP_EXP, x, NULL);
  case OP_SIN: return apply(rule, OP_COS, x, NULL);
  case OP_COS: return apply(rule, OP_NEGATE, apply(rule, OP_SIN, x, NULL), NULL);
  case OP_TAN: return one_more(rule, times(rule, y, y));
  case OP_ASIN: return arcsine_slope(rule, x);
  case OP_ACOS: return apply(rule, OP_NEGATE, arcsine_slope(rule, x), NULL);
  case OP_SINH: return apply(rule, OP_COSH, x, NULL);
  case OP_COSH: return apply(rule, OP_SINH, x, NULL);
  case OP_TANH: return one_less(rule, times(rule, y, y));
  case OP_ERF: return gaussian(rule, TWO_OVER_ROOT_PI, -1, x);
  case OP_ERFC: return gaussian(rule, -TWO_OVER_ROOT_PI, -1, x);
  case OP_SIGMOID: return apply(rule, OP_SUBTRACT, y, times(rule, y, y));
  case OP_SOFTPLUS: return apply(rule, OP_SIGMOID, x, NULL);
  case OP_SILU: {
    const Expr *gate = apply(rule, OP_SIGMOID, x, NULL);
    return gate_slope(rule, x, gate, apply(rule, OP_SUBTRACT, gate, times(rule, gate, gate)));
  }
  default: {
    EXPECT(rule.deriver->arena, op_of(rule.node) == OP_GELU);
    const Expr *gate = scaled(rule, 0.5, one_more(rule, apply(rule, OP_ERF, scaled(rule, ROOT_HALF, x), NULL)));
    return gate_slope(rule, x, gate, gaussian(rule, TWO_OVER_ROOT_PI * ROOT_HALF / 2, -0.5, x));
  }
  }
}

// The adjoint `d` times the slope of a smooth operation, whose result is `y`.
static const Expr *chain(Rule rule, const Expr *y, int operand, const Expr *d) {
  const Expr *const *operands = rule.node->operands, *x = operands[0];
  switch (op_of(rule.node)) {
  case OP_FMA:
  case OP_MULTIPLY: return times(rule, d, operands[1 - operand]);
  case OP_DIVIDE: {
    const Expr *quotient = apply(rule, OP_DIVIDE, d, operands[1]);
    return operand ? apply(rule, OP_NEGATE, times(rule, quotient, y), NULL) : quotient;
  }
  case OP_LDEXP: return apply(rule, OP_LDEXP, d, operands[1]);
  case OP_SQRT: return apply(rule, OP_DIVIDE, scaled(rule, 0.5, d), y);
  case OP_RSQRT: return times(rule, times(rule, times(rule, scaled(rule, -0.5, d), y), y), y);
  case OP_LOG: return apply(rule, OP_DIVIDE, d, x);
  case OP_LOG2: return apply(rule, OP_DIVIDE, scaled(rule, 1.44269504088896340736, d), x);
  case OP_LOG10: return apply(rule, OP_DIVIDE, scaled(rule, 0.43429448190325182765, d), x);
  case OP_LOG1P: return apply(rule, OP_DIVIDE, d, one_more(rule, x));
  case OP_CBRT: return apply(rule, OP_DIVIDE, d, times(rule, scaled(rule, 3, y), y));
  case OP_ATAN: return apply(rule, OP_DIVIDE, d, one_more(rule, times(rule, x, x)));
  case OP_ATAN2: {
    // The sum of the squares would overflow or vanish long before the slope does.
    const Expr *radius = apply(rule, OP_HYPOT, x, operands[1]);
    const Expr *side = operand ? apply(rule, OP_NEGATE, x, NULL) : operands[1];
    return times(rule, d, apply(rule, OP_DIVIDE, apply(rule, OP_DIVIDE, side, radius), radius));
  }
  case OP_HYPOT: return times(rule, d, apply(rule, OP_DIVIDE, operands[operand], y));
  case OP_POW: {
    if (operand) return times(rule, times(rule, d, y), apply(rule, OP_LOG, x, NULL));
    const Expr *lower = apply(rule, OP_SUBTRACT, operands[1], number(rule.deriver, 1));
    return times(rule, times(rule, d, operands[1]), apply(rule, OP_POW, x, lower));
  }
  default: return times(rule, d, function_slope(rule, x, y));
  }
}

static Flow only_where(Rule rule, Flow flow, const Expr *taken) {
  flow.mask = apply(rule, OP_AND, flow.mask, taken);
  return flow;
}

Flow close_gaps(const Deriver *deriver, Flow flow, const Expr *product) {
  const Rule rule = {.deriver = deriver};
  const Expr *taken = test(rule, OP_NOT_EQUAL, flow.value);
  // The product has a slope even where the adjoint is 0, so it gives way only where it is NaN.
  if (deriver->is_derived_again) taken = apply(rule, OP_OR, taken, apply(rule, OP_EQUAL, product, product));
  if (flow.has_gaps) flow = only_where(rule, flow, taken);
  flow.has_gaps &= deriver->is_derived_again;
  flow.value = product;
  return flow;
}

// Whether the slope is a finite constant, which keeps a 0 as it is.
static bool keeps_zeros(const Expr *node, int operand) {
  const Op op = op_of(node);
  if (op != OP_MULTIPLY && op != OP_FMA && (op != OP_DIVIDE || operand)) return op == OP_LDEXP;
  const Expr *other = node->operands[1 - operand];
  return is_constant(other) && isnormal(other->head.number.real);
}

// Whether the operation is a term of a matrix product or the like, whose slope is finite where its operands are.
static bool is_term_of_product(Arena *arena, const Expr *node, const Expr *product) {
  const Expr *power = op_of(node) == OP_POW ? node->operands[1] : NULL;
  if (power ? !is_constant(power) || power->head.number.real < 2 : op_of(node) != OP_MULTIPLY) return false;
  const Exprs nodes = postorder(arena, &product, 1);
  FOR_EACH (const Expr *, read, nodes)
    if (read->head.tensor && read->free.count >= product->free.count) return false;
  return product->free.count > 2;
}

Flow pull_back(const Deriver *deriver, const Expr *node, const Expr *result, int operand, Flow flow) {
  const Rule rule = {deriver, node};
  Pool *pool = deriver->pool;
  const Expr *x = node->operands[0], *own = node->operands[operand], *d = flow.value;
  switch (op_of(node)) {
  case OP_ADD:
  case OP_ROUND_F16:
  case OP_ROUND_BF16:
  case OP_ROUND_F32:
  case OP_SLOPE_OF:
  case OP_ROUNDED: return flow;
  case OP_SUBTRACT:
  case OP_NEGATE:
    if (operand == node->count - 1) flow.value = apply(rule, OP_NEGATE, d, NULL);
    return flow;
  case OP_SELECT: return only_where(rule, flow, operand == 1 ? x : apply(rule, OP_NOT, x, NULL));
  case OP_ABS:
    flow.value = expr_select(pool, test(rule, OP_LESS, x), apply(rule, OP_NEGATE, d, NULL), d);
    return only_where(rule, flow, test(rule, OP_NOT_EQUAL, x));
  case OP_MIN:
  case OP_MAX: {
    const Expr *other = node->operands[1 - operand];
    const Expr *loses = apply(rule, op_of(node) == OP_MAX ? OP_LESS : OP_GREATER, own, other);
    // Where it neither wins, ties nor loses, the result is a NaN, and so is the slope.
    const Expr *wins = apply(rule, op_of(node) == OP_MAX ? OP_GREATER : OP_LESS, own, other);
    const Expr *share = expr_select(pool, apply(rule, OP_EQUAL, own, other), number(deriver, 0.5), result);
    flow = close_gaps(deriver, flow, times(rule, d, expr_select(pool, wins, number(deriver, 1), share)));
    return only_where(rule, flow, apply(rule, OP_NOT, loses, NULL));
  }
  case OP_FMA:
    if (operand == 2) return flow;
    break;
  case OP_POW: {
    // x^0 and 0^y are constant, though their formulas give NaN.
    const Expr *power = node->operands[1];
    const Expr *varies = test(rule, operand ? OP_LESS : OP_NOT_EQUAL, power);
    if (operand || deriver->is_derived_again) varies = apply(rule, OP_OR, test(rule, OP_NOT_EQUAL, x), varies);
    flow = only_where(rule, flow, varies);
    break;
  }
  case OP_ATAN2:
  case OP_HYPOT: {
    // Neither has a slope at the origin, where their formulas give NaN.
    const Expr *other = node->operands[1];
    flow = only_where(rule, flow, apply(rule, OP_OR, test(rule, OP_NOT_EQUAL, x), test(rule, OP_NOT_EQUAL, other)));
    break;
  }
  default: break;
  }
  const Expr *product = chain(rule, result, operand, d);
  // A test of each term would keep a second derivative from the forms of a product.
  const bool is_spared = deriver->is_derived_again && is_term_of_product(deriver->arena, node, product);
  if (!keeps_zeros(node, operand) && !is_spared) return close_gaps(deriver, flow, product);
  flow.value = product;
  return flow;
}
