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

Kernel *derive_gradient(const Kernel *forward, Integers inputs, Span span, const Expander *expander) {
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
  Deriver deriver = {arena, forward->pool, kernel, span, .is_derived_again = !expander};
  Integers seeds = {0};
  Map parameters = add_inputs(&deriver, forward, &seeds);
  Tensors outputs = {0};
  FOR_EACH (int, input, inputs) {
    const Tensor *output = add_parameter(&deriver, forward, input, true, ROLE_OUT);
    PUSH(arena, outputs, output);
  }

  add_tables_and_fields(&deriver, forward, &parameters);
  const Passages passages = prepare(&deriver, take_versions(&deriver, forward), inputs, &parameters);
  const Tensors **saved = NEW_ARRAY(arena, const Tensors *, passages.count);
  deriver.drafts = &kernel->stages;
  FOR_EACH (Passage, passage, passages) {
    if (passage.scan)
      saved[passage_at] = run_scan_forward(&deriver, &passage);
    else if (!is_parameter(passage.statements.items[0]->target))
      PUSH(arena, kernel->stages, passage.statements.items[0]);
  }
  for (int at = passages.count - 1; at >= 0; at--) {
    const Passage *passage = &passages.items[at];
    if (passage->scan)
      run_scan_backward(&deriver, passage, saved[at]);
    else
      propagate(&deriver, passage->statements.items[0], settle_adjoint(&deriver, passage->statements.items[0]));
  }
  FOR_EACH (int, input, inputs)
    store_gradient(&deriver, map_get(&parameters, forward->tensors.items[input]), outputs.items[input_at]);
  spell_scatters(&deriver);
  remove_dead_stages(kernel);
  kernel->divides_exactly = has_steps(kernel);
  if (!deriver.is_derived_again) guard_zero_adjoints(&deriver, seeds);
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
