// Sums up each stage for scheduling: what it touches, what it computes, and which of its axes are constrained.
#include "gen/ir/edges.h"
#include "gen/ir/poly.h"
#include "gen/ir/words.h"
#include "gen/schedule/schedule.h"

enum { SLEEF_SLOTS = 40, LONG_CHAIN = 10 };

// An index of a reduction that stayed in its expression stands for all the axes, since nothing is moved out of that.
static AxisSet axes_of(const Stage *stage, const Expr *expr) {
  AxisSet axes = 0;
  FOR_EACH (const Index *, index, expr->free) axes |= axis_bit(stage, index) ? axis_bit(stage, index) : SCAN_AXIS - 1;
  return axes;
}

// Away from its edges, where lowering drops a `%` or a clamp, a subscript is one of its branches.
static int64_t inner_slope(Pool *pool, const Expr *subscript, const Index *axis) {
  const int64_t slope = poly_slope(pool, subscript, axis);
  const Branches branches = slope ? (Branches){0} : list_branches(pool, subscript, axis);
  FOR_EACH (Branch, branch, branches)
    if (poly_slope(pool, branch.subscript, axis) == 1) return 1;
  return slope;
}

// The elements by which the address moves along an axis, if that is a small constant; otherwise 0.
static int64_t step_along(Pool *pool, const Tensor *tensor, const Expr *const *subscripts, const Index *axis) {
  int64_t step = 0, stride = 1;
  for (int at = tensor->rank - 1; at >= 0; at--) {
    if (has_index(subscripts[at]->free, axis)) {
      const int64_t slope = inner_slope(pool, subscripts[at], axis);
      if (step || !stride || slope < 1 || slope > MOST_INTERLEAVED) return 0;
      step = slope * stride;
    }
    const Expr *count = tensor->dimensions[at];
    const bool few = has_plain_layout(tensor) && !tensor->strided && is_constant(count) &&
                     range_within(count->range, 1, MOST_INTERLEAVED);
    stride = few ? stride * integer_of(count) : 0;
  }
  return step <= MOST_INTERLEAVED ? step : 0;
}

static bool has_rows_to_group(const Tensor *tensor) {
  if (tensor->rank < 2 || !has_plain_layout(tensor) || tensor->strided || tensor->dtype == CKGEN_I64) return false;
  const Expr *length = tensor->dimensions[tensor->rank - 1];
  return is_constant(length) && is_shuffled_size(integer_of(length));
}

bool is_read_in_rows(const Tensor *tensor) {
  return tensor->role == ROLE_IN && has_rows_to_group(tensor) &&
         integer_of(tensor->dimensions[tensor->rank - 1]) <= MOST_INTERLEAVED;
}

bool is_table_read(const Tensor *tensor, const Expr *const *subscripts, int lanes) {
  return is_parameter(tensor) && ckgen_dtype(tensor->dtype)->bytes <= 4 &&
         range_within(subscripts[tensor->rank - 1]->range, 0, lanes - 1) &&
         tensor->dimensions[tensor->rank - 1]->range.low >= lanes;
}

