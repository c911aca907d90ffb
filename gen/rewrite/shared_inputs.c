// Cuts an axis of a scan into blocks, if only the sums that leave each step keep its loop from going around the scan.
// The gradient of an input that all channels share is such a sum:
//
//   scan t { d_b[t, s] = sum(i: ...) }        for block: scan t { parts[block, t, s] = sum(i in block: ...) }
//                                             d_b[t, s] = sum(block: parts[block, t, s])
//
// Whatever else lacks the axis is worked out by each block for itself, and so are the flags of a gradient.
#include "gen/rewrite/parts.h"

enum { BLOCK = 64 };

typedef struct {
  Kernel *kernel;
  Pool *pool;
  const Index *block;
  Map own; // by tensor: the one that has a value for each block
} Blocker;

// The stages of the site's scan, and those before it that give its carries their first values.
static bool *find_members(const Kernel *kernel, const Stage *site) {
  Arena *arena = kernel->pool->arena;
  bool *is_member = NEW_ARRAY(arena, bool, kernel->stages.count),
       *is_stored = NEW_ARRAY(arena, bool, kernel->tensors.count);
  for (int place = kernel->stages.count - 1; place >= 0; place--) {
    const Stage *stage = kernel->stages.items[place];
    const bool is_inside = outermost(stage->scan) == outermost(site->scan);
    is_member[place] = is_inside || (is_stored[stage->target->id] && !stage->scan);
    is_stored[stage->target->id] |= is_inside;
  }
  return is_member;
}

// Whether it is a step's slice of a tensor that is wanted only after the scan.
static bool leaves_step(const Stage *stage, const Lifetime *lives, int place, int end) {
  const Lifetime life = lives[stage->target->id];
  for (int at = 0; at < stage->target->rank; at++)
    if (!bare_index(stage->subscripts[at])) return false;
  return is_true(stage->guard) && step_dimension(stage) >= 0 && life.first == place && life.last_store == place &&
         (life.second < 0 || life.second >= end);
}

static bool reads_parts(Arena *arena, const Expr *value, const bool *is_part) {
  const Exprs nodes = postorder(arena, &value, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && is_part[node->head.tensor->id]) return true;
  return false;
}

// Whether its values for each block's parts add up to that for the whole sums.
static bool is_linear(Arena *arena, const Expr *value, const bool *is_part, int depth) {
  const Expr *const *operands = value->operands;
  if (value->head.tensor) return is_part[value->head.tensor->id];
  if (is_constant(value)) return value->head.number.real == 0;
  if (!depth--) return false;
  switch (op_of(value)) {
  case OP_NEGATE: return is_linear(arena, operands[0], is_part, depth);
  case OP_SELECT:
  case OP_ADD:
  case OP_SUBTRACT:
    return (value->count == 2 || !reads_parts(arena, operands[0], is_part)) &&
           is_linear(arena, operands[value->count - 2], is_part, depth) &&
           is_linear(arena, operands[value->count - 1], is_part, depth);
  case OP_MULTIPLY: {
    const int side = reads_parts(arena, operands[1], is_part);
    return !reads_parts(arena, operands[!side], is_part) && is_linear(arena, operands[side], is_part, depth);
  }
  default: return false;
  }
}

// Whether each access to what the scan stores along the axis is at the axis itself.
static bool keeps_to_its_block(const Kernel *kernel, const bool *is_member, const Index *axis) {
  Arena *arena = kernel->pool->arena;
  uint32_t *along = NEW_ARRAY(arena, uint32_t, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages)
    for (int at = 0; is_member[stage_at] && at < stage->target->rank; at++)
      along[stage->target->id] |= (uint32_t)has_index(stage->subscripts[at]->free, axis) << at;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    Exprs nodes = is_member[stage_at] ? stage_nodes(arena, stage) : (Exprs){0};
    if (is_member[stage_at]) PUSH(arena, nodes, result_of(kernel->pool, stage));
    FOR_EACH (const Expr *, node, nodes)
      for (int at = 0; node->head.tensor && at < node->head.tensor->rank; at++)
        if (along[node->head.tensor->id] >> at & 1 && bare_index(read_subscripts(node)[at]) != axis) return false;
  }
  return true;
}

