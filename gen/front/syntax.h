// A parsed spec. Names are not yet resolved.
#ifndef CKGEN_SYNTAX_H
#define CKGEN_SYNTAX_H

#include "gen/front/lex.h"
#include "gen/grad/grad.h"
#include "gen/ir/ops.h"

enum { MAX_NESTING = 256, MAX_OPERATIONS = 100000, MAX_VARIANTS = 64, MAX_CALL_DEPTH = 64 };

#define POWER_ADVICE "'^' is exclusive or, so write a power as pow(x, y)"

typedef VECTOR(const Token *) Names;

typedef enum {
  NODE_INTEGER,
  NODE_REAL,
  NODE_NAME,
  NODE_READ,     // after its `count` subscripts
  NODE_FIELD,    // after the record, and then its own `count` subscripts
  NODE_LABEL,    // after the value of `name = value` in a call
  NODE_FALLBACK, // `??`, after both sides
  NODE_CALL,     // after its `count` arguments
  NODE_OPERATOR, // `op`, after its `count` operands
  NODE_BIND,     // opens an index's scope: after its extent if `count` is 1, or its start and end if that is 2
  NODE_REDUCE,   // after the term; closes the scopes of its `count` binders
} NodeKind;

typedef struct {
  NodeKind kind;
  const Token *token;
  Span span; // of the whole subexpression
  int count;
  Op op;
  Reduction reduction;
  bool guarded; // it is the left side of `??`
} Node;

// An expression in postfix order, so that no chain of operators or calls is too long to walk.
typedef VECTOR(Node) Code;
typedef VECTOR(Code) Codes;

// A subscript on the left of a statement: `name`, `name < code`, or `code`.
typedef struct {
  const Token *name;
  Code code;
  Span span;
} Subscript;

// What a statement defines or stores to: `name[subscripts].field[more]`.
typedef struct {
  const Token *name, *field;
  VECTOR(Subscript) subscripts; // the field's come last
  int outer_count;              // of those before the field
} Left;

typedef enum {
  STATEMENT_REQUIRE,
  STATEMENT_SPECIALIZE,
  STATEMENT_STRICT,
  STATEMENT_F64,
  STATEMENT_LET,
  STATEMENT_CARRY,
  STATEMENT_STORE,
  STATEMENT_SCAN, // its body follows, up to STATEMENT_END_SCAN
  STATEMENT_END_SCAN,
} StatementKind;

typedef struct {
  StatementKind kind;
  const Token *name;   // of a scan's index; otherwise its first token
  VECTOR(Left) lefts;  // only a call of a kernel may have other than one
  Reduction combines;  // `+=`, `max=` or `min=`
  Code code;           // the right side, the condition or the scan's extent
  Names sizes, values; // of `specialize`, with a value for each size in turn
  bool reverse;
  const char *text; // printed from its tokens, so that the layout of the source does not show
} Statement;

// `name: dtype[dimensions]`, of a parameter, a field or a table.
typedef struct {
  const Token *name, *dtype;
  Codes dimensions;
  Strings dimension_texts;
} ArraySyntax;

typedef struct {
  ArraySyntax array;
  CkgenDirection direction;
  bool strided, packed;
} ParameterSyntax;

typedef struct File File;

// The syntax of every declaration starts with one of these.
typedef struct {
  const Token *name;
  const File *file;
  const Token *end; // the one after its last
} Declaration;

// Another name for a type, or else a record.
typedef struct {
  Declaration is;
  const Token *dtype;
  VECTOR(ArraySyntax) fields;
} TypeSyntax;

// A constant is a function with no parameters, unless it is a table.
typedef struct {
  Declaration is;
  Names parameters;
  Code body; // of a table: its elements, one after another
  const ArraySyntax *table;
  Integers ends; // of each element in that
} FunctionSyntax;

typedef struct {
  Declaration is;
  Names sizes;
  VECTOR(ParameterSyntax) parameters;
  VECTOR(Statement) statements;

  // Instead, `kernel name = origin(types)` or `kernel name = grad(origin, chosen)`.
  const Token *origin;
  VECTOR(TypeSyntax) types;
  Names chosen;
  Derivation derivation;
} KernelSyntax;

typedef enum { SPACE_TYPE, SPACE_CONSTANT, SPACE_FUNCTION, SPACE_KERNEL, SPACE_COUNT } Space;

typedef VECTOR(const File *) Files;

struct File {
  const Source *source;
  Names imports;
  VECTOR(const TypeSyntax *) types;
  VECTOR(const FunctionSyntax *) functions; // and constants
  VECTOR(const KernelSyntax *) kernels;
  Map names[SPACE_COUNT];

  // Set by imports.c.
  bool is_shipped;
  Files visible;      // itself and all that it imports, nearest first
  Integers distances; // of those, in imports
};

File *parse(Arena *arena, const Source *source);

#endif
