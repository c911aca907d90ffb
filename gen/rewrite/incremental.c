// Keeps up the reductions of a carry that changes in one element a step, as when the greatest are taken one by one.
// Each block's result is carried too, and a step reduces again only the block that it has changed.
#include "gen/rewrite/parts.h"

enum { BLOCK = 256, FEWEST_BLOCKS = 4 };

// An update of the form `c[i] = i == place ? value : c[i]`, along its last axis.
typedef struct {
  const Expr *place, *value;
} Change;

static bool find_change(Pool *pool, const Stage *stage, Change *change) {
  const Expr *body = stage->body, *test = op_of(body) == OP_SELECT ? body->operands[0] : NULL;
  if (!stage->scan || stage->scan->outer || stage->target->role != ROLE_CARRY || stage->reduction || !test ||
      !is_true(stage->guard) || !stage->axes.count || stage->axes.count != stage->target->rank ||
      (op_of(test) != OP_EQUAL && op_of(test) != OP_NOT_EQUAL))
    return false;
  const Expr *own = expr_index(pool, LAST(stage->axes));
  const int side = test->operands[1] == own, kept = op_of(test) == OP_EQUAL ? 2 : 1;
  *change = (Change){test->operands[!side], body->operands[3 - kept]};
  const Exprs nodes = stage_nodes(pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor == stage->target && node != result_of(pool, stage)) return false;
  return test->operands[side] == own && own == stage->subscripts[stage->target->rank - 1] &&
         body->operands[kept] == result_of(pool, stage) && !has_index(change->place->free, LAST(stage->axes)) &&
         !has_varying_extents(stage, nodes);
}

static Stage *store_in_place(Pool *pool, const Stage *update, Change change) {
  const Index *axis = LAST(update->axes);
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *update;
  stage->axes.count--;
  stage->axes.capacity = 0;
  stage->guard = expr_binary(pool, OP_AND, expr_with_integer(pool, OP_GREATER_EQUAL, change.place, 0),
                             expr_binary(pool, OP_LESS, change.place, axis->extent));
  stage->subscripts[stage->target->rank - 1] = change.place;
  Stage let = *update;
  let.body = change.value;
  stage->body = value_at(pool, &let, stage->guard, stage->subscripts);
  return stage;
}

// Whether the stage reduces a block of the carry's own rows, and nothing else that the scan changes.
static bool reduces_blocks(const Kernel *kernel, const Stage *stage, const Stage *store) {
  const int rows = store->axes.count;
  if (stage->scan != store->scan || stage->reduced != 1 || stage->axes.count != rows + 2 ||
      stage->target->role != ROLE_LET || stage->target->rank != rows + 1 || !LAST(stage->axes)->divided ||
      !is_integer_constant(LAST(stage->axes)->bound, BLOCK) || has_index(stage->body->free, stage->scan->index))
    return false;
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  bool reads = false;
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (tensor != store->target) {
      if (tensor && tensor->role != ROLE_IN) return false;
      continue;
    }
    if (!same_subscripts(read_subscripts(node), store->subscripts, rows) ||
        !same_subscripts(stage->subscripts, store->subscripts, rows) ||
        read_subscripts(node)[rows] != LAST(stage->axes)->whole)
      return false;
    reads = true;
  }
  return reads;
}

static Stage *refresh_block(Pool *pool, const Stage *parts, const Stage *store) {
  const int rows = store->axes.count;
  const Expr *place = expr_binary(pool, OP_MAX, store->subscripts[rows], expr_integer(pool, 0));
  place = expr_binary(pool, OP_MIN, place, LAST(parts->axes)->divided->extent);
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *parts;
  stage->scan = store->scan;
  stage->axes = (Indices){0};
  FOR_EACH (const Index *, axis, parts->axes)
    if (axis_at != rows) PUSH(pool->arena, stage->axes, axis);
  Rewriter changed = {.pool = pool};
  map_put(pool->arena, &changed.done, parts->subscripts[rows], expr_with_integer(pool, OP_FLOOR_DIVIDE, place, BLOCK));
  rewrite_with_extents(&changed, &(Map){0}, stage);
  stage->guard = store->guard;
  stage->texts = (Strings){0};
  PUSH(pool->arena, stage->texts, "Reduce the block that has changed.");
  return stage;
}

// Moves the stages that reduce blocks to before the scan, and refreshes their results after the store.
static const Kernel *with_carried_parts(const Kernel *old, const Tensor *carry) {
  Pool *pool = old->pool;
  Kernel *kernel = begin_form(old);
  const Stage *store = old->stages.items[find_lifetimes(old)[carry->id].last_store];
  Redirection carried = {.pool = pool};
  Stages parts = {0};
  FOR_EACH (const Stage *, original, old->stages) {
    if (!reduces_blocks(old, original, store)) continue;
    Tensor *tensor = NEW(pool->arena, Tensor);
    Stage *stage = NEW(pool->arena, Stage);
    *tensor = *original->target;
    *stage = *original;
    tensor->role = ROLE_CARRY;
    stage->target = kernel->tensors.items[tensor->id] = tensor;
    stage->scan = NULL;
    map_put(pool->arena, &carried.tensors, original->target, tensor);
    PUSH(pool->arena, parts, stage);
  }
  Rewriter rewriter = {.pool = pool, .rule = redirect_read, .data = &carried};
  Map renewed = {0};
  FOR_EACH (const Stage *, original, old->stages) {
    FOR_EACH (Stage *, stage, parts)
      if (original->scan == store->scan && old->stages.items[original_at - 1]->scan != store->scan)
        PUSH(pool->arena, kernel->stages, stage);
    if (map_get(&carried.tensors, original->target)) continue;
    Stage *stage = NEW(pool->arena, Stage);
    *stage = *original;
    rewrite_with_extents(&rewriter, &renewed, stage);
    PUSH(pool->arena, kernel->stages, stage);
    FOR_EACH (const Stage *, each, parts)
      if (original == store) PUSH(pool->arena, kernel->stages, refresh_block(pool, each, store));
  }
  return parts.count ? kernel : NULL;
}

static bool is_only_update(const Kernel *kernel, int place) {
  const Stage *update = kernel->stages.items[place];
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (stage->target == update->target && stage != update && (stage->scan || stage_at > place)) return false;
  return !kernel->seeded.count;
}

Form with_incremental_reductions(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *update = old->stages.items[place];
  Change change;
  if (machine->workers || old->stages.count > MOST_COPIED_STAGES || !find_change(pool, update, &change) ||
      !is_only_update(old, place))
    return (Form){0};
  const Index *axis = LAST(update->axes);
  const Kernel *stored = with_stage(old, place, store_in_place(pool, update, change));
  const Kernel *split = with_split_axis(stored, axis, expr_integer(pool, BLOCK), SPLIT_IN_ROWS);
  return (Form){split ? with_carried_parts(split, update->target) : NULL,
                expr_with_integer(pool, OP_GREATER_EQUAL, axis->extent, (int64_t)FEWEST_BLOCKS * BLOCK)};
}
