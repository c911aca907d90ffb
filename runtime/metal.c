// Runs a kernel on an Apple GPU, with the code that generated launchers have. Metal keeps its own cache of compiled
// source.
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CK_BAD_SIZE = -1, CK_NULL = -4, CK_NO_MEMORY = -5, CK_DEVICE = -7 };

// NOLINTBEGIN
#include "gen/emit_msl/encode.inc"
// NOLINTEND

enum { MOST_BUFFERS = 31, MOST_QUEUED = 32, STATUS_ERROR = 5 };

// Opening -------------------------------------------------------------------------------------------------------------

typedef struct {
  ckg_objc objc;
  void *(*create_device)(void), *(*copy_devices)(void);
  void *device, *queue; // the second is NULL if Metal cannot be used
  CkgenError absence;

  // The command buffers of calls that were given none, and the first failure among those that have ended.
  pthread_mutex_t lock;
  void *queued[MOST_QUEUED];
  int queued_count;
  ckg_reason failure;
} Metal;

static Metal real = {.lock = PTHREAD_MUTEX_INITIALIZER}, emulated = {.lock = PTHREAD_MUTEX_INITIALIZER};

// A process with no window server, as under ssh or launchd, may have no default device and yet have one.
static void *choose_device(const Metal *metal) {
  void *device = metal->create_device();
  if (device) return device;
  void *all = metal->copy_devices();
  if (!all) return NULL;
  device = ckg_get(&metal->objc, all, "firstObject");
  if (device) ckg_get(&metal->objc, device, "retain");
  ckg_tell(&metal->objc, all, "release");
  return device;
}

static void start(Metal *metal, void *objc, void *framework) {
  static const Symbol functions[] = {{"objc_msgSend", offsetof(ckg_objc, send)},
                                     {"sel_registerName", offsetof(ckg_objc, selector)},
                                     {"objc_getClass", offsetof(ckg_objc, class_named)},
                                     {"objc_autoreleasePoolPush", offsetof(ckg_objc, push_pool)},
                                     {"objc_autoreleasePoolPop", offsetof(ckg_objc, pop_pool)},
                                     {"objc_setAssociatedObject", offsetof(ckg_objc, associate)},
                                     {NULL, 0}},
                      creator[] = {{"MTLCreateSystemDefaultDevice", offsetof(Metal, create_device)},
                                   {"MTLCopyAllDevices", offsetof(Metal, copy_devices)},
                                   {NULL, 0}};
  if (!find_symbols(objc, functions, &metal->objc) && !find_symbols(framework, creator, metal))
    metal->device = choose_device(metal);
  if (metal->device) metal->queue = ckg_get(&metal->objc, metal->device, "newCommandQueue");
  if (!metal->queue) set_error(&metal->absence, "Metal finds no device");
}

// Without CoreGraphics there is no default device.
static void open_real(void) {
  void *objc = open_library("/usr/lib/libobjc.A.dylib", RTLD_LAZY),
       *framework = open_library("/System/Library/Frameworks/Metal.framework/Metal", RTLD_LAZY);
  if (objc && framework && open_library("/System/Library/Frameworks/Foundation.framework/Foundation", RTLD_LAZY) &&
      open_library("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics", RTLD_LAZY))
    start(&real, objc, framework);
  else
    set_error(&real.absence, "this system has no Metal");
}

static void open_emulated(void) {
  void *library = open_emulator(&emulated.absence);
  const char *(*find_fault)(void) = NULL;
  if (!library || find_symbols(library, (const Symbol[]){{"ckemu_metal_fault", 0}, {NULL, 0}}, &find_fault)) return;
  if (*find_fault())
    set_error(&emulated.absence, "%s", find_fault());
  else
    start(&emulated, library, library);
}

static Metal *open_metal(bool emulates, CkgenError *error) {
  static pthread_once_t once[] = {PTHREAD_ONCE_INIT, PTHREAD_ONCE_INIT};
  Metal *metal = emulates ? &emulated : &real;
  pthread_once(&once[emulates], emulates ? open_emulated : open_real);
  if (!metal->queue) *error = metal->absence;
  return metal->queue ? metal : NULL;
}

