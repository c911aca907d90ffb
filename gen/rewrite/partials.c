// Cuts an axis along which terms meet into blocks, and joins their partial results in order:
//
//   a reduction    has one for each block
//   an argmax      has each block's greatest term, and then searches only the first block with the greatest of those
//   a scatter      has all its bins for each block
#include "gen/rewrite/parts.h"

typedef struct {
  Kernel *kernel;
  Pool *pool;
  Halves halves;
  SplitKind kind;
  Map twins; // so that the blocks are joined in loops of their own
} Joiner;

// The operation that takes in a scatter's term, its second operand; or NULL if a constant has folded it away.
static const Expr *find_update(const Stage *stage) {
  const Expr *update = stage->body;
  while (update->count == 2 && update->operands[0]->head.tensor != stage->target && is_constant(update->operands[1]))
    update = update->operands[0]; // which saturates
  return op_of(update) == reduction_op(stage->scatters) && update->operands[0]->head.tensor == stage->target ? update
                                                                                                             : NULL;
}

static const Index *scattered_axis(const Kernel *kernel, const Stage *stage) {
  if (stage->target->rank == CKGEN_MAX_RANK || !find_update(stage)) return NULL;
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_parallel(kernel->pool, stage, axis)) return axis;
  return NULL;
}

static bool gives_tasks(SplitKind kind) { return kind == SPLIT_FOR_TASKS || kind == SPLIT_FOR_A_DEVICE; }

const Index *joined_axis(const Kernel *kernel, const Stage *stage, SplitKind kind) {
  if ((!stage->reduction && !stage->scatters) || stage->axes.count == MAX_AXES ||
      (stage->scan && kind != SPLIT_IN_ROWS))
    return NULL;
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  if (has_varying_extents(stage, nodes) || !may_reorder(kernel, stage)) return NULL;
  if (stage->scatters) return gives_tasks(kind) ? scattered_axis(kernel, stage) : NULL;
  const int kept = stage->axes.count - stage->reduced;
  if (kept == CKGEN_MAX_RANK || (stage->reduction == REDUCE_ARGMAX && kind == SPLIT_ALL)) return NULL;
  if (kind == SPLIT_FOR_A_DEVICE) return stage->axes.items[kept];
  // The partial results must take less memory than some operand does.
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor ? node->free.count == stage->axes.count : !kept && kind != SPLIT_ALL)
      return stage->axes.items[kept];
  return NULL;
}

static Stage *add_stage(const Joiner *joiner, Stage *stage, Strings texts) {
  stage->texts = texts;
  PUSH(joiner->pool->arena, joiner->kernel->stages, stage);
  return stage;
}

static Strings describe(const Joiner *joiner, const char *action, const Stage *stage) {
  Strings texts = {0};
  PUSH(joiner->pool->arena, texts, format(joiner->pool->arena, "%s of %s.", action, stage->target->name));
  return texts;
}

// A stage that stores `body` to a new temporary, which is named after the target of `whole`.
static Stage *new_part(const Joiner *joiner, const Stage *whole, const char *role, Type type, Indices shape,
                       const Expr *body) {
  const char *name = format(joiner->pool->arena, "%s_%s", whole->target->name, role);
  const Tensor *tensor = add_temporary(joiner->kernel, name, whole->scatters ? ROLE_CARRY : ROLE_LET, type, shape);
  return new_stage(joiner->pool, tensor, shape, whole->scan, body);
}

// Reductions ----------------------------------------------------------------------------------------------------------

static Indices kept_axes(const Joiner *joiner, const Stage *stage) {
  Indices kept = {0};
  for (int at = 0; stage->axes.items[at] != joiner->halves.block; at++)
    PUSH(joiner->pool->arena, kept, stage->axes.items[at]);
  return kept;
}

static const Expr *reduce_blocks(const Joiner *joiner, const Stage *whole, Reduction reduction) {
  const Indices kept = kept_axes(joiner, whole);
  const int place = joiner->kind == SPLIT_IN_ROWS ? kept.count : 0;
  Indices shape = {0};
  for (int at = 0; at <= kept.count; at++)
    PUSH(joiner->pool->arena, shape, at == place ? joiner->halves.block : kept.items[at - (at > place)]);
  Stage *partial = new_part(joiner, whole, "parts", type_of(whole->body), shape, whole->body);
  for (int at = kept.count + 1; at < whole->axes.count; at++)
    reducing(joiner->pool->arena, partial, reduction, whole->axes.items[at]);
  return result_of(joiner->pool, add_stage(joiner, partial, whole->texts));
}

