// Spells an operation on lanes. In order of preference, that is an intrinsic, a routine of support.inc, the same
// operation on each half of a pair of registers, or the uniform operation on each lane. So every operation has a
// spelling for every type.
#include "gen/write_c/intrinsics.h"

#include <string.h>

const char *lane_suffix(const Speller *speller) {
  return format(speller->arena, "%d%c", lane_count(speller), speller->real == TYPE_F32 ? 'f' : 'd');
}

// A lane is as wide as the working type. Beside f32, a 64-bit type is a pair of registers, `low` and `high`.
static bool is_paired(const Speller *speller, Type type) {
  return speller->real == TYPE_F32 && (type == TYPE_I64 || type == TYPE_F64);
}

const char *lane_type(const Speller *speller, Type type) {
  return is_paired(speller, type) ? format(speller->arena, "ckg_%s_%s", type_name(type), lane_suffix(speller))
                                  : speller->dialect->intrinsics->register_type(speller, type);
}

static bool is_interleaved(const Speller *speller, const Instruction *access) {
  return speller->real == TYPE_F32 && speller->dialect->machine->interleaves && can_interleave(access);
}

// A support routine for one instruction. An access takes its address as one parameter.
typedef struct {
  const Speller *speller;
  Arena *arena;
  const Instruction *instruction;
  const char *name;
  Phrase parameters[MAX_INPUTS];
  Lines lines;
} Routine;

// The name tells apart all instructions whose routines differ.
static const char *routine_name(const Speller *speller, const Instruction *instruction) {
  const Op op = instruction->op;
  const Instruction *first = instruction->operands[0], *second = instruction->operands[1];
  Text name = {.arena = speller->arena};
  text_print(&name, "ckg_%s%s", instruction->library == LIBRARY_C ? "libm_" : "", op_info(op)->name);
  if (is_access(instruction->op)) {
    const Instruction *spread = instruction->operands[ACCESS_SPREAD];
    text_print(&name, "%s_%s",
               has_live_count(instruction)          ? "_first"
               : instruction->operands[ACCESS_MASK] ? "_masked"
                                                    : "",
               ckgen_dtype(instruction->dtype)->name);
    if (instruction->type == TYPE_I16) text_add(&name, "_i16");
    if (instruction->width) text_print(&name, "_x%d", instruction->width);
    if (is_interleaved(speller, instruction)) text_add(&name, "_interleaved");
    if (op == OP_LOAD_WORD && !spread) text_add(&name, "_adjacent");
    if (spread && spread->varying) text_print(&name, "_by_%s", type_name(spread->type));
  } else if (op == OP_CONVERT) {
    text_print(&name, "_%s_to_%s", type_name(first->type), type_name(instruction->type));
  } else {
    const Type type = op == OP_SELECT || !first || !first->varying ? instruction->type : first->type;
    if (type != speller->real && (type != TYPE_BOOL || op == OP_BROADCAST)) text_print(&name, "_%s", type_name(type));
    if (op_info(op)->kind == KIND_ARITHMETIC && second && !second->varying) text_add(&name, "_by_one_count");
    if (op == OP_BLEND || op == OP_REORDER) text_print(&name, "_%llx", (unsigned long long)instruction->number.integer);
  }
  text_print(&name, "_%s", lane_suffix(speller));
  return name.bytes;
}

static void begin_routine(Routine *routine, const char *linkage) {
  static const char *const plain[MAX_INPUTS] = {"a", "b", "c", "d", "e"}, *const access[] = {"address", "0", "live",
                                                                                             "spread", "value"};
  const Speller *speller = routine->speller;
  const Instruction *instruction = routine->instruction;
  Strings declarations = {0};
  for (int at = 0; at < MAX_INPUTS; at++) {
    const Instruction *operand = instruction->operands[at];
    if (!operand) continue;
    const char *name = instruction->op == OP_STREAM && at == ACCESS_SPREAD
                           ? "is_large"
                           : (is_access(instruction->op) ? access : plain)[at];
    routine->parameters[at] = atom(name);
    if (operand->type == TYPE_POINTER)
      PUSH(routine->arena, declarations,
           format(routine->arena, "%s%s *%s", is_load(instruction->op) ? "const " : "",
                  ckgen_dtype(instruction->dtype)->c_type, name));
    else if (!is_access(instruction->op) || at != ACCESS_OFFSET)
      PUSH(routine->arena, declarations,
           format(routine->arena, "%s %s", c_type(speller, operand->type, operand->varying), name));
  }
  const char *result = is_store(instruction->op) ? "void" : c_type(speller, instruction->type, instruction->varying);
  write_line(&routine->lines, "%s%s %s %s(%s) {", speller->dialect->intrinsics->attribute, linkage, result,
             routine->name, declarations.count ? join(routine->arena, declarations, ", ") : "void");
  routine->lines.depth++;
}

