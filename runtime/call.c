// Prepares and runs calls: checks the sizes once, divides the work into shares, and runs each phase in turn.
#define _DEFAULT_SOURCE // madvise
#include "runtime/runtime.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// A share that costs less, as ckgen_estimate_cost counts, is done before another thread would have woken.
enum { LEAST_COST_OF_A_SHARE = 400000, LINE_BYTES = 64 };

static bool refuse_status(const CkrtKernel *kernel, int64_t status, CkgenError *error) {
  static const char *const reasons[] = {
      "CK_BAD_SIZE (a size differs from its -D, overflows or takes a read out of range)",
      "CK_BAD_STRIDE (a stride is not valid)",
      "CK_REQUIRE (a `require` does not hold)",
      "CK_NULL (a tensor, or the device's command buffer or loader, is missing)",
      "CK_NO_MEMORY (its workspace cannot be allocated)",
      "CK_OVERLAP (an output overlaps another tensor)",
      "CK_DEVICE (this CPU lacks an instruction that it needs, or the device failed)",
      "CK_BAD_FLAGS (the C compiler fused arithmetic that must stay apart; give it -ffp-contract=off)",
      "CK_BAD_PACKING (a `packed` input was not packed by this code for these sizes)",
  };
  const bool known = status < 0 && status >= -(int64_t)(sizeof reasons / sizeof *reasons);
  return refuse(error, "kernel '%s' returned %d, %s", kernel->description->name, (int)status,
                known ? reasons[-status - 1] : "an unknown error");
}

void ckrt_advise_fresh(void *memory, int64_t bytes) {
#ifdef MADV_HUGEPAGE
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  const size_t skipped = -(uintptr_t)memory % HUGE_PAGE_BYTES;
  if (bytes >= (int64_t)skipped + HUGE_PAGE_BYTES)
    (void)madvise((char *)memory + skipped, ((size_t)bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                  MADV_HUGEPAGE);
#else
  (void)memory, (void)bytes;
#endif
}

static bool allocate_workspace(const CkrtCall *call, void **workspace, CkgenError *error) {
  *workspace = NULL;
  if ((uint64_t)call->bytes <= SIZE_MAX && posix_memalign(workspace, LINE_BYTES, (size_t)call->bytes) == 0) {
    ckrt_advise_fresh(*workspace, call->bytes);
    return true;
  }
  return refuse(error, "kernel '%s': out of memory for its workspace of %lld bytes", call->kernel->description->name,
                (long long)call->bytes);
}

// Preparing -----------------------------------------------------------------------------------------------------------

static void contiguous_strides(const CkgenKernel *kernel, const CkgenShape *shapes, int64_t *strides) {
  for (int at = 0; at < kernel->parameter_count; at++) {
    if (!kernel->parameters[at].strided) continue;
    const int rank = kernel->parameters[at].rank;
    int64_t stride = shapes[at].elements > 0; // those of an empty tensor are never followed, and could overflow
    for (int dimension = rank - 1; dimension > 0; dimension--)
      strides[dimension - 1] = stride *= shapes[at].dimensions[dimension];
    strides += rank - 1;
  }
}

// A signature's cost is refused only if it overflows.
static double read_cost(const CkgenSpec *signature, const int64_t *sizes) {
  CkgenShape cost;
  CkgenError overflow;
  return ckgen_shapes(signature, 1, sizes, &cost, &overflow) ? (double)cost.elements : (double)INT64_MAX;
}

static bool count_shares(CkrtCall *call, CkgenError *error) {
  const CkrtKernel *kernel = call->kernel;
  double cost = 0;
  call->shares = call->threads.count > 1 ? call->threads.count : 1;
  if (call->shares == 1 || call->threads.divides_all) return true;
  if (kernel->signature)
    cost = read_cost(kernel->signature, call->numbers);
  else if (!ckgen_estimate_cost(kernel->spec, kernel->number, call->numbers, &cost, error))
    return false;
  const double worthwhile = cost / LEAST_COST_OF_A_SHARE;
  if (worthwhile < call->shares) call->shares = worthwhile < 1 ? 1 : (int)worthwhile;
  return true;
}

// The system may promise more than it has, and end the process once that is touched.
static bool is_most_of_memory(int64_t bytes) { return bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) / 2; }

