// Writes the two functions that vet a call. The plan checks the sizes and chooses a variant; the check tests pointers.
#include "gen/emit_x86/writer.h"

// Writes what temporaries `values` need, and gives their texts.
static Strings spell_sizes(CpuKernel *writer, Exprs values) {
  const Speller speller = {writer->arena, &writer->output->support, &PORTABLE_C, writer->kernel->real};
  Strings texts = {0};
  write_body(&writer->output->source, &speller, &writer->scope, lower_sizes(writer->arena, writer->kernel, values),
             sizes_in(writer, writer->names), &texts);
  return texts;
}

static void return_plan_if(CpuKernel *writer, const Expr *condition, const char *plan) {
  if (is_integer_constant(condition, 0)) return;
  write_line(&writer->output->source, "if (%s) return (ckg_plan){%s};",
             spell_sizes(writer, (Exprs){&condition, 1, 0}).items[0], plan);
}

// `a op b`, unless `b` is already among the terms.
static const Expr *join_once(Pool *pool, Map *terms, Op op, const Expr *a, const Expr *b) {
  if (map_get(terms, b)) return a;
  map_put(pool->arena, terms, b, b);
  return expr_binary(pool, op, a, b);
}

static void write_size_checks(CpuKernel *writer) {
  const Kernel *kernel = writer->kernel;
  Pool *pool = kernel->pool;
  Lines *source = &writer->output->source;
  const Strings sizes = sizes_in(writer, writer->names);
  if (sizes.count)
    write_line(source, "if (%s < 0) return (ckg_plan){.phases = CK_BAD_SIZE};", join(writer->arena, sizes, " < 0 || "));
  FOR_EACH (CallCheck, check, kernel->checks) {
    write_line(source, "// Refused if %s.", check.message);
    return_plan_if(writer, check.fails, check.error == CALL_REQUIRE ? ".phases = CK_REQUIRE" : ".phases = CK_BAD_SIZE");
  }
  const Expr *zero = expr_integer(pool, 0), *overflows = expr_truth(pool, false), *empty = expr_truth(pool, true);
  Map overflow_terms = {0}, empty_terms = {0};
  for (int at = 0; at < kernel->parameters.count; at++) {
    const Expr *bytes = tensor_bytes(pool, kernel->tensors.items[at], 0);
    overflows = join_once(pool, &overflow_terms, OP_OR, overflows, expr_binary(pool, OP_LESS, bytes, zero));
    if (is_output(kernel->tensors.items[at]))
      empty = join_once(pool, &empty_terms, OP_AND, empty, expr_binary(pool, OP_EQUAL, bytes, zero));
  }
  const Expr *conditions[] = {overflows, empty};
  const Strings texts = spell_sizes(writer, (Exprs){conditions, 2, 0});
  if (!is_integer_constant(overflows, 0))
    write_line(source, "if (%s) return (ckg_plan){.phases = CK_BAD_SIZE};", texts.items[0]);
  if (!is_integer_constant(empty, 0)) write_line(source, "if (%s) return (ckg_plan){.phases = 1};", texts.items[1]);
}

static void write_choice(CpuKernel *writer, CpuVariant variant) {
  const Expr *values[] = {variant.serves, variant.common_bytes, variant.share_bytes};
  const Strings texts = spell_sizes(writer, (Exprs){values, COUNT_OF(values), 0});
  write_line(&writer->output->source, "%sreturn (ckg_plan){%d, (void (*)(void))%s, %s, %s};",
             is_true(variant.serves) ? "" : format(writer->arena, "if (%s) ", texts.items[0]), variant.phases,
             variant.name, texts.items[1], texts.items[2]);
}

