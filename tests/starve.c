// Preloaded, it fails the allocation whose number is $STARVE_AT, the C library's own included. With 0 it prints how
// many there were. Child processes are left alone, and so with $STARVE_OWN is all but ckgen's own code.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static long doomed = -1;
static atomic_long made;
static bool spares_others;

__attribute__((constructor)) static void begin(void) {
  const char *number = getenv("STARVE_AT");
  doomed = number ? strtol(number, NULL, 10) : -1;
  spares_others = getenv("STARVE_OWN");
  unsetenv("LD_PRELOAD");
}

__attribute__((destructor)) static void end(void) {
  if (!doomed) fprintf(stderr, "%ld\n", (long)made);
}

static bool fails(const void *caller) {
  Dl_info place;
  if (spares_others && !(dladdr(caller, &place) && strstr(strrchr(place.dli_fname, '/'), "ckgen"))) return false;
  if (doomed < 0 || ++made != doomed) return false;
  errno = ENOMEM;
  return true;
}

#define CALLER __builtin_return_address(0)

void *malloc(size_t size) { return fails(CALLER) ? NULL : __libc_malloc(size); }
void *calloc(size_t nmemb, size_t size) { return fails(CALLER) ? NULL : __libc_calloc(nmemb, size); }
void *realloc(void *ptr, size_t size) { return fails(CALLER) ? NULL : __libc_realloc(ptr, size); }
void *aligned_alloc(size_t alignment, size_t size) { return fails(CALLER) ? NULL : __libc_memalign(alignment, size); }

int posix_memalign(void **memptr, size_t alignment, size_t size) {
  *memptr = fails(CALLER) ? NULL : __libc_memalign(alignment, size);
  return *memptr ? 0 : ENOMEM;
}
