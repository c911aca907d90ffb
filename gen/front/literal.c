// The values of number tokens, whatever the locale.
#include "gen/front/lex.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_hexadecimal(const char *text) { return starts_with(text, "0x") || starts_with(text, "0X"); }

int64_t integer_value(Arena *arena, const Token *token) {
  errno = 0;
  const unsigned long long value = strtoull(token->text, NULL, 0);
  // A hexadecimal literal may spell any bit pattern, as masks and hash constants do.
  if (errno || (value > INT64_MAX && !is_hexadecimal(token->text)))
    fail_at(arena, token->span, "this integer does not fit 64 bits; add '.0' to make it real");
  return (int64_t)value;
}

// strtod wants the locale's decimal point, so the point is taken out and the exponent makes up for it.
double real_value(Arena *arena, const Token *token) {
  const char *text = token->text;
  const bool hexadecimal = is_hexadecimal(text);
  const int digits = (int)strcspn(text, hexadecimal ? "pP" : "eE"),
            whole = (int)lesser((int)strcspn(text, "."), digits);
  const int fraction = whole < digits ? digits - whole - 1 : 0;
  const int64_t written = text[digits] ? strtoll(text + digits + 1, NULL, 10) : 0;
  const long long exponent = greater(lesser(written, INT32_MAX), INT32_MIN) - (int64_t)fraction * (hexadecimal ? 4 : 1);
  const char *plain = format(arena, "%.*s%.*s%c%lld", whole, text, fraction, text + digits - fraction,
                             hexadecimal ? 'p' : 'e', exponent);
  const double value = strtod(plain, NULL);
  if (isinf(value)) fail_at(arena, token->span, "this number is too large for f64; write 'inf' for infinity");
  return value;
}
