// Finds, reads and parses the files that a spec imports, and looks names up among them.
#include "gen/front/checker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_IMPORT_DEPTH = 64, MAX_FILES = 256 };

// Each shipped spec's name and then its text, with a zero byte after each.
static const char SHIPPED[] = {
#include "gen/front/shipped.bytes"
    0};

typedef struct {
  CkgenImport import;
  File *file;
  bool is_open; // its own imports are being read
} Entry;

typedef struct {
  Arena *arena;
  const CkgenImports *places;
  VECTOR(CkgenImport) got;
  Map by_identity, by_path;
  Map imported; // by file: the Files that it names
  int files;
} Reader;

// Files ---------------------------------------------------------------------------------------------------------------

static void **identity_place(Reader *reader, const struct stat *status) {
  const uint64_t key[] = {(uint64_t)status->st_dev, (uint64_t)status->st_ino};
  return map_place(reader->arena, &reader->by_identity, key, sizeof key);
}

static void **path_place(Reader *reader, CkgenImport import) {
  const char *key = format(reader->arena, "%d%s", import.is_shipped, import.path);
  return map_place(reader->arena, &reader->by_path, key, strlen(key));
}

static Entry *enter(Reader *reader, CkgenImport import) {
  void **place = path_place(reader, import);
  if (*place) return *place;
  Entry *entry = *place = NEW(reader->arena, Entry);
  entry->import = import;
  return entry;
}

// Gives 0 or the cause. Nothing here may fail, or the file would stay open.
static int read_whole(const char *path, char *text, size_t room, size_t *length) {
  const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return errno;
  ssize_t count = 1;
  while (count && *length < room) {
    count = read(file, text + *length, room - *length);
    if (count < 0 && errno != EINTR) break;
    if (count > 0) *length += (size_t)count;
  }
  const int cause = count < 0 ? errno : 0;
  close(file);
  return cause;
}

// NULL if there is none.
static Entry *read_file(Reader *reader, const char *path, Span span) {
  Arena *arena = reader->arena;
  struct stat status;
  int cause = stat(path, &status) ? errno : 0;
  if (cause == ENOENT || cause == ENOTDIR) return NULL;
  if (!cause && *identity_place(reader, &status)) return *identity_place(reader, &status);
  if (!cause && !S_ISREG(status.st_mode)) fail_at(arena, span, "'%s' is not a plain file", path);
  if (!cause && status.st_size > CKGEN_MAX_SOURCE_BYTES)
    fail_at(arena, span, "'%s' is larger than 4 MiB, which is the limit", path);
  CkgenImport import = {.path = path};
  if (!cause) {
    char *text = allocate(arena, (size_t)status.st_size + 1, 1);
    cause = read_whole(path, text, (size_t)status.st_size, &import.length);
    import.text = text;
  }
  char reason[128] = "";
  if (cause) fail_at(arena, span, "cannot read '%s': %s", path, strerror_r(cause, reason, sizeof reason) ? "" : reason);
  Entry *entry = enter(reader, import);
  *identity_place(reader, &status) = entry;
  return entry;
}

static const char *next_shipped(const char *name) {
  const char *text = name + strlen(name) + 1;
  return text + strlen(text) + 1;
}

CkgenImport ckgen_shipped(int number) {
  const char *name = SHIPPED;
  for (; *name && number; number--) name = next_shipped(name);
  if (!*name) return (CkgenImport){0};
  const char *text = name + strlen(name) + 1;
  return (CkgenImport){name, text, strlen(text), true};
}

const char *suggest_declaration(Arena *arena, const char *name, Strings names) {
  static const char *const patterns[] = {"\nkernel %s[", "\nfn %s(", "\nrecord %s "};
  for (const char *each = SHIPPED; *each; each = next_shipped(each))
    for (int at = 0; at < COUNT_OF(patterns); at++)
      if (strstr(each + strlen(each) + 1, format(arena, patterns[at], name)))
        return format(arena, "; to use the shipped one, add import \"%s\"", each);
  return suggestion(arena, name, names);
}

