// The list of passes and of targets, and the entries that run them: generate, explain and dump.
#include "gen/conditions.h"
#include "gen/device.h"
#include "gen/emit_llvm/llvm.h"
#include "gen/fortran.h"
#include "gen/ir/notation.h"
#include "gen/ir/packing.h"
#include "gen/map/map.h"
#include "gen/normalise/normalise.h"
#include "gen/rewrite/rewrite.h"
#include "gen/symbols.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef enum { PASS_CHECK, PASS_NORMALISE, PASS_NEST, PASS_MAP, PASS_LOWER, PASS_COUNT } Pass;

static const char *const PASS_NAMES[PASS_COUNT] = {"check", "normalise", "nest", "map", "lower"};

typedef enum { GOAL_CODE, GOAL_LLVM, GOAL_DEVICE, GOAL_EXPLANATION, GOAL_DUMP, GOAL_STRATEGIES } Goal;

typedef struct {
  const CkgenSpec *spec;
  CkgenOptions options;
  Goal goal;
  Pass last_pass;
  const char *pass_name;
  Arena *arena, *kernel_arena, *variant_arena;
  Lines header;
  CpuOutput cpu_output;
  DeviceOutput device_outputs[CKGEN_TARGET_COUNT];
  CpuKernel cpu;
  DeviceKernel device;
  const Kernel *kernel; // the one at hand, with no size fixed
  const File *wide_prelude;
  bool names_targets;
  uint32_t holders; // the targets that could hold some kernel
  const char *first_notes[CKGEN_TARGET_COUNT];
  Text text, notes;
  Strings strategies;
  bool is_for_one_call; // only the variant that `sizes` take is wanted
  const int64_t *sizes;
  int extensions;             // of the CPU that makes that call
  CkgenConditions conditions; // that chose it
  CkgenDeviceCode *code;
  CkgenFiles files; // allocated last, when nothing else can fail
} Job;

static bool wants_device(const Job *job, CkgenTarget target) {
  return job->options.targets >> target & 1 && device_of(target);
}

static bool dumps(const Job *job, Pass pass) { return job->goal == GOAL_DUMP && job->last_pass == pass; }

// Variants ------------------------------------------------------------------------------------------------------------

typedef struct {
  const int64_t *sizes; // -1 for one that is not fixed
  const char *label;
  const Kernel *kernel;
  Orders orders;
} Variant;

typedef VECTOR(Variant) Variants;

// The general kernel comes after the specialized ones.
int ckgen_find_specialization(const CkgenKernel *kernel, const int64_t *sizes) {
  for (int number = 0; number < kernel->specialization_count; number++) {
    const int64_t *values = kernel->specializations + (ptrdiff_t)number * kernel->size_count;
    int at = 0;
    while (at < kernel->size_count && (values[at] < 0 || values[at] == sizes[at])) at++;
    if (at == kernel->size_count) return number;
  }
  return kernel->specialization_count;
}

// One for each specialization that is wanted. A size that a define fixes is constant in all.
static Variants list_variants(const Job *job, const CkgenKernel *description, const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  const int combinations = description->specialization_count;
  Variants variants = {0};
  for (int number = 0; number <= combinations; number++) {
    if (job->is_for_one_call && number != ckgen_find_specialization(description, job->sizes)) continue;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
    Text label = {.arena = arena};
    FOR_EACH (CkgenSize, size, kernel->sizes) {
      sizes[size_at] = number < combinations && size.fixed < 0
                           ? description->specializations[number * kernel->sizes.count + size_at]
                           : size.fixed;
      if (sizes[size_at] >= 0) text_print(&label, ", %s = %lld", size.name, (long long)sizes[size_at]);
    }
    Kernel *variant = substitute_kernel(kernel, NULL, sizes);
    variant->is_fallback = combinations && number == combinations;
    const Orders orders = order_sums(variant);
    FOR_EACH (Order, order, orders) verify_kernel(order.kernel, true);
    PUSH(arena, variants, (Variant){sizes, text_string(&label), variant, orders});
  }
  return variants;
}

