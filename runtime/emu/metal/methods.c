// The methods of Metal's and Foundation's classes that launchers call. They check what Metal's validation layer would.
#include "runtime/emu/metal/metal.h"
#include "runtime/runtime.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STATUS_COMPLETED = 4, STATUS_ERROR = 5, PRIVATE_STORAGE = 32, MOST_INLINE_BYTES = 4096 };

static const uint64_t LONGEST_BUFFER = 1ULL << 36;

#define METHOD(name) static uint64_t name(__attribute__((unused)) Object *self, __attribute__((unused)) Arguments given)

static uint64_t word_of(const void *pointer) { return (uintptr_t)pointer; }

// Foundation ----------------------------------------------------------------------------------------------------------

METHOD(retain) { return self->references++, word_of(self); }
METHOD(drop) { return release(self), 0; }
METHOD(make_string) { return word_of(new_text(CLASS_STRING, given.at[0].pointer)); }
METHOD(make_url) { return word_of(new_text(CLASS_URL, expect_object(given.at[0].pointer, CLASS_STRING)->text)); }
METHOD(describe) { return word_of(new_text(CLASS_STRING, self->text)); }
METHOD(get_text) { return word_of(self->text); }

METHOD(append) {
  const char *more = expect_object(given.at[0].pointer, CLASS_STRING)->text;
  const size_t room = strlen(self->text) + strlen(more) + 1;
  Object *joined = autoreleased(new_object(CLASS_STRING));
  snprintf(joined->text = zeroed(room, 1), room, "%s%s", self->text, more);
  return word_of(joined);
}

// Compiling -----------------------------------------------------------------------------------------------------------

METHOD(make_options) {
  Object *options = new_object(CLASS_OPTIONS);
  options->has_fast_math = true;
  return word_of(options);
}

METHOD(accept) { return 0; }
METHOD(set_fast_math) { return self->has_fast_math = (uint8_t)given.at[0].number; }
METHOD(set_math_mode) { return self->has_fast_math = given.at[0].number != 0; }

typedef struct {
  const char *source;
  Object *library;
} Compilation;

static void compile(void *data) {
  const Compilation *compilation = data;
  compile_library(compilation->source, compilation->library->has_fast_math, &compilation->library->library);
}

static uint64_t refuse_with(void *error, const char *text) {
  if (error) *(Object **)error = new_text(CLASS_ERROR, text);
  return 0;
}

static uint64_t make_library(const char *source, bool has_fast_math, void *error) {
  Object *library = new_object(CLASS_LIBRARY);
  library->has_fast_math = has_fast_math;
  if (attempt(compile, &(Compilation){source, library})) return word_of(library);
  release(library);
  return refuse_with(error, ckemu_fault());
}

METHOD(compile_source) {
  const bool has_fast_math = !given.at[1].pointer || expect_object(given.at[1].pointer, CLASS_OPTIONS)->has_fast_math;
  return make_library(expect_object(given.at[0].pointer, CLASS_STRING)->text, has_fast_math, given.at[2].pointer);
}

// There is no offline compiler here, so a prebuilt library is its source.
METHOD(load_library) {
  const int file = open(expect_object(given.at[0].pointer, CLASS_URL)->text, O_RDONLY | O_CLOEXEC);
  Blob bytes = {0};
  const bool is_read = file >= 0 && !read_all(file, SIZE_MAX, &bytes);
  if (file >= 0) close(file);
  Object *source = autoreleased(new_object(CLASS_STRING));
  source->text = zeroed(bytes.length + 1, 1);
  if (bytes.length) memcpy(source->text, bytes.data, bytes.length);
  free(bytes.data);
  return is_read ? make_library(source->text, false, given.at[1].pointer)
                 : refuse_with(given.at[1].pointer, "library not found");
}

static Object *derive(Class class, Object *library, const Shader *shader) {
  Object *object = new_object(class);
  object->owner = hold(object, library);
  object->shader = shader;
  return object;
}

METHOD(find_function) {
  const char *name = expect_object(given.at[0].pointer, CLASS_STRING)->text;
  for (int at = 0; at < self->library.shaders.count; at++)
    if (!strcmp(self->library.shaders.items[at].name, name))
      return word_of(derive(CLASS_FUNCTION, self, &self->library.shaders.items[at]));
  return 0;
}

METHOD(make_pipeline) {
  const Object *function = expect_object(given.at[0].pointer, CLASS_FUNCTION);
  return word_of(derive(CLASS_PIPELINE, function->owner, function->shader));
}

METHOD(get_most_threads) { return most_threads_of(self); }
METHOD(get_width) { return LANES; }

// Buffers -------------------------------------------------------------------------------------------------------------

