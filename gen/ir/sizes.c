#include "gen/ir/sizes.h"

#include "gen/ir/poly.h"

typedef struct {
  const Expr *const *values;
  const Expr *guess; // for the size that has no value
} Trial;

static const Expr *try_size(void *data, const Expr *old, const Expr *const *operands) {
  (void)operands;
  const Trial *trial = data;
  if (op_of(old) != OP_SIZE) return NULL;
  return trial->values[integer_of(old)] ? trial->values[integer_of(old)] : trial->guess;
}

static const Expr *value_with(Pool *pool, const Expr *dimension, const Expr *const *values, int guess) {
  Trial trial = {values, expr_integer(pool, guess)};
  return rewrite(&(Rewriter){.pool = pool, .rule = try_size, .data = &trial}, dimension);
}

// The one unknown size in which the dimension is linear, or -1.
static int find_unknown(Arena *arena, const Expr *dimension, const Expr *const *values) {
  const Exprs nodes = postorder(arena, &dimension, 1);
  Map varying = {0};
  int unknown = -1;
  FOR_EACH (const Expr *, node, nodes) {
    const Op op = op_of(node);
    int count = op == OP_SIZE && !values[integer_of(node)];
    if (count && unknown >= 0) return -1;
    if (count) unknown = (int)integer_of(node);
    for (int at = 0; at < node->count; at++) count += map_get(&varying, node->operands[at]) != NULL;
    if (!count) continue;
    if (op != OP_SIZE && op != OP_ADD && op != OP_SUBTRACT && op != OP_NEGATE && (op != OP_MULTIPLY || count > 1))
      return -1;
    map_put(arena, &varying, node, node);
  }
  return unknown;
}

static bool solve_equation(Pool *pool, Equation equation, const Expr **values) {
  const int unknown = find_unknown(pool->arena, equation.dimension, values);
  if (unknown < 0) return false;
  const Expr *rest = value_with(pool, equation.dimension, values, 0);
  const Expr *slope =
      poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, value_with(pool, equation.dimension, values, 1), rest));
  if (is_integer_constant(slope, 0)) return false;
  values[unknown] = poly_quotient(pool, expr_binary(pool, OP_SUBTRACT, equation.length, rest), slope);
  return true;
}

void solve_sizes(Pool *pool, Equations equations, const Expr **values) {
  enum { MOST_ROUNDS = 16 }; // each solves every size that the last made solvable
  FOR_EACH (Equation, equation, equations)
    if (op_of(equation.dimension) == OP_SIZE && !values[integer_of(equation.dimension)])
      values[integer_of(equation.dimension)] = equation.length;
  bool has_solved = true;
  for (int round = 0; has_solved && round < MOST_ROUNDS; round++) {
    has_solved = false;
    FOR_EACH (Equation, equation, equations)
      if (equation.dimension->count) has_solved |= solve_equation(pool, equation, values);
  }
}
