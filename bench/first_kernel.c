/* Prints the seconds that a new process takes to get from a spec's file to a prepared call.
 * Usage: first_kernel jit|cc CACHE SPEC KERNEL fixed|free [SIZE VALUE]...
 * The sizes come in the kernel's order. If they are fixed, they are also defines. */
#include <ckrt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_SIZES = 16, FIRST_SIZE = 6 };

int main(int count, char **words) {
  if (count < FIRST_SIZE || count > FIRST_SIZE + 2 * MOST_SIZES) return 2;
  const int size_count = (count - FIRST_SIZE) / 2;
  CkgenDefine defines[MOST_SIZES];
  int64_t sizes[MOST_SIZES] = {0};
  for (int at = 0; at < size_count; at++) {
    defines[at] = (CkgenDefine){words[FIRST_SIZE + 2 * at], words[FIRST_SIZE + 2 * at + 1]};
    sizes[at] = strtoll(defines[at].value, NULL, 10);
  }
  const CkrtOptions options = {.defines = defines,
                               .define_count = strcmp(words[5], "fixed") ? 0 : size_count,
                               .engine = strcmp(words[1], "jit") ? CKRT_ENGINE_CC : CKRT_ENGINE_JIT,
                               .cache = words[2]};

  CkrtModule *module;
  const CkrtKernel *kernel;
  CkrtCall *call;
  CkgenError error;
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  if (!ckrt_compile_file(words[3], &options, &module, &error) || !ckrt_kernel(module, words[4], &kernel, &error) ||
      !ckrt_prepare(kernel, sizes, NULL, NULL, &call, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%.9f\n", end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec));
  ckrt_release(call);
  ckrt_unload(module);
  return 0;
}
