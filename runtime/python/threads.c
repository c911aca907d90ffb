// The threads that a call's shares run on: PyTorch's own, which are OpenMP's, or else one of the runtime's pools.
#include "runtime/python/extension.h"

#include <pthread.h>

// The runtime's pools -------------------------------------------------------------------------------------------------

typedef struct Pool {
  CkrtThreads threads;
  struct Pool *next;
} Pool;

// One for each count, for good. Under the GIL.
static bool find_pool(int count, CkrtThreads *threads) {
  static Pool *pools;
  Pool *pool = pools;
  while (pool && pool->threads.count != count) pool = pool->next;
  if (!pool) {
    CkgenError error;
    if (!(pool = malloc(sizeof *pool))) return PyErr_NoMemory();
    if (!ckrt_start_threads(count, &pool->threads, &error)) {
      free(pool);
      return raise_error(&error);
    }
    pool->next = pools;
    pools = pool;
  }
  *threads = pool->threads;
  return true;
}

static bool read_count(int *count) {
  static int cpus;
  const char *text = getenv("CKGEN_THREADS"); // environment_or makes system calls
  char *end = "";
  const long given = text ? strtol(text, &end, 10) : 0;
  if (*end || given < 0 || given > CKRT_MAX_THREADS)
    return raise_text("CKGEN_THREADS must be a number from 0 to %d, not '%s'", CKRT_MAX_THREADS, text);
  if (!cpus) cpus = ckrt_count_cpus();
  *count = given ? (int)given : cpus;
  return true;
}

// OpenMP --------------------------------------------------------------------------------------------------------------

// GCC's entry, which LLVM's and Intel's libraries have too.
static void (*run_in_parallel)(void (*work)(void *), void *data, unsigned threads, unsigned flags);

// A child has none of its parent's threads, and GCC's library would wait for them.
static bool is_forked;
static void note_fork(void) { is_forked = true; }

typedef struct {
  CkrtJob *job;
  void *data;
  int shares;
  atomic_int claimed;
  fenv_t environment;
} Team;

static void take_shares(void *data) {
  Team *team = data;
  fenv_t own;
  fegetenv(&own);
  fesetenv(&team->environment);
  for (int share = team->claimed++; share < team->shares; share = team->claimed++) team->job(team->data, share);
  fesetenv(&own);
}

// The team is always whole, since GCC's library ends the threads that a smaller one leaves out.
static void run_on_openmp(void *context, CkrtJob *job, void *data, int shares) {
  (void)context;
  if (shares == 1) {
    job(data, 0);
    return;
  }
  Team team = {.job = job, .data = data, .shares = shares};
  fegetenv(&team.environment);
  run_in_parallel(take_shares, &team, 0, 0);
}

// (path) takes the OpenMP that this library, which is loaded already, was linked with. Says whether it has one.
static PyObject *use_openmp(PyObject *module, PyObject *path) {
  (void)module;
  const char *text;
  if (!PyArg_Parse(path, "y", &text)) return NULL;
  void *library = open_library(text, RTLD_LAZY | RTLD_NOLOAD),
       *entry = library ? dlsym(library, "GOMP_parallel") : NULL;
  memcpy((void *)&run_in_parallel, (const void *)&entry, sizeof entry);
  return PyBool_FromLong(entry != NULL);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

bool find_threads(PyObject *host, CkrtThreads *threads) {
  PyObject *counter = PyTuple_GetItem(host, HOST_COUNT_THREADS);
  int count = 0;
  if (counter == Py_None) return read_count(&count) && find_pool(count, threads);
  PyObject *number = PyObject_CallNoArgs(counter);
  if (!number) return false;
  count = (int)PyLong_AsLong(number);
  Py_DECREF(number);
  if (!run_in_parallel || is_forked) return find_pool(count, threads);
  *threads = (CkrtThreads){.count = count, .run = run_on_openmp};
  return true;
}

PyMethodDef THREAD_FUNCTIONS[] = {{"use_openmp", use_openmp, METH_O, NULL}, {0}};
