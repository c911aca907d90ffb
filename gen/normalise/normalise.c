// Takes a checked kernel, and gives one whose stages can store as they go:
//
// - A cheap `let` is inlined.
// - A reduction becomes a stage, and so does a costly value that has fewer axes than its reader. An axis whose extent
//   varies is stored up to its bound. Under one that has no bound, a value stays in its expression.
// - A statement that reads its own target elsewhere than at the stored element goes through a temporary.
// - `+=`, `max=`, `min=` and the saturation of integers are spelt out. A scatter's costly places and terms get stages.
// - A constant power, and a division of data by a constant, become products.
//
// Nothing is reassociated.
#include "gen/normalise/normalise.h"

#include "gen/ir/contraction.h"

enum {
  CHEAP_COST = 4,   // at most this is recomputed by each reader
  COSTLY_COST = 10, // at least this is computed once for all the axes that it lacks
  INLINED_NODES = 48,
  MAX_REDUCED_AXES = 8,
};

typedef struct {
  int cost;
  bool stepwise; // it changes from one step of the current scan to the next
} Facts;

typedef struct {
  Kernel *kernel;
  Pool *pool;
  Stages statements;
  int named_count;   // of the tensors that the spec names, which come first
  Integers stores;   // the statements that assign an output or a carry
  int *read_counts;  // by tensor
  int *last_read;    // by tensor: the last statement that may run while it is still to be read
  bool *summed_down; // by tensor: a reduction runs over its first dimension, so it could not be kept a row at a time
  bool *contracted;  // by tensor: it is made of small items, whose elements each go into several sums
  const Stage **inlined; // by tensor
  Stages done, in_scan;
  Map name_counts;
  Map stepwise; // the tensors that the current scan writes

  // Of the current statement.
  const Stage *statement;
  int position;
  Strings texts;
  Rewriter rewriter;
  Map facts, extracted, continued;
} Normaliser;

static Facts facts_of(Normaliser *normaliser, const Expr *expr) {
  Facts *facts = map_get(&normaliser->facts, expr);
  if (facts) return *facts;
  const Scan *scan = normaliser->statement->scan;
  facts = NEW(normaliser->pool->arena, Facts);
  facts->cost = op_of(expr) == OP_READ || (!is_real(type_of(expr)) && !expr->reads) ? 0 : op_info(op_of(expr))->cost;
  facts->stepwise = scan && (bare_index(expr) == scan->index || map_get(&normaliser->stepwise, expr->head.tensor));
  // Rewriting has seen all but the newest few nodes, so this recursion is shallow.
  for (int at = 0; at < expr->count; at++) {
    const Facts operand = facts_of(normaliser, expr->operands[at]);
    if (!is_static(expr->operands[at])) facts->cost = (int)lesser(facts->cost + operand.cost, 1000);
    facts->stepwise |= operand.stepwise;
  }
  map_put(normaliser->pool->arena, &normaliser->facts, expr, facts);
  return *facts;
}

static void add_stage(Normaliser *normaliser, Stage *stage) {
  Arena *arena = normaliser->pool->arena;
  stage->texts = (Strings){0};
  FOR_EACH (const char *, text, normaliser->texts) PUSH(arena, stage->texts, text);
  PUSH(arena, stage->texts, LAST(normaliser->statement->texts));
  normaliser->texts.count = 0;
  Stages *list = stage->scan ? &normaliser->in_scan : &normaliser->done;
  PUSH(arena, *list, stage);
  if (stage->scan) map_put(arena, &normaliser->stepwise, stage->target, stage);
}

// The indices over which a value would be stored, each after those that its extent needs. False if no tensor could.
static bool shape_of(const Normaliser *normaliser, const Expr *value, Indices *shape) {
  const Scan *scan = normaliser->statement->scan;
  FOR_EACH (const Index *, index, value->free) {
    if ((scan && index == scan->index) || has_index(*shape, index)) continue;
    if (!bound_of(index) || !shape_of(normaliser, index->extent, shape) || shape->count == CKGEN_MAX_RANK) return false;
    PUSH(normaliser->pool->arena, *shape, index);
  }
  return true;
}

