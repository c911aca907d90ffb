// Writes a kernel's entries, which vet a call and run its variant.
#include "gen/write_c/cpu_writer.h"

const char *const ENTRY_SUFFIXES[ENTRY_COUNT] = {"", "_workspace", "_phases", "_share"};

static const char *entry_prototype(const CpuKernel *cpu, Entry entry) {
  const KernelWriter *writer = &cpu->writer;
  Arena *arena = writer->arena;
  const char *name = format(arena, "%s%s%s", writer->output->prefix, writer->kernel->name, ENTRY_SUFFIXES[entry]);
  const char *all = list(writer, writer->declarations), *sizes = list(writer, sizes_in(writer, writer->declarations));
  switch (entry) {
  case ENTRY_PLAIN: return format(arena, "int %s(%s)", name, all);
  case ENTRY_WORKSPACE: return format(arena, "int64_t %s(%s%sint %s)", name, sizes, *sizes ? ", " : "", cpu->shares);
  case ENTRY_PHASES: return format(arena, "int %s(%s)", name, *sizes ? sizes : "void");
  default:
    return format(arena, "int %s(%s, void *%s, int64_t %s, int %s, int %s, int %s)", name, all, writer->workspace,
                  writer->bytes, cpu->phase, cpu->share, cpu->shares);
  }
}

typedef struct {
  const char *arguments; // the kernel's
  const char *plan, *error, *needed;
} EntryNames;

static const char *plan_for(const CpuKernel *cpu, const char *shares) {
  return format(cpu->writer.arena, "%s(%s)", cpu->plan, list(&cpu->writer, plan_arguments(cpu, shares)));
}

static void write_plain_entry(CpuKernel *cpu, EntryNames names) {
  KernelWriter *writer = &cpu->writer;
  Lines *source = &writer->output->source;
  bool allocates = false;
  FOR_EACH (CpuVariant, variant, cpu->variants) allocates |= !is_integer_constant(variant.workspace_bytes, 0);
  const int mark = open_function(writer, entry_prototype(cpu, ENTRY_PLAIN));
  write_line(source, "const ckg_plan %s = %s;", names.plan, plan_for(cpu, "1"));
  write_line(source, "const int %s = %s.phases < 0 ? %s.phases : %s(%s, NULL, 0);", names.error, names.plan, names.plan,
             writer->check, names.arguments);
  write_line(source, "if (%s || !%s.run) return %s;", names.error, names.plan, names.error);
  if (allocates) {
    write_line(source, "const int64_t %s = ckg_workspace_bytes(%s);", names.needed, names.plan);
    write_line(source, "if (%s < 0) return (int)%s;", names.needed, names.needed);
    write_line(source, "void *const %s = ckg_allocate(%s);", writer->workspace, names.needed);
    write_line(source, "if (%s && !%s) return CK_NO_MEMORY;", names.needed, writer->workspace);
  }
  write_line(source, "for (int %s = 0; %s < %s.phases; %s++)", cpu->phase, cpu->phase, names.plan, cpu->phase);
  write_line(source, "  ((%s *)%s.run)(%s, %s, %s, 0, 1);", cpu->body_type, names.plan, names.arguments,
             allocates ? format(writer->arena, "ckg_align(%s)", writer->workspace) : "NULL", cpu->phase);
  if (allocates) write_line(source, "free(%s);", writer->workspace);
  write_line(source, "return 0;");
  close_function(writer, mark);
}

static void write_share_entries(CpuKernel *cpu, EntryNames names) {
  KernelWriter *writer = &cpu->writer;
  Lines *source = &writer->output->source;
  int mark = open_function(writer, entry_prototype(cpu, ENTRY_WORKSPACE));
  write_line(source, "return ckg_workspace_bytes(%s);", plan_for(cpu, cpu->shares));
  close_function(writer, mark);

  mark = open_function(writer, entry_prototype(cpu, ENTRY_PHASES));
  write_line(source, "return %s.phases;", plan_for(cpu, "1"));
  close_function(writer, mark);

  mark = open_function(writer, entry_prototype(cpu, ENTRY_SHARE));
  write_line(source, "const ckg_plan %s = %s;", names.plan, plan_for(cpu, cpu->shares));
  write_line(source, "const int64_t %s = ckg_check_share(%s, %s, %s, %s, %s);", names.needed, names.plan, writer->bytes,
             cpu->phase, cpu->share, cpu->shares);
  write_line(source, "const int %s = %s < 0 ? (int)%s : %s(%s, %s, %s);", names.error, names.needed, names.needed,
             writer->check, names.arguments, writer->workspace, names.needed);
  write_line(source, "if (%s || !%s.run) return %s;", names.error, names.plan, names.error);
  write_line(source, "((%s *)%s.run)(%s, ckg_align(%s), %s, %s, %s);", cpu->body_type, names.plan, names.arguments,
             writer->workspace, cpu->phase, cpu->share, cpu->shares);
  write_line(source, "return 0;");
  close_function(writer, mark);
}

static void write_runtime_entries(CpuKernel *cpu) {
  KernelWriter *writer = &cpu->writer;
  Arena *arena = writer->arena;
  Lines *source = &writer->output->source;
  const char *name = format(arena, "%s%s", writer->output->prefix, writer->kernel->name);
  const Strings all = dispatched_arguments(writer);
  const char *sizes = list(writer, sizes_in(writer, all)), *marked = write_signature(writer, "", "");
  const int mark =
      open_function(writer, format(arena,
                                   "int64_t %s_dispatch(void *const *arguments, const int64_t *numbers, void "
                                   "*workspace, int64_t bytes, int phase, int share, int shares)",
                                   marked));
  if (all.count == writer->kernel->parameters.count) write_line(source, "(void)numbers;");
  write_line(source, "if (phase == %d) return %s_workspace(%s%sshares);", CKGEN_ASK_WORKSPACE, name, sizes,
             *sizes ? ", " : "");
  write_line(source, "if (phase == %d) return %s_phases(%s);", CKGEN_ASK_PHASES, name, sizes);
  write_line(source, "return %s_share(%s, workspace, bytes, phase, share, shares);", name, list(writer, all));
  close_function(writer, mark);
}

void end_cpu_kernel(CpuKernel *cpu) {
  KernelWriter *writer = &cpu->writer;
  Lines *source = &writer->output->source;
  change_family(source, last_family(cpu->variants), NULL, "\n");
  text_add(&source->text, "\n");
  write_line(source, "typedef void %s(%s);", cpu->body_type, variant_parameters(cpu));
  write_plan(cpu);
  write_check(writer, true);
  EntryNames names = {.arguments = list(writer, writer->names)};
  names.plan = claim_name(&writer->scope, "plan", false);
  names.error = claim_name(&writer->scope, "error", false);
  names.needed = claim_name(&writer->scope, "needed", false);
  write_plain_entry(cpu, names);
  write_share_entries(cpu, names);
  write_runtime_entries(cpu);
  if (writer->kernel->uses_sleef) write_line(writer->output->header, "// Link with -lsleef. The CPU must have FMA.");
  for (Entry entry = 0; entry < ENTRY_COUNT; entry++)
    write_line(writer->output->header, "%s;", entry_prototype(cpu, entry));
  write_packers(writer);
}
