// Lowers a schedule's loops. A loop becomes a body of whole steps and a masked one for the rest. Which of
// them an element falls in depends on the sizes alone, since shares begin at whole steps. Beside an interior that is
// not so, and there every body gives an element the same bits.
#include "gen/ir/packing.h"
#include "gen/lower/lowering.h"

Cursor *place_cursor(Lowering *lowering, const Index *index, Cursor cursor) {
  Cursor *placed = NEW(lowering->arena, Cursor);
  *placed = cursor;
  placed->end = cursor.copies;
  placed->block = lowering->builder.block;
  map_put(lowering->arena, &lowering->cursors, index, placed);
  return placed;
}

void first_copy(Lowering *lowering, const Nest *leaf, Indices axes) {
  lowering->leaf = leaf;
  lowering->builder.purpose = leaf->profile->stage->target->name;
  lowering->stamp++;
  FOR_EACH (const Index *, axis, axes) cursor_of(lowering, axis)->copy = cursor_of(lowering, axis)->first;
}

bool next_copy(Lowering *lowering, Indices axes) {
  lowering->stamp++;
  for (int at = axes.count - 1; at >= 0; at--) {
    Cursor *cursor = cursor_of(lowering, axes.items[at]);
    if (++cursor->copy < cursor->end) return true;
    cursor->copy = cursor->first;
  }
  return false;
}

int count_copies(const Lowering *lowering, Indices axes) {
  int count = 1;
  FOR_EACH (const Index *, axis, axes) count *= cursor_of(lowering, axis)->copies;
  return count;
}

int current_copy(const Lowering *lowering, Indices axes) {
  int at = 0;
  FOR_EACH (const Index *, axis, axes) at = at * cursor_of(lowering, axis)->copies + cursor_of(lowering, axis)->copy;
  return at;
}

const Cursor *lane_cursor(const Lowering *lowering) {
  for (const Nest *loop = lowering->leaf; loop; loop = loop->parent)
    if (loop->lanes > 1) return takes_lanes_in_turn(lowering->leaf) ? NULL : cursor_of(lowering, loop->index);
  return NULL;
}

Instruction *live_lanes(const Lowering *lowering) {
  const Cursor *cursor = lane_cursor(lowering);
  if (cursor && cursor->masks) return cursor->masks[cursor->copy];
  if (cursor && cursor->row_masks) return cursor->row_masks[current_copy(lowering, cursor->rows)];
  return cursor && cursor->copy == cursor->copies - 1 ? cursor->last_mask : NULL;
}

// Comments ------------------------------------------------------------------------------------------------------------

// The statements of a chain of loops are quoted above it, once for all its bodies.
static bool is_chain(const Nest *nest) {
  FOR_EACH (const Nest *, child, nest->children)
    if (child->kind != NEST_STAGE && (nest->children.count > 1 || !is_chain(child))) return false;
  return nest->kind != NEST_SCAN;
}

static void quote_statements(Lowering *lowering, const Nest *nest) {
  for (int at = nest->first; at <= nest->last; at++)
    FOR_EACH (const char *, text, lowering->schedule->leaves.items[at]->profile->stage->texts) {
      if (text != lowering->last_comment) append_comment(&lowering->builder, text);
      lowering->last_comment = text;
    }
}

// Loops ---------------------------------------------------------------------------------------------------------------

static void lower_stage(Lowering *lowering, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  if (lowering->root && !stage->reduction) {
    lower_thread_stage(lowering, leaf);
    return;
  }
  if (leaf->profile->long_chain) interleave_chains(lowering, leaf);
  batch_functions(lowering, leaf);
  if (stage->reduction) {
    accumulate(lowering, leaf);
    return;
  }
  first_copy(lowering, leaf, stage->axes);
  do {
    if (op_of(stage->body) == OP_ROW)
      store_row(lowering);
    else
      lower_store(lowering, lower_expr(lowering, stage->body));
  } while (next_copy(lowering, stage->axes));
  finish_stores(lowering);
}

