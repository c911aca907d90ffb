// Takes what each step of a scan contributes to a tensor from before the scan:
//
//   x[n, t, d]       each step fills a slice
//   w[j, k]          the factors of each step's outer product are kept, for one matrix product after the scan
//   bias[d]          a running total
//   table[id[t]]     an indexed `+=`
#include "gen/grad/reverser.h"

// A slice for each step of a subscript such as `t % 2` would take far more memory than the tensor has.
static bool cycles(const Reverser *reverser, const Expr *subscript) {
  const Exprs nodes = postorder(reverser->deriver->arena, &subscript, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->free.count && (op_of(node) == OP_MODULO || op_of(node) == OP_BIT_AND) &&
        node->operands[1] != reverser->walk->index->extent)
      return true;
  return false;
}

// The dimension whose subscript depends on the step alone, or -1.
static int find_step_dimension(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution) {
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *subscript = contribution->subscripts[at];
    if (!subscript->reads && subscript->free.count == 1 && subscript->free.items[0] == reverser->walk->index &&
        !cycles(reverser, subscript))
      return at;
  }
  return -1;
}

static void contribute_after(Reverser *reverser, const Tensor *tensor, const Expr *const *subscripts, Flow flow) {
  reverser->deriver->scan = NULL;
  contribute(reverser->deriver, tensor, subscripts, flow);
  reverser->deriver->scan = reverser->walk;
}

// Each step fills its own slice of a temporary. The contributions all have the same subscript in that dimension.
static void add_slices(Reverser *reverser, const Tensor *tensor, Contributions contributions, int dimension) {
  Deriver *deriver = reverser->deriver;
  const Index *step = reverser->walk->index;
  const Indices whole = name_axes(deriver, tensor, contributions);
  const Expr *place = contributions.items[0].subscripts[dimension];
  Tensor slice = *tensor;
  Indices axes = {0};
  slice.rank = 0;
  FOR_EACH (const Index *, axis, whole) {
    if (axis_at == dimension) continue;
    for (int at = 0; at < contributions.count; at++)
      contributions.items[at].subscripts[slice.rank] = contributions.items[at].subscripts[axis_at];
    slice.dimensions[slice.rank++] = axis->extent;
    PUSH(deriver->arena, axes, axis);
  }
  const Flow flow = gather(deriver, &slice, contributions, axes);
  whole.items[dimension] = step;
  const Tensor *slices =
      add_temporary(deriver->kernel, format(deriver->arena, "%s_steps", adjoint_name(deriver, tensor)), ROLE_LET,
                    tensor->type, whole);
  const Stage *writer = add_draft(deriver, slices, whole, flow.value);
  map_put(deriver->arena, &deriver->slicers, slices, writer);
  map_put(deriver->arena, &deriver->sliced, writer, tensor);
  const Expr *subscripts[CKGEN_MAX_RANK];
  FOR_EACH (const Index *, axis, whole)
    subscripts[axis_at] = axis_at == dimension ? place : expr_index(deriver->pool, axis);
  contribute_after(reverser, tensor, subscripts, flow_of(deriver, slices, whole, flow.has_gaps));
}

// The indices for which a step keeps sums apart, or none if it needs only those of the tensor. Summing across the first
// two axes, which as a rule count sequences and heads, would keep their loops from going around the scan.
static Indices shape_rows(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution) {
  enum { TASK_AXES = 2 };
  const Flow *flow = &contribution->flow;
  const Indices needed = find_places(reverser->deriver, tensor, contribution);
  Indices shape = {0};
  bool is_wider = false;
  for (int at = 0; at < tensor->rank; at++) {
    if (contribution->subscripts[at]->reads || contribution->subscripts[at]->free.count > 1) return shape;
    is_wider |=
        divides_rows(contribution->subscripts[at]) && !is_stepwise(reverser->deriver, contribution->subscripts[at]);
  }
  int spare = flow->context.count - needed.count - 1; // one axis is always summed, or each step would keep a carry
  FOR_EACH (const Index *, index, flow->context) {
    const bool is_task = index_at < lesser(flow->results, TASK_AXES) && !has_index(needed, index) && spare-- > 0;
    if (!is_task && !has_index(needed, index)) continue;
    if (!is_static(index->extent)) return (Indices){0};
    PUSH(reverser->deriver->arena, shape, index);
    is_wider |= is_task;
  }
  return is_wider && shape.count < flow->context.count && shape.count < CKGEN_MAX_RANK ? shape : (Indices){0};
}

