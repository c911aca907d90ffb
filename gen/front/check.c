// Checks a kernel's statements in turn, and gives one stage for each that stores.
#include "gen/front/checker.h"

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

void start_statement(Checker *checker) {
  checker->sites.count = checker->indices.count = 0;
  checker->chooses = false;
  checker->results = (Map){0};
}

Operand require_static(const Checker *checker, Operand operand, int sites, const char *what) {
  if (checker->sites.count > sites)
    fail_at(checker->arena, checker->sites.items[sites].span, "%s may use only sizes, and '%s' is not one", what,
            checker->sites.items[sites].part.symbol->name->text);
  if (!is_static(operand.expr))
    fail_at(checker->arena, operand.span, "%s may use only sizes, not %s", what,
            operand.expr->free.count ? format(checker->arena, "the index '%s'", operand.expr->free.items[0]->name)
                                     : "a reduction");
  return operand;
}

Operand check_static(Checker *checker, Code code, const char *what) {
  const int sites = checker->sites.count;
  return require_static(checker, check_code(checker, code), sites, what);
}

void charge(const Checker *checker, Span span, int operations) {
  if ((checker->progress->operations += operations) <= MAX_OPERATIONS) return;
  fail_at(checker->arena, span, "%s '%s' has more than 100,000 operations after inlining, which is the limit",
          checker->syntax ? "kernel" : "the declaration of", checker->progress->name);
}

// Scans ---------------------------------------------------------------------------------------------------------------

static void open_scan(Checker *checker, const Statement *statement) {
  Binding *binding = open_binding(checker, statement->name);
  set_extent(checker, binding, check_static(checker, statement->code, "an extent outside a reduction"));
  Scan *scan = NEW(checker->arena, Scan);
  *scan = (Scan){.index = binding->index, .reverse = statement->reverse, .text = statement->text};
  checker->scan = scan;
  checker->scan_reads.count = 0;
}

static void close_scan(Checker *checker) {
  const Index *step = checker->scan->index;
  FOR_EACH (Site, site, checker->scan_reads) {
    const Symbol *symbol = site.part.symbol;
    if (symbol->scan != checker->scan || symbol->step_dimension < 0) continue;
    const Operand *subscript = &site.part.subscripts[symbol->step_dimension];
    if (!subscript->expr || bare_index(subscript->expr) != step)
      fail_at(checker->arena, subscript->expr ? subscript->span : site.span,
              "this scan assigns '%s', so here it is read at '%s' only; a 'carry' keeps a value from an earlier step",
              symbol->name->text, step->name);
  }
  for (int at = checker->symbol_list.count - 1; at >= 0; at--) {
    Symbol *symbol = checker->symbol_list.items[at];
    if (symbol->scan != checker->scan || symbol->role != ROLE_LET) break;
    symbol->expired = symbol->step_dimension < 0;
  }
  close_binding(checker);
  checker->scan = NULL;
}

// Kernels -------------------------------------------------------------------------------------------------------------

static void check_requirement(Checker *checker, const Statement *statement) {
  const Expr *holds = as_condition(checker, check_static(checker, statement->code, "'require'").expr);
  const CallCheck check = {expr_unary(checker->pool, OP_NOT, holds), CALL_REQUIRE,
                           format(checker->arena, "'%s' does not hold", statement->text)};
  if (!is_true(holds)) PUSH(checker->arena, checker->kernel->checks, check);
}

static bool holds_f64(ElementType type) {
  for (int at = 0; type.record && at < type.record->field_count; at++)
    if (type.record->fields[at].dtype == CKGEN_F64) return true;
  return type.dtype == CKGEN_F64;
}

// A callee works as its caller does, which must be no less than it asks for.
static void choose_numerics(const Checker *checker, Span call) {
  Kernel *kernel = checker->kernel;
  FOR_EACH (ParameterSyntax, parameter, checker->syntax->parameters)
    if (holds_f64(resolve_type(checker, checker->file, parameter.array.dtype))) kernel->real = TYPE_F64;
  FOR_EACH (Statement, statement, checker->syntax->statements) {
    kernel->strict |= statement.kind == STATEMENT_STRICT;
    if (statement.kind == STATEMENT_F64) kernel->real = TYPE_F64;
  }
  if (!checker->caller) return;
  const Kernel *caller = checker->caller->kernel;
  const bool is_wider = kernel->real == TYPE_F64 && caller->real == TYPE_F32;
  if (is_wider || (kernel->strict && !caller->strict))
    fail_at(checker->arena, call, "'%s' %s, and '%s' does not; give that 'numerics %s'", kernel->name,
            is_wider ? "works in f64" : "has strict numerics", caller->name, is_wider ? "f64" : "strict");
  kernel->real = caller->real;
  kernel->strict = caller->strict;
}