// A loop through the live lanes of the current copies, whose values wait on the stack.
static void lower_lanes_in_turn(Lowering *lowering, const Nest *leaf) {
  enum { LANES_AT_ONCE = 4 };
  Builder *builder = &lowering->builder;
  const Index *axis = leaf->parent->index;
  Cursor *lanes = cursor_of(lowering, axis);
  Instruction *end = build_integer(builder, (int64_t)lanes->end * lanes->lanes);
  const Instruction *mask = lanes->end == lanes->copies ? lanes->last_mask : NULL;
  if (mask) {
    Instruction *live = build_binary(builder, OP_SUBTRACT, mask->operands[1], mask->operands[0]);
    live = build_binary(builder, OP_MIN, live, build_integer(builder, lanes->lanes));
    end = build_binary(builder, OP_ADD, live, build_integer(builder, (int64_t)(lanes->end - 1) * lanes->lanes));
  }
  const int step = mask ? 1 : (int)lesser(LANES_AT_ONCE, lanes->lanes);
  Instruction *lane =
      open_loop(builder, "lane", build_integer(builder, (int64_t)lanes->first * lanes->lanes), end, step)->counter;
  Cursor *one = place_cursor(
      lowering, axis,
      (Cursor){.start = build_binary(builder, OP_ADD, lanes->start, lane), .lanes = 1, .copies = step, .own = lane});
  for (; one->first < step; one->first++) {
    one->end = one->first + 1;
    const bool is_guarded = open_guard(lowering, leaf);
    lower_stage(lowering, leaf);
    if (is_guarded) close_block(builder);
  }
  close_block(builder);
  map_put(lowering->arena, &lowering->cursors, axis, lanes);
}

void lower_body(Lowering *lowering, const Nest *loop, Cursor cursor, bool quoted) {
  cursor.lanes = loop->lanes;
  lower_prefetches(lowering, loop, cursor);
  // Copies must be side by side only to share inner loops or to overlap long chains. One after another, they need fewer
  // registers.
  int together = is_innermost(loop) && !lowering->root ? 1 : cursor.copies;
  FOR_EACH (const Nest *, child, loop->children)
    if (child->kind == NEST_STAGE && !loop->pinned && (has_functions(child) || child->profile->long_chain))
      together = (int)greater(together, BATCH);
    else if (child->kind == NEST_STAGE && child->profile->has_shorts && loop->lanes > 1)
      together = (int)greater(together, 2);
  Cursor *placed = place_cursor(lowering, loop->index, cursor);
  if (!quoted) lowering->last_comment = NULL;
  open_homes(lowering, loop);
  for (placed->first = 0; placed->first < cursor.copies; placed->first = placed->end) {
    placed->copy = placed->first;
    placed->end = (int)lesser(placed->first + together, cursor.copies);
    FOR_EACH (const Nest *, child, loop->children) lower_nest(lowering, child, quoted, NULL);
  }
  release_prefetches(lowering, 0);
  prefetch_streams(lowering, loop);
  if (!lowering->signals || loop != lowering->root) lower_barrier(lowering, loop->barrier_after_step);
  map_put(lowering->arena, &lowering->cursors, loop->index, NULL);
}

Instruction *lanes_below(Lowering *lowering, Instruction *start, Instruction *bound) {
  const Instruction model = {
      .op = OP_LANES_BELOW, .type = TYPE_BOOL, .varying = true, .operands = {start, bound}, .name = "live"};
  return build(&lowering->builder, model);
}

// The copies that cover `count` elements from `start`.
static Cursor cover(Lowering *lowering, const Nest *loop, Instruction *start, int64_t count) {
  Builder *builder = &lowering->builder;
  Cursor cursor = {.start = start, .copies = (int)divide_up(count, loop->lanes)};
  if (count % loop->lanes)
    cursor.last_mask = lanes_below(lowering, build_integer(builder, 0), build_integer(builder, count % loop->lanes));
  return cursor;
}

