// Function extraction: replaces a run of one block's instructions by a call of a new function, a *part*.
//
//   total = 0                            total = 0
//   for d < D: total += x[d] * scale     total = part(D, x, scale, total)
//
// A part returns the first value that it changes or leaves for later, and takes the others by reference. It works on
// copies of those, which can stay in registers. Runs that differ only in their arguments get the same part.
#include "gen/optimise/extract.h"

typedef struct {
  int uses;          // in the function, outside its parts
  int run;           // the number of the last run that has it or uses it
  bool is_set;       // by that run
  Instruction *copy; // in that run's part
} Note;

typedef struct {
  Extractor *extractor;
  Builder builder;
  Instructions inputs, arguments;
  Instruction *returned; // the variable that gets the part's result
  Instructions made;     // all that the part has, in order
  Instructions comments;
} Extraction;

static Note *note_of(Extractor *extractor, const Instruction *instruction) {
  void **place = map_place(extractor->caller->arena, &extractor->notes, &instruction->id, sizeof instruction->id);
  if (!*place) *place = NEW(extractor->caller->arena, Note);
  return *place;
}

static void count_uses(Extractor *extractor, const Instruction *user, int change) {
  for (int at = 0; at < count_inputs(user); at++)
    if (input_of(user, at)) note_of(extractor, input_of(user, at))->uses += change;
  if (!user->body) return;
  FOR_EACH (const Instruction *, inner, user->body->instructions) count_uses(extractor, inner, change);
}

Extractor start_extractor(Builder *caller) {
  Extractor extractor = {.caller = caller};
  FOR_EACH (const Instruction *, each, caller->function->body->instructions) count_uses(&extractor, each, 1);
  return extractor;
}

// Lanes that come from scalars are cheaper to make again than to keep across calls.
static bool is_remade(const Instruction *value) {
  return value->op == OP_CONSTANT || value->op == OP_LANE || value->op == OP_BROADCAST || value->op == OP_LANES_BELOW;
}

static bool is_unused(Extractor *extractor, const Instruction *value) {
  return is_remade(value) && !note_of(extractor, value)->uses;
}

void drop_unused(Extractor *extractor, Block *block) {
  int kept = 0;
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) drop_unused(extractor, instruction->body);
    if (is_unused(extractor, instruction))
      count_uses(extractor, instruction, -1);
    else
      block->instructions.items[kept++] = instruction;
  }
  block->instructions.count = kept;
}

// Inputs --------------------------------------------------------------------------------------------------------------

static void add_input(Extraction *extraction, Instruction *value) {
  Note *note = note_of(extraction->extractor, value);
  if (note->run == extraction->extractor->runs) return;
  *note = (Note){.uses = note->uses, .run = extraction->extractor->runs};
  for (int at = 0; is_remade(value) && value->operands[at]; at++) add_input(extraction, value->operands[at]);
  PUSH(extraction->builder.arena, extraction->inputs, value);
}

static void add_own(Extractor *extractor, const Instruction *instruction) {
  Note *note = note_of(extractor, instruction);
  *note = (Note){.uses = note->uses, .run = extractor->runs};
}

static void find_inputs(Extraction *extraction, const Instruction *instruction) {
  Extractor *extractor = extraction->extractor;
  for (int at = 0; at < count_inputs(instruction); at++) {
    Instruction *input = input_of(instruction, at);
    if (!input) continue;
    add_input(extraction, input);
    note_of(extractor, input)->is_set |= sets_input(instruction, at);
  }
  add_own(extractor, instruction);
  if (instruction->counter) add_own(extractor, instruction->counter);
  if (!instruction->body) return;
  FOR_EACH (const Instruction *, inner, instruction->body->instructions) find_inputs(extraction, inner);
}

// Copying -------------------------------------------------------------------------------------------------------------

static Instruction *record(Extraction *extraction, Instruction *made) {
  PUSH(extraction->builder.arena, extraction->made, made);
  return made;
}

static Instruction *copy_of(const Extraction *extraction, const Instruction *original) {
  return original ? note_of(extraction->extractor, original)->copy : NULL;
}

static void copy_instruction(Extraction *extraction, Instruction *original) {
  Builder *builder = &extraction->builder;
  Instruction model = *original, *copy;
  model.writers = model.arguments = (Instructions){0};
  for (int at = 0; at < MAX_INPUTS; at++) model.operands[at] = copy_of(extraction, original->operands[at]);
  FOR_EACH (const Instruction *, argument, original->arguments)
    PUSH(builder->arena, model.arguments, copy_of(extraction, argument));
  builder->purpose = original->purpose;
  if (original->op == OP_LOOP) {
    copy = open_loop(builder, model.counter->name, model.operands[0], model.operands[1], model.number.integer);
    copy->resumes = copy_of(extraction, original->resumes);
    copy->resumed = original->resumed;
    copy->least_left = original->least_left;
    note_of(extraction->extractor, original->counter)->copy = copy->counter;
  } else if (original->op == OP_IF) {
    copy = open_if(builder, model.operands[0]);
  } else {
    copy = op_info(model.op)->kind == KIND_LEAF ? build(builder, model) : append(builder, model);
  }
  note_of(extraction->extractor, original)->copy = record(extraction, copy);
  if (original->op == OP_COMMENT) PUSH(builder->arena, extraction->comments, original);
  if (!original->body) return;
  FOR_EACH (Instruction *, inner, original->body->instructions) copy_instruction(extraction, inner);
  close_block(builder);
}