// By tensor: whether a stage before `end` that is no member reads or stores it.
static const bool *find_shared(const Kernel *kernel, const bool *is_member, int end) {
  Arena *arena = kernel->pool->arena;
  bool *is_shared = NEW_ARRAY(arena, bool, kernel->tensors.count);
  for (int place = 0; place < end; place++) {
    if (is_member[place]) continue;
    const Exprs nodes = stage_nodes(arena, kernel->stages.items[place]);
    is_shared[kernel->stages.items[place]->target->id] = true;
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) is_shared[node->head.tensor->id] = true;
  }
  return is_shared;
}

// By tensor: whether each block has only a part of its sum. NULL if the axis cannot be cut.
static const bool *find_parts(const Kernel *kernel, const bool *is_member, const Index *axis, int end) {
  enum { DEEPEST = 8 };
  Arena *arena = kernel->pool->arena;
  const Lifetime *lives = find_lifetimes(kernel);
  const bool *is_shared = find_shared(kernel, is_member, end);
  bool *is_part = NEW_ARRAY(arena, bool, kernel->tensors.count), has_carry = false, has_parts = false;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (!is_member[stage_at]) continue;
    const Tensor *target = stage->target;
    const bool sums = sums_over(stage, axis), follows = reads_parts(arena, stage->body, is_part);
    if (has_varying_extents(stage, stage_nodes(arena, stage)) || stage->scatters || stage->is_staged) return NULL;
    if (has_index(stage->axes, axis) && !sums) {
      if (follows || !can_tile(kernel, stage, axis)) return NULL;
      has_carry |= target->role == ROLE_CARRY;
      continue;
    }
    if (target->rank == CKGEN_MAX_RANK || stage->axes.count == MAX_AXES) return NULL;
    const bool is_local = !is_parameter(target) && lives[target->id].last < end && !is_shared[target->id];
    is_part[target->id] = (sums && !target->is_flag) || follows;
    has_parts |= is_part[target->id];
    const bool adds_up = (!stage->reduction || (stage->reduction == REDUCE_SUM && may_reorder(kernel, stage))) &&
                         target->role != ROLE_CARRY && is_real(target->type) &&
                         (sums ? !follows : is_linear(arena, stage->body, is_part, DEEPEST));
    if (is_part[target->id] ? !adds_up || !(is_local || leaves_step(stage, lives, stage_at, end)) : !is_local)
      return NULL;
  }
  return has_carry && has_parts && keeps_to_its_block(kernel, is_member, axis) ? is_part : NULL;
}

static const Expr *read_own(void *data, const Expr *old, const Expr *const *operands) {
  const Blocker *blocker = data;
  const Tensor *own = old->head.tensor ? map_get(&blocker->own, old->head.tensor) : NULL;
  if (!own) return NULL;
  const Expr *subscripts[CKGEN_MAX_RANK] = {expr_index(blocker->pool, blocker->block)};
  for (int at = 1; at < own->rank; at++) subscripts[at] = operands[at];
  return expr_read(blocker->pool, own, operands[0], subscripts);
}

static const Tensor *for_each_block(Blocker *blocker, const Tensor *whole, bool is_part) {
  const char *name = is_part ? format(blocker->pool->arena, "%s_parts", whole->name) : whole->name;
  Tensor *own = add_temporary(blocker->kernel, name, is_part ? ROLE_LET : whole->role, whole->type,
                              (Indices){&blocker->block, 1, 0});
  own->range = whole->range;
  for (int at = 0; at < whole->rank; at++) own->dimensions[own->rank++] = whole->dimensions[at];
  return own;
}