// Only a job that needs the f64 bodies pays for parsing them.
static const File *prelude_for(Job *job, Type real) {
  if (real == TYPE_F32) return job->spec->unit.prelude;
  if (!job->wide_prelude) job->wide_prelude = parse_wide_prelude(job->arena);
  return job->wide_prelude;
}

static Routines expand_routines(Job *job, const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Routines routines = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      const Op op = op_of(node);
      if (!is_function(op) || routines.on_lanes[op]) continue;
      const File *prelude = prelude_for(job, kernel->real);
      routines.on_lanes[op] =
          check_routine(kernel->pool, prelude, format(arena, "vector_%s", op_info(op)->name), kernel->real);
      if (op == OP_EXP && kernel->real == TYPE_F32)
        routines.on_lanes[OP_EXP_OF_DROP] = check_routine(kernel->pool, prelude, "vector_exp_of_drop", TYPE_F32);
      if (op_info(op)->kind == KIND_COMPOSITE)
        routines.over_library[op] =
            check_routine(kernel->pool, prelude, format(arena, "library_%s", op_info(op)->name), kernel->real);
    }
  }
  return routines;
}

static Routines routines_for(const Job *job, const Kernel *kernel, Routines routines, const Machine *machine) {
  const File *prelude = job->spec->unit.prelude;
  for (Op op = 0; op < OP_COUNT; op++) {
    const char *name =
        routines.on_lanes[op] ? format(kernel->pool->arena, "%s_%s", machine->routines, op_info(op)->name) : NULL;
    if (name && map_get_name(&prelude->names[SPACE_FUNCTION], name))
      routines.on_device[op] = check_routine(kernel->pool, prelude, name, TYPE_F32);
  }
  return routines;
}

static void note_strategies(Job *job, const Schedule *schedule) {
  FOR_EACH (Choice, choice, schedule->choices)
    FOR_EACH (Option, option, choice.options)
      if (!has_string(job->strategies, option.name))
        PUSH(job->arena, job->strategies, format(job->arena, "%s", option.name));
}

// The condition on the sizes under which a call may take a schedule of a variant. One that stands alone tests nothing.
static const Expr *calls_served(const Job *job, Variant variant, const Schedule *schedule) {
  Pool *pool = variant.kernel->pool;
  const Expr *serves = expr_truth(pool, true);
  if (job->is_for_one_call) return serves;
  FOR_EACH (CkgenSize, size, variant.kernel->sizes)
    if (variant.sizes[size_at] >= 0 && size.fixed < 0)
      serves = expr_binary(
          pool, OP_AND, serves,
          expr_binary(pool, OP_EQUAL, expr_size(pool, size_at, size.name), expr_integer(pool, variant.sizes[size_at])));
  return schedule->only_if ? expr_binary(pool, OP_AND, serves, schedule->only_if) : serves;
}

static Schedules keep_wanted(Job *job, Schedules schedules) {
  if (!job->is_for_one_call) return schedules;
  job->conditions = write_conditions(job->arena, schedules);
  return (Schedules){&schedules.items[choose_variant(job->arena, job->conditions, job->sizes)], 1, 0};
}

static void lower_for_cpu(Job *job, const Routines *routines, const Target *target, Variant variant,
                          const Schedule *schedule) {
  Arena *arena = job->variant_arena;
  const Program program = lower(arena, schedule, routines);
  verify_function(arena, program.function);
  if (dumps(job, PASS_LOWER)) dump_function(&job->text, program.function);
  if (job->goal == GOAL_CODE)
    write_cpu_variant(&job->cpu, arena, target->cpu, variant.sizes, calls_served(job, variant, schedule), &program);
  if (job->goal == GOAL_LLVM) text_add(&job->text, write_llvm_module(job->kernel, arena, &program));
}

