// The x86 support routines of generated code. Each paragraph defines one name, and is written out if that is used.
// A name ends with the lanes that it is for: 16f and 8d on AVX-512, 8f and 4d on AVX2. lanes.c looks here by name
// before it falls back to working lane by lane.

#define CKG_AVX2 __attribute__((target("avx2,fma,f16c")))

#define CKG_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")))

#define CKG_VNNI __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))

// 3 with AVX-512, 2 with AVX2, else 1. The answer is kept, because CPUID is slow in a virtual machine.
static int ckg_cpu_level(void) {
  static int known;
  int level = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (level) return level;
  unsigned a, b, c, d;
  __builtin_cpu_init();
  const int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                   __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
  const int avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                     __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  level = 1 + avx2 + avx512;
  __atomic_store_n(&known, level, __ATOMIC_RELAXED);
  return level;
}

CKG_INLINE int ckg_cpu_has_vnni(void) { return ckg_cpu_level() >= 3 && __builtin_cpu_supports("avx512vnni"); }

CKG_AVX2 static inline int ckg_is_contracted_avx2(void) { return ckg_is_contracted(); }

CKG_INLINE int ckg_is_contracted_x86(void) { return ckg_cpu_level() >= 2 && ckg_is_contracted_avx2(); }

static int ckg_cpu_has_fma(void) {
  __builtin_cpu_init();
  return __builtin_cpu_supports("fma");
}

// Clang passes wide vectors in memory unless the whole file is built for them, but SLEEF expects registers.
#if defined(__clang__) && !defined(__AVX__)
#define CKG_CALL_AVX2(function, last, ...) (ckg_call_ymm((void (*)(void))function, &a, &last), a)
__attribute__((naked, noinline)) static void ckg_call_ymm(void (*function)(void), void *first, const void *last) {
  __asm__("push %rsi; vmovups (%rsi), %ymm0; vmovups (%rdx), %ymm1; call *%rdi; pop %rsi; vmovups %ymm0, (%rsi); ret");
}
#else
#define CKG_CALL_AVX2(function, last, ...) function(__VA_ARGS__)
#endif

// As in the narrower call.
#if defined(__clang__) && !defined(__AVX512F__)
#define CKG_CALL_AVX512(function, last, ...) (ckg_call_zmm((void (*)(void))function, &a, &last), a)
__attribute__((naked, noinline)) static void ckg_call_zmm(void (*function)(void), void *first, const void *last) {
  __asm__("push %rsi; vmovups (%rsi), %zmm0; vmovups (%rdx), %zmm1; call *%rdi; pop %rsi; vmovups %zmm0, (%rsi); ret");
}
#else
#define CKG_CALL_AVX512(function, last, ...) function(__VA_ARGS__)
#endif

// GCC would move the built-in ones to the start of their block.
CKG_INLINE void ckg_prefetch_here(const void *address, int64_t bytes) {
  __asm__ volatile("prefetcht0 %0" : : "m"(*(const char *)((uintptr_t)address + (uintptr_t)bytes)));
}

CKG_AVX2 CKG_INLINE uint16_t ckg_to_f16c(float x) {
  return (uint16_t)_mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ss(x), _MM_FROUND_TO_NEAREST_INT));
}

CKG_AVX2 CKG_INLINE __m256i ckg_not_avx2(__m256i a) { return _mm256_xor_si256(a, _mm256_set1_epi32(-1)); }

CKG_AVX2 CKG_INLINE int ckg_mask_bits_8f(__m256i mask) { return _mm256_movemask_ps(_mm256_castsi256_ps(mask)); }

CKG_AVX2 CKG_INLINE int ckg_mask_bits_4d(__m256i mask) { return _mm256_movemask_pd(_mm256_castsi256_pd(mask)); }

CKG_AVX2 CKG_INLINE float ckg_lane_sum_8f(__m256 a) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

CKG_AVX2 CKG_INLINE double ckg_lane_sum_4d(__m256d a) {
  const __m128d two = _mm_add_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
  return _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)));
}

CKG_AVX512 CKG_INLINE float ckg_lane_sum_16f(__m512 a) {
  return ckg_lane_sum_8f(_mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1)));
}

CKG_AVX512 CKG_INLINE double ckg_lane_sum_8d(__m512d a) {
  return ckg_lane_sum_4d(_mm256_add_pd(_mm512_castpd512_pd256(a), _mm512_extractf64x4_pd(a, 1)));
}

