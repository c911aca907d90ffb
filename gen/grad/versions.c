// Rewrites the tensors that are stored to more than once, so that each store defines a new version of the whole.
#include "gen/grad/deriver.h"

// A scan's stores to a tensor that has more or fewer rows than the scan has steps. Its versions have one for each step.
typedef struct {
  const Tensor *target, *before;
} Overlay;

typedef struct {
  Deriver *deriver;
  Pool *pool;
  Kernel *kernel;
  Map latest; // by tensor: its version
  const Stage *store;
  const Tensor *before; // the version that it changes, or NULL
  VECTOR(Overlay) overlays;
} Versioner;

static bool has_versions(const Tensor *tensor) {
  return tensor->is_revised || tensor->role == ROLE_INOUT || (tensor->is_view && is_output(tensor));
}

static const Expr *identity_of(Pool *pool, Reduction reduction, Type type) {
  return expr_make(pool, (Head){.op = OP_CONSTANT, .type = type, .number = reduction_identity(reduction, type)}, NULL,
                   0);
}

static const Tensor *define_version(const Versioner *versioner, Indices shape, const Expr *value) {
  const Tensor *target = versioner->store->target;
  const Tensor *version = add_temporary(versioner->kernel, target->name, ROLE_LET, target->type, shape);
  PUSH(versioner->pool->arena, versioner->kernel->stages,
       new_stage(versioner->pool, version, shape, versioner->store->scan,
                 expr_stored(versioner->pool, target->dtype, value)));
  return version;
}

static const Expr *read_or(Pool *pool, const Tensor *tensor, Indices shape, const Expr *otherwise) {
  const Expr *subscripts[CKGEN_MAX_RANK];
  FOR_EACH (const Index *, index, shape) subscripts[index_at] = expr_index(pool, index);
  const Expr *inside = expr_inside(pool, tensor, subscripts);
  return expr_select(pool, inside, expr_read(pool, tensor, inside, subscripts), otherwise);
}

static const Expr *read_before(const Versioner *versioner, Indices shape) {
  const Expr *zero = identity_of(versioner->pool, REDUCE_SUM, versioner->store->target->type);
  return versioner->before ? read_or(versioner->pool, versioner->before, shape, zero) : zero;
}

// Stores that each element can find ----------------------------------------------------------------------------------

// Whether each subscript is an axis that spans its dimension, or else the same for the whole statement.
static bool is_direct(const Stage *store) {
  int axes = 0;
  for (int at = 0; at < store->target->rank; at++) {
    const Expr *subscript = store->subscripts[at];
    const Index *axis = bare_index(subscript);
    if (has_index(store->axes, axis)) {
      if (axis != store->axes.items[lesser(axes++, store->axes.count - 1)] || !spans(subscript, store->target, at))
        return false;
      continue;
    }
    FOR_EACH (const Index *, index, subscript->free)
      if (has_index(store->axes, index)) return false;
  }
  return axes == store->axes.count;
}

static const Tensor *store_directly(const Versioner *versioner) {
  Pool *pool = versioner->pool;
  const Stage *store = versioner->store;
  const Indices shape = shape_of_target(pool, store);
  const Expr *is_stored = expr_truth(pool, true);
  FOR_EACH (const Index *, own, shape) {
    const Expr *subscript = store->subscripts[own_at];
    if (has_index(store->axes, bare_index(subscript)))
      shape.items[own_at] = bare_index(subscript);
    else
      is_stored = expr_binary(pool, OP_AND, is_stored, expr_binary(pool, OP_EQUAL, expr_index(pool, own), subscript));
  }
  const Expr *old = read_before(versioner, shape);
  const Expr *value =
      store->combines ? expr_binary(pool, reduction_op(store->combines), old, store->body) : store->body;
  return define_version(versioner, shape, expr_select(pool, is_stored, value, old));
}

// Scatters ------------------------------------------------------------------------------------------------------------

// A scatter within a scan is of one step, so it lacks that dimension.
static const Expr *read_in_step(const Versioner *versioner, const Tensor *scattered, const Expr *guard,
                                const Expr *const *subscripts) {
  const Expr *own[CKGEN_MAX_RANK];
  for (int at = 0, kept = 0; at < versioner->store->target->rank; at++)
    if (at != step_dimension(versioner->store)) own[kept++] = subscripts[at];
  return expr_read(versioner->pool, scattered, guard, own);
}

