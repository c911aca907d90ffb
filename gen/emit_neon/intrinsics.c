// NEON's intrinsics. Integers and masks are vectors without a sign, since GCC takes the others never to wrap.
//
// In a pattern, `@s` is the intrinsics' suffix for the row's class and `@t` its type; `@S` and `@T` are those with a
// sign.
// `@e` is the type of one lane of integers.
#include "gen/emit_neon/neon.h"

#define WITH_SIGNS(name) "return (@t)" name "_@S((@T)$0, (@T)$1);"
#define COMPARISON(op, name)                                                                                           \
  {op, ALL, REAL, name "_@s($0, $1)"}, { op, ALL, INTEGER, WITH_SIGNS(name) }

static const Row OPERATIONS[] = {
    {OP_BROADCAST, ALL, REAL, "vdupq_n_@s($0)"},
    {OP_BROADCAST, ALL, WHOLE, "vdupq_n_@s((@e)#0)"},
    {OP_BROADCAST, ALL, MASK, "return vdupq_n_@s($0 ? ~(@e)0 : 0);"},
    {OP_LANE, W32, INTEGER, "return (@t){0, 1, 2, 3};"},
    {OP_LANE, W64, INTEGER, "return (@t){0, 1};"},

    {OP_NEGATE, ALL, WHOLE, "return -$0;"},
    {OP_ADD, ALL, NUMBER | SHORT, "vaddq_@s($0, $1)"},
    {OP_SUBTRACT, ALL, NUMBER | SHORT, "vsubq_@s($0, $1)"},
    {OP_MULTIPLY, ALL, REAL, "vmulq_@s($0, $1)"},
    {OP_MULTIPLY, W32, WHOLE, "vmulq_@s($0, $1)"},
    {OP_MULTIPLY_SHORTS, W32, INTEGER, "vmulq_u32($0, $1)"},
    {OP_DIVIDE, ALL, REAL, "vdivq_@s($0, $1)"},
    {OP_FMA, ALL, REAL, "vfmaq_@s($2, $0, $1)"},
    {OP_FMA_NEGATED, ALL, REAL, "vfmsq_@s($2, $0, $1)"},
    {OP_FMA_SUBTRACT, ALL, REAL, "vfmaq_@s(vnegq_@s($2), $0, $1)"},
    {OP_SQRT, ALL, REAL, "vsqrtq_@s($0)"},
    {OP_RSQRT, ALL, REAL, "return vdivq_@s(vdupq_n_@s(1), vsqrtq_@s($0));"},
    {OP_BIT_AND, ALL, WHOLE, "vandq_@s($0, $1)"},
    {OP_BIT_OR, ALL, WHOLE, "vorrq_@s($0, $1)"},
    {OP_BIT_XOR, ALL, WHOLE, "veorq_@s($0, $1)"},
    {OP_SHIFT_LEFT, ALL, INTEGER, "return vshlq_@s($0, (@T)$1);"},
    {OP_SHIFT_RIGHT, ALL, INTEGER, "return (@t)vshlq_@S((@T)$0, (@T)-$1);"},
    {OP_SHIFT_RIGHT_UNSIGNED, ALL, INTEGER, "return vshlq_@s($0, (@T)-$1);"},

    // The products of the low and the high bytes are added in pairs, and those again.
    {OP_DOT_SIGNED, W32, INTEGER,
     "const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)$1), vget_low_s8((int8x16_t)$2));\n"
     "return $0 + (@t)vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(vmull_high_s8((int8x16_t)$1, (int8x16_t)$2)));"},
    {OP_DOT_UNSIGNED, W32, INTEGER,
     "const uint16x8_t low = vmull_u8(vget_low_u8((uint8x16_t)$1), vget_low_u8((uint8x16_t)$2));\n"
     "return $0 + vpaddq_u32(vpaddlq_u16(low), vpaddlq_u16(vmull_high_u8((uint8x16_t)$1, (uint8x16_t)$2)));"},
    {OP_PAIR_SIGNED, W32, INTEGER,
     "const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)$0), vget_low_s8((int8x16_t)$1));\n"
     "return (@t)vpaddq_s16(low, vmull_high_s8((int8x16_t)$0, (int8x16_t)$1));"},
    {OP_DOT_SHORTS, W32, INTEGER,
     "const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)$0), vget_low_s16((int16x8_t)$1));\n"
     "return (@t)vpaddq_s32(low, vmull_high_s16((int16x8_t)$0, (int16x8_t)$1));"},
    {OP_ADD_SHORTS, W32, INTEGER, "return (@t)vaddq_u16((uint16x8_t)$0, (uint16x8_t)$1);"},
    {OP_MATRIX_SIGNED, W32, INTEGER, "CKG_DOT(\"smmla\", \"16b\", $0, $1, $2)"},
    {OP_LOOK_UP, W32, INTEGER, "return (@t)vqtbl1q_u8((uint8x16_t)$0, (uint8x16_t)$1);"},
    {OP_QUAD, W32, INTEGER, "return (@t){$0[0], $1[0], $2[0], $3[0]};"},

    // Of equal operands, only zeros differ, and MIN and MAX then give the second.
    {OP_MINIMUM, ALL, REAL, "vminq_@s($0, $1)"},
    {OP_MAXIMUM, ALL, REAL, "vmaxq_@s($0, $1)"},
    {OP_MIN, ALL, REAL, "return vbslq_@s(vceqq_@s($0, $1), $1, vminq_@s($0, $1));"},
    {OP_MAX, ALL, REAL, "return vbslq_@s(vceqq_@s($0, $1), $1, vmaxq_@s($0, $1));"},
    {OP_LESSER, ALL, REAL, "return vbslq_@s(vcltq_@s($0, $1), $0, $1);"},
    {OP_LARGER, ALL, REAL, "return vbslq_@s(vcgtq_@s($0, $1), $0, $1);"},
    {OP_MIN, W32, WHOLE, WITH_SIGNS("vminq")},
    {OP_MAX, W32, WHOLE, WITH_SIGNS("vmaxq")},
    {OP_MIN, W64, INTEGER, "return vbslq_u64(vcltq_s64((@T)$0, (@T)$1), $0, $1);"},
    {OP_MAX, W64, INTEGER, "return vbslq_u64(vcgtq_s64((@T)$0, (@T)$1), $0, $1);"},
    {OP_ABS, ALL, REAL, "vabsq_@s($0)"},
    {OP_ABS, ALL, WHOLE, "return (@t)vabsq_@S((@T)$0);"},
    {OP_FLOOR, ALL, REAL, "vrndmq_@s($0)"},
    {OP_ROUND, ALL, REAL, "vrndnq_@s($0)"},

    {OP_ROUND_F16, W32, REAL, "return vcvt_f32_f16(vcvt_f16_f32($0));"},
    {OP_ROUND_BF16, W32, REAL, "return (@t)vshll_n_u16(ckg_to_bf16_4f($0), 16);"},
    {OP_ROUND_F32, W64, REAL, "return vcvt_f64_f32(vcvt_f32_f64($0));"},
    {OP_CONVERT, W32, INTEGER, "return vcvtq_f32_s32((@T)$0);"},
    {OP_CONVERT, W64, INTEGER, "return vcvtq_f64_s64((@T)$0);"},
    {OP_CONVERT, W32, REAL, "return (uint32x4_t)vcvtq_s32_f32($0);"},
    {OP_CONVERT, W64, REAL, "return (uint64x2_t)vcvtq_s64_f64($0);"},
    {OP_F32_BITS, W32, REAL, "vreinterpretq_u32_f32($0)"},
    {OP_F32_FROM_BITS, W32, INTEGER, "vreinterpretq_f32_u32($0)"},
    {OP_F64_BITS, W64, REAL, "vreinterpretq_u64_f64($0)"},
    {OP_F64_FROM_BITS, W64, INTEGER, "vreinterpretq_f64_u64($0)"},
    {OP_F16_BITS, W32, REAL, "return vmovl_u16((uint16x4_t)vcvt_f16_f32($0));"},
    {OP_F16_FROM_BITS, W32, INTEGER, "return vcvt_f32_f16((float16x4_t)vmovn_u32($0));"},

    COMPARISON(OP_LESS, "vcltq"),
    COMPARISON(OP_LESS_EQUAL, "vcleq"),
    COMPARISON(OP_GREATER, "vcgtq"),
    COMPARISON(OP_GREATER_EQUAL, "vcgeq"),
    {OP_EQUAL, ALL, NUMBER, "vceqq_@s($0, $1)"},
    {OP_NOT_EQUAL, ALL, NUMBER, "return ~vceqq_@s($0, $1);"},
    {OP_AND, ALL, MASK, "vandq_@s($0, $1)"},
    {OP_OR, ALL, MASK, "vorrq_@s($0, $1)"},
    {OP_NOT, ALL, MASK, "return ~$0;"},
    {OP_ANY, ALL, MASK, "return vmaxvq_u32((uint32x4_t)$0) != 0;"},
    {OP_SELECT, ALL, NUMBER | MASK, "vbslq_@s($0, $1, $2)"},
    {OP_LANES_BELOW, W32, INTEGER, "return vcltq_u32((@t){0, 1, 2, 3}, vdupq_n_u32((@e)ckg_lanes_below($0, $1, 4)));"},
    {OP_LANES_BELOW, W64, INTEGER, "return vcltq_u64((@t){0, 1}, vdupq_n_u64((@e)ckg_lanes_below($0, $1, 2)));"},

    {OP_PERMUTE, W32, NUMBER,
     "return (@t)vqtbl1q_u8((uint8x16_t)$0, (uint8x16_t)(($1 & 3) * 0x04040404 + 0x03020100));"},
    {OP_EVENS, ALL, NUMBER, "vuzp1q_@s($0, $1)"},
    {OP_ODDS, ALL, NUMBER, "vuzp2q_@s($0, $1)"},
    {OP_ZIP_LOW, ALL, NUMBER, "vzip1q_@s($0, $1)"},
    {OP_ZIP_HIGH, ALL, NUMBER, "vzip2q_@s($0, $1)"},
    {OP_FIRST_LANE, ALL, REAL, "vgetq_lane_@s($0, 0)"},
    // The low half with the high one first, as in the JIT.
    {OP_LANE_SUM, W32, REAL, "return vpadds_f32(vadd_f32(vget_low_f32($0), vget_high_f32($0)));"},
    {OP_LANE_SUM, W64, REAL, "vaddvq_f64($0)"},
    {OP_LANE_SUM, ALL, INTEGER, "return vaddvq_@S((@T)$0);"},
    {OP_LANE_MIN, ALL, REAL, "vminvq_@s($0)"},
    {OP_LANE_MAX, ALL, REAL, "vmaxvq_@s($0)"},
    {OP_LANE_MIN, W32, INTEGER, "return vminvq_s32((@T)$0);"},
    {OP_LANE_MAX, W32, INTEGER, "return vmaxvq_s32((@T)$0);"},
    {0},
};

