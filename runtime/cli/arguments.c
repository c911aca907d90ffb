// Moves arguments to and from a device.
#include "runtime/cli/arguments.h"

#include <stdlib.h>

#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

static bool is_copied(const Placed *placed, int at) {
  const CkgenParameter *parameter = &ckrt_describe(placed->kernel)->parameters[at];
  return ckrt_is_on_device(placed->kernel) && (parameter->rank || parameter->direction != CKGEN_IN);
}

static size_t bytes_of(const Placed *placed, int at) {
  const CkgenParameter *parameter = &ckrt_describe(placed->kernel)->parameters[at];
  return parameter->packed ? (size_t)ckgen_packed_bytes(parameter, &placed->shapes[at])
                           : cli_tensor_bytes(parameter, placed->shapes[at].elements);
}

bool cli_send(const Placed *placed, int parameter, CkgenError *error) {
  void *packed = placed->packed[parameter];
  if (packed)
    ckgen_pack(&ckrt_describe(placed->kernel)->parameters[parameter], &placed->shapes[parameter],
               placed->own[parameter], packed);
  return !is_copied(placed, parameter) ||
         ckrt_copy_in(placed->kernel, NULL, placed->placed[parameter], packed ? packed : placed->own[parameter],
                      bytes_of(placed, parameter), error);
}

bool cli_place(const CkrtKernel *kernel, const CkgenShape *shapes, void *const *own, Placed *placed,
               CkgenError *error) {
  const CkgenKernel *description = ckrt_describe(kernel);
  *placed = (Placed){kernel, shapes, own, cli_allocate((size_t)description->parameter_count, sizeof(void *)),
                     cli_allocate((size_t)description->parameter_count, sizeof(void *))};
  for (int at = 0; at < description->parameter_count; at++) {
    enum { LINE_BYTES = 64 };
    if (description->parameters[at].packed && posix_memalign(&placed->packed[at], LINE_BYTES, bytes_of(placed, at)))
      cli_fail("out of memory for packing '%s'", description->parameters[at].name);
    if (!is_copied(placed, at))
      placed->placed[at] = placed->packed[at] ? placed->packed[at] : own[at];
    else if (!ckrt_allocate(kernel, NULL, bytes_of(placed, at), &placed->placed[at], error))
      return false;
    if (description->parameters[at].direction != CKGEN_OUT && !cli_send(placed, at, error)) return false;
  }
  return true;
}

bool cli_receive(const Placed *placed, CkgenError *error) {
  const CkgenKernel *description = ckrt_describe(placed->kernel);
  for (int at = 0; at < description->parameter_count; at++)
    if (description->parameters[at].direction != CKGEN_IN && is_copied(placed, at) &&
        !ckrt_copy_out(placed->kernel, NULL, placed->own[at], placed->placed[at], bytes_of(placed, at), error))
      return false;
  return true;
}

void cli_unplace(const Placed *placed) {
  for (int at = 0; at < ckrt_describe(placed->kernel)->parameter_count; at++) {
    if (is_copied(placed, at)) ckrt_free(placed->kernel, NULL, placed->placed[at]);
    free(placed->packed[at]);
  }
}

bool cli_call(const CkrtKernel *kernel, const int64_t *sizes, void *const *arguments, const CkrtThreads *threads,
              bool sends_outputs, CkgenError *error) {
  CkgenShape *shapes = cli_allocate((size_t)ckrt_describe(kernel)->parameter_count, sizeof *shapes);
  if (!ckrt_shapes(kernel, sizes, shapes, error)) return false;
  Placed placed;
  bool done = cli_place(kernel, shapes, arguments, &placed, error);
  for (int at = 0; done && sends_outputs && at < ckrt_describe(kernel)->parameter_count; at++)
    if (ckrt_describe(kernel)->parameters[at].direction == CKGEN_OUT) done = cli_send(&placed, at, error);
  CkrtCall *call = NULL;
  cli_hold_interrupts(); // preparing may run a compiler in a temporary folder
  done = done && ckrt_prepare(kernel, sizes, NULL, &(CkrtPlace){.threads = threads}, &call, error);
  cli_release_interrupts();
  done = done && ckrt_run(call, placed.placed, error) && cli_receive(&placed, error);
  ckrt_release(call);
  cli_unplace(&placed);
  return done;
}
