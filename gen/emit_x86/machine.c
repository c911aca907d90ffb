// The x86 targets. Their costs are those of recent cores from both makers, and never come from the host.
#include "gen/emit_x86/x86.h"

static const char OPENING[] = "#if defined(__x86_64__) && defined(__GNUC__)\n"
                              "#define CKG_X86 1\n"
                              "#include <cpuid.h>\n"
                              "#include <immintrin.h>\n"
                              "#else\n"
                              "#define CKG_X86 0\n"
                              "#endif\n";

static const char SUPPORT[] = {
#include "gen/emit_x86/support.inc.bytes"
    0};

const CpuFamily X86_FAMILY = {"CKG_X86", OPENING, SUPPORT, "ckg_is_contracted_x86()", "ckg_cpu_has_fma()"};

#define X86_COSTS                                                                                                      \
  USUAL_CPU, .fuses = true, .has_short_lanes = true, .has_byte_pairs = true, .has_narrow_registers = true,             \
             .line_bytes = 64

// The features are named one by one, and the JIT's code is tuned for one core, so that it does not depend on the
// host's model.
static const Machine AVX2 = {.name = "avx2",
                             .title = "AVX2",
                             .register_bytes = 32,
                             .registers = 16,
                             .shuffles_halves = true,
                             .sleef_family = "avx2",
                             .llvm_attributes = "\"target-features\"=\"+avx2,+fma,+f16c\" \"tune-cpu\"=\"skylake\"",
                             X86_COSTS};

#define AVX512_WITH(features)                                                                                          \
  .register_bytes = 64, .registers = 32, .cheap_masks = true, .interleaves = true, .scales = true,                     \
  .sleef_family = "avx512f",                                                                                           \
  .llvm_attributes =                                                                                                   \
      "\"target-features\"=\"+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl" features "\" "                   \
      "\"tune-cpu\"=\"icelake-server\" \"min-legal-vector-width\"=\"512\" \"prefer-vector-width\"=\"512\"",            \
  X86_COSTS

static const Machine AVX512 = {.name = "avx512", .title = "AVX-512", AVX512_WITH("")};
static const Machine VNNI = {
    .name = "vnni", .title = "AVX-512 with VNNI", .has_byte_dots = true, AVX512_WITH(",+avx512vnni")};

#define X86_SPELLING                                                                                                   \
  .from_f16 = "_cvtsh_ss($0)", .to_f16 = "ckg_to_f16c($0)", .lane_type = x86_lane_type,                                \
  .lane_suffix = x86_lane_suffix, .spell_lanes = x86_spell_lanes

static const Dialect AVX2_DIALECT = {.machine = &AVX2, .attribute = "CKG_AVX2 ", X86_SPELLING};
static const Dialect AVX512_DIALECT = {.machine = &AVX512, .attribute = "CKG_AVX512 ", X86_SPELLING};
static const Dialect VNNI_DIALECT = {.machine = &VNNI, .attribute = "CKG_VNNI ", X86_SPELLING};

static const Cpu VNNI_CPU = {&VNNI_DIALECT, &X86_FAMILY, "ckg_cpu_has_vnni()", NULL};
const Cpu AVX2_CPU = {&AVX2_DIALECT, &X86_FAMILY, "ckg_cpu_level() >= 2", NULL};
const Cpu AVX512_CPU = {&AVX512_DIALECT, &X86_FAMILY, "ckg_cpu_level() >= 3", &VNNI_CPU};
