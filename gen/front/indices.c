// The indices in scope, and their extents: as written, or from the dimensions that they subscript.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

Binding *find_binding_above(Binding *scope, const Binding *floor, const char *name) {
  for (; scope != floor; scope = scope->outer)
    if (same_name(scope->name->text, name)) return scope;
  return NULL;
}

Binding *find_binding(const Checker *checker, const char *name) {
  return find_binding_above(checker->scope, NULL, name);
}

Binding *push_binding(Checker *checker, const Token *name) {
  Binding *binding = NEW(checker->arena, Binding);
  *binding = (Binding){.name = name, .index = new_index(checker->pool, name->text, NULL), .inferred = true};
  binding->outer = checker->scope;
  binding->depth = checker->scope ? checker->scope->depth + 1 : 0;
  if (binding->depth > MAX_NESTING + CKGEN_MAX_RANK)
    fail_at(checker->arena, name->span, "indices are nested more than %d deep, which is the limit", MAX_NESTING);
  PUSH(checker->arena, checker->indices, binding->index);
  return checker->scope = binding;
}

Binding *open_binding(Checker *checker, const Token *name) {
  const Symbol *symbol = find_symbol(checker, name->text);
  const Binding *outer = find_binding(checker, name->text);
  if (symbol || outer)
    fail_with_note(checker->arena, name->span,
                   format(checker->arena, "index '%s' reuses the name of %s in scope", name->text,
                          outer          ? "another index"
                          : symbol->size ? "a size"
                                         : "a value"),
                   outer ? outer->name->span : symbol->name->span, "that is declared here");
  return push_binding(checker, name);
}

void set_extent(Checker *checker, Binding *binding, Operand extent) {
  const Expr *count = as_integer(checker, extent, "an extent");
  binding->index->extent = is_static(count) ? poly_canonical(checker->pool, count) : count;
  binding->inferred = false;
  if (is_static(count))
    add_call_check(checker, overflow_condition(checker->pool, count), CALL_BAD_SIZE,
                   format(checker->arena, "the extent %s overflows", expr_text(checker->arena, count)));
}

void set_range(Checker *checker, Binding *binding, Operand start, Operand end) {
  Pool *pool = checker->pool;
  const Expr *first = as_integer(checker, start, "the start of a range");
  end.expr = as_integer(checker, end, "the end of a range");
  if (!is_integer_constant(first, 0)) {
    binding->start = first;
    const Expr *difference = expr_binary(pool, OP_SUBTRACT, end.expr, first), *count = poly_canonical(pool, difference);
    // Data may put the end so far before the start that their difference would wrap to a positive count.
    if (count->reads && difference->wraps)
      count = expr_binary(pool, OP_SUBTRACT, expr_binary(pool, OP_MAX, end.expr, first), first);
    end.expr = count;
  }
  set_extent(checker, binding, end);
}

static const Expr *dimension_of(Evidence evidence) { return evidence.tensor->dimensions[evidence.dimension]; }

static _Noreturn void fail_two_extents(const Checker *checker, const Binding *binding, Evidence first,
                                       Evidence second) {
  Arena *arena = checker->arena;
  const char *name = binding->name->text, *extent = expr_text(arena, dimension_of(first));
  fail_with_note(arena, second.span,
                 format(arena, "index '%s' runs to %s in '%s', but to %s in '%s'", name,
                        expr_text(arena, dimension_of(second)), second.tensor->name, extent, first.tensor->name),
                 first.span,
                 format(arena, "'%s' runs to %s here; to choose, write its extent where it is bound, as in '%s < %s'",
                        name, extent, name, extent));
}

void note_dimension(Checker *checker, Binding *binding, Evidence evidence, bool firm) {
  if (!binding->inferred) return;
  Evidence *known = firm ? &binding->firm : &binding->weak;
  if (!known->tensor) *known = evidence;
  const Expr *excess = poly_canonical(
      checker->pool, expr_binary(checker->pool, OP_SUBTRACT, dimension_of(evidence), dimension_of(*known)));
  if (is_integer_constant(excess, 0)) return;
  if (known->is_stored && !evidence.is_stored && is_constant(excess) && integer_of(excess) > 0) return;
  if (firm) fail_two_extents(checker, binding, *known, evidence);
  binding->rival = evidence;
}

void close_binding(Checker *checker) {
  Binding *binding = checker->scope;
  checker->scope = binding->outer;
  if (!binding->inferred) return;
  const char *name = binding->name->text;
  if (!binding->firm.tensor && binding->rival.tensor) fail_two_extents(checker, binding, binding->weak, binding->rival);
  if (!binding->firm.tensor && !binding->weak.tensor)
    fail_at(checker->arena, binding->name->span,
            "index '%s' has no extent, as no tensor with a shape has it as a bare subscript; give it one where it is "
            "named, as in 's[%s < N] = 0' or 'sum(%s < N: ...)'%s",
            name, name, name, name[1] ? suggest_value(checker, name, false) : "");
  binding->index->extent = dimension_of(binding->firm.tensor ? binding->firm : binding->weak);
}