static Access describe_access(Pool *pool, const Stage *stage, const Tensor *tensor, const Expr *const *subscripts) {
  Access access = {.tensor = tensor, .subscripts = subscripts, .count = 1};
  for (int at = 0; at < tensor->rank; at++) {
    access.outer_axes = access.axes;
    access.axes |= axes_of(stage, subscripts[at]);
  }
  FOR_EACH (const Index *, axis, stage->axes) {
    if (tensor->packing.outer) break;
    const int64_t step = step_along(pool, tensor, subscripts, axis);
    if (step == 1) access.contiguous |= 1U << axis_at;
    if (step > 1 && tensor->dtype == CKGEN_F32 && tensor->type == TYPE_F32) access.interleaved |= 1U << axis_at;
    if (tensor->rank && !(access.outer_axes >> axis_at & 1) && tensor->dtype != CKGEN_I64 &&
        poly_slope(pool, subscripts[tensor->rank - 1], axis) == -1)
      access.reversed |= 1U << axis_at;
    if (has_rows_to_group(tensor) && !has_index(subscripts[tensor->rank - 1]->free, axis) &&
        inner_slope(pool, subscripts[tensor->rank - 2], axis) == 1)
      access.grouped |= 1U << axis_at;
    const int64_t slope =
        tensor->rank && !(access.outer_axes >> axis_at & 1) ? poly_slope(pool, subscripts[tensor->rank - 1], axis) : 0;
    if (is_shuffled_size(slope) && slope <= MOST_INTERLEAVED && has_plain_layout(tensor) &&
        tensor->dtype != CKGEN_I64 && !access.grouped) {
      access.grouped = 1U << axis_at;
      access.stride = (int)slope;
    }
  }
  if (stage->scan && tensor->role != ROLE_IN) access.axes |= SCAN_AXIS;
  return access;
}

static bool is_division(const Expr *node) {
  if ((op_of(node) != OP_FLOOR_DIVIDE && op_of(node) != OP_MODULO) || type_of(node) != TYPE_I64) return false;
  const Range divisor = node->operands[1]->range;
  return divisor.low != divisor.high || __builtin_popcountll((uint64_t)divisor.low) != 1;
}

// The polynomials of f64 have twice the terms, and the steps around them are the same.
static int function_slots(const Expr *call) {
  const int slots = op_info(op_of(call))->cost;
  return is_sleef(call->head.library) ? SLEEF_SLOTS : type_of(call) == TYPE_F64 ? slots * 3 / 2 : slots;
}

static void add_work(Arena *arena, Pool *pool, Profile *profile, const Expr *node, AxisSet axes) {
  const Op op = op_of(node);
  // Other arithmetic on subscripts costs next to nothing, and a sum takes in one product.
  bool divides = is_division(node) && !is_static(node);
  FOR_EACH (const Index *, index, node->free) divides = divides && !offset_in_period(pool, node, index);
  if (op == OP_READ || (!is_real(type_of(node)) && !node->reads && !divides) || fused_product(node)) return;
  int at = 0;
  while (at < profile->work.count && profile->work.items[at].axes != axes) at++;
  if (at == profile->work.count) PUSH(arena, profile->work, (Work){.axes = axes});
  Work *work = &profile->work.items[at];
  if (divides) {
    work->divisions++;
  } else if (!is_function(op)) {
    work->slots += op_info(op)->cost / (op == OP_RECUR && is_constant(node->operands[0]) ? 2 : 1);
    if (!is_real(type_of(node))) work->integer_slots += op_info(op)->cost;
  } else if (node->head.library == LIBRARY_C) {
    work->library_calls++;
  } else {
    work->functions++;
    work->function_slots += function_slots(node);
  }
}

static void constrain_axes(const Kernel *kernel, Profile *profile) {
  const Stage *stage = profile->stage;
  FOR_EACH (const Index *, axis, stage->axes) {
    const AxisSet bit = 1U << axis_at;
    const bool reduced = is_reduced(stage, axis_at);
    profile->pinned |= axes_of(stage, axis->extent);
    // Lanes can take a recurrence only in their own type.
    if (axis == recurring_axis(stage)) {
      if (type_of(stage->body->operands[1]) == kernel->real) continue;
    } else if (reduced ? may_reorder(kernel, stage) : is_parallel(kernel->pool, stage, axis)) {
      continue;
    }
    profile->ordered |= bit;
    // The copies of a loop run in order, but only the innermost loop's are also adjacent in that order.
    if (!reduced || stage->in_order || axis_at < stage->axes.count - 1) profile->pinned |= bit;
  }
}

