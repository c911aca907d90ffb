// Makes an adjoint of 0 contribute 0, even where its slope is infinite or NaN, so that an output which the loss ignores
// or a padded row cannot spoil a gradient. It rewrites the finished drafts, and puts each test where it costs least:
//
//   d_x[i] = d_y[i] / x[i]                     d_y[i] != 0 ? d_y[i] / x[i] : 0
//   d_s[n] = sum(j: d_y[n] * v[n, j])          d_y[n] != 0 ? sum(j: ...) : 0
//   d_w[i, j] = sum(n: d_y[n, i] * x[n, j])    sum(n: d_y[n, i] * (d_w_live[n] != 0 ? x[n, j] : 0))
//
// The last has far more terms than its operands have elements, so it tests a whole row of the adjoint at once. The
// adjoint of a matrix that a scan carries has such a flag for each matrix, which the scan carries too.
#include "gen/grad/deriver.h"

#include <math.h>

typedef struct {
  const Expr *value;
  const Expr *test; // false only where the adjoint is 0; or NULL, if that is to be asked of `value`
  const Expr *flag; // the same for a whole row; or NULL
  const Expr *read; // of the stored adjoint that it comes from, or of one of them
  bool is_pending;  // `value` may be anything where the test fails
} Adjoint;

// The flags of a stored adjoint.
typedef struct {
  uint32_t rows; // a bit for each dimension that they keep
  const Tensor *tensor;
} Flags;

typedef struct {
  Deriver *deriver;
  Map flags; // by tensor

  // Of the current statement.
  const Stage *statement;
  Map adjoints; // by node
  Map nodes;    // that it had to begin with
  Map outer;    // by reduction: the one that it continues
} Guarder;

static bool is_adjoint(const Guarder *guarder, const void *node) { return map_get(&guarder->deriver->active, node); }

static const Expr *is_nonzero(const Guarder *guarder, const Expr *value) {
  return expr_binary(guarder->deriver->pool, OP_NOT_EQUAL, value, number(guarder->deriver, 0));
}

// Any other operand of a sum or a choice of adjoints is 0.
static Adjoint adjoint_of(const Guarder *guarder, const Expr *node) {
  const Adjoint *adjoint = map_get(&guarder->adjoints, node);
  return adjoint ? *adjoint : (Adjoint){.value = node, .flag = expr_truth(guarder->deriver->pool, false)};
}

// Indices -------------------------------------------------------------------------------------------------------------

static Indices filter_indices(Arena *arena, Indices indices, Indices others, bool shared) {
  Indices kept = {0};
  FOR_EACH (const Index *, index, indices)
    if (has_index(others, index) == shared) PUSH(arena, kept, index);
  return kept;
}

static int count_beyond(const Guarder *guarder, const Expr *expr, Indices others) {
  const Scan *scan = guarder->deriver->scan;
  const Indices beyond = filter_indices(guarder->deriver->arena, expr->free, others, false);
  return beyond.count - (scan && has_index(beyond, scan->index));
}

static bool is_outer_product(const Guarder *guarder, const Expr *a, const Expr *b) {
  return count_beyond(guarder, a, b->free) && count_beyond(guarder, b, a->free);
}

static bool is_within_sum(const Guarder *guarder, const Expr *expr) {
  return count_beyond(guarder, expr, guarder->statement->axes);
}

static bool updates_carry(const Stage *statement) {
  return statement->scan && statement->target->role == ROLE_CARRY && !statement->combines;
}

// Tests ---------------------------------------------------------------------------------------------------------------

// Where a branch may have been untaken, the statement makes the same test already.
static bool is_made_already(const Guarder *guarder, const Expr *test) { return map_get(&guarder->nodes, test); }

static const Expr *only_if(const Guarder *guarder, const Expr *test, const Expr *value, double otherwise) {
  return expr_select(guarder->deriver->pool, test, value, number(guarder->deriver, otherwise));
}

