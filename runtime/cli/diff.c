// Compares two texts by the patience method, and prints a unified diff.
//
// Lines that occur once on each side, and in the same order, anchor the comparison, and the gaps between anchors are
// compared in the same way. The result is not always the shortest diff, but takes O(n log n) time and O(n) memory.
#include "runtime/cli/diff.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cli/support.h"

enum {
  CONTEXT_LINES = 3,
  MAX_DEPTH = 16, // each level may scan every line, so this bounds the time
};

typedef struct {
  const char *text;
  size_t length; // with the line end, if there is one
  size_t kind;   // equal for equal lines
  bool kept;     // matched with a line of the other side
} Line;

// Lines [begin, end) of one side.
typedef struct {
  size_t begin, end;
} Range;

typedef struct {
  size_t in_old, in_fresh; // occurrences in the ranges being compared
  size_t fresh_line;       // the last of those in the fresh text
} Tally;

typedef struct {
  Line *old, *fresh;
  size_t old_count, fresh_count;
  Tally *tallies;  // by kind; all zero between uses
  size_t *partner; // by old line: the fresh line that it matches, if it is a candidate or an anchor
  size_t *below;   // by old line: the candidate before it in the longest rising run that ends with it
  size_t *tops;    // by length: the candidate that ends the best run of that length
} Comparison;

static Line *split_lines(Bytes bytes, size_t *count) {
  size_t most = 1;
  for (size_t at = 0; at < bytes.length; at++) most += bytes.data[at] == '\n';
  Line *lines = cli_allocate(most, sizeof *lines);
  *count = 0;
  for (size_t at = 0; at < bytes.length;) {
    const char *start = bytes.data + at, *end = memchr(start, '\n', bytes.length - at);
    const size_t length = end ? (size_t)(end - start) + 1 : bytes.length - at;
    lines[(*count)++] = (Line){.text = start, .length = length};
    at += length;
  }
  return lines;
}

static int order_lines(const void *left, const void *right) {
  const Line *a = *(Line *const *)left, *b = *(Line *const *)right;
  if (a->length != b->length) return a->length < b->length ? -1 : 1;
  return memcmp(a->text, b->text, a->length);
}

static void assign_kinds(const Comparison *comparison) {
  const size_t count = comparison->old_count + comparison->fresh_count;
  Line **sorted = cli_allocate(count, sizeof(Line *));
  for (size_t l = 0; l < comparison->old_count; l++) sorted[l] = &comparison->old[l];
  for (size_t l = 0; l < comparison->fresh_count; l++) sorted[comparison->old_count + l] = &comparison->fresh[l];
  qsort(sorted, count, sizeof(Line *), order_lines);
  for (size_t l = 1; l < count; l++)
    sorted[l]->kind = sorted[l - 1]->kind + (order_lines(&sorted[l - 1], &sorted[l]) != 0);
}

// Matching ------------------------------------------------------------------------------------------------------------

static bool keep_if_equal(const Comparison *comparison, size_t old_line, size_t fresh_line) {
  if (comparison->old[old_line].kind != comparison->fresh[fresh_line].kind) return false;
  comparison->old[old_line].kept = comparison->fresh[fresh_line].kept = true;
  return true;
}

// Keeps the longest run of unique lines that is in the same order on both sides. Says whether there was any.
static bool keep_anchors(const Comparison *comparison, Range old, Range fresh) {
  Tally *tallies = comparison->tallies;
  size_t *partner = comparison->partner, *tops = comparison->tops;
  for (size_t l = old.begin; l < old.end; l++) tallies[comparison->old[l].kind].in_old++;
  for (size_t l = fresh.begin; l < fresh.end; l++) {
    tallies[comparison->fresh[l].kind].in_fresh++;
    tallies[comparison->fresh[l].kind].fresh_line = l;
  }
  size_t longest = 0;
  for (size_t l = old.begin; l < old.end; l++) {
    const Tally *tally = &tallies[comparison->old[l].kind];
    if (tally->in_old != 1 || tally->in_fresh != 1) continue;
    partner[l] = tally->fresh_line;
    size_t low = 0, high = longest;
    while (low < high) {
      const size_t middle = low + (high - low) / 2;
      if (partner[tops[middle]] < partner[l])
        low = middle + 1;
      else
        high = middle;
    }
    comparison->below[l] = low ? tops[low - 1] : 0;
    tops[low] = l;
    if (low == longest) longest++;
  }
  for (size_t l = old.begin; l < old.end; l++) tallies[comparison->old[l].kind] = (Tally){0};
  for (size_t l = fresh.begin; l < fresh.end; l++) tallies[comparison->fresh[l].kind] = (Tally){0};
  if (!longest) return false;
  for (size_t l = tops[longest - 1]; longest--; l = comparison->below[l]) keep_if_equal(comparison, l, partner[l]);
  return true;
}