// The last variant of each target serves every call.
static void write_dispatch(CpuKernel *writer) {
  static const int levels[] = {[CKGEN_TARGET_AVX2] = 2, [CKGEN_TARGET_AVX512] = 3};
  Lines *source = &writer->output->source;
  CkgenTarget open = CKGEN_TARGET_C;
  for (int at = 0; at < writer->variants.count;) {
    const CkgenTarget target = writer->variants.items[at].target;
    const int mark = writer->scope.claims.count;
    change_target(source, open, target, "");
    open = target;
    if (target == CKGEN_TARGET_C && writer->kernel->uses_sleef)
      text_add(
          &source->text,
          "#if CKG_X86\n  if (!ckg_cpu_has_fma()) return (ckg_plan){.phases = CK_DEVICE}; // SLEEF needs it\n#endif\n");
    if (target != CKGEN_TARGET_C) write_line(source, "if (ckg_cpu_level() >= %d) {", levels[target]);
    source->depth += target != CKGEN_TARGET_C;
    for (; at < writer->variants.count && writer->variants.items[at].target == target; at++)
      write_choice(writer, writer->variants.items[at]);
    source->depth -= target != CKGEN_TARGET_C;
    if (target != CKGEN_TARGET_C) write_line(source, "}");
    release_names(&writer->scope, mark);
  }
  change_target(source, open, CKGEN_TARGET_C, "");
  if (open != CKGEN_TARGET_C) write_line(source, "return (ckg_plan){.phases = CK_DEVICE};");
}

void write_plan(CpuKernel *writer) {
  const char *sizes = list(writer, sizes_in(writer, writer->declarations));
  const int mark =
      open_function(writer, format(writer->arena, "CKG_INLINE ckg_plan %s(%s)", writer->plan, *sizes ? sizes : "void"));
  write_size_checks(writer);
  write_dispatch(writer);
  close_function(writer, mark);
}

// For each output, the places in the table of the inputs whose pointer it may have.
static const char **partner_lists(const CpuKernel *writer) {
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  int *places = NEW_ARRAY(arena, int, kernel->parameters.count);
  for (int at = 1; at < kernel->parameters.count; at++)
    places[at] = places[at - 1] + !is_by_value(kernel->tensors.items[at - 1]);
  Strings *partners = NEW_ARRAY(arena, Strings, kernel->parameters.count);
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    PUSH(arena, partners[pair.output], format(arena, "%d, ", places[pair.input]));
  const char **lists = NEW_ARRAY(arena, const char *, kernel->parameters.count);
  for (int at = 0; at < kernel->parameters.count; at++)
    lists[at] = is_output(kernel->tensors.items[at])
                    ? format(arena, "(const int[]){%s-1}", join(arena, partners[at], ""))
                    : "NULL";
  return lists;
}

// Every parameter is named, so that the entries can pass them all on.
void write_check(CpuKernel *writer) {
  Arena *arena = writer->arena;
  const Kernel *kernel = writer->kernel;
  const Tensors tensors = {kernel->tensors.items, kernel->parameters.count, 0};
  Lines *source = &writer->output->source;
  const int mark =
      open_function(writer, format(arena, "CKG_INLINE int %s(%s, const void *%s, int64_t %s)", writer->check,
                                   list(writer, writer->declarations), writer->workspace, writer->bytes));
  Exprs values = {0};
  Strings unused = {0};
  bool strided = false;
  FOR_EACH (const Tensor *, tensor, tensors) {
    strided |= tensor->strided;
    if (is_by_value(tensor)) PUSH(arena, unused, writer->names.items[tensor_at]);
    if (!is_by_value(tensor))
      PUSH(arena, values, tensor_bytes(kernel->pool, tensor, tensor->strided ? tensor->rank - 1 : 0));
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
  int text = 0, stride = tensors.count + kernel->sizes.count, count = 1;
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
  write_line(source, "    {%s, %s, (const int[]){-1}%s},", writer->workspace, writer->bytes, no_rows);
  write_line(source, "};");
  write_line(source, "return ckg_check_%s(%s, %d);", strided ? "views" : "tensors", table, count);
  close_function(writer, mark);
}
