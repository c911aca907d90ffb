// Those functions of CUDA's driver that the runtime calls, over one device whose streams do their work at once. So a
// fault comes back from the launch that has it, and does not spoil the context.
#include "runtime/emu/ptx/machine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CONTEXTS = 16, MOST_NESTED = 16, SHARED_BYTES = 48 << 10, DEFAULT_ARCHITECTURE = 90, VERSION = 13000 };
enum { MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76, HAS_POOLS = 115 };

static char contexts[MOST_CONTEXTS]; // only their addresses count; the first is the primary one
static int context_count = 1;

static _Thread_local char *stack[MOST_NESTED];
static _Thread_local int depth;
static _Thread_local const void *captured;

// The first ends a call if the condition fails, and the others start one.
#define REQUIRE(condition, ...)                                                                                        \
  if (!(condition)) return end_with(__VA_ARGS__)
#define BEGIN_ON(device)                                                                                               \
  begin_call();                                                                                                        \
  REQUIRE((device) == 0, BAD_DEVICE, "there is no device %d", device)
#define BEGIN_IN_CONTEXT()                                                                                             \
  begin_call();                                                                                                        \
  REQUIRE(depth, BAD_CONTEXT, "no context is current")
#define REFUSE_IN_CAPTURE() REQUIRE(!captured, BAD_VALUE, "%s is called while a graph is captured", __func__)

EXPORTED void ckemu_capture(const void *stream) { captured = stream; }

EXPORTED int cuGetErrorString(int error, const char **text) {
  *text = error ? "the emulator refused the call" : "no error";
  return SUCCESS;
}

// Devices and contexts ------------------------------------------------------------------------------------------------

// Gives 0 for a bad one.
static int architecture(void) {
  const char *chosen = getenv("CKGEN_EMULATED_SM");
  if (!chosen || !*chosen) return DEFAULT_ARCHITECTURE;
  return chosen[strspn(chosen, "0123456789")] || strlen(chosen) > 3 ? 0 : (int)strtol(chosen, NULL, 10);
}

EXPORTED int cuInit(unsigned flags) {
  begin_call();
  REQUIRE(!flags && architecture(), BAD_VALUE, "CKGEN_EMULATED_SM must be a number such as 80");
  return end_call();
}

EXPORTED int cuDriverGetVersion(int *version) {
  *version = VERSION;
  return SUCCESS;
}

EXPORTED int cuDeviceGet(int *device, int number) {
  BEGIN_ON(number);
  *device = number;
  return end_call();
}

EXPORTED int cuDeviceGetAttribute(int *value, int attribute, int device) {
  BEGIN_ON(device);
  REQUIRE(attribute == MAJOR_CAPABILITY || attribute == MINOR_CAPABILITY || attribute == HAS_POOLS, BAD_VALUE,
          "attribute %d is unknown", attribute);
  *value = attribute == HAS_POOLS ? 1 : attribute == MAJOR_CAPABILITY ? architecture() / 10 : architecture() % 10;
  return end_call();
}

EXPORTED int cuDevicePrimaryCtxRetain(void **context, int device) {
  BEGIN_ON(device);
  *context = contexts;
  return end_call();
}

EXPORTED int cuCtxPushCurrent_v2(void *context) {
  begin_call();
  REQUIRE(context && depth < MOST_NESTED, BAD_CONTEXT, "no context is given, or too many are nested");
  stack[depth++] = context;
  return end_call();
}

EXPORTED int cuCtxCreate_v2(void **context, unsigned flags, int device) {
  BEGIN_ON(device);
  REQUIRE(!flags && context_count < MOST_CONTEXTS, BAD_VALUE, "flags are given, or there are too many contexts");
  *context = &contexts[context_count++];
  end_call();
  return cuCtxPushCurrent_v2(*context);
}

EXPORTED int cuCtxGetCurrent(void **context) {
  *context = depth ? stack[depth - 1] : NULL;
  return SUCCESS;
}

EXPORTED int cuCtxPopCurrent_v2(void **context) {
  BEGIN_IN_CONTEXT();
  *context = stack[--depth];
  return end_call();
}

EXPORTED int cuCtxGetDevice(int *device) {
  BEGIN_IN_CONTEXT();
  *device = 0;
  return end_call();
}

EXPORTED int cuCtxGetId(const char *context, unsigned long long *identity) {
  *identity = (unsigned long long)(context - contexts) + 1;
  return SUCCESS;
}

// Memory --------------------------------------------------------------------------------------------------------------

static void allocate(void *address) { *(uint64_t *)address = allocate_region(*(uint64_t *)address); }

EXPORTED int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  BEGIN_IN_CONTEXT();
  REFUSE_IN_CAPTURE();
  REQUIRE(bytes, BAD_VALUE, "0 bytes are asked for");
  *address = bytes;
  if (!attempt(allocate, address)) *address = 0;
  return end_call();
}

EXPORTED int cuMemFree_v2(uint64_t address) {
  begin_call();
  REQUIRE(free_region(address), BAD_VALUE, "no allocation starts at 0x%" PRIx64, address);
  return end_call();
}

