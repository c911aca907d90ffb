// What the runtime's files share. None of these names is exported.
#ifndef CKRT_RUNTIME_H
#define CKRT_RUNTIME_H

#include "runtime/ckrt.h"

#include <dlfcn.h>
#include <fenv.h>
#include <stdatomic.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { MAX_PATH_BYTES = 4096 };

// support.c -----------------------------------------------------------------------------------------------------------

__attribute__((format(printf, 2, 3))) void set_error(CkgenError *error, const char *pattern, ...);

// A macro, so that static analysis sees what it gives.
#define refuse(...) (set_error(__VA_ARGS__), false)

typedef struct {
  char text[128];
} Reason;

Reason reason_for(int error_number);

// A variable that is blank counts as unset, and so does any in a program that runs with another user's rights.
const char *environment_or(const char *name, const char *otherwise);

// In memory from malloc.
typedef struct {
  char *data;
  size_t length;
} Blob;

// Reads up to `limit` bytes, to the end of the file. Gives 0 or an error number, as `write_all` does.
int read_all(int file, size_t limit, Blob *blob);
int write_all(int file, const void *data, size_t length);

// process.c -----------------------------------------------------------------------------------------------------------

typedef struct {
  char folder[MAX_PATH_BYTES - 32];
} Scratch;

typedef struct {
  char text[MAX_PATH_BYTES];
} Path;

bool make_scratch(Scratch *scratch, CkgenError *error);
void remove_scratch(const Scratch *scratch);
Path path_in(const Scratch *scratch, const char *name);
bool write_scratch(const Scratch *scratch, const char *name, const void *data, size_t length, CkgenError *error);
int read_scratch(const Scratch *scratch, const char *name, Blob *blob); // as read_all, with a zero byte after it

// Runs a program that is to make the file `product`, with its output in "log". Gives 0 and the wait status, or an error
// number.
int run_program(const char *const *words, const Scratch *scratch, const char *product, int *status);

// Gives 0 and a text that changes with the program, or an error number.
int identify_program(const char *name, size_t length, char *text, size_t room);

// gate.c --------------------------------------------------------------------------------------------------------------

// Between these two no thread forks, and reals are computed in the default way. They do not nest.
typedef struct {
  fenv_t environment;
  bool alone;
} Visit;

Visit enter_gate(bool alone);
void leave_gate(const Visit *visit);

// dlopen and dlclose, inside the gate.
void *open_library(const char *path, int flags);
void close_library(void *library);

// libraries.c ---------------------------------------------------------------------------------------------------------

// NULL on failure. `title` names it in the error.
void *open_plugin(const char *file, const char *title, CkgenError *error);
void *open_emulator(CkgenError *error);

typedef struct {
  const char *name; // NULL at the end of a list
  size_t place;     // of its pointer in a table
} Symbol;

// Gives the first that is missing, or NULL.
const char *find_symbols(void *library, const Symbol *symbols, void *table);

// Kernels -------------------------------------------------------------------------------------------------------------

// What is to be compiled.
typedef struct {
  const CkgenSpec *spec;
  int kernel;
  CkgenTarget target;
  const char *strategy;
  int extensions;         // of that target, which this CPU has
  void (*announce)(void); // is called before each step that the cache does not spare; or NULL
} Order;

// The code of a kernel, or of one of its variants, in this process.
typedef struct {
  CkgenDispatch *dispatch;       // NULL for a device
  CkgenDeviceDispatch *launcher; // of a library's kernel for a device
  const char *signature;
  bool checks_calls; // generated C does, and the JIT's code leaves that to the runtime
  void *handle;
  void (*close)(void *handle); // NULL if the module owns the code
} Code;

// A way to make code. What it builds is what the cache keeps.
typedef struct {
  CkgenLanguage language;

  // Writes all that the engine adds to what decides the code.
  bool (*identify)(char *text, size_t room, CkgenError *error);
  bool (*build)(Order order, const char *text, Blob *built, CkgenError *error);
  bool (*load)(Order order, Blob built, Code *code, CkgenError *error);
} Engine;

extern const Engine JIT_ENGINE, CC_ENGINE;

// Finds a kernel's symbols in a library that dlopen gave. Gives 0, ENOENT or ENOMEM.
int find_in_library(void *library, const char *prefix, const char *name, Code *code);

// variants.c: the code of a spec's kernel for a CPU. `cache` is as in CkrtOptions, and must last as long.
typedef struct Variants Variants;

Variants *open_variants(const Engine *engine, Order order, const char *cache); // NULL if memory is short
void close_variants(Variants *variants);

// Makes it if need be. The sizes are such as ckgen_shapes accepts.
bool find_variant(Variants *variants, const int64_t *sizes, const Code **code, CkgenError *error);

struct CkrtKernel {
  const CkgenSpec *spec;
  int number;
  const CkgenKernel *description;
  CkgenSpec *signature; // of a library's kernel; it is then `spec` too
  Code code;
  Variants *variants;            // if not NULL, these have the code, and the above tells only whether it checks calls
  char *name;                    // as it was asked for
  const struct Backend *backend; // NULL on a CPU
  bool emulates;
  CkrtKernel *next;
};