// The CPU's stores to shared memory cannot be seen, so that counts as written. It holds rubbish, which nothing may use.
METHOD(make_buffer) {
  const uint64_t length = given.at[0].number;
  if (!length || length > LONGEST_BUFFER) fail(BAD_VALUE, "a buffer is empty, or longer than maxBufferLength");
  const uint64_t address = allocate_region(length);
  Object *buffer = new_object(CLASS_BUFFER);
  Region *region = find_allocation(buffer->address = address);
  buffer->is_private = given.at[1].number == PRIVATE_STORAGE;
  region->is_trusted = !buffer->is_private;
  if (length <= SOILED_BYTES) memset(region->data, SOIL, length);
  return word_of(buffer);
}

METHOD(get_longest) { return LONGEST_BUFFER; }
METHOD(get_length) { return find_allocation(self->address)->bytes; }
METHOD(get_contents) { return self->is_private ? 0 : word_of(find_allocation(self->address)->data); }
METHOD(get_address) { return self->address; }

// Commands ------------------------------------------------------------------------------------------------------------

METHOD(make_queue) { return word_of(derive(CLASS_QUEUE, self, NULL)); }
METHOD(make_unretaining) { return word_of(autoreleased(derive(CLASS_COMMANDS, self->owner, NULL))); }
METHOD(get_device) { return word_of(self->owner); }

METHOD(make_commands) {
  Object *commands = autoreleased(derive(CLASS_COMMANDS, self->owner, NULL));
  commands->retains = true;
  return word_of(commands);
}

METHOD(make_encoder) {
  if (self->encoder || self->is_committed) fail(BAD_VALUE, "the command buffer has an open encoder, or is committed");
  return word_of(self->encoder = autoreleased(derive(CLASS_ENCODER, self, NULL)));
}

static Dispatch *state_of(Object *encoder, uint64_t slot) {
  if (encoder->owner->encoder != encoder) fail(BAD_VALUE, "an encoder is used after endEncoding");
  if (slot >= MOST_BUFFERS) fail(BAD_VALUE, "there is no slot %llu", (unsigned long long)slot);
  return &encoder->state;
}

static Object *refer_to(const Object *encoder, const void *pointer, Class class) {
  Object *object = expect_object(pointer, class);
  return encoder->owner->retains ? hold(encoder->owner, object) : object;
}

METHOD(set_pipeline) {
  return word_of(state_of(self, 0)->pipeline = refer_to(self, given.at[0].pointer, CLASS_PIPELINE));
}

METHOD(set_buffer) {
  const uint64_t slot = given.at[2].number;
  Dispatch *state = state_of(self, slot);
  state->slots[slot].buffer = refer_to(self, given.at[0].pointer, CLASS_BUFFER);
  state->slots[slot].offset = given.at[1].number;
  if (given.at[1].number >= find_allocation(state->slots[slot].buffer->address)->bytes)
    fail(BAD_VALUE, "the offset of buffer %d is past its end", (int)slot);
  return 0;
}

METHOD(set_bytes) {
  const uint64_t length = given.at[1].number, slot = given.at[2].number;
  Dispatch *state = state_of(self, slot);
  if (!length || length > MOST_INLINE_BYTES) fail(BAD_VALUE, "setBytes takes 1 to %d bytes", MOST_INLINE_BYTES);
  Object *buffer = hold(self->owner, new_object(CLASS_BUFFER));
  release(buffer);
  Region *region = find_allocation(buffer->address = allocate_region(length));
  memcpy(region->data, given.at[0].pointer, length);
  region->space = SPACE_CONSTANT;
  state->slots[slot].buffer = buffer;
  state->slots[slot].offset = 0;
  return 0;
}

METHOD(set_threadgroup_length) {
  if (given.at[0].number % 16) fail(BAD_VALUE, "a length of threadgroup memory is no multiple of 16");
  return state_of(self, given.at[1].number)->lengths[given.at[1].number] = given.at[0].number;
}

METHOD(dispatch) {
  Dispatch made = *state_of(self, 0);
  for (int at = 0; at < 2; at++)
    if (given.extents[at]->height != 1 || given.extents[at]->depth != 1)
      fail(BAD_VALUE, "only grids and threadgroups of one dimension are emulated");
  made.groups = given.extents[0]->width;
  made.threads = given.extents[1]->width;
  check_dispatch(&made);
  return (uint64_t)APPEND(self->owner->dispatches, made);
}

METHOD(end_encoding) {
  state_of(self, 0);
  return word_of(self->owner->encoder = NULL);
}

static void run_commands(void *data) {
  const Object *commands = data;
  const char *misuse = take_misuse();
  if (*misuse) fail(BAD_VALUE, "Metal was misused: %s", misuse);
  if (commands->encoder) fail(BAD_VALUE, "it is committed with an encoder open");
  for (int at = 0; at < commands->dispatches.count; at++) run_dispatch(&commands->dispatches.items[at]);
}

