// Turns postfix code into expressions: resolves names, inlines functions, and infers the extents of indices.
// It is a stack machine, so neither a long chain of operators nor one of calls uses the C stack.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

// Calls that compute nothing are not operations, but they must end too.
enum { MAX_CALLS = 10 * MAX_OPERATIONS };

typedef struct {
  const File *file;
  const FunctionSyntax *function; // or NULL, in a kernel
  Code code;
  int next;
  int arguments;        // where they are on the stack
  const Binding *scope; // the caller's, which the function cannot see
  Span call;
} Frame;

typedef struct {
  Checker *checker;
  VECTOR(Frame) frames;
  VECTOR(Operand) stack;
} Evaluator;

Symbol *find_symbol(const Checker *checker, const char *name) {
  Symbol *symbol = map_get_name(&checker->symbols, name);
  return symbol && !symbol->expired ? symbol : NULL;
}

static Binding *find_binding_above(Binding *scope, const Binding *floor, const char *name) {
  for (; scope != floor; scope = scope->outer)
    if (same_name(scope->name->text, name)) return scope;
  return NULL;
}

Binding *find_binding(const Checker *checker, const char *name) {
  return find_binding_above(checker->scope, NULL, name);
}

static const char *suggest_value(const Checker *checker, const char *name, bool indices) {
  Strings names = {0};
  for (const Binding *binding = checker->scope; binding && indices; binding = binding->outer)
    PUSH(checker->arena, names, binding->name->text);
  FOR_EACH (const Symbol *, symbol, checker->symbol_list)
    // An index that is named after its size, as `n` is after `N`, is no misspelling of that.
    if (!symbol->expired && (name[1] || !symbol->size || !checker->scope))
      PUSH(checker->arena, names, symbol->name->text);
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

static const char *shape_text(Arena *arena, const Tensor *tensor) {
  Strings dimensions = {0};
  for (int at = 0; at < tensor->rank; at++) PUSH(arena, dimensions, expr_text(arena, tensor->dimensions[at]));
  return format(arena, "[%s]", join(arena, dimensions, ", "));
}

void check_rank(const Checker *checker, const Token *name, const Tensor *tensor, int count) {
  Arena *arena = checker->arena;
  if (count == tensor->rank) return;
  const char *message = format(arena, "'%s' has the shape %s, so it takes %d subscript%s, not %d", name->text,
                               shape_text(arena, tensor), tensor->rank, tensor->rank == 1 ? "" : "s", count);
  if (!tensor->rank) message = format(arena, "'%s' is a scalar, so it takes no subscripts", name->text);
  fail_with_note(arena, name->span, message, find_symbol(checker, name->text)->name->span, "it is declared here");
}

// Indices -------------------------------------------------------------------------------------------------------------

static Binding *push_binding(Checker *checker, const Token *name) {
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
  if (poly_equal(checker->pool, dimension_of(*known), dimension_of(evidence))) return;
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
            "index '%s' has no extent: use it as a bare subscript, or give it one as in '%s < N'%s", name, name,
            name[1] ? suggest_value(checker, name, false) : "");
  binding->index->extent = dimension_of(binding->firm.tensor ? binding->firm : binding->weak);
}

// Nodes ---------------------------------------------------------------------------------------------------------------

// A name of a letter or two is more likely undeclared than misspelt.
static const char *advise_on_unknown(const Checker *checker, const Node *node) {
  const char *name = node->token->text;
  if (node->count) return "";
  if (checker->kernel->parameters.count < checker->syntax->parameters.count)
    return "; sizes are declared after the kernel's name, as in 'kernel f[N, D]'";
  return !name[1] || !*suggest_value(checker, name, true) ? "; an index must be on the left, or be bound by a reduction"
                                                          : "";
}

