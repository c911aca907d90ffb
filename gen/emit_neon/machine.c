// NEON, and its two extensions for dot products of bytes. The costs are those that the large cores of Arm and Apple
// have in common, and never come from the host.
#include "gen/emit_neon/neon.h"

static const char OPENING[] =
    "#if defined(__aarch64__) && defined(__AARCH64EL__) && defined(__ARM_NEON) && \\\n"
    "    (__clang_major__ >= 11 || __GNUC__ >= 10)\n"
    "#define CKG_ARM 1\n"
    "#ifndef __clang__ // GCC would load so far ahead that tiles spill, or so late that no two loads pair\n"
    "#pragma GCC optimize(\"no-schedule-insns\", \"no-schedule-fusion\", \"no-tree-ter\")\n"
    "#endif\n"
    "#include <arm_neon.h>\n"
    "#else\n"
    "#define CKG_ARM 0\n"
    "#endif\n";

static const char SUPPORT[] = {
#include "gen/emit_neon/features.inc.bytes"
    '\n',
#include "gen/emit_neon/support.inc.bytes"
    0};

static const CpuFamily ARM = {"CKG_ARM", OPENING, SUPPORT, "ckg_is_contracted()", NULL};

#define LLVM_WITH(features) .attributes = "\"target-features\"=\"+neon" features "\"", .register_constraint = "w"
#define LOOK_UP [OP_LOOK_UP] = "llvm.aarch64.neon.tbl1.v16i8"
#define DOTS                                                                                                           \
  [OP_DOT_SIGNED] = "llvm.aarch64.neon.sdot.v4i32.v16i8", [OP_DOT_UNSIGNED] = "llvm.aarch64.neon.udot.v4i32.v16i8"

static const LlvmTarget NEON_LLVM = {LLVM_WITH(""), .on_words = {LOOK_UP}};
static const LlvmTarget DOTPROD_LLVM = {LLVM_WITH(",+dotprod"), .on_words = {LOOK_UP, DOTS}};
static const LlvmTarget I8MM_LLVM = {
    LLVM_WITH(",+dotprod,+i8mm"),
    .on_words = {LOOK_UP, DOTS, [OP_MATRIX_SIGNED] = "llvm.aarch64.neon.smmla.v4i32.v16i8"}};

// Its cores notice whole lines that are stored in order, and send those past the caches by themselves.
#define ANY_NEON                                                                                                       \
  USUAL_CPU(/*operations=*/4, /*loads=*/3, /*memory_bytes=*/16),                                                       \
      .register_bytes = 16, .registers = 32, .fuses = true, .has_narrow_registers = true, .has_short_lanes = true,     \
      .has_byte_pairs = true, .needs_like_signs = true, .shifts_bytes = true, .multiplies_by_lane = true,              \
      .orders_zeros = true, .pairs_accesses = true, .access_slots = 0.5, .line_bytes = 64, .sleef_family = "advsimd"

static const Machine NEON = {.name = "neon", .title = "NEON", .llvm = &NEON_LLVM, ANY_NEON};
static const Machine DOTPROD = {
    .name = "dotprod", .title = "NEON with dot products", .has_byte_dots = true, .llvm = &DOTPROD_LLVM, ANY_NEON};
static const Machine I8MM = {.name = "i8mm",
                             .title = "NEON with 8-bit matrices",
                             .has_byte_dots = true,
                             .has_byte_matrices = true,
                             .llvm = &I8MM_LLVM,
                             ANY_NEON};

#define NEON_SPELLING .from_f16 = "ckg_from_half($0)", .to_f16 = "ckg_to_half($0)", .intrinsics = &NEON_INTRINSICS

static const Dialect NEON_DIALECT = {.machine = &NEON, .attribute = "", NEON_SPELLING};
static const Dialect DOTPROD_DIALECT = {.machine = &DOTPROD, .attribute = "CKG_DOTPROD ", NEON_SPELLING};
static const Dialect I8MM_DIALECT = {.machine = &I8MM, .attribute = "CKG_I8MM ", NEON_SPELLING};

static const Cpu I8MM_CPU = {&I8MM_DIALECT, &ARM, "ckg_neon_extensions() >= 2", NULL};
static const Cpu DOTPROD_CPU = {&DOTPROD_DIALECT, &ARM, "ckg_neon_extensions() >= 1", &I8MM_CPU};
const Cpu NEON_CPU = {&NEON_DIALECT, &ARM, "CKG_ARM", &DOTPROD_CPU};
