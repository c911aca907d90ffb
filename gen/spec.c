// Opens a spec, describes its kernels, and runs them in the interpreter.
#include "gen/spec.h"
#include "gen/ir/sizes.h"
#include "gen/oracle/oracle.h"

#include "gen/device.h"

#include <string.h>

const char *ckgen_version(void) { return CKGEN_VERSION; }

static File *parse_prelude(Arena *arena) {
  static const char text[] = {
#include "gen/prelude.ck.bytes"
      0};
  static const Source source = {"prelude.ck", text, sizeof text - 1, {0}};
  return parse(arena, &source);
}

const File *parse_wide_prelude(Arena *arena) {
  static const char text[] = {
#include "gen/prelude_f64.ck.bytes"
      0};
  static const Source source = {"prelude_f64.ck", text, sizeof text - 1, {0}};
  File *prelude = parse_prelude(arena);
  const File *wide = parse(arena, &source);
  FOR_EACH (const FunctionSyntax *, function, wide->functions) {
    FunctionSyntax *moved = NEW(arena, FunctionSyntax);
    *moved = *function;
    moved->is.file = prelude;
    map_put_name(arena, &prelude->names[SPACE_FUNCTION], moved->is.name->text, moved);
  }
  return prelude;
}

// A define leaves only the rows that agree with it, and those then no longer name its size.
static Tuples without_fixed_sizes(Arena *arena, const Kernel *kernel, Tuples all) {
  Tuples kept = {.sizes = all.sizes};
  FOR_EACH (const int64_t *, row, all.rows) {
    int64_t *own = NEW_ARRAY(arena, int64_t, all.sizes.count);
    bool agrees = true, is_open = false;
    FOR_EACH (int, size, all.sizes) {
      const int64_t fixed = kernel->sizes.items[size].fixed;
      own[size_at] = fixed < 0 ? row[size_at] : -1;
      agrees &= fixed < 0 || fixed == row[size_at];
      is_open |= fixed < 0;
    }
    if (agrees && is_open) PUSH(arena, kept.rows, own);
  }
  return kept;
}

// Every combination of the rows, with the first size running fastest.
static void list_specializations(Arena *arena, const Kernel *kernel, CkgenKernel *description) {
  const int width = kernel->sizes.count;
  int64_t *all = NEW_ARRAY(arena, int64_t, kernel->specialized.count ? (size_t)MAX_VARIANTS * (size_t)width : 0);
  int count = 1;
  for (int at = 0; at < width && kernel->specialized.count; at++) all[at] = -1;
  for (int first = 0; first < width; first++)
    FOR_EACH (Tuples, named, kernel->specialized) {
      const Tuples tuples = named.sizes.items[0] == first ? without_fixed_sizes(arena, kernel, named) : (Tuples){0};
      for (int at = count * tuples.rows.count - 1; at >= 0; at--) {
        int64_t *own = all + (ptrdiff_t)at * width;
        memmove(own, all + (ptrdiff_t)(at % count) * width, (size_t)width * sizeof *all);
        FOR_EACH (int, size, tuples.sizes) own[size] = tuples.rows.items[at / count][size_at];
      }
      if (tuples.rows.count) description->specialization_count = count *= tuples.rows.count;
    }
  description->specializations = all;
}

static const char *const *list_type_names(Arena *arena, const Kernel *kernel) {
  Strings names = {0};
  for (int at = 0; at < kernel->parameters.count; at++) PUSH(arena, names, kernel->tensors.items[at]->type_name);
  return names.items;
}

