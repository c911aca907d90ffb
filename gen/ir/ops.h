// The operations and types that both IRs share, and what each operation does to numbers.
#ifndef CKGEN_IR_OPS_H
#define CKGEN_IR_OPS_H

#include "gen/base/base.h"

typedef enum {
#define OP(constant, name, operands, kind, cost) OP_##constant,
#include "gen/ir/ops.def"
#undef OP
  OP_COUNT
} Op;

typedef enum {
  KIND_LEAF,
  KIND_FORM,       // typed by a rule of its own
  KIND_ARITHMETIC, // the result has the type of the first operand
  KIND_COMPARISON,
  KIND_CONVERSION,
  KIND_ELEMENTARY,
  KIND_COMPOSITE,
  KIND_MEMORY,
  KIND_STATEMENT,
} OpKind;

enum { VARIADIC = -1, WORKSPACE_ALIGNMENT = 64 };

// Shift counts and the exponents of `ldexp` are clamped to these.
enum { WIDEST_SHIFT = 63, WIDEST_EXPONENT = 4096 };

// Lanes that are at most this many elements apart are moved as whole registers, and then permuted.
enum { MOST_INTERLEAVED = 4 };

// So are those of up to this many accesses that fill one another's gaps, if their number is a power of two.
enum { LARGEST_GROUP = 16 };
static inline bool is_group_size(int64_t count) {
  return count > 1 && count <= LARGEST_GROUP && !(count & (count - 1));
}

// Or an odd number, as of a pixel's colours, for which the shuffles grow as its square.
static inline bool is_shuffled_size(int64_t count) { return is_group_size(count) || count == 3 || count == 5; }

typedef struct {
  const char *name;
  int operands;
  OpKind kind;
  int cost;
} OpInfo;

const OpInfo *op_info(Op op);
bool is_function(Op op); // elementary or composite

static inline bool is_on_words(Op op) { return op >= OP_WORD && op <= OP_ROW; }

// `b op a` as a comparison of `a` with `b`.
Op mirrored_comparison(Op op);

// Tensor IR has no I16, I32, pointers or groups. An I16 has twice the lanes of other values: those of two copies.
// A group is a few stored elements that one thread holds.
typedef enum { TYPE_NONE, TYPE_BOOL, TYPE_I16, TYPE_I32, TYPE_I64, TYPE_F32, TYPE_F64, TYPE_POINTER, TYPE_GROUP } Type;

const char *type_name(Type type);
static inline bool is_real(Type type) { return type == TYPE_F32 || type == TYPE_F64; }
static inline bool is_integer(Type type) { return type == TYPE_I16 || type == TYPE_I32 || type == TYPE_I64; }

// Whose bits an elementary function must give. SLEEF overflows too early, so `--math sleef` asks the C library again
// wherever SLEEF gives an infinity.
typedef enum { LIBRARY_ANY, LIBRARY_C, LIBRARY_SLEEF, LIBRARY_SLEEF_THEN_C } Library;

static inline bool is_sleef(Library library) { return library == LIBRARY_SLEEF || library == LIBRARY_SLEEF_THEN_C; }

// The symbol of SLEEF's most accurate form of a function. `family` names the instructions, and one lane needs none.
const char *sleef_symbol(Arena *arena, Op op, Type real, int lanes, const char *family);

// Which state of a recurrence is wanted. The last has the type f64, and is the term of a REDUCE_LAST.
typedef enum { MOMENT_BEFORE, MOMENT_AFTER, MOMENT_LAST } Moment;

typedef enum { REDUCE_NONE, REDUCE_SUM, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN, REDUCE_ARGMAX, REDUCE_LAST } Reduction;

const char *reduction_name(Reduction reduction);

// A truth value is the integer 0 or 1, and an f32 is held exactly in `real`.
typedef union {
  int64_t integer;
  double real;
} Number;

// The operation that joins two terms, and the value that it leaves alone. For argmax, those of its values.
Op reduction_op(Reduction reduction);
Number reduction_identity(Reduction reduction, Type type);

// Arithmetic, a comparison or a conversion on numbers. `from` is the type of the first operand.
Number apply_op(Op op, Type type, Type from, const Number *operands);

// The least and the greatest value that an integer can have.
typedef struct {
  int64_t low, high;
} Range;

#define ANY_INTEGER ((Range){INT64_MIN, INT64_MAX})

static inline bool range_within(Range range, int64_t low, int64_t high) {
  return range.low >= low && range.high <= high;
}

// An operation on words has the range of its result as its number. That fits 32 bits, with a sign or without.
static inline Number number_of_range(Range range) {
  return (Number){.integer = (int64_t)((uint64_t)range.low << 32 | (uint32_t)(range.high - range.low))};
}
static inline Range range_of_number(Number number) {
  return (Range){number.integer >> 32, (number.integer >> 32) + (uint32_t)number.integer};
}

// The range of an integer operation or comparison. `*wraps` tells whether the exact result may leave 64 bits.
Range range_of_op(Op op, const Range *operands, bool *wraps);

static inline CkgenDtype dtype_of_real(Type real) { return real == TYPE_F32 ? CKGEN_F32 : CKGEN_F64; }

#endif
