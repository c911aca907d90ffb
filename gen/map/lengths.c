// Guesses the lengths that only a call knows, for each shape of call that a schedule should suit.
#include "gen/map/gpu.h"
#include "gen/rewrite/parts.h"

#include <math.h>

enum { TEXT_BUDGET = 2000, SHORT_ROW = 96, SHORT_AXIS = 48, FEW_ROWS = 16, SEGMENT = 12 };

static const double NEVER = 1e6; // iterations, for a loop that the call is too short for

// A device is given large work. With short rows, the last of several unknown axes gives its length to the first.
static double guess_length(const Outlook *outlook, CallShape shape, const Index *index) {
  const Stage *stage = map_get(&outlook->assumptions.ranks, index);
  const Index *first = NULL, *last = NULL;
  double known = 1, unknown = 0;
  if (!stage) return 256;
  FOR_EACH (const Index *, axis, stage->axes) {
    const int64_t limit = limit_of(outlook, axis);
    if (is_constant(axis->extent) || axis->extent == outlook->row) {
      known *= is_constant(axis->extent) ? (double)greater(limit, 1) : (double)outlook->length;
      continue;
    }
    first = first ? first : axis;
    last = axis;
    unknown++;
  }
  // The first axis around a scan counts sequences, which are few.
  const bool is_few = shape == CALL_FEW_ROWS;
  if (stage->scan && unknown > 1)
    return index == first ? (is_few ? 1 : 4) : fmax(pow(0x1p17 / known, 1 / (unknown - 1)), 8);
  const double length = fmax(pow((stage->scan ? 0x1p19 : unknown > 2 ? 0x1p32 : 0x1p25) / known, 1 / unknown), 64);
  if (is_few && index == first && stage->axes.count > 1 && !is_reduced(stage, find_index(stage->axes, index)))
    return unknown > 3 ? 2 : fmax(length / (unknown > 1 ? 256 : 8), FEW_ROWS);
  if (shape == CALL_SHORT_ROWS && unknown > 2)
    return index == first ? length * pow(length / SHORT_AXIS, unknown - 1) : SHORT_AXIS;
  const double share = shape == CALL_SHORT_ROWS && unknown == 2 ? length / SHORT_ROW : 1;
  return index == last ? length / share : length * share;
}

static double length_when_spread(const Spread *spread, const Index *index) {
  enum { BLOCKS = 256, BLOCK_LENGTH = 256, OTHER_AXIS = 128 };
  const int64_t most = greater(index->extent->range.high, 1);
  if (is_constant(index->extent) || index->divided) return (double)(most < INT32_MAX ? most : BLOCK_LENGTH);
  if (is_block_count(index)) return BLOCKS;
  FOR_EACH (const Index *, row, spread->rows)
    if (row->extent == index->extent) return spread->length;
  return (double)lesser(most, OTHER_AXIS);
}

static double length_of(const Outlook *outlook, CallShape shape, const Index *index) {
  const Origin origin = index->origin;
  if (outlook->spread) return length_when_spread(outlook->spread, index);
  if (index->extent == outlook->row) return (double)outlook->length / (shape == CALL_SHORT_ROWS ? 4 : 1);
  if (is_constant(index->extent) || index->divided) return (double)greater(index->extent->range.high, 1);
  if (!origin.parts[0]) return fmin(guess_length(outlook, shape, index), (double)greater(index->extent->range.high, 1));
  return ceil(length_of(outlook, shape, origin.parts[0]) *
              (origin.parts[1] ? length_of(outlook, shape, origin.parts[1]) : 1) / origin.divisor);
}

void guess_lengths(const Outlook *outlook, Nest *nest) {
  if (nest->kind == NEST_STAGE) return;
  const bool is_open_scan = nest->scan && !is_constant(nest->index->extent);
  for (CallShape shape = 0; shape < CALL_SHAPES; shape++)
    nest->lengths[shape] = is_open_scan ? likely_steps(nest->scan, outlook->assumptions.scan_steps)
                                        : length_of(outlook, shape, nest->index);
  FOR_EACH (Nest *, child, nest->children) guess_lengths(outlook, child);
}

// Notes the indices whose extents come from data and which count from a place that data gives, as along a sparse row.
static void find_segments(Arena *arena, const Stage *stage, Map *segments) {
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; op_of(node) == OP_ADD && at < 2; at++) {
      const Index *index = bare_index(node->operands[at]);
      if (index && index->extent->reads && node->operands[!at]->reads) map_put(arena, segments, index, index);
    }
}

