#include "gen/rewrite/affine.h"

enum { DEEPEST = 12, MOST_STAGES = 32 };

typedef struct {
  const Kernel *kernel;
  const Stage *update;
  Map lets;      // by tensor: those of this step that depend on a carry
  Map dependent; // the tensors that do, and those that the step has stored to
} Finder;

static bool depends(const Finder *finder, const Expr *expr) {
  const Exprs nodes = postorder(finder->kernel->pool->arena, &expr, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && map_get(&finder->dependent, node->head.tensor)) return true;
  return false;
}

static bool is_real_constant(const Expr *expr, double value) {
  return is_constant(expr) && expr->head.number.real == value;
}

// The zeros and ones here stand for parts that are missing, so they vanish whatever they meet.
static const Expr *combine(Pool *pool, Op op, const Expr *a, const Expr *b) {
  if (op == OP_ADD || op == OP_SUBTRACT) {
    if (is_real_constant(b, 0)) return a;
    if (is_real_constant(a, 0)) return op == OP_ADD ? b : expr_unary(pool, OP_NEGATE, b);
  } else if (is_real_constant(a, 0) || (op == OP_MULTIPLY && is_real_constant(a, 1))) {
    return is_real_constant(a, 0) ? a : b;
  }
  return expr_binary(pool, op, a, b);
}

static Affine take_apart(const Finder *finder, const Expr *node, int depth);

static Affine take_apart_read(const Finder *finder, const Expr *read, int depth) {
  Pool *pool = finder->kernel->pool;
  const Stage *update = finder->update, *let = map_get(&finder->lets, read->head.tensor);
  if (!is_true(read_guard(read))) return (Affine){0};
  if (let) return take_apart(finder, value_at(pool, let, read_guard(read), read_subscripts(read)), depth + 1);
  if (read->head.tensor != update->target ||
      !same_subscripts(read_subscripts(read), update->subscripts, update->target->rank))
    return (Affine){0};
  return (Affine){expr_real(pool, finder->kernel->real, 1), expr_real(pool, finder->kernel->real, 0)};
}

static Affine take_apart(const Finder *finder, const Expr *node, int depth) {
  Pool *pool = finder->kernel->pool;
  const Type real = finder->kernel->real;
  const Op op = op_of(node);
  if (!is_real(type_of(node)) || depth > DEEPEST) return (Affine){0};
  if (!depends(finder, node)) return (Affine){expr_real(pool, real, 0), expr_convert(pool, OP_CONVERT, real, node)};
  if (op == OP_READ) return take_apart_read(finder, node, depth);
  if (op == OP_CONVERT || op == OP_ROUNDED) return take_apart(finder, node->operands[0], depth + 1);
  if (op == OP_NEGATE)
    return take_apart(finder, expr_binary(pool, OP_MULTIPLY, node->operands[0], expr_real(pool, type_of(node), -1)),
                      depth);
  if (op != OP_ADD && op != OP_SUBTRACT && op != OP_MULTIPLY && op != OP_DIVIDE) return (Affine){0};
  const int side = op == OP_MULTIPLY && depends(finder, node->operands[1]);
  const Affine a = take_apart(finder, node->operands[side], depth + 1),
               b = take_apart(finder, node->operands[!side], depth + 1);
  const bool adds = op == OP_ADD || op == OP_SUBTRACT;
  if (!a.factor || !b.factor || (!adds && depends(finder, node->operands[!side]))) return (Affine){0};
  return (Affine){combine(pool, op, a.factor, adds ? b.factor : b.term), combine(pool, op, a.term, b.term)};
}

static bool stores_each_once(const Stage *stage) {
  const int kept = stage->axes.count - stage->reduced;
  int axes = 0;
  for (int at = 0; at < stage->target->rank; at++) {
    const Index *index = bare_index(stage->subscripts[at]);
    if (index == stage->scan->index) continue;
    if (axes == kept || index != stage->axes.items[axes++] || !spans(stage->subscripts[at], stage->target, at))
      return false;
  }
  return axes == kept && is_true(stage->guard);
}

static bool can_run_in_parallel(const Kernel *kernel, const Stage *stage) {
  enum { MORE_AXES = 2 };
  bool parallel = !stage->accumulates && stage->axes.count + MORE_AXES <= CKGEN_MAX_RANK &&
                  !has_varying_extents(stage, stage_nodes(kernel->pool->arena, stage));
  FOR_EACH (const Index *, axis, stage->axes)
    parallel &= is_reduced(stage, axis_at) || is_parallel(kernel->pool, stage, axis);
  return parallel && (is_parameter(stage->target) || stores_each_once(stage));
}

bool find_affine_scan(const Kernel *kernel, int place, AffineScan *found) {
  Arena *arena = kernel->pool->arena;
  const Scan *scan = kernel->stages.items[place]->scan;
  if (!scan || scan->outer || scan->has_segments || kernel->strict || kernel->seeded.count ||
      (place && kernel->stages.items[place - 1]->scan == scan))
    return false;
  Stages stages = {kernel->stages.items + place, 0, 0};
  Finder finder = {.kernel = kernel};
  for (; place + stages.count < kernel->stages.count && stages.items[stages.count]->scan == scan; stages.count++) {
    const Stage *stage = stages.items[stages.count];
    if (stages.count == MOST_STAGES || !can_run_in_parallel(kernel, stage)) return false;
    if (stage->target->role != ROLE_CARRY) continue;
    if (map_get(&finder.dependent, stage->target) || stage->reduction || step_dimension(stage) >= 0) return false;
    map_put(arena, &finder.dependent, stage->target, stage);
  }
  *found = (AffineScan){stages, NEW_ARRAY(arena, bool, stages.count), NEW_ARRAY(arena, Affine, stages.count)};
  const bool has_carries = finder.dependent.count > 0;
  FOR_EACH (const Stage *, stage, stages) {
    finder.update = stage;
    if (stage->target->role == ROLE_CARRY && !(found->updates[stage_at] = take_apart(&finder, stage->body, 0)).factor)
      return false;
    found->is_free[stage_at] = stage->target->role == ROLE_LET && !depends(&finder, stage->body);
    if (found->is_free[stage_at]) continue;
    map_put(arena, &finder.dependent, stage->target, stage);
    if (stage->target->role == ROLE_LET && !stage->reduction && step_dimension(stage) < 0)
      map_put(arena, &finder.lets, stage->target, stage);
  }
  return has_carries;
}
