// What LLVM cannot split into AVX2: a function for each llvm.x86.avx512 intrinsic that kernels use, and for SLEEF's.
#include <immintrin.h>
#include <math.h>
#include <stdint.h>

typedef int16_t Shorts __attribute__((vector_size(32)));
typedef int8_t Bytes __attribute__((vector_size(64)));
typedef int16_t Pairs __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));
typedef int64_t Longs __attribute__((vector_size(64)));

// NOLINTBEGIN(bugprone-macro-parentheses, misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define LANES(Result, name, value, ...)                                                                                \
  Result lowered_##name##_512(__VA_ARGS__) {                                                                           \
    Result result;                                                                                                     \
    for (unsigned i = 0; i < sizeof result / sizeof result[0]; i++) result[i] = (value);                               \
    return result;                                                                                                     \
  }
#define MASKED(value) (mask >> i & 1 ? (value) : old[i])

static double round_by(double a, int mode) { return (mode & 3) == _MM_FROUND_TO_NEG_INF ? floor(a) : nearbyint(a); }

// A quiet NaN times a power that is infinite or 0 is that power.
static long double scale(double a, double b) {
  if (isinf(b)) return isnan(a) ? exp2(b) : a * exp2(b);
  return isnan(b) ? b : ldexpl(a, (int)fmax(fmin(floor(b), 5000), -5000));
}

// The table has four bits for each class of value. Kernels ask only for +0, the largest numbers, or the old value.
static float fix_up(float old, float a, uint32_t table) {
  const int class = isnan(a) ? 0 : a == 0 ? 2 : a == 1 ? 3 : isinf(a) ? 4 + (a > 0) : 6 + (a > 0);
  switch (table >> 4 * class & 15) {
  case 0: return old;
  case 8: return 0;
  case 14: return __FLT_MAX__;
  case 15: return -__FLT_MAX__;
  default: __builtin_trap();
  }
}