// Pairs ---------------------------------------------------------------------------------------------------------------

static bool has_pair(const Speller *speller, const Instruction *instruction) {
  bool paired = instruction->varying && is_paired(speller, instruction->type);
  for (int at = 0; at < MAX_INPUTS; at++) {
    const Instruction *operand = instruction->operands[at];
    paired |= operand && operand->varying && is_paired(speller, operand->type);
  }
  return paired;
}

// Whether every value with lanes is a pair or a mask, and no lane depends on another or on its own number.
static bool splits_in_halves(const Speller *speller, const Instruction *instruction) {
  bool splits = has_pair(speller, instruction) && instruction->varying && instruction->op != OP_LANE &&
                (instruction->type == TYPE_BOOL || is_paired(speller, instruction->type));
  for (int at = 0; at < MAX_INPUTS; at++) {
    const Instruction *operand = instruction->operands[at];
    splits &= !operand || !operand->varying || operand->type == TYPE_BOOL || is_paired(speller, operand->type);
  }
  return splits &&
         !(is_access(instruction->op) && (instruction->operands[ACCESS_SPREAD] || has_live_count(instruction)));
}

static void write_halves(Routine *routine) {
  Arena *arena = routine->arena;
  const char *suffix = lane_suffix(routine->speller), *halves[2];
  Speller wide = *routine->speller;
  wide.real = TYPE_F64;
  Instruction half = *routine->instruction;
  for (int high = 0; high < 2; high++) {
    const char *side = high ? "high" : "low";
    Phrase operands[MAX_INPUTS] = {{0}};
    for (int at = 0; at < MAX_INPUTS; at++) {
      operands[at] = routine->parameters[at];
      if (!half.operands[at] || !half.operands[at]->varying) continue;
      const char *name = operands[at].text;
      operands[at].text = half.operands[at]->type == TYPE_BOOL ? format(arena, "ckg_%s_%s(%s)", side, suffix, name)
                                                               : format(arena, "%s.%s", name, side);
    }
    half.number.integer = high && is_access(half.op) ? lane_count(&wide) : 0;
    halves[high] = spell_lanes(&wide, &half, operands).text;
  }
  if (is_store(half.op))
    write_line(&routine->lines, "%s; %s;", halves[0], halves[1]);
  else if (half.type == TYPE_BOOL)
    write_line(&routine->lines, "return ckg_join_%s(%s, %s);", suffix, halves[0], halves[1]);
  else
    write_line(&routine->lines, "return (%s){%s, %s};", lane_type(routine->speller, half.type), halves[0], halves[1]);
}

// Lane by lane --------------------------------------------------------------------------------------------------------

static const char *union_of_lanes(const Routine *routine, Type type) {
  const Speller *speller = routine->speller;
  return format(routine->arena, "union { %s all; %s each[%d]; }", c_type(speller, type, true),
                c_type(speller, type, false), lane_count(speller));
}

// Gives each operand's value in the lane called `lane`.
static void unpack_operands(Routine *routine, Phrase *operands) {
  for (int at = 0; at < MAX_INPUTS; at++) {
    const Instruction *operand = routine->instruction->operands[at];
    const char *name = routine->parameters[at].text;
    operands[at] = routine->parameters[at];
    if (at == ACCESS_MASK && has_live_count(routine->instruction))
      operands[at] = (Phrase){format(routine->arena, "lane < %s", name), PRECEDENCE_COMPARE, true};
    if (!operand || !operand->varying) continue;
    if (operand->type == TYPE_BOOL) {
      const char *bits = routine->speller->dialect->machine->cheap_masks
                             ? name
                             : format(routine->arena, "ckg_mask_bits_%s(%s)", lane_suffix(routine->speller), name);
      write_line(&routine->lines, "const int %s_bits = %s;", name, bits);
      operands[at] = (Phrase){format(routine->arena, "%s_bits >> lane & 1", name), PRECEDENCE_BITS, true};
    } else {
      write_line(&routine->lines, "const %s %s_lanes = {%s};", union_of_lanes(routine, operand->type), name, name);
      operands[at] =
          (Phrase){format(routine->arena, "%s_lanes.each[lane]", name), PRECEDENCE_ATOM, operand->type == TYPE_I32};
    }
  }
}