// a * 2^b, in two steps because 2^b itself may not be a float.
CKG_AVX2 CKG_INLINE __m256 ckg_scale_8f(__m256 a, __m256 b) {
  const __m256i both = _mm256_add_epi32(_mm256_cvtps_epi32(b), _mm256_set1_epi32(2 * 127));
  const __m256i first = _mm256_srai_epi32(both, 1), second = _mm256_sub_epi32(both, first);
  const __m256 half_way = _mm256_mul_ps(a, _mm256_castsi256_ps(_mm256_slli_epi32(first, 23)));
  return _mm256_mul_ps(half_way, _mm256_castsi256_ps(_mm256_slli_epi32(second, 23)));
}

// a * 2^b, in two steps. Adding 0x1.8p52 leaves the whole number b in the low bits, and the shifts drop the rest.
CKG_AVX2 CKG_INLINE __m256d ckg_scale_4d(__m256d a, __m256d b) {
  const __m256i both = _mm256_castpd_si256(_mm256_add_pd(b, _mm256_set1_pd(0x1.8p52 + 2 * 1023)));
  const __m256i first = _mm256_srli_epi64(both, 1), second = _mm256_sub_epi64(both, first);
  const __m256d half_way = _mm256_mul_pd(a, _mm256_castsi256_pd(_mm256_slli_epi64(first, 52)));
  return _mm256_mul_pd(half_way, _mm256_castsi256_pd(_mm256_slli_epi64(second, 52)));
}

// The product is exact in f64, so it is rounded once.
CKG_AVX2 CKG_INLINE __m256 ckg_ldexp_far_8f(__m256 a, __m256i b) {
  const __m256i clamped = _mm256_min_epi32(_mm256_max_epi32(b, _mm256_set1_epi32(-400)), _mm256_set1_epi32(400));
  const ckg_i64_8f biased = ckg_convert_i32_to_i64_8f(_mm256_add_epi32(clamped, _mm256_set1_epi32(1023)));
  ckg_f64_8f wide = ckg_convert_f32_to_f64_8f(a);
  wide.low = _mm256_mul_pd(wide.low, _mm256_castsi256_pd(_mm256_slli_epi64(biased.low, 52)));
  wide.high = _mm256_mul_pd(wide.high, _mm256_castsi256_pd(_mm256_slli_epi64(biased.high, 52)));
  return ckg_convert_f64_to_f32_8f(wide);
}

// One product serves if each 2^b is a normal float.
CKG_AVX2 CKG_INLINE __m256 ckg_ldexp_8f(__m256 a, __m256i b) {
  const __m256i far = _mm256_cmpgt_epi32(_mm256_abs_epi32(b), _mm256_set1_epi32(126));
  if (__builtin_expect(ckg_mask_bits_8f(far), 0)) return ckg_ldexp_far_8f(a, b);
  return _mm256_mul_ps(a, _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_add_epi32(b, _mm256_set1_epi32(127)), 23)));
}

CKG_AVX2 CKG_INLINE __m256 ckg_ldexp_real_8f(__m256 a, __m256 b) {
  const __m256 number = _mm256_and_ps(b, _mm256_cmp_ps(b, b, _CMP_ORD_Q));
  const __m256 clamped = _mm256_max_ps(_mm256_min_ps(number, _mm256_set1_ps(400)), _mm256_set1_ps(-400));
  return ckg_ldexp_8f(a, _mm256_cvttps_epi32(clamped));
}

// AVX2 shifts 64 bits only logically, so a negative value is complemented before and after.
CKG_AVX2 CKG_INLINE __m256i ckg_shift_right_i64_4d(__m256i a, __m256i b) {
  const __m256i sign = _mm256_cmpgt_epi64(_mm256_setzero_si256(), a);
  return _mm256_xor_si256(_mm256_srlv_epi64(_mm256_xor_si256(a, sign), b), sign);
}

// The first `count` lanes, and 0 in the others.
CKG_AVX2 CKG_INLINE __m256 ckg_load_first_8f(const float *address, int count) {
  __m128 rest = count & 1 ? _mm_load_ss(address + (count & 6)) : _mm_setzero_ps();
  if (count & 2) rest = _mm_movelh_ps(_mm_castsi128_ps(_mm_loadl_epi64((const void *)(address + (count & 4)))), rest);
  if (count < 4) return _mm256_zextps128_ps256(rest);
  const __m256 low = _mm256_zextps128_ps256(_mm_loadu_ps(address));
  return count > 4 ? _mm256_insertf128_ps(low, rest, 1) : low;
}

