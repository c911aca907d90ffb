// Passes on the program of one thread of a block.
#include "gen/optimise/optimise.h"

enum { MOST_DELAYED_STORES = 16 };

// Moves the stores to parameters past later loads of inputs, so that all those loads can be in flight at once.
void delay_stores(Arena *arena, Block *block) {
  Instructions order = {0}, delayed = {0};
  FOR_EACH (Instruction *, instruction, block->instructions) {
    const Op op = instruction->op;
    if (instruction->body) delay_stores(arena, instruction->body);
    const bool delays = is_store(op) && instruction->operands[ACCESS_POINTER]->op == OP_PARAMETER;
    const bool must_follow = instruction->body || meets_threads(op) || op == OP_SET ||
                             (is_load(op) && !instruction->operands[ACCESS_POINTER]->constant);
    if (must_follow || delayed.count == MOST_DELAYED_STORES) {
      FOR_EACH (Instruction *, store, delayed) PUSH(arena, order, store);
      delayed.count = 0;
    }
    PUSH(arena, *(delays ? &delayed : &order), instruction);
  }
  FOR_EACH (Instruction *, store, delayed) PUSH(arena, order, store);
  block->instructions = order;
}

// Shared memory lasts for the whole block, wherever it is declared.
static void lift_from(Arena *arena, Block *block, Block *top, Instructions *arrays) {
  int kept = 0;
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) lift_from(arena, instruction->body, top, arrays);
    if (instruction->op != OP_ARRAY) {
      block->instructions.items[kept++] = instruction;
      continue;
    }
    instruction->block = top;
    PUSH(arena, *arrays, instruction);
  }
  block->instructions.count = kept;
  if (block != top) return;
  FOR_EACH (Instruction *, instruction, top->instructions) PUSH(arena, *arrays, instruction);
  top->instructions = *arrays;
}

void lift_arrays(Arena *arena, Block *top) { lift_from(arena, top, top, &(Instructions){0}); }

// Marks the products that a sum may take in, which the device's compiler would then fuse as it pleased. With `all` it
// marks the sums too, as that compiler makes products of its own out of quotients.
void keep_products(Block *block, bool all) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    const Op op = instruction->op;
    const bool is_harmless = !all && (op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_FMA || op == OP_JOIN ||
                                      op == OP_MATRIX_FMA || is_store(op));
    for (int at = 0; at < MAX_INPUTS && !is_harmless; at++)
      if (instruction->operands[at] && instruction->operands[at]->op == OP_MULTIPLY)
        instruction->operands[at]->stays_apart = true;
    instruction->stays_apart |= all && (op == OP_ADD || op == OP_SUBTRACT);
    if (instruction->body) keep_products(instruction->body, all);
  }
}
