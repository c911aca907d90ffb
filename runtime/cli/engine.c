// Chooses between generated C and the JIT, and loads kernels through the runtime.
#include "runtime/cli/engine.h"

#include <stdio.h>
#include <string.h>

#include "runtime/cli/support.h"

const char *cli_backend_name(Backend backend) {
  const char *name = ckgen_target_name(backend.target);
  if (backend.emulates) return cli_format("%s (emulated)", name);
  return !backend.jit ? name : backend.target == ckrt_best_target() ? "jit" : cli_format("jit-%s", name);
}

Backend cli_available_backend(Backend wanted) {
  static bool has_said;
  CkgenError absence;
  if (!wanted.jit || ckrt_has_jit(&absence)) return wanted;
  if (!has_said) fprintf(stderr, "ckgen: note: using the C compiler, as %s\n", absence.message);
  has_said = true;
  return (Backend){.target = wanted.target};
}

Backend cli_choose_backend(const Options *options) {
  const uint32_t named = options->targets | options->jit_targets;
  const CkgenTarget target = named ? (CkgenTarget)__builtin_ctz(named) : ckrt_best_target();
  return cli_available_backend((Backend){target, options->jit_targets != 0, options->emulate});
}

Loaded cli_load_kernel(const CkgenSpec *spec, int kernel, Backend backend, const char *strategy) {
  const CkrtOptions options = {.engine = backend.jit ? CKRT_ENGINE_JIT : CKRT_ENGINE_CC,
                               .target = ckgen_target_name(backend.target),
                               .strategy = strategy,
                               .emulate = backend.emulates};
  Loaded *loaded = cli_allocate(1, sizeof *loaded); // where a failure leaves it reachable
  CkgenError error;
  if (cli_is_device(backend) && !backend.emulates && !ckrt_has_device(backend.target, false, &error))
    cli_fail("%s%s", error.message,
             ckrt_has_device(backend.target, true, NULL) ? "; --emulate runs the code on the CPU" : "");
  cli_show_progress("%s: compiling for %s", ckgen_kernel(spec, kernel)->name, cli_backend_name(backend));
  cli_hold_interrupts();
  const bool built = ckrt_compile_spec(spec, &options, &loaded->module, &error) &&
                     ckrt_kernel(loaded->module, ckgen_kernel(spec, kernel)->name, &loaded->kernel, &error);
  cli_release_interrupts();
  cli_clear_progress();
  if (!built && strstr(error.message, "set CC") && ckrt_has_jit(NULL)) cli_fail("%s; -t jit needs none", error.message);

  if (!built) cli_fail_with(&error);
  return *loaded;
}

CkrtThreads cli_start_threads(const Options *options, bool divides_all) {
  CkrtThreads threads;
  CkgenError error;
  if (!ckrt_start_threads(options->threads, &threads, &error)) cli_fail_with(&error);
  threads.divides_all = divides_all;
  return threads;
}
