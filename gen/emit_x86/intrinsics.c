// The intrinsics of AVX2 and AVX-512. In a pattern, `@p` is their prefix and `@i` their suffix for a whole register;
// `@s` is the suffix for the row's class, and `@n` the number of lanes.
#include "gen/emit_x86/x86.h"

#include <math.h>

#define COMPARISON(op, predicate, name)                                                                                \
  {op, Z, REAL, "_mm512_cmp_@s_mask($0, $1, " predicate ")"},                                                          \
      {op, Y, REAL, "return _mm256_cast@s_si256(_mm256_cmp_@s($0, $1, " predicate "));"}, {                            \
    op, Z, INTEGER, "_mm512_cmp" name "_@s_mask($0, $1)"                                                               \
  }

// The order decides between 0 and -0, and so must be the JIT's and not that of a compiler's _mm512_reduce_min_ps.
#define HALVING(op, name)                                                                                              \
  {op, Z32, REAL,                                                                                                      \
   "const __m256 eight = _mm256_" name "_ps(_mm512_castps512_ps256($0), _mm512_extractf32x8_ps($0, 1));\n"             \
   "const __m128 four = _mm_" name "_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));\n"            \
   "const __m128 two = _mm_" name "_ps(four, _mm_movehl_ps(four, four));\n"                                            \
   "return _mm512_cmp_ps_mask($0, $0, _CMP_UNORD_Q) ? NAN : _mm_cvtss_f32(_mm_" name                                   \
   "_ss(two, _mm_movehdup_ps(two)));"},                                                                                \
  {                                                                                                                    \
    op, Z64, REAL,                                                                                                     \
        "const __m256d four = _mm256_" name "_pd(_mm512_castpd512_pd256($0), _mm512_extractf64x4_pd($0, 1));\n"        \
        "const __m128d two = _mm_" name "_pd(_mm256_castpd256_pd128(four), _mm256_extractf128_pd(four, 1));\n"         \
        "return _mm512_cmp_pd_mask($0, $0, _CMP_UNORD_Q) ? NAN : _mm_cvtsd_f64(_mm_" name                              \
        "_sd(two, _mm_unpackhi_pd(two, two)));"                                                                        \
  }

