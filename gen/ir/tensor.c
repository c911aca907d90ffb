// Makes and copies the stages and tensors of Tensor IR.
#include "gen/ir/tensor.h"

#include "gen/ir/poly.h"

Tensor *add_temporary(Kernel *kernel, const char *name, Role role, Type type, Indices shape) {
  Arena *arena = kernel->pool->arena;
  EXPECT(arena, shape.count <= CKGEN_MAX_RANK);
  Tensor *tensor = NEW(arena, Tensor);
  *tensor = (Tensor){.name = name, .id = kernel->tensors.count, .role = role, .type = type, .range = ANY_INTEGER};
  tensor->dtype = type == TYPE_F32 ? CKGEN_F32 : type == TYPE_F64 ? CKGEN_F64 : CKGEN_I64;
  FOR_EACH (const Index *, index, shape) tensor->dimensions[tensor->rank++] = bound_of(index);
  PUSH(arena, kernel->tensors, tensor);
  return tensor;
}

Stage *new_stage(Pool *pool, const Tensor *target, Indices shape, const Scan *scan, const Expr *body) {
  Stage *stage = NEW(pool->arena, Stage);
  *stage = (Stage){.target = target, .guard = expr_truth(pool, true), .body = body, .scan = scan};
  FOR_EACH (const Index *, index, shape) {
    stage->subscripts[index_at] = expr_index(pool, index);
    if (!scan || index != scan->index) PUSH(pool->arena, stage->axes, index);
  }
  return stage;
}

int step_dimension(const Stage *stage) {
  for (int at = 0; stage->scan && at < stage->target->rank; at++)
    if (bare_index(stage->subscripts[at]) == stage->scan->index) return at;
  return -1;
}

Indices shape_of_target(Pool *pool, const Stage *stage) {
  static const char *const names[CKGEN_MAX_RANK] = {"i", "j", "k", "l", "m", "n", "o", "p"};
  Indices shape = {0};
  for (int at = 0; at < stage->target->rank; at++) {
    const Index *like = stage->subscripts[at] ? bare_index(stage->subscripts[at]) : NULL;
    PUSH(pool->arena, shape,
         like && stage->scan && like == stage->scan->index
             ? like
             : new_index(pool, like ? like->name : names[at], stage->target->dimensions[at]));
  }
  return shape;
}

Indices with_picks_first(Arena *arena, const Expr *value, Indices shape) {
  const Exprs nodes = postorder(arena, &value, 1);
  FOR_EACH (const Expr *, read, nodes)
    for (int at = 1; read->head.tensor && at + 1 < read->count; at++) {
      const Expr *pick = read->operands[at];
      const int place = pick->reads ? find_index(shape, bare_index(read->operands[at + 1])) : -1;
      for (int own = place; own >= 0 && own + 1 < shape.count && has_index(pick->free, shape.items[own + 1]) &&
                            !has_index(pick->free, shape.items[own]) && is_static(shape.items[own + 1]->extent);
           own++) {
        const Index *rows = shape.items[own];
        shape.items[own] = shape.items[own + 1];
        shape.items[own + 1] = rows;
      }
    }
  return shape;
}

const Expr *read_in_full(Pool *pool, const Tensor *tensor, Indices shape) {
  const Expr *subscripts[CKGEN_MAX_RANK];
  FOR_EACH (const Index *, index, shape) subscripts[index_at] = expr_index(pool, index);
  return expr_read(pool, tensor, expr_truth(pool, true), subscripts);
}

const Expr *scan_begin(Pool *pool, const Scan *scan) {
  if (!scan->outer) return expr_integer(pool, 0);
  return expr_binary(pool, OP_MULTIPLY, expr_index(pool, scan->outer->index), scan->segment_length);
}

const Expr *scan_end(Pool *pool, const Scan *scan) {
  if (!scan->outer) return scan->index->extent;
  const Expr *begin = scan_begin(pool, scan), *left = expr_binary(pool, OP_SUBTRACT, scan->index->extent, begin);
  return expr_binary(pool, OP_ADD, begin, expr_binary(pool, OP_MIN, left, scan->segment_length));
}

Exprs stage_nodes(Arena *arena, const Stage *stage) {
  Exprs roots = {0};
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) PUSH(arena, roots, axis->extent);
  for (int at = 0; at < stage->target->rank; at++) PUSH(arena, roots, stage->subscripts[at]);
  PUSH(arena, roots, stage->guard);
  PUSH(arena, roots, stage->body);
  return postorder(arena, roots.items, roots.count);
}

