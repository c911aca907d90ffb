// Writes the statements of a Loop IR function. A value that is used once, nearby, is written where it is used; others
// become constants named after the spec. The order of loads, stores and assignments is kept.
#include "gen/optimise/optimise.h"
#include "gen/write_c/intrinsics.h"

#include <string.h>

enum { LONGEST_INLINED = 80 };

typedef struct {
  int uses;
  int place;    // in its block
  int last_use; // the place of the last statement that it may be written in
  bool escapes; // an inner block uses it
  Phrase phrase;
} Value;

typedef struct {
  Lines *lines;
  const Speller *speller;
  Arena *arena;
  Scope *scope;
  Value *values;
  Strings *returned;
  struct Declarations {
    const char *type;
    Text text;
  } * declared; // the line that more declarations of one type may join
} Writer;

static Value *value_of(const Writer *writer, const Instruction *instruction) {
  return &writer->values[instruction->id];
}

static void count_uses(const Writer *writer, const Block *block) {
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    value_of(writer, instruction)->place = instruction_at;
    for (int at = 0; at < count_inputs(instruction); at++) {
      const Instruction *operand = input_of(instruction, at);
      if (!operand) continue;
      value_of(writer, operand)->uses++;
      // A loop's end is evaluated at each step.
      value_of(writer, operand)->escapes |= operand->block != block || (instruction->op == OP_LOOP && at > 0);
    }
    if (instruction->body) count_uses(writer, instruction->body);
  }
}

// Phrases -------------------------------------------------------------------------------------------------------------

static const char *routine_name(const Writer *writer, const Function *routine);

static Phrase phrase_of(const Writer *writer, const Instruction *instruction) {
  Value *value = value_of(writer, instruction);
  if (value->phrase.text) return value->phrase;
  Phrase literal = {0};
  if (instruction->op == OP_CONSTANT) literal = spell_literal(writer->arena, instruction->type, instruction->number);
  if (instruction->type == TYPE_F64 && writer->speller->dialect->wide_type)
    literal =
        atom(format(writer->arena, "ckg_widen(%s)", spell_literal(writer->arena, TYPE_F32, instruction->number).text));
  return value->phrase = instruction->varying ? spell_lanes(writer->speller, instruction, &literal) : literal;
}

static Phrase name_of(const Instruction *instruction, const char *name) {
  return (Phrase){name, PRECEDENCE_ATOM, instruction->is_index};
}

// An index may be an `int`. A wide term of an offset is cut down, so that all its terms wrap alike.
static Phrase as_index(const Writer *writer, const Instruction *instruction, Phrase phrase) {
  if (!instruction->is_data && !(fits_index(instruction->operands[0]) && fits_index(instruction->operands[1])))
    phrase = fill_pattern(writer->arena, "(index_t)#0", PRECEDENCE_UNARY, &phrase, 0);
  phrase.is_int = true;
  return phrase;
}

static Phrase spell(const Writer *writer, const Instruction *instruction) {
  Phrase operands[MAX_INPUTS] = {{0}};
  bool lanes = instruction->varying;
  for (int at = 0; at < MAX_INPUTS; at++) {
    if (!instruction->operands[at]) continue;
    operands[at] = phrase_of(writer, instruction->operands[at]);
    lanes |= instruction->operands[at]->varying;
  }
  if (instruction->op == OP_GET) return operands[0];
  if (instruction->text)
    return fill_pattern(writer->arena, instruction->text, PRECEDENCE_CHOICE, operands, instruction->number.integer);
  if (instruction->callee) {
    const char *pattern =
        format(writer->arena, "%s($0%s)", routine_name(writer, instruction->callee), operands[1].text ? ", $1" : "");
    return fill_pattern(writer->arena, pattern, PRECEDENCE_ATOM, operands, 0);
  }
  const Dialect *dialect = writer->speller->dialect;
  const Phrase own =
      dialect->spell_thread ? dialect->spell_thread(writer->speller, instruction, operands) : (Phrase){0};
  if (own.text) return own;
  if (instruction->op == OP_SELECT && !instruction->operands[0]->varying) lanes = false;
  if (is_cache_control(instruction->op)) lanes = true; // only a dialect can spell these
  const Phrase phrase = (lanes ? spell_lanes : spell_uniform)(writer->speller, instruction, operands);
  return instruction->is_index ? as_index(writer, instruction, phrase) : phrase;
}