static const Row OPERATIONS[] = {
    {OP_BROADCAST, ALL, REAL, "@p_set1_@s($0)"},
    {OP_BROADCAST, W32, INTEGER, "@p_set1_epi32((int32_t)#0)"},
    {OP_BROADCAST, W32, SHORT, "@p_set1_epi16((int16_t)#0)"},
    {OP_BROADCAST, Z64, INTEGER, "_mm512_set1_epi64($0)"},
    {OP_BROADCAST, Y64, INTEGER, "_mm256_set1_epi64x($0)"},
    {OP_BROADCAST, Z, MASK, "return (__mmask@n)($0 ? -1 : 0);"},
    {OP_BROADCAST, Y, MASK, "return _mm256_set1_epi32($0 ? -1 : 0);"},
    {OP_LANE, Z32, INTEGER, "return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);"},
    {OP_LANE, Z64, INTEGER, "return _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);"},
    {OP_LANE, Y32, INTEGER, "return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);"},
    {OP_LANE, Y64, INTEGER, "return _mm256_setr_epi64x(0, 1, 2, 3);"},

    {OP_NEGATE, ALL, WHOLE, "@p_sub_@s(@p_setzero_@i(), $0)"},
    {OP_ADD, ALL, NUMBER | SHORT, "@p_add_@s($0, $1)"},
    {OP_SUBTRACT, ALL, NUMBER | SHORT, "@p_sub_@s($0, $1)"},
    {OP_MULTIPLY, ALL, REAL, "@p_mul_@s($0, $1)"},
    {OP_MULTIPLY, W32 | Z64, WHOLE, "@p_mullo_@s($0, $1)"},
    {OP_MULTIPLY_SHORTS, W32, INTEGER, "@p_madd_epi16($0, $1)"},
    {OP_DOT_BYTES, Z32, INTEGER, "_mm512_dpbusd_epi32($0, $1, $2)"},
    {OP_PAIR_BYTES, W32, INTEGER, "@p_maddubs_epi16($0, $1)"},
    {OP_ADD_SHORTS, W32, INTEGER, "@p_add_epi16($0, $1)"},
    {OP_DOT_SHORTS, W32, INTEGER, "@p_madd_epi16($0, $1)"},
    {OP_LOOK_UP, W32, INTEGER, "@p_shuffle_epi8($0, $1)"},
    {OP_QUAD, W32, INTEGER, "return @p_unpacklo_epi64(@p_unpacklo_epi32($0, $1), @p_unpacklo_epi32($2, $3));"},
    {OP_DIVIDE, ALL, REAL, "@p_div_@s($0, $1)"},
    {OP_FMA, ALL, REAL, "@p_fmadd_@s($0, $1, $2)"},
    {OP_FMA_NEGATED, ALL, REAL, "@p_fnmadd_@s($0, $1, $2)"},
    {OP_FMA_SUBTRACT, ALL, REAL, "@p_fmsub_@s($0, $1, $2)"},
    {OP_SQRT, ALL, REAL, "@p_sqrt_@s($0)"},
    {OP_RSQRT, ALL, REAL, "return @p_div_@s(@p_set1_@s(1), @p_sqrt_@s($0));"},
    {OP_BIT_AND, ALL, WHOLE, "@p_and_@i($0, $1)"},
    {OP_BIT_OR, ALL, WHOLE, "@p_or_@i($0, $1)"},
    {OP_BIT_XOR, ALL, WHOLE, "@p_xor_@i($0, $1)"},
    {OP_SHIFT_LEFT, ALL, INTEGER, "@p_sllv_@s($0, $1)"},
    {OP_SHIFT_RIGHT, W32 | Z64, INTEGER, "@p_srav_@s($0, $1)"},
    {OP_SHIFT_RIGHT_UNSIGNED, ALL, INTEGER, "@p_srlv_@s($0, $1)"},

    // The instructions give their second operand if either is a NaN.
    {OP_LESSER, ALL, REAL, "@p_min_@s($0, $1)"},
    {OP_LARGER, ALL, REAL, "@p_max_@s($0, $1)"},
    {OP_MIN, Z, REAL, "return _mm512_mask_min_@s($0, _mm512_cmp_@s_mask($0, $0, _CMP_ORD_Q), $0, $1);"},
    {OP_MAX, Z, REAL, "return _mm512_mask_max_@s($0, _mm512_cmp_@s_mask($0, $0, _CMP_ORD_Q), $0, $1);"},
    {OP_MIN, Y, REAL, "return _mm256_blendv_@s(_mm256_min_@s($0, $1), $0, _mm256_cmp_@s($0, $0, _CMP_UNORD_Q));"},
    {OP_MAX, Y, REAL, "return _mm256_blendv_@s(_mm256_max_@s($0, $1), $0, _mm256_cmp_@s($0, $0, _CMP_UNORD_Q));"},
    {OP_MIN, W32 | Z64, WHOLE, "@p_min_@s($0, $1)"},
    {OP_MAX, W32 | Z64, WHOLE, "@p_max_@s($0, $1)"},
    {OP_MIN, Y64, INTEGER, "return _mm256_blendv_epi8($0, $1, _mm256_cmpgt_epi64($0, $1));"},
    {OP_MAX, Y64, INTEGER, "return _mm256_blendv_epi8($1, $0, _mm256_cmpgt_epi64($0, $1));"},
    {OP_ABS, Z, NUMBER | SHORT, "_mm512_abs_@s($0)"},
    {OP_ABS, Y32, WHOLE, "_mm256_abs_@s($0)"},
    {OP_ABS, Y, REAL, "return _mm256_andnot_@s(_mm256_set1_@s(-0.0f), $0);"},
    {OP_FLOOR, Z, REAL, "return _mm512_roundscale_@s($0, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);"},
    {OP_ROUND, Z, REAL, "return _mm512_roundscale_@s($0, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);"},
    {OP_FLOOR, Y, REAL, "return _mm256_round_@s($0, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);"},
    {OP_ROUND, Y, REAL, "return _mm256_round_@s($0, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);"},
    {OP_SCALE, Z, REAL, "_mm512_scalef_@s($0, $1)"},
    {OP_LDEXP, Z32, REAL, "return _mm512_scalef_ps($0, _mm512_cvtepi32_ps($1));"},
    // The table turns a NaN into 0, and an infinity into the greatest float of its sign.
    {OP_LDEXP_REAL, Z32, REAL,
     "return _mm512_scalef_ps($0, _mm512_fixupimm_ps($1, $1, _mm512_set1_epi32(0x00EF0088), 0));"},
    {OP_LDEXP, Z64, REAL, "return _mm512_scalef_pd($0, _mm512_cvtepi64_pd($1));"},

    {OP_ROUND_F16, W32, REAL, "return @p_cvtph_ps(@p_cvtps_ph($0, _MM_FROUND_TO_NEAREST_INT));"},
    {OP_ROUND_F32, W64, REAL, "return @p_cvtps_pd(@p_cvtpd_ps($0));"},
    {OP_CONVERT, W32, INTEGER, "@p_cvtepi32_ps($0)"},
    // The real has been clamped to fit, but may be a NaN.
    {OP_CONVERT, Z32, REAL, "return _mm512_maskz_cvttps_epi32(_mm512_cmp_ps_mask($0, $0, _CMP_ORD_Q), $0);"},
    {OP_CONVERT, Y32, REAL, "return _mm256_cvttps_epi32(_mm256_and_ps($0, _mm256_cmp_ps($0, $0, _CMP_ORD_Q)));"},
    {OP_CONVERT, Z64, INTEGER, "_mm512_cvtepi64_pd($0)"},
    {OP_F32_BITS, W32, REAL, "@p_castps_@i($0)"},
    {OP_F32_FROM_BITS, W32, INTEGER, "@p_cast@i_ps($0)"},
    {OP_F64_BITS, W64, REAL, "@p_castpd_@i($0)"},
    {OP_F64_FROM_BITS, W64, INTEGER, "@p_cast@i_pd($0)"},
    {OP_F16_BITS, W32, REAL, "return @p_cvtepu16_epi32(@p_cvtps_ph($0, _MM_FROUND_TO_NEAREST_INT));"},
    {OP_F16_FROM_BITS, Z32, INTEGER, "return _mm512_cvtph_ps(_mm512_cvtepi32_epi16($0));"},
    {OP_F16_FROM_BITS, Y32, INTEGER,
     "return _mm256_cvtph_ps(ckg_pack_8f(_mm256_and_si256($0, _mm256_set1_epi32(0xFFFF))));"},

    COMPARISON(OP_LESS, "_CMP_LT_OQ", "lt"),
    COMPARISON(OP_LESS_EQUAL, "_CMP_LE_OQ", "le"),
    COMPARISON(OP_GREATER, "_CMP_GT_OQ", "gt"),
    COMPARISON(OP_GREATER_EQUAL, "_CMP_GE_OQ", "ge"),
    COMPARISON(OP_EQUAL, "_CMP_EQ_OQ", "eq"),
    COMPARISON(OP_NOT_EQUAL, "_CMP_NEQ_UQ", "neq"),
    {OP_LESS, Y, INTEGER, "_mm256_cmpgt_@s($1, $0)"},
    {OP_GREATER, Y, INTEGER, "_mm256_cmpgt_@s($0, $1)"},
    {OP_EQUAL, Y, INTEGER, "_mm256_cmpeq_@s($0, $1)"},
    {OP_LESS_EQUAL, Y, INTEGER, "ckg_not_avx2(_mm256_cmpgt_@s($0, $1))"},
    {OP_GREATER_EQUAL, Y, INTEGER, "ckg_not_avx2(_mm256_cmpgt_@s($1, $0))"},
    {OP_NOT_EQUAL, Y, INTEGER, "ckg_not_avx2(_mm256_cmpeq_@s($0, $1))"},
    {OP_AND, Z, MASK, "_kand_mask@n($0, $1)"},
    {OP_OR, Z, MASK, "_kor_mask@n($0, $1)"},
    {OP_NOT, Z, MASK, "_knot_mask@n($0)"},
    {OP_AND, Y, MASK, "_mm256_and_si256($0, $1)"},
    {OP_OR, Y, MASK, "_mm256_or_si256($0, $1)"},
    {OP_NOT, Y, MASK, "ckg_not_avx2($0)"},
    {OP_ANY, Z, MASK, "return $0 != 0;"},
    {OP_ANY, Y, MASK, "return !_mm256_testz_si256($0, $0);"},
    {OP_SELECT, Z, NUMBER, "_mm512_mask_blend_@s($0, $2, $1)"},
    {OP_SELECT, Y, REAL, "return _mm256_blendv_@s($2, $1, _mm256_castsi256_@s($0));"},
    {OP_SELECT, Y, INTEGER, "_mm256_blendv_epi8($2, $1, $0)"},
    {OP_LANES_BELOW, Z, INTEGER, "return (__mmask@n)((1u << ckg_lanes_below($0, $1, @n)) - 1);"},
    {OP_LANES_BELOW, Y32, INTEGER,
     "return _mm256_cmpgt_epi32(_mm256_set1_epi32(ckg_lanes_below($0, $1, 8)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, "
     "7));"},
    {OP_LANES_BELOW, Y64, INTEGER,
     "return _mm256_cmpgt_epi64(_mm256_set1_epi64x(ckg_lanes_below($0, $1, 4)), _mm256_setr_epi64x(0, 1, 2, 3));"},

    {OP_PERMUTE, Z32, NUMBER, "_mm512_permutexvar_@s($1, $0)"},
    {OP_PERMUTE, Y32, NUMBER, "_mm256_permutevar8x32_@s($0, $1)"},
    {OP_EVENS, Z32, REAL,
     "const __m512i lanes = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ODDS, Z32, REAL,
     "const __m512i lanes = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ZIP_LOW, Z32, REAL,
     "const __m512i lanes = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ZIP_HIGH, Z32, REAL,
     "const __m512i lanes = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_EVENS, Z64, REAL,
     "const __m512i lanes = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ODDS, Z64, REAL,
     "const __m512i lanes = _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ZIP_LOW, Z64, REAL,
     "const __m512i lanes = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_ZIP_HIGH, Z64, REAL,
     "const __m512i lanes = _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15);\n"
     "return _mm512_permutex2var_@s($0, lanes, $1);"},
    {OP_EVENS, Y32, REAL,
     "return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps($0, $1, 0x88)), 0xD8));"},
    {OP_ODDS, Y32, REAL,
     "return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps($0, $1, 0xDD)), 0xD8));"},
    {OP_EVENS, Y64, REAL, "return _mm256_permute4x64_pd(_mm256_unpacklo_pd($0, $1), 0xD8);"},
    {OP_ODDS, Y64, REAL, "return _mm256_permute4x64_pd(_mm256_unpackhi_pd($0, $1), 0xD8);"},
    {OP_ZIP_LOW, Y, REAL,
     "return _mm256_permute2f128_@s(_mm256_unpacklo_@s($0, $1), _mm256_unpackhi_@s($0, $1), 0x20);"},
    {OP_ZIP_HIGH, Y, REAL,
     "return _mm256_permute2f128_@s(_mm256_unpacklo_@s($0, $1), _mm256_unpackhi_@s($0, $1), 0x31);"},
    {OP_FIRST_LANE, W32, REAL, "@p_cvtss_f32($0)"},
    {OP_FIRST_LANE, W64, REAL, "@p_cvtsd_f64($0)"},
    {OP_LANE_SUM, Z32, INTEGER, "return _mm512_reduce_add_epi32($0);"},
    HALVING(OP_LANE_MIN, "min"),
    HALVING(OP_LANE_MAX, "max"),
    {0},
};

