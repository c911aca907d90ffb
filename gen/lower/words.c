// Lowers the operations on words. Only lanes have them, so uniform operands go through the first lane.
#include "gen/ir/words.h"
#include "gen/lower/storage.h"

static Instruction *cast(Builder *builder, Op op, Instruction *value) {
  return build(builder, (Instruction){.op = op, .type = op == OP_F32_BITS ? TYPE_I32 : TYPE_F32, .operands = {value}});
}

static Lowered lowered_word(Lowering *lowering, Instruction *bits, Range range) {
  Builder *builder = &lowering->builder;
  const bool is_signed = range_within(range, INT32_MIN, INT32_MAX);
  if (bits->varying) return (is_signed ? lowered_from : lowered_from_unsigned)(lowering, bits);
  Instruction *sign = build_integer(builder, range.low < 0 ? INT64_C(1) << 31 : 0);
  bits = build_binary(builder, OP_BIT_AND, bits, build_integer(builder, UINT32_MAX));
  if (range.low < 0) bits = build_binary(builder, OP_SUBTRACT, build_binary(builder, OP_BIT_XOR, bits, sign), sign);
  return (Lowered){.value = bits};
}

// Register `row` has the chunks of that row and of every fourth after it. Two rounds of shuffles within each chunk then
// leave one word of each row in its lane.
static Instruction *turn_chunks(Lowering *lowering, Load load, int word) {
  Builder *builder = &lowering->builder;
  Instruction *step = load.access.operands[ACCESS_SPREAD], *first = load.access.operands[ACCESS_OFFSET];
  Instruction *values[CHUNK_WORDS];
  const bool holds_one = builder->function->lanes == CHUNK_WORDS;
  load.access.op = holds_one ? OP_LOAD : OP_LOAD_CHUNKS;
  load.access.width = holds_one ? WORD_BYTES : 0;
  load.access.operands[ACCESS_SPREAD] =
      holds_one ? NULL
                : named(lowering, build_binary(builder, OP_MULTIPLY, step, build_integer(builder, CHUNK_WORDS)), "four",
                        "_rows");
  for (int row = 0; row < CHUNK_WORDS; row++) {
    load.access.operands[ACCESS_OFFSET] =
        build_binary(builder, OP_ADD, first, build_binary(builder, OP_MULTIPLY, step, build_integer(builder, row)));
    values[row] = cast(builder, OP_F32_FROM_BITS, build_load(builder, load.access, load.floor, load.version, NULL));
  }
  for (int count = CHUNK_WORDS / 2; count; count /= 2, word /= 2)
    for (int at = 0; at < count; at++)
      values[at] = build(builder, (Instruction){.op = word % 2 ? OP_ODDS : OP_EVENS,
                                                .type = TYPE_F32,
                                                .operands = {values[(ptrdiff_t)2 * at], values[2 * at + 1]},
                                                .number.integer = 1});
  Instruction *bits = cast(builder, OP_F32_BITS, values[0]);
  suggest_name(bits, format(lowering->arena, "%s_word", load.access.name));
  return bits;
}

static Lowered load_word(Lowering *lowering, const Expr *word) {
  Load load = describe_load(lowering, word);
  Instruction *access = &load.access;
  const int place = place_in_chunk(word);
  access->type = access->varying ? TYPE_I32 : TYPE_I64;
  // The words of interleaved rows are adjacent.
  if (access->varying && word->operands[0]->head.tensor->packing.outer && access->op == OP_LOAD_STRIDED) {
    access->op = OP_LOAD;
    access->operands[ACCESS_SPREAD] = NULL;
    access->width = WORD_BYTES;
    return lowered_from_unsigned(lowering, build_load(&lowering->builder, *access, load.floor, load.version, NULL));
  }
  if (place >= 0 && access->op == OP_LOAD_STRIDED && !access->operands[ACCESS_MASK])
    return lowered_from_unsigned(lowering, turn_chunks(lowering, load, place));
  access->op = OP_LOAD_WORD;
  access->number.integer += greater(place, 0) * WORD_BYTES / ckgen_dtype(access->dtype)->bytes;
  return lowered_from_unsigned(lowering, build_load(&lowering->builder, *access, load.floor, load.version, NULL));
}

