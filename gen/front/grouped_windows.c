// Gives the groups of a convolution an axis of their own, which makes it and its adjoints batches of products:
//
//   y[n, o, t] = sum(c, k: w[o, c, k] * x[n, o // L * C + c, t + k])
//
//   y_groups[n, g, o, t] = sum(c, k: w_groups[g, o, c, k] * x_groups[n, g, c, t + k])
//   y[n, o, t] = y_groups[n, o // L, o % L, t]
#include "gen/front/checker.h"

#include "gen/ir/poly.h"

typedef struct {
  Kernel *kernel;
  Pool *pool;
  const Stage *statement;
  const Expr *sum, *quotient, *length;
  const Index *axis, *group, *member;
} Grouper;

// Finding -------------------------------------------------------------------------------------------------------------

static int count_results(const Stage *statement, const Expr *subscript) {
  int count = 0;
  FOR_EACH (const Index *, index, subscript->free) count += has_index(statement->axes, index);
  return count;
}

// The quotient that picks a range of the read's channels, if another subscript is a window; or NULL.
static const Expr *find_quotient(Pool *pool, const Stage *statement, const Expr *read) {
  const Expr *quotient = NULL;
  int windows = 0;
  for (int at = 1; at < read->count; at++) {
    const Expr *subscript = read->operands[at];
    if (subscript->free.count != 2 || count_results(statement, subscript) != 1) continue;
    windows++;
    const Exprs nodes = postorder(pool->arena, &subscript, 1);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_FLOOR_DIVIDE && has_index(statement->axes, bare_index(node->operands[0])) &&
          is_static(node->operands[1]) && poly_nonnegative(pool, node->operands[1], (Exprs){0}))
        quotient = node;
  }
  return windows > 1 ? quotient : NULL;
}

// Whether each part of the sum can be worked out for whole groups, which may go past the end of the axis.
static bool can_regroup(const Grouper *grouper, Exprs nodes) {
  if (grouper->sum->free.count >= CKGEN_MAX_RANK || !has_indices(grouper->statement->axes, grouper->sum->free))
    return false;
  FOR_EACH (const Expr *, node, nodes) {
    if (node->head.index && !is_static(node->head.index->extent)) return false;
    const Tensor *tensor = node->head.tensor;
    if (!tensor) continue;
    int grouped = 0;
    for (int at = 1; at < node->count; at++) {
      const Expr *subscript = node->operands[at];
      const bool has_axis = has_index(subscript->free, grouper->axis);
      if (subscript->reads ||
          (has_axis && (subscript->free.count > 2 || count_results(grouper->statement, subscript) > 1)))
        return false;
      const Expr *rest = replace_node(grouper->pool, subscript, grouper->quotient, expr_integer(grouper->pool, 0));
      if (has_index(rest->free, grouper->axis) && !bare_index(subscript)) return false;
      grouped += has_axis;
    }
    if (read_guard(node)->reads || !is_real(type_of(node)) || tensor->is_view || tensor->rank == CKGEN_MAX_RANK ||
        grouped > 1)
      return false;
  }
  return true;
}

static bool find_groups(Grouper *grouper, const Expr *sum) {
  if (op_of(sum) != OP_REDUCE || sum->head.reduction != REDUCE_SUM) return false;
  const Exprs nodes = postorder(grouper->pool->arena, &sum, 1);
  grouper->sum = sum;
  FOR_EACH (const Expr *, node, nodes) {
    grouper->quotient = node->head.tensor ? find_quotient(grouper->pool, grouper->statement, node) : NULL;
    if (!grouper->quotient) continue;
    grouper->axis = bare_index(grouper->quotient->operands[0]);
    return can_regroup(grouper, nodes);
  }
  return false;
}

// Regrouping ----------------------------------------------------------------------------------------------------------

static void cut_axis(Grouper *grouper) {
  Pool *pool = grouper->pool;
  const Expr *divisor = grouper->quotient->operands[1], *extent = grouper->axis->extent;
  const Expr *count = poly_quotient(pool, extent, divisor);
  grouper->length = divisor;
  if (!poly_equal(pool, expr_binary(pool, OP_MULTIPLY, count, divisor), extent)) {
    const Expr *all = expr_with_integer(pool, OP_MAX, extent, 1);
    grouper->length = length_of_group(pool, extent, divisor);
    count = expr_with_integer(
        pool, OP_ADD, expr_binary(pool, OP_FLOOR_DIVIDE, expr_with_integer(pool, OP_SUBTRACT, all, 1), grouper->length),
        1);
  }
  grouper->group = new_index(pool, format(pool->arena, "%s_group", grouper->axis->name), count);
  grouper->member = new_index(pool, grouper->axis->name, grouper->length);
}