METHOD(commit) {
  if (self->is_committed) fail(BAD_VALUE, "a command buffer is committed twice");
  self->is_committed = true;
  if (!attempt(run_commands, self)) self->error = hold(self, new_text(CLASS_ERROR, ckemu_fault()));
  return 0;
}

METHOD(await) {
  if (!self->is_committed) fail(BAD_VALUE, "a command buffer is awaited that nothing has committed");
  return 0;
}

METHOD(get_status) { return !self->is_committed ? 0 : self->error ? STATUS_ERROR : STATUS_COMPLETED; }
METHOD(get_first) { return word_of(self->held.items[0]); }
METHOD(get_error) { return word_of(self->error); }

// The table -----------------------------------------------------------------------------------------------------------

METHOD(responds);

static const struct {
  Class class;
  const char *selector; // after a +, a method of the class itself
  uint64_t (*run)(Object *self, Arguments given);
} METHODS[] = {
    {CLASS_ANY, "-retain", retain},
    {CLASS_ANY, "-release", drop},
    {CLASS_ANY, "-respondsToSelector:", responds},
    {CLASS_STRING, "+stringWithUTF8String:", make_string},
    {CLASS_STRING, "-stringByAppendingString:", append},
    {CLASS_STRING, "-UTF8String", get_text},
    {CLASS_ARRAY, "-firstObject", get_first},
    {CLASS_URL, "+fileURLWithPath:", make_url},
    {CLASS_ERROR, "-localizedDescription", describe},
    {CLASS_OPTIONS, "+new", make_options},
    {CLASS_OPTIONS, "-setLanguageVersion:", accept},
    {CLASS_OPTIONS, "-setFastMathEnabled:", set_fast_math},
    {CLASS_OPTIONS, "-setMathMode:", set_math_mode},
    {CLASS_OPTIONS, "-setMathFloatingPointFunctions:", accept},
    {CLASS_DEVICE, "-newLibraryWithSource:options:error:", compile_source},
    {CLASS_DEVICE, "-newLibraryWithURL:error:", load_library},
    {CLASS_DEVICE, "-newComputePipelineStateWithFunction:error:", make_pipeline},
    {CLASS_DEVICE, "-newBufferWithLength:options:", make_buffer},
    {CLASS_DEVICE, "-maxBufferLength", get_longest},
    {CLASS_DEVICE, "-newCommandQueue", make_queue},
    {CLASS_LIBRARY, "-newFunctionWithName:", find_function},
    {CLASS_PIPELINE, "-maxTotalThreadsPerThreadgroup", get_most_threads},
    {CLASS_PIPELINE, "-threadExecutionWidth", get_width},
    {CLASS_BUFFER, "-length", get_length},
    {CLASS_BUFFER, "-contents", get_contents},
    {CLASS_BUFFER, "-gpuAddress", get_address},
    {CLASS_QUEUE, "-commandBuffer", make_commands},
    {CLASS_QUEUE, "-commandBufferWithUnretainedReferences", make_unretaining},
    {CLASS_COMMANDS, "-device", get_device},
    {CLASS_COMMANDS, "-computeCommandEncoder", make_encoder},
    {CLASS_COMMANDS, "-commit", commit},
    {CLASS_COMMANDS, "-waitUntilCompleted", await},
    {CLASS_COMMANDS, "-status", get_status},
    {CLASS_COMMANDS, "-error", get_error},
    {CLASS_ENCODER, "-setComputePipelineState:", set_pipeline},
    {CLASS_ENCODER, "-setBuffer:offset:atIndex:", set_buffer},
    {CLASS_ENCODER, "-setBytes:length:atIndex:", set_bytes},
    {CLASS_ENCODER, "-setThreadgroupMemoryLength:atIndex:", set_threadgroup_length},
    {CLASS_ENCODER, "-dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
    {CLASS_ENCODER, "-endEncoding", end_encoding},
};

static int find_method(const Object *self, const char *selector) {
  for (int at = 0; at < COUNT_OF(METHODS); at++)
    if ((METHODS[at].class == self->class || !METHODS[at].class) && (*METHODS[at].selector == '+') == self->is_class &&
        !strcmp(METHODS[at].selector + 1, selector))
      return at;
  return -1;
}

METHOD(responds) { return find_method(self, given.at[0].pointer) >= 0; }

uint64_t call_method(Object *self, const char *selector, Arguments arguments) {
  const int method = find_method(self, selector);
  if (method < 0) fail(BAD_VALUE, "an object does not know the selector %s", selector);
  return METHODS[method].run(self, arguments);
}
