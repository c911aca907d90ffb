// Rewrites the forward kernel into statements that each define a new tensor, and are cheap to take back.
//
// A reduction gets a `let`, so that its value is at hand. So does a value that is broadcast, so that its adjoint is
// summed once, before it goes further back.
#include "gen/grad/deriver.h"

typedef struct {
  Deriver *deriver;
  const Map *active; // of the forward kernel's tensors
  Map *current;      // by forward tensor: the one that has its value now
  Map local;         // by forward `let` with the scan's index: the statement that has this step's part
  Map definitions;   // by forward carry
  Passages passages;
  Stages hoisted; // what the current statement needs, and is no part of a step

  // Of the current statement.
  const Stage *statement;
  Map continued;
  Rewriter rewriter;
} Preparer;

static void inherit(Preparer *preparer, const Tensor *old, const Tensor *tensor) {
  Deriver *deriver = preparer->deriver;
  if (map_get(preparer->active, old)) map_put(deriver->arena, &deriver->active, tensor, tensor);
  map_put(deriver->arena, preparer->current, old, tensor);
}

// Splitting -----------------------------------------------------------------------------------------------------------

// Gives the value a `let`, before the scan if no step changes it. One that no tensor could hold stays as it is.
static const Expr *extract(Preparer *preparer, const Expr *value, const char *role) {
  Deriver *deriver = preparer->deriver;
  Stages *drafts = deriver->drafts;
  const Scan *scan = deriver->scan;
  if (!is_stepwise(deriver, value)) {
    deriver->drafts = &preparer->hoisted;
    deriver->scan = NULL;
  }
  const char *name = part_name(deriver, preparer->statement, role);
  const Expr *read = store_if_possible(deriver, name, value);
  deriver->drafts = drafts;
  deriver->scan = scan;
  if (read != value && map_get(&deriver->active, value))
    map_put(deriver->arena, &deriver->active, read->head.tensor, read);
  mark_node(deriver, read);
  return read;
}

static bool is_broadcast(const Preparer *preparer, const Expr *part, const Expr *whole) {
  const Deriver *deriver = preparer->deriver;
  const bool falls_back = op_of(part) == OP_SELECT && op_of(part->operands[1]) == OP_READ && !part->operands[2]->reads;
  if (!map_get(&deriver->active, part) || op_of(part) == OP_READ || falls_back) return false;
  Indices own = {0}, all = {0};
  enclose(deriver, part->free, &own);
  enclose(deriver, whole->free, &all);
  return own.count < all.count || (op_of(whole) == OP_REDUCE && !has_index(own, whole->head.index));
}

static const Expr *redirect(const Preparer *preparer, const Expr *old, const Expr *const *operands) {
  Pool *pool = preparer->deriver->pool;
  const Stage *whole = map_get(&preparer->local, old->head.tensor);
  if (!whole) return expr_read(pool, map_get(preparer->current, old->head.tensor), operands[0], operands + 1);
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0, kept = 0; at < whole->target->rank; at++)
    if (bare_index(whole->subscripts[at]) != whole->scan->index) subscripts[kept++] = operands[1 + at];
  return expr_read(pool, whole->body->head.tensor, operands[0], subscripts);
}

static const Expr *split_node(void *data, const Expr *old, const Expr *const *operands) {
  Preparer *preparer = data;
  Deriver *deriver = preparer->deriver;
  Head head = old->head;
  // An extent is rewritten before its index is met. The indices are this statement's own copies.
  const Expr *extent = head.index ? map_get(&preparer->rewriter.done, head.index->extent) : NULL;
  if (extent) ((Index *)head.index)->extent = extent;
  const Expr *node =
      head.tensor ? redirect(preparer, old, operands) : expr_make(deriver->pool, head, operands, old->count);
  const Expr *parts[MAX_OPERANDS];
  if (mark_node(deriver, node) && !head.tensor) {
    // The slope of a product is found one binder at a time.
    head.continues &= head.reduction != REDUCE_PROD;
    for (int at = 0; at < old->count; at++) {
      parts[at] = operands[at];
      if (!has_slope(old, at) || head.continues) continue;
      if (is_broadcast(preparer, parts[at], node))
        parts[at] = extract(preparer, parts[at], parts[at]->hint ? parts[at]->hint : "part");
      // The terms of an extreme are needed twice more, to find those that reach it.
      if ((head.reduction == REDUCE_MAX || head.reduction == REDUCE_MIN) && parts[at]->calls)
        parts[at] = extract(preparer, parts[at], "term");
    }
    node = expr_make(deriver->pool, head, parts, old->count);
    mark_node(deriver, node);
  }
  const bool goes_on =
      map_get(&preparer->continued, old) && (head.reduction != REDUCE_PROD || !map_get(&deriver->active, node));
  const bool has_let =
      old == preparer->statement->body && !is_output(preparer->statement->target) && !preparer->statement->combines;
  return head.op == OP_REDUCE && !goes_on && !has_let ? extract(preparer, node, reduction_name(head.reduction)) : node;
}

// Statements ----------------------------------------------------------------------------------------------------------

