// Derives a gradient: the forward statements, then their adjoints in reverse order, then the outputs.
#include "gen/grad/deriver.h"

static const Tensor *add_parameter(Deriver *deriver, const Kernel *forward, int place, bool is_adjoint, Role role) {
  Kernel *kernel = deriver->kernel;
  CkgenParameter parameter = forward->parameters.items[place];
  Tensor *tensor = NEW(deriver->arena, Tensor);
  *tensor = *forward->tensors.items[place];
  if (is_adjoint) parameter.name = tensor->name = adjoint_name(deriver, tensor);
  parameter.packed = tensor->packed &= !is_adjoint;
  if (is_adjoint) parameter.packing = tensor->packing = (CkgenPacking){0};
  parameter.direction = role == ROLE_IN ? CKGEN_IN : CKGEN_OUT;
  tensor->role = role;
  tensor->id = kernel->tensors.count;
  PUSH(deriver->arena, kernel->parameters, parameter);
  PUSH(deriver->arena, kernel->records, forward->records.items[place]);
  PUSH(deriver->arena, kernel->tensors, tensor);
  return tensor;
}

// They follow the parameters.
static void add_tables_and_fields(Deriver *deriver, const Kernel *forward, Map *parameters) {
  FOR_EACH (const Tensor *, old, forward->tensors) {
    if (old_at < forward->parameters.count || old->role != ROLE_IN) continue;
    Tensor *tensor = NEW(deriver->arena, Tensor);
    *tensor = *old;
    tensor->id = deriver->kernel->tensors.count;
    if (old->is_view) tensor->owner = ((const Tensor *)map_get(parameters, forward->tensors.items[old->owner]))->id;
    PUSH(deriver->arena, deriver->kernel->tensors, tensor);
    map_put(deriver->arena, parameters, old, tensor);
  }
}

// Gives what stands for each of the forward kernel's parameters: for an output, that is its adjoint.
static Map add_inputs(Deriver *deriver, const Kernel *forward, Integers *seeds) {
  Map parameters = {0};
  for (int outputs = 0; outputs < 2; outputs++)
    for (int at = 0; at < forward->parameters.count; at++) {
      const Tensor *old = forward->tensors.items[at];
      if (is_output(old) != outputs || (outputs && !is_real(old->type))) continue;
      const Tensor *input = add_parameter(deriver, forward, at, outputs, ROLE_IN);
      map_put(deriver->arena, &parameters, old, input);
      if (outputs) PUSH(deriver->arena, *seeds, input->id);
    }
  return parameters;
}

// If a scan's steps have the whole gradient, they store it themselves.
static void store_gradient(Deriver *deriver, const Tensor *input, const Tensor *output) {
  const Contributions contributions = take_pending(deriver, input);
  const Indices shape = name_axes(deriver, input, contributions);
  const Expr *value = value_or_zero(deriver, gather(deriver, input, contributions, shape));
  Stage *steps = map_get(&deriver->slicers, value->head.tensor);
  if (steps && map_get(&deriver->sliced, steps) == input && value == read_at(deriver, steps->target, shape) &&
      same_subscripts(steps->target->dimensions, output->dimensions, output->rank))
    steps->target = output;
  else
    add_draft(deriver, output, shape, value);
}

static Kernel *begin_kernel(const Kernel *forward) {
  Arena *arena = forward->pool->arena;
  Kernel *kernel = NEW(arena, Kernel);
  *kernel = (Kernel){.name = forward->name,
                     .pool = forward->pool,
                     .real = forward->real,
                     .strict = forward->strict,
                     .names_sleef = forward->names_sleef,
                     .calls_library = forward->calls_library,
                     .uses_sleef = forward->uses_sleef,
                     .forward = forward};
  FOR_EACH (CkgenSize, size, forward->sizes) PUSH(arena, kernel->sizes, size);
  FOR_EACH (Tuples, tuples, forward->specialized) PUSH(arena, kernel->specialized, tuples);
  FOR_EACH (CallCheck, check, forward->checks) PUSH(arena, kernel->checks, check);
  return kernel;
}

static bool stores_records(const Kernel *forward) {
  FOR_EACH (const Tensor *, tensor, forward->tensors)
    if (tensor->is_view && is_output(tensor)) return true;
  return false;
}