static void absorb_reduction(Arena *arena, Stage *stage) {
  stage->reduction = stage->body->head.reduction;
  for (bool more = true; more; stage->body = stage->body->operands[0]) {
    PUSH(arena, stage->axes, stage->body->head.index);
    stage->reduced++;
    more = stage->body->head.continues;
  }
}

static bool can_absorb(const Expr *value) {
  int binders = 1;
  for (; value->head.continues; value = value->operands[0]) binders++;
  return op_of(value) == OP_REDUCE && binders <= MAX_REDUCED_AXES;
}

// Gives `value` a stage of its own, before the scan if no step changes it, and returns the read that replaces it.
static const Expr *extract(Normaliser *normaliser, const Expr *value, Indices shape, const char *role) {
  Pool *pool = normaliser->pool;
  const Expr *read = map_get(&normaliser->extracted, value);
  if (read) return read;
  const char *stem = format(pool->arena, "%s_%s", normaliser->statement->target->name, role);
  int *count = map_get_name(&normaliser->name_counts, stem);
  if (!count) map_put_name(pool->arena, &normaliser->name_counts, stem, count = NEW(pool->arena, int));
  const char *name = ++*count > 1 ? format(pool->arena, "%s%d", stem, *count) : stem;
  Tensor *tensor = add_temporary(normaliser->kernel, name, ROLE_LET, type_of(value), shape);
  if (op_of(value) != OP_REDUCE) tensor->range = value->range;
  bool stepwise = facts_of(normaliser, value).stepwise;
  FOR_EACH (const Index *, index, shape) stepwise |= facts_of(normaliser, index->extent).stepwise;
  const Scan *scan = stepwise ? normaliser->statement->scan : NULL;
  Stage *stage = new_stage(pool, tensor, shape, scan, value);
  if (can_absorb(value)) absorb_reduction(pool->arena, stage);
  add_stage(normaliser, stage);
  read = expr_read(pool, tensor, expr_truth(pool, true), stage->subscripts);
  map_put(pool->arena, &normaliser->extracted, value, read);
  return read;
}

// A value with no axes needs no stage: lowering moves it out of every loop.
static const Expr *extract_if_repeated(Normaliser *normaliser, const Expr *value, int reader_axes,
                                       bool reader_stepwise) {
  const Facts facts = facts_of(normaliser, value);
  const bool repeated = value->free.count < reader_axes || (reader_stepwise && !facts.stepwise);
  Indices shape = {0};
  if (!repeated || !is_real(type_of(value)) || facts.cost < COSTLY_COST || map_get(&normaliser->continued, value) ||
      !shape_of(normaliser, value, &shape) || !shape.count)
    return value;
  return extract(normaliser, value, shape,
                 value->hint                 ? value->hint
                 : is_function(op_of(value)) ? op_info(op_of(value))->name
                                             : "factor");
}

static const Expr *inline_let(Normaliser *normaliser, Stage *let, const Expr *const *operands) {
  // Only the first reader quotes it.
  FOR_EACH (const char *, text, let->texts) PUSH(normaliser->pool->arena, normaliser->texts, text);
  let->texts.count = 0;
  return value_at(normaliser->pool, let, operands[0], operands + 1);
}

static const Expr *rebuild(Normaliser *normaliser, const Expr *old, const Expr *const *operands) {
  Pool *pool = normaliser->pool;
  if (op_of(old) == OP_READ && normaliser->inlined[old->head.tensor->id])
    return inline_let(normaliser, (Stage *)normaliser->inlined[old->head.tensor->id], operands);
  const Expr *power = reduce_power(pool, old->head, operands);
  if (power) return power;
  // An extent is rewritten before its index is met. The indices are this pass's own copies.
  const Index *index = old->head.index;
  const Expr *extent = index && !is_static(index->extent) ? map_get(&normaliser->rewriter.done, index->extent) : NULL;
  if (extent) ((Index *)index)->extent = extent;
  const Expr *whole = expr_make(pool, old->head, operands, old->count), *parts[MAX_OPERANDS];
  const bool stepwise = facts_of(normaliser, whole).stepwise;
  for (int at = 0; at < old->count; at++)
    parts[at] = extract_if_repeated(normaliser, operands[at], whole->free.count, stepwise);
  return divide_by_multiplying(pool, confine_arm(pool, expr_make(pool, old->head, parts, old->count)));
}

