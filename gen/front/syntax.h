// A parsed spec. Names are not yet resolved.
#ifndef CKGEN_SYNTAX_H
#define CKGEN_SYNTAX_H

#include "gen/front/lex.h"
#include "gen/ir/ops.h"

enum { MAX_NESTING = 256, MAX_OPERATIONS = 100000, MAX_VARIANTS = 64 };

typedef VECTOR(const Token *) Names;

typedef enum {
  NODE_INTEGER,
  NODE_REAL,
  NODE_NAME,
  NODE_READ,         // after its `count` subscripts
  NODE_GUARDED_READ, // the left side of `??`
  NODE_FALLBACK,     // `??`, after both sides
  NODE_CALL,         // after its `count` arguments
  NODE_OPERATOR,     // `op`, after its `count` operands
  NODE_BIND,         // opens an index's scope, after its extent if `count` is 1
  NODE_REDUCE,       // after the term; closes the scopes of its `count` binders
} NodeKind;

typedef struct {
  NodeKind kind;
  const Token *token;
  Span span; // of the whole subexpression
  int count;
  Op op;
  Reduction reduction;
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

typedef enum {
  STATEMENT_REQUIRE,
  STATEMENT_SPECIALIZE,
  STATEMENT_STRICT,
  STATEMENT_LET,
  STATEMENT_CARRY,
  STATEMENT_ASSIGN,
  STATEMENT_ADD,
  STATEMENT_SCAN, // its body follows, up to STATEMENT_END_SCAN
  STATEMENT_END_SCAN,
} StatementKind;

typedef struct {
  StatementKind kind;
  const Token *name;
  VECTOR(Subscript) subscripts;
  Code code; // the right side, the condition or the scan's extent
  Names values;
  bool reverse;
  const char *text; // printed from its tokens, so that the layout of the source does not show
} Statement;

typedef struct {
  CkgenDirection direction;
  const Token *name, *dtype;
  Codes dimensions;
  Strings dimension_texts;
  bool strided;
} ParameterSyntax;

typedef struct {
  const Token *name, *dtype;
} TypeSyntax;

typedef struct {
  const Token *name;
  Names parameters;
  Code body;
} FunctionSyntax;

typedef struct {
  const Token *name;
  Names sizes;
  VECTOR(ParameterSyntax) parameters;
  VECTOR(Statement) statements;

  // Instead, `kernel name = origin(types)` or `kernel name = grad(origin, differentiated)`.
  const Token *origin;
  VECTOR(TypeSyntax) types;
  Names differentiated;
} KernelSyntax;

typedef struct {
  VECTOR(const TypeSyntax *) types;
  VECTOR(const FunctionSyntax *) functions;
  VECTOR(const KernelSyntax *) kernels;
  Map types_by_name, functions_by_name, kernels_by_name;
} File;

const File *parse(Arena *arena, const Source *source);

#endif
