// Messages, exits, lasting memory and interrupts for the command line.
#include "runtime/cli/support.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool shows_progress;

void cli_show_progress(const char *pattern, ...) {
  const char *terminal = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (terminal && !strcmp(terminal, "dumb"))) return;
  char line[72]; // one that wrapped could not be erased
  va_list values;
  va_start(values, pattern);
  vsnprintf(line, sizeof line, pattern, values);
  va_end(values);
  fflush(stdout);
  fprintf(stderr, "\r\033[K%s", line);
  shows_progress = true;
}

void cli_clear_progress(void) {
  if (shows_progress) fputs("\r\033[K", stderr);
  shows_progress = false;
}

static void print_error(const char *pattern, va_list values) {
  cli_clear_progress();
  fflush(stdout); // so that the error comes last when both streams go to one place
  fputs("ckgen: error: ", stderr);
  vfprintf(stderr, pattern, values);
  fputc('\n', stderr);
}

void cli_fail(const char *pattern, ...) {
  va_list values;
  va_start(values, pattern);
  print_error(pattern, values);
  va_end(values);
  exit(STATUS_FAULT);
}

void cli_fail_usage(const char *pattern, ...) {
  va_list values;
  va_start(values, pattern);
  print_error(pattern, values);
  va_end(values);
  fputs("Try 'ckgen --help'.\n", stderr);
  exit(STATUS_USAGE);
}

void cli_fail_with(const CkgenError *error) {
  if (error->fault == CKGEN_FAULT_OPTION) cli_fail_usage("%s", error->message);
  if (error->fault == CKGEN_FAULT_OTHER) cli_fail("%s", error->message);
  cli_clear_progress();
  fflush(stdout);
  fprintf(stderr, "%s\n", error->message);
  exit(STATUS_FAULT);
}

typedef struct Block {
  struct Block *previous;
  max_align_t bytes[];
} Block;

void *cli_allocate(size_t count, size_t size) {
  // Volatile, or the compiler would drop a list that only a leak checker reads.
  static Block *volatile newest;
  Block *block = count <= (SIZE_MAX - sizeof *block) / size ? calloc(1, sizeof *block + count * size) : NULL;
  if (!block) cli_fail("out of memory");
  block->previous = newest;
  newest = block;
  return block->bytes;
}

char *cli_format(const char *pattern, ...) {
  va_list values;
  va_start(values, pattern);
  const size_t bytes = (size_t)vsnprintf(NULL, 0, pattern, values) + 1;
  va_end(values);
  char *text = cli_allocate(bytes, 1);
  va_start(values, pattern);
  vsnprintf(text, bytes, pattern, values);
  va_end(values);
  return text;
}

const char *cli_suggestion(const char *name, const char *const *candidates, int count) {
  const char *nearest = ckgen_nearest_name(name, candidates, count);
  return nearest ? cli_format("; did you mean '%s'?", nearest) : "";
}

const char *cli_join(const char *const *words, int count) {
  size_t bytes = 1;
  for (int w = 0; w < count; w++) bytes += strlen(words[w]) + 2;
  char *text = cli_allocate(bytes, 1), *end = text;
  for (int w = 0; w < count; w++) end = stpcpy(stpcpy(end, w ? ", " : ""), words[w]);
  return text;
}

const char *cli_format_list(const int64_t *values, int count) {
  const char **words = cli_allocate((size_t)count, sizeof *words);
  for (int v = 0; v < count; v++) words[v] = cli_format("%" PRId64, values[v]);
  return cli_format("[%s]", cli_join(words, count));
}

static void mask_interrupts(int how) {
  sigset_t interrupts;
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGHUP);
  sigaddset(&interrupts, SIGINT);
  sigaddset(&interrupts, SIGTERM);
  sigprocmask(how, &interrupts, NULL);
}

void cli_hold_interrupts(void) { mask_interrupts(SIG_BLOCK); }
void cli_release_interrupts(void) { mask_interrupts(SIG_UNBLOCK); }
