// NEON's support routines. Each paragraph defines one name, and is written out if that is used. A name ends with the
// lanes that it is for: 4f or 2d. lanes.c looks here by name before it falls back to working lane by lane.

#ifdef __clang__
#define CKG_DOTPROD __attribute__((target("dotprod")))
#else
#define CKG_DOTPROD __attribute__((target("+dotprod")))
#endif

#ifdef __clang__
#define CKG_I8MM __attribute__((target("dotprod,i8mm")))
#else
#define CKG_I8MM __attribute__((target("+dotprod+i8mm")))
#endif

// GNU's assembler also wants a later architecture, which in an attribute would clash with some flags of the file's.
#if defined(__clang__) || defined(__ARM_FEATURE_MATMUL_INT8)
#define CKG_ARCHITECTURE ""
#else
#define CKG_ARCHITECTURE ".arch armv8.6-a+sve2+sha3\n\t"
#endif

// Compilers offer these as intrinsics only to a file built for them, or to a function of one fixed architecture.
#define CKG_DOT(instruction, last, sum, a, b) __extension__({ \
  uint32x4_t ckg_sum; \
  __asm__(CKG_ARCHITECTURE instruction " %0.4s, %1.16b, %2." last : "=w"(ckg_sum) : "w"(a), "w"(b), "0"(sum)); \
  ckg_sum; })

#ifdef __clang__
#define CKG_SHUFFLE(Keys, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define CKG_SHUFFLE(Keys, a, b, ...) __builtin_shuffle(a, b, (Keys){__VA_ARGS__})
#endif

CKG_INLINE float ckg_from_half(uint16_t bits) {
  const union { uint16_t bits; __fp16 real; } both = {bits};
  return both.real;
}

CKG_INLINE uint16_t ckg_to_half(float x) {
  const union { __fp16 real; uint16_t bits; } both = {(__fp16)x};
  return both.bits;
}

CKG_INLINE int ckg_mask_bits_4f(uint32x4_t mask) { return (int)vaddvq_u32(mask & (uint32x4_t){1, 2, 4, 8}); }

CKG_INLINE int ckg_mask_bits_2d(uint64x2_t mask) { return (int)vaddvq_u64(mask & (uint64x2_t){1, 2}); }

// a * 2^b, in two steps because 2^b itself may not be a float. Each takes half of b, rounded down or up.
CKG_INLINE float32x4_t ckg_scale_4f(float32x4_t a, float32x4_t b) {
  const uint32x4_t both = (uint32x4_t)vcvtq_n_s32_f32(b, 23) + (254u << 23), first = both >> 1 & 0x7F800000;
  return a * (float32x4_t)first * (float32x4_t)(both - first);
}

CKG_INLINE float64x2_t ckg_scale_2d(float64x2_t a, float64x2_t b) {
  const uint64x2_t both = (uint64x2_t)vcvtq_s64_f64(b) + 2046, first = both >> 1;
  return a * (float64x2_t)(first << 52) * (float64x2_t)((both - first) << 52);
}

// The product is exact in f64, so it is rounded once.
CKG_INLINE float32x4_t ckg_ldexp_4f(float32x4_t a, uint32x4_t b) {
  const int32x4_t clamped = vminq_s32(vmaxq_s32((int32x4_t)b, vdupq_n_s32(-400)), vdupq_n_s32(400));
  const ckg_i64_4f biased = ckg_convert_i32_to_i64_4f((uint32x4_t)clamped + 1023);
  const ckg_f64_4f wide = ckg_convert_f32_to_f64_4f(a);
  return ckg_convert_f64_to_f32_4f(
      (ckg_f64_4f){wide.low * (float64x2_t)(biased.low << 52), wide.high * (float64x2_t)(biased.high << 52)});
}

CKG_INLINE float32x4_t ckg_ldexp_real_4f(float32x4_t a, float32x4_t b) {
  return ckg_ldexp_4f(a, (uint32x4_t)vcvtq_s32_f32(b));
}

