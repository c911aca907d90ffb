// Lets a carry live in the output that it ends in. A long scan is better off with a copy that it can lay out as it
// likes, but for a step or two the copying would cost more than the work.
#include "gen/rewrite/rewrite.h"

static bool stores_whole(const Stage *stage) {
  const Tensor *target = stage->target;
  for (int at = 0; at < target->rank; at++)
    if (!spans(stage->subscripts[at], target, at)) return false;
  return is_true(stage->guard) && stage->axes.count - stage->reduced == target->rank;
}

// The tensor that the stage copies whole, element for element; or NULL.
static const Tensor *copied_tensor(const Stage *stage) {
  const Tensor *source = stage->body->head.tensor, *target = stage->target;
  if (!source || stage->reduction || stage->scan || !stores_whole(stage) || !is_true(read_guard(stage->body)) ||
      source->rank != target->rank || source->dtype != target->dtype)
    return NULL;
  for (int at = 0; at < target->rank; at++)
    if (read_subscripts(stage->body)[at] != stage->subscripts[at] || source->dimensions[at] != target->dimensions[at])
      return NULL;
  return source;
}

// Whether the carry starts as a copy of the `inout` that it ends in, which nothing else touches in between.
static bool returns_home(const Kernel *kernel, const Lifetime *lives, const Tensor *carry, int end) {
  const Tensor *inout = kernel->stages.items[end]->target;
  const int start = lives[carry->id].first;
  return lives[carry->id].last == end && lives[inout->id].before_last == start && lives[inout->id].last == end &&
         copied_tensor(kernel->stages.items[start]) == inout;
}

// The input that the carry starts as, if the scan's first step can read that instead and store to the `out`; or NULL.
static const Tensor *find_seed(const Kernel *kernel, const Lifetime *lives, const Tensor *carry, const Scan *scan,
                               int end) {
  const Lifetime life = lives[carry->id];
  const Tensor *out = kernel->stages.items[end]->target, *seed = copied_tensor(kernel->stages.items[life.first]);
  if (!seed || seed->role != ROLE_IN || seed->strided || out->strided || lives[seed->id].second >= 0 ||
      life.last != end || kernel->stages.items[life.second]->scan != scan)
    return NULL;
  // The seed is now read later, and the `out` stored earlier, than any other pair allows for.
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    if ((pair.input == seed->id) != (pair.output == out->id)) return NULL;
  for (int at = life.second; kernel->stages.items[at]->scan == scan; at++)
    if (kernel->stages.items[at]->target == carry) return stores_whole(kernel->stages.items[at]) ? seed : NULL;
  return NULL;
}

// An extent that reads a carry would have to be rewritten too.
static bool extents_read_carries(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages) {
    Exprs extents = {0};
    const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
    FOR_EACH (const Index *, axis, stage->axes) PUSH(kernel->pool->arena, extents, axis->extent);
    FOR_EACH (const Expr *, node, nodes)
      if (op_of(node) == OP_REDUCE) PUSH(kernel->pool->arena, extents, node->operands[1]);
    const Exprs parts = postorder(kernel->pool->arena, extents.items, extents.count);
    FOR_EACH (const Expr *, part, parts)
      if (part->head.tensor && part->head.tensor->role == ROLE_CARRY) return true;
  }
  return false;
}

Form with_carries_in_place(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
  const Scan *scan = find_open_scan(old);
  if (!scan) return (Form){0};
  Arena *arena = old->pool->arena;
  const Lifetime *lives = find_lifetimes(old);
  Redirection redirection = {.pool = old->pool};
  Kernel *kernel = begin_form(old);
  FOR_EACH (const Stage *, stage, old->stages) {
    const Tensor *host = stage->target, *carry = is_output(host) ? copied_tensor(stage) : NULL;
    if (!carry || carry->role != ROLE_CARRY || !carry->rank) continue;
    const Tensor *seed = host->role == ROLE_OUT ? find_seed(old, lives, carry, scan, stage_at) : NULL;
    if (seed) PUSH(arena, kernel->seeded, (InPlacePair){seed->id, host->id});
    if (seed || (host->role == ROLE_INOUT && returns_home(old, lives, carry, stage_at)))
      map_put(arena, &redirection.tensors, carry, host);
  }
  if (!redirection.tensors.count || extents_read_carries(old)) return (Form){0};

  Rewriter rewriter = {.pool = old->pool, .rule = redirect_read, .data = &redirection};
  FOR_EACH (const Stage *, original, old->stages) {
    const Tensor *host = map_get(&redirection.tensors, original->target);
    if (host && lives[original->target->id].first == original_at) continue;
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    if (host) stage->target = host;
    rewrite_stage(&rewriter, stage);
    if (copied_tensor(stage) != stage->target) PUSH(arena, kernel->stages, stage);
  }
  // Only the first step takes a seed.
  const Expr *runs = expr_binary(old->pool, OP_GREATER, scan->index->extent, expr_integer(old->pool, 0));
  return (Form){kernel, kernel->seeded.count ? runs : NULL};
}