static bool is_there(bool emulates, CkgenError *error) { return open_metal(emulates, error) != NULL; }

static bool refuse_as(const Metal *metal, const char *doing, const ckg_reason *reason, CkgenError *error) {
  return refuse(error, "%s cannot %s: %s", metal == &emulated ? "the emulator" : "Metal", doing, reason->text);
}

// The runtime's own queue, with its lock held and in a pool -----------------------------------------------------------

static void await(const Metal *metal, void *commands, ckg_reason *failure) {
  ckg_tell(&metal->objc, commands, "waitUntilCompleted");
  if (ckg_count(&metal->objc, commands, "status") == STATUS_ERROR && !*failure->text)
    ckg_explain(&metal->objc, failure, "the command buffer failed", ckg_get(&metal->objc, commands, "error"));
}

static void end_oldest(Metal *metal) {
  await(metal, metal->queued[0], &metal->failure);
  ckg_tell(&metal->objc, metal->queued[0], "release");
  memmove((void *)metal->queued, (void *)(metal->queued + 1), (size_t)--metal->queued_count * sizeof *metal->queued);
}

static void submit(Metal *metal, void *commands) {
  pthread_mutex_lock(&metal->lock);
  if (metal->queued_count == MOST_QUEUED) end_oldest(metal);
  metal->queued[metal->queued_count++] = ckg_get(&metal->objc, commands, "retain");
  ckg_tell(&metal->objc, commands, "commit");
  pthread_mutex_unlock(&metal->lock);
}

// Memory --------------------------------------------------------------------------------------------------------------

// The caller commits a command buffer of its own.
static bool wait_for(Site site, CkgenError *error) {
  Metal *metal = open_metal(site.emulates, error);
  if (!metal) return false;
  ckg_reason failure = {""};
  void *pool = metal->objc.push_pool();
  if (site.stream) {
    await(metal, site.stream, &failure);
  } else {
    pthread_mutex_lock(&metal->lock);
    while (metal->queued_count) end_oldest(metal);
    failure = metal->failure;
    *metal->failure.text = '\0';
    pthread_mutex_unlock(&metal->lock);
  }
  metal->objc.pop_pool(pool);
  return !*failure.text || refuse_as(metal, "run the kernel", &failure, error);
}

static bool allocate(Site site, size_t bytes, void **memory, CkgenError *error) {
  const Metal *metal = open_metal(site.emulates, error);
  if (!metal) return false;
  CkrtBuffer *made = calloc(1, sizeof *made);
  if (made && bytes <= ckg_count(&metal->objc, metal->device, "maxBufferLength"))
    made->buffer = CKG_SEND(&metal->objc, void *, (void *, void *, uint64_t, uint64_t), metal->device,
                            "newBufferWithLength:options:", bytes, 0);
  if (made && made->buffer) return (*memory = made) != NULL;
  free(made);
  return refuse(error, "Metal cannot allocate %zu bytes", bytes);
}

static void release_memory(Site site, void *memory) {
  CkgenError unwanted;
  ckg_tell(&open_metal(site.emulates, &unwanted)->objc, ((CkrtBuffer *)memory)->buffer, "release");
  free(memory);
}

static char *reach(Site site, const CkrtBuffer *memory, size_t bytes, CkgenError *error) {
  site.stream = NULL;
  if (!wait_for(site, error)) return NULL;
  const ckg_objc *objc = &open_metal(site.emulates, error)->objc;
  const uint64_t length = ckg_count(objc, memory->buffer, "length"), offset = (uint64_t)memory->offset;
  char *contents = offset <= length && bytes <= length - offset ? ckg_get(objc, memory->buffer, "contents") : NULL;
  if (!contents) set_error(error, "the buffer is too short, or private to the device");
  return contents ? contents + offset : NULL;
}

static bool copy_in(Site site, void *memory, const void *from, size_t bytes, CkgenError *error) {
  char *to = reach(site, memory, bytes, error);
  return to && memcpy(to, from, bytes);
}

