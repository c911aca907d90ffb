// Inlines the values of a scan that lack an axis which all its other stages have, such as one decay for a whole head.
// The loop over that axis can then go around the scan, at the price of computing them once for each of its tiles.
#include "gen/rewrite/rewrite.h"

enum { MOST_NODES = 64 };

typedef struct {
  Pool *pool;
  Map bodies; // by tensor
} Inliner;

static const Expr *inline_read(void *data, const Expr *old, const Expr *const *operands) {
  const Inliner *inliner = data;
  (void)operands;
  return old->head.tensor ? map_get(&inliner->bodies, old->head.tensor) : NULL;
}

// Marks the tensors that cannot take part: inputs that an output may replace, and values that are read in an extent or
// elsewhere than at their own indices.
static bool *find_fixed(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  bool *fixed = NEW_ARRAY(arena, bool, kernel->tensors.count);
  const Stage **writers = NEW_ARRAY(arena, const Stage *, kernel->tensors.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place) fixed[pair.input] = true;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    const bool varies = has_varying_extents(stage, nodes);
    FOR_EACH (const Expr *, node, nodes) {
      const Stage *writer = node->head.tensor ? writers[node->head.tensor->id] : NULL;
      if (writer && (varies || writer->scan != stage->scan ||
                     !same_subscripts(read_subscripts(node), writer->subscripts, writer->target->rank)))
        fixed[writer->target->id] = true;
    }
    writers[stage->target->id] = stage;
  }
  return fixed;
}

// The fewest axes that a stage of each scan keeps, among those that reduce or store more than a `let`.
static Map narrowest_stages(const Kernel *kernel) {
  Map narrowest = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (!stage->scan || (stage->target->role == ROLE_LET && !stage->reduction)) continue;
    const Stage *known = map_get(&narrowest, stage->scan);
    if (!known || stage->axes.count - stage->reduced < known->axes.count - known->reduced)
      map_put(kernel->pool->arena, &narrowest, stage->scan, stage);
  }
  return narrowest;
}

static bool is_recomputable(Arena *arena, const Stage *stage, const Stage *narrowest, const bool *fixed) {
  const Tensor *target = stage->target;
  if (!narrowest || target->role != ROLE_LET || stage->reduction || fixed[target->id]) return false;
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    if (node->head.tensor && (node->head.tensor->role != ROLE_IN || fixed[node->head.tensor->id])) return false;
    if (node->head.rounding == ROUNDING_BY_RECIPROCAL) return false; // its readers might not all take one
  }
  return stage->axes.count < narrowest->axes.count - narrowest->reduced && nodes.count <= MOST_NODES &&
         !has_varying_extents(stage, nodes);
}

Form with_recomputed_values(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
  Arena *arena = old->pool->arena;
  const bool *fixed = find_fixed(old);
  const Map narrowest = narrowest_stages(old);
  Inliner inliner = {.pool = old->pool};
  Rewriter rewriter = {.pool = old->pool, .rule = inline_read, .data = &inliner};
  Kernel *kernel = begin_form(old);
  Strings texts = {0};
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    rewrite_stage(&rewriter, stage);
    FOR_EACH (const char *, text, original->texts) PUSH(arena, texts, text);
    if (is_recomputable(arena, stage, map_get(&narrowest, stage->scan), fixed)) {
      expr_suggest_name(stage->body, stage->target->name, false);
      map_put(arena, &inliner.bodies, stage->target, stage->body);
      continue;
    }
    stage->texts = texts;
    texts = (Strings){0};
    PUSH(arena, kernel->stages, stage);
  }
  return (Form){inliner.bodies.count ? kernel : NULL, NULL};
}