Exprs stage_reads(Arena *arena, const Stage *stage) {
  const Exprs nodes = stage_nodes(arena, stage);
  Exprs reads = {0};
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor) PUSH(arena, reads, node);
  return reads;
}

bool has_varying_extents(const Stage *stage, Exprs nodes) {
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) return true;
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR) return true;
  return false;
}

bool *find_fixed_tensors(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  bool *is_fixed = NEW_ARRAY(arena, bool, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    if (!has_varying_extents(stage, nodes)) continue;
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) is_fixed[node->head.tensor->id] = true;
  }
  return is_fixed;
}

static void touch(Lifetime *life, int stage) {
  if (life->first < 0) life->first = life->last = stage;
  if (life->last == stage) return;
  if (life->second < 0) life->second = stage;
  life->before_last = life->last;
  life->last = stage;
}

Lifetime *find_lifetimes(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Lifetime *lives = NEW_ARRAY(arena, Lifetime, kernel->tensors.count);
  for (int at = 0; at < kernel->tensors.count; at++) lives[at] = (Lifetime){-1, -1, -1, -1, -1, false};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    Lifetime *own = &lives[stage->target->id];
    touch(own, stage_at);
    own->last_store = stage_at;
    own->is_state |= stage->scan && stage->target->role == ROLE_CARRY;
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) touch(&lives[node->head.tensor->id], stage_at);
  }
  return lives;
}

void rewrite_stage(Rewriter *rewriter, Stage *stage) {
  for (int at = 0; at < stage->target->rank; at++) stage->subscripts[at] = rewrite(rewriter, stage->subscripts[at]);
  stage->guard = rewrite(rewriter, stage->guard);
  stage->body = rewrite(rewriter, stage->body);
}

void renew_index(Rewriter *rewriter, Map *renewed, const Index *axis) {
  Pool *pool = rewriter->pool;
  Index *index = new_index(pool, axis->name, rewrite(rewriter, axis->extent));
  index->bound = axis->bound;
  index->divided = axis->divided;
  index->whole = axis->whole;
  index->stores_apart = axis->stores_apart;
  index->origin = axis->divided || axis->origin.parts[0] ? axis->origin : (Origin){.parts = {axis}, .divisor = 1};
  map_put(pool->arena, renewed, axis, index);
  map_put(pool->arena, &rewriter->done, expr_index(pool, axis), expr_index(pool, index));
  if (!axis->divided) return;
  const Expr *whole = rewrite(rewriter, axis->whole);
  FOR_EACH (const Index *, half, axis->whole->free)
    if (map_get(renewed, half)) ((Index *)map_get(renewed, half))->whole = whole;
}

void rewrite_with_extents(Rewriter *rewriter, Map *renewed, Stage *stage) {
  Indices axes = {0};
  FOR_EACH (const Index *, axis, stage->axes) {
    if (!map_get(renewed, axis) && !is_static(axis->extent) && rewrite(rewriter, axis->extent) != axis->extent)
      renew_index(rewriter, renewed, axis);
    PUSH(rewriter->pool->arena, axes, map_get(renewed, axis) ? map_get(renewed, axis) : axis);
  }
  stage->axes = axes;
  rewrite_stage(rewriter, stage);
}

Stage *reducing(Arena *arena, Stage *stage, Reduction reduction, const Index *axis) {
  PUSH(arena, stage->axes, axis);
  stage->reduction = reduction;
  stage->reduced++;
  return stage;
}

static const Expr *look_up_index(void *values, const Expr *old, const Expr *const *operands) {
  (void)operands;
  return bare_index(old) ? map_get(values, bare_index(old)) : NULL;
}

const Expr *substitute_indices(Pool *pool, const Map *values, const Expr *expr) {
  return rewrite(&(Rewriter){.pool = pool, .rule = look_up_index, .data = (void *)values}, expr);
}

typedef struct {
  Pool *pool;
  const Stage *let;
  const Expr *guard, *const *subscripts;
} Inlining;

static const Expr *inline_node(void *data, const Expr *old, const Expr *const *operands) {
  const Inlining *inlining = data;
  Pool *pool = inlining->pool;
  const int axis = find_index(inlining->let->axes, bare_index(old));
  if (axis >= 0) return inlining->subscripts[axis];
  if (op_of(old) != OP_READ || !old->head.tensor->rank) return NULL;
  return expr_read(pool, old->head.tensor, expr_binary(pool, OP_AND, inlining->guard, operands[0]), operands + 1);
}

