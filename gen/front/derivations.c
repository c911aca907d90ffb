// Checks what a `grad` kernel names, and derives it. A batch may come between two such steps.
#include "gen/front/checker.h"
#include "gen/grad/grad.h"

typedef struct {
  Checker *checker;
  Span span;
} Expansion;

static const Expr *expand(void *data, Op op, const Expr *argument) {
  const Expansion *expansion = data;
  return expand_composite(expansion->checker, op, (Operand){.expr = argument, .span = expansion->span});
}

static void claim_adjoint_name(Arena *arena, const Map *names, const KernelSyntax *syntax, const char *name,
                               Span span) {
  const char *adjoint = format(arena, "d_%s", name), *kind = map_get_name(names, adjoint);
  if (kind)
    fail_at(arena, span, "the gradient needs the name '%s' for that of '%s', but '%s' has a %s of that name", adjoint,
            name, syntax->origin->text, kind);
}

static Integers find_inputs(Arena *arena, const Kernel *forward, const KernelSyntax *syntax) {
  const Token *origin = syntax->origin;
  Map names = {0}, candidates = {0}, chosen = {0};
  Strings real_inputs = {0};
  FOR_EACH (CkgenSize, size, forward->sizes) map_put_name(arena, &names, size.name, "size");
  FOR_EACH (CkgenParameter, parameter, forward->parameters) map_put_name(arena, &names, parameter.name, "parameter");
  FOR_EACH (CkgenParameter, parameter, forward->parameters) {
    if (parameter.direction == CKGEN_INOUT)
      fail_at(arena, origin->span, "'%s' has no gradient, as '%s' is an 'inout'; make that an 'in' and an 'out'",
              origin->text, parameter.name);
    if (!ckgen_dtype(parameter.dtype)->real) continue;
    if (parameter.direction == CKGEN_OUT) {
      claim_adjoint_name(arena, &names, syntax, parameter.name, origin->span);
      continue;
    }
    PUSH(arena, real_inputs, parameter.name);
    map_put_name(arena, &candidates, parameter.name, forward->tensors.items[parameter_at]);
  }
  Integers inputs = {0};
  FOR_EACH (const Token *, name, syntax->chosen) {
    const Tensor *input = map_get_name(&candidates, name->text);
    if (!input && map_get_name(&names, name->text))
      fail_at(arena, name->span, "'%s' has no real input '%s': sizes, integers, records and outputs have no gradient",
              origin->text, name->text);
    if (!input)
      fail_at(arena, name->span, "'%s' has no real input '%s'%s", origin->text, name->text,
              suggestion(arena, name->text, real_inputs));
    if (map_get(&chosen, input)) fail_at(arena, name->span, "'%s' is named twice", name->text);
    claim_adjoint_name(arena, &names, syntax, name->text, name->span);
    map_put(arena, &chosen, input, input);
    PUSH(arena, inputs, input->id);
  }
  return inputs;
}

bool has_gradient(Derivations derivations) {
  FOR_EACH (const KernelSyntax *, syntax, derivations)
    if (syntax->derivation != DERIVES_BATCH) return true;
  return false;
}

Kernel *apply_derivations(Checker *checker, Derivations derivations, bool is_derived_again) {
  Arena *arena = checker->arena;
  while (derivations.count) {
    const KernelSyntax *syntax = POP(derivations);
    if (syntax->derivation == DERIVES_BATCH) {
      checker->kernel = derive_batch(checker->kernel, syntax);
      continue;
    }
    const Integers inputs = find_inputs(arena, checker->kernel, syntax);
    if (!is_differentiable(checker->kernel))
      fail_at(arena, syntax->origin->span,
              "'%s' holds a gradient that scatters from every step of a scan, so it cannot be differentiated again",
              syntax->origin->text);
    const Expander expander = {expand, &(Expansion){checker, syntax->is.name->span}};
    const bool goes_on = has_gradient(derivations) || is_derived_again;
    if (goes_on && syntax->derivation != DERIVES_GRADIENT)
      fail_at(arena, syntax->is.name->span, "'%s' is half of a pair, and has no gradient; differentiate that of 'grad'",
              syntax->is.name->text);
    Kernel *derived =
        derive_gradient(checker->kernel, inputs, syntax->derivation, syntax->is.name->span, goes_on ? NULL : &expander);
    if (derived) checker->kernel = derived;
  }
  return checker->kernel;
}
