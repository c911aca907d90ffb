// The passes over a Loop IR function that has been built.
#include "gen/optimise/optimise.h"

static void find_effects(Arena *arena, const Block *block, Instructions *effects) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    const bool stores = is_store(instruction->op) && instruction->operands[ACCESS_POINTER]->op != OP_ARRAY;
    const bool orders = is_pinned(instruction->op) && instruction->type == TYPE_NONE;
    if (stores || orders || instruction->op == OP_RETURN || is_cache_control(instruction->op))
      PUSH(arena, *effects, instruction);
    if (instruction->body) find_effects(arena, instruction->body, effects);
  }
}

static void sweep(Block *block) {
  int kept = 0;
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (!instruction->live && instruction->op != OP_COMMENT) continue;
    block->instructions.items[kept++] = instruction;
    if (instruction->resumes) instruction->resumes->resumed = true;
    if (instruction->body) sweep(instruction->body);
  }
  block->instructions.count = kept;
}

// Notes, for each operand, the branch within its own block that holds this use; or the operand itself if none does, or
// if its uses disagree.
static void note_uses(const Instruction *user, Instruction **branches) {
  for (int at = 0; at < MAX_INPUTS; at++) {
    Instruction *operand = user->operands[at], *holder = operand;
    if (!operand) continue;
    for (const Block *block = user->block; block != operand->block; block = block->parent) holder = block->owner;
    const Instruction *known = branches[operand->id];
    branches[operand->id] = holder->op == OP_IF && (!known || known == holder) ? holder : operand;
  }
}

// Moves into a branch the arithmetic that only it uses. C compilers often leave it where it is.
static void sink(Arena *arena, Block *block, Instruction **branches, Instructions *sunk) {
  Instructions *all = &block->instructions;
  for (int at = all->count - 1; at >= 0; at--) {
    Instruction *instruction = all->items[at], *branch = branches[instruction->id];
    if (instruction->body) sink(arena, instruction->body, branches, sunk);
    if (branch && branch != instruction && op_info(instruction->op)->kind != KIND_MEMORY) {
      instruction->block = branch->body;
      PUSH(arena, sunk[branch->id], instruction);
    }
    note_uses(instruction, branches);
  }
  int kept = 0;
  FOR_EACH (Instruction *, instruction, *all) {
    if (instruction->block == block) all->items[kept++] = instruction;
    if (!sunk[instruction->id].count) continue;
    Instructions body = {0};
    while (sunk[instruction->id].count) PUSH(arena, body, POP(sunk[instruction->id]));
    FOR_EACH (Instruction *, own, instruction->body->instructions) PUSH(arena, body, own);
    instruction->body->instructions = body;
  }
  all->count = kept;
}

void finish_function(Builder *builder) {
  Arena *arena = builder->arena;
  Instructions pending = {0};
  find_effects(arena, builder->function->body, &pending);
  while (pending.count) {
    Instruction *instruction = POP(pending);
    if (!instruction || instruction->live) continue;
    instruction->live = true;
    for (int at = 0; at < MAX_INPUTS; at++) PUSH(arena, pending, instruction->operands[at]);
    FOR_EACH (Instruction *, writer, instruction->writers) PUSH(arena, pending, writer);
    PUSH(arena, pending, instruction->block->owner);
    PUSH(arena, pending, instruction->resumes);
  }
  sweep(builder->function->body);
  const int count = builder->function->instruction_count;
  sink(arena, builder->function->body, NEW_ARRAY(arena, Instruction *, count), NEW_ARRAY(arena, Instructions, count));
}

// Such as a NaN, which has no literal.
static bool is_made_of_constants(const Instruction *value) {
  if (value->op == OP_CONSTANT) return true;
  const bool converts = value->op == OP_BROADCAST || op_info(value->op)->kind == KIND_CONVERSION;
  return converts && is_made_of_constants(value->operands[0]);
}

// Constants go first. Strands of unequal length share another instruction, and are left in the order that has it first.
void alternate_strands(Builder *builder, int count) {
  Instructions *all = &builder->function->body->instructions, *strands = NEW_ARRAY(builder->arena, Instructions, count);
  Instructions order = {0};
  FOR_EACH (Instruction *, instruction, *all) {
    Instructions *list = is_made_of_constants(instruction) ? &order : &strands[instruction->strand];
    PUSH(builder->arena, *list, instruction);
  }
  for (int strand = 1; strand < count; strand++)
    if (strands[strand].count != strands[0].count) return;
  for (int at = 0; order.count < all->count; at++) PUSH(builder->arena, order, strands[at % count].items[at / count]);
  *all = order;
}
