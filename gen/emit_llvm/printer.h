// What the files that print LLVM's text share. Pointers are typed, which LLVM 14 needs and later versions still read.
#ifndef CKGEN_EMIT_LLVM_PRINTER_H
#define CKGEN_EMIT_LLVM_PRINTER_H

#include "gen/emit_llvm/llvm.h"

typedef struct {
  const char *element; // "i1", "i8", "i16", "i32", "i64", "half", "float", "double" or a pointer type
  int lanes;           // 1 for a scalar
  const char *text;    // NULL for a type without a value
} Value;

// The functions that a module calls.
typedef struct {
  Text text;
  Map names;
} Declarations;

// One function that is being written.
typedef struct {
  Arena *arena;
  const Machine *machine;
  Declarations *declarations;
  Text stack, code; // the first is the start of the entry block
  int next_name;
} Printer;

// values.c
Value type_for(Type type, int lanes);
static inline Value with_element(Value like, const char *element) { return (Value){element, like.lanes, NULL}; }
static inline bool is_a(Value value, const char *element) { return same_name(value.element, element); }
static inline bool is_real_value(Value value) { return is_a(value, "float") || is_a(value, "double"); }
int bits_of(Value value); // of an element
const char *type_text(const Printer *printer, Value value);
const char *typed(const Printer *printer, Value value);
const char *mangled(const Printer *printer, Value value); // as in the name of an intrinsic

Value integer_like(const Printer *printer, Value like, int64_t number);
Value real_like(const Printer *printer, Value like, double number);
Value lane_numbers(const Printer *printer, Value like);

Value emit(Printer *printer, Value type, const char *pattern, ...) PRINTF_LIKE(3, 4);
void statement(Printer *printer, const char *pattern, ...) PRINTF_LIKE(2, 3);
const char *new_label(Printer *printer);
void begin_block(Printer *printer, const char *label);
Value stack_slot(Printer *printer, Value type, int64_t count);
Value load_slot(Printer *printer, Value type, Value slot);
void store_slot(Printer *printer, Value slot, Value value);

Value binary(Printer *printer, const char *operation, Value a, Value b);
Value with_integer(Printer *printer, const char *operation, Value a, int64_t b);
Value compare(Printer *printer, const char *predicate, Value a, Value b);
Value compare_with(Printer *printer, const char *predicate, Value a, int64_t b);
Value choose(Printer *printer, Value condition, Value then, Value otherwise);
Value cast(Printer *printer, const char *operation, Value value, const char *element);
Value resize(Printer *printer, Value integer, const char *element, bool is_signed);
Value frozen(Printer *printer, Value value); // idle lanes may hold what LLVM calls poison
Value spread_lane(Printer *printer, Value vector, int lane);
Value splat(Printer *printer, Value scalar, int lanes);
Value bits_of_mask(Printer *printer, Value mask);
Value mask_of_count(Printer *printer, Value count, int lanes); // through an integer
Value lane_of(Printer *printer, Value vector, int lane);
Value with_lane(Printer *printer, Value vector, int lane, Value scalar); // `vector` may have no value yet
Value shuffled(Printer *printer, Value a, Value b, const int *lanes, int count);

// Declares the function too. The element of `result` is "void" if it gives nothing.
Value call(Printer *printer, Value result, const char *name, const Value *arguments, int count);

// formats.c
Value element_type(CkgenDtype dtype, int lanes); // f16 and bf16 are i16
Value widen_stored(Printer *printer, Value stored, CkgenDtype dtype, Value type);
Value narrow_to_store(Printer *printer, Value value, CkgenDtype dtype);
Value print_conversion(Printer *printer, Op op, Value type, Value a);

// operations.c and accesses.c. A missing operand has no text.
Value print_operation(Printer *printer, const Instruction *instruction, Value type, const Value *operands);
Value print_access(Printer *printer, const Instruction *instruction, Value type, const Value *operands);

// words.c
Value print_on_words(Printer *printer, Op op, const Value *operands);
Value shift_bytes(Printer *printer, Value words, int64_t count);
Value permute_by_bytes(Printer *printer, Value table, Value keys);

// body.c: writes a function's instructions in place, and gives the values that it returns.
typedef VECTOR(Value) Values;
Values print_inline(Printer *printer, const Function *function, const Value *arguments);
const char *part_symbol(const Printer *printer, const Function *part);

#endif
