// Checks the statements that define a temporary or store to a tensor.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

void add_stage(Checker *checker, Stage *stage, const char *text) {
  PUSH(checker->arena, stage->texts, text);
  PUSH(checker->arena, checker->kernel->stages, stage);
}

void add_rounded_store(Kernel *kernel, Stage *stage, CkgenDtype dtype) {
  Pool *pool = kernel->pool;
  PUSH(pool->arena, kernel->stages, stage);
  if (stage->combines != REDUCE_SUM) {
    stage->body = expr_stored(pool, dtype, stage->body);
    return;
  }
  if (dtype == stage->target->dtype) return;
  const Indices shape = shape_of_target(pool, stage);
  Stage *rounding = new_stage(pool, stage->target, shape, stage->scan, NULL);
  rounding->guard =
      expr_inside(pool, stage->target, rounding->subscripts); // a scan may have more steps than it has rows
  rounding->body = expr_stored(pool, dtype, expr_read(pool, stage->target, rounding->guard, rounding->subscripts));
  rounding->texts = stage->texts;
  PUSH(pool->arena, kernel->stages, rounding);
}

static void close_statement_scope(Checker *checker) {
  while (checker->scope && !(checker->scan && checker->scope->index == checker->scan->index)) close_binding(checker);
}

// Subscripts on the left ----------------------------------------------------------------------------------------------

static void check_extent(Checker *checker, Binding *binding, Code code) {
  set_extent(checker, binding, check_static(checker, code, "an extent outside a reduction"));
}

static bool is_step(const Checker *checker, const Token *name) {
  return checker->scan && name && same_name(name->text, checker->scan->index->name);
}

static Binding *bind_subscript(Checker *checker, const Subscript *subscript) {
  if (is_step(checker, subscript->name) && subscript->code.count)
    fail_at(checker->arena, subscript->span, "'%s' is the scan's index, and has its extent already",
            subscript->name->text);
  if (is_step(checker, subscript->name)) return find_binding(checker, subscript->name->text);
  Binding *binding = open_binding(checker, subscript->name);
  if (subscript->code.count) check_extent(checker, binding, subscript->code);
  return binding;
}

static bool is_repeated(const Checker *checker, const Subscript *subscript, Indices earlier) {
  const Binding *binding = find_binding(checker, subscript->name->text);
  return binding && has_index(earlier, binding->index);
}

static bool is_new_name(const Checker *checker, const Token *name) {
  return !find_symbol(checker, name->text) && !find_binding(checker, name->text) &&
         !find_declaration(checker->arena, checker->file, SPACE_CONSTANT, name) &&
         !builtin_constant(checker, name->text);
}

bool is_written_constant(const Checker *checker, const Subscript *subscript) {
  const Node name = {.kind = NODE_NAME, .token = subscript->name};
  if (subscript->name && subscript->code.count) return false;
  const Code code = subscript->name ? (Code){(Node *)&name, 1, 1} : subscript->code;
  FOR_EACH (Node, node, code) {
    if (node.kind != NODE_NAME && node.kind != NODE_READ) continue;
    const Symbol *symbol = find_symbol(checker, node.token->text);
    if (symbol ? !symbol->constant || !is_constant(symbol->constant)
               : find_binding(checker, node.token->text) ||
                     !find_declaration(checker->arena, checker->file, SPACE_CONSTANT, node.token))
      return false;
  }
  return true;
}

Operand check_subscript(Checker *checker, const Subscript *subscript) {
  Node name = {.kind = NODE_NAME, .token = subscript->name, .span = subscript->span};
  Operand operand = check_code(checker, subscript->name ? (Code){&name, 1, 1} : subscript->code);
  operand.expr = as_integer(checker, operand, "a subscript");
  return operand;
}

void refuse_subscript(const Checker *checker, const Symbol *symbol, const Subscript *subscript) {
  if (symbol->role == ROLE_OUT)
    fail_at(checker->arena, subscript->span,
            "'%s' is not yet full, so it is assigned at distinct bare indices or constants; after that, or if it is "
            "an 'inout', it takes any subscripts",
            symbol->name->text);
  fail_at(checker->arena, subscript->span, "'%s' is assigned in full, at distinct bare indices", symbol->name->text);
}

void require_span(const Checker *checker, const Tensor *tensor, int dimension, const Subscript *subscript,
                  const Index *index) {
  Arena *arena = checker->arena;
  if (poly_equal(checker->pool, index->extent, tensor->dimensions[dimension])) return;
  fail_at(arena, subscript->span, "'%s' is assigned in full, but '%s' runs to %s and the dimension is %s", tensor->name,
          index->name, expr_text(arena, index->extent), expr_text(arena, tensor->dimensions[dimension]));
}