static const Row IN_HALVES[] = {
    {OP_EVENS, W32, REAL, "@p_shuffle_ps($0, $1, 0x88)"},
    {OP_ODDS, W32, REAL, "@p_shuffle_ps($0, $1, 0xDD)"},
    {OP_EVENS, Y64, REAL, "_mm256_unpacklo_pd($0, $1)"},
    {OP_ODDS, Y64, REAL, "_mm256_unpackhi_pd($0, $1)"},
    {OP_ZIP_LOW, Y, REAL, "_mm256_unpacklo_@s($0, $1)"},
    {OP_ZIP_HIGH, Y, REAL, "_mm256_unpackhi_@s($0, $1)"},
    {0},
};

static const Row SHIFTS[] = {
    {OP_SHIFT_LEFT, ALL, WHOLE, "@p_slli_@s($0, $1)"},
    {OP_SHIFT_RIGHT, W32 | Z64, WHOLE, "@p_srai_@s($0, $1)"},
    {OP_SHIFT_RIGHT_UNSIGNED, ALL, WHOLE, "@p_srli_@s($0, $1)"},
    {0},
};

static const char STREAM[] = "// An output that no cache would hold goes past them, where it is aligned.\n"
                             "if (__builtin_expect($3, 0) && (uintptr_t)$a % sizeof $4 == 0) @p_stream_@s($a, $4);\n"
                             "else @p_storeu_@s($a, $4);";