// A function of the prelude becomes a support routine.
static const char *routine_name(const Writer *writer, const Function *routine) {
  Arena *arena = writer->arena;
  const bool lanes = routine->lanes > 1;
  Speller speller = *writer->speller;
  if (!lanes && !speller.dialect->spell_thread) speller.dialect = &PORTABLE_C;
  const char *name =
      format(arena, "ckg_%s_%s", routine->name, lanes ? lane_suffix(&speller) : type_name(routine->real));
  if (has_support(speller.support, name)) return name;

  const bool in_place = routine->parameters.items[0]->type == TYPE_POINTER;
  const char *type = c_type(&speller, routine->real, lanes && !in_place);
  Scope scope = {.arena = arena, .reserves = speller.dialect->reserves};
  Strings names = {0}, declarations = {0};
  FOR_EACH (const Instruction *, parameter, routine->parameters) {
    PUSH(arena, names, claim_name(&scope, parameter->name, false));
    PUSH(arena, declarations, format(arena, "%s %s%s", type, in_place ? "*" : "", LAST(names)));
  }
  Lines lines = {.text.arena = arena};
  const Dialect *dialect = speller.dialect;
  write_line(&lines, "%sCKG_INLINE %s %s(%s) {",
             dialect->intrinsics ? dialect->intrinsics->attribute : dialect->attribute, in_place ? "void" : type, name,
             join(arena, declarations, ", "));
  lines.depth++;
  write_body(&lines, &speller, &scope, routine, names, NULL);
  text_add(&lines.text, "}");
  add_support(speller.support, lines.text.bytes, lanes ? SECTION_TARGET : SECTION_PORTABLE);
  return name;
}

// Statements ----------------------------------------------------------------------------------------------------------

static bool is_value(const Instruction *instruction) {
  return op_info(instruction->op)->kind != KIND_STATEMENT && instruction->op != OP_VARIABLE &&
         instruction->type != TYPE_POINTER;
}

// An element of a group that needs no conversion reads best where it is used.
static bool is_plain_part(const Instruction *instruction) {
  return instruction->op == OP_PART && instruction->dtype == dtype_of_real(instruction->type);
}

// Decides, from the end of a block, which values may wait until they are used.
static bool *find_deferrable(const Writer *writer, const Block *block) {
  const int count = block->instructions.count;
  bool *deferrable = NEW_ARRAY(writer->arena, bool, count);
  Map next_sets = {0};
  int next_store = count, next_block = count;
  for (int place = count - 1; place >= 0; place--) {
    const Instruction *instruction = block->instructions.items[place];
    const Value *value = value_of(writer, instruction);
    // Nothing may come between two stores that the C compiler is to pair.
    int limit = is_load(instruction->op) || writer->speller->dialect->machine->pairs_accesses ? next_store : next_block;
    if (instruction->op == OP_GET) {
      const Value *set = map_get(&next_sets, instruction->operands[0]);
      if (set) limit = (int)lesser(limit, set->place);
    }
    // Where threads meet, each must arrive, whatever the condition of the statement that uses the result.
    deferrable[place] = is_value(instruction) && !is_pinned(instruction->op) && !value->escapes &&
                        value->last_use <= limit &&
                        (value->uses == 1 || instruction->op == OP_GET || is_plain_part(instruction));
    for (int at = 0; at < count_inputs(instruction); at++) {
      Value *operand = input_of(instruction, at) ? value_of(writer, input_of(instruction, at)) : NULL;
      if (operand && !operand->escapes)
        operand->last_use = (int)greater(operand->last_use, deferrable[place] ? value->last_use : place);
    }
    if (instruction->op == OP_SET) map_put(writer->arena, &next_sets, instruction->operands[0], value);
    const bool has_statements = instruction->body || instruction->op == OP_RUN;
    if (has_statements) next_block = place;
    if (has_statements || writes_memory(instruction->op) || is_pinned(instruction->op)) next_store = place;
  }
  return deferrable;
}

// What is known of the block that is being written.
typedef struct {
  Map repeated; // the names that more than one of its values want
  Map counters; // those that it declares outside their loops, by the name that they wanted
} Frame;