static bool copy_out(Site site, void *to, const void *memory, size_t bytes, CkgenError *error) {
  const char *from = reach(site, memory, bytes, error);
  return from && memcpy(to, from, bytes);
}

// Kernels -------------------------------------------------------------------------------------------------------------

typedef struct Known {
  ckg_function function;
  struct Known *next;
} Known;

typedef struct {
  Metal *metal;
  CkgenDeviceCode *code;
  void *library;        // prebuilt, or NULL
  Known *_Atomic known; // only ever added to; threads that race each add their own
} MetalKernel;

typedef struct {
  const MetalKernel *kernel;
  CkgenPlan plan;
  ckg_dispatch dispatches[];
} MetalCall;

static void close_kernel(void *handle) {
  MetalKernel *kernel = handle;
  for (Known *known = kernel->known, *next; known; known = next) {
    for (ckg_pipeline *pipeline = known->function.pipelines, *later; pipeline; pipeline = later) {
      later = pipeline->next;
      ckg_tell(&kernel->metal->objc, pipeline->state, "release");
      free(pipeline);
    }
    next = known->next;
    free(known);
  }
  if (kernel->library) ckg_tell(&kernel->metal->objc, kernel->library, "release");
  ckgen_free_device_code(kernel->code);
  free(kernel);
}

static bool load_library(MetalKernel *kernel, const char *path, CkgenError *error) {
  const ckg_objc *objc = &kernel->metal->objc;
  void *pool = objc->push_pool(), *name = ckg_string(objc, NULL, path), *failure = NULL;
  ckg_reason reason;
  if (name)
    kernel->library = CKG_SEND(
        objc, void *, (void *, void *, void *, void **), kernel->metal->device,
        "newLibraryWithURL:error:", ckg_ask(objc, objc->class_named("NSURL"), "fileURLWithPath:", name), &failure);
  if (!kernel->library) ckg_explain(objc, &reason, path, failure);
  objc->pop_pool(pool);
  return kernel->library || refuse_as(kernel->metal, "load the library", &reason, error);
}

static bool make_code(Order order, const CkrtOptions *options, Code *code, CkgenError *error) {
  Metal *metal = open_metal(options->emulate, error);
  if (!metal) return false;
  MetalKernel *kernel = calloc(1, sizeof *kernel);
  if (!kernel) return refuse(error, "out of memory");
  kernel->metal = metal;
  *code = (Code){.handle = kernel, .close = close_kernel};
  if (!ckgen_generate_device(order.spec, order.kernel, order.target, order.strategy, &kernel->code, error))
    return false;
  code->signature = ckgen_device_signature(kernel->code);
  return !options->library || load_library(kernel, options->library, error);
}

static ckg_function *find_function(MetalKernel *kernel, CkgenLaunch launch, const char *source) {
  for (Known *known = kernel->known; known; known = known->next)
    if (known->function.name == launch.name) return &known->function;
  Known *made = malloc(sizeof *made);
  if (!made) return NULL;
  *made = (Known){{launch.name, "", source, launch.threads, NULL}, kernel->known};
  while (!atomic_compare_exchange_weak(&kernel->known, &made->next, made)) continue;
  return &made->function;
}

static bool prepare(void *handle, const int64_t *sizes, Site site, void **call, CkgenError *error) {
  MetalKernel *kernel = handle;
  const Metal *metal = kernel->metal;
  CkgenPlan plan;
  if (site.device) return refuse(error, "Metal takes its device from the command buffer, and no number");
  if (!ckgen_plan_launches(kernel->code, sizes, &plan, error)) return false;
  MetalCall *made = *call = malloc(sizeof *made + (size_t)plan.launch_count * sizeof *made->dispatches);
  if (!made) {
    free(plan.launches);
    return refuse(error, "out of memory");
  }
  *made = (MetalCall){kernel, plan};
  ckg_reason reason = {"out of memory"};
  void *pool = metal->objc.push_pool(),
       *device = site.stream ? ckg_get(&metal->objc, site.stream, "device") : metal->device;
  bool ready = true;
  for (int at = 0; at < plan.launch_count && ready; at++) {
    ckg_function *function = find_function(kernel, plan.launches[at], plan.source);
    made->dispatches[at] = (ckg_dispatch){function, plan.launches[at].blocks};
    ready = function && ckg_find_state(&metal->objc, function, device, kernel->library, plan.is_small, &reason);
  }
  metal->objc.pop_pool(pool);
  return ready || refuse_as(metal, "load the kernel", &reason, error);
}

