// Opens a spec, describes its kernels, and runs them in the interpreter.
#include "gen/spec.h"
#include "gen/oracle/oracle.h"

#include "gen/device.h"

#include <string.h>

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

const char *ckgen_version(void) { return CKGEN_VERSION; }

static const File *parse_prelude(Arena *arena) {
  static const char text[] = {
#include "gen/prelude.ck.bytes"
      0};
  static const Source source = {"prelude.ck", text, sizeof text - 1};
  return parse(arena, &source);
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
                             .gradient = kernel->forward != NULL,
                             .strict = kernel->strict,
                             .calls_library = kernel->calls_library,
                             .uses_sleef = kernel->uses_sleef};
  for (int at = 0; kernel->forward && at < kernel->forward->parameters.count; at++)
    description.first_seed += kernel->forward->parameters.items[at].direction == CKGEN_IN;
  const char **obstacles = NEW_ARRAY(spec->arena, const char *, CKGEN_TARGET_COUNT);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++)
    if (device_of(target)) obstacles[target] = device_of(target)->find_obstacle(kernel);
  description.obstacles = obstacles;
  PUSH(spec->arena, spec->kernels, kernel);
  PUSH(spec->arena, spec->descriptions, description);
}

typedef struct {
  const CkgenSource *source;
  CkgenSpec *spec;
} Opening;

static void open_spec(Arena *arena, void *data) {
  Opening *opening = data;
  const CkgenSource *source = opening->source;
  if (source->length > CKGEN_MAX_SOURCE_BYTES)
    fail(arena, CKGEN_FAULT_OTHER, "%s is larger than 4 MiB, which is the limit", source->path);
  const size_t mark = sizeof BYTE_ORDER_MARK - 1,
               skipped = source->length >= mark && !memcmp(source->text, BYTE_ORDER_MARK, mark) ? mark : 0;
  CkgenSpec *spec = opening->spec = NEW(arena, CkgenSpec);
  spec->arena = arena;
  spec->source = (Source){format(arena, "%s", source->path),
                          copy_bytes(arena, skipped ? source->text + skipped : source->text, source->length - skipped),
                          source->length - skipped};
  for (int at = 0; at < source->define_count; at++)
    PUSH(arena, spec->unit.defines,
         (CkgenDefine){format(arena, "%s", source->defines[at].name), format(arena, "%s", source->defines[at].value)});
  spec->unit.math = source->math;
  spec->unit.is_signature = source->is_signature;
  spec->unit.is_wide = source->is_wide;
  spec->unit.prelude = parse_prelude(arena);
  spec->unit.file = parse(arena, &spec->source);
  check_declarations(arena, &spec->unit);
  FOR_EACH (const KernelSyntax *, syntax, spec->unit.file->kernels) add_kernel(spec, syntax);
  if (!spec->kernels.count) fail_at(arena, (Span){&spec->source, 0, 0}, "this file has no kernel");
}

bool ckgen_open(const CkgenSource *source, CkgenSpec **spec, CkgenError *error) {
  Opening opening = {.source = source};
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

int ckgen_kernel_count(const CkgenSpec *spec) { return spec->descriptions.count; }

const CkgenKernel *ckgen_kernel(const CkgenSpec *spec, int kernel) { return &spec->descriptions.items[kernel]; }

bool ckgen_uses_define(const CkgenSpec *spec, const char *name) {
  FOR_EACH (const KernelSyntax *, kernel, spec->unit.file->kernels)
    FOR_EACH (const Token *, size, kernel->sizes)
      if (same_name(size->text, name)) return true;
  return map_get_name(&spec->unit.file->types_by_name, name);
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
  void *const *arguments;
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

static void run_forward(Arena *arena, void *data) {
  const Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  const CkgenKernel *gradient = ckgen_kernel(request->spec, request->kernel);
  const Kernel *forward = request->spec->kernels.items[request->kernel]->forward;
  if (!forward) fail(arena, CKGEN_FAULT_OPTION, "kernel '%s' is not a gradient", gradient->name);
  CkgenShape *shapes = NEW_ARRAY(arena, CkgenShape, forward->parameters.count);
  void **arguments = NEW_ARRAY(arena, void *, forward->parameters.count);
  evaluate_shapes(arena, forward, request->sizes, shapes);
  int input = 0, seed = gradient->first_seed;
  FOR_EACH (CkgenParameter, parameter, forward->parameters) {
    const CkgenDtypeInfo *type = ckgen_dtype(parameter.dtype);
    arguments[parameter_at] = parameter.direction == CKGEN_IN ? request->arguments[input++]
                              : type->real
                                  ? request->arguments[seed++]
                                  : allocate(arena, (size_t)shapes[parameter_at].elements, (size_t)type->bytes);
  }
  interpret(arena, forward, request->sizes, arguments, NULL);
}

bool ckgen_interpret_forward(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                             CkgenError *error) {
  return protect(run_forward, &(Request){.spec = spec, .kernel = kernel, .sizes = sizes, .arguments = arguments}, NULL,
                 error);
}