static void add_join(Joiner *joiner, Stage *join, Strings texts) {
  if (joiner->kind != SPLIT_IN_ROWS) take_twins(joiner->pool, &joiner->twins, join, 0);
  add_stage(joiner, join, texts);
}

static void reduce_in_blocks(Joiner *joiner, Stage *total) {
  total->body = reduce_blocks(joiner, total, total->reduction);
  total->axes = kept_axes(joiner, total);
  total->reduced = 0;
  add_join(joiner, reducing(joiner->pool->arena, total, total->reduction, joiner->halves.block),
           describe(joiner, "Join the blocks", total));
}

static void search_in_blocks(Joiner *joiner, Stage *whole) {
  Pool *pool = joiner->pool;
  const Index *block = joiner->halves.block, *part = joiner->halves.part;
  const Indices kept = kept_axes(joiner, whole);
  const Strings texts = describe(joiner, "Search the best block", whole);
  Stage *best = new_part(joiner, whole, "block", TYPE_I64, kept, reduce_blocks(joiner, whole, REDUCE_MAX));
  ((Tensor *)best->target)->range = (Range){-1, expr_index(pool, block)->range.high};
  add_stage(joiner, reducing(joiner->pool->arena, best, REDUCE_ARGMAX, block), texts);

  // Without terms there is no best block, and the first is empty.
  Map values = {0};
  map_put(pool->arena, &values, block, expr_binary(pool, OP_MAX, result_of(joiner->pool, best), expr_integer(pool, 0)));
  Index *within = new_index(pool, part->name, substitute_indices(pool, &values, part->extent));
  within->bound = part->bound;
  map_put(pool->arena, &values, part, expr_index(pool, within));
  Stage *search = new_part(joiner, whole, "within", TYPE_I64, kept, substitute_indices(pool, &values, whole->body));
  add_stage(joiner, reducing(joiner->pool->arena, search, REDUCE_ARGMAX, within), texts);

  map_put(pool->arena, &values, part, result_of(joiner->pool, search));
  whole->body = substitute_indices(pool, &values, part->whole);
  whole->axes = kept;
  whole->reduction = REDUCE_NONE;
  whole->reduced = 0;
  add_stage(joiner, whole, texts);
}

// Scatters ------------------------------------------------------------------------------------------------------------

// `last` stores the results: it is the scatter itself, or the stage that copies its wide sums back.
static void scatter_in_blocks(Joiner *joiner, Stage *scatter, const Stage *last) {
  Pool *pool = joiner->pool;
  const Tensor *target = last->target;
  const Reduction reduction = scatter->scatters;
  const Expr *update = find_update(scatter);
  const Type type = type_of(update);
  const Indices bins = shape_of_target(pool, last);
  Indices shape = {0};
  for (int at = -1; at < bins.count; at++) PUSH(pool->arena, shape, at < 0 ? joiner->halves.block : bins.items[at]);

  const Head identity = {.op = OP_CONSTANT, .type = type, .number = reduction_identity(reduction, type)};
  const Stage *empty =
      add_stage(joiner, new_part(joiner, scatter, "bins", type, shape, expr_make(pool, identity, NULL, 0)),
                describe(joiner, "Give each block its own bins", last));
  for (int at = target->rank; at >= 0; at--)
    scatter->subscripts[at] = at ? scatter->subscripts[at - 1] : empty->subscripts[0];
  scatter->target = empty->target;
  scatter->body =
      expr_make(pool, update->head, (const Expr *[]){result_of(joiner->pool, scatter), update->operands[1]}, 2);
  scatter->scatters = REDUCE_NONE;
  scatter->is_staged = false;
  add_stage(joiner, scatter, scatter->texts);

  Stage *store = new_stage(pool, target, bins, NULL, NULL);
  Stage *total = new_part(joiner, store, "total", type, bins, result_of(joiner->pool, empty));
  const Strings texts = describe(joiner, "Join the blocks", store);
  const Expr *old = result_of(joiner->pool, store), *terms = result_of(joiner->pool, total);
  store->body = expr_binary(pool, reduction_op(reduction), expr_convert(pool, OP_CONVERT, type, old), terms);
  store->body = expr_convert(pool, OP_CONVERT, target->type, store->body);
  if (!is_real(type))
    store->body =
        expr_clamp(pool, store->body, ckgen_dtype(target->dtype)->lowest, ckgen_dtype(target->dtype)->highest);
  else if (reduction == REDUCE_SUM) // which keeps the sign of an untouched zero
    store->body = expr_select(pool, expr_binary(pool, OP_EQUAL, terms, expr_real(pool, type, 0)), old, store->body);
  add_join(joiner, reducing(joiner->pool->arena, total, reduction, joiner->halves.block), texts);
  add_join(joiner, store, texts);
}

