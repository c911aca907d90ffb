// Polynomials over the atoms of an integer expression. A sum or product that would grow too large, or whose
// coefficients would overflow, stays an atom, so the work is bounded and every identity found is exact.
#include "gen/ir/poly.h"

#include <stdlib.h>

enum { MAX_DEGREE = 8, MAX_TERMS = 32, MAX_DEPTH = 48 };

typedef struct {
  int64_t coefficient;
  int degree;
  const Expr *atoms[MAX_DEGREE]; // by rising id
} Term;

typedef VECTOR(Term) Poly; // sorted by `compare_terms`, with no zero coefficient

static int compare_terms(const Term *a, const Term *b) {
  if (a->degree != b->degree) return b->degree - a->degree;
  for (int at = 0; at < a->degree; at++)
    if (a->atoms[at] != b->atoms[at]) return a->atoms[at]->id - b->atoms[at]->id;
  return 0;
}

static bool add_term(Arena *arena, Poly *poly, Term term) {
  int at = 0;
  while (at < poly->count && compare_terms(&poly->items[at], &term) < 0) at++;
  if (at < poly->count && !compare_terms(&poly->items[at], &term)) {
    int64_t *sum = &poly->items[at].coefficient;
    if (__builtin_add_overflow(*sum, term.coefficient, sum)) return false;
    if (*sum) return true;
    for (poly->count--; at < poly->count; at++) poly->items[at] = poly->items[at + 1];
  } else if (term.coefficient) {
    PUSH(arena, *poly, term);
    for (int to = poly->count - 1; to > at; to--) poly->items[to] = poly->items[to - 1];
    poly->items[at] = term;
  }
  return poly->count <= MAX_TERMS;
}

// Adds `factor` times `other` to `poly`.
static bool add_multiple(Arena *arena, Poly *poly, Poly other, Term factor) {
  FOR_EACH (Term, term, other) {
    if (term.degree + factor.degree > MAX_DEGREE) return false;
    if (__builtin_mul_overflow(term.coefficient, factor.coefficient, &term.coefficient)) return false;
    for (int from = 0; from < factor.degree; from++) {
      int at = term.degree++;
      for (; at && term.atoms[at - 1]->id > factor.atoms[from]->id; at--) term.atoms[at] = term.atoms[at - 1];
      term.atoms[at] = factor.atoms[from];
    }
    if (!add_term(arena, poly, term)) return false;
  }
  return true;
}

typedef struct {
  Pool *pool;
  Map done;
  Map shifts; // an atom that is known to be at least c stands for c plus itself
} Expansion;

static Poly expand(Expansion *expander, const Expr *expr, int depth);

static bool expand_operation(Expansion *expander, const Expr *expr, int depth, Poly *poly) {
  Arena *arena = expander->pool->arena;
  const Op op = op_of(expr);
  if (op == OP_CONSTANT) return add_term(arena, poly, (Term){.coefficient = integer_of(expr)});
  if (depth == MAX_DEPTH || (op != OP_ADD && op != OP_SUBTRACT && op != OP_NEGATE && op != OP_MULTIPLY)) return false;
  const Poly a = expand(expander, expr->operands[0], depth + 1);
  if (op == OP_NEGATE) return add_multiple(arena, poly, a, (Term){.coefficient = -1});
  const Poly b = expand(expander, expr->operands[1], depth + 1);
  if (op != OP_MULTIPLY)
    return add_multiple(arena, poly, a, (Term){.coefficient = 1}) &&
           add_multiple(arena, poly, b, (Term){.coefficient = op == OP_ADD ? 1 : -1});
  FOR_EACH (Term, factor, b)
    if (!add_multiple(arena, poly, a, factor)) return false;
  return true;
}

static Poly expand(Expansion *expander, const Expr *expr, int depth) {
  Arena *arena = expander->pool->arena;
  Poly *poly = map_get(&expander->done, expr);
  if (poly) return *poly;
  poly = NEW(arena, Poly);
  if (!expand_operation(expander, expr, depth, poly)) {
    const Expr *shift = map_get(&expander->shifts, expr);
    poly->count = 0;
    add_term(arena, poly, (Term){.coefficient = 1, .degree = 1, .atoms = {expr}});
    if (shift) add_term(arena, poly, (Term){.coefficient = integer_of(shift)});
  }
  map_put(arena, &expander->done, expr, poly);
  return *poly;
}

static Poly poly_of(Pool *pool, const Expr *expr) { return expand(&(Expansion){.pool = pool}, expr, 0); }

