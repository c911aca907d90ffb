// Keeps the definitions that generated code may need, and writes those that it names, directly or through one another.
#include "gen/write_c/write_c.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name, *text;
  Section section;
} Definition;

typedef struct {
  const Definition *definition;
  int height; // above the definitions that need no other
} Need;

typedef VECTOR(Need *) Needs;

static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

Support start_support(Arena *arena) {
  static const char portable[] = {
#include "gen/ir/interleave_rows.inc.bytes"
      '\n',
#include "gen/write_c/support.inc.bytes"
      0};
  Support support = {.arena = arena};
  add_support(&support, portable, SECTION_PORTABLE);
  return support;
}

// The name of a macro follows `#define`, that of a typedef comes last, and any other before the first `(` or ` {`.
static const char *defined_name(Arena *arena, const char *text) {
  while (starts_with(text, "//") && strchr(text, '\n')) text = strchr(text, '\n') + 1;
  if (starts_with(text, "//")) return NULL;
  if (*text == '#') {
    text = strstr(text, "#define ") + strlen("#define ");
    return copy_bytes(arena, text, strspn(text, NAME_CHARACTERS));
  }
  const char *body = strchr(text, '{'), *list = strchr(text, '(');
  const char *end = starts_with(text, "typedef")     ? strrchr(text, ';')
                    : body && (!list || body < list) ? body - 1
                                                     : list,
             *start = end;
  while (strchr(NAME_CHARACTERS, start[-1])) start--;
  return copy_bytes(arena, start, (size_t)(end - start));
}

void add_named_support(Support *support, const char *name, const char *text, Section section) {
  Arena *arena = support->arena;
  Definition *definition = NEW(arena, Definition);
  *definition = (Definition){format(arena, "%s", name), format(arena, "%s", text), section};
  map_put_name(arena, &support->definitions, name, definition);
}

void add_support(Support *support, const char *text, Section section) {
  Arena *arena = support->arena;
  while (*text) {
    const char *gap = strstr(text, "\n\n");
    const size_t length = gap ? (size_t)(gap - text) : strlen(text) - ends_with(text, "\n");
    const char *paragraph = copy_bytes(arena, text, length), *name = defined_name(arena, paragraph);
    if (name) add_named_support(support, name, paragraph, section);
    for (text += length; *text == '\n';) text++;
  }
}

bool has_support(const Support *support, const char *name) { return map_get_name(&support->definitions, name); }

// Lists what `code` needs, and returns one more than the greatest height among that.
static int find_needs(const Support *support, const char *code, Map *found, Needs *needs) {
  int height = 0;
  while (*code) {
    if (code[0] == '/' && code[1] == '/') code += strcspn(code, "\n");
    if (*code == '"') code += 1 + strcspn(code + 1, "\"\n");
    const size_t length = strspn(code, NAME_CHARACTERS);
    const Definition *definition = length > 3 ? map_find(&support->definitions, code, length) : NULL;
    code += length ? length : *code != 0;
    if (!definition) continue;
    Need *need = map_get(found, definition);
    if (!need) {
      // A definition names itself, and must not count that.
      need = NEW(support->arena, Need);
      *need = (Need){definition, -1};
      map_put(support->arena, found, definition, need);
      PUSH(support->arena, *needs, need);
      need->height = find_needs(support, definition->text, found, needs);
    }
    height = (int)greater(height, need->height + 1);
  }
  return height;
}

static int compare_needs(const void *first, const void *second) {
  const Need *a = *(Need *const *)first, *b = *(Need *const *)second;
  return a->height != b->height ? a->height - b->height : strcmp(a->definition->name, b->definition->name);
}

void write_support(Text *out, const Support *support, const char *code, const char *earlier, Section section) {
  Map found = {0};
  Needs needs = {0};
  if (earlier) find_needs(support, earlier, &found, &needs);
  needs.count = 0;
  find_needs(support, code, &found, &needs);
  if (needs.count) qsort((void *)needs.items, (size_t)needs.count, sizeof(Need *), compare_needs);
  FOR_EACH (const Need *, need, needs)
    if (need->definition->section == section) text_print(out, "\n%s\n", need->definition->text);
}
