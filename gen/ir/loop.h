// Loop IR: the program of one share, as structured loops and branches over typed values.
//
// A value is uniform, or has one element in each lane. It is defined once, and is visible in the rest of its block.
// What changes lives in a variable or in memory.
#ifndef CKGEN_IR_LOOP_H
#define CKGEN_IR_LOOP_H

#include "gen/ir/ops.h"

typedef struct Instruction Instruction;
typedef struct Function Function;
typedef VECTOR(Instruction *) Instructions;

typedef struct Block {
  struct Block *parent;
  Instruction *owner; // the loop or branch; NULL for a function's body
  Instructions instructions;
  int depth;
  bool closed;
} Block;

// The operands of an access.
enum { ACCESS_POINTER, ACCESS_OFFSET, ACCESS_MASK, ACCESS_SPREAD, ACCESS_VALUE, MAX_INPUTS };

struct Instruction {
  Op op;
  Type type;
  bool varying;
  Instruction *operands[MAX_INPUTS]; // a missing one is NULL
  Number number;                     // a constant; a loop's step; an array's length; elements added to an offset
  CkgenDtype dtype;                  // of the elements behind a pointer, or of a parameter that is passed by value
  Library library;
  bool wraps;           // integer arithmetic that may overflow, and must then wrap
  bool constant;        // a pointer that is only read through
  bool is_data;         // integer arithmetic that the spec asks for
  bool is_count;        // a parameter that is never negative
  bool is_index;        // an integer that has 32 bits in a small call; see indices.c
  bool stays_apart;     // a product or a sum that must not be fused with another; a prefetch that keeps its place
  bool is_exact;        // a quotient or a root that must be correctly rounded
  int width, stride;    // the elements of a group, or the bytes of each lane; the threads that meet, and how far apart
                        // they are; a signal's number
  uint64_t sharing;     // of a pointer: the bit that says whether harts share its lines, or 0
  const char *text;     // of an opaque instruction: a line for each statement
  const void *elements; // of a table
  const Function *callee;
  Instructions arguments; // of a part
  const char *name;       // a suggestion; the text of a comment
  const char *purpose;    // the name of what it helps to compute

  // Loops and branches.
  Block *body;
  Instruction *counter;
  Instruction *resumes; // the loop whose counter this one goes on from
  bool resumed;
  int64_t least_left; // if above 1, it stops unless this much of its range is left

  Block *block;
  int id, strand;
  Instructions writers; // of a variable or an array
  bool live;
};

struct Function {
  const char *name;
  Type real;
  int lanes;
  Instructions parameters; // those that a part takes by reference are variables
  Block *body;
  int instruction_count;
  VECTOR(const Function *) parts; // that were cut out of it; each comes after those that it calls
};

static inline int lanes_of(const Function *function, Type type) { return function->lanes << (type == TYPE_I16); }

// Appends to a function. An operation without effects is made once, in the outermost open loop that has its operands.
typedef struct {
  Arena *arena;
  Function *function;
  Block *block;
  Map made;
  const char *purpose;
  int strand;
} Builder;

Builder start_function(Arena *arena, const char *name, Type real, int lanes);

Instruction *build_parameter(Builder *builder, const char *name, Type type, CkgenDtype dtype);
Instruction *build_constant(Builder *builder, Type type, Number number);
Instruction *build_integer(Builder *builder, int64_t value);

// `model` has the operation, its type and its operands; if any varies, the uniform ones are broadcast.
Instruction *build(Builder *builder, Instruction model);
Instruction *build_unary(Builder *builder, Op op, Instruction *a);
Instruction *build_binary(Builder *builder, Op op, Instruction *a, Instruction *b);
Instruction *build_select(Builder *builder, Instruction *condition, Instruction *then, Instruction *otherwise);
Instruction *build_convert(Builder *builder, Type type, Instruction *a);

// One of two pointers, to be read through.
Instruction *build_pointer_choice(Builder *builder, Instruction *condition, Instruction *then, Instruction *otherwise,
                                  const char *name);

Instruction *build_part(Builder *builder, Instruction *group, Type type, CkgenDtype dtype, int at);
Instruction *build_permute(Builder *builder, Instruction *table, Instruction *keys);

// `value` in every lane. A uniform integer gives its low bits to a narrower type.
Instruction *build_varying(Builder *builder, Type type, Instruction *value);

// A load, which stays within `floor`. Loads are shared while `version` is the same; `known`, if given, is its value.
Instruction *build_load(Builder *builder, Instruction model, Block *floor, int version, Instruction *known);

// For a value that is had in another way than by the operation.
void know_value(Builder *builder, Instruction model, Instruction *value);
bool is_known(const Builder *builder, Instruction model);

// Reorders a function without loops or branches, whose strands are independent, to take one instruction of each in
// turn.
void alternate_strands(Builder *builder, int count);

// Appends here and now.
Instruction *append(Builder *builder, Instruction model);
void append_comment(Builder *builder, const char *text);
Instruction *append_binary(Builder *builder, Op op, Instruction *a, Instruction *b);
Instruction *append_live_count(Builder *builder, const Instruction *lanes_below);

