// Builds a kernel for ET-SoC with the cross compiler, and gives its launches to a loader: the caller's, or the
// emulator.
#include "runtime/runtime.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OWN_WORDS = 3, LINE_BYTES = 64 };

static const char NO_CARD[] = "the runtime does not drive an ET-SoC card";

// The emulator --------------------------------------------------------------------------------------------------------

typedef struct {
  int (*allocate)(uint64_t bytes, void *address);
  void (*free)(const void *address);
  int (*copy_in)(void *to, const void *from, uint64_t bytes), (*copy_out)(void *to, const void *from, uint64_t bytes);
  int (*launch)(const void *image, uint64_t image_bytes, const void *block, uint64_t block_bytes, uint32_t shires);
  const char *(*fault)(void);
} Emulator;

static bool find_emulator(bool emulates, Emulator *emulator, CkgenError *error) {
  static const Symbol symbols[] = {{"ckemu_allocate", offsetof(Emulator, allocate)},
                                   {"ckemu_free", offsetof(Emulator, free)},
                                   {"ckemu_copy_in", offsetof(Emulator, copy_in)},
                                   {"ckemu_copy_out", offsetof(Emulator, copy_out)},
                                   {"ckemu_launch_harts", offsetof(Emulator, launch)},
                                   {"ckemu_fault", offsetof(Emulator, fault)},
                                   {NULL, 0}};
  if (!emulates) return refuse(error, "%s", NO_CARD);
  void *library = open_emulator(error);
  return library && (!find_symbols(library, symbols, emulator) || refuse(error, "the emulator is from another build"));
}

static bool succeeds(const Emulator *emulator, int status, const char *doing, CkgenError *error) {
  return !status || refuse(error, "the emulator cannot %s: %s", doing, emulator->fault());
}

static bool allocate(Site site, size_t bytes, void **memory, CkgenError *error) {
  Emulator emulator;
  return find_emulator(site.emulates, &emulator, error) &&
         succeeds(&emulator, emulator.allocate(bytes, memory), "allocate", error);
}

static void release_memory(Site site, void *memory) {
  Emulator emulator;
  CkgenError unwanted;
  if (find_emulator(site.emulates, &emulator, &unwanted)) emulator.free(memory);
}

static bool copy_in(Site site, void *memory, const void *from, size_t bytes, CkgenError *error) {
  Emulator emulator;
  return find_emulator(site.emulates, &emulator, error) &&
         succeeds(&emulator, emulator.copy_in(memory, from, bytes), "copy", error);
}

static bool copy_out(Site site, void *to, const void *memory, size_t bytes, CkgenError *error) {
  Emulator emulator;
  return find_emulator(site.emulates, &emulator, error) &&
         succeeds(&emulator, emulator.copy_out(to, memory, bytes), "copy", error);
}

static bool wait_for(Site site, CkgenError *error) { return site.emulates || refuse(error, "%s", NO_CARD); }

// Images --------------------------------------------------------------------------------------------------------------

typedef struct Image {
  int variant;
  Blob file;
  struct Image *next;
} Image;

typedef struct {
  Order order;
  const char *cache;
  CkgenDeviceCode *code;
  Image *_Atomic images; // only ever added to; threads that race each add their own
} HartKernel;

static const char *compiler_name(void) { return environment_or("CKGEN_ET_CC", "riscv64-unknown-elf-gcc"); }

static bool refuse_compiler(int fault, CkgenError *error) {
  return refuse(error, "cannot run '%s': %s (Debian: gcc-riscv64-unknown-elf; set CKGEN_ET_CC to name another)",
                compiler_name(), reason_for(fault).text);
}

static bool identify(char *text, size_t room, CkgenError *error) {
  const int fault = identify_program(compiler_name(), strlen(compiler_name()), text, room);
  return !fault || refuse_compiler(fault, error);
}

static bool is_there(bool emulates, CkgenError *error) {
  Emulator emulator;
  char identity[MAX_PATH_BYTES];
  return find_emulator(emulates, &emulator, error) && identify(identity, sizeof identity, error);
}

