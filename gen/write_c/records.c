// Declares a record as a struct, for the header. Entries take `void *`, so a host's own struct serves as well.
#include "gen/write_c/entries.h"

const char *declare_record(Arena *arena, const char *prefix, const CkgenRecord *record) {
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
  const char *name = format(arena, "%s%s", prefix, record->name),
             *guard = format(arena, "CKGEN_%s_%08X", name, (unsigned)hash_bytes(fields.bytes, fields.length));
  return format(arena, "#ifndef %s\n#define %s\n%sstruct %s { // %lld bytes\n%s};\n%s#endif\n", guard, guard,
                has_padding ? "#pragma pack(push, 1)\n" : "", claim_name(&(Scope){.arena = arena}, name, false),
                (long long)record->bytes, fields.bytes, has_padding ? "#pragma pack(pop)\n" : "");
}