// A single product stays a product, which a sum can still take in.
static const Expr *settle(const Guarder *guarder, Adjoint adjoint) {
  const Expr *value = adjoint.value;
  if (!adjoint.is_pending || is_made_already(guarder, adjoint.test)) return value;
  if (op_of(value) != OP_MULTIPLY || adjoint.test != is_nonzero(guarder, value->operands[0]))
    return only_if(guarder, adjoint.test, value, 0);
  return expr_binary(guarder->deriver->pool, OP_MULTIPLY, value->operands[0],
                     only_if(guarder, adjoint.test, value->operands[1], 0));
}

// Flags ---------------------------------------------------------------------------------------------------------------

// The sum of the magnitudes in each row.
static const Expr *measure_rows(const Guarder *guarder, const Expr *value, Indices others) {
  return reduce_over(guarder->deriver, REDUCE_SUM, others, expr_unary(guarder->deriver->pool, OP_ABS, value));
}

// The one read of reals in a value, if it has a window: a subscript with several indices. Otherwise NULL.
static const Expr *find_window(Arena *arena, const Expr *value) {
  const Exprs nodes = postorder(arena, &value, 1);
  const Expr *read = NULL;
  FOR_EACH (const Expr *, node, nodes) {
    if (!node->head.tensor || !is_real(type_of(node)) || !node->head.tensor->rank) continue;
    if (read) return NULL;
    read = node;
  }
  for (int at = 1; read && at < read->count; at++)
    if (read->operands[at]->free.count > 1 && !read->operands[at]->reads) return read;
  return NULL;
}

// Each element of a tensor is in many windows, and is measured only once.
static const Expr *without_windows(const Guarder *guarder, const Expr *adjoint) {
  Pool *pool = guarder->deriver->pool;
  const Expr *read = find_window(pool->arena, adjoint), *subscripts[CKGEN_MAX_RANK];
  if (!read || map_get(&guarder->deriver->partial, read->head.tensor)) return adjoint;
  const Tensor *tensor = read->head.tensor;
  for (int at = 0; at < tensor->rank; at++) {
    subscripts[at] = read_subscripts(read)[at];
    if (!spans(subscripts[at], tensor, at))
      subscripts[at] = expr_index(pool, new_index(pool, "place", tensor->dimensions[at]));
  }
  return expr_read(pool, tensor, expr_truth(pool, true), subscripts);
}

static const Expr *add_flags(const Guarder *guarder, Indices rows, const Expr *sizes) {
  Deriver *deriver = guarder->deriver;
  const Expr *read = add_let(deriver, part_name(deriver, guarder->statement, "live"), rows, sizes);
  ((Tensor *)read->head.tensor)->is_flag = true;
  return read;
}

// Gives a factor that has windows a flag for each of its own rows: whether any window that holds the row is live.
static const Expr *flag_under_windows(const Guarder *guarder, const Expr *flag, const Expr *factor) {
  Deriver *deriver = guarder->deriver;
  const Expr *read = find_window(deriver->arena, factor);
  if (!read || deriver->scan) return flag;
  Tensor rows = {0};
  Contribution own = {.flow = {.value = flag->operands[0], .mask = expr_truth(deriver->pool, true)}};
  enclose(deriver, flag->free, &own.flow.context);
  for (int at = 0; at < read->head.tensor->rank; at++) {
    const Expr *subscript = read_subscripts(read)[at];
    if (!filter_indices(deriver->arena, subscript->free, flag->free, true).count) continue;
    enclose(deriver, subscript->free, &own.flow.context);
    own.subscripts[rows.rank] = subscript;
    rows.dimensions[rows.rank++] = read->head.tensor->dimensions[at];
  }
  const Contribution windows = own;
  const Indices shape = name_axes(deriver, &rows, (Contributions){&own, 1, 0});
  if (!solve_subscripts(deriver, &rows, &own, shape, true)) return flag;
  const Expr *sizes = masked_value(deriver, sum_but_for(deriver, own.flow, (Indices){0}));
  const Tensor *flags = add_flags(guarder, shape, sizes)->head.tensor;
  const Expr *inside = expr_inside(deriver->pool, flags, windows.subscripts);
  const Expr *is_live = is_nonzero(guarder, expr_read(deriver->pool, flags, inside, windows.subscripts));
  // Beyond the edges a read is 0, but a fallback or a function of it need not be.
  if (factor == read || is_true(read_guard(read))) return is_live;
  return expr_binary(deriver->pool, OP_OR, expr_unary(deriver->pool, OP_NOT, inside), is_live);
}

