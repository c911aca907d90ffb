// Parses the declarations and statements of a spec. Each function sits under the rule that it reads.
#include "gen/front/parser.h"

#include <string.h>

enum { LONGEST_QUOTED_STATEMENT = 1000 };

bool accept(Parser *parser, const char *text) {
  if (!token_is(parser->next, text)) return false;
  parser->next++;
  return true;
}

static const char *found(const Parser *parser) {
  const Token *token = parser->next;
  if (token->kind == TOKEN_END) return "the end of the file";
  if (token_is(token, "//") || (token_is(token, "/") && token_is(token + 1, "*")))
    return format(parser->arena, "'%s'; a comment starts with '#'", token->text);
  return format(parser->arena, token->kind == TOKEN_KEYWORD ? "the reserved word '%s'" : "'%s'", token->text);
}

static _Noreturn void fail_expecting(Parser *parser, const char *what) {
  fail_at(parser->arena, parser->next->span, "expected %s, but found %s", what, found(parser));
}

static _Noreturn void fail_expecting_word(Parser *parser, const char *what, const char **words, int count) {
  const char *hint = suggestion(parser->arena, parser->next->text, (Strings){words, count, count});
  fail_at(parser->arena, parser->next->span, "expected %s, but found %s%s", what, found(parser),
          parser->next->kind == TOKEN_NAME ? hint : "");
}

void expect(Parser *parser, const char *text, const char *where) {
  if (!accept(parser, text)) fail_expecting_word(parser, format(parser->arena, "'%s' %s", text, where), &text, 1);
}

void expect_closing(Parser *parser, const char *text, const Token *opening) {
  if (accept(parser, text)) return;
  fail_with_note(parser->arena, parser->next->span,
                 format(parser->arena, "expected '%s', but found %s", text, found(parser)), opening->span,
                 format(parser->arena, "to match this '%s'", opening->text));
}

const Token *expect_name(Parser *parser, const char *what) {
  if (parser->next->kind != TOKEN_NAME) fail_expecting(parser, what);
  return parser->next++;
}

Span span_since(const Parser *parser, const Token *first) {
  const Span last = parser->next[-1].span;
  return (Span){last.source, first->span.offset, last.offset + last.length - first->span.offset};
}

static const char *text_since(const Parser *parser, const Token *first) {
  Text text = {.arena = parser->arena};
  for (const Token *token = first; token < parser->next; token++) {
    if (text.length > LONGEST_QUOTED_STATEMENT) return format(parser->arena, "%s ...", text.bytes);
    const bool closes = token_is(token, ",") || token_is(token, ")") || token_is(token, "]");
    const bool spaced = token != first && !closes && !token->tight_before && !token[-1].tight_after &&
                        !token_is(token, "[") && !token_is(token - 1, "(") && !token_is(token - 1, "[");
    text_print(&text, "%s%s", spaced ? " " : "", token->text);
  }
  return text_string(&text);
}

// `max(a < b ? a : b, c)` and `max(i < n: x[i])` start alike. A reduction's brackets hold a `:` that no `?` claims.
static void mark_reductions(Arena *arena, Tokens tokens) {
  typedef struct {
    Token *token;
    int questions;
  } Bracket;
  VECTOR(Bracket) open = {0};
  for (Token *token = tokens.items; token->kind != TOKEN_END; token++) {
    if (token_is(token, "(") || token_is(token, "[")) PUSH(arena, open, (Bracket){token, 0});
    if (!open.count) continue;
    if (token_is(token, "?")) LAST(open).questions++;
    if (token_is(token, ":") && LAST(open).questions-- == 0) LAST(open).token->holds_binders = true;
    if (token_is(token, ")") || token_is(token, "]")) open.count--;
  }
}

// names = NAME { "," NAME }
static Names parse_names(Parser *parser, const char *what) {
  Names names = {0};
  do PUSH(parser->arena, names, expect_name(parser, what));
  while (accept(parser, ","));
  return names;
}