static const AccessRow ACCESSES[] = {
    {OP_LOAD, Z32, CKGEN_F32, "_mm512_loadu_ps($a)", "_mm512_maskz_loadu_ps($2, $a)"},
    {OP_LOAD, Z64, CKGEN_F64, "_mm512_loadu_pd($a)", "_mm512_maskz_loadu_pd($2, $a)"},
    {OP_LOAD, Y32, CKGEN_F32, "_mm256_loadu_ps($a)", "_mm256_maskload_ps($a, $2)"},
    {OP_LOAD, Y64, CKGEN_F64, "_mm256_loadu_pd($a)", "_mm256_maskload_pd($a, $2)"},
    {OP_LOAD, Z64, CKGEN_F32, "return _mm512_cvtps_pd(_mm256_loadu_ps($a));",
     "return _mm512_cvtps_pd(_mm256_maskz_loadu_ps($2, $a));"},
    {OP_LOAD, Y64, CKGEN_F32, "return _mm256_cvtps_pd(_mm_loadu_ps($a));", NULL},
    {OP_LOAD, Z32, CKGEN_F16, "return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)$a));",
     "return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Y32, CKGEN_F16, "return _mm256_cvtph_ps(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Z32, CKGEN_BF16, "return ckg_from_bf16_16f(_mm256_loadu_si256((const void *)$a));",
     "return ckg_from_bf16_16f(_mm256_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Y32, CKGEN_BF16, "return ckg_from_bf16_8f(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Z32, CKGEN_I8, "return _mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)$a));",
     "return _mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8($2, $a));"},
    {OP_LOAD, Z32, CKGEN_U8, "return _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)$a));",
     "return _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8($2, $a));"},
    {OP_LOAD, Y32, CKGEN_I8, "return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)$a));", NULL},
    {OP_LOAD, Y32, CKGEN_U8, "return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)$a));", NULL},
    {OP_LOAD, Z32, CKGEN_I16, "return _mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)$a));",
     "return _mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Z32, CKGEN_U16, "return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)$a));",
     "return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Y32, CKGEN_I16, "return _mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Y32, CKGEN_U16, "return _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Z32, CKGEN_I32, "_mm512_loadu_si512($a)", "_mm512_maskz_loadu_epi32($2, $a)"},
    {OP_LOAD, Z64, CKGEN_I64, "_mm512_loadu_si512($a)", "_mm512_maskz_loadu_epi64($2, $a)"},
    {OP_LOAD, Y32, CKGEN_I32, "return _mm256_loadu_si256((const void *)$a);",
     "return _mm256_maskload_epi32((const void *)$a, $2);"},
    {OP_LOAD, Y64, CKGEN_I64, "return _mm256_loadu_si256((const void *)$a);",
     "return _mm256_maskload_epi64((const void *)$a, $2);"},

    {OP_LOAD, Z64, CKGEN_I32, "return _mm512_cvtepi32_epi64(_mm256_loadu_si256((const void *)$a));",
     "return _mm512_cvtepi32_epi64(_mm256_maskz_loadu_epi32($2, $a));"},
    {OP_LOAD, Y64, CKGEN_I32, "return _mm256_cvtepi32_epi64(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Z64, CKGEN_I16, "return _mm512_cvtepi16_epi64(_mm_loadu_si128((const void *)$a));",
     "return _mm512_cvtepi16_epi64(_mm_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Z64, CKGEN_U16, "return _mm512_cvtepu16_epi64(_mm_loadu_si128((const void *)$a));",
     "return _mm512_cvtepu16_epi64(_mm_maskz_loadu_epi16($2, $a));"},
    {OP_LOAD, Z64, CKGEN_U8, "return _mm512_cvtepu8_epi64(_mm_loadl_epi64((const void *)$a));",
     "return _mm512_cvtepu8_epi64(_mm_maskz_loadu_epi8($2, $a));"},
    {OP_STORE, Z64, CKGEN_I32, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi64_epi32($4));",
     "_mm512_mask_cvtepi64_storeu_epi32($a, $2, $4)"},
    {OP_STORE, Z32, CKGEN_F32, "_mm512_storeu_ps($a, $4)", "_mm512_mask_storeu_ps($a, $2, $4)"},
    {OP_STORE, Z64, CKGEN_F64, "_mm512_storeu_pd($a, $4)", "_mm512_mask_storeu_pd($a, $2, $4)"},
    {OP_STORE, Y32, CKGEN_F32, "_mm256_storeu_ps($a, $4)", "_mm256_maskstore_ps($a, $2, $4)"},
    {OP_STORE, Y64, CKGEN_F64, "_mm256_storeu_pd($a, $4)", "_mm256_maskstore_pd($a, $2, $4)"},
    {OP_STORE, Z64, CKGEN_F32, "_mm256_storeu_ps($a, _mm512_cvtpd_ps($4));",
     "_mm256_mask_storeu_ps($a, $2, _mm512_cvtpd_ps($4));"},
    {OP_STORE, Y64, CKGEN_F32, "_mm_storeu_ps($a, _mm256_cvtpd_ps($4));", NULL},
    {OP_STORE, Z32, CKGEN_F16, "_mm256_storeu_si256((void *)$a, _mm512_cvtps_ph($4, _MM_FROUND_TO_NEAREST_INT));",
     "_mm256_mask_storeu_epi16($a, $2, _mm512_cvtps_ph($4, _MM_FROUND_TO_NEAREST_INT));"},
    {OP_STORE, Y32, CKGEN_F16, "_mm_storeu_si128((void *)$a, _mm256_cvtps_ph($4, _MM_FROUND_TO_NEAREST_INT));", NULL},
    {OP_STORE, Z32, CKGEN_BF16, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi32_epi16(ckg_to_bf16_16f($4)));",
     "_mm512_mask_cvtepi32_storeu_epi16($a, $2, ckg_to_bf16_16f($4));"},
    {OP_STORE, Y32, CKGEN_BF16, "_mm_storeu_si128((void *)$a, ckg_pack_8f(ckg_to_bf16_8f($4)));", NULL},
    {OP_STORE, Z32, CKGEN_I8, "_mm_storeu_si128((void *)$a, _mm512_cvtepi32_epi8($4));",
     "_mm512_mask_cvtepi32_storeu_epi8($a, $2, $4)"},
    {OP_STORE, Z32, CKGEN_U8, "_mm_storeu_si128((void *)$a, _mm512_cvtepi32_epi8($4));",
     "_mm512_mask_cvtepi32_storeu_epi8($a, $2, $4)"},
    {OP_STORE, Y32, CKGEN_I8, "_mm_storel_epi64((void *)$a, ckg_pack_bytes_8f($4));", NULL},
    {OP_STORE, Y32, CKGEN_U8, "_mm_storel_epi64((void *)$a, ckg_pack_bytes_8f($4));", NULL},
    {OP_STORE, Z32, CKGEN_I16, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi32_epi16($4));",
     "_mm512_mask_cvtepi32_storeu_epi16($a, $2, $4)"},
    {OP_STORE, Z32, CKGEN_U16, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi32_epi16($4));",
     "_mm512_mask_cvtepi32_storeu_epi16($a, $2, $4)"},
    {OP_STORE, Y32, CKGEN_I16,
     "_mm_storeu_si128((void *)$a, _mm_packs_epi32(_mm256_castsi256_si128($4), _mm256_extracti128_si256($4, 1)));",
     NULL},
    {OP_STORE, Y32, CKGEN_U16, "_mm_storeu_si128((void *)$a, ckg_pack_8f($4));", NULL},
    {OP_STORE, Z32, CKGEN_I32, "_mm512_storeu_si512($a, $4)", "_mm512_mask_storeu_epi32($a, $2, $4)"},
    {OP_STORE, Z64, CKGEN_I64, "_mm512_storeu_si512($a, $4)", "_mm512_mask_storeu_epi64($a, $2, $4)"},
    {OP_STORE, Y32, CKGEN_I32, "_mm256_storeu_si256((void *)$a, $4);", "_mm256_maskstore_epi32((void *)$a, $2, $4);"},
    {OP_STORE, Y64, CKGEN_I64, "_mm256_storeu_si256((void *)$a, $4);", "_mm256_maskstore_epi64((void *)$a, $2, $4);"},

    {OP_STREAM, W32, CKGEN_F32, STREAM, NULL},
    {OP_STREAM, W64, CKGEN_F64, STREAM, NULL},

    {OP_GATHER, Z64, CKGEN_F64, "_mm512_i64gather_pd($3, $a, 8)",
     "_mm512_mask_i64gather_pd(_mm512_setzero_pd(), $2, $3, $a, 8)"},
    {OP_GATHER, Y64, CKGEN_F64, "_mm256_i64gather_pd($a, $3, 8)",
     "return _mm256_mask_i64gather_pd(_mm256_setzero_pd(), $a, $3, _mm256_castsi256_pd($2), 8);"},
    {OP_GATHER, Z32, CKGEN_I32, "_mm512_i32gather_epi32($3, $a, 4)",
     "_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), $2, $3, $a, 4)"},
    {OP_GATHER, Z32, CKGEN_F32, "_mm512_i32gather_ps($3, $a, 4)",
     "_mm512_mask_i32gather_ps(_mm512_setzero_ps(), $2, $3, $a, 4)"},
    {OP_GATHER, Y32, CKGEN_F32, "_mm256_i32gather_ps($a, $3, 4)",
     "return _mm256_mask_i32gather_ps(_mm256_setzero_ps(), $a, $3, _mm256_castsi256_ps($2), 4);"},
    {0},
};

