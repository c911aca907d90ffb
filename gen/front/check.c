// Checks a kernel's statements, and gives one stage for each statement that stores.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

// The name tokens of the carries that some assignment makes real.
typedef struct {
  Arena *arena;
  Map names;
} RealCarries;

typedef struct {
  Checker checker;
  RealCarries *real_carries;
  bool retry; // one was found after it had been taken for an integer
  const Scan *scan;
  VECTOR(Site) scan_reads;
} Body;

Symbol *declare_symbol(Checker *checker, const Token *name) {
  Arena *arena = checker->arena;
  const Symbol *earlier = find_symbol(checker, name->text);
  const Binding *index = find_binding(checker, name->text);
  if (earlier || index)
    fail_with_note(arena, name->span, format(arena, "'%s' is already defined", name->text),
                   earlier ? earlier->name->span : index->name->span, "it was first defined here");
  Symbol *symbol = NEW(arena, Symbol);
  *symbol = (Symbol){.name = name, .step_dimension = -1};
  map_put_name(arena, &checker->symbols, name->text, symbol);
  PUSH(arena, checker->symbol_list, symbol);
  return symbol;
}

static void start_statement(Checker *checker) {
  checker->sites.count = checker->indices.count = 0;
  checker->chooses = false;
  checker->results = (Map){0};
}

Operand check_static(Checker *checker, Code code, const char *what) {
  const int sites = checker->sites.count;
  const Operand operand = check_code(checker, code);
  if (checker->sites.count > sites)
    fail_at(checker->arena, checker->sites.items[sites].span, "%s may use only sizes, and '%s' is not one", what,
            checker->sites.items[sites].symbol->name->text);
  if (!is_static(operand.expr))
    fail_at(checker->arena, operand.span, "%s may use only sizes, not %s", what,
            operand.expr->free.count ? format(checker->arena, "the index '%s'", operand.expr->free.items[0]->name)
                                     : "a reduction");
  return operand;
}

static void check_extent(Checker *checker, Binding *binding, Code code) {
  set_extent(checker, binding, check_static(checker, code, "an extent outside a reduction"));
}

// Statements that store -----------------------------------------------------------------------------------------------

static const Expr *guard_read(void *data, const Expr *old, const Expr *const *operands) {
  const Checker *checker = data;
  const Expr *guard = op_of(old) == OP_READ ? map_get(&checker->results, old) : NULL;
  return guard ? expr_read(checker->pool, old->head.tensor, guard, operands + 1) : NULL;
}

// With all extents known, checks the statement's reads and gives each its guard.
static void finish_stage(Body *body, Stage *stage, const Statement *statement) {
  Checker *checker = &body->checker;
  checker->results = (Map){0};
  FOR_EACH (Index *, index, checker->indices) bound_extent(checker->pool, index);
  Rewriter rewriter = {.pool = checker->pool, .rule = guard_read, .data = checker};
  FOR_EACH (Site, site, checker->sites) {
    if (body->scan) PUSH(checker->arena, body->scan_reads, site);
    if (site.guarded || map_get(&checker->results, site.read)) continue;
    // Inner reads come first, so those within this guard already have theirs.
    map_put(checker->arena, &checker->results, site.read, rewrite(&rewriter, check_bounds(checker, &site)));
  }
  FOR_EACH (Index *, index, checker->indices) index->extent = rewrite(&rewriter, index->extent);
  rewrite_stage(&rewriter, stage);
  PUSH(checker->arena, stage->texts, statement->text);
  PUSH(checker->arena, checker->kernel->stages, stage);
}

static bool is_step(const Body *body, const Token *name) {
  return body->scan && name && same_name(name->text, body->scan->index->name);
}

static Binding *bind_subscript(Body *body, const Subscript *subscript) {
  Checker *checker = &body->checker;
  if (is_step(body, subscript->name) && subscript->code.count)
    fail_at(checker->arena, subscript->span, "'%s' is the scan's index, and has its extent already",
            subscript->name->text);
  if (is_step(body, subscript->name)) return find_binding(checker, subscript->name->text);
  Binding *binding = open_binding(checker, subscript->name);
  if (subscript->code.count) check_extent(checker, binding, subscript->code);
  return binding;
}

