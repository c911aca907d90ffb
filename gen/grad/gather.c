// Adds up the contributions to a tensor's adjoint. Each element fetches its own where the subscripts can be solved, and
// otherwise the terms are sent to their elements with an indexed `+=`.
#include "gen/grad/deriver.h"

// Pending contributions -----------------------------------------------------------------------------------------------

void contribute(Deriver *deriver, const Tensor *tensor, const Expr *const *subscripts, Flow flow) {
  Arena *arena = deriver->arena;
  Map *pending = &deriver->pending;
  if (deriver->scan && !map_get(&deriver->stepwise, tensor)) {
    pending = &deriver->escaping;
    if (!map_get(pending, tensor)) PUSH(arena, deriver->escapes, tensor);
  }
  Contributions *list = map_get(pending, tensor);
  if (!list) map_put(arena, pending, tensor, list = NEW(arena, Contributions));
  Contribution contribution = {.flow = flow};
  for (int at = 0; at < tensor->rank; at++) contribution.subscripts[at] = subscripts[at];
  PUSH(arena, *list, contribution);
}

Flow flow_of(Deriver *deriver, const Tensor *adjoint, Indices shape, bool has_gaps) {
  return (Flow){read_at(deriver, adjoint, shape), expr_truth(deriver->pool, true), has_gaps, shape, shape.count};
}

Contributions take_pending(Deriver *deriver, const Tensor *tensor) {
  const Contributions *list = map_get(&deriver->pending, tensor);
  map_put(deriver->arena, &deriver->pending, tensor, NULL);
  return list ? *list : (Contributions){0};
}

Indices name_axes(Deriver *deriver, const Tensor *tensor, Contributions contributions) {
  Indices shape = {0};
  for (int at = 0; at < tensor->rank; at++) {
    const char *name = NULL;
    FOR_EACH (Contribution, contribution, contributions) {
      const Indices free = contribution.subscripts[at]->free;
      if (free.count && (!name || bare_index(contribution.subscripts[at]))) name = free.items[0]->name;
    }
    PUSH(deriver->arena, shape, new_index(deriver->pool, name ? name : "i", tensor->dimensions[at]));
  }
  return shape;
}

// Sums ----------------------------------------------------------------------------------------------------------------

static bool depends_on(const Expr *expr, Indices indices) {
  FOR_EACH (const Index *, index, expr->free)
    if (has_index(indices, index)) return true;
  return false;
}

// The conditions that do not depend on a binder stay outside the sum.
static Flow sum_flow(Deriver *deriver, Flow flow, Indices binders) {
  Pool *pool = deriver->pool;
  const Exprs terms = conjuncts(deriver->arena, flow.mask);
  Flow sum = {.mask = expr_truth(pool, true)};
  flow.mask = sum.mask;
  FOR_EACH (const Expr *, term, terms) {
    const Expr **mask = depends_on(term, binders) ? &flow.mask : &sum.mask;
    *mask = expr_binary(pool, OP_AND, *mask, term);
  }
  sum.has_gaps = is_sparse(flow);
  FOR_EACH (const Index *, binder, binders) sum.has_gaps |= !is_static(binder->extent);
  sum.value = reduce_over(deriver, REDUCE_SUM, binders, masked_value(deriver, flow));
  return sum;
}

Indices find_places(const Deriver *deriver, const Tensor *tensor, const Contribution *contribution) {
  Indices needed = {0}, axes = {0};
  for (int at = 0; at < tensor->rank; at++) enclose(deriver, contribution->subscripts[at]->free, &needed);
  FOR_EACH (const Index *, index, contribution->flow.context)
    if (has_index(needed, index)) PUSH(deriver->arena, axes, index);
  return axes;
}

Flow sum_but_for(Deriver *deriver, Flow flow, Indices kept) {
  Indices binders = {0};
  FOR_EACH (const Index *, index, flow.context)
    if (!has_index(kept, index)) PUSH(deriver->arena, binders, index);
  return sum_flow(deriver, flow, binders);
}

void scatter(Deriver *deriver, const Tensor *sums, Contribution contribution) {
  const Indices axes = find_places(deriver, sums, &contribution);
  if (axes.count > CKGEN_MAX_RANK) {
    // No statement has so many axes, so each element looks at every term.
    const Indices shape = name_axes(deriver, sums, (Contributions){&contribution, 1, 0});
    solve_subscripts(deriver, sums, &contribution, shape, false);
    const Flow own = sum_flow(deriver, contribution.flow, contribution.flow.context);
    add_draft(deriver, sums, shape, add_flows(deriver, flow_of(deriver, sums, shape, true), own).value);
    return;
  }
  Stage *stage =
      add_draft(deriver, sums, (Indices){0}, masked_value(deriver, sum_but_for(deriver, contribution.flow, axes)));
  for (int at = 0; at < sums->rank; at++) stage->subscripts[at] = contribution.subscripts[at];
  stage->guard = expr_inside(deriver->pool, sums, stage->subscripts);
  stage->axes = axes;
  stage->combines = REDUCE_SUM;
}

const Tensor *begin_sums(Deriver *deriver, const Tensor *tensor, Contributions contributions) {
  Tensor *sums =
      new_like(deriver, tensor, format(deriver->arena, "%s_terms", adjoint_name(deriver, tensor)), ROLE_CARRY);
  sums->is_revised = true;
  add_draft(deriver, sums, name_axes(deriver, tensor, contributions), number(deriver, 0));
  return sums;
}

