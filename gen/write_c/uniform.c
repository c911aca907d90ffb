// Spells operations on uniform values as C expressions, with only the brackets that C or its warnings need.
#include "gen/write_c/write_c.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const LlvmTarget PLAIN_LLVM = {.attributes = ""};

static const Machine SCALAR = {.name = "c",
                               .title = "any CPU",
                               .registers = 16,
                               .llvm = &PLAIN_LLVM,
                               USUAL_CPU(/*operations=*/2, /*loads=*/2, /*memory_bytes=*/8)};

const Dialect PORTABLE_C = {
    .machine = &SCALAR, .attribute = "", .from_f16 = "ckg_from_f16($0)", .to_f16 = "ckg_to_f16($0)"};

const char *c_type(const Speller *speller, Type type, bool varying) {
  static const char *const names[] = {[TYPE_BOOL] = "int",  [TYPE_I32] = "int32_t", [TYPE_I64] = "int64_t",
                                      [TYPE_F32] = "float", [TYPE_F64] = "double",  [TYPE_GROUP] = "auto"};
  if (type == TYPE_F64 && speller->dialect->wide_type) return speller->dialect->wide_type;
  return varying ? lane_type(speller, type) : names[type];
}

const char *stored_type(const Speller *speller, CkgenDtype dtype) {
  return dtype == CKGEN_F64 ? c_type(speller, TYPE_F64, false) : ckgen_dtype(dtype)->c_type;
}

Phrase spell_literal(Arena *arena, Type type, Number number) {
  const char *text;
  if (is_real(type) && isinf(number.real))
    text = format(arena, "%s%s", number.real < 0 ? "-" : "", type == TYPE_F32 ? "INFINITY" : "HUGE_VAL");
  else if (is_real(type))
    text = format(arena, "%s%s", format_real(arena, number.real, type == TYPE_F32), type == TYPE_F32 ? "f" : "");
  else if (number.integer == INT64_MIN || number.integer == INT64_MAX)
    text = number.integer < 0 ? "INT64_MIN" : "INT64_MAX";
  else if (number.integer == INT32_MIN)
    text = "INT32_MIN";
  else
    text = format(arena, "%lld", (long long)number.integer);
  const bool is_int = !is_real(type) && number.integer >= INT32_MIN && number.integer <= INT32_MAX;
  return (Phrase){text, *text == '-' ? PRECEDENCE_UNARY : PRECEDENCE_ATOM, is_int};
}

static const char *at_least(Arena *arena, Phrase phrase, Precedence precedence) {
  return phrase.precedence >= precedence ? phrase.text : format(arena, "(%s)", phrase.text);
}

static void add_place(Text *out, const Phrase *operands, int64_t displacement, bool element) {
  const Phrase offset = operands[ACCESS_OFFSET];
  const bool has_offset = !same_name(offset.text, "0");
  text_add(out, operands[ACCESS_POINTER].text);
  if (element || has_offset) text_add(out, element ? "[" : " + ");
  // A pointer must not pass outside its tensor on the way to an address, so only sums of counts go without brackets.
  const bool falls = displacement < 0 || strchr(offset.text, '-');
  const bool brackets = !element && has_offset && falls && (displacement || offset.precedence <= PRECEDENCE_SUM);
  text_add(out, brackets ? "(" : "");
  if (has_offset)
    text_add(out, at_least(out->arena, offset, element && !displacement ? PRECEDENCE_CHOICE : PRECEDENCE_SUM));
  if (element && !has_offset)
    text_add(out, spell_literal(out->arena, TYPE_I64, (Number){.integer = displacement}).text);
  else if (displacement)
    text_print(out, " %c %lld", displacement < 0 ? '-' : '+', llabs(greater(displacement, -INT64_MAX)));
  text_add(out, element ? "]" : brackets ? ")" : "");
}

