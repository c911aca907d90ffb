// Joins the axes of different stages that subscript one dimension bare, so that they are one index and can share a
// loop. No stage ends up holding an index twice. A join only proposes: whether a loop may be shared is for nest.c to
// say.
#include "gen/ir/contraction.h"
#include "gen/ir/poly.h"
#include "gen/normalise/normalise.h"

typedef struct Class {
  struct Class *parent;
  const Index *leader; // the first in the kernel, which names the class
  int order;
  Stages holders;
} Class;

typedef struct {
  Pool *pool;
  Map classes;
  Map binders; // of the reductions that are still within expressions; a loop over one of those would capture it
  const Index *(*anchors)[CKGEN_MAX_RANK]; // by tensor: the first axis that subscripts each dimension
} Joiner;

static Class *class_of(const Joiner *joiner, const Index *index) {
  Class *class = map_get(&joiner->classes, index);
  while (class->parent) class = class->parent;
  return class;
}

static void join_classes(const Joiner *joiner, const Index *first, const Index *second) {
  Class *a = class_of(joiner, first), *b = class_of(joiner, second);
  if (a == b || !poly_equal(joiner->pool, first->extent, second->extent)) return;
  Class *small = a->holders.count < b->holders.count ? a : b, *large = small == a ? b : a;
  FOR_EACH (const Stage *, stage, small->holders)
    FOR_EACH (const Index *, axis, stage->axes)
      if (class_of(joiner, axis) == large) return;
  FOR_EACH (Stage *, stage, small->holders) PUSH(joiner->pool->arena, large->holders, stage);
  small->parent = large;
  if (small->order > large->order) return;
  large->leader = small->leader;
  large->order = small->order;
}

static bool can_join(const Joiner *joiner, const Index *axis) {
  return is_static(axis->extent) && !map_get(&joiner->binders, axis);
}

static bool same_results(const Joiner *joiner, const Stage *a, const Stage *b) {
  bool same = a->axes.count == b->axes.count;
  for (int at = 0; same && at < a->axes.count - 1; at++)
    same = class_of(joiner, a->axes.items[at]) == class_of(joiner, b->axes.items[at]);
  return same;
}

static void join_access(const Joiner *joiner, const Stage *stage, const Tensor *tensor, const Expr *const *subscripts,
                        bool reduced) {
  for (int at = 0; at < tensor->rank; at++) {
    const Index *axis = bare_index(subscripts[at]), **anchor = &joiner->anchors[tensor->id][at];
    if (!has_index(stage->axes, axis) || !can_join(joiner, axis) ||
        is_reduced(stage, find_index(stage->axes, axis)) != reduced)
      continue;
    if (*anchor)
      join_classes(joiner, *anchor, axis);
    else
      *anchor = axis;
  }
}

static bool is_vector_update(const Joiner *joiner, const Stage *stage) {
  return stage->axes.count == 1 && is_output(stage->target) && !stage->scan && stage->target->rank == 1 &&
         bare_index(stage->subscripts[0]) == stage->axes.items[0] && can_join(joiner, stage->axes.items[0]);
}

Kernel *join_axes(const Kernel *normal) {
  Arena *arena = normal->pool->arena;
  Joiner joiner = {.pool = normal->pool};
  joiner.anchors = allocate(arena, (size_t)normal->tensors.count, sizeof *joiner.anchors);
  Indices axes = {0};
  FOR_EACH (Stage *, stage, normal->stages)
    FOR_EACH (const Index *, axis, stage->axes) {
      if (!map_get(&joiner.classes, axis)) {
        Class *class = NEW(arena, Class);
        *class = (Class){.leader = axis, .order = axes.count};
        map_put(arena, &joiner.classes, axis, class);
        PUSH(arena, axes, axis);
      }
      Class *class = class_of(&joiner, axis);
      PUSH(arena, class->holders, stage);
    }

  FOR_EACH (const Stage *, stage, normal->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_REDUCE) map_put(arena, &joiner.binders, node->head.index, node);
  }

  // Producers and their consumers gain most from one loop, so they go before stages that merely read one input. Within
  // each, the axes of results go before those of reductions.
  for (int pass = 0; pass < 4; pass++)
    FOR_EACH (const Stage *, stage, normal->stages) {
      const bool inputs = pass >= 2, reduced = pass % 2;
      // What goes into small products could not share their loops, and does better beside its like.
      if (reduced && is_small_contraction(stage)) continue;
      if (!inputs) join_access(&joiner, stage, stage->target, stage->subscripts, reduced);
      const Exprs nodes = stage_nodes(arena, stage);
      FOR_EACH (const Expr *, node, nodes)
        if (node->head.tensor && (node->head.tensor->role == ROLE_IN) == inputs)
          join_access(&joiner, stage, node->head.tensor, read_subscripts(node), reduced);
    }

  // Neighbouring reductions of one length hide one another's latency.
  FOR_EACH (const Stage *, stage, normal->stages) {
    const Stage *previous = stage_at ? normal->stages.items[stage_at - 1] : NULL;
    if (previous && previous->reduced == 1 && stage->reduced == 1 && can_join(&joiner, LAST(previous->axes)) &&
        can_join(&joiner, LAST(stage->axes)) && same_results(&joiner, previous, stage))
      join_classes(&joiner, LAST(previous->axes), LAST(stage->axes));
  }

  // Updates of several vectors take one pass, in which more of their lines are under way at once.
  FOR_EACH (const Stage *, stage, normal->stages) {
    const Stage *previous = stage_at ? normal->stages.items[stage_at - 1] : NULL;
    if (previous && is_vector_update(&joiner, previous) && is_vector_update(&joiner, stage))
      join_classes(&joiner, previous->axes.items[0], stage->axes.items[0]);
  }

  Map leaders = {0};
  FOR_EACH (const Index *, axis, axes) map_put(arena, &leaders, axis, class_of(&joiner, axis)->leader);
  return substitute_kernel(normal, &leaders, NULL);
}