Assumptions assume(Arena *arena, const Kernel *kernel, const Machine *machine, int64_t scan_steps) {
  Assumptions assumptions = {.machine = machine,
                             .kernel = kernel,
                             .scan_steps = scan_steps,
                             .text_budget = TEXT_BUDGET,
                             .effort = NEW(arena, int64_t)};
  // Less is spent on what seldom runs: portable code, and the fallback of a kernel whose author has named its sizes.
  if (kernel->is_fallback) assumptions.text_budget /= 4;
  if (!machine->register_bytes) assumptions.text_budget /= 8;
  FOR_EACH (const Stage *, stage, kernel->stages)
    FOR_EACH (const Index *, axis, stage->axes) {
      const Stage *widest = map_get(&assumptions.ranks, axis);
      if (!widest || widest->axes.count < stage->axes.count) map_put(arena, &assumptions.ranks, axis, stage);
    }
  FOR_EACH (const Stage *, stage, kernel->stages) find_segments(arena, stage, &assumptions.segments);
  return assumptions;
}

// The mean of the values that the spec's author named for an extent, which are the best guess at the others; or 0.
static double named_length(const Assumptions *assumptions, const Expr *extent) {
  const CkgenSize *size = op_of(extent) == OP_SIZE ? &assumptions->kernel->sizes.items[integer_of(extent)] : NULL;
  double named = 0;
  for (int at = 0; size && at < size->specialized_count; at++)
    named += (double)size->specialized[at] / size->specialized_count;
  return named;
}

Assumptions assume_sizes(Arena *arena, Assumptions general, const int64_t *sizes) {
  general.sizes = sizes;
  general.lengths = NEW(arena, Map);
  const Scan *scan = find_open_scan(general.kernel);
  if (scan && typical_value(&general, scan->index->extent) > 0)
    general.scan_steps = (int64_t)typical_value(&general, scan->index->extent);
  return general;
}

// The sizes of a typical call are guessed one by one, so an extent such as H // G says nothing.
static double evaluate_typical(const Assumptions *assumptions, const Expr *expr) {
  Arena *arena = assumptions->kernel->pool->arena;
  const Exprs nodes = postorder(arena, &expr, 1);
  Number *values = NEW_ARRAY(arena, Number, nodes.count);
  Map by_node = {0};
  int sizes = 0;
  bool divides = false;
  FOR_EACH (const Expr *, node, nodes) {
    Number operands[MAX_OPERANDS] = {0};
    for (int at = 0; at < node->count; at++) operands[at] = *(Number *)map_get(&by_node, node->operands[at]);
    if (node == expr_shares(assumptions->kernel))
      values[node_at].integer = 1;
    else if (op_of(node) == OP_SIZE)
      values[node_at].integer = assumptions->sizes[integer_of(node)];
    else if (op_of(node) == OP_SELECT)
      values[node_at] = operands[operands[0].integer ? 1 : 2];
    else if (!is_function(op_of(node)))
      values[node_at] = is_constant(node) ? node->head.number
                                          : apply_op(op_of(node), type_of(node), type_of(node->operands[0]), operands);
    if (is_function(op_of(node)) || (op_of(node) == OP_SIZE && !values[node_at].integer)) return -1;
    sizes += op_of(node) == OP_SIZE && node != expr_shares(assumptions->kernel);
    divides |= (op_of(node) == OP_FLOOR_DIVIDE || op_of(node) == OP_MODULO) && node->operands[1]->range.low < 1;
    map_put(arena, &by_node, node, &values[node_at]);
  }
  if (sizes > 1 && (divides || values[nodes.count - 1].integer < 1)) return -1;
  return (double)greater(values[nodes.count - 1].integer, 1);
}

double typical_value(const Assumptions *assumptions, const Expr *expr) {
  if (is_constant(expr)) return (double)greater(integer_of(expr), 1);
  if (!assumptions->sizes || !is_static(expr)) return -1;
  Arena *arena = assumptions->kernel->pool->arena;
  double *value = map_get(assumptions->lengths, expr);
  if (value) return *value;
  map_put(arena, assumptions->lengths, expr, value = NEW(arena, double));
  return *value = evaluate_typical(assumptions, expr);
}

bool fails_in_call(const Assumptions *assumptions, const Expr *condition) {
  Pool *pool = assumptions->kernel->pool;
  return condition &&
         typical_value(assumptions, expr_select(pool, condition, expr_integer(pool, 1), expr_integer(pool, 2))) > 1;
}

// The extent at its longest, as an expression of the sizes; or NULL.
static const Expr *longest_extent(Pool *pool, const Index *index) {
  const Expr *bound = bound_of(index);
  // The bound of one that is read may be only that of a type.
  if (index->extent->reads) return bound && bound->range.low < UINT16_MAX ? bound : NULL;
  if (bound) return bound;
  Map values = {0};
  FOR_EACH (const Index *, outer, index->extent->free)
    map_put(pool->arena, &values, outer, expr_binary(pool, OP_SUBTRACT, outer->extent, expr_integer(pool, 1)));
  return substitute_indices(pool, &values, index->extent);
}