static void add_slices_of_rows(Reverser *reverser, const Tensor *tensor, Contribution contribution, Indices rows) {
  Deriver *deriver = reverser->deriver;
  const Flow sum = sum_but_for(deriver, contribution.flow, rows);
  Indices shape = {0};
  FOR_EACH (const Index *, row, rows) {
    PUSH(deriver->arena, shape, row);
    if (!row_at) PUSH(deriver->arena, shape, reverser->walk->index);
  }
  if (!rows.count) PUSH(deriver->arena, shape, reverser->walk->index);
  const Tensor *slices = add_temporary(
      deriver->kernel, format(deriver->arena, "%s_rows", adjoint_name(deriver, tensor)), ROLE_LET, tensor->type, shape);
  add_draft(deriver, slices, shape, masked_value(deriver, sum));
  contribute_after(reverser, tensor, contribution.subscripts, flow_of(deriver, slices, shape, is_sparse(sum)));
}

// Matrices ------------------------------------------------------------------------------------------------------------

static bool is_of_step(const Reverser *reverser, const Tensor *tensor) {
  return tensor && (map_get(&reverser->deriver->stepwise, tensor) || map_get(&reverser->adjoints, tensor));
}

// Whether the contribution is an outer product: nothing that it reads of the step has all the indices of the tensor.
// Nor may all steps of that take more room than some other tensor's do.
static bool is_weight_gradient(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution) {
  const Deriver *deriver = reverser->deriver;
  const Flow *flow = &contribution->flow;
  const Indices needed = find_places(deriver, tensor, contribution);
  if (needed.count < 2) return false;
  for (int at = 0; at < tensor->rank; at++)
    if (is_stepwise(deriver, contribution->subscripts[at])) return false;
  FOR_EACH (const Index *, index, flow->context)
    if (!is_static(index->extent)) return false;
  const Exprs nodes = postorder(deriver->arena, (const Expr *[]){flow->value, flow->mask}, 2);
  FOR_EACH (const Expr *, node, nodes) {
    if (op_of(node) == OP_REDUCE) return false;
    if (!is_of_step(reverser, node->head.tensor)) continue;
    int held = 0, axes = 0;
    FOR_EACH (const Index *, index, needed) held += has_index(node->free, index);
    for (int at = 0; at < node->head.tensor->rank; at++) axes += !is_constant(node->head.tensor->dimensions[at]);
    if (held == needed.count || axes > reverser->recording->widest || node->head.tensor->rank == CKGEN_MAX_RANK ||
        map_get(&deriver->partial, node->head.tensor))
      return false;
  }
  return true;
}

static const Expr *read_from_steps(void *data, const Expr *old, const Expr *const *operands) {
  Reverser *reverser = data;
  Deriver *deriver = reverser->deriver;
  const Tensor *own = old->head.tensor;
  if (!is_of_step(reverser, own)) return NULL;
  Map *steps = &reverser->recording->steps;
  if (!map_get(steps, own)) map_put(deriver->arena, steps, own, record_steps(deriver, own, own->name));
  return read_step(deriver, map_get(steps, own), expr_read(deriver->pool, own, operands[0], operands + 1),
                   expr_index(deriver->pool, reverser->walk->index));
}

// The steps become one more index of the sum, its last, since they are as a rule the longest.
static void add_product(Reverser *reverser, const Tensor *tensor, Contribution contribution) {
  Deriver *deriver = reverser->deriver;
  Rewriter rewriter = {.pool = deriver->pool, .rule = read_from_steps, .data = reverser};
  Flow flow = contribution.flow;
  flow.value = rewrite(&rewriter, flow.value);
  flow.mask = rewrite(&rewriter, flow.mask);
  flow.context = (Indices){0};
  FOR_EACH (const Index *, index, contribution.flow.context) PUSH(deriver->arena, flow.context, index);
  PUSH(deriver->arena, flow.context, reverser->walk->index);
  contribute_after(reverser, tensor, contribution.subscripts, flow);
}

// Totals --------------------------------------------------------------------------------------------------------------

