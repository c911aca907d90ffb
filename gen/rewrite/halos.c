// Cuts a chain of stencils into blocks of rows. A `let` that is read a few rows either way is computed for one block at
// a time, with a halo of the rows that its readers reach, so it stays in a cache. The halos are computed twice:
//
//   for y_block:
//     for y < length + 2: row[y_block, y, x] = ...
//     for y < length:     q[y_block * length + y, x] = row[y_block, y, x] + row[y_block, y + 2, x]
#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

enum { WIDEST_HALO = 256, ROWS_FOR_A_HALO = 4, LONGEST_BLOCK = 1 << 14 };

// The rows that a stage computes for a block: those of the block, and so many more at either end.
typedef struct {
  const Index *axis; // NULL if it is not cut
  Range halo;
  int dimension; // of its target, if that keeps only a block; otherwise -1
  const Expr *start;
  const Index *part;
} Reach;

typedef struct {
  const Kernel *old;
  Kernel *kernel;
  Reach *reaches; // by stage
  int *writers;   // by tensor: the place of one that keeps only a block, or -1
  Halves halves;
  const Reach *own; // of the stage that is being rewritten
} Tiler;

// How far a subscript can be from the axis, or ANY_INTEGER. A clamp to the axis's range only brings it nearer.
static Range find_offsets(Pool *pool, const Expr *subscript, const Index *axis) {
  Range range = {INT64_MAX, INT64_MIN};
  for (; op_of(subscript) == OP_MIN || op_of(subscript) == OP_MAX; range = (Range){0, 0}) {
    const int side = is_static(subscript->operands[0]);
    const Expr *limit = subscript->operands[!side], *room = expr_binary(pool, OP_SUBTRACT, limit, axis->extent);
    if (!is_static(limit) ||
        (op_of(subscript) == OP_MAX ? limit->range.high > 0 : poly_canonical(pool, room)->range.low < -1))
      return ANY_INTEGER;
    subscript = subscript->operands[side];
  }
  const Range own = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, subscript, expr_index(pool, axis)))->range;
  if (!range_within(own, -WIDEST_HALO, WIDEST_HALO) || poly_slope(pool, subscript, axis) != 1) return ANY_INTEGER;
  return (Range){lesser(range.low, own.low), greater(range.high, own.high)};
}

static bool is_near(Range offsets) { return offsets.low > INT64_MIN; }

// An extent is not rewritten, so it may name neither the axis nor a value that is cut.
static bool can_cut(const Kernel *kernel, const Stage *stage, const Index *axis) {
  return can_tile(kernel, stage, axis) && !has_varying_extents(stage, stage_nodes(kernel->pool->arena, stage));
}

// The axis along which the stage reads other rows of a `let`, in the first dimension that has any; or NULL.
static const Index *find_crossed_axis(const Kernel *kernel, const Stage *stage) {
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  FOR_EACH (const Index *, axis, stage->axes)
    FOR_EACH (const Expr *, node, nodes) {
      const Tensor *tensor = node->head.tensor;
      for (int at = 0; tensor && tensor->role == ROLE_LET && at < tensor->rank; at++) {
        const Expr *subscript = read_subscripts(node)[at];
        if (!bare_index(subscript) && has_index(subscript->free, axis) && axis->extent->range.high > WIDEST_HALO &&
            is_near(find_offsets(kernel->pool, subscript, axis)))
          return !stage->scan && can_cut(kernel, stage, axis) ? axis : NULL;
      }
    }
  return NULL;
}

