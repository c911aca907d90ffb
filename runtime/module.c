// Modules, and their kernels: those of a spec, or of a library.
#include "runtime/runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct CkrtModule {
  const CkgenSpec *spec;
  CkgenSpec *own_spec;
  CkrtEngine engine;
  CkgenTarget target;
  bool emulates;
  char *strategy, *cache, *prebuilt;
  void (*announce)(void);

  void *library;
  char *path, *prefix;

  // Kernels are only ever added, and without a lock, so that none is held in the child of a fork.
  CkrtKernel *_Atomic kernels;
};

static const CkrtOptions DEFAULTS = {0};

static bool copy_text(const char *text, char **copy) {
  *copy = text ? strdup(text) : NULL;
  return *copy || !text;
}

static bool hand_over(CkrtModule *made, bool good, CkrtModule **module) {
  if (!good) ckrt_unload(made);
  *module = good ? made : NULL;
  return good;
}

// Opening -------------------------------------------------------------------------------------------------------------

static bool find_target(const char *name, CkgenTarget *target, CkgenError *error) {
  *target = name ? 0 : ckrt_best_target();
  while (name && *target < CKGEN_TARGET_COUNT && strcmp(name, ckgen_target_name(*target)) != 0) ++*target;
  if (*target == CKGEN_TARGET_COUNT)
    return refuse(error, "unknown target '%s' (there are c, avx2, avx512, neon, cuda, metal, et)", name);
  return backend_for(*target) || ckrt_cpu_runs(*target) ||
         refuse(error, "this CPU cannot run target '%s'; the best that it runs is '%s'", name,
                ckgen_target_name(ckrt_best_target()));
}

bool ckrt_compile_spec(const CkgenSpec *spec, const CkrtOptions *options, CkrtModule **module, CkgenError *error) {
  if (!options) options = &DEFAULTS;
  if ((unsigned)options->engine > CKRT_ENGINE_CC || (unsigned)options->math > CKGEN_MATH_SLEEF)
    return hand_over(NULL, refuse(error, "the options name no such engine or math"), module);
  CkrtModule *made = calloc(1, sizeof *made);
  if (!made || !copy_text(options->strategy, &made->strategy) || !copy_text(options->cache, &made->cache) ||
      !copy_text(options->library, &made->prebuilt))
    return hand_over(made, refuse(error, "out of memory"), module);
  made->spec = spec;
  made->engine = options->engine;
  made->emulates = options->emulate;
  return hand_over(
      made,
      find_target(options->target, &made->target, error) &&
          (!made->emulates || backend_for(made->target) || refuse(error, "only a device's target can be emulated")) &&
          (!made->prebuilt || made->target == CKGEN_TARGET_METAL ||
           refuse(error, "only the target 'metal' takes a library")),
      module);
}

static bool check_options(const CkgenSpec *spec, const CkrtOptions *options, CkgenError *error) {
  for (int at = 0; at < options->define_count; at++)
    if (!ckgen_uses_define(spec, options->defines[at].name))
      return refuse(error, "%s has no type or size '%s' to define", ckgen_source(spec).path, options->defines[at].name);
  CkgenTarget target;
  if (!options->strategy) return true;
  return find_target(options->target, &target, error) &&
         ckgen_has_strategy(
             spec, &(CkgenOptions){.targets = 1U << target, .kernel = CKGEN_ALL_KERNELS, .strategy = options->strategy},
             error);
}

static bool compile_source(const char *path, const char *text, size_t length, bool is_file, const CkrtOptions *options,
                           CkrtModule **module, CkgenError *error) {
  if (!options) options = &DEFAULTS;
  const CkgenSource source = {path, text, length, options->defines, options->define_count, options->math, false, false};
  CkgenSpec *spec = NULL;
  *module = NULL;
  const bool made = ckgen_open_with(&source, &(CkgenImports){.is_file = is_file}, &spec, error) &&
                    check_options(spec, options, error) && ckrt_compile_spec(spec, options, module, error);
  if (made)
    (*module)->own_spec = spec;
  else
    ckgen_close(spec);
  return made;
}

bool ckrt_compile_text(const char *text, const CkrtOptions *options, CkrtModule **module, CkgenError *error) {
  return compile_source("<text>", text, strlen(text), false, options, module, error);
}