static bool leaves_folder(const char *name) { return *name == '/' || starts_with(name, "../") || strstr(name, "/../"); }

static Entry *search(Reader *reader, const Entry *importer, const Token *token) {
  Arena *arena = reader->arena;
  const CkgenImports *places = reader->places;
  const char *name = copy_bytes(arena, token->text + 1, strlen(token->text) - 2), *own = importer->import.path;
  if (!*name) fail_at(arena, token->span, "this names no file");
  if (!places->is_file && leaves_folder(name))
    fail_at(arena, token->span,
            "a spec that is given as text cannot import from outside the folders that its host names");
  Strings folders = {0}, shipped = {0};
  bool is_itself = false;
  const bool is_on_disk = !importer->import.is_shipped && (places->is_file || importer->file->source->import.source);
  if (is_on_disk)
    PUSH(arena, folders, copy_bytes(arena, own, strrchr(own, '/') ? (size_t)(strrchr(own, '/') - own) + 1 : 0));
  for (int at = 0; at < places->folder_count && !importer->import.is_shipped; at++) {
    const char *folder = places->folders[at];
    PUSH(arena, folders, !*folder || ends_with(folder, "/") ? folder : format(arena, "%s/", folder));
  }
  FOR_EACH (const char *, folder, folders) {
    Entry *entry = read_file(reader, *name == '/' ? name : format(arena, "%s%s", folder, name), token->span);
    // A file that extends a shipped spec may have its name.
    if (entry && entry != importer) return entry;
    is_itself |= entry != NULL;
  }
  for (CkgenImport each; (each = ckgen_shipped(shipped.count)).path; PUSH(arena, shipped, each.path))
    if (same_name(each.path, name)) return enter(reader, each);
  if (is_itself) return (Entry *)importer;
  fail_at(arena, token->span, "there is no '%s' %s%s", name,
          folders.count > is_on_disk ? "in the folders that are searched, or among the shipped specs"
          : is_on_disk               ? "beside this file, or among the shipped specs"
                                     : "among the shipped specs, and no folder is named to search",
          strchr(name, '.') ? suggestion(arena, name, shipped) : "; a file's name includes its '.ck'");
}

static Entry *find_import(Reader *reader, const Entry *importer, const Token *token) {
  Arena *arena = reader->arena;
  const CkgenImports *places = reader->places;
  if (!places->files) return search(reader, importer, token);
  if (reader->got.count >= places->file_count) fail_at(arena, token->span, "the host gives no file for this import");
  CkgenImport given = places->files[reader->got.count];
  Entry *known = *path_place(reader, given);
  if (known) return known;
  if (given.length > CKGEN_MAX_SOURCE_BYTES)
    fail_at(arena, token->span, "'%s' is larger than 4 MiB, which is the limit", given.path);
  given.path = format(arena, "%s", given.path);
  given.text = copy_bytes(arena, given.text, given.length);
  return enter(reader, given);
}

// Parsing -------------------------------------------------------------------------------------------------------------

static void list_visible(Reader *reader, File *file) {
  Map seen = {0};
  for (int at = 0; at < file->visible.count; at++)
    FOR_EACH (const File *, next, *(Files *)map_get(&reader->imported, file->visible.items[at])) {
      const int distance = file->distances.items[at] + 1;
      if (map_get(&seen, next)) continue;
      map_put(reader->arena, &seen, next, next);
      PUSH(reader->arena, file->visible, next);
      PUSH(reader->arena, file->distances, distance);
    }
}