static const Expr *normalise_node(void *data, const Expr *old, const Expr *const *operands) {
  Normaliser *normaliser = data;
  const Expr *node = rebuild(normaliser, old, operands);
  Indices shape = {0};
  if (map_get(&normaliser->continued, old))
    map_put(normaliser->pool->arena, &normaliser->continued, node, node);
  else if (can_absorb(node) && shape_of(normaliser, node, &shape))
    node = extract(normaliser, node, with_picks_first(normaliser->pool->arena, node, shape),
                   reduction_name(node->head.reduction));
  facts_of(normaliser, node);
  return node;
}

// Whether the statements that run before the let's last reader leave what it reads alone. An `out` that could take the
// place of one of its inputs counts, so that inlining costs no pair, unless keeping the `let` would cost a whole
// tensor.
static bool stays_valid(const Normaliser *normaliser, const Tensor *let, Exprs nodes, int position) {
  const int last_read = normaliser->last_read[let->id];
  FOR_EACH (int, store, normaliser->stores) {
    if (store <= position) continue;
    if (store >= last_read) break;
    const Tensor *target = normaliser->statements.items[store]->target;
    FOR_EACH (const Expr *, node, nodes) {
      const Tensor *read = node->head.tensor;
      if (read == target) return false;
      if (read && !normaliser->summed_down[let->id] && read->role == ROLE_IN && target->role == ROLE_OUT &&
          are_alike(normaliser->pool, read, target))
        return false;
    }
  }
  return true;
}

// Whether it reads a temporary at both `c // m` and `c % m`. Readers would divide for each element, and a copy need
// not.
static bool joins_dimensions(const Expr *node) {
  for (int at = 1; node->head.tensor && !is_parameter(node->head.tensor) && at < node->count; at++)
    for (int other = 1; op_of(node->operands[at]) == OP_FLOOR_DIVIDE && other < node->count; other++)
      if (op_of(node->operands[other]) == OP_MODULO &&
          node->operands[other]->operands[0] == node->operands[at]->operands[0])
        return true;
  return false;
}

static bool should_inline(Normaliser *normaliser, const Stage *stage, int position) {
  if (stage->target->role != ROLE_LET || stage->axes.count != stage->target->rank) return false;
  const int most = normaliser->contracted[stage->target->id] ? 0 : CHEAP_COST;
  if (stage->axes.count && facts_of(normaliser, stage->body).cost > most) return false;
  const Exprs nodes = postorder(normaliser->pool->arena, &stage->body, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || joins_dimensions(node)) return false;
  return nodes.count <= INLINED_NODES && stays_valid(normaliser, stage->target, nodes, position);
}

static bool all_parallel(Pool *pool, const Stage *stage) {
  bool parallel = true;
  FOR_EACH (const Index *, axis, stage->axes) parallel &= is_reduced(stage, axis_at) || is_parallel(pool, stage, axis);
  return parallel;
}

// Whether `nodes` read an element of the stage's target that another iteration may have stored.
static bool reads_ahead(Pool *pool, const Stage *stage, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes) {
    if (node->head.tensor != stage->target) continue;
    if (!same_subscripts(read_subscripts(node), stage->subscripts, stage->target->rank) || !all_parallel(pool, stage))
      return true;
  }
  return false;
}

static const Expr *read_before_storing(Normaliser *normaliser, const Stage *stage, const Expr *value,
                                       const char *role) {
  Indices shape = {0};
  if (!reads_ahead(normaliser->pool, stage, postorder(normaliser->pool->arena, &value, 1))) return value;
  shape_of(normaliser, value, &shape);
  return extract(normaliser, value, shape, role);
}

