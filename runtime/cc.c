// Builds a kernel's generated C with the system's compiler, loads it and calls it.
//
// Every kernel has its own signature, so a shim is built beside it that takes arrays and spreads them over the call.
// The files live in a private temporary folder, which is gone by the time ckrt_load returns.
#include "runtime/ckrt.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

#define ENTRY_PREFIX "ck_"
#define SHIM_NAME "call_entry" // lacks the prefix, so no kernel's entry can have this name

typedef int Shim(void *const *arguments, const int64_t *sizes, const int64_t *strides);

struct CkrtKernel {
  const CkgenSpec *spec;
  int kernel;
  CkgenTarget target;
  void *library;
  Shim *shim;
};

enum { MAX_FOLDER_BYTES = 4096, MAX_PATH_BYTES = MAX_FOLDER_BYTES + 16, MAX_COMPILER_WORDS = 64 };

typedef struct {
  char folder[MAX_FOLDER_BYTES];
  char source[MAX_PATH_BYTES], shim[MAX_PATH_BYTES], library[MAX_PATH_BYTES], log[MAX_PATH_BYTES];
} Scratch;

#ifdef __GNUC__
__attribute__((format(printf, 2, 3)))
#endif
static bool
refuse(CkgenError *error, const char *format, ...) {
  va_list values;
  va_start(values, format);
  error->fault = CKGEN_FAULT_OTHER;
  vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  return false;
}

static const char *environment_or(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && value[strspn(value, " \t")] ? value : otherwise;
}

// The temporary folder ------------------------------------------------------------------------------------------------

static bool make_scratch(Scratch *scratch, CkgenError *error) {
  const char *parent = environment_or("TMPDIR", "/tmp");
  if (snprintf(scratch->folder, sizeof scratch->folder, "%s/ckgen-XXXXXX", parent) >= MAX_FOLDER_BYTES)
    return refuse(error, "TMPDIR is too long");
  if (!mkdtemp(scratch->folder))
    return refuse(error, "cannot create a temporary folder in '%s': %s", parent, strerror(errno));
  snprintf(scratch->source, MAX_PATH_BYTES, "%s/kernel.c", scratch->folder);
  snprintf(scratch->shim, MAX_PATH_BYTES, "%s/shim.c", scratch->folder);
  snprintf(scratch->library, MAX_PATH_BYTES, "%s/kernel.so", scratch->folder);
  snprintf(scratch->log, MAX_PATH_BYTES, "%s/log", scratch->folder);
  return true;
}

// Lists the folder, because flags in $CC can make the compiler leave files of its own.
static void remove_scratch(const Scratch *scratch) {
  DIR *folder = opendir(scratch->folder);
  if (!folder) return;
  for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
    if (entry->d_name[0] != '.') unlinkat(dirfd(folder), entry->d_name, 0);
  closedir(folder);
  rmdir(scratch->folder);
}

// The sources ---------------------------------------------------------------------------------------------------------

static bool by_value(const CkgenParameter *parameter) { return parameter->direction == CKGEN_IN && !parameter->rank; }

static int count_strides(const CkgenKernel *kernel) {
  int count = 0;
  for (int p = 0; p < kernel->parameter_count; p++)
    if (kernel->parameters[p].strided) count += kernel->parameters[p].rank - 1;
  return count;
}

// The shim uses none of the spec's names for parameters or sizes, since C may reserve them.
static void print_shim(FILE *file, const CkgenKernel *kernel) {
  const int stride_count = count_strides(kernel);
  fprintf(file, "#include <stdint.h>\nint " ENTRY_PREFIX "%s(", kernel->name);
  for (int p = 0; p < kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &kernel->parameters[p];
    fprintf(file, "%s%s%s%s", p ? ", " : "", parameter->direction == CKGEN_IN ? "const " : "",
            ckgen_dtype(parameter->dtype)->c_type, by_value(parameter) ? "" : " *");
  }
  for (int s = 0; s < kernel->size_count + stride_count; s++) fputs(", int64_t", file);
  fputs(");\nint " SHIM_NAME "(void *const *arguments, const int64_t *sizes, const int64_t *strides) {\n", file);
  fprintf(file, "  (void)sizes, (void)strides;\n  return " ENTRY_PREFIX "%s(", kernel->name);
  for (int p = 0; p < kernel->parameter_count; p++) {
    const CkgenParameter *parameter = &kernel->parameters[p];
    fprintf(file, "%s%s(%s *)arguments[%d]", p ? ", " : "", by_value(parameter) ? "*" : "",
            ckgen_dtype(parameter->dtype)->c_type, p);
  }
  for (int s = 0; s < kernel->size_count; s++) fprintf(file, ", sizes[%d]", s);
  for (int s = 0; s < stride_count; s++) fprintf(file, ", strides[%d]", s);
  fputs(");\n}\n", file);
}

