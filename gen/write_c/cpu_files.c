// What surrounds the kernels in STEM.c.
#include "gen/write_c/cpu_writer.h"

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
    "#if defined(__x86_64__) && (__FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ < 0)\n"
    "#error \"This code must round each operation: compile it with -mfpmath=sse.\"\n"
    "#endif\n"
    "_Static_assert(sizeof 1.0 == sizeof(double), \"This code needs its constants whole.\");\n"
    "\n"
    "// Each fused multiply-add is written out. The compiler must add no others, and reorder nothing.\n"
    "#if defined(__GNUC__) && !defined(__clang__)\n"
    "#pragma GCC optimize(\"fp-contract=off\", \"no-unsafe-math-optimizations\")\n"
    "#else\n"
    "#ifdef __clang__\n"
    "#pragma clang diagnostic ignored \"-Wignored-pragmas\" // older versions lack the next for Arm\n"
    "#pragma float_control(precise, on)\n"
    "#endif\n"
    "#pragma STDC FP_CONTRACT OFF\n"
    "#endif\n";

static const char QUIET_WARNINGS[] =
    "// A spec's own conditions may be always true or always false, and a lane that\n"
    "// its mask leaves out may lie beyond a table.\n"
    "#ifdef __GNUC__\n"
    "#pragma GCC diagnostic ignored \"-Warray-bounds\"\n"
    "#pragma GCC diagnostic ignored \"-Wtautological-compare\"\n"
    "#pragma GCC diagnostic ignored \"-Wtype-limits\"\n"
    "#ifndef __clang__ // GCC cannot see that no block of a sum is empty, or that a tail is\n"
    "#pragma GCC diagnostic ignored \"-Waggressive-loop-optimizations\"\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "#endif\n"
    "#endif\n";

CpuOutput start_cpu_output(CpuFamilies families, Arena *arena, const char *prefix, Strings entries, Lines *header) {
  static const char shared[] = {
#include "gen/write_c/lanes.inc.bytes"
      0};
  CpuOutput output = {start_output(arena, prefix, entries, header), families};
  add_support(&output.file.support, shared, SECTION_TARGET);
  FOR_EACH (const CpuFamily *, family, families) add_support(&output.file.support, family->support, SECTION_TARGET);
  return output;
}

// The parts of the code that only this family compiles. No conditional is nested in one.
static const char *code_of_family(Arena *arena, const char *code, const CpuFamily *family) {
  const char *guard = format(arena, "\n#if %s\n", family->macro);
  Text own = {.arena = arena};
  for (const char *start; (start = strstr(code, guard));) {
    code = strstr(start, "\n#endif\n");
    text_append(&own, start, (size_t)(code - start));
  }
  return text_string(&own);
}

const char *cpu_source(const CpuOutput *output, const char *spec_name) {
  const Output *file = &output->file;
  const char *code = text_string(&file->source.text);
  Text out = start_file(file->arena, spec_name), targets = {.arena = file->arena};
  text_print(&out, "%s\n%s\n#include <math.h>\n#include <stdint.h>\n#include <stdlib.h>\n\n", EXACT_ARITHMETIC,
             QUIET_WARNINGS);
  FOR_EACH (const CpuFamily *, family, output->families) {
    const char *own = code_of_family(file->arena, code, family);
    if (!*own) continue;
    text_print(&out, "%s\n", family->opening);
    text_print(&targets, "\n#if %s\n", family->macro);
    write_support(&targets, &file->support, own, NULL, SECTION_TARGET);
    text_add(&targets, "\n#endif\n");
  }
  text_add(&out, ERROR_CODES);
  write_support(&out, &file->support, code, NULL, SECTION_PORTABLE);
  text_add(&out, text_string(&targets));
  text_add(&out, code);
  return out.bytes;
}