// If the statement only copies the reduction before it, which nothing else reads, that stage stores to the target
// itself.
static bool merge_with_reduction(Normaliser *normaliser, const Stage *stage) {
  Pool *pool = normaliser->pool;
  const Stages list = stage->scan ? normaliser->in_scan : normaliser->done;
  Stage *sum = list.count ? LAST(list) : NULL;
  if (!sum || sum->scan != stage->scan || !sum->reduction || stage->body->head.tensor != sum->target ||
      !is_true(stage->guard) || !is_true(read_guard(stage->body)))
    return false;
  const bool own = LAST(sum->texts) == LAST(stage->texts), kept = sum->axes.count - sum->reduced == sum->target->rank;
  const bool named = sum->target->id < normaliser->named_count && sum->target->role == ROLE_LET;
  if (!own && (!named || stage->target->role == ROLE_LET || normaliser->read_counts[sum->target->id] != 1 ||
               normaliser->last_read[sum->target->id] != normaliser->position))
    return false;
  if (!kept || sum->target->rank != stage->axes.count) return false;

  // The copy's axes, as the reduction calls them.
  Stage merged = *sum;
  merged.target = stage->target;
  merged.axes = (Indices){0};
  FOR_EACH (const Index *, axis, stage->axes) {
    int at = 0;
    while (at < sum->target->rank && bare_index(read_subscripts(stage->body)[at]) != axis) at++;
    if (at == sum->target->rank || axis->extent != sum->axes.items[at]->extent) return false;
    PUSH(pool->arena, merged.axes, sum->axes.items[at]);
  }
  for (int at = sum->target->rank; at < sum->axes.count; at++) PUSH(pool->arena, merged.axes, sum->axes.items[at]);
  for (int at = 0; at < stage->target->rank; at++) {
    const int axis = find_index(stage->axes, bare_index(stage->subscripts[at]));
    if (!bare_index(stage->subscripts[at])) return false;
    merged.subscripts[at] = axis < 0 ? stage->subscripts[at] : expr_index(pool, merged.axes.items[axis]);
  }
  if (reads_ahead(pool, &merged, stage_nodes(pool->arena, sum))) return false;
  if (!own) PUSH(pool->arena, merged.texts, LAST(stage->texts));
  *sum = merged;
  return true;
}

static const Expr *saturate(Pool *pool, const Tensor *target, const Expr *value) {
  const CkgenDtypeInfo *info = ckgen_dtype(target->dtype);
  return info->real ? value : expr_clamp(pool, value, info->lowest, info->highest);
}

static Stage *add_store(Normaliser *normaliser, const Stage *like, const Tensor *target, const Expr *body) {
  Stage *stage = NEW(normaliser->pool->arena, Stage);
  *stage = *like;
  stage->target = target;
  stage->body = saturate(normaliser->pool, target, body);
  stage->combines = REDUCE_NONE;
  add_stage(normaliser, stage);
  return stage;
}

static Type sum_type(const Normaliser *normaliser, const Tensor *target) {
  return is_real(target->type) && !normaliser->kernel->strict ? TYPE_F64 : target->type;
}

// Whether storing each partial sum gives what rounding or saturating once would.
static bool can_add_in_place(const Normaliser *normaliser, const Stage *stage) {
  const Tensor *target = stage->target;
  if (is_real(target->type)) return target->dtype == dtype_of_real(sum_type(normaliser, target));
  return target->dtype == CKGEN_I64 || range_within(stage->body->range, 0, UINT32_MAX) ||
         range_within(stage->body->range, INT32_MIN, 0);
}

// Terms that may meet are added in wide copies of the elements that they reach, which are rounded once at the end.
static void add_indexed_sum(Normaliser *normaliser, const Stage *stage) {
  Pool *pool = normaliser->pool;
  const Tensor *target = stage->target;
  const Type wide = sum_type(normaliser, target);
  Tensor *sums =
      add_temporary(normaliser->kernel, format(pool->arena, "%s_sum", target->name), ROLE_CARRY, wide, (Indices){0});
  for (; sums->rank < target->rank; sums->rank++) sums->dimensions[sums->rank] = target->dimensions[sums->rank];
  const Expr *old = expr_read(pool, target, stage->guard, stage->subscripts);
  const Expr *sum = expr_read(pool, sums, stage->guard, stage->subscripts);
  const Expr *next = expr_binary(pool, OP_ADD, sum, expr_convert(pool, OP_CONVERT, wide, stage->body));
  add_store(normaliser, stage, sums, expr_convert(pool, OP_CONVERT, wide, old));
  Stage *scatter = add_store(normaliser, stage, sums, next);
  scatter->scatters = target->is_view ? REDUCE_NONE : REDUCE_SUM;
  scatter->is_staged = true;
  add_store(normaliser, stage, target, expr_convert(pool, OP_CONVERT, target->type, sum));
}

