// What every part of the compiler uses: arenas, vectors, maps, text, and errors.
//
// An error, a limit or a failed allocation records a message and jumps back to `protect`, which frees every arena.
// No caller checks an allocation.
#ifndef CKGEN_BASE_BASE_H
#define CKGEN_BASE_BASE_H

#include "gen/ckgen.h"

#include <stdarg.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(array)[0]))
#define PRINTF_LIKE(format, first) __attribute__((__format__(__printf__, format, first)))

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t count, int64_t step) { return count / step + (count % step > 0); }

// Memory --------------------------------------------------------------------------------------------------------------

typedef struct Arena Arena;

// Runs `work` with a new arena, and returns false if it fails. On success the arena goes to `*kept` if that is given.
bool protect(void (*work)(Arena *, void *), void *data, Arena **kept, CkgenError *error);
void arena_free(Arena *arena);

// An arena that may be emptied early, and is freed with `parent`.
Arena *arena_scratch(Arena *parent);
void arena_clear(Arena *arena);

// A scratch arena for one function that calls no other user of it, and clears it before it returns.
Arena *arena_brief(Arena *parent);

// Zeroed memory.
void *allocate(Arena *arena, size_t count, size_t size);
#define NEW_ARRAY(arena, Type, count) ((Type *)allocate(arena, count, sizeof(Type)))
#define NEW(arena, Type) NEW_ARRAY(arena, Type, 1)

// Vectors -------------------------------------------------------------------------------------------------------------

#define VECTOR(Type)                                                                                                   \
  struct {                                                                                                             \
    Type *items;                                                                                                       \
    int count, capacity;                                                                                               \
  }

void *vector_with_room(Arena *arena, void *items, int count, int *capacity, size_t size);

// The pushed value must not itself change the vector.
#define PUSH(arena, vector, ...)                                                                                       \
  ((vector).items =                                                                                                    \
       vector_with_room(arena, (void *)(vector).items, (vector).count, &(vector).capacity, sizeof(vector).items[0]),   \
   (vector).items[(vector).count] = __VA_ARGS__, (void)(vector).count++)
#define LAST(vector) ((vector).items[(vector).count - 1])
#define POP(vector) ((vector).items[--(vector).count])

// `break` and `continue` work as in any loop, and `name##_at` is the position.
#define FOR_EACH(Type, name, vector)                                                                                   \
  for (int name##_at = 0, name##_done = 1; name##_done && name##_at < (vector).count; name##_at++)                     \
    for (Type name = (name##_done = 0, (vector).items[name##_at]); !name##_done; name##_done = 1)

typedef VECTOR(int) Integers;
typedef VECTOR(const char *) Strings;

// Maps ----------------------------------------------------------------------------------------------------------------

// From byte strings to pointers. It cannot be iterated, so no output depends on an address.
typedef struct {
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

// The place of the value for `key`, which holds NULL at first. It is valid until the map next grows.
void **map_place(Arena *arena, Map *map, const void *key, size_t length);
void *map_find(const Map *map, const void *key, size_t length);

uint32_t hash_bytes(const char *key, size_t length); // its top bit is always set

void *map_get(const Map *map, const void *pointer);
void map_put(Arena *arena, Map *map, const void *pointer, const void *value);
void *map_get_name(const Map *map, const char *name);
void map_put_name(Arena *arena, Map *map, const char *name, const void *value);

// Text ----------------------------------------------------------------------------------------------------------------

typedef struct {
  Arena *arena;
  char *bytes; // ends in a zero byte; NULL while empty
  size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_print(Text *text, const char *pattern, ...) PRINTF_LIKE(2, 3);
void text_print_list(Text *text, const char *pattern, va_list arguments) PRINTF_LIKE(2, 0);
const char *text_string(const Text *text);
char *text_for_caller(const Text *text); // a copy from malloc, so nothing may fail after it

const char *format(Arena *arena, const char *pattern, ...) PRINTF_LIKE(2, 3);
const char *copy_bytes(Arena *arena, const char *bytes, size_t length);
const char *join(Arena *arena, Strings parts, const char *separator);
bool same_name(const char *a, const char *b);
bool has_string(Strings strings, const char *string);
bool starts_with(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);

// The shortest decimal that reads back as the finite `value` (as a float, if `single`), whatever the locale.
const char *format_real(Arena *arena, double value, bool single);

// Errors --------------------------------------------------------------------------------------------------------------

typedef struct Source Source;

typedef struct {
  const Source *source;
  uint32_t offset, length;
} Span;

struct Source {
  const char *path, *text;
  size_t length;
  Span import; // that first read it; with no source if none did
};

// The calls that are being checked, innermost first. An error in a spec gets a note for each.
typedef struct Trail {
  Span span;
  const char *callee;
  const struct Trail *outer;
} Trail;

const Trail **trail_of(Arena *arena);
void enter_call(Arena *arena, Span span, const char *callee);
void leave_call(Arena *arena);

_Noreturn void fail(Arena *arena, CkgenFault fault, const char *pattern, ...) PRINTF_LIKE(3, 4);
_Noreturn void fail_at(Arena *arena, Span span, const char *pattern, ...) PRINTF_LIKE(3, 4);
_Noreturn void fail_with_note(Arena *arena, Span span, const char *message, Span note_span, const char *note);

// "; did you mean 'x'?", or "" if no candidate is near `name`.
const char *suggestion(Arena *arena, const char *name, Strings candidates);

// A broken invariant is a fault in the compiler. It is reported like any other error, since the host must live.
#define EXPECT(arena, condition)                                                                                       \
  ((condition) ? (void)0 : fail(arena, CKGEN_FAULT_OTHER, "internal fault in %s: expected %s", __func__, #condition))

#endif
