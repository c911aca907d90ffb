// Arenas, vectors and maps, and the jump that ends a failed call.
#include "gen/base/base.h"

#include <fenv.h>
#include <limits.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
enum { FIRST_CHUNK_BYTES = 0, LARGEST_SHARED_CHUNK_BYTES = 0 }; // so that a sanitizer sees the end of each allocation
#else
enum { FIRST_CHUNK_BYTES = 2 << 10, LARGEST_SHARED_CHUNK_BYTES = 1 << 20 };
#endif

typedef struct Chunk {
  struct Chunk *previous;
  size_t used, capacity;
  alignas(max_align_t) char bytes[];
} Chunk;

typedef struct {
  jmp_buf target;
  CkgenError *error;
  const Trail *trail;
} Escape;

struct Arena {
  Chunk *chunk;
  Arena *next; // the scratch arenas hang from the first
  Arena *brief;
  Escape *escape;
};

static bool attempt(void (*work)(Arena *, void *), Arena *arena, void *data) {
  if (setjmp(arena->escape->target)) return false;
  work(arena, data);
  return true;
}

bool protect(void (*work)(Arena *, void *), void *data, Arena **kept, CkgenError *error) {
  Escape escape = {.error = error};
  Arena *arena = calloc(1, sizeof *arena);
  if (!arena) {
    *error = (CkgenError){CKGEN_FAULT_OTHER, "out of memory"};
    return false;
  }
  arena->escape = &escape;
  // The caller may flush subnormals or round another way, which must not reach a kernel's constants.
  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  const bool done = attempt(work, arena, data);
  fesetenv(&environment);
  arena->escape = NULL;
  if (done && kept)
    *kept = arena;
  else
    arena_free(arena);
  return done;
}

void fail(Arena *arena, CkgenFault fault, const char *pattern, ...) {
  CkgenError *error = arena->escape->error;
  va_list arguments;
  va_start(arguments, pattern);
  error->fault = fault;
  vsnprintf(error->message, sizeof error->message, pattern, arguments);
  va_end(arguments);
  longjmp(arena->escape->target, 1);
}

const Trail **trail_of(Arena *arena) { return &arena->escape->trail; }

static _Noreturn void out_of_memory(Arena *arena) { fail(arena, CKGEN_FAULT_OTHER, "out of memory"); }

void arena_clear(Arena *arena) {
  while (arena->chunk) {
    Chunk *previous = arena->chunk->previous;
    free(arena->chunk);
    arena->chunk = previous;
  }
}

void arena_free(Arena *arena) {
  while (arena) {
    Arena *next = arena->next;
    arena_clear(arena);
    free(arena);
    arena = next;
  }
}

Arena *arena_scratch(Arena *parent) {
  Arena *arena = malloc(sizeof *arena);
  if (!arena) out_of_memory(parent);
  *arena = (Arena){.next = parent->next, .escape = parent->escape};
  parent->next = arena;
  return arena;
}

Arena *arena_brief(Arena *parent) {
  if (!parent->brief) parent->brief = arena_scratch(parent);
  return parent->brief;
}

void *allocate(Arena *arena, size_t count, size_t size) {
  if (size && count > PTRDIFF_MAX / 2 / size) out_of_memory(arena);
  const size_t bytes = (count * size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  Chunk *chunk = arena->chunk;
  if (!chunk || chunk->capacity - chunk->used < bytes) {
    const int64_t grown = chunk ? lesser(2 * (int64_t)chunk->capacity, LARGEST_SHARED_CHUNK_BYTES) : FIRST_CHUNK_BYTES;
    const size_t capacity = (size_t)greater(grown, (int64_t)bytes);
    chunk = calloc(1, sizeof *chunk + capacity);
    if (!chunk) out_of_memory(arena);
    chunk->previous = arena->chunk;
    chunk->capacity = capacity;
    arena->chunk = chunk;
  }
  chunk->used += bytes;
  return chunk->bytes + chunk->used - bytes;
}

void *vector_with_room(Arena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) out_of_memory(arena);
  *capacity = count ? 2 * count : 4;
  void *grown = allocate(arena, (size_t)*capacity, size);
  if (count) memcpy(grown, items, (size_t)count * size);
  return grown;
}

typedef struct MapEntry {
  union {
    char short_key[sizeof(void *)];
    const void *long_key;
  };
  uint32_t length, hash; // a hash of 0 marks a free entry
  void *value;
} MapEntry;

static inline uint32_t hash_key(const char *key, size_t length) {
  uint64_t hash = length;
  for (size_t at = 0; at < length; at += 8) {
    uint64_t word = 0;
    memcpy(&word, key + at, length - at < 8 ? length - at : 8);
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32;
  }
  return (uint32_t)((hash * 0x9E3779B97F4A7C15U) >> 32) | 1U << 31;
}

uint32_t hash_bytes(const char *key, size_t length) { return hash_key(key, length); }

static inline MapEntry *probe(const Map *map, const void *key, size_t length, uint32_t hash) {
  for (size_t at = hash;; at++) {
    MapEntry *entry = &map->entries[at & (map->capacity - 1)];
    if (!entry->hash) return entry;
    const void *held = length <= sizeof entry->short_key ? entry->short_key : entry->long_key;
    if (entry->hash == hash && entry->length == length && !memcmp(held, key, length)) return entry;
  }
}

static void grow_map(Arena *arena, Map *map) {
  const Map old = *map;
  map->capacity = old.capacity ? 2 * old.capacity : 16;
  map->entries = NEW_ARRAY(arena, MapEntry, map->capacity);
  for (size_t from = 0; from < old.capacity; from++) {
    if (!old.entries[from].hash) continue;
    size_t to = old.entries[from].hash;
    while (map->entries[to & (map->capacity - 1)].hash) to++;
    map->entries[to & (map->capacity - 1)] = old.entries[from];
  }
}

void **map_place(Arena *arena, Map *map, const void *key, size_t length) {
  if (3 * map->count >= 2 * map->capacity) grow_map(arena, map);
  const uint32_t hash = hash_bytes(key, length);
  MapEntry *entry = probe(map, key, length, hash);
  if (!entry->hash) {
    if (length <= sizeof entry->short_key)
      memcpy(entry->short_key, key, length);
    else
      entry->long_key = copy_bytes(arena, key, length);
    entry->length = (uint32_t)length;
    entry->hash = hash;
    map->count++;
  }
  return &entry->value;
}

void *map_find(const Map *map, const void *key, size_t length) {
  return map->count ? probe(map, key, length, hash_bytes(key, length))->value : NULL;
}

// Apart from map_find, so that the key's length is a constant.
void *map_get(const Map *map, const void *pointer) {
  return map->count ? probe(map, &pointer, sizeof pointer, hash_key((const char *)&pointer, sizeof pointer))->value
                    : NULL;
}

void map_put(Arena *arena, Map *map, const void *pointer, const void *value) {
  *map_place(arena, map, &pointer, sizeof pointer) = (void *)value;
}

void *map_get_name(const Map *map, const char *name) { return map_find(map, name, strlen(name)); }

void map_put_name(Arena *arena, Map *map, const char *name, const void *value) {
  *map_place(arena, map, name, strlen(name)) = (void *)value;
}