static void write_lane_loop(Routine *routine, int count, const char *statement) {
  write_line(&routine->lines, "#pragma GCC unroll 16");
  write_line(&routine->lines, "for (int lane = 0; lane < %d; lane++) %s;", count, statement);
}

// Joins the low half of the lanes with the high half, again and again. The JIT takes them in the same order.
static void write_halving(Routine *routine, const Instruction *join, Phrase lane) {
  Arena *arena = routine->arena;
  const int lanes = lane_count(routine->speller);
  write_line(&routine->lines, "%s parts[%d];", c_type(routine->speller, join->type, false), lanes);
  write_lane_loop(routine, lanes, format(arena, "parts[lane] = %s", lane.text));
  for (int half = lanes / 2; half; half /= 2) {
    const Phrase parts[] = {atom("parts[lane]"), atom(format(arena, "parts[lane + %d]", half))};
    write_lane_loop(routine, half,
                    format(arena, "parts[lane] = %s", spell_uniform(routine->speller, join, parts).text));
  }
  write_line(&routine->lines, "return parts[0];");
}

// Most steps that need a mask have all their lanes.
static void write_whole_access(Routine *routine) {
  const Speller *speller = routine->speller;
  Instruction whole = *routine->instruction;
  whole.operands[ACCESS_MASK] = NULL;
  if (!has_live_count(routine->instruction) && (has_pair(speller, &whole) || !find_intrinsics(speller, &whole))) return;
  const char *test = has_live_count(routine->instruction)
                         ? format(routine->arena, "live == %d", lane_count(speller))
                         : format(routine->arena, "live_bits == 0x%X", (1U << lane_count(speller)) - 1);
  whole.number.integer = 0;
  write_line(&routine->lines, is_load(whole.op) ? "if (%s) return %s;" : "if (%s) { %s; return; }", test,
             spell_lanes(speller, &whole, routine->parameters).text);
}

static void write_lane_by_lane(Routine *routine) {
  static const Op joins[OP_COUNT] = {
      [OP_LANE_SUM] = OP_ADD, [OP_LANE_PRODUCT] = OP_MULTIPLY, [OP_LANE_MIN] = OP_MIN, [OP_LANE_MAX] = OP_MAX};
  const Speller *speller = routine->speller;
  Instruction one = *routine->instruction;
  Phrase operands[MAX_INPUTS] = {{0}};
  unpack_operands(routine, operands);
  one.number.integer = 0;
  // Idle lanes hold anything, so their integers must wrap.
  one.wraps = is_integer(one.type) && (joins[one.op] || one.op == OP_MULTIPLY);
  if (joins[one.op]) {
    one.op = joins[one.op];
    write_halving(routine, &one, operands[0]);
    return;
  }
  if (is_access(one.op)) {
    const Instruction *spread = one.operands[ACCESS_SPREAD];
    if (one.operands[ACCESS_MASK]) write_whole_access(routine);
    operands[ACCESS_OFFSET] = !spread           ? atom("lane")
                              : spread->varying ? operands[ACCESS_SPREAD]
                                                : atom("lane * spread");
  }
  const Phrase value = one.op == OP_LANE ? atom("lane") : spell_uniform(speller, &one, operands);
  if (is_store(one.op)) {
    write_lane_loop(routine, lane_count(speller), value.text);
    return;
  }
  if (speller->dialect->intrinsics->has_subscripts && !is_paired(speller, one.type)) {
    write_line(&routine->lines, "%s result = {0};", lane_type(speller, one.type));
    write_lane_loop(routine, lane_count(speller), format(routine->arena, "result[lane] = %s", value.text));
    write_line(&routine->lines, "return result;");
    return;
  }
  write_line(&routine->lines, "%s result;", union_of_lanes(routine, one.type));
  const char *pattern = one.type == TYPE_I32 ? "result.each[lane] = (int32_t)#0" : "result.each[lane] = $0";
  write_lane_loop(routine, lane_count(speller), fill_pattern(routine->arena, pattern, PRECEDENCE_ATOM, &value, 0).text);
  write_line(&routine->lines, "return result.all;");
}

