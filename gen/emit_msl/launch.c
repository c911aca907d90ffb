// Writes a kernel's launcher, which vets a call and encodes its variant's dispatches, and what surrounds all the code.
#include "gen/emit_msl/msl.h"

#include <string.h>

enum { MOST_TENSORS = 29, MOST_NUMBERS = 4096 / 8 }; // two of the 31 buffers are ours, and setBytes takes 4 KiB

static const char OPENING[] =
    "// NaN, infinity and the bounds of the built-ins all need IEEE arithmetic.\n"
    "#if defined(__FAST_MATH__) || defined(__RELAXED_MATH__) || (defined(__FINITE_MATH_ONLY__) && "
    "__FINITE_MATH_ONLY__)\n"
    "#error \"Compile this file with -fno-fast-math.\"\n"
    "#endif\n"
    "#pragma METAL fp math_mode(safe)\n"
    "#pragma METAL fp contract(off)\n"
    "\n"
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "\n"
    "// With CKG_SMALL, offsets have 32 bits. The launchers take those kernels for the calls that they fit.\n"
    "#ifdef CKG_SMALL\n"
    "#define CKG_NAME(name) name##_small\n"
    "typedef int index_t;\n"
    "#else\n"
    "#define CKG_NAME(name) name\n"
    "typedef int64_t index_t;\n"
    "#endif\n";

static const char *find_obstacle(const Kernel *kernel) {
  int tensors = 0;
  for (int at = 0; at < kernel->parameters.count; at++) tensors += !is_by_value(kernel->tensors.items[at]);
  if (kernel->real == TYPE_F64) return "Metal has no f64";
  if (kernel->names_sleef) return "it calls SLEEF's functions";
  if (tensors > MOST_TENSORS) return "Metal has 31 buffers, which leaves 29 for its tensors";
  return kernel->parameters.count + count_numbers(kernel) > MOST_NUMBERS ? "its scalars, sizes and strides are too many"
                                                                         : NULL;
}

// Files ---------------------------------------------------------------------------------------------------------------

static const char *support_for(const DeviceOutput *output, const char *code) {
  Text out = {.arena = output->host.arena};
  text_add(&out, OPENING);
  write_support(&out, &output->support, code, NULL, SECTION_PORTABLE);
  return out.bytes;
}

static const char *complete_source(const DeviceOutput *output, const char *code) {
  return format(output->host.arena, "%s%s", support_for(output, code), code);
}

// Defines a C string with some of the device's code, less its comments and indents.
static void write_string(Text *out, const char *name, const char *code) {
  text_print(out, "\nstatic const char %s[] =", name);
  while (*(code += strspn(code, " \n"))) {
    const size_t length = strcspn(code, "\n");
    if (!starts_with(code, "//")) {
      text_add(out, "\n  \"");
      for (const char *at = code; at < code + length; at++) text_print(out, strchr("\"\\", *at) ? "\\%c" : "%c", *at);
      text_add(out, "\\n\"");
    }
    code += length;
  }
  text_add(out, ";\n");
}

static void add_files(const DeviceOutput *output, const char *spec_name, Strings *files) {
  Arena *arena = output->host.arena;
  const char *device = text_string(&output->code), *host = text_string(&output->host.source.text);
  Text shaders = start_file(arena, spec_name), launchers = start_file(arena, spec_name);
  text_add(&shaders, complete_source(output, device));
  text_print(&launchers,
             "// Link with -framework Metal -framework Foundation -framework CoreGraphics -lobjc, as there is no "
             "default device\n"
             "// without CoreGraphics. The strings repeat the .metal file.\n\n"
             "#include <math.h>\n#include <stdatomic.h>\n#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
             "#include <string.h>\n\n%s",
             ERROR_CODES);
  write_support(&launchers, &output->host.support, host, NULL, SECTION_PORTABLE);
  write_string(&launchers, "ckg_shared_source", support_for(output, device));
  text_add(&launchers, host);
  const char *const parts[] = {".metal", shaders.bytes, "_metal.c", launchers.bytes};
  for (int at = 0; at < COUNT_OF(parts); at++) PUSH(arena, *files, parts[at]);
}