// A scatter takes its terms one at a time, but lanes could work out their places and their values.
static const Expr *extract_for_lanes(Normaliser *normaliser, const Stage *stage, const Expr *value, const char *role) {
  const Index *last = stage->axes.count ? LAST(stage->axes) : NULL;
  const int cost = facts_of(normaliser, value).cost;
  Indices shape = {0};
  if (!last || normaliser->kernel->forward || value->free.count < stage->axes.count || !value->reads ||
      is_parallel(normaliser->pool, stage, last) ||
      (is_real(type_of(value)) ? cost < COSTLY_COST : cost < CHEAP_COST - 1) || !shape_of(normaliser, value, &shape))
    return value;
  // It may have to wait in memory, so it must be no larger than a tensor that it reads.
  const Exprs nodes = postorder(normaliser->pool->arena, &value, 1);
  FOR_EACH (const Expr *, node, nodes) {
    int axes = 0;
    for (int at = 1; node->head.tensor && at < node->count; at++)
      axes += has_index(shape, bare_index(node->operands[at]));
    if (axes && axes >= shape.count && node->free.count >= shape.count) return extract(normaliser, value, shape, role);
  }
  return value;
}

static void store_statement(Normaliser *normaliser, Stage *stage) {
  Pool *pool = normaliser->pool;
  const Tensor *target = stage->target;
  if (target->role == ROLE_INOUT || target->is_revised || stage->combines) {
    for (int at = 0; at < target->rank; at++)
      stage->subscripts[at] = extract_for_lanes(
          normaliser, stage, read_before_storing(normaliser, stage, stage->subscripts[at], "at"), "at");
    stage->body = extract_for_lanes(normaliser, stage, stage->body, "term");
    stage->guard = expr_inside(pool, target, stage->subscripts);
  }
  const bool scatters = stage->combines && !all_parallel(pool, stage);
  if (scatters && stage->combines == REDUCE_SUM && !can_add_in_place(normaliser, stage)) {
    add_indexed_sum(normaliser, stage);
    return;
  }
  if (!stage->combines && saturate(pool, target, stage->body) == stage->body && merge_with_reduction(normaliser, stage))
    return;
  const Expr *body = read_before_storing(normaliser, stage, stage->body, "next");
  if (stage->combines)
    body = expr_binary(pool, reduction_op(stage->combines), expr_read(pool, target, stage->guard, stage->subscripts),
                       body);
  add_store(normaliser, stage, target, body)->scatters = scatters && !target->is_view ? stage->combines : REDUCE_NONE;
}

static void normalise_statement(Normaliser *normaliser, Stage *stage, int position) {
  Arena *arena = normaliser->pool->arena;
  normaliser->statement = stage;
  normaliser->position = position;
  normaliser->facts = normaliser->extracted = normaliser->continued = (Map){0};
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.continues) map_put(arena, &normaliser->continued, node->operands[0], node);
  normaliser->rewriter = (Rewriter){.pool = normaliser->pool, .rule = normalise_node, .data = normaliser};
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) ((Index *)axis)->extent = rewrite(&normaliser->rewriter, axis->extent);
  rewrite_stage(&normaliser->rewriter, stage);

  if (stage->target->role == ROLE_LET && merge_with_reduction(normaliser, stage)) return;
  if (should_inline(normaliser, stage, position)) {
    PUSH(arena, normaliser->texts, LAST(stage->texts));
    stage->texts = normaliser->texts;
    normaliser->texts = (Strings){0};
    normaliser->inlined[stage->target->id] = stage;
    return;
  }
  const Scan *scan = stage->scan;
  const int axes = stage->axes.count + (scan && has_index(stage->body->free, scan->index));
  stage->body = extract_if_repeated(normaliser, stage->body, axes, scan != NULL);
  store_statement(normaliser, stage);
}

