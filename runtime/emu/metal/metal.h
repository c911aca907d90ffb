// The stand-in for Metal. objects.c is the Objective-C runtime, methods.c Metal's classes, library.c its compiler,
// lint.c what that refuses, and commands.c the GPU, which is the PTX emulator.
#ifndef CKEMU_METAL_H
#define CKEMU_METAL_H

#include "runtime/emu/ptx/machine.h"

enum { MOST_BUFFERS = 31, THREADGROUP_BYTES = 32 << 10 };

// Libraries -----------------------------------------------------------------------------------------------------------

typedef struct {
  enum { BOUND_TO_BUFFER, BOUND_TO_THREADGROUP, BOUND_TO_PLACE } source;
  int slot; // or the Role
  int alignment;
  bool is_constant;
} Binding;

typedef struct {
  char name[MOST_NAME];
  int most_threads; // 0 if it does not say
  LIST(Binding) bindings;
} Shader;

typedef struct {
  Module *module;
  LIST(Shader) shaders;
} Library;

// `library` starts zeroed, and is released also after a failure.
void compile_library(const char *source, bool has_fast_math, Library *library);
void release_library(Library *library);

// Finds the kernels of preprocessed source, and fails on what Apple's compiler would refuse and clang does not.
void lint(const char *text, Library *library);

// Objects -------------------------------------------------------------------------------------------------------------

typedef enum {
  CLASS_ANY,
  CLASS_STRING,
  CLASS_ARRAY,
  CLASS_URL,
  CLASS_ERROR,
  CLASS_OPTIONS,
  CLASS_DEVICE,
  CLASS_QUEUE,
  CLASS_BUFFER,
  CLASS_LIBRARY,
  CLASS_FUNCTION,
  CLASS_PIPELINE,
  CLASS_COMMANDS,
  CLASS_ENCODER,
  CLASS_COUNT
} Class;

typedef struct Object Object;

// What an encoder has been told, and so what one dispatch runs with.
typedef struct {
  Object *pipeline;
  struct {
    Object *buffer;
    uint64_t offset;
  } slots[MOST_BUFFERS];
  uint64_t lengths[MOST_BUFFERS], groups, threads;
} Dispatch;

struct Object {
  Class class;
  int references;
  LIST(Object *) held; // released with it
  Object *owner;       // which it holds: a function's or a pipeline's library, an encoder's command buffer
  Object *next;        // of all that live

  char *text;
  uint64_t address; // of a buffer
  Library library;
  const Shader *shader;
  Dispatch state;            // of an encoder
  LIST(Dispatch) dispatches; // of a command buffer
  Object *encoder, *error;
  bool is_class, has_fast_math, is_private, is_committed, retains;
};

Object *new_object(Class class);
Object *autoreleased(Object *object);
Object *hold(Object *holder, Object *held);
void release(Object *object);
Object *expect_object(const void *pointer, Class class); // fails unless it is a live one
Object *new_text(Class class, const char *text);         // autoreleased

// An MTLSize.
typedef struct {
  uint64_t width, height, depth;
} Extent;

// A method's integers and pointers, and its sizes.
typedef struct {
  union {
    uint64_t number;
    void *pointer;
  } at[4];
  const Extent *extents[2];
} Arguments;

// methods.c. It fails on a selector that the class lacks, as on any other misuse.
uint64_t call_method(Object *self, const char *selector, Arguments arguments);

// commands.c
void check_dispatch(const Dispatch *dispatch);
void run_dispatch(const Dispatch *dispatch);
uint64_t most_threads_of(const Object *pipeline);

// objects.c: the first misuse since the last call, or "". A real program would have crashed.
const char *take_misuse(void);

#endif
