// The runtime: compile a spec in this process or load a built library, and call its kernels. See docs/runtime.md.
//
// No function prints or exits, and any may be called from many threads at once. One that returns bool gives false on
// failure, fills `error` and leaves nothing to free. `error` may not be null. Options and places are copied.
#ifndef CKRT_H
#define CKRT_H

#include "ckgen.h"

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

// Modules -------------------------------------------------------------------------------------------------------------

typedef struct CkrtModule CkrtModule;
typedef struct CkrtKernel CkrtKernel;

typedef enum {
  CKRT_ENGINE_ANY, // the JIT if it is installed, and otherwise the C compiler
  CKRT_ENGINE_JIT, // LLVM, in this process
  CKRT_ENGINE_CC,  // generated C, built by $CC or cc
} CkrtEngine;

// All zero, like a null pointer in its place, gives the defaults.
typedef struct {
  const CkgenDefine *defines; // as `-D`; each must name a type or a size of the spec
  int define_count;
  CkgenMath math;
  CkrtEngine engine;
  const char *target;   // "c", "avx2", "avx512", "neon", "cuda", "metal" or "et"; by default this CPU's best
  const char *strategy; // by default the cost model's choice
  const char *cache;    // a folder, or "" for no cache; by default $CKGEN_CACHE, or else ckgen in the XDG cache folder
  bool emulate;         // runs a device's code on the CPU, and checks it
  const char *library; // for "metal": the path of a library built from the spec's .metal file; by default the source is
                       // compiled
} CkrtOptions;

// Each checks the whole spec. Each variant of a kernel is compiled when a call that takes it is first prepared.
bool ckrt_compile_text(const char *text, const CkrtOptions *options, CkrtModule **module, CkgenError *error);
bool ckrt_compile_file(const char *path, const CkrtOptions *options, CkrtModule **module, CkgenError *error);

// For a spec that is open already, with its own defines and math. It must outlive the module.
bool ckrt_compile_spec(const CkgenSpec *spec, const CkrtOptions *options, CkrtModule **module, CkgenError *error);

// A shared library built from generated C. `prefix` is that of `--prefix`, or NULL.
bool ckrt_load_library(const char *path, const char *prefix, CkrtModule **module, CkgenError *error);

// Frees the module and its kernels, none of which may be running. Release its prepared calls first.
void ckrt_unload(CkrtModule *module);

// The spec, whose kernels ckgen_kernel lists; NULL for a library.
const CkgenSpec *ckrt_spec(const CkrtModule *module);

// `name` may be NULL if a spec has only one kernel. The kernel lasts as long as its module.
bool ckrt_kernel(CkrtModule *module, const char *name, const CkrtKernel **kernel, CkgenError *error);

// Its parameters and sizes, in the order in which calls take them.
const CkgenKernel *ckrt_describe(const CkrtKernel *kernel);

// The shape of each parameter at the given sizes.
bool ckrt_shapes(const CkrtKernel *kernel, const int64_t *sizes, CkgenShape *shapes, CkgenError *error);

bool ckrt_cpu_runs(CkgenTarget target);
CkgenTarget ckrt_best_target(void);

// Fails if CKRT_ENGINE_JIT cannot be used, and says why unless `error` is null.
bool ckrt_has_jit(CkgenError *error);

// Likewise for a device's target, on the device or in the emulator.
bool ckrt_has_device(CkgenTarget target, bool emulate, CkgenError *error);

// Threads -------------------------------------------------------------------------------------------------------------

enum { CKRT_MAX_THREADS = 4096 };

// The CPUs that the calling thread may run on.
int ckrt_count_cpus(void);

typedef void CkrtJob(void *data, int share);

// A pool: ckrt's own, or the caller's if the caller fills this in.
typedef struct {
  int count; // the most shares that a call is divided into

  // Calls job(data, share) for each share below `shares`, in any order or at once, and returns when all have.
  void (*run)(void *context, CkrtJob *job, void *data, int shares);
  void *context;

  bool divides_all; // even calls that are too small to gain
} CkrtThreads;

// `count` includes the calling thread, and 0 means ckrt_count_cpus().
bool ckrt_start_threads(int count, CkrtThreads *threads, CkgenError *error);
void ckrt_stop_threads(CkrtThreads *threads);

