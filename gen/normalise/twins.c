// Finds sums that give some of the same values and yet cannot be computed once, and has each take its terms in index
// order, which gives the same bits under any schedule:
//
//   let square[i] = sum(d: x[i, d] * x[i, d])
//   y[i, j] = square[i] + square[j] - 2 * sum(d: x[i, d] * x[j, d])        exactly 0 where i == j
//
// One sum is an instance of another if it is that with something in place of indices that span a dimension.
#include "gen/normalise/normalise.h"

enum { MOST_STEPS = 1024, MOST_RIVALS = 64, MOST_NODES = 128 };

typedef struct {
  Stage *stage;
  const Expr *node; // NULL if it is the stage's own
  const Expr *term;
  Indices binders;
} Sum;

typedef VECTOR(Sum *) Sums;

typedef struct {
  const Index *index;
  const Expr *value;
} Binding;

typedef struct {
  Arena *arena;
  Pool *pool;
  const Stage **lets; // by tensor, if it is a short expression without a reduction
  int64_t *sketches;  // by tensor
} Definitions;

typedef struct {
  Arena *arena;
  const Definitions *definitions;
  const Sum *general, *instance;
  VECTOR(Binding) bindings;
  int steps;
} Match;

// Without its `??`, which does not change a value that the other sum has too.
static const Expr *unguarded(const Expr *expr) {
  const bool is_fallback = op_of(expr) == OP_SELECT && op_of(expr->operands[1]) == OP_READ &&
                           read_guard(expr->operands[1]) == expr->operands[0];
  return is_fallback ? expr->operands[1] : expr;
}

static bool bind_index(Match *match, const Index *index, const Expr *value) {
  FOR_EACH (Binding, binding, match->bindings)
    if (binding.index == index) return binding.value == value;
  FOR_EACH (const Index *, binder, match->instance->binders)
    if (has_index(value->free, binder)) return false;
  PUSH(match->arena, match->bindings, (Binding){index, value});
  return true;
}

static bool matches(Match *match, const Expr *general, const Expr *instance);

static bool reads_match(Match *match, const Expr *general, const Expr *instance) {
  const Tensor *tensor = general->head.tensor;
  const Definitions *definitions = match->definitions;
  const Stage *own = definitions->lets[tensor->id], *rival = definitions->lets[instance->head.tensor->id];
  // Each sum may have had the same factor taken out of it.
  if (own && rival && own != rival)
    return matches(match, value_at(definitions->pool, own, read_guard(general), read_subscripts(general)),
                   value_at(definitions->pool, rival, read_guard(instance), read_subscripts(instance)));
  bool all = tensor == instance->head.tensor && (tensor->role == ROLE_IN || tensor->role == ROLE_LET);
  for (int at = 0; all && at < tensor->rank; at++) {
    const Expr *subscript = read_subscripts(general)[at], *other = read_subscripts(instance)[at];
    const Index *index = bare_index(subscript);
    const bool is_free = index && !has_index(match->general->binders, index) &&
                         (bound_of(index) == tensor->dimensions[at] || !is_static(index->extent));
    all = is_free ? bind_index(match, index, other) : matches(match, subscript, other);
  }
  return all;
}

static bool operands_match(Match *match, const Expr *general, const Expr *instance, int turn) {
  const int mark = match->bindings.count;
  bool all = true;
  for (int at = 0; all && at < general->count; at++)
    all = matches(match, general->operands[at], instance->operands[(at + turn) % general->count]);
  if (!all) match->bindings.count = mark;
  return all;
}

// As `j + low` is, which stands for the index of a range.
static bool is_shifted_index(const Expr *expr) {
  const Index *index = op_of(expr) == OP_ADD ? bare_index(expr->operands[0]) : NULL;
  return index && !is_static(index->extent);
}

static bool matches(Match *match, const Expr *general, const Expr *instance) {
  general = unguarded(general);
  instance = unguarded(instance);
  const Op op = op_of(general);
  if (op == OP_INDEX && is_shifted_index(instance) && !has_index(match->general->binders, general->head.index))
    return bind_index(match, general->head.index, instance);
  if (++match->steps > MOST_STEPS || op != op_of(instance) || op == OP_REDUCE) return false;
  if (op == OP_READ) return reads_match(match, general, instance);
  if (op == OP_INDEX) {
    const int binder = find_index(match->general->binders, general->head.index);
    if (binder >= 0) return match->instance->binders.items[binder] == instance->head.index;
    return general->head.index->extent == instance->head.index->extent &&
           bind_index(match, general->head.index, instance);
  }
  if (!general->count) return general == instance;
  return operands_match(match, general, instance, 0) ||
         ((op == OP_ADD || op == OP_MULTIPLY) && operands_match(match, general, instance, 1));
}

