// Drops the tests for overflow from the offsets of a workspace that has many tensors, as C compilers are very slow on
// so many branches. A call has passed those tests for the whole workspace before it runs.
//
//   count_sum(start, count_product(7, bytes))   becomes   start + 7 * bytes,   if `bytes` is a count_sum and so aligned
#include "gen/optimise/optimise.h"

enum { MOST_TESTED_OFFSETS = 24 };

static void find_offsets(Arena *arena, const Block *block, Instructions *offsets) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) find_offsets(arena, instruction->body, offsets);
    if (instruction->op != OP_COUNT_SUM) continue;
    const Instruction *term = instruction->operands[1];
    if (term->op == OP_COUNT_PRODUCT && term->operands[0]->op == OP_CONSTANT && term->operands[1]->op == OP_COUNT_SUM)
      PUSH(arena, *offsets, instruction);
  }
}

void simplify_offsets(Builder *builder) {
  Instructions offsets = {0};
  find_offsets(builder->arena, builder->function->body, &offsets);
  if (offsets.count <= MOST_TESTED_OFFSETS) return;
  FOR_EACH (Instruction *, sum, offsets) {
    Instruction *product = sum->operands[1];
    product->op = OP_MULTIPLY;
    sum->op = OP_ADD;
    sum->wraps = product->wraps = true; // the room of a phase without tasks is not tested
    if (!is_number(sum->operands[0], 0)) continue;
    sum->op = OP_MULTIPLY;
    for (int at = 0; at < 2; at++) sum->operands[at] = product->operands[at];
  }
}