static void lower_for_device(Job *job, const Routines *routines, const Target *target, Variant variant,
                             const Schedule *schedule) {
  Arena *arena = job->variant_arena;
  const GridProgram program = target->device->lower(arena, schedule, routines);
  FOR_EACH (Launch, launch, program.launches)
    if (dumps(job, PASS_LOWER)) dump_function(&job->text, launch.function);
  if (job->goal != GOAL_DUMP)
    write_device_variant(&job->device, arena, variant.sizes, calls_served(job, variant, schedule), &program);
}

static Schedules map_variant(const Job *job, const Target *target, Variant variant) {
  Arena *arena = job->variant_arena;
  Schedules all = {0};
  FOR_EACH (Order, order, variant.orders) {
    const Kernel *dots = with_dot_products(order.kernel, machine_in(target));
    const Schedules own =
        target->map(arena, with_packed_places(dots ? dots : order.kernel), machine_in(target), job->options.strategy);
    FOR_EACH (Schedule *, schedule, own) {
      schedule->only_if = both_needs(variant.kernel->pool, order.only_if, schedule->only_if);
      PUSH(arena, all, schedule);
    }
  }
  return all;
}

static void compile_variant(Job *job, const Routines *routines, const Target *target, Variant variant) {
  Arena *arena = job->variant_arena;
  const Machine *machine = machine_in(target);
  const Schedules schedules = keep_wanted(job, map_variant(job, target, variant));
  FOR_EACH (const Schedule *, schedule, schedules) {
    verify_schedule(arena, schedule);
    if (job->goal == GOAL_EXPLANATION || job->goal == GOAL_DUMP)
      text_print(&job->text, "\n  %s for %s%s%s%s:\n", variant.kernel->name, machine->name, variant.label,
                 schedule->only_if ? ", if " : "", schedule->only_if ? expr_text(arena, schedule->only_if) : "");
    if (job->goal == GOAL_STRATEGIES) note_strategies(job, schedule);
    if (job->goal == GOAL_EXPLANATION) explain_schedule(&job->text, schedule);
    if (dumps(job, PASS_MAP)) dump_schedule(&job->text, schedule);
    if (job->last_pass == PASS_MAP) continue;
    (target->device ? lower_for_device : lower_for_cpu)(job, routines, target, variant, schedule);
  }
  arena_clear(arena);
}

// Kernels -------------------------------------------------------------------------------------------------------------

// The passes that no target or size affects.
static const Kernel *prepare_kernel(Job *job, int number) {
  // An open spec is shared, and passes add to a kernel's pool, so each job checks its own copy.
  Arena *arena = job->kernel_arena;
  const Kernel *checked = check_kernel(arena, &job->spec->unit, job->spec->syntaxes.items[number]);
  if (dumps(job, PASS_CHECK)) dump_kernel(&job->text, checked);
  Kernel *normal = normalise(checked);
  share_reductions(normal);
  order_twin_sums(normal);
  choose_roundings(normal);
  group_factors(normal);
  verify_kernel(normal, true);
  if (dumps(job, PASS_NORMALISE)) dump_kernel(&job->text, normal);
  Kernel *joined = join_axes(normal);
  // The backward pass will want the inputs of a kernel that saves.
  if (!joined->saves) find_in_place_pairs(joined);
  narrow_extents(joined);
  verify_kernel(joined, true);
  if (dumps(job, PASS_NEST)) {
    dump_kernel(&job->text, joined);
    text_add(&job->text, "loops\n");
    dump_nests(&job->text, build_nests(arena, profile_stages(arena, joined), NULL, 1, FUSE_ALL));
  }
  return joined;
}