CKG_AVX2 CKG_INLINE __m256d ckg_load_first_4d(const double *address, int count) {
  const __m256d low = _mm256_zextpd128_pd256(count > 1 ? _mm_loadu_pd(address) : _mm_load_sd(address));
  return count > 2 ? _mm256_insertf128_pd(low, _mm_load_sd(address + 2), 1) : low;
}

CKG_AVX512 CKG_INLINE __m512 ckg_load_first_16f(const float *address, int count) {
  return _mm512_zextps256_ps512(count == 8 ? _mm256_loadu_ps(address) : ckg_load_first_8f(address, count));
}

CKG_AVX512 CKG_INLINE __m512d ckg_load_first_8d(const double *address, int count) {
  return _mm512_zextpd256_pd512(count == 4 ? _mm256_loadu_pd(address) : ckg_load_first_4d(address, count));
}

CKG_AVX2 CKG_INLINE void ckg_store_first_8f(float *address, int count, __m256 value) {
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) _mm_storeu_ps(address, rest), rest = _mm256_extractf128_ps(value, 1);
  if (count & 2) _mm_storel_epi64((void *)(address + (count & 4)), _mm_castps_si128(rest));
  if (count & 2) rest = _mm_movehl_ps(rest, rest);
  if (count & 1) _mm_store_ss(address + (count & 6), rest);
}

CKG_AVX2 CKG_INLINE void ckg_store_first_4d(double *address, int count, __m256d value) {
  __m128d rest = _mm256_castpd256_pd128(value);
  if (count & 2) _mm_storeu_pd(address, rest), rest = _mm256_extractf128_pd(value, 1);
  if (count & 1) _mm_store_sd(address + (count & 2), rest);
}

CKG_AVX512 CKG_INLINE void ckg_store_first_16f(float *address, int count, __m512 value) {
  if (count == 8) _mm256_storeu_ps(address, _mm512_castps512_ps256(value));
  else ckg_store_first_8f(address, count, _mm512_castps512_ps256(value));
}

CKG_AVX512 CKG_INLINE void ckg_store_first_8d(double *address, int count, __m512d value) {
  if (count == 4) _mm256_storeu_pd(address, _mm512_castpd512_pd256(value));
  else ckg_store_first_4d(address, count, _mm512_castpd512_pd256(value));
}

// Lanes of 0 to 65535, as 16 bits each.
CKG_AVX2 CKG_INLINE __m128i ckg_pack_8f(__m256i a) {
  return _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
}

// The low byte of each lane.
CKG_AVX2 CKG_INLINE __m128i ckg_pack_bytes_8f(__m256i a) {
  return _mm_packus_epi16(ckg_pack_8f(_mm256_and_si256(a, _mm256_set1_epi32(0xFF))), _mm_setzero_si128());
}

// Each three bytes to a lane.
CKG_AVX512 CKG_INLINE __m512i ckg_spread_triples_16f(__m512i a) {
  const __m512i words = _mm512_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
  const __m512i bytes = _mm512_setr4_epi32(0x020100, 0x050403, 0x080706, 0x0B0A09);
  return _mm512_shuffle_epi8(_mm512_permutexvar_epi32(words, a), bytes);
}

// The low three bytes of each lane, side by side.
CKG_AVX512 CKG_INLINE __m512i ckg_pack_triples_16f(__m512i a) {
  const __m512i words = _mm512_setr_epi32(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
  const __m512i bytes = _mm512_setr4_epi32(0x04020100, 0x09080605, 0x0E0D0C0A, 0);
  return _mm512_permutexvar_epi32(words, _mm512_shuffle_epi8(a, bytes));
}

CKG_AVX512 CKG_INLINE __mmask64 ckg_live_triples_16f(__mmask16 live) {
  return _mm512_movepi8_mask(ckg_pack_triples_16f(_mm512_movm_epi32(live))) & 0xFFFFFFFFFFFF;
}

CKG_AVX2 CKG_INLINE __m256 ckg_from_bf16_8f(__m128i bits) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

CKG_AVX512 CKG_INLINE __m512 ckg_from_bf16_16f(__m256i bits) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16));
}

// Rounds to nearest even. A NaN is made quiet instead, since it could round to infinity.
CKG_AVX2 CKG_INLINE __m256i ckg_to_bf16_8f(__m256 a) {
  const __m256i bits = _mm256_castps_si256(a), is_nan = _mm256_castps_si256(_mm256_cmp_ps(a, a, _CMP_UNORD_Q));
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7FFF));
  return _mm256_srli_epi32(_mm256_blendv_epi8(rounded, _mm256_or_si256(bits, _mm256_set1_epi32(0x400000)), is_nan), 16);
}