static bool is_instance(const Definitions *definitions, const Sum *general, const Sum *instance) {
  bool all = general->binders.count == instance->binders.count;
  for (int at = 0; all && at < general->binders.count; at++)
    all = general->binders.items[at]->extent == instance->binders.items[at]->extent;
  return all &&
         matches(&(Match){definitions->arena, definitions, general, instance, {0}, 0}, general->term, instance->term);
}

// A scan in segments runs its statements twice, and no result mixes the two.
static Sums list_sums(Arena *arena, const Kernel *kernel) {
  Sums sums = {0};
  FOR_EACH (Stage *, stage, kernel->stages) {
    if (stage->scan && stage->scan->outer) continue;
    if (stage->reduction == REDUCE_SUM && is_real(type_of(stage->body)) && !stage->target->is_flag) {
      PUSH(arena, sums, NEW(arena, Sum));
      const Indices binders = {stage->axes.items + stage->axes.count - stage->reduced, stage->reduced, 0};
      *LAST(sums) = (Sum){stage, NULL, stage->body, binders};
    }
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      if (op_of(node) != OP_REDUCE || node->head.reduction != REDUCE_SUM || !is_real(type_of(node))) continue;
      PUSH(arena, sums, NEW(arena, Sum));
      *LAST(sums) = (Sum){stage, node, node->operands[0], {0}};
      PUSH(arena, LAST(sums)->binders, node->head.index);
    }
  }
  return sums;
}

// Equal for sums that may be twins, so that few pairs are compared.
static int64_t sketch(const Definitions *definitions, const Expr *term) {
  const Exprs nodes = postorder(definitions->arena, &term, 1);
  int64_t last = -1;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && is_real(type_of(node))) last = greater(last, definitions->sketches[node->head.tensor->id]);
  return last;
}

static Definitions find_definitions(Arena *arena, const Kernel *kernel) {
  const Definitions definitions = {arena, kernel->pool, NEW_ARRAY(arena, const Stage *, kernel->tensors.count),
                                   NEW_ARRAY(arena, int64_t, kernel->tensors.count)};
  for (int id = 0; id < kernel->tensors.count; id++) definitions.sketches[id] = id;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Tensor *target = stage->target;
    if (target->role != ROLE_LET || stage->reduction || stage->axes.count != target->rank) continue;
    const Exprs nodes = postorder(arena, &stage->body, 1);
    bool is_simple = nodes.count <= MOST_NODES;
    FOR_EACH (const Expr *, node, nodes) is_simple &= op_of(node) != OP_REDUCE;
    if (!is_simple) continue;
    definitions.lets[target->id] = stage;
    definitions.sketches[target->id] = sketch(&definitions, stage->body);
  }
  return definitions;
}

typedef struct {
  Pool *pool;
  Map nodes;
} Marker;

static const Expr *mark_node(void *data, const Expr *old, const Expr *const *operands) {
  const Marker *marker = data;
  Head head = old->head;
  head.rounding = ROUNDING_IN_ORDER;
  return map_get(&marker->nodes, old) ? expr_make(marker->pool, head, operands, old->count) : NULL;
}

static void mark(Arena *arena, Marker *marker, const Sum *sum) {
  if (sum->node)
    map_put(arena, &marker->nodes, sum->node, sum);
  else
    sum->stage->in_order = true;
}

void order_twin_sums(Kernel *kernel) {
  if (kernel->strict) return;
  Arena *arena = arena_scratch(kernel->pool->arena);
  const Sums sums = list_sums(arena, kernel);
  const Definitions definitions = find_definitions(arena, kernel);
  Marker marker = {.pool = kernel->pool};
  Map by_sketch = {0};
  FOR_EACH (Sum *, sum, sums) {
    const int64_t key = sketch(&definitions, sum->term);
    void **place = map_place(arena, &by_sketch, &key, sizeof key);
    Sums *rivals = *place ? *place : (*place = NEW(arena, Sums));
    FOR_EACH (const Sum *, rival, *rivals) {
      if (!is_instance(&definitions, rival, sum) && !is_instance(&definitions, sum, rival)) continue;
      mark(arena, &marker, rival);
      mark(arena, &marker, sum);
    }
    if (rivals->count < MOST_RIVALS) PUSH(arena, *rivals, sum);
  }
  Rewriter rewriter = {.pool = kernel->pool, .rule = mark_node, .data = &marker};
  FOR_EACH (Stage *, stage, kernel->stages)
    if (marker.nodes.count) rewrite_stage(&rewriter, stage);
  arena_clear(arena);
}
