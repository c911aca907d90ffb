// The ET-SoC back end: C for loops and addresses, and inline assembly for every real and every value with lanes.
//
// The C compiler takes a vector register for a float, so it is given none. select.c turns Loop IR into steps on lanes,
// with recipes.c and accesses.c; allocate.c gives those their registers; kernels.c and launch.c write the files.
#ifndef CKGEN_EMIT_RVV_ET_H
#define CKGEN_EMIT_RVV_ET_H

#include "gen/write_c/devices.h"

enum { HART_LINE_BYTES = 64 }; // which a hart's cache writes back whole

extern const Device ET_DEVICE;

// For its own files ---------------------------------------------------------------------------------------------------

extern const Dialect ET_DIALECT;

typedef enum { IN_REGISTER, IN_SPILL, IN_WIDE_SPILL } Place; // the last two are arrays, of 32 and 64 bits

typedef struct {
  int position;
  bool writes;
} Event;

// Eight lanes. A real that is uniform has the same value in all, and a truth is all ones or 0.
typedef struct Lanes {
  Place place;
  bool is_constant, is_variable;
  uint32_t bits;
  const char *name;

  struct Lanes *merged; // the variable that it is kept in, or NULL
  VECTOR(Event) events;
  int start, end, number;
  double density;
  bool is_evicted;
} Lanes;

enum { STEP_LANES = 4 };

typedef struct Loop {
  struct Loop *parent;
  int first, end, depth; // positions
} Loop;

// A statement of C. In its pattern, `@0` is the lanes that it writes and `@1` to `@3` those that it reads.
typedef struct {
  const char *pattern; // NULL for a move
  Lanes *lanes[STEP_LANES];
  Instruction *statement; // which gets its text, and has its operands in C
  Instruction *value;     // if it gives one, this gets the text instead, and `statement` only the reloads
  const Loop *loop;
} Step;

typedef VECTOR(Step) Steps;

// What an instruction of Loop IR becomes. A wide integer may be in any of its places, or be a scalar.
typedef struct {
  Instruction *scalar;
  Lanes *lanes, *low; // an f64 is the sum of two f32
} Value;

typedef struct {
  Arena *arena;
  Builder builder;
  Steps steps, opening; // the second make constants, before all else
  Instruction *opening_statement, *shared;
  Loop *loop;
  Map constants, recipes, flags; // by their bits; by name; by pointer, whether it must go past the cache
} Selector;

// select.c. The function that it gives has one more parameter: a bit for each span that goes past the cache.
const Function *select_steps(Arena *arena, const Function *function, Steps *opening, Steps *steps);

// steps.c
Lanes *new_lanes(Selector *selector, Place place);
Lanes *constant_lanes(Selector *selector, uint32_t bits);
Lanes *lane_multiples(Selector *selector, int32_t factor); // each lane's number times this
const char *constant_pattern(Arena *arena, uint32_t bits);

// `model` has the operands in C, and the displacement of an address among them. The first gives `lanes[0]`.
Lanes *add_step(Selector *selector, const char *pattern, Lanes *const lanes[STEP_LANES], Instruction model);
Instruction *add_value_step(Selector *selector, const char *pattern, Lanes *input, Instruction model);

Lanes *broadcast(Selector *selector, const char *pattern, Instruction *scalar); // the pattern makes its 32 bits
Lanes *in_register(Selector *selector, Value value, Type type);
Instruction *first_lane(Selector *selector, Lanes *lanes); // its bits, without a sign

// Builds a loop over the lanes, in C.
typedef struct {
  Lanes *lanes[STEP_LANES];
  int lane_count;
  Instruction model;
} LaneLoop;

Phrase each_lane_of(Selector *selector, LaneLoop *loop, Value value, int operand); // `operand` is for a scalar
Lanes *finish_lane_loop(Selector *selector, LaneLoop *loop, Place result, const char *expression);

// recipes.c. NULL if there is none of that name.
void read_recipes(Selector *selector);
Lanes *follow_recipe(Selector *selector, const char *name, Lanes *const *operands, int count);

// accesses.c. `operands` are those of the access.
Value select_access(Selector *selector, const Instruction *instruction, const Value *operands);

// allocate.c. It gives each step's statement its text.
typedef struct {
  int spills, wide_spills;
} Frame;

Frame allocate_registers(Arena *arena, Steps opening, Steps steps);

// kernels.c
GridProgram lower_for_et(Arena *arena, const Schedule *schedule, const Routines *routines);
const char *write_et_launch(KernelWriter *writer, Lines *lines, const Speller *speller, const char *name,
                            const Launch *launch, int given);
void add_et_source(Text *out, const DeviceOutput *output, const char *code);

#endif
