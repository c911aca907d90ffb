// Prints the operations on words, most of which only x86's own intrinsics can say.
#include "gen/emit_llvm/printer.h"

// The same bits, as elements that many times narrower.
static Value split(Printer *printer, Value words, int parts) {
  const Value type = {parts == 1 ? "i32" : parts == 2 ? "i16" : "i8", words.lanes * bits_of(words) / 32 * parts, NULL};
  return emit(printer, type, "bitcast %s to %s", typed(printer, words), type_text(printer, type));
}

// Calls an intrinsic on two operands of `parts` to a word, whose result has `result_parts`.
static Value call_on_parts(Printer *printer, const char *narrow, const char *wide, const Value *operands, int parts,
                           int result_parts) {
  const Value arguments[] = {split(printer, operands[0], parts), split(printer, operands[1], parts)};
  const char *name = operands->lanes == 8 ? format(printer->arena, "llvm.x86.avx2.%s", narrow)
                                          : format(printer->arena, "llvm.x86.avx512.%s.512", wide);
  return split(printer, call(printer, split(printer, operands[0], result_parts), name, arguments, 2), 1);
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
  switch (op) {
  case OP_DOT_BYTES: return call(printer, operands[0], "llvm.x86.avx512.vpdpbusd.512", operands, 3);
  case OP_PAIR_BYTES: return call_on_parts(printer, "pmadd.ub.sw", "pmaddubs.w", operands, 4, 2);
  case OP_DOT_SHORTS: return call_on_parts(printer, "pmadd.wd", "pmaddw.d", operands, 2, 1);
  case OP_LOOK_UP: return call_on_parts(printer, "pshuf.b", "pshuf.b", operands, 4, 4);
  case OP_QUAD: return make_quad(printer, operands);
  default: {
    EXPECT(printer->arena, op == OP_ADD_SHORTS);
    const Value first = split(printer, operands[0], 2);
    return split(printer, binary(printer, "add", first, split(printer, operands[1], 2)), 1);
  }
  }
}