// The distinct bare indices of a statement that stores to all of a tensor.
static Indices bind_shape(Body *body, const Statement *statement, Binding **bindings) {
  Arena *arena = body->checker.arena;
  Indices shape = {0};
  FOR_EACH (Subscript, subscript, statement->subscripts) {
    if (subscript_at == CKGEN_MAX_RANK)
      fail_at(arena, subscript.span, "'%s' has a rank above %d, which is the limit", statement->name->text,
              CKGEN_MAX_RANK);
    const Binding *earlier = subscript.name ? find_binding(&body->checker, subscript.name->text) : NULL;
    if (!subscript.name || (earlier && has_index(shape, earlier->index)))
      fail_at(arena, subscript.span,
              "'%s' is assigned in full, at distinct bare indices; only an 'inout' takes other subscripts",
              statement->name->text);
    bindings[subscript_at] = bind_subscript(body, &subscript);
    PUSH(arena, shape, bindings[subscript_at]->index);
  }
  return shape;
}

static void close_statement_scope(Body *body) {
  Checker *checker = &body->checker;
  while (checker->scope && !(body->scan && checker->scope->index == body->scan->index)) close_binding(checker);
}

static int step_dimension(const Stage *stage) {
  for (int at = 0; stage->scan && at < stage->target->rank; at++)
    if (bare_index(stage->subscripts[at]) == stage->scan->index) return at;
  return -1;
}

static void check_definition(Body *body, const Statement *statement) {
  Checker *checker = &body->checker;
  const bool carries = statement->kind == STATEMENT_CARRY;
  if (carries && body->scan)
    fail_at(checker->arena, statement->name->span, "carry '%s' must be defined before the scan, which then assigns it",
            statement->name->text);
  Binding *bindings[CKGEN_MAX_RANK];
  const Indices shape = bind_shape(body, statement, bindings);
  const Expr *value = check_code(checker, statement->code).expr;
  value = map_get(&body->real_carries->names, statement->name) ? as_real(checker, value) : as_number(checker, value);
  close_statement_scope(body);

  Symbol *symbol = declare_symbol(checker, statement->name);
  Tensor *tensor =
      add_temporary(checker->kernel, symbol->name->text, carries ? ROLE_CARRY : ROLE_LET, type_of(value), shape);
  Stage *stage = new_stage(checker->pool, tensor, shape, body->scan, value);
  symbol->tensor = tensor;
  if (!carries && !shape.count && type_of(value) == TYPE_I64 && is_static(value) && !checker->sites.count)
    symbol->constant = value;
  symbol->scan = body->scan;
  symbol->step_dimension = step_dimension(stage);
  finish_stage(body, stage, statement);
}

static Stage *store_in_full(Body *body, const Statement *statement, const Tensor *tensor) {
  Checker *checker = &body->checker;
  Binding *bindings[CKGEN_MAX_RANK];
  const Indices shape = bind_shape(body, statement, bindings);
  FOR_EACH (Subscript, subscript, statement->subscripts) {
    Binding *binding = bindings[subscript_at];
    const Expr *count = tensor->dimensions[subscript_at];
    note_dimension(checker, binding, (Evidence){tensor, subscript_at, subscript.span}, true);
    if (tensor->role == ROLE_CARRY && is_step(body, subscript.name))
      fail_at(checker->arena, subscript.span, "each step assigns all of carry '%s', so '%s' cannot be its subscript",
              tensor->name, subscript.name->text);
    if (!binding->inferred && !poly_equal(checker->pool, binding->index->extent, count))
      fail_at(checker->arena, subscript.span, "'%s' is assigned in full, but '%s' runs to %s and the dimension is %s",
              tensor->name, subscript.name->text, expr_text(checker->arena, binding->index->extent),
              expr_text(checker->arena, count));
  }
  return new_stage(checker->pool, tensor, shape, body->scan, NULL);
}

static void bind_if_new(Checker *checker, const Token *name, Indices *axes) {
  if (find_symbol(checker, name->text) || find_binding(checker, name->text) || builtin_constant(checker, name->text))
    return;
  if (axes->count == CKGEN_MAX_RANK)
    fail_at(checker->arena, name->span, "this statement has a rank above %d, which is the limit", CKGEN_MAX_RANK);
  PUSH(checker->arena, *axes, open_binding(checker, name)->index);
}

