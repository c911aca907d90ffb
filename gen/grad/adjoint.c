// Takes an adjoint back through one statement, as far as its reads.
#include "gen/grad/deriver.h"

#include <math.h>

typedef VECTOR(Flow) Flows;

typedef struct {
  Deriver *deriver;
  const Stage *statement;
  Map flows; // by node: one for each context
  Arrivals arrivals;
} Propagator;

static const char *name_of(const Propagator *propagator, const char *role) {
  return part_name(propagator->deriver, propagator->statement, role);
}

Flow add_flows(const Deriver *deriver, Flow a, Flow b) {
  if (!a.value || !b.value) return a.value ? a : b;
  Flow sum = a;
  sum.has_gaps = a.has_gaps && b.has_gaps;
  if (a.mask != b.mask) {
    sum.has_gaps = is_sparse(a) && is_sparse(b);
    sum.mask = expr_truth(deriver->pool, true);
    a.value = masked_value(deriver, a);
    b.value = masked_value(deriver, b);
  }
  if (a.value == b.value)
    sum.value = expr_binary(deriver->pool, OP_MULTIPLY, number(deriver, 2), a.value);
  else if (op_of(b.value) == OP_NEGATE)
    sum.value = expr_binary(deriver->pool, OP_SUBTRACT, a.value, b.value->operands[0]);
  else
    sum.value = expr_binary(deriver->pool, OP_ADD, a.value, b.value);
  return sum;
}

static void send(Propagator *propagator, const Expr *node, Flow flow) {
  Deriver *deriver = propagator->deriver;
  if (is_integer_constant(flow.mask, 0)) return;
  Flows *flows = map_get(&propagator->flows, node);
  if (!flows) map_put(deriver->arena, &propagator->flows, node, flows = NEW(deriver->arena, Flows));
  check_size(deriver, 1 + flows->count);
  FOR_EACH (Flow, other, *flows) {
    if (other.context.items != flow.context.items) continue;
    flows->items[other_at] = add_flows(deriver, other, flow);
    return;
  }
  PUSH(deriver->arena, *flows, flow);
}

// Reductions ----------------------------------------------------------------------------------------------------------

// The terms that reach the extreme share its adjoint. If it is NaN they all do, and their slopes are NaN.
static Flow enter_extreme(Propagator *propagator, Reduction reduction, Indices binders, const Expr *term,
                          const Expr *extreme, Flow flow) {
  Deriver *deriver = propagator->deriver;
  Pool *pool = deriver->pool;
  const Expr *wins =
      expr_unary(pool, OP_NOT, expr_binary(pool, reduction == REDUCE_MAX ? OP_LESS : OP_GREATER, term, extreme));
  const Expr *ties =
      reduce_over(deriver, REDUCE_SUM, binders, expr_select(pool, wins, number(deriver, 1), number(deriver, 0)));
  const Expr *parts = expr_select(pool, expr_binary(pool, OP_EQUAL, extreme, extreme), ties, extreme);
  flow = close_gaps(deriver, flow, expr_binary(pool, OP_DIVIDE, flow.value, parts));
  flow.value = store_if_possible(deriver, name_of(propagator, "share"), flow.value);
  flow.mask = expr_binary(pool, OP_AND, flow.mask, wins);
  return flow;
}

// A factor's slope is the product of the others. This form is quadratic, but has the right slopes itself at a zero.
static const Expr *multiply_others(Deriver *deriver, const Index *binder, const Expr *term) {
  Pool *pool = deriver->pool;
  Copier copier = {.deriver = deriver};
  const Index *other = copy_index(&copier, binder);
  const Expr *is_own = expr_binary(pool, OP_EQUAL, expr_index(pool, other), expr_index(pool, binder));
  return reduce_over(deriver, REDUCE_PROD, (Indices){&other, 1, 0},
                     expr_select(pool, is_own, number(deriver, 1), copy_expr(&copier, term)));
}

// The same in linear time. Leaving out the smallest keeps it right at a zero, and where the product would underflow.
static const Expr *divide_out(Propagator *propagator, Indices binders, const Expr *term, const Expr *whole) {
  Deriver *deriver = propagator->deriver;
  Pool *pool = deriver->pool;
  const Expr *zero = number(deriver, 0), *one = number(deriver, 1);
  const Expr *smallness = expr_unary(pool, OP_NEGATE, expr_unary(pool, OP_ABS, term));
  const Expr *place =
      store_if_possible(deriver, name_of(propagator, "at"), reduce_over(deriver, REDUCE_ARGMAX, binders, smallness));
  const Expr *is_least = expr_binary(pool, OP_EQUAL, expr_index(pool, LAST(binders)), place);
  const Expr *least =
      store_if_possible(deriver, name_of(propagator, "least"),
                        reduce_over(deriver, REDUCE_SUM, binders, expr_select(pool, is_least, term, zero)));
  const Expr *others =
      store_if_possible(deriver, name_of(propagator, "others"),
                        reduce_over(deriver, REDUCE_PROD, binders, expr_select(pool, is_least, one, term)));
  const Expr *overflows = expr_binary(pool, OP_EQUAL, expr_unary(pool, OP_ABS, others), number(deriver, INFINITY));
  const Expr *rest = expr_select(pool, overflows, expr_binary(pool, OP_DIVIDE, whole, term),
                                 expr_binary(pool, OP_MULTIPLY, expr_binary(pool, OP_DIVIDE, others, term), least));
  return expr_select(pool, is_least, others, expr_select(pool, expr_binary(pool, OP_EQUAL, least, zero), zero, rest));
}