static const AccessRow SHORT_ACCESSES[] = {
    {OP_LOAD, Z32, CKGEN_U8, "return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)$a));", NULL},
    {OP_LOAD, Z32, CKGEN_I8, "return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)$a));", NULL},
    {OP_LOAD, Y32, CKGEN_U8, "return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, Y32, CKGEN_I8, "return _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)$a));", NULL},
    {OP_LOAD, W32, CKGEN_I16, "return @p_loadu_@i((const void *)$a);", NULL},
    {OP_STORE, W32, CKGEN_I16, "@p_storeu_@i((void *)$a, $4);", NULL},
    {OP_STORE, Z32, CKGEN_U8, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi16_epi8($4));", NULL},
    {OP_STORE, Z32, CKGEN_I8, "_mm256_storeu_si256((void *)$a, _mm512_cvtepi16_epi8($4));", NULL},
    {OP_STORE, Y32, CKGEN_U8,
     "_mm_storeu_si128((void *)$a, _mm_packus_epi16(_mm256_castsi256_si128($4), _mm256_extracti128_si256($4, 1)));",
     NULL},
    {OP_STORE, Y32, CKGEN_I8,
     "_mm_storeu_si128((void *)$a, _mm_packs_epi16(_mm256_castsi256_si128($4), _mm256_extracti128_si256($4, 1)));",
     NULL},
    {0},
};

