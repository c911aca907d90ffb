// Follows the stores to each output: whether they have filled it yet, and whether a scan may make them.
#include "gen/front/checker.h"

// Whether the slabs hold every element, from a dimension on. Each has the values that were chosen before that.
static bool cover(Arena *arena, const Tensor *tensor, Slabs slabs, int dimension) {
  if (!slabs.count || dimension == tensor->rank) return slabs.count;
  Slabs wide = {0};
  FOR_EACH (const int64_t *, slab, slabs)
    if (slab[dimension] == ALL_ELEMENTS) PUSH(arena, wide, slab);
  if (cover(arena, tensor, wide, dimension + 1)) return true;
  const Expr *count = tensor->dimensions[dimension];
  if (wide.count == slabs.count || integer_of(count) > slabs.count - wide.count) return false;
  Slabs *by_value = NEW_ARRAY(arena, Slabs, (size_t)integer_of(count));
  FOR_EACH (const int64_t *, slab, slabs)
    if (slab[dimension] != ALL_ELEMENTS) PUSH(arena, by_value[slab[dimension]], slab);
  for (Slabs *own = by_value; own < by_value + integer_of(count); own++) {
    FOR_EACH (const int64_t *, slab, wide) PUSH(arena, *own, slab);
    if (!cover(arena, tensor, *own, dimension + 1)) return false;
  }
  return true;
}

// The share of a tensor that a slab holds.
static double share_of(const Tensor *tensor, const int64_t *slab) {
  double share = 1;
  for (int at = 0; at < tensor->rank; at++)
    if (slab[at] != ALL_ELEMENTS) share /= (double)integer_of(tensor->dimensions[at]);
  return share;
}

static int64_t constant_subscript(Arena *arena, const Symbol *symbol, const Expr *place, const Expr *count, Span span) {
  if (!place || !is_constant(place)) return ALL_ELEMENTS;
  if (!is_constant(count))
    fail_at(arena, span,
            "'%s' is not yet full, and a subscript that is the constant %s cannot cover a dimension of %s; assign all "
            "of it first, with a new index in this place",
            symbol->name->text, expr_text(arena, place), expr_text(arena, count));
  if (!range_within(place->range, 0, integer_of(count) - 1))
    fail_at(arena, span, "the subscript %s is outside the dimension of '%s', which is %s", expr_text(arena, place),
            symbol->name->text, expr_text(arena, count));
  return integer_of(place);
}

static void add_slab(Arena *arena, Symbol *symbol, const Stage *stage, Span span) {
  const Tensor *tensor = symbol->tensor;
  int64_t *slab = NEW_ARRAY(arena, int64_t, CKGEN_MAX_RANK);
  for (int at = 0; at < tensor->rank; at++) {
    slab[at] = constant_subscript(arena, symbol, stage->subscripts[at], tensor->dimensions[at], span);
    // Later passes take it that an `out` is stored at bare indices, even where a dimension is 1.
    if (slab[at] != ALL_ELEMENTS) symbol->tensor->role = ROLE_INOUT;
  }
  void **known = map_place(arena, &symbol->known_slabs, slab, CKGEN_MAX_RANK * sizeof *slab);
  if (*known) return;
  *known = slab;
  PUSH(arena, symbol->slabs, slab);
  symbol->stored_share += share_of(tensor, slab);
  if (symbol->stored_share < 1 - 1e-9) return;
  Arena *brief = arena_brief(arena);
  symbol->is_full = cover(brief, tensor, symbol->slabs, 0);
  arena_clear(brief);
}

bool is_full(const Symbol *symbol) { return symbol->role != ROLE_OUT || symbol->is_full; }

void note_store(Checker *checker, Symbol *symbol, const Stage *stage, Span span) {
  Arena *arena = checker->arena;
  int step = -1;
  for (int at = symbol->tensor->rank - 1; checker->scan && at >= 0; at--)
    if (stage->subscripts[at] && bare_index(stage->subscripts[at]) == checker->scan->index) step = at;
  if (checker->scan && symbol->role != ROLE_CARRY) {
    if (step < 0)
      fail_at(arena, span, "'%s' is assigned inside the scan, so '%s' must be one of its subscripts",
              symbol->name->text, checker->scan->index->name);
    if (symbol->scan == checker->scan && symbol->step_dimension != step)
      fail_at(arena, span, "this scan has assigned '%s' with '%s' as another of its subscripts", symbol->name->text,
              checker->scan->index->name);
  }
  symbol->is_stored = true;
  symbol->scan = checker->scan;
  symbol->step_dimension = step;
  if (symbol->role != ROLE_OUT) return;
  if (symbol->is_full)
    symbol->tensor->role = ROLE_INOUT;
  else
    add_slab(arena, symbol, stage, span);
}

static const char *name_of(Arena *arena, const Symbol *symbol) {
  const CkgenField *field = symbol->field;
  return field ? format(arena, "%s.%s", symbol->name->text, field->name) : symbol->name->text;
}

void note_read(const Checker *checker, Symbol *symbol, Span span) {
  if (!is_full(symbol))
    fail_at(checker->arena, span, "'%s' is an 'out' that is not yet full, so it cannot be read; assign all of it first",
            name_of(checker->arena, symbol));
  if (symbol->role == ROLE_OUT) symbol->tensor->role = ROLE_INOUT;
}

static void require_full(Arena *arena, const Symbol *symbol) {
  if (is_full(symbol)) return;
  fail_at(arena, symbol->name->span,
          symbol->slabs.count ? "the statements that assign output '%s' leave some of it out"
                              : "output '%s' is never assigned",
          name_of(arena, symbol));
}

void require_outputs(const Checker *checker) {
  FOR_EACH (const Symbol *, symbol, checker->symbol_list) {
    if (symbol->size) continue;
    bool is_stored = symbol->is_stored;
    if (!symbol->record) require_full(checker->arena, symbol);
    for (int at = 0; symbol->record && at < symbol->record->field_count; at++) {
      require_full(checker->arena, &symbol->fields[at]);
      is_stored |= symbol->fields[at].is_stored;
    }
    if (symbol->role == ROLE_INOUT && !is_stored)
      fail_at(checker->arena, symbol->name->span, "output '%s' is never assigned", symbol->name->text);
  }
}
