// The pool, the hook for another, and entries that many threads use at once.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_setaffinity
#include <dirent.h>
#include <fenv.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "tests/runtime/harness.h"

// Every share needs the total of all, so this has phases and a workspace.
static const char CENTRE[] = "kernel centre[N, D](in x: f32[N, D], out y: f32[N, D]) {\n"
                             "  let column[d] = sum(n: x[n, d])\n"
                             "  let whole = sum(d: column[d])\n"
                             "  y[n, d] = x[n, d] - column[d] + whole\n"
                             "}";

enum { ROWS = 24, COLUMNS = 150 };

static CkrtThreads start_dividing(int count) {
  CkrtThreads threads;
  CHECK(ckrt_start_threads(count, &threads, &error));
  threads.divides_all = true;
  return threads;
}

static CkrtCall *prepare_centre(const CkrtKernel *kernel, const CkrtThreads *threads) {
  CkrtCall *call;
  CHECK(ckrt_prepare(kernel, (int64_t[]){ROWS, COLUMNS}, NULL, &(CkrtPlace){.threads = threads}, &call, &error));
  return call;
}

static void run_centre(void *call, int value) {
  float x[ROWS * COLUMNS], y[ROWS * COLUMNS];
  for (int round = 0; round < 200; round++) {
    for (int at = 0; at < COUNT_OF(x); at++) x[at] = (float)(value + round);
    CHECK(ckrt_run(call, (void *[]){x, y}, &error));
    for (int at = 0; at < COUNT_OF(y); at++) CHECK(y[at] == (float)((value + round) * (1 - ROWS + ROWS * COLUMNS)));
  }
}

TEST(threads_share_a_prepared_call_and_a_pool) {
  const Compiled compiled = compile(CENTRE);
  CkrtThreads threads = start_dividing(3);
  CkrtCall *call = prepare_centre(compiled.kernel, &threads);
  run_centre(call, 1);
  on_threads(4, run_centre, call);
  ckrt_release(call);
  ckrt_stop_threads(&threads);
  ckrt_unload(compiled.module);
}

static void compile_at_once(void *module, int number) {
  const CkrtKernel *kernel;
  CHECK(ckrt_kernel(module, number % 2 ? "three" : "two", &kernel, &error));
  check_scaling(kernel, 2 + number % 2, NULL);
  for (int round = 0; round < 3; round++) compile_and_check_scaling(4 + (number + round) % 3);
}

TEST(threads_compile_at_once) {
  CkrtModule *module;
  CHECK(ckrt_compile_text("kernel two[N](in x: f32[N], out y: f32[N]) { y[i] = 2 * x[i] }\n"
                          "kernel three[N](in x: f32[N], out y: f32[N]) { y[i] = 3 * x[i] }",
                          &options, &module, &error));
  on_threads(6, compile_at_once, module);
  ckrt_unload(module);
}

// Two threads begin at each shape, and then each goes through the others.
static void call_each_variant(void *kernel, int number) {
  enum { LONGEST = 64 };
  static const int64_t shapes[][2] = {{LONGEST, 5}, {LONGEST, 2}, {3, LONGEST}, {LONGEST, 8}};
  float x[LONGEST * LONGEST], y[LONGEST];
  for (int round = 0; round < COUNT_OF(shapes); round++) {
    const int64_t *sizes = shapes[(number + round) % COUNT_OF(shapes)];
    for (int row = 0; row < sizes[0]; row++)
      for (int at = 0; at < sizes[1]; at++) x[row * sizes[1] + at] = (float)row;
    CHECK(ckrt_call(kernel, sizes, (void *[]){x, y}, NULL, &error));
    for (int row = 0; row < sizes[0]; row++) CHECK(y[row] == (float)(row * sizes[1]));
  }
}

static const char TOTALS[] = "kernel totals[N, D](in x: f32[N, D], out y: f32[N]) {\n"
                             "  specialize D = 5, 8\n"
                             "  y[n] = sum(d: x[n, d])\n"
                             "}";

TEST(threads_make_their_first_calls_at_once) {
  for (int round = 0; round < 2; round++) { // the second is from the cache
    const Compiled compiled = compile(TOTALS);
    on_threads(8, call_each_variant, (void *)compiled.kernel);
    ckrt_unload(compiled.module);
  }
}

static void run_backward(void *most_shares, CkrtJob *job, void *data, int shares) {
  *(int *)most_shares = shares;
  while (shares--) job(data, shares);
}

TEST(only_large_calls_reach_the_callers_pool) {
  enum { LARGE = 1 << 22 };
  static float x[LARGE], y[LARGE];
  int shares = 0;
  const CkrtPlace place = {.threads = &(CkrtThreads){.count = 5, .run = run_backward, .context = &shares}};
  const Compiled compiled = compile_scaling(2);
  check_scaling(compiled.kernel, 2, &place);
  CHECK(shares == 0);
  x[0] = x[LARGE - 1] = 1;
  CHECK(ckrt_call(compiled.kernel, (int64_t[]){LARGE}, (void *[]){x, y}, &place, &error));
  CHECK(shares == 5 && y[0] == 2 && y[LARGE - 1] == 2);
  REFUSED(ckrt_call(compiled.kernel, (int64_t[]){1}, (void *[]){x, y}, &(CkrtPlace){.stream = x}, &error), "no stream");
  REFUSED(ckrt_start_threads(-1, &(CkrtThreads){0}, &error), "not -1");
  ckrt_unload(compiled.module);
}

