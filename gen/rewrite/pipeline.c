// Reads a scan's inputs one step early, into carries, so that a step does not wait for memory.
#include "gen/rewrite/rewrite.h"

enum { MOST_READS = 16 }; // of a scan

typedef struct {
  Kernel *kernel;
  const Scan *scan;
  bool shares;
  Indices common;                // the axes that all the scan's stages keep
  Map twins;                     // see twin_of
  Map replacements;              // by read
  Stages firsts, takes, fetches; // before the scan, and then at the start of a step
} Reader;

static bool can_read_ahead(const Reader *reader, const Expr *node) {
  if (!node->head.tensor || node->head.tensor->role != ROLE_IN || !has_index(node->free, reader->scan->index) ||
      map_get(&reader->replacements, node))
    return false;
  for (int at = 0; at < node->count; at++)
    if (node->operands[at]->reads) return false;
  return true;
}

// The read at another step, or 0 unless that step `exists`.
static const Expr *read_at(const Reader *reader, Map *values, const Expr *read, const Expr *step, const Expr *exists) {
  Pool *pool = reader->kernel->pool;
  const Expr *subscripts[CKGEN_MAX_RANK];
  map_put(pool->arena, values, reader->scan->index, step);
  for (int at = 1; at < read->count; at++) subscripts[at - 1] = substitute_indices(pool, values, read->operands[at]);
  return expr_read(pool, read->head.tensor,
                   expr_binary(pool, OP_AND, exists, substitute_indices(pool, values, read_guard(read))), subscripts);
}

static void add_stages(Reader *reader, const Expr *read, Indices shape, Indices own_shape, Map *values) {
  Kernel *kernel = reader->kernel;
  Pool *pool = kernel->pool;
  const Scan *scan = reader->scan;
  const Tensor *input = read->head.tensor;
  Tensor *next = add_temporary(kernel, format(pool->arena, "%s_next", input->name), ROLE_CARRY, input->type, shape);
  Tensor *now = add_temporary(kernel, format(pool->arena, "%s_now", input->name), ROLE_LET, input->type, shape);
  next->range = now->range = read->range;

  const Expr *zero = expr_integer(pool, 0), *one = expr_integer(pool, 1), *steps = scan->index->extent;
  const Expr *first = scan->reverse
                          ? expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_MAX, scan_end(pool, scan), one), one)
                          : scan_begin(pool, scan);
  const Expr *later = expr_binary(pool, scan->reverse ? OP_SUBTRACT : OP_ADD, expr_index(pool, scan->index), one);
  const Expr *goes_on =
      scan->reverse ? expr_binary(pool, OP_GREATER_EQUAL, later, zero) : expr_binary(pool, OP_LESS, later, steps);
  Stage *start = new_stage(pool, next, own_shape, scan->outer,
                           read_at(reader, values, read, first, expr_binary(pool, OP_GREATER, steps, zero)));
  Stage *fetch = new_stage(pool, next, own_shape, scan, read_at(reader, values, read, later, goes_on));
  fetch->manner = MANNER_AHEAD;
  PUSH(pool->arena, reader->firsts, start);
  PUSH(pool->arena, reader->takes,
       new_stage(pool, now, own_shape, scan, expr_read(pool, next, start->guard, start->subscripts)));
  PUSH(pool->arena, reader->fetches, fetch);
  map_put(pool->arena, &reader->replacements, read,
          expr_read(pool, now, start->guard, new_stage(pool, now, shape, NULL, NULL)->subscripts));
}