// Both kernels of a pair are derived with them, so that they make the same choices.
static void add_results(Deriver *deriver, const Kernel *forward) {
  FOR_EACH (const Tensor *, old, forward->tensors) {
    if (!is_output(old)) continue;
    Tensor *result = NEW(deriver->arena, Tensor);
    *result = *old;
    result->role = ROLE_OUT;
    result->id = deriver->kernel->tensors.count;
    PUSH(deriver->arena, deriver->kernel->tensors, result);
    map_put(deriver->arena, &deriver->results, old, result);
  }
}

static void drop_results(Deriver *deriver, const Kernel *forward) {
  FOR_EACH (const Tensor *, old, forward->tensors) {
    Tensor *result = map_get(&deriver->results, old);
    if (result) result->role = ROLE_LET;
  }
}

// Gives the forward statements. The kernel gets those that store no result, and then their adjoints.
static Stages run_both_ways(Deriver *deriver, Passages passages) {
  Recording **recordings = NEW_ARRAY(deriver->arena, Recording *, passages.count);
  deriver->drafts = &deriver->kernel->stages;
  FOR_EACH (Passage, passage, passages) {
    if (passage.scan)
      recordings[passage_at] = run_scan_forward(deriver, &passage);
    else if (passage.statements.items[0]->target->role != ROLE_IN)
      PUSH(deriver->arena, *deriver->drafts, passage.statements.items[0]);
  }
  spell_scatters(deriver);
  const Stages forward = deriver->kernel->stages;
  deriver->kernel->stages = (Stages){0};
  FOR_EACH (Stage *, statement, forward)
    if (!is_output(statement->target)) PUSH(deriver->arena, deriver->kernel->stages, statement);
  for (int at = passages.count - 1; at >= 0; at--) {
    const Passage *passage = &passages.items[at];
    const Stage *first = passage->statements.count ? passage->statements.items[0] : NULL;
    if (passage->scan)
      run_scan_backward(deriver, passage, recordings[at]);
    else if (!is_output(first->target))
      propagate(deriver, first, settle_adjoint(deriver, first));
  }
  return forward;
}

Kernel *derive_gradient(const Kernel *forward, Integers inputs, Derivation derivation, Span span,
                        const Expander *expander) {
  Arena *arena = forward->pool->arena;
  Kernel *kernel = begin_kernel(forward);
  Deriver deriver = {arena, forward->pool, kernel, span, .is_derived_again = !expander};
  Integers seeds = {0};
  Map parameters = add_inputs(&deriver, forward, &seeds);
  const int first_seed = kernel->parameters.count - seeds.count;
  Tensors outputs = {0};
  FOR_EACH (int, input, inputs) {
    const Tensor *output = add_parameter(&deriver, forward, input, true, ROLE_OUT);
    PUSH(arena, outputs, output);
  }

  add_tables_and_fields(&deriver, forward, &parameters);
  deriver.saves = derivation != DERIVES_GRADIENT && !stores_records(forward);
  if (deriver.saves) add_results(&deriver, forward);
  const Passages passages = prepare(&deriver, take_versions(&deriver, forward), inputs, &parameters);
  detach_shifts(&deriver, passages);
  const Stages forward_statements = run_both_ways(&deriver, passages);
  FOR_EACH (int, input, inputs)
    store_gradient(&deriver, map_get(&parameters, forward->tensors.items[input]), outputs.items[input_at]);
  spell_scatters(&deriver);
  drop_results(&deriver, forward);
  remove_dead_stages(kernel);
  const Tensors saved = deriver.saves ? choose_saved(&deriver, forward_statements) : (Tensors){0};
  if (derivation == DERIVES_SAVING) {
    if (!saved.count) return NULL;
    write_saved(&deriver, saved, forward_statements, &parameters);
    finish_kernel(&deriver, expander);
    return kernel;
  }
  kernel->divides_exactly = has_steps(kernel);
  if (!deriver.is_derived_again) {
    guard_zero_adjoints(&deriver, seeds);
    sort_scatters(&deriver);
  }
  if (saved.count) read_saved(&deriver, saved, first_seed);
  kernel->reads_saved = saved.count;
  finish_kernel(&deriver, expander);
  return kernel;
}

static bool adds_across_steps(const Kernel *kernel, const Stage *stage) {
  if (!stage->combines || !stage->scan || step_dimension(stage) >= 0) return false;
  FOR_EACH (const Stage *, first, kernel->stages)
    if (first->target == stage->target) return first->scan != stage->scan;
  return false;
}

bool is_differentiable(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages)
    if ((stage->scan && stage->scan->outer) || adds_across_steps(kernel, stage)) return false;
  return true;
}