// The indices of the subscripts in their order, with any that picks a matrix, as `u` does in `w[e[n, u], o, d]`, before
// the last.
static Indices list_rows(const Deriver *deriver, const Tensor *tensor, const Contribution *contribution) {
  const Exprs nodes = postorder(deriver->arena, &contribution->flow.value, 1);
  Indices rows = {0};
  for (int at = 0; at < tensor->rank; at++) {
    FOR_EACH (const Expr *, node, nodes)
      if (at == tensor->rank - 1 && node->count > 3 && node->head.tensor && read_subscripts(node)[0]->reads)
        enclose(deriver, read_subscripts(node)[0]->free, &rows);
    enclose(deriver, contribution->subscripts[at]->free, &rows);
  }
  return rows;
}

// A read that groups of rows share, as heads do `k[h // G, j, d]`, first gets a sum for each row, and so does one that
// meets several matrices. That sum has the form of a plain product.
static Contribution with_sum_for_each_row(Deriver *deriver, const Tensor *tensor, Contribution contribution) {
  const Indices places = find_places(deriver, tensor, &contribution), rows = list_rows(deriver, tensor, &contribution);
  bool has_groups = rows.count > places.count, has_depth = false;
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *subscript = contribution.subscripts[at];
    if (subscript->reads || subscript->free.count > 1) return contribution;
    has_groups |= divides_rows(subscript);
  }
  FOR_EACH (const Index *, index, contribution.flow.context)
    has_depth |= !has_index(rows, index) && !is_constant(index->extent);
  if (!has_groups || !has_depth || deriver->scan || rows.count > CKGEN_MAX_RANK) return contribution;
  Tensor each = {.name = format(deriver->arena, "%s_rows", tensor->name), .rank = rows.count};
  Contribution own = {.flow = contribution.flow};
  FOR_EACH (const Index *, row, rows) {
    if (!has_index(contribution.flow.context, row)) return contribution;
    if (!(each.dimensions[row_at] = bound_of(row))) return contribution;
    own.subscripts[row_at] = expr_index(deriver->pool, row);
  }
  const Indices shape = name_axes(deriver, &each, (Contributions){&own, 1, 0});
  Contribution result = contribution;
  Map values = {0};
  FOR_EACH (const Index *, row, rows)
    map_put(deriver->arena, &values, row, expr_index(deriver->pool, shape.items[row_at]));
  for (int at = 0; at < tensor->rank; at++)
    result.subscripts[at] = substitute_indices(deriver->pool, &values, contribution.subscripts[at]);
  if (!solve_subscripts(deriver, &each, &own, shape, true)) return contribution;
  const Flow sum = sum_flow(deriver, own.flow, own.flow.context);
  const Expr *read = add_let(deriver, adjoint_name(deriver, &each), shape, masked_value(deriver, sum));
  result.flow = flow_of(deriver, read->head.tensor, shape, is_sparse(sum));
  return result;
}

Flow gather(Deriver *deriver, const Tensor *tensor, Contributions contributions, Indices shape) {
  Flow total = {0};
  const Tensor *sums = NULL;
  FOR_EACH (Contribution, contribution, contributions) {
    contribution = with_sum_for_each_row(deriver, tensor, contribution);
    if (solve_subscripts(deriver, tensor, &contribution, shape, true)) {
      total = add_flows(deriver, total, sum_flow(deriver, contribution.flow, contribution.flow.context));
      continue;
    }
    if (!sums) sums = begin_sums(deriver, tensor, contributions);
    scatter(deriver, sums, contribution);
  }
  if (sums) total = add_flows(deriver, total, flow_of(deriver, sums, shape, true));
  if (!total.value) return (Flow){.mask = expr_truth(deriver->pool, true), .has_gaps = true};
  return (Flow){masked_value(deriver, total), expr_truth(deriver->pool, true), is_sparse(total), shape, shape.count};
}

const Expr *value_or_zero(const Deriver *deriver, Flow flow) { return flow.value ? flow.value : number(deriver, 0); }

static Indices shape_of_statement(const Deriver *deriver, const Stage *statement) {
  Indices shape = {0};
  for (int at = 0; at < statement->target->rank; at++)
    PUSH(deriver->arena, shape, bare_index(statement->subscripts[at]));
  return shape;
}

// Each term of a scatter has the adjoint of the element that it reaches.
static Flow fetch_adjoint(Deriver *deriver, const Stage *scatter) {
  const Tensor *target = scatter->target;
  const Contributions contributions = take_pending(deriver, target);
  const Indices shape = name_axes(deriver, target, contributions);
  Flow flow = gather(deriver, target, contributions, shape);
  if (!flow.value) return flow;
  const Tensor *adjoint = add_let(deriver, adjoint_name(deriver, target), shape, flow.value)->head.tensor;
  flow.value = expr_read(deriver->pool, adjoint, scatter->guard, scatter->subscripts);
  flow.mask = scatter->guard;
  return flow;
}

Flow settle_adjoint(Deriver *deriver, const Stage *statement) {
  const Tensor *target = statement->target;
  if (statement->combines) return fetch_adjoint(deriver, statement);
  const Indices shape = shape_of_statement(deriver, statement);
  // The tests of zeros.c have no slope at a seed of 0, so a gradient that is derived again treats that as a branch.
  if (is_parameter(target)) return flow_of(deriver, target, shape, deriver->is_derived_again);
  Flow flow = gather(deriver, target, take_pending(deriver, target), shape);
  if (flow.value && op_of(flow.value) != OP_READ)
    flow.value = add_let(deriver, adjoint_name(deriver, target), shape, flow.value);
  return flow;
}
