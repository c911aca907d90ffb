// The one way to cut an axis: into an index that counts blocks, and one that runs through a block. Every stage that can
// is cut alike, so that stages which shared its loop still can.
#include "gen/rewrite/parts.h"

typedef struct {
  Kernel *kernel;
  const Index *axis;
  const Index *block, *part;
  const Expr *quotient;
  Map renewed;
  const bool *stays; // by stage: it keeps the axis whole
  int *cuts;         // by tensor: the dimension that becomes two, or -1
} Splitter;

static void note_subscripts(const Splitter *splitter, int place, const Tensor *tensor, const Expr *const *subscripts) {
  int *cut = &splitter->cuts[tensor->id];
  if (*cut >= 0 && (bare_index(subscripts[*cut]) != splitter->axis || splitter->stays[place])) *cut = -1;
}

const Tensor *halve_dimension(Arena *arena, const Tensor *tensor, int dimension, Halves halves) {
  Tensor *wider = NEW(arena, Tensor);
  *wider = *tensor;
  for (int at = wider->rank++; at > dimension; at--) wider->dimensions[at] = tensor->dimensions[at - 1];
  wider->dimensions[dimension] = halves.block->extent;
  wider->dimensions[dimension + 1] = halves.part->bound;
  return wider;
}

// A temporary that is only ever subscripted by the axis gets a dimension for each half, and so can still be a tile.
static void cut_temporaries(Splitter *splitter, const Kernel *old) {
  Arena *arena = old->pool->arena;
  splitter->cuts = NEW_ARRAY(arena, int, old->tensors.count);
  for (int id = 0; id < old->tensors.count; id++) splitter->cuts[id] = -1;
  FOR_EACH (const Stage *, stage, old->stages)
    for (int at = 0; at < stage->target->rank && stage->target->rank < CKGEN_MAX_RANK; at++)
      if (stage->target->role == ROLE_LET && bare_index(stage->subscripts[at]) == splitter->axis)
        splitter->cuts[stage->target->id] = at;
  FOR_EACH (const Stage *, stage, old->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) note_subscripts(splitter, stage_at, node->head.tensor, read_subscripts(node));
    note_subscripts(splitter, stage_at, stage->target, stage->subscripts);
  }
  FOR_EACH (const Tensor *, tensor, old->tensors) {
    const int cut = splitter->cuts[tensor_at];
    if (cut >= 0)
      splitter->kernel->tensors.items[tensor_at] =
          halve_dimension(arena, tensor, cut, (Halves){splitter->block, splitter->part, NULL});
  }
}

// Widens the subscripts in place, and gives the tensor that they are then for.
static const Tensor *cut_access(const Splitter *splitter, const Tensor *tensor, const Expr **subscripts) {
  const int cut = splitter->cuts[tensor->id];
  if (cut < 0) return tensor;
  for (int at = tensor->rank; at > cut; at--) subscripts[at] = subscripts[at - 1];
  subscripts[cut] = expr_index(splitter->kernel->pool, splitter->block);
  subscripts[cut + 1] = expr_index(splitter->kernel->pool, splitter->part);
  return splitter->kernel->tensors.items[tensor->id];
}

static const Expr *split_node(void *data, const Expr *old, const Expr *const *operands) {
  const Splitter *splitter = data;
  const Expr *subscripts[CKGEN_MAX_RANK];
  if (old == splitter->quotient) return expr_index(splitter->kernel->pool, splitter->block);
  if (!old->head.tensor) return bare_index(old) == splitter->axis ? splitter->part->whole : NULL;
  for (int at = 1; at < old->count; at++) subscripts[at - 1] = operands[at];
  const Tensor *tensor = cut_access(splitter, old->head.tensor, subscripts);
  return expr_read(splitter->kernel->pool, tensor, operands[0], subscripts);
}

Halves halve_axis(Pool *pool, const Index *axis, const Expr *length, const Expr *bound) {
  const Expr *one = expr_integer(pool, 1), *count = expr_binary(pool, OP_MAX, axis->extent, expr_integer(pool, 0));
  const Expr *last = expr_binary(pool, OP_SUBTRACT, count, one);
  const bool shifts = is_constant(length) && !(integer_of(length) & (integer_of(length) - 1));
  const Expr *last_block = shifts ? expr_binary(pool, OP_SHIFT_RIGHT, last,
                                                expr_integer(pool, __builtin_ctzll((uint64_t)integer_of(length))))
                                  : expr_binary(pool, OP_FLOOR_DIVIDE, last, length);
  Index *block =
      new_index(pool, format(pool->arena, "%s_block", axis->name), expr_binary(pool, OP_ADD, last_block, one));
  const Expr *start = expr_binary(pool, OP_MULTIPLY, expr_index(pool, block), length);
  Index *part =
      new_index(pool, axis->name, expr_binary(pool, OP_MIN, length, expr_binary(pool, OP_SUBTRACT, count, start)));
  block->origin = (Origin){.parts = {axis}, .divisor = (int)lesser(length->range.high, INT32_MAX)};
  part->bound = bound;
  part->divided = axis;
  block->stores_apart = part->stores_apart = axis->stores_apart;
  block->whole = part->whole = expr_binary(pool, OP_ADD, start, expr_index(pool, part));
  return (Halves){block, part, NULL};
}