// Rows whose extents come from data may have little in common, unless those are cut into blocks.
static AxisSet find_ragged_axes(const Profile *profile, Exprs nodes) {
  const Stage *stage = profile->stage;
  AxisSet rigid = 0;
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR) return 0;
  FOR_EACH (const Index *, axis, stage->axes) {
    if (axis->extent->reads && !axis->divided && !axis->origin.parts[0]) rigid |= axes_of(stage, axis->extent);
    if (axis->whole && !axis->divided) rigid |= 1U << axis_at; // it counts blocks
  }
  const bool is_plain = !profile->ordered && !profile->has_words && stage->reduction < REDUCE_ARGMAX;
  return is_plain ? profile->pinned & ~rigid : 0;
}

// The read of a sum that the stage's terms are proportional to, or NULL. An integer sum counts only if it is so small
// that its parts are exact as reals.
static const Expr *find_factor(Arena *arena, const Kernel *kernel, const Stage *stage, Exprs nodes,
                               const bool *is_sum) {
  enum { EXACT_IN_F32 = 1 << 24 };
  if (!may_reorder(kernel, stage) || stage->reduction != REDUCE_SUM || !is_real(type_of(stage->body))) return NULL;
  Map used = {0}, shared = {0};
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; at < node->count; at++)
      map_put(arena, map_get(&used, node->operands[at]) ? &shared : &used, node->operands[at], node);
  Exprs factors = {0};
  PUSH(arena, factors, stage->body);
  while (factors.count) {
    const Expr *factor = POP(factors);
    const Op op = op_of(factor);
    if (map_get(&shared, factor)) continue;
    if (op == OP_READ && is_sum[factor->head.tensor->id] &&
        (is_real(type_of(factor)) || range_within(factor->range, -EXACT_IN_F32, EXACT_IN_F32)))
      return factor;
    if (op == OP_MULTIPLY && is_real(type_of(factor))) PUSH(arena, factors, factor->operands[1]);
    if ((op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_NEGATE || op == OP_CONVERT) && is_real(type_of(factor)))
      PUSH(arena, factors, factor->operands[0]);
  }
  return NULL;
}

static bool has_long_chain(Arena *arena, Exprs nodes) {
  Map lengths = {0}; // by node
  int *length = NEW_ARRAY(arena, int, nodes.count), longest = 0;
  FOR_EACH (const Expr *, node, nodes) {
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR) return false;
    for (int at = 0; at < node->count && node->reads && !node->calls; at++)
      length[node_at] =
          (int)greater(length[node_at], *(int *)map_get(&lengths, node->operands[at]) + (op_of(node) != OP_READ));
    map_put(arena, &lengths, node, &length[node_at]);
    longest = (int)greater(longest, length[node_at]);
  }
  return longest >= LONG_CHAIN;
}

static bool is_short(const Tensor *tensor) {
  return !is_real(tensor->type) &&
         (ckgen_dtype(tensor->dtype)->bytes <= 2 || range_within(tensor->range, INT16_MIN, UINT16_MAX));
}

static bool has_shorts(const Stage *stage, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes)
    if (is_on_words(op_of(node))) return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->free.count && (is_real(type_of(node)) || (node->head.tensor && !is_short(node->head.tensor))))
      return false;
  return !stage->reduction && stage->body->reads && is_short(stage->target);
}

// It gains only if some stage before it has work for the lanes.
static AxisSet find_serial_axis(const Profile *profile, Exprs nodes) {
  const Stage *stage = profile->stage;
  if (!stage->axes.count || stage->reduction || stage->accumulates) return 0;
  bool is_fed = false;
  FOR_EACH (const Expr *, node, nodes) {
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR) return 0;
    for (int at = 1; node->head.tensor && node->head.tensor->role == ROLE_LET && at < node->count; at++)
      is_fed |= bare_index(node->operands[at]) == LAST(stage->axes);
  }
  return is_fed ? profile->ordered & 1U << (stage->axes.count - 1) : 0;
}

static bool are_parts_of_a_block(const Access *a, const Access *b) {
  if (a->tensor != b->tensor || a->axes != b->axes || !a->word != !b->word ||
      (a->word && (place_in_chunk(a->word) < 0) != (place_in_chunk(b->word) < 0)))
    return false;
  for (int at = 0; at < a->tensor->rank; at++)
    if (a->subscripts[at] != b->subscripts[at] &&
        (inner_index(a->subscripts[at]) || inner_index(b->subscripts[at]) || a->subscripts[at]->reads))
      return false;
  return true;
}

