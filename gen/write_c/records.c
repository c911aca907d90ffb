// Declares a record as a struct, for the header. Entries take `void *`, so a host's own struct serves as well.
#include "gen/write_c/entries.h"

#include <string.h>

static const char *spell_struct(Arena *arena, const char *name, const CkgenRecord *record) {
  Scope scope = {.arena = arena};
  Text fields = {.arena = arena};
  bool has_padding = false;
  for (const CkgenField *field = record->fields; field < record->fields + record->field_count; field++) {
    const CkgenDtypeInfo *type = ckgen_dtype(field->dtype);
    text_print(&fields, "  %s %s", type->c_type, claim_name(&scope, field->name, false));
    for (int at = 0; at < field->rank; at++) text_print(&fields, "[%lld]", (long long)field->dimensions[at]);
    text_print(&fields, ";%s\n", type->real && type->bytes == 2 ? format(arena, " // %s", type->name) : "");
    has_padding |= (field->offset | record->bytes) % type->bytes != 0;
  }
  // Two headers may have the same record. If they have different ones of one name, the C compiler says so.
  const char *guard = format(arena, "CKGEN_%s_%08X", name, (unsigned)hash_bytes(fields.bytes, fields.length));
  return format(arena, "#ifndef %s\n#define %s\n%sstruct %s { // %lld bytes\n%s};\n%s#endif\n", guard, guard,
                has_padding ? "#pragma pack(push, 1)\n" : "", name, (long long)record->bytes, fields.bytes,
                has_padding ? "#pragma pack(pop)\n" : "");
}

// Files that a spec imports may each have a record of one name, and the later ones then get numbers.
const char *declare_record(Text *header, const char *prefix, const CkgenRecord *record) {
  Arena *arena = header->arena;
  for (Scope scope = {.arena = arena};;) {
    const char *name = claim_name(&scope, format(arena, "%s%s", prefix, record->name), false),
               *declaration = spell_struct(arena, name, record);
    if (strstr(text_string(header), declaration)) return name;
    if (strstr(text_string(header), format(arena, "\nstruct %s {", name))) continue;
    text_print(header, "\n%s", declaration);
    return name;
  }
}
