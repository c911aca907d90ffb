// Turns the dot products of two rows of activations with the same weights into products of 8-bit matrices, which do
// twice the work in an instruction.
//
// Four words of weights, with a row in each lane, meet the four words of each of two registers. Zipping the first word
// with the third gives two rows of eight bytes in a register, and the even lanes of the activations give the other two.
// The odd words follow alike. The sums are zipped likewise, and stay so along a chain, since the builder undoes a zip
// of what has just been unzipped.
//
//   s = dot w3 x[3] (dot w2 x[2] (dot w1 x[1] (dot w0 x[0] s)))       low = matrix (zip_low w1 w3) (odds x y)
//   t = the same with y                                          ->           (matrix (zip_low w0 w2) (evens x y)
//                                                                              (zip_low s t))
//                                                                     high likewise; s = evens low high, t = odds
#include "gen/ir/words.h"
#include "gen/optimise/optimise.h"

typedef struct {
  Instruction *weights[CHUNK_WORDS], *activations, *start, *end;
} Run;

// The dot products by each lane of one register in turn, which `end` finishes; or NULL.
static Run *find_run(Arena *arena, Instruction *end) {
  Run run = {.activations = end->operands[2], .start = end, .end = end};
  for (int word = CHUNK_WORDS - 1; word >= 0; word--, run.start = run.start->operands[0]) {
    const Instruction *dot = run.start;
    if (dot->op != OP_DOT_SIGNED || taken_lane(dot) != word || dot->operands[2] != run.activations) return NULL;
    run.weights[word] = dot->operands[1];
  }
  Run *kept = NEW(arena, Run);
  *kept = run;
  return kept;
}

static void multiply_runs(Builder *builder, const Run *first, const Run *second) {
  Instruction *sums[2];
  for (int half = 0; half < 2; half++) {
    const Op zip = half ? OP_ZIP_HIGH : OP_ZIP_LOW;
    sums[half] = build_binary(builder, zip, first->start, second->start);
    for (int word = 0; word < 2; word++) {
      Instruction *weights = build_binary(builder, zip, first->weights[word], first->weights[word + 2]);
      Instruction *activations =
          build_binary(builder, word ? OP_ODDS : OP_EVENS, first->activations, second->activations);
      sums[half] = append(builder, (Instruction){.op = OP_MATRIX_SIGNED,
                                                 .type = TYPE_I32,
                                                 .varying = true,
                                                 .operands = {sums[half], weights, activations},
                                                 .name = "sums"});
    }
  }
  for (int row = 0; row < 2; row++) {
    Instruction *end = (row ? second : first)->end;
    *end = (Instruction){.op = row ? OP_ODDS : OP_EVENS,
                         .type = TYPE_I32,
                         .varying = true,
                         .operands = {sums[0], sums[1]},
                         .name = end->name,
                         .purpose = end->purpose,
                         .block = end->block,
                         .id = end->id};
    PUSH(builder->arena, builder->block->instructions, end);
  }
}

// Gives the end of the second run of each pair both runs. The first one's result must wait for the second, so nothing
// may use it before.
static Map pair_runs(Arena *arena, const Block *block) {
  Map pairs = {0}, waiting = {0}, used = {0};
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) waiting = (Map){0};
    for (int at = 0; at < MAX_INPUTS; at++)
      if (instruction->operands[at]) map_put(arena, &used, instruction->operands[at], instruction);
    const Run *run = find_run(arena, instruction);
    if (!run) continue;
    void **place = map_place(arena, &waiting, (const void *)run->weights, sizeof run->weights);
    const Run *first = *place;
    *place = first && !map_get(&used, first->end) ? NULL : (void *)run;
    if (*place) continue;
    Run *both = NEW_ARRAY(arena, Run, 2);
    both[0] = *first, both[1] = *run;
    map_put(arena, &pairs, first->end, both);
    map_put(arena, &pairs, run->end, both);
  }
  return pairs;
}

static void multiply_in(Builder *builder, Block *block) {
  const Map pairs = pair_runs(builder->arena, block);
  const Instructions all = block->instructions;
  block->instructions = (Instructions){0};
  block->closed = false;
  FOR_EACH (Instruction *, instruction, all) {
    instruction->live = false;
    if (instruction->body) multiply_in(builder, instruction->body);
    builder->block = block;
    builder->purpose = instruction->purpose;
    const Run *runs = map_get(&pairs, instruction);
    if (!runs)
      PUSH(builder->arena, block->instructions, instruction);
    else if (runs[1].end == instruction)
      multiply_runs(builder, &runs[0], &runs[1]);
  }
  block->closed = block->owner != NULL;
}

void multiply_matrices(Builder *builder, const Machine *machine) {
  if (!machine->has_byte_matrices) return;
  finish_function(builder); // or what is unused would count as a use
  builder->made = (Map){0}; // what it has may be gone, or stand later in a block
  multiply_in(builder, builder->function->body);
}
