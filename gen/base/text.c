// Growing text, and strings that live in an arena.
#include "gen/base/base.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reserve(Text *text, size_t more) {
  if (text->length + more < text->capacity) return;
  text->capacity = text->capacity + text->length + more + 1;
  char *bytes = allocate(text->arena, text->capacity, 1);
  if (text->length) memcpy(bytes, text->bytes, text->length);
  text->bytes = bytes;
}

void text_append(Text *text, const char *bytes, size_t length) {
  reserve(text, length);
  if (length) memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = 0;
}

void text_add(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_print_list(Text *text, const char *pattern, va_list arguments) {
  va_list measured;
  va_copy(measured, arguments);
  const int length = vsnprintf(NULL, 0, pattern, measured);
  va_end(measured);
  EXPECT(text->arena, length >= 0);
  reserve(text, (size_t)length);
  vsnprintf(text->bytes + text->length, (size_t)length + 1, pattern, arguments);
  text->length += (size_t)length;
}

void text_print(Text *text, const char *pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(text, pattern, arguments);
  va_end(arguments);
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }

const char *format(Arena *arena, const char *pattern, ...) {
  Text text = {.arena = arena};
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(&text, pattern, arguments);
  va_end(arguments);
  return text_string(&text);
}

const char *copy_bytes(Arena *arena, const char *bytes, size_t length) {
  Text text = {.arena = arena};
  text_append(&text, bytes, length);
  return text.bytes;
}

const char *join(Arena *arena, Strings parts, const char *separator) {
  Text text = {.arena = arena};
  FOR_EACH (const char *, part, parts) {
    if (part_at) text_add(&text, separator);
    text_add(&text, part);
  }
  return text_string(&text);
}

bool same_name(const char *a, const char *b) { return strcmp(a, b) == 0; }

bool has_string(Strings strings, const char *string) {
  FOR_EACH (const char *, held, strings)
    if (same_name(held, string)) return true;
  return false;
}

bool starts_with(const char *string, const char *prefix) { return strncmp(string, prefix, strlen(prefix)) == 0; }

bool ends_with(const char *string, const char *suffix) {
  const size_t length = strlen(string), tail = strlen(suffix);
  return length >= tail && same_name(string + length - tail, suffix);
}

const char *format_real(Arena *arena, double value, bool single) {
  char printed[48];
  for (int precision = 0; precision <= 16; precision++) {
    snprintf(printed, sizeof printed, "%.*e", precision, fabs(value));
    if ((single ? strtof(printed, NULL) : strtod(printed, NULL)) == fabs(value)) break;
  }

  // Only the digits and the exponent are taken over, because the locale chooses the decimal point.
  char digits[24] = {0};
  int count = 0;
  const char *at = printed;
  for (; *at != 'e'; at++)
    if (*at >= '0' && *at <= '9') digits[count++] = *at;
  const int exponent = (int)strtol(at + 1, NULL, 10);

  const char *sign = signbit(value) ? "-" : "", *zeros = "00000000";
  if (exponent < -4 || exponent > 8)
    return format(arena, "%s%c%s%se%d", sign, digits[0], count > 1 ? "." : "", digits + 1, exponent);
  if (exponent < 0) return format(arena, "%s0.%.*s%s", sign, -exponent - 1, zeros, digits);
  if (count <= exponent + 1) return format(arena, "%s%s%.*s.0", sign, digits, exponent + 1 - count, zeros);
  return format(arena, "%s%.*s.%s", sign, exponent + 1, digits, digits + exponent + 1);
}

char *text_for_caller(const Text *text) {
  char *copy = strdup(text_string(text));
  if (!copy) fail(text->arena, CKGEN_FAULT_OTHER, "out of memory");
  return copy;
}
