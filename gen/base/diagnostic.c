// Errors that point into a spec, and suggestions for misspelt names.
#include "gen/base/base.h"

#include <string.h>

enum {
  CONTEXT_BYTES = 100, // of a long line, on each side of the caret
  MESSAGE_BYTES = 400,
  LONGEST_COMPARED_NAME = 64,
};

static bool ends_line(char byte) { return byte == '\n' || byte == '\r'; }
static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

static void quote_line(Text *out, Span span, size_t line_start) {
  const char *text = span.source->text;
  size_t first = line_start, end = span.offset;
  if (span.offset - first > CONTEXT_BYTES) first = span.offset - CONTEXT_BYTES;
  while (first < span.offset && continues_character(text[first])) first++;
  while (end < span.source->length && !ends_line(text[end]) && end < span.offset + CONTEXT_BYTES) end++;
  while (end < span.source->length && end < span.offset + CONTEXT_BYTES + 3 && continues_character(text[end])) end++;

  const char *cut = first > line_start ? "..." : "";
  text_add(out, cut);
  for (size_t at = first; at < end; at++) {
    const bool control = ((unsigned char)text[at] < ' ' && text[at] != '\t') || text[at] == 0x7F;
    text_append(out, control ? "?" : text + at, 1);
  }
  text_print(out, "%s\n%*s", end < span.source->length && !ends_line(text[end]) ? "..." : "", (int)strlen(cut), "");
  // Tabs are repeated, so that the caret lines up at any tab width.
  for (size_t at = first; at < span.offset; at++)
    if (!continues_character(text[at])) text_add(out, text[at] == '\t' ? "\t" : " ");
  text_add(out, "^");
  for (size_t at = span.offset + 1; at < end && at < span.offset + span.length; at++)
    if (!continues_character(text[at])) text_add(out, "~");
}

static void describe(Text *out, Span span, const char *severity, const char *message, bool quotes) {
  const char *text = span.source->text;
  size_t line = 1, column = 1, line_start = 0;
  for (size_t at = 0; at < span.offset; at++) {
    column += !continues_character(text[at]);
    if (!ends_line(text[at])) continue;
    line += text[at] == '\n' || text[at + 1] != '\n';
    line_start = at + 1;
    column = 1;
  }
  text_print(out, "%s:%zu:%zu: %s: %.*s%s%s", span.source->path, line, column, severity, MESSAGE_BYTES, message,
             strlen(message) > MESSAGE_BYTES ? "..." : "", quotes ? "\n" : "");
  if (quotes) quote_line(out, span, line_start);
}

void enter_call(Arena *arena, Span span, const char *callee) {
  Trail *trail = NEW(arena, Trail);
  *trail = (Trail){span, callee, *trail_of(arena)};
  *trail_of(arena) = trail;
}

void leave_call(Arena *arena) { *trail_of(arena) = (*trail_of(arena))->outer; }

// A message has limited room, so a long way loses its quotations, and then its middle.
static void describe_way(Text *out, Span span) {
  enum { MOST_QUOTED = 4, KEPT_AT_EACH_END = 5 };
  typedef struct {
    Span span;
    const char *name, *verb;
  } Step;
  Arena *arena = out->arena;
  VECTOR(Step) steps = {0};
  for (const Trail *call = *trail_of(arena); call; call = call->outer)
    PUSH(arena, steps, (Step){call->span, call->callee, "called"});
  for (; span.source->import.source; span = span.source->import)
    PUSH(arena, steps, (Step){span.source->import, span.source->path, "imported"});
  FOR_EACH (Step, step, steps) {
    if (step_at == KEPT_AT_EACH_END && steps.count > 2 * KEPT_AT_EACH_END)
      text_print(out, "\n(%d more)", steps.count - 2 * KEPT_AT_EACH_END);
    if (step_at >= KEPT_AT_EACH_END && step_at < steps.count - KEPT_AT_EACH_END) continue;
    text_add(out, "\n");
    describe(out, step.span, "note", format(arena, "'%s' is %s here", step.name, step.verb),
             steps.count <= MOST_QUOTED);
  }
}

void fail_with_note(Arena *arena, Span span, const char *message, Span note_span, const char *note) {
  Text out = {.arena = arena};
  describe(&out, span, "error", message, true);
  if (note) {
    text_add(&out, "\n");
    describe(&out, note_span, "note", note, true);
  }
  describe_way(&out, span);
  fail(arena, CKGEN_FAULT_SPEC, "%s", out.bytes);
}

void fail_at(Arena *arena, Span span, const char *pattern, ...) {
  Text message = {.arena = arena};
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(&message, pattern, arguments);
  va_end(arguments);
  fail_with_note(arena, span, message.bytes, span, NULL);
}

// In half edits: a change of case costs 1; another change, an insertion, a deletion or a swap costs 2.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
  int table[LONGEST_COMPARED_NAME + 1][LONGEST_COMPARED_NAME + 1];
  for (int i = 0; i <= a_length; i++)
    for (int j = 0; j <= b_length; j++) {
      int64_t best = 2 * (int64_t)(i + j);
      if (i && j) {
        const int change = a[i - 1] == b[j - 1] ? 0 : (a[i - 1] | 0x20) == (b[j - 1] | 0x20) ? 1 : 2;
        best = lesser(table[i - 1][j - 1] + change, lesser(table[i - 1][j], table[i][j - 1]) + 2);
      }
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) best = lesser(best, table[i - 2][j - 2] + 2);
      table[i][j] = (int)best;
    }
  return table[a_length][b_length];
}

const char *ckgen_nearest_name(const char *name, const char *const *candidates, int count) {
  const size_t length = strlen(name);
  const char *nearest = NULL;
  // Any two names of one letter are one edit apart, so only their case may differ.
  int64_t bound = length == 1 ? 2 : 2 * divide_up((int64_t)length, 3) + 1;
  for (int at = 0; at < count && length <= LONGEST_COMPARED_NAME; at++) {
    const size_t other = strlen(candidates[at]);
    if (other > LONGEST_COMPARED_NAME) continue;
    const int distance = edit_distance(name, (int)length, candidates[at], (int)other);
    if (distance == 0 || distance >= bound) continue;
    bound = distance;
    nearest = candidates[at];
  }
  return nearest;
}

const char *suggestion(Arena *arena, const char *name, Strings candidates) {
  const char *nearest = ckgen_nearest_name(name, candidates.items, candidates.count);
  return nearest ? format(arena, "; did you mean '%s'?", nearest) : "";
}
