// Linked into a copy of the JIT's plug-in, this has cc.py lower each kernel's text before LLVM reads it.
#include <llvm-c/Core.h>
#include <stdlib.h>

#include "runtime/runtime.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses this name
LLVMMemoryBufferRef __wrap_LLVMCreateMemoryBufferWithMemoryRange(const char *text, size_t length, const char *name) {
  Scratch scratch;
  CkgenError error;
  Blob lowered;
  int status = 0;
  if (!make_scratch(&scratch, &error) || !write_scratch(&scratch, "kernel.ll", text, length, &error)) abort();
  const Path path = path_in(&scratch, "kernel.ll");
  if (run_program((const char *[]){"cc", "--lower", path.text, NULL}, &scratch, "log", &status) || status ||
      read_scratch(&scratch, "log", &lowered))
    abort();
  remove_scratch(&scratch);
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(lowered.data, lowered.length, name);
  free(lowered.data);
  return buffer;
}
