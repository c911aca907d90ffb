// Errors, text and memory.
#include "llm.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("llm: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

char *text_of(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text;
  if (vasprintf(&text, format, arguments) < 0) fail("out of memory");
  va_end(arguments);
  return text;
}

// Pages that are never touched cost nothing, so a long context takes memory only as it fills.
void *allocate(int64_t count, int64_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) fail("out of memory");
  void *memory = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("out of memory: cannot allocate %zu MiB", bytes >> 20);
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE); // hardware fetches ahead only within a page
#endif
  return memory;
}
