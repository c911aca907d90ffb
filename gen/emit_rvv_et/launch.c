// Writes a kernel's launcher for the host, which vets a call and hands each phase's argument block to a loader.
#include "gen/emit_rvv_et/et.h"

#include <string.h>

static const char LOADER[] =
    "\n#ifndef CK_ET_LOADER\n#define CK_ET_LOADER\n"
    "typedef struct {\n"
    "  void *context;\n"
    "  void *(*allocate)(void *context, int64_t bytes); // the device's memory, to last until the launches end; or "
    "NULL\n"
    "  int (*launch)(void *context, const void *block, int64_t bytes); // after the last has ended; 0 if it succeeds\n"
    "} ck_et_loader;\n"
    "#endif\n";

// The C compiler may keep each word on the stack, and an offset or two that it works out from it.
static const char *find_obstacle(const Kernel *kernel) {
  enum { MOST_WORDS = 96 };
  if (kernel->real == TYPE_F64) return "ET-SoC has no f64";
  if (kernel->names_sleef) return "it calls SLEEF's functions";
  return kernel->parameters.count + count_numbers(kernel) - CKGEN_MAX_GIVEN > MOST_WORDS
             ? "it has more than 96 parameters, sizes and strides, which could outgrow a hart's stack"
             : NULL;
}

static const char *complete_source(const DeviceOutput *output, const char *code) {
  Text out = {.arena = output->host.arena};
  add_et_source(&out, output, code);
  return out.bytes;
}

static void add_files(const DeviceOutput *output, const char *spec_name, Strings *files) {
  Arena *arena = output->host.arena;
  const char *host = text_string(&output->host.source.text);
  Text kernels = start_file(arena, spec_name), launchers = start_file(arena, spec_name);
  add_et_source(&kernels, output, text_string(&output->code));
  text_print(&launchers, "#include <math.h>\n#include <stdint.h>\n#include <string.h>\n\n%s%s", ERROR_CODES, LOADER);
  write_support(&launchers, &output->host.support, host, NULL, SECTION_PORTABLE);
  text_add(&launchers, host);
  const char *const parts[] = {"_et.c", kernels.bytes, "_et_host.c", launchers.bytes};
  for (int at = 0; at < COUNT_OF(parts); at++) PUSH(arena, *files, parts[at]);
}

static void write_choice(KernelWriter *writer, const char *loader, const DeviceVariant *variant) {
  Arena *arena = writer->arena;
  Lines *source = &writer->output->source;
  const int mark = open_variant(writer, variant), count = variant->launches.count;
  Exprs values = {0};
  FOR_EACH (NamedLaunch, launch, variant->launches) PUSH(arena, values, launch.blocks);
  PUSH(arena, values, variant->workspace_bytes);
  FOR_EACH (const Expr *, value, variant->given) PUSH(arena, values, value);
  const Strings texts = spell_sizes(writer, values);
  Strings words = {0}, rows = {0};
  FOR_EACH (const char *, name, writer->names) {
    const Tensor *tensor = name_at < writer->kernel->parameters.count ? writer->kernel->tensors.items[name_at] : NULL;
    PUSH(arena, words, tensor ? format(arena, "ckg_word(&%s, sizeof %s)", name, name) : name);
  }
  for (int at = 0; at < variant->given.count; at++) PUSH(arena, words, texts.items[count + 1 + at]);
  FOR_EACH (NamedLaunch, launch, variant->launches)
    PUSH(arena, rows, format(arena, "{0x%s, %s}", strrchr(launch.name, '_') + 1, texts.items[launch_at]));
  write_line(source, "int64_t ckg_block[] = {0, 0, 0, %s};", list(writer, words));
  write_line(source, "return ckg_run(%s, (ckg_launch[]){%s}, %d, ckg_block, sizeof ckg_block, %s);", loader,
             list(writer, rows), count, texts.items[count]);
  close_variant(writer, variant, mark);
}

static void write_launcher(DeviceKernel *kernel) {
  KernelWriter *writer = &kernel->writer;
  Arena *arena = writer->arena;
  const char *loader = claim_name(&writer->scope, "loader", false), *error = claim_name(&writer->scope, "error", false),
             *name = format(arena, "%s%s_et", writer->output->prefix, writer->kernel->name);
  const char *prototype =
      format(arena, "int %s(%s, const ck_et_loader *%s)", name, list(writer, writer->declarations), loader);
  write_check(writer, false);
  write_line(writer->output->header, "%s;", prototype);
  const int mark = open_function(writer, prototype);
  write_pointer_checks(writer, error, writer->names, write_size_checks(writer, "", ""));
  for (int at = 0; at < kernel->variants.count; at++) write_choice(writer, loader, &kernel->variants.items[at]);
  close_function(writer, mark);
  write_device_dispatch(kernel, "", name, dispatched_arguments(writer));
}

static const char SUPPORT[] = {
#include "gen/emit_rvv_et/support.inc.bytes"
    0};

static const char HOST_SUPPORT[] = {
#include "gen/emit_rvv_et/host.inc.bytes"
    0};

const Device ET_DEVICE = {
    .dialect = &ET_DIALECT,
    .suffixes = {"_et"},
    .objects = {"_et", "_et_host"},
    .introduction = "// NAME_et gives a loader the argument block of each launch, for the image that STEM_et.c "
                    "builds. Its pointers are\n// to the device's memory.\n",
    .types = LOADER,
    .support = SUPPORT,
    .host_support = HOST_SUPPORT,
    .find_obstacle = find_obstacle,
    .lower = lower_for_et,
    .write_launch = write_et_launch,
    .write_launcher = write_launcher,
    .complete_source = complete_source,
    .add_files = add_files};
