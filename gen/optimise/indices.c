// Marks the integers that may have 32 bits in a small call, which is one whose sizes, extents and tensors are all
// within SMALL_CALL. Those are the places of threads and loops, and offsets. A spec's own arithmetic keeps its 64 bits.
#include "gen/optimise/optimise.h"

static bool is_ring_op(Op op) { return op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY; }

static bool is_layout(const Instruction *instruction) {
  const Op op = instruction->op;
  return instruction->type == TYPE_I64 && !instruction->is_data && !instruction->wraps &&
         (is_ring_op(op) || op == OP_QUOTIENT || op == OP_REMAINDER || op == OP_MIN || op == OP_MAX || op == OP_SELECT);
}

// Only the low bits of an offset's terms matter, however large they are.
static void find_whole_uses(const Block *block, bool *is_used_whole) {
  for (int place = block->instructions.count - 1; place >= 0; place--) {
    const Instruction *user = block->instructions.items[place];
    if (user->body) find_whole_uses(user->body, is_used_whole);
    const bool is_term = is_layout(user) && is_ring_op(user->op) && !is_used_whole[user->id];
    for (int at = 0; at < MAX_INPUTS; at++)
      if (user->operands[at] && !is_term && !(is_access(user->op) && at == ACCESS_OFFSET))
        is_used_whole[user->operands[at]->id] = true;
  }
}

bool fits_index(const Instruction *value) {
  if (!value || value->type != TYPE_I64 || value->is_index) return true;
  return value->op == OP_CONSTANT && value->number.integer >= -SMALL_CALL && value->number.integer <= SMALL_CALL;
}

static void mark_block(const Block *block, const bool *is_used_whole) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    bool all_fit = true;
    for (int at = 0; at < MAX_INPUTS; at++) all_fit &= fits_index(instruction->operands[at]);
    if (instruction->counter) instruction->counter->is_index = all_fit;
    if (is_layout(instruction))
      instruction->is_index |= all_fit || (is_ring_op(instruction->op) && !is_used_whole[instruction->id]);
    if (instruction->body) mark_block(instruction->body, is_used_whole);
  }
}

void mark_indices(Arena *arena, const Function *function) {
  bool *is_used_whole = NEW_ARRAY(arena, bool, function->instruction_count);
  find_whole_uses(function->body, is_used_whole);
  mark_block(function->body, is_used_whole);
}