static bool compile(const Scratch *scratch, const char *source, Blob *file, CkgenError *error) {
  const Path input = path_in(scratch, "kernel.c"), output = path_in(scratch, "kernel.elf");
  const char *const words[] = {compiler_name(),
                               "-march=rv64imf",
                               "-mabi=lp64f",
                               "-mcmodel=medany",
                               "-O2",
                               "-ffreestanding",
                               "-nostdlib",
                               "-mno-riscv-attribute",
                               "-Wa,-mno-arch-attr",
                               "-Wl,-Ttext=0x8005801000",
                               input.text,
                               "-o",
                               output.text,
                               NULL};
  int status = 0;
  if (!write_scratch(scratch, "kernel.c", source, strlen(source), error)) return false;
  int fault = run_program(words, scratch, "kernel.elf", &status);
  if (!fault) fault = read_scratch(scratch, status ? "log" : "kernel.elf", file);
  return fault ? refuse_compiler(fault, error) : !status || refuse(error, "'%s' failed: %.1500s", *words, file->data);
}

static bool compile_apart(const void *source, Blob *file, CkgenError *error) {
  Scratch scratch;
  if (!make_scratch(&scratch, error)) return false;
  const bool is_built = compile(&scratch, source, file, error);
  remove_scratch(&scratch);
  return is_built;
}

static bool build_image(const HartKernel *kernel, const CkgenPlan *plan, Blob *file, CkgenError *error) {
  char identity[MAX_PATH_BYTES];
  const int length = snprintf(identity, sizeof identity, "%d ", plan->variant);
  return identify(identity + length, sizeof identity - (size_t)length, error) &&
         load_cached(kernel->order, kernel->cache, (Maker){identity, compile_apart, NULL, plan->source}, file, error);
}

static const Image *find_image(HartKernel *kernel, const CkgenPlan *plan, CkgenError *error) {
  for (const Image *known = kernel->images; known; known = known->next)
    if (known->variant == plan->variant) return known;
  Image *made = calloc(1, sizeof *made);
  if (made ? !build_image(kernel, plan, &made->file, error) : !refuse(error, "out of memory")) {
    if (made) free(made->file.data);
    free(made);
    return NULL;
  }
  made->variant = plan->variant;
  for (made->next = kernel->images; !atomic_compare_exchange_weak(&kernel->images, &made->next, made);) continue;
  return made;
}

static void close_kernel(void *handle) {
  HartKernel *kernel = handle;
  for (Image *image = kernel->images, *next; image; image = next) {
    next = image->next;
    free(image->file.data);
    free(image);
  }
  ckgen_free_device_code(kernel->code);
  free(kernel);
}

static bool make_code(Order order, const CkrtOptions *options, Code *code, CkgenError *error) {
  HartKernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return refuse(error, "out of memory");
  *kernel = (HartKernel){.order = order, .cache = options->cache};
  *code = (Code){.handle = kernel, .close = close_kernel};
  if (!ckgen_generate_device(order.spec, order.kernel, order.target, order.strategy, &kernel->code, error))
    return false;
  code->signature = ckgen_device_signature(kernel->code);
  return true;
}

// Calls ---------------------------------------------------------------------------------------------------------------

typedef struct {
  const Image *image;
  CkgenPlan plan;
  bool emulates;
} HartCall;

static bool prepare(void *handle, const int64_t *sizes, Site site, void **call, CkgenError *error) {
  HartKernel *kernel = handle;
  HartCall *made = *call = calloc(1, sizeof *made);
  if (!made) return refuse(error, "out of memory");
  made->emulates = site.emulates;
  if (site.device) return refuse(error, "ET-SoC takes its device from the loader, and no number");
  if (!ckgen_plan_launches(kernel->code, sizes, &made->plan, error)) return false;
  return (made->image = find_image(kernel, &made->plan, error)) != NULL;
}

static void release_call(void *call) {
  free(((HartCall *)call)->plan.launches);
  free(call);
}

static Blob image_of(const void *call) { return ((const HartCall *)call)->image->file; }