static const Row SHIFTS[] = {
    {OP_SHIFT_LEFT, ALL, WHOLE, "return $0 << (int)$1;"},
    {OP_SHIFT_RIGHT, ALL, WHOLE, "return (@t)((@T)$0 >> (int)$1);"},
    {OP_SHIFT_RIGHT_UNSIGNED, ALL, WHOLE, "return $0 >> (int)$1;"},
    {OP_SHIFT_BYTES, W32, INTEGER, "return (@t)((uint8x16_t)$0 >> (int)$1);"},
    {0},
};

// What takes its second factor from one lane, whose number follows these.
static const Row BY_LANE[] = {
    {OP_MULTIPLY, ALL, NUMBER, "vmulq_laneq_@s($0, $1"}, {OP_MULTIPLY_SHORTS, W32, INTEGER, "vmulq_laneq_u32($0, $1"},
    {OP_FMA, ALL, REAL, "vfmaq_laneq_@s($2, $0, $1"},    {OP_FMA_NEGATED, ALL, REAL, "vfmsq_laneq_@s($2, $0, $1"},
    {OP_SPREAD, ALL, NUMBER, "vdupq_laneq_@s($0"},       {0},
};

// A lane may take two or four bytes at once, which need not be aligned.
static const AccessRow ACCESSES[] = {
    {OP_LOAD, W32, CKGEN_F32, "vld1q_f32($a)", NULL},
    {OP_LOAD, W64, CKGEN_F64, "vld1q_f64($a)", NULL},
    {OP_LOAD, W64, CKGEN_F32, "return vcvt_f64_f32(vld1_f32($a));", NULL},
    {OP_LOAD, W32, CKGEN_F16, "return vcvt_f32_f16((float16x4_t)vld1_u16($a));", NULL},
    {OP_LOAD, W32, CKGEN_BF16, "return (@t)vshll_n_u16(vld1_u16($a), 16);", NULL},
    {OP_LOAD, W32, CKGEN_I8, "return (@t)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)ckg_load_4_bytes($a))));", NULL},
    {OP_LOAD, W32, CKGEN_U8, "return vmovl_u16(vget_low_u16(vmovl_u8(ckg_load_4_bytes($a))));", NULL},
    {OP_LOAD, W32, CKGEN_I16, "return (@t)vmovl_s16(vld1_s16($a));", NULL},
    {OP_LOAD, W32, CKGEN_U16, "return vmovl_u16((uint16x4_t)vld1_u8((const uint8_t *)$a));", NULL},
    {OP_LOAD, W32, CKGEN_I32, "return (@t)vld1q_u8((const uint8_t *)$a);", NULL},
    {OP_LOAD, W64, CKGEN_I32, "return (@t)vmovl_s32(vld1_s32($a));", NULL},
    {OP_LOAD, W64, CKGEN_I64, "return (@t)vld1q_s64($a);", NULL},

    {OP_STORE, W32, CKGEN_F32, "vst1q_f32($a, $4)", NULL},
    {OP_STORE, W64, CKGEN_F64, "vst1q_f64($a, $4)", NULL},
    {OP_STORE, W64, CKGEN_F32, "vst1_f32($a, vcvt_f32_f64($4));", NULL},
    {OP_STORE, W32, CKGEN_F16, "vst1_u16($a, (uint16x4_t)vcvt_f16_f32($4));", NULL},
    {OP_STORE, W32, CKGEN_BF16, "vst1_u16($a, ckg_to_bf16_4f($4));", NULL},
    {OP_STORE, W32, CKGEN_I8, "ckg_store_low_bytes($a, $4);", NULL},
    {OP_STORE, W32, CKGEN_U8, "ckg_store_low_bytes($a, $4);", NULL},
    {OP_STORE, W32, CKGEN_I16, "vst1_s16($a, (int16x4_t)vmovn_u32($4));", NULL},
    {OP_STORE, W32, CKGEN_U16, "vst1_u8((uint8_t *)$a, (uint8x8_t)vmovn_u32($4));", NULL},
    {OP_STORE, W32, CKGEN_I32, "vst1q_u8((uint8_t *)$a, (uint8x16_t)$4);", NULL},
    {OP_STORE, W64, CKGEN_I32, "vst1_s32($a, (int32x2_t)vmovn_u64($4));", NULL},
    {OP_STORE, W64, CKGEN_I64, "vst1q_s64($a, (@T)$4);", NULL},
    {0},
};

