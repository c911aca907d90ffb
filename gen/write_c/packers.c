// Writes the entries that convert a `packed` input.
#include "gen/write_c/entries.h"

#include "gen/ir/packing.h"

const char *packer_suffix(Arena *arena, const char *parameter, Packer packer) {
  return format(arena, packer == PACKER_BYTES ? "_packed_bytes_%s" : "_pack_%s", parameter);
}

Integers sizes_of_tensor(Arena *arena, const Kernel *kernel, const Tensor *tensor) {
  const Exprs nodes = postorder(arena, tensor->dimensions, tensor->rank);
  bool *is_used = NEW_ARRAY(arena, bool, kernel->sizes.count + 1);
  Integers sizes = {0};
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE) is_used[integer_of(node)] = true;
  for (int at = 0; at < kernel->sizes.count; at++)
    if (is_used[at]) PUSH(arena, sizes, at);
  return sizes;
}

static int open_packer(KernelWriter *writer, const char *prototype) {
  write_line(writer->output->header, "%s;", prototype);
  return open_function(writer, prototype);
}

static void write_packer(KernelWriter *writer, const Tensor *tensor) {
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  Lines *source = &writer->output->source;
  const char *stem = format(arena, "%s%s", writer->output->prefix, kernel->name),
             *name = writer->names.items[tensor->id],
             *measure = format(arena, "%s%s", stem, packer_suffix(arena, tensor->name, PACKER_BYTES));
  const Integers places = sizes_of_tensor(arena, kernel, tensor);
  Strings sizes = {0}, declarations = {0};
  FOR_EACH (int, place, places) {
    PUSH(arena, sizes, sizes_in(writer, writer->names).items[place]);
    PUSH(arena, declarations, sizes_in(writer, writer->declarations).items[place]);
  }
  int mark =
      open_packer(writer, format(arena, "int64_t %s(%s)", measure, sizes.count ? list(writer, declarations) : "void"));
  if (sizes.count) write_line(source, "if (%s < 0) return CK_BAD_SIZE;", join(arena, sizes, " < 0 || "));
  const Expr *counts[] = {given_bytes(kernel->pool, tensor, 0), tensor_bytes(kernel->pool, tensor, 0)};
  write_line(source, "// This is -1, which is CK_BAD_SIZE, if it overflows.");
  write_line(source, "return %s;", spell_sizes(writer, (Exprs){counts, 1, 0}).items[0]);
  close_function(writer, mark);

  const char *packed = claim_name(&writer->scope, "packed", false),
             *needed = claim_name(&writer->scope, "packed_bytes", false);
  PUSH(arena, declarations, format(arena, "void *%s, int64_t %s", packed, writer->bytes));
  mark = open_packer(writer,
                     format(arena, "int %s%s(const %s *%s, %s)", stem, packer_suffix(arena, tensor->name, PACKER_PACK),
                            kernel->records.items[tensor->id] ? "void" : ckgen_dtype(tensor->dtype)->c_type, name,
                            list(writer, declarations)));
  write_line(source, "const int64_t %s = %s(%s);", needed, measure, list(writer, sizes));
  write_line(source, "if (%s < 0 || %s < %s) return %s < 0 ? CK_BAD_SIZE : CK_NO_MEMORY;", needed, writer->bytes,
             needed, needed);
  const char *length = spell_sizes(writer, (Exprs){counts + 1, 1, 0}).items[0],
             *head = spell_packed_head(writer, tensor->id), *error = claim_name(&writer->scope, "error", false);
  write_line(source, "const int %s = ckg_pack_head(%s, %s, %s, %s, %s);", error, packed, needed, head, name, length);
  write_line(source, "if (%s || %s == %d) return %s;", error, needed, CKGEN_PACKED_HEAD_BYTES, error);
  const char *place = format(arena, "(unsigned char *)%s + %d", packed, CKGEN_PACKED_HEAD_BYTES);
  if (tensor->packing.outer)
    write_line(source, "ckg_interleave_rows(%s, (const unsigned char *)%s, %s, %d);", place, name,
               list(writer, spell_sizes(writer, shape_in_rows(kernel->pool, tensor))), tensor->packing.lead);
  else
    write_line(source, "__builtin_memcpy(%s, %s, (size_t)(%s - %d));", place, name, needed, CKGEN_PACKED_HEAD_BYTES);
  write_line(source, "return 0;");
  close_function(writer, mark);
}

void write_packers(KernelWriter *writer) {
  FOR_EACH (CkgenParameter, parameter, writer->kernel->parameters)
    if (parameter.packed) write_packer(writer, writer->kernel->tensors.items[parameter_at]);
}
