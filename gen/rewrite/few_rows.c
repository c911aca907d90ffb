// Gives a device tasks where a call has few results and many terms for each, as a softmax over one long row has. The
// terms go in blocks, and further launches join those in order. The sizes alone decide, so the bits repeat.
#include "gen/rewrite/parts.h"
#include "gen/rewrite/softmax.h"

enum {
  BLOCK_TERMS = 1024, // a few for each thread
  BLOCK_SLICES = 128, // of a block, where each place on the axis has many terms
  // One processor reads these in about the time that a few more launches take.
  FEWEST_TERMS = 1 << 16,
  // A contraction has partial results for each block, and a tile of them for each block of threads.
  PRODUCT_TERMS = 256,
  FEWEST_PRODUCT_TERMS = 4096,
  TILE_SIDE = 16,
  // A block of a scatter runs on one thread, and must repay its own bins.
  FEWEST_SCATTERED = 256,
  TERMS_FOR_A_BIN = 4,
  FEWEST_BLOCKS = 4,
  FEWEST_STEPS = 1024,
  CARRIES_FOR_A_PROCESSOR = 32,
  HEADS_FOR_A_PROCESSOR = 4, // since one alone waits for its keys most of the time
};

// Whether they would leave half the processors idle, at so many for each.
static const Expr *are_few(const Machine *machine, Pool *pool, Indices rows, int each) {
  return expr_with_integer(pool, OP_LESS_EQUAL, multiply_bounds(pool, rows, (Indices){0}),
                           (int64_t)machine->processors / 2 * each);
}

// Where one size counts both, the results cannot be few beside the terms.
static bool has_extent_among(Indices rows, const Index *axis) {
  FOR_EACH (const Index *, row, rows)
    if (row->extent == axis->extent) return true;
  return false;
}

// The most terms that some stage has along the axis for one result of `site`.
static const Expr *count_terms(const Kernel *kernel, const Stage *site, const Index *axis) {
  const Stage *widest = site;
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (has_index(stage->axes, axis) && stage->axes.count > widest->axes.count) widest = stage;
  return multiply_bounds(kernel->pool, widest->axes, result_axes(site));
}

// Otherwise most of the work may lie elsewhere, and have tasks enough and variants of its own.
static bool do_all_reduce(const Kernel *kernel, const Index *axis) {
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (stage->reduction && !sums_over(stage, axis) && LAST(stage->axes)->extent->range.high >= BLOCK_SLICES)
      return false;
  return true;
}

static Spread split_reduction(const Kernel *old, const Machine *machine, const Stage *site, const Index *axis) {
  Pool *pool = old->pool;
  if (!do_all_reduce(old, axis) || has_extent_among(result_axes(site), axis)) return (Spread){0};
  const bool is_product = !joined_axis(old, site, SPLIT_FOR_TASKS);
  const Expr *terms = count_terms(old, site, axis);
  const int64_t length = is_product ? PRODUCT_TERMS : terms == axis->extent ? BLOCK_TERMS : BLOCK_SLICES;
  const Expr *needs =
      expr_binary(pool, OP_AND, are_few(machine, pool, result_axes(site), is_product ? TILE_SIDE * TILE_SIDE : 1),
                  expr_with_integer(pool, OP_GREATER_EQUAL, terms, is_product ? FEWEST_PRODUCT_TERMS : FEWEST_TERMS));
  if (terms != axis->extent)
    needs = both_needs(pool, needs, expr_with_integer(pool, OP_GREATER_EQUAL, axis->extent, FEWEST_BLOCKS * length));
  return (Spread){{with_split_axis(old, axis, expr_integer(pool, length), SPLIT_FOR_A_DEVICE), needs},
                  result_axes(site),
                  is_product ? 2 * TILE_SIDE : 1};
}