static const AccessRow SHORT_ACCESSES[] = {
    {OP_LOAD, W32, CKGEN_U8, "return vmovl_u8(vld1_u8($a));", NULL},
    {OP_LOAD, W32, CKGEN_I8, "return (@t)vmovl_s8(vld1_s8($a));", NULL},
    {OP_LOAD, W32, CKGEN_I16, "return vld1q_u16((const uint16_t *)$a);", NULL},
    {OP_STORE, W32, CKGEN_I16, "vst1q_u16((uint16_t *)$a, $4);", NULL},
    {OP_STORE, W32, CKGEN_U8, "vst1_u8($a, vmovn_u16($4));", NULL},
    {OP_STORE, W32, CKGEN_I8, "vst1_s8($a, (int8x8_t)vmovn_u16($4));", NULL},
    {0},
};

static const AccessRow TRIPLE_ACCESSES[] = {
    {OP_LOAD, W32, CKGEN_U8,
     "const uint8x16_t both = vcombine_u8(vld1_u8((const uint8_t *)$a), vld1_u8((const uint8_t *)$a + 4));\n"
     "return (@t)vqtbl1q_u8(both, (uint8x16_t)(@t){0x020100, 0x050403, 0x0C0706, 0x0F0E0D});",
     NULL},
    {OP_STORE, W32, CKGEN_U8,
     "const uint8x16_t both = vqtbl1q_u8((uint8x16_t)$4, (uint8x16_t)(@t){0x04020100, 0x09080605, 0x09080605, "
     "0x0E0D0C0A});\n"
     "vst1_u8((uint8_t *)$a, vget_low_u8(both));\n"
     "vst1_u8((uint8_t *)$a + 4, vget_high_u8(both));",
     NULL},
    {0},
};

