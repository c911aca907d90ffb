// Prints the operations on words, by the target's intrinsics where it has them.
#include "gen/emit_llvm/printer.h"

// The same bits, as elements that many times narrower.
static Value split(Printer *printer, Value words, int parts) {
  const Value type = {parts == 1 ? "i32" : parts == 2 ? "i16" : "i8", words.lanes * bits_of(words) / 32 * parts, NULL};
  return emit(printer, type, "bitcast %s to %s", typed(printer, words), type_text(printer, type));
}

static Value add_neighbours(Printer *printer, Value parts) {
  enum { MOST_SUMS = 32 };
  int evens[MOST_SUMS], odds[MOST_SUMS];
  for (int at = 0; at < parts.lanes / 2; at++) evens[at] = 2 * at, odds[at] = 2 * at + 1;
  const Value first = shuffled(printer, parts, parts, evens, parts.lanes / 2);
  return binary(printer, "add", first, shuffled(printer, parts, parts, odds, parts.lanes / 2));
}

// Of two operands with `parts` to a word, in elements that are twice as wide.
static Value multiply_parts(Printer *printer, const Value *operands, int parts, bool is_signed) {
  const char *element = parts == 2 ? "i32" : "i16";
  const Value first = resize(printer, split(printer, operands[0], parts), element, is_signed);
  return binary(printer, "mul", first, resize(printer, split(printer, operands[1], parts), element, is_signed));
}

// Of two operands with `parts` to a word. The result has `result_parts`.
static Value call_on_parts(Printer *printer, const char *name, const Value *operands, int parts, int result_parts) {
  const Value arguments[] = {split(printer, operands[0], parts), split(printer, operands[1], parts)};
  return split(printer, call(printer, split(printer, operands[0], result_parts), name, arguments, 2), 1);
}

static Value sum_pairs(Printer *printer, const char *name, const Value *operands, int parts) {
  return name ? call_on_parts(printer, name, operands, parts, parts / 2)
              : split(printer, add_neighbours(printer, multiply_parts(printer, operands, parts, true)), 1);
}

static Value add_dots(Printer *printer, const char *name, const Value *operands, bool is_signed) {
  if (name) {
    const Value arguments[] = {operands[0], split(printer, operands[1], 4), split(printer, operands[2], 4)};
    return call(printer, operands[0], name, arguments, COUNT_OF(arguments));
  }
  const Value products = resize(printer, multiply_parts(printer, operands + 1, 4, is_signed), "i32", is_signed);
  return binary(printer, "add", operands[0], add_neighbours(printer, add_neighbours(printer, products)));
}

static Value make_quad(Printer *printer, const Value *words) {
  enum { MOST_LANES = 16 };
  Value table = words[0];
  int lanes[MOST_LANES];
  for (int word = 1; word < 4; word++) {
    for (int lane = 0; lane < table.lanes; lane++) lanes[lane] = lane + (lane % 4 == word ? table.lanes : 0);
    table = shuffled(printer, table, words[word], lanes, table.lanes);
  }
  return table;
}

Value print_on_words(Printer *printer, Op op, const Value *operands) {
  const char *name = printer->machine->llvm->on_words[op];
  switch (op) {
  case OP_DOT_BYTES: return call(printer, operands[0], name, operands, 3);
  case OP_DOT_SIGNED:
  case OP_DOT_UNSIGNED:
  case OP_MATRIX_SIGNED: return add_dots(printer, name, operands, op != OP_DOT_UNSIGNED);
  case OP_PAIR_BYTES:
  case OP_PAIR_SIGNED: return sum_pairs(printer, name, operands, 4);
  case OP_DOT_SHORTS: return sum_pairs(printer, name, operands, 2);
  case OP_LOOK_UP: return call_on_parts(printer, name, operands, 4, 4);
  case OP_QUAD: return make_quad(printer, operands);
  default: {
    EXPECT(printer->arena, op == OP_ADD_SHORTS);
    const Value first = split(printer, operands[0], 2);
    return split(printer, binary(printer, "add", first, split(printer, operands[1], 2)), 1);
  }
  }
}

Value shift_bytes(Printer *printer, Value words, int64_t count) {
  return split(printer, with_integer(printer, "lshr", split(printer, words, 4), count), 1);
}

Value permute_by_bytes(Printer *printer, Value table, Value keys) {
  const Value firsts = with_integer(printer, "mul", with_integer(printer, "and", keys, table.lanes - 1), 0x04040404);
  const Value operands[] = {table, with_integer(printer, "add", firsts, 0x03020100)};
  return cast(printer, "bitcast", print_on_words(printer, OP_LOOK_UP, operands), table.element);
}