// Rounds to nearest even. A NaN is made quiet instead, since it could round to infinity.
CKG_AVX512 CKG_INLINE __m512i ckg_to_bf16_16f(__m512 a) {
  const __m512i bits = _mm512_castps_si512(a);
  const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
  const __m512i rounded = _mm512_add_epi32(_mm512_add_epi32(bits, odd), _mm512_set1_epi32(0x7FFF));
  const __mmask16 is_nan = _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q);
  return _mm512_srli_epi32(_mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(0x400000)), 16);
}

CKG_AVX2 CKG_INLINE __m256 ckg_round_bf16_8f(__m256 a) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(ckg_to_bf16_8f(a), 16));
}

CKG_AVX512 CKG_INLINE __m512 ckg_round_bf16_16f(__m512 a) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(ckg_to_bf16_16f(a), 16));
}

// Truncates and saturates. The instruction gives the lowest integer for all that is out of range; NaN must give 0.
CKG_AVX512 CKG_INLINE __m512i ckg_convert_f64_to_i64_8d(__m512d a) {
  const __m512i truncated = _mm512_maskz_cvttpd_epi64(_mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a);
  const __mmask8 too_high = _mm512_cmp_pd_mask(a, _mm512_set1_pd(0x1p63), _CMP_GE_OQ);
  return _mm512_mask_blend_epi64(too_high, truncated, _mm512_set1_epi64(INT64_MAX));
}

typedef struct { __m512i low, high; } ckg_i64_16f;

typedef struct { __m512d low, high; } ckg_f64_16f;

typedef struct { __m256i low, high; } ckg_i64_8f;

typedef struct { __m256d low, high; } ckg_f64_8f;

CKG_AVX512 CKG_INLINE __mmask8 ckg_low_16f(__mmask16 mask) { return (__mmask8)mask; }

CKG_AVX512 CKG_INLINE __mmask8 ckg_high_16f(__mmask16 mask) { return (__mmask8)(mask >> 8); }

CKG_AVX512 CKG_INLINE __mmask16 ckg_join_16f(__mmask8 low, __mmask8 high) { return (__mmask16)(low | high << 8); }

CKG_AVX2 CKG_INLINE __m256i ckg_low_8f(__m256i a) { return _mm256_cvtepi32_epi64(_mm256_castsi256_si128(a)); }

CKG_AVX2 CKG_INLINE __m256i ckg_high_8f(__m256i a) { return _mm256_cvtepi32_epi64(_mm256_extracti128_si256(a, 1)); }

// The low 32 bits of each 64-bit lane.
CKG_AVX2 CKG_INLINE __m256i ckg_join_8f(__m256i low, __m256i high) {
  const __m256 mixed = _mm256_shuffle_ps(_mm256_castsi256_ps(low), _mm256_castsi256_ps(high), _MM_SHUFFLE(2, 0, 2, 0));
  return _mm256_permute4x64_epi64(_mm256_castps_si256(mixed), _MM_SHUFFLE(3, 1, 2, 0));
}

CKG_AVX2 CKG_INLINE ckg_i64_8f ckg_convert_i32_to_i64_8f(__m256i a) {
  return (ckg_i64_8f){ckg_low_8f(a), ckg_high_8f(a)};
}

CKG_AVX2 CKG_INLINE __m256i ckg_convert_i64_to_i32_8f(ckg_i64_8f a) { return ckg_join_8f(a.low, a.high); }

CKG_AVX2 CKG_INLINE ckg_f64_8f ckg_convert_f32_to_f64_8f(__m256 a) {
  return (ckg_f64_8f){_mm256_cvtps_pd(_mm256_castps256_ps128(a)), _mm256_cvtps_pd(_mm256_extractf128_ps(a, 1))};
}

CKG_AVX2 CKG_INLINE __m256 ckg_convert_f64_to_f32_8f(ckg_f64_8f a) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm256_cvtpd_ps(a.low)), _mm256_cvtpd_ps(a.high), 1);
}

CKG_AVX512 CKG_INLINE ckg_i64_16f ckg_convert_i32_to_i64_16f(__m512i a) {
  const __m256i low = _mm512_castsi512_si256(a), high = _mm512_extracti32x8_epi32(a, 1);
  return (ckg_i64_16f){_mm512_cvtepi32_epi64(low), _mm512_cvtepi32_epi64(high)};
}

