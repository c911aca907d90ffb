// Looks up an instruction in a CPU's tables.
#include "gen/write_c/intrinsics.h"

#include <string.h>

int shape_of(const Speller *speller) {
  const int bytes = speller->dialect->machine->register_bytes;
  return (bytes == 16 ? X32 : bytes == 32 ? Y32 : Z32) << (speller->real == TYPE_F64);
}

const char *expand_marks(const Speller *speller, const char *pattern, Type type) {
  Text out = {.arena = speller->arena};
  for (const char *mark; (mark = strchr(pattern, '@')); pattern = mark + 2) {
    text_append(&out, pattern, (size_t)(mark - pattern));
    text_add(&out, speller->dialect->intrinsics->spell_mark(speller, mark[1], type));
  }
  text_add(&out, pattern);
  return out.bytes;
}

const char *find_row(const Speller *speller, const Row *rows, Op op, Type type) {
  const int class = is_real(type) ? REAL : type == TYPE_BOOL ? MASK : type == TYPE_I16 ? SHORT : INTEGER;
  for (const Row *row = rows; row->shapes; row++)
    if (row->op == op && row->shapes & shape_of(speller) && row->classes & class)
      return expand_marks(speller, row->pattern, type);
  return NULL;
}

static CkgenDtype moved_dtype(const Instruction *access) {
  static const CkgenDtype by_width[] = {[2] = CKGEN_U16, [3] = CKGEN_U8, [4] = CKGEN_I32};
  if (access->width) return by_width[access->width];
  // A lane as wide as its element has the same bits with or without a sign.
  if (access->dtype == CKGEN_U32 && access->type == TYPE_I32) return CKGEN_I32;
  return access->dtype == CKGEN_U16 && access->type == TYPE_I16 ? CKGEN_I16 : access->dtype;
}

static const char *find_access(const Speller *speller, const Instruction *access) {
  const Intrinsics *tables = speller->dialect->intrinsics;
  if (has_live_count(access) && moves_plain_reals(access, speller->real))
    return format(speller->arena,
                  access->op == OP_LOAD ? "ckg_load_first_%s($a, $2)" : "ckg_store_first_%s($a, $2, $4)",
                  lane_suffix(speller));
  const CkgenDtype dtype = moved_dtype(access);
  const AccessRow *row = access->width == 3         ? tables->triple_accesses
                         : access->type == TYPE_I16 ? tables->short_accesses
                                                    : tables->accesses;
  for (; row->shapes; row++) {
    const char *pattern = access->operands[ACCESS_MASK] ? row->masked : row->whole;
    if (pattern && row->op == access->op && row->shapes & shape_of(speller) && row->dtype == dtype)
      return expand_marks(speller, pattern, access->type);
  }
  return NULL;
}

const char *find_intrinsics(const Speller *speller, const Instruction *instruction) {
  const Intrinsics *tables = speller->dialect->intrinsics;
  const Op op = instruction->op;
  const char *special = tables->find_special(speller, instruction);
  if (special) return special;
  if (op == OP_CONSTANT) return find_row(speller, tables->operations, OP_BROADCAST, instruction->type);
  if (is_cache_control(op)) return op == OP_PREFETCH ? "__builtin_prefetch($a)" : "ckg_prefetch_next($a, $2)";
  if (is_access(op)) return find_access(speller, instruction);
  const Type type =
      op == OP_SELECT || op == OP_BROADCAST || op == OP_LANE ? instruction->type : instruction->operands[0]->type;
  const bool by_constant =
      op_info(op)->kind == KIND_ARITHMETIC && instruction->operands[1] && !instruction->operands[1]->varying;
  return find_row(speller, by_constant ? tables->shifts : tables->operations, op, type);
}