// Launchers -----------------------------------------------------------------------------------------------------------

typedef struct {
  KernelWriter *writer;
  const char *name, *functions; // at file level
  const char *commands, *error, *buffers, *numbers, *dispatches;
  Strings declarations, rows, checked, words; // of the entry; of `buffers`; the check's arguments; of `numbers`
  int function_count;
} Launcher;

static void list_parameters(Launcher *launcher) {
  KernelWriter *writer = launcher->writer;
  Arena *arena = writer->arena;
  FOR_EACH (const char *, name, writer->names) {
    const Tensor *tensor = name_at < writer->kernel->parameters.count ? writer->kernel->tensors.items[name_at] : NULL;
    if (!tensor || is_by_value(tensor)) {
      PUSH(arena, launcher->declarations, writer->declarations.items[name_at]);
      PUSH(arena, launcher->checked, name);
      PUSH(arena, launcher->words, tensor ? format(arena, "ckg_word(&%s, sizeof %s)", name, name) : name);
      continue;
    }
    const char *offset = claim_name(&writer->scope, format(arena, "%s_offset", tensor->name), false);
    PUSH(arena, launcher->declarations, format(arena, "void *%s, int64_t %s", name, offset));
    PUSH(arena, launcher->checked, format(arena, "ckg_place(%s, %d)", launcher->buffers, launcher->rows.count));
    const CkgenRecord *record = tensor->strided ? NULL : writer->kernel->records.items[name_at];
    PUSH(arena, launcher->rows,
         format(arena, "{%s, %s, %d, %d}", name, offset, record ? record->alignment : ckgen_dtype(tensor->dtype)->bytes,
                tensor->strided));
  }
}

static void write_functions(Launcher *launcher, const DeviceKernel *kernel) {
  KernelWriter *writer = launcher->writer;
  Lines *source = &writer->output->source;
  Strings rows = {0};
  FOR_EACH (DeviceVariant, variant, kernel->variants)
    FOR_EACH (NamedLaunch, launch, variant.launches) {
      write_string(&source->text, launch.name, launch.code);
      PUSH(
          writer->arena, rows,
          format(writer->arena, "{\"%s\", ckg_shared_source, %s, %d, NULL}", launch.name, launch.name, launch.threads));
    }
  text_print(&source->text, "\nstatic ckg_function %s[] = {\n", launcher->functions);
  FOR_EACH (const char *, row, rows) write_line(source, "    %s,", row);
  write_line(source, "};");
}

static void write_choice(Launcher *launcher, const DeviceVariant *variant) {
  KernelWriter *writer = launcher->writer;
  Arena *arena = writer->arena;
  Lines *source = &writer->output->source;
  const int mark = open_variant(writer, variant), count = variant->launches.count;
  Exprs values = {0};
  FOR_EACH (NamedLaunch, launch, variant->launches) PUSH(arena, values, launch.blocks);
  PUSH(arena, values, variant->workspace_bytes);
  PUSH(arena, values, variant->is_small);
  FOR_EACH (const Expr *, value, variant->given) PUSH(arena, values, value);
  const Strings texts = spell_sizes(writer, values);
  Strings words = {0}, rows = {0};
  FOR_EACH (const char *, word, launcher->words) PUSH(arena, words, word);
  for (int at = 0; at < variant->given.count; at++) PUSH(arena, words, texts.items[count + 2 + at]);
  if (!words.count) PUSH(arena, words, "0");
  for (int at = 0; at < count; at++)
    PUSH(arena, rows, format(arena, "{&%s[%d], %s}", launcher->functions, launcher->function_count++, texts.items[at]));
  write_line(source, "const int64_t %s[] = {%s};", launcher->numbers, list(writer, words));
  write_line(source, "const ckg_dispatch %s[] = {%s};", launcher->dispatches, list(writer, rows));
  write_line(source, "return ckg_encode(ckg_linked(), %s, &(ckg_work){%s, %d, %s, %d, %s, %d, %s, %s}, NULL, NULL);",
             launcher->commands, launcher->buffers, launcher->rows.count, launcher->numbers, words.count,
             launcher->dispatches, count, texts.items[count], texts.items[count + 1]);
  close_variant(writer, variant, mark);
}

