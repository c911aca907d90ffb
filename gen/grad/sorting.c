// Turns a scatter of rows, such as the adjoint of an embedding, into a sum for each row of its target. A counting sort
// lists the terms of each row in their order:
//
//   d_w[token[n], d] += d_y[n, d]        d_w[v, d] = sum(term < count[v]: d_y[order[start[v] + term], d])
//
// Rows are then tasks, each is stored once, and a sum of outer products is a matrix product.
#include "gen/grad/deriver.h"

enum { SHORTEST_ROW = 8 }; // that repays the sort

typedef struct {
  Deriver *deriver;
  const Stage *scatter;
  Indices keys; // its axes that choose a row
  int choices;  // how many dimensions they subscript
} Sorter;

// False unless the scatter's last dimensions are rows which it goes through whole, and its other axes choose them.
static bool find_keys(Sorter *sorter) {
  const Stage *scatter = sorter->scatter;
  const Tensor *target = scatter->target;
  if (scatter->scan || scatter->combines != REDUCE_SUM || !is_real(target->type)) return false;
  Indices along = {0};
  double length = 1;
  int chosen = target->rank;
  for (; chosen && spans(scatter->subscripts[chosen - 1], target, chosen - 1); chosen--) {
    const Index *axis = bare_index(scatter->subscripts[chosen - 1]);
    if (has_index(along, axis)) return false;
    PUSH(sorter->deriver->arena, along, axis);
    length *= (double)axis->extent->range.high;
  }
  bool reads = false;
  for (int at = 0; at < chosen; at++) {
    reads |= scatter->subscripts[at]->reads;
    FOR_EACH (const Index *, axis, along)
      if (has_index(scatter->subscripts[at]->free, axis)) return false;
  }
  FOR_EACH (const Index *, axis, scatter->axes) {
    if (!is_static(axis->extent)) return false;
    if (!has_index(along, axis)) PUSH(sorter->deriver->arena, sorter->keys, axis);
  }
  sorter->choices = chosen;
  return reads && sorter->keys.count && length >= SHORTEST_ROW;
}

// The place of a row among all, in row-major order.
static const Expr *flatten(const Sorter *sorter, const Expr *const *subscripts) {
  Pool *pool = sorter->deriver->pool;
  const Expr *place = subscripts[0];
  for (int at = 1; at < sorter->choices; at++)
    place = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, place, sorter->scatter->target->dimensions[at]),
                        subscripts[at]);
  return place;
}

// An expression of the keys, for the term with that number.
static const Expr *of_term(const Sorter *sorter, const Expr *expr, const Expr *term, Copier copier) {
  Pool *pool = sorter->deriver->pool;
  const Map keys = unravel_index(pool, term, sorter->keys);
  FOR_EACH (const Index *, key, sorter->keys) map_put(pool->arena, &copier.values, key, map_get(&keys, key));
  return copy_expr(&copier, expr);
}

static Tensor *new_list(const Sorter *sorter, const char *role, Role kind, const Index *index) {
  Deriver *deriver = sorter->deriver;
  Tensor *list = add_temporary(deriver->kernel, part_name(deriver, sorter->scatter, role), kind, TYPE_I64,
                               (Indices){&index, index != NULL, 0});
  list->range = (Range){0, INT64_C(1) << 56};
  return list;
}

static const Expr *element(Pool *pool, const Tensor *list, const Expr *place) {
  return expr_read(pool, list, expr_truth(pool, true), &place);
}

static const Tensor *add_list(const Sorter *sorter, const char *role, const Index *index, const Expr *value) {
  Tensor *list = new_list(sorter, role, ROLE_CARRY, index);
  list->is_revised = index != NULL;
  add_draft(sorter->deriver, list, (Indices){&index, index != NULL, 0}, value);
  return list;
}

static void store_element(Deriver *deriver, const Tensor *list, const Expr *place, const Expr *value) {
  Stage *stage = add_draft(deriver, list, (Indices){0}, value);
  stage->subscripts[0] = place;
  stage->guard = expr_inside(deriver->pool, list, &place);
}

static const Expr *begin_scan(Deriver *deriver, const Index *index) {
  Scan *scan = NEW(deriver->arena, Scan);
  scan->index = index;
  deriver->scan = scan;
  return expr_index(deriver->pool, index);
}

typedef struct {
  const Tensor *counts, *starts, *order;
} Lists;