static void introduce(Text *out, const Kernel *kernel) {
  if (kernel->body_text) text_print(out, "%s%s", out->length ? "\n" : "", kernel_text(kernel));
  text_print(out, "%skernel %s, computed in %s%s\n", out->length ? "\n" : "", kernel->name, type_name(kernel->real),
             kernel->strict ? " with strict numerics" : "");
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    text_print(out, "  in place: %s may be %s\n", kernel->tensors.items[pair.output]->name,
               kernel->tensors.items[pair.input]->name);
}

static int count_wanted_extensions(const Job *job, Variants variants) {
  if (job->options.strategy && same_name(job->options.strategy, EVERY_CPU)) return 0;
  FOR_EACH (Variant, variant, variants)
    if (has_dot_products(variant.kernel)) return job->is_for_one_call ? job->extensions : INT_MAX;
  return 0;
}

// The best comes first, and one call needs no other.
static void compile_extended(Job *job, const Routines *routines, Target target, Variants variants, int extensions) {
  if (extensions && target.cpu->extension) {
    compile_extended(job, routines, (Target){target.map, target.cpu->extension, NULL}, variants, extensions - 1);
    if (job->is_for_one_call) return;
  }
  FOR_EACH (Variant, variant, variants) compile_variant(job, routines, &target, variant);
}

static void compile_for_cpu(Job *job, const Kernel *kernel, const Routines *routines, Variants variants) {
  if (job->goal == GOAL_CODE) {
    begin_cpu_kernel(&job->cpu, &job->cpu_output, kernel);
    describe_kernel(&job->cpu.writer);
  }
  job->kernel = kernel;
  for (int number = CKGEN_TARGET_COUNT - 1; number >= 0; number--) {
    if (!(job->options.targets & CKGEN_CPU_TARGETS & 1U << number)) continue;
    const Target *target = target_of((CkgenTarget)number);
    compile_extended(job, routines, *target, variants,
                     target->cpu->extension ? count_wanted_extensions(job, variants) : 0);
  }
  if (job->goal == GOAL_CODE) end_cpu_kernel(&job->cpu);
}

static bool device_holds(Job *job, CkgenTarget target, const Kernel *kernel) {
  const char *obstacle = device_of(target)->find_obstacle(kernel), *name = ckgen_target_name(target);
  if (!obstacle) {
    job->holders |= 1U << target;
    return true;
  }
  const char *note = format(job->arena, "kernel '%s' is left out for %s, as %s", kernel->name, name, obstacle);
  text_print(&job->notes, "%s\n", note);
  if (!job->first_notes[target]) job->first_notes[target] = note;
  if (job->goal == GOAL_EXPLANATION)
    text_print(&job->text, "\n  %s is left out for %s, as %s\n", kernel->name, name, obstacle);
  return false;
}

static void compile_for_device(Job *job, CkgenTarget target, const Kernel *kernel, const Routines *routines,
                               Variants variants, bool describes) {
  const Device *device = device_of(target);
  DeviceOutput *output = &job->device_outputs[target];
  if (job->goal == GOAL_CODE || job->goal == GOAL_DEVICE) begin_device_kernel(&job->device, output, kernel);
  if (job->goal == GOAL_CODE && describes) describe_kernel(&job->device.writer);
  const Routines own = routines_for(job, kernel, *routines, machine_of(target));
  FOR_EACH (Variant, variant, variants) compile_variant(job, &own, target_of(target), variant);
  if (job->goal == GOAL_CODE) device->write_launcher(&job->device);
  if (job->goal != GOAL_DEVICE) return;
  job->code = NEW(job->arena, CkgenDeviceCode);
  *job->code = (CkgenDeviceCode){.arena = job->arena, .kernel = kernel, .signature = signature_text(kernel)};
  FOR_EACH (DeviceVariant, variant, job->device.variants) {
    variant.code = device->complete_source(output, variant.code);
    PUSH(job->arena, job->code->variants, variant);
  }
}

