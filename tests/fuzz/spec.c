// A libFuzzer target: takes any text through the front end, and whatever that accepts through one of the emitters.
// A spec that is given as text imports only shipped specs, so no input reads a file.
#include "gen/ckgen.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A refusal is a right answer, unless it is the compiler that finds fault with itself.
static bool judge(bool done, const CkgenError *error) {
  if (done || (*error->message && strncmp(error->message, "internal fault", strlen("internal fault")) != 0))
    return done;
  puts(error->message);
  fflush(stdout);
  abort();
}

static void emit_variant(const CkgenSpec *spec, int number, CkgenTarget target, uint32_t choice) {
  static const int64_t lengths[] = {1, 8, 64, 4096};
  const CkgenKernel *kernel = ckgen_kernel(spec, number);
  int64_t *sizes = calloc((size_t)kernel->size_count + 1, sizeof *sizes);
  if (!sizes) return;
  for (int at = 0; at < kernel->size_count; at++, choice /= 4) sizes[at] = lengths[choice % 4];
  CkgenError error;
  CkgenVariant variant;
  judge(ckgen_generate_variant(spec, number, target, (int)(choice % 3), NULL, CKGEN_LANGUAGE_LLVM, sizes, &variant,
                               &error),
        &error);
  free(variant.text);
  free(variant.conditions.data);
  free(sizes);
}

static void emit(const CkgenSpec *spec, uint32_t choice) {
  const CkgenTarget target = (CkgenTarget)(choice % CKGEN_TARGET_COUNT);
  const uint32_t form = choice / CKGEN_TARGET_COUNT % 8;
  const CkgenOptions options = {.targets = 1U << target,
                                .kernel = ckgen_kernel_count(spec) - 1,
                                .strategy = form == 0 ? "every-form" : NULL,
                                .fortran = form == 7};
  CkgenError error;
  CkgenFiles files = {0};
  char *text = NULL;
  if (form == 1)
    judge(ckgen_explain(spec, &options, &text, &error), &error);
  else if (form < 4 && CKGEN_IS_CPU(target))
    emit_variant(spec, options.kernel, target, choice / CKGEN_TARGET_COUNT / 8);
  else
    judge(ckgen_generate(spec, &options, &files, &error), &error);
  ckgen_free_files(&files);
  free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // The text chooses the emitter, so that a finding is a spec and nothing else.
  uint32_t choice = 0;
  for (size_t at = 0; at < size; at++) choice += data[at];
  const CkgenSource source = {.path = "fuzz.ck", .text = (const char *)data, .length = size};
  CkgenSpec *spec;
  CkgenError error;
  if (!judge(ckgen_open(&source, &spec, &error), &error)) return 0;
  if (!getenv("CKGEN_FUZZ_FRONT")) emit(spec, choice);
  ckgen_close(spec);
  return 0;
}