// The terms that fall outside get one more row.
static Lists sort_terms(const Sorter *sorter) {
  Deriver *deriver = sorter->deriver;
  Pool *pool = deriver->pool;
  const Stage *scatter = sorter->scatter;
  const Expr *zero = expr_integer(pool, 0), *one = expr_integer(pool, 1), *all_rows = one;
  Tensor rows = *scatter->target;
  rows.rank = sorter->choices;
  for (int at = 0; at < rows.rank; at++)
    all_rows = expr_binary(pool, OP_COUNT_PRODUCT, all_rows, expr_with_integer(pool, OP_MAX, rows.dimensions[at], 0));
  const Index *term = new_index(pool, "term", count_combinations(pool, sorter->keys)),
              *row = new_index(pool, "row", expr_binary(pool, OP_ADD, all_rows, one));
  const Expr *chosen =
      expr_select(pool, expr_inside(pool, &rows, scatter->subscripts), flatten(sorter, scatter->subscripts), all_rows);
  const Expr *own_row = add_let(deriver, part_name(deriver, scatter, "row"), (Indices){&term, 1, 0},
                                of_term(sorter, chosen, expr_index(pool, term), (Copier){.deriver = deriver}));

  Lists lists = {.counts = add_list(sorter, "count", row, zero)};
  const Tensor *ranks = new_list(sorter, "rank", ROLE_LET, term);
  begin_scan(deriver, term);
  add_draft(deriver, ranks, (Indices){&term, 1, 0}, element(pool, lists.counts, own_row));
  const Expr *rank = read_at(deriver, ranks, (Indices){&term, 1, 0});
  store_element(deriver, lists.counts, own_row, expr_binary(pool, OP_ADD, rank, one));
  deriver->scan = NULL;

  const Tensor *total = add_list(sorter, "total", NULL, zero);
  const Expr *so_far = read_at(deriver, total, (Indices){0}), *step = begin_scan(deriver, row);
  add_draft(deriver, lists.starts = new_list(sorter, "start", ROLE_LET, row), (Indices){&row, 1, 0}, so_far);
  add_draft(deriver, total, (Indices){0}, expr_binary(pool, OP_ADD, so_far, element(pool, lists.counts, step)));
  deriver->scan = NULL;

  lists.order = add_list(sorter, "order", term, zero);
  store_element(deriver, lists.order, expr_binary(pool, OP_ADD, element(pool, lists.starts, own_row), rank),
                expr_index(pool, term));
  PUSH(deriver->arena, LAST(*deriver->drafts)->axes, term);
  return lists;
}

static const Expr *sum_terms(const Sorter *sorter, Indices shape) {
  Deriver *deriver = sorter->deriver;
  Pool *pool = deriver->pool;
  const Stage *scatter = sorter->scatter;
  const Lists lists = sort_terms(sorter);
  const Expr *places[CKGEN_MAX_RANK] = {0}, *body = scatter->body;
  Copier copier = {.deriver = deriver};
  FOR_EACH (const Index *, axis, shape) {
    const Expr *subscript = scatter->subscripts[axis_at];
    places[axis_at] = expr_index(pool, axis);
    if (bare_index(subscript) && axis_at >= sorter->choices)
      map_put(deriver->arena, &copier.values, bare_index(subscript), places[axis_at]);
    else if (subscript->reads)
      map_put(deriver->arena, &copier.rewriter.done, subscript, places[axis_at]);
  }
  const Expr *row = flatten(sorter, places);
  const Index *binder = new_index(pool, "term", element(pool, lists.counts, row));
  const Expr *place = expr_binary(pool, OP_ADD, element(pool, lists.starts, row), expr_index(pool, binder));
  return reduce_over(deriver, REDUCE_SUM, (Indices){&binder, 1, 0},
                     of_term(sorter, body, element(pool, lists.order, place), copier));
}

// How many statements follow the one at `place` to scatter into its zeros, if they are all that do and can be sorted.
static int count_scatters(Deriver *deriver, Stages statements, const Lifetime *lives, int place) {
  const Stage *zeros = statements.items[place];
  const Lifetime life = lives[zeros->target->id];
  if (!zeros->target->is_revised || zeros->scan || life.first != place || zeros->body != number(deriver, 0)) return 0;
  int count = 0;
  for (int at = place + 1; at <= life.last_store; at++) {
    const Stage *statement = statements.items[at];
    const Exprs nodes = stage_nodes(deriver->arena, statement);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor == zeros->target) return 0;
    if (statement->target->role != ROLE_LET && statement->target != zeros->target) return 0;
    if (statement->target == zeros->target && !find_keys(&(Sorter){.deriver = deriver, .scatter = statement})) return 0;
    count += statement->target == zeros->target;
  }
  return count;
}

void sort_scatters(Deriver *deriver) {
  Kernel *kernel = deriver->kernel;
  const Stages statements = kernel->stages;
  const Lifetime *lives = find_lifetimes(kernel);
  Stage *sums = NULL;
  int left = 0;
  kernel->stages = (Stages){0};
  deriver->drafts = &kernel->stages;
  FOR_EACH (Stage *, statement, statements) {
    if (!left && (left = count_scatters(deriver, statements, lives, statement_at))) {
      sums = statement;
    } else if (left && statement->target == sums->target) {
      Sorter sorter = {.deriver = deriver, .scatter = statement};
      find_keys(&sorter);
      const Expr *sum = sum_terms(&sorter, sums->axes);
      sums->body = is_constant(sums->body) ? sum : expr_binary(deriver->pool, OP_ADD, sums->body, sum);
      if (--left) continue;
      ((Tensor *)sums->target)->role = ROLE_LET;
      ((Tensor *)sums->target)->is_revised = false;
      PUSH(deriver->arena, kernel->stages, sums);
    } else {
      PUSH(deriver->arena, kernel->stages, statement);
    }
  }
}