Halves halve_axis_by(Pool *pool, const Index *axis, const Expr *length) {
  const Halves halves = halve_axis(pool, axis, length, length);
  ((Index *)halves.block)->origin.length = ((Index *)halves.part)->origin.length = length;
  return halves;
}

static Stage *split_stage(Splitter *splitter, Rewriter *rewriter, const Stage *original) {
  Stage *stage = NEW(splitter->kernel->pool->arena, Stage);
  *stage = *original;
  rewrite_with_extents(rewriter, &splitter->renewed, stage);
  stage->target = cut_access(splitter, stage->target, stage->subscripts);
  return stage;
}

const Expr *fair_length(const Kernel *kernel, const Index *axis, int64_t most, int64_t grain) {
  Pool *pool = kernel->pool;
  const Expr *one = expr_integer(pool, 1), *shares = expr_binary(pool, OP_MAX, expr_shares(kernel), one);
  const Expr *last = expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_MAX, axis->extent, one), one);
  const Expr *each = expr_binary(pool, OP_FLOOR_DIVIDE, last, shares);
  const Expr *grains =
      expr_clamp(pool, expr_binary(pool, OP_FLOOR_DIVIDE, each, expr_integer(pool, grain)), 0, most / grain - 1);
  const Expr *length =
      expr_binary(pool, OP_MULTIPLY, expr_binary(pool, OP_ADD, grains, one), expr_integer(pool, grain));
  expr_suggest_name(length, format(pool->arena, "%s_block_length", axis->name), false);
  return length;
}

const Expr *multiply_bounds(Pool *pool, Indices axes, Indices left_out) {
  const Expr *count = expr_integer(pool, 1);
  FOR_EACH (const Index *, axis, axes) {
    const Expr *bound = has_index(left_out, axis) ? NULL : bound_of(axis);
    if (bound) count = expr_binary(pool, OP_COUNT_PRODUCT, count, bound);
  }
  return count;
}

bool is_block_count(const Index *axis) {
  while (axis && axis->origin.divisor <= 1 && !axis->origin.length) axis = axis->origin.parts[0];
  return axis;
}

Indices halve_axes(Arena *arena, Indices old, Halves halves, const Index *leader) {
  const Index *axis = halves.part->divided;
  Indices axes = {0};
  FOR_EACH (const Index *, each, old) {
    if ((each == axis || each == leader) && has_index(old, axis) && !has_index(axes, halves.block))
      PUSH(arena, axes, halves.block);
    PUSH(arena, axes, each == axis ? halves.part : each);
  }
  return axes;
}

bool can_tile(const Kernel *kernel, const Stage *stage, const Index *axis) {
  const int place = find_index(stage->axes, axis);
  if (place < 0 || is_reduced(stage, place) || stage->axes.count == MAX_AXES || stage->accumulates ||
      !is_static(axis->extent) || !is_parallel(kernel->pool, stage, axis))
    return false;
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE) return false;
  return true;
}

Kernel *with_halved_axis(const Kernel *old, Halves halves, const Index *leader, const bool *stays) {
  Splitter splitter = {.kernel = begin_form(old),
                       .axis = halves.part->divided,
                       .block = halves.block,
                       .part = halves.part,
                       .quotient = halves.quotient,
                       .stays = stays};
  cut_temporaries(&splitter, old);
  Rewriter rewriter = {.pool = old->pool, .rule = split_node, .data = &splitter};
  FOR_EACH (Stage *, original, old->stages) {
    Stage *stage = stays[original_at] ? original : split_stage(&splitter, &rewriter, original);
    if (stage != original) stage->axes = halve_axes(old->pool->arena, stage->axes, halves, leader);
    PUSH(old->pool->arena, splitter.kernel->stages, stage);
  }
  return splitter.kernel;
}

Kernel *with_tiled_axis(const Kernel *old, const Index *axis, Halves halves, const Index *leader, const Scan *scan) {
  bool *stays = NEW_ARRAY(old->pool->arena, bool, old->stages.count);
  FOR_EACH (const Stage *, stage, old->stages) stays[stage_at] = stage->scan != scan || !can_tile(old, stage, axis);
  return with_halved_axis(old, halves, leader, stays);
}
