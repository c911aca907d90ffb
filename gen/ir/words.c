#include "gen/ir/words.h"

const Expr *expr_on_words(Pool *pool, Op op, Range range, const Expr *const *operands) {
  range.low = lesser(range.low, INT32_MAX);
  const Head head = {.op = op, .type = TYPE_I64, .number = number_of_range(range)};
  return expr_make(pool, head, operands, op_info(op)->operands);
}

const Expr *expr_chunk_word(Pool *pool, const Expr *read, int word) {
  return expr_on_words(pool, OP_WORD, ANY_WORD, (const Expr *[]){read, expr_integer(pool, word)});
}

const Expr *expr_word(Pool *pool, const Expr *read) { return expr_chunk_word(pool, read, -1); }

const Expr *expr_row(Pool *pool, Exprs parts) {
  const Expr *row = expr_integer(pool, 0);
  FOR_EACH (const Expr *, part, parts) row = expr_on_words(pool, OP_ROW, ANY_WORD, (const Expr *[]){row, part});
  return row;
}

Exprs parts_of_row(Arena *arena, const Expr *row) {
  int count = 0;
  for (const Expr *rest = row; op_of(rest) == OP_ROW; rest = rest->operands[0]) count++;
  Exprs parts = {NEW_ARRAY(arena, const Expr *, count), count, 0};
  for (; count; row = row->operands[0]) parts.items[--count] = row->operands[1];
  return parts;
}

const Expr *element_from_bits(Pool *pool, const Tensor *like, const Expr *bits) {
  const int64_t lowest = ckgen_dtype(like->dtype)->lowest;
  switch (like->dtype) {
  case CKGEN_F16: return expr_convert(pool, OP_F16_FROM_BITS, like->type, bits);
  case CKGEN_BF16:
    return expr_convert(pool, OP_F32_FROM_BITS, like->type, expr_with_integer(pool, OP_SHIFT_LEFT, bits, 16));
  case CKGEN_F32: return expr_convert(pool, OP_F32_FROM_BITS, like->type, bits);
  case CKGEN_F64: return expr_convert(pool, OP_F64_FROM_BITS, like->type, bits);
  case CKGEN_I64: return bits;
  default: return expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_BIT_XOR, bits, -lowest), lowest);
  }
}
