// Resolves the names of values, and reads tensors and their parts.
#include "gen/front/checker.h"

Symbol *find_symbol(const Checker *checker, const char *name) {
  Symbol *symbol = map_get_name(&checker->symbols, name);
  return symbol && !symbol->expired ? symbol : NULL;
}

const char *suggest_value(const Checker *checker, const char *name, bool indices) {
  Strings names = {0};
  for (const Binding *binding = checker->scope; binding && indices; binding = binding->outer)
    PUSH(checker->arena, names, binding->name->text);
  FOR_EACH (const Symbol *, symbol, checker->symbol_list)
    // An index that is named after its size, as `n` is after `N`, is no misspelling of that.
    if (!symbol->expired && (name[1] || !symbol->size || !checker->scope))
      PUSH(checker->arena, names, symbol->name->text);
  list_declarations(checker->arena, checker->file, SPACE_CONSTANT, &names);
  PUSH(checker->arena, names, "inf");
  return suggestion(checker->arena, name, names);
}

void fail_unknown_name(const Checker *checker, const Token *name, const char *advice) {
  Arena *arena = checker->arena;
  const Symbol *expired = map_get_name(&checker->symbols, name->text);
  if (expired)
    fail_with_note(arena, name->span,
                   format(arena,
                          "'%s' lasts for one step of its scan; to read it afterwards, give it '%s' as a subscript",
                          name->text, expired->scan->index->name),
                   expired->name->span, "it is defined here");
  fail_with_idiom(arena, name, "unknown name");
  fail_at(arena, name->span, "unknown name '%s'%s%s", name->text, advice, suggest_value(checker, name->text, true));
}

const char *shape_text(Arena *arena, const Expr *const *dimensions, int rank) {
  Strings texts = {0};
  for (int at = 0; at < rank; at++) PUSH(arena, texts, expr_text(arena, dimensions[at]));
  return format(arena, "[%s]", join(arena, texts, ", "));
}

void check_rank(const Checker *checker, Span span, const Symbol *symbol, int count) {
  Arena *arena = checker->arena;
  const Tensor *tensor = symbol->tensor;
  if (count == tensor->rank) return;
  // The subscripts of the record have been counted already.
  const int outer = symbol->field ? tensor->rank - symbol->field->rank : 0, rank = tensor->rank - outer;
  const char *name = symbol->field ? symbol->field->name : symbol->name->text;
  const char *message =
      rank ? format(arena, "'%s' has the shape %s, so it takes %d subscript%s, not %d", name,
                    shape_text(arena, tensor->dimensions + outer, rank), rank, rank == 1 ? "" : "s", count - outer)
           : format(arena, "'%s' is a scalar, so it takes no subscripts", name);
  fail_with_note(arena, span, message, symbol->name->span, symbol->field ? NULL : "it is declared here");
}

Operand require_number(const Checker *checker, Operand operand) {
  const Part *part = operand.part;
  if (operand.label)
    fail_at(checker->arena, operand.span, "only a call of a kernel names a size; a comparison is written '=='");
  if (!part) return operand;
  check_rank(checker, operand.span, part->symbol, part->count);
  fail_at(checker->arena, operand.span, "this is a record, not a number; name one of its fields, as in '.%s'",
          part->symbol->record->fields[0].name);
}

// A name of a letter or two is more likely undeclared than misspelt.
static const char *advise_on_unknown(const Checker *checker, const Node *node) {
  const char *name = node->token->text;
  if (node->count || !checker->syntax) return "";
  if (checker->kernel->parameters.count < checker->syntax->parameters.count)
    return "; sizes are declared after the kernel's name, as in 'kernel f[N, D]'";
  return !name[1] || !*suggest_value(checker, name, true) ? "; an index must be on the left, or be bound by a reduction"
                                                          : "";
}

