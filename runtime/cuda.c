// Runs a kernel on a CUDA device. Each variant is compiled when a call first needs it, once for each context.
#include "runtime/cuda.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76 };

typedef struct Resident {
  Context context;
  unsigned long long identity; // of the context, whose address a later one may have
  int variant;
  DeviceModule module;
  struct Resident *next;
} Resident;

typedef struct {
  const Driver *driver;
  Order order;
  const char *cache;
  CkgenDeviceCode *code;
  Resident *_Atomic residents; // only ever added to; threads that race each add their own
} DeviceKernel;

typedef struct {
  const Driver *driver;
  Context context;
  int device;
  Pool pool; // NULL if it has no workspace
  CkgenPlan plan;
  DeviceFunction functions[];
} DeviceCall;

static void close_kernel(void *handle) {
  DeviceKernel *kernel = handle;
  CkgenError unwanted;
  for (Resident *resident = kernel->residents, *next; resident; resident = next) {
    next = resident->next;
    if (enter_context(kernel->driver, resident->context, &unwanted)) {
      kernel->driver->unload_module(resident->module);
      leave_context(kernel->driver);
    }
    free(resident);
  }
  ckgen_free_device_code(kernel->code);
  free(kernel);
}

static bool is_there(bool emulates, CkgenError *error) {
  char version[64];
  const Driver *driver = open_driver(emulates, error);
  return driver && identify_nvrtc(driver, version, sizeof version, error);
}

static bool make_code(Order order, const CkrtOptions *options, Code *code, CkgenError *error) {
  if (!is_there(options->emulate, error)) return false;
  DeviceKernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return refuse(error, "out of memory");
  *kernel = (DeviceKernel){.driver = open_driver(options->emulate, error), .order = order, .cache = options->cache};
  *code = (Code){.handle = kernel, .close = close_kernel};
  if (!ckgen_generate_device(order.spec, order.kernel, order.target, order.strategy, &kernel->code, error))
    return false;
  code->signature = ckgen_device_signature(kernel->code);
  return true;
}

// Preparing, with the context current ---------------------------------------------------------------------------------

typedef struct {
  const Driver *driver;
  const char *source;
  int architecture;
  DeviceModule *module;
} Variant;

static bool build_variant(const void *context, Blob *built, CkgenError *error) {
  const Variant *variant = context;
  return compile_with_nvrtc(variant->driver, variant->source, variant->architecture, built, error);
}

static bool load_built(const void *context, Blob built, CkgenError *error) {
  const Variant *variant = context;
  return driver_succeeds(variant->driver, variant->driver->load_module(variant->module, built.data), "load the kernel",
                         error);
}

static bool load_variant(const DeviceKernel *kernel, int device, const CkgenPlan *plan, DeviceModule *module,
                         CkgenError *error) {
  const Driver *driver = kernel->driver;
  int major = 0, minor = 0;
  char version[64], identity[128];
  if (!driver_succeeds(driver, driver->get_attribute(&major, MAJOR_CAPABILITY, device), "describe the device", error) ||
      !driver_succeeds(driver, driver->get_attribute(&minor, MINOR_CAPABILITY, device), "describe the device", error) ||
      !identify_nvrtc(driver, version, sizeof version, error))
    return false;
  snprintf(identity, sizeof identity, "%s %d.%d %d", version, major, minor, plan->variant);
  const Variant variant = {driver, plan->source, 10 * major + minor, module};
  Blob built;
  const bool loaded =
      load_cached(kernel->order, kernel->cache, (Maker){identity, build_variant, load_built, &variant}, &built, error);
  free(built.data);
  return loaded;
}

static const Resident *find_resident(DeviceKernel *kernel, const DeviceCall *call, CkgenError *error) {
  Resident wanted = {.context = call->context, .variant = call->plan.variant};
  if (!driver_succeeds(call->driver, call->driver->get_context_identity(call->context, &wanted.identity),
                       "identify the context", error))
    return NULL;
  for (const Resident *known = kernel->residents; known; known = known->next)
    if (known->identity == wanted.identity && known->variant == wanted.variant) return known;
  Resident *made = malloc(sizeof *made);
  if (made ? !load_variant(kernel, call->device, &call->plan, &wanted.module, error)
           : !refuse(error, "out of memory")) {
    free(made);
    return NULL;
  }
  *made = wanted;
  for (made->next = kernel->residents; !atomic_compare_exchange_weak(&kernel->residents, &made->next, made);) {
  }
  return made;
}

