// Types, constants and single instructions of LLVM's text. Each works on scalars and vectors alike.
#include "gen/emit_llvm/printer.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LANES = 64 };

Value type_for(Type type, int lanes) {
  static const char *const elements[] = {
      [TYPE_NONE] = "void", [TYPE_BOOL] = "i1",   [TYPE_I16] = "i16",    [TYPE_I32] = "i32",
      [TYPE_I64] = "i64",   [TYPE_F32] = "float", [TYPE_F64] = "double", [TYPE_POINTER] = "i8*"};
  return (Value){elements[type], lanes, NULL};
}

int bits_of(Value value) {
  return is_a(value, "half")     ? 16
         : is_a(value, "float")  ? 32
         : is_a(value, "double") ? 64
                                 : (int)strtol(value.element + 1, NULL, 10);
}

const char *type_text(const Printer *printer, Value value) {
  return value.lanes > 1 ? format(printer->arena, "<%d x %s>", value.lanes, value.element) : value.element;
}

const char *typed(const Printer *printer, Value value) {
  return format(printer->arena, "%s %s", type_text(printer, value), value.text);
}

const char *mangled(const Printer *printer, Value value) {
  const char *element = format(printer->arena, "%c%d", *value.element == 'i' ? 'i' : 'f', bits_of(value));
  return value.lanes > 1 ? format(printer->arena, "v%d%s", value.lanes, element) : element;
}

// Constants -----------------------------------------------------------------------------------------------------------

static Value constant_like(const Printer *printer, Value like, const char *number) {
  Text text = {.arena = printer->arena};
  for (int lane = 0; lane < like.lanes && like.lanes > 1; lane++)
    text_print(&text, "%s%s %s", lane ? ", " : "<", like.element, number);
  text_add(&text, like.lanes > 1 ? ">" : number);
  return (Value){like.element, like.lanes, text.bytes};
}

Value integer_like(const Printer *printer, Value like, int64_t number) {
  if (!number) return (Value){like.element, like.lanes, "zeroinitializer"};
  return constant_like(printer, like, is_a(like, "i1") ? "true" : format(printer->arena, "%lld", (long long)number));
}

// LLVM spells a float as the bits of the double that equals it.
Value real_like(const Printer *printer, Value like, double number) {
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return constant_like(printer, like, format(printer->arena, "0x%016llX", (unsigned long long)bits));
}

static Value integer_vector(const Printer *printer, const char *element, const int *numbers, int count) {
  Text text = {.arena = printer->arena};
  for (int at = 0; at < count; at++) text_print(&text, "%s%s %d", at ? ", " : "<", element, numbers[at]);
  text_add(&text, ">");
  return (Value){element, count, text.bytes};
}

Value lane_numbers(const Printer *printer, Value like) {
  int numbers[MOST_LANES];
  for (int lane = 0; lane < like.lanes; lane++) numbers[lane] = lane;
  return integer_vector(printer, like.element, numbers, like.lanes);
}

// Lines ---------------------------------------------------------------------------------------------------------------

static const char *new_name(Printer *printer) { return format(printer->arena, "%%v%d", printer->next_name++); }

Value emit(Printer *printer, Value type, const char *pattern, ...) {
  type.text = new_name(printer);
  text_print(&printer->code, "  %s = ", type.text);
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(&printer->code, pattern, arguments);
  va_end(arguments);
  text_add(&printer->code, "\n");
  return type;
}

void statement(Printer *printer, const char *pattern, ...) {
  text_add(&printer->code, "  ");
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(&printer->code, pattern, arguments);
  va_end(arguments);
  text_add(&printer->code, "\n");
}

const char *new_label(Printer *printer) { return format(printer->arena, "%%b%d", printer->next_name++); }

void begin_block(Printer *printer, const char *label) { text_print(&printer->code, "%s:\n", label + 1); }

Value stack_slot(Printer *printer, Value type, int64_t count) {
  const char *held = count > 1 ? format(printer->arena, "[%lld x %s]", (long long)count, type_text(printer, type))
                               : type_text(printer, type);
  const Value slot = {format(printer->arena, "%s*", held), 1, new_name(printer)};
  text_print(&printer->stack, "  %s = alloca %s, align %d\n", slot.text, held, WORKSPACE_ALIGNMENT);
  return slot;
}

Value load_slot(Printer *printer, Value type, Value slot) {
  return emit(printer, type, "load %s, %s", type_text(printer, type), typed(printer, slot));
}

void store_slot(Printer *printer, Value slot, Value value) {
  statement(printer, "store %s, %s", typed(printer, value), typed(printer, slot));
}

