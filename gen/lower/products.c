// Lowers the stages that a whole block does together: matrix products, and bulk copies into shared memory.
#include "gen/ir/contraction.h"
#include "gen/lower/lowering.h"
#include "gen/schedule/threads.h"

// Products ------------------------------------------------------------------------------------------------------------

// Some axes of a product, taken as one.
typedef struct {
  Indices axes;
  int64_t length;
} Side;

static Instruction *with_number(Builder *builder, Op op, Instruction *a, int64_t b) {
  return op == OP_REMAINDER && b == 1 ? build_integer(builder, 0)
                                      : build_binary(builder, op, a, build_integer(builder, b));
}

static Side side_of(Arena *arena, const Stage *stage, bool in_first, bool in_second) {
  Side side = {side_axes(arena, stage, in_first, in_second), 1};
  FOR_EACH (const Index *, axis, side.axes) side.length *= integer_of(axis->extent);
  return side;
}

// Gives the axes their values at one place of the side. Beyond its end, which padding to `unit` may reach, the first is
// idle.
static void place_side(Lowering *lowering, Side side, Instruction *place, int unit) {
  Builder *builder = &lowering->builder;
  lowering->stamp++;
  for (int at = side.axes.count - 1; at >= 0; at--) {
    const Index *axis = side.axes.items[at];
    const int64_t length = integer_of(axis->extent);
    Cursor cursor = {.start = at ? with_number(builder, OP_REMAINDER, place, length) : place, .lanes = 1, .copies = 1};
    named(lowering, cursor.start, axis->name, "");
    if (!at && side.length % unit)
      cursor.left = build_binary(builder, OP_SUBTRACT, build_integer(builder, length), place);
    place_cursor(lowering, axis, cursor);
    place = with_number(builder, OP_QUOTIENT, place, length);
  }
}

// Padded terms are zero on both sides, since 0 times an infinity is not.
static Instruction *lower_operand(Lowering *lowering, const Expr *operand, Indices depth) {
  Builder *builder = &lowering->builder;
  Instruction *value = lower_expr(lowering, operand).value, *live = live_threads(lowering, NULL, depth, NULL);
  return live ? build_select(builder, live, value, build_constant(builder, value->type, (Number){0})) : value;
}

// A thread holds two neighbouring columns of one row of the result's fragment: `line` is the row, and `pair` which two.
typedef struct {
  Instruction *line, *pair;
  bool is_square; // the operands' fragments are laid out like the result's
} Seat;

static Instruction *thread_bits(Lowering *lowering, int below, int count) {
  return with_number(&lowering->builder, OP_REMAINDER,
                     with_number(&lowering->builder, OP_QUOTIENT, lowering->thread, below), count);
}

static Seat find_seat(Lowering *lowering) {
  Builder *builder = &lowering->builder;
  Seat seat = {thread_bits(lowering, 4, FRAGMENT_SIDE), thread_bits(lowering, 1, 4),
               lowering->machine->fragment_depth == FRAGMENT_SIDE};
  if (seat.is_square) {
    seat.line = build_binary(builder, OP_ADD, with_number(builder, OP_MULTIPLY, thread_bits(lowering, 16, 2), 4),
                             thread_bits(lowering, 2, 4));
    seat.pair = build_binary(builder, OP_ADD, with_number(builder, OP_MULTIPLY, thread_bits(lowering, 8, 2), 2),
                             thread_bits(lowering, 1, 2));
  }
  suggest_name(seat.line, "fragment_line");
  suggest_name(seat.pair, "fragment_pair");
  return seat;
}

static Instruction *column_of(Builder *builder, Seat seat, int at) {
  return with_number(builder, OP_ADD, with_number(builder, OP_MULTIPLY, seat.pair, 2), at);
}

// The thread's part of both operands, for the terms from `first`. Of a narrow fragment that is one element of each: the
// term `pair`, in the row or the column `line`.
static void lower_operands(Lowering *lowering, Seat seat, Side columns, Instruction *column, Side depth, int64_t first,
                           Instruction **fragments) {
  Builder *builder = &lowering->builder;
  const Expr *body = lowering->leaf->profile->stage->body;
  const int terms = lowering->machine->fragment_depth, unit = first + terms > depth.length ? terms : 1;
  Instruction *parts[2][2];
  for (int at = 0; at <= seat.is_square; at++) {
    place_side(lowering, depth,
               with_number(builder, OP_ADD, seat.is_square ? column_of(builder, seat, at) : seat.pair, first), unit);
    parts[0][at] = lower_operand(lowering, body->operands[0], depth.axes);
    if (seat.is_square) place_side(lowering, depth, with_number(builder, OP_ADD, seat.line, first), unit);
    place_side(lowering, columns,
               build_binary(builder, OP_ADD, column, seat.is_square ? column_of(builder, seat, at) : seat.line),
               FRAGMENT_SIDE);
    parts[1][at] = lower_operand(lowering, body->operands[1], depth.axes);
  }
  for (int side = 0; side < 2; side++)
    fragments[side] = seat.is_square ? join_elements(lowering, parts[side], 2, CKGEN_F32) : parts[side][0];
}