TEST(a_library_knows_what_its_calls_cost) {
  enum { SIDE = 160, ROWS_OF_TABLE = 1 << 16 };
  static float a[SIDE * SIDE], c[SIDE * SIDE], table[ROWS_OF_TABLE * 64];
  int shares = 0;
  const CkrtPlace place = {.threads = &(CkrtThreads){.count = 4, .run = run_backward, .context = &shares}};
  CkrtModule *module;
  const CkrtKernel *lookup, *square;
  build_library("kernel lookup[V, D](in table: f32[V, D], in at: i32, out y: f32[D]) { y[d] = table[at, d] ?? 0 }\n"
                "kernel square[N](in a: f32[N, N], out c: f32[N, N]) { c[i, j] = sum(k: a[i, k] * a[k, j]) }",
                NULL);
  CHECK(ckrt_load_library("./kernels.so", NULL, &module, &error) && ckrt_kernel(module, "lookup", &lookup, &error) &&
        ckrt_kernel(module, "square", &square, &error));
  CHECK(ckrt_call(lookup, (int64_t[]){ROWS_OF_TABLE, 64}, (void *[]){table, &(int32_t){3}, c}, &place, &error) &&
        shares == 0);
  CHECK(ckrt_call(square, (int64_t[]){SIDE}, (void *[]){a, c}, &place, &error) && shares == 4);
  ckrt_unload(module);
}

// What the workers do
// ---------------------------------------------------------------------------------------------------

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

// Threads, or those of them that are not asleep.
static int count_threads(bool only_running) {
  DIR *folder = opendir("/proc/self/task");
  CHECK(folder);
  int count = 0;
  for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
    char path[300], line[300];
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", entry->d_name);
    FILE *file = *entry->d_name == '.' ? NULL : fopen(path, "r");
    if (!file) continue;
    count += fgets(line, sizeof line, file) && (!only_running || strstr(line, ") R "));
    fclose(file);
  }
  closedir(folder);
  return count;
}

// Ends only if every share has a thread of its own.
static void meet(void *arrived, int share) {
  (void)share;
  CHECK(fegetround() == FE_UPWARD);
  const int wanted = ckrt_count_cpus() > 1 ? 2 : 1;
  for (++*(atomic_int *)arrived; *(atomic_int *)arrived < wanted;) nap();
}

static void check_meeting(const CkrtThreads *threads) {
  atomic_int arrived = 0;
  fesetround(FE_UPWARD);
  threads->run(threads->context, meet, &arrived, 2);
  fesetround(FE_TONEAREST);
  CHECK(arrived == 2);
}

TEST(idle_workers_sleep_and_wake_with_the_callers_rounding) {
  CkrtThreads threads = start_dividing(2);
  for (int round = 0; round < 3; round++) {
    check_meeting(&threads);
    while (count_threads(true) > 1) nap();
  }
  ckrt_stop_threads(&threads);
}

TEST(a_pool_keeps_to_the_allowed_cpus) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0 && ckrt_count_cpus() == 1);
  const Compiled compiled = compile_scaling(2);
  const int before = count_threads(false);
  CkrtThreads automatic = start_dividing(0), many = start_dividing(8);
  CHECK(automatic.count == 1 && count_threads(false) == before);
  check_scaling(compiled.kernel, 2, &(CkrtPlace){.threads = &many});
  ckrt_stop_threads(&automatic);
  ckrt_stop_threads(&many);
  ckrt_unload(compiled.module);
}

// Forking
// ---------------------------------------------------------------------------------------------------------------

static CkrtThreads inherited_threads;
static CkrtCall *inherited_call;

static void go_on_in_child(int generations) {
  run_centre(inherited_call, 1);
  check_meeting(&inherited_threads);
  compile_and_check_scaling(5);
  if (generations > 1) CHECK(wait_status(start_child(go_on_in_child, generations - 1)) == 0);
  ckrt_stop_threads(&inherited_threads);
}

static void run_or_fork(void *unused, int number) {
  (void)unused;
  for (int round = 0; round < 3; round++)
    if (number)
      CHECK(wait_status(start_child(go_on_in_child, 2)) == 0);
    else
      run_centre(inherited_call, 2);
}

TEST(a_pool_survives_a_fork_in_mid_call) {
  const Compiled compiled = compile(CENTRE);
  inherited_threads = start_dividing(2);
  inherited_call = prepare_centre(compiled.kernel, &inherited_threads);
  on_threads(2, run_or_fork, NULL);
  check_meeting(&inherited_threads);
  ckrt_release(inherited_call);
  ckrt_stop_threads(&inherited_threads);
  ckrt_unload(compiled.module);
}

static void compile_or_fork(void *unused, int number) {
  (void)unused;
  for (int round = 0; round < 10; round++) {
    if (number) nap();
    if (number)
      CHECK(wait_status(start_child(compile_and_check_scaling, 3)) == 0);
    else
      compile_and_check_scaling(2);
  }
}

TEST(a_fork_in_mid_compilation_leaves_no_lock_taken) {
  options.cache = "";
  on_threads(2, compile_or_fork, NULL);
}

static const CkrtKernel *inherited_kernel;

static void call_inherited(int number) { call_each_variant((void *)inherited_kernel, number); }

static void call_or_fork(void *unused, int number) {
  (void)unused;
  if (!number) {
    call_inherited(0);
    return;
  }
  nap();
  CHECK(wait_status(start_child(call_inherited, 0)) == 0);
}

TEST(the_child_of_a_fork_makes_the_variant_that_its_parent_was_making) {
  options.cache = "";
  const Compiled compiled = compile(TOTALS);
  inherited_kernel = compiled.kernel;
  on_threads(3, call_or_fork, NULL);
  ckrt_unload(compiled.module);
}
