// Solves the subscripts of a read for its indices, so that each element of the tensor can fetch its own adjoint.
//
// Each dimension gives an equation, `left == right`. Steps move terms to the right until an index is alone on the left.
// Where several values solve one, a new binder runs over them.
#include "gen/grad/deriver.h"

#include "gen/ir/poly.h"

enum {
  MOST_TERMS = 16,
  STEEPEST_SLOPE = 1 << 20, // a steeper one could wrap around into range
  MOST_SKIPPED = 4,         // a sum may have up to this many terms for each that counts
};

typedef struct {
  Deriver *deriver;
  const Tensor *tensor;
  Contribution *contribution;
  const Expr *const *places;
  Indices results; // the open indices that are axes of the statement
  Indices spare;   // the binders that solving has made

  // Of the current equation.
  int dimension;
  const Expr *left, *right, *holds;
} Solver;

typedef struct {
  const Expr *value;
  bool is_negative;
} Summand;

typedef VECTOR(Summand) Summands;

static const Expr *apply(const Solver *solver, Op op, const Expr *a, const Expr *b) {
  return expr_binary(solver->deriver->pool, op, a, b);
}

static const Expr *integer(const Solver *solver, int64_t value) { return expr_integer(solver->deriver->pool, value); }

static void require(Solver *solver, Op op, const Expr *a, const Expr *b) {
  solver->holds = apply(solver, OP_AND, solver->holds, apply(solver, op, a, b));
}

static bool is_open(const Solver *solver, const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    if (has_index(solver->contribution->flow.context, index) && !has_index(solver->spare, index)) return true;
  return false;
}

static bool is_positive(const Expr *count) { return count->range.low > 0 && count->range.high <= STEEPEST_SLOPE; }

// It goes first, as other extents may come to depend on it.
static const Index *open_binder(Solver *solver, const char *name, const Expr *extent) {
  Deriver *deriver = solver->deriver;
  const Index *binder = new_index(deriver->pool, name, extent);
  Indices context = {0};
  PUSH(deriver->arena, context, binder);
  FOR_EACH (const Index *, index, solver->contribution->flow.context) PUSH(deriver->arena, context, index);
  solver->contribution->flow.context = context;
  return binder;
}

// A binder over the solutions of an equation.
static const Expr *add_binder(Solver *solver, const char *name, const Expr *extent) {
  if (is_integer_constant(extent, 1)) return integer(solver, 0);
  const Index *binder = open_binder(solver, name, extent);
  PUSH(solver->deriver->arena, solver->spare, binder);
  return expr_index(solver->deriver->pool, binder);
}

static const Expr *divide_rounding_up(const Solver *solver, const Expr *count, const Expr *step) {
  if (count == step) return integer(solver, 1);
  const Expr *last = apply(solver, OP_SUBTRACT, apply(solver, OP_MAX, count, integer(solver, 0)), integer(solver, 1));
  return apply(solver, OP_ADD, apply(solver, OP_FLOOR_DIVIDE, last, step), integer(solver, 1));
}

// Gives the index its value. If that `ends` the equation, the whole subscript is known to be the element's place.
static bool assign(Solver *solver, const Index *index, const Expr *value, bool ends) {
  Deriver *deriver = solver->deriver;
  Flow *flow = &solver->contribution->flow;
  const Expr **subscripts = solver->contribution->subscripts;
  FOR_EACH (const Index *, other, flow->context)
    if (has_index(other->extent->free, index) && is_open(solver, value)) return false;
  value = poly_canonical(deriver->pool, value);
  if (!poly_nonnegative(deriver->pool, value, (Exprs){0}) || value->wraps)
    require(solver, OP_GREATER_EQUAL, value, integer(solver, 0));
  require(solver, OP_LESS, value, index->extent);
  Copier copier = {.deriver = deriver, .solved = index, .holds = solver->holds};
  if (ends) {
    copier.subscript = subscripts[solver->dimension];
    copier.place = solver->places[solver->dimension];
  }
  map_put(deriver->arena, &copier.values, index, value);
  Indices context = {0};
  FOR_EACH (const Index *, other, flow->context) {
    if (other == index) continue;
    bool changes = false;
    FOR_EACH (const Index *, needed, other->extent->free)
      changes |= needed == index || map_get(&copier.indices, needed);
    const Index *copy = changes ? copy_index(&copier, other) : other;
    PUSH(deriver->arena, context, copy);
    if (changes && has_index(solver->results, other)) PUSH(deriver->arena, solver->results, copy);
  }
  flow->context = context;
  flow->value = copy_expr(&copier, flow->value);
  flow->mask = apply(solver, OP_AND, solver->holds, copy_expr(&copier, flow->mask));
  for (int at = 0; at < solver->tensor->rank; at++) subscripts[at] = copy_expr(&copier, subscripts[at]);
  solver->left = ends ? NULL : copy_expr(&copier, solver->left);
  return true;
}