// NAME [ "<" expr ] | expr
static Subscript parse_subscript(Parser *parser, bool binder_only) {
  const Token *first = parser->next;
  Subscript subscript = {0};
  const bool named =
      first->kind == TOKEN_NAME && (token_is(first + 1, "<") || token_is(first + 1, ",") || token_is(first + 1, "]"));
  if (binder_only || named) subscript.name = expect_name(parser, "the name of an index");
  if (!subscript.name || accept(parser, "<")) subscript.code = parse_code(parser);
  subscript.span = span_since(parser, first);
  if (binder_only && !token_is(parser->next, ",") && !token_is(parser->next, "]") && !subscript.code.count)
    fail_expecting(parser, "'<', ',' or ']' after the index of a definition");
  if (subscript.name) return subscript;

  // The span of a node in parentheses ends after its last operand's.
  const Node *top = &LAST(subscript.code);
  if (top->kind == NODE_OPERATOR && op_info(top->op)->kind == KIND_COMPARISON &&
      top->span.offset + top->span.length == top[-1].span.offset + top[-1].span.length)
    fail_at(parser->arena, top->token->span, "a comparison in a subscript on the left needs parentheses");
  return subscript;
}

// NAME [ "[" subscripts "]" ] ( "=" | "+=" ) expr
static void parse_assignment(Parser *parser, Statement *statement) {
  const bool defines = statement->kind != STATEMENT_ASSIGN;
  statement->name = expect_name(parser, defines ? "a name to define" : "a statement or '}'");
  const Token *opening = parser->next;
  if (accept(parser, "[")) {
    do PUSH(parser->arena, statement->subscripts, parse_subscript(parser, defines));
    while (accept(parser, ","));
    expect_closing(parser, "]", opening);
  } else if (!defines && opening->kind == TOKEN_NAME) {
    if (token_is(statement->name, "for"))
      fail_at(parser->arena, statement->name->span,
              "there is no 'for'; a statement runs for every value of the indices on its left");
    static const char *keywords[] = {"let", "carry", "scan", "require", "specialize", "numerics"};
    parser->next--;
    fail_expecting_word(parser, "a statement", keywords, COUNT_OF(keywords));
  }
  if (!defines && accept(parser, "+="))
    statement->kind = STATEMENT_ADD;
  else
    expect(parser, "=", format(parser->arena, "to give '%s' a value", statement->name->text));
  statement->code = parse_code(parser);
}

// "specialize" NAME "=" INT { "," INT }
static void parse_specialize(Parser *parser, Statement *statement) {
  statement->name = expect_name(parser, "the name of a size");
  expect(parser, "=", "after the size");
  do {
    if (parser->next->kind != TOKEN_INTEGER) fail_expecting(parser, "an integer, 0 or more");
    PUSH(parser->arena, statement->values, parser->next++);
  } while (accept(parser, ","));
}

static bool same_line(const Token *a, const Token *b) {
  const char *gap = a->span.source->text + a->span.offset;
  const size_t length = b->span.offset - a->span.offset;
  return !memchr(gap, '\n', length) && !memchr(gap, '\r', length);
}

// Whether `name`, with any subscripts, is followed by `=` or `+=`.
static bool starts_assignment(const Token *name) {
  const Token *token = name + 1;
  for (int depth = 0; token->kind != TOKEN_END && (depth || token_is(token, "[")); token++)
    depth += token_is(token, "[") - token_is(token, "]");
  return token_is(token, "=") || token_is(token, "+=");
}

// Line ends are white space, so the rest of a faulty statement would be taken for the next one.
static void refuse_leftovers(Parser *parser, const Token *first) {
  const Token *next = parser->next;
  if (token_is(first, "require") && token_is(next, "="))
    fail_at(parser->arena, next->span, "a condition compares with '==', not '='");
  if (next->kind != TOKEN_NAME || token_is(first, "scan") || starts_assignment(next) || !same_line(next - 1, next))
    return;
  const char *advice = token_is(next, "and") ? "; write '&&'" : token_is(next, "or") ? "; write '||'" : "";
  for (const Token *token = first; token <= next; token++) {
    if (token_is(token, "if")) advice = "; a choice is written condition ? a : b";
    if (token_is(token, "//")) advice = "; '//' divides, and a comment starts with '#'";
  }
  fail_at(parser->arena, next->span, "expected an operator or the end of the statement, but found '%s'%s", next->text,
          advice);
}

