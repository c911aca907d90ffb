// Reorders the instructions of a block, where the processor or the C compiler would not.
#include "gen/optimise/optimise.h"

// Each load of an input goes up past the last few, as far as its operands and loops allow.
void load_early(Arena *arena, Block *block) {
  enum { LOADS_AHEAD = 2, FARTHEST = 64 };
  Instruction **all = block->instructions.items;
  Integers places = {0}; // where the loads were
  FOR_EACH (Instruction *, load, block->instructions) {
    if (load->body) load_early(arena, load->body);
    const Instruction *pointer = load->operands[ACCESS_POINTER];
    if (!is_load(load->op) || !load->varying || pointer->op != OP_PARAMETER || !pointer->constant) continue;
    PUSH(arena, places, load_at);
    const int64_t earliest =
        greater(places.items[greater(places.count - 1 - LOADS_AHEAD, 0)] + lesser(places.count - 1, LOADS_AHEAD),
                load_at - FARTHEST);
    for (int place = load_at; place > earliest; place--) {
      bool stops = all[place - 1]->body;
      for (int at = 0; at < MAX_INPUTS; at++) stops |= load->operands[at] == all[place - 1];
      if (stops) break;
      all[place] = all[place - 1];
      all[place - 1] = load;
    }
  }
}

static bool is_dot(const Instruction *instruction) {
  return instruction->op == OP_DOT_SIGNED || instruction->op == OP_DOT_UNSIGNED ||
         instruction->op == OP_MATRIX_SIGNED || instruction->op == OP_PAIR_SIGNED;
}

// Each value that no dot product leads to goes just before its first user, or else before the next statement.
static void delay_in(Arena *arena, Block *block, bool *follows, int *places) {
  const Instructions all = block->instructions;
  bool has_dots = false;
  FOR_EACH (Instruction *, instruction, all) {
    if (instruction->body) delay_in(arena, instruction->body, follows, places);
    has_dots |= follows[instruction->id] = is_dot(instruction);
    for (int at = 0; at < MAX_INPUTS; at++)
      follows[instruction->id] |= instruction->operands[at] && instruction->operands[at]->block == block &&
                                  follows[instruction->operands[at]->id];
    places[instruction->id] = all.count;
  }
  if (!has_dots) return;
  Instructions *before = NEW_ARRAY(arena, Instructions, all.count + 1); // backward
  for (int at = all.count - 1, barrier = all.count; at >= 0; at--) {
    Instruction *instruction = all.items[at];
    const bool is_statement = op_info(instruction->op)->kind == KIND_STATEMENT;
    if (is_statement && !is_cache_control(instruction->op) && instruction->op != OP_COMMENT) barrier = at;
    const int place = is_statement || follows[instruction->id] ? at : (int)lesser(places[instruction->id], barrier);
    PUSH(arena, before[place], instruction);
    for (int input = 0; input < MAX_INPUTS; input++) {
      const Instruction *operand = instruction->operands[input];
      if (operand && operand->block == block) places[operand->id] = (int)lesser(places[operand->id], place);
    }
  }
  block->instructions.count = 0;
  for (int place = 0; place <= all.count; place++)
    while (before[place].count) PUSH(arena, block->instructions, POP(before[place]));
}

void delay_factors(Arena *arena, const Function *function) {
  const int count = function->instruction_count;
  delay_in(arena, function->body, NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, int, count));
}
