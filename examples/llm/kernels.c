// Compiles specs, and runs their kernels on the runtime's threads.
#include "llm.h"

#include <string.h>

enum { KEPT_CALLS = 64 };

// All layers make the same calls, so they share what is prepared, and find its workspace in the caches.
typedef struct {
  const CkrtKernel *kernel;
  Sizes sizes;
  CkrtCall *call;
  int64_t last_use;
} Prepared;

static Prepared prepared[KEPT_CALLS];
static int64_t uses;
static CkrtThreads threads;
static CkgenError error;

static void check(bool succeeded) {
  if (!succeeded) fail("%s", error.message);
}

void start_threads(int count) { check(ckrt_start_threads(count, &threads, &error)); }

CkrtModule *compile(const char *spec) {
  CkrtModule *module;
  check(ckrt_compile_text(spec, NULL, &module, &error));
  return module;
}

const CkrtKernel *find_kernel(CkrtModule *module, const char *name) {
  const CkrtKernel *kernel;
  check(ckrt_kernel(module, name, &kernel, &error));
  return kernel;
}

static Prepared *prepare(const CkrtKernel *kernel, Sizes sizes, const int64_t *strides) {
  Prepared *oldest = prepared;
  for (Prepared *each = prepared; each < prepared + KEPT_CALLS; each++) {
    if (each->kernel == kernel && !memcmp(&each->sizes, &sizes, sizeof sizes)) return each;
    if (each->last_use < oldest->last_use) oldest = each;
  }
  ckrt_release(oldest->call);
  *oldest = (Prepared){.kernel = kernel, .sizes = sizes};
  check(ckrt_prepare(kernel, sizes.of, strides, &(CkrtPlace){.threads = &threads}, &oldest->call, &error));
  return oldest;
}

void run(const CkrtKernel *kernel, Sizes sizes, const int64_t *strides, const void *const *arguments) {
  Prepared *call = prepare(kernel, sizes, strides);
  call->last_use = ++uses;
  check(ckrt_run(call->call, (void *const *)arguments, &error));
}