Phrase fill_pattern(Arena *arena, const char *pattern, Precedence precedence, const Phrase *operands,
                    int64_t displacement) {
  Text out = {.arena = arena};
  for (;; pattern += 2) {
    const size_t plain = strcspn(pattern, "$^#");
    text_append(&out, pattern, plain);
    pattern += plain;
    if (!*pattern) return (Phrase){out.bytes, precedence, false};
    if (pattern[1] == ' ') // C's own `^`
      text_append(&out, pattern, 2);
    else if (pattern[1] == 'a' || pattern[1] == 'e')
      add_place(&out, operands, displacement, pattern[1] == 'e');
    else
      text_add(&out, at_least(arena, operands[pattern[1] - '0'],
                              *pattern == '$'   ? PRECEDENCE_CHOICE
                              : *pattern == '^' ? PRECEDENCE_OR
                                                : PRECEDENCE_UNARY));
  }
}

static Phrase apply(const Speller *speller, const char *pattern, Phrase operand) {
  return fill_pattern(speller->arena, pattern, *pattern == '(' ? PRECEDENCE_UNARY : PRECEDENCE_ATOM, &operand, 0);
}

static Phrase call(const Speller *speller, const char *name, const Phrase *operands, int count) {
  static const char *const lists[] = {"", "$0", "$0, $1", "$0, $1, $2"};
  return fill_pattern(speller->arena, format(speller->arena, "%s(%s)", name, lists[count]), PRECEDENCE_ATOM, operands,
                      0);
}

Phrase widen_element(const Speller *speller, CkgenDtype dtype, Type type, Phrase element) {
  if (dtype == CKGEN_U32) return apply(speller, "(int64_t)#0", element);
  if (!is_real(type)) return dtype == CKGEN_I64 ? element : (Phrase){element.text, element.precedence, true};
  if (dtype == CKGEN_F16) element = apply(speller, speller->dialect->from_f16, element);
  if (dtype == CKGEN_BF16) element = apply(speller, "ckg_from_bf16($0)", element);
  return type == TYPE_F64 && dtype != CKGEN_F64
             ? apply(speller, speller->dialect->wide_type ? "ckg_widen($0)" : "(double)#0", element)
             : element;
}

Phrase narrow_element(const Speller *speller, CkgenDtype dtype, Type type, Phrase value) {
  if (dtype == CKGEN_F32 && type == TYPE_F64 && speller->dialect->wide_type)
    return apply(speller, "ckg_narrow($0)", value);
  if (dtype == CKGEN_F16 || dtype == CKGEN_BF16)
    return apply(speller, dtype == CKGEN_F16 ? speller->dialect->to_f16 : "ckg_to_bf16($0)",
                 type == TYPE_F64 ? apply(speller, "ckg_narrow($0)", value) : value);
  const bool exact = dtype == CKGEN_F64 || dtype == CKGEN_I64 || (dtype == CKGEN_F32 && type == TYPE_F32);
  return exact ? value : apply(speller, format(speller->arena, "(%s)#0", ckgen_dtype(dtype)->c_type), value);
}

typedef struct {
  const char *symbol;
  Precedence precedence;
} Infix;

static Infix infix_of(Op op) {
  static const Infix table[OP_COUNT] = {
      [OP_ADD] = {"+", PRECEDENCE_SUM},
      [OP_SUBTRACT] = {"-", PRECEDENCE_SUM},
      [OP_MULTIPLY] = {"*", PRECEDENCE_PRODUCT},
      [OP_DIVIDE] = {"/", PRECEDENCE_PRODUCT},
      [OP_QUOTIENT] = {"/", PRECEDENCE_PRODUCT},
      [OP_REMAINDER] = {"%", PRECEDENCE_PRODUCT},
      [OP_BIT_AND] = {"&", PRECEDENCE_BITS},
      [OP_BIT_OR] = {"|", PRECEDENCE_BITS},
      [OP_BIT_XOR] = {"^", PRECEDENCE_BITS},
      [OP_SHIFT_LEFT] = {"<<", PRECEDENCE_BITS},
      [OP_SHIFT_RIGHT] = {">>", PRECEDENCE_BITS},
      [OP_LESS] = {"<", PRECEDENCE_COMPARE},
      [OP_LESS_EQUAL] = {"<=", PRECEDENCE_COMPARE},
      [OP_GREATER] = {">", PRECEDENCE_COMPARE},
      [OP_GREATER_EQUAL] = {">=", PRECEDENCE_COMPARE},
      [OP_EQUAL] = {"==", PRECEDENCE_COMPARE},
      [OP_NOT_EQUAL] = {"!=", PRECEDENCE_COMPARE},
      [OP_AND] = {"&&", PRECEDENCE_AND},
      [OP_OR] = {"||", PRECEDENCE_OR},
  };
  return table[op];
}

