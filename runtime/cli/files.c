// Reads inputs, and writes outputs through temporary files that are renamed together.
#include "runtime/cli/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

enum { CHUNK_BYTES = 1 << 16 };

FILE *cli_open_input(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) cli_fail("cannot read '%s': %s", path, strerror(errno));
  return file;
}

Bytes cli_read_at_most(FILE *file, const char *path, size_t limit) {
  Bytes bytes = {0};
  size_t capacity = limit < CHUNK_BYTES ? limit : CHUNK_BYTES;
  for (;;) {
    char *grown = realloc(bytes.data, capacity ? capacity : 1);
    if (grown) {
      bytes.data = grown;
      bytes.length += fread(bytes.data + bytes.length, 1, capacity - bytes.length, file);
    }
    if (!grown || ferror(file)) {
      const int cause = errno;
      free(bytes.data);
      cli_fail("cannot read '%s': %s", path, strerror(cause));
    }
    if (bytes.length < capacity || capacity == limit) return bytes;
    capacity = capacity > limit / 2 ? limit : 2 * capacity;
  }
}

const char *cli_path_in(const char *folder, const char *name) {
  return cli_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

static bool is_same_file(const char *path, const struct stat *file) {
  struct stat other;
  return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

bool cli_output_exists(const Options *options, const char *path) {
  struct stat output;
  if (stat(path, &output) != 0) {
    if (errno != ENOENT) cli_fail("cannot use '%s' as an output: %s", path, strerror(errno));
    return false;
  }
  if (!S_ISREG(output.st_mode)) cli_fail("cannot use '%s' as an output: it is not a regular file", path);
  for (int s = 0; s < options->spec_count; s++)
    if (is_same_file(options->specs[s], &output))
      cli_fail("the output '%s' would overwrite the spec '%s'", path, options->specs[s]);
  for (int a = 0; a < options->assignment_count; a++)
    if (!cli_is_number(options->assignments[a].value) && is_same_file(options->assignments[a].value, &output))
      cli_fail("the output '%s' would overwrite the input '%s'; choose another folder", path,
               options->assignments[a].name);
  return true;
}

bool cli_replaces_own_file(const Options *options, const Output *output) {
  enum { LONGEST_LINE = 4096 };
  if (!cli_output_exists(options, output->path)) return false;
  FILE *file = cli_open_input(output->path);
  const Bytes start = cli_read_at_most(file, output->path, LONGEST_LINE);
  fclose(file);
  const size_t length = strlen(output->mark);
  bool is_own = !start.length;
  for (size_t at = 0; !is_own && at + length <= start.length && start.data[at] != '\n'; at++)
    is_own = !memcmp(start.data + at, output->mark, length);
  free(start.data);
  if (!is_own) cli_fail("'%s' was not written %s; remove it, or choose another folder", output->path, output->origin);
  return true;
}

// Makes all that `file` is in.
static void make_folders(const char *file) {
  char *path = cli_format("%s", file);
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (access(path, F_OK) != 0 && mkdir(path, 0777) != 0 && errno != EEXIST)
      cli_fail("cannot create the folder '%s': %s", path, strerror(errno));
    *slash = '/';
  }
}

static bool continues_with(FILE *file, Bytes bytes) {
  char chunk[CHUNK_BYTES];
  for (size_t at = 0; at < bytes.length; at += sizeof chunk) {
    const size_t length = bytes.length - at < sizeof chunk ? bytes.length - at : sizeof chunk;
    if (fread(chunk, 1, length, file) != length || memcmp(chunk, bytes.data + at, length) != 0) return false;
  }
  return true;
}

static bool is_current(const Output *output) {
  FILE *file = fopen(output->path, "rb");
  if (!file) return false;
  const bool same = continues_with(file, output->head) && continues_with(file, output->body) && getc(file) == EOF;
  fclose(file);
  return same;
}

static mode_t mode_for(const char *path) {
  struct stat old;
  if (stat(path, &old) == 0) return old.st_mode & 0777;
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

static bool write_fully(int descriptor, Bytes bytes) {
  for (size_t at = 0; at < bytes.length;) {
    const ssize_t written = write(descriptor, bytes.data + at, bytes.length - at);
    if (written < 0) return false;
    at += (size_t)written;
  }
  return true;
}

typedef struct {
  const Output *output;
  char *temporary; // a pattern for mkstemp, which fills it in
  bool exists;     // the temporary file does
} Replacement;

// A rename cannot leave its file system.
static char *pattern_beside(const char *path) {
  const char *slash = strrchr(path, '/');
  return cli_format("%.*s.ckgen-XXXXXX", slash ? (int)(slash - path) + 1 : 0, path);
}

// Gives 0 or an error number.
static int write_temporary(Replacement *replacement) {
  const Output *output = replacement->output;
  const int descriptor = mkstemp(replacement->temporary);
  if (descriptor < 0) return errno;
  replacement->exists = true;
  const bool written = fchmod(descriptor, mode_for(output->path)) == 0 && write_fully(descriptor, output->head) &&
                       write_fully(descriptor, output->body);
  const int cause = written ? 0 : errno;
  return close(descriptor) != 0 && written ? errno : cause;
}

static _Noreturn void abandon(const Replacement *replacements, int count, const char *path, int cause) {
  for (int r = 0; r < count; r++)
    if (replacements[r].exists) unlink(replacements[r].temporary);
  cli_fail("cannot write '%s': %s", path, strerror(cause));
}

void cli_write_outputs(const Options *options, const Output *outputs, int count) {
  Replacement *replacements = cli_allocate((size_t)count, sizeof *replacements);
  int stale = 0;
  for (int o = 0; o < count; o++)
    if (!cli_replaces_own_file(options, &outputs[o]) || !is_current(&outputs[o]))
      replacements[stale++] = (Replacement){.output = &outputs[o], .temporary = pattern_beside(outputs[o].path)};
  make_folders(cli_path_in(options->folder, ""));
  for (int r = 0; r < stale; r++) make_folders(replacements[r].temporary);

  cli_hold_interrupts();
  for (int r = 0; r < stale; r++) {
    const int cause = write_temporary(&replacements[r]);
    if (cause) abandon(replacements, stale, replacements[r].output->path, cause);
  }
  for (int r = 0; r < stale; r++) {
    const char *path = replacements[r].output->path;
    if (rename(replacements[r].temporary, path) != 0) abandon(replacements, stale, path, errno);
    replacements[r].exists = false;
  }
  cli_release_interrupts();
}