const Expr *value_at(Pool *pool, const Stage *let, const Expr *guard, const Expr *const *subscripts) {
  Inlining inlining = {pool, let, guard, subscripts};
  const Expr *value = rewrite(&(Rewriter){.pool = pool, .rule = inline_node, .data = &inlining}, let->body);
  expr_suggest_name(value, let->target->name, false);
  return value;
}

const Index *twin_of(Pool *pool, Map *twins, const Index *axis) {
  Index *twin = map_get(twins, axis);
  if (twin) return twin;
  twin = new_index(pool, axis->name, axis->extent);
  twin->origin = (Origin){.parts = {axis}, .divisor = 1};
  map_put(pool->arena, twins, axis, twin);
  return twin;
}

void take_twins(Pool *pool, Map *twins, Stage *stage, int first) {
  const Indices axes = stage->axes;
  Map values = {0};
  stage->axes = (Indices){0};
  FOR_EACH (const Index *, axis, axes) {
    PUSH(pool->arena, stage->axes, axis_at < first ? axis : twin_of(pool, twins, axis));
    map_put(pool->arena, &values, axis, expr_index(pool, LAST(stage->axes)));
  }
  rewrite_stage(&(Rewriter){.pool = pool, .rule = look_up_index, .data = &values}, stage);
}

const Expr *count_combinations(Pool *pool, Indices axes) {
  const Expr *count = expr_integer(pool, 1);
  FOR_EACH (const Index *, axis, axes)
    count = expr_binary(pool, OP_COUNT_PRODUCT, count, expr_with_integer(pool, OP_MAX, axis->extent, 0));
  return count;
}

const Expr *length_of_group(Pool *pool, const Expr *extent, const Expr *divisor) {
  const Expr *all = expr_with_integer(pool, OP_MAX, extent, 1);
  return expr_select(pool, expr_with_integer(pool, OP_GREATER, divisor, 0),
                     expr_clamp(pool, expr_binary(pool, OP_MIN, divisor, all), 1, INT64_MAX), all);
}

Map unravel_index(Pool *pool, const Expr *whole, Indices axes) {
  Map values = {0};
  const Expr *rest = whole;
  for (int at = axes.count - 1; at >= 0; at--) {
    const Expr *count = expr_binary(pool, OP_MAX, axes.items[at]->extent, expr_integer(pool, 1));
    map_put(pool->arena, &values, axes.items[at], at ? expr_binary(pool, OP_MODULO, rest, count) : rest);
    rest = expr_binary(pool, OP_FLOOR_DIVIDE, rest, count);
  }
  return values;
}

bool is_row_major(const Expr *subscript, const Index *axis) {
  const Expr *row = subscript;
  while (op_of(row) == OP_ADD && op_of(row->operands[0]) == OP_MULTIPLY) {
    const Index *column = bare_index(row->operands[1]);
    if (!column || column->extent != row->operands[0]->operands[1]) return false;
    row = row->operands[0]->operands[0];
    if (has_index(row->free, column)) return false;
  }
  return row != subscript && bare_index(row) && has_index(subscript->free, axis);
}

bool is_parallel(Pool *pool, const Stage *stage, const Index *axis) {
  if (axis->counts_shares || axis->stores_apart) return true;
  if (axis == recurring_axis(stage)) return false;
  for (int at = 0; at < stage->target->rank; at++) {
    const Expr *subscript = stage->subscripts[at];
    const int64_t slope = poly_slope(pool, subscript, axis);
    // A steep slope could wrap around to an element that it has met before.
    bool alone = slope != 0 && slope >= -64 && slope <= 64;
    FOR_EACH (const Index *, other, stage->axes) alone &= other == axis || !has_index(subscript->free, other);
    if (alone || subscript == axis->whole || subscript == axis->mirrored || is_row_major(subscript, axis)) return true;
  }
  return false;
}

bool spans(const Expr *subscript, const Tensor *tensor, int dimension) {
  return bare_index(subscript) && bare_index(subscript)->extent == tensor->dimensions[dimension];
}

Kernel *begin_form(const Kernel *old) {
  Kernel *kernel = NEW(old->pool->arena, Kernel);
  *kernel = *old;
  kernel->stages = (Stages){0};
  kernel->tensors = (Tensors){0};
  FOR_EACH (const Tensor *, tensor, old->tensors) PUSH(old->pool->arena, kernel->tensors, tensor);
  return kernel;
}

Kernel *begin_form_at(const Kernel *old, int place) {
  Kernel *kernel = begin_form(old);
  for (int at = 0; at < place; at++) PUSH(old->pool->arena, kernel->stages, old->stages.items[at]);
  return kernel;
}