Instruction *lower_whole_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool has_rest, bool quoted) {
  Instruction *whole = open_loop(&lowering->builder, loop->index->name, stretch.begin, stretch.end, step_of(loop));
  whole->least_left = has_rest ? step_of(loop) : 1;
  lower_body(lowering, loop, (Cursor){.start = whole->counter, .copies = loop->copies}, quoted);
  close_block(&lowering->builder);
  return whole;
}

// Steps that need only one lane of their last copy.
static Instruction *lower_masked_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  Instruction *wide = open_loop(builder, loop->index->name, stretch.begin, stretch.end, step_of(loop));
  wide->least_left = step_of(loop) - loop->lanes + 1;
  Instruction *last = build_binary(builder, OP_ADD, wide->counter, build_integer(builder, wide->least_left - 1));
  lower_body(
      lowering, loop,
      (Cursor){.start = wide->counter, .copies = loop->copies, .last_mask = lanes_below(lowering, last, stretch.end)},
      quoted);
  close_block(builder);
  return wide;
}

static void lower_constant_steps(Lowering *lowering, const Nest *loop, Stretch stretch, int64_t extent, bool quoted) {
  Builder *builder = &lowering->builder;
  const int64_t step = step_of(loop), rest = greater(extent, 0) % step;
  Instruction *whole = NULL;
  if (extent >= step && !loop->unrolled)
    whole = lower_whole_steps(lowering, loop, stretch, rest > 0, quoted);
  else if (extent >= step)
    lower_body(lowering, loop, cover(lowering, loop, stretch.begin, step), quoted);
  if (!rest) return;
  Instruction *start = build_integer(builder, extent - rest);
  if (stretch.partial) {
    open_loop(builder, loop->index->name, whole ? NULL : stretch.begin, stretch.end, step)->resumes = whole;
    start = builder->block->owner->counter;
  }
  lower_body(lowering, loop, cover(lowering, loop, start, rest), quoted);
  if (stretch.partial) close_block(builder);
}

// What whole registers leave over. Its place and its mask depend on the extent alone, so they leave the outer loops.
static void lower_last_register(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  Instruction *start = build_binary(builder, OP_BIT_AND, stretch.extent, build_integer(builder, -loop->lanes));
  suggest_name(start, format(lowering->arena, "%s_rest", loop->index->name));
  Instruction *mask = lanes_below(lowering, start, stretch.extent),
              *runs = build_binary(builder, OP_LESS, start, stretch.end);
  if (stretch.partial || loop->index->extent->range.low < 0)
    runs = build_binary(builder, OP_AND, build_binary(builder, OP_LESS_EQUAL, stretch.begin, start), runs);
  open_if(builder, runs);
  lower_body(lowering, loop, (Cursor){.start = start, .copies = 1, .last_mask = mask}, quoted);
  close_block(builder);
}

// One copy at a time, from where `before` stopped, or else from the stretch's beginning.
static Instruction *lower_single_steps(Lowering *lowering, const Nest *loop, Stretch stretch, Instruction *before,
                                       Instruction *end, bool quoted) {
  Instruction *steps =
      open_loop(&lowering->builder, loop->index->name, before ? NULL : stretch.begin, end, loop->lanes);
  steps->resumes = before;
  Instruction *mask = loop->lanes > 1 ? lanes_below(lowering, steps->counter, stretch.end) : NULL;
  lower_body(lowering, loop, (Cursor){.start = steps->counter, .copies = 1, .last_mask = mask}, quoted);
  close_block(&lowering->builder);
  return steps;
}

// Where a mask costs branches, the whole registers that are left get a body without one.
static bool has_plain_rest(const Lowering *lowering, const Nest *loop) {
  return !lowering->machine->masks_accesses && loop->lanes > 1 && loop->copies > 2 && is_innermost(loop);
}