// To all of a carry, or to those elements of an `out` that constant subscripts pick.
static Stage *store_in_full(Checker *checker, const Left *left, const Symbol *symbol) {
  Arena *arena = checker->arena;
  const Tensor *tensor = symbol->tensor;
  Stage *stage = new_stage(checker->pool, tensor, (Indices){0}, checker->scan, NULL);
  Indices bound = {0};
  FOR_EACH (Subscript, subscript, left->subscripts) {
    if (symbol->role == ROLE_OUT && is_written_constant(checker, &subscript)) {
      stage->subscripts[subscript_at] = check_subscript(checker, &subscript).expr;
      if (is_constant(stage->subscripts[subscript_at])) continue;
    }
    if (!subscript.name || is_repeated(checker, &subscript, bound)) refuse_subscript(checker, symbol, &subscript);
    Binding *binding = bind_subscript(checker, &subscript);
    PUSH(arena, bound, binding->index);
    if (!is_step(checker, subscript.name)) PUSH(arena, stage->axes, binding->index);
    stage->subscripts[subscript_at] = expr_index(checker->pool, binding->index);
    note_dimension(checker, binding, (Evidence){tensor, subscript_at, subscript.span, true}, true);
    if (tensor->role == ROLE_CARRY && is_step(checker, subscript.name))
      fail_at(arena, subscript.span, "each step assigns all of carry '%s', so '%s' cannot be its subscript",
              tensor->name, subscript.name->text);
    if (!binding->inferred) require_span(checker, tensor, subscript_at, &subscript, binding->index);
  }
  return stage;
}

static void bind_if_new(Checker *checker, const Token *name, Indices *axes) {
  if (!is_new_name(checker, name)) return;
  if (axes->count == CKGEN_MAX_RANK)
    fail_at(checker->arena, name->span, "this statement has a rank above %d, which is the limit", CKGEN_MAX_RANK);
  PUSH(checker->arena, *axes, open_binding(checker, name)->index);
}

// The new names in the subscripts are the statement's indices, in the order in which they appear.
static Indices bind_new_names(Checker *checker, const Left *left) {
  Indices axes = {0};
  FOR_EACH (Subscript, subscript, left->subscripts) {
    if (subscript.name) {
      bind_if_new(checker, subscript.name, &axes);
      continue;
    }
    Strings reduced = {0};
    FOR_EACH (Node, node, subscript.code) {
      if (node.kind == NODE_BIND) PUSH(checker->arena, reduced, node.token->text);
      if (node.kind == NODE_REDUCE) reduced.count -= node.count;
      if (node.kind == NODE_NAME && !has_string(reduced, node.token->text)) bind_if_new(checker, node.token, &axes);
    }
  }
  return axes;
}

static Stage *store_at_subscripts(Checker *checker, const Left *left, const Tensor *tensor) {
  Stage *stage = new_stage(checker->pool, tensor, (Indices){0}, checker->scan, NULL);
  stage->axes = bind_new_names(checker, left);
  FOR_EACH (Subscript, subscript, left->subscripts) {
    if (!subscript.name || !subscript.code.count) continue;
    Binding *binding = find_binding(checker, subscript.name->text);
    if (!binding || !binding->inferred)
      fail_at(checker->arena, subscript.span, "'%s' is not a new index, so this comparison needs parentheses",
              subscript.name->text);
    check_extent(checker, binding, subscript.code);
  }
  FOR_EACH (Subscript, subscript, left->subscripts) {
    const Operand operand = check_subscript(checker, &subscript);
    stage->subscripts[subscript_at] = operand.expr;
    if (operand.bare) note_dimension(checker, operand.bare, (Evidence){tensor, subscript_at, operand.span, true}, true);
  }
  stage->guard = expr_inside(checker->pool, tensor, stage->subscripts);
  return stage;
}

// Statements ----------------------------------------------------------------------------------------------------------

Symbol *define(Checker *checker, const Token *name, Role role, Indices shape, const Expr *value, const char *text) {
  value = map_get(&checker->progress->real_carries->names, name) ? as_real(checker, value) : as_number(checker, value);
  Symbol *symbol = declare_symbol(checker, name);
  symbol->role = role;
  symbol->tensor = add_temporary(checker->kernel, name->text, role, type_of(value), shape);
  Stage *stage = new_stage(checker->pool, symbol->tensor, shape, checker->scan, value);
  if (role == ROLE_LET && !shape.count && type_of(value) == TYPE_I64 && is_static(value) && !checker->sites.count)
    symbol->constant = value;
  symbol->scan = checker->scan;
  symbol->step_dimension = step_dimension(stage);
  add_stage(checker, stage, text);
  return symbol;
}

static void settle_last_stage(Checker *checker) {
  Rewriter rewriter = settle_reads(checker);
  rewrite_stage(&rewriter, LAST(checker->kernel->stages));
}

