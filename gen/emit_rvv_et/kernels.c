// Writes the device's function for each launch, which unpacks the argument block.
//
// The block's words are the launch's number, its harts and the workspace, and then the kernel's parameters, sizes and
// strides, and the given values.
#include "gen/emit_rvv_et/et.h"

enum { HARTS = 2048, FIRST_ARGUMENT = 3, SPILL_BYTES = 32, MOST_SPILLED_TO_STACK = 1024 };

// A minion issues one instruction a cycle for two harts. Each has 512 bytes of cache, and a stack of 4,160.
static const Machine ET = {.name = "et",
                           .title = "ET-SoC",
                           .register_bytes = 32,
                           .registers = 31,
                           .fuses = true,
                           .flushes = true,
                           .has_fixed_lanes = true,
                           .stack_bytes = 1024,
                           .caches[0].bytes = 1024,
                           .has_only_lanes = true,
                           .divides_roughly = true,
                           .gathers_by_bytes = true,
                           .incoherent_bytes = HART_LINE_BYTES,
                           .workers = HARTS,
                           .masks_accesses = true,
                           .single_issue = true,
                           .phase_cost = 0.4,
                           .task_loop_cost = 0.6,
                           .routines = "et",
                           .issue_width = 1,
                           .load_width = 1,
                           .latency = 2,
                           .library_call = 4,
                           .division_slots = 16,
                           .caches[0].refill_bytes = 32};

const Dialect ET_DIALECT = {.machine = &ET, .attribute = ""};

// Lowering ------------------------------------------------------------------------------------------------------------

static int frame_bytes(Frame frame) { return 2 * SPILL_BYTES * (frame.wide_spills + (frame.spills + 1) / 2); }

// Spills that the stack has no room for go before the rest of the workspace.
GridProgram lower_for_et(Arena *arena, const Schedule *schedule, const Routines *routines) {
  GridProgram program = lower_harts(arena, schedule, routines);
  int most = 0;
  for (int at = 0; at < program.launches.count; at++) {
    Launch *launch = &program.launches.items[at];
    Steps opening, steps;
    launch->function = select_steps(arena, launch->function, &opening, &steps);
    const Frame frame = allocate_registers(arena, opening, steps);
    launch->spills = frame.spills;
    launch->wide_spills = frame.wide_spills;
    if (frame_bytes(frame) > MOST_SPILLED_TO_STACK) most = (int)greater(most, frame_bytes(frame));
  }
  for (int at = 0; at < program.launches.count; at++) program.launches.items[at].spill_bytes = most;
  Pool *pool = schedule->kernel->pool;
  if (most)
    program.workspace_bytes =
        expr_binary(pool, OP_COUNT_SUM, program.workspace_bytes, expr_integer(pool, (int64_t)most * HARTS));
  return program;
}

// Launches ------------------------------------------------------------------------------------------------------------

typedef struct {
  Lines *lines;
  const Speller *speller;
  const Launch *launch;
  Scope scope;
  Strings names; // of the function's parameters
  int workspace; // its place among them; the share, the shares and the shared spans follow
} Entry;

static const char *declaration(const Entry *entry, int at) {
  const Instruction *parameter = entry->launch->function->parameters.items[at];
  return format(entry->speller->arena, "%s%s %s%s", parameter->constant ? "const " : "",
                ckgen_dtype(parameter->dtype)->c_type, parameter->type == TYPE_POINTER ? "*" : "",
                entry->names.items[at]);
}

static void declare_spills(Entry *entry) {
  const Launch *launch = entry->launch;
  const char *workspace = entry->names.items[entry->workspace];
  if (frame_bytes((Frame){launch->spills, launch->wide_spills}) > MOST_SPILLED_TO_STACK) {
    write_line(entry->lines, "int64_t (*const ckg_wide_spills)[8] = (void *)(%s - %d * (%s + 1));", workspace,
               launch->spill_bytes, entry->names.items[entry->workspace + 1]);
    if (launch->spills)
      write_line(entry->lines, "int32_t (*const ckg_spills)[8] = (void *)(ckg_wide_spills + %d);", launch->wide_spills);
    return;
  }
  if (launch->wide_spills) write_line(entry->lines, "int64_t ckg_wide_spills[%d][8];", launch->wide_spills);
  if (launch->spills) write_line(entry->lines, "_Alignas(32) int32_t ckg_spills[%d][8];", launch->spills);
}

static void write_work(Entry *entry, const char *name) {
  Arena *arena = entry->speller->arena;
  Strings declarations = {0};
  for (int at = 0; at < entry->names.count; at++) PUSH(arena, declarations, declaration(entry, at));
  write_line(entry->lines, "CKG_INLINE void %s(%s) {", name, join(arena, declarations, ", "));
  entry->lines->depth++;
  declare_spills(entry);
  write_body(entry->lines, entry->speller, &entry->scope, entry->launch->function, entry->names, NULL);
  entry->lines->depth--;
  write_line(entry->lines, "}");
}