static bool find_functions(DeviceKernel *kernel, DeviceCall *call, CkgenError *error) {
  const Driver *driver = call->driver;
  const Resident *resident =
      driver_succeeds(driver, driver->get_context_device(&call->device), "tell the context's device", error)
          ? find_resident(kernel, call, error)
          : NULL;
  for (int at = 0; resident && at < call->plan.launch_count; at++)
    if (!driver_succeeds(driver,
                         driver->get_function(&call->functions[at], resident->module, call->plan.launches[at].name),
                         "find the kernel", error))
      return false;
  return resident && (!call->plan.workspace_bytes || find_pool(driver, call->device, &call->pool, error));
}

static bool prepare(void *handle, const int64_t *sizes, Site site, void **call, CkgenError *error) {
  DeviceKernel *kernel = handle;
  CkgenPlan plan;
  if (!ckgen_plan_launches(kernel->code, sizes, &plan, error)) return false;
  DeviceCall *made = *call = malloc(sizeof *made + (size_t)plan.launch_count * sizeof *made->functions);
  if (!made) {
    free(plan.launches);
    return refuse(error, "out of memory");
  }
  *made = (DeviceCall){.driver = kernel->driver, .plan = plan};
  if (!find_context(made->driver, site.device, &made->context, error) ||
      !enter_context(made->driver, made->context, error))
    return false;
  const bool found = find_functions(kernel, made, error);
  leave_context(made->driver);
  return found;
}

static int number_of(const void *call) { return ((const DeviceCall *)call)->device; }

static int64_t workspace_of(const void *call) { return ((const DeviceCall *)call)->plan.workspace_bytes; }

static void release_call(void *call) {
  free(((DeviceCall *)call)->plan.launches);
  free(call);
}

// Launching -----------------------------------------------------------------------------------------------------------

// Unless the caller has one, the workspace is taken and given back in the stream's order, so nothing waits, and runs on
// several streams do not meet.
static bool launch_all(const DeviceCall *call, void **places, DeviceAddress *workspace, Stream stream,
                       CkgenError *error) {
  const Driver *driver = call->driver;
  const size_t bytes = *workspace ? 0 : (size_t)call->plan.workspace_bytes;
  if (bytes && !driver_succeeds(driver, driver->allocate_in_stream(workspace, bytes, call->pool, stream),
                                "allocate the workspace", error))
    return false;
  bool launched = true;
  for (int at = 0; at < call->plan.launch_count && launched; at++) {
    const CkgenLaunch launch = call->plan.launches[at];
    launched =
        !launch.blocks || driver_succeeds(driver,
                                          driver->launch(call->functions[at], (unsigned)launch.blocks, 1, 1,
                                                         (unsigned)launch.threads, 1, 1, 0, stream, places, NULL),
                                          "run the kernel", error);
  }
  const int result = bytes ? driver->release_in_stream(*workspace, stream) : 0;
  return launched && driver_succeeds(driver, result, "free the workspace", error);
}

static bool run(const void *prepared, const CkgenKernel *kernel, void *const *arguments, const int64_t *numbers,
                Means means, CkgenError *error) {
  const DeviceCall *call = prepared;
  const void *places[MOST_DEVICE_ARGUMENTS];
  DeviceAddress workspace = (uintptr_t)means.workspace;
  const int count = kernel->parameter_count + kernel->size_count + count_strides(kernel);
  for (int at = 0; at < kernel->parameter_count; at++)
    places[at] = is_passed_by_value(&kernel->parameters[at]) ? arguments[at] : (const void *)&arguments[at];
  for (int at = kernel->parameter_count; at < count; at++) places[at] = numbers++;
  for (int at = 0; at < call->plan.given_count; at++) places[count + at] = &call->plan.given[at];
  places[count + call->plan.given_count] = &workspace;
  if (!enter_context(call->driver, call->context, error)) return false;
  const bool launched = launch_all(call, (void **)places, &workspace, means.stream, error);
  leave_context(call->driver);
  return launched;
}

const Backend CUDA_BACKEND = {.is_there = is_there,
                              .make_code = make_code,
                              .prepare = prepare,
                              .device_of = number_of,
                              .run = run,
                              .workspace_of = workspace_of,
                              .release = release_call,
                              .allocate = allocate_on_cuda,
                              .free = free_on_cuda,
                              .copy_in = copy_to_cuda,
                              .copy_out = copy_from_cuda,
                              .wait = wait_for_cuda};
