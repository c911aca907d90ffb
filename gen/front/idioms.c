// Advice for names that people bring from other languages, where the nearest name in this one would mislead.
#include "gen/front/checker.h"

static const char COMPLEX[] = "give complex numbers a last dimension of 2, as in f64[N, 2]";

void fail_with_idiom(Arena *arena, const Token *name, const char *fault) {
  static const struct {
    const char *fault, *name, *advice;
  } idioms[] = {
      {"unknown type", "float", "did you mean 'f32'?"},
      {"unknown type", "double", "did you mean 'f64'?"},
      {"unknown type", "half", "did you mean 'f16'?"},
      {"unknown type", "int", "did you mean 'i32'?"},
      {"unknown type", "c64", COMPLEX},
      {"unknown type", "c128", COMPLEX},
      {"unknown type", "complex", COMPLEX},
      {"unknown function", "float", "an integer becomes real where it meets a real, or in f32(...)"},
      {"unknown function", "clamp", "write min(max(x, low), high)"},
      {"unknown function", "where", "write condition ? a : b"},
      {"unknown function", "isnan", "write x != x"},
      {"unknown function", "sign", "write (x > 0) - (x < 0)"},
      {"unknown name", "INFINITY", "did you mean 'inf'?"},
      {"unknown name", "nan", "write inf - inf"},
      {"unknown name", "true", "write 1"},
      {"unknown name", "false", "write 0"},
  };
  for (int at = 0; at < COUNT_OF(idioms); at++)
    if (same_name(fault, idioms[at].fault) && same_name(name->text, idioms[at].name))
      fail_at(arena, name->span, "%s '%s'; %s", fault, name->text, idioms[at].advice);
}
