// A call's arguments in the memory where its kernel runs: the caller's own for a CPU, and copies for a device. A
// `packed` input is packed on the way.
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "runtime/ckrt.h"

typedef struct {
  const CkrtKernel *kernel;
  const CkgenShape *shapes;
  void *const *own;
  void **placed, **packed;
} Placed;

// Each function that gives false fills `error`. `cli_unplace` must follow this one even then.
bool cli_place(const CkrtKernel *kernel, const CkgenShape *shapes, void *const *own, Placed *placed, CkgenError *error);
bool cli_send(const Placed *placed, int parameter, CkgenError *error);

// Waits for the device, and brings back the outputs.
bool cli_receive(const Placed *placed, CkgenError *error);
void cli_unplace(const Placed *placed);

// One call with arguments in the CPU's memory. `threads` may be NULL. An emulator can tell that an `out` is left
// unwritten if it was never sent; on a real device it might then hold an earlier call's result. An interrupt while
// the call's variant is compiled leaves no files behind.
bool cli_call(const CkrtKernel *kernel, const int64_t *sizes, void *const *arguments, const CkrtThreads *threads,
              bool sends_outputs, CkgenError *error);

#endif
