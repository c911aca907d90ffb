// Writes a table of constants, once for all the functions of a file.
#include "gen/write_c/write_c.h"

#include <string.h>

// f16 and bf16 travel as their bits.
static const char *spell_element(Arena *arena, const Instruction *table, int64_t at) {
  const CkgenDtype dtype = table->dtype;
  if (dtype == CKGEN_F32 || dtype == CKGEN_F64)
    return spell_literal(arena, dtype == CKGEN_F32 ? TYPE_F32 : TYPE_F64,
                         (Number){.real = ckgen_load_real(dtype, table->elements, at)})
        .text;
  const int64_t value = ckgen_load_integer(ckgen_dtype(dtype)->real ? CKGEN_U16 : dtype, table->elements, at);
  return spell_literal(arena, TYPE_I64, (Number){.integer = value}).text;
}

const char *define_table(const Speller *speller, const Instruction *table) {
  enum { LONGEST_LINE = 116 };
  Arena *arena = speller->arena;
  const CkgenDtypeInfo *type = ckgen_dtype(table->dtype);
  const int64_t count = table->number.integer;
  // Imported files may each have a table of one name, so it ends in a checksum of the elements, and of them but the
  // first.
  const size_t bytes = (size_t)(count * type->bytes);
  const char *name = format(arena, "ckg_%s_%s_%08x%04x", table->name, type->name, hash_bytes(table->elements, bytes),
                            hash_bytes((const char *)table->elements + 1, bytes - 1) & UINT16_MAX);
  if (has_support(speller->support, name)) return name;
  const char *attribute = speller->dialect->table_attribute;
  Text text = {.arena = arena};
  text_print(&text, "%s%s %s[%lld] = {", attribute ? attribute : "_Alignas(64) static const ", type->c_type, name,
             (long long)count);
  size_t used = LONGEST_LINE;
  for (int64_t at = 0; at < count; at++) {
    const char *element = spell_element(arena, table, at);
    const bool wraps = used + strlen(element) > LONGEST_LINE;
    text_print(&text, "%s%s,", wraps ? "\n    " : " ", element);
    used = (wraps ? 4 : used) + strlen(element) + 2;
  }
  text_add(&text, "\n};");
  add_named_support(speller->support, name, text.bytes, SECTION_PORTABLE);
  return name;
}
