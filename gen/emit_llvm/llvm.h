// The back end for the JIT: one kernel for one CPU target, as LLVM's text.
//
// The module defines the signature and the dispatch function that generated C has for the runtime, without a prefix.
// Its dispatch makes no checks, and needs a workspace that is aligned to a cache line.
#ifndef CKGEN_EMIT_LLVM_H
#define CKGEN_EMIT_LLVM_H

#include "gen/lower/lower.h"

typedef struct LlvmModule LlvmModule;

LlvmModule *begin_llvm_module(const Kernel *kernel, const Machine *machine);

// A call takes the first variant that `serves` it. The last must serve every call.
void write_llvm_variant(LlvmModule *module, Arena *scratch, const Expr *serves, const Program *program);
const char *end_llvm_module(LlvmModule *module);

#endif