static void lower_product(Lowering *lowering, const Nest *leaf) {
  Builder *builder = &lowering->builder;
  const Stage *stage = leaf->profile->stage;
  const Type type = lowering->machine->fragment_type;
  const Side rows = side_of(lowering->arena, stage, true, false),
             columns = side_of(lowering->arena, stage, false, true),
             batch = side_of(lowering->arena, stage, false, false);
  const Side depth = {{&LAST(stage->axes), 1, 0}, integer_of(LAST(stage->axes)->extent)};
  const int64_t row_tiles = divide_up(rows.length, FRAGMENT_SIDE),
                column_tiles = divide_up(columns.length, FRAGMENT_SIDE);
  Instruction *warp = named(lowering, with_number(builder, OP_QUOTIENT, lowering->thread, WARP), "warp", "");
  const Seat seat = find_seat(lowering);

  first_copy(lowering, leaf, (Indices){0});
  Instruction *tile = open_loop(builder, "tile", warp, build_integer(builder, row_tiles * column_tiles * batch.length),
                                lowering->root->block_threads / WARP)
                          ->counter;
  Instruction *column =
      with_number(builder, OP_MULTIPLY, with_number(builder, OP_REMAINDER, tile, column_tiles), FRAGMENT_SIDE);
  Instruction *row =
      with_number(builder, OP_MULTIPLY,
                  with_number(builder, OP_REMAINDER, with_number(builder, OP_QUOTIENT, tile, column_tiles), row_tiles),
                  FRAGMENT_SIDE);
  place_side(lowering, batch, with_number(builder, OP_QUOTIENT, tile, row_tiles * column_tiles), 1);
  place_side(lowering, rows, build_binary(builder, OP_ADD, row, seat.line), FRAGMENT_SIDE);
  Instruction *sums = NULL;
  for (int64_t first = 0; first < depth.length; first += lowering->machine->fragment_depth) {
    Instruction product = {.op = OP_MATRIX_FMA,
                           .type = TYPE_GROUP,
                           .operands[2] = sums,
                           .name = format(lowering->arena, "%s_sums", stage->target->name)};
    lower_operands(lowering, seat, columns, column, depth, first, product.operands);
    sums = append(builder, product);
  }
  for (int at = 0; at < 2; at++) {
    place_side(lowering, columns, build_binary(builder, OP_ADD, column, column_of(builder, seat, at)), FRAGMENT_SIDE);
    lower_store(lowering,
                (Lowered){.value = build_part(builder, sums, type, type == TYPE_F64 ? CKGEN_F64 : CKGEN_F32, at)});
  }
  finish_stores(lowering);
  close_block(builder);
}

// Bulk copies ---------------------------------------------------------------------------------------------------------

static bool is_bulk(const Nest *leaf) { return leaf->profile->stage->manner == MANNER_BULK; }

// Each copy has a signal of its own, numbered in the order of the leaves. Gives the number that come before `end`.
static int count_bulk_copies(const Lowering *lowering, int end) {
  int count = 0;
  for (int at = lowering->root->first; at < end; at++) count += is_bulk(lowering->schedule->leaves.items[at]);
  return count;
}

static void append_signal(Lowering *lowering, Op op, int number) {
  append(&lowering->builder,
         (Instruction){.op = op, .operands = {lowering->signals, lowering->aligned}, .width = number});
}

void open_bulk_copies(Lowering *lowering) {
  const int count = count_bulk_copies(lowering, lowering->root->last + 1);
  if (!count) return;
  lowering->signals =
      append(&lowering->builder,
             (Instruction){
                 .op = OP_ARRAY, .type = TYPE_POINTER, .number.integer = count, .dtype = CKGEN_I64, .name = "signals"});
  append_signal(lowering, OP_BULK_OPEN, count);
}

void close_bulk_copies(Lowering *lowering) {
  if (lowering->signals) append_signal(lowering, OP_BULK_CLOSE, (int)lowering->signals->number.integer);
}

void await_bulk_copies(Lowering *lowering, const Nest *nest) {
  if (!lowering->signals || nest->parent != lowering->root) return;
  for (int at = lowering->root->first; at < nest->first; at++) {
    const Nest *copy = lowering->schedule->leaves.items[at];
    const Home *home = map_get(&lowering->schedule->homes.by_tensor, copy->profile->stage->target);
    if (is_bulk(copy) && encloses(nest, home->uses.items[1].leaf))
      append_signal(lowering, OP_BULK_WAIT, count_bulk_copies(lowering, at));
  }
}

static void lower_bulk_copy(Lowering *lowering, const Nest *leaf) {
  Builder *builder = &lowering->builder;
  const Stage *stage = leaf->profile->stage;
  const Tensor *input = stage->body->head.tensor;
  Instruction *slice = pointer_to(lowering, stage->target);
  Instruction *offset =
      with_number(builder, OP_MULTIPLY, cursor_of(lowering, stage->axes.items[0])->start, slice->number.integer);
  require_alignment(lowering, input, NULL, 0);
  append(builder,
         (Instruction){.op = OP_BULK_COPY,
                       .operands = {slice, pointer_to(lowering, input), offset, lowering->signals, lowering->aligned},
                       .width = count_bulk_copies(lowering, leaf->first)});
}

void lower_together(Lowering *lowering, const Nest *nest) {
  const Nest *leaf = lowering->schedule->leaves.items[nest->first];
  (is_bulk(leaf) ? lower_bulk_copy : lower_product)(lowering, leaf);
}
