// The cache of compiled kernels on disk.
//
// An entry is one file: a checksum, the whole key, and the code. It is written under a name of its own and then
// renamed, so a reader meets all of one entry or none. Nothing is synced, since the checksum catches what a crash
// tears.
#include "runtime/runtime.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_MEBIBYTES = 64, HASH_DIGITS = 16, BLOCK_BYTES = 4096 };

static const char SUFFIX[] = ".kernel";

// A checksum of the sources that this library was built from.
static const char BUILD[] = {
#include "runtime/build.bytes"
    0};

typedef struct {
  const char *folder;
  Blob key;
} CacheEntry;

typedef struct {
  char text[64];
} Name;

// FNV-1a, which changes with any change of one byte.
static uint64_t hash_more(uint64_t hash, Blob bytes) {
  for (size_t at = 0; at < bytes.length; at++) hash = (hash ^ (unsigned char)bytes.data[at]) * UINT64_C(0x100000001B3);
  return hash;
}

static uint64_t hash_of(Blob bytes) { return hash_more(UINT64_C(0xCBF29CE484222325), bytes); }

static Name name_of(CacheEntry entry) {
  Name name;
  snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", hash_of(entry.key), SUFFIX);
  return name;
}

// Each field has its length before it, so that no two orders give one key.
// A memory stream that cannot grow writes less, but need not set its error flag.
static bool add_field(FILE *key, const char *bytes, size_t length) {
  return fprintf(key, "%zu:", length) > 0 && fwrite(bytes, 1, length, key) == length;
}

static bool describe_entry(Order order, const char *engine, const char *folder, CacheEntry *entry) {
  char *meaning;
  CkgenError no_memory;
  *entry = (CacheEntry){.folder = folder};
  if (!ckgen_identify(order.spec, order.kernel, &meaning, &no_memory)) return false;
  FILE *key = open_memstream(&entry->key.data, &entry->key.length);
  // A target stands for the CPU features that its code may use.
  const char *fields[] = {CKGEN_VERSION,
                          BUILD,
                          engine,
                          ckgen_target_name(order.target),
                          (char[]){(char)('0' + order.extensions), 0},
                          order.strategy ? order.strategy : "",
                          meaning};
  bool whole = key != NULL;
  for (size_t at = 0; whole && at < sizeof fields / sizeof *fields; at++)
    whole = add_field(key, fields[at], strlen(fields[at]));
  free(meaning);
  if (key && fclose(key) == 0 && whole && entry->key.data) return true;
  free(entry->key.data);
  return false;
}

// The folder ----------------------------------------------------------------------------------------------------------

static size_t size_limit(void) {
  char *end;
  const unsigned long long mebibytes = strtoull(environment_or("CKGEN_CACHE_MIB", ""), &end, 10);
  return (mebibytes && !*end && mebibytes < SIZE_MAX >> 21 ? (size_t)mebibytes : DEFAULT_MEBIBYTES) << 20;
}

static bool find_folder(const char *given, char *path) {
  const char *own = given ? given : environment_or("CKGEN_CACHE", NULL), *shared = environment_or("XDG_CACHE_HOME", ""),
             *home = environment_or("HOME", "");
  const int length = own              ? snprintf(path, MAX_PATH_BYTES, "%s", own)
                     : *shared == '/' ? snprintf(path, MAX_PATH_BYTES, "%s/ckgen", shared)
                     : *home == '/'   ? snprintf(path, MAX_PATH_BYTES, "%s/.cache/ckgen", home)
                                      : 0;
  return length > 0 && length < MAX_PATH_BYTES;
}

static void make_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
  mkdir(path, S_IRWXU);
}

// Gives the file back if only this user can change it, and otherwise closes it and gives -1. The test is of what is
// open, so it cannot be swapped for another afterwards.
static int keep_if_private(int file, bool is_folder) {
  struct stat status;
  if (file < 0) return file;
  if (fstat(file, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)) &&
      (is_folder || S_ISREG(status.st_mode)))
    return file;
  close(file);
  return -1;
}

static int open_folder(const char *given, bool creates) {
  char path[MAX_PATH_BYTES];
  if (!find_folder(given, path)) return -1;
  if (creates) make_folders(path);
  return keep_if_private(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), true);
}

// Reading -------------------------------------------------------------------------------------------------------------

