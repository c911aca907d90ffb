// Writes the tests of a call's sizes and pointers. They are valid as C and as C++.
#include "gen/write_c/entries.h"

#include "gen/ir/packing.h"
#include "gen/lower/lower.h"

Strings spell_counts(KernelWriter *writer, Strings names, Exprs values) {
  const Speller speller = {writer->arena, &writer->output->support, &PORTABLE_C, writer->kernel->real, NULL};
  const Function *function = lower_sizes(writer->arena, writer->kernel, names.count, values);
  Strings texts = {0};
  write_body(&writer->output->source, &speller, &writer->scope, function, names, &texts);
  return texts;
}

Strings spell_sizes(KernelWriter *writer, Exprs values) {
  return spell_counts(writer, sizes_in(writer, writer->names), values);
}

// `a op b`, unless `b` is already among the terms.
static const Expr *join_once(Pool *pool, Map *terms, Op op, const Expr *a, const Expr *b) {
  if (map_get(terms, b)) return a;
  map_put(pool->arena, terms, b, b);
  return expr_binary(pool, op, a, b);
}

const char *write_size_checks(KernelWriter *writer, const char *before, const char *after) {
  const Kernel *kernel = writer->kernel;
  Pool *pool = kernel->pool;
  Lines *source = &writer->output->source;
  const Strings sizes = sizes_in(writer, writer->names);
  if (sizes.count)
    write_line(source, "if (%s < 0) return %sCK_BAD_SIZE%s;", join(writer->arena, sizes, " < 0 || "), before, after);
  FOR_EACH (CallCheck, check, kernel->checks) {
    write_line(source, "// Refused if %s.", check.message);
    if (is_integer_constant(check.fails, 0)) continue;
    const char *fails = spell_sizes(writer, (Exprs){&check.fails, 1, 0}).items[0];
    write_line(source, "if (%s) return %s%s%s;", fails, before,
               check.error == CALL_REQUIRE ? "CK_REQUIRE" : "CK_BAD_SIZE", after);
  }
  const Expr *zero = expr_integer(pool, 0), *overflows = expr_truth(pool, false), *empty = expr_truth(pool, true);
  Map overflow_terms = {0}, empty_terms = {0};
  for (int at = 0; at < kernel->parameters.count; at++) {
    const Expr *bytes = given_bytes(pool, kernel->tensors.items[at], 0);
    overflows = join_once(pool, &overflow_terms, OP_OR, overflows, expr_binary(pool, OP_LESS, bytes, zero));
    if (is_output(kernel->tensors.items[at]))
      empty = join_once(pool, &empty_terms, OP_AND, empty, expr_binary(pool, OP_EQUAL, bytes, zero));
  }
  const Expr *conditions[] = {overflows, empty};
  const Strings texts = spell_sizes(writer, (Exprs){conditions, 2, 0});
  if (!is_integer_constant(overflows, 0))
    write_line(source, "if (%s) return %sCK_BAD_SIZE%s;", texts.items[0], before, after);
  return is_integer_constant(empty, 0) ? NULL : texts.items[1];
}

const char *spell_packed_head(KernelWriter *writer, int parameter) {
  const Tensor *tensor = writer->kernel->tensors.items[parameter];
  const Strings dimensions = spell_sizes(writer, (Exprs){(const Expr **)tensor->dimensions, tensor->rank, 0});
  return format(writer->arena, "(const int64_t[%d]){INT64_C(0x%llx), %s}", CKGEN_PACKED_HEAD_BYTES / 8,
                (unsigned long long)packing_stamp(&writer->kernel->parameters.items[parameter]),
                list(writer, dimensions));
}