static Stage *split_statement(Preparer *preparer, const Stage *old) {
  Deriver *deriver = preparer->deriver;
  Stage *statement = copy_stage(&(Copier){.deriver = deriver}, old);
  const Exprs nodes = stage_nodes(deriver->arena, statement);
  preparer->statement = statement;
  preparer->continued = (Map){0};
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.continues) map_put(deriver->arena, &preparer->continued, node->operands[0], node);
  preparer->rewriter = (Rewriter){.pool = deriver->pool, .rule = split_node, .data = preparer};
  FOR_EACH (const Index *, axis, statement->axes) ((Index *)axis)->extent = rewrite(&preparer->rewriter, axis->extent);
  rewrite_stage(&preparer->rewriter, statement);
  return statement;
}

static void add_statement(Preparer *preparer, const Stage *old) {
  Deriver *deriver = preparer->deriver;
  Arena *arena = deriver->arena;
  const Tensor *target = old->target;
  Stage *statement = split_statement(preparer, old);
  if (is_output(target)) {
    if (map_get(&deriver->results, target)) {
      Stage *result = NEW(arena, Stage);
      *result = *statement;
      result->target = map_get(&deriver->results, target);
      PUSH(arena, *deriver->drafts, result);
    }
    statement->target = map_get(preparer->current, target);
    if (map_get(preparer->active, target)) PUSH(arena, *deriver->drafts, statement);
    return;
  }
  if (old->combines) {
    inherit(preparer, target, statement->target = new_like(deriver, target, target->name, ROLE_LET));
    if (deriver->scan) map_put(arena, &deriver->stepwise, statement->target, target);
    PUSH(arena, *deriver->drafts, statement);
    return;
  }
  const Expr *read = add_let(deriver, target->name, statement->axes, statement->body);
  inherit(preparer, target, read->head.tensor);
  if (target->role == ROLE_CARRY && old->scan)
    map_put(arena, &deriver->carry_of, read->head.tensor, map_get(&deriver->carry_of, target));
  else if (target->role == ROLE_CARRY)
    map_put(arena, &preparer->definitions, target, LAST(*deriver->drafts));
  if (statement->axes.count == target->rank) return;
  // The steps' parts together make the tensor that may be read after the scan.
  mark_node(deriver, statement->body = read);
  inherit(preparer, target, statement->target = new_like(deriver, target, target->name, ROLE_LET));
  map_put(arena, &preparer->local, target, statement);
  PUSH(arena, *deriver->drafts, statement);
}

static void flush_hoisted(Preparer *preparer) {
  FOR_EACH (Stage *, statement, preparer->hoisted) {
    Passage passage = {0};
    PUSH(preparer->deriver->arena, passage.statements, statement);
    PUSH(preparer->deriver->arena, preparer->passages, passage);
  }
  preparer->hoisted.count = 0;
}

static void begin_carry(Preparer *preparer, Passage *passage, const Tensor *old) {
  Deriver *deriver = preparer->deriver;
  Arena *arena = deriver->arena;
  const Carried carried = {.definition = map_get(&preparer->definitions, old),
                           .initial = map_get(preparer->current, old),
                           .carry = new_like(deriver, old, old->name, ROLE_CARRY),
                           .before = new_like(deriver, old, format(arena, "%s_before", old->name), ROLE_LET)};
  inherit(preparer, old, carried.before);
  map_put(arena, &deriver->stepwise, carried.before, old);
  map_put(arena, &deriver->carry_of, old, carried.carry);
  map_put(arena, &deriver->carry_of, carried.before, carried.carry);
  PUSH(arena, passage->carries, carried);
}

static void add_scan(Preparer *preparer, Stages statements) {
  Deriver *deriver = preparer->deriver;
  Passage passage = {.scan = statements.items[0]->scan};
  Tensors carries = {0};
  Map seen = {0};
  FOR_EACH (const Stage *, statement, statements) {
    const Tensor *target = statement->target;
    if (target->role != ROLE_CARRY || map_get(&seen, target)) continue;
    map_put(deriver->arena, &seen, target, target);
    PUSH(deriver->arena, carries, target);
    begin_carry(preparer, &passage, target);
  }
  deriver->scan = passage.scan;
  deriver->drafts = &passage.statements;
  FOR_EACH (const Stage *, statement, statements) add_statement(preparer, statement);
  deriver->scan = NULL;
  deriver->drafts = &preparer->hoisted;
  FOR_EACH (const Tensor *, old, carries) {
    Carried *carried = &passage.carries.items[old_at];
    carried->after = map_get(preparer->current, old);
    inherit(preparer, old, carried->carry);
  }
  preparer->local = (Map){0};
  flush_hoisted(preparer);
  PUSH(deriver->arena, preparer->passages, passage);
}

Passages prepare(Deriver *deriver, const Kernel *forward, Integers inputs, Map *parameters) {
  const Map active = find_active(forward, inputs);
  Preparer preparer = {.deriver = deriver, .active = &active, .current = parameters};
  FOR_EACH (int, input, inputs)
    inherit(&preparer, forward->tensors.items[input], map_get(parameters, forward->tensors.items[input]));
  deriver->drafts = &preparer.hoisted;
  const Stages stages = forward->stages;
  for (int first = 0, end = 1; first < stages.count; first = end++) {
    const Scan *scan = stages.items[first]->scan;
    while (scan && end < stages.count && stages.items[end]->scan == scan) end++;
    if (scan)
      add_scan(&preparer, (Stages){stages.items + first, end - first, 0});
    else
      add_statement(&preparer, stages.items[first]);
  }
  flush_hoisted(&preparer);
  deriver->drafts = NULL;
  return preparer.passages;
}