static double typical_length(const Assumptions *assumptions, const Index *index);

static double evaluate_length(const Assumptions *assumptions, const Index *index) {
  const Origin origin = index->origin;
  const double block = origin.length ? typical_value(assumptions, origin.length) : -1;
  if (index->divided) {
    const double whole = typical_length(assumptions, index->divided);
    return whole < 0 ? -1 : fmin(whole, block > 0 ? block : (double)index->extent->range.high);
  }
  const Expr *longest = origin.parts[0] ? NULL : longest_extent(assumptions->kernel->pool, index);
  if (!origin.parts[0]) return longest ? typical_value(assumptions, longest) : -1;
  const double first = typical_length(assumptions, origin.parts[0]),
               second = origin.parts[1] ? typical_length(assumptions, origin.parts[1]) : 1;
  return first < 0 || second < 0 ? -1 : fmax(first * second / (block > 0 ? block : origin.divisor), 1);
}

// The length of an index in the typical call, or -1. The last block of an axis counts as a fraction.
static double typical_length(const Assumptions *assumptions, const Index *index) {
  if (!assumptions->sizes) return -1;
  Arena *arena = assumptions->kernel->pool->arena;
  double *length = map_get(assumptions->lengths, index);
  if (length) return *length;
  map_put(arena, assumptions->lengths, index, length = NEW(arena, double));
  return *length = evaluate_length(assumptions, index);
}

// An unknown extent is taken to be the shorter, the more axes it shares a stage with.
double likely_length(const Assumptions *assumptions, const Index *index) {
  const Origin origin = index->origin;
  const double typical = typical_length(assumptions, index);
  if (typical > 0) return typical;
  if (is_constant(index->extent)) return (double)greater(integer_of(index->extent), 1);
  if (index->divided) return (double)(origin.length ? origin.length : index->extent)->range.high;
  if (origin.parts[0])
    return likely_length(assumptions, origin.parts[0]) *
           (origin.parts[1] ? likely_length(assumptions, origin.parts[1]) : 1) / origin.divisor;
  if (map_get(&assumptions->segments, index)) return SEGMENT;
  if (named_length(assumptions, index->extent) >= 1) return named_length(assumptions, index->extent);
  const Stage *widest = map_get(&assumptions->ranks, index);
  const int axes = widest ? widest->axes.count + (widest->scan != NULL) : 1; // none has an axis that was split
  return axes <= 2 ? 1024 : axes == 3 ? 256 : 64;
}

double likely_steps(const Scan *scan, int64_t steps) {
  return scan->outer || scan->has_segments ? sqrt((double)steps) : (double)steps;
}

Bodies list_bodies(const Assumptions *assumptions, const Nest *loop) {
  const double length = loop->scan || loop->unrolled ? -1 : typical_length(assumptions, loop->index);
  if (length <= 0) return (Bodies){0};
  const double copies = loop->lanes > 1 ? ceil(length / loop->lanes) : length, whole = floor(copies / loop->copies),
               rest = copies - whole * loop->copies;
  if (backs_up(loop))
    return (Bodies){1, {{loop->copies, length < (double)least_extent(loop) ? NEVER : ceil(copies / loop->copies)}}};
  Bodies bodies = {1, {{loop->copies, whole}}};
  if (rest == 0) return bodies;
  // The last block of an axis counts as a fraction of one.
  const int width = is_constant(loop->index->extent)                      ? (int)ceil(rest)
                    : rest >= 2 && pairs_rest(assumptions->machine, loop) ? 2
                                                                          : 1;
  const double wide = width > 1 ? floor(rest / width) : 0;
  if (wide > 0) bodies.items[bodies.count++] = (Body){width, wide};
  if (rest > wide * width) bodies.items[bodies.count++] = (Body){1, rest - wide * width};
  return bodies;
}

double iteration_count(const Assumptions *assumptions, const Nest *loop) {
  const Expr *extent = loop->index->extent;
  if (loop->scan && loop->scan->outer) extent = loop->scan->segment_length;
  const Bodies bodies = list_bodies(assumptions, loop);
  // A body with fewer copies has less to overlap.
  double count = 0;
  FOR_EACH (Body, body, bodies) count += body.runs * sqrt((double)body.copies / loop->copies);
  if (bodies.count) return count;
  if (is_constant(extent)) return (double)divide_up(greater(integer_of(extent), 1), loop->lanes) / loop->copies;
  if (loop->scan) return likely_steps(loop->scan, assumptions->scan_steps);
  const double length = likely_length(assumptions, loop->index), steps = length / (double)step_of(loop);
  if (named_length(assumptions, extent) < 1) return steps;
  // What is left over runs a copy at a time, which is slower.
  return loop->lanes > 1 ? ceil(steps) : (length + (loop->copies - 1) / 2.0) / loop->copies;
}