static void release_call(void *call) {
  free(((MetalCall *)call)->plan.launches);
  free(call);
}

// Calls ---------------------------------------------------------------------------------------------------------------

static int list_buffers(const CkgenKernel *kernel, void *const *arguments, ckg_buffer *buffers) {
  int count = 0;
  for (int at = 0; at < kernel->parameter_count; at++) {
    const CkgenParameter *parameter = &kernel->parameters[at];
    if (is_passed_by_value(parameter)) continue;
    const CkrtBuffer given = arguments[at] ? *(const CkrtBuffer *)arguments[at] : (CkrtBuffer){0};
    buffers[count++] =
        (ckg_buffer){given.buffer, given.offset, ckgen_dtype(parameter->dtype)->bytes, parameter->strided};
  }
  return count;
}

static bool find_addresses(const CkgenKernel *kernel, void *const *arguments, void **addresses, CkgenError *error) {
  ckg_buffer buffers[MOST_BUFFERS];
  list_buffers(kernel, arguments, buffers);
  for (int at = 0, buffer = 0; at < kernel->parameter_count; at++) {
    const bool is_scalar = is_passed_by_value(&kernel->parameters[at]);
    if (!is_scalar && !ckg_offsets_hold(&buffers[buffer], 1))
      return refuse(error, "kernel '%s': the offset of '%s' is negative, or not aligned to its elements", kernel->name,
                    kernel->parameters[at].name);
    addresses[at] = is_scalar ? arguments[at] : ckg_place(buffers, buffer++);
  }
  return true;
}

static bool run(const void *prepared, const CkgenKernel *kernel, void *const *arguments, const int64_t *numbers,
                Means means, CkgenError *error) {
  const MetalCall *call = prepared;
  Metal *metal = call->kernel->metal;
  ckg_buffer buffers[MOST_BUFFERS];
  int64_t words[MOST_DEVICE_ARGUMENTS] = {0};
  int count = 0;
  for (int at = 0; at < kernel->parameter_count; at++)
    if (is_passed_by_value(&kernel->parameters[at]))
      words[count++] = ckg_word(arguments[at], (size_t)ckgen_dtype(kernel->parameters[at].dtype)->bytes);
  for (int at = 0; at < kernel->size_count + count_strides(kernel); at++) words[count++] = numbers[at];
  for (int at = 0; at < call->plan.given_count; at++) words[count++] = call->plan.given[at];
  const ckg_work work = {buffers,
                         list_buffers(kernel, arguments, buffers),
                         words,
                         count ? count : 1,
                         call->dispatches,
                         call->plan.launch_count,
                         call->plan.workspace_bytes,
                         call->plan.is_small};
  ckg_reason reason = {"there is no room for its workspace, or no command buffer"};
  void *pool = metal->objc.push_pool(),
       *commands = means.stream ? means.stream : ckg_get(&metal->objc, metal->queue, "commandBuffer");
  const bool encoded = !ckg_encode(&metal->objc, commands, &work, call->kernel->library, &reason);
  if (encoded && !means.stream) submit(metal, commands);
  metal->objc.pop_pool(pool);
  return encoded || refuse_as(metal, "run the kernel", &reason, error);
}

const Backend METAL_BACKEND = {.is_there = is_there,
                               .make_code = make_code,
                               .prepare = prepare,
                               .find_addresses = find_addresses,
                               .run = run,
                               .release = release_call,
                               .allocate = allocate,
                               .free = release_memory,
                               .copy_in = copy_in,
                               .copy_out = copy_out,
                               .wait = wait_for};
