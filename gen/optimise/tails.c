// Moves the end of a row of constant length as narrower registers, without a mask. Nothing is forwarded from a masked
// store, and on some cores it takes as long as ten plain ones, or hardware does not fetch ahead for masked loads.
#include "gen/optimise/optimise.h"

static int count_live_lanes(const Function *function, const Instruction *access) {
  const Instruction *mask = access->op == OP_LOAD || access->op == OP_STORE ? access->operands[ACCESS_MASK] : NULL;
  if (!mask || mask->op != OP_LANES_BELOW || !is_number(mask->operands[0], 0) || mask->operands[1]->op != OP_CONSTANT ||
      access->type != function->real || access->dtype != dtype_of_real(function->real))
    return 0;
  const int64_t count = mask->operands[1]->number.integer;
  return count > 0 && count < function->lanes ? (int)count : 0;
}

void unmask_tails(const Function *function, const Block *block, bool has_cheap_masks) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) unmask_tails(function, instruction->body, has_cheap_masks);
    const int count = count_live_lanes(function, instruction);
    const bool is_one_piece = __builtin_popcount((unsigned)count) == 1;
    if (!count || (!is_one_piece && has_cheap_masks)) continue;
    instruction->live_lanes = count;
    instruction->operands[ACCESS_MASK] = NULL;
  }
}
