// Gives the adjoint of a matrix product the form of one, with each of its masks on the side that has the mask's
// indices:
//
//   sum(i: j <= i && d_y[i, d] != 0 ? d_y[i, d] * p[i, j] : 0)        sum(i: d_y[i, d] * (j <= i ? p[i, j] : 0))
//
// The tests of the adjoint for 0 go, since zeros.c makes them a row at a time.
#include "gen/grad/deriver.h"

enum { MOST_PARTS = 32 };

typedef struct {
  Deriver *deriver;
  Exprs factors, conditions;
  const Expr *adjoint; // the one factor that is
  Map partial;         // the products that hold it
  bool is_negative, has_gaps;
} Term;

Indices direct_indices(Arena *arena, const Expr *value) {
  const Exprs nodes = postorder(arena, &value, 1);
  Indices indices = {0};
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 1; node->head.tensor && is_real(type_of(node)) && at < node->count; at++)
      FOR_EACH (const Index *, index, node->operands[at]->free)
        if (!node->operands[at]->reads && !has_index(indices, index)) PUSH(arena, indices, index);
  return indices;
}

// Taking a term apart -------------------------------------------------------------------------------------------------

// A read that was solved for has the conditions of all its subscripts as its guard. It keeps only its own.
static const Expr *with_own_guard(Term *term, const Expr *read) {
  Deriver *deriver = term->deriver;
  if (!read->head.tensor || is_static(read_guard(read)) || map_get(&deriver->partial, read->head.tensor)) return read;
  const Exprs conditions = conjuncts(deriver->arena, read_guard(read));
  const Expr *guard = expr_inside(deriver->pool, read->head.tensor, read_subscripts(read));
  FOR_EACH (const Expr *, condition, conditions) PUSH(deriver->arena, term->conditions, condition);
  return expr_read(deriver->pool, read->head.tensor, guard, read_subscripts(read));
}

static bool take_apart(Term *term, const Expr *whole) {
  Deriver *deriver = term->deriver;
  Exprs pending = {0};
  PUSH(deriver->arena, pending, whole);
  for (int parts = 0; pending.count; parts++) {
    const Expr *node = POP(pending);
    const bool is_adjoint = map_get(&deriver->active, node);
    if (parts == MOST_PARTS) return false;
    if (is_adjoint) map_put(deriver->arena, &term->partial, node, node);
    if (is_adjoint && op_of(node) == OP_MULTIPLY) {
      PUSH(deriver->arena, pending, node->operands[1]);
      PUSH(deriver->arena, pending, node->operands[0]);
    } else if (is_adjoint && op_of(node) == OP_NEGATE) {
      term->is_negative = !term->is_negative;
      PUSH(deriver->arena, pending, node->operands[0]);
    } else if (is_adjoint && op_of(node) == OP_SELECT && is_real_zero(node->operands[2])) {
      const Exprs conditions = conjuncts(deriver->arena, node->operands[0]);
      FOR_EACH (const Expr *, condition, conditions) PUSH(deriver->arena, term->conditions, condition);
      PUSH(deriver->arena, pending, node->operands[1]);
    } else if (is_adjoint) {
      term->adjoint = with_own_guard(term, node);
    } else {
      const Expr *factor = with_own_guard(term, node);
      PUSH(deriver->arena, term->factors, factor);
    }
  }
  return term->adjoint;
}

static bool tests_for_zero(const Term *term, const Expr *condition) {
  return op_of(condition) == OP_NOT_EQUAL && map_get(&term->partial, condition->operands[0]) &&
         is_real_zero(condition->operands[1]);
}

// Sides ---------------------------------------------------------------------------------------------------------------

static const Expr *masked(const Deriver *deriver, const Expr *mask, const Expr *value) {
  const bool is_guarded = op_of(value) == OP_READ && !map_get(&deriver->partial, value->head.tensor);
  const Exprs known = is_guarded ? conjuncts(deriver->arena, read_guard(value)) : (Exprs){0},
              tests = conjuncts(deriver->arena, mask);
  const Expr *rest = expr_truth(deriver->pool, true);
  FOR_EACH (const Expr *, test, tests) {
    bool is_implied = false;
    FOR_EACH (const Expr *, other, known) is_implied |= other == test;
    if (!is_implied) rest = expr_binary(deriver->pool, OP_AND, rest, test);
  }
  return expr_select(deriver->pool, rest, value, number(deriver, 0));
}