static void store_for_each_block(const Blocker *blocker, Stage *stage, const Tensor *own) {
  Indices axes = {0};
  const int kept = stage->axes.count - stage->reduced - has_index(stage->axes, blocker->block);
  FOR_EACH (const Index *, axis, stage->axes) {
    if (axis_at == lesser(kept, 1)) PUSH(blocker->pool->arena, axes, blocker->block);
    if (axis != blocker->block) PUSH(blocker->pool->arena, axes, axis);
  }
  if (!has_index(axes, blocker->block)) PUSH(blocker->pool->arena, axes, blocker->block);
  stage->axes = axes;
  for (int at = stage->target->rank; at > 0; at--) stage->subscripts[at] = stage->subscripts[at - 1];
  stage->subscripts[0] = expr_index(blocker->pool, blocker->block);
  stage->target = own;
}

static const Kernel *cut_scan(const Kernel *old, const bool *is_member, const bool *has_parts, const Index *axis,
                              int end) {
  Pool *pool = old->pool;
  const Lifetime *lives = find_lifetimes(old);
  bool *stays = NEW_ARRAY(pool->arena, bool, old->stages.count);
  FOR_EACH (const Stage *, stage, old->stages)
    stays[stage_at] =
        is_member[stage_at] ? !has_index(stage->axes, axis) : stage_at >= end || !can_tile(old, stage, axis);
  const Halves halves = halve_axis_by(pool, axis, expr_integer(pool, BLOCK));
  const Kernel *halved = with_halved_axis(old, halves, NULL, stays);
  Blocker blocker = {.kernel = begin_form(halved), .pool = pool, .block = halves.block};
  Stages joins = {0};
  FOR_EACH (const Stage *, original, halved->stages) {
    Stage *stage = NEW(pool->arena, Stage);
    *stage = *original;
    const Stage *whole = old->stages.items[original_at];
    if (is_member[original_at] && (stays[original_at] || sums_over(whole, axis))) {
      const bool is_part = has_parts[whole->target->id] && leaves_step(whole, lives, original_at, end);
      const Tensor *own = map_get(&blocker.own, stage->target);
      if (!own) own = for_each_block(&blocker, stage->target, is_part);
      if (is_part)
        PUSH(pool->arena, joins, join_parts(pool, whole, own, (Indices){&blocker.block, 1, 0}));
      else
        map_put(pool->arena, &blocker.own, stage->target, own);
      store_for_each_block(&blocker, stage, own);
    }
    if (is_member[original_at]) rewrite_stage(&(Rewriter){.pool = pool, .rule = read_own, .data = &blocker}, stage);
    PUSH(pool->arena, blocker.kernel->stages, stage);
    FOR_EACH (Stage *, join, joins)
      if (original_at == end - 1) PUSH(pool->arena, blocker.kernel->stages, join);
  }
  return blocker.kernel;
}

// Whether it is one of a carry's first two axes, which count sequences and channels. Only a gradient has reason to sum
// across the channels where they are the last.
static bool would_give_tasks(const Kernel *kernel, const Stage *site, const Index *axis) {
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const int place =
        stage->scan == site->scan && stage->target->role == ROLE_CARRY ? find_index(stage->axes, axis) : -1;
    if (place >= 0 && place < 2 && (kernel->forward || place + 1 < stage->axes.count)) return true;
  }
  return false;
}

Form with_shared_inputs_in_blocks(const Kernel *old, const Machine *machine, int place) {
  const Stage *site = old->stages.items[place];
  if (!site->scan || site->reduction != REDUCE_SUM || site->target->is_flag) return (Form){0};
  const Index *axis = site->axes.items[site->axes.count - site->reduced];
  if (axis->whole || axis->extent->range.high <= 2 * (int64_t)BLOCK) return (Form){0};
  int end = place;
  while (end < old->stages.count && outermost(old->stages.items[end]->scan) == outermost(site->scan)) end++;
  const bool *is_member = find_members(old, site);
  const bool *has_parts = would_give_tasks(old, site, axis) ? find_parts(old, is_member, axis, end) : NULL;
  if (!has_parts) return (Form){0};
  return (Form){
      cut_scan(old, is_member, has_parts, axis, end),
      machine->most_threads ? NULL : expr_with_integer(old->pool, OP_GREATER_EQUAL, axis->extent, 2 * (int64_t)BLOCK)};
}