static Phrase spell_infix(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  const Infix infix = infix_of(instruction->op);
  const bool shifts = instruction->op == OP_SHIFT_LEFT || instruction->op == OP_SHIFT_RIGHT;
  Phrase a = operands[0];
  const bool may_stay_narrow = instruction->is_index && !instruction->is_data;
  if (is_integer(instruction->type) && !may_stay_narrow && a.is_int && (operands[1].is_int || shifts))
    a = apply(speller, "(int64_t)#0", a);
  Precedence right = infix.precedence + 1, left = infix.precedence;
  if (infix.precedence == PRECEDENCE_BITS) left = right = PRECEDENCE_UNARY;
  if (infix.precedence == PRECEDENCE_COMPARE) left = right;
  if (infix.precedence < PRECEDENCE_BITS) right = PRECEDENCE_COMPARE;
  if (infix.precedence < PRECEDENCE_BITS && a.precedence != infix.precedence) left = right;
  const char *text =
      format(arena, "%s %s %s", at_least(arena, a, left), infix.symbol, at_least(arena, operands[1], right));
  return (Phrase){text, infix.precedence, false};
}

static Phrase spell_sleef(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  const OpInfo *info = op_info(instruction->op);
  const char *type = c_type(speller, instruction->type, false);
  const char *name = sleef_symbol(arena, instruction->op, instruction->type, 1, NULL);
  if (!has_support(speller->support, name))
    add_support(speller->support,
                format(arena, "%s %s(%s%s%s);", type, name, type, info->operands > 1 ? ", " : "",
                       info->operands > 1 ? type : ""),
                SECTION_PORTABLE);
  return call(speller, name, operands, info->operands);
}

static Phrase spell_real(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  const Type type = instruction->type;
  const char *suffix = type == TYPE_F32 ? "f" : "", *name = op_info(instruction->op)->name;
  CkgenDtype dtype = CKGEN_F32;
  switch (instruction->op) {
  case OP_MIN:
  case OP_LESSER: return call(speller, format(arena, "ckg_min_%s", type_name(type)), operands, 2);
  case OP_MAX:
  case OP_LARGER: return call(speller, format(arena, "ckg_max_%s", type_name(type)), operands, 2);
  case OP_RSQRT:
    return fill_pattern(arena, format(arena, "1.0%s / sqrt%s($0)", suffix, suffix), PRECEDENCE_PRODUCT, operands, 0);
  case OP_LDEXP:
    return fill_pattern(arena, format(arena, "ldexp%s($0, (int)#1)", suffix), PRECEDENCE_ATOM, operands, 0);
  case OP_CONVERT: return apply(speller, format(arena, "(%s)#0", c_type(speller, type, false)), operands[0]);
  case OP_F16_FROM_BITS: return widen_element(speller, CKGEN_F16, type, apply(speller, "(uint16_t)#0", operands[0]));
  case OP_F32_FROM_BITS:
    return widen_element(speller, CKGEN_F32, type, call(speller, "ckg_f32_from_bits", operands, 1));
  case OP_F64_FROM_BITS: return call(speller, "ckg_f64_from_bits", operands, 1);
  case OP_ROUND_F16:
  case OP_ROUND_BF16: dtype = instruction->op == OP_ROUND_F16 ? CKGEN_F16 : CKGEN_BF16; // fall through
  case OP_ROUND_F32: return widen_element(speller, dtype, type, narrow_element(speller, dtype, type, operands[0]));
  case OP_ABS: name = "fabs"; break;
  case OP_ROUND: name = "rint"; break;
  default: break;
  }
  if (instruction->library == LIBRARY_SLEEF) return spell_sleef(speller, instruction, operands);
  return call(speller, format(arena, "%s%s", name, suffix), operands, op_info(instruction->op)->operands);
}

