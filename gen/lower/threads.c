// Lowers the places of threads along loops. Every thread takes every step of a loop, so that all reach each barrier and
// shuffle. One whose place is past the extent is masked.
#include "gen/schedule/threads.h"
#include "gen/lower/lowering.h"

static Instruction *with_number(Builder *builder, Op op, Instruction *a, int64_t b) {
  return build_binary(builder, op, a, build_integer(builder, b));
}

// The thread's place among those of the loop.
static Instruction *digit_of(Lowering *lowering, const Nest *loop) {
  Builder *builder = &lowering->builder;
  if (loop->threads == 1) return build_integer(builder, 0);
  Instruction *digit = with_number(builder, OP_QUOTIENT, lowering->thread, loop->thread_stride);
  if (loop->thread_stride * loop->threads < lowering->root->block_threads)
    digit = with_number(builder, OP_REMAINDER, digit, loop->threads);
  return named(lowering, digit, loop->index->name, "_thread");
}

Cursor spread_cursor(Lowering *lowering, const Nest *loop, Instruction *origin, Instruction *extent) {
  Builder *builder = &lowering->builder;
  const char *name = loop->index->name;
  const Range range = loop->index->extent->range;
  Cursor cursor = {.lanes = 1, .copies = loop->copies, .threads = loop->threads, .adjacent = loop->adjacent};
  cursor.origin = origin;
  cursor.own =
      named(lowering, with_number(builder, OP_MULTIPLY, digit_of(lowering, loop), loop->adjacent), name, "_own");
  cursor.start = named(lowering, build_binary(builder, OP_ADD, origin, cursor.own), name, "");
  if (range.low < 0) extent = with_number(builder, OP_MAX, extent, 0);
  cursor.left = named(lowering, build_binary(builder, OP_SUBTRACT, extent, cursor.start), name, "_left");
  cursor.sure = loop->unrolled                                              ? greater(range.low, 0)
                : range.low == range.high && range.low % step_of(loop) == 0 ? step_of(loop)
                                                                            : 1;
  return cursor;
}

void lower_thread_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  const char *name = format(lowering->arena, "%s%s", loop->index->name, loop->threads > 1 ? "_step" : "");
  Instruction *origin =
      loop->unrolled ? stretch.begin : open_loop(builder, name, stretch.begin, stretch.end, step_of(loop))->counter;
  lower_body(lowering, loop, spread_cursor(lowering, loop, origin, stretch.extent), quoted);
  if (!loop->unrolled) close_block(builder);
}

// Masks ---------------------------------------------------------------------------------------------------------------

bool may_be_idle(const Cursor *cursor) {
  return cursor->left && copy_offset(cursor) + (int64_t)(cursor->threads - 1) * cursor->adjacent >= cursor->sure;
}

Instruction *live_threads(Lowering *lowering, Instruction *mask, Indices indices, const Index *skipped) {
  Builder *builder = &lowering->builder;
  FOR_EACH (const Index *, index, indices) {
    const Cursor *cursor = cursor_of(lowering, index);
    if (index == skipped || !may_be_idle(cursor)) continue;
    Instruction *live =
        named(lowering, with_number(builder, OP_GREATER, cursor->left, copy_offset(cursor)), index->name, "_live");
    mask = mask ? named(lowering, build_binary(builder, OP_AND, mask, live), "live", "") : live;
  }
  return mask;
}

// Where several threads have the same result, the one whose spare digits are all 0.
Instruction *storing_threads(Lowering *lowering) {
  Builder *builder = &lowering->builder;
  const Stage *stage = lowering->leaf->profile->stage;
  Instruction *first = build_integer(builder, 0);
  int threads = 1;
  for (const Nest *loop = lowering->leaf->parent; loop; loop = loop->parent) {
    if (loop->threads == 1 || is_reduced(stage, find_index(stage->axes, loop->index))) continue;
    first = build_binary(builder, OP_ADD, first,
                         with_number(builder, OP_MULTIPLY, digit_of(lowering, loop), loop->thread_stride));
    threads *= loop->threads;
  }
  if (lowering->leaf->cooperates || threads == lowering->root->block_threads) return NULL;
  return named(lowering, build_binary(builder, OP_EQUAL, lowering->thread, first), "stores", "");
}

// Meetings ------------------------------------------------------------------------------------------------------------

void lower_barrier(Lowering *lowering, Barrier barrier) {
  if (barrier)
    append(&lowering->builder, (Instruction){.op = OP_BARRIER,
                                             .number.integer = lowering->passes_through_memory,
                                             .width = barrier == BARRIER_WARP ? WARP : 0});
}

Instruction *across_threads(Lowering *lowering, const Nest *leaf, Reduction reduction, Instruction *value) {
  const Nest *loop = leaf->parent;
  for (int at = 0; at < leaf->profile->stage->reduced; at++, loop = loop->parent) {
    if (loop->threads == 1) continue;
    Instruction *scratch = loop->threads * loop->thread_stride > WARP ? lowering->scratch : NULL;
    value = append(&lowering->builder, (Instruction){.op = OP_ACROSS,
                                                     .type = value->type,
                                                     .operands = {value, lowering->thread, scratch},
                                                     .number.integer = reduction,
                                                     .width = loop->threads,
                                                     .stride = loop->thread_stride});
  }
  return value;
}

// A stage's loads all come before its stores, which the device's compiler may not move them past.
void lower_thread_stage(Lowering *lowering, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  VECTOR(Lowered) values = {0};
  first_copy(lowering, leaf, stage->axes);
  if (is_done_once(&lowering->schedule->homes, leaf) &&
      count_storing_warps(leaf) * WARP < lowering->root->block_threads)
    lowering->loads_only_if = storing_threads(lowering);
  do {
    const Lowered value = lower_expr(lowering, stage->body);
    PUSH(lowering->arena, values, value);
    lower_expr(lowering, stage->guard);
    for (int at = 0; at < stage->target->rank; at++) lower_expr(lowering, stage->subscripts[at]);
  } while (next_copy(lowering, stage->axes));
  lowering->loads_only_if = NULL;
  lower_barrier(lowering, leaf->barrier_to_store);
  FOR_EACH (Lowered, value, values) {
    lower_store(lowering, value);
    next_copy(lowering, stage->axes);
  }
  finish_stores(lowering);
}
