// The engine that compiles with LLVM. Its plug-in is opened when first needed, and stays, as LLVM cannot be unloaded.
#define _DEFAULT_SOURCE // MAP_ANONYMOUS
#include "runtime/plugins/llvm.h"
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const LlvmPlugin *plugin;
static CkgenError absence; // why there is none

// Several times what LLVM takes to load, to do anything, and for each byte of a kernel's text.
enum { ROOM_TO_LOAD = 256 << 20, ROOM_TO_WORK = 16 << 20, ROOM_FOR_A_BYTE = 100 };

// LLVM ends the process if an allocation fails, so it is entered only when memory is plentiful.
static bool has_room(size_t bytes, CkgenError *error) {
  void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return refuse(error, "LLVM needs %zu MiB of free memory", bytes >> 20);
  munmap(room, bytes);
  return true;
}

static void open_llvm(void) {
  if (!has_room(ROOM_TO_LOAD, &absence)) return;
  void *library =
      open_plugin(LLVM_PLUGIN_FILE, "the JIT's plug-in, which is built only where LLVM is installed,", &absence);
  plugin = library ? dlsym(library, LLVM_PLUGIN_SYMBOL) : NULL;
  if (library && !plugin) set_error(&absence, "the JIT's plug-in is that of another version of ckgen");
}

bool ckrt_has_jit(CkgenError *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_llvm);
  if (!plugin && error) *error = absence;
  return plugin != NULL;
}

static bool identify(char *text, size_t room, CkgenError *error) {
  if (!ckrt_has_jit(error)) return false;
  snprintf(text, room, "LLVM %s", plugin->version);
  return true;
}

// The first call of each kind runs alone. LLVM makes its globals on first use, in a way that ThreadSanitizer cannot see
// to be safe.
static Visit enter_llvm(atomic_bool *has_run) {
  const Visit visit = enter_gate(!*has_run);
  *has_run = true;
  return visit;
}

static bool build(Order order, const char *text, Blob *built, CkgenError *error) {
  (void)order;
  static atomic_bool has_run;
  const Visit visit = enter_llvm(&has_run);
  const bool compiled = has_room(ROOM_TO_WORK + ROOM_FOR_A_BYTE * strlen(text), error) &&
                        plugin->compile(text, &built->data, &built->length, error);
  leave_gate(&visit);
  return compiled;
}

static void unload(void *linked) {
  static atomic_bool has_run;
  const Visit visit = enter_llvm(&has_run);
  plugin->unlink(linked);
  leave_gate(&visit);
}

static bool load(Order order, Blob built, Code *code, CkgenError *error) {
#ifdef __APPLE__
  const char *libraries[] = {"libSystem.B.dylib", "libsleef.3.dylib", NULL};
#else
  const char *libraries[] = {"libm.so.6", "libsleef.so.3", NULL};
#endif
  if (!ckgen_kernel(order.spec, order.kernel)->uses_sleef) libraries[1] = NULL;
  static atomic_bool has_run;
  void *addresses[2];
  if (!has_room(ROOM_TO_WORK, error)) return false;
  const Visit visit = enter_llvm(&has_run);
  void *linked = plugin->link(built.data, built.length, libraries, (const char *[]){"dispatch", "signature", NULL},
                              addresses, error);
  leave_gate(&visit);
  if (!linked) return false;
  *code = (Code){.signature = addresses[1], .handle = linked, .close = unload};
  memcpy(&code->dispatch, addresses, sizeof *addresses);
  return true;
}

const Engine JIT_ENGINE = {CKGEN_LANGUAGE_LLVM, identify, build, load};