static Instruction *lower_whole_registers(Lowering *lowering, const Nest *loop, Instruction *before, Instruction *end,
                                          bool quoted) {
  Instruction *steps = open_loop(&lowering->builder, loop->index->name, NULL, end, loop->lanes);
  steps->resumes = before;
  steps->least_left = loop->lanes;
  lower_body(lowering, loop, (Cursor){.start = steps->counter, .copies = 1}, quoted);
  close_block(&lowering->builder);
  return steps;
}

static void lower_around_interior(Lowering *lowering, const Nest *loop, Stretch stretch, const Interior *interior,
                                  bool quoted) {
  Builder *builder = &lowering->builder;
  const char *name = loop->index->name;
  Instruction *begin = named(lowering, build_binary(builder, OP_MIN, interior->begin, stretch.end), name, "_inside"),
              *end = named(lowering, build_binary(builder, OP_MIN, interior->end, stretch.end), name, "_inside_end");
  Instruction *edge =
      is_number(interior->begin, 0) ? NULL : lower_single_steps(lowering, loop, stretch, NULL, begin, quoted);
  Instruction *whole = open_loop(builder, name, edge ? NULL : stretch.begin, end, step_of(loop));
  whole->resumes = edge;
  whole->least_left = step_of(loop);
  lowering->settled = &interior->settled;
  lower_body(lowering, loop, (Cursor){.start = whole->counter, .copies = loop->copies}, quoted);
  close_block(builder);
  if (has_plain_rest(lowering, loop)) whole = lower_whole_registers(lowering, loop, whole, end, quoted);
  lowering->settled = NULL;
  lower_single_steps(lowering, loop, stretch, whole, stretch.end, quoted);
}

// A step that never leaves a strip of packed rows has its registers side by side, where their loads can pair.
bool keeps_to_strips(const Lowering *lowering, const Nest *loop) {
  bool has_strips = false;
  if (!lowering->machine->pairs_accesses || loop->backing != BACKS_BY_REGISTERS || STRIP_ROWS % step_of(loop))
    return false;
  for (int at = loop->first; at <= loop->last; at++) {
    const Profile *profile = lowering->schedule->leaves.items[at]->profile;
    if (profile->serial) return false;
    FOR_EACH (Access, access, profile->accesses) {
      const int rows = access.tensor->packing.outer - 1;
      if (rows < 0 || !(access.axes & axis_bit(profile->stage, loop->index))) continue;
      if (bare_index(access.subscripts[rows]) != loop->index) return false;
      has_strips = true;
    }
  }
  return has_strips;
}

// The strips are padded, so the last step need not back up. Any of its copies may be idle.
static void lower_strip_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  Cursor cursor = {.start = open_loop(builder, loop->index->name, stretch.begin, stretch.end, step_of(loop))->counter,
                   .copies = loop->copies,
                   .masks = NEW_ARRAY(lowering->arena, Instruction *, loop->copies)};
  for (int copy = 0; copy < loop->copies; copy++)
    cursor.last_mask = cursor.masks[copy] = lanes_below(
        lowering, build_binary(builder, OP_ADD, cursor.start, build_integer(builder, (int64_t)copy * loop->lanes)),
        stretch.extent);
  lower_body(lowering, loop, cursor, quoted);
  close_block(builder);
}

static void lower_backing_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  const int grain = loop->backing == BACKS_BY_REGISTERS ? loop->lanes : 1;
  Instruction *last = build_binary(builder, OP_SUBTRACT, stretch.extent, build_integer(builder, least_extent(loop)));
  if (grain > 1) last = build_binary(builder, OP_BIT_AND, last, build_integer(builder, -grain));
  const char *name = loop->index->name;
  Instruction *next = open_loop(builder, name, stretch.begin, stretch.end, step_of(loop))->counter;
  Cursor cursor = {.start = next, .copies = loop->copies};
  if (step_of(loop) > grain) {
    cursor.start =
        named(lowering, build_binary(builder, OP_MIN, next, named(lowering, last, name, "_last")), name, "_start");
    cursor.fresh = next;
  }
  if (grain > 1)
    cursor.last_mask = lanes_below(
        lowering, build_binary(builder, OP_ADD, cursor.start, build_integer(builder, step_of(loop) - grain)),
        stretch.extent);
  lower_body(lowering, loop, cursor, quoted);
  close_block(builder);
}

