// The engine that builds a kernel's generated C with the system's compiler.
//
// Its files live in a private temporary folder, which is gone by the time each step returns.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for memfd_create
#include "runtime/runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char PREFIX[] = "ck_", SOURCE[] = "kernel.c", LIBRARY[] = "kernel.so";

enum { MAX_COMPILER_WORDS = 64 };

// The compiler --------------------------------------------------------------------------------------------------------

static bool refuse_build(const Scratch *scratch, const char *compiler, const CkgenKernel *kernel, int status,
                         CkgenError *error) {
  char log[1500] = "\n";
  FILE *file = fopen(path_in(scratch, "log").text, "r");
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

static bool refuse_compiler(const char *compiler, int fault, CkgenError *error) {
  return refuse(error, "cannot run the C compiler '%s': %s (set CC to name another)", compiler, reason_for(fault).text);
}

static bool identify(char *text, size_t room, CkgenError *error) {
  const char *compiler = environment_or("CC", "cc"), *name = compiler + strspn(compiler, " \t");
  char version[128];
  const int fault = identify_program(name, strcspn(name, " \t"), version, sizeof version);
  if (fault) return refuse_compiler(compiler, fault, error);
  char host[256] = ""; // machines may share a cache, and -march=native means another CPU on each
  if (strstr(compiler, "native")) gethostname(host, sizeof host - 1);
  snprintf(text, room, "C %s %s %s", host, version, compiler);
  return true;
}

static bool compile(const Scratch *scratch, const CkgenKernel *kernel, CkgenError *error) {
  const char *compiler = environment_or("CC", "cc");
  const Path library = path_in(scratch, LIBRARY), source = path_in(scratch, SOURCE);
  const char *const flags[] = {
      "-O2", "-fPIC", "-shared", "-o", library.text, source.text, "-lm", kernel->uses_sleef ? "-lsleef" : NULL, NULL};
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
  const int fault = run_program(words, scratch, LIBRARY, &status);
  if (fault) return refuse_compiler(compiler, fault, error);
  return status == 0 || refuse_build(scratch, compiler, kernel, status, error);
}

// The engine ----------------------------------------------------------------------------------------------------------

static bool read_library(const Scratch *scratch, Blob *built, CkgenError *error) {
  const int fault = read_scratch(scratch, LIBRARY, built);
  return !fault || refuse(error, "cannot load the compiled kernel: %s: %s", path_in(scratch, LIBRARY).text,
                          reason_for(fault).text);
}

static bool build(Order order, const char *text, Blob *built, CkgenError *error) {
  Scratch scratch;
  if (!make_scratch(&scratch, error)) return false;
  const bool done = write_scratch(&scratch, SOURCE, text, strlen(text), error) &&
                    compile(&scratch, ckgen_kernel(order.spec, order.kernel), error) &&
                    read_library(&scratch, built, error);
  remove_scratch(&scratch);
  return done;
}

typedef struct {
  void *library;
  int file; // in memory, or -1. It stays open because the loader knows the library by its number
} Loaded;

static void unload(void *handle) {
  Loaded *loaded = handle;
  if (loaded->library) close_library(loaded->library);
  if (loaded->file >= 0) close(loaded->file);
  free(loaded);
}

// From a copy of the bytes that were checked, which nothing else can change while they are mapped.
static void load_from_disk(Blob built, Loaded *loaded, CkgenError *error) {
  Scratch scratch;
  if (!make_scratch(&scratch, error)) return;
  if (write_scratch(&scratch, LIBRARY, built.data, built.length, error)) {
    loaded->library = open_library(path_in(&scratch, LIBRARY).text, RTLD_NOW);
    if (!loaded->library) set_error(error, "cannot load the compiled kernel: %s", dlerror());
  }
  remove_scratch(&scratch);
}

// For a disk that is full or read-only, or runs no programs. It costs a descriptor for each variant.
static void load_from_memory(Blob built, Loaded *loaded) {
#ifdef MFD_CLOEXEC
  char path[64];
  loaded->file = memfd_create("kernel", MFD_CLOEXEC);
  snprintf(path, sizeof path, "/proc/self/fd/%d", loaded->file);
  if (loaded->file >= 0 && !write_all(loaded->file, built.data, built.length))
    loaded->library = open_library(path, RTLD_NOW);
#else
  (void)built, (void)loaded;
#endif
}

static bool load(Order order, Blob built, Code *code, CkgenError *error) {
  Loaded *loaded = malloc(sizeof *loaded);
  if (!loaded) return refuse(error, "out of memory");
  *loaded = (Loaded){NULL, -1};
  load_from_disk(built, loaded, error);
  if (!loaded->library) load_from_memory(built, loaded);
  if (loaded->library) {
    const int fault = find_in_library(loaded->library, PREFIX, ckgen_kernel(order.spec, order.kernel)->name, code);
    if (!fault) {
      code->handle = loaded;
      code->close = unload;
      return true;
    }
    set_error(error, fault == ENOMEM ? "out of memory"
                                     : "cannot load the compiled kernel: CC hides its symbols, or is a C++ compiler");
  }
  unload(loaded);
  return false;
}

const Engine CC_ENGINE = {CKGEN_LANGUAGE_C, identify, build, load};