static const Expr *read_tensor(Checker *checker, const Node *node, const Operand *subscripts) {
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  const Token *name = node->token;
  const Symbol *symbol = find_symbol(checker, name->text);
  if (symbol ? symbol->size != NULL : find_binding(checker, name->text) != NULL)
    fail_at(arena, name->span, "'%s' is %s, so it takes no subscripts", name->text, symbol ? "a size" : "an index");
  if (!symbol) fail_unknown_name(checker, name, advise_on_unknown(checker, node));
  const Tensor *tensor = symbol->tensor;
  if (tensor->role == ROLE_OUT)
    fail_at(arena, name->span, "'%s' is an 'out', which is never read; keep its value in a 'let', or make it 'inout'",
            name->text);
  check_rank(checker, name, tensor, node->count);

  Site site = {
      .symbol = symbol, .span = node->span, .scope = checker->scope, .guarded = node->kind == NODE_GUARDED_READ};
  const Expr *at[CKGEN_MAX_RANK];
  for (int dimension = 0; dimension < tensor->rank; dimension++) {
    Operand *subscript = &site.subscripts[dimension];
    *subscript = subscripts[dimension];
    subscript->expr = at[dimension] = as_integer(checker, *subscript, "a subscript");
    if (subscript->bare)
      note_dimension(checker, subscript->bare, (Evidence){tensor, dimension, subscript->span}, !site.guarded);
  }
  // Whether a plain read needs a guard is known only when the extents are. Till then it has a stand-in for its scope.
  const Head stand_in = {
      .op = OP_ARGUMENT, .type = TYPE_BOOL, .number.integer = site.scope ? site.scope->index->id : -1};
  const Expr *guard = site.guarded ? expr_inside(pool, tensor, at) : expr_make(pool, stand_in, NULL, 0);
  site.read = expr_read(pool, tensor, guard, at);
  PUSH(arena, checker->sites, site);
  return site.read;
}

// `read ?? fallback`. A read that is always out of range has already become a constant.
static const Expr *fall_back(const Checker *checker, const Operand *operands) {
  const Expr *read = operands[0].expr;
  const Operand choice[] = {
      {.expr = is_constant(read) ? expr_truth(checker->pool, false) : read_guard(read)}, operands[0], operands[1]};
  return apply_operator(checker, &(Node){.count = 3, .op = OP_SELECT}, choice);
}

static const Expr *reduce(Checker *checker, const Node *node, const Expr *term) {
  if (node->reduction == REDUCE_ARGMAX && node->count > 1)
    fail_at(checker->arena, node->token->span, "'argmax' takes one index, not %d", node->count);
  term = as_number(checker, term);
  for (int at = 0; at < node->count; at++) {
    const Head head = {.op = OP_REDUCE,
                       .type = node->reduction == REDUCE_ARGMAX ? TYPE_I64 : type_of(term),
                       .index = checker->scope->index,
                       .reduction = node->reduction,
                       .continues = at > 0};
    close_binding(checker);
    term = expr_make(checker->pool, head, (const Expr *[]){term, head.index->extent}, 2);
  }
  return term;
}

static Operand resolve_name(Evaluator *evaluator, const Node *node) {
  Checker *checker = evaluator->checker;
  const Frame *frame = &LAST(evaluator->frames);
  const char *name = node->token->text;
  Binding *binding = find_binding_above(checker->scope, frame->scope, name);
  if (binding) return (Operand){.expr = expr_index(checker->pool, binding->index), .bare = binding};
  if (frame->function)
    FOR_EACH (const Token *, parameter, frame->function->parameters)
      if (same_name(parameter->text, name))
        return (Operand){.expr = evaluator->stack.items[frame->arguments + parameter_at].expr};
  const Symbol *symbol = frame->function ? NULL : find_symbol(checker, name);
  if (symbol && (symbol->size || symbol->constant))
    return (Operand){.expr = symbol->size ? symbol->size : symbol->constant};
  const Expr *constant = symbol ? NULL : builtin_constant(checker, name);
  return (Operand){.expr = constant ? constant : read_tensor(checker, node, NULL)};
}

static void charge(const Evaluator *evaluator, const Node *node, int *count, int limit) {
  if (++*count <= limit) return;
  const Span span = evaluator->frames.count > 1 ? evaluator->frames.items[1].call : node->token->span;
  fail_at(evaluator->checker->arena, span,
          "kernel '%s' has more than 100,000 operations after inlining, which is the limit",
          evaluator->checker->kernel->name);
}

// The place of a function's result for these arguments. Without it, nested calls could take exponential time.
static void **result_place(Checker *checker, const FunctionSyntax *function, const Operand *arguments) {
  const void *key[1 + MAX_NESTING] = {function};
  for (int at = 0; at < function->parameters.count; at++) key[1 + at] = arguments[at].expr;
  return map_place(checker->arena, &checker->results, key, (size_t)(1 + function->parameters.count) * sizeof key[0]);
}

static void enter(Evaluator *evaluator, const File *file, const FunctionSyntax *function, Span call) {
  const int arguments = evaluator->stack.count - function->parameters.count;
  FOR_EACH (const Token *, parameter, function->parameters)
    expr_suggest_name(evaluator->stack.items[arguments + parameter_at].expr, parameter->text, false);
  PUSH(evaluator->checker->arena, evaluator->frames,
       (Frame){file, function, function->body, 0, arguments, evaluator->checker->scope, call});
}