static void compile_kernel(Job *job, int number) {
  const Kernel *kernel = prepare_kernel(job, number);
  if (job->last_pass < PASS_MAP) return;
  const Routines routines = expand_routines(job, kernel);
  const Variants variants = list_variants(job, ckgen_kernel(job->spec, number), kernel);
  if (job->goal == GOAL_EXPLANATION) introduce(&job->text, kernel);
  bool is_described = job->options.targets & CKGEN_CPU_TARGETS;
  if (is_described) compile_for_cpu(job, kernel, &routines, variants);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++) {
    if (!wants_device(job, target) || !device_holds(job, target, kernel)) continue;
    compile_for_device(job, target, kernel, &routines, variants, !is_described);
    is_described = true;
  }
}

// Entries -------------------------------------------------------------------------------------------------------------

// Copies the results out of the arena. `parts` has each file's name and then its text.
static void hand_over(Job *job, const char *const *parts, int count) {
  CkgenFiles files = {calloc((size_t)count, sizeof(CkgenFile)), 0, strdup(text_string(&job->notes))};
  bool copied = files.files && files.notes;
  for (; copied && files.count < count; files.count++, parts += 2) {
    files.files[files.count] = (CkgenFile){strdup(parts[0]), strdup(parts[1]), strlen(parts[1])};
    copied = files.files[files.count].name && files.files[files.count].text;
  }
  if (!copied) {
    ckgen_free_files(&files);
    fail(job->arena, CKGEN_FAULT_OTHER, "out of memory");
  }
  job->files = files;
}

static Pass find_pass(Arena *arena, const char *name) {
  for (Pass pass = 0; pass < PASS_COUNT; pass++)
    if (same_name(name, PASS_NAMES[pass])) return pass;
  fail(arena, CKGEN_FAULT_OPTION, "there is no pass '%s'; the passes are %s", name,
       join(arena, (Strings){(const char **)PASS_NAMES, PASS_COUNT, 0}, ", "));
}

static void require_strategy(Job *job) {
  const char *wanted = job->options.strategy;
  PUSH(job->arena, job->strategies, EVERY_FORM);
  PUSH(job->arena, job->strategies, EVERY_CLASS);
  PUSH(job->arena, job->strategies, EVERY_PIECE);
  PUSH(job->arena, job->strategies, EVERY_CPU);
  for (int at = 0; at < COUNT_OF(CONTRACTION_STRATEGIES) && has_string(job->strategies, "1d"); at++)
    if (!has_string(job->strategies, CONTRACTION_STRATEGIES[at]))
      PUSH(job->arena, job->strategies, CONTRACTION_STRATEGIES[at]);
  if (!wanted || has_string(job->strategies, wanted)) return;
  fail(job->arena, CKGEN_FAULT_OTHER, "there is no strategy '%s' here; there are %s", wanted,
       join(job->arena, job->strategies, ", "));
}

static void start_files(Job *job) {
  const char *prefix = prefix_of(job->arena, &job->options);
  const Strings entries = claim_entries(job->arena, job->spec, &job->options, &(Map){0});
  job->header.text.arena = job->arena;
  job->cpu_output = start_cpu_output(list_families(job->arena), job->arena, prefix, entries, &job->header);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++)
    if (wants_device(job, target))
      job->device_outputs[target] = start_device_output(device_of(target), job->arena, prefix, entries, &job->header);
}