static void add_kernel(CkgenSpec *spec, const KernelSyntax *syntax) {
  const Kernel *kernel = check_kernel(spec->arena, &spec->unit, syntax);
  if (!spec->unit.is_signature) verify_kernel(kernel, false);
  CkgenKernel description = {.name = kernel->name,
                             .parameters = kernel->parameters.items,
                             .parameter_count = kernel->parameters.count,
                             .sizes = kernel->sizes.items,
                             .size_count = kernel->sizes.count,
                             .working_type = kernel->real == TYPE_F64 ? CKGEN_F64 : CKGEN_F32,
                             .gradient = kernel->forward && !kernel->reads_saved && !kernel->is_batch,
                             .strict = kernel->strict,
                             .calls_library = kernel->calls_library,
                             .uses_sleef = kernel->uses_sleef,
                             .records = kernel->records.items,
                             .type_names = list_type_names(spec->arena, kernel)};
  list_specializations(spec->arena, kernel, &description);
  for (int at = 0; kernel->forward && at < kernel->forward->parameters.count; at++)
    description.first_seed += kernel->forward->parameters.items[at].direction == CKGEN_IN;
  const char **obstacles = NEW_ARRAY(spec->arena, const char *, CKGEN_TARGET_COUNT);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++)
    if (device_of(target)) obstacles[target] = device_of(target)->find_obstacle(kernel);
  description.obstacles = obstacles;
  PUSH(spec->arena, spec->kernels, kernel);
  PUSH(spec->arena, spec->syntaxes, syntax);
  PUSH(spec->arena, spec->descriptions, description);
}

typedef struct {
  const CkgenSource *source;
  CkgenImports imports;
  const char *only; // or NULL
  CkgenSpec *spec;
} Opening;

static void open_spec(Arena *arena, void *data) {
  Opening *opening = data;
  const CkgenSource *source = opening->source;
  CkgenSpec *spec = opening->spec = NEW(arena, CkgenSpec);
  spec->arena = arena;
  for (int at = 0; at < source->define_count; at++)
    PUSH(arena, spec->unit.defines,
         (CkgenDefine){format(arena, "%s", source->defines[at].name), format(arena, "%s", source->defines[at].value)});
  spec->unit.math = source->math;
  spec->unit.is_signature = source->is_signature;
  spec->unit.is_wide = source->is_wide;
  spec->unit.prelude = parse_prelude(arena);
  spec->imports = opening->imports;
  spec->unit.file = read_spec(arena, source, &spec->imports);
  spec->source = *spec->unit.file->source;
  check_declarations(arena, &spec->unit);
  FOR_EACH (const KernelSyntax *, syntax, spec->unit.file->kernels)
    if (!opening->only || same_name(opening->only, syntax->is.name->text)) add_kernel(spec, syntax);
  if (!spec->kernels.count && opening->only)
    fail(arena, CKGEN_FAULT_OTHER, "%s has no kernel '%s'", source->path, opening->only);
  if (!spec->kernels.count) fail_at(arena, (Span){&spec->source, 0, 0}, "this file has no kernel");
}

bool ckgen_open(const CkgenSource *source, CkgenSpec **spec, CkgenError *error) {
  return ckgen_open_with(source, &(CkgenImports){0}, spec, error);
}

bool ckgen_open_with(const CkgenSource *source, const CkgenImports *imports, CkgenSpec **spec, CkgenError *error) {
  return ckgen_open_kernel(source, imports, NULL, spec, error);
}

bool ckgen_open_kernel(const CkgenSource *source, const CkgenImports *imports, const char *name, CkgenSpec **spec,
                       CkgenError *error) {
  Opening opening = {.source = source, .imports = *imports, .only = name};
  Arena *kept;
  const bool opened = protect(open_spec, &opening, &kept, error);
  *spec = opened ? opening.spec : NULL;
  return opened;
}

void ckgen_close(CkgenSpec *spec) {
  if (spec) arena_free(spec->arena);
}

CkgenSource ckgen_source(const CkgenSpec *spec) {
  const Unit *unit = &spec->unit;
  return (CkgenSource){spec->source.path,   spec->source.text, spec->source.length, unit->defines.items,
                       unit->defines.count, unit->math,        unit->is_signature,  unit->is_wide};
}

CkgenImports ckgen_imports(const CkgenSpec *spec) { return spec->imports; }

int ckgen_kernel_count(const CkgenSpec *spec) { return spec->descriptions.count; }

const CkgenKernel *ckgen_kernel(const CkgenSpec *spec, int kernel) { return &spec->descriptions.items[kernel]; }

