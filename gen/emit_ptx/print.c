// The machine table of a CUDA device, and the spelling of what its threads do beyond plain C.
#include "gen/emit_ptx/ptx.h"

static Phrase spell_thread(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  Arena *arena = speller->arena;
  const int width = instruction->width;
  const char *pattern;
  switch (instruction->op) {
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
    if (!instruction->stays_apart || !is_real(instruction->type)) return (Phrase){0};
    pattern =
        format(arena, "__%c%.3s_rn($0, $1)", instruction->type == TYPE_F32 ? 'f' : 'd', op_info(instruction->op)->name);
    break;
  case OP_HYPOT:
    if (instruction->type != TYPE_F64) return (Phrase){0};
    pattern = "ckg_hypot($0, $1)";
    break;
  case OP_LOAD_GROUP: pattern = format(arena, "ckg_load<%d>($a, $2, $3)", width); break;
  case OP_STORE_GROUP:
    pattern = instruction->operands[ACCESS_POINTER]->op == OP_ARRAY ? "ckg_share($a, $2, $3, $4)"
                                                                    : "ckg_store($a, $2, $3, $4)";
    break;
  case OP_IS_ALIGNED: pattern = "ckg_is_aligned($0)"; break;
  case OP_MATRIX_FMA: pattern = instruction->operands[2] ? "ckg_mma($0, $1, $2)" : "ckg_mma($0, $1)"; break;
  case OP_BARRIER: pattern = width ? "__syncwarp()" : "__syncthreads()"; break;
  case OP_BULK_OPEN: pattern = format(arena, "ckg_bulk_open($0, %d, $1)", width); break;
  case OP_BULK_COPY:
    pattern = format(arena, "ckg_bulk_copy($0, $1 + ^2, %lld, $3 + %d, $4)",
                     (long long)instruction->operands[0]->number.integer, width);
    break;
  case OP_BULK_WAIT: pattern = format(arena, "ckg_bulk_wait($0 + %d, $1)", width); break;
  case OP_BULK_CLOSE: pattern = format(arena, "ckg_bulk_close($0, %d, $1)", width); break;
  default: return spell_group(speller, instruction, operands);
  }
  return fill_pattern(arena, pattern, PRECEDENCE_ATOM, operands, instruction->number.integer);
}

// Static shared memory ends at 48 KiB on every device.
static const Machine CUDA = {.name = "cuda",
                             .title = "CUDA",
                             .registers = 255,
                             .fuses = true,
                             .stack_bytes = 48 << 10,
                             .routines = "cuda",
                             .most_threads = 1024,
                             .most_blocks = INT32_MAX,
                             .processors = 132,
                             .products = "dmma",
                             .fragment_type = TYPE_F64,
                             .fragment_depth = 4,
                             .copies_in_bulk = true,
                             .caches[0].bytes = 48 << 10,
                             LARGE_GPU};

const Dialect CUDA_DIALECT = {.machine = &CUDA,
                              .attribute = "",
                              .array_attribute = "__shared__ __align__(16) ",
                              .table_attribute = "static __device__ __align__(16) const ",
                              .from_f16 = "ckg_from_f16($0)",
                              .to_f16 = "ckg_to_f16($0)",
                              .spell_thread = spell_thread};