static bool finish_file(FILE *file, const char *path, CkgenError *error) {
  if (file) {
    const bool written = !ferror(file);
    if (fclose(file) == 0 && written) return true;
  }
  return refuse(error, "cannot write '%s': %s", path, strerror(errno));
}

static bool write_sources(const Scratch *scratch, const CkgenFile *source, const CkgenKernel *kernel,
                          CkgenError *error) {
  FILE *file = fopen(scratch->source, "w");
  if (file) fwrite(source->text, 1, source->length, file);
  if (!finish_file(file, scratch->source, error)) return false;
  file = fopen(scratch->shim, "w");
  if (file) print_shim(file, kernel);
  return finish_file(file, scratch->shim, error);
}

// The compiler --------------------------------------------------------------------------------------------------------

// Runs a program to its end with its output in `log`. Gives 0 and the wait status, or an error number.
static int run_program(const char *const *words, const char *log, int *status) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  int fault = posix_spawn_file_actions_init(&actions);
  if (fault) return fault;
  fault = posix_spawnattr_init(&attributes);
  pid_t child = 0;
  if (!fault) {
    // The caller may be holding signals back until the folder is removed, but Ctrl-C should still stop the compiler.
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    fault = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!fault) fault = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!fault) fault = posix_spawnp(&child, words[0], &actions, &attributes, (char *const *)words, environ);
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  while (!fault && waitpid(child, status, 0) < 0)
    if (errno != EINTR) fault = errno;
  return fault;
}

static bool refuse_build(const Scratch *scratch, const char *compiler, const CkgenKernel *kernel, int status,
                         CkgenError *error) {
  char log[1500] = "\n";
  FILE *file = fopen(scratch->log, "r");
  size_t length = file ? 1 + fread(log + 1, 1, sizeof log - 2, file) : 0;
  if (file) fclose(file);
  while (length && log[length - 1] == '\n') length--;
  log[length] = '\0';
  if (kernel->uses_sleef && strstr(log, "-lsleef"))
    return refuse(error, "kernel '%s' calls SLEEF's functions, but '%s' cannot link SLEEF (Debian: libsleef-dev)%s",
                  kernel->name, compiler, log);
  return refuse(error, "the C compiler '%s' failed on kernel '%s' (%s %d)%s", compiler, kernel->name,
                WIFEXITED(status) ? "status" : "signal", WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                log);
}

static bool compile(const Scratch *scratch, const CkgenKernel *kernel, CkgenError *error) {
  const char *compiler = environment_or("CC", "cc");
  const char *const flags[] = {"-O2",
                               "-fPIC",
                               "-shared",
                               "-o",
                               scratch->library,
                               scratch->source,
                               scratch->shim,
                               "-lm",
                               kernel->uses_sleef ? "-lsleef" : NULL,
                               NULL};
  const char *words[MAX_COMPILER_WORDS + sizeof flags / sizeof *flags];
  char split[MAX_PATH_BYTES], *rest = NULL;
  if (snprintf(split, sizeof split, "%s", compiler) >= MAX_PATH_BYTES) return refuse(error, "CC is too long");
  int count = 0;
  for (const char *word = strtok_r(split, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest)) {
    if (count == MAX_COMPILER_WORDS) return refuse(error, "CC has more than %d words", MAX_COMPILER_WORDS);
    words[count++] = word;
  }
  memcpy(words + count, flags, sizeof flags);

  int status = 0;
  const int fault = run_program(words, scratch->log, &status);
  if (fault)
    return refuse(error, "cannot run the C compiler '%s': %s (set CC to name another)", compiler, strerror(fault));
  return status == 0 || refuse_build(scratch, compiler, kernel, status, error);
}

// Loading and calling -------------------------------------------------------------------------------------------------

static bool open_library(const Scratch *scratch, CkrtKernel *loaded, CkgenError *error) {
  loaded->library = dlopen(scratch->library, RTLD_NOW | RTLD_LOCAL);
  void *symbol = loaded->library ? dlsym(loaded->library, SHIM_NAME) : NULL;
  if (!symbol) return refuse(error, "cannot load the compiled kernel: %s", dlerror());
  memcpy(&loaded->shim, &symbol, sizeof symbol); // ISO C has no cast from an object pointer to a function pointer
  return true;
}