// The first `count` lanes, and 0 in the others.
CKG_INLINE float32x4_t ckg_load_first_4f(const float *address, int64_t count) {
  if (count == 4) return vld1q_f32(address);
  const float32x2_t none = vdup_n_f32(0), odd = count & 1 ? vld1_lane_f32(address + (count & 2), none, 0) : none;
  return count & 2 ? vcombine_f32(vld1_f32(address), odd) : vcombine_f32(odd, none);
}

CKG_INLINE float64x2_t ckg_load_first_2d(const double *address, int64_t count) {
  return count == 2 ? vld1q_f64(address) : (float64x2_t){count ? *address : 0, 0};
}

CKG_INLINE void ckg_store_first_4f(float *address, int64_t count, float32x4_t value) {
  if (count == 4) vst1q_f32(address, value);
  else if (count == 1) *address = value[0];
  else if (count) vst1_f32(address, vget_low_f32(value));
  if (count == 3) address[2] = value[2];
}

CKG_INLINE void ckg_store_first_2d(double *address, int64_t count, float64x2_t value) {
  if (count == 2) vst1q_f64(address, value);
  else if (count) *address = value[0];
}

CKG_INLINE uint8x8_t ckg_load_4_bytes(const void *address) {
  return (uint8x8_t)vdup_n_u32((uint32_t)ckg_load_word(address));
}

CKG_INLINE void ckg_store_low_bytes(void *address, uint32x4_t a) {
  const uint32_t word = ((uint32x4_t)vqtbl1q_u8((uint8x16_t)a, (uint8x16_t)vdupq_n_u32(0x0C080400)))[0];
  __builtin_memcpy(address, &word, sizeof word);
}

// Rounds to nearest even. A NaN is made quiet instead, since it could round to infinity.
CKG_INLINE uint16x4_t ckg_to_bf16_4f(float32x4_t a) {
  const uint32x4_t bits = (uint32x4_t)a, rounded = bits + (bits >> 16 & 1) + 0x7FFF;
  return vshrn_n_u32(vbslq_u32(vceqq_f32(a, a), rounded, bits | 0x400000), 16);
}

typedef struct { uint64x2_t low, high; } ckg_i64_4f;

typedef struct { float64x2_t low, high; } ckg_f64_4f;

CKG_INLINE uint64x2_t ckg_low_4f(uint32x4_t a) { return (uint64x2_t)vmovl_s32(vget_low_s32((int32x4_t)a)); }

CKG_INLINE uint64x2_t ckg_high_4f(uint32x4_t a) { return (uint64x2_t)vmovl_high_s32((int32x4_t)a); }

// The low 32 bits of each 64-bit lane.
CKG_INLINE uint32x4_t ckg_join_4f(uint64x2_t low, uint64x2_t high) {
  return vuzp1q_u32((uint32x4_t)low, (uint32x4_t)high);
}

CKG_INLINE ckg_i64_4f ckg_convert_i32_to_i64_4f(uint32x4_t a) { return (ckg_i64_4f){ckg_low_4f(a), ckg_high_4f(a)}; }

CKG_INLINE uint32x4_t ckg_convert_i64_to_i32_4f(ckg_i64_4f a) { return ckg_join_4f(a.low, a.high); }

CKG_INLINE ckg_f64_4f ckg_convert_f32_to_f64_4f(float32x4_t a) {
  return (ckg_f64_4f){vcvt_f64_f32(vget_low_f32(a)), vcvt_high_f64_f32(a)};
}

CKG_INLINE float32x4_t ckg_convert_f64_to_f32_4f(ckg_f64_4f a) {
  return vcvt_high_f32_f64(vcvt_f32_f64(a.low), a.high);
}

CKG_INLINE ckg_i64_4f ckg_convert_f32_to_i64_4f(float32x4_t a) {
  const ckg_f64_4f wide = ckg_convert_f32_to_f64_4f(a);
  return (ckg_i64_4f){(uint64x2_t)vcvtq_s64_f64(wide.low), (uint64x2_t)vcvtq_s64_f64(wide.high)};
}
