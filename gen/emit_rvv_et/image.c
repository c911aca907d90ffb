// Puts the device's file together: its opening, the mnemonics that it uses, and the entry point that picks a launch.
#include "gen/emit_rvv_et/et.h"

#include <string.h>

enum { LONGEST_MACRO = 100 };

static const char OPENING[] =
    "// It builds with stock GCC for rv64imf, and needs no library. Whatever the flags, it is optimised, and refuses "
    "to\n"
    "// outgrow a hart's stack.\n"
    "#pragma GCC optimize(\"O2\", \"no-strict-aliasing\", \"no-tree-loop-distribute-patterns\")\n"
    "#pragma GCC diagnostic error \"-Wstack-usage=3968\"\n"
    "#pragma GCC diagnostic ignored \"-Warray-bounds\"\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "\n"
    "#include <stdint.h>\n";

static const char START[] =
    "\n// GNU ld may address a table from gp, and then move it out of reach.\n"
    "__asm__(\".option norelax\");\n"
    "\n// As ggml's, which takes its place if it is linked in.\n"
    "__asm__(\".pushsection .text; .weak _start; _start: .option push; .option norelax; la gp, __global_pointer$\\n\"\n"
    "        \".option pop; call entry_point; mv a1, a0; li a0, 8; li a2, 0; ecall; .popsection\");\n"
    "\n// GCC may call this to clear an array, even with no library.\n"
    "__attribute__((weak, used)) void *memset(void *to, int byte, unsigned long count) {\n"
    "  while (count) ((volatile char *)to)[--count] = (char)byte;\n"
    "  return to;\n"
    "}\n";

static const char SYMBOLS[] =
    "\n// The vendor's mnemonics. Where it writes a base register in brackets with no number before it, these have a "
    "comma.\n"
    "// Each function starts with this and names the registers, as -flto may compile it apart from the rest.\n"
    "#define CKG_PROLOGUE __asm__(\".ifndef .L_rne\\n\" \\\n"
    "  \".set .L_rne, 0; .set .L_rtz, 1; .set .L_rdn, 2; .set .L_dyn, 7; .set .L_x0, 0; .set .L_m0, 0; .set .L_m1, "
    "1\\n\" \\\n"
    "  \".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\\n\" \\\n"
    "  \".set .L_f\\\\n, \\\\n; .endr\\n\"";

static const char MNEMONICS[] = {
#include "gen/emit_rvv_et/mnemonics.inc.bytes"
    0};

static const char *entry_point(Arena *arena, const char *code) {
  static const char mark[] = "\nCKG_LAUNCH";
  Lines lines = {.text.arena = arena, .depth = 1};
  text_add(
      &lines.text,
      "\n// The environment's second word is the mask of shires. Only assembly calls this, which -flto cannot see.\n"
      "__attribute__((used)) int entry_point(const int64_t *block, const uint64_t *environment) {\n"
      "  const uint64_t shires = (uint32_t)environment[1];\n"
      "  const int64_t share = ckg_place_of_hart(shires), shares = ckg_min(64 * ckg_count_ones(shires), block[1]);\n"
      "  if (share >= shares) return 0;\n"
      "  switch (block[0]) {\n");
  while ((code = strstr(code, mark))) {
    code += strlen(mark);
    code += strspn(code, " \n");
    const int length = (int)strcspn(code, "(");
    write_line(&lines, "case 0x%.8s: %.*s(block, share, shares); return 0;", code + length - 8, length, code);
  }
  text_add(&lines.text, "  default: return -1;\n  }\n}\n");
  return lines.text.bytes;
}

static void write_mnemonics(Text *out, const char *code) {
  text_add(out, SYMBOLS);
  for (const char *line = MNEMONICS; *line; line = strchr(line, '\n') + 1) {
    const char *name = line + strlen(".macro ");
    if (!strstr(code, copy_bytes(out->arena, name, strcspn(name, " ")))) continue;
    text_add(out, " \\\n  \"");
    for (const char *at = line; *at != '\n'; at++)
      text_print(out, "%s%c",
                 *at == '\\'                                                        ? "\\"
                 : starts_with(at, ".4byte") && strcspn(line, "\n") > LONGEST_MACRO ? "\" \\\n    \""
                                                                                    : "",
                 *at);
    text_add(out, "\\n\"");
  }
  text_add(out, " \\\n  \".endif\")");
  for (int at = 0; at < 32; at++)
    text_print(out, "%s\"f\"(ckg_f%d)%s", at % 4 ? ", " : "; \\\n  __asm__ volatile(\"\" : : ", at,
               at % 4 == 3 ? ")" : "");
  text_add(out, "\n");
}

// GCC warns of each such register that calls do not keep, except in what it takes for a system's header.
static void reserve_registers(Text *out) {
  text_add(out, "\n// The lanes of every register are this file's own.\n# 1 \"registers\" 1 3\n");
  for (int at = 0; at < 32; at++)
    text_print(out, "register float ckg_f%d __asm__(\"f%d\");%c", at, at, at % 2 ? '\n' : ' ');
  int line = 2;
  for (const char *at = out->bytes; *at; at++) line += *at == '\n';
  text_print(out, "# %d \"\" 2\n", line);
}

void add_et_source(Text *out, const DeviceOutput *output, const char *code) {
  Text rest = {.arena = out->arena};
  code = format(out->arena, "%s%s", code, entry_point(out->arena, code));
  write_support(&rest, &output->support, code, NULL, SECTION_PORTABLE);
  text_add(&rest, code);
  text_add(out, OPENING);
  reserve_registers(out);
  text_add(out, START);
  write_mnemonics(out, rest.bytes);
  text_add(out, rest.bytes);
}
