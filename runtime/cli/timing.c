// Times a kernel in rounds, each made of batches of calls.
//
// A kernel that is called again and again on its own `inout`s may drive them to subnormals or infinities, which some
// processors are slow on. So every batch starts from the first values, and is too short for them to drift that far.
#include "runtime/cli/timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/cli/arguments.h"
#include "runtime/cli/support.h"
#include "runtime/cli/trial.h"
#include "runtime/cli/values.h"

enum { ALIGNMENT = 64, MOST_ROUNDS = 15, FEWEST_ROUNDS = 3, BATCHES_IN_A_ROUND = 8, SEED = 1 };

typedef struct {
  CkrtCall *call;
  Trial *trial;
  void **arguments;
  Placed placed;
} Timer;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static size_t bytes_of(const Trial *trial, int parameter) {
  return cli_tensor_bytes(&trial->kernel->parameters[parameter], trial->shapes[parameter].elements);
}

// Of the trial's own tensors only the first values of the `inout`s are kept, as the others may be huge.
static void make_arguments(const Timer *timer) {
  Trial *trial = timer->trial;
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &trial->kernel->parameters[p];
    const size_t bytes = bytes_of(trial, p);
    timer->arguments[p] = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    if (!timer->arguments[p]) cli_fail("out of memory for the %zu bytes of '%s'", bytes, parameter->name);
    memcpy(timer->arguments[p], trial->wanted[p], bytes);
    free(trial->wanted[p]);
    trial->wanted[p] = NULL;
    if (parameter->direction == CKGEN_INOUT) continue;
    free(trial->inputs[p]);
    trial->inputs[p] = NULL;
  }
}

static double time_batch(const Timer *timer, int64_t calls) {
  const Trial *trial = timer->trial;
  const CkrtKernel *kernel = timer->placed.kernel;
  CkgenError error;
  bool done = true, has_state = false;
  for (int p = 0; p < trial->kernel->parameter_count && done; p++) {
    if (!trial->inputs[p]) continue;
    memcpy(timer->arguments[p], trial->inputs[p], bytes_of(trial, p));
    done = cli_send(&timer->placed, p, &error);
    has_state = true;
  }
  const double start = now();
  for (int64_t call = 0; call < calls && done; call++) done = ckrt_run(timer->call, timer->placed.placed, &error);
  done = done && (!ckrt_is_on_device(kernel) || ckrt_wait(kernel, NULL, &error));
  const double seconds = now() - start;
  if (!done || (has_state && !cli_receive(&timer->placed, &error))) cli_fail_with(&error);
  return seconds;
}

// The share of an `inout` whose squares would leave f32's normal range. A zero counts, as it may have come by way of
// subnormals.
static double share_of_extremes(const Timer *timer, int parameter) {
  const CkgenDtype dtype = timer->trial->kernel->parameters[parameter].dtype;
  const int64_t elements = timer->trial->shapes[parameter].elements;
  if (!timer->trial->inputs[parameter] || !ckgen_dtype(dtype)->real || !elements) return 0;
  int64_t extremes = 0;
  for (int64_t at = 0; at < elements; at++) {
    const double magnitude = fabs(ckgen_load_real(dtype, timer->arguments[parameter], at));
    extremes += !(magnitude >= 0x1p-60 && magnitude <= 0x1p60);
  }
  return (double)extremes / (double)elements;
}

// Doubles the batch until it lasts `enough`, or until it leaves more extreme values than one call does.
static int64_t choose_batch(const Timer *timer, double enough, double *seconds) {
  const double slack = 1e-4; // a few elements are 0 by chance
  const int count = timer->trial->kernel->parameter_count;
  double *usual = cli_allocate((size_t)count, sizeof *usual);
  *seconds = time_batch(timer, 1);
  for (int p = 0; p < count; p++) usual[p] = share_of_extremes(timer, p);
  if (*seconds < BATCHES_IN_A_ROUND * enough) *seconds = time_batch(timer, 1); // the first call met cold caches
  int64_t calls = 1;
  for (; *seconds < enough; calls *= 2) {
    const double longer = time_batch(timer, 2 * calls);
    for (int p = 0; p < count; p++)
      if (share_of_extremes(timer, p) > usual[p] + slack) return calls;
    *seconds = longer;
  }
  return calls;
}

static double time_round(const Timer *timer, int64_t batch, double duration) {
  const double end = now() + duration;
  double seconds = 0, calls = 0;
  do {
    seconds += time_batch(timer, batch);
    calls += (double)batch;
  } while (now() < end);
  return seconds / calls;
}

static int compare_times(const void *a, const void *b) {
  const double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

Timing cli_time_kernel(const CkgenSpec *spec, int kernel, const CkrtKernel *loaded, const CkrtThreads *threads,
                       const int64_t *sizes, double budget) {
  const char *name = ckgen_kernel(spec, kernel)->name;
  cli_show_progress("%s: making inputs", name);
  Timer timer = {.trial = cli_begin_trial(spec, kernel, sizes, SEED, loaded)};
  CkgenError error;
  if (!ckrt_prepare(loaded, sizes, NULL, &(CkrtPlace){.threads = threads}, &timer.call, &error)) cli_fail_with(&error);
  const int count = timer.trial->kernel->parameter_count;
  timer.arguments = cli_allocate((size_t)count, sizeof(void *));
  make_arguments(&timer);
  if (!cli_place(loaded, timer.trial->shapes, timer.arguments, &timer.placed, &error)) cli_fail_with(&error);

  const double duration = budget / MOST_ROUNDS;
  double seconds = 0, times[MOST_ROUNDS];
  const int64_t batch = choose_batch(&timer, duration / BATCHES_IN_A_ROUND, &seconds);
  int rounds = MOST_ROUNDS;
  while (rounds > FEWEST_ROUNDS && rounds * seconds > budget) rounds -= 2; // odd, so that one round is the median
  for (int round = 0; round < rounds; round++) {
    cli_show_progress("%s: round %d of %d", name, round + 1, rounds);
    times[round] = time_round(&timer, batch, duration);
  }
  cli_clear_progress();
  qsort(times, (size_t)rounds, sizeof *times, compare_times);

  cli_unplace(&timer.placed);
  for (int p = 0; p < count; p++) free(timer.arguments[p]);
  cli_end_trial(timer.trial);
  ckrt_release(timer.call);
  return (Timing){times[rounds / 2], times[0], times[rounds - 1], rounds, batch};
}