static void parse_entry(Reader *reader, Entry *entry, Span import, int depth) {
  static const char mark[] = "\xEF\xBB\xBF"; // of byte order
  Arena *arena = reader->arena;
  const size_t skipped = starts_with(entry->import.text, mark) ? strlen(mark) : 0;
  Source *source = NEW(arena, Source);
  *source = (Source){entry->import.path, entry->import.text + skipped, entry->import.length - skipped, import};
  entry->file = parse(arena, source);
  entry->file->is_shipped = entry->import.is_shipped;
  entry->is_open = true;
  Files *named = NEW(arena, Files);
  Map is_named = {0};
  FOR_EACH (const Token *, token, entry->file->imports) {
    Entry *next = find_import(reader, entry, token);
    PUSH(arena, reader->got, next->import);
    if (next->is_open)
      fail_at(arena, token->span, "'%s' imports itself%s", next->import.path,
              next == entry ? "" : format(arena, " through '%s'", source->path));
    if (!next->file && depth == MAX_IMPORT_DEPTH)
      fail_at(arena, token->span, "imports are nested more than %d deep, which is the limit", MAX_IMPORT_DEPTH);
    if (!next->file && ++reader->files > MAX_FILES)
      fail_at(arena, token->span, "this spec imports more than %d files, which is the limit", MAX_FILES);
    if (!next->file) parse_entry(reader, next, token->span, depth + 1);
    if (map_get(&is_named, next)) continue;
    map_put(arena, &is_named, next, next);
    PUSH(arena, *named, next->file);
  }
  entry->is_open = false;
  map_put(arena, &reader->imported, entry->file, named);
  list_visible(reader, entry->file);
}

const File *read_spec(Arena *arena, const CkgenSource *source, CkgenImports *imports) {
  if (source->length > CKGEN_MAX_SOURCE_BYTES)
    fail(arena, CKGEN_FAULT_OTHER, "%s is larger than 4 MiB, which is the limit", source->path);
  Reader reader = {.arena = arena, .places = imports};
  Entry *root = NEW(arena, Entry);
  root->import = (CkgenImport){format(arena, "%s", source->path), copy_bytes(arena, source->text, source->length),
                               source->length, false};
  struct stat status;
  if (imports->is_file && !imports->files && !stat(source->path, &status)) *identity_place(&reader, &status) = root;
  parse_entry(&reader, root, (Span){0}, 0);
  *imports = (CkgenImports){.files = reader.got.items, .file_count = reader.got.count};
  return root->file;
}

// Names ---------------------------------------------------------------------------------------------------------------

const void *find_declaration(Arena *arena, const File *file, Space space, const Token *name) {
  const Declaration *nearest = NULL;
  int distance = 0;
  FOR_EACH (const File *, seen, file->visible) {
    if (nearest && file->distances.items[seen_at] > distance) break;
    const Declaration *found = map_get_name(&seen->names[space], name->text);
    if (!found) continue;
    if (nearest)
      fail_with_note(
          arena, name->span,
          format(arena, "both '%s' and '%s' declare '%s'", nearest->file->source->path, seen->source->path, name->text),
          found->name->span, "the second is here");
    nearest = found;
    distance = file->distances.items[seen_at];
  }
  return nearest;
}

bool is_declared(const File *file, Space space, const char *name) {
  FOR_EACH (const File *, seen, file->visible)
    if (map_get_name(&seen->names[space], name)) return true;
  return false;
}

void list_declarations(Arena *arena, const File *file, Space space, Strings *names) {
  FOR_EACH (const File *, seen, file->visible) {
    FOR_EACH (const TypeSyntax *, type, seen->types)
      if (space == SPACE_TYPE) PUSH(arena, *names, type->is.name->text);
    FOR_EACH (const FunctionSyntax *, function, seen->functions)
      if (space == (function->parameters.count ? SPACE_FUNCTION : SPACE_CONSTANT))
        PUSH(arena, *names, function->is.name->text);
    FOR_EACH (const KernelSyntax *, kernel, seen->kernels)
      if (space == SPACE_KERNEL) PUSH(arena, *names, kernel->is.name->text);
  }
}