static bool join_access(Profile *profile, const Access *access) {
  FOR_EACH (Access, earlier, profile->accesses) {
    if (earlier.aliased || !are_parts_of_a_block(&earlier, access)) continue;
    profile->accesses.items[earlier_at].count++;
    return true;
  }
  return false;
}

static AxisSet find_word_rows(const Profile *profile) {
  const Stage *stage = profile->stage;
  AxisSet rows = 0;
  FOR_EACH (Access, access, profile->accesses)
    if (access.tensor->in_strips && profile->has_words)
      return axis_bit(stage, bare_index(access.subscripts[access.tensor->side]));
    else if (access.word && access.tensor->role == ROLE_IN)
      rows |= access.axes & ((1U << (stage->axes.count - stage->reduced)) - 1);
  return rows ? 1U << (31 - __builtin_clz(rows)) : 0;
}

static Profile *profile_stage(Arena *arena, const Kernel *kernel, const Stage *stage, const Integers *partners,
                              const bool *is_sum) {
  Profile *profile = NEW(arena, Profile);
  profile->stage = stage;
  constrain_axes(kernel, profile);
  Map stepwise = {0};
  const Exprs nodes = stage_nodes(arena, stage);
  const Expr *factor = find_factor(arena, kernel, stage, nodes, is_sum);
  profile->has_shorts = has_shorts(stage, nodes);
  Map words = {0}; // by read
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_WORD) map_put(arena, &words, node->operands[0], node);
  profile->has_words = words.count;
  profile->long_chain = profile->has_words || has_long_chain(arena, nodes);
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    bool steps = stage->scan && tensor && tensor->role != ROLE_IN;
    for (int at = 0; at < node->count; at++) steps = steps || map_get(&stepwise, node->operands[at]);
    if (steps) map_put(arena, &stepwise, node, node);
    add_work(arena, kernel->pool, profile, node, axes_of(stage, node) | (steps ? SCAN_AXIS : 0));
    if (op_of(node) == OP_REDUCE)
      FOR_EACH (const Index *, index, node->operands[1]->free) profile->pinned |= axis_bit(stage, index);
    if (!tensor || is_by_value(tensor)) continue;
    Access access = describe_access(kernel->pool, stage, tensor, read_subscripts(node));
    access.factor = node == factor;
    access.word = map_get(&words, node);
    if (profile->has_words && join_access(profile, &access)) continue;
    PUSH(arena, profile->accesses, access);
    access.aliased = true;
    FOR_EACH (int, output, partners[tensor->id]) {
      access.tensor = kernel->tensors.items[output];
      PUSH(arena, profile->accesses, access);
    }
  }
  Access store = describe_access(kernel->pool, stage, stage->target, stage->subscripts);
  store.writes = true;
  if (op_of(stage->body) == OP_ROW) store.count = parts_of_row(arena, stage->body).count;
  PUSH(arena, profile->accesses, store);
  profile->ragged = find_ragged_axes(profile, nodes);
  profile->word_rows = find_word_rows(profile);
  profile->serial = find_serial_axis(profile, nodes);
  return profile;
}

Profiles profile_stages(Arena *arena, const Kernel *kernel) {
  Integers *partners = NEW_ARRAY(arena, Integers, kernel->tensors.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place) PUSH(arena, partners[pair.input], pair.output);
  bool *is_sum = NEW_ARRAY(arena, bool, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages)
    is_sum[stage->target->id] = stage->reduction == REDUCE_SUM && stage->target->role == ROLE_LET;
  Profiles profiles = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    Profile *profile = profile_stage(arena, kernel, stage, partners, is_sum);
    profile->place = stage_at;
    PUSH(arena, profiles, profile);
  }
  return profiles;
}