Lowered lower_word_op(Lowering *lowering, const Expr *expr) {
  Builder *builder = &lowering->builder;
  if (op_of(expr) == OP_WORD) return load_word(lowering, expr);
  if (op_of(expr) == OP_BITS)
    return lowered_word(lowering, low_bits(lower_expr(lowering, expr->operands[0])), expr->range);
  Instruction model = {.op = op_of(expr), .type = TYPE_I32, .varying = true};
  bool varies = false;
  for (int at = 0; at < expr->count; at++) {
    model.operands[at] = low_bits(lower_expr(lowering, expr->operands[at]));
    varies |= model.operands[at]->varying && op_of(expr->operands[at]) != OP_QUAD;
  }
  Instruction *bits = build(builder, model);
  if (varies || model.op == OP_QUAD) return lowered_word(lowering, bits, expr->range);
  Instruction *first = build_unary(builder, OP_FIRST_LANE, cast(builder, OP_F32_FROM_BITS, bits));
  return lowered_word(lowering, build(builder, (Instruction){.op = OP_F32_BITS, .type = TYPE_I64, .operands = {first}}),
                      expr->range);
}

// Zipping moves words between rows, so every use of the panel must have its lanes along them, and no mask. With a row
// in each lane, the words w0 to w3 are stored as zip_low(w0, w2), zip_high(w0, w2), zip_low(w1, w3), zip_high(w1, w3).
static bool is_zipped(Lowering *lowering, const Tensor *panel, int64_t part) {
  const Home *home = part < panel->zipped_parts ? storage_of(lowering, panel)->home : NULL;
  if (!home || home->kind == HOME_REGISTERS) return false;
  const Nest *tile = home->tiles[home->innermost];
  FOR_EACH (Use, use, home->uses) {
    const Nest *lanes = lane_loop(use.leaf);
    if (!lanes || lanes->index != bare_index(use.access->subscripts[panel->side])) return false;
    if (tile ? tile->lanes == 1 : home->padding == 1 || keeps_to_strips(lowering, lanes)) return false;
  }
  return true;
}

Instruction *read_zipped(Lowering *lowering, const Expr *read) {
  Pool *pool = lowering->kernel->pool;
  const Tensor *panel = read->head.tensor;
  const int64_t part = panel->zipped_parts ? integer_of(read->operands[panel->rank]) : 0;
  if (!is_zipped(lowering, panel, part)) return NULL;
  const Expr *subscripts[CKGEN_MAX_RANK];
  Instruction *halves[2];
  for (int at = 0; at < panel->rank; at++) subscripts[at] = read_subscripts(read)[at];
  for (int half = 0; half < 2; half++) {
    subscripts[panel->rank - 1] = expr_integer(pool, part - part % CHUNK_WORDS + 2 * (part % 2) + half);
    const Load load = describe_load(lowering, expr_read(pool, panel, read_guard(read), subscripts));
    halves[half] = build_load(&lowering->builder, load.access, load.floor, load.version, NULL);
  }
  return build_binary(&lowering->builder, part & 2 ? OP_ODDS : OP_EVENS, halves[0], halves[1]);
}

static Lowered lower_part(Lowering *lowering, Exprs parts, int part) {
  if (!is_zipped(lowering, lowering->leaf->profile->stage->target, part))
    return lower_expr(lowering, parts.items[part]);
  const int word = part - part % CHUNK_WORDS + part / 2 % 2;
  Instruction *first = build_varying(&lowering->builder, TYPE_I32, low_bits(lower_expr(lowering, parts.items[word])));
  return lowered_from(lowering, build_binary(&lowering->builder, part % 2 ? OP_ZIP_HIGH : OP_ZIP_LOW, first,
                                             low_bits(lower_expr(lowering, parts.items[word + 2]))));
}

void store_row(Lowering *lowering) {
  const Stage *stage = lowering->leaf->profile->stage;
  const Exprs parts = parts_of_row(lowering->arena, stage->body);
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < stage->target->rank; at++) subscripts[at] = stage->subscripts[at];
  for (int part = 0; part < parts.count; part++) {
    subscripts[stage->target->rank - 1] = expr_integer(lowering->kernel->pool, part);
    lower_store_at(lowering, subscripts, lower_part(lowering, parts, part));
  }
}