static const AccessRow TRIPLE_ACCESSES[] = {
    {OP_LOAD, Z32, CKGEN_U8, "return ckg_spread_triples_16f(_mm512_maskz_loadu_epi32(0x0FFF, $a));",
     "return ckg_spread_triples_16f(_mm512_maskz_loadu_epi8(ckg_live_triples_16f($2), $a));"},
    {OP_STORE, Z32, CKGEN_U8, "_mm512_mask_storeu_epi32($a, 0x0FFF, ckg_pack_triples_16f($4));",
     "_mm512_mask_storeu_epi8($a, ckg_live_triples_16f($2), ckg_pack_triples_16f($4));"},
    {OP_LOAD, Y32, CKGEN_U8,
     "const __m256i bytes = _mm256_setr_epi32(0x020100, 0x050403, 0x080706, 0x0B0A09, 0x060504, 0x090807, 0x0C0B0A, "
     "0x0F0E0D);\n"
     "return _mm256_shuffle_epi8(_mm256_loadu2_m128i((const void *)($a + 8), (const void *)$a), bytes);",
     NULL},
    {OP_STORE, Y32, CKGEN_U8,
     "const __m256i bytes = _mm256_broadcastsi128_si256(_mm_setr_epi32(0x04020100, 0x09080605, 0x0E0D0C0A, 0));\n"
     "const __m256i words = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);\n"
     "const __m256i all = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8($4, bytes), words);\n"
     "_mm_storeu_si128((void *)$a, _mm256_castsi256_si128(all));\n"
     "_mm_storel_epi64((void *)($a + 16), _mm256_extracti128_si256(all, 1));",
     NULL},
    {0},
};

