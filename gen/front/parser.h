// What the parts of the parser share: parse.c reads declarations, parse_statement.c bodies, parse_expr.c expressions.
#ifndef CKGEN_PARSER_H
#define CKGEN_PARSER_H

#include "gen/front/syntax.h"

typedef struct {
  Arena *arena;
  File *file;
  Token *next;
  int depth;
} Parser;

static inline bool token_is(const Token *token, const char *text) { return same_name(token->text, text); }

// parser.c
bool accept(Parser *parser, const char *text);
bool accept_tight(Parser *parser, const char *text); // one that is printed with no space around it
_Noreturn void fail_expecting(Parser *parser, const char *what);
_Noreturn void fail_expecting_word(Parser *parser, const char *what, const char **words, int count);
void expect(Parser *parser, const char *text, const char *where);
void expect_closing(Parser *parser, const char *text, const Token *opening);
const Token *expect_name(Parser *parser, const char *what);
Names parse_names(Parser *parser, const char *what);

// From the start of `first` to the end of the last token that was read.
Span span_since(const Parser *parser, const Token *first);
const char *text_since(const Parser *parser, const Token *first);

void parse_body(Parser *parser, KernelSyntax *kernel, const Token *scan); // `scan` starts the one that it is of, if any
void parse_expression(Parser *parser, Code *code);                        // appends
Code parse_code(Parser *parser);

#endif