Kernel *end_form_with(Kernel *kernel, const Kernel *old, int place, Stage *stage) {
  for (int at = place; at < old->stages.count; at++)
    PUSH(old->pool->arena, kernel->stages, at == place ? stage : old->stages.items[at]);
  return kernel;
}

Kernel *with_stage(const Kernel *old, int place, Stage *stage) {
  return end_form_with(begin_form_at(old, place), old, place, stage);
}

void remove_dead_stages(Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Stages *writers = NEW_ARRAY(arena, Stages, kernel->tensors.count);
  bool *live = NEW_ARRAY(arena, bool, kernel->tensors.count);
  Integers pending = {0};
  FOR_EACH (Stage *, stage, kernel->stages) {
    PUSH(arena, writers[stage->target->id], stage);
    if (is_output(stage->target)) PUSH(arena, pending, stage->target->id);
  }
  while (pending.count) {
    const int id = POP(pending);
    if (live[id]) continue;
    live[id] = true;
    FOR_EACH (const Stage *, writer, writers[id]) {
      const Exprs nodes = stage_nodes(arena, writer);
      FOR_EACH (const Expr *, node, nodes)
        if (node->head.tensor) PUSH(arena, pending, node->head.tensor->id);
    }
  }
  Stages kept = {0};
  FOR_EACH (Stage *, stage, kernel->stages)
    if (live[stage->target->id]) PUSH(arena, kept, stage);
  kernel->stages = kept;
}

const Expr *tensor_bytes(Pool *pool, const Tensor *tensor, int first_dimension) {
  const Expr *bytes = expr_integer(pool, ckgen_dtype(tensor->dtype)->bytes);
  // Constants go first, where they fold.
  for (int constants = 1; constants >= 0; constants--)
    for (int at = first_dimension; at < tensor->rank; at++)
      if (is_constant(tensor->dimensions[at]) == constants)
        bytes = expr_binary(pool, OP_COUNT_PRODUCT, bytes, tensor->dimensions[at]);
  expr_suggest_name(bytes, format(pool->arena, "%s_bytes", tensor->name), true);
  return bytes;
}

const Expr *has_at_least(Pool *pool, const Tensor *tensor, int64_t bytes) {
  return expr_binary(pool, OP_GREATER_EQUAL, tensor_bytes(pool, tensor, 0), expr_integer(pool, bytes));
}

bool are_alike(Pool *pool, const Tensor *a, const Tensor *b) {
  bool alike = !a->packed && !b->packed && a->dtype == b->dtype && a->rank == b->rank && a->strided == b->strided;
  for (int at = 0; alike && at < a->rank; at++) alike = poly_equal(pool, a->dimensions[at], b->dimensions[at]);
  return alike;
}

typedef struct {
  Kernel *kernel;
  const Map *joined;
  const int64_t *values;
  Rewriter rewriter;
  Map indices, scans;
} Substitution;

static const Expr *substitute_node(void *data, const Expr *old, const Expr *const *operands);

static const Index *substitute_index(Substitution *substitution, const Index *old) {
  Pool *pool = substitution->kernel->pool;
  const Index *leader = substitution->joined ? map_get(substitution->joined, old) : NULL;
  if (leader) old = leader;
  Index *index = map_get(&substitution->indices, old);
  if (!index) {
    // This may run in the middle of a rewrite, which cannot be entered again. A varying extent is done by now.
    Rewriter inner = {.pool = pool, .rule = substitute_node, .data = substitution};
    index = new_index(pool, old->name,
                      is_static(old->extent) ? rewrite(&inner, old->extent)
                                             : map_get(&substitution->rewriter.done, old->extent));
    if (old->bound) index->bound = rewrite(&inner, old->bound);
    map_put(pool->arena, &substitution->indices, old, index);
  }
  return index;
}

static const Expr *substitute_node(void *data, const Expr *old, const Expr *const *operands) {
  Substitution *substitution = data;
  Pool *pool = substitution->kernel->pool;
  Head head = old->head;
  if (head.op == OP_SIZE && substitution->values && substitution->values[head.number.integer] >= 0)
    return expr_integer(pool, substitution->values[head.number.integer]);
  if (head.index) head.index = substitute_index(substitution, head.index);
  if (head.tensor) head.tensor = substitution->kernel->tensors.items[head.tensor->id];
  return expr_make(pool, head, operands, old->count);
}