// The new names in an inout's subscripts are the statement's indices, in the order in which they appear.
static Indices bind_new_names(Checker *checker, const Statement *statement) {
  Indices axes = {0};
  FOR_EACH (Subscript, subscript, statement->subscripts) {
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

static Stage *store_at_subscripts(Body *body, const Statement *statement, const Tensor *tensor) {
  Checker *checker = &body->checker;
  Stage *stage = new_stage(checker->pool, tensor, (Indices){0}, body->scan, NULL);
  stage->axes = bind_new_names(checker, statement);
  FOR_EACH (Subscript, subscript, statement->subscripts) {
    if (!subscript.name || !subscript.code.count) continue;
    Binding *binding = find_binding(checker, subscript.name->text);
    if (!binding || !binding->inferred)
      fail_at(checker->arena, subscript.span, "'%s' is not a new index, so this comparison needs parentheses",
              subscript.name->text);
    check_extent(checker, binding, subscript.code);
  }
  FOR_EACH (Subscript, subscript, statement->subscripts) {
    Node name = {.kind = NODE_NAME, .token = subscript.name, .span = subscript.span};
    const Operand operand = check_code(checker, subscript.name ? (Code){&name, 1, 1} : subscript.code);
    stage->subscripts[subscript_at] = as_integer(checker, operand, "a subscript");
    if (operand.bare) note_dimension(checker, operand.bare, (Evidence){tensor, subscript_at, operand.span}, true);
  }
  stage->guard = expr_inside(checker->pool, tensor, stage->subscripts);
  return stage;
}

static Symbol *assignable(const Body *body, const Statement *statement) {
  Arena *arena = body->checker.arena;
  const Token *name = statement->name;
  Symbol *symbol = find_symbol(&body->checker, name->text);
  if (!symbol && find_binding(&body->checker, name->text))
    fail_at(arena, name->span, "'%s' is an index, and cannot be assigned", name->text);
  if (!symbol) fail_unknown_name(&body->checker, name, "; a temporary is defined with 'let'");
  const Role role = symbol->tensor ? symbol->tensor->role : ROLE_IN;
  const char *fault = NULL;
  if (symbol->size)
    fault = "is a size, and cannot be assigned";
  else if (role == ROLE_IN)
    fault = "is an input, and cannot be assigned; declare it 'inout' to change it";
  else if (role == ROLE_LET)
    fault = "is a 'let', which is defined once; a value that a scan updates is a 'carry'";
  else if (role == ROLE_CARRY && !body->scan)
    fault = "is a carry, which only a statement inside a scan may assign";
  else if (role != ROLE_INOUT && statement->kind == STATEMENT_ADD)
    fault = role == ROLE_CARRY ? "is not an 'inout', so it takes '=' and not '+='; add its old value on the right"
                               : "is not an 'inout', so it takes '=' and not '+='; sum(...) adds over an index";
  if (fault)
    fail_with_note(arena, name->span, format(arena, "'%s' %s", name->text, fault), symbol->name->span,
                   "it is declared here");
  if (symbol->assigned && role != ROLE_CARRY)
    fail_with_note(arena, name->span,
                   format(arena, "'%s' is assigned twice; one statement assigns each output", name->text),
                   symbol->assigned->span, "it was first assigned here");
  check_rank(&body->checker, name, symbol->tensor, statement->subscripts.count);
  return symbol;
}

static void check_assignment(Body *body, const Statement *statement) {
  Checker *checker = &body->checker;
  Symbol *symbol = assignable(body, statement);
  const Tensor *tensor = symbol->tensor;
  Stage *stage = (tensor->role == ROLE_INOUT ? store_at_subscripts : store_in_full)(body, statement, tensor);
  stage->adds = statement->kind == STATEMENT_ADD;
  symbol->assigned = statement->name;
  symbol->scan = body->scan;
  symbol->step_dimension = step_dimension(stage);
  if (body->scan && tensor->role != ROLE_CARRY && symbol->step_dimension < 0)
    fail_at(checker->arena, statement->name->span,
            "'%s' is assigned inside the scan, so '%s' must be one of its subscripts", tensor->name,
            body->scan->index->name);

  const Operand value = check_code(checker, statement->code);
  close_statement_scope(body);
  if (tensor->role == ROLE_CARRY && !is_real(tensor->type) && is_real(type_of(value.expr))) {
    map_put(body->real_carries->arena, &body->real_carries->names, symbol->name, symbol->name);
    body->retry = true;
    return;
  }
  stage->body =
      is_real(tensor->type)
          ? as_real(checker, value.expr)
          : as_integer(checker, value, format(checker->arena, "a value for the integer tensor '%s'", tensor->name));
  finish_stage(body, stage, statement);
}

// Scans and kernels ---------------------------------------------------------------------------------------------------

static void open_scan(Body *body, const Statement *statement) {
  Binding *binding = open_binding(&body->checker, statement->name);
  check_extent(&body->checker, binding, statement->code);
  Scan *scan = NEW(body->checker.arena, Scan);
  *scan = (Scan){.index = binding->index, .reverse = statement->reverse, .text = statement->text};
  body->scan = scan;
  body->scan_reads.count = 0;
}

static void close_scan(Body *body) {
  Checker *checker = &body->checker;
  const Index *step = body->scan->index;
  FOR_EACH (Site, site, body->scan_reads) {
    if (site.symbol->scan != body->scan || site.symbol->step_dimension < 0) continue;
    const Operand *subscript = &site.subscripts[site.symbol->step_dimension];
    if (bare_index(subscript->expr) != step)
      fail_at(checker->arena, subscript->span,
              "this scan assigns '%s', so here it is read at '%s' only; a 'carry' keeps a value from an earlier step",
              site.symbol->name->text, step->name);
  }
  for (int at = checker->symbol_list.count - 1; at >= 0; at--) {
    Symbol *symbol = checker->symbol_list.items[at];
    if (symbol->scan != body->scan || symbol->tensor->role != ROLE_LET) break;
    symbol->expired = symbol->step_dimension < 0;
  }
  close_binding(checker);
  body->scan = NULL;
}

static void check_requirement(Checker *checker, const Statement *statement) {
  const Expr *holds = as_condition(checker, check_static(checker, statement->code, "'require'").expr);
  const CallCheck check = {expr_unary(checker->pool, OP_NOT, holds), CALL_REQUIRE,
                           format(checker->arena, "'%s' does not hold", statement->text)};
  if (!is_true(holds)) PUSH(checker->arena, checker->kernel->checks, check);
}

static void check_body(Body *body) {
  Checker *checker = &body->checker;
  Kernel *kernel = checker->kernel;
  const KernelSyntax *syntax = checker->syntax;
  FOR_EACH (ParameterSyntax, parameter, syntax->parameters)
    if (resolve_dtype(checker, parameter.dtype) == CKGEN_F64) kernel->real = TYPE_F64;
  FOR_EACH (Statement, statement, syntax->statements) kernel->strict |= statement.kind == STATEMENT_STRICT;
  FOR_EACH (const Token *, name, syntax->sizes) declare_size(checker, name);
  FOR_EACH (ParameterSyntax, parameter, syntax->parameters) declare_parameter(checker, &parameter);
  // A requirement is often what keeps a read in range, so it is the better error.
  FOR_EACH (Statement, statement, syntax->statements)
    if (statement.kind == STATEMENT_REQUIRE) check_requirement(checker, &statement);

  FOR_EACH (Statement, statement, syntax->statements) {
    start_statement(checker);
    switch (statement.kind) {
    case STATEMENT_SPECIALIZE: specialize(checker, &statement); break;
    case STATEMENT_LET:
    case STATEMENT_CARRY: check_definition(body, &statement); break;
    case STATEMENT_ASSIGN:
    case STATEMENT_ADD: check_assignment(body, &statement); break;
    case STATEMENT_SCAN: open_scan(body, &statement); break;
    case STATEMENT_END_SCAN: close_scan(body); break;
    case STATEMENT_REQUIRE:
    case STATEMENT_STRICT: break;
    }
  }
  FOR_EACH (const Symbol *, symbol, checker->symbol_list)
    if (symbol->tensor && is_output(symbol->tensor) && !symbol->assigned && !checker->unit->is_signature)
      fail_at(checker->arena, symbol->name->span, "output '%s' is never assigned", symbol->name->text);
}

// NULL if it finds another carry that must be real.
static Kernel *attempt(Arena *arena, Checker checker, const char *name, RealCarries *real_carries) {
  checker.arena = arena;
  checker.pool = NEW(arena, Pool);
  checker.pool->arena = arena;
  checker.kernel = NEW(arena, Kernel);
  *checker.kernel = (Kernel){.name = name, .pool = checker.pool, .real = TYPE_F32};
  Body body = {.checker = checker, .real_carries = real_carries};
  check_body(&body);
  return body.retry ? NULL : checker.kernel;
}

static Kernel *check_statements(Arena *arena, Checker checker, const Token *name) {
  RealCarries real_carries = {.arena = arena};
  Kernel *kernel = attempt(arena, checker, name->text, &real_carries);
  if (kernel) return kernel;

  // A carry that turns real may turn others, which were assigned before it.
  Arena *scratch = arena_scratch(arena);
  for (int depth = 1; !attempt(scratch, checker, name->text, &real_carries); depth++) {
    if (depth == MAX_NESTING)
      fail_at(arena, name->span,
              "carries take their type from one another more than %d deep, which is the limit; start them as 0.0",
              MAX_NESTING);
    arena_clear(scratch);
  }
  arena_clear(scratch);
  return attempt(arena, checker, name->text, &real_carries);
}

Kernel *check_kernel(Arena *arena, const Unit *unit, const KernelSyntax *syntax) {
  const Token *name = syntax->name;
  Gradients gradients = {0};
  const Map *types = type_overrides(arena, unit, &syntax, &gradients);
  Checker checker = {
      .arena = arena, .unit = unit, .syntax = syntax, .types = *types, .differentiates = gradients.count};
  checker.kernel = check_statements(arena, checker, name);
  checker.pool = checker.kernel->pool;
  return apply_gradients(&checker, gradients);
}