bool ckrt_compile_file(const char *path, const CkrtOptions *options, CkrtModule **module, CkgenError *error) {
  Blob text = {0};
  const int file = open(path, O_RDONLY | O_CLOEXEC),
            fault = file < 0 ? errno : read_all(file, CKGEN_MAX_SOURCE_BYTES + 1, &text);
  if (file >= 0) close(file);
  if (fault) return hand_over(NULL, refuse(error, "cannot read '%s': %s", path, reason_for(fault).text), module);
  const bool made = compile_source(path, text.data, text.length, true, options, module, error);
  free(text.data);
  return made;
}

bool ckrt_load_library(const char *path, const char *prefix, CkrtModule **module, CkgenError *error) {
  CkrtModule *made = calloc(1, sizeof *made);
  if (!made || !copy_text(path, &made->path) || !copy_text(prefix ? prefix : "ck_", &made->prefix))
    return hand_over(made, refuse(error, "out of memory"), module);
  made->library = open_library(path, RTLD_NOW);
  return hand_over(made,
                   made->library || refuse(error, "cannot load %s%s", dlerror(),
                                           strchr(path, '/') ? "" : " (start the path with ./ for the current folder)"),
                   module);
}

static void free_kernel(CkrtKernel *kernel) {
  if (kernel->code.close) kernel->code.close(kernel->code.handle);
  close_variants(kernel->variants);
  ckgen_close(kernel->signature);
  free(kernel->name);
  free(kernel);
}

void ckrt_unload(CkrtModule *module) {
  if (!module) return;
  for (CkrtKernel *kernel = module->kernels, *next; kernel; kernel = next) {
    next = kernel->next;
    free_kernel(kernel);
  }
  if (module->library) close_library(module->library);
  ckgen_close(module->own_spec);
  free(module->strategy);
  free(module->cache);
  free(module->prebuilt);
  free(module->path);
  free(module->prefix);
  free(module);
}

void announce_compiling(CkrtModule *module, void (*announce)(void)) { module->announce = announce; }

const CkgenSpec *ckrt_spec(const CkrtModule *module) { return module->spec; }

// Kernels -------------------------------------------------------------------------------------------------------------

// Fails if the engine is not there, which is better said now than at the first call.
static bool choose_engine(CkrtEngine wanted, const Engine **engine, CkgenError *error) {
  char identity[2 * MAX_PATH_BYTES];
  CkgenError no_jit, no_compiler;
  *engine =
      wanted == CKRT_ENGINE_JIT || (wanted == CKRT_ENGINE_ANY && ckrt_has_jit(&no_jit)) ? &JIT_ENGINE : &CC_ENGINE;
  if (wanted != CKRT_ENGINE_ANY || *engine == &JIT_ENGINE) return (*engine)->identify(identity, sizeof identity, error);
  return CC_ENGINE.identify(identity, sizeof identity, &no_compiler) ||
         refuse(error,
                "neither LLVM nor a C compiler is there to compile with; install GCC or Clang (`apt-get install gcc "
                "libc6-dev`, or `xcode-select --install` on a Mac): %.900s; %.900s",
                no_jit.message, no_compiler.message);
}

static bool take_from_spec(const CkrtModule *module, CkrtKernel *kernel, CkgenError *error) {
  const Order order = {
      module->spec,    kernel->number, module->target, module->strategy, count_cpu_extensions(module->target),
      module->announce};
  const Engine *engine;
  kernel->spec = module->spec;
  kernel->description = ckgen_kernel(module->spec, kernel->number);
  kernel->backend = backend_for(module->target);
  kernel->emulates = module->emulates;
  const CkrtOptions options = {.cache = module->cache, .emulate = module->emulates, .library = module->prebuilt};
  if (kernel->backend) return kernel->backend->make_code(order, &options, &kernel->code, error);
  if (kernel->description->uses_sleef && !cpu_has_fma())
    return refuse(error, "kernel '%s' calls SLEEF's functions, which need a CPU with FMA", kernel->description->name);
  if (!choose_engine(module->engine, &engine, error)) return false;
  kernel->code.checks_calls = engine->language == CKGEN_LANGUAGE_C;
  kernel->variants = open_variants(engine, order, module->cache);
  return kernel->variants || refuse(error, "out of memory");
}