// Steps ---------------------------------------------------------------------------------------------------------------

// Moves the terms with no open index to the right, and gives the others; or none if there are too many.
static Summands move_known_terms(Solver *solver) {
  Arena *arena = solver->deriver->arena;
  Summands pending = {0}, open = {0};
  PUSH(arena, pending, (Summand){solver->left, false});
  for (int steps = 0; pending.count; steps++) {
    const Summand term = POP(pending);
    const Op op = op_of(term.value);
    if (steps > 2 * MOST_TERMS) return (Summands){0};
    if (!is_open(solver, term.value))
      solver->right = apply(solver, term.is_negative ? OP_ADD : OP_SUBTRACT, solver->right, term.value);
    else if (op != OP_ADD && op != OP_SUBTRACT && op != OP_NEGATE)
      PUSH(arena, open, term);
    else
      for (int at = term.value->count - 1; at >= 0; at--)
        PUSH(arena, pending,
             (Summand){term.value->operands[at], term.is_negative != (op != OP_ADD && at == term.value->count - 1)});
  }
  return open;
}

// Whether the term is `*inner` times a factor of the sizes alone.
static bool is_multiple(const Solver *solver, const Expr *term, const Expr **inner, const Expr **factor) {
  const bool shifts = op_of(term) == OP_SHIFT_LEFT;
  if (op_of(term) != OP_MULTIPLY && !shifts) return false;
  const int at = !shifts && is_static(term->operands[0]);
  *inner = term->operands[at];
  *factor = shifts ? apply(solver, OP_SHIFT_LEFT, integer(solver, 1), term->operands[1]) : term->operands[1 - at];
  const Expr *rest, *more;
  if (!is_static(*factor)) return false;
  if (is_multiple(solver, *inner, &rest, &more)) {
    *inner = rest;
    *factor = apply(solver, OP_MULTIPLY, more, *factor);
  }
  *factor = poly_canonical(solver->deriver->pool, *factor);
  return true;
}

// `row * length + column`, where the columns of several rows may overlap.
static bool split_rows(Solver *solver, Summand rows, Summand columns) {
  const Index *column = bare_index(columns.value);
  const Expr *row, *length;
  if (!column || rows.is_negative || columns.is_negative || !is_static(column->extent) ||
      !is_multiple(solver, rows.value, &row, &length) || has_index(row->free, column) ||
      (length != column->extent && !is_positive(length)))
    return false;
  const Expr *back = add_binder(solver, "overlap", divide_rounding_up(solver, column->extent, length));
  const Expr *place = solver->right, *within = apply(solver, OP_MODULO, place, length);
  solver->left = row;
  solver->right = apply(solver, OP_SUBTRACT, apply(solver, OP_FLOOR_DIVIDE, place, length), back);
  return assign(solver, column, apply(solver, OP_ADD, within, apply(solver, OP_MULTIPLY, back, length)), false);
}

// The dimension that has the remainder of a division, as in x[k // 32, k % 32]; or -1.
static int find_remainder(const Solver *solver, const Expr *dividend, const Expr *divisor) {
  for (int at = 0; at < solver->tensor->rank; at++)
    if (solver->contribution->subscripts[at] == apply(solver, OP_MODULO, dividend, divisor) &&
        (is_positive(divisor) || poly_equal(solver->deriver->pool, divisor, solver->tensor->dimensions[at])))
      return at;
  return -1;
}

static bool solve_quotient(Solver *solver, const Expr *dividend, const Expr *divisor) {
  const Expr *zero = integer(solver, 0), *group = solver->right, *member;
  const int remainder = find_remainder(solver, dividend, divisor);
  const Index *index = bare_index(dividend);
  const bool is_exact = remainder >= 0 || is_positive(divisor);
  if (remainder >= 0) {
    solver->contribution->subscripts[remainder] = member = solver->places[remainder];
    require(solver, OP_LESS, member, divisor);
  } else if (is_exact) {
    member = add_binder(solver, "member", divisor);
  } else if (index && is_static(index->extent)) {
    // With a divisor of 0 or less, any value of the index may give this quotient.
    member = add_binder(solver, "member",
                        expr_select(solver->deriver->pool, apply(solver, OP_GREATER, divisor, zero),
                                    apply(solver, OP_MIN, divisor, index->extent), index->extent));
  } else {
    return false;
  }
  solver->left = dividend;
  const Expr *length = remainder >= 0 ? divisor : apply(solver, OP_MAX, divisor, zero);
  solver->right = apply(solver, OP_ADD, apply(solver, OP_MULTIPLY, group, length), member);
  if (!is_exact) require(solver, OP_EQUAL, apply(solver, OP_FLOOR_DIVIDE, solver->right, divisor), group);
  return true;
}

