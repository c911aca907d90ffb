// Turns postfix code into expressions, and inlines functions and constants.
// It is a stack machine, so neither a long chain of operators nor one of calls uses the C stack.
#include "gen/front/checker.h"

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
  int reads; // that the statement had made before
} Frame;

typedef struct {
  Checker *checker;
  VECTOR(Frame) frames;
  Operands stack;
  int reads; // sites, and results that hold some
} Evaluator;

// `read ?? fallback`
static const Expr *fall_back(const Checker *checker, const Operand *operands) {
  return apply_operator(checker, &(Node){.count = 3, .op = OP_SELECT},
                        (Operand[]){{.expr = operands[0].inside}, operands[0], operands[1]});
}

static const Expr *reduce(Checker *checker, const Node *node, const Expr *term) {
  Pool *pool = checker->pool;
  const Expr *start = checker->scope->start;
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
    term = expr_make(pool, head, (const Expr *[]){term, head.index->extent}, 2);
  }
  if (node->reduction != REDUCE_ARGMAX || !start) return term;
  return expr_select(pool, expr_binary(pool, OP_LESS, term, expr_integer(pool, 0)), term,
                     expr_binary(pool, OP_ADD, term, start));
}

// Functions -----------------------------------------------------------------------------------------------------------

// That of the outermost call, which is in the kernel.
static Span place_of(const Evaluator *evaluator, const Node *node) {
  return evaluator->frames.count > 1 ? evaluator->frames.items[1].call : node->token->span;
}

// The place of a function's result for these arguments. Without it, nested calls could take exponential time. The guard
// of a read depends on the indices in scope, so a result that holds one is kept for its scope alone.
static void **result_place(Checker *checker, const FunctionSyntax *function, const Operand *arguments, bool reads) {
  const void *key[2 + MAX_NESTING] = {function, !reads ? NULL : checker->scope ? (void *)checker->scope : checker};
  for (int at = 0; at < function->parameters.count; at++)
    key[2 + at] = arguments[at].part ? (const void *)arguments[at].part : arguments[at].expr;
  return map_place(checker->arena, &checker->results, key, (size_t)(2 + function->parameters.count) * sizeof key[0]);
}

static void enter(Evaluator *evaluator, const FunctionSyntax *function, Span call) {
  Checker *checker = evaluator->checker;
  const int arguments = evaluator->stack.count - function->parameters.count;
  FOR_EACH (const Token *, parameter, function->parameters) {
    const Expr *value = evaluator->stack.items[arguments + parameter_at].expr;
    if (value) expr_suggest_name(value, parameter->text, false);
  }
  enter_call(checker->arena, call, function->is.name->text);
  PUSH(checker->arena, evaluator->frames,
       (Frame){function->is.file, function, function->body, 0, arguments, checker->scope, call, evaluator->reads});
}

static void leave(Evaluator *evaluator) {
  Checker *checker = evaluator->checker;
  const Frame frame = POP(evaluator->frames);
  if (!frame.function) return;
  const Expr *result = require_number(checker, LAST(evaluator->stack)).expr;
  leave_call(checker->arena);
  expr_suggest_name(result, frame.function->is.name->text, true);
  *result_place(checker, frame.function, &evaluator->stack.items[frame.arguments], evaluator->reads > frame.reads) =
      (void *)result;
  evaluator->stack.count = frame.arguments + 1;
  LAST(evaluator->stack) = (Operand){.expr = result, .span = frame.call};
}

// NULL if it has opened a frame.
static const Expr *inline_function(Evaluator *evaluator, const FunctionSyntax *function, const Node *node) {
  Checker *checker = evaluator->checker;
  const Operand *arguments = evaluator->stack.items + (evaluator->stack.count - function->parameters.count);
  if (++checker->progress->calls > MAX_CALLS) charge(checker, place_of(evaluator, node), MAX_OPERATIONS + 1);
  for (int reads = 0; reads < 2; reads++) {
    const Expr *known = *result_place(checker, function, arguments, reads);
    evaluator->reads += known && reads;
    if (known) return known;
  }
  enter(evaluator, function, node->span);
  return NULL;
}

