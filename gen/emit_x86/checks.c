// Writes the plan, which checks the sizes of a call and chooses its variant.
#include "gen/emit_x86/writer.h"

Strings plan_arguments(const CpuKernel *cpu, const char *shares) {
  const Strings sizes = sizes_in(&cpu->writer, cpu->writer.names);
  Strings arguments = {0};
  FOR_EACH (const char *, size, sizes) PUSH(cpu->writer.arena, arguments, size);
  PUSH(cpu->writer.arena, arguments, shares);
  return arguments;
}

static void write_choice(CpuKernel *cpu, CpuVariant variant) {
  KernelWriter *writer = &cpu->writer;
  const Expr *values[] = {variant.serves, variant.workspace_bytes};
  const Strings texts = spell_counts(writer, plan_arguments(cpu, cpu->shares), (Exprs){values, COUNT_OF(values), 0});
  write_line(&writer->output->source, "%sreturn (ckg_plan){%d, (void (*)(void))%s, %s};",
             is_true(variant.serves) ? "" : format(writer->arena, "if (%s) ", texts.items[0]), variant.phases,
             variant.name, texts.items[1]);
}

// The last variant of each target serves every call.
static void write_dispatch(CpuKernel *cpu) {
  KernelWriter *writer = &cpu->writer;
  static const int levels[] = {[CKGEN_TARGET_AVX2] = 2, [CKGEN_TARGET_AVX512] = 3};
  Lines *source = &writer->output->source;
  CkgenTarget open = CKGEN_TARGET_C;
  for (int at = 0; at < cpu->variants.count;) {
    const CkgenTarget target = cpu->variants.items[at].target;
    const int mark = writer->scope.claims.count;
    change_target(source, open, target, "");
    if (open == CKGEN_TARGET_C || target == CKGEN_TARGET_C)
      write_line(source, "if (ckg_is_contracted%s()) return (ckg_plan){.phases = CK_BAD_FLAGS};",
                 target == CKGEN_TARGET_C ? "" : "_x86");
    open = target;
    if (target == CKGEN_TARGET_C && writer->kernel->uses_sleef)
      text_add(
          &source->text,
          "#if CKG_X86\n  if (!ckg_cpu_has_fma()) return (ckg_plan){.phases = CK_DEVICE}; // SLEEF needs it\n#endif\n");
    if (target != CKGEN_TARGET_C) write_line(source, "if (ckg_cpu_level() >= %d) {", levels[target]);
    source->depth += target != CKGEN_TARGET_C;
    for (; at < cpu->variants.count && cpu->variants.items[at].target == target; at++)
      write_choice(cpu, cpu->variants.items[at]);
    source->depth -= target != CKGEN_TARGET_C;
    if (target != CKGEN_TARGET_C) write_line(source, "}");
    release_names(&writer->scope, mark);
  }
  change_target(source, open, CKGEN_TARGET_C, "");
  if (open != CKGEN_TARGET_C) write_line(source, "return (ckg_plan){.phases = CK_DEVICE};");
}

void write_plan(CpuKernel *cpu) {
  KernelWriter *writer = &cpu->writer;
  const char *sizes = list(writer, sizes_in(writer, writer->declarations));
  const int mark = open_function(writer, format(writer->arena, "CKG_INLINE ckg_plan %s(%s%sint64_t %s)", cpu->plan,
                                                sizes, *sizes ? ", " : "", cpu->shares));
  write_line(&writer->output->source, "if (%s < 1) return (ckg_plan){.phases = CK_BAD_SIZE};", cpu->shares);
  const char *is_empty = write_size_checks(writer, "(ckg_plan){.phases = ", "}");
  if (is_empty) write_line(&writer->output->source, "if (%s) return (ckg_plan){.phases = 1};", is_empty);
  write_dispatch(cpu);
  close_function(writer, mark);
}
