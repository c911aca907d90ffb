// Writes a kernel's variants, and the entries that check a call, choose a variant and run it.
#include "gen/emit_x86/x86.h"

enum { ENTRY_PLAIN, ENTRY_WORKSPACE, ENTRY_PHASES, ENTRY_SHARE };

const char *const ENTRY_SUFFIXES[ENTRY_COUNT] = {"", "_workspace", "_phases", "_share"};

static Strings slice(Strings strings, int first, int count) {
  return (Strings){count ? strings.items + first : NULL, count, 0};
}

static Strings sizes_in(const CpuKernel *writer, Strings all) {
  return slice(all, writer->kernel->parameters.count, writer->kernel->sizes.count);
}

static const char *list(const CpuKernel *writer, Strings parts) { return join(writer->arena, parts, ", "); }

static void add_parameter(CpuKernel *writer, const char *type, const char *wanted) {
  PUSH(writer->arena, writer->names, claim_name(&writer->scope, wanted, false));
  PUSH(writer->arena, writer->declarations, format(writer->arena, "%s%s", type, LAST(writer->names)));
}

// A name at file level, which the kernel's own parameters and values must not hide.
static const char *claim_global(CpuKernel *writer, const char *suffix) {
  CpuOutput *output = writer->output;
  for (const char *wanted = format(output->arena, "%s_%s", writer->kernel->name, suffix);;
       wanted = format(output->arena, "%s_", wanted)) {
    const char *name = claim_name(&output->names, wanted, false);
    if (map_get_name(&writer->scope.taken, name)) continue;
    map_put_name(writer->arena, &writer->scope.taken, name, name);
    return name;
  }
}

void begin_cpu_kernel(CpuKernel *writer, CpuOutput *output, const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  *writer = (CpuKernel){.output = output, .kernel = kernel, .arena = arena, .scope.arena = arena};
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    const bool pointer = !is_by_value(kernel->tensors.items[parameter_at]);
    const char *constness = pointer && parameter.direction == CKGEN_IN ? "const " : "";
    add_parameter(writer, format(arena, "%s%s %s", constness, ckgen_dtype(parameter.dtype)->c_type, pointer ? "*" : ""),
                  parameter.name);
  }
  FOR_EACH (CkgenSize, size, kernel->sizes) add_parameter(writer, "int64_t ", size.name);
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    for (int at = 0; tensor->strided && at < tensor->rank - 1; at++)
      add_parameter(writer, "int64_t ", stride_name(arena, tensor, at));
  writer->workspace = claim_name(&writer->scope, "workspace", false);
  writer->bytes = claim_name(&writer->scope, "bytes", false);
  writer->phase = claim_name(&writer->scope, "phase", false);
  writer->share = claim_name(&writer->scope, "share", false);
  writer->shares = claim_name(&writer->scope, "shares", false);
  writer->plan = claim_global(writer, "plan");
  writer->check = claim_global(writer, "check");
  writer->body_type = claim_global(writer, "variant");
  text_print(&output->source.text, "\n// ---- %s\n", kernel->name);
}

const char *entry_prototype(const CpuKernel *writer, int entry) {
  Arena *arena = writer->arena;
  const char *name = format(arena, "%s%s%s", writer->output->prefix, writer->kernel->name, ENTRY_SUFFIXES[entry]);
  const char *all = list(writer, writer->declarations), *sizes = list(writer, sizes_in(writer, writer->declarations));
  switch (entry) {
  case ENTRY_PLAIN: return format(arena, "int %s(%s)", name, all);
  case ENTRY_WORKSPACE: return format(arena, "int64_t %s(%s%sint %s)", name, sizes, *sizes ? ", " : "", writer->shares);
  case ENTRY_PHASES: return format(arena, "int %s(%s)", name, *sizes ? sizes : "void");
  default:
    return format(arena, "int %s(%s, void *%s, int64_t %s, int %s, int %s, int %s)", name, all, writer->workspace,
                  writer->bytes, writer->phase, writer->share, writer->shares);
  }
}

// Variants ------------------------------------------------------------------------------------------------------------

static const char *variant_parameters(const CpuKernel *writer) {
  return format(writer->arena, "%s, uint8_t *%s, int64_t %s, int64_t %s, int64_t %s",
                list(writer, writer->declarations), writer->workspace, writer->phase, writer->share, writer->shares);
}

// Opens or closes the part that needs x86, as the last target gives way to the next.
static void change_target(Lines *lines, CkgenTarget from, CkgenTarget to, const char *gap) {
  if (from == CKGEN_TARGET_C && to != CKGEN_TARGET_C) text_print(&lines->text, "%s#if CKG_X86\n", gap);
  if (from != CKGEN_TARGET_C && to == CKGEN_TARGET_C) text_print(&lines->text, "%s#endif\n", gap);
}