static Instruction *add_parameter(Extraction *extraction, Instruction *argument, bool by_reference) {
  Builder *builder = &extraction->builder;
  const CkgenDtype dtype = argument->type == TYPE_POINTER ? argument->dtype
                           : is_real(argument->type)      ? dtype_of_real(argument->type)
                                                          : CKGEN_I64;
  const char *suffix = by_reference ? "_place" : argument == extraction->returned ? "_start" : "";
  const char *name = format(builder->arena, "%s%s", wanted_name(builder->arena, argument), suffix);
  Instruction *parameter = build_parameter(builder, name, argument->type, dtype);
  if (by_reference) parameter->op = OP_VARIABLE;
  parameter->varying = argument->varying;
  parameter->constant = argument->constant;
  PUSH(builder->arena, extraction->arguments, argument);
  return record(extraction, parameter);
}

static void copy_inputs(Extraction *extraction) {
  Builder *builder = &extraction->builder;
  FOR_EACH (Instruction *, input, extraction->inputs) {
    Note *note = note_of(extraction->extractor, input);
    if (is_remade(input)) {
      copy_instruction(extraction, input);
      continue;
    }
    if (note->is_set && !extraction->returned) extraction->returned = input;
    note->copy = add_parameter(extraction, input, note->is_set && input != extraction->returned);
    if (note->is_set) note->copy = record(extraction, declare_variable(builder, input->name, note->copy));
  }
}

static void add_statement(Extraction *extraction, Op op, Instruction *first, Instruction *second) {
  record(extraction, append(&extraction->builder, (Instruction){.op = op, .operands = {first, second}}));
}

static void hand_back(Extraction *extraction, Instructions results) {
  FOR_EACH (Instruction *, result, results)
    if (extraction->returned)
      add_parameter(extraction, result, true);
    else
      extraction->returned = result;
  FOR_EACH (Instruction *, parameter, extraction->builder.function->parameters)
    if (parameter->op == OP_VARIABLE)
      add_statement(extraction, OP_SET, parameter, copy_of(extraction, extraction->arguments.items[parameter_at]));
  if (extraction->returned) add_statement(extraction, OP_RETURN, copy_of(extraction, extraction->returned), NULL);
}

// Turns a value into a variable for a part to set, so that its later uses need no change.
static void make_variable(Builder *caller, Instruction *value) {
  Instruction *zero = build(caller, (Instruction){.op = OP_CONSTANT, .type = value->type, .varying = value->varying});
  *value = (Instruction){.op = OP_VARIABLE,
                         .type = value->type,
                         .varying = value->varying,
                         .operands = {zero},
                         .name = wanted_name(caller->arena, value),
                         .block = value->block,
                         .id = value->id};
}

// Sharing -------------------------------------------------------------------------------------------------------------

static void add_word(Text *key, int64_t word) { text_append(key, (const char *)&word, sizeof word); }

// All but names and the words of comments.
static void describe(Text *key, const Instruction *made) {
  const int64_t words[] = {made->op,         made->type,           made->varying,          made->dtype,
                           made->library,    made->wraps,          made->constant,         made->is_exact,
                           made->least_left, made->number.integer, (intptr_t)made->callee, made->block->depth,
                           made->id,         made->width};
  text_append(key, (const char *)words, sizeof words);
  add_word(key, made->resumes ? made->resumes->id : -1);
  for (int at = 0; at < count_inputs(made); at++) add_word(key, input_of(made, at) ? input_of(made, at)->id : -1);
}

// The part that was made, or an earlier one like it.
static const Function *share_part(const Extraction *extraction) {
  Arena *arena = extraction->builder.arena;
  Function *part = extraction->builder.function, *caller = extraction->extractor->caller->function;
  Text key = {.arena = arena};
  FOR_EACH (const Instruction *, made, extraction->made) describe(&key, made);
  void **place = map_place(arena, &extraction->extractor->parts, key.bytes, key.length);
  if (*place) return *place;
  part->name = format(arena, "part%d", caller->parts.count + 1);
  PUSH(arena, caller->parts, part);
  return *place = part;
}

// Extraction ----------------------------------------------------------------------------------------------------------

bool can_extract(const Instruction *instruction) {
  return instruction->type != TYPE_POINTER || instruction->op == OP_ARRAY;
}

void extract(Extractor *extractor, Instructions run, Instructions *out) {
  Builder *caller = extractor->caller;
  Arena *arena = caller->arena;
  Extraction extraction = {.extractor = extractor,
                           .builder = start_function(arena, NULL, caller->function->real, caller->function->lanes)};
  Block remains = {.instructions = run};
  Instructions moved = {0}, results = {0};
  drop_unused(extractor, &remains);
  FOR_EACH (const Instruction *, instruction, remains.instructions) count_uses(extractor, instruction, -1);
  extractor->runs++;
  FOR_EACH (Instruction *, instruction, remains.instructions) {
    const bool outlives = note_of(extractor, instruction)->uses;
    if (outlives) PUSH(arena, *out, instruction);
    if (outlives && instruction->op == OP_ARRAY) continue;
    if (outlives) PUSH(arena, results, instruction);
    PUSH(arena, moved, instruction);
    find_inputs(&extraction, instruction);
  }

  copy_inputs(&extraction);
  FOR_EACH (Instruction *, instruction, moved) copy_instruction(&extraction, instruction);
  hand_back(&extraction, results);
  FOR_EACH (Instruction *, result, results) make_variable(caller, result);

  Instruction *call = NEW(arena, Instruction);
  *call = (Instruction){.op = OP_RUN,
                        .operands = {extraction.returned},
                        .callee = share_part(&extraction),
                        .arguments = extraction.arguments,
                        .block = run.items[0]->block,
                        .id = caller->function->instruction_count++};
  count_uses(extractor, call, 1);
  // An earlier part's comments are about other statements.
  FOR_EACH (Instruction *, comment, extraction.comments) {
    comment->block = call->block;
    if (call->callee != extraction.builder.function) PUSH(arena, *out, comment);
  }
  PUSH(arena, *out, call);
}
