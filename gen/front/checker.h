// What the parts of the checker share. Each section below names the file that has it.
#ifndef CKGEN_CHECKER_H
#define CKGEN_CHECKER_H

#include "gen/front/check.h"

typedef struct {
  CkgenDtype dtype;
  const CkgenRecord *record; // or NULL
  const char *name;          // of the `type` that gave the number's, unless it was replaced; or NULL
} ElementType;

// The types that a derived kernel or a call replaces, and then those that its caller does.
typedef struct Replacements {
  Map types; // to their ElementType
  const struct Replacements *outer;
} Replacements;

// The elements that a store fills: a constant subscript, or ALL_ELEMENTS, for each dimension.
enum { ALL_ELEMENTS = -1 };
typedef VECTOR(const int64_t *) Slabs;

// A size, a parameter, a temporary, a table, or a field of a tensor of records.
typedef struct Symbol {
  const Token *name;
  const Expr *size;
  Role role;      // as it was declared
  Tensor *tensor; // if it has records, this only gives the shape
  const CkgenRecord *record;
  struct Symbol *fields;
  const CkgenField *field;
  const Expr *constant; // of an integer `let` that depends on sizes alone, and so may stand where they may
  Slabs slabs;          // of an `out`, until it is full
  Map known_slabs;
  double stored_share; // the sum of theirs
  bool is_stored, is_full;
  const Scan *scan;   // the scan that last wrote it
  int step_dimension; // where that scan's index is a bare subscript, or -1
  bool expired;       // a `let` of one step, whose scan has ended
} Symbol;

// A dimension that an index subscripts bare.
typedef struct {
  const Tensor *tensor;
  int dimension;
  Span span;
  bool is_stored;
} Evidence;

// An index in scope.
typedef struct Binding {
  const Token *name;
  Index *index;
  const Expr *start; // of a range: what its name adds to the index; or NULL
  bool inferred;
  Evidence firm, weak, rival; // from a plain read or store; from a read with `??`; from one that differs from that
  int depth;
  struct Binding *outer;
} Binding;

typedef struct Part Part;

typedef struct {
  const Expr *expr; // NULL if it is a part
  Span span;
  Binding *bare; // if it is written as just an index
  const Part *part;
  const Expr *inside; // of the left side of `??`: whether it is in range
  const Token *label; // in a call, as in `K = 4`
} Operand;

typedef VECTOR(Operand) Operands;

// A tensor with some of its leading subscripts, or a record.
struct Part {
  Symbol *symbol;
  int count;
  Operand subscripts[CKGEN_MAX_RANK];
};

// A read as it was written, or a part that a kernel is called with.
typedef struct {
  Part part;
  const Expr *read; // NULL for the second
  Span span;
  const Binding *scope;
  const Trail *trail; // of a read within a function
  bool guarded;
} Site;

// The name tokens of the carries that some assignment makes real.
typedef struct {
  Arena *arena;
  Map names;
} RealCarries;

// What a kernel shares with those that it calls.
typedef struct {
  const char *name;
  int operations, calls;
  RealCarries *real_carries;
  bool retry;   // a carry was found to be real after it had been taken for an integer
  Map resolved; // records and the elements of tables
} Progress;

typedef struct Checker {
  Arena *arena;
  Pool *pool;
  const Unit *unit;
  const File *file;
  const KernelSyntax *syntax; // NULL for a declaration
  const Replacements *types;
  bool differentiates; // the kernel is to be, so functions stay whole
  Progress *progress;
  const struct Checker *caller;
  int depth; // of calls of kernels, or of declarations that need one another
  Kernel *kernel;
  Map symbols, tables;
  VECTOR(Symbol *) symbol_list;
  Binding *scope;
  Map checks; // the conditions that the call already tests
  const Scan *scan;
  VECTOR(Site) scan_reads;

  // Of the current statement.
  VECTOR(Site) sites;
  VECTOR(Index *) indices;
  Map results;  // of calls of functions
  bool chooses; // it has a `?:`
} Checker;

// idioms.c: fails, saying what to write instead, if the name is one from another language.
void fail_with_idiom(Arena *arena, const Token *name, const char *fault);

// imports.c. The first gives the nearest declaration that a file sees, or NULL, and fails if two are as near.
const void *find_declaration(Arena *arena, const File *file, Space space, const Token *name);
bool is_declared(const File *file, Space space, const char *name);
void list_declarations(Arena *arena, const File *file, Space space, Strings *names);
const char *suggest_declaration(Arena *arena, const char *name, Strings names); // an import, or else one of `names`

// declarations.c
typedef VECTOR(const KernelSyntax *) Derivations;

// Follows `*syntax` to the kernel that has the body, with the types that are replaced and the derivations on the way.
const Replacements *follow_origins(const Checker *checker, const KernelSyntax **syntax, Derivations *derivations);
Checker check_apart(const Checker *checker, const Declaration *declaration); // for what it says of constants alone
void **resolved_place(const Checker *checker, const void *syntax);

// types.c
bool is_type(const Checker *checker, const File *file, const Token *name);
ElementType resolve_type(const Checker *checker, const File *file, const Token *name);
CkgenDtype resolve_dtype(const Checker *checker, const File *file, const Token *name); // fails for a record
const char *type_spelling(ElementType type);
int aligned_bytes(const CkgenRecord *record, const CkgenField *field); // the most that one access to it can take
bool same_record(const CkgenRecord *a, const CkgenRecord *b);
void replace_type(Arena *arena, Replacements *replacements, const char *name, ElementType type);
const Replacements *follow_arguments(const Checker *checker, const KernelSyntax *callee, const Replacements *types,
                                     Operands arguments);

// tables.c
int64_t check_shape(Checker *apart, const ArraySyntax *array, int64_t *dimensions); // gives the elements
Symbol *find_table(Checker *checker, const FunctionSyntax *constant);

