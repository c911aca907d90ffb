// The machine table of an Apple GPU, and the spelling of what differs there from plain C.
#include "gen/emit_msl/msl.h"

#include <string.h>

// Metal has no f64. All that a kernel in f32 does with it is add, and there it is a pair of floats.
static const char *wide_pattern(const Instruction *instruction) {
  const Type from = instruction->operands[0] ? instruction->operands[0]->type : TYPE_NONE;
  if (instruction->op == OP_ADD && from == TYPE_F64) return "ckg_add_wide($0, $1)";
  if (instruction->op != OP_CONVERT) return NULL;
  return instruction->type == TYPE_F64 ? from == TYPE_F32 ? "ckg_widen($0)" : "ckg_widen((float)#0)"
         : from == TYPE_F64            ? "ckg_narrow($0)"
                                       : NULL;
}

// The prelude has the other functions, and comes to these only for rare arguments.
static const char *real_pattern(Op op) {
  static const char *const patterns[OP_COUNT] = {[OP_ABS] = "fabs($0)",
                                                 [OP_FLOOR] = "floor($0)",
                                                 [OP_ROUND] = "rint($0)",
                                                 [OP_FMA] = "fma($0, $1, $2)",
                                                 [OP_LDEXP] = "ldexp($0, (int)#1)",
                                                 [OP_SCALE] = "ckg_scale($0, $1)",
                                                 [OP_SQRT] = "precise::sqrt($0)",
                                                 [OP_RSQRT] = "(1.0f / precise::sqrt($0))",
                                                 [OP_SIN] = "precise::sin($0)",
                                                 [OP_COS] = "precise::cos($0)",
                                                 [OP_POW] = "ckg_pow_rarely($0, $1)"};
  return patterns[op];
}

static const char *thread_pattern(Arena *arena, const Instruction *instruction) {
  switch (instruction->op) {
  case OP_LOAD_GROUP: return format(arena, "ckg_load<%d>($a, $2)", instruction->width);
  case OP_STORE_GROUP: return "ckg_store($a, $2, $4)";
  case OP_MATRIX_FMA: return instruction->operands[2] ? "ckg_mma($0, $1, $2)" : "ckg_mma($0, $1)";
  case OP_BARRIER:
    return format(arena, "%s_barrier(mem_flags::mem_threadgroup%s)", instruction->width ? "simdgroup" : "threadgroup",
                  instruction->number.integer ? " | mem_flags::mem_device" : "");
  default: return NULL;
  }
}

static Phrase spell_thread(const Speller *speller, const Instruction *instruction, const Phrase *operands) {
  const char *pattern = thread_pattern(speller->arena, instruction);
  if (!pattern) pattern = wide_pattern(instruction);
  if (!pattern && instruction->type == TYPE_F32) pattern = real_pattern(instruction->op);
  return pattern ? fill_pattern(speller->arena, pattern, PRECEDENCE_ATOM, operands, instruction->number.integer)
                 : spell_group(speller, instruction, operands);
}

// A vector's or a matrix's name, as in `float4` and `half2x3`.
static bool is_type_name(const char *name) {
  static const char *const scalars[] = {"bool", "char",  "uchar", "short", "ushort", "int",   "uint",
                                        "long", "ulong", "half",  "float", "bfloat", "double"};
  for (int at = 0; at < COUNT_OF(scalars); at++) {
    const char *rest = name + strlen(scalars[at]);
    if (starts_with(name, scalars[at]) && !rest[strspn(rest, "0123456789x")]) return true;
  }
  return false;
}

// Metal's headers cannot be listed here, so every name that looks like one of their macros counts as taken.
static bool reserves(const char *name) {
  enum { LONGEST_SIZE = 4 };
  static const char words[] =
      "constant device fragment kernel object_data ray_data thread threadgroup vertex visible "
      "threadgroup_imageblock as_type main metal precise mem_flags index_t threadgroup_barrier simdgroup_barrier "
      // OpenCL's, as which the emulator compiles it
      "generic global local pipe private read_only read_write write_only sampler_t event_t vec_step addrspace_cast ";
  const size_t capitals = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
  return is_listed(words, name) || is_type_name(name) || starts_with(name, "image") || starts_with(name, "cl_") ||
         (!name[capitals] && capitals > LONGEST_SIZE);
}

// A group of 512 threads is within every pipeline's limit, whatever its registers. The counts are those of an M1 Max.
static const Machine METAL = {.name = "metal",
                              .title = "Metal",
                              .registers = 128,
                              .fuses = true,
                              .flushes = true,
                              .lacks_f64 = true,
                              .stack_bytes = 32 << 10,
                              .routines = "vector",
                              .most_threads = 512,
                              .most_blocks = 1 << 22,
                              .processors = 32,
                              .products = "simdgroup",
                              .fragment_type = TYPE_F32,
                              .fragment_depth = 8,
                              .packs_groups = true,
                              .narrows_indices = true,
                              .caches[0].bytes = 32 << 10,
                              LARGE_GPU};

const Dialect METAL_DIALECT = {.machine = &METAL,
                               .attribute = "",
                               .array_attribute = "threadgroup ",
                               .table_attribute = "constant ",
                               .pointer_attribute = "device ",
                               .fixed_loop_attribute = "CKG_FIXED ",
                               .wide_type = "float2",
                               .from_f16 = "ckg_from_f16($0)",
                               .to_f16 = "ckg_to_f16($0)",
                               .reserves = reserves,
                               .spell_thread = spell_thread};
