// Outlining: cuts a long function into parts, as a C compiler's time and memory grow faster than a function's length.
//
// Each loop nest becomes a part, since nests are what a long spec repeats. A block that is still long after that is cut
// into runs. Lengths count instructions, with those of the routines that will be inlined.
#include "gen/optimise/extract.h"
#include "gen/optimise/optimise.h"

enum {
  LONGEST_FUNCTION = 2500, // that stays whole
  LONGEST_NEST = 1000,     // that is one part; a longer one is cut up inside
  MOST_SIBLINGS = 8,       // loops in one block of such a nest; more are likely to be alike
  LONGEST_BLOCK = 3000,    // that is not cut into runs
  RUN_LENGTH = 1000,       // long, as each run passes its live values through memory
  SHORTEST_PHASE = 50,     // that gets a part
  LEAST_WORK = 200,        // the instructions that a nest must run to be worth a call
  USUAL_STEPS = 32,        // of a loop whose steps are not known
};

// With `counts_steps`, a loop's body counts once for each step.
static double measure(Instructions instructions, bool counts_steps) {
  double sum = 0;
  FOR_EACH (const Instruction *, instruction, instructions) {
    sum += (instruction->op != OP_COMMENT && instruction->op != OP_GET) + instruction->arguments.count;
    if (instruction->callee && instruction->op != OP_RUN) sum += instruction->callee->body->instructions.count;
    if (!instruction->body) continue;
    const int64_t steps = counts_steps && instruction->op == OP_LOOP ? known_steps(instruction) : 1;
    sum += (double)(steps < 0 ? USUAL_STEPS : steps) * measure(instruction->body->instructions, counts_steps);
  }
  return sum;
}

static double length_of(Instructions instructions) { return measure(instructions, false); }

static Instructions slice(Instructions all, int begin, int end) {
  return (Instructions){all.items + begin, end - begin, 0};
}

// Where the statement at `begin` ends. A loop goes with the loops and branches that do the rest of its range.
static int end_of_statement(Instructions all, int begin) {
  int end = begin + 1;
  if (all.items[begin]->op != OP_LOOP) return end;
  bool is_resumed = all.items[begin]->resumed;
  for (int at = end; at < all.count; at++) {
    const Instruction *next = all.items[at];
    if (next->resumes) is_resumed = next->resumed;
    if (next->resumes || next->op == OP_IF)
      end = at + 1;
    else if (!is_resumed && op_info(next->op)->kind >= KIND_MEMORY)
      break;
  }
  return end;
}

static bool has_many_siblings(Instructions all) {
  int loops = 0;
  FOR_EACH (const Instruction *, instruction, all) {
    if (instruction->body && has_many_siblings(instruction->body->instructions)) return true;
    loops += instruction->op == OP_LOOP && !instruction->resumes;
  }
  return loops > MOST_SIBLINGS;
}

static bool can_move(Instructions run) {
  FOR_EACH (const Instruction *, instruction, run)
    if (!can_extract(instruction)) return false;
  return true;
}

static void keep(Arena *arena, Instructions run, Instructions *out) {
  FOR_EACH (Instruction *, instruction, run) PUSH(arena, *out, instruction);
}

static void outline_block(Extractor *extractor, Block *block);

static void outline_nests(Extractor *extractor, Block *block) {
  const Instructions all = block->instructions;
  Instructions out = {0};
  for (int begin = 0, end; begin < all.count; begin = end) {
    const Instructions nest = slice(all, begin, end = end_of_statement(all, begin));
    const bool moves =
        nest.items[0]->op == OP_LOOP && can_move(nest) && length_of(nest) <= LONGEST_NEST && !has_many_siblings(nest);
    if (moves && measure(nest, true) >= LEAST_WORK) {
      extract(extractor, nest, &out);
      continue;
    }
    FOR_EACH (const Instruction *, instruction, nest)
      if (instruction->body && !moves) outline_block(extractor, instruction->body);
    keep(extractor->caller->arena, nest, &out);
  }
  block->instructions = out;
}

// One long loop does not make its block long: its own body has been cut already.
static bool is_long(Instructions all) {
  int64_t length = 0;
  for (int at = 0; at < all.count; at++) length += lesser((int64_t)length_of(slice(all, at, at + 1)), RUN_LENGTH);
  return length > LONGEST_BLOCK;
}

static void outline_runs(Extractor *extractor, Block *block) {
  const Instructions all = block->instructions;
  if (!is_long(all)) return;
  Instructions out = {0};
  for (int begin = 0, end = 0; begin < all.count; begin = end) {
    double length = 0;
    Instructions statement = {0};
    while (end < all.count && length < RUN_LENGTH) {
      statement = slice(all, end, end_of_statement(all, end));
      if (!can_move(statement)) break;
      length += length_of(statement);
      end += statement.count;
    }
    if (end == begin) end += statement.count;
    if (2 * length >= RUN_LENGTH)
      extract(extractor, slice(all, begin, end), &out);
    else
      keep(extractor->caller->arena, slice(all, begin, end), &out);
  }
  block->instructions = out;
}

static void outline_block(Extractor *extractor, Block *block) {
  outline_nests(extractor, block);
  outline_runs(extractor, block);
}

// The outermost branches are the phases, which run once for a share.
static void outline_phases(Extractor *extractor, const Block *block) {
  FOR_EACH (const Instruction *, branch, block->instructions) {
    if (branch->op != OP_IF || length_of(branch->body->instructions) < SHORTEST_PHASE) continue;
    Instructions out = {0};
    extract(extractor, branch->body->instructions, &out);
    branch->body->instructions = out;
  }
}

void outline_function(Builder *builder) {
  Block *body = builder->function->body;
  if (length_of(body->instructions) <= LONGEST_FUNCTION) return;
  Extractor extractor = start_extractor(builder);
  outline_nests(&extractor, body);
  outline_phases(&extractor, body);
  outline_runs(&extractor, body);
  drop_unused(&extractor, body);
}