// For each output, the places in the table of the inputs whose pointer it may have. The last list is empty.
static const char **partner_lists(KernelWriter *writer) {
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  int *places = NEW_ARRAY(arena, int, kernel->parameters.count);
  for (int at = 1; at < kernel->parameters.count; at++)
    places[at] = places[at - 1] + !is_by_value(kernel->tensors.items[at - 1]);
  Strings *partners = NEW_ARRAY(arena, Strings, kernel->parameters.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    PUSH(arena, partners[pair.output], format(arena, "%d", places[pair.input]));
  const char *table = claim_name(&writer->scope, "partners", false);
  const char **lists = NEW_ARRAY(arena, const char *, kernel->parameters.count + 1);
  Strings numbers = {0};
  PUSH(arena, numbers, "-1");
  for (int at = 0; at < kernel->parameters.count; at++) {
    lists[at] = !is_output(kernel->tensors.items[at]) ? "NULL"
                : partners[at].count                  ? format(arena, "%s + %d", table, numbers.count)
                                                      : table;
    FOR_EACH (const char *, place, partners[at]) PUSH(arena, numbers, place);
    if (partners[at].count) PUSH(arena, numbers, "-1");
  }
  lists[kernel->parameters.count] = table;
  write_line(&writer->output->source, "const int %s[] = {%s};", table, list(writer, numbers));
  return lists;
}

// Every parameter is named, so that the entries can pass them all on.
void write_check(KernelWriter *writer, bool has_workspace) {
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  const Tensors tensors = {kernel->tensors.items, kernel->parameters.count, 0};
  Lines *source = &writer->output->source;
  const int mark = open_function(
      writer,
      format(arena, "CKG_HOST int %s(%s%s)", writer->check, list(writer, writer->declarations),
             has_workspace ? format(arena, ", const void *%s, int64_t %s", writer->workspace, writer->bytes) : ""));
  Exprs values = {0};
  Strings unused = {0};
  bool strided = false;
  FOR_EACH (const Tensor *, tensor, tensors) {
    strided |= tensor->strided;
    if (is_by_value(tensor)) PUSH(arena, unused, writer->names.items[tensor_at]);
    if (!is_by_value(tensor))
      PUSH(arena, values, given_bytes(kernel->pool, tensor, tensor->strided ? tensor->rank - 1 : 0));
    for (int at = 0; tensor->strided && at < tensor->rank - 1; at++) PUSH(arena, values, tensor->dimensions[at]);
  }
  Map used = {0};
  const Exprs nodes = postorder(arena, values.items, values.count);
  FOR_EACH (const Expr *, node, nodes) map_put(arena, &used, node, node);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    if (!map_get(&used, expr_size(kernel->pool, size_at, size.name)))
      PUSH(arena, unused, writer->names.items[tensors.count + size_at]);
  if (unused.count) write_line(source, "(void)%s;", join(arena, unused, ", (void)"));

  const Strings texts = spell_sizes(writer, values);
  const char **partners = partner_lists(writer), *table = claim_name(&writer->scope, "tensors", false),
             *no_rows = strided ? ", 1, 0, {0}, {0}" : "";
  int text = 0, stride = tensors.count + kernel->sizes.count, count = has_workspace;
  write_line(source, "const ckg_%s %s[] = {", strided ? "view" : "tensor", table);
  FOR_EACH (const Tensor *, tensor, tensors) {
    if (is_by_value(tensor)) continue;
    const int outer = tensor->strided ? tensor->rank - 1 : 0;
    const char *rows =
        format(arena, ", %d, %d, {%s}, {%s}", ckgen_dtype(tensor->dtype)->bytes, outer,
               list(writer, slice(texts, text + 1, outer)), list(writer, slice(writer->names, stride, outer)));
    write_line(source, "    {%s, %s, %s%s},", writer->names.items[tensor_at], texts.items[text], partners[tensor_at],
               outer ? rows : no_rows);
    text += 1 + outer;
    stride += outer;
    count++;
  }
  if (has_workspace)
    write_line(source, "    {%s, %s, %s%s},", writer->workspace, writer->bytes, partners[tensors.count], no_rows);
  write_line(source, "};");
  FOR_EACH (const Tensor *, tensor, tensors)
    if (tensor->packed && has_workspace)
      write_line(source, "if (%s && !ckg_is_packed(%s, %s)) return CK_BAD_PACKING;", writer->names.items[tensor_at],
                 writer->names.items[tensor_at], spell_packed_head(writer, tensor_at));
  write_line(source, "return ckg_check_%s(%s, %d);", strided ? "views" : "tensors", table, count);
  close_function(writer, mark);
}
