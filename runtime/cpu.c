// Says which targets this CPU runs. Generated code makes the same test, but only after it has been compiled.
#include "runtime/runtime.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>

// __builtin_cpu_supports also tests that the system saves the registers, but Clang 14 does not know "f16c".
static bool has_avx2(void) {
  unsigned a, b, c, d;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __get_cpuid(1, &a, &b, &c, &d) &&
         (c & bit_F16C);
}

bool cpu_has_fma(void) { return __builtin_cpu_supports("fma"); }

static bool has_avx512(void) {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_vnni(void) { return __builtin_cpu_supports("avx512vnni"); }
#else
static bool has_vnni(void) { return false; }
bool cpu_has_fma(void) { return true; }
static bool has_avx2(void) { return false; }
static bool has_avx512(void) { return false; }
#endif

#if defined(__aarch64__) && defined(__AARCH64EL__)
#include "gen/emit_neon/features.inc"

static const bool HAS_NEON = true;
#else
static const bool HAS_NEON = false;
static int ckg_neon_extensions(void) { return 0; }
#endif

bool ckrt_cpu_runs(CkgenTarget target) {
  switch (target) {
  case CKGEN_TARGET_C: return true;
  case CKGEN_TARGET_AVX2: return has_avx2();
  case CKGEN_TARGET_AVX512: return has_avx512();
  case CKGEN_TARGET_NEON: return HAS_NEON;
  default: return false;
  }
}

int count_cpu_extensions(CkgenTarget target) {
  return target == CKGEN_TARGET_NEON ? ckg_neon_extensions() : target == CKGEN_TARGET_AVX512 && has_vnni();
}

CkgenTarget ckrt_best_target(void) {
  if (HAS_NEON) return CKGEN_TARGET_NEON;
  return has_avx512() ? CKGEN_TARGET_AVX512 : has_avx2() ? CKGEN_TARGET_AVX2 : CKGEN_TARGET_C;
}
