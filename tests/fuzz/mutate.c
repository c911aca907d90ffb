// Mutates a spec by whole tokens and terms, since few changes of single bytes get past the checker.
#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// Words that can stand for one another.
static const char *const FAMILIES[] = {
    " + - * / // % >> << & | ^ ?? ",
    " < <= > >= == != ",
    " = += ",
    " let carry ",
    " strided packed ",
    " sum prod max min argmax ",
    " f16 bf16 f32 f64 bool i8 u8 i16 u16 i32 u32 i64 ",
    " in out inout ",
    " exp log sqrt rsqrt tanh sin erf abs floor round relu sigmoid silu softplus gelu int f16 f64 sleef_exp ",
    " ceil trunc floor popcount detach int tan atan cbrt erfc ",
    " 0 1 2 3 7 16 17 63 64 65 1024 4097 65536 2147483647 2147483648 4294967296 9223372036854775807 0.5 1e39 ",
};

typedef struct {
  const char *start;
  size_t length;
} Piece;

static bool is_word(char letter) { return isalnum((unsigned char)letter) || letter == '_' || letter == '.'; }
static bool is_operator(char letter) { return letter && strchr("+-*/%<>&|^?=!", letter); }
static size_t below(size_t count, unsigned *seed) { return (size_t)rand_r(seed) % count; }

static Piece pick_token(Piece text, unsigned *seed) {
  size_t first = below(text.length, seed);
  while (first + 1 < text.length && !is_word(text.start[first]) && !is_operator(text.start[first])) first++;
  bool (*belongs)(char) = is_word(text.start[first]) ? is_word : is_operator;
  size_t end = first + 1;
  while (first && belongs(text.start[first - 1])) first--;
  while (end < text.length && belongs(text.start[end])) end++;
  return (Piece){text.start + first, end - first};
}

// A word, with the brackets that follow it.
static Piece pick_term(Piece text, unsigned *seed) {
  Piece term = pick_token(text, seed);
  for (int tries = 0; tries < 8 && !is_word(*term.start); tries++) term = pick_token(text, seed);
  for (int depth = 0; term.start + term.length < text.start + text.length; term.length++) {
    const char letter = term.start[term.length];
    if (!depth && letter != '[' && letter != '(') break;
    depth += (letter == '[' || letter == '(') - (letter == ']' || letter == ')');
  }
  return term;
}

static Piece pick_relative(Piece token, unsigned *seed) {
  enum { FAMILY_COUNT = sizeof FAMILIES / sizeof *FAMILIES };
  const char *family = FAMILIES[FAMILY_COUNT - 1];
  for (int at = 0; at < FAMILY_COUNT; at++)
    for (const char *word = FAMILIES[at] + 1; *word; word += strcspn(word, " ") + 1)
      if (strcspn(word, " ") == token.length && !memcmp(word, token.start, token.length)) family = FAMILIES[at];
  return pick_token((Piece){family, strlen(family) - 1}, seed);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  const size_t kind = below(5, &seed);
  if (!size || !kind) return LLVMFuzzerMutate(data, size, room);
  const Piece text = {(const char *)data, size}, old = (kind == 1 ? pick_token : pick_term)(text, &seed);
  const Piece other =
      kind == 1 || kind == 4 ? pick_relative(kind == 1 ? old : (Piece){"0", 1}, &seed) : pick_term(text, &seed);
  const Piece kept = kind < 3 ? (Piece){"", 0} : old, joint = kind < 3 ? kept : pick_relative((Piece){"+", 1}, &seed);
  const size_t before = (size_t)(old.start - text.start);
  const Piece pieces[] = {
      {text.start, before}, kept, joint, other, {old.start + old.length, size - before - old.length}};
  const size_t length = size - old.length + kept.length + joint.length + other.length;
  char *made = length <= room ? malloc(length) : NULL, *end = made;
  if (!made) return size;
  for (size_t at = 0; at < sizeof pieces / sizeof *pieces; end += pieces[at++].length)
    memcpy(end, pieces[at].start, pieces[at].length);
  memcpy(data, made, length);
  free(made);
  return length;
}
