// Spells out all that a kernel means, and nothing else: its tokens, those of each declaration that it needs, and the
// defines that reach them. Exported PyTorch models hold a hash of this text, so its form must never change.
#include "gen/spec.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  const CkgenSpec *spec;
  int kernel;
  char *result;

  Arena *arena;
  Text text;
  VECTOR(const Declaration *) needed;
  Map numbers; // by declaration: its place among those that are spelt out, as text
  int spelt_count;
  Map names; // of the defines that have been met
} Speller;

// Later versions may improve a shipped spec, so only names count. Its declarations must stay in their files.
static bool is_spelt_out(const Declaration *declaration) { return !declaration->file->is_shipped; }

static const char *need(Speller *speller, const Declaration *declaration) {
  const char *number = map_get(&speller->numbers, declaration);
  if (number) return number;
  number = is_spelt_out(declaration) ? format(speller->arena, "@%d", speller->spelt_count++)
                                     : format(speller->arena, "@%s", declaration->file->source->path);
  map_put(speller->arena, &speller->numbers, declaration, number);
  PUSH(speller->arena, speller->needed, declaration);
  return number;
}

// A name may well be a local one, but any type or constant that it could stand for is taken.
static void add_references(Speller *speller, const File *file, const char *name, bool is_called, Text *out) {
  for (Space space = 0; space < SPACE_COUNT; space++) {
    if (!is_called && (space == SPACE_FUNCTION || space == SPACE_KERNEL)) continue;
    int distance = INT32_MAX;
    FOR_EACH (const File *, seen, file->visible) {
      const Declaration *found = map_get_name(&seen->names[space], name);
      if (!found || file->distances.items[seen_at] > distance) continue;
      distance = file->distances.items[seen_at];
      text_add(out, need(speller, found));
    }
  }
}

static void add_define(Speller *speller, const char *name, Text *out) {
  const Unit *unit = &speller->spec->unit;
  const char *value = defined_value(unit, name);
  if (!value || map_get_name(&speller->names, name)) return;
  map_put_name(speller->arena, &speller->names, name, name);
  add_references(speller, unit->file, value, false, out);
}

static void add_declaration(Speller *speller, const Declaration *declaration) {
  Text unwanted = {.arena = speller->arena}, *out = is_spelt_out(declaration) ? &speller->text : &unwanted;
  const bool is_derived = same_name(declaration->name[-1].text, "kernel") && same_name(declaration->name[1].text, "=");
  for (const Token *token = declaration->name - 1; token < declaration->end; token++) {
    if (same_name(token->text, ";")) continue;
    text_print(out, " %s", token->text);
    if (token->kind != TOKEN_NAME) continue;
    // A declaration's own name stands for nothing else there.
    const bool is_called = same_name(token[1].text, "(") || (is_derived && token <= declaration->name + 4);
    if (token != declaration->name) add_references(speller, declaration->file, token->text, is_called, out);
    add_define(speller, token->text, out);
  }
  text_add(out, "\n");
}

static int compare_texts(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void add_options(Speller *speller) {
  const Unit *unit = &speller->spec->unit;
  Strings lines = {0};
  FOR_EACH (CkgenDefine, define, unit->defines)
    if (map_get_name(&speller->names, define.name) && define.value == defined_value(unit, define.name))
      PUSH(speller->arena, lines, format(speller->arena, "define %s %s\n", define.name, define.value));
  if (lines.count) qsort((void *)lines.items, (size_t)lines.count, sizeof(const char *), compare_texts);
  text_add(&speller->text, join(speller->arena, lines, ""));
  if (unit->math == CKGEN_MATH_SLEEF) text_add(&speller->text, "math sleef\n");
  if (unit->is_wide) text_add(&speller->text, "wide\n");
}

static void spell(Arena *arena, void *data) {
  Speller *speller = data;
  speller->arena = speller->text.arena = arena;
  require_kernel(arena, speller->spec, speller->kernel);
  need(speller, &speller->spec->syntaxes.items[speller->kernel]->is);
  for (int at = 0; at < speller->needed.count; at++) add_declaration(speller, speller->needed.items[at]);
  add_options(speller);
  speller->result = text_for_caller(&speller->text);
}

bool ckgen_identify(const CkgenSpec *spec, int kernel, char **text, CkgenError *error) {
  Speller speller = {.spec = spec, .kernel = kernel};
  const bool done = protect(spell, &speller, NULL, error);
  *text = speller.result;
  return done;
}
