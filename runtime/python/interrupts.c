// Lets Ctrl-C end a call. A kernel takes no lock and allocates nothing, so each thread can simply jump out of its
// share.
//
// The thread that gets SIGINT tells the others with SIGURG, which does nothing if it comes late.
#include "runtime/python/extension.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

typedef struct {
  pthread_t thread;
  sigjmp_buf *_Atomic landing; // NULL unless it is running
} Share;

// Only the main thread's call is ever watched.
static Share shares[CKRT_MAX_THREADS];
static atomic_int share_count;
static atomic_bool is_stopping;

static void leave_share(int number) {
  (void)number;
  for (Share *share = shares; is_stopping && share < shares + share_count; share++)
    if (share->landing && pthread_equal(share->thread, pthread_self()))
      siglongjmp(*atomic_exchange(&share->landing, NULL), 1);
}

static void stop_shares(int number) {
  if (atomic_exchange(&is_stopping, true)) return;
  for (const Share *share = shares; share < shares + share_count; share++)
    if (share->landing && !pthread_equal(share->thread, pthread_self())) pthread_kill(share->thread, SIGURG);
  leave_share(number);
}

typedef struct {
  CkrtJob *job;
  void *data;
} Watched;

// A pool's threads block every signal, and a handler starts with the default way of rounding.
static void run_watched_share(void *data, int number) {
  const Watched *watched = data;
  sigset_t urgent, before;
  fenv_t environment;
  sigjmp_buf landing;
  sigemptyset(&urgent);
  sigaddset(&urgent, SIGURG);
  pthread_sigmask(SIG_UNBLOCK, &urgent, &before);
  fegetenv(&environment);
  shares[number].thread = pthread_self();
  if (!sigsetjmp(landing, 0)) {
    shares[number].landing = &landing;
    if (!is_stopping) watched->job(watched->data, number);
    shares[number].landing = NULL;
  }
  fesetenv(&environment);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_watched(void *context, CkrtJob *job, void *data, int count) {
  const CkrtThreads *threads = context;
  if (!is_stopping) threads->run(threads->context, run_watched_share, &(Watched){job, data}, count);
}

static struct sigaction urgent_before, interrupt_before;
static atomic_bool is_watching;

static void restore_handlers(void) {
  if (!atomic_exchange(&is_watching, false)) return;
  sigaction(SIGINT, &interrupt_before, NULL);
  sigaction(SIGURG, &urgent_before, NULL);
}

// Another thread may fork during the call.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, restore_handlers); }

bool run_until_interrupted(CkrtCall *call, void *const *arguments, bool *done, CkgenError *error) {
  struct sigaction action = {.sa_handler = leave_share, .sa_flags = SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaddset(&action.sa_mask, SIGINT);
  sigaddset(&action.sa_mask, SIGURG);
  is_stopping = false;
  share_count = call->shares;
  sigaction(SIGURG, &action, &urgent_before);
  action.sa_handler = stop_shares;
  sigaction(SIGINT, &action, &interrupt_before);
  is_watching = true;
  const CkrtThreads watched = {.count = call->shares, .run = run_watched, .context = &call->threads};
  *done = run_with(call, arguments, (Means){.threads = &watched}, error);
  restore_handlers();
  return is_stopping;
}
