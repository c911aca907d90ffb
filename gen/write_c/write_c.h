// What every printer of a C-like language shares: names, lines, support routines, and the text of a Loop IR function.
// A printer only spells. Its dialect gives the types and patterns for lanes; uniform values are plain C.
#ifndef CKGEN_WRITE_C_H
#define CKGEN_WRITE_C_H

#include "gen/ir/loop.h"
#include "gen/ir/machine.h"

// Names ---------------------------------------------------------------------------------------------------------------

// Whether C, C++, a header that the output includes, or a support routine may have taken the name.
bool is_reserved_name(const char *name);
bool is_listed(const char *list, const char *name); // each word of the list has a space after it

// The names that are visible at one point of the output.
typedef struct {
  Arena *arena;
  bool (*reserves)(const char *name); // further names that its language has taken; may be NULL
  Map taken, next_numbers;
  VECTOR(struct Claim) claims;
} Scope;

// A free name: `wanted` itself if that will do and `numbered` is false, and otherwise with the first free number.
const char *claim_name(Scope *scope, const char *wanted, bool numbered);

// Frees the names that were claimed since `scope->claims.count` was `mark`.
void release_names(Scope *scope, int mark);

// Lines ---------------------------------------------------------------------------------------------------------------

typedef struct {
  Text text;
  int depth;
} Lines;

// The columns that are left after the indent.
size_t room_in_line(const Lines *lines);

// One statement or comment, indented and wrapped.
void write_line(Lines *lines, const char *pattern, ...) PRINTF_LIKE(2, 3);

// Support routines ----------------------------------------------------------------------------------------------------

// The macros, types and routines that generated code may call. Only those that it names are written.
typedef struct {
  Arena *arena;
  Map definitions;
} Support;

typedef enum { SECTION_PORTABLE, SECTION_TARGET } Section;

Support start_support(Arena *arena); // with the portable routines

// Adds each paragraph of `text`, under the name that it defines.
void add_support(Support *support, const char *text, Section section);
void add_named_support(Support *support, const char *name, const char *text, Section section);
bool has_support(const Support *support, const char *name);

// Writes the definitions of one section that `code` needs, in an order that depends only on their names.
// Those that `earlier` code needs are left out; it may be NULL.
void write_support(Text *out, const Support *support, const char *code, const char *earlier, Section section);

// Spelling ------------------------------------------------------------------------------------------------------------

typedef enum {
  PRECEDENCE_CHOICE,
  PRECEDENCE_OR,
  PRECEDENCE_AND,
  PRECEDENCE_BITS, // shifts too: they are bracketed wherever they meet another operator
  PRECEDENCE_COMPARE,
  PRECEDENCE_SUM,
  PRECEDENCE_PRODUCT,
  PRECEDENCE_UNARY,
  PRECEDENCE_ATOM,
} Precedence;

// A C expression.
typedef struct {
  const char *text;
  Precedence precedence;
  bool is_int; // it holds an integer, but C gives it the type `int`
} Phrase;

static inline Phrase atom(const char *text) { return (Phrase){text, PRECEDENCE_ATOM, false}; }

// In a pattern, `$1` is operand 1, `^1` the same but no choice, and `#1` the same fit to follow a cast. For an access,
// `$a` is the address and `$e` the element. Each operand appears at most once.
Phrase fill_pattern(Arena *arena, const char *pattern, Precedence precedence, const Phrase *operands,
                    int64_t displacement);

typedef struct Dialect Dialect;
typedef struct Intrinsics Intrinsics;

typedef struct {
  Arena *arena;
  Support *support;
  const Dialect *dialect;
  Type real;
  const char *variant; // the name of a CPU's function, which its parts share; otherwise NULL
} Speller;

struct Dialect {
  const Machine *machine;
  const char *attribute;              // before a function, with a space after it
  const char *array_attribute;        // likewise before an array; NULL for a CPU's
  const char *table_attribute;        // likewise before a table of constants; NULL for a CPU's
  const char *pointer_attribute;      // likewise before a pointer into the workspace, or NULL
  const char *fixed_loop_attribute;   // likewise before a short loop whose steps are known, or NULL
  const char *wide_type;              // in place of `double`, with the routines ckg_widen and ckg_narrow; or NULL
  bool (*reserves)(const char *name); // as in a Scope
  const char *from_f16, *to_f16;      // patterns for scalars
  const Intrinsics *intrinsics;       // NULL in a dialect without lanes

  // For a dialect with threads. The phrase has no text if the operation is plain C.
  Phrase (*spell_thread)(const Speller *speller, const Instruction *instruction, const Phrase *operands);
};

extern const Dialect PORTABLE_C;

const char *c_type(const Speller *speller, Type type, bool varying);
const char *stored_type(const Speller *speller, CkgenDtype dtype);
Phrase spell_literal(Arena *arena, Type type, Number number);

// An operation on uniform values; for a store, the statement without its `;`.
Phrase spell_uniform(const Speller *speller, const Instruction *instruction, const Phrase *operands);

// lanes.c
const char *lane_type(const Speller *speller, Type type);
const char *lane_suffix(const Speller *speller); // that ends the names of support routines
Phrase spell_lanes(const Speller *speller, const Instruction *instruction, const Phrase *operands);

// tables.c. Makes an OP_TABLE a support definition, and gives its name.
const char *define_table(const Speller *speller, const Instruction *table);

// groups.c. The phrase has no text if the operation is not one of its.
Phrase spell_group(const Speller *speller, const Instruction *instruction, const Phrase *operands);

// A stored element as a value of `type`.
Phrase widen_element(const Speller *speller, CkgenDtype dtype, Type type, Phrase element);
Phrase narrow_element(const Speller *speller, CkgenDtype dtype, Type type, Phrase value); // the reverse

// Functions -----------------------------------------------------------------------------------------------------------

// Writes the statements of `function`, whose parameters are in scope under `parameter_names`. If `returned` is given,
// it gets the value of each OP_RETURN in place of a statement, and the names of temporaries stay claimed.
void write_body(Lines *lines, const Speller *speller, Scope *scope, const Function *function, Strings parameter_names,
                Strings *returned);

// Writes the definition of one of a function's parts, and an empty line.
void write_part(Lines *lines, const Speller *speller, const Function *part);

#endif