static const Scan *substitute_scan(Substitution *substitution, const Scan *old) {
  Arena *arena = substitution->kernel->pool->arena;
  Scan *scan = map_get(&substitution->scans, old);
  if (!scan) {
    scan = NEW(arena, Scan);
    *scan = *old;
    if (old->outer) {
      scan->outer = substitute_scan(substitution, old->outer);
      scan->segment_length = rewrite(&substitution->rewriter, old->segment_length);
    }
    scan->index = substitute_index(substitution, old->index);
    map_put(arena, &substitution->scans, old, scan);
  }
  return scan;
}

static Range range_of_result(const Stage *stage) {
  if (op_of(stage->body) == OP_ROW) return stage->target->range;
  if (stage->reduction != REDUCE_SUM) return stage->reduction ? ANY_INTEGER : stage->body->range;
  Range range = stage->body->range;
  FOR_EACH (const Index *, axis, stage->axes) {
    bool wraps;
    if (is_reduced(stage, axis_at))
      range = range_of_op(OP_MULTIPLY, (Range[]){range, {0, greater(axis->extent->range.high, 0)}}, &wraps);
  }
  return range;
}

static Stage *substitute_stage(Substitution *substitution, const Stage *old) {
  Arena *arena = substitution->kernel->pool->arena;
  Tensor *target = (Tensor *)substitution->kernel->tensors.items[old->target->id];
  Stage *stage = NEW(arena, Stage);
  *stage = *old;
  stage->target = target;
  stage->axes = (Indices){0};
  if (old->scan) stage->scan = substitute_scan(substitution, old->scan);
  FOR_EACH (const Index *, axis, old->axes) {
    rewrite(&substitution->rewriter, axis->extent);
    PUSH(arena, stage->axes, substitute_index(substitution, axis));
  }
  rewrite_stage(&substitution->rewriter, stage);
  // A `let` has one writer, which comes before its readers, so they can count on its range.
  if (target->role == ROLE_LET) target->range = range_of_result(stage);
  return stage;
}

static Kernel *copy_kernel(const Kernel *old, const Map *joined, const int64_t *values, const bool *starts_anew) {
  Arena *arena = old->pool->arena;
  Kernel *kernel = NEW(arena, Kernel);
  *kernel = *old;
  kernel->tensors = (Tensors){0};
  kernel->stages = (Stages){0};
  Substitution substitution = {.kernel = kernel, .joined = joined, .values = values};
  substitution.rewriter = (Rewriter){.pool = old->pool, .rule = substitute_node, .data = &substitution};
  FOR_EACH (const Tensor *, original, old->tensors) {
    Tensor *tensor = NEW(arena, Tensor);
    *tensor = *original;
    for (int at = 0; at < tensor->rank; at++)
      tensor->dimensions[at] = rewrite(&substitution.rewriter, original->dimensions[at]);
    PUSH(arena, kernel->tensors, tensor);
  }
  FOR_EACH (const Stage *, stage, old->stages) {
    if (starts_anew && starts_anew[stage_at]) substitution.indices = substitution.rewriter.done = (Map){0};
    PUSH(arena, kernel->stages, substitute_stage(&substitution, stage));
  }
  return kernel;
}

Kernel *substitute_kernel(const Kernel *old, const Map *joined, const int64_t *values) {
  Kernel *kernel = copy_kernel(old, joined, values, NULL);
  remove_dead_stages(kernel);
  return kernel;
}

Kernel *with_indices_apart(const Kernel *old, const bool *starts_anew) {
  return copy_kernel(old, NULL, NULL, starts_anew);
}

bool has_steps(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      const bool leaves_reals = node->count && !is_real(type_of(node)) && is_real(type_of(node->operands[0]));
      if (node->reads && (leaves_reals || op_of(node) == OP_FLOOR || op_of(node) == OP_ROUND)) return true;
    }
  }
  return false;
}

bool may_reorder(const Kernel *kernel, const Stage *stage) {
  return !is_real(type_of(stage->body)) || !(kernel->strict || stage->in_order);
}

const Scan *find_open_scan(const Kernel *kernel) {
  const Scan *open = NULL, *brief = NULL;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (!stage->scan) continue;
    if (stage->scan->outer) return NULL;
    const Expr *extent = stage->scan->index->extent;
    if (!open && !is_constant(extent)) open = stage->scan;
    if (!brief && range_within(extent->range, 1, LONGEST_SHORT_SCAN)) brief = stage->scan;
  }
  return open ? open : brief;
}

const Expr *redirect_read(void *redirection, const Expr *old, const Expr *const *operands) {
  const Redirection *own = redirection;
  const Tensor *tensor = old->head.tensor ? map_get(&own->tensors, old->head.tensor) : NULL;
  return tensor ? expr_read(own->pool, tensor, operands[0], operands + 1) : NULL;
}
