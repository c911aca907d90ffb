// Computes a `let` only as far as its readers go. Attention scores that are read for `l < pos[n] + 1` then cost that
// many products, and not one for each place in the cache. It needs joined axes.
#include "gen/normalise/normalise.h"

typedef VECTOR(const Expr *) Reads;

typedef struct {
  Pool *pool;
  Map limits;   // by narrowed index: the extent that it was narrowed to
  Map narrowed; // by index and limit
  const Index *from, *to;
} Narrower;

// Whether the stage could work out `limit` as the reader does: from inputs, and from axes that subscript both alike.
static bool can_share(Arena *arena, const Stage *stage, int dimension, const Expr *read, const Expr *limit) {
  FOR_EACH (const Index *, index, limit->free) {
    int at = 0;
    while (at < dimension && bare_index(stage->subscripts[at]) != index) at++;
    if (at == dimension || read_subscripts(read)[at] != stage->subscripts[at]) return false;
  }
  const Exprs nodes = postorder(arena, &limit, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || is_real(type_of(node)) || (node->head.tensor && node->head.tensor->role != ROLE_IN))
      return false;
  return true;
}

// The varying extent up to which every read goes in this dimension, or NULL.
static const Expr *common_limit(const Narrower *narrower, const Stage *stage, int dimension, Reads reads) {
  const Expr *common = NULL;
  FOR_EACH (const Expr *, read, reads) {
    const Index *index = bare_index(read_subscripts(read)[dimension]);
    if (!index || is_static(index->extent)) return NULL;
    const Expr *limit = map_get(&narrower->limits, index) ? map_get(&narrower->limits, index) : index->extent;
    if ((common && limit != common) || !can_share(narrower->pool->arena, stage, dimension, read, limit)) return NULL;
    common = limit;
  }
  return common;
}

static const Expr *replace_index(void *data, const Expr *old, const Expr *const *operands) {
  const Narrower *narrower = data;
  (void)operands;
  return bare_index(old) == narrower->from ? expr_index(narrower->pool, narrower->to) : NULL;
}

static void narrow_axis(Narrower *narrower, Stage *stage, const Index *axis, const Expr *limit) {
  Pool *pool = narrower->pool;
  const void *key[] = {axis, limit};
  void **place = map_place(pool->arena, &narrower->narrowed, key, sizeof key);
  if (!*place) {
    Index *index = *place = new_index(pool, axis->name, expr_binary(pool, OP_MIN, limit, axis->extent));
    index->bound = axis->extent;
    map_put(pool->arena, &narrower->limits, index, limit);
  }
  narrower->from = axis;
  narrower->to = stage->axes.items[find_index(stage->axes, axis)] = *place;
  rewrite_stage(&(Rewriter){.pool = pool, .rule = replace_index, .data = narrower}, stage);
}

void narrow_extents(Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Narrower narrower = {.pool = kernel->pool};
  Reads *reads = NEW_ARRAY(arena, Reads, kernel->tensors.count);
  for (int place = kernel->stages.count - 1; place >= 0; place--) {
    Stage *stage = kernel->stages.items[place];
    Exprs nodes = stage_nodes(arena, stage);
    const bool may_narrow = stage->target->role == ROLE_LET && !stage->scan && !has_varying_extents(stage, nodes);
    for (int at = stage->target->rank - 1; at >= 0 && may_narrow; at--) {
      const Expr *limit = common_limit(&narrower, stage, at, reads[stage->target->id]);
      if (!limit) continue;
      narrow_axis(&narrower, stage, bare_index(stage->subscripts[at]), limit);
      nodes = stage_nodes(arena, stage);
      break;
    }
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor) PUSH(arena, reads[node->head.tensor->id], node);
  }
}
