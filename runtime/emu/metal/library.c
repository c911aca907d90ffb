// Compiles Metal source with clang, once to preprocess it for the lint, and once with the shim, to PTX.
#include "runtime/emu/metal/metal.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SHIM[] = {
#include "runtime/emu/metal/shim.inc.bytes"
    0};

typedef struct {
  Scratch scratch;
  const char *source;
  bool has_fast_math;
  Library *library;
  Blob output;
} Compilation;

static const char *clang_name(void) { return environment_or("CKGEN_CLANG", "clang"); }

static void put(const Compilation *compilation, const char *name, const char *text) {
  CkgenError error;
  if (!write_scratch(&compilation->scratch, name, text, strlen(text), &error)) fail(BAD_VALUE, "%s", error.message);
}

// Apple's GPUs flush subnormal numbers, and so does this. Its output ends in a zero byte.
static const char *run_clang(Compilation *compilation, const char *shim, const char *mode) {
  const Scratch *scratch = &compilation->scratch;
  const Path source = path_in(scratch, "kernel.metal"), output = path_in(scratch, "output");
  const char *const words[] = {clang_name(),
                               "--target=nvptx64--nvidiacl",
                               "-march=sm_70",
                               "-xclcpp",
                               "-cl-std=clc++2021",
                               "-cl-no-stdinc",
                               "-Xclang",
                               "-cl-ext=-all,+cl_khr_fp16,+__opencl_c_generic_address_space",
                               "-Xclang",
                               "-fdenormal-fp-math-f32=preserve-sign",
                               "-cl-fp32-correctly-rounded-divide-sqrt",
                               "-O1",
                               "-mllvm",
                               "-nvptx-no-f16-math",
                               "-ffp-contract=off",
                               "-fno-strict-aliasing",
                               "-Werror",
                               "-Wno-unknown-attributes",
                               "-Wno-tautological-compare",
                               "-fno-caret-diagnostics",
                               "-D__METAL_VERSION__=310",
                               compilation->has_fast_math ? "-D__FAST_MATH__" : "-U__FAST_MATH__",
                               "-I",
                               scratch->folder,
                               mode,
                               source.text,
                               "-o",
                               output.text,
                               NULL};
  put(compilation, "metal_stdlib", shim);
  int status = 0;
  const int fault = run_program(words, scratch, "output", &status);
  if (fault) fail(NOT_FOUND, "cannot run '%s': %s (set CKGEN_CLANG to name another)", *words, reason_for(fault).text);
  free(compilation->output.data);
  compilation->output = (Blob){0};
  const int unread = read_scratch(scratch, status ? "log" : "output", &compilation->output);
  if (unread || status)
    fail(BAD_PTX, "%s failed: %.1500s", *words, unread ? reason_for(unread).text : compilation->output.data);
  return compilation->output.data;
}

static uint64_t shared_bytes(Variables variables) {
  uint64_t bytes = 0;
  for (int at = 0; at < variables.count; at++)
    bytes += variables.items[at].space == SPACE_SHARED ? variables.items[at].bytes : 0;
  return bytes;
}

static void compile(void *data) {
  Compilation *compilation = data;
  Module *module = compilation->library->module = zeroed(1, sizeof *module);
  put(compilation, "kernel.metal", compilation->source);
  lint(run_clang(compilation, "", "-E"), compilation->library);
  parse_module(run_clang(compilation, SHIM, "-S"), module);
  for (int at = 0; at < module->functions.count; at++)
    if (shared_bytes(module->functions.items[at].variables) > THREADGROUP_BYTES)
      fail(BAD_PTX, "%s has more than %d bytes of threadgroup memory", module->functions.items[at].name,
           THREADGROUP_BYTES);
}

void compile_library(const char *source, bool has_fast_math, Library *library) {
  Compilation compilation = {.source = source, .has_fast_math = has_fast_math, .library = library};
  CkgenError error;
  if (!make_scratch(&compilation.scratch, &error)) fail(BAD_VALUE, "%s", error.message);
  const bool compiled = attempt(compile, &compilation);
  remove_scratch(&compilation.scratch);
  free(compilation.output.data);
  if (!compiled) fail_again();
}

void release_library(Library *library) {
  for (int at = 0; at < library->shaders.count; at++) free(library->shaders.items[at].bindings.items);
  free(library->shaders.items);
  free_module(library->module);
}

static void compile_nothing(void *library) { compile_library("", false, library); }

EXPORTED const char *ckemu_metal_fault(void) {
  Library library = {0};
  begin_call();
  attempt(compile_nothing, &library);
  release_library(&library);
  end_call();
  return ckemu_fault();
}