static Spread split_scatter(const Kernel *old, const Machine *machine, const Stage *site, const Index *axis) {
  Pool *pool = old->pool;
  if (machine->lacks_f64 && site->target->type == TYPE_F64) return (Spread){0};
  const Expr *length = expr_integer(pool, TERMS_FOR_A_BIN);
  for (int at = 0; at < site->target->rank; at++)
    length = expr_binary(pool, OP_COUNT_PRODUCT, length, site->target->dimensions[at]);
  const Expr *each = expr_clamp(pool, multiply_bounds(pool, site->axes, (Indices){&axis, 1, 0}), 1, INT32_MAX);
  // A count that overflowed is negative, and the call is refused.
  length = expr_clamp(pool, expr_binary(pool, OP_FLOOR_DIVIDE, length, each), FEWEST_SCATTERED, INT32_MAX);
  expr_suggest_name(length, format(pool->arena, "%s_block_length", axis->name), false);
  const Indices rows = {site->axes.items, find_index(site->axes, axis), 0};
  const Expr *needs =
      expr_binary(pool, OP_GREATER_EQUAL, axis->extent, expr_with_integer(pool, OP_MULTIPLY, length, FEWEST_BLOCKS));
  return (Spread){{with_split_axis(old, axis, length, SPLIT_FOR_A_DEVICE),
                   both_needs(pool, needs, are_few(machine, pool, rows, 1))},
                  rows,
                  1};
}

// Attention takes its keys in blocks without a pass for the maximum, and skips those that a mask hides.
static Spread spread_keys(const Kernel *old, const Machine *machine) {
  for (int place = 0; place < old->stages.count; place++) {
    Softmax softmax;
    if (!find_softmax(old, place, &softmax) || has_extent_among(softmax.rows, softmax.key)) continue;
    Form form = with_keys_as_tasks(old, machine, place);
    if (!form.kernel) continue;
    form.needs = both_needs(old->pool, form.needs, are_few(machine, old->pool, softmax.rows, HEADS_FOR_A_PROCESSOR));
    return (Spread){form, softmax.rows, 1};
  }
  return (Spread){0};
}

// Each element of a carry has one thread otherwise. One with more axes than a row and a channel has enough of those.
static Spread spread_steps(const Kernel *old, const Machine *machine) {
  Pool *pool = old->pool;
  const Scan *scan = find_open_scan(old);
  const Stage *widest = NULL;
  int place = -1;
  FOR_EACH (const Stage *, stage, old->stages) {
    if (!scan || stage->scan != scan) continue;
    if (!widest) place = stage_at;
    if (!widest || stage->axes.count > widest->axes.count) widest = stage;
  }
  Form form = widest && widest->axes.count <= 2 ? with_steps_in_blocks(old, machine, place) : (Form){0};
  if (!form.kernel) return (Spread){0};
  const Expr *is_long = expr_with_integer(pool, OP_GREATER_EQUAL, scan->index->extent, FEWEST_STEPS);
  form.needs = both_needs(pool, is_long, are_few(machine, pool, result_axes(widest), CARRIES_FOR_A_PROCESSOR));
  return (Spread){form, result_axes(widest), 1};
}

static Spread spread_terms(const Kernel *old, const Machine *machine) {
  // The stage with the fewest axes of results is the first to lack tasks.
  const Stage *site = NULL;
  int fewest = MAX_AXES;
  FOR_EACH (const Stage *, stage, old->stages) {
    const Index *axis = joined_axis(old, stage, SPLIT_FOR_A_DEVICE);
    if (!axis || axis->extent->range.high < (int64_t)FEWEST_BLOCKS * BLOCK_SLICES ||
        find_index(stage->axes, axis) >= fewest)
      continue;
    site = stage;
    fewest = find_index(stage->axes, axis);
  }
  if (!site) return (Spread){0};
  const Index *axis = site->axes.items[fewest];
  return site->scatters ? split_scatter(old, machine, site, axis) : split_reduction(old, machine, site, axis);
}

Spread with_few_rows_spread(const Kernel *old, const Machine *machine) {
  if (old->stages.count > MOST_COPIED_STAGES) return (Spread){0};
  Spread spread = spread_keys(old, machine);
  if (!spread.form.kernel) spread = spread_steps(old, machine);
  return spread.form.kernel ? spread : spread_terms(old, machine);
}