// Spelling ------------------------------------------------------------------------------------------------------------

static void write_statements(Routine *routine, const char *text) {
  for (; *text; text += *text == '\n') {
    const int length = (int)strcspn(text, "\n");
    write_line(&routine->lines, "%.*s", length, text);
    text += length;
  }
}

static void define_routine(const Speller *speller, const Instruction *instruction, const char *name, const char *body) {
  Routine routine = {.speller = speller,
                     .arena = speller->arena,
                     .instruction = instruction,
                     .name = name,
                     .lines.text.arena = speller->arena};
  // Loops over lanes are long enough to be worth a call.
  const bool loops = !body && !splits_in_halves(speller, instruction);
  begin_routine(&routine, loops ? "static inline" : "CKG_INLINE");
  if (body)
    write_statements(&routine, fill_pattern(speller->arena, body, PRECEDENCE_ATOM, routine.parameters, 0).text);
  else if (loops)
    write_lane_by_lane(&routine);
  else
    write_halves(&routine);
  text_add(&routine.lines.text, "}");
  add_support(speller->support, routine.lines.text.bytes, SECTION_TARGET);
}

// sleef.h hides its vector entries unless the whole file is built for their instructions, so they are declared here.
static const char *declare_sleef(const Speller *speller, const Instruction *instruction) {
  Arena *arena = speller->arena;
  const char *type = lane_type(speller, instruction->type), *attribute = speller->dialect->intrinsics->attribute;
  const char *family = speller->dialect->machine->sleef_family;
  const bool is_binary = instruction->operands[1];
  const char *entry = sleef_symbol(arena, instruction->op, speller->real, lane_count(speller), family);
  const char *name = format(arena, "ckg_%s", entry);
  if (has_support(speller->support, name)) return name;
  const char *parameters = is_binary ? format(arena, "%s a, %s b", type, type) : format(arena, "%s a", type);
  const char *macro = speller->dialect->intrinsics->sleef_call, *arguments = is_binary ? "a, b" : "a";
  const char *call = macro ? format(arena, "%s(%s, %s, %s)", macro, entry, is_binary ? "b" : "a", arguments)
                           : format(arena, "%s(%s)", entry, arguments);
  add_support(speller->support,
              format(arena, "%s%s %s(%s);\n\n%sCKG_INLINE %s %s(%s) {\n  return %s;\n}", attribute, type, entry,
                     parameters, attribute, type, name, parameters, call),
              SECTION_TARGET);
  return name;
}

static const char *call_pattern(Arena *arena, const char *name, const Instruction *instruction) {
  Strings arguments = {0};
  if (is_access(instruction->op)) PUSH(arena, arguments, "$a");
  for (int at = is_access(instruction->op) ? ACCESS_MASK : 0; at < MAX_INPUTS; at++)
    if (instruction->operands[at]) PUSH(arena, arguments, format(arena, "$%d", at));
  return format(arena, "%s(%s)", name, join(arena, arguments, ", "));
}

Phrase spell_lanes(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  // No intrinsic negates.
  if (instruction->op == OP_NEGATE && instruction->type == speller->real)
    return spell_uniform(speller, instruction, operands);
  const char *pattern = has_pair(speller, instruction) ? NULL : find_intrinsics(speller, instruction);
  if (!pattern || ends_with(pattern, ";")) {
    Instruction scalar = {.type = instruction->type}, general = *instruction;
    if (instruction->op == OP_CONSTANT)
      general = (Instruction){.op = OP_BROADCAST, .type = scalar.type, .varying = true, .operands = {&scalar}};
    const char *name =
        general.library == LIBRARY_SLEEF ? declare_sleef(speller, &general) : routine_name(speller, &general);
    if (!has_support(speller->support, name)) define_routine(speller, &general, name, pattern);
    pattern = call_pattern(arena, name, &general);
  }
  return fill_pattern(arena, pattern, PRECEDENCE_ATOM, operands, instruction->number.integer);
}