EXPORTED int cuMemPoolCreate(void **pool, const int *properties) {
  enum { PINNED = 1, ON_DEVICE = 1 };
  BEGIN_ON(properties[3]);
  REQUIRE(properties[0] == PINNED && properties[2] == ON_DEVICE, BAD_VALUE, "the pool's properties are not valid");
  *pool = contexts;
  return end_call();
}

EXPORTED int cuMemPoolSetAttribute(const void *pool, int attribute, const void *value) {
  enum { RELEASE_THRESHOLD = 4 };
  return pool == contexts && attribute == RELEASE_THRESHOLD && value ? SUCCESS : BAD_VALUE;
}

EXPORTED int cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes, const void *pool, const void *stream) {
  (void)stream;
  return pool == contexts ? cuMemAlloc_v2(address, bytes) : BAD_VALUE;
}

EXPORTED int cuMemFreeAsync(uint64_t address, const void *stream) {
  (void)stream;
  return cuMemFree_v2(address);
}

static bool find_bytes(uint64_t address, size_t bytes, Place *place) {
  Region *region = find_allocation(address);
  *place = (Place){region, region ? address - region->address : 0};
  return region && place->offset <= region->bytes && bytes <= region->bytes - place->offset;
}

EXPORTED int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
  Place place;
  BEGIN_IN_CONTEXT();
  REFUSE_IN_CAPTURE();
  REQUIRE(find_bytes(to, bytes, &place), BAD_VALUE, "no allocation holds %zu bytes at 0x%" PRIx64, bytes, to);
  memcpy(place.region->data + place.offset, from, bytes);
  mark_initialised(place.region, place.offset, bytes, true);
  return end_call();
}

EXPORTED int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
  Place place;
  BEGIN_IN_CONTEXT();
  REFUSE_IN_CAPTURE();
  REQUIRE(find_bytes(from, bytes, &place), BAD_VALUE, "no allocation holds %zu bytes at 0x%" PRIx64, bytes, from);
  const int64_t missing = first_uninitialised(place.region, place.offset, bytes);
  REQUIRE(missing < 0, BAD_VALUE, "byte %" PRId64 " of an allocation is uninitialised: nothing wrote it", missing);
  memcpy(to, place.region->data + place.offset, bytes);
  return end_call();
}

// Kernels -------------------------------------------------------------------------------------------------------------

typedef struct {
  const char *text;
  Module *module;
} Loading;

static void load(void *data) {
  Loading *loading = data;
  Module *module = loading->module = zeroed(1, sizeof *module);
  module->context = stack[depth - 1];
  parse_module(loading->text, module);
  if (module->architecture > architecture())
    fail(WRONG_ARCHITECTURE, "the PTX is for sm_%d, and the device is sm_%d", module->architecture, architecture());
}

EXPORTED int cuModuleLoadData(Module **module, const void *text) {
  Loading loading = {text, NULL};
  BEGIN_IN_CONTEXT();
  if (attempt(load, &loading))
    *module = loading.module;
  else
    free_module(loading.module);
  return end_call();
}

EXPORTED int cuModuleUnload(Module *module) {
  free_module(module);
  return SUCCESS;
}

EXPORTED int cuModuleGetFunction(Function **function, Module *module, const char *name) {
  begin_call();
  for (int at = 0; at < module->functions.count; at++) {
    *function = &module->functions.items[at];
    if ((*function)->is_kernel && !strcmp((*function)->name, name)) return end_call();
  }
  return end_with(NOT_FOUND, "the module has no kernel '%s'", name);
}

static void run(void *launch) { run_kernel(launch); }

EXPORTED int cuLaunchKernel(const Function *kernel, unsigned blocks, unsigned grid_height, unsigned grid_depth,
                            unsigned threads, unsigned height, unsigned block_depth, unsigned shared_bytes,
                            const void *stream, void *const *arguments, void *const *extra) {
  BEGIN_IN_CONTEXT();
  REQUIRE(!captured || stream == captured, BAD_VALUE, "%s is launched beside the stream that is captured",
          kernel->name);
  REQUIRE(stack[depth - 1] == kernel->module->context, BAD_CONTEXT, "%s belongs to another context", kernel->name);
  REQUIRE(grid_height == 1 && grid_depth == 1 && height == 1 && block_depth == 1 && !shared_bytes && !extra, BAD_VALUE,
          "only grids and blocks of one dimension, with static shared memory, are emulated");
  REQUIRE(blocks && blocks <= INT32_MAX && threads &&
              threads <= (unsigned)(kernel->most_threads ? kernel->most_threads : MOST_THREADS) &&
              threads <= MOST_THREADS,
          BAD_VALUE, "%s cannot have %u blocks of %u threads", kernel->name, blocks, threads);
  attempt(run, &(Launch){kernel, blocks, (int)threads, arguments, NULL, SHARED_BYTES});
  return end_call();
}

EXPORTED int cuStreamSynchronize(const void *stream) {
  (void)stream;
  begin_call();
  REFUSE_IN_CAPTURE();
  return end_call();
}