// `is_needed` is NULL if all words are.
static void unpack_block(const Entry *entry, const KernelWriter *writer, const bool *is_needed) {
  Arena *arena = entry->speller->arena;
  const Kernel *kernel = writer->kernel;
  for (int at = 0; at <= entry->workspace; at++) {
    if (is_needed && !is_needed[at]) continue;
    const bool is_pointer = entry->launch->function->parameters.items[at]->type == TYPE_POINTER;
    const CkgenDtypeInfo *own = at < kernel->parameters.count ? ckgen_dtype(kernel->parameters.items[at].dtype) : NULL;
    const char *cast = is_pointer                            ? "(void *)"
                       : own && !own->real && own->bytes < 8 ? format(arena, "(%s)", own->c_type)
                                                             : "";
    const char *word = format(arena, "ckg_block[%d]", at < entry->workspace ? FIRST_ARGUMENT + at : FIRST_ARGUMENT - 1);
    if (at == entry->workspace && entry->launch->spill_bytes)
      word = format(arena, "(%s + %lld)", word, (long long)entry->launch->spill_bytes * HARTS);
    write_line(entry->lines, "%s = %s%s;", declaration(entry, at), cast, word);
  }
}

// The work is compiled once for the usual call, in which every test of a span is decided, and once for any other.
// Each has a frame of its own.
static void write_choice(Lines *lines, const Launch *launch, const char *name, const char *work) {
  static const char parameters[] = "const int64_t *block, int64_t share, int64_t shares";
  write_line(lines, "CKG_APART void %s_usual(%s) {", work, parameters);
  write_line(lines, "  CKG_PROLOGUE;");
  write_line(lines, "  %s_unpack(block, share, shares, %lld);", work, (long long)launch->usually_shared);
  text_add(&lines->text, "}\n\n");
  if (launch->spans.count) {
    write_line(lines, "CKG_RARE void %s_any(%s, int64_t shared) {", work, parameters);
    write_line(lines, "  CKG_PROLOGUE;");
    write_line(lines, "  %s_unpack(block, share, shares, shared);", work);
    text_add(&lines->text, "}\n\n");
  }
  write_line(lines, "CKG_LAUNCH %s(%s) {", name, parameters);
  if (launch->spans.count) {
    write_line(lines, "  const int64_t shared = %s_shared(block);", work);
    write_line(lines, "  if (shared != %lld) %s_any(block, share, shares, shared);", (long long)launch->usually_shared,
               work);
  }
  write_line(lines, "  %s%s_usual(block, share, shares);", launch->spans.count ? "else " : "", work);
  write_line(lines, "}");
}

// A function of its own, so that its list takes none of the work's stack.
static void write_measure(Entry *entry, const KernelWriter *writer, const char *work) {
  Arena *arena = entry->speller->arena;
  const Launch *launch = entry->launch;
  Strings measures = {0}, rows = {0};
  text_add(&entry->lines->text, "\n");
  write_line(entry->lines, "CKG_APART int64_t %s_shared(const int64_t *ckg_block) {", work);
  entry->lines->depth++;
  bool *is_needed = NEW_ARRAY(arena, bool, entry->workspace + 1);
  for (int at = 0; at < entry->workspace; at++) is_needed[at] = launch->measure->parameters.items[at]->live;
  FOR_EACH (int, parameter, launch->spans)
    if (parameter >= 0) is_needed[parameter] = true;
  unpack_block(entry, writer, is_needed);
  write_body(entry->lines, entry->speller, &entry->scope, launch->measure, entry->names, &measures);
  FOR_EACH (int, parameter, launch->spans)
    PUSH(arena, rows,
         format(arena, "{%s, %s, %s}", parameter < 0 ? "0" : entry->names.items[parameter],
                measures.items[(ptrdiff_t)2 * parameter_at], measures.items[2 * parameter_at + 1]));
  write_line(entry->lines, "return ckg_find_shared((ckg_span[]){%s}, %d);", join(arena, rows, ", "), rows.count);
  entry->lines->depth--;
  write_line(entry->lines, "}");
}

// A launch's number is a checksum of its code, so that an image from an older file refuses the block.
const char *write_et_launch(KernelWriter *writer, Lines *lines, const Speller *speller, const char *name,
                            const Launch *launch, int given) {
  Arena *arena = speller->arena;
  Entry entry = {lines, speller, launch, {.arena = arena}, {0}, writer->names.count + given};
  const size_t start = lines->text.length;
  map_put_name(arena, &entry.scope.taken, name, name);
  FOR_EACH (const Instruction *, parameter, launch->function->parameters)
    PUSH(arena, entry.names, claim_name(&entry.scope, parameter->name, false));
  write_work(&entry, name);
  if (launch->spans.count) write_measure(&entry, writer, name);
  text_add(&lines->text, "\n");
  write_line(lines, "CKG_INLINE void %s_unpack(const int64_t *ckg_block, int64_t %s) {", name,
             join(arena, slice(entry.names, entry.workspace + 1, 3), ", int64_t "));
  lines->depth++;
  unpack_block(&entry, writer, NULL);
  write_line(lines, "%s(%s);", name, join(arena, entry.names, ", "));
  lines->depth--;
  text_add(&lines->text, "}\n\n");
  const char *outer = format(writer->output->arena, "%s_%08x", name, checksum(lines->text.bytes + start));
  write_choice(lines, launch, outer, name);
  return outer;
}