// Widens the halo to what a later stage reads of the target. False if it reads rows that are not near its own.
static bool serve_reader(const Tiler *tiler, const Stage *stage, int reader, Reach *reach) {
  Pool *pool = tiler->old->pool;
  const Reach theirs = tiler->reaches[reader];
  const Exprs nodes = stage_nodes(pool->arena, tiler->old->stages.items[reader]);
  FOR_EACH (const Expr *, node, nodes) {
    if (node->head.tensor != stage->target) continue;
    int at = 0;
    while (at < stage->target->rank && !has_index(read_subscripts(node)[at]->free, theirs.axis)) at++;
    const Range offsets =
        at < stage->target->rank ? find_offsets(pool, read_subscripts(node)[at], theirs.axis) : ANY_INTEGER;
    if (!is_near(offsets) || (reach->axis && reach->dimension != at)) return false;
    *reach = (Reach){.axis = bare_index(stage->subscripts[at]),
                     .halo = {lesser(reach->halo.low, theirs.halo.low + offsets.low),
                              greater(reach->halo.high, theirs.halo.high + offsets.high)},
                     .dimension = at};
    if (!reach->axis || !can_cut(tiler->old, stage, reach->axis)) return false;
  }
  return true;
}

static Reach find_reach(const Tiler *tiler, int place, const Index *axis) {
  const Stage *stage = tiler->old->stages.items[place];
  const Tensor *target = stage->target;
  Reach reach = {0};
  if (stage->scan) return reach;
  bool fits = target->role == ROLE_LET && !target->is_plain && target->rank < CKGEN_MAX_RANK;
  for (int reader = place + 1; fits && reader < tiler->old->stages.count; reader++)
    fits = serve_reader(tiler, stage, reader, &reach);
  if (fits && reach.axis) return reach;
  return (Reach){.axis = can_cut(tiler->old, stage, axis) ? axis : NULL, .dimension = -1};
}

// As many rows as stay in the second cache, unless the halos would then be much of the work.
static const Expr *block_length(const Tiler *tiler, const Machine *machine, int64_t halo) {
  Pool *pool = tiler->old->pool;
  const Expr *bytes = expr_integer(pool, 0);
  FOR_EACH (const Stage *, stage, tiler->old->stages) {
    const Reach reach = tiler->reaches[stage_at];
    if (!reach.axis || reach.halo.low == reach.halo.high) continue;
    bytes = expr_binary(pool, OP_ADD, bytes,
                        expr_clamp(pool, tensor_bytes(pool, stage->target, reach.dimension + 1), 1, INT32_MAX));
  }
  const Expr *rows = expr_binary(pool, OP_FLOOR_DIVIDE, expr_integer(pool, machine->caches[1].bytes / 8), bytes);
  const Expr *length = expr_clamp(pool, rows, lesser(ROWS_FOR_A_HALO * halo, LONGEST_BLOCK), LONGEST_BLOCK);
  expr_suggest_name(length, "block_rows", false);
  return length;
}

static void make_part(const Tiler *tiler, int place) {
  Pool *pool = tiler->old->pool;
  Reach *reach = &tiler->reaches[place];
  const Index *rows = tiler->halves.part;
  const Expr *first = expr_binary(pool, OP_MULTIPLY, expr_index(pool, tiler->halves.block), rows->bound);
  reach->start = first;
  reach->part = rows;
  if (reach->axis == rows->divided && reach->halo.low == reach->halo.high) return;
  if (reach->halo.low < 0)
    reach->start = expr_binary(pool, OP_MAX, expr_binary(pool, OP_ADD, first, expr_integer(pool, reach->halo.low)),
                               expr_integer(pool, 0));
  for (int at = 0; at < place; at++) {
    const Reach other = tiler->reaches[at];
    reach->part = other.part;
    if (other.axis == reach->axis && other.halo.low == reach->halo.low && other.halo.high == reach->halo.high) return;
  }
  const Expr *end =
      expr_binary(pool, OP_ADD, expr_binary(pool, OP_ADD, first, rows->extent), expr_integer(pool, reach->halo.high));
  const Expr *bound = expr_binary(pool, OP_ADD, rows->bound, expr_integer(pool, reach->halo.high - reach->halo.low));
  const Expr *count = expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_MIN, end, reach->axis->extent), reach->start);
  Index *part = new_index(pool, reach->axis->name, expr_binary(pool, OP_MIN, count, bound));
  part->bound = part->origin.length = bound;
  part->divided = reach->axis;
  part->whole = expr_binary(pool, OP_ADD, reach->start, expr_index(pool, part));
  reach->part = part;
}