// Gives the words of the block.
static int fill_block(const HartCall *call, const CkgenKernel *kernel, void *const *arguments, const int64_t *numbers,
                      int64_t *block) {
  int count = OWN_WORDS;
  for (int at = 0; at < kernel->parameter_count; at++, count++)
    if (is_passed_by_value(&kernel->parameters[at]))
      memcpy(&block[count], arguments[at], (size_t)ckgen_dtype(kernel->parameters[at].dtype)->bytes);
    else
      block[count] = (int64_t)(uintptr_t)arguments[at];
  for (int at = 0; at < kernel->size_count + count_strides(kernel); at++) block[count++] = numbers[at];
  for (int at = 0; at < call->plan.given_count; at++) block[count++] = call->plan.given[at];
  return count;
}

static bool launch_all(const HartCall *call, const CkrtLoader *loader, int64_t *block, int words, CkgenError *error) {
  const int64_t bytes = call->plan.workspace_bytes;
  const uintptr_t workspace = bytes ? (uintptr_t)loader->allocate(loader->context, bytes + LINE_BYTES - 1) : 0;
  if (bytes && !workspace)
    return refuse(error, "the loader has no room for a workspace of %lld bytes", (long long)bytes);
  block[2] = (int64_t)((workspace + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES);
  for (const CkgenLaunch *launch = call->plan.launches; launch < call->plan.launches + call->plan.launch_count;
       launch++) {
    block[0] = strtoll(strrchr(launch->name, '_') + 1, NULL, 16);
    block[1] = launch->blocks;
    if (launch->blocks && loader->launch(loader->context, block, words * (int64_t)sizeof *block))
      return refuse(error, "the loader failed to launch %s", launch->name);
  }
  return true;
}

typedef struct {
  Emulator emulator;
  Blob image;
  void *workspace;
  CkgenError failure;
} Emulation;

static void *allocate_emulated(void *context, int64_t bytes) {
  Emulation *emulation = context;
  emulation->emulator.allocate((uint64_t)bytes, (void *)&emulation->workspace);
  return emulation->workspace;
}

static bool read_setting(const char *name, int base, const char *wanted, int64_t *value, CkgenError *error) {
  const char *text = environment_or(name, NULL);
  char *end = NULL;
  if (text) *value = strtoll(text, &end, base);
  return !text || (!*end && *value >= 1 && *value <= UINT32_MAX) ||
         refuse(error, "%s is '%s', but must be %s", name, text, wanted);
}

static int launch_emulated(void *context, const void *block, int64_t bytes) {
  Emulation *emulation = context;
  int64_t shires = UINT32_MAX, harts = INT32_MAX;
  if (!read_setting("CKGEN_EMULATED_SHIRES", 16, "a hexadecimal mask from 1 to ffffffff", &shires,
                    &emulation->failure) ||
      !read_setting("CKGEN_EMULATED_HARTS", 10, "a number from 1 on", &harts, &emulation->failure))
    return 1;
  int64_t own[MOST_DEVICE_ARGUMENTS];
  memcpy(own, block, (size_t)bytes);
  if (own[1] > harts) own[1] = harts;
  return !succeeds(&emulation->emulator,
                   emulation->emulator.launch(emulation->image.data, emulation->image.length, own, (uint64_t)bytes,
                                              (uint32_t)shires),
                   "run the kernel", &emulation->failure);
}

static bool run(const void *prepared, const CkgenKernel *kernel, void *const *arguments, const int64_t *numbers,
                Means means, CkgenError *error) {
  const HartCall *call = prepared;
  int64_t block[MOST_DEVICE_ARGUMENTS] = {0};
  const int words = fill_block(call, kernel, arguments, numbers, block);
  if (means.stream) return launch_all(call, means.stream, block, words, error);
  if (!call->emulates) return refuse(error, "%s, so the call needs a loader as its stream", NO_CARD);
  Emulation emulation = {.image = call->image->file};
  if (!find_emulator(true, &emulation.emulator, error)) return false;
  const bool done =
      launch_all(call, &(CkrtLoader){&emulation, allocate_emulated, launch_emulated}, block, words, error);
  if (*emulation.failure.message) *error = emulation.failure;
  emulation.emulator.free(emulation.workspace);
  return done;
}

const Backend ET_BACKEND = {.is_there = is_there,
                            .make_code = make_code,
                            .prepare = prepare,
                            .image_of = image_of,
                            .run = run,
                            .release = release_call,
                            .allocate = allocate,
                            .free = release_memory,
                            .copy_in = copy_in,
                            .copy_out = copy_out,
                            .wait = wait_for};