static void lower_plain_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  if (backs_up(loop) && !(is_constant(loop->index->extent) && integer_of(loop->index->extent) % step_of(loop) == 0)) {
    (keeps_to_strips(lowering, loop) ? lower_strip_steps : lower_backing_steps)(lowering, loop, stretch, quoted);
    return;
  }
  if (is_constant(loop->index->extent)) {
    lower_constant_steps(lowering, loop, stretch, integer_of(loop->index->extent), quoted);
    return;
  }
  Instruction *whole = NULL;
  if (!masks_wide_steps(lowering->machine, loop))
    whole = lower_whole_steps(lowering, loop, stretch, step_of(loop) > 1, quoted);
  else if (loop->copies > 1)
    whole = lower_masked_steps(lowering, loop, stretch, quoted);
  if (step_of(loop) == 1) return;
  if (whole && has_plain_rest(lowering, loop)) lower_whole_registers(lowering, loop, whole, stretch.end, quoted);
  if (whole && (loop->copies == 1 || has_plain_rest(lowering, loop))) {
    lower_last_register(lowering, loop, stretch, quoted);
    return;
  }
  if (pairs_rest(lowering->machine, loop)) {
    Instruction *pairs = open_loop(builder, loop->index->name, NULL, stretch.end, 2);
    pairs->resumes = whole;
    pairs->least_left = 2;
    lower_body(lowering, loop, (Cursor){.start = pairs->counter, .copies = 2}, quoted);
    close_block(builder);
    whole = pairs;
  }
  lower_single_steps(lowering, loop, stretch, whole, stretch.end, quoted);
}

static void lower_either_way(Lowering *lowering, const Nest *loop, Stretch stretch, const Interior *interior,
                             bool quoted) {
  Builder *builder = &lowering->builder;
  open_if(builder, named(lowering, interior->is_whole, loop->index->name, "_is_inside"));
  lowering->settled = &interior->settled;
  lowering->is_settled_whole = true;
  lower_plain_steps(lowering, loop, stretch, quoted);
  lowering->settled = NULL;
  lowering->is_settled_whole = false;
  close_block(builder);
  open_if(builder, build_unary(builder, OP_NOT, interior->is_whole));
  lower_single_steps(lowering, loop, stretch, NULL, stretch.end, quoted);
  close_block(builder);
}

static void lower_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Interior interior;
  if (lowering->root) {
    (loop->tile_steps ? lower_tiled_steps : lower_thread_steps)(lowering, loop, stretch, quoted);
  } else if (stretch.ragged) {
    lower_ragged_steps(lowering, loop, stretch, quoted);
  } else if (find_interior(lowering, loop, &interior)) {
    lowering->cut_loop = loop;
    (interior.is_whole ? lower_either_way : lower_around_interior)(lowering, loop, stretch, &interior, quoted);
    lowering->cut_loop = NULL;
  } else {
    lower_plain_steps(lowering, loop, stretch, quoted);
  }
}

Instruction *named(Lowering *lowering, Instruction *value, const char *name, const char *suffix) {
  suggest_name(value, format(lowering->arena, "%s%s", name, suffix));
  return value;
}