// Whether the adjoint is other than 0 anywhere along its indices that are not `kept`. NULL if no tensor could say so.
static const Expr *flag_rows(const Guarder *guarder, Adjoint of, Indices kept) {
  Deriver *deriver = guarder->deriver;
  const Expr *adjoint = without_windows(guarder, settle(guarder, of));
  Indices all = {0};
  enclose(deriver, adjoint->free, &all);
  const Indices rows = filter_indices(deriver->arena, all, kept, true);
  FOR_EACH (const Index *, row, rows)
    if (!is_static(row->extent)) return NULL;
  if (!can_store(rows)) return NULL;
  const Expr *sizes = measure_rows(guarder, adjoint, filter_indices(deriver->arena, all, rows, false));
  return is_nonzero(guarder, add_flags(guarder, rows, sizes));
}

static const Expr *read_flag(const Guarder *guarder, const Expr *read) {
  const Flags *flags = map_get(&guarder->flags, read->head.tensor);
  if (!flags || !guarder->deriver->scan) return NULL;
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0, kept = 0; at < read->head.tensor->rank; at++)
    if (flags->rows >> at & 1) subscripts[kept++] = read_subscripts(read)[at];
  return is_nonzero(guarder, expr_read(guarder->deriver->pool, flags->tensor, read_guard(read), subscripts));
}

static const Expr *either_flag(const Guarder *guarder, Adjoint a, Adjoint b) {
  return a.flag && b.flag ? expr_binary(guarder->deriver->pool, OP_OR, a.flag, b.flag) : NULL;
}

// A bit for each dimension of the statement's target whose subscript the expression holds.
static uint32_t dimensions_in(const Stage *statement, const Expr *expr) {
  uint32_t dimensions = 0;
  for (int at = 0; at < statement->target->rank; at++)
    dimensions |= (uint32_t)has_index(expr->free, bare_index(statement->subscripts[at])) << at;
  return dimensions;
}

// A carry that takes in an outer product gets a flag for each value of the indices that both factors have.
static void find_matrix_carry(Guarder *guarder, const Stage *statement) {
  Arena *arena = guarder->deriver->arena;
  const Exprs nodes = postorder(arena, &statement->body, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (!mark_node(guarder->deriver, node) || !updates_carry(statement) || op_of(node) != OP_MULTIPLY) continue;
    const Expr *a = node->operands[0], *b = node->operands[1];
    if (is_within_sum(guarder, node) || !is_outer_product(guarder, a, b)) continue;
    Flags *flags = map_get(&guarder->flags, statement->target);
    if (!flags) {
      map_put(arena, &guarder->flags, statement->target, flags = NEW(arena, Flags));
      flags->rows = UINT32_MAX;
    }
    flags->rows &= dimensions_in(statement, a) & dimensions_in(statement, b);
  }
}

// Follows the statement with one for the flags of its target. A `let` has those of what it is made from, if any.
static void store_flags(Guarder *guarder, const Expr *flag) {
  Deriver *deriver = guarder->deriver;
  const Stage *statement = guarder->statement;
  const Tensor *target = statement->target;
  Flags *flags = map_get(&guarder->flags, target);
  const bool lasts_one_step = statement->scan && target->role == ROLE_LET && statement->axes.count == target->rank;
  if (lasts_one_step && flag && flag->reads && !is_within_sum(guarder, flag)) {
    map_put(deriver->arena, &guarder->flags, target, flags = NEW(deriver->arena, Flags));
    flags->rows = dimensions_in(statement, flag);
  }
  if (!flags) return;
  Indices rows = {0};
  for (int at = 0; at < target->rank; at++)
    if (flags->rows >> at & 1) PUSH(deriver->arena, rows, bare_index(statement->subscripts[at]));
  if (!flags->tensor)
    flags->tensor = add_temporary(deriver->kernel, format(deriver->arena, "%s_live", target->name), target->role,
                                  target->type, rows);
  const Expr *value =
      flag && !count_beyond(guarder, flag, rows)
          ? expr_select(deriver->pool, flag, number(deriver, 1), number(deriver, 0))
          : measure_rows(guarder, expr_read(deriver->pool, target, statement->guard, statement->subscripts),
                         filter_indices(deriver->arena, statement->axes, rows, false));
  add_draft(deriver, flags->tensor, rows, value);
}