// Names ---------------------------------------------------------------------------------------------------------------

// An index or an argument; or with neither a value nor a part, if there is none of that name.
static Operand find_local(const Evaluator *evaluator, const char *name) {
  Pool *pool = evaluator->checker->pool;
  const Frame *frame = &LAST(evaluator->frames);
  Binding *binding = find_binding_above(evaluator->checker->scope, frame->scope, name);
  if (binding && binding->start)
    return (Operand){.expr = expr_binary(pool, OP_ADD, expr_index(pool, binding->index), binding->start)};
  if (binding) return (Operand){.expr = expr_index(pool, binding->index), .bare = binding};
  if (frame->function)
    FOR_EACH (const Token *, parameter, frame->function->parameters)
      if (same_name(parameter->text, name)) return evaluator->stack.items[frame->arguments + parameter_at];
  return (Operand){0};
}

// With neither a value nor a part if it has opened a frame.
static Operand resolve_name(Evaluator *evaluator, const Node *node, const Operand *subscripts) {
  Checker *checker = evaluator->checker;
  const Frame *frame = &LAST(evaluator->frames);
  const Token *name = node->token;
  const bool is_bare = node->kind == NODE_NAME;
  const Operand local = find_local(evaluator, name->text);
  if (local.part) return is_bare ? local : add_subscripts(checker, *local.part, node, subscripts);
  if (local.expr && is_bare) return local;
  const Symbol *symbol = frame->function ? NULL : find_symbol(checker, name->text);
  const FunctionSyntax *constant =
      symbol || local.expr ? NULL : find_declaration(checker->arena, frame->file, SPACE_CONSTANT, name);
  if (constant && constant->table)
    return add_subscripts(checker, (Part){.symbol = find_table(checker, constant)}, node, subscripts);
  if (!is_bare && (constant || frame->function))
    fail_at(checker->arena, name->span, "'%s' is a number here, so it takes no subscripts", name->text);
  if (constant) return (Operand){.expr = inline_function(evaluator, constant, node)};
  const Expr *number = !is_bare       ? NULL
                       : !symbol      ? builtin_constant(checker, name->text)
                       : symbol->size ? symbol->size
                                      : symbol->constant;
  return number ? (Operand){.expr = number} : add_subscripts(checker, find_tensor(checker, node), node, subscripts);
}

static Operand read_field(Checker *checker, const Node *node, const Operand *operands) {
  if (!operands->part)
    fail_at(checker->arena, operands->span, "this is a number, not a record, so it has no field '%s'",
            node->token->text);
  Part part = *operands->part;
  part.symbol = find_field(checker, &part, node->token);
  return add_subscripts(checker, part, node, operands + 1);
}

// Nodes ---------------------------------------------------------------------------------------------------------------

static void bind(Evaluator *evaluator, const Node *node, const Operand *operands) {
  Checker *checker = evaluator->checker;
  Binding *binding = (LAST(evaluator->frames).function ? push_binding : open_binding)(checker, node->token);
  if (node->count == 1) set_extent(checker, binding, operands[0]);
  if (node->count == 2) set_range(checker, binding, operands[0], operands[1]);
  evaluator->stack.count -= node->count;
}

