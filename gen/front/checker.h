// What the parts of the checker share. declarations.c resolves types, functions and derived kernels; parameters.c
// checks sizes and parameters; check.c checks statements; check_expr.c and builtins.c check expressions; bounds.c
// checks the ranges of reads.
#ifndef CKGEN_CHECKER_H
#define CKGEN_CHECKER_H

#include "gen/front/check.h"

// A size, a parameter or a temporary.
typedef struct {
  const Token *name;
  const Expr *size;
  const Tensor *tensor;
  const Expr *constant;  // of an integer `let` that depends on sizes alone, and so may stand where they may
  const Token *assigned; // where an output is
  const Scan *scan;      // the scan that writes it
  int step_dimension;    // where that scan's index is a bare subscript, or -1
  bool expired;          // a `let` of one step, whose scan has ended
} Symbol;

// A dimension that an index subscripts bare.
typedef struct {
  const Tensor *tensor;
  int dimension;
  Span span;
} Evidence;

// An index in scope.
typedef struct Binding {
  const Token *name;
  Index *index;
  bool inferred;
  Evidence firm, weak, rival; // from a plain read or store; from a read with `??`; from one that differs from that
  int depth;
  struct Binding *outer;
} Binding;

typedef struct {
  const Expr *expr;
  Span span;
  Binding *bare; // if it is written as just an index
} Operand;

// A read as it was written.
typedef struct {
  const Expr *read;
  const Symbol *symbol;
  Operand subscripts[CKGEN_MAX_RANK];
  Span span;
  const Binding *scope;
  bool guarded;
} Site;

typedef struct {
  Arena *arena;
  Pool *pool;
  const Unit *unit;
  const KernelSyntax *syntax;
  Map types;           // those that a derived kernel replaces, to their CkgenDtypeInfo
  bool differentiates; // the kernel is to be, so functions stay whole
  Kernel *kernel;
  Map symbols;
  VECTOR(Symbol *) symbol_list;
  Binding *scope;
  int operations, calls;
  Map checks; // the conditions that the call already tests

  // Of the current statement.
  VECTOR(Site) sites;
  VECTOR(Index *) indices;
  Map results;  // of calls of functions
  bool chooses; // it has a `?:`
} Checker;

// idioms.c: fails, saying what to write instead, if the name is one from another language.
void fail_with_idiom(Arena *arena, const Token *name, const char *fault);

// declarations.c
typedef VECTOR(const KernelSyntax *) Gradients;
const Map *type_overrides(Arena *arena, const Unit *unit, const KernelSyntax **syntax, Gradients *gradients);
bool find_dtype(const Checker *checker, const char *name, CkgenDtype *dtype);
CkgenDtype resolve_dtype(const Checker *checker, const Token *name);

// gradients.c: applies them to the checker's kernel, the last first.
Kernel *apply_gradients(Checker *checker, Gradients gradients);

// check.c
Symbol *declare_symbol(Checker *checker, const Token *name);
Operand check_static(Checker *checker, Code code, const char *what); // fails unless it depends on sizes alone

// parameters.c
void declare_size(Checker *checker, const Token *name);
void declare_parameter(Checker *checker, const ParameterSyntax *syntax);
void specialize(Checker *checker, const Statement *statement);

// check_expr.c
Operand check_code(Checker *checker, Code code);
const Expr *expand_function(Checker *checker, const File *file, const FunctionSyntax *function,
                            const Operand *arguments);
Symbol *find_symbol(const Checker *checker, const char *name);
Binding *find_binding(const Checker *checker, const char *name);
_Noreturn void fail_unknown_name(const Checker *checker, const Token *name, const char *advice);
void check_rank(const Checker *checker, const Token *name, const Tensor *tensor, int count);
Binding *open_binding(Checker *checker, const Token *name);
void set_extent(Checker *checker, Binding *binding, Operand extent);
void note_dimension(Checker *checker, Binding *binding, Evidence evidence, bool firm);
void close_binding(Checker *checker);

// builtins.c
const Expr *as_number(const Checker *checker, const Expr *expr);
const Expr *as_real(const Checker *checker, const Expr *expr);
const Expr *as_condition(const Checker *checker, const Expr *expr);
const Expr *as_integer(const Checker *checker, Operand operand, const char *what);
const Expr *apply_operator(const Checker *checker, const Node *node, const Operand *operands);
const Expr *apply_builtin(Checker *checker, const File *file, const Node *call, const Operand *arguments);
const Expr *expand_composite(Checker *checker, Op op, Operand argument); // into the library's functions
void check_call(const Checker *checker, const File *file, const Node *call);
const Expr *builtin_constant(const Checker *checker, const char *name);

// bounds.c
void add_call_check(Checker *checker, const Expr *fails, CallError error, const char *message);
const Expr *overflow_condition(Pool *pool, const Expr *expr);
void bound_extent(Pool *pool, Index *index);                  // once the outer indices have their bounds
const Expr *check_bounds(Checker *checker, const Site *site); // gives the read's guard

#endif
