// Makes accesses to adjacent registers follow one another, which is when a C compiler joins them into one instruction.
#include "gen/optimise/optimise.h"

#include <string.h>

static bool is_whole_access(const Instruction *access) {
  const int bytes = access->width ? access->width : ckgen_dtype(access->dtype)->bytes;
  return (access->op == OP_LOAD || access->op == OP_STORE) && access->varying && !access->operands[ACCESS_MASK] &&
         access->operands[ACCESS_POINTER]->op != OP_SELECT && bytes >= 4;
}

static int64_t count_moved(const Function *function, const Instruction *access) {
  return (int64_t)function->lanes * (access->width ? access->width / ckgen_dtype(access->dtype)->bytes : 1);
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
  if (other->body || other->op == OP_APPLY) return false;
  if (other->op == OP_SET) return is_load(access->op); // a store may be of what the variable held
  if (!is_store(other->op) && !(is_load(other->op) && is_store(access->op))) return true;
  if (buffer_of(other) != buffer_of(access)) return other->operands[ACCESS_POINTER]->op != OP_SELECT;
  const int64_t count = count_moved(function, access), distance = other->number.integer - access->number.integer;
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
        high->number.integer - low->number.integer == count_moved(function, low))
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