CKG_AVX512 CKG_INLINE __m512i ckg_convert_i64_to_i32_16f(ckg_i64_16f a) {
  return _mm512_inserti32x8(_mm512_castsi256_si512(_mm512_cvtepi64_epi32(a.low)), _mm512_cvtepi64_epi32(a.high), 1);
}

CKG_AVX512 CKG_INLINE ckg_f64_16f ckg_convert_f32_to_f64_16f(__m512 a) {
  return (ckg_f64_16f){_mm512_cvtps_pd(_mm512_castps512_ps256(a)), _mm512_cvtps_pd(_mm512_extractf32x8_ps(a, 1))};
}

CKG_AVX512 CKG_INLINE __m512 ckg_convert_f64_to_f32_16f(ckg_f64_16f a) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a.low)), _mm512_cvtpd_ps(a.high), 1);
}

CKG_AVX512 CKG_INLINE __m512 ckg_convert_i64_to_f32_16f(ckg_i64_16f a) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtepi64_ps(a.low)), _mm512_cvtepi64_ps(a.high), 1);
}

CKG_AVX512 CKG_INLINE ckg_i64_16f ckg_convert_f32_to_i64_16f(__m512 a) {
  const ckg_f64_16f wide = ckg_convert_f32_to_f64_16f(a);
  return (ckg_i64_16f){ckg_convert_f64_to_i64_8d(wide.low), ckg_convert_f64_to_i64_8d(wide.high)};
}

// For each element of the `part`th register from an address: the lane that it belongs to, if lanes are `step` apart.
CKG_AVX512 CKG_INLINE __m512i ckg_owners_16f(int part, int step) {
  const int e = 16 * part;
  return _mm512_setr_epi32(e / step, (e + 1) / step, (e + 2) / step, (e + 3) / step, (e + 4) / step, (e + 5) / step,
                           (e + 6) / step, (e + 7) / step, (e + 8) / step, (e + 9) / step, (e + 10) / step,
                           (e + 11) / step, (e + 12) / step, (e + 13) / step, (e + 14) / step, (e + 15) / step);
}

// Which elements of that register are those of live lanes.
CKG_AVX512 CKG_INLINE __mmask16 ckg_owned_16f(int part, int step, __mmask16 live) {
  const unsigned every = step == 2 ? 0x5555 : step == 3 ? 0x49249 >> part : 0x1111;
  if (__builtin_constant_p(live) && live == 0xFFFF) return (__mmask16)every;
  const __m512i spread = _mm512_permutexvar_epi32(ckg_owners_16f(part, step), _mm512_movm_epi32(live));
  return (__mmask16)(_mm512_movepi32_mask(spread) & every);
}

CKG_AVX512 CKG_INLINE __m512 ckg_load_strided_masked_f32_interleaved_16f(const float *address, __mmask16 live,
                                                                         int step) {
  const __m512i places = _mm512_setr_epi32(0, step, 2 * step, 3 * step, 4 * step, 5 * step, 6 * step, 7 * step,
      8 * step, 9 * step, 10 * step, 11 * step, 12 * step, 13 * step, 14 * step, 15 * step);
  __m512 parts[4] = {_mm512_setzero_ps(), _mm512_setzero_ps(), _mm512_setzero_ps(), _mm512_setzero_ps()};
#pragma GCC unroll 4
  for (int part = 0; part < step; part++)
    parts[part] = _mm512_maskz_loadu_ps(ckg_owned_16f(part, step, live), address + 16 * part);
  const __m512 near = _mm512_permutex2var_ps(parts[0], places, parts[1]);
  if (step == 2) return near;
  return _mm512_mask_blend_ps(step == 3 ? 0xF800 : 0xFF00, near, _mm512_permutex2var_ps(parts[2], places, parts[3]));
}

CKG_AVX512 CKG_INLINE __m512 ckg_load_strided_f32_interleaved_16f(const float *address, int step) {
  return ckg_load_strided_masked_f32_interleaved_16f(address, 0xFFFF, step);
}

CKG_AVX512 CKG_INLINE void ckg_store_strided_masked_f32_interleaved_16f(float *address, __mmask16 live, int step,
                                                                        __m512 value) {
#pragma GCC unroll 4
  for (int part = 0; part < step; part++)
    _mm512_mask_storeu_ps(address + 16 * part, ckg_owned_16f(part, step, live),
                          _mm512_permutexvar_ps(ckg_owners_16f(part, step), value));
}

CKG_AVX512 CKG_INLINE void ckg_store_strided_f32_interleaved_16f(float *address, int step, __m512 value) {
  ckg_store_strided_masked_f32_interleaved_16f(address, 0xFFFF, step, value);
}