const Expr *poly_canonical(Pool *pool, const Expr *expr) {
  if (!expr->count) return expr;
  const Poly poly = poly_of(pool, expr);
  const Expr *sum = expr_integer(pool, 0);
  // Positive terms go first, so that the result reads `N - i - 1`.
  for (int negative = 0; negative < 2; negative++)
    FOR_EACH (Term, term, poly) {
      if ((term.coefficient < 0) != negative) continue;
      const bool subtracts = negative && term.coefficient != INT64_MIN && !is_integer_constant(sum, 0);
      const Expr *product = expr_integer(pool, subtracts ? -term.coefficient : term.coefficient);
      for (int at = 0; at < term.degree; at++) product = expr_binary(pool, OP_MULTIPLY, product, term.atoms[at]);
      sum = expr_binary(pool, subtracts ? OP_SUBTRACT : OP_ADD, sum, product);
    }
  return sum;
}

bool poly_equal(Pool *pool, const Expr *a, const Expr *b) {
  return a == b || poly_of(pool, expr_binary(pool, OP_SUBTRACT, a, b)).count == 0;
}

// NULL unless it is exact.
static const Expr *divide_term(Pool *pool, Term term, Term divisor) {
  if (divisor.coefficient == -1 ? term.coefficient == INT64_MIN : term.coefficient % divisor.coefficient) return NULL;
  const Expr *quotient = expr_integer(pool, term.coefficient / divisor.coefficient);
  int matched = 0;
  for (int at = 0; at < term.degree; at++)
    if (matched < divisor.degree && term.atoms[at] == divisor.atoms[matched])
      matched++;
    else
      quotient = expr_binary(pool, OP_MULTIPLY, quotient, term.atoms[at]);
  return matched == divisor.degree ? quotient : NULL;
}

const Expr *poly_quotient(Pool *pool, const Expr *dividend, const Expr *divisor) {
  const Poly terms = poly_of(pool, dividend), by = poly_of(pool, divisor);
  const Expr *sum = by.count == 1 ? expr_integer(pool, 0) : NULL;
  FOR_EACH (Term, term, terms) {
    const Expr *part = sum ? divide_term(pool, term, by.items[0]) : NULL;
    sum = part ? expr_binary(pool, OP_ADD, sum, part) : NULL;
  }
  return sum ? poly_canonical(pool, sum)
             : expr_binary(pool, OP_FLOOR_DIVIDE, poly_canonical(pool, dividend), poly_canonical(pool, divisor));
}

static bool terms_nonnegative(Poly poly) {
  FOR_EACH (Term, term, poly) {
    if (term.coefficient < 0) return false;
    for (int at = 0; at < term.degree; at++)
      if (term.atoms[at]->range.low < 0) return false;
  }
  return true;
}

// Records that an atom is at least c, if `fact` has the form atom - c.
static void note_least_value(Expansion *expander, Poly fact) {
  if (fact.count != 2 || fact.items[0].degree != 1 || fact.items[0].coefficient != 1 || fact.items[1].degree) return;
  const Expr *atom = fact.items[0].atoms[0], *known = map_get(&expander->shifts, atom);
  const int64_t constant = fact.items[1].coefficient;
  if (constant < 0 && constant != INT64_MIN && (!known || integer_of(known) < -constant))
    map_put(expander->pool->arena, &expander->shifts, atom, expr_integer(expander->pool, -constant));
}

bool poly_nonnegative(Pool *pool, const Expr *expr, Exprs facts) {
  if (expr->range.low >= 0) return true;
  Expansion expander = {.pool = pool};
  FOR_EACH (const Expr *, fact, facts) note_least_value(&expander, poly_of(pool, fact));
  if (terms_nonnegative(expand(&expander, expr, 0))) return true;
  FOR_EACH (const Expr *, fact, facts)
    if (terms_nonnegative(expand(&expander, expr_binary(pool, OP_SUBTRACT, expr, fact), 0))) return true;
  return false;
}

int64_t poly_slope(Pool *pool, const Expr *expr, const Index *index) {
  if (bare_index(expr) || !has_index(expr->free, index)) return bare_index(expr) == index;
  const Poly poly = poly_of(pool, expr);
  int64_t slope = 0;
  FOR_EACH (Term, term, poly)
    for (int at = 0; at < term.degree; at++) {
      if (!has_index(term.atoms[at]->free, index)) continue;
      if (term.degree > 1 || !bare_index(term.atoms[at])) return 0;
      slope = term.coefficient;
    }
  return slope;
}
