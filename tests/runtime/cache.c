// The cache under faults. The linker sends the library's calls of the wrapped functions here.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/runtime/harness.h"

static enum { HEALTHY, FULL, READ_ONLY, KILLED } disk;
static atomic_int entries_written;
static _Thread_local int draft = -1, writes_to_draft;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_openat(int folder, const char *name, int flags, ...);
ssize_t __real_write(int file, const void *data, size_t length);
int __real_renameat(int folder, const char *name, int new_folder, const char *new_name);

int __wrap_openat(int folder, const char *name, int flags, mode_t mode) {
  if (!(flags & O_CREAT)) return __real_openat(folder, name, flags);
  errno = EROFS;
  writes_to_draft = 0;
  return draft = disk == READ_ONLY ? -1 : __real_openat(folder, name, flags, mode);
}

// A fault comes half way through the contents, which follows the checksum and the key.
ssize_t __wrap_write(int file, const void *data, size_t length) {
  if (disk == HEALTHY || file != draft || ++writes_to_draft < 3) return __real_write(file, data, length);
  if (writes_to_draft == 3) return __real_write(file, data, length / 2);
  if (disk == KILLED) raise(SIGKILL);
  draft = -1;
  errno = ENOSPC;
  return -1;
}

int __wrap_renameat(int folder, const char *name, int new_folder, const char *new_name) {
  entries_written++;
  draft = -1;
  return __real_renameat(folder, name, new_folder, new_name);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

// A first call leaves an entry of each kind, and the conditions are the smaller.
enum { CONDITIONS, CODE, KINDS };

typedef struct {
  int count;
  off_t bytes;
  char paths[KINDS][256]; // of the smallest file, and of the largest
} Listing;

static Listing list_files(const char *pattern) {
  Listing listing = {0};
  glob_t found;
  if (glob(pattern, 0, NULL, &found) != 0) return listing;
  off_t sizes[KINDS] = {0};
  for (struct stat status; (size_t)listing.count < found.gl_pathc; listing.count++) {
    CHECK(stat(found.gl_pathv[listing.count], &status) == 0);
    listing.bytes += status.st_size;
    for (int kind = 0; kind < KINDS; kind++) {
      if (listing.count && (status.st_size > sizes[kind]) != (kind == CODE)) continue;
      sizes[kind] = status.st_size;
      snprintf(listing.paths[kind], sizeof listing.paths[kind], "%s", found.gl_pathv[listing.count]);
    }
  }
  globfree(&found);
  return listing;
}

static int count_written(int factor) {
  const int before = entries_written;
  compile_and_check_scaling(factor);
  return entries_written - before;
}

static bool is_compiled_anew(int factor) { return count_written(factor) > 0; }

static mode_t permissions_of(const char *path) {
  struct stat status;
  CHECK(stat(path, &status) == 0);
  return status.st_mode & 0777;
}

TEST(entries_are_private_and_reused) {
  umask(0);
  options.cache = "parent/cache";
  CHECK(is_compiled_anew(2) && !is_compiled_anew(2) && is_compiled_anew(3) && !is_compiled_anew(2));
  CHECK(permissions_of("parent/cache") == 0700);
  for (int kind = 0; kind < KINDS; kind++) CHECK(permissions_of(list_files("parent/cache/*").paths[kind]) == 0600);
  options.cache = "";
  CHECK(!is_compiled_anew(4));
}

TEST(the_folder_comes_from_the_environment) {
  char here[2048];
  options.cache = NULL;
  CHECK(getcwd(here, sizeof here) && !unsetenv("CKGEN_CACHE") && !setenv("XDG_CACHE_HOME", "relative", 1) &&
        !setenv("HOME", here, 1));
  CHECK(is_compiled_anew(2) && list_files(".cache/ckgen/*").count == KINDS);
  CHECK(!setenv("XDG_CACHE_HOME", here, 1) && is_compiled_anew(2) && list_files("ckgen/*").count == KINDS);
  CHECK(!setenv("CKGEN_CACHE", "own", 1) && is_compiled_anew(2) && list_files("own/*").count == KINDS);
}

TEST(every_option_is_in_the_key) {
  const CkrtOptions usual = options;
  CHECK(count_written(2) == KINDS);
  options.strategy = "trivial";
  CHECK(count_written(2) == KINDS);
  options.math = CKGEN_MATH_SLEEF;
  CHECK(count_written(2) == KINDS);
  options.defines = &(CkgenDefine){"N", "1001"};
  options.define_count = 1;
  CHECK(count_written(2) == KINDS);
  options.target = usual.target ? NULL : "c";
  CHECK(count_written(2) == KINDS || ckrt_best_target() == CKGEN_TARGET_C);
  options = usual;
  CHECK(!is_compiled_anew(2));
  options.target = "c";
  compile_and_check_scaling(2);
  options.engine = CKRT_ENGINE_CC;
  CHECK(!setenv("CC", "cc -O1", 1) && count_written(2) == 1); // the engines share the conditions
}

static int count_written_for_file(int factor) {
  const int before = entries_written;
  Compiled compiled;
  CHECK(ckrt_compile_file("specs/main.ck", &options, &compiled.module, &error));
  CHECK(ckrt_kernel(compiled.module, NULL, &compiled.kernel, &error));
  check_scaling(compiled.kernel, factor, NULL);
  ckrt_unload(compiled.module);
  return entries_written - before;
}

TEST(the_key_follows_imports) {
  CHECK(mkdir("specs", 0700) == 0);
  write_text("specs/main.ck", "import \"near.ck\" kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = scaled(x[i]) }");
  write_text("specs/near.ck", "import \"far.ck\" fn scaled(x) = factor * x");
  write_text("specs/far.ck", "const factor = 2");
  write_text("specs/other.ck", "const factor = 4");
  CHECK(count_written_for_file(2) == KINDS);
  CHECK(count_written_for_file(2) == 0);
  write_text("specs/other.ck", "const factor = 5");
  CHECK(count_written_for_file(2) == 0);
  write_text("specs/far.ck", "const factor = 3");
  CHECK(count_written_for_file(3) == KINDS);
  write_text("specs/far.ck", "const factor = 2");
  CHECK(count_written_for_file(2) == 0);
  write_text("specs/near.ck", "import \"other.ck\" fn scaled(x) = factor * x");
  CHECK(count_written_for_file(5) == KINDS);
}

// What is compiled, and what it is cached as, are the files as they were when the module was made.
TEST(a_module_keeps_its_imports) {
  Compiled compiled;
  static const char text[] = "import \"factor.ck\" kernel f[N](in x: f32[N], out y: f32[N]) { y[i] = factor * x[i] }";
  CHECK(mkdir("specs", 0700) == 0);
  write_text("specs/main.ck", text);
  write_text("specs/factor.ck", "const factor = 2");
  CHECK(ckrt_compile_file("specs/main.ck", &options, &compiled.module, &error));
  write_text("specs/factor.ck", "const factor = 3");
  CHECK(ckrt_kernel(compiled.module, NULL, &compiled.kernel, &error));
  check_scaling(compiled.kernel, 2, NULL);
  ckrt_unload(compiled.module);
  CHECK(count_written_for_file(3) == KINDS && chdir("specs") == 0);
  REFUSED(ckrt_compile_text(text, &options, &compiled.module, &error), "no folder is named");
}

static void damage(const char *entry) {
  const off_t bytes = list_files(entry).bytes;
  for (off_t step = 0; step <= 4; step++) {
    const off_t at = (bytes - 1) * step / 4;
    const int file = open(entry, O_RDWR);
    char byte = 0;
    CHECK(pread(file, &byte, 1, at) == 1);
    byte ^= 4;
    CHECK(pwrite(file, &byte, 1, at) == 1 && close(file) == 0);
    CHECK(count_written(2) == 1 && truncate(entry, at) == 0 && count_written(2) == 1);
  }
  CHECK(truncate(entry, bytes + 1) == 0 && count_written(2) == 1 && !is_compiled_anew(2));
}

TEST(a_damaged_entry_is_replaced) {
  CHECK(is_compiled_anew(2));
  const Listing entries = list_files("cache/*");
  for (int kind = 0; kind < KINDS; kind++) damage(entries.paths[kind]);
}

TEST(an_entry_under_anothers_name_is_not_used) {
  options.cache = "other";
  CHECK(is_compiled_anew(3));
  options.cache = "cache";
  CHECK(is_compiled_anew(2));
  const Listing two = list_files("cache/*"), three = list_files("other/*");
  for (int kind = 0; kind < KINDS; kind++) {
    const char *entry = two.paths[kind];
    CHECK(rename(three.paths[kind], entry) == 0 && count_written(2) == 1);
    CHECK(unlink(entry) == 0 && mkfifo(entry, 0600) == 0 && count_written(2) == 1);
    CHECK(rename(entry, "elsewhere") == 0 && symlink("../elsewhere", entry) == 0 && count_written(2) == 1);
  }
}

// Reading an entry renews its time, which shows whether it was used.
static bool is_read(const char *entry) {
  struct stat status;
  CHECK(utimensat(AT_FDCWD, entry, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
  const bool anew = is_compiled_anew(2);
  CHECK(stat(entry, &status) == 0);
  return !anew && status.st_mtim.tv_sec > 1;
}

TEST(nothing_is_loaded_that_others_can_write) {
  CHECK(is_compiled_anew(2));
  const Listing entry = list_files("cache/*");
  CHECK(chmod("cache", 0755) == 0 && is_read(entry.paths[CODE]));
  CHECK(chmod("cache", 0770) == 0 && !is_read(entry.paths[CODE]) && !is_compiled_anew(3));
  CHECK(chmod("cache", 01707) == 0 && !is_read(entry.paths[CODE]));
  CHECK(chmod("cache", 0700) == 0);
  for (int kind = 0; kind < KINDS; kind++)
    CHECK(chmod(entry.paths[kind], 0606) == 0 && !is_read(entry.paths[kind]) && is_read(entry.paths[kind]));
  if (geteuid() != 0) return; // only root can give a file away
  CHECK(chown(entry.paths[CODE], 1, 1) == 0 && !is_read(entry.paths[CODE]));
  CHECK(chown("cache", 1, 1) == 0 && !is_read(entry.paths[CODE]));
}

TEST(a_full_or_read_only_disk_fails_no_call) {
  CHECK(is_compiled_anew(2));
  const Listing entry = list_files("cache/*");
  disk = FULL;
  CHECK(!is_compiled_anew(3) && writes_to_draft > 3 && is_read(entry.paths[CODE]));
  disk = READ_ONLY;
  CHECK(!is_compiled_anew(3) && is_read(entry.paths[CODE]) && list_files("cache/*").count == KINDS);
  disk = HEALTHY;
  options.cache = "/dev/null/cache";
  CHECK(!is_compiled_anew(3));
  options.cache = "cache";
  CHECK(!setenv("TMPDIR", "/dev/null", 1) && is_read(entry.paths[CODE]));
  if (options.engine == CKRT_ENGINE_JIT)
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0 && !is_compiled_anew(3));
}

static void die_while_writing(int factor) {
  disk = KILLED;
  compile_and_check_scaling(factor);
}

TEST(a_kill_during_a_write_leaves_no_entry) {
  const int status = wait_status(start_child(die_while_writing, 2));
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  CHECK(list_files("cache/*").count == 1 && list_files("cache/*.kernel").count == 0);
  CHECK(is_compiled_anew(2) && !is_compiled_anew(2));
}

static void race(int number) {
  for (int round = 0; round < 12; round++) {
    compile_and_check_scaling(2 + round % 2);
    if (number) continue;
    glob_t found;
    if (glob("cache/*", 0, NULL, &found) != 0) continue;
    unlink(found.gl_pathv[0]);
    globfree(&found);
  }
}

TEST(processes_race_while_one_removes_files) {
  pid_t children[6];
  for (int at = 0; at < COUNT_OF(children); at++) children[at] = start_child(race, at);
  for (int at = 0; at < COUNT_OF(children); at++) CHECK(wait_status(children[at]) == 0);
  CHECK(list_files("cache/*").count <= 2 * KINDS);
}

TEST(the_cache_is_bounded_and_drops_the_least_used) {
  enum { PADDING = 200000, LIMIT = 1 << 20 };
  static char text[PADDING + 128];
  CHECK(!setenv("CKGEN_CACHE_MIB", "1", 1) && is_compiled_anew(2));
  write_text("cache/.notes", "not the cache's own");
  write_text("cache/0123456789abcdef.kernel.1.0", "left by a process that was killed");
  for (int round = 0; round < 8; round++) {
    snprintf(text, sizeof text, "kernel f(out y: f32) { y = %d.%0*d }", round, PADDING, 0);
    const Compiled compiled = compile(text);
    CHECK(ckrt_call(compiled.kernel, NULL, (void *[]){&(float){0}}, NULL, &error));
    ckrt_unload(compiled.module);
    CHECK(!is_compiled_anew(2) && list_files("cache/*").bytes <= LIMIT);
  }
  CHECK(list_files("cache/*").count > 4 && !list_files("cache/*.1.0").count && list_files("cache/.notes").count);
}