static bool build(CkrtKernel *loaded, const CkgenFile *source, CkgenError *error) {
  const CkgenKernel *kernel = ckgen_kernel(loaded->spec, loaded->kernel);
  Scratch scratch;
  if (!make_scratch(&scratch, error)) return false;
  const bool built = write_sources(&scratch, source, kernel, error) && compile(&scratch, kernel, error) &&
                     open_library(&scratch, loaded, error);
  remove_scratch(&scratch);
  return built;
}

bool ckrt_load(const CkgenSpec *spec, int kernel, CkgenTarget target, const char *strategy, CkrtKernel **loaded,
               CkgenError *error) {
  if (!ckrt_cpu_runs(target))
    return refuse(error, "this CPU cannot run target '%s'; the best that it runs is '%s'", ckgen_target_name(target),
                  ckgen_target_name(ckrt_best_target()));
  const CkgenOptions options = {
      .targets = 1U << target, .kernel = kernel, .prefix = ENTRY_PREFIX, .strategy = strategy};
  CkgenFiles files;
  if (!ckgen_generate(spec, &options, &files, error)) return false;
  CkrtKernel *result = malloc(sizeof *result);
  if (result) *result = (CkrtKernel){.spec = spec, .kernel = kernel, .target = target};
  const bool built = result ? build(result, &files.files[1], error) : refuse(error, "out of memory");
  ckgen_free_files(&files);
  if (!built) ckrt_unload(result);
  *loaded = built ? result : NULL;
  return built;
}

void ckrt_unload(CkrtKernel *loaded) {
  if (loaded && loaded->library) dlclose(loaded->library);
  free(loaded);
}

static void contiguous_strides(const CkgenKernel *kernel, const CkgenShape *shapes, int64_t *strides) {
  for (int p = 0; p < kernel->parameter_count; p++) {
    if (!kernel->parameters[p].strided) continue;
    const int rank = kernel->parameters[p].rank;
    int64_t stride = 1;
    for (int d = rank - 1; d > 0; d--) {
      const int64_t dimension = shapes[p].dimensions[d];
      // Only an empty tensor can overflow here, and its strides are never followed.
      stride = dimension && stride <= INT64_MAX / dimension ? stride * dimension : 0;
      strides[d - 1] = stride;
    }
    strides += rank - 1;
  }
}

static bool refuse_call(const CkrtKernel *loaded, int status, CkgenError *error) {
  static const char *const reasons[] = {
      "CK_BAD_SIZE (a size is not valid)",
      "CK_BAD_STRIDE (a stride is not valid)",
      "CK_REQUIRE (a `require` does not hold)",
      "CK_NULL (a tensor is missing)",
      "CK_NO_MEMORY (its workspace cannot be allocated)",
      "CK_OVERLAP (an output overlaps another tensor)",
      "CK_DEVICE (this CPU lacks an instruction that it needs)",
  };
  const bool known = status < 0 && status >= -(int)(sizeof reasons / sizeof *reasons);
  return refuse(error, "kernel '%s' for target '%s' returned %d, %s", ckgen_kernel(loaded->spec, loaded->kernel)->name,
                ckgen_target_name(loaded->target), status, known ? reasons[-status - 1] : "an unknown error");
}

bool ckrt_time(const CkrtKernel *loaded, const int64_t *sizes, void *const *arguments, int64_t calls, double *seconds,
               CkgenError *error) {
  const CkgenKernel *kernel = ckgen_kernel(loaded->spec, loaded->kernel);
  CkgenShape *shapes = calloc((size_t)kernel->parameter_count, sizeof *shapes);
  int64_t *strides = calloc((size_t)count_strides(kernel) + 1, sizeof *strides);
  bool done = false;
  if (!shapes || !strides) {
    refuse(error, "out of memory");
  } else if (ckgen_shapes(loaded->spec, loaded->kernel, sizes, shapes, error)) {
    contiguous_strides(kernel, shapes, strides);
    struct timespec start, end;
    int status = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int64_t call = 0; call < calls && !status; call++) status = loaded->shim(arguments, sizes, strides);
    clock_gettime(CLOCK_MONOTONIC, &end);
    *seconds = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    done = status == 0 || refuse_call(loaded, status, error);
  }
  free(shapes);
  free(strides);
  return done;
}

bool ckrt_call(const CkrtKernel *loaded, const int64_t *sizes, void *const *arguments, CkgenError *error) {
  double seconds;
  return ckrt_time(loaded, sizes, arguments, 1, &seconds, error);
}