static const char *declare(const Writer *writer, const Frame *frame, const Instruction *instruction) {
  const char *wanted = wanted_name(writer->arena, instruction);
  const char *name = claim_name(writer->scope, wanted, map_get_name(&frame->repeated, wanted) == frame);
  value_of(writer, instruction)->phrase = name_of(instruction, name);
  return name;
}

static void end_declarations(const Writer *writer) {
  if (writer->declared->type) write_line(writer->lines, "%s %s;", writer->declared->type, writer->declared->text.bytes);
  writer->declared->type = NULL;
  writer->declared->text.length = 0;
}

// Declarations of one type share a line while they fit.
static void write_declaration(const Writer *writer, const Frame *frame, const Instruction *instruction,
                              const char *value) {
  struct Declarations *line = writer->declared;
  const char *type =
      format(writer->arena, "%s%s", instruction->op == OP_VARIABLE ? "" : "const ",
             instruction->is_index ? "index_t" : c_type(writer->speller, instruction->type, instruction->varying));
  const char *declarator = format(writer->arena, "%s = %s", declare(writer, frame, instruction), value);
  const size_t length = strlen(type) + line->text.length + strlen(declarator) + sizeof " , ";
  if (line->type &&
      (!same_name(line->type, type) || instruction->type == TYPE_GROUP || length > room_in_line(writer->lines)))
    end_declarations(writer);
  text_print(&line->text, "%s%s", line->type ? ", " : "", declarator);
  line->type = type;
}

static void write_assignment(const Writer *writer, const Instruction *set) {
  const Instruction *value = set->operands[1];
  const char *name = phrase_of(writer, set->operands[0]).text;
  const bool adds = value->op == OP_ADD && phrase_of(writer, value).precedence == PRECEDENCE_SUM &&
                    same_name(phrase_of(writer, value->operands[0]).text, name);
  write_line(writer->lines, "%s %s %s;", name, adds ? "+=" : "=",
             phrase_of(writer, adds ? value->operands[1] : value).text);
}

static const char *part_name(const Speller *speller, const Function *part) {
  return format(speller->arena, "ckg_%s_%s", speller->variant, part->name);
}

static void write_run(const Writer *writer, const Instruction *run) {
  Strings arguments = {0};
  FOR_EACH (const Instruction *, argument, run->arguments)
    PUSH(writer->arena, arguments,
         format(writer->arena, "%s%s", sets_input(run, MAX_INPUTS + argument_at) ? "&" : "",
                phrase_of(writer, argument).text));
  const char *target = run->operands[0] ? format(writer->arena, "%s = ", phrase_of(writer, run->operands[0]).text) : "";
  write_line(writer->lines, "%s%s(%s);", target, part_name(writer->speller, run->callee),
             join(writer->arena, arguments, ", "));
}

static void write_block(const Writer *writer, const Block *block);

static void write_inner_block(const Writer *writer, const Block *block, int mark) {
  writer->lines->depth++;
  write_block(writer, block);
  writer->lines->depth--;
  release_names(writer->scope, mark);
  write_line(writer->lines, "}");
}

enum { MOST_COPIES = 64 };

// How often the innermost code would stand if the loops that are or are in a statement were unrolled. Too many if the
// steps of one are not known.
static int64_t count_copies(const Instruction *statement) {
  int64_t inner = 1;
  if (statement->op != OP_LOOP && statement->op != OP_IF) return 1;
  FOR_EACH (const Instruction *, each, statement->body->instructions) inner = greater(inner, count_copies(each));
  if (statement->op == OP_IF) return inner;
  const int64_t steps = known_steps(statement);
  if (steps < 0) return MOST_COPIES + 1;
  return lesser(inner * lesser(steps, MOST_COPIES + 1), MOST_COPIES + 1);
}

// GCC takes about two seconds for this many, and seven times that for twice as many. Up to here its memsets are worth
// it.
enum { MOST_FILLED_TENSORS = 64 };

// Whether a loop of a CPU's kernel fills or copies so many tensors that it needs CKG_WHOLE_LOOP.
static bool fills_many(const Writer *writer, const Instruction *loop) {
  if (!writer->speller->variant) return false;
  Map filled = {0};
  FOR_EACH (const Instruction *, store, loop->body->instructions) {
    const Instruction *value = store->operands[ACCESS_VALUE];
    if (is_store(store->op) && (is_load(value->op) || value->block != loop->body))
      map_put(writer->arena, &filled, store->operands[ACCESS_POINTER], store);
  }
  return filled.count > MOST_FILLED_TENSORS;
}

