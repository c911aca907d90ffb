// Indents and wraps the lines of generated code.
#include "gen/write_c/write_c.h"

#include <string.h>

enum { COLUMNS = 120, DEEPEST_INDENT = 24, LEAST_PROGRESS = 24, CONTINUATION = 4 };

// The space to break at: the last of those in the fewest brackets, and after a comma if there is such a one.
static size_t find_break(const char *text, size_t room, int *depth, bool prose) {
  size_t best = 0;
  int best_rank = INT32_MAX, best_depth = *depth;
  size_t at = 0;
  for (; text[at] && (at <= room || !best); at++) {
    *depth += (text[at] == '(' || text[at] == '[' || text[at] == '{') -
              (text[at] == ')' || text[at] == ']' || text[at] == '}');
    if (text[at] != ' ' || !at) continue;
    const bool listed = text[at - 1] == ',' || text[at - 1] == ';', joined = strchr("&|?:+-", text[at + 1]);
    const int rank = prose                 ? 0
                     : at < LEAST_PROGRESS ? INT32_MAX
                     : listed              ? 3 * *depth
                     : joined              ? 3 * *depth + 1
                     : text[at - 1] == '=' ? 3 * *depth + 8
                                           : 1000;
    if (rank > best_rank) continue;
    best = at;
    best_rank = rank;
    best_depth = *depth;
  }
  *depth = best_depth;
  return best ? best : at;
}

size_t room_in_line(const Lines *lines) { return (size_t)(COLUMNS - 2 * lesser(lines->depth, DEEPEST_INDENT)); }

void write_line(Lines *lines, const char *pattern, ...) {
  Text line = {.arena = lines->text.arena};
  va_list arguments;
  va_start(arguments, pattern);
  text_print_list(&line, pattern, arguments);
  va_end(arguments);

  const bool comment = starts_with(line.bytes, "//");
  const char *rest = line.bytes, *end = line.bytes + line.length;
  int depth = 0;
  do {
    const size_t start = lines->text.length;
    if (*rest != '#' && *rest) text_print(&lines->text, "%*s", (int)(COLUMNS - room_in_line(lines)), "");
    if (rest != line.bytes) text_print(&lines->text, "%-*s", CONTINUATION + comment, comment ? "//" : "");
    const size_t room = COLUMNS - (lines->text.length - start);
    const size_t length = (size_t)(end - rest) <= room ? (size_t)(end - rest) : find_break(rest, room, &depth, comment);
    text_append(&lines->text, rest, length - (length && rest[length - 1] == ' '));
    text_add(&lines->text, "\n");
    for (rest += length; *rest == ' ';) rest++;
  } while (rest < end);
}
