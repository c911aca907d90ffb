// Writes the plan, which checks the sizes of a call and chooses its variant.
#include "gen/write_c/cpu_writer.h"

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
  Lines *source = &writer->output->source;
  const CpuFamily *open = NULL;
  for (int at = 0; at < cpu->variants.count;) {
    const Cpu *target = cpu->variants.items[at].target;
    const int mark = writer->scope.claims.count;
    change_family(source, open, target->family, "");
    if (!open || open != target->family)
      write_line(source, "if (%s) return (ckg_plan){.phases = CK_BAD_FLAGS};",
                 target->family ? target->family->is_contracted : "ckg_is_contracted()");
    open = target->family;
    FOR_EACH (const CpuFamily *, family, cpu->families)
      if (!open && writer->kernel->uses_sleef && family->has_fma)
        text_print(&source->text,
                   "#if %s\n  if (!%s) return (ckg_plan){.phases = CK_DEVICE}; // SLEEF needs it\n#endif\n",
                   family->macro, family->has_fma);
    if (open) write_line(source, "if (%s) {", target->runs);
    source->depth += open != NULL;
    for (; at < cpu->variants.count && cpu->variants.items[at].target == target; at++)
      write_choice(cpu, cpu->variants.items[at]);
    source->depth -= open != NULL;
    if (open) write_line(source, "}");
    release_names(&writer->scope, mark);
  }
  change_family(source, open, NULL, "");
  if (open) write_line(source, "return (ckg_plan){.phases = CK_DEVICE};");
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
