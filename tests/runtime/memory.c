// Fails each of the library's own allocations in turn. Under a leak checker, this also shows that a failure frees all.
#include "tests/runtime/harness.h"

#include <errno.h>
#include <stdlib.h>

static _Thread_local int allocations_left; // the one that takes this to 0 fails

static bool fails(void) {
  if (!allocations_left || --allocations_left) return false;
  errno = ENOMEM;
  return true;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
char *__real_strdup(const char *text);
int __real_posix_memalign(void **block, size_t alignment, size_t size);

void *__wrap_malloc(size_t size) { return fails() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return fails() ? NULL : __real_calloc(count, size); }
void *__wrap_realloc(void *block, size_t size) { return fails() ? NULL : __real_realloc(block, size); }
char *__wrap_strdup(const char *text) { return fails() ? NULL : __real_strdup(text); }

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
  return fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
}

static const char SPEC[] =
    "kernel f[N](in x: f32[N], out y: f32[N]) { let a[i] = 2 * x[i]  y[i] = a[N - 1 - i] + a[i] }";

static void starve(bool (*job)(void)) {
  int refusals = 0;
  CHECK(job());
  for (int number = 1; !allocations_left; number++) {
    allocations_left = number;
    if (job()) continue;
    CHECK(!allocations_left && strstr(error.message, "memory"));
    refusals++;
  }
  allocations_left = 0;
  CHECK(refusals > 10);
}

static bool call_and_unload(CkrtModule *module) {
  float x[] = {1, 2, 4}, y[3] = {0};
  const CkrtKernel *kernel;
  CkrtThreads threads;
  bool done = ckrt_kernel(module, "f", &kernel, &error) && ckrt_start_threads(2, &threads, &error);
  if (done) {
    done = ckrt_call(kernel, (int64_t[]){3}, (void *[]){x, y}, &(CkrtPlace){.threads = &threads}, &error);
    ckrt_stop_threads(&threads);
  }
  CHECK(y[0] == (done ? 10 : 0));
  ckrt_unload(module);
  return done;
}

static bool compile_and_call(void) {
  CkrtModule *module;
  return ckrt_compile_text(SPEC, &options, &module, &error) && call_and_unload(module);
}

static bool load_and_call(void) {
  CkrtModule *module;
  return ckrt_load_library("./kernels.so", NULL, &module, &error) && call_and_unload(module);
}

TEST(memory_fails_while_compiling) {
  if (options.engine == CKRT_ENGINE_JIT) options.cache = ""; // the other engine would take too long
  starve(compile_and_call);
}

TEST(memory_fails_with_a_library) {
  build_library(SPEC, NULL);
  starve(load_and_call);
}
