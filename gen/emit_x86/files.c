// What surrounds the kernels in STEM.c.
#include "gen/emit_x86/writer.h"

#include <string.h>

const char CPU_INTRODUCTION[] = "// NAME runs on the caller's thread. To use your own threads and memory, get "
                                "NAME_workspace bytes. Then, for each of\n"
                                "// the NAME_phases in turn, call NAME_share for every share, in any order or at once. "
                                "Both forms give the same bits.\n";

// Every fused multiply-add is written out, so that results do not depend on the compiler's flags.
static const char EXACT_ARITHMETIC[] =
    "#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \\\n"
    "    defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)\n"
    "#error \"This code relies on IEEE arithmetic, and is already tuned: compile it with -fno-fast-math.\"\n"
    "#endif\n"
    "_Static_assert(sizeof 1.0 == sizeof(double), \"This code needs its constants whole.\");\n"
    "\n"
    "// Each fused multiply-add is written out. The compiler must add no others, and reorder nothing.\n"
    "#if defined(__GNUC__) && !defined(__clang__)\n"
    "#pragma GCC optimize(\"fp-contract=off\", \"no-unsafe-math-optimizations\")\n"
    "#else\n"
    "#ifdef __clang__\n"
    "#pragma float_control(precise, on)\n"
    "#endif\n"
    "#pragma STDC FP_CONTRACT OFF\n"
    "#endif\n";

static const char QUIET_CONDITIONS[] = "// A spec's own conditions may be always true or always false.\n"
                                       "#ifdef __GNUC__\n"
                                       "#pragma GCC diagnostic ignored \"-Wtautological-compare\"\n"
                                       "#pragma GCC diagnostic ignored \"-Wtype-limits\"\n"
                                       "#endif\n";

static const char X86_TEST[] = "#if defined(__x86_64__) && defined(__GNUC__)\n"
                               "#define CKG_X86 1\n"
                               "#include <cpuid.h>\n"
                               "#include <immintrin.h>\n"
                               "#else\n"
                               "#define CKG_X86 0\n"
                               "#endif\n";

Output start_cpu_output(Arena *arena, const char *prefix, Strings entries, Lines *header) {
  static const char x86_support[] = {
#include "gen/emit_x86/support.inc.bytes"
      0};
  Output output = start_output(arena, prefix, entries, header);
  add_support(&output.support, x86_support, SECTION_TARGET);
  return output;
}

const char *cpu_source(const Output *output, const char *spec_name) {
  const char *code = text_string(&output->source.text);
  const bool uses_x86 = strstr(code, "\n#if CKG_X86\n");
  Text out = start_file(output->arena, spec_name);
  text_print(&out, "%s\n%s\n#include <math.h>\n#include <stdint.h>\n#include <stdlib.h>\n\n", EXACT_ARITHMETIC,
             QUIET_CONDITIONS);
  text_print(&out, "%s%s%s", uses_x86 ? X86_TEST : "", uses_x86 ? "\n" : "", ERROR_CODES);
  write_support(&out, &output->support, code, NULL, SECTION_PORTABLE);
  if (uses_x86) {
    text_add(&out, "\n#if CKG_X86\n");
    write_support(&out, &output->support, code, NULL, SECTION_TARGET);
    text_add(&out, "\n#endif\n");
  }
  text_add(&out, code);
  return out.bytes;
}
