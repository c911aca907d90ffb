// How `run`, `check` and `bench` turn a kernel into code that they can call.
#ifndef CLI_ENGINE_H
#define CLI_ENGINE_H

#include "runtime/ckrt.h"
#include "runtime/cli/options.h"

// What -t names: a target's generated code, or the JIT's code for it.
typedef struct {
  CkgenTarget target;
  bool jit, emulates;
} Backend;

static inline bool cli_is_device(Backend backend) { return !CKGEN_IS_CPU(backend.target); }
const char *cli_backend_name(Backend backend);

// That of -t, or else the generated C of the best target.
Backend cli_choose_backend(const Options *options);

// Where the JIT is asked for and missing, says so once and gives the generated C.
Backend cli_available_backend(Backend wanted);

typedef struct {
  CkrtModule *module;
  const CkrtKernel *kernel;
} Loaded;

// Fails with the message, and an interrupt leaves no files behind. `strategy` may be NULL. Each variant is compiled by
// the first call that takes it.
Loaded cli_load_kernel(const CkgenSpec *spec, int kernel, Backend backend, const char *strategy);

// The pool of --threads, which the caller stops.
CkrtThreads cli_start_threads(const Options *options, bool divides_all);

#endif
