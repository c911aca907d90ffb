// Compiling, loading, describing and unloading.
#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/runtime/harness.h"

static const char TWO_KERNELS[] =
    "type item = f32\n"
    "kernel pairs[N, D](in x: item[N, 2 * D] strided, in bias: f32, out y: item[N, D]) {\n"
    "  require D != 7\n"
    "  y[n, d] = x[n, 2 * d] + x[n, 2 * d + 1] + bias\n"
    "}\n"
    "kernel count(inout total: i64) { total = total + 1 }\n";

static void check_two_kernels(CkrtModule *module) {
  const CkrtKernel *pairs, *again, *count;
  REFUSED(ckrt_kernel(module, NULL, &pairs, &error), "must be named");
  REFUSED(ckrt_kernel(module, "pears", &pairs, &error), "no kernel 'pears'");
  CHECK(ckrt_kernel(module, "pairs", &pairs, &error) && ckrt_kernel(module, "count", &count, &error));
  CHECK(ckrt_kernel(module, "pairs", &again, &error) && again == pairs);

  const CkgenKernel *description = ckrt_describe(pairs);
  const CkgenParameter *x = &description->parameters[0], *y = &description->parameters[2];
  CHECK(description->parameter_count == 3 && description->size_count == 2 && !strcmp(description->sizes[1].name, "D"));
  CHECK(!strcmp(x->name, "x") && x->strided && x->rank == 2 && x->bare_sizes[0] == 0 && x->bare_sizes[1] == -1);
  CHECK(y->direction == CKGEN_OUT && y->dtype == CKGEN_F32 && !y->strided);
  CkgenShape shapes[3];
  CHECK(ckrt_shapes(pairs, (int64_t[]){5, 3}, shapes, &error) && shapes[0].dimensions[1] == 6 &&
        shapes[2].elements == 15);

  float in[14] = {1, 2, 3, 4}, bias = 0.5f, out[7] = {0};
  CHECK(ckrt_call(pairs, (int64_t[]){1, 2}, (void *[]){in, &bias, out}, NULL, &error) && out[0] == 3.5f &&
        out[1] == 7.5f);
  REFUSED(ckrt_call(pairs, (int64_t[]){1, 7}, (void *[]){in, &bias, out}, NULL, &error), "require");
  REFUSED(ckrt_call(pairs, (int64_t[]){1, 2}, (void *[]){in, NULL, out}, NULL, &error), "'bias' is a null pointer");
  REFUSED(ckrt_call(pairs, (int64_t[]){1, 2}, (void *[]){in, &bias, in + 1}, NULL, &error), "'y' overlaps 'x'");
  int64_t total = 41;
  CHECK(ckrt_call(count, NULL, (void *[]){&total}, NULL, &error) && total == 42);
  ckrt_unload(module);
}

TEST(a_file_is_compiled) {
  CkrtModule *module;
  REFUSED(ckrt_compile_file("absent.ck", &options, &module, &error), "cannot read 'absent.ck'");
  REFUSED(ckrt_compile_file(".", &options, &module, &error), "cannot read '.'");
  write_text("two.ck", TWO_KERNELS);
  CHECK(ckrt_compile_file("two.ck", &options, &module, &error) && ckgen_kernel_count(ckrt_spec(module)) == 2);
  check_two_kernels(module);
}

TEST(a_library_is_loaded) {
  CkrtModule *module;
  const CkrtKernel *kernel;
  REFUSED(ckrt_load_library("./kernels.so", NULL, &module, &error), "kernels.so");
  build_library(TWO_KERNELS, "my_");
  CHECK(ckrt_load_library("./kernels.so", NULL, &module, &error));
  REFUSED(ckrt_kernel(module, "pairs", &kernel, &error), "with the prefix 'ck_'");
  ckrt_unload(module);
  CHECK(ckrt_load_library("./kernels.so", "my_", &module, &error));
  check_two_kernels(module);
}

TEST(defines_fix_types_and_sizes) {
  CkrtModule *module;
  const CkrtKernel *kernel;
  options.defines = (CkgenDefine[]){{"item", "f64"}, {"D", "1"}, {"E", "1"}};
  options.define_count = 3;
  REFUSED(ckrt_compile_text(TWO_KERNELS, &options, &module, &error), "no type or size 'E'");
  options.define_count = 2;
  CHECK(ckrt_compile_text(TWO_KERNELS, &options, &module, &error) && ckrt_kernel(module, "pairs", &kernel, &error));
  double in[4] = {1, 0x1p-40}, out[2];
  CHECK(ckrt_call(kernel, (int64_t[]){1, 1}, (void *[]){in, &(float){0}, out}, NULL, &error) && out[0] == 1 + 0x1p-40);
  REFUSED(ckrt_call(kernel, (int64_t[]){1, 2}, (void *[]){in, &(float){0}, out}, NULL, &error), "D");
  ckrt_unload(module);
}