// The indices of a running total for a read that is the same in each step; false if it can have none. Those of the
// statement are kept too, so that their loops can still go around the scan: all if that costs no more than its result,
// and otherwise the first, which counts sequences as a rule.
static bool shape_total(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution,
                        Indices *shape) {
  const Deriver *deriver = reverser->deriver;
  const Flow *flow = &contribution->flow;
  Indices needed = {0};
  for (int at = 0; at < tensor->rank; at++) {
    if (is_stepwise(deriver, contribution->subscripts[at])) return false;
    enclose(deriver, contribution->subscripts[at]->free, &needed);
  }
  int kept = flow->results;
  FOR_EACH (const Index *, index, needed) {
    if (!is_static(index->extent)) return false;
    if (find_index(flow->context, index) >= flow->results) kept = (int)lesser(kept, 1);
  }
  FOR_EACH (const Index *, index, flow->context)
    if (has_index(needed, index) || (index_at < kept && is_static(index->extent))) PUSH(deriver->arena, *shape, index);
  return can_store(*shape);
}

// Each segment has a sum of its own, so that a long scan loses no more accuracy than a short one.
static void add_total(Reverser *reverser, const Tensor *tensor, Contribution contribution, Indices shape) {
  Deriver *deriver = reverser->deriver;
  const Flow term = sum_but_for(deriver, contribution.flow, shape);
  const Tensor *sums[2];
  for (int at = 0; at < 2; at++) {
    const char *name = format(deriver->arena, "%s_%s", adjoint_name(deriver, tensor), at ? "part" : "total");
    sums[at] = add_temporary(deriver->kernel, name, ROLE_CARRY, tensor->type, shape);
    write_to(deriver, at ? &reverser->rewind : &reverser->opening, at ? reverser->segments : NULL);
    add_draft(deriver, sums[at], shape, number(deriver, 0));
  }
  const Flow total = flow_of(deriver, sums[0], shape, is_sparse(term)), part = flow_of(deriver, sums[1], shape, false);
  write_to(deriver, &reverser->closing, reverser->segments);
  add_draft(deriver, sums[0], shape, add_flows(deriver, total, part).value);
  write_to(deriver, &reverser->walked, reverser->walk);
  add_draft(deriver, sums[1], shape, add_flows(deriver, part, term).value);
  contribute_after(reverser, tensor, contribution.subscripts, total);
}

void let_escape(Reverser *reverser, const Tensor *tensor, Contributions contributions) {
  Deriver *deriver = reverser->deriver;
  const Tensor *sums = NULL;
  bool *is_done = NEW_ARRAY(deriver->arena, bool, contributions.count);
  FOR_EACH (Contribution, contribution, contributions) {
    if (is_done[contribution_at]) continue;
    const int dimension = find_step_dimension(reverser, tensor, &contribution);
    const Indices rows = dimension >= 0 ? shape_rows(reverser, tensor, &contribution) : (Indices){0};
    Indices shape = {0};
    is_done[contribution_at] = dimension < 0 || rows.count;
    if (rows.count) {
      add_slices_of_rows(reverser, tensor, contribution, rows);
    } else if (dimension >= 0) {
      Contributions alike = {0};
      FOR_EACH (Contribution, other, contributions) {
        if (is_done[other_at] || other.subscripts[dimension] != contribution.subscripts[dimension] ||
            shape_rows(reverser, tensor, &other).count)
          continue;
        is_done[other_at] = true;
        PUSH(deriver->arena, alike, other);
      }
      add_slices(reverser, tensor, alike, dimension);
    } else if (is_weight_gradient(reverser, tensor, &contribution)) {
      add_product(reverser, tensor, contribution);
    } else if (shape_total(reverser, tensor, &contribution, &shape)) {
      // A total has segments, which could not be differentiated again.
      const bool keeps_terms = deriver->is_derived_again && shape.count < CKGEN_MAX_RANK;
      (keeps_terms ? add_slices_of_rows : add_total)(reverser, tensor, contribution, shape);
    } else {
      write_to(deriver, &reverser->opening, NULL);
      if (!sums) sums = begin_sums(deriver, tensor, contributions);
      write_to(deriver, &reverser->walked, reverser->walk);
      scatter(deriver, sums, contribution);
    }
  }
  if (!sums) return;
  const Flow flow = flow_of(deriver, sums, name_axes(deriver, tensor, contributions), true);
  contribute_after(reverser, tensor, read_subscripts(flow.value), flow);
}