static bool solve_remainder(Solver *solver, const Expr *dividend, const Expr *divisor) {
  const Index *index = bare_index(dividend);
  if (!index || !is_static(index->extent) ||
      (!is_positive(divisor) && divisor != solver->tensor->dimensions[solver->dimension]))
    return false;
  require(solver, OP_GREATER_EQUAL, solver->right, integer(solver, 0));
  require(solver, OP_LESS, solver->right, divisor);
  const Expr *turn = add_binder(solver, "turn", divide_rounding_up(solver, index->extent, divisor));
  solver->left = dividend;
  solver->right = apply(solver, OP_ADD, apply(solver, OP_MULTIPLY, turn, divisor), solver->right);
  return true;
}

// Undoes the outermost operation of the only term on the left.
static bool invert(Solver *solver, const Expr *term, int64_t steepest) {
  const Op op = op_of(term);
  const Expr *inner, *factor;
  if (bare_index(term)) return assign(solver, bare_index(term), solver->right, true);
  if (is_multiple(solver, term, &inner, &factor)) {
    if (!is_positive(factor) || factor->range.high > steepest) return false;
    require(solver, OP_EQUAL, apply(solver, OP_MODULO, solver->right, factor), integer(solver, 0));
    solver->left = inner;
    solver->right = apply(solver, OP_FLOOR_DIVIDE, solver->right, factor);
    return true;
  }
  if (term->count != 2 || op == OP_READ || !is_static(term->operands[1])) return false;
  if (op == OP_SHIFT_RIGHT)
    return term->operands[1]->range.low >= 0 && term->operands[1]->range.high < 32 &&
           solve_quotient(solver, term->operands[0],
                          apply(solver, OP_SHIFT_LEFT, integer(solver, 1), term->operands[1]));
  if (op == OP_FLOOR_DIVIDE) return solve_quotient(solver, term->operands[0], term->operands[1]);
  return op == OP_MODULO && solve_remainder(solver, term->operands[0], term->operands[1]);
}

// The indices of the other terms are summed for each element, so the one to solve for is that which seems longest.
static int rate_term(const Solver *solver, const Expr *term) {
  int best = 0;
  FOR_EACH (const Index *, index, term->free) {
    if (!is_open(solver, expr_index(solver->deriver->pool, index))) continue;
    bool is_needed = false;
    FOR_EACH (const Index *, other, solver->contribution->flow.context)
      is_needed |= has_index(other->extent->free, index);
    const int rating = 8 * !is_needed + 4 * !is_constant(index->extent) + 2 * has_index(solver->results, index);
    best = (int)greater(best, rating + !bare_index(term));
  }
  return best;
}

// Solving past a term from data has each element look at every value of that term's indices. That is no more work than
// there is already, if the adjoint reads a tensor which has those beside this subscript.
static bool is_paired(const Solver *solver, const Expr *term) {
  const Exprs nodes = postorder(solver->deriver->arena, &solver->contribution->flow.value, 1);
  FOR_EACH (const Expr *, node, nodes) {
    int indices = 0;
    bool has_subscript = false;
    for (int at = 1; node->head.tensor && at < node->count; at++) {
      has_subscript |= node->operands[at] == solver->contribution->subscripts[solver->dimension];
      indices += has_index(term->free, bare_index(node->operands[at]));
    }
    if (has_subscript && indices == term->free.count) return true;
  }
  return false;
}

