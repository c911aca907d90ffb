// Inlines `let`s that normalising has kept, so that each reader computes them again.
#include "gen/rewrite/rewrite.h"

enum { MOST_NODES = 64 };

typedef struct {
  Pool *pool;
  Map lets; // by tensor
} Inliner;

static const Expr *inline_read(void *data, const Expr *old, const Expr *const *operands) {
  const Inliner *inliner = data;
  Pool *pool = inliner->pool;
  const Stage *let = old->head.tensor ? map_get(&inliner->lets, old->head.tensor) : NULL;
  if (!let) return NULL;
  const Expr *value = value_at(pool, let, operands[0], operands + 1);
  // A stored product was rounded, and an integer that is not read may still be taken to be in its range.
  if (is_real(type_of(value))) return op_of(value) == OP_MULTIPLY ? expr_unary(pool, OP_ROUNDED, value) : value;
  return range_within(value->range, old->range.low, old->range.high)
             ? value
             : expr_clamp(pool, value, old->range.low, old->range.high);
}

// Marks the tensors that cannot take part: inputs that an output may replace, and values that are read in an extent or
// within another scan.
static bool *find_fixed(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  bool *fixed = find_fixed_tensors(kernel);
  const Stage **writers = NEW_ARRAY(arena, const Stage *, kernel->tensors.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place) fixed[pair.input] = true;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      const Stage *writer = node->head.tensor ? writers[node->head.tensor->id] : NULL;
      if (writer && writer->scan != stage->scan) fixed[writer->target->id] = true;
    }
    writers[stage->target->id] = stage;
  }
  return fixed;
}

static bool is_plain_let(const Stage *stage) {
  if (stage->target->role != ROLE_LET || stage->reduction || stage->accumulates || stage->target->in_strips ||
      stage->target->is_read_by_words || !is_true(stage->guard) || stage->axes.count != stage->target->rank)
    return false;
  FOR_EACH (const Index *, axis, stage->axes)
    if (bare_index(stage->subscripts[axis_at]) != axis) return false;
  return true;
}

static bool can_inline(Arena *arena, const Stage *stage, const bool *fixed) {
  if (!is_plain_let(stage) || fixed[stage->target->id]) return false;
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    if (node->head.tensor && (node->head.tensor->role != ROLE_IN || fixed[node->head.tensor->id])) return false;
    if (node->head.rounding == ROUNDING_BY_RECIPROCAL) return false; // its readers might not all take one
  }
  return nodes.count <= MOST_NODES && !has_varying_extents(stage, nodes);
}

// Inlines each `let` that is wanted, if it can. `wanted` is by place.
static Form with_inlined(const Kernel *old, const bool *wanted) {
  Arena *arena = old->pool->arena;
  const bool *fixed = find_fixed(old);
  Inliner inliner = {.pool = old->pool};
  Rewriter rewriter = {.pool = old->pool, .rule = inline_read, .data = &inliner};
  Kernel *kernel = begin_form(old);
  Strings texts = {0};
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    if (inliner.lets.count) rewrite_stage(&rewriter, stage);
    FOR_EACH (const char *, text, original->texts) PUSH(arena, texts, text);
    if (wanted[original_at] && can_inline(arena, stage, fixed)) {
      map_put(arena, &inliner.lets, stage->target, stage);
      continue;
    }
    stage->texts = texts;
    texts = (Strings){0};
    PUSH(arena, kernel->stages, stage);
  }
  return (Form){inliner.lets.count ? kernel : NULL, NULL};
}

Form with_inlined_value(const Kernel *old, const Machine *machine, int place) {
  (void)machine;
  if (old->stages.count > MOST_COPIED_STAGES || !is_plain_let(old->stages.items[place])) return (Form){0};
  bool *wanted = NEW_ARRAY(old->pool->arena, bool, old->stages.count);
  wanted[place] = true;
  return with_inlined(old, wanted);
}

// A value that lacks an axis which all the other stages of its scan have, such as one decay for a whole head, keeps the
// loop over that axis inside the scan.
Form with_recomputed_values(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
  Arena *arena = old->pool->arena;
  Map narrowest = {0}; // by scan: of its stages that reduce or store more than a `let`, that which keeps fewest axes
  FOR_EACH (const Stage *, stage, old->stages) {
    if (!stage->scan || (stage->target->role == ROLE_LET && !stage->reduction)) continue;
    const Stage *known = map_get(&narrowest, stage->scan);
    if (!known || stage->axes.count - stage->reduced < known->axes.count - known->reduced)
      map_put(arena, &narrowest, stage->scan, stage);
  }
  bool *wanted = NEW_ARRAY(arena, bool, old->stages.count);
  FOR_EACH (const Stage *, stage, old->stages) {
    const Stage *other = map_get(&narrowest, stage->scan);
    wanted[stage_at] = other && stage->axes.count < other->axes.count - other->reduced;
  }
  return with_inlined(old, wanted);
}