static const char TWO_CHUNKS[] = "return _mm256_loadu2_m128i((const void *)($a + $3), (const void *)$a);";
static const char FOUR_CHUNKS[] =
    "__asm__(\"\" : \"+r\"($a)); // or GCC keeps an offset on the stack for each load\n"
    "__m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)$a));\n"
    "all = _mm512_mask_broadcast_i32x4(all, 0x00F0, _mm_loadu_si128((const void *)($a + $3)));\n"
    "all = _mm512_mask_broadcast_i32x4(all, 0x0F00, _mm_loadu_si128((const void *)($a + 2 * $3)));\n"
    "return _mm512_mask_broadcast_i32x4(all, 0xF000, _mm_loadu_si128((const void *)($a + 3 * $3)));";

static bool is_avx512(const Speller *speller) { return shape_of(speller) & Z; }

static const char *register_type(const Speller *speller, Type type) {
  const bool z = is_avx512(speller);
  if (type == TYPE_BOOL && z) return speller->real == TYPE_F32 ? "__mmask16" : "__mmask8";
  if (type == TYPE_F32) return z ? "__m512" : "__m256";
  return type == TYPE_F64 ? (z ? "__m512d" : "__m256d") : z ? "__m512i" : "__m256i";
}

static const char *spell_mark(const Speller *speller, char mark, Type type) {
  const bool wide = speller->real == TYPE_F64;
  switch (mark) {
  case 'p': return is_avx512(speller) ? "_mm512" : "_mm256";
  case 'i': return is_avx512(speller) ? "si512" : "si256";
  case 's': return is_real(type) ? (wide ? "pd" : "ps") : type == TYPE_I16 ? "epi16" : wide ? "epi64" : "epi32";
  default: return format(speller->arena, "%d", lane_count(speller));
  }
}