// Unless it is shared, a value has every common axis, so that their loops can stay around the scan.
static void read_ahead(Reader *reader, const Expr *read) {
  Pool *pool = reader->kernel->pool;
  bool is_shared = false;
  Indices shape = {0}, own_shape = {0};
  FOR_EACH (const Index *, axis, reader->common) {
    if (reader->shares && !has_index(read->free, axis))
      is_shared = true;
    else
      PUSH(pool->arena, shape, axis);
  }
  FOR_EACH (const Index *, axis, read->free)
    if (axis != reader->scan->index && !has_index(shape, axis)) PUSH(pool->arena, shape, axis);
  if (shape.count > CKGEN_MAX_RANK) return;
  Map values = {0};
  FOR_EACH (const Index *, axis, shape) {
    PUSH(pool->arena, own_shape,
         is_shared && !has_index(reader->common, axis) ? twin_of(pool, &reader->twins, axis) : axis);
    map_put(pool->arena, &values, axis, expr_index(pool, LAST(own_shape)));
  }
  add_stages(reader, read, shape, own_shape, &values);
}

static const Expr *replace_read(void *replacements, const Expr *old, const Expr *const *operands) {
  (void)operands;
  return map_get(replacements, old);
}

static Indices find_common_axes(Arena *arena, Stages stages) {
  Indices common = {0};
  FOR_EACH (const Index *, axis, stages.items[0]->axes) {
    bool is_common = is_static(axis->extent);
    FOR_EACH (const Stage *, stage, stages)
      is_common &= has_index(stage->axes, axis) && !is_reduced(stage, find_index(stage->axes, axis));
    if (is_common) PUSH(arena, common, axis);
  }
  return common;
}

static void add_scan(Kernel *kernel, Stages stages, bool shares) {
  Arena *arena = kernel->pool->arena;
  Reader reader = {
      .kernel = kernel, .scan = stages.items[0]->scan, .shares = shares, .common = find_common_axes(arena, stages)};
  FOR_EACH (const Stage *, stage, stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    if (has_varying_extents(stage, nodes) || !is_static(reader.scan->index->extent)) continue;
    FOR_EACH (const Expr *, node, nodes)
      if (reader.firsts.count < MOST_READS && can_read_ahead(&reader, node)) read_ahead(&reader, node);
  }
  if (reader.firsts.count) {
    PUSH(arena, reader.firsts.items[0]->texts, "Read the first step's inputs.");
    PUSH(arena, reader.takes.items[0]->texts, "Take this step's inputs, and read those of the next.");
  }
  FOR_EACH (Stage *, stage, reader.firsts) PUSH(arena, kernel->stages, stage);
  FOR_EACH (Stage *, stage, reader.takes) PUSH(arena, kernel->stages, stage);
  FOR_EACH (Stage *, stage, reader.fetches) PUSH(arena, kernel->stages, stage);
  Rewriter rewriter = {.pool = kernel->pool, .rule = replace_read, .data = &reader.replacements};
  FOR_EACH (const Stage *, original, stages) {
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    if (!has_varying_extents(stage, stage_nodes(arena, stage))) rewrite_stage(&rewriter, stage);
    PUSH(arena, kernel->stages, stage);
  }
}

static const Kernel *with_reads_ahead(const Kernel *old, bool shares) {
  Kernel *kernel = begin_form(old);
  for (int first = 0, end = 1; first < old->stages.count; first = end++) {
    const Scan *scan = old->stages.items[first]->scan;
    while (scan && end < old->stages.count && old->stages.items[end]->scan == scan) end++;
    if (scan)
      add_scan(kernel, (Stages){old->stages.items + first, end - first, 0}, shares);
    else
      PUSH(old->pool->arena, kernel->stages, old->stages.items[first]);
  }
  return kernel->stages.count > old->stages.count ? kernel : NULL;
}

// A value that all rows share would otherwise keep them in step.
Form with_own_reads_ahead(const Kernel *old, const Machine *machine, int place) {
  const Kernel *recomputed = with_recomputed_values(old, machine, place).kernel;
  return (Form){with_reads_ahead(recomputed ? recomputed : old, false), NULL};
}

Form with_shared_reads_ahead(const Kernel *old, const Machine *machine, int place) {
  (void)machine, (void)place;
  return (Form){with_reads_ahead(old, true), NULL};
}