// Gives the subscripts a block, in place, and the tensor that they are then for.
static const Tensor *tile_access(const Tiler *tiler, const Tensor *tensor, const Expr **subscripts) {
  Pool *pool = tiler->old->pool;
  if (tiler->writers[tensor->id] < 0) return tensor;
  const Reach reach = tiler->reaches[tiler->writers[tensor->id]];
  for (int at = tensor->rank; at > reach.dimension; at--) subscripts[at] = subscripts[at - 1];
  subscripts[reach.dimension + 1] =
      poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, subscripts[reach.dimension], reach.start));
  subscripts[reach.dimension] = expr_index(pool, tiler->halves.block);
  return tiler->kernel->tensors.items[tensor->id];
}

static const Expr *tile_node(void *data, const Expr *old, const Expr *const *operands) {
  const Tiler *tiler = data;
  const Expr *subscripts[CKGEN_MAX_RANK];
  if (!old->head.tensor) return bare_index(old) == tiler->own->axis ? tiler->own->part->whole : NULL;
  for (int at = 1; at < old->count; at++) subscripts[at - 1] = operands[at];
  const Tensor *tensor = tile_access(tiler, old->head.tensor, subscripts);
  return expr_read(tiler->old->pool, tensor, operands[0], subscripts);
}

static Stage *tile_stage(Tiler *tiler, int place) {
  Pool *pool = tiler->old->pool;
  const Stage *old = tiler->old->stages.items[place];
  const Reach *reach = tiler->own = &tiler->reaches[place];
  make_part(tiler, place);
  if (reach->dimension >= 0) {
    tiler->writers[old->target->id] = place;
    tiler->kernel->tensors.items[old->target->id] =
        halve_dimension(pool->arena, old->target, reach->dimension, (Halves){tiler->halves.block, reach->part, NULL});
  }
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  rewrite_stage(&(Rewriter){.pool = pool, .rule = tile_node, .data = tiler}, stage);
  stage->target = tile_access(tiler, old->target, stage->subscripts);
  stage->axes = halve_axes(pool->arena, old->axes, (Halves){tiler->halves.block, reach->part, NULL}, NULL);
  return stage;
}

Form with_halos(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Index *axis = NULL;
  if (machine->workers || old->stages.count > MOST_COPIED_STAGES) return (Form){0};
  for (place = old->stages.count - 1; place >= 0 && !axis; place--)
    axis = find_crossed_axis(old, old->stages.items[place]);
  if (!axis) return (Form){0};

  Tiler tiler = {.old = old,
                 .kernel = begin_form(old),
                 .reaches = NEW_ARRAY(pool->arena, Reach, old->stages.count),
                 .writers = NEW_ARRAY(pool->arena, int, old->tensors.count)};
  int64_t halo = 0;
  for (int at = old->stages.count - 1; at >= 0; at--) {
    const Reach reach = tiler.reaches[at] = find_reach(&tiler, at, axis);
    halo = greater(halo, reach.halo.high - reach.halo.low);
  }
  if (!halo) return (Form){0};
  tiler.halves = halve_axis_by(pool, axis, block_length(&tiler, machine, halo));
  for (int at = 0; at < old->tensors.count; at++) tiler.writers[at] = -1;
  FOR_EACH (Stage *, stage, old->stages) {
    Stage *tiled = tiler.reaches[stage_at].axis ? tile_stage(&tiler, stage_at) : stage;
    PUSH(pool->arena, tiler.kernel->stages, tiled);
  }
  return (Form){tiler.kernel, NULL};
}