static CkgenTarget last_target(CpuVariants variants) { return variants.count ? LAST(variants).target : CKGEN_TARGET_C; }

void write_cpu_variant(CpuKernel *writer, Arena *scratch, CkgenTarget target, const int64_t *sizes,
                       const Program *program) {
  Arena *arena = writer->arena;
  Pool *pool = writer->kernel->pool;
  Lines *source = &writer->output->source;
  const Schedule *schedule = program->schedule;
  const Speller speller = {scratch, &writer->output->support, cpu_dialect(target), writer->kernel->real};
  CpuVariant variant = {target,
                        speller.dialect->machine->name,
                        expr_truth(pool, true),
                        program->common_bytes,
                        program->share_bytes,
                        schedule->phases.count};
  FOR_EACH (CkgenSize, size, writer->kernel->sizes) {
    if (sizes[size_at] < 0 || size.fixed >= 0) continue;
    const Expr *matches =
        expr_binary(pool, OP_EQUAL, expr_size(pool, size_at, size.name), expr_integer(pool, sizes[size_at]));
    variant.serves = expr_binary(pool, OP_AND, variant.serves, matches);
    variant.name = format(arena, "%s_%s%lld", variant.name, size.name, (long long)sizes[size_at]);
  }
  if (schedule->only_if) variant.serves = expr_binary(pool, OP_AND, variant.serves, schedule->only_if);
  variant.name = claim_global(writer, format(arena, "%s%s", variant.name, schedule->only_if ? "_short" : ""));
  change_target(source, last_target(writer->variants), target, "\n");
  PUSH(arena, writer->variants, variant);

  Lines lines = {.text.arena = scratch};
  const char *summary = summarise_schedule(scratch, schedule);
  write_line(&lines, "// %s for %s%s%s.%s%s", writer->kernel->name, speller.dialect->machine->title,
             is_true(variant.serves) ? "" : ", if ", is_true(variant.serves) ? "" : expr_text(scratch, variant.serves),
             *summary ? "  " : "", summary);
  write_line(&lines, "%sstatic void %s(%s) {", speller.dialect->attribute, variant.name, variant_parameters(writer));
  Scope scope = {.arena = scratch};
  Strings names = {0};
  const char *more[] = {writer->workspace, writer->phase, writer->share, writer->shares};
  FOR_EACH (const char *, name, writer->names) PUSH(scratch, names, name);
  for (int at = 0; at < COUNT_OF(more); at++) PUSH(scratch, names, more[at]);
  FOR_EACH (const char *, name, names) map_put_name(scratch, &scope.taken, name, name);
  lines.depth++;
  write_body(&lines, &speller, &scope, program->function, names, NULL);
  text_print(&source->text, "\n%s}\n", lines.text.bytes);
}

// Plans and checks ----------------------------------------------------------------------------------------------------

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