static const Expr *add_let(const Grouper *grouper, const Tensor *like, Indices shape, const Expr *value) {
  Pool *pool = grouper->pool;
  const Tensor *tensor =
      add_temporary(grouper->kernel, format(pool->arena, "%s_groups", like->name), ROLE_LET, type_of(value), shape);
  Stage *let = new_stage(pool, tensor, shape, NULL, value);
  take_twins(pool, &(Map){0}, let, 0);
  PUSH(pool->arena, let->texts, format(pool->arena, "Take %s by groups.", like->name));
  PUSH(pool->arena, grouper->kernel->stages, let);
  return read_in_full(pool, tensor, shape);
}

static const Expr *regroup_node(void *data, const Expr *old, const Expr *const *operands) {
  const Grouper *grouper = data;
  Pool *pool = grouper->pool;
  const Expr *group = expr_index(pool, grouper->group);
  if (old == grouper->quotient) return group;
  if (bare_index(old) == grouper->axis)
    return expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, group, grouper->length),
                       expr_index(pool, grouper->member));
  const Tensor *tensor = old->head.tensor;
  if (!tensor) return NULL;
  const Expr *from[CKGEN_MAX_RANK], *to[CKGEN_MAX_RANK];
  Indices shape = {0};
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *subscript = from[at] = to[shape.count] = operands[1 + at];
    if (!has_index(subscript->free, grouper->group)) {
      const char *name = subscript->free.count ? subscript->free.items[0]->name : "place";
      PUSH(pool->arena, shape, new_index(pool, name, tensor->dimensions[at]));
      from[at] = expr_index(pool, LAST(shape));
      continue;
    }
    for (int turn = 0; turn < 2; turn++)
      FOR_EACH (const Index *, index, subscript->free) {
        if (turn != (index != grouper->group)) continue;
        to[shape.count] = expr_index(pool, index);
        PUSH(pool->arena, shape, index);
      }
  }
  if (!has_index(shape, grouper->group)) return NULL;
  const Expr *is_inside = expr_inside(pool, tensor, from);
  const Expr *value =
      expr_select(pool, is_inside, expr_read(pool, tensor, is_inside, from), expr_real(pool, type_of(old), 0));
  return expr_read(pool, add_let(grouper, tensor, shape, value)->head.tensor, operands[0], to);
}

// Gives what takes the place of the sum.
static const Expr *regroup(Grouper *grouper) {
  Pool *pool = grouper->pool;
  cut_axis(grouper);
  Indices shape = {0};
  FOR_EACH (const Index *, axis, grouper->statement->axes) {
    if (axis == grouper->axis) PUSH(pool->arena, shape, grouper->group);
    if (has_index(grouper->sum->free, axis)) PUSH(pool->arena, shape, axis == grouper->axis ? grouper->member : axis);
  }
  const Expr *sum = rewrite(&(Rewriter){.pool = pool, .rule = regroup_node, .data = grouper}, grouper->sum);
  const Expr *whole = expr_index(pool, grouper->axis);
  Map places = {0};
  map_put(pool->arena, &places, grouper->group, expr_binary(pool, OP_FLOOR_DIVIDE, whole, grouper->length));
  map_put(pool->arena, &places, grouper->member, expr_binary(pool, OP_MODULO, whole, grouper->length));
  return substitute_indices(pool, &places, add_let(grouper, grouper->statement->target, shape, sum));
}

void separate_groups(Kernel *kernel) {
  Pool *pool = kernel->pool;
  const Stages statements = kernel->stages;
  kernel->stages = (Stages){0};
  FOR_EACH (Stage *, statement, statements) {
    Grouper grouper = {.kernel = kernel, .pool = pool, .statement = statement};
    const Exprs nodes = statement->scan ? (Exprs){0} : postorder(pool->arena, &statement->body, 1);
    for (int at = nodes.count - 1; at >= 0; at--) {
      if (!find_groups(&grouper, nodes.items[at])) continue;
      statement->body = replace_node(pool, statement->body, grouper.sum, regroup(&grouper));
      break;
    }
    PUSH(pool->arena, kernel->stages, statement);
  }
}