static const Expr *read_reached(const Versioner *versioner, const Tensor *scattered) {
  return read_in_step(versioner, scattered, versioner->store->guard, versioner->store->subscripts);
}

static const Expr *read_element(const Versioner *versioner, const Tensor *scattered, Indices shape) {
  const Expr *subscripts[CKGEN_MAX_RANK] = {0};
  FOR_EACH (const Index *, index, shape) subscripts[index_at] = expr_index(versioner->pool, index);
  return read_in_step(versioner, scattered, expr_truth(versioner->pool, true), subscripts);
}

static const Tensor *add_scatter(const Versioner *versioner, const char *role, Reduction reduction, const Expr *term) {
  Arena *arena = versioner->pool->arena;
  const Stage *store = versioner->store;
  Tensor *tensor = add_temporary(versioner->kernel, format(arena, "%s_%s", store->target->name, role), ROLE_LET,
                                 type_of(term), (Indices){0});
  Stage *scatter = NEW(arena, Stage);
  *scatter = (Stage){.target = tensor,
                     .guard = store->guard,
                     .body = term,
                     .axes = store->axes,
                     .combines = reduction,
                     .scan = store->scan};
  for (int at = 0; at < store->target->rank; at++) {
    if (at == step_dimension(store)) continue;
    scatter->subscripts[tensor->rank] = store->subscripts[at];
    tensor->dimensions[tensor->rank++] = store->target->dimensions[at];
  }
  PUSH(arena, versioner->kernel->stages, scatter);
  return tensor;
}

// Of the terms that meet, the last is kept, and it alone has a slope.
static const Expr *overwrite(const Versioner *versioner, Indices shape, const Expr *old) {
  Pool *pool = versioner->pool;
  const Stage *store = versioner->store;
  const Expr *place = expr_integer(pool, 0), *term = store->body;
  bool may_meet = false;
  FOR_EACH (const Index *, axis, store->axes) {
    place = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, place, axis->extent), expr_index(pool, axis));
    may_meet |= !is_parallel(pool, store, axis);
  }
  const Tensor *last = add_scatter(versioner, "last", REDUCE_MAX, may_meet ? place : expr_integer(pool, 0));
  if (may_meet)
    term = expr_select(pool, expr_binary(pool, OP_EQUAL, read_reached(versioner, last), place), term,
                       identity_of(pool, REDUCE_SUM, type_of(term)));
  const Expr *is_reached =
      expr_binary(pool, OP_GREATER_EQUAL, read_element(versioner, last, shape), expr_integer(pool, 0));
  return expr_select(pool, is_reached, read_element(versioner, add_scatter(versioner, "kept", REDUCE_SUM, term), shape),
                     old);
}

static const Expr *detached(const Versioner *versioner, const Expr *value) {
  return is_real(type_of(value)) ? expr_binary(versioner->pool, OP_SLOPE_OF, value, number(versioner->deriver, 0))
                                 : value;
}

static const Expr *if_reaches(const Versioner *versioner, const Expr *value, const Expr *extreme, const Expr *then) {
  Pool *pool = versioner->pool;
  const Expr *loses =
      expr_binary(pool, versioner->store->combines == REDUCE_MAX ? OP_LESS : OP_GREATER, value, extreme);
  return expr_select(pool, loses, number(versioner->deriver, 0), then);
}

// The terms that reach the extreme share its slope, the old element among them, so that is the slope of their mean.
static const Expr *take_extreme(const Versioner *versioner, Indices shape, const Expr *old) {
  Pool *pool = versioner->pool;
  const Stage *store = versioner->store;
  const Op op = reduction_op(store->combines);
  const Expr *one = number(versioner->deriver, 1), *term = store->body;
  const Tensor *terms =
      add_scatter(versioner, reduction_name(store->combines), store->combines, detached(versioner, term));
  const Expr *extreme = expr_binary(pool, op, detached(versioner, old), read_element(versioner, terms, shape));
  if (!is_real(type_of(term))) return extreme;
  const Expr *reached = expr_binary(pool, op, expr_read(pool, versioner->before, store->guard, store->subscripts),
                                    read_reached(versioner, terms));
  const Tensor *ties = add_scatter(versioner, "ties", REDUCE_SUM, if_reaches(versioner, term, reached, one)),
               *sums = add_scatter(versioner, "tied", REDUCE_SUM, if_reaches(versioner, term, reached, term));
  const Expr *sum = expr_binary(pool, OP_ADD, if_reaches(versioner, old, extreme, old),
                                read_element(versioner, sums, shape)),
             *count = expr_binary(pool, OP_ADD, if_reaches(versioner, old, extreme, one),
                                  read_element(versioner, ties, shape));
  return expr_binary(pool, OP_SLOPE_OF, extreme, expr_binary(pool, OP_DIVIDE, sum, count));
}

