// Blocks a contraction for the caches, after Goto and van de Geijn with the operands' roles exchanged:
//
//   for m_block, n_block:             the tasks
//     for k_block:
//       pack right[k, n]              stays in the second cache
//       for m:
//         pack left[m, k]             a few rows, which stay in the first
//         for n: y[m, n] += sum(k)    a tile of registers
//
// The stages around it that have the same results are cut alike, and so find their block still in a cache. Only the
// blocks of the depth affect the bits, so the others can shrink until every share has a task.
#include "gen/rewrite/parts.h"

enum {
  DEPTH = 256,               // terms of a block: a run, as lowering would cut a long sum
  COLUMN_REGISTERS = 4,      // a multiple of the columns of every tile
  MOST_TERMS = 4096 * DEPTH, // the blocks are added in the working type, which would lose digits on more
};

bool are_columns_tasks(const Kernel *kernel, const Stage *site, const Contraction *contraction) {
  bool is_after = false;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (is_after && stage->scan == site->scan && can_tile(kernel, stage, contraction->row) &&
        !can_tile(kernel, stage, contraction->column) && !is_parameter(site->target))
      return false;
    is_after |= stage == site;
  }
  return true;
}

// How many of the outer axes of the depth are not within a block. The last of those is cut.
static int count_outer_depth(Indices depth, int64_t *length) {
  int outer = depth.count;
  for (*length = DEPTH; outer && range_within(depth.items[outer - 1]->extent->range, 1, *length); outer--)
    *length /= depth.items[outer - 1]->extent->range.high;
  return outer;
}

bool can_block(const Kernel *kernel, const Stage *stage, Contraction *contraction) {
  if (!may_reorder(kernel, stage) || !find_contraction(kernel->pool->arena, stage, contraction)) return false;
  int halved = 0;
  FOR_EACH (const Index *, axis, stage->axes) {
    if (!is_static(axis->extent) && (!axis->divided || is_reduced(stage, axis_at))) return false;
    // The other axes go outside those two.
    if (has_index(axis->extent->free, contraction->row) || has_index(axis->extent->free, contraction->column))
      return false;
    halved += axis->divided != NULL;
  }
  return stage->axes.count + BLOCK_AXES - halved <= CKGEN_MAX_RANK && !is_slight(contraction);
}

typedef struct {
  Kernel *kernel;
  const Kernel *whole; // before its depths were cut
  Stage *sum;
  Indices outer; // the axes of the loops around a block
  const Expr *continues, *needs;
} Blocker;

static void add_stage(const Blocker *blocker, Stage *stage) {
  PUSH(blocker->kernel->pool->arena, blocker->kernel->stages, stage);
}

// How many runs of an axis that may be short fit in a block.
static const Expr *count_runs(Pool *pool, const Index *axis, int64_t length) {
  return expr_clamp(
      pool, expr_binary(pool, OP_FLOOR_DIVIDE, expr_integer(pool, length), expr_clamp(pool, axis->extent, 1, length)),
      1, length);
}

// Moves the outer axes of the depth out past the row and the column.
static void cut_depth(Blocker *blocker, const Contraction *contraction) {
  Pool *pool = blocker->kernel->pool;
  Stage *sum = blocker->sum;
  const Expr *zero = expr_integer(pool, 0), *terms = count_combinations(pool, contraction->depth);
  int64_t length;
  const int outer = count_outer_depth(contraction->depth, &length);
  Indices inner = {0};
  // A panel has all axes but the row, and a block for each of the two that are cut.
  const bool has_room = sum->axes.count < CKGEN_MAX_RANK;
  FOR_EACH (const Index *, axis, sum->axes)
    if (!is_reduced(sum, axis_at) && axis != contraction->row && axis != contraction->column)
      PUSH(pool->arena, blocker->outer, axis);
  blocker->continues = expr_truth(pool, false);
  FOR_EACH (const Index *, axis, contraction->depth) {
    if (axis_at >= outer) {
      PUSH(pool->arena, inner, axis);
      continue;
    }
    Map values = {0};
    Halves halves = {twin_of(pool, &(Map){0}, axis), NULL, NULL};
    if (axis_at == outer - 1)
      halves = halve_axis(pool, axis, expr_integer(pool, length),
                          outer > 1 ? expr_clamp(pool, axis->extent, 0, length) : expr_integer(pool, length));
    if (axis_at == outer - 2 && has_room)
      halves = halve_axis_by(pool, axis, count_runs(pool, contraction->depth.items[outer - 1], length));
    map_put(pool->arena, &values, axis, halves.part ? halves.part->whole : expr_index(pool, halves.block));
    sum->body = substitute_indices(pool, &values, sum->body);
    PUSH(pool->arena, blocker->outer, halves.block);
    if (halves.part) PUSH(pool->arena, inner, halves.part);
    blocker->continues = expr_binary(pool, OP_OR, blocker->continues,
                                     expr_binary(pool, OP_NOT_EQUAL, expr_index(pool, halves.block), zero));
  }
  if (outer)
    blocker->needs = expr_binary(pool, OP_AND, blocker->needs,
                                 expr_binary(pool, OP_AND, expr_binary(pool, OP_GREATER, terms, zero),
                                             expr_binary(pool, OP_LESS_EQUAL, terms, expr_integer(pool, MOST_TERMS))));
  sum->axes = (Indices){0};
  FOR_EACH (const Index *, axis, blocker->outer) PUSH(pool->arena, sum->axes, axis);
  PUSH(pool->arena, sum->axes, contraction->row);
  PUSH(pool->arena, sum->axes, contraction->column);
  FOR_EACH (const Index *, axis, inner) PUSH(pool->arena, sum->axes, axis);
  sum->reduced = inner.count;
}

