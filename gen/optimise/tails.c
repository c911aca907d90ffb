// Gives an access the number of its live lanes in place of a mask, so that it can be made as narrower registers.
//
// Without masked accesses that serves every tail. With them it serves the end of a row of constant length: nothing is
// forwarded from a masked store, and on some cores it takes as long as ten plain ones, or hardware does not fetch ahead
// for masked loads.
#include "gen/optimise/optimise.h"

// NULL unless the live lanes are sure to come first.
static Instruction *count_lanes(Builder *builder, const Instruction *mask, const Map *counts) {
  Instruction *a = mask->operands[0], *b = mask->operands[1];
  const int lanes = builder->function->lanes;
  switch (mask->op) {
  case OP_LANES_BELOW:
    if (!is_number(a, 0) || b->op != OP_CONSTANT) return append_live_count(builder, mask);
    return build_integer(builder, greater(lesser(b->number.integer, lanes), 0));
  case OP_BROADCAST:
    return append(builder, (Instruction){.op = OP_SELECT,
                                         .type = TYPE_I64,
                                         .operands = {a, build_integer(builder, lanes), build_integer(builder, 0)}});
  case OP_AND:
    a = map_get(counts, a), b = map_get(counts, b);
    return a && b ? append_binary(builder, OP_MIN, a, b) : NULL;
  default: return NULL;
  }
}

static bool prefers_count(const Function *function, const Machine *machine, const Instruction *access,
                          const Instruction *count) {
  if (!machine->masks_accesses) return true;
  if (count->op != OP_CONSTANT || !moves_plain_reals(access, function->real)) return false;
  const int64_t lanes = count->number.integer;
  return lanes > 0 && lanes < function->lanes && (!machine->cheap_masks || __builtin_popcountll((uint64_t)lanes) == 1);
}

static void unmask_block(Builder *builder, const Machine *machine, Block *block, Map *counts) {
  const Instructions all = block->instructions;
  block->instructions = (Instructions){0};
  FOR_EACH (Instruction *, instruction, all) {
    if (instruction->body) unmask_block(builder, machine, instruction->body, counts);
    builder->block = block;
    PUSH(builder->arena, block->instructions, instruction);
    Instruction **mask = &instruction->operands[ACCESS_MASK];
    if (is_access(instruction->op)) {
      Instruction *count = *mask ? map_get(counts, *mask) : NULL;
      if (count && prefers_count(builder->function, machine, instruction, count)) *mask = count;
    } else if (instruction->type == TYPE_BOOL && instruction->varying) {
      Instruction *count = count_lanes(builder, instruction, counts);
      if (count && count->op != OP_CONSTANT) count->name = "live_count";
      map_put(builder->arena, counts, instruction, count);
    }
  }
}

void unmask_tails(Builder *builder, const Machine *machine) {
  if (machine->has_narrow_registers) unmask_block(builder, machine, builder->function->body, &(Map){0});
}