#define OF_REALS(Real, Keys, Mask, ending, lanes)                                                                      \
  LANES(Real, min_##ending, a[i] < b[i] ? a[i] : b[i], Real a, Real b, int mode)                                       \
  LANES(Real, max_##ending, a[i] > b[i] ? a[i] : b[i], Real a, Real b, int mode)                                       \
  LANES(Real, mask_rndscale_##ending, MASKED(round_by(a[i], how)), Real a, int how, Real old, Mask mask, int mode)     \
  LANES(Real, mask_scalef_##ending, MASKED(scale(a[i], b[i])), Real a, Real b, Real old, Mask mask, int mode)          \
  LANES(Real, vpermi2var_##ending, (keys[i] & lanes ? b : a)[keys[i] & (lanes - 1)], Real a, Keys keys, Real b)
OF_REALS(__m512, Ints, __mmask16, ps, 16)
OF_REALS(__m512d, Longs, __mmask8, pd, 8)

#define OF_INTEGERS(Type, Unsigned, ending, bits)                                                                      \
  LANES(Type, pslli_##ending, n < bits ? (Unsigned)a[i] << n : 0, Type a, unsigned n)                                  \
  LANES(Type, psrli_##ending, n < bits ? (Unsigned)a[i] >> n : 0, Type a, unsigned n)                                  \
  LANES(Type, psrai_##ending, a[i] >> (n < bits ? n : bits - 1), Type a, unsigned n)                                   \
  LANES(Type, psllv_##ending, (Unsigned)n[i] < bits ? (Unsigned)a[i] << n[i] : 0, Type a, Type n)                      \
  LANES(Type, psrlv_##ending, (Unsigned)n[i] < bits ? (Unsigned)a[i] >> n[i] : 0, Type a, Type n)                      \
  LANES(Type, psrav_##ending, a[i] >> ((Unsigned)n[i] < bits ? n[i] : bits - 1), Type a, Type n)                       \
  LANES(Type, vpermi2var_##ending, (keys[i] & 512 / bits ? b : a)[keys[i] & (512 / bits - 1)], Type a, Type keys,      \
        Type b)
OF_INTEGERS(Ints, uint32_t, d, 32)
OF_INTEGERS(Longs, uint64_t, q, 64)

LANES(__m512, permvar_sf, a[keys[i] & 15], __m512 a, Ints keys)
LANES(Ints, permvar_si, a[keys[i] & 15], Ints a, Ints keys)
LANES(__m512d, permvar_df, a[keys[i] & 7], __m512d a, Longs keys)
LANES(Longs, permvar_di, a[keys[i] & 7], Longs a, Longs keys)
LANES(Bytes, pshuf_b, keys[i] < 0 ? 0 : a[(i & 48) + (keys[i] & 15)], Bytes a, Bytes keys)
LANES(Ints, pmaddw_d, (uint32_t)(a[2 * i] * b[2 * i]) + (uint32_t)(a[2 * i + 1] * b[2 * i + 1]), Pairs a, Pairs b)
#define PRODUCT(at) ((uint8_t)((Bytes)a)[at] * ((Bytes)b)[at])
LANES(Pairs, pmaddubs_w, fmax(fmin(PRODUCT(2 * i) + PRODUCT(2 * i + 1), INT16_MAX), INT16_MIN), Bytes a, Bytes b)
LANES(Ints, vpdpbusd, (uint32_t)sum[i] + PRODUCT(4 * i) + PRODUCT(4 * i + 1) + PRODUCT(4 * i + 2) + PRODUCT(4 * i + 3),
      Ints sum, Ints a, Ints b)
LANES(Pairs, pslli_w, n < 16 ? (uint16_t)a[i] << n : 0, Pairs a, unsigned n)
LANES(Pairs, psrli_w, n < 16 ? (uint16_t)a[i] >> n : 0, Pairs a, unsigned n)
LANES(Pairs, psrai_w, a[i] >> (n < 16 ? n : 15), Pairs a, unsigned n)
LANES(__m512, mask_fixupimm_ps, MASKED(fix_up(old[i], a[i], table[i])), __m512 old, __m512 a, Ints table, int reports,
      __mmask16 mask, int mode)
LANES(__m256, mask_cvtpd2ps, MASKED((float)a[i]), __m512d a, __m256 old, __mmask8 mask, int mode)
LANES(Shorts, mask_vcvtps2ph, MASKED(_cvtss_sh(a[i], 0)), __m512 a, int mode, Shorts old, __mmask16 mask)
LANES(Ints, mask_cvttps2dq, MASKED(fabsf(a[i]) < 0x1p31F ? (int32_t)a[i] : INT32_MIN), __m512 a, Ints old,
      __mmask16 mask, int mode)
LANES(Longs, mask_cvttpd2qq, MASKED(fabs(a[i]) < 0x1p63 ? (int64_t)a[i] : INT64_MIN), __m512d a, Longs old,
      __mmask8 mask, int mode)

#define NARROWING_STORE(name, Element, Wide, Mask)                                                                     \
  void lowered_mask_pmov_##name##_mem_512(Element *to, Wide a, Mask mask) {                                            \
    for (unsigned i = 0; i < sizeof a / sizeof a[0]; i++)                                                              \
      if (mask >> i & 1) to[i] = (Element)a[i];                                                                        \
  }
NARROWING_STORE(db, int8_t, Ints, __mmask16)
NARROWING_STORE(dw, int16_t, Ints, __mmask16)
NARROWING_STORE(qd, int32_t, Longs, __mmask8)

// These functions of SLEEF's give the same bits at every width.
#define SLEEF_WIDTH(Real, name, bound, letter, lanes, declared, arguments, ...)                                        \
  __typeof__((Real){0}[0]) Sleef_finz_##name##letter##1_##bound##purecfma declared;                                    \
  Real lowered_Sleef_finz_##name##letter##lanes##_##bound##avx512f(__VA_ARGS__) {                                      \
    for (int i = 0; i < lanes; i++) a[i] = Sleef_finz_##name##letter##1_##bound##purecfma arguments;                   \
    return a;                                                                                                          \
  }
#define SLEEF(name, bound)                                                                                             \
  SLEEF_WIDTH(__m512, name, bound, f, 16, (float), (a[i]), __m512 a)                                                   \
  SLEEF_WIDTH(__m512d, name, bound, d, 8, (double), (a[i]), __m512d a)
#define SLEEF_OF_TWO(name, bound)                                                                                      \
  SLEEF_WIDTH(__m512, name, bound, f, 16, (float, float), (a[i], b[i]), __m512 a, __m512 b)                            \
  SLEEF_WIDTH(__m512d, name, bound, d, 8, (double, double), (a[i], b[i]), __m512d a, __m512d b)
SLEEF(exp, u10)
SLEEF(exp2, u10)
SLEEF(expm1, u10)
SLEEF(log, u10)
SLEEF(log2, u10)
SLEEF(log10, u10)
SLEEF(log1p, u10)
SLEEF(sin, u10)
SLEEF(cos, u10)
SLEEF(tan, u10)
SLEEF(asin, u10)
SLEEF(acos, u10)
SLEEF(atan, u10)
SLEEF(sinh, u10)
SLEEF(cosh, u10)
SLEEF(tanh, u10)
SLEEF(erf, u10)
SLEEF(erfc, u15)
SLEEF(cbrt, u10)
SLEEF_OF_TWO(pow, u10)
SLEEF_OF_TWO(atan2, u10)
SLEEF_OF_TWO(hypot, u05)
// NOLINTEND(bugprone-macro-parentheses, misc-unused-parameters)