// The stages of the scan so far move up.
static void add_before_scan(const Blocker *blocker, Stage *stage) {
  Stages *stages = &blocker->kernel->stages;
  const Scan *scan = outermost(stage->scan);
  stage->scan = NULL;
  add_stage(blocker, stage);
  for (int at = stages->count - 1; at && outermost(stages->items[at - 1]->scan) == scan; at--) {
    stages->items[at] = stages->items[at - 1];
    stages->items[at - 1] = stage;
  }
}

// A copy reads along its operand's rows, whichever way those run. One that no step changes is made before the scan.
static const Stage *pack_side(const Blocker *blocker, const Expr *operand, const Index *side, Indices depth) {
  const bool is_fixed = place_before(blocker->whole, blocker->sum->scan, operand) >= 0;
  Arena *arena = blocker->kernel->pool->arena;
  const bool is_side_last = runs_along(arena, operand, side);
  Indices shape = {0};
  FOR_EACH (const Index *, axis, blocker->outer)
    if (!is_fixed || has_index(operand->free, axis)) PUSH(arena, shape, axis);
  if (!is_side_last) PUSH(arena, shape, side);
  FOR_EACH (const Index *, axis, depth)
    if (has_index(operand->free, axis)) PUSH(arena, shape, axis);
  if (is_side_last) PUSH(arena, shape, side);
  Stage *copy = pack_operand(blocker->kernel, blocker->sum, operand, shape);
  (is_fixed ? add_before_scan : add_stage)(blocker, copy);
  return copy;
}

// The sum over one block goes to a tile of registers, and is added from there.
static void add_blocks(const Blocker *blocker) {
  Pool *pool = blocker->kernel->pool;
  Stage *sum = blocker->sum, *adder = NEW(pool->arena, Stage);
  *adder = *sum;
  adder->axes.count -= sum->reduced;
  adder->reduction = REDUCE_NONE;
  adder->reduced = 0;
  adder->accumulates = true;
  sum->target = add_temporary(blocker->kernel, format(pool->arena, "%s_tile", sum->target->name), ROLE_LET,
                              type_of(sum->body), adder->axes);
  FOR_EACH (const Index *, axis, adder->axes) sum->subscripts[axis_at] = expr_index(pool, axis);
  adder->body = expr_binary(pool, OP_ADD, expr_read(pool, adder->target, blocker->continues, adder->subscripts),
                            expr_read(pool, sum->target, sum->guard, sum->subscripts));
  add_stage(blocker, sum);
  add_stage(blocker, adder);
}

static void block_stage(Blocker *blocker, const Stage *original, Contraction contraction) {
  Arena *arena = blocker->kernel->pool->arena;
  *(blocker->sum = NEW(arena, Stage)) = *original;
  blocker->outer = (Indices){0};
  cut_depth(blocker, &contraction);
  const Index *row = contraction.row;
  // An operand may have varied only with the axes that went outside.
  if (!find_contraction(arena, blocker->sum, &contraction) || contraction.row != row) contraction = (Contraction){0};
  FOR_EACH (const Expr *, operand, contraction.right)
    lay_in_strips(pack_side(blocker, operand, contraction.column, contraction.depth), contraction.column);
  for (int along_rows = 1; along_rows >= 0; along_rows--)
    FOR_EACH (const Expr *, operand, contraction.left)
      if (runs_along(arena, operand, contraction.row) == along_rows &&
          !is_ready(arena, blocker->kernel, operand, contraction.row))
        pack_side(blocker, operand, contraction.row, contraction.depth);
  if (is_integer_constant(blocker->continues, 0))
    add_stage(blocker, blocker->sum);
  else
    add_blocks(blocker);
}