void check_definition(Checker *checker, const Statement *statement) {
  Arena *arena = checker->arena;
  const Left *left = statement->lefts.items;
  Indices shape = {0};
  FOR_EACH (Subscript, subscript, left->subscripts) {
    if (subscript_at == CKGEN_MAX_RANK)
      fail_at(arena, subscript.span, "'%s' has a rank above %d, which is the limit", left->name->text, CKGEN_MAX_RANK);
    if (is_repeated(checker, &subscript, shape))
      refuse_subscript(checker, &(Symbol){.name = left->name, .role = ROLE_LET}, &subscript);
    const Index *index = bind_subscript(checker, &subscript)->index;
    PUSH(arena, shape, index);
  }
  const Expr *value = check_code(checker, statement->code).expr;
  close_statement_scope(checker);
  define(checker, left->name, statement->kind == STATEMENT_CARRY ? ROLE_CARRY : ROLE_LET, shape, value,
         statement->text);
  settle_last_stage(checker);
}

static const char *find_fault(const Checker *checker, const Symbol *symbol, Reduction combines) {
  if (symbol->size) return "is a size, and cannot be assigned";
  switch (symbol->role) {
  case ROLE_IN: return "is an input, and cannot be assigned; declare it 'inout' to change it";
  case ROLE_LET: return "is a 'let', which is defined once; a value that a scan updates is a 'carry'";
  case ROLE_CARRY:
    return !checker->scan ? "is a carry, which only a statement inside a scan may assign"
           : combines     ? "is a carry, so it takes '=' alone; put its old value on the right"
                          : NULL;
  default: break;
  }
  if (combines == REDUCE_SUM && symbol->tensor->dtype == CKGEN_BOOL)
    return "holds bools, which take 'max=' and not '+='";
  return combines && !symbol->record && !is_full(symbol)
             ? "is not yet full, so it has no old value; assign all of it with '=' first, or use sum(...) over an index"
             : NULL;
}

Symbol *find_target(Checker *checker, const Statement *statement, const Left *left) {
  Arena *arena = checker->arena;
  const Token *name = left->name;
  Symbol *symbol = find_symbol(checker, name->text);
  if (!symbol && find_binding(checker, name->text))
    fail_at(arena, name->span, "'%s' is an index, and cannot be assigned", name->text);
  if (!symbol && find_declaration(arena, checker->file, SPACE_CONSTANT, name))
    fail_at(arena, name->span, "'%s' is a constant, and cannot be assigned", name->text);
  if (!symbol) fail_unknown_name(checker, name, "; a temporary is defined with 'let'");
  if (left->field && !symbol->size)
    symbol = find_field(checker, &(Part){.symbol = symbol, .count = left->outer_count}, left->field);
  const char *fault = find_fault(checker, symbol, statement->combines);
  if (fault)
    fail_with_note(arena, name->span, format(arena, "'%s' %s", name->text, fault), symbol->name->span,
                   "it is declared here");
  return symbol;
}

const Expr *value_for(Checker *checker, const Symbol *symbol, Operand value) {
  const Tensor *tensor = symbol->tensor;
  if (is_real(tensor->type)) return as_real(checker, value.expr);
  if (tensor->dtype == CKGEN_BOOL) return as_number(checker, as_condition(checker, value.expr));
  if (symbol->role != ROLE_CARRY || !is_real(type_of(value.expr)))
    return as_integer(checker, value, format(checker->arena, "a value for the integer tensor '%s'", tensor->name));
  RealCarries *carries = checker->progress->real_carries;
  map_put(carries->arena, &carries->names, symbol->name, symbol->name);
  checker->progress->retry = true;
  return expr_convert(checker->pool, OP_CONVERT, TYPE_I64, value.expr);
}

void check_store(Checker *checker, const Statement *statement) {
  const Left *left = statement->lefts.items;
  Symbol *symbol = find_target(checker, statement, left);
  check_rank(checker, left->name->span, symbol, left->subscripts.count);
  if (symbol->record)
    fail_at(checker->arena, left->name->span, "'%s' holds records, whose fields are stored one by one, as in '.%s = '",
            left->name->text, symbol->record->fields[0].name);
  Stage *stage = symbol->role != ROLE_CARRY && is_full(symbol) ? store_at_subscripts(checker, left, symbol->tensor)
                                                               : store_in_full(checker, left, symbol);
  stage->combines = statement->combines;
  const Operand value = check_code(checker, statement->code);
  close_statement_scope(checker);
  note_store(checker, symbol, stage, left->name->span);
  stage->body = value_for(checker, symbol, value);
  add_stage(checker, stage, statement->text);
  settle_last_stage(checker);
}
