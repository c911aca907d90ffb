// A CPU's operations on lanes, as tables of intrinsics. What has no row there, and no routine in its support.inc, is
// done on each half of a pair or lane by lane, so a row is only ever a matter of speed.
#ifndef CKGEN_WRITE_C_INTRINSICS_H
#define CKGEN_WRITE_C_INTRINSICS_H

#include "gen/write_c/write_c.h"

// The shapes that a row serves: registers of 16, 32 or 64 bytes, or any, with lanes of 32 or 64 bits.
enum {
  X32 = 1,
  X64 = 2,
  Y32 = 4,
  Y64 = 8,
  Z32 = 16,
  Z64 = 32,
  Y = Y32 | Y64,
  Z = Z32 | Z64,
  W32 = X32 | Y32 | Z32,
  W64 = X64 | Y64 | Z64,
  ALL = W32 | W64,
};

// The class of the first operand, or of the result if that is a choice or has no lanes to go by.
enum { REAL = 1, INTEGER = 2, MASK = 4, SHORT = 8, NUMBER = REAL | INTEGER, WHOLE = INTEGER | SHORT };

// A pattern that starts with "return " or ends in ";" is the body of a routine, and may repeat its operands. Each table
// ends with an empty row.
typedef struct {
  Op op;
  int shapes, classes;
  const char *pattern;
} Row;

// An integer that is stored already fits its type.
typedef struct {
  Op op;
  int shapes;
  CkgenDtype dtype;
  const char *whole, *masked;
} AccessRow;

struct Intrinsics {
  const char *attribute; // of its routines, which a target's extensions call too
  const Row *operations;
  const Row *shifts;                                            // by one constant
  const AccessRow *accesses, *short_accesses, *triple_accesses; // the last for three bytes in each lane
  const char *(*register_type)(const Speller *speller, Type type);
  const char *(*spell_mark)(const Speller *speller, char mark, Type type);             // that follows `@` in a pattern
  const char *(*find_special)(const Speller *speller, const Instruction *instruction); // NULL if the tables serve
  const char *sleef_call; // a macro that SLEEF's functions must be called through, or NULL
  bool has_subscripts;    // the elements of its types are the lanes, which compilers fill better than a union
};

// Each family gives them the same names.
#define INTRINSIC_TABLES                                                                                               \
  .operations = OPERATIONS, .shifts = SHIFTS, .accesses = ACCESSES, .short_accesses = SHORT_ACCESSES,                  \
  .triple_accesses = TRIPLE_ACCESSES, .register_type = register_type, .spell_mark = spell_mark,                        \
  .find_special = find_special

static inline int lane_count(const Speller *speller) { return machine_lanes(speller->dialect->machine, speller->real); }
int shape_of(const Speller *speller);

const char *expand_marks(const Speller *speller, const char *pattern, Type type);
const char *find_row(const Speller *speller, const Row *rows, Op op, Type type); // its pattern, or NULL

// The pattern for an instruction whose types are all native, or NULL.
const char *find_intrinsics(const Speller *speller, const Instruction *instruction);

#endif