// Kernels -------------------------------------------------------------------------------------------------------------

const Kernel *with_split_axis(const Kernel *old, const Index *axis, const Expr *length, SplitKind kind) {
  Pool *pool = old->pool;
  if (!is_static(axis->extent) || (!gives_tasks(kind) && axis->extent->range.high <= 2 * length->range.high))
    return NULL;
  bool *stays = NEW_ARRAY(pool->arena, bool, old->stages.count),
       *joins = NEW_ARRAY(pool->arena, bool, old->stages.count),
       *goes = NEW_ARRAY(pool->arena, bool, old->stages.count);
  FOR_EACH (const Stage *, stage, old->stages) {
    const bool holds = has_index(stage->axes, axis);
    joins[stage_at] = holds && joined_axis(old, stage, kind) == axis;
    stays[stage_at] = !joins[stage_at] && ((stage->scan && kind != SPLIT_IN_ROWS) || !can_tile(old, stage, axis));
    if (kind == SPLIT_ALL &&
        ((holds && stays[stage_at]) || has_varying_extents(stage, stage_nodes(pool->arena, stage))))
      return NULL;
  }
  // The copies around a scatter go, and so must not keep a temporary whole.
  FOR_EACH (const Stage *, stage, old->stages)
    for (int side = -1; side <= 1 && joins[stage_at] && stage->is_staged; side += 2) {
      // Rows may have been merged in the wide sums and not in a strided target.
      if (old->stages.items[stage_at + side]->target->rank != stage->target->rank) return NULL;
      goes[stage_at + side] = true;
      stays[stage_at + side] = false;
    }

  const Halves halves = halve_axis_by(pool, axis, length);
  const Kernel *halved = with_halved_axis(old, halves, NULL, stays);
  Joiner joiner = {.kernel = begin_form(halved), .pool = pool, .halves = halves, .kind = kind};
  FOR_EACH (Stage *, stage, halved->stages) {
    if (goes[stage_at]) continue;
    if (!joins[stage_at])
      PUSH(pool->arena, joiner.kernel->stages, stage);
    else if (stage->scatters)
      scatter_in_blocks(&joiner, stage, halved->stages.items[stage_at + stage->is_staged]);
    else
      (stage->reduction == REDUCE_ARGMAX ? search_in_blocks : reduce_in_blocks)(&joiner, stage);
  }
  return joiner.kernel;
}

Stage *join_parts(Pool *pool, const Stage *sum, const Tensor *parts, Indices outer) {
  Stage *join = NEW(pool->arena, Stage);
  *join = (Stage){.target = sum->target, .guard = expr_truth(pool, true)};
  Indices shape = {0};
  FOR_EACH (const Index *, axis, outer) PUSH(pool->arena, shape, axis);
  for (int at = 0; at < sum->target->rank; at++) {
    const Index *axis = bare_index(join->subscripts[at] = sum->subscripts[at]);
    PUSH(pool->arena, join->axes, axis);
    if (!has_index(outer, axis)) PUSH(pool->arena, shape, axis);
  }
  FOR_EACH (const Index *, axis, outer)
    if (!has_index(join->axes, axis)) reducing(pool->arena, join, REDUCE_SUM, axis);
  join->body = read_in_full(pool, parts, shape);
  take_twins(pool, &(Map){0}, join, 0);
  PUSH(pool->arena, join->texts, format(pool->arena, "Join the parts of %s.", sum->target->name));
  return join;
}