bool ckgen_uses_define(const CkgenSpec *spec, const char *name) {
  FOR_EACH (const KernelSyntax *, kernel, spec->unit.file->kernels)
    FOR_EACH (const Token *, size, kernel->sizes)
      if (same_name(size->text, name)) return true;
  FOR_EACH (const File *, file, spec->unit.file->visible) {
    const TypeSyntax *type = map_get_name(&file->names[SPACE_TYPE], name);
    if (type && type->dtype) return true;
  }
  return false;
}

void require_kernel(Arena *arena, const CkgenSpec *spec, int kernel) {
  if (kernel < 0 || kernel >= spec->kernels.count)
    fail(arena, CKGEN_FAULT_OPTION, "%s has no kernel number %d", spec->source.path, kernel);
}

typedef struct {
  const CkgenSpec *spec;
  const char *name;
  int kernel;
  const int64_t *sizes;
  CkgenShape *shapes;
  CkgenUse *uses;
  CkgenWatch *watch;
  double (*measure)(Arena *arena, const Kernel *kernel, const int64_t *sizes);
  double amount;
  void *const *arguments, *const *held;
  const CkgenShape *const *given;
  int64_t *solved;
  int size;
  bool *answer;
} Request;

static void find_kernel(Arena *arena, void *data) {
  Request *request = data;
  Strings names = {0};
  FOR_EACH (CkgenKernel, kernel, request->spec->descriptions) {
    request->kernel = kernel_at;
    if (same_name(kernel.name, request->name)) return;
    PUSH(arena, names, kernel.name);
  }
  const char *hint = suggestion(arena, request->name, names);
  fail(arena, CKGEN_FAULT_OTHER, "%s has no kernel '%s'%s", request->spec->source.path, request->name,
       *hint ? hint : format(arena, "; it has %s", join(arena, names, ", ")));
}

bool ckgen_find_kernel(const CkgenSpec *spec, const char *name, int *kernel, CkgenError *error) {
  Request request = {.spec = spec, .name = name};
  if (!protect(find_kernel, &request, NULL, error)) return false;
  *kernel = request.kernel;
  return true;
}

static void run_request(Arena *arena, void *data) {
  const Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  const Kernel *kernel = request->spec->kernels.items[request->kernel];
  if (request->shapes)
    evaluate_shapes(arena, kernel, request->sizes, request->shapes);
  else if (request->uses)
    find_uses(arena, kernel, request->sizes, request->uses);
  else
    interpret(arena, kernel, request->sizes, request->arguments, request->watch);
}

bool ckgen_shapes(const CkgenSpec *spec, int kernel, const int64_t *sizes, CkgenShape *shapes, CkgenError *error) {
  return protect(run_request, &(Request){.spec = spec, .kernel = kernel, .sizes = sizes, .shapes = shapes}, NULL,
                 error);
}

static void solve_request(Arena *arena, void *data) {
  const Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  const Kernel *kernel = request->spec->kernels.items[request->kernel];
  Pool pool = {.arena = arena};
  const Expr **values = NEW_ARRAY(arena, const Expr *, kernel->sizes.count + 1);
  Equations equations = {0};
  FOR_EACH (CkgenSize, size, kernel->sizes) {
    const int64_t known = request->solved[size_at] == -1 ? size.fixed : request->solved[size_at];
    if (known != -1) values[size_at] = expr_integer(&pool, known);
  }
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    for (int at = 0; request->given[parameter_at] && at < parameter.rank; at++)
      PUSH(arena, equations,
           (Equation){kernel->tensors.items[parameter_at]->dimensions[at],
                      expr_integer(&pool, request->given[parameter_at]->dimensions[at])});
  solve_sizes(&pool, equations, values);
  FOR_EACH (CkgenSize, size, kernel->sizes) {
    const Expr *value = values[size_at];
    if (!value || !is_constant(value) || request->solved[size_at] != -1) continue;
    if (integer_of(value) < 0)
      fail(arena, CKGEN_FAULT_OTHER, "kernel '%s': the shapes give %s = %lld, but a size is 0 or more", kernel->name,
           size.name, (long long)integer_of(value));
    request->solved[size_at] = integer_of(value);
  }
}