static bool has_own_result(Indices side, Indices other, Indices depth, const Scan *scan) {
  FOR_EACH (const Index *, index, side)
    if (!has_index(other, index) && !has_index(depth, index) && !(scan && scan->index == index)) return true;
  return false;
}

// 0 for the adjoint's, 1 for the other, and 2 if neither has the condition's indices. A side that makes the test
// already is best.
static int side_of(Arena *arena, const Expr *condition, const Expr *own, const Expr *other) {
  const Exprs nodes = postorder(arena, &other, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node == condition) return 1;
  return has_indices(own->free, condition->free) ? 0 : has_indices(other->free, condition->free) ? 1 : 2;
}

// The term as a product of two sides; or NULL if it is no matrix product.
static const Expr *as_product(Deriver *deriver, const Expr *whole, Indices depth, const Scan *scan) {
  Pool *pool = deriver->pool;
  Term term = {.deriver = deriver};
  if (!take_apart(&term, whole)) return NULL;
  const Expr *own = term.adjoint, *other = NULL;
  FOR_EACH (const Expr *, factor, term.factors) {
    const Expr **side = has_indices(term.adjoint->free, factor->free) ? &own : &other;
    *side = *side ? expr_binary(pool, OP_MULTIPLY, *side, factor) : factor;
  }
  if (!other || !has_own_result(own->free, direct_indices(deriver->arena, other), depth, scan) ||
      !has_own_result(other->free, own->free, depth, scan))
    return NULL;
  const Expr *always = expr_truth(pool, true), *masks[] = {always, always, always};
  FOR_EACH (const Expr *, condition, term.conditions) {
    const int side = side_of(deriver->arena, condition, own, other);
    if (tests_for_zero(&term, condition))
      term.has_gaps = true;
    else
      masks[side] = expr_binary(pool, OP_AND, masks[side], condition);
  }
  if (!is_true(masks[2])) return NULL;
  if (term.is_negative) other = expr_unary(pool, OP_NEGATE, other);
  const Expr *product =
      expr_binary(pool, OP_MULTIPLY, masked(deriver, masks[0], own), masked(deriver, masks[1], other));
  map_put(deriver->arena, &deriver->products, product, product);
  if (term.has_gaps) map_put(deriver->arena, &deriver->gapped, product, product);
  return product;
}

// Statements ----------------------------------------------------------------------------------------------------------

typedef struct {
  Deriver *deriver;
  const Stage *statement;
} Site;

static const Expr *form_sum(void *data, const Expr *old, const Expr *const *operands) {
  const Site *site = data;
  Deriver *deriver = site->deriver;
  if (op_of(old) != OP_REDUCE) return NULL;
  if (operands[1] != old->operands[1]) return old;
  if (old->head.reduction != REDUCE_SUM || old->head.continues || operands[0] != old->operands[0]) return NULL;
  Indices depth = {0};
  FOR_EACH (const Index *, index, operands[0]->free)
    if (!has_index(site->statement->axes, index)) PUSH(deriver->arena, depth, index);
  const Expr *product = as_product(deriver, operands[0], depth, site->statement->scan);
  return product ? expr_make(deriver->pool, old->head, (const Expr *[]){product, operands[1]}, 2) : NULL;
}

void form_products(Deriver *deriver, Stage *statement) {
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  FOR_EACH (const Expr *, node, nodes) mark_node(deriver, node);
  if (!map_get(&deriver->active, statement->body)) return;
  Indices met = {0};
  FOR_EACH (const Index *, axis, statement->axes)
    if (statement->combines && !is_parallel(deriver->pool, statement, axis)) PUSH(deriver->arena, met, axis);
  const Expr *scattered = met.count ? as_product(deriver, statement->body, met, statement->scan) : NULL;
  statement->body =
      scattered ? scattered
                : rewrite(&(Rewriter){.pool = deriver->pool, .rule = form_sum, .data = &(Site){deriver, statement}},
                          statement->body);
}
