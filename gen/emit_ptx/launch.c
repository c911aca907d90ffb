// Writes a kernel's launcher, which vets a call and queues its variant's launches, and what surrounds all the code.
#include "gen/emit_ptx/ptx.h"

static const char WITHOUT_HEADERS[] = "#ifdef __CUDACC_RTC__ // NVRTC has no headers\n"
                                      "typedef signed char int8_t;\n"
                                      "typedef unsigned char uint8_t;\n"
                                      "typedef short int16_t;\n"
                                      "typedef unsigned short uint16_t;\n"
                                      "typedef int int32_t;\n"
                                      "typedef unsigned uint32_t;\n"
                                      "typedef long long int64_t;\n"
                                      "typedef unsigned long long uint64_t, uintptr_t;\n"
                                      "#define INT32_MIN (-2147483647 - 1)\n"
                                      "#define INT64_MAX 9223372036854775807LL\n"
                                      "#define INT64_MIN (-INT64_MAX - 1)\n"
                                      "#define INFINITY __int_as_float(0x7F800000)\n"
                                      "#define HUGE_VAL ((double)INFINITY)\n"
                                      "#else\n"
                                      "#include <cuda_runtime.h>\n"
                                      "#include <math.h>\n"
                                      "#include <stdint.h>\n"
                                      "#endif\n"
                                      "\n"
                                      "// A spec's own conditions may be always true or always false.\n"
                                      "#pragma nv_diag_suppress 177, 186, 550\n";

static const char *find_obstacle(const Kernel *kernel) {
  enum { MOST_PARAMETER_BYTES = 4096 }; // before CUDA 12.1
  if (kernel->names_sleef) return "it calls SLEEF's functions";
  return kernel->parameters.count + count_numbers(kernel) + 1 > MOST_PARAMETER_BYTES / 8
             ? "its parameters, sizes and strides are too many"
             : NULL;
}

static const char *complete_source(const DeviceOutput *output, const char *code) {
  Text out = {.arena = output->host.arena};
  text_add(&out, WITHOUT_HEADERS);
  write_support(&out, &output->support, code, NULL, SECTION_PORTABLE);
  text_add(&out, code);
  return out.bytes;
}

// NVRTC must not see the host's code.
static void add_files(const DeviceOutput *output, const char *spec_name, Strings *files) {
  Arena *arena = output->host.arena;
  const char *device = complete_source(output, text_string(&output->code)),
             *host = text_string(&output->host.source.text);
  Text out = start_file(arena, spec_name);
  text_add(&out, "// It relies on IEEE arithmetic: compile it without --use_fast_math.\n\n");
  text_print(&out, "%s\n#ifndef __CUDACC_RTC__\n\n%s", device, ERROR_CODES);
  write_support(&out, &output->host.support, host, device, SECTION_PORTABLE);
  text_print(&out, "%s\n#endif\n", host);
  PUSH(arena, *files, "_cuda.cu");
  PUSH(arena, *files, out.bytes);
}

// Launchers -----------------------------------------------------------------------------------------------------------

typedef struct {
  const char *stream, *error, *arguments, *launches, *given;
  bool has_given; // in some variant, so that each lists its own arguments
} Locals;

static void write_arguments(KernelWriter *writer, Locals locals, Exprs given) {
  Lines *source = &writer->output->source;
  Strings places = {0};
  if (given.count) write_line(source, "int64_t %s[] = {%s};", locals.given, list(writer, spell_sizes(writer, given)));
  FOR_EACH (const char *, name, writer->names) PUSH(writer->arena, places, name);
  for (int at = 0; at < given.count; at++)
    PUSH(writer->arena, places, format(writer->arena, "%s[%d]", locals.given, at));
  write_line(source, "void *%s[] = {&%s, &%s};", locals.arguments, join(writer->arena, places, ", &"),
             writer->workspace);
}

static void write_choice(KernelWriter *writer, Locals locals, DeviceVariant variant) {
  Lines *source = &writer->output->source;
  const int mark = open_variant(writer, &variant);
  if (locals.has_given) write_arguments(writer, locals, variant.given);
  Exprs values = {0};
  FOR_EACH (NamedLaunch, launch, variant.launches) PUSH(writer->arena, values, launch.blocks);
  PUSH(writer->arena, values, variant.workspace_bytes);
  const Strings texts = spell_sizes(writer, values);
  Strings rows = {0};
  FOR_EACH (NamedLaunch, launch, variant.launches)
    PUSH(writer->arena, rows,
         format(writer->arena, "{(const void *)%s, %s, %d}", launch.name, texts.items[launch_at], launch.threads));
  write_line(source, "const ckg_launch %s[] = {%s};", locals.launches, list(writer, rows));
  write_line(source, "return ckg_run(%s, %d, %s, &%s, %s, %s);", locals.launches, rows.count, locals.arguments,
             writer->workspace, LAST(texts), locals.stream);
  close_variant(writer, &variant, mark);
}

static void write_entry(DeviceKernel *cuda, Locals locals, const char *prototype) {
  KernelWriter *writer = &cuda->writer;
  Lines *source = &writer->output->source;
  const int mark = open_function(writer, format(writer->arena, "extern \"C\" %s", prototype));
  write_pointer_checks(writer, locals.error, writer->names, write_size_checks(writer, "", ""));
  write_line(source, "uint8_t *%s = NULL;", writer->workspace);
  if (!locals.has_given) write_arguments(writer, locals, (Exprs){0});
  FOR_EACH (DeviceVariant, variant, cuda->variants) write_choice(writer, locals, variant);
  close_function(writer, mark);
}

static void write_launcher(DeviceKernel *cuda) {
  KernelWriter *writer = &cuda->writer;
  Arena *arena = writer->arena;
  Locals locals = {0};
  FOR_EACH (DeviceVariant, variant, cuda->variants) locals.has_given |= variant.given.count > 0;
  locals.given = claim_name(&writer->scope, "given", false);
  locals.stream = claim_name(&writer->scope, "stream", false);
  locals.error = claim_name(&writer->scope, "error", false);
  locals.arguments = claim_name(&writer->scope, "arguments", false);
  locals.launches = claim_name(&writer->scope, "launches", false);
  const char *name = format(arena, "%s%s_cuda", writer->output->prefix, writer->kernel->name);
  const char *prototype =
      format(arena, "int %s(%s, void *%s)", name, list(writer, writer->declarations), locals.stream);
  write_check(writer, false);
  write_entry(cuda, locals, prototype);
  write_line(writer->output->header, "%s;", prototype);

  write_device_dispatch(cuda, "extern \"C\" ", format(arena, "::%s", name), dispatched_arguments(writer));
}

static const char SUPPORT[] = {
#include "gen/emit_ptx/support.inc.bytes"
    0};

const Device CUDA_DEVICE = {
    .dialect = &CUDA_DIALECT,
    .suffixes = {"_cuda"},
    .objects = {"_cuda"},
    .introduction =
        "// NAME_cuda queues its work on a cudaStream_t and does not wait. Its pointers are to the device's memory.\n",
    .support = SUPPORT,
    .host_support = SUPPORT,
    .find_obstacle = find_obstacle,
    .lower = lower_grid,
    .write_launch = write_cuda_launch,
    .write_launcher = write_launcher,
    .complete_source = complete_source,
    .add_files = add_files};