static bool take_step(Solver *solver) {
  const Summands terms = move_known_terms(solver);
  for (int at = 0; terms.count == 2 && at < 2; at++) {
    const Expr *left = solver->left;
    if (split_rows(solver, terms.items[at], terms.items[1 - at])) return true;
    if (left != solver->left) return false;
  }
  if (!terms.count) return false;
  int best = 0;
  FOR_EACH (Summand, term, terms)
    if (rate_term(solver, term.value) > rate_term(solver, terms.items[best].value)) best = term_at;
  const Summand chosen = terms.items[best];
  FOR_EACH (Summand, term, terms) {
    if (term_at == best) continue;
    if (term.value->reads && !is_paired(solver, term.value)) return false;
    FOR_EACH (const Index *, index, term.value->free)
      if (has_index(chosen.value->free, index)) return false;
    solver->right = apply(solver, term.is_negative ? OP_ADD : OP_SUBTRACT, solver->right, term.value);
  }
  if (chosen.is_negative) solver->right = expr_unary(solver->deriver->pool, OP_NEGATE, solver->right);
  return invert(solver, chosen.value, terms.count > 1 ? MOST_SKIPPED : STEEPEST_SLOPE);
}

// Equations -----------------------------------------------------------------------------------------------------------

static void begin_equation(Solver *solver, int dimension) {
  solver->dimension = dimension;
  solver->left = solver->contribution->subscripts[dimension];
  solver->right = solver->places[dimension];
  solver->holds = expr_truth(solver->deriver->pool, true);
}

// In x[i - j] for j < min(i + 1, W), `i` can be solved for once `j` runs to W whatever that is.
static void loosen_extents(Solver *solver) {
  const Indices free = solver->left->free;
  FOR_EACH (const Index *, index, free) {
    bool is_tied = false, is_needed = false;
    FOR_EACH (const Index *, other, free) is_tied |= has_index(index->extent->free, other);
    FOR_EACH (const Index *, other, solver->contribution->flow.context)
      is_needed |= has_index(other->extent->free, index);
    if (!is_tied || is_needed || !index->bound || !has_index(solver->contribution->flow.context, index)) continue;
    assign(solver, index, expr_index(solver->deriver->pool, open_binder(solver, index->name, index->bound)), false);
    return;
  }
}

static bool solve_dimension(Solver *solver, int dimension) {
  begin_equation(solver, dimension);
  loosen_extents(solver);
  begin_equation(solver, dimension);
  for (int steps = 0; solver->left; steps++)
    if (steps > MOST_TERMS || !take_step(solver)) return false;
  return true;
}

// The simplest equation that is left: a bare index, then one index, then any. -1 if there is none.
static int next_dimension(const Solver *solver) {
  int best = -1, least = 0;
  for (int at = 0; at < solver->tensor->rank; at++) {
    const Expr *subscript = solver->contribution->subscripts[at];
    const int difficulty = bare_index(subscript) ? 0 : 2 * subscript->free.count + (op_of(subscript) == OP_MODULO);
    if (!is_open(solver, subscript) || (best >= 0 && difficulty >= least)) continue;
    best = at;
    least = difficulty;
  }
  return best;
}

static Contribution with_new_indices(Deriver *deriver, const Tensor *tensor, Contribution old) {
  Copier copier = {.deriver = deriver};
  Contribution copy = old;
  copy.flow.context = (Indices){0};
  FOR_EACH (const Index *, index, old.flow.context) {
    const Index *own = copy_index(&copier, index);
    PUSH(deriver->arena, copy.flow.context, own);
  }
  copy.flow.value = copy_expr(&copier, old.flow.value);
  copy.flow.mask = copy_expr(&copier, old.flow.mask);
  for (int at = 0; at < tensor->rank; at++) copy.subscripts[at] = copy_expr(&copier, old.subscripts[at]);
  return copy;
}

static bool solve_all(Solver *solver, bool solves) {
  Flow *flow = &solver->contribution->flow;
  for (int at = 0; at < flow->results; at++) PUSH(solver->deriver->arena, solver->results, flow->context.items[at]);
  while (solves && next_dimension(solver) >= 0)
    if (!solve_dimension(solver, next_dimension(solver))) return false;
  for (int at = 0; at < solver->tensor->rank; at++)
    flow->mask = apply(solver, OP_AND, flow->mask,
                       apply(solver, OP_EQUAL, solver->places[at], solver->contribution->subscripts[at]));
  return true;
}

bool solve_subscripts(Deriver *deriver, const Tensor *tensor, Contribution *contribution, Indices shape, bool solves) {
  const Expr *places[CKGEN_MAX_RANK];
  FOR_EACH (const Index *, index, shape) places[index_at] = expr_index(deriver->pool, index);
  Contribution copy = with_new_indices(deriver, tensor, *contribution);
  if (!solve_all(&(Solver){.deriver = deriver, .tensor = tensor, .contribution = &copy, .places = places}, solves))
    return false;
  *contribution = copy;
  return true;
}