// module.c: gives the module's kernels that function, before any is asked for.
void announce_compiling(CkrtModule *module, void (*announce)(void));

// cache.c: a fault in the cache is never more than a miss.
typedef struct {
  const char *identity; // all that decides the code, beside the order
  bool (*build)(const void *context, Blob *built, CkgenError *error);
  bool (*load)(const void *context, Blob built, CkgenError *error); // NULL if the bytes are all that is wanted
  const void *context;
} Maker;

// Loads the cache's code, or else builds it, and keeps it if it loads. `folder` is as in CkrtOptions. The caller frees
// `built`, also after a failure.
bool load_cached(Order order, const char *folder, Maker maker, Blob *built, CkgenError *error);

// arguments.c ---------------------------------------------------------------------------------------------------------

// Where a parameter's elements lie, from its pointer on.
typedef struct {
  int64_t reach, row_bytes; // from its first byte to its last, and of each run of adjacent bytes
  int rank;                 // of the dimensions that have strides
  int64_t counts[CKGEN_MAX_RANK], pitches[CKGEN_MAX_RANK]; // the second in bytes
} View;

// An output and another tensor, which must lie apart unless they may be one.
typedef struct {
  int output, other;
  bool may_be_one;
} Pair;

typedef struct {
  View *views;
  Pair *pairs;
  size_t pair_count;
} Layout;

bool lay_out(const CkgenKernel *kernel, const CkgenShape *shapes, const int64_t *strides, Layout *layout,
             CkgenError *error);
void mark_in_place(const char *signature, const Layout *layout);
void free_layout(Layout *layout);
bool check_packing(const CkgenKernel *kernel, const CkgenShape *shapes, void *const *arguments, CkgenError *error);
bool check_pointers(const CkgenKernel *kernel, const Layout *layout, void *const *arguments, CkgenError *error);

static inline bool is_passed_by_value(const CkgenParameter *parameter) {
  return parameter->direction == CKGEN_IN && !parameter->rank;
}
int count_strides(const CkgenKernel *kernel);

// Devices -------------------------------------------------------------------------------------------------------------

enum { MOST_DEVICE_ARGUMENTS = 544 };

typedef struct {
  bool emulates;
  int device;
  void *stream;
} Site;

// What one run of a prepared call is given in place of its own.
typedef struct {
  const CkrtThreads *threads; // they get even a single share; or NULL
  void *stream;
  void *workspace; // on CUDA, or NULL: memory that lasts until the stream has done the work
} Means;

// A call that could not be prepared must still be released, unless it is NULL.
typedef struct Backend {
  bool (*is_there)(bool emulates, CkgenError *error);
  bool (*make_code)(Order order, const CkrtOptions *options, Code *code, CkgenError *error);
  bool (*prepare)(void *handle, const int64_t *sizes, Site site, void **call, CkgenError *error);
  int (*device_of)(const void *call); // NULL if devices have no numbers
  Blob (*image_of)(const void *call); // NULL unless the caller loads it

  // Addresses that stand for the arguments in the test of overlap; NULL if they are addresses already.
  bool (*find_addresses)(const CkgenKernel *kernel, void *const *arguments, void **addresses, CkgenError *error);
  bool (*run)(const void *call, const CkgenKernel *kernel, void *const *arguments, const int64_t *numbers, Means means,
              CkgenError *error);
  int64_t (*workspace_of)(const void *call); // NULL if it takes none from its caller
  void (*release)(void *call);

  bool (*allocate)(Site site, size_t bytes, void **memory, CkgenError *error);
  void (*free)(Site site, void *memory);
  bool (*copy_in)(Site site, void *memory, const void *from, size_t bytes, CkgenError *error);
  bool (*copy_out)(Site site, void *to, const void *memory, size_t bytes, CkgenError *error);
  bool (*wait)(Site site, CkgenError *error);
} Backend;

extern const Backend CUDA_BACKEND, METAL_BACKEND, ET_BACKEND;

const Backend *backend_for(CkgenTarget target); // NULL for a CPU

// call.c --------------------------------------------------------------------------------------------------------------

struct CkrtCall {
  const CkrtKernel *kernel;
  const Code *code; // the kernel's, or that of the variant which the sizes take
  CkrtThreads threads;
  Layout layout;
  CkgenShape *shapes;
  void *on_device; // NULL unless the runtime launches it
  void *stream;
  int phases, shares; // no phase is run if every output is empty
  int64_t bytes;      // of its workspace on a CPU, or of one that it can be given on a device
  void *workspace;
  atomic_flag in_use; // of the workspace
  int64_t numbers[];  // the sizes, then the strides
};

bool run_with(CkrtCall *call, void *const *arguments, Means means, CkgenError *error);

// The number of the device that a call runs on, or -1 if the runtime does not choose that.
int device_for(const CkrtCall *call);

// cpu.c
bool cpu_has_fma(void);
int count_cpu_extensions(CkgenTarget target);

#endif
