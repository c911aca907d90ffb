// Reorders the instructions of a block, where the processor or the C compiler would not.
#include "gen/optimise/optimise.h"

#include <string.h>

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

// Pairs ---------------------------------------------------------------------------------------------------------------

static bool is_whole_access(const Instruction *access) {
  const int bytes = access->width ? access->width : ckgen_dtype(access->dtype)->bytes;
  return (access->op == OP_LOAD || access->op == OP_STORE) && access->varying && !access->operands[ACCESS_MASK] &&
         access->operands[ACCESS_POINTER]->op != OP_SELECT && bytes >= 4;
}

static int64_t count_elements(const Function *function, const Instruction *access) {
  return function->lanes * (access->width ? access->width / ckgen_dtype(access->dtype)->bytes : 1);
}

static bool have_one_start(const Instruction *a, const Instruction *b) {
  return is_whole_access(a) && is_whole_access(b) && a->width == b->width &&
         a->operands[ACCESS_POINTER] == b->operands[ACCESS_POINTER] &&
         a->operands[ACCESS_OFFSET] == b->operands[ACCESS_OFFSET];
}

static const Instruction *buffer_of(const Instruction *access) {
  const Instruction *pointer = access->operands[ACCESS_POINTER];
  return pointer->op == OP_VIEW ? pointer->operands[0] : pointer;
}

// Whether a load may go up past another instruction, or a store down. An input may be an output, but is read first.
static bool may_pass(const Function *function, const Instruction *access, const Instruction *other) {
  if (other->body || other->op == OP_APPLY || other->op == OP_SET)
    return !other->body && other->op == OP_SET && is_load(access->op);
  if (!is_store(other->op) && !(is_load(other->op) && is_store(access->op))) return true;
  if (buffer_of(other) != buffer_of(access)) return other->operands[ACCESS_POINTER]->op != OP_SELECT;
  const int64_t count = count_elements(function, access), distance = other->number.integer - access->number.integer;
  return have_one_start(access, other) && (distance >= count || distance <= -count);
}

// Brings `all[first]` and the access to the next register together, if there is one nearby. A load goes up, and a store
// down.
static void join_pair(const Function *function, Instructions all, int first, bool *is_paired) {
  enum { FARTHEST = 96 };
  Instruction *low = all.items[first];
  int second = first + 1;
  for (; second < all.count && second < first + FARTHEST; second++) {
    const Instruction *high = all.items[second];
    if (high->op == low->op && !is_paired[high->id] && have_one_start(low, high) &&
        high->number.integer - low->number.integer == count_elements(function, low))
      break;
  }
  if (second == all.count || second == first + FARTHEST) return;
  Instruction *high = all.items[second], *moved = is_load(low->op) ? high : low;
  for (int at = first + 1; at < second; at++)
    if (!may_pass(function, moved, all.items[at])) return;
  Instruction **between = all.items + first + 1;
  memmove((void *)(between + (moved == high ? 1 : -1)), (const void *)between,
          (size_t)(second - first - 1) * sizeof(Instruction *));
  all.items[moved == high ? first + 1 : second - 1] = moved;
  is_paired[low->id] = is_paired[high->id] = true;
}

static void pair_in(const Function *function, const Block *block, bool *is_paired) {
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) pair_in(function, instruction->body, is_paired);
    if (is_paired[instruction->id] || !is_whole_access(instruction)) continue;
    join_pair(function, block->instructions, instruction_at, is_paired);
    // A store has made way for the next instruction.
    if (block->instructions.items[instruction_at] != instruction) instruction_at--;
  }
}

void pair_accesses(Arena *arena, const Function *function) {
  pair_in(function, function->body, NEW_ARRAY(arena, bool, function->instruction_count));
}

// Dot products --------------------------------------------------------------------------------------------------------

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