static void match(const Comparison *comparison, Range old, Range fresh, int depth) {
  while (old.begin < old.end && fresh.begin < fresh.end && keep_if_equal(comparison, old.begin, fresh.begin))
    old.begin++, fresh.begin++;
  while (old.begin < old.end && fresh.begin < fresh.end && keep_if_equal(comparison, old.end - 1, fresh.end - 1))
    old.end--, fresh.end--;
  if (depth == MAX_DEPTH || !keep_anchors(comparison, old, fresh)) return;
  for (size_t l = old.begin; l < old.end; l++) {
    if (!comparison->old[l].kept) continue;
    match(comparison, (Range){old.begin, l}, (Range){fresh.begin, comparison->partner[l]}, depth + 1);
    old.begin = l + 1;
    fresh.begin = comparison->partner[l] + 1;
  }
  match(comparison, old, fresh, depth + 1);
}

// Printing ------------------------------------------------------------------------------------------------------------

// patch ends a name at white space, unless the name is written as a C string.
static void print_name(const char *marker, const char *path) {
  bool plain = true;
  for (const char *at = path; *at; at++) plain &= (unsigned char)*at > ' ' && *at != '"' && *at != '\\';
  printf("%s %s", marker, plain ? path : "\"");
  for (const char *at = path; *at && !plain; at++) {
    if ((unsigned char)*at < ' ' || *at == '"' || *at == '\\')
      printf("\\%03o", (unsigned)*at);
    else
      putchar(*at);
  }
  puts(plain ? "" : "\"");
}

static void print_line(char marker, const Line *line) {
  putchar(marker);
  fwrite(line->text, 1, line->length, stdout);
  if (line->text[line->length - 1] != '\n') puts("\n\\ No newline at end of file");
}

static void print_hunk(const Comparison *comparison, Range old, Range fresh) {
  // An empty range is numbered by the line before it.
  printf("@@ -%zu,%zu +%zu,%zu @@\n", old.begin + (old.begin < old.end), old.end - old.begin,
         fresh.begin + (fresh.begin < fresh.end), fresh.end - fresh.begin);
  while (old.begin < old.end || fresh.begin < fresh.end) {
    if (old.begin < old.end && !comparison->old[old.begin].kept) {
      print_line('-', &comparison->old[old.begin++]);
    } else if (fresh.begin < fresh.end && !comparison->fresh[fresh.begin].kept) {
      print_line('+', &comparison->fresh[fresh.begin++]);
    } else {
      print_line(' ', &comparison->old[old.begin++]);
      fresh.begin++;
    }
  }
}

// The number of unchanged lines that start at a line of each side.
static size_t unchanged_run(const Comparison *comparison, size_t old_line, size_t fresh_line) {
  size_t run = 0;
  while (old_line + run < comparison->old_count && fresh_line + run < comparison->fresh_count &&
         comparison->old[old_line + run].kept && comparison->fresh[fresh_line + run].kept)
    run++;
  return run;
}

static size_t context_from(size_t run) { return run < CONTEXT_LINES ? run : CONTEXT_LINES; }

static void print_hunks(const Comparison *comparison) {
  size_t run = unchanged_run(comparison, 0, 0);
  Range old = {run - context_from(run), run}, fresh = old;
  for (bool last = false; !last;) {
    while (old.end < comparison->old_count && !comparison->old[old.end].kept) old.end++;
    while (fresh.end < comparison->fresh_count && !comparison->fresh[fresh.end].kept) fresh.end++;
    run = unchanged_run(comparison, old.end, fresh.end);
    last = old.end + run == comparison->old_count && fresh.end + run == comparison->fresh_count;
    if (last || run > (size_t)2 * CONTEXT_LINES) {
      const size_t context = context_from(run);
      print_hunk(comparison, (Range){old.begin, old.end + context}, (Range){fresh.begin, fresh.end + context});
      old.begin = old.end + run - context;
      fresh.begin = fresh.end + run - context;
    }
    old.end += run;
    fresh.end += run;
  }
}

bool cli_print_diff(const char *path, const Bytes *old, const Bytes *fresh) {
  if (old && old->length == fresh->length && !memcmp(old->data, fresh->data, fresh->length)) return false;
  Comparison comparison = {0};
  comparison.old = split_lines(old ? *old : (Bytes){0}, &comparison.old_count);
  comparison.fresh = split_lines(*fresh, &comparison.fresh_count);
  comparison.tallies = cli_allocate(comparison.old_count + comparison.fresh_count, sizeof(Tally));
  comparison.partner = cli_allocate(comparison.old_count, sizeof(size_t));
  comparison.below = cli_allocate(comparison.old_count, sizeof(size_t));
  comparison.tops = cli_allocate(comparison.old_count, sizeof(size_t));
  assign_kinds(&comparison);
  match(&comparison, (Range){0, comparison.old_count}, (Range){0, comparison.fresh_count}, 0);
  print_name("---", old ? path : "/dev/null");
  print_name("+++", path);
  print_hunks(&comparison);
  return true;
}