// Partial sums cannot wait in an output that is narrower than they are, or that is also read.
static Kernel *with_wide_targets(const Kernel *old, const Contraction *site) {
  Pool *pool = old->pool;
  Kernel *kernel = begin_form(old);
  FOR_EACH (Stage *, stage, old->stages) {
    Contraction own;
    const Tensor *target = stage->target;
    const bool is_fit =
        target->role == ROLE_LET || (target->role == ROLE_OUT && target->dtype == dtype_of_real(old->real));
    if (is_fit || !can_block(old, stage, &own) || own.row != site->row || own.column != site->column) {
      PUSH(pool->arena, kernel->stages, stage);
      continue;
    }
    const Indices kept = {stage->axes.items, stage->axes.count - stage->reduced, 0};
    const Tensor *wide =
        add_temporary(kernel, format(pool->arena, "%s_sum", target->name), ROLE_LET, type_of(stage->body), kept);
    Stage *sum = NEW(pool->arena, Stage), *copy = NEW(pool->arena, Stage);
    *sum = *copy = *stage;
    sum->target = wide;
    FOR_EACH (const Index *, axis, kept) sum->subscripts[axis_at] = expr_index(pool, axis);
    copy->axes = kept;
    copy->reduction = REDUCE_NONE;
    copy->reduced = 0;
    copy->body = expr_read(pool, wide, sum->guard, sum->subscripts);
    PUSH(pool->arena, kernel->stages, sum);
    PUSH(pool->arena, kernel->stages, copy);
  }
  return kernel;
}

Form with_cache_blocks(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  Contraction contraction;
  if (!machine->caches[1].bytes || !can_block(old, site, &contraction) || contraction.column->divided ||
      !can_tile(old, site, contraction.column) || !(contraction.row->divided || can_tile(old, site, contraction.row)))
    return (Form){0};
  const int64_t most_columns = machine->caches[1].bytes / 2 / DEPTH / (old->real == TYPE_F32 ? 4 : 8);
  const bool shares_columns = !contraction.row->divided && !site->scan && are_columns_tasks(old, site, &contraction);
  Kernel *tiled = with_wide_targets(old, &contraction);
  const Index *row = contraction.row;
  if (!row->divided) {
    const Expr *most = expr_integer(pool, MOST_BLOCK_ROWS);
    const Halves rows = halve_axis(pool, row, shares_columns ? most : fair_length(old, row, MOST_BLOCK_ROWS, ROW_GRAIN),
                                   expr_clamp(pool, row->extent, 0, MOST_BLOCK_ROWS));
    tiled = with_tiled_axis(tiled, row, rows, NULL, site->scan);
    row = rows.part;
  }
  const Expr *most = expr_integer(pool, most_columns);
  const int64_t grain = (int64_t)COLUMN_REGISTERS * machine_lanes(machine, old->real);
  const Halves columns =
      halve_axis(pool, contraction.column,
                 shares_columns ? fair_length(old, contraction.column, most_columns, grain) : most, most);
  tiled = with_tiled_axis(tiled, contraction.column, columns, row, site->scan);

  Blocker blocker = {.kernel = begin_form(tiled), .whole = tiled, .needs = expr_truth(pool, true)};
  FOR_EACH (Stage *, stage, tiled->stages) {
    if (can_block(tiled, stage, &contraction) && contraction.row == row && contraction.column == columns.part)
      block_stage(&blocker, stage, contraction);
    else
      add_stage(&blocker, stage);
  }
  return (Form){blocker.kernel, blocker.needs};
}

// Packed once before the scan, the matrix serves every step of every row.
Form with_fixed_matrix_in_blocks(const Kernel *old, const Machine *machine, int place) {
  enum { FEWEST_ROWS = 12, FEWEST_STEPS = 2, FEWEST_REGISTERS = 2 };
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  Contraction contraction;
  if (!site->scan || !machine->register_bytes || !can_block(old, site, &contraction)) return (Form){0};
  FOR_EACH (const Expr *, operand, contraction.right)
    if (place_before(old, site->scan, operand) < 0) return (Form){0};
  const Expr *repays =
      expr_binary(pool, OP_AND, expr_with_integer(pool, OP_GREATER_EQUAL, site->scan->index->extent, FEWEST_STEPS),
                  expr_with_integer(pool, OP_GREATER_EQUAL, bound_of(contraction.row), FEWEST_ROWS));
  const Expr *fills = expr_with_integer(pool, OP_GREATER_EQUAL, bound_of(contraction.column),
                                        (int64_t)FEWEST_REGISTERS * machine_lanes(machine, old->real));
  const Form form = with_cache_blocks(old, machine, place);
  return (Form){form.kernel, both_needs(pool, both_needs(pool, repays, fills), form.needs)};
}