Part find_tensor(Checker *checker, const Node *node) {
  const Token *name = node->token;
  Symbol *symbol = find_symbol(checker, name->text);
  if (symbol ? symbol->size != NULL : find_binding(checker, name->text) != NULL)
    fail_at(checker->arena, name->span, "'%s' is %s, so it takes no subscripts", name->text,
            symbol ? "a size" : "an index");
  if (!symbol) fail_unknown_name(checker, name, advise_on_unknown(checker, node));
  return (Part){.symbol = symbol};
}

static Operand read_element(Checker *checker, Part part, const Node *node) {
  Pool *pool = checker->pool;
  const Tensor *tensor = part.symbol->tensor;
  note_read(checker, part.symbol, node->span);
  Site site = {.part = part,
               .span = node->span,
               .scope = checker->scope,
               .trail = *trail_of(checker->arena),
               .guarded = node->guarded};
  const Expr *at[CKGEN_MAX_RANK];
  bool is_fixed = tensor->elements;
  for (int dimension = 0; dimension < tensor->rank; dimension++) {
    const Operand subscript = part.subscripts[dimension];
    at[dimension] = subscript.expr;
    is_fixed &= is_constant(subscript.expr);
    if (subscript.bare)
      note_dimension(checker, subscript.bare, (Evidence){tensor, dimension, subscript.span, false}, !site.guarded);
  }
  const Expr *inside = site.guarded || is_fixed ? expr_inside(pool, tensor, at) : NULL;
  if (is_fixed && is_true(inside)) return (Operand){.expr = expr_read(pool, tensor, inside, at), .inside = inside};
  // Whether a plain read needs a guard is known only when the extents are. Till then it has a stand-in for its scope.
  const Head stand_in = {
      .op = OP_ARGUMENT, .type = TYPE_BOOL, .number.integer = site.scope ? site.scope->index->id : -1};
  const Expr *guard = site.guarded ? inside : expr_make(pool, stand_in, NULL, 0);
  site.read = expr_read(pool, tensor, guard, at);
  PUSH(checker->arena, checker->sites, site);
  return (Operand){.expr = site.read, .inside = inside};
}

Operand add_subscripts(Checker *checker, Part part, const Node *node, const Operand *subscripts) {
  const Symbol *symbol = part.symbol;
  if (part.count + node->count > symbol->tensor->rank)
    check_rank(checker, node->token->span, symbol, part.count + node->count);
  for (int at = 0; at < node->count; at++) {
    Operand *own = &part.subscripts[part.count++];
    *own = subscripts[at];
    own->expr = as_integer(checker, *own, "a subscript");
  }
  if (part.count == symbol->tensor->rank && !symbol->record) return read_element(checker, part, node);
  Part *kept = NEW(checker->arena, Part);
  *kept = part;
  const Operand operand = {.part = kept, .span = node->span};
  return node->guarded ? require_number(checker, operand) : operand;
}

static const Expr *guard_read(void *data, const Expr *old, const Expr *const *operands) {
  const Checker *checker = data;
  const Expr *guard = op_of(old) == OP_READ ? map_get(&checker->results, old) : NULL;
  return guard ? expr_read(checker->pool, old->head.tensor, guard, operands + 1) : NULL;
}

Rewriter settle_reads(Checker *checker) {
  checker->results = (Map){0};
  FOR_EACH (Index *, index, checker->indices) bound_extent(checker->pool, index);
  Rewriter rewriter = {.pool = checker->pool, .rule = guard_read, .data = checker};
  FOR_EACH (Site, site, checker->sites) {
    if (checker->scan) PUSH(checker->arena, checker->scan_reads, site);
    if (site.guarded || map_get(&checker->results, site.read)) continue;
    // Inner reads come first, so those within this guard already have theirs.
    map_put(checker->arena, &checker->results, site.read, rewrite(&rewriter, check_bounds(checker, &site)));
  }
  FOR_EACH (Index *, index, checker->indices) index->extent = rewrite(&rewriter, index->extent);
  return rewriter;
}