// stmt, without a scan's body
static Statement parse_statement(Parser *parser) {
  const Token *first = parser->next;
  Statement statement = {.name = first};
  if (accept(parser, "require")) {
    statement.kind = STATEMENT_REQUIRE;
    statement.code = parse_code(parser);
  } else if (accept(parser, "specialize")) {
    statement.kind = STATEMENT_SPECIALIZE;
    parse_specialize(parser, &statement);
  } else if (accept(parser, "numerics")) {
    statement.kind = STATEMENT_STRICT;
    expect(parser, "strict", "after 'numerics'");
  } else if (accept(parser, "scan")) {
    statement.kind = STATEMENT_SCAN;
    statement.name = expect_name(parser, "the name of the scan's index");
    expect(parser, "<", "and an extent after the scan's index");
    statement.code = parse_code(parser);
    statement.reverse = accept(parser, "reverse");
  } else {
    statement.kind = accept(parser, "let")     ? STATEMENT_LET
                     : accept(parser, "carry") ? STATEMENT_CARRY
                                               : STATEMENT_ASSIGN;
    parse_assignment(parser, &statement);
  }
  refuse_leftovers(parser, first);
  statement.text = text_since(parser, first);
  return statement;
}

// "{" { stmt } "}"
static void parse_body(Parser *parser, KernelSyntax *kernel, const Token *scan) {
  const Token *opening = parser->next;
  if (!accept(parser, "{")) fail_expecting_word(parser, "'{'", (const char *[]){"reverse"}, scan != NULL);
  while (parser->next->kind != TOKEN_END && !token_is(parser->next, "}") && !token_is(parser->next, "kernel")) {
    const Token *first = parser->next;
    if (scan && token_is(first, "scan"))
      fail_with_note(parser->arena, first->span, "scans do not nest", scan->span, "the outer scan starts here");
    PUSH(parser->arena, kernel->statements, parse_statement(parser));
    if (LAST(kernel->statements).kind == STATEMENT_SCAN) {
      parse_body(parser, kernel, first);
      PUSH(parser->arena, kernel->statements, (Statement){.kind = STATEMENT_END_SCAN});
    }
    accept(parser, ";");
  }
  expect_closing(parser, "}", opening);
}

// param = ( "in" | "out" | "inout" ) names ":" dtype [ "[" exprs "]" [ "strided" ] ]
static void parse_parameters(Parser *parser, KernelSyntax *kernel) {
  static const char *directions[] = {[CKGEN_IN] = "in", [CKGEN_OUT] = "out", [CKGEN_INOUT] = "inout"};
  ParameterSyntax parameter = {.direction = CKGEN_IN};
  while (!accept(parser, directions[parameter.direction]))
    if (parameter.direction++ == CKGEN_INOUT)
      fail_expecting_word(parser, "'in', 'out' or 'inout'", directions, COUNT_OF(directions));
  const Names names = parse_names(parser, "the name of a parameter");
  expect(parser, ":", "and a type after the parameter's name");
  parameter.dtype = expect_name(parser, "a type");
  const Token *opening = parser->next;
  if (accept(parser, "[")) {
    do {
      const Token *first = parser->next;
      if (parameter.dimensions.count == CKGEN_MAX_RANK)
        fail_at(parser->arena, first->span, "'%s' has a rank above %d, which is the limit", names.items[0]->text,
                CKGEN_MAX_RANK);
      PUSH(parser->arena, parameter.dimensions, parse_code(parser));
      PUSH(parser->arena, parameter.dimension_texts, text_since(parser, first));
    } while (accept(parser, ","));
    expect_closing(parser, "]", opening);
    parameter.strided = accept(parser, "strided");
  }
  if (!token_is(parser->next, ",") && !token_is(parser->next, ")"))
    fail_expecting_word(parser, "',' or ')' after a parameter", (const char *[]){"strided"}, 1);
  FOR_EACH (const Token *, name, names) {
    parameter.name = name;
    PUSH(parser->arena, kernel->parameters, parameter);
  }
}

// NAME "=" dtype
static TypeSyntax parse_type(Parser *parser, const char *context) {
  TypeSyntax type = {.name = expect_name(parser, "the name of a type")};
  expect(parser, "=", context);
  type.dtype = expect_name(parser, "a type");
  return type;
}