static void finish_files(Job *job) {
  Arena *arena = job->arena;
  const char *name = file_name(job->spec), *stem = stem_of(arena, job->spec);
  Strings parts = {0}, introductions = {0};
  Lines declarations = {.text.arena = arena};
  PUSH(arena, parts, ".h");
  PUSH(arena, parts, NULL);
  if (job->options.targets & CKGEN_CPU_TARGETS) {
    PUSH(arena, introductions, CPU_INTRODUCTION);
    PUSH(arena, parts, ".c");
    PUSH(arena, parts, cpu_source(&job->cpu_output, name));
  }
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++) {
    if (!wants_device(job, target)) continue;
    const int first = parts.count;
    const bool is_empty = !job->device_outputs[target].kernel_count;
    if (!is_empty) PUSH(arena, introductions, device_of(target)->introduction);
    if (device_of(target)->types) text_add(&declarations.text, device_of(target)->types);
    device_of(target)->add_files(&job->device_outputs[target], name, &parts);
    // Such files are still written, or those of an earlier spec would stay.
    for (int at = first + 1; is_empty && at < parts.count; at += 2)
      parts.items[at] =
          format(arena, "%s// This target can hold none of its kernels.\n", start_file(arena, name).bytes);
  }
  if (job->options.fortran) {
    PUSH(arena, parts, "_fortran.f90");
    PUSH(arena, parts, fortran_module(arena, job->spec, &job->options));
  }
  text_add(&declarations.text, text_string(&job->header.text));
  parts.items[1] = header_text(&declarations, name, job->cpu_output.file.prefix, stem, introductions);
  for (int at = 0; at < parts.count; at += 2) parts.items[at] = format(arena, "%s%s", stem, parts.items[at]);
  hand_over(job, parts.items, parts.count / 2);
}

static bool wants_one_variant(const Job *job) {
  return job->is_for_one_call && (job->goal == GOAL_CODE || job->goal == GOAL_LLVM);
}

static void run_job(Arena *arena, void *data) {
  Job *job = data;
  job->arena = job->text.arena = job->notes.arena = arena;
  job->names_targets = job->options.targets != 0;
  job->kernel_arena = arena_scratch(arena);
  job->variant_arena = arena_scratch(arena);
  if (!job->options.targets) job->options.targets = (1U << CKGEN_TARGET_COUNT) - 1;
  if (job->options.targets >> CKGEN_TARGET_COUNT) fail(arena, CKGEN_FAULT_OPTION, "there is no such target");
  if (job->spec->unit.is_signature)
    fail(arena, CKGEN_FAULT_OPTION, "%s holds only a signature", job->spec->source.path);
  if (wants_one_variant(job) || job->goal == GOAL_DEVICE) {
    require_kernel(arena, job->spec, job->options.kernel);
    if (wants_one_variant(job) == !(job->options.targets & CKGEN_CPU_TARGETS))
      fail(arena, CKGEN_FAULT_OPTION, "that target has no such code");
  }
  if (job->goal == GOAL_DUMP) job->last_pass = find_pass(arena, job->pass_name);
  if (job->goal == GOAL_CODE || job->goal == GOAL_DEVICE) start_files(job);

  const Integers numbers = chosen_kernels(arena, job->spec, &job->options);
  FOR_EACH (int, number, numbers) {
    arena_clear(job->kernel_arena);
    compile_kernel(job, number);
  }
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT && job->names_targets && job->goal != GOAL_EXPLANATION;
       target++)
    if (job->first_notes[target] && !(job->holders >> target & 1))
      fail(arena, CKGEN_FAULT_OTHER, "%s can hold no kernel of %s: %s", ckgen_target_name(target),
           job->spec->source.path, job->first_notes[target]);
  if (job->goal == GOAL_STRATEGIES && job->is_for_one_call)
    hand_over(job, (const char *[]){"", join(arena, job->strategies, " ")}, 1);
  else if (job->goal == GOAL_STRATEGIES)
    require_strategy(job);
  else if (job->goal == GOAL_CODE && job->is_for_one_call)
    hand_over(job, (const char *[]){"", cpu_source(&job->cpu_output, file_name(job->spec))}, 1);
  else if (job->goal == GOAL_CODE)
    finish_files(job);
  else if (job->goal != GOAL_DEVICE)
    hand_over(job, (const char *[]){"", text_string(&job->text)}, 1);
}

void ckgen_free_files(CkgenFiles *files) {
  for (int at = 0; at < files->count; at++) {
    free(files->files[at].name);
    free(files->files[at].text);
  }
  free(files->files);
  free(files->notes);
  *files = (CkgenFiles){0};
}

