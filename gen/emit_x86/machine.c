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

static const CpuFamily X86 = {"CKG_X86", OPENING, SUPPORT, "ckg_is_contracted_x86()", "ckg_cpu_has_fma()"};

#define X86_LLVM .register_constraint = "v", .fence = "llvm.x86.sse.sfence"

// The features are named one by one, and the JIT's code is tuned for one core, so that it does not depend on the
// host's model.
static const LlvmTarget AVX2_LLVM = {.attributes = "\"target-features\"=\"+avx2,+fma,+f16c\" \"tune-cpu\"=\"skylake\"",
                                     .permute_reals = "llvm.x86.avx2.permps",
                                     .permute_integers = "llvm.x86.avx2.permd",
                                     .on_words = {[OP_PAIR_BYTES] = "llvm.x86.avx2.pmadd.ub.sw",
                                                  [OP_DOT_SHORTS] = "llvm.x86.avx2.pmadd.wd",
                                                  [OP_LOOK_UP] = "llvm.x86.avx2.pshuf.b"},
                                     X86_LLVM};

#define AVX512_LLVM_WITH(features)                                                                                     \
  .attributes = "\"target-features\"=\"+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl" features "\" "         \
                "\"tune-cpu\"=\"icelake-server\" \"min-legal-vector-width\"=\"512\" \"prefer-vector-width\"=\"512\"",  \
  .scale_f32 = "llvm.x86.avx512.mask.scalef.ps.512", .scale_f64 = "llvm.x86.avx512.mask.scalef.pd.512",                \
  .permute_reals = "llvm.x86.avx512.permvar.sf.512", .permute_integers = "llvm.x86.avx512.permvar.si.512",             \
  .on_words = {[OP_DOT_BYTES] = "llvm.x86.avx512.vpdpbusd.512",                                                        \
               [OP_PAIR_BYTES] = "llvm.x86.avx512.pmaddubs.w.512",                                                     \
               [OP_DOT_SHORTS] = "llvm.x86.avx512.pmaddw.d.512",                                                       \
               [OP_LOOK_UP] = "llvm.x86.avx512.pshuf.b.512"},                                                          \
  X86_LLVM

static const LlvmTarget AVX512_LLVM = {AVX512_LLVM_WITH("")}, VNNI_LLVM = {AVX512_LLVM_WITH(",+avx512vnni")};

#define ANY_X86                                                                                                        \
  USUAL_CPU(/*operations=*/2, /*loads=*/2, /*memory_bytes=*/8),                                                        \
      .fuses = true, .masks_accesses = true, .has_short_lanes = true, .has_byte_pairs = true,                          \
      .has_narrow_registers = true, .line_bytes = 64, .streams = true

static const Machine AVX2 = {.name = "avx2",
                             .title = "AVX2",
                             .register_bytes = 32,
                             .registers = 16,
                             .shuffles_halves = true,
                             .sleef_family = "avx2",
                             .llvm = &AVX2_LLVM,
                             ANY_X86};

#define ANY_AVX512                                                                                                     \
  .register_bytes = 64, .registers = 32, .cheap_masks = true, .interleaves = true, .scales = true,                     \
  .sleef_family = "avx512f", ANY_X86

static const Machine AVX512 = {.name = "avx512", .title = "AVX-512", .llvm = &AVX512_LLVM, ANY_AVX512};
static const Machine VNNI = {
    .name = "vnni", .title = "AVX-512 with VNNI", .has_byte_dots = true, .llvm = &VNNI_LLVM, ANY_AVX512};

#define X86_SPELLING(tables) .from_f16 = "_cvtsh_ss($0)", .to_f16 = "ckg_to_f16c($0)", .intrinsics = &(tables)

static const Dialect AVX2_DIALECT = {.machine = &AVX2, .attribute = "CKG_AVX2 ", X86_SPELLING(AVX2_INTRINSICS)};
static const Dialect AVX512_DIALECT = {.machine = &AVX512, .attribute = "CKG_AVX512 ", X86_SPELLING(AVX512_INTRINSICS)};
static const Dialect VNNI_DIALECT = {.machine = &VNNI, .attribute = "CKG_VNNI ", X86_SPELLING(AVX512_INTRINSICS)};

static const Cpu VNNI_CPU = {&VNNI_DIALECT, &X86, "ckg_cpu_has_vnni()", NULL};
const Cpu AVX2_CPU = {&AVX2_DIALECT, &X86, "ckg_cpu_level() >= 2", NULL};
const Cpu AVX512_CPU = {&AVX512_DIALECT, &X86, "ckg_cpu_level() >= 3", &VNNI_CPU};