static void lower_runs(Lowering *lowering, const Nest *loop, Stretch all, int64_t length, bool quoted) {
  Builder *builder = &lowering->builder;
  Instruction *extent = all.extent;
  const char *name = loop->index->name;
  Instruction *begin =
      open_loop(builder, format(lowering->arena, "%s_run", name), build_integer(builder, 0), extent, length)->counter;
  Instruction *end =
      build_binary(builder, OP_MIN, build_binary(builder, OP_ADD, begin, build_integer(builder, length)), extent);
  open_runs(lowering, loop);
  lower_steps(lowering, loop, (Stretch){begin, named(lowering, end, name, "_end"), extent, true, all.ragged}, quoted);
  close_runs(lowering, loop, build_binary(builder, OP_LESS, end, extent));
  close_block(builder);
}

Instruction *lower_extent(Lowering *lowering, const Nest *loop) {
  first_copy(lowering, lowering->schedule->leaves.items[loop->first], (Indices){0});
  Instruction *extent = lower_expr(lowering, loop->index->extent).value;
  extent->is_index |= lowering->machine->narrows_indices && extent->op != OP_CONSTANT && is_static(loop->index->extent);
  return named(lowering, extent, loop->index->name, "_count");
}

static void lower_loop(Lowering *lowering, const Nest *loop, bool quoted) {
  open_reductions(lowering, loop);
  open_recurrences(lowering, loop);
  const Ragged *ragged = find_ragged_rows(lowering, loop);
  Instruction *extent = ragged ? ragged->most : lower_extent(lowering, loop);
  const Stretch all = {build_integer(&lowering->builder, 0), extent, extent, false, ragged};
  const int64_t length = run_length(lowering, loop);
  if (length)
    lower_runs(lowering, loop, all, length, quoted);
  else
    lower_steps(lowering, loop, all, quoted);
  lower_barrier(lowering, loop->barrier_to_store);
  close_reductions(lowering, loop, extent);
}

static void lower_scan(Lowering *lowering, const Nest *nest) {
  Builder *builder = &lowering->builder;
  const Scan *scan = nest->scan;
  Instruction *begin = build_integer(builder, 0), *end = lower_extent(lowering, nest);
  if (scan->outer) {
    Pool *pool = lowering->kernel->pool;
    begin = named(lowering, lower_expr(lowering, scan_begin(pool, scan)).value, nest->index->name, "_begin");
    end = named(lowering, lower_expr(lowering, scan_end(pool, scan)).value, nest->index->name, "_end");
  }
  if (scan->reverse) {
    if (!scan->outer && nest->index->extent->range.low == INT64_MIN) end = build_binary(builder, OP_MAX, end, begin);
    Instruction *last = build_binary(builder, OP_SUBTRACT, end, build_integer(builder, 1));
    end = begin;
    begin = last;
  }
  append_comment(builder, scan->text);
  Instruction *loop = open_loop(builder, nest->index->name, begin, end, scan->reverse ? -1 : 1);
  lower_body(lowering, nest, (Cursor){.start = loop->counter, .copies = 1}, false);
  close_block(builder);
}

void lower_nest(Lowering *lowering, const Nest *nest, bool quoted, const Stretch *tasks) {
  lower_barrier(lowering, nest->barrier_before);
  await_bulk_copies(lowering, nest);
  if (!tasks) tasks = map_get(&lowering->stretches, nest);
  if (!quoted && is_chain(nest) && (!nest->unrolled || nest->copies > 1 || nest->first == nest->last)) {
    quote_statements(lowering, nest);
    quoted = true;
  }
  const bool is_guarded = open_guard(lowering, nest);
  if (tasks)
    lower_steps(lowering, nest, *tasks, quoted);
  else if (nest->cooperates)
    lower_together(lowering, nest);
  else if (nest->kind == NEST_STAGE && takes_lanes_in_turn(nest))
    lower_lanes_in_turn(lowering, nest);
  else if (nest->kind == NEST_STAGE)
    lower_stage(lowering, nest);
  else if (nest->kind == NEST_SCAN)
    lower_scan(lowering, nest);
  else
    lower_loop(lowering, nest, quoted);
  if (is_guarded) close_block(&lowering->builder);
}