bool ckgen_solve_sizes(const CkgenSpec *spec, int kernel, const CkgenShape *const *shapes, int64_t *sizes,
                       CkgenError *error) {
  return protect(solve_request, &(Request){.spec = spec, .kernel = kernel, .given = shapes, .solved = sizes}, NULL,
                 error);
}

static void test_rows(Arena *arena, void *data) {
  const Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  *request->answer = do_rows_meet(arena, request->spec->kernels.items[request->kernel], request->size);
}

bool ckgen_test_rows(const CkgenSpec *spec, int kernel, int size, bool *meet, CkgenError *error) {
  return protect(test_rows, &(Request){.spec = spec, .kernel = kernel, .size = size, .answer = meet}, NULL, error);
}

static void measure_request(Arena *arena, void *data) {
  Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  request->amount = request->measure(arena, request->spec->kernels.items[request->kernel], request->sizes);
}

static bool measure(Request request, double *amount, CkgenError *error) {
  const bool counted = protect(measure_request, &request, NULL, error);
  *amount = request.amount;
  return counted;
}

bool ckgen_count_work(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *work, CkgenError *error) {
  return measure((Request){.spec = spec, .kernel = kernel, .sizes = sizes, .measure = count_work}, work, error);
}

bool ckgen_estimate_cost(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *cost, CkgenError *error) {
  return measure((Request){.spec = spec, .kernel = kernel, .sizes = sizes, .measure = estimate_cost}, cost, error);
}

bool ckgen_count_operations(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *operations,
                            CkgenError *error) {
  return measure((Request){.spec = spec, .kernel = kernel, .sizes = sizes, .measure = count_operations}, operations,
                 error);
}

bool ckgen_interpret(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                     CkgenError *error) {
  return ckgen_interpret_watched(spec, kernel, sizes, arguments, NULL, error);
}

bool ckgen_interpret_watched(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                             CkgenWatch *watch, CkgenError *error) {
  Request request = {.spec = spec, .kernel = kernel, .sizes = sizes, .arguments = arguments, .watch = watch};
  return protect(run_request, &request, NULL, error);
}

bool ckgen_find_uses(const CkgenSpec *spec, int kernel, const int64_t *sizes, CkgenUse *uses, CkgenError *error) {
  return protect(run_request, &(Request){.spec = spec, .kernel = kernel, .sizes = sizes, .uses = uses}, NULL, error);
}

// An output with no adjoint among the `given` ones, as all have if `keeps` is false, gets memory of its own.
static void **forward_arguments(Arena *arena, const Request *request, void *const *given, bool keeps) {
  const Kernel *forward = request->spec->kernels.items[request->kernel]->forward;
  CkgenShape *shapes = NEW_ARRAY(arena, CkgenShape, forward->parameters.count);
  void **arguments = NEW_ARRAY(arena, void *, forward->parameters.count);
  evaluate_shapes(arena, forward, request->sizes, shapes);
  int input = 0, seed = ckgen_kernel(request->spec, request->kernel)->first_seed;
  FOR_EACH (CkgenParameter, parameter, forward->parameters) {
    const CkgenDtypeInfo *type = ckgen_dtype(parameter.dtype);
    arguments[parameter_at] = parameter.direction == CKGEN_IN ? given[input++]
                              : type->real && keeps
                                  ? given[seed++]
                                  : allocate(arena, (size_t)shapes[parameter_at].elements, (size_t)type->bytes);
  }
  return arguments;
}

static void run_forward(Arena *arena, void *data) {
  const Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  const Kernel *gradient = request->spec->kernels.items[request->kernel];
  if (!ckgen_kernel(request->spec, request->kernel)->gradient)
    fail(arena, CKGEN_FAULT_OPTION, "kernel '%s' is not a gradient", gradient->name);
  interpret_held(arena, gradient->forward, request->sizes, forward_arguments(arena, request, request->arguments, true),
                 request->held ? forward_arguments(arena, request, request->held, false) : NULL);
}

bool ckgen_interpret_forward(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                             void *const *held, CkgenError *error) {
  Request request = {.spec = spec, .kernel = kernel, .sizes = sizes, .arguments = arguments, .held = held};
  return protect(run_forward, &request, NULL, error);
}