static Phrase spell_access(const Speller *speller, const Instruction *access, const Phrase *operands) {
  Arena *arena = speller->arena;
  const Phrase element = fill_pattern(arena, "$e", PRECEDENCE_ATOM, operands, access->number.integer),
               guard = operands[ACCESS_MASK];
  if (is_store(access->op)) {
    const Phrase value = narrow_element(speller, access->dtype, access->type, operands[ACCESS_VALUE]);
    return atom(
        format(arena, "%s%s = %s", guard.text ? format(arena, "if (%s) ", guard.text) : "", element.text, value.text));
  }
  Phrase value = access->op == OP_LOAD_WORD
                     ? fill_pattern(arena, "ckg_load_word($a)", PRECEDENCE_ATOM, operands, access->number.integer)
                     : widen_element(speller, access->dtype, access->type, element);
  const bool is_int = value.is_int;
  if (guard.text)
    value = fill_pattern(
        arena, access->type == TYPE_F64 && speller->dialect->wide_type ? "^0 ? ^1 : ckg_widen(0.0f)" : "^0 ? ^1 : 0",
        PRECEDENCE_CHOICE, (Phrase[]){guard, value}, 0);
  value.is_int = is_int;
  return value;
}

Phrase spell_uniform(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  const Op op = instruction->op;
  const Type from = instruction->operands[0]->type;
  if (op == OP_LOAD_PAIR)
    return fill_pattern(arena, "ckg_load_pair($a)", PRECEDENCE_ATOM, operands, instruction->number.integer);
  if (is_access(op)) return spell_access(speller, instruction, operands);
  if (infix_of(op).symbol && !instruction->wraps) return spell_infix(speller, instruction, operands);
  if (op == OP_NOT || (op == OP_NEGATE && !instruction->wraps)) {
    const Phrase operand = op == OP_NEGATE && operands->is_int ? apply(speller, "(int64_t)#0", *operands) : *operands;
    const char *text = at_least(arena, operand, *operand.text == '-' ? PRECEDENCE_ATOM : PRECEDENCE_UNARY);
    return (Phrase){format(arena, "%c%s", op == OP_NOT ? '!' : '-', text), PRECEDENCE_UNARY, false};
  }
  switch (op) {
  case OP_SELECT: {
    Phrase choice = fill_pattern(arena, "^0 ? ^1 : $2", PRECEDENCE_CHOICE, operands, 0);
    choice.is_int = operands[1].is_int && operands[2].is_int;
    return choice;
  }
  case OP_CARVE: {
    const char *place = same_name(operands[1].text, "0") ? "$0" : instruction->dtype == CKGEN_U8 ? "$a" : "($a)";
    const char *cast =
        instruction->dtype == CKGEN_U8
            ? ""
            : format(arena, "(%s%s *)", speller->dialect->pointer_attribute ? speller->dialect->pointer_attribute : "",
                     stored_type(speller, instruction->dtype));
    return fill_pattern(arena, format(arena, "%s%s", cast, place), PRECEDENCE_SUM, operands, 0);
  }
  case OP_VIEW: {
    const char *space = speller->dialect->pointer_attribute ? speller->dialect->pointer_attribute : "",
               *qualifiers = format(arena, "%s%s", instruction->constant ? "const " : "", space);
    const long long skipped = instruction->number.integer;
    return apply(speller,
                 format(arena, "(%s%s *)%s", qualifiers, stored_type(speller, instruction->dtype),
                        skipped ? format(arena, "((%suint8_t *)$0 + %lld)", qualifiers, skipped) : "$0"),
                 *operands);
  }
  case OP_IS_WITHIN: return fill_pattern(arena, "(uint64_t)#0 < (uint64_t)#1", PRECEDENCE_COMPARE, operands, 0);
  case OP_F16_BITS: return apply(speller, "(int64_t)#0", narrow_element(speller, CKGEN_F16, from, *operands));
  case OP_F32_BITS:
    return apply(speller, "(int64_t)ckg_f32_bits($0)", narrow_element(speller, CKGEN_F32, from, *operands));
  default: break;
  }
  if (is_real(instruction->type)) return spell_real(speller, instruction, operands);
  if (op == OP_CONVERT) return is_real(from) ? call(speller, "ckg_int", operands, 1) : *operands;
  return call(speller, format(arena, "ckg_%s", op_info(op)->name), operands, op_info(op)->operands);
}
