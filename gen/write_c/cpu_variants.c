// Writes the function of each variant.
#include "gen/write_c/cpu_writer.h"

const Cpu PORTABLE_CPU = {.dialect = &PORTABLE_C};

void begin_cpu_kernel(CpuKernel *cpu, CpuOutput *output, const Kernel *kernel) {
  KernelWriter *writer = &cpu->writer;
  *cpu = (CpuKernel){.families = output->families};
  begin_kernel(writer, &output->file, kernel);
  cpu->phase = claim_name(&writer->scope, "phase", false);
  cpu->share = claim_name(&writer->scope, "share", false);
  cpu->shares = claim_name(&writer->scope, "shares", false);
  cpu->plan = claim_global(writer, "plan");
  cpu->body_type = claim_global(writer, "variant");
}

const char *variant_parameters(const CpuKernel *cpu) {
  const KernelWriter *writer = &cpu->writer;
  return format(writer->arena, "%s, uint8_t *%s, int64_t %s, int64_t %s, int64_t %s",
                list(writer, writer->declarations), writer->workspace, cpu->phase, cpu->share, cpu->shares);
}

// Opens or closes the part that needs a family's compiler, as the last target gives way to the next.
void change_family(Lines *lines, const CpuFamily *from, const CpuFamily *to, const char *gap) {
  if (from && from != to) text_print(&lines->text, "%s#endif\n", gap);
  if (to && from != to) text_print(&lines->text, "%s#if %s\n", gap, to->macro);
}

void write_cpu_variant(CpuKernel *cpu, Arena *scratch, const Cpu *target, const int64_t *sizes, const Expr *serves,
                       const Program *program) {
  KernelWriter *writer = &cpu->writer;
  Arena *arena = writer->arena;
  Lines *source = &writer->output->source;
  const Schedule *schedule = program->schedule;
  const CpuVariant variant = {
      target, claim_global(writer, variant_name(writer, target->dialect->machine->name, sizes, schedule->purpose)),
      serves, program->workspace_bytes, schedule->phases.count};
  const Speller speller = {scratch, &writer->output->support, target->dialect, writer->kernel->real, variant.name};
  change_family(source, last_family(cpu->variants), target->family, "\n");
  PUSH(arena, cpu->variants, variant);

  Lines lines = {.text.arena = scratch};
  FOR_EACH (const Function *, part, program->function->parts) write_part(&lines, &speller, part);
  const char *summary = summarise_schedule(scratch, schedule);
  write_line(&lines, "// %s for %s%s%s.%s%s", writer->kernel->name, speller.dialect->machine->title,
             is_true(variant.serves) ? "" : ", if ", is_true(variant.serves) ? "" : expr_text(scratch, variant.serves),
             *summary ? "  " : "", summary);
  write_line(&lines, "%sstatic void %s(%s) {", speller.dialect->attribute, variant.name, variant_parameters(cpu));
  Scope scope = {.arena = scratch};
  Strings names = {0};
  const char *more[] = {writer->workspace, cpu->phase, cpu->share, cpu->shares};
  FOR_EACH (const char *, name, writer->names) PUSH(scratch, names, name);
  for (int at = 0; at < COUNT_OF(more); at++) PUSH(scratch, names, more[at]);
  FOR_EACH (const char *, name, names) map_put_name(scratch, &scope.taken, name, name);
  lines.depth++;
  write_body(&lines, &speller, &scope, program->function, names, NULL);
  text_print(&source->text, "\n%s}\n", lines.text.bytes);
}