// Each share that works may need room of its own, so where memory is short the call takes fewer.
static bool plan_workspace(CkrtCall *call, CkgenError *error) {
  for (;; call->shares = (call->shares + 1) / 2) {
    call->bytes = call->code->dispatch(NULL, call->numbers, NULL, 0, CKGEN_ASK_WORKSPACE, 0, call->shares);
    if (!call->bytes) return true;
    if (call->shares == 1) break;
    if (call->bytes > 0 && !is_most_of_memory(call->bytes) && allocate_workspace(call, &call->workspace, error))
      return true;
  }
  if (call->bytes < 0) return refuse_status(call->kernel, call->bytes, error);
  return allocate_workspace(call, &call->workspace, error);
}

static bool plan_launches(CkrtCall *call, int device, CkgenError *error) {
  const Backend *backend = call->kernel->backend;
  const Site site = {call->kernel->emulates, device, call->stream};
  if (!backend->prepare(call->code->handle, call->numbers, site, &call->on_device, error)) return false;
  if (backend->workspace_of) call->bytes = backend->workspace_of(call->on_device);
  return true;
}

static bool plan_phases(CkrtCall *call, const CkgenShape *shapes, int device, CkgenError *error) {
  const CkrtKernel *kernel = call->kernel;
  bool writes = false;
  for (int at = 0; at < kernel->description->parameter_count; at++)
    writes |= kernel->description->parameters[at].direction != CKGEN_IN && shapes[at].elements;
  // Generated C is given even an empty call, so that `ckgen check` tests what it does with one.
  if (!writes && !call->code->checks_calls) return true;
  if (kernel->variants && !find_variant(kernel->variants, call->numbers, &call->code, error)) return false;
  mark_in_place(call->code->signature, &call->layout);
  if (call->code->launcher) return true;
  if (kernel->backend) return plan_launches(call, device, error);
  call->phases = (int)call->code->dispatch(NULL, call->numbers, NULL, 0, CKGEN_ASK_PHASES, 0, call->shares);
  return call->phases < 0 ? refuse_status(kernel, call->phases, error) : plan_workspace(call, error);
}

static bool fill_call(CkrtCall *call, const int64_t *sizes, const int64_t *strides, int device, CkgenShape *shapes,
                      CkgenError *error) {
  const CkgenKernel *kernel = call->kernel->description;
  int64_t *own_strides = call->numbers + kernel->size_count;
  if (!ckrt_shapes(call->kernel, sizes, shapes, error)) return false;
  for (int at = 0; at < kernel->size_count; at++) call->numbers[at] = sizes[at];
  if (strides)
    memcpy(own_strides, strides, (size_t)count_strides(kernel) * sizeof *strides);
  else
    contiguous_strides(kernel, shapes, own_strides);
  return lay_out(kernel, shapes, own_strides, &call->layout, error) && count_shares(call, error) &&
         plan_phases(call, shapes, device, error);
}

bool ckrt_prepare(const CkrtKernel *kernel, const int64_t *sizes, const int64_t *strides, const CkrtPlace *place,
                  CkrtCall **call, CkgenError *error) {
  const CkgenKernel *description = kernel->description;
  *call = NULL;
  if (place && !kernel->backend && (place->device || place->stream))
    return refuse(error, "kernel '%s' runs on the CPU, which takes no device and no stream", description->name);
  if (place && place->threads && place->threads->count > 1 && !place->threads->run)
    return refuse(error, "the pool has no function to run shares with");
  CkrtCall *made =
      calloc(1, sizeof *made + (size_t)(description->size_count + count_strides(description)) * sizeof *sizes);
  CkgenShape *shapes = calloc((size_t)description->parameter_count, sizeof *shapes);
  if (made) {
    made->kernel = kernel;
    made->shapes = shapes;
    made->code = &kernel->code;
    if (place) made->stream = place->stream;
    if (place && place->threads && !kernel->backend) made->threads = *place->threads;
    atomic_flag_clear(&made->in_use);
  }
  if (made && shapes ? fill_call(made, sizes, strides, place ? place->device : 0, shapes, error)
                     : refuse(error, "out of memory"))
    *call = made;
  else
    ckrt_release(made);
  if (!made) free(shapes);
  return *call != NULL;
}

void ckrt_release(CkrtCall *call) {
  if (!call) return;
  free_layout(&call->layout);
  if (call->on_device) call->kernel->backend->release(call->on_device);
  free(call->workspace);
  free(call->shapes);
  free(call);
}

// Running -------------------------------------------------------------------------------------------------------------

typedef struct {
  const CkrtCall *call;
  void *const *arguments;
  void *workspace;
  int phase;
  int64_t status; // a bad call gives the same one in every share
} Progress;