// Instructions --------------------------------------------------------------------------------------------------------

Value binary(Printer *printer, const char *operation, Value a, Value b) {
  return emit(printer, a, "%s %s, %s", operation, typed(printer, a), b.text);
}

Value with_integer(Printer *printer, const char *operation, Value a, int64_t b) {
  return binary(printer, operation, a, integer_like(printer, a, b));
}

Value compare(Printer *printer, const char *predicate, Value a, Value b) {
  return emit(printer, with_element(a, "i1"), "%ccmp %s %s, %s", is_real_value(a) ? 'f' : 'i', predicate,
              typed(printer, a), b.text);
}

Value compare_with(Printer *printer, const char *predicate, Value a, int64_t b) {
  return compare(printer, predicate, a, integer_like(printer, a, b));
}

Value choose(Printer *printer, Value condition, Value then, Value otherwise) {
  return emit(printer, then, "select %s, %s, %s", typed(printer, condition), typed(printer, then),
              typed(printer, otherwise));
}

Value cast(Printer *printer, const char *operation, Value value, const char *element) {
  const Value type = with_element(value, element);
  return is_a(value, element)
             ? value
             : emit(printer, type, "%s %s to %s", operation, typed(printer, value), type_text(printer, type));
}

Value resize(Printer *printer, Value integer, const char *element, bool is_signed) {
  return cast(printer,
              bits_of(with_element(integer, element)) < bits_of(integer) ? "trunc"
              : is_signed                                                ? "sext"
                                                                         : "zext",
              integer, element);
}

Value frozen(Printer *printer, Value value) { return emit(printer, value, "freeze %s", typed(printer, value)); }

Value spread_lane(Printer *printer, Value vector, int lane) {
  int lanes[MOST_LANES];
  for (int at = 0; at < vector.lanes; at++) lanes[at] = lane;
  return shuffled(printer, vector, vector, lanes, vector.lanes);
}

Value splat(Printer *printer, Value scalar, int lanes) {
  return spread_lane(printer, with_lane(printer, (Value){scalar.element, lanes, NULL}, 0, scalar), 0);
}

Value bits_of_mask(Printer *printer, Value mask) {
  const Value bits = {format(printer->arena, "i%d", mask.lanes), 1, NULL};
  return emit(printer, bits, "bitcast %s to %s", typed(printer, frozen(printer, mask)), bits.element);
}

Value mask_of_count(Printer *printer, Value count, int lanes) {
  const Value type = {"i1", lanes, NULL};
  const Value ones = with_integer(printer, "sub", binary(printer, "shl", integer_like(printer, count, 1), count), 1);
  const Value bits = cast(printer, "trunc", ones, format(printer->arena, "i%d", lanes));
  return emit(printer, type, "bitcast %s to %s", typed(printer, bits), type_text(printer, type));
}

Value lane_of(Printer *printer, Value vector, int lane) {
  return emit(printer, (Value){vector.element, 1, NULL}, "extractelement %s, i32 %d", typed(printer, vector), lane);
}

Value with_lane(Printer *printer, Value vector, int lane, Value scalar) {
  if (!vector.text) vector.text = "undef";
  return emit(printer, vector, "insertelement %s, %s, i32 %d", typed(printer, vector), typed(printer, scalar), lane);
}

Value shuffled(Printer *printer, Value a, Value b, const int *lanes, int count) {
  const Value mask = integer_vector(printer, "i32", lanes, count);
  return emit(printer, (Value){a.element, count, NULL}, "shufflevector %s, %s, %s", typed(printer, a),
              typed(printer, b), typed(printer, mask));
}

Value call(Printer *printer, Value result, const char *name, const Value *arguments, int count) {
  Arena *arena = printer->arena;
  Declarations *declarations = printer->declarations;
  Strings types = {0}, values = {0};
  for (int at = 0; at < count; at++) {
    PUSH(arena, types, type_text(printer, arguments[at]));
    PUSH(arena, values, typed(printer, arguments[at]));
  }
  if (!map_get_name(&declarations->names, name)) {
    map_put_name(declarations->text.arena, &declarations->names, name, declarations);
    text_print(&declarations->text, "declare %s @%s(%s)\n", type_text(printer, result), name, join(arena, types, ", "));
  }
  if (!is_a(result, "void"))
    return emit(printer, result, "call %s @%s(%s)", type_text(printer, result), name, join(arena, values, ", "));
  statement(printer, "call void @%s(%s)", name, join(arena, values, ", "));
  return result;
}