// Statements ----------------------------------------------------------------------------------------------------------

static bool is_finite(const Expr *factor) {
  if (op_of(factor) == OP_CONVERT) return !is_real(type_of(factor->operands[0]));
  if (op_of(factor) == OP_SELECT)
    return is_constant(factor->operands[1]) && is_constant(factor->operands[2]) && is_finite(factor->operands[1]) &&
           is_finite(factor->operands[2]);
  return is_constant(factor) && isfinite(factor->head.number.real);
}

// A temporary is made a row at a time, and a flag for one of its columns would have to wait for all of it.
static bool is_summed_by_rows(const Guarder *guarder, Adjoint adjoint) {
  const Tensor *tensor = adjoint.read->head.tensor;
  return !is_parameter(tensor) && is_within_sum(guarder, adjoint.read->operands[tensor->rank]);
}

// Gives the test under which the factor is to be replaced, if that is cheaper than testing the product; or NULL.
static const Expr *place_test(const Guarder *guarder, const Expr *product, const Expr *factor, Adjoint *adjoint) {
  const Deriver *deriver = guarder->deriver;
  const bool is_summed = is_within_sum(guarder, product), is_matrix = map_get(&deriver->products, product);
  if (is_summed && !is_within_sum(guarder, adjoint->test)) return NULL;
  if (!is_matrix && is_made_already(guarder, adjoint->test)) return NULL;
  if (count_beyond(guarder, product, only_if(guarder, adjoint->test, factor, 0)->free)) return adjoint->test;
  const bool is_outer = is_outer_product(guarder, adjoint->test, factor);
  if (!is_matrix && !(is_outer && (is_summed || updates_carry(guarder->statement)))) return NULL;
  // Where each row picks its own matrix, only the result has rows to test, and a step must not wait for all sequences.
  // Otherwise, where paths are not taken, the factor may well hold anything.
  const bool has_gaps = map_get(&deriver->gapped, product) && !deriver->scan;
  const bool tests_result = is_summed && (!is_outer || (is_summed_by_rows(guarder, *adjoint) && !has_gaps));
  const Expr *flag = flag_rows(guarder, *adjoint, tests_result ? guarder->statement->axes : factor->free);
  if (!flag) return NULL;
  adjoint->flag = flag;
  if (!tests_result) return flag_under_windows(guarder, flag, factor);
  *adjoint = (Adjoint){settle(guarder, *adjoint), flag, flag, adjoint->read, false};
  return NULL;
}

static Adjoint guard_product(const Guarder *guarder, const Expr *node) {
  const int side = is_adjoint(guarder, node->operands[1]);
  const Expr *factor = node->operands[!side], *operands[2];
  const bool divides = op_of(node) == OP_DIVIDE;
  Adjoint adjoint = adjoint_of(guarder, node->operands[side]);
  if (!adjoint.test) adjoint.test = is_nonzero(guarder, adjoint.value);
  const bool is_harmless = is_finite(factor) && (!divides || (is_constant(factor) && factor->head.number.real != 0));
  const Expr *test = is_harmless ? NULL : place_test(guarder, node, factor, &adjoint);
  operands[side] = test ? settle(guarder, adjoint) : adjoint.value;
  operands[!side] = test ? only_if(guarder, test, factor, divides) : factor;
  adjoint.value = expr_make(guarder->deriver->pool, node->head, operands, 2);
  adjoint.is_pending = !test && (adjoint.is_pending || !is_harmless);
  return adjoint;
}

