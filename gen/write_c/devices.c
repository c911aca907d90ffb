// Writes the variants of a kernel for a GPU, and the parts of its launcher that are the same for each.
#include "gen/write_c/devices.h"

DeviceOutput start_device_output(const Device *device, Arena *arena, const char *prefix, Strings entries,
                                 Lines *header) {
  DeviceOutput output = {
      device, start_output(arena, prefix, entries, header), start_support(arena), {.arena = arena}, 0};
  add_support(&output.support, device->support, SECTION_PORTABLE);
  add_support(&output.host.support, device->host_support, SECTION_PORTABLE);
  return output;
}

int count_numbers(const Kernel *kernel) {
  int count = kernel->sizes.count + CKGEN_MAX_GIVEN;
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) count += parameter.strided ? parameter.rank - 1 : 0;
  return count;
}

void begin_device_kernel(DeviceKernel *kernel, DeviceOutput *output, const Kernel *source) {
  *kernel = (DeviceKernel){.output = output};
  begin_kernel(&kernel->writer, &output->host, source);
  text_print(&output->code, "\n// ---- %s\n", source->name);
  output->kernel_count++;
}

void write_device_variant(DeviceKernel *kernel, Arena *scratch, const int64_t *sizes, const Expr *serves,
                          const GridProgram *program) {
  KernelWriter *writer = &kernel->writer;
  const Device *device = kernel->output->device;
  const Speller speller = {scratch, &kernel->output->support, device->dialect, writer->kernel->real, NULL};
  const char *stem = variant_name(writer, "device", sizes, program->schedule->purpose),
             *summary = summarise_schedule(scratch, program->schedule);
  DeviceVariant variant = {.serves = serves,
                           .workspace_bytes = program->workspace_bytes,
                           .is_small = program->is_small,
                           .given = program->given};
  Lines lines = {.text.arena = scratch};
  FOR_EACH (Launch, launch, program->launches) {
    const char *name =
        claim_global(writer, program->launches.count > 1 ? format(scratch, "%s_phase%d", stem, launch_at) : stem);
    text_add(&lines.text, "\n");
    if (!launch_at)
      write_line(&lines, "// %s for %s%s%s.%s%s", writer->kernel->name, device->dialect->machine->title,
                 is_true(serves) ? "" : ", if ", is_true(serves) ? "" : expr_text(scratch, serves),
                 *summary ? "  " : "", summary);
    const size_t start = lines.text.length;
    name = device->write_launch(writer, &lines, &speller, name, &launch, program->given.count);
    PUSH(writer->arena, variant.launches,
         (NamedLaunch){name, format(writer->arena, "%s", lines.text.bytes + start), launch.blocks, launch.threads});
  }
  variant.code = format(writer->arena, "%s", text_string(&lines.text));
  text_add(&kernel->output->code, variant.code);
  PUSH(writer->arena, kernel->variants, variant);
}

void write_pointer_checks(KernelWriter *writer, const char *error, Strings arguments, const char *is_empty) {
  Lines *source = &writer->output->source;
  write_line(source, "const int %s = %s(%s);", error, writer->check, list(writer, arguments));
  write_line(source, "if (%s%s) return %s;", error, is_empty ? format(writer->arena, " || (%s)", is_empty) : "", error);
}

int open_variant(KernelWriter *writer, const DeviceVariant *variant) {
  if (!is_true(variant->serves)) {
    const Expr *serves = variant->serves;
    write_line(&writer->output->source, "if (%s) {", spell_sizes(writer, (Exprs){&serves, 1, 0}).items[0]);
    writer->output->source.depth++;
  }
  return writer->scope.claims.count;
}

void close_variant(KernelWriter *writer, const DeviceVariant *variant, int mark) {
  if (is_true(variant->serves))
    release_names(&writer->scope, mark);
  else
    close_function(writer, mark);
}

void write_device_dispatch(DeviceKernel *kernel, const char *linkage, const char *launcher, Strings arguments) {
  KernelWriter *writer = &kernel->writer;
  const char *marked = write_signature(writer, kernel->output->device->suffixes[0], linkage);
  const int mark = open_function(
      writer, format(writer->arena, "%sint %s_dispatch(void *const *arguments, const int64_t *numbers, void *stream)",
                     linkage, marked));
  if (writer->names.count == writer->kernel->parameters.count) write_line(&writer->output->source, "(void)numbers;");
  write_line(&writer->output->source, "return %s(%s, stream);", launcher, list(writer, arguments));
  close_function(writer, mark);
}

// FNV-1a.
uint32_t checksum(const char *text) {
  uint32_t sum = 2166136261U;
  for (; *text; text++) sum = (sum ^ (unsigned char)*text) * 16777619U;
  return sum;
}