static const char *find_constant(const Speller *speller, const Instruction *constant) {
  const Type type = constant->type;
  const bool zero =
      is_real(type) ? constant->number.real == 0 && !signbit(constant->number.real) : !constant->number.integer;
  if (zero && type != TYPE_BOOL)
    return expand_marks(speller, is_real(type) ? "@p_setzero_@s()" : "@p_setzero_@i()", type);
  return type == TYPE_I32 || type == TYPE_I16 ? expand_marks(speller, "@p_set1_@s($0)", type) : NULL;
}

static const char *spell_blend(const Speller *speller, const Instruction *blend) {
  const unsigned mask = (unsigned)blend->number.integer;
  return expand_marks(speller,
                      is_avx512(speller) ? format(speller->arena, "_mm512_mask_blend_@s(0x%X, $0, $1)", mask)
                                         : format(speller->arena, "_mm256_blend_@s($0, $1, 0x%X)", mask),
                      blend->type);
}

static const char *spell_reorder(const Speller *speller, const Instruction *reorder) {
  Arena *arena = speller->arena;
  Strings lanes = {0};
  unsigned pairs = 0;
  for (int lane = 0; lane < lane_count(speller); lane++) {
    PUSH(arena, lanes, format(arena, "%d", rearranged_lane(reorder, lane, lane_count(speller))));
    pairs |= (unsigned)(rearranged_lane(reorder, lane, lane_count(speller)) & 3) << 2 * lane;
  }
  if (shape_of(speller) == Y64) return format(arena, "_mm256_permute4x64_pd($0, 0x%X)", pairs);
  const char *keys = expand_marks(speller, format(arena, "@p_setr_@s(%s)", join(arena, lanes, ", ")), TYPE_I32);
  return expand_marks(speller,
                      is_avx512(speller) ? format(arena, "_mm512_permutexvar_@s(%s, $0)", keys)
                                         : format(arena, "_mm256_permutevar8x32_ps($0, %s)", keys),
                      reorder->type);
}

static const char *find_special(const Speller *speller, const Instruction *instruction) {
  switch (instruction->op) {
  case OP_CONSTANT: return find_constant(speller, instruction);
  case OP_PREFETCH_NEXT: return instruction->stays_apart ? "ckg_prefetch_here($a, $2)" : NULL;
  case OP_FENCE: return "_mm_sfence()";
  case OP_EVENS:
  case OP_ODDS:
  case OP_ZIP_LOW:
  case OP_ZIP_HIGH:
    return instruction->number.integer ? find_row(speller, IN_HALVES, instruction->op, instruction->type) : NULL;
  case OP_LOAD_CHUNKS: return is_avx512(speller) ? FOUR_CHUNKS : TWO_CHUNKS;
  case OP_BLEND: return spell_blend(speller, instruction);
  case OP_REORDER: return spell_reorder(speller, instruction);
  default: return NULL;
  }
}

const Intrinsics AVX2_INTRINSICS = {INTRINSIC_TABLES, .attribute = "CKG_AVX2 ", .sleef_call = "CKG_CALL_AVX2"};
const Intrinsics AVX512_INTRINSICS = {INTRINSIC_TABLES, .attribute = "CKG_AVX512 ", .sleef_call = "CKG_CALL_AVX512"};
