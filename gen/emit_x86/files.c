// What surrounds the kernels in STEM.h and STEM.c, and each kernel's part of the header.
#include "gen/emit_x86/writer.h"

#include <string.h>

static const char ERROR_CODES[] =
    "#ifndef CK_BAD_SIZE\n"
    "#define CK_BAD_SIZE (-1)   // a size is negative, overflows or takes a read out of range; or no such phase or "
    "share\n"
    "#define CK_BAD_STRIDE (-2) // a stride is negative or overflows\n"
    "#define CK_REQUIRE (-3)    // a `require` of the spec does not hold\n"
    "#define CK_NULL (-4)       // a tensor that is not empty is a null pointer\n"
    "#define CK_NO_MEMORY (-5)  // allocation failed, or the workspace is too small\n"
    "#define CK_OVERLAP (-6)    // an output overlaps itself or another tensor\n"
    "#define CK_DEVICE (-7)     // this processor runs none of the code that was generated\n"
    "#endif\n";

static const char CALL_FORMS[] = "// Each entry returns 0, or a negative CK_ error with nothing written. Tensors are "
                                 "row-major and need no alignment;\n"
                                 "// f16 and bf16 travel as uint16_t.\n"
                                 "//\n"
                                 "// NAME runs on the caller's thread. To use your own threads and memory, get "
                                 "NAME_workspace bytes. Then, for each of\n"
                                 "// the NAME_phases in turn, call NAME_share for every share, in any order or at "
                                 "once. Both forms give the same bits.\n";

// Every fused multiply-add is written out, so that results do not depend on the compiler's flags.
static const char EXACT_ARITHMETIC[] =
    "#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)\n"
    "#error \"This code relies on IEEE arithmetic, and is already tuned: compile it with -fno-fast-math.\"\n"
    "#endif\n"
    "\n"
    "// Each fused multiply-add is written out. The compiler must add no others.\n"
    "#if defined(__GNUC__) && !defined(__clang__)\n"
    "#pragma GCC optimize(\"fp-contract=off\")\n"
    "#else\n"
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

CpuOutput start_cpu_output(Arena *arena, const char *prefix, Strings kernels) {
  static const char x86_support[] = {
#include "gen/emit_x86/support.inc.bytes"
      0};
  CpuOutput output = {
      arena, prefix, {.arena = arena}, start_support(arena), {.text.arena = arena}, {.text.arena = arena}};
  add_support(&output.support, x86_support, SECTION_TARGET);
  FOR_EACH (const char *, kernel, kernels)
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++)
      map_put_name(arena, &output.names.taken, format(arena, "%s%s%s", prefix, kernel, ENTRY_SUFFIXES[entry]), kernel);
  return output;
}

static void describe_parameters(const CpuKernel *writer, Lines *header) {
  static const char *const directions[] = {[CKGEN_IN] = "in   ", [CKGEN_OUT] = "out  ", [CKGEN_INOUT] = "inout"};
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  Strings *partners = NEW_ARRAY(arena, Strings, kernel->parameters.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place) PUSH(arena, partners[pair.output], writer->names.items[pair.input]);
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    const char *shape = join(arena, (Strings){parameter.dimensions, parameter.rank, 0}, ", ");
    write_line(header, "//   %s %s: %s%s%s", directions[parameter.direction], writer->names.items[parameter_at],
               ckgen_dtype(parameter.dtype)->name, parameter.rank ? format(arena, "[%s]", shape) : "",
               parameter.strided ? " strided" : "");
  }
  for (int at = 0; at < kernel->parameters.count; at++)
    if (partners[at].count)
      write_line(header, "// In place: %s may be %s.", writer->names.items[at], join(arena, partners[at], " or "));
}

void write_declarations(const CpuKernel *writer) {
  Lines *header = &writer->output->header;
  text_print(&header->text, "\n// %s\n", writer->kernel->name);
  describe_parameters(writer, header);
  FOR_EACH (CallCheck, check, writer->kernel->checks) write_line(header, "// Refused if %s.", check.message);
  if (writer->kernel->uses_sleef) write_line(header, "// Link with -lsleef. The CPU must have FMA.");
  for (Entry entry = 0; entry < ENTRY_COUNT; entry++) write_line(header, "%s;", entry_prototype(writer, entry));
}

// `text`, with each byte that is neither a letter, a digit nor in `kept` written as `mark` and two hexadecimal digits.
static const char *escape_bytes(Arena *arena, const char *text, const char *kept, const char *mark) {
  Text out = {.arena = arena};
  for (; *text; text++) {
    const bool letter = (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z';
    if (letter || (*text >= '0' && *text <= '9') || strchr(kept, *text))
      text_append(&out, text, 1);
    else
      text_print(&out, "%s%02X", mark, (unsigned char)*text);
  }
  return text_string(&out);
}

static Text start_file(Arena *arena, const char *spec_name) {
  Text out = {.arena = arena};
  text_print(&out, "// Generated by ckgen from %s. Edit the spec, not this file.\n\n",
             escape_bytes(arena, spec_name, " _-+.,()", "%"));
  return out;
}

const char *cpu_header(const CpuOutput *output, const char *spec_name, const char *stem) {
  Arena *arena = output->arena;
  Text out = start_file(arena, spec_name);
  const char *guard = format(arena, "CKGEN_%s%s_H", output->prefix, escape_bytes(arena, stem, "_", "_x"));
  text_print(&out, "%s\n#ifndef %s\n#define %s\n\n#include <stdint.h>\n\n%s\n", CALL_FORMS, guard, guard, ERROR_CODES);
  text_print(&out, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n%s\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
             text_string(&output->header.text));
  return out.bytes;
}

const char *cpu_source(const CpuOutput *output, const char *spec_name) {
  const char *code = text_string(&output->source.text);
  const bool uses_x86 = strstr(code, "\n#if CKG_X86\n");
  Text out = start_file(output->arena, spec_name);
  text_print(&out, "%s\n%s\n#include <math.h>\n#include <stdint.h>\n#include <stdlib.h>\n\n", EXACT_ARITHMETIC,
             QUIET_CONDITIONS);
  text_print(&out, "%s%s%s", uses_x86 ? X86_TEST : "", uses_x86 ? "\n" : "", ERROR_CODES);
  write_support(&out, &output->support, code, SECTION_PORTABLE);
  if (uses_x86) {
    text_add(&out, "\n#if CKG_X86\n");
    write_support(&out, &output->support, code, SECTION_TARGET);
    text_add(&out, "\n#endif\n");
  }
  text_add(&out, code);
  return out.bytes;
}