static int lane_bits(const Speller *speller, Type type) { return type == TYPE_I16 ? 16 : 128 / lane_count(speller); }

static const char *vector_type(const Speller *speller, const char *kind, Type type) {
  return format(speller->arena, "%s%dx%d_t", kind, lane_bits(speller, type), 128 / lane_bits(speller, type));
}

static const char *register_type(const Speller *speller, Type type) {
  return vector_type(speller, is_real(type) ? "float" : "uint", type);
}

static const char *spell_mark(const Speller *speller, char mark, Type type) {
  const int bits = lane_bits(speller, type);
  switch (mark) {
  case 's': return format(speller->arena, "%c%d", is_real(type) ? 'f' : 'u', bits);
  case 'S': return format(speller->arena, "s%d", bits);
  case 't': return register_type(speller, type);
  case 'T': return vector_type(speller, "int", type);
  default: return format(speller->arena, "uint%d_t", bits);
  }
}

// The compiler finds the instruction for each fixed choice of lanes.
static const char *spell_rearranged(const Speller *speller, const Instruction *instruction) {
  Strings lanes = {0};
  for (int lane = 0; lane < lane_count(speller); lane++)
    PUSH(speller->arena, lanes, format(speller->arena, "%d", rearranged_lane(instruction, lane, lane_count(speller))));
  return format(speller->arena, "return CKG_SHUFFLE(%s, $0, $%d, %s);", register_type(speller, TYPE_BOOL),
                instruction->operands[1] != NULL, join(speller->arena, lanes, ", "));
}

