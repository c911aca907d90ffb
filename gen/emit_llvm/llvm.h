// The back end for the JIT: one variant of a kernel for one CPU target, as LLVM's text.
//
// The module defines the signature and the dispatch function that generated C has for the runtime, without a prefix.
// Its dispatch makes no checks, and needs a workspace that is aligned to a cache line.
#ifndef CKGEN_EMIT_LLVM_H
#define CKGEN_EMIT_LLVM_H

#include "gen/lower/lower.h"

const char *write_llvm_module(const Kernel *kernel, Arena *scratch, const Program *program);

#endif