static Flow enter_product(Propagator *propagator, Indices binders, const Expr *term, const Expr *whole, Flow flow) {
  Deriver *deriver = propagator->deriver;
  const Expr *slope = deriver->is_derived_again ? multiply_others(deriver, LAST(binders), term)
                                                : divide_out(propagator, binders, term, whole);
  return close_gaps(deriver, flow, expr_binary(deriver->pool, OP_MULTIPLY, flow.value, slope));
}

static void enter_reduction(Propagator *propagator, const Expr *node, const Expr *result, Flow flow) {
  Deriver *deriver = propagator->deriver;
  const Reduction reduction = node->head.reduction;
  Indices binders = {0}, context = {0};
  const Expr *term = node;
  for (bool more = true; more; term = term->operands[0]) {
    PUSH(deriver->arena, binders, term->head.index);
    more = term->head.continues;
  }
  // These may hold the reduction itself, whose binders are about to be free.
  flow.value = fresh_copy(deriver, flow.value);
  flow.mask = fresh_copy(deriver, flow.mask);
  if (reduction == REDUCE_PROD)
    flow = enter_product(propagator, binders, term, fresh_copy(deriver, result), flow);
  else if (reduction != REDUCE_SUM)
    flow = enter_extreme(propagator, reduction, binders, term, fresh_copy(deriver, result), flow);
  FOR_EACH (const Index *, index, flow.context) PUSH(deriver->arena, context, index);
  FOR_EACH (const Index *, index, binders) PUSH(deriver->arena, context, index);
  flow.context = context;
  send(propagator, term, flow);
}

// Statements ----------------------------------------------------------------------------------------------------------

// A guard that says that an open loop is not empty tells nothing.
static const Expr *add_guard(const Deriver *deriver, Flow flow, const Expr *guard) {
  Pool *pool = deriver->pool;
  const Exprs terms = conjuncts(deriver->arena, guard), known = conjuncts(deriver->arena, flow.mask);
  FOR_EACH (const Expr *, term, terms) {
    const Expr *count =
        op_of(term) == OP_GREATER && is_integer_constant(term->operands[1], 0) ? term->operands[0] : NULL;
    bool holds = count && deriver->scan && deriver->scan->index->extent == count;
    FOR_EACH (const Index *, index, flow.context) holds |= count && bound_of(index) == count;
    FOR_EACH (const Expr *, other, known) holds |= other == term;
    if (!holds) flow.mask = expr_binary(pool, OP_AND, flow.mask, term);
  }
  return flow.mask;
}

void propagate(Deriver *deriver, const Stage *statement, Flow flow) {
  if (!flow.value || !map_get(&deriver->active, statement->body) || map_get(&deriver->shifts, statement->target))
    return;
  Propagator propagator = {.deriver = deriver, .statement = statement};
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  flow.context = statement->axes;
  flow.results = statement->axes.count;
  contribute_to_scale(deriver, statement, flow);
  send(&propagator, statement->body, flow);
  for (int at = nodes.count - 1; at >= 0; at--) {
    const Expr *node = nodes.items[at], *result = node;
    const Flows *flows = map_get(&propagator.flows, node);
    if (!flows) continue;
    if (node == statement->body && statement->target->role == ROLE_LET && !statement->combines)
      result = expr_read(deriver->pool, statement->target, statement->guard, statement->subscripts);
    FOR_EACH (Flow, own, *flows) {
      if (op_of(node) == OP_READ) {
        if (node->head.tensor == map_get(&deriver->bypassed, statement->target)) continue;
        own.mask = add_guard(deriver, own, read_guard(node));
        PUSH(deriver->arena, propagator.arrivals, (Arrival){node, own});
      } else if (op_of(node) == OP_REDUCE) {
        enter_reduction(&propagator, node, result, own);
      } else {
        for (int operand = 0; operand < node->count; operand++)
          if (has_slope(node, operand) && map_get(&deriver->active, node->operands[operand]))
            send(&propagator, node->operands[operand], pull_back(deriver, node, result, operand, own));
      }
    }
  }
  share_values(deriver, statement, propagator.arrivals);
  for (int at = propagator.arrivals.count - 1; at >= 0; at--) {
    const Arrival arrival = propagator.arrivals.items[at];
    contribute(deriver, arrival.read->head.tensor, read_subscripts(arrival.read), arrival.flow);
  }
}