static void write_entry(Launcher *launcher, const DeviceKernel *kernel) {
  KernelWriter *writer = launcher->writer;
  Lines *source = &writer->output->source;
  const char *prototype = format(writer->arena, "int %s(%s, void *%s)", launcher->name,
                                 list(writer, launcher->declarations), launcher->commands);
  write_line(writer->output->header, "%s;", prototype);
  const int mark = open_function(writer, prototype);
  const char *is_empty = write_size_checks(writer, "", "");
  write_line(source, "const ckg_buffer %s[] = {%s};", launcher->buffers, list(writer, launcher->rows));
  write_line(source, "if (!ckg_offsets_hold(%s, %d)) return CK_BAD_SIZE;", launcher->buffers, launcher->rows.count);
  write_pointer_checks(writer, launcher->error, launcher->checked, is_empty);
  for (int at = 0; at < kernel->variants.count; at++) write_choice(launcher, &kernel->variants.items[at]);
  close_function(writer, mark);
}

static void write_preparation(const Launcher *launcher) {
  KernelWriter *writer = launcher->writer;
  const char *prototype = format(writer->arena, "int %s_prepare(void *device, void *library)", launcher->name);
  write_line(writer->output->header, "%s;", prototype);
  const int mark = open_function(writer, prototype);
  write_line(&writer->output->source, "return ckg_prepare(ckg_linked(), %s, %d, device, library);", launcher->functions,
             launcher->function_count);
  close_function(writer, mark);
}

static void write_launcher(DeviceKernel *kernel) {
  KernelWriter *writer = &kernel->writer;
  Arena *arena = writer->arena;
  Launcher launcher = {.writer = writer,
                       .name = format(arena, "%s%s_metal", writer->output->prefix, writer->kernel->name)};
  launcher.functions = claim_global(writer, "functions");
  launcher.commands = claim_name(&writer->scope, "command_buffer", false);
  launcher.error = claim_name(&writer->scope, "error", false);
  launcher.buffers = claim_name(&writer->scope, "buffers", false);
  launcher.numbers = claim_name(&writer->scope, "numbers", false);
  launcher.dispatches = claim_name(&writer->scope, "dispatches", false);
  list_parameters(&launcher);
  write_functions(&launcher, kernel);
  write_check(writer, false);
  write_entry(&launcher, kernel);
  write_preparation(&launcher);

  const Strings arguments = dispatched_arguments(writer);
  for (int at = 0; at < writer->kernel->parameters.count; at++)
    if (!is_by_value(writer->kernel->tensors.items[at]))
      arguments.items[at] = format(arena, "CKG_TENSOR(arguments[%d])", at);
  write_device_dispatch(kernel, "", launcher.name, arguments);
}

static const char SUPPORT[] = {
#include "gen/emit_msl/support.inc.bytes"
    0};

static const char HOST_SUPPORT[] = {
#include "gen/emit_msl/encode.inc.bytes"
    '\n',
#include "gen/emit_msl/linked.inc.bytes"
    0};

const Device METAL_DEVICE = {.dialect = &METAL_DIALECT,
                             .suffixes = {"_metal", "_metal_prepare"},
                             .objects = {"_metal"},
                             .introduction = "// NAME_metal encodes its work into an MTLCommandBuffer. Each tensor is "
                                             "an MTLBuffer and an offset in bytes. The\n"
                                             "// first call of a variant compiles it, unless NAME_metal_prepare has, "
                                             "from an MTLLibrary or with NULL from source.\n",
                             .support = SUPPORT,
                             .host_support = HOST_SUPPORT,
                             .find_obstacle = find_obstacle,
                             .lower = lower_grid,
                             .write_launch = write_metal_launch,
                             .write_launcher = write_launcher,
                             .complete_source = complete_source,
                             .add_files = add_files};