// A sum of two adjoints, or a choice between them.
static Adjoint guard_pair(const Guarder *guarder, const Expr *node) {
  const int first = node->count - 2;
  const Adjoint a = adjoint_of(guarder, node->operands[first]), b = adjoint_of(guarder, node->operands[first + 1]);
  const bool a_is_zero = !is_adjoint(guarder, node->operands[first]),
             b_is_zero = !is_adjoint(guarder, node->operands[first + 1]);
  const Expr *operands[] = {node->operands[0], NULL, NULL};
  Adjoint pair = {.flag = either_flag(guarder, a, b), .read = a_is_zero ? b.read : a.read};
  if (a_is_zero || b_is_zero || a.test == b.test) {
    pair.test = a_is_zero ? b.test : a.test;
    pair.is_pending = a.is_pending || b.is_pending;
  } else if (a.test == a.flag && b.test == b.flag) {
    pair.test = pair.flag;
  }
  operands[first] = pair.is_pending ? a.value : settle(guarder, a);
  operands[first + 1] = pair.is_pending ? b.value : settle(guarder, b);
  pair.value = expr_make(guarder->deriver->pool, node->head, operands, node->count);
  return pair;
}

static bool holds_binder(const Guarder *guarder, const Expr *expr, const Expr *sum) {
  for (; expr && sum; sum = map_get(&guarder->outer, sum))
    if (has_index(expr->free, sum->head.index)) return true;
  return false;
}

static Adjoint guard_node(const Guarder *guarder, const Expr *node) {
  const Op op = op_of(node);
  if (op == OP_READ) return (Adjoint){node, read_flag(guarder, node), read_flag(guarder, node), node, false};
  if (op == OP_MULTIPLY || op == OP_DIVIDE) return guard_product(guarder, node);
  if (op == OP_ADD || op == OP_SUBTRACT || op == OP_SELECT) return guard_pair(guarder, node);
  EXPECT(guarder->deriver->arena, op == OP_NEGATE || op == OP_LDEXP || node->head.reduction == REDUCE_SUM);
  Adjoint adjoint = adjoint_of(guarder, node->operands[0]);
  if (op == OP_REDUCE && holds_binder(guarder, adjoint.test, node))
    adjoint = (Adjoint){.value = settle(guarder, adjoint), .flag = adjoint.flag, .read = adjoint.read};
  if (op == OP_REDUCE && holds_binder(guarder, adjoint.flag, node)) adjoint.flag = NULL;
  adjoint.value = expr_make(guarder->deriver->pool, node->head,
                            (const Expr *[]){adjoint.value, node->operands[node->count - 1]}, node->count);
  return adjoint;
}

static void guard_statement(Guarder *guarder, Stage *statement) {
  Deriver *deriver = guarder->deriver;
  Arena *arena = deriver->arena;
  const Exprs nodes = postorder(arena, &statement->body, 1);
  guarder->adjoints = guarder->nodes = guarder->outer = (Map){0};
  FOR_EACH (const Expr *, node, nodes) {
    map_put(arena, &guarder->nodes, node, node);
    if (node->head.continues) map_put(arena, &guarder->outer, node->operands[0], node);
  }
  FOR_EACH (const Expr *, node, nodes) {
    if (!is_adjoint(guarder, node)) continue;
    Adjoint *adjoint = NEW(arena, Adjoint);
    *adjoint = guard_node(guarder, node);
    map_put(arena, &guarder->adjoints, node, adjoint);
  }
  const Adjoint result = adjoint_of(guarder, statement->body);
  statement->body = settle(guarder, result);
  PUSH(arena, *deriver->drafts, statement);
  store_flags(guarder, result.flag);
}

void guard_zero_adjoints(Deriver *deriver, Integers seeds) {
  Kernel *kernel = deriver->kernel;
  const Stages statements = kernel->stages;
  Guarder guarder = {.deriver = deriver};
  deriver->active = find_active(kernel, seeds);
  FOR_EACH (Stage *, statement, statements) {
    deriver->scan = statement->scan;
    guarder.statement = statement;
    form_products(deriver, statement);
    find_matrix_carry(&guarder, statement);
  }
  kernel->stages = (Stages){0};
  deriver->drafts = &kernel->stages;
  FOR_EACH (Stage *, statement, statements) {
    deriver->scan = statement->scan;
    guarder.statement = statement;
    guard_statement(&guarder, statement);
  }
  deriver->scan = NULL;
}