// packings.c
void choose_packings(const Unit *unit, Kernel *kernel);

// records.c
void declare_fields(Checker *checker, Symbol *symbol, const CkgenRecord *record); // without their tensors
void add_field_views(Checker *checker, Symbol *symbol);
Symbol *find_field(const Checker *checker, const Part *part, const Token *name);
void lay_out_records(Kernel *kernel); // and bools

// batches.c
Kernel *derive_batch(const Kernel *old, const KernelSyntax *syntax);

// derivations.c. The second applies them to the checker's kernel, the last first.
bool has_gradient(Derivations derivations);
Kernel *apply_derivations(Checker *checker, Derivations derivations, bool is_derived_again);

// check.c
Symbol *declare_symbol(Checker *checker, const Token *name);
void start_statement(Checker *checker);
Operand check_static(Checker *checker, Code code, const char *what); // fails unless it depends on sizes alone
Operand require_static(const Checker *checker, Operand operand, int sites, const char *what); // `sites` came before it
void charge(const Checker *checker, Span span, int operations);
Kernel *check_callee(const Checker *caller, const KernelSyntax *syntax, Operands arguments, Span call);

// parameters.c
void declare_kernel_parameters(Checker *checker); // and the sizes
void type_elements(const Checker *checker, Tensor *tensor, CkgenDtype dtype);

// specialize.c
void specialize(Checker *checker, const Statement *statement);
void inherit_specializations(Checker *checker, const Kernel *callee, const Expr *const *sizes);

// stores.c
void check_definition(Checker *checker, const Statement *statement);
void check_store(Checker *checker, const Statement *statement);
Symbol *find_target(Checker *checker, const Statement *statement, const Left *left);
Symbol *define(Checker *checker, const Token *name, Role role, Indices shape, const Expr *value, const char *text);
void add_stage(Checker *checker, Stage *stage, const char *text);
void add_rounded_store(Kernel *kernel, Stage *stage, CkgenDtype dtype); // to a temporary that stands for that type
const Expr *value_for(Checker *checker, const Symbol *symbol, Operand value);
bool is_written_constant(const Checker *checker, const Subscript *subscript); // with numbers and constants alone
Operand check_subscript(Checker *checker, const Subscript *subscript);
_Noreturn void refuse_subscript(const Checker *checker, const Symbol *symbol, const Subscript *subscript);
void require_span(const Checker *checker, const Tensor *tensor, int dimension, const Subscript *subscript,
                  const Index *index);

// fills.c. `stage` gives the scan and the subscripts, of which any that is not a constant fills its dimension.
bool is_full(const Symbol *symbol);
void note_store(Checker *checker, Symbol *symbol, const Stage *stage, Span span);
void note_read(const Checker *checker, Symbol *symbol, Span span);
void require_outputs(const Checker *checker);

// calls.c. False if the statement is no call of a kernel.
bool check_kernel_call(Checker *checker, const Statement *statement);

// indices.c
Binding *find_binding_above(Binding *scope, const Binding *floor, const char *name);
Binding *find_binding(const Checker *checker, const char *name);
Binding *push_binding(Checker *checker, const Token *name); // which may hide any name
Binding *open_binding(Checker *checker, const Token *name);
void set_extent(Checker *checker, Binding *binding, Operand extent);
void set_range(Checker *checker, Binding *binding, Operand start, Operand end);
void note_dimension(Checker *checker, Binding *binding, Evidence evidence, bool firm);
void close_binding(Checker *checker);

// reads.c
Symbol *find_symbol(const Checker *checker, const char *name);
const char *suggest_value(const Checker *checker, const char *name, bool indices);
_Noreturn void fail_unknown_name(const Checker *checker, const Token *name, const char *advice);
const char *shape_text(Arena *arena, const Expr *const *dimensions, int rank);
void check_rank(const Checker *checker, Span span, const Symbol *symbol, int count);
Operand require_number(const Checker *checker, Operand operand);
Part find_tensor(Checker *checker, const Node *node);
Operand add_subscripts(Checker *checker, Part part, const Node *node,
                       const Operand *subscripts); // reads, if they are all
Rewriter settle_reads(Checker *checker);           // once all extents are known; it gives each read its guard

// check_expr.c
Operand check_code(Checker *checker, Code code);
Operands check_values(Checker *checker, Code code); // of several expressions in a row, which may be parts
const Expr *expand_function(Checker *checker, const FunctionSyntax *function, const Operand *arguments);

// builtins.c
const Expr *as_number(const Checker *checker, const Expr *expr);
const Expr *as_real(const Checker *checker, const Expr *expr);
const Expr *as_condition(const Checker *checker, const Expr *expr);
const Expr *as_integer(const Checker *checker, Operand operand, const char *what);
const Expr *apply_operator(const Checker *checker, const Node *node, const Operand *operands);
const Expr *apply_builtin(Checker *checker, const File *file, const Node *call, const Operand *arguments);
const Expr *expand_composite(Checker *checker, Op op, Operand argument);       // into the library's functions
bool is_callable(const Checker *checker, const File *file, const Token *name); // in an expression
void check_call(const Checker *checker, const File *file, const Node *call);
const Expr *builtin_constant(const Checker *checker, const char *name);

// bounds.c
void add_call_check(Checker *checker, const Expr *fails, CallError error, const char *message);
const Expr *overflow_condition(Pool *pool, const Expr *expr);
void bound_extent(Pool *pool, Index *index);                  // once the outer indices have their bounds
const Expr *check_bounds(Checker *checker, const Site *site); // gives the read's guard

// grouped_windows.c
void separate_groups(Kernel *kernel);

// running_sums.c
void widen_running_sums(Kernel *kernel);

#endif