static const char *spell_dot(const Speller *speller, const Instruction *dot) {
  const char *last = takes_one_lane(dot) ? format(speller->arena, "4b[%d]", taken_lane(dot)) : "16b";
  return format(speller->arena, "CKG_DOT(\"%cdot\", \"%s\", $0, $1, $2)", dot->op == OP_DOT_SIGNED ? 's' : 'u', last);
}

static const char *find_special(const Speller *speller, const Instruction *instruction) {
  const Op op = instruction->op;
  if ((op == OP_DOT_SIGNED || op == OP_DOT_UNSIGNED) && speller->dialect->machine->has_byte_dots)
    return spell_dot(speller, instruction);
  if (takes_one_lane(instruction))
    return format(speller->arena, "%s, %d)", find_row(speller, BY_LANE, op, instruction->type),
                  taken_lane(instruction));
  const Instruction *bound = op == OP_LESSER || op == OP_LARGER ? instruction->operands[0] : NULL;
  if (bound && bound->op == OP_CONSTANT && bound->number.real != 0)
    return find_row(speller, OPERATIONS, op == OP_LESSER ? OP_MINIMUM : OP_MAXIMUM, instruction->type);
  return op == OP_BLEND || op == OP_REORDER ? spell_rearranged(speller, instruction) : NULL;
}

const Intrinsics NEON_INTRINSICS = {INTRINSIC_TABLES, .attribute = "", .has_subscripts = true};