static void write_loop(const Writer *writer, Frame *frame, const Instruction *loop) {
  Arena *arena = writer->arena;
  const char *wanted = loop->counter->name, *name = map_get_name(&frame->counters, wanted), *start = "";
  const char *begin = loop->resumes ? NULL : phrase_of(writer, loop->operands[0]).text;
  if (loop->resumed && !name) {
    name = claim_name(writer->scope, wanted, false);
    map_put_name(arena, &frame->counters, wanted, name);
    write_line(writer->lines, "int64_t %s = %s;", name, begin);
    begin = NULL;
  }
  const int mark = writer->scope->claims.count;
  if (begin)
    start = name ? format(arena, "%s = %s", name, begin)
                 : format(arena, "%s %s = %s", loop->counter->is_index ? "index_t" : "int64_t",
                          name = claim_name(writer->scope, wanted, false), begin);
  value_of(writer, loop->counter)->phrase = name_of(loop->counter, name);

  const long long step = loop->number.integer;
  const char *end = phrase_of(writer, loop->operands[1]).text;
  const char *test = step < 0               ? " >="
                     : loop->least_left > 1 ? format(arena, " + %lld <=", (long long)loop->least_left)
                                            : " <";
  const char *advance = loop->operands[2] ? format(arena, " += %s", phrase_of(writer, loop->operands[2]).text)
                        : step < 0        ? "--"
                        : step == 1       ? "++"
                                          : format(arena, " += %lld", step);
  const char *attribute = writer->speller->dialect->fixed_loop_attribute;
  write_line(writer->lines, "%sfor (%s; %s%s %s; %s%s) {",
             attribute && count_copies(loop) <= MOST_COPIES ? attribute : "", start, name, test, end, name, advance);
  if (fills_many(writer, loop)) write_line(writer->lines, "  CKG_WHOLE_LOOP;");
  write_inner_block(writer, loop->body, mark);
}

static void write_statement(const Writer *writer, Frame *frame, const Instruction *instruction) {
  Lines *lines = writer->lines;
  const char *first = instruction->operands[0] ? phrase_of(writer, instruction->operands[0]).text : NULL;
  const char *attribute = writer->speller->dialect->array_attribute,
             *space = writer->speller->dialect->pointer_attribute;
  if (instruction->op != OP_VARIABLE) end_declarations(writer);
  switch (instruction->op) {
  case OP_COMMENT: write_line(lines, "// %s", instruction->name); break;
  case OP_LOOP: write_loop(writer, frame, instruction); break;
  case OP_IF:
    write_line(lines, "if (%s) {", first);
    write_inner_block(writer, instruction->body, writer->scope->claims.count);
    break;
  case OP_RETURN:
    if (writer->returned)
      PUSH(writer->arena, *writer->returned, first);
    else
      write_line(lines, "return %s;", first);
    break;
  case OP_OPAQUE:
    for (const char *text = instruction->text ? spell(writer, instruction).text : ""; *text;
         text = strchr(text, '\n') + 1)
      write_line(lines, "%.*s", (int)strcspn(text, "\n"), text);
    break;
  case OP_RUN: write_run(writer, instruction); break;
  case OP_SET: write_assignment(writer, instruction); break;
  case OP_VARIABLE: write_declaration(writer, frame, instruction, first); break;
  case OP_ARRAY:
    // GCC keeps a lone element in a register, and then warns of paths that no call takes.
    write_line(lines, "%s%s %s[%lld]%s;", attribute ? attribute : "_Alignas(64) ",
               stored_type(writer->speller, instruction->dtype), declare(writer, frame, instruction),
               (long long)instruction->number.integer, !attribute && instruction->number.integer == 1 ? " = {0}" : "");
    break;
  case OP_TABLE: value_of(writer, instruction)->phrase = atom(define_table(writer->speller, instruction)); break;
  case OP_SELECT:
  case OP_VIEW:
  case OP_CARVE:
    first = spell(writer, instruction).text;
    write_line(lines, "%s%s%s *const %s = %s;", instruction->constant ? "const " : "", space ? space : "",
               stored_type(writer->speller, instruction->dtype), declare(writer, frame, instruction), first);
    break;
  default: write_line(lines, "%s;", spell(writer, instruction).text); break;
  }
}

