// Parses the body of a kernel. Each function sits under the rule that it reads.
#include "gen/front/parser.h"

#include <string.h>

// NAME [ "<" expr ] | expr
static Subscript parse_subscript(Parser *parser, bool binder_only) {
  const Token *first = parser->next;
  Subscript subscript = {0};
  const bool named =
      first->kind == TOKEN_NAME && (token_is(first + 1, "<") || token_is(first + 1, ",") || token_is(first + 1, "]"));
  if (first->kind == TOKEN_NAME && token_is(first + 1, "in"))
    fail_at(parser->arena, first[1].span,
            "an index on the left starts at 0; assign all of the tensor, and then store to a part, as in v[i + 1]");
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

static void parse_subscripts(Parser *parser, Left *left, bool defines) {
  const Token *opening = parser->next;
  if (!accept(parser, "[")) return;
  do PUSH(parser->arena, left->subscripts, parse_subscript(parser, defines));
  while (accept(parser, ","));
  expect_closing(parser, "]", opening);
}

// left = NAME [ "[" subscripts "]" ] [ "." NAME [ "[" subscripts "]" ] ]
static Left parse_left(Parser *parser, bool defines) {
  Left left = {.name = expect_name(parser, defines ? "a name to define" : "a statement or '}'")};
  parse_subscripts(parser, &left, defines);
  left.outer_count = left.subscripts.count;
  if (defines || !accept_tight(parser, ".")) return left;
  left.field = expect_name(parser, "the name of a field");
  parse_subscripts(parser, &left, false);
  return left;
}

static bool is_extreme_store(const Token *token) {
  return (token_is(token, "max") || token_is(token, "min")) && token_is(token + 1, "=");
}

static _Noreturn void fail_unknown_statement(Parser *parser) {
  static const char *keywords[] = {"let", "carry", "scan", "require", "specialize", "numerics"};
  if (token_is(parser->next, "for"))
    fail_at(parser->arena, parser->next->span,
            "there is no 'for'; a statement runs for every value of the indices on its left");
  fail_expecting_word(parser, "a statement", keywords, COUNT_OF(keywords));
}

// left { "," left } ( "=" | "+=" | "max=" | "min=" ) expr | NAME "(" arguments ")"
static void parse_assignment(Parser *parser, Statement *statement) {
  const bool defines = statement->kind != STATEMENT_STORE;
  const Token *first = parser->next;
  if (!defines && first->kind == TOKEN_NAME) {
    if (token_is(first, "for") && token_is(first + 1, "(")) fail_unknown_statement(parser);
    if (first[1].kind == TOKEN_NAME && !is_extreme_store(first + 1)) fail_unknown_statement(parser);
    if (token_is(first + 1, "(")) {
      statement->code = parse_code(parser);
      if (token_is(parser->next, "=") || token_is(parser->next, "+="))
        fail_at(parser->arena, first[1].span, "subscripts go in square brackets");
      return;
    }
  }
  do PUSH(parser->arena, statement->lefts, parse_left(parser, defines));
  while (accept(parser, ","));
  if (!defines && token_is(parser->next, "-") && token_is(parser->next + 1, "="))
    fail_at(parser->arena, parser->next->span, "there is no '-='; write += -(...)");
  if (!defines && accept(parser, "+=")) {
    statement->combines = REDUCE_SUM;
  } else {
    if (!defines && is_extreme_store(parser->next)) {
      parser->next->tight_after = true;
      statement->combines = token_is(parser->next++, "max") ? REDUCE_MAX : REDUCE_MIN;
    }
    expect(parser, "=", format(parser->arena, "to give '%s' a value", LAST(statement->lefts).name->text));
  }
  statement->code = parse_code(parser);
}

// "specialize" NAME "=" value { "," value } | "specialize" "(" names ")" "=" "(" values ")" { "," "(" values ")" }
static void parse_specialize(Parser *parser, Statement *statement) {
  const Token *opening = parser->next;
  const bool is_tuple = accept(parser, "(");
  if (is_tuple) {
    statement->sizes = parse_names(parser, "the name of a size");
    expect_closing(parser, ")", opening);
  } else {
    PUSH(parser->arena, statement->sizes, expect_name(parser, "the name of a size"));
  }
  expect(parser, "=", "after the size");
  do {
    opening = parser->next;
    if (is_tuple) expect(parser, "(", "before a value for each size");
    FOR_EACH (const Token *, size, statement->sizes) {
      if (size_at) expect(parser, ",", format(parser->arena, "and a value for '%s'", size->text));
      if (parser->next->kind != TOKEN_INTEGER && parser->next->kind != TOKEN_NAME)
        fail_expecting(parser, "an integer, 0 or more");
      PUSH(parser->arena, statement->values, parser->next++);
    }
    if (is_tuple) expect_closing(parser, ")", opening);
  } while (accept(parser, ","));
}

static bool same_line(const Token *a, const Token *b) {
  const char *gap = a->span.source->text + a->span.offset;
  const size_t length = b->span.offset - a->span.offset;
  return !memchr(gap, '\n', length) && !memchr(gap, '\r', length);
}

// Whether a statement that stores or calls starts at `name`.
static bool starts_assignment(const Token *name) {
  const Token *token = name + 1;
  for (int depth = 0; token->kind != TOKEN_END && (depth || token_is(token, "[")); token++)
    depth += token_is(token, "[") - token_is(token, "]");
  if (token_is(token, "-") && token_is(token + 1, "=")) return true;
  return token_is(token, "=") || token_is(token, "+=") || token_is(token, ".") || token_is(token, ",") ||
         is_extreme_store(token) || (token == name + 1 && token_is(token, "(") && token_is(name - 1, ")"));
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
    statement.kind = accept(parser, "f64") ? STATEMENT_F64 : STATEMENT_STRICT;
    if (statement.kind == STATEMENT_STRICT && !accept(parser, "strict"))
      fail_expecting_word(parser, "'strict' or 'f64' after 'numerics'", (const char *[]){"strict"}, 1);
  } else if (accept(parser, "scan")) {
    statement.kind = STATEMENT_SCAN;
    statement.name = expect_name(parser, "the name of the scan's index");
    expect(parser, "<", "and an extent after the scan's index");
    statement.code = parse_code(parser);
    statement.reverse = accept(parser, "reverse");
  } else {
    statement.kind = accept(parser, "let")     ? STATEMENT_LET
                     : accept(parser, "carry") ? STATEMENT_CARRY
                                               : STATEMENT_STORE;
    parse_assignment(parser, &statement);
  }
  refuse_leftovers(parser, first);
  statement.text = text_since(parser, first);
  return statement;
}

// "{" { stmt } "}"
void parse_body(Parser *parser, KernelSyntax *kernel, const Token *scan) {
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