bool ckgen_generate(const CkgenSpec *spec, const CkgenOptions *options, CkgenFiles *files, CkgenError *error) {
  Job job = {.spec = spec, .options = *options, .goal = GOAL_CODE, .last_pass = PASS_LOWER};
  const bool done = protect(run_job, &job, NULL, error);
  *files = job.files;
  return done;
}

bool ckgen_has_strategy(const CkgenSpec *spec, const CkgenOptions *options, CkgenError *error) {
  return protect(run_job, &(Job){.spec = spec, .options = *options, .goal = GOAL_STRATEGIES, .last_pass = PASS_MAP},
                 NULL, error);
}

static char *take_text(Job *job) {
  char *text = job->files.files[0].text;
  job->files.files[0].text = NULL;
  ckgen_free_files(&job->files);
  return text;
}

static bool run_for_text(Job job, char **text, CkgenError *error) {
  if (!protect(run_job, &job, NULL, error)) return false;
  *text = take_text(&job);
  return true;
}

bool ckgen_list_strategies(const CkgenSpec *spec, int kernel, CkgenTarget target, const int64_t *sizes, char **text,
                           CkgenError *error) {
  const CkgenOptions options = {.targets = 1U << target, .kernel = kernel};
  return run_for_text((Job){.spec = spec,
                            .options = options,
                            .goal = GOAL_STRATEGIES,
                            .last_pass = PASS_MAP,
                            .is_for_one_call = true,
                            .sizes = sizes},
                      text, error);
}

bool ckgen_explain(const CkgenSpec *spec, const CkgenOptions *options, char **text, CkgenError *error) {
  return run_for_text((Job){.spec = spec, .options = *options, .goal = GOAL_EXPLANATION, .last_pass = PASS_MAP}, text,
                      error);
}

bool ckgen_dump(const CkgenSpec *spec, const CkgenOptions *options, const char *pass, char **text, CkgenError *error) {
  return run_for_text((Job){.spec = spec, .options = *options, .goal = GOAL_DUMP, .pass_name = pass}, text, error);
}

static void run_for_variant(Arena *arena, void *data) {
  Job *job = data;
  run_job(arena, job);
  void *copy = malloc(job->conditions.bytes);
  if (!copy) {
    ckgen_free_files(&job->files);
    fail(arena, CKGEN_FAULT_OTHER, "out of memory");
  }
  job->conditions.data = memcpy(copy, job->conditions.data, job->conditions.bytes);
}

bool ckgen_generate_variant(const CkgenSpec *spec, int kernel, CkgenTarget target, int extensions, const char *strategy,
                            CkgenLanguage language, const int64_t *sizes, CkgenVariant *variant, CkgenError *error) {
  Job job = {.spec = spec,
             .options = {.targets = 1U << target, .kernel = kernel, .strategy = strategy},
             .goal = language == CKGEN_LANGUAGE_LLVM ? GOAL_LLVM : GOAL_CODE,
             .last_pass = PASS_LOWER,
             .is_for_one_call = true,
             .sizes = sizes,
             .extensions = extensions};
  const bool done = protect(run_for_variant, &job, NULL, error);
  *variant = done ? (CkgenVariant){take_text(&job), job.conditions} : (CkgenVariant){0};
  return done;
}

bool ckgen_generate_device(const CkgenSpec *spec, int kernel, CkgenTarget target, const char *strategy,
                           CkgenDeviceCode **code, CkgenError *error) {
  const CkgenOptions options = {.targets = 1U << target, .kernel = kernel, .strategy = strategy};
  Job job = {.spec = spec, .options = options, .goal = GOAL_DEVICE, .last_pass = PASS_LOWER};
  Arena *kept = NULL;
  *code = protect(run_job, &job, &kept, error) ? job.code : NULL;
  return *code != NULL;
}