// Calls ---------------------------------------------------------------------------------------------------------------

// Where a call runs. All zero, like a null pointer in its place, means on the calling thread.
typedef struct {
  const CkrtThreads *threads;
  int device;   // a CUDA device's number, if no context is current; otherwise 0
  void *stream; // a CUstream, a cudaStream_t, an MTLCommandBuffer or a CkrtLoader; NULL on a CPU
} CkrtPlace;

// `arguments` has a pointer for each parameter, scalars included, to contiguous elements of its type.
bool ckrt_call(const CkrtKernel *kernel, const int64_t *sizes, void *const *arguments, const CkrtPlace *place,
               CkgenError *error);

// `tensors` has a pointer to a DLTensor for each of the `count` parameters; a scalar has no dimensions. The sizes come
// from their shapes. `sizes` may be NULL, or give some of them, with -1 for the others.
bool ckrt_call_dlpack(const CkrtKernel *kernel, const void *const *tensors, int count, const int64_t *sizes,
                      const CkrtPlace *place, CkgenError *error);

// The same for pointers to DLManagedTensorVersioned. It refuses to write to one that is read-only, which a DLTensor
// does not show. The caller still owns them.
bool ckrt_call_dlpack_versioned(const CkrtKernel *kernel, const void *const *managed, int count, const int64_t *sizes,
                                const CkrtPlace *place, CkgenError *error);

// A call whose sizes are checked, whose code is found or compiled, and whose workspace is allocated, once for many
// runs.
typedef struct CkrtCall CkrtCall;

// `strides` is NULL for contiguous tensors, or has those of the `strided` ones as generated entries take them. The pool
// must outlive the call.
bool ckrt_prepare(const CkrtKernel *kernel, const int64_t *sizes, const int64_t *strides, const CkrtPlace *place,
                  CkrtCall **call, CkgenError *error);
bool ckrt_run(CkrtCall *call, void *const *arguments, CkgenError *error);
bool ckrt_run_in(CkrtCall *call, void *const *arguments, void *stream, CkgenError *error); // in place of its own
void ckrt_release(CkrtCall *call);

// Asks the system for huge pages under memory that has just been allocated and is about to be filled, such as a large
// output. Small pages can take longer to come in than the kernel takes. Workspaces get this already.
void ckrt_advise_fresh(void *memory, int64_t bytes);

// Devices -------------------------------------------------------------------------------------------------------------

// Such a kernel's calls only queue its work. Its `in` scalars are in the CPU's memory, and all else in the device's.
bool ckrt_is_on_device(const CkrtKernel *kernel);

// On Metal, the argument for a tensor points to one of these.
typedef struct {
  void *buffer;   // an MTLBuffer
  int64_t offset; // in bytes
} CkrtBuffer;

// On ET-SoC, the stream points to one of these, which drives the card. It is laid out as a header's ck_et_loader.
typedef struct {
  void *context;
  void *(*allocate)(void *context, int64_t bytes); // the device's memory, to last until the launches end; or NULL
  int (*launch)(void *context, const void *block, int64_t bytes); // after the last has ended; 0 if it succeeds
} CkrtLoader;

// The ELF file that the call's blocks are for, which lasts as long as the module. Calls that take the same variant have
// the same pointer. NULL on other targets, and if every output is empty.
const void *ckrt_image(const CkrtCall *call, size_t *bytes);

// For a program with no code of its own for the device. `*memory` is an argument for a call, and NULL if it has no
// bytes. A copy has ended when it returns, and first waits for the calls that were given no stream.
bool ckrt_allocate(const CkrtKernel *kernel, const CkrtPlace *place, size_t bytes, void **memory, CkgenError *error);
void ckrt_free(const CkrtKernel *kernel, const CkrtPlace *place, void *memory);
bool ckrt_copy_in(const CkrtKernel *kernel, const CkrtPlace *place, void *memory, const void *from, size_t bytes,
                  CkgenError *error);
bool ckrt_copy_out(const CkrtKernel *kernel, const CkrtPlace *place, void *to, const void *memory, size_t bytes,
                   CkgenError *error);
bool ckrt_wait(const CkrtKernel *kernel, const CkrtPlace *place, CkgenError *error);

// One of the emulator's own functions, for its settings and counts; or NULL.
void *ckrt_emulator_function(const char *name);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