static void run_share(void *data, int share) {
  Progress *progress = data;
  const CkrtCall *call = progress->call;
  const int64_t status = call->code->dispatch(progress->arguments, call->numbers, progress->workspace, call->bytes,
                                              progress->phase, share, call->shares);
  if (!share) progress->status = status;
}

static bool run_phases(const CkrtCall *call, void *const *arguments, void *workspace, const CkrtThreads *threads,
                       CkgenError *error) {
  if (!threads && call->shares > 1) threads = &call->threads;
  Progress progress = {call, arguments, workspace, 0, 0};
  for (; progress.phase < call->phases && !progress.status; progress.phase++)
    if (threads)
      threads->run(threads->context, run_share, &progress, call->shares);
    else
      run_share(&progress, 0);
  if (!progress.status) return true;
  return check_pointers(call->kernel->description, &call->layout, arguments, error) &&
         refuse_status(call->kernel, progress.status, error);
}

// Generated C makes its own tests, but only once it has read the scalars.
static bool may_start(const CkrtCall *call, void *const *arguments, CkgenError *error) {
  const CkgenKernel *kernel = call->kernel->description;
  bool needs_test = !call->code->checks_calls;
  for (int at = 0; at < kernel->parameter_count && !needs_test; at++) needs_test = !arguments[at];
  return (!needs_test || check_pointers(kernel, &call->layout, arguments, error)) &&
         (call->kernel->backend || check_packing(kernel, call->shapes, arguments, error));
}

// A device takes a misaligned element as a fault that ends its context.
static bool launch(const CkrtCall *call, void *const *arguments, Means means, CkgenError *error) {
  const CkgenKernel *kernel = call->kernel->description;
  const Backend *backend = call->kernel->backend;
  void *found[MOST_DEVICE_ARGUMENTS];
  if (backend->find_addresses && !backend->find_addresses(kernel, arguments, found, error)) return false;
  void *const *addresses = backend->find_addresses ? found : arguments;
  if (!check_pointers(kernel, &call->layout, addresses, error)) return false;
  for (int at = 0; at < kernel->parameter_count; at++)
    if ((uintptr_t)addresses[at] % (unsigned)(kernel->records[at] ? kernel->records[at]->alignment
                                                                  : ckgen_dtype(kernel->parameters[at].dtype)->bytes))
      return refuse(error, "kernel '%s': '%s' is not aligned to its elements", kernel->name,
                    kernel->parameters[at].name);
  if (call->on_device) return backend->run(call->on_device, kernel, arguments, call->numbers, means, error);
  const int status = call->code->launcher ? call->code->launcher(arguments, call->numbers, means.stream) : 0;
  return !status || refuse_status(call->kernel, status, error);
}

int device_for(const CkrtCall *call) {
  return call->on_device && call->kernel->backend->device_of ? call->kernel->backend->device_of(call->on_device) : -1;
}

const void *ckrt_image(const CkrtCall *call, size_t *bytes) {
  const Blob image =
      call->on_device && call->kernel->backend->image_of ? call->kernel->backend->image_of(call->on_device) : (Blob){0};
  *bytes = image.length;
  return image.data;
}

bool ckrt_run(CkrtCall *call, void *const *arguments, CkgenError *error) {
  return ckrt_run_in(call, arguments, call->stream, error);
}

bool ckrt_run_in(CkrtCall *call, void *const *arguments, void *stream, CkgenError *error) {
  return run_with(call, arguments, (Means){.stream = stream}, error);
}

bool run_with(CkrtCall *call, void *const *arguments, Means means, CkgenError *error) {
  if (call->kernel->backend) return launch(call, arguments, means, error);
  if (!may_start(call, arguments, error)) return false;
  if (!call->bytes) return run_phases(call, arguments, NULL, means.threads, error);
  // A thread that finds the workspace taken has one of its own for this run.
  const bool is_taken = atomic_flag_test_and_set_explicit(&call->in_use, memory_order_acquire);
  void *workspace = call->workspace;
  if (is_taken && !allocate_workspace(call, &workspace, error)) return false;
  const bool done = run_phases(call, arguments, workspace, means.threads, error);
  if (is_taken)
    free(workspace);
  else
    atomic_flag_clear_explicit(&call->in_use, memory_order_release);
  return done;
}

bool ckrt_call(const CkrtKernel *kernel, const int64_t *sizes, void *const *arguments, const CkrtPlace *place,
               CkgenError *error) {
  CkrtCall *call;
  const bool done = ckrt_prepare(kernel, sizes, NULL, place, &call, error) && ckrt_run(call, arguments, error);
  ckrt_release(call);
  return done;
}
