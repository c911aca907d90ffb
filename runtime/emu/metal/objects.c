// The part of the Objective-C runtime that launchers use: selectors, classes, counted references and pools.
#include "runtime/emu/metal/metal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const CLASS_NAMES[CLASS_COUNT] = {"any class",        "NSString",
                                                     "NSArray",          "NSURL",
                                                     "NSError",          "MTLCompileOptions",
                                                     "MTLDevice",        "MTLCommandQueue",
                                                     "MTLBuffer",        "MTLLibrary",
                                                     "MTLFunction",      "MTLComputePipelineState",
                                                     "MTLCommandBuffer", "MTLComputeCommandEncoder"};

static Object *living, classes[CLASS_COUNT];
static char misuse[2][REASON_BYTES];

static _Thread_local LIST(Object *) pool;
static _Thread_local int pool_depth;

Object *new_object(Class class) {
  Object *object = zeroed(1, sizeof *object);
  *object = (Object){.class = class, .references = 1, .next = living};
  return living = object;
}

Object *autoreleased(Object *object) {
  if (!pool_depth) fail(BAD_VALUE, "an %s leaks, as no autorelease pool is open", CLASS_NAMES[object->class]);
  APPEND(pool, object);
  return object;
}

Object *hold(Object *holder, Object *held) {
  APPEND(holder->held, held);
  held->references++;
  return held;
}

void release(Object *object) {
  if (--object->references) return;
  Object **link = &living;
  while (*link != object) link = &(*link)->next;
  *link = object->next;
  for (int at = 0; at < object->held.count; at++) release(object->held.items[at]);
  if (object->address) free_region(object->address);
  release_library(&object->library);
  free((void *)object->held.items);
  free(object->dispatches.items);
  free(object->text);
  free(object);
}

Object *expect_object(const void *pointer, Class class) {
  Object *object = living;
  while (object && object != pointer) object = object->next;
  if (!object || (class && object->class != class))
    fail(BAD_VALUE, "an object of %s is wanted, but this one is nil, released or of another", CLASS_NAMES[class]);
  return object;
}

Object *new_text(Class class, const char *text) {
  Object *object = new_object(class);
  object->text = memcpy(zeroed(strlen(text) + 1, 1), text, strlen(text));
  return autoreleased(object);
}

const char *take_misuse(void) {
  memcpy(misuse[1], misuse[0], REASON_BYTES);
  misuse[0][0] = '\0';
  return misuse[1];
}

// The runtime's functions ---------------------------------------------------------------------------------------------

typedef struct {
  void *self;
  const char *selector;
  Arguments arguments;
  uint64_t result;
} Message;

static void deliver(void *data) {
  Message *message = data;
  const Object *self = message->self;
  const bool is_class = (uintptr_t)self - (uintptr_t)classes < sizeof classes;
  message->result =
      call_method(is_class ? message->self : expect_object(self, CLASS_ANY), message->selector, message->arguments);
}

static void attempt_strictly(void (*work)(void *), void *data) {
  begin_call();
  if (!attempt(work, data) && !misuse[0][0]) snprintf(misuse[0], REASON_BYTES, "%s", ckemu_fault());
  end_call();
}

// Large structures travel by reference on Arm, and on the stack on x86.
EXPORTED uint64_t objc_msgSend(void *self, const char *selector, void *a, void *b, void *c, void *d
#ifdef __x86_64__
                               ,
                               Extent first, Extent second
#endif
) {
  Message message = {self, selector, {{{.pointer = a}, {.pointer = b}, {.pointer = c}, {.pointer = d}}, {a, b}}, 0};
#ifdef __x86_64__
  if (!strncmp(selector, "dispatch", strlen("dispatch"))) {
    const Extent extents[] = {first, second};
    message.arguments.extents[0] = &extents[0];
    message.arguments.extents[1] = &extents[1];
    if (self) attempt_strictly(deliver, &message);
    return 0;
  }
#endif
  if (self) attempt_strictly(deliver, &message);
  return message.result;
}

// Selectors are compared by their text, which callers keep.
EXPORTED const char *sel_registerName(const char *name) { return name; }

EXPORTED void *objc_getClass(const char *name) {
  Object *found = NULL;
  begin_call();
  for (Class class = CLASS_STRING; class <= CLASS_OPTIONS; class ++) {
    classes[class] = (Object){.class = class, .is_class = true};
    if (!strcmp(name, CLASS_NAMES[class])) found = &classes[class];
  }
  end_call();
  return found;
}

EXPORTED void *objc_autoreleasePoolPush(void) {
  pool_depth++;
  return (void *)(uintptr_t)(pool.count + 1); // NOLINT(performance-no-int-to-ptr): it is only a token
}

static void drain(void *token) {
  pool_depth--;
  while (pool.count >= (intptr_t)token) release(expect_object(pool.items[--pool.count], CLASS_ANY));
  if (pool.count) return;
  free((void *)pool.items);
  pool.items = NULL;
}

EXPORTED void objc_autoreleasePoolPop(void *token) { attempt_strictly(drain, token); }

static void associate(void *data) {
  void *const *pair = data;
  hold(expect_object(pair[0], CLASS_ANY), expect_object(pair[1], CLASS_ANY));
}

EXPORTED void objc_setAssociatedObject(void *object, const void *key, void *value, uintptr_t policy) {
  if (key && policy & 1) attempt_strictly(associate, (void *)(void *[]){object, value});
}

static void make_device(void *device) { *(Object **)device = new_object(CLASS_DEVICE); }

EXPORTED void *MTLCreateSystemDefaultDevice(void) {
  Object *device = NULL;
  if (!getenv("CKGEN_EMULATED_HEADLESS")) attempt_strictly(make_device, (void *)&device);
  return device;
}

static void list_devices(void *array) {
  release(hold(*(Object **)array = new_object(CLASS_ARRAY), new_object(CLASS_DEVICE)));
}

EXPORTED void *MTLCopyAllDevices(void) {
  Object *array = NULL;
  attempt_strictly(list_devices, (void *)&array);
  return array;
}

EXPORTED int ckemu_count_objects(void) {
  int count = 0;
  begin_call();
  for (const Object *object = living; object; object = object->next) count++;
  end_call();
  return count;
}