static int end_of_scan(Stages statements, int position) {
  const Scan *scan = outermost(statements.items[position]->scan);
  while (position < statements.count && outermost(statements.items[position]->scan) == scan) position++;
  return position;
}

// Like `u[e, k, j, l]` in a sum over `l` for each `e`, `k`, `j` and `i`, where the last three dimensions are alike.
static bool is_contracted(const Stage *statement, const Expr *read) {
  const Tensor *tensor = read->head.tensor;
  int kept = 0;
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *length = tensor->dimensions[at];
    if (at &&
        (is_constant(length) ? integer_of(length) > LONGEST_SIDE : length != tensor->dimensions[tensor->rank - 1]))
      return false;
    kept += has_index(statement->axes, bare_index(read_subscripts(read)[at]));
  }
  return tensor->rank > 2 && !statement->scan && kept == tensor->rank - 1 && kept < statement->axes.count &&
         bare_index(read_subscripts(read)[0]) == statement->axes.items[0];
}

static void find_last_reads(Normaliser *normaliser) {
  Arena *arena = normaliser->pool->arena;
  const Scan **defined_in = NEW_ARRAY(arena, const Scan *, normaliser->kernel->tensors.count);
  int end = 0;
  FOR_EACH (const Stage *, statement, normaliser->statements) {
    defined_in[statement->target->id] = statement->scan;
    if (statement->target->role != ROLE_LET) PUSH(arena, normaliser->stores, statement_at);
    if (statement->scan && end <= statement_at) end = end_of_scan(normaliser->statements, statement_at);
    const Exprs nodes = stage_nodes(arena, statement);
    FOR_EACH (const Expr *, node, nodes) {
      if (!node->head.tensor) continue;
      normaliser->read_counts[node->head.tensor->id]++;
      const bool every_step = statement->scan && defined_in[node->head.tensor->id] != statement->scan;
      normaliser->last_read[node->head.tensor->id] = every_step ? end : statement_at;
      normaliser->contracted[node->head.tensor->id] |= is_contracted(statement, node);
      const Index *row = node->head.tensor->rank > 1 ? bare_index(read_subscripts(node)[0]) : NULL;
      if (row && !has_index(statement->axes, row)) normaliser->summed_down[node->head.tensor->id] = true;
    }
  }
}

Kernel *normalise(const Kernel *checked) {
  Kernel *kernel = substitute_kernel(checked, NULL, NULL);
  Arena *arena = kernel->pool->arena;
  // A gradient has decided that already, before it got its tests for zero.
  if (!kernel->forward) kernel->divides_exactly = has_steps(kernel);
  Normaliser normaliser = {
      .kernel = kernel, .pool = kernel->pool, .statements = kernel->stages, .named_count = kernel->tensors.count};
  normaliser.read_counts = NEW_ARRAY(arena, int, kernel->tensors.count);
  normaliser.last_read = NEW_ARRAY(arena, int, kernel->tensors.count);
  normaliser.summed_down = NEW_ARRAY(arena, bool, kernel->tensors.count);
  normaliser.contracted = NEW_ARRAY(arena, bool, kernel->tensors.count);
  normaliser.inlined = NEW_ARRAY(arena, const Stage *, kernel->tensors.count);
  find_last_reads(&normaliser);
  for (int first = 0, end; first < normaliser.statements.count; first = end) {
    end = end_of_scan(normaliser.statements, first);
    normaliser.stepwise = (Map){0};
    for (int at = first; at < end; at++)
      map_put(arena, &normaliser.stepwise, normaliser.statements.items[at]->target, kernel);
    for (int at = first; at < end; at++) normalise_statement(&normaliser, normaliser.statements.items[at], at);
    FOR_EACH (Stage *, stage, normaliser.in_scan) PUSH(arena, normaliser.done, stage);
    normaliser.in_scan.count = 0;
  }
  kernel->stages = normaliser.done;
  remove_dead_stages(kernel);
  return kernel;
}