// `a || b`, unless `b` is already among the terms of `a`.
static const Expr *or_once(Pool *pool, Map *terms, const Expr *a, const Expr *b) {
  if (map_get(terms, b)) return a;
  map_put(pool->arena, terms, b, b);
  return expr_binary(pool, OP_OR, a, b);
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
  const Expr *zero = expr_integer(pool, 0), *overflows = expr_truth(pool, false), *stores = overflows;
  Map terms = {0};
  for (int at = 0; at < kernel->parameters.count; at++) {
    const Expr *bytes = tensor_bytes(pool, kernel->tensors.items[at], 0);
    overflows = or_once(pool, &terms, overflows, expr_binary(pool, OP_LESS, bytes, zero));
    if (is_output(kernel->tensors.items[at]))
      stores = or_once(pool, &terms, stores, expr_binary(pool, OP_NOT_EQUAL, bytes, zero));
  }
  const Expr *conditions[] = {overflows, expr_unary(pool, OP_NOT, stores)};
  const Strings texts = spell_sizes(writer, (Exprs){conditions, 2, 0});
  if (!is_integer_constant(overflows, 0))
    write_line(source, "if (%s) return (ckg_plan){.phases = CK_BAD_SIZE};", texts.items[0]);
  if (!is_true(stores)) write_line(source, "if (%s) return (ckg_plan){.phases = 1};", texts.items[1]);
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

static int open_function(CpuKernel *writer, const char *prototype) {
  Lines *source = &writer->output->source;
  text_add(&source->text, "\n");
  write_line(source, "%s {", prototype);
  source->depth++;
  return writer->scope.claims.count;
}

static void close_function(CpuKernel *writer, int mark) {
  writer->output->source.depth--;
  write_line(&writer->output->source, "}");
  release_names(&writer->scope, mark);
}

static void write_plan(CpuKernel *writer) {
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
static void write_check(CpuKernel *writer) {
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

// Entries -------------------------------------------------------------------------------------------------------------

typedef struct {
  const char *arguments, *planned; // the kernel's arguments, and the call that gives its plan
  const char *plan, *error, *needed;
} EntryNames;

static void write_plain_entry(CpuKernel *writer, EntryNames names) {
  Lines *source = &writer->output->source;
  bool allocates = false;
  FOR_EACH (CpuVariant, variant, writer->variants)
    allocates |= !is_integer_constant(variant.common_bytes, 0) || !is_integer_constant(variant.share_bytes, 0);
  const int mark = open_function(writer, entry_prototype(writer, ENTRY_PLAIN));
  write_line(source, "const ckg_plan %s = %s;", names.plan, names.planned);
  write_line(source, "const int %s = %s.phases < 0 ? %s.phases : %s(%s, NULL, 0);", names.error, names.plan, names.plan,
             writer->check, names.arguments);
  write_line(source, "if (%s || !%s.run) return %s;", names.error, names.plan, names.error);
  if (allocates) {
    write_line(source, "const int64_t %s = ckg_workspace_bytes(%s, 1);", names.needed, names.plan);
    write_line(source, "if (%s < 0) return (int)%s;", names.needed, names.needed);
    write_line(source, "void *const %s = ckg_allocate(%s);", writer->workspace, names.needed);
    write_line(source, "if (%s && !%s) return CK_NO_MEMORY;", names.needed, writer->workspace);
  }
  write_line(source, "for (int %s = 0; %s < %s.phases; %s++)", writer->phase, writer->phase, names.plan, writer->phase);
  write_line(source, "  ((%s *)%s.run)(%s, %s, %s, 0, 1);", writer->body_type, names.plan, names.arguments,
             allocates ? format(writer->arena, "ckg_align(%s)", writer->workspace) : "NULL", writer->phase);
  if (allocates) write_line(source, "free(%s);", writer->workspace);
  write_line(source, "return 0;");
  close_function(writer, mark);
}

static void write_share_entries(CpuKernel *writer, EntryNames names) {
  Lines *source = &writer->output->source;
  int mark = open_function(writer, entry_prototype(writer, ENTRY_WORKSPACE));
  write_line(source, "return ckg_workspace_bytes(%s, %s);", names.planned, writer->shares);
  close_function(writer, mark);

  mark = open_function(writer, entry_prototype(writer, ENTRY_PHASES));
  write_line(source, "return %s.phases;", names.planned);
  close_function(writer, mark);

  mark = open_function(writer, entry_prototype(writer, ENTRY_SHARE));
  write_line(source, "const ckg_plan %s = %s;", names.plan, names.planned);
  write_line(source, "const int64_t %s = ckg_check_share(%s, %s, %s, %s, %s);", names.needed, names.plan, writer->bytes,
             writer->phase, writer->share, writer->shares);
  write_line(source, "const int %s = %s < 0 ? (int)%s : %s(%s, %s, %s);", names.error, names.needed, names.needed,
             writer->check, names.arguments, writer->workspace, names.needed);
  write_line(source, "if (%s || !%s.run) return %s;", names.error, names.plan, names.error);
  write_line(source, "((%s *)%s.run)(%s, ckg_align(%s), %s, %s, %s);", writer->body_type, names.plan, names.arguments,
             writer->workspace, writer->phase, writer->share, writer->shares);
  write_line(source, "return 0;");
  close_function(writer, mark);
}

void end_cpu_kernel(CpuKernel *writer) {
  Lines *source = &writer->output->source;
  change_target(source, last_target(writer->variants), CKGEN_TARGET_C, "\n");
  text_add(&source->text, "\n");
  write_line(source, "typedef void %s(%s);", writer->body_type, variant_parameters(writer));
  write_plan(writer);
  write_check(writer);
  EntryNames names = {.arguments = list(writer, writer->names)};
  names.planned = format(writer->arena, "%s(%s)", writer->plan, list(writer, sizes_in(writer, writer->names)));
  names.plan = claim_name(&writer->scope, "plan", false);
  names.error = claim_name(&writer->scope, "error", false);
  names.needed = claim_name(&writer->scope, "needed", false);
  write_plain_entry(writer, names);
  write_share_entries(writer, names);
  write_declarations(writer);
}
