// Names a kernel's parameters and functions in C, and describes it to the runtime.
#include "gen/write_c/entries.h"

#include "gen/lower/lower.h"

#include <string.h>

Output start_output(Arena *arena, const char *prefix, Strings entries, Lines *header) {
  Output output = {arena, prefix, {.arena = arena}, start_support(arena), {.text.arena = arena}, header};
  FOR_EACH (const char *, entry, entries) map_put_name(arena, &output.names.taken, entry, entry);
  return output;
}

static void add_parameter(KernelWriter *writer, const char *type, const char *wanted) {
  PUSH(writer->arena, writer->names, claim_name(&writer->scope, wanted, false));
  PUSH(writer->arena, writer->declarations, format(writer->arena, "%s%s", type, LAST(writer->names)));
}

// The kernel's own parameters and values must not hide it.
const char *claim_global(KernelWriter *writer, const char *suffix) {
  Output *output = writer->output;
  for (const char *wanted = format(output->arena, "%s_%s", writer->kernel->name, suffix);;
       wanted = format(output->arena, "%s_", wanted)) {
    const char *name = claim_name(&output->names, wanted, false);
    if (map_get_name(&writer->scope.taken, name)) continue;
    map_put_name(writer->arena, &writer->scope.taken, name, name);
    return name;
  }
}

void begin_kernel(KernelWriter *writer, Output *output, const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  *writer = (KernelWriter){.output = output, .kernel = kernel, .arena = arena, .scope.arena = arena};
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    const bool pointer = !is_by_value(kernel->tensors.items[parameter_at]);
    const char *constness = pointer && parameter.direction == CKGEN_IN ? "const " : "";
    const bool is_opaque = parameter.packed || kernel->records.items[parameter_at];
    add_parameter(writer,
                  format(arena, "%s%s %s", constness, is_opaque ? "void" : ckgen_dtype(parameter.dtype)->c_type,
                         pointer ? "*" : ""),
                  parameter.name);
  }
  FOR_EACH (CkgenSize, size, kernel->sizes) add_parameter(writer, "int64_t ", size.name);
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    for (int at = 0; tensor->strided && !tensor->is_view && at < tensor->rank - 1; at++)
      add_parameter(writer, "int64_t ", stride_name(arena, tensor, at));
  writer->workspace = claim_name(&writer->scope, "workspace", false);
  writer->bytes = claim_name(&writer->scope, "bytes", false);
  writer->check = claim_global(writer, "check");
  text_print(&output->source.text, "\n// ---- %s\n", kernel->name);
}

int open_function(KernelWriter *writer, const char *prototype) {
  Lines *source = &writer->output->source;
  text_add(&source->text, "\n");
  write_line(source, "%s {", prototype);
  source->depth++;
  return writer->scope.claims.count;
}

void close_function(KernelWriter *writer, int mark) {
  writer->output->source.depth--;
  write_line(&writer->output->source, "}");
  release_names(&writer->scope, mark);
}

const char *variant_name(const KernelWriter *writer, const char *base, const int64_t *sizes, const char *purpose) {
  FOR_EACH (CkgenSize, size, writer->kernel->sizes)
    if (sizes[size_at] >= 0 && size.fixed < 0)
      base = format(writer->arena, "%s_%s%lld", base, size.name, (long long)sizes[size_at]);
  return purpose ? format(writer->arena, "%s_%s", base, purpose) : base;
}

const char *write_signature(const KernelWriter *writer, const char *suffix, const char *linkage) {
  enum { PIECE = 112 };
  const char *prefix = writer->output->prefix, *name = format(writer->arena, "%s%s%s%s", prefix,
                                                              CKGEN_RUNTIME_MARK(prefix), writer->kernel->name, suffix);
  Text *source = &writer->output->source.text;
  text_add(source, "\n// For the runtime, which loads libraries and calls kernels that it was not compiled against.\n");
  write_line(&writer->output->source, "%sconst char %s_signature[] =", linkage, name);
  for (const char *rest = signature_text(writer->kernel); *rest;) {
    size_t length = strnlen(rest, PIECE);
    for (size_t shorter = length; rest[length] && shorter > PIECE / 2; shorter--)
      if (rest[shorter - 1] == ' ') {
        length = shorter;
        break;
      }
    text_print(source, "    \"%.*s\"%s\n", (int)length, rest, rest[length] ? "" : ";");
    rest += length;
  }
  return name;
}

Strings dispatched_arguments(const KernelWriter *writer) {
  Arena *arena = writer->arena;
  Strings all = {0};
  FOR_EACH (CkgenParameter, parameter, writer->kernel->parameters)
    PUSH(arena, all,
         format(arena, "%s(%s *)arguments[%d]", is_by_value(writer->kernel->tensors.items[parameter_at]) ? "*" : "",
                ckgen_dtype(parameter.dtype)->c_type, parameter_at));
  for (int at = 0; all.count < writer->names.count; at++) PUSH(arena, all, format(arena, "numbers[%d]", at));
  return all;
}