static const Tensor *store_by_scatter(const Versioner *versioner) {
  Pool *pool = versioner->pool;
  const Stage *store = versioner->store;
  const Indices shape = shape_of_target(pool, store);
  const Expr *old = read_before(versioner, shape);
  const Expr *value =
      store->combines == REDUCE_SUM
          ? expr_binary(pool, OP_ADD, old,
                        read_element(versioner, add_scatter(versioner, "terms", REDUCE_SUM, store->body), shape))
          : (store->combines ? take_extreme : overwrite)(versioner, shape, old);
  return define_version(versioner, shape, value);
}

// Kernels -------------------------------------------------------------------------------------------------------------

static void note_overlay(Versioner *versioner) {
  const Stage *store = versioner->store;
  const int dimension = step_dimension(store);
  if (dimension < 0 || !versioner->before || spans(store->subscripts[dimension], versioner->before, dimension)) return;
  PUSH(versioner->pool->arena, versioner->overlays, (Overlay){store->target, versioner->before});
}

// After the scan, each gets a version of its own shape again.
static void merge_overlays(Versioner *versioner) {
  Pool *pool = versioner->pool;
  FOR_EACH (Overlay, overlay, versioner->overlays) {
    const Stage whole = {.target = overlay.target};
    const Indices shape = shape_of_target(pool, versioner->store = &whole);
    const Expr *value =
        read_or(pool, map_get(&versioner->latest, overlay.target), shape, read_in_full(pool, overlay.before, shape));
    map_put(pool->arena, &versioner->latest, overlay.target, define_version(versioner, shape, value));
  }
  versioner->store = NULL;
  versioner->overlays.count = 0;
}

const Kernel *take_versions(Deriver *deriver, const Kernel *forward) {
  Pool *pool = deriver->pool;
  bool has_any = false;
  FOR_EACH (const Stage *, stage, forward->stages) has_any |= has_versions(stage->target);
  if (!has_any) return forward;
  Versioner versioner = {.deriver = deriver, .pool = pool, .kernel = begin_form(forward)};
  FOR_EACH (const Stage *, stage, forward->stages) {
    if (stage_at && outermost(stage->scan) != outermost(forward->stages.items[stage_at - 1]->scan))
      merge_overlays(&versioner);
    Stage *own = copy_stage(&(Copier){.deriver = deriver, .tensors = versioner.latest}, stage);
    own->target = stage->target;
    versioner.store = own;
    versioner.before = map_get(&versioner.latest, stage->target);
    if (!has_versions(stage->target)) {
      PUSH(pool->arena, versioner.kernel->stages, own);
      continue;
    }
    note_overlay(&versioner);
    map_put(pool->arena, &versioner.latest, stage->target,
            (is_direct(own) ? store_directly : store_by_scatter)(&versioner));
  }
  merge_overlays(&versioner);
  for (int at = 0; at < forward->parameters.count; at++) {
    const Tensor *output = forward->tensors.items[at], *last = map_get(&versioner.latest, output);
    if (!last) continue;
    const Indices shape = shape_of_target(pool, &(Stage){.target = output});
    PUSH(pool->arena, versioner.kernel->stages, new_stage(pool, output, shape, NULL, read_in_full(pool, last, shape)));
  }
  return versioner.kernel;
}

void spell_scatters(Deriver *deriver) {
  Kernel *kernel = deriver->kernel;
  const Stages drafts = kernel->stages;
  kernel->stages = (Stages){0};
  FOR_EACH (Stage *, draft, drafts) {
    Tensor *target = (Tensor *)draft->target;
    if (draft->combines && target->role == ROLE_LET) {
      target->role = ROLE_CARRY;
      target->is_revised = true;
      PUSH(deriver->arena, kernel->stages,
           new_stage(deriver->pool, target, shape_of_target(deriver->pool, &(Stage){.target = target}), draft->scan,
                     identity_of(deriver->pool, draft->combines, target->type)));
    }
    PUSH(deriver->arena, kernel->stages, draft);
  }
}