int find_in_library(void *library, const char *prefix, const char *name, Code *code) {
  char *symbol = malloc(strlen(prefix) + strlen(CKGEN_RUNTIME_MARK(prefix)) + strlen(name) + sizeof "_signature");
  if (!symbol) return ENOMEM;
  char *suffix = stpcpy(stpcpy(stpcpy(symbol, prefix), CKGEN_RUNTIME_MARK(prefix)), name);
  strcpy(suffix, "_dispatch");
  void *dispatch = dlsym(library, symbol);
  strcpy(suffix, "_signature");
  *code = (Code){.signature = dlsym(library, symbol), .checks_calls = true};
  free(symbol);
  memcpy(&code->dispatch, &dispatch, sizeof dispatch); // ISO C has no cast from an object pointer to a function pointer
  return dispatch && code->signature ? 0 : ENOENT;
}

static bool take_from_library(const CkrtModule *module, const char *name, CkrtKernel *kernel, CkgenError *error) {
  const char *prefix = module->prefix;
  const int fault = find_in_library(module->library, prefix, name, &kernel->code);
  if (fault == ENOMEM) return refuse(error, "out of memory");
  if (fault)
    return refuse(error, "%s exports no kernel '%s' with the prefix '%s'%s", module->path, name, prefix,
                  *prefix && !strncmp(name, prefix, strlen(prefix)) ? " (leave the prefix out of the name)" : "");
  if (strstr(kernel->code.signature, "..."))
    return refuse(error, "the shapes of kernel '%s' are too long for a library to describe", name);
  const CkgenSource source = {.path = module->path,
                              .text = kernel->code.signature,
                              .length = strlen(kernel->code.signature),
                              .is_signature = true};
  if (!ckgen_open(&source, &kernel->signature, error)) return false;
  kernel->spec = kernel->signature;
  kernel->description = ckgen_kernel(kernel->spec, 0);
  // A device's symbols have its name after the kernel's.
  const char *suffix = name + strnlen(name, strlen(kernel->description->name));
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT && *suffix; target++)
    if (!strcmp(suffix + 1, ckgen_target_name(target))) kernel->backend = backend_for(target);
  if (kernel->backend) {
    memcpy(&kernel->code.launcher, &kernel->code.dispatch, sizeof kernel->code.launcher);
    kernel->code.dispatch = NULL;
  }
  return true;
}

static CkrtKernel *find_made(CkrtKernel *kernel, const char *name) {
  while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
  return kernel;
}

// Threads that ask for one kernel at once may each make it, and the first to finish wins.
static CkrtKernel *publish(CkrtModule *module, CkrtKernel *kernel) {
  for (kernel->next = module->kernels;;) {
    CkrtKernel *rival = find_made(kernel->next, kernel->name);
    if (rival) {
      free_kernel(kernel);
      return rival;
    }
    if (atomic_compare_exchange_weak(&module->kernels, &kernel->next, kernel)) return kernel;
  }
}

bool ckrt_kernel(CkrtModule *module, const char *name, const CkrtKernel **kernel, CkgenError *error) {
  int number = 0;
  *kernel = NULL;
  if (!name && !module->spec) return refuse(error, "a kernel of the library %s must be named", module->path);
  if (!name && ckgen_kernel_count(module->spec) > 1)
    return refuse(error, "%s has %d kernels, so one must be named", ckgen_source(module->spec).path,
                  ckgen_kernel_count(module->spec));
  if (!name) name = ckgen_kernel(module->spec, 0)->name;
  *kernel = find_made(module->kernels, name);
  if (*kernel) return true;
  if (module->spec && !ckgen_find_kernel(module->spec, name, &number, error)) return false;

  CkrtKernel *made = calloc(1, sizeof *made);
  if (!made) return refuse(error, "out of memory");
  made->number = number;
  if (!copy_text(name, &made->name) ? refuse(error, "out of memory")
      : module->spec                ? take_from_spec(module, made, error)
                                    : take_from_library(module, name, made, error))
    *kernel = publish(module, made);
  else
    free_kernel(made);
  return *kernel != NULL;
}

const CkgenKernel *ckrt_describe(const CkrtKernel *kernel) { return kernel->description; }

bool ckrt_shapes(const CkrtKernel *kernel, const int64_t *sizes, CkgenShape *shapes, CkgenError *error) {
  if (!sizes && kernel->description->size_count)
    return refuse(error, "kernel '%s' needs its sizes", kernel->description->name);
  return ckgen_shapes(kernel->spec, kernel->number, sizes, shapes, error);
}