// A load of lanes reads better under its tensor's name than inside arithmetic.
static bool is_inlined(const Instruction *instruction, Phrase phrase) {
  if (instruction->op == OP_GET) return true;
  return strlen(phrase.text) <= LONGEST_INLINED &&
         !(is_load(instruction->op) && (instruction->varying || instruction->width));
}

static void write_block(const Writer *writer, const Block *block) {
  const bool *deferrable = find_deferrable(writer, block);
  Frame frame = {0};
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    if (op_info(instruction->op)->kind == KIND_STATEMENT ||
        (deferrable[instruction_at] && is_inlined(instruction, atom(""))))
      continue;
    const char *wanted = wanted_name(writer->arena, instruction);
    map_put_name(writer->arena, &frame.repeated, wanted,
                 map_get_name(&frame.repeated, wanted) ? (const void *)&frame : wanted);
  }
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    if (!is_value(instruction)) {
      write_statement(writer, &frame, instruction);
      continue;
    }
    Value *value = value_of(writer, instruction);
    const Phrase phrase = value->phrase = spell(writer, instruction);
    const Instruction *next = block->instructions.items[lesser(instruction_at + 1, block->instructions.count - 1)];
    const bool ends_statement = value->last_use == instruction_at + 1 &&
                                (next->op == OP_SET || next->op == OP_VARIABLE || next->op == OP_RETURN ||
                                 (is_store(next->op) && is_load(instruction->op)));
    if (deferrable[instruction_at] && (ends_statement || is_inlined(instruction, phrase))) continue;
    write_declaration(writer, &frame, instruction, phrase.text);
  }
  end_declarations(writer);
}

void write_body(Lines *lines, const Speller *speller, Scope *scope, const Function *function, Strings parameter_names,
                Strings *returned) {
  Arena *arena = speller->arena;
  const Writer writer = {lines,
                         speller,
                         arena,
                         scope,
                         NEW_ARRAY(arena, Value, function->instruction_count),
                         returned,
                         &(struct Declarations){.text.arena = arena}};
  const int mark = scope->claims.count;
  count_uses(&writer, function->body);
  Strings unused = {0};
  FOR_EACH (const Instruction *, parameter, function->parameters) {
    const Phrase name = atom(parameter_names.items[parameter_at]);
    Value *value = value_of(&writer, parameter);
    value->phrase = parameter->type == TYPE_POINTER || parameter->is_index || !value->uses
                        ? name_of(parameter, name.text)
                        : widen_element(speller, parameter->dtype, parameter->type, name);
    if (!value->uses) PUSH(arena, unused, format(arena, "(void)%s", name.text));
  }
  if (unused.count && !returned) write_line(lines, "%s;", join(arena, unused, ", "));
  write_block(&writer, function->body);
  if (!returned) release_names(scope, mark);
}

void write_part(Lines *lines, const Speller *speller, const Function *part) {
  Arena *arena = speller->arena;
  Scope scope = {.arena = arena};
  Strings names = {0}, declarations = {0};
  FOR_EACH (const Instruction *, parameter, part->parameters) {
    const char *name = claim_name(&scope, parameter->name, false);
    PUSH(arena, names, parameter->op == OP_VARIABLE ? format(arena, "*%s", name) : name);
    PUSH(arena, declarations,
         parameter->type == TYPE_POINTER
             ? format(arena, "%s%s *%s", parameter->constant ? "const " : "", stored_type(speller, parameter->dtype),
                      name)
             : format(arena, "%s %s", c_type(speller, parameter->type, parameter->varying), LAST(names)));
  }
  const Instruction *result = result_of(part);
  write_line(lines, "%sCKG_PART %s %s(%s) {", speller->dialect->attribute,
             result ? c_type(speller, result->type, result->varying) : "void", part_name(speller, part),
             declarations.count ? join(arena, declarations, ", ") : "void");
  lines->depth++;
  write_body(lines, speller, &scope, part, names, NULL);
  lines->depth--;
  text_add(&lines->text, "}\n\n");
}
