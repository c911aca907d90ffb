// Takes tokens for the parser, and says what was expected where one is missing.
#include "gen/front/parser.h"

enum { LONGEST_QUOTED_STATEMENT = 1000 };

bool accept(Parser *parser, const char *text) {
  if (!token_is(parser->next, text)) return false;
  parser->next++;
  return true;
}

bool accept_tight(Parser *parser, const char *text) {
  if (!token_is(parser->next, text)) return false;
  parser->next->tight_before = parser->next->tight_after = true;
  return accept(parser, text);
}

static const char *found(const Parser *parser) {
  const Token *token = parser->next;
  if (token->kind == TOKEN_END) return "the end of the file";
  if (token_is(token, "//") || (token_is(token, "/") && token_is(token + 1, "*")))
    return format(parser->arena, "'%s'; a comment starts with '#'", token->text);
  return format(parser->arena, token->kind == TOKEN_KEYWORD ? "the reserved word '%s'" : "'%s'", token->text);
}

void fail_expecting(Parser *parser, const char *what) {
  fail_at(parser->arena, parser->next->span, "expected %s, but found %s", what, found(parser));
}

void fail_expecting_word(Parser *parser, const char *what, const char **words, int count) {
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

const char *text_since(const Parser *parser, const Token *first) {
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

// names = NAME { "," NAME }
Names parse_names(Parser *parser, const char *what) {
  Names names = {0};
  do PUSH(parser->arena, names, expect_name(parser, what));
  while (accept(parser, ","));
  return names;
}
