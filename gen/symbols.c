// Names a spec's files and entries, and refuses those that would clash.
#include "gen/symbols.h"

#include "gen/device.h"

#include <string.h>

const char *file_name(const CkgenSpec *spec) {
  const char *slash = strrchr(spec->source.path, '/');
  return slash ? slash + 1 : spec->source.path;
}

const char *stem_of(Arena *arena, const CkgenSpec *spec) {
  const char *name = file_name(spec), *dot = strrchr(name, '.');
  return dot && dot != name ? copy_bytes(arena, name, (size_t)(dot - name)) : name;
}

Integers chosen_kernels(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options) {
  Integers numbers = {0};
  if (options->kernel != CKGEN_ALL_KERNELS) PUSH(arena, numbers, options->kernel);
  for (int number = 0; options->kernel == CKGEN_ALL_KERNELS && number < spec->kernels.count; number++)
    PUSH(arena, numbers, number);
  FOR_EACH (int, number, numbers) require_kernel(arena, spec, number);
  return numbers;
}

const char *prefix_of(Arena *arena, const CkgenOptions *options) {
  const char *prefix = options->prefix ? options->prefix : "ck_";
  if ((*prefix >= '0' && *prefix <= '9') ||
      prefix[strspn(prefix, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")])
    fail(arena, CKGEN_FAULT_OPTION, "the prefix '%s' cannot start a C name", prefix);
  return prefix;
}

static Strings list_suffixes(Arena *arena, uint32_t targets) {
  Strings suffixes = {0};
  for (int at = 0; at < ENTRY_COUNT && (!targets || targets & CKGEN_CPU_TARGETS); at++)
    PUSH(arena, suffixes, ENTRY_SUFFIXES[at]);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++)
    for (int at = 0;
         at < 2 && device_of(target) && (!targets || targets >> target & 1) && device_of(target)->suffixes[at]; at++)
      PUSH(arena, suffixes, device_of(target)->suffixes[at]);
  return suffixes;
}

Strings claim_entries(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options, Map *owners) {
  const Integers numbers = chosen_kernels(arena, spec, options);
  const char *prefix = prefix_of(arena, options);
  Strings names = {0};
  FOR_EACH (int, number, numbers) {
    const Token *name = spec->syntaxes.items[number]->is.name;
    Strings suffixes = list_suffixes(arena, options->targets);
    FOR_EACH (CkgenParameter, parameter, spec->kernels.items[number]->parameters)
      for (Packer packer = 0; parameter.packed && packer < PACKER_COUNT; packer++)
        PUSH(arena, suffixes, packer_suffix(arena, parameter.name, packer));
    FOR_EACH (const char *, suffix, suffixes) {
      const char *symbol = format(arena, "%s%s%s", prefix, name->text, suffix);
      const Token *owner = map_get_name(owners, symbol);
      if (owner)
        fail_with_note(arena, name->span,
                       format(arena, "kernels '%s' and '%s' would both define %s", name->text, owner->text, symbol),
                       owner->span, "the other kernel is here");
      if (!starts_with(symbol, "ck_") && (is_reserved_name(symbol) || same_name(symbol, "main")))
        fail_at(arena, name->span, "C or the generated code has another use for the name %s; choose another prefix",
                symbol);
      map_put_name(arena, owners, symbol, name);
      PUSH(arena, names, symbol);
    }
  }
  return names;
}

typedef struct {
  const CkgenSpec *const *specs;
  const CkgenOptions *options;
  int count;
} Together;

// A launcher's file could have the name, or the object, of another spec's.
static void claim_object(Arena *arena, Map *stems, const CkgenSpec *spec, const char *ending) {
  const char *own = format(arena, "%s%s", stem_of(arena, spec), ending), *earlier = map_get_name(stems, own);
  if (earlier) fail(arena, CKGEN_FAULT_OTHER, "%s and %s would both give %s.o", earlier, spec->source.path, own);
  map_put_name(arena, stems, own, spec->source.path);
}

static void check_together(Arena *arena, void *data) {
  const Together *together = data;
  Map stems = {0}, owners = {0};
  for (int at = 0; at < together->count; at++) {
    const CkgenSpec *spec = together->specs[at];
    const char *stem = stem_of(arena, spec), *earlier = map_get_name(&stems, stem);
    if (earlier) fail(arena, CKGEN_FAULT_OTHER, "%s and %s would both write %s.c", earlier, spec->source.path, stem);
    for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++)
      for (int object = 0; object < 2 && device_of(target) && device_of(target)->objects[object]; object++)
        if (!together->options[at].targets || together->options[at].targets >> target & 1)
          claim_object(arena, &stems, spec, device_of(target)->objects[object]);
    if (together->options[at].fortran) claim_object(arena, &stems, spec, "_fortran");
    map_put_name(arena, &stems, stem, spec->source.path);
    claim_entries(arena, spec, &together->options[at], &owners);
  }
}

bool ckgen_check_together(const CkgenSpec *const *specs, const CkgenOptions *options, int count, CkgenError *error) {
  return protect(check_together, &(Together){specs, options, count}, NULL, error);
}