static void check_statement(Checker *checker, const Statement *statement) {
  start_statement(checker);
  // A kernel's own statements are limited by the size of its file.
  if (checker->caller && statement->name) charge(checker, statement->name->span, 1);
  switch (statement->kind) {
  case STATEMENT_LET:
  case STATEMENT_CARRY:
    if (statement->kind == STATEMENT_CARRY && checker->scan)
      fail_at(checker->arena, statement->lefts.items[0].name->span,
              "carry '%s' must be defined before the scan, which then assigns it",
              statement->lefts.items[0].name->text);
    if (!check_kernel_call(checker, statement)) check_definition(checker, statement);
    break;
  case STATEMENT_STORE:
    if (!check_kernel_call(checker, statement)) check_store(checker, statement);
    break;
  case STATEMENT_SCAN: open_scan(checker, statement); break;
  case STATEMENT_END_SCAN: close_scan(checker); break;
  case STATEMENT_SPECIALIZE:
  case STATEMENT_REQUIRE:
  case STATEMENT_STRICT:
  case STATEMENT_F64: break;
  }
}

static void start_kernel(Checker *checker, const char *name, Span call) {
  checker->pool = NEW(checker->arena, Pool);
  checker->pool->arena = checker->arena;
  checker->kernel = NEW(checker->arena, Kernel);
  *checker->kernel = (Kernel){.name = name, .pool = checker->pool, .real = TYPE_F32};
  checker->file = checker->syntax->is.file;
  choose_numerics(checker, call);
}

static void check_body(Checker *checker) {
  declare_kernel_parameters(checker);
  // A requirement is often what keeps a read in range, so it is the better error.
  FOR_EACH (Statement, statement, checker->syntax->statements) {
    if (statement.kind == STATEMENT_REQUIRE) check_requirement(checker, &statement);
    if (statement.kind == STATEMENT_SPECIALIZE) specialize(checker, &statement);
  }
  FOR_EACH (Statement, statement, checker->syntax->statements) check_statement(checker, &statement);
  if (!checker->unit->is_signature) require_outputs(checker);
}

Kernel *check_callee(const Checker *caller, const KernelSyntax *syntax, Operands arguments, Span call) {
  Arena *arena = caller->arena;
  const char *name = syntax->is.name->text;
  Derivations derivations = {0};
  const Replacements *types = follow_origins(caller, &syntax, &derivations);
  for (const Checker *outer = caller; outer; outer = outer->caller)
    if (outer->syntax == syntax)
      fail_at(arena, call, "'%s' calls itself%s; a kernel cannot recurse", name,
              outer == caller ? "" : format(arena, " through '%s'", caller->kernel->name));
  if (caller->depth == MAX_CALL_DEPTH)
    fail_at(arena, call, "calls of kernels are nested more than %d deep, which is the limit", MAX_CALL_DEPTH);
  charge(caller, call, syntax->sizes.count + syntax->parameters.count);
  Checker checker = {.arena = arena,
                     .unit = caller->unit,
                     .syntax = syntax,
                     .types = follow_arguments(caller, syntax, types, arguments),
                     .differentiates = caller->differentiates || has_gradient(derivations),
                     .progress = caller->progress,
                     .caller = caller,
                     .depth = caller->depth + 1};
  start_kernel(&checker, name, call);
  enter_call(arena, call, name);
  check_body(&checker);
  Kernel *kernel = apply_derivations(&checker, derivations, caller->differentiates);
  leave_call(arena);
  return kernel;
}

// False if it finds another carry that must be real.
static bool attempt(Checker *checker, Arena *arena, const Token *name, RealCarries *real_carries) {
  checker->arena = arena;
  checker->progress = NEW(arena, Progress);
  *checker->progress = (Progress){.name = name->text, .real_carries = real_carries};
  start_kernel(checker, name->text, name->span);
  check_body(checker);
  return !checker->progress->retry;
}

static Checker check_statements(const Checker *blank, const Token *name) {
  Arena *arena = blank->arena;
  RealCarries real_carries = {.arena = arena};
  Checker checker = *blank;
  if (attempt(&checker, arena, name, &real_carries)) return checker;

  // A carry that turns real may turn others, which were assigned before it.
  Arena *scratch = arena_scratch(arena);
  for (int depth = 1; checker = *blank, !attempt(&checker, scratch, name, &real_carries); depth++) {
    if (depth == MAX_NESTING)
      fail_at(arena, name->span,
              "carries take their type from one another more than %d deep, which is the limit; start them as 0.0",
              MAX_NESTING);
    arena_clear(scratch);
  }
  arena_clear(scratch);
  checker = *blank;
  attempt(&checker, arena, name, &real_carries);
  return checker;
}

Kernel *check_kernel(Arena *arena, const Unit *unit, const KernelSyntax *syntax) {
  const Token *name = syntax->is.name;
  Derivations derivations = {0};
  Checker checker = {.arena = arena, .unit = unit, .progress = &(Progress){.name = name->text}};
  checker.types = follow_origins(&checker, &syntax, &derivations);
  checker.syntax = syntax;
  checker.differentiates = has_gradient(derivations);
  checker = check_statements(&checker, name);
  choose_packings(unit, checker.kernel);
  separate_groups(checker.kernel);
  Kernel *kernel = apply_derivations(&checker, derivations, false);
  lay_out_records(kernel);
  widen_running_sums(kernel);
  if (kernel->forward) lay_out_records((Kernel *)kernel->forward);
  return kernel;
}