static void step(Evaluator *evaluator, const Node *node) {
  Checker *checker = evaluator->checker;
  const Frame frame = LAST(evaluator->frames);
  const int taken = node->kind == NODE_REDUCE ? 1 : node->count + (node->kind == NODE_FIELD),
            sites = checker->sites.count;
  const Operand *operands = evaluator->stack.items + (evaluator->stack.count - taken);
  const FunctionSyntax *function = NULL;
  if (node->kind == NODE_CALL) {
    check_call(checker, frame.file, node);
    function = find_declaration(checker->arena, frame.file, SPACE_FUNCTION, node->token);
  }
  for (int at = node->kind == NODE_FIELD; at < taken; at++)
    if (!function || operands[at].label) require_number(checker, operands[at]);
  if (node->kind >= NODE_FALLBACK && !function && node->kind != NODE_REDUCE && frame.file != checker->unit->prelude)
    charge(checker, place_of(evaluator, node), 1);

  Operand result = {0};
  switch (node->kind) {
  case NODE_INTEGER: result.expr = expr_integer(checker->pool, integer_value(checker->arena, node->token)); break;
  case NODE_REAL:
    result.expr = expr_real(checker->pool, checker->kernel->real, real_value(checker->arena, node->token));
    break;
  case NODE_NAME:
  case NODE_READ: result = resolve_name(evaluator, node, operands); break;
  case NODE_FIELD: result = read_field(checker, node, operands); break;
  case NODE_LABEL: result = (Operand){.expr = operands->expr, .label = node->token}; break;
  case NODE_FALLBACK: result.expr = fall_back(checker, operands); break;
  case NODE_OPERATOR:
    checker->chooses |= node->op == OP_SELECT && !frame.function;
    result.expr = apply_operator(checker, node, operands);
    break;
  case NODE_REDUCE: result.expr = reduce(checker, node, operands->expr); break;
  case NODE_CALL:
    result.expr =
        function ? inline_function(evaluator, function, node) : apply_builtin(checker, frame.file, node, operands);
    break;
  case NODE_BIND: bind(evaluator, node, operands); break;
  }
  evaluator->reads += checker->sites.count - sites;
  if (!result.expr && !result.part) return;
  result.span = node->span;
  evaluator->stack.count -= taken;
  PUSH(checker->arena, evaluator->stack, result);
}

static Operands run(Evaluator *evaluator) {
  while (evaluator->frames.count) {
    Frame *frame = &LAST(evaluator->frames);
    if (frame->next < frame->code.count)
      step(evaluator, &frame->code.items[frame->next++]);
    else
      leave(evaluator);
  }
  return (Operands){evaluator->stack.items + 1, evaluator->stack.count - 1, 0};
}

Operands check_values(Checker *checker, Code code) {
  Evaluator evaluator = {.checker = checker};
  PUSH(checker->arena, evaluator.stack, (Operand){0}); // so that the stack is never a null pointer
  PUSH(checker->arena, evaluator.frames, (Frame){.file = checker->file, .code = code});
  return run(&evaluator);
}

Operand check_code(Checker *checker, Code code) {
  return require_number(checker, check_values(checker, code).items[0]);
}

const Expr *expand_function(Checker *checker, const FunctionSyntax *function, const Operand *arguments) {
  Evaluator evaluator = {.checker = checker};
  EXPECT(checker->arena, function);
  PUSH(checker->arena, evaluator.stack, (Operand){0});
  for (int at = 0; at < function->parameters.count; at++) PUSH(checker->arena, evaluator.stack, arguments[at]);
  enter(&evaluator, function, function->is.name->span);
  return run(&evaluator).items[0].expr;
}

const Expr *check_routine(Pool *pool, const File *prelude, const char *name, Type real) {
  Checker checker = {.arena = pool->arena,
                     .pool = pool,
                     .unit = &(Unit){.prelude = prelude},
                     .file = prelude,
                     .progress = &(Progress){0}};
  checker.kernel = &(Kernel){.name = name, .real = real};
  Operand arguments[2] = {{0}};
  for (int at = 0; at < COUNT_OF(arguments); at++)
    arguments[at].expr = expr_make(pool, (Head){.op = OP_ARGUMENT, .type = real, .number.integer = at}, NULL, 0);
  return expand_function(&checker, map_get_name(&prelude->names[SPACE_FUNCTION], name), arguments);
}
