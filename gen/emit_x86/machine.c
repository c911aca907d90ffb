// The x86 targets. Their costs are those of recent cores from both makers, and never come from the host.
#include "gen/emit_x86/lanes.h"
#include "gen/emit_x86/x86.h"

#define X86_COSTS                                                                                                      \
  .fuses = true, .stack_bytes = 32 << 10, .issue_width = 2, .load_width = 2, .latency = 4, .library_call = 20,         \
  .cache_bytes = 48, .line_bytes = 64

#define X86_SPELLING                                                                                                   \
  .from_f16 = "_cvtsh_ss($0)", .to_f16 = "ckg_to_f16c($0)", .lane_type = x86_lane_type,                                \
  .lane_suffix = x86_lane_suffix, .spell_lanes = x86_spell_lanes

const Dialect *cpu_dialect(CkgenTarget target) {
  static const Machine avx2 = {.name = "avx2", .title = "AVX2", .register_bytes = 32, .registers = 16, X86_COSTS};
  static const Machine avx512 = {.name = "avx512",
                                 .title = "AVX-512",
                                 .register_bytes = 64,
                                 .registers = 32,
                                 .cheap_masks = true,
                                 .interleaves = true,
                                 X86_COSTS};
  static const Dialect dialects[] = {
      [CKGEN_TARGET_AVX2] = {.machine = &avx2, .attribute = "CKG_AVX2 ", X86_SPELLING},
      [CKGEN_TARGET_AVX512] = {.machine = &avx512, .attribute = "CKG_AVX512 ", X86_SPELLING},
  };
  return target == CKGEN_TARGET_C ? &PORTABLE_C : &dialects[target];
}
