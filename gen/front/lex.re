// Splits a spec into tokens. lex.c is made from lex.re by `make lexer`.
#include "gen/front/lex.h"

#include <string.h>

static _Noreturn void refuse_character(Arena *arena, Span span) {
  const char *text = span.source->text + span.offset;
  const unsigned char byte = (unsigned char)*text;
  if (span.length > 1)
    fail_at(arena, span, "unexpected character '%.*s'; only comments may hold other than ASCII", (int)span.length, text);
  if (byte == '"') fail_at(arena, span, "this quoted name does not end on its line");
  if (byte > ' ' && byte < 0x7F) fail_at(arena, span, "unexpected character '%c'", byte);
  fail_at(arena, span, "unexpected byte 0x%02X; a spec is UTF-8 text", byte);
}

// Reads one token at `*cursor`, and moves past it.
static TokenKind scan_token(Arena *arena, const Source *source, const unsigned char **cursor, Span *span) {
  const unsigned char *const text = (const unsigned char *)source->text, *const YYLIMIT = text + source->length;
  const unsigned char *YYCURSOR = *cursor, *YYMARKER = YYCURSOR, *start;
  TokenKind kind = TOKEN_END;
  bool stray = false, malformed = false;
  for (;;) {
    start = YYCURSOR;
    /*!re2c
      re2c:define:YYCTYPE = "unsigned char";
      re2c:yyfill:enable = 0;
      re2c:eof = 0;
      re2c:indent:string = "  ";

      digit = [0-9];
      hex = [0-9a-fA-F];
      exponent = [eE] [+-]? digit+;
      integer = [1-9] digit* | "0" [0-7]* | "0" [xX] hex+;
      real = (digit+ "." digit* | "." digit+) exponent? | digit+ exponent
           | "0" [xX] (hex+ "."? hex* | "." hex+) [pP] [+-]? digit+;
      keyword = "kernel" | "fn" | "type" | "in" | "out" | "inout" | "let" | "carry" | "scan" | "require"
              | "specialize" | "numerics";
      symbol = [(){},:;=?<>!+*/%&|^~.[\]-] | "+=" | "??" | "||" | "&&" | "==" | "!=" | "<=" | ">=" | "<<" | ">>" | "//"
             | "..";
      no_break_space = "\xC2\xA0";
      multibyte = [\xC2-\xDF] [\x80-\xBF] | [\xE0-\xEF] [\x80-\xBF]{2} | [\xF0-\xF4] [\x80-\xBF]{3};

      [ \t\r\n\f\v]+ | no_break_space | "#" [^\r\n]* { continue; }
      keyword                          { kind = TOKEN_KEYWORD; break; }
      [a-zA-Z_] [a-zA-Z_0-9]*          { kind = TOKEN_NAME; break; }
      symbol                           { kind = TOKEN_SYMBOL; break; }
      integer                          { kind = TOKEN_INTEGER; break; }
      real                             { kind = TOKEN_REAL; break; }
      ["] [^"\r\n\x00]* ["]            { kind = TOKEN_STRING; break; }
      integer ".." [a-zA-Z_0-9.]*      { kind = TOKEN_INTEGER; YYCURSOR = start + strcspn((const char *)start, "."); break; }
      (integer | real) [a-zA-Z_0-9.]+  { malformed = true; break; }
      multibyte                        { stray = true; break; }
      *                                { stray = true; break; }
      $                                { break; }
    */
  }
  *cursor = YYCURSOR;
  *span = (Span){source, (uint32_t)(start - text), (uint32_t)(YYCURSOR - start)};
  if (stray) refuse_character(arena, *span);
  if (malformed)
    fail_at(arena, *span, "malformed number '%.*s'; numbers are written as in C, without suffixes", (int)span->length,
            (const char *)start);
  return kind;
}

Tokens lex(Arena *arena, const Source *source) {
  Tokens tokens = {0};
  const unsigned char *cursor = (const unsigned char *)source->text;
  for (;;) {
    Token token = {0};
    token.kind = scan_token(arena, source, &cursor, &token.span);
    token.text = copy_bytes(arena, source->text + token.span.offset, token.span.length);
    // An error at the end of the file points just after the last thing that was written.
    if (token.kind == TOKEN_END && tokens.count) token.span.offset = LAST(tokens).span.offset + LAST(tokens).span.length;
    PUSH(arena, tokens, token);
    if (token.kind == TOKEN_END) return tokens;
  }
}