// Stores some registers of the working type in a new array, which `routine` then rewrites. Returns the array.
Instruction *apply_to_registers(Builder *builder, const Function *routine, const char *name, Instruction *const *values,
                                int count);
Instruction *load_register(Builder *builder, Instruction *array, int at);
void store_register(Builder *builder, Instruction *array, int at, Instruction *value);

// Once nothing sets a variable any more, it may be used as a value.
Instruction *declare_variable(Builder *builder, const char *name, Instruction *initial);
Instruction *get_variable(Builder *builder, Instruction *variable);
void set_variable(Builder *builder, Instruction *variable, Instruction *value);

// Each of these opens a block, which `close_block` ends. A loop with a negative step counts down to `end`, inclusive.
Instruction *open_loop(Builder *builder, const char *name, Instruction *begin, Instruction *end, int64_t step);
Instruction *open_if(Builder *builder, Instruction *condition);
void close_block(Builder *builder);

static inline bool is_store(Op op) {
  return op == OP_STORE || op == OP_STORE_STRIDED || op == OP_SCATTER || op == OP_STREAM || op == OP_STORE_GROUP;
}
static inline bool meets_threads(Op op) { return op >= OP_ACROSS && op <= OP_BULK_CLOSE; }
// It stays where it is, and no load moves past it.
static inline bool is_pinned(Op op) { return meets_threads(op) || op == OP_OPAQUE || op == OP_OPAQUE_VALUE; }
static inline bool writes_memory(Op op) { return is_store(op) || op == OP_APPLY || op == OP_BULK_COPY; }
static inline bool is_cache_control(Op op) { return op == OP_PREFETCH || op == OP_PREFETCH_NEXT || op == OP_FENCE; }
static inline bool is_load(Op op) { return op >= OP_LOAD && op <= OP_LOAD_GROUP; }
static inline bool is_access(Op op) { return is_load(op) || is_store(op); }
// Whether a strided access is one that a machine which `interleaves` can make without taking the lanes one by one.
static inline bool can_interleave(const Instruction *access) {
  const Instruction *step = access->operands[ACCESS_SPREAD];
  return (access->op == OP_LOAD_STRIDED || access->op == OP_STORE_STRIDED) && access->dtype == CKGEN_F32 &&
         step->op == OP_CONSTANT && step->number.integer > 1 && step->number.integer <= MOST_INTERLEAVED;
}
// In place of a mask, an access on lanes may have the number of them that are live. Those come first.
static inline bool has_live_count(const Instruction *access) {
  const Instruction *live = is_access(access->op) ? access->operands[ACCESS_MASK] : NULL;
  return live && access->varying && !live->varying;
}
static inline bool moves_plain_reals(const Instruction *access, Type real) {
  return (access->op == OP_LOAD || access->op == OP_STORE) && access->type == real &&
         access->dtype == dtype_of_real(real);
}
// Where a lane of a blend or a reordering comes from. Those of the second operand follow those of the first.
static inline int rearranged_lane(const Instruction *instruction, int lane, int lanes) {
  const uint64_t pattern = (uint64_t)instruction->number.integer;
  return instruction->op == OP_BLEND ? lane + (int)(pattern >> lane & 1) * lanes : (int)(pattern >> 4 * lane & 15);
}

// The place of the operand that may stand for one of its own lanes, in all lanes; or -1.
static inline int lane_factor_of(Op op) {
  if (op == OP_MULTIPLY || op == OP_MULTIPLY_SHORTS || op == OP_FMA || op == OP_FMA_NEGATED) return 1;
  return op == OP_DOT_SIGNED || op == OP_DOT_UNSIGNED ? 2 : op == OP_SPREAD ? 0 : -1;
}

// It does if the instruction's number is not 0, but one more than that lane's.
static inline bool takes_one_lane(const Instruction *user) {
  return lane_factor_of(user->op) >= 0 && user->number.integer;
}
static inline int taken_lane(const Instruction *user) { return (int)user->number.integer - 1; }

// An instruction's inputs are its operands, some of which are NULL, and then its arguments.
static inline int count_inputs(const Instruction *user) { return MAX_INPUTS + user->arguments.count; }
static inline Instruction *input_of(const Instruction *user, int at) {
  return at < MAX_INPUTS ? user->operands[at] : user->arguments.items[at - MAX_INPUTS];
}
static inline bool sets_input(const Instruction *user, int at) {
  if (at < MAX_INPUTS) return (user->op == OP_SET || user->op == OP_RUN) && at == 0;
  return user->callee->parameters.items[at - MAX_INPUTS]->op == OP_VARIABLE;
}
// What a part returns, or NULL.
static inline const Instruction *result_of(const Function *part) {
  const Instruction *last = LAST(part->body->instructions);
  return last->op == OP_RETURN ? last->operands[0] : NULL;
}
int64_t known_steps(const Instruction *loop); // or -1
bool is_number(const Instruction *value, int64_t number);
void suggest_name(Instruction *value, const char *name);
const char *wanted_name(Arena *arena, const Instruction *instruction); // the suggestion, or one from what it does

void verify_function(Arena *arena, const Function *function);
void dump_function(Text *out, const Function *function);

#endif
