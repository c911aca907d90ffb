// What the two halves of the parser share: parse.c reads declarations and statements, parse_expr.c expressions.
#ifndef CKGEN_PARSER_H
#define CKGEN_PARSER_H

#include "gen/front/syntax.h"

typedef struct {
  Arena *arena;
  Token *next;
  int depth;
} Parser;

static inline bool token_is(const Token *token, const char *text) { return same_name(token->text, text); }

bool accept(Parser *parser, const char *text);
void expect(Parser *parser, const char *text, const char *where);
void expect_closing(Parser *parser, const char *text, const Token *opening);
const Token *expect_name(Parser *parser, const char *what);

// From the start of `first` to the end of the last token that was read.
Span span_since(const Parser *parser, const Token *first);

Code parse_code(Parser *parser);

#endif
