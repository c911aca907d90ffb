// The tokens of a spec.
#ifndef CKGEN_LEX_H
#define CKGEN_LEX_H

#include "gen/base/base.h"

typedef enum { TOKEN_END, TOKEN_NAME, TOKEN_KEYWORD, TOKEN_SYMBOL, TOKEN_INTEGER, TOKEN_REAL, TOKEN_STRING } TokenKind;

typedef struct {
  TokenKind kind;
  const char *text;
  Span span;
  bool tight_before, tight_after; // set by the parser: no space goes there when the statement is printed
  bool holds_binders;             // set by the parser on the `(` of a reduction
} Token;

typedef VECTOR(Token) Tokens;

// The source's text must be followed by a zero byte. The last token is TOKEN_END.
Tokens lex(Arena *arena, const Source *source);

// The values of literals, which are written as in C.
int64_t integer_value(Arena *arena, const Token *token);
double real_value(Arena *arena, const Token *token);

#endif
