// Measures the two limits of a roofline. Each is the fastest round, since a disturbance can only lower it.
#include "runtime/cli/roofline.h"

#include <math.h>
#include <string.h>

#include "runtime/cli/support.h"
#include "runtime/cli/timing.h"

// Twelve chains cover the latency of two multiply-add units, and fit 16 registers beside their two constants.
enum { CHAINS = 12, CHAIN_STEPS = 8192, PORTABLE_BYTES = 16, DEVICE_BYTES = 8 << 20 };

static const double BUDGET_SECONDS = 0.15;

static double time_text(const char *text, Backend backend, const CkrtThreads *threads, const int64_t *sizes) {
  CkgenSpec *spec = NULL;
  CkgenError error;
  if (!ckgen_open(&(CkgenSource){.path = "roofline.ck", .text = text, .length = strlen(text)}, &spec, &error))
    cli_fail_with(&error);
  const Loaded loaded = cli_load_kernel(spec, 0, backend, NULL);
  const Timing timing = *cli_time_kernels(spec, 0, &loaded.kernel, 1, threads, sizes, BUDGET_SECONDS);
  ckrt_unload(loaded.module);
  ckgen_close(spec);
  return timing.fastest;
}

double cli_measure_bandwidth(Backend backend, const CkrtThreads *threads, double working_set) {
  if (!cli_is_device(backend)) backend.target = ckrt_best_target();
  const double pair = 2 * sizeof(float);
  const int64_t elements = (int64_t)fmax(ceil(working_set / pair), 1);
  return pair * (double)elements /
         time_text("kernel copy[N](in x: f32[N], out y: f32[N]) { y[i] = x[i] }", backend, threads, &elements);
}

// A chain is exactly one register wide, which leaves the scheduler nothing to choose. For portable C that is the width
// at which C compilers vectorise, and for a device enough to fill it. A chain settles at step / (1 - rate), as
// generated scalars are a little under 1.
double cli_measure_peak(Backend backend, CkgenDtype real) {
  const int register_bytes = cli_is_device(backend)             ? DEVICE_BYTES
                             : backend.target == CKGEN_TARGET_C ? PORTABLE_BYTES
                                                                : ckgen_register_bytes(backend.target);
  const int lanes = register_bytes / ckgen_dtype(real)->bytes;
  const char *type = ckgen_dtype(real)->name, *carries = "", *steps = "", *total = "0";
  for (int chain = 0; chain < CHAINS; chain++) {
    carries = cli_format("%s carry chain%d[i] = x[i] + %d", carries, chain, chain);
    steps = cli_format("%s chain%d[i] = chain%d[i] * rate + step", steps, chain, chain);
    total = cli_format("%s + chain%d[i]", total, chain);
  }
  const char *text =
      cli_format("kernel peak[T](in x: %s[%d], in rate, step: %s, out y: %s[%d]) { %s scan t < T { %s } y[i] = %s }",
                 type, lanes, type, type, lanes, carries, steps, total);
  return 2.0 * CHAINS * lanes * CHAIN_STEPS / time_text(text, backend, NULL, &(int64_t){CHAIN_STEPS});
}
