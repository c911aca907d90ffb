// Reorders the instructions of a block, for processors that do not.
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