TEST(faults_are_values) {
  CkrtModule *module;
  REFUSED(ckrt_compile_text("kernel f(out y: f32) {\n  y = z\n}", &options, &module, &error), "<text>:2:7: error:");
  CHECK(!module && error.fault == CKGEN_FAULT_SPEC);
  REFUSED(ckrt_compile_text(TWO_KERNELS, &(CkrtOptions){.target = "sse"}, &module, &error), "unknown target 'sse'");
  REFUSED(ckrt_compile_text(TWO_KERNELS, &(CkrtOptions){.strategy = "best"}, &module, &error), "no strategy 'best'");
  REFUSED(ckrt_compile_text("", &options, &module, &error), "has no kernel");
  ckrt_unload(NULL);
  ckrt_release(NULL);
}

TEST(a_decimal_comma_changes_nothing) {
  CHECK(setlocale(LC_ALL, "de_DE.UTF-8") && *localeconv()->decimal_point == ',');
  const Compiled compiled = compile("kernel f(in x: f64, out y: f64) { y = x * 1.25 + 2.5e-1 }");
  double y = 0;
  CHECK(ckrt_call(compiled.kernel, NULL, (void *[]){&(double){2}, &y}, NULL, &error) && y == 2.75);
  ckrt_unload(compiled.module);
}

TEST(the_callers_rounding_does_not_reach_constants) {
  fesetround(FE_DOWNWARD);
#ifdef __SSE__
  enum { FLUSHES_SUBNORMALS = 0x8040 };
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | FLUSHES_SUBNORMALS);
#endif
  const Compiled compiled = compile("kernel f(in x: f32, out y, z: f32) { y = x * 0.1 z = max(x - 1, 1e-38) }");
  CkrtCall *call;
  CHECK(ckrt_prepare(compiled.kernel, NULL, NULL, NULL, &call, &error));
  CHECK(fegetround() == FE_DOWNWARD && fesetenv(FE_DFL_ENV) == 0);
  float y = 0, z = 0;
  CHECK(ckrt_run(call, (void *[]){&(float){1}, &y, &z}, &error) && y == 0.1f && z == 1e-38f);
  ckrt_release(call);
  ckrt_unload(compiled.module);
}

TEST(library_functions_are_called_as_written) {
  const Compiled compiled = compile("kernel f(in x: f64, out y: f64) { y = pow(8, x) }");
  volatile double base = 8;
  double y = 0;
  CHECK(ckrt_call(compiled.kernel, NULL, (void *[]){&(double){299.1}, &y}, NULL, &error) && y == pow(base, 299.1));
  ckrt_unload(compiled.module);
}

TEST(a_program_may_ignore_its_children) {
  signal(SIGCHLD, SIG_IGN);
  compile_and_check_scaling(2);
}

// Leaks ---------------------------------------------------------------------------------------------------------------

typedef struct {
  size_t heap, code;
  int free_descriptor;
} Footprint;

// A sanitizer holds on to freed memory, so only its own count tells what is in use.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

static Footprint measure_footprint(void) {
  Footprint footprint = {0};
  char line[4200];
  FILE *file = fopen("/proc/self/maps", "r");
  CHECK(file);
  while (fgets(line, sizeof line, file)) {
    char *rest;
    const size_t start = strtoull(line, &rest, 16), length = strtoull(rest + 1, &rest, 16) - start;
    if (rest[3] == 'x')
      footprint.code += length;
    else
      footprint.heap += length;
  }
  footprint.free_descriptor = fileno(file);
  fclose(file);
  if (__sanitizer_get_current_allocated_bytes) footprint.heap = __sanitizer_get_current_allocated_bytes();
  return footprint;
}

TEST(a_thousand_cycles_hold_memory_flat) {
  enum { WARMING = 50, CYCLES = 1000, SLACK_BYTES = 256 << 10 };
  const bool compiles_each = options.engine == CKRT_ENGINE_JIT;
  if (compiles_each) options.cache = "";
  Footprint before = {0};
  for (int cycle = 0; cycle < WARMING + CYCLES; cycle++) {
    if (cycle == WARMING) before = measure_footprint();
    compile_and_check_scaling(compiles_each ? cycle + 2 : 2);
  }
  const Footprint after = measure_footprint();
  CHECK(after.code == before.code && after.free_descriptor == before.free_descriptor);
  CHECK(after.heap <= before.heap + SLACK_BYTES);
}
