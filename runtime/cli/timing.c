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

enum { ALIGNMENT = 64, MOST_ROUNDS = 15, FEWEST_ROUNDS = 3, BATCHES_IN_A_ROUND = 8, HOPELESS = 4, SEED = 1 };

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

typedef struct {
  CkrtCall *call;
  int64_t batch;
  int rounds;
  double times[MOST_ROUNDS];
} Contender;

// A round of it has been run if it is hopeless, and then it keeps no workspace.
static Contender enter(Timer *timer, const CkrtKernel *loaded, const CkrtThreads *threads, double budget,
                       double *first) {
  Contender contender = {.rounds = MOST_ROUNDS};
  CkgenError error;
  if (!ckrt_prepare(loaded, timer->trial->sizes, NULL, &(CkrtPlace){.threads = threads}, &contender.call, &error))
    cli_fail_with(&error);
  timer->call = contender.call;
  double *seconds = contender.times;
  contender.batch = choose_batch(timer, budget / MOST_ROUNDS / BATCHES_IN_A_ROUND, seconds);
  while (contender.rounds > FEWEST_ROUNDS && contender.rounds * *seconds > budget)
    contender.rounds -= 2; // odd, so that one round is the median
  *seconds /= (double)contender.batch;
  if (*first == 0) *first = *seconds;
  if (*seconds <= HOPELESS * *first) return contender;
  ckrt_release(contender.call);
  return (Contender){NULL, contender.batch, 1, {*seconds}};
}

const Timing *cli_time_kernels(const CkgenSpec *spec, int kernel, const CkrtKernel *const *loaded, int count,
                               const CkrtThreads *threads, const int64_t *sizes, double budget) {
  const char *name = ckgen_kernel(spec, kernel)->name;
  cli_show_progress("%s: making inputs", name);
  Timer timer = {.trial = cli_begin_trial(spec, kernel, sizes, SEED, loaded[0])};
  const int parameters = timer.trial->kernel->parameter_count;
  timer.arguments = cli_allocate((size_t)parameters, sizeof(void *));
  make_arguments(&timer);
  CkgenError error;
  if (!cli_place(loaded[0], timer.trial->shapes, timer.arguments, &timer.placed, &error)) cli_fail_with(&error);

  Contender *contenders = cli_allocate((size_t)count, sizeof *contenders);
  double first = 0;
  for (int at = 0; at < count; at++) {
    cli_show_progress("%s: preparing %d of %d", name, at + 1, count);
    contenders[at] = enter(&timer, loaded[at], threads, budget, &first);
  }
  for (int round = 0; round < MOST_ROUNDS; round++)
    for (Contender *each = contenders; each < contenders + count; each++) {
      if (!each->call || round >= each->rounds) continue;
      cli_show_progress("%s: round %d of %d", name, round + 1, each->rounds);
      timer.call = each->call;
      each->times[round] = time_round(&timer, each->batch, budget / MOST_ROUNDS);
    }
  cli_clear_progress();

  Timing *timings = cli_allocate((size_t)count, sizeof *timings);
  for (int at = 0; at < count; at++) {
    Contender *each = &contenders[at];
    qsort(each->times, (size_t)each->rounds, sizeof *each->times, compare_times);
    timings[at] = (Timing){each->times[each->rounds / 2], each->times[0], each->times[each->rounds - 1], each->rounds,
                           each->batch};
    ckrt_release(each->call);
  }
  cli_unplace(&timer.placed);
  for (int p = 0; p < parameters; p++) free(timer.arguments[p]);
  cli_end_trial(timer.trial);
  return timings;
}