static bool read_entry(CacheEntry entry, Blob *built) {
  const int folder = open_folder(entry.folder, false);
  if (folder < 0) return false;
  const int file =
      keep_if_private(openat(folder, name_of(entry).text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), false);
  close(folder);
  if (file < 0) return false;
  uint64_t checksum;
  const size_t head = sizeof checksum + entry.key.length;
  bool whole = read_all(file, size_limit(), built) == 0 && built->length > head;
  if (whole) {
    memcpy(&checksum, built->data, sizeof checksum);
    whole = checksum == hash_of((Blob){built->data + sizeof checksum, built->length - sizeof checksum}) &&
            !memcmp(built->data + sizeof checksum, entry.key.data, entry.key.length);
  }
  if (whole) {
    built->length -= head;
    memmove(built->data, built->data + head, built->length);
    futimens(file, NULL); // the entries that were used last are kept longest
  }
  close(file);
  return whole;
}

// Writing -------------------------------------------------------------------------------------------------------------

typedef struct {
  Name name;
  struct timespec used;
  size_t bytes;
} Kept;

// An entry, or what a process that was killed left of one. The folder may hold other files too.
static bool is_own_file(const char *name) {
  return strspn(name, "0123456789abcdef") == HASH_DIGITS && !strncmp(name + HASH_DIGITS, SUFFIX, sizeof SUFFIX - 1) &&
         strlen(name) < sizeof(Name);
}

static int compare_by_use(const void *a, const void *b) {
  const struct timespec first = ((const Kept *)a)->used, second = ((const Kept *)b)->used;
  return first.tv_sec != second.tv_sec ? (first.tv_sec > second.tv_sec) - (first.tv_sec < second.tv_sec)
                                       : (int)(first.tv_nsec - second.tv_nsec);
}

// Removes the files that were used longest ago, until the rest take at most `limit` bytes.
static void make_room(DIR *folder, size_t limit) {
  Kept *files = NULL;
  size_t count = 0, room = 0, total = 0;
  for (const struct dirent *found = readdir(folder); found; found = readdir(folder)) {
    struct stat status;
    if (!is_own_file(found->d_name) || fstatat(dirfd(folder), found->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    Kept *grown = count < room ? files : realloc(files, (room = 2 * room + 64) * sizeof *files);
    if (!grown) break;
    files = grown;
    files[count] = (Kept){.used = status.st_mtim, .bytes = ((size_t)status.st_size / BLOCK_BYTES + 1) * BLOCK_BYTES};
    memcpy(files[count].name.text, found->d_name, strlen(found->d_name));
    total += files[count++].bytes;
  }
  if (files && total > limit) qsort(files, count, sizeof *files, compare_by_use);
  for (size_t at = 0; at < count && total > limit; total -= files[at++].bytes)
    unlinkat(dirfd(folder), files[at].name.text, 0);
  free(files);
}

// A write past this limit would end the process with a signal.
static bool may_write(size_t bytes) {
  struct rlimit limit;
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && (limit.rlim_cur == RLIM_INFINITY || bytes <= limit.rlim_cur);
}

static void write_file(int folder, CacheEntry entry, Blob built) {
  struct timespec now; // in a container, the process that left a draft behind may have had this one's number
  clock_gettime(CLOCK_REALTIME, &now);
  const uint64_t checksum = hash_more(hash_of(entry.key), built);
  const Name name = name_of(entry);
  Name draft;
  snprintf(draft.text, sizeof draft.text, "%.24s.%ld.%ld", name.text, (long)getpid(), now.tv_nsec);
  const int file = openat(folder, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  const bool whole = !write_all(file, &checksum, sizeof checksum) &&
                     !write_all(file, entry.key.data, entry.key.length) && !write_all(file, built.data, built.length);
  if (close(file) != 0 || !whole || renameat(folder, draft.text, folder, name.text) != 0)
    unlinkat(folder, draft.text, 0);
}

static void write_entry(CacheEntry entry, Blob built) {
  const size_t bytes = sizeof(uint64_t) + entry.key.length + built.length, limit = size_limit();
  const int descriptor = bytes + BLOCK_BYTES <= limit && may_write(bytes) ? open_folder(entry.folder, true) : -1;
  DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
  if (!folder) {
    if (descriptor >= 0) close(descriptor);
    return;
  }
  make_room(folder, limit - bytes - BLOCK_BYTES);
  write_file(descriptor, entry, built);
  closedir(folder);
}

// Loading -------------------------------------------------------------------------------------------------------------

bool load_cached(Order order, const char *folder, Maker maker, Blob *built, CkgenError *error) {
  CacheEntry entry;
  *built = (Blob){0};
  if (!describe_entry(order, maker.identity, folder, &entry)) return refuse(error, "out of memory");
  bool loaded = read_entry(entry, built) && (!maker.load || maker.load(maker.context, *built, error));
  if (!loaded) {
    free(built->data);
    *built = (Blob){0};
    if (order.announce) order.announce();
    loaded = maker.build(maker.context, built, error) && (!maker.load || maker.load(maker.context, *built, error));
    if (loaded) write_entry(entry, *built);
  }
  free(entry.key.data);
  return loaded;
}