// NAME "(" NAME "=" dtype { "," NAME "=" dtype } ")" | "grad" "(" NAME "," names ")"
static void parse_derived_kernel(Parser *parser, KernelSyntax *kernel) {
  kernel->origin = expect_name(parser, "the name of a kernel, or 'grad'");
  const Token *opening = parser->next;
  expect(parser, "(", "after the kernel's name");
  if (token_is(kernel->origin, "grad") && parser->next->kind == TOKEN_NAME && !token_is(parser->next + 1, "=")) {
    kernel->origin = parser->next++;
    expect(parser, ",", "and the inputs to differentiate by");
    kernel->differentiated = parse_names(parser, "the name of an input");
  } else {
    do
      PUSH(parser->arena, kernel->types, parse_type(parser, "after the type's name, or else grad(KERNEL, INPUT, ...)"));
    while (accept(parser, ","));
  }
  expect_closing(parser, ")", opening);
}

// "kernel" NAME [ "[" names "]" ] "(" param { "," param } [ "," ] ")" body | "kernel" NAME "=" derived
static const KernelSyntax *parse_kernel(Parser *parser) {
  KernelSyntax *kernel = NEW(parser->arena, KernelSyntax);
  kernel->name = expect_name(parser, "the name of the kernel");
  const Token *opening = parser->next;
  if (accept(parser, "=")) {
    parse_derived_kernel(parser, kernel);
    return kernel;
  }
  if (accept(parser, "[")) {
    kernel->sizes = parse_names(parser, "the name of a size");
    expect_closing(parser, "]", opening);
  }
  opening = parser->next;
  expect(parser, "(", "before the kernel's parameters");
  do parse_parameters(parser, kernel);
  while (accept(parser, ",") && !token_is(parser->next, ")"));
  expect_closing(parser, ")", opening);
  parse_body(parser, kernel, NULL);
  return kernel;
}

// "fn" NAME "(" names ")" "=" expr
static const FunctionSyntax *parse_function(Parser *parser) {
  FunctionSyntax *function = NEW(parser->arena, FunctionSyntax);
  function->name = expect_name(parser, "the name of the function");
  const Token *opening = parser->next;
  expect(parser, "(", "after the function's name");
  function->parameters = parse_names(parser, "the name of an argument");
  expect_closing(parser, ")", opening);
  expect(parser, "=", "before the function's value");
  function->body = parse_code(parser);
  return function;
}

// Every declaration's syntax starts with its name.
static void declare(Arena *arena, Map *names, const char *what, const Token *const *declaration) {
  const Token *name = *declaration, *const *earlier = map_get_name(names, name->text);
  if (earlier)
    fail_with_note(arena, name->span, format(arena, "%s '%s' is defined twice", what, name->text), (*earlier)->span,
                   "it was first defined here");
  map_put_name(arena, names, name->text, declaration);
}

// file = { "type" NAME "=" dtype | function | kernel }
const File *parse(Arena *arena, const Source *source) {
  const Tokens tokens = lex(arena, source);
  mark_reductions(arena, tokens);
  Parser parser = {.arena = arena, .next = tokens.items};
  File *file = NEW(arena, File);
  while (parser.next->kind != TOKEN_END) {
    if (accept(&parser, "type")) {
      TypeSyntax *type = NEW(arena, TypeSyntax);
      *type = parse_type(&parser, "after the type's name");
      PUSH(arena, file->types, type);
      declare(arena, &file->types_by_name, "type", &type->name);
    } else if (accept(&parser, "fn")) {
      PUSH(arena, file->functions, parse_function(&parser));
      declare(arena, &file->functions_by_name, "function", &LAST(file->functions)->name);
    } else if (accept(&parser, "kernel")) {
      PUSH(arena, file->kernels, parse_kernel(&parser));
      declare(arena, &file->kernels_by_name, "kernel", &LAST(file->kernels)->name);
    } else {
      fail_expecting_word(&parser, "'kernel', 'fn' or 'type'", (const char *[]){"kernel", "fn", "type"}, 3);
    }
  }
  return file;
}