static void leave(Evaluator *evaluator) {
  const Frame frame = POP(evaluator->frames);
  if (!frame.function) return;
  const Expr *result = LAST(evaluator->stack).expr;
  expr_suggest_name(result, frame.function->name->text, true);
  *result_place(evaluator->checker, frame.function, &evaluator->stack.items[frame.arguments]) = (void *)result;
  evaluator->stack.count = frame.arguments + 1;
  LAST(evaluator->stack) = (Operand){.expr = result, .span = frame.call};
}

// NULL if the call has opened a frame.
static const Expr *call(Evaluator *evaluator, const Node *node, const Operand *arguments) {
  Checker *checker = evaluator->checker;
  const File *file = LAST(evaluator->frames).file;
  check_call(checker, file, node);
  const FunctionSyntax *function = map_get_name(&file->functions_by_name, node->token->text);
  if (!function) return apply_builtin(checker, file, node, arguments);
  charge(evaluator, node, &checker->calls, MAX_CALLS);
  const Expr *known = *result_place(checker, function, arguments);
  if (!known) enter(evaluator, file, function, node->span);
  return known;
}

static void step(Evaluator *evaluator, const Node *node) {
  Checker *checker = evaluator->checker;
  const Frame frame = LAST(evaluator->frames);
  const int taken = node->kind == NODE_REDUCE ? 1 : node->count;
  const Operand *operands = evaluator->stack.items + (evaluator->stack.count - taken);
  const bool inlines = node->kind == NODE_CALL && map_get_name(&frame.file->functions_by_name, node->token->text);
  if (node->kind >= NODE_FALLBACK && !inlines && node->kind != NODE_REDUCE && frame.file != checker->unit->prelude)
    charge(evaluator, node, &checker->operations, MAX_OPERATIONS);

  Operand result = {0};
  switch (node->kind) {
  case NODE_INTEGER: result.expr = expr_integer(checker->pool, integer_value(checker->arena, node->token)); break;
  case NODE_REAL:
    result.expr = expr_real(checker->pool, checker->kernel->real, real_value(checker->arena, node->token));
    break;
  case NODE_NAME: result = resolve_name(evaluator, node); break;
  case NODE_READ:
  case NODE_GUARDED_READ: result.expr = read_tensor(checker, node, operands); break;
  case NODE_FALLBACK: result.expr = fall_back(checker, operands); break;
  case NODE_OPERATOR:
    checker->chooses |= node->op == OP_SELECT && !frame.function;
    result.expr = apply_operator(checker, node, operands);
    break;
  case NODE_REDUCE: result.expr = reduce(checker, node, operands->expr); break;
  case NODE_CALL:
    result.expr = call(evaluator, node, operands);
    if (!result.expr) return;
    break;
  case NODE_BIND: {
    Binding *binding = frame.function ? push_binding(checker, node->token) : open_binding(checker, node->token);
    if (node->count) set_extent(checker, binding, POP(evaluator->stack));
    return;
  }
  }
  result.span = node->span;
  evaluator->stack.count -= taken;
  PUSH(checker->arena, evaluator->stack, result);
}

static Operand run(Evaluator *evaluator) {
  while (evaluator->frames.count) {
    Frame *frame = &LAST(evaluator->frames);
    if (frame->next < frame->code.count)
      step(evaluator, &frame->code.items[frame->next++]);
    else
      leave(evaluator);
  }
  return LAST(evaluator->stack);
}

Operand check_code(Checker *checker, Code code) {
  Evaluator evaluator = {.checker = checker};
  PUSH(checker->arena, evaluator.stack, (Operand){0}); // so that the stack is never a null pointer
  PUSH(checker->arena, evaluator.frames, (Frame){.file = checker->unit->file, .code = code});
  return run(&evaluator);
}

const Expr *expand_function(Checker *checker, const File *file, const FunctionSyntax *function,
                            const Operand *arguments) {
  Evaluator evaluator = {.checker = checker};
  EXPECT(checker->arena, function);
  PUSH(checker->arena, evaluator.stack, (Operand){0});
  for (int at = 0; at < function->parameters.count; at++) PUSH(checker->arena, evaluator.stack, arguments[at]);
  enter(&evaluator, file, function, arguments->span);
  return run(&evaluator).expr;
}

const Expr *check_routine(Pool *pool, const File *prelude, const char *name, Type real) {
  Checker checker = {.arena = pool->arena, .pool = pool, .unit = &(Unit){.prelude = prelude}};
  checker.kernel = &(Kernel){.name = name, .real = real};
  Operand arguments[2] = {{0}};
  for (int at = 0; at < COUNT_OF(arguments); at++)
    arguments[at].expr = expr_make(pool, (Head){.op = OP_ARGUMENT, .type = real, .number.integer = at}, NULL, 0);
  return expand_function(&checker, prelude, map_get_name(&prelude->functions_by_name, name), arguments);
}
