// The types of operators and built-in functions, and the nodes that they stand for.
#include "gen/front/checker.h"

#include <math.h>
#include <string.h>

// Conditions keep their own type until a number is wanted.
const Expr *as_number(const Checker *checker, const Expr *expr) {
  Pool *pool = checker->pool;
  return type_of(expr) == TYPE_BOOL ? expr_select(pool, expr, expr_integer(pool, 1), expr_integer(pool, 0)) : expr;
}

const Expr *as_real(const Checker *checker, const Expr *expr) {
  Pool *pool = checker->pool;
  const Type real = checker->kernel->real;
  if (type_of(expr) == TYPE_BOOL) return expr_select(pool, expr, expr_real(pool, real, 1), expr_real(pool, real, 0));
  return expr_convert(pool, OP_CONVERT, real, expr);
}

const Expr *as_condition(const Checker *checker, const Expr *expr) {
  Pool *pool = checker->pool;
  if (type_of(expr) == TYPE_BOOL) return expr;
  const Expr *zero = is_real(type_of(expr)) ? expr_real(pool, type_of(expr), 0) : expr_integer(pool, 0);
  return expr_binary(pool, OP_NOT_EQUAL, expr, zero);
}

const Expr *as_integer(const Checker *checker, Operand operand, const char *what) {
  if (!is_real(type_of(operand.expr))) return as_number(checker, operand.expr);
  const bool divides = memchr(operand.span.source->text + operand.span.offset, '/', operand.span.length);
  fail_at(checker->arena, operand.span, "%s must be an integer, but this is real; %s", what,
          divides ? "'/' is real division and '//' is integer division"
                  : "int(...) truncates it, and int(round(...)) rounds it");
}

// Integers become real where they meet a real.
static void unify(const Checker *checker, const Expr **a, const Expr **b) {
  const bool real = is_real(type_of(*a)) || is_real(type_of(*b));
  *a = real ? as_real(checker, *a) : as_number(checker, *a);
  *b = real ? as_real(checker, *b) : as_number(checker, *b);
}

static const Expr *apply_integer_operator(const Checker *checker, const Node *node, const Operand *operands) {
  const char *what = format(checker->arena, "an operand of '%s'", node->token->text);
  const Expr *a = as_integer(checker, operands[0], what), *b = as_integer(checker, operands[1], what);
  return expr_binary(checker->pool, node->op, a, b);
}

const Expr *apply_operator(const Checker *checker, const Node *node, const Operand *operands) {
  Pool *pool = checker->pool;
  const Expr *a = operands[0].expr, *b = operands[node->count - 1].expr;
  switch (node->op) {
  case OP_NEGATE: return expr_unary(pool, OP_NEGATE, as_number(checker, a));
  case OP_NOT: return expr_unary(pool, OP_NOT, as_condition(checker, a));
  case OP_AND:
  case OP_OR: a = as_condition(checker, a); return expr_binary(pool, node->op, a, as_condition(checker, b));
  case OP_DIVIDE: a = as_real(checker, a); break;
  case OP_FLOOR_DIVIDE:
  case OP_MODULO:
  case OP_BIT_AND:
  case OP_BIT_OR:
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return apply_integer_operator(checker, node, operands);
  case OP_SELECT: {
    const Expr *then = operands[1].expr;
    unify(checker, &then, &b);
    return expr_select(pool, as_condition(checker, a), then, b);
  }
  default: break;
  }
  unify(checker, &a, &b);
  return expr_binary(pool, node->op, a, b);
}

const Expr *builtin_constant(const Checker *checker, const char *name) {
  if (same_name(name, "inf")) return expr_real(checker->pool, checker->kernel->real, INFINITY);
  return same_name(name, "pi") ? expr_real(checker->pool, checker->kernel->real, 0x1.921fb54442d18p+1) : NULL;
}

static const char SLEEF_PREFIX[] = "sleef_";

static bool is_builtin(Op op) {
  static const Op plain[] = {OP_MIN, OP_MAX,   OP_ABS,      OP_SQRT,     OP_RSQRT,         OP_FLOOR,        OP_ROUND,
                             OP_FMA, OP_LDEXP, OP_F16_BITS, OP_F32_BITS, OP_F16_FROM_BITS, OP_F32_FROM_BITS};
  for (int at = 0; at < COUNT_OF(plain); at++)
    if (op == plain[at]) return true;
  return is_function(op);
}

// The operation that a built-in's name stands for, or OP_COUNT.
static Op find_builtin(const char *name, bool in_prelude) {
  const bool sleef = starts_with(name, SLEEF_PREFIX);
  for (Op op = 0; op < OP_COUNT; op++) {
    const bool offered =
        sleef ? op_info(op)->kind == KIND_ELEMENTARY : is_builtin(op) || (in_prelude && op == OP_SCALE);
    if (offered && same_name(name + (sleef ? strlen(SLEEF_PREFIX) : 0), op_info(op)->name)) return op;
  }
  return OP_COUNT;
}

static _Noreturn void fail_unknown_function(const Checker *checker, const File *file, const Token *name) {
  Arena *arena = checker->arena;
  for (Reduction reduction = REDUCE_SUM; reduction <= REDUCE_ARGMAX; reduction++)
    if (same_name(name->text, reduction_name(reduction)))
      fail_at(arena, name->span, "'%s' needs an index and a ':' first, as in %s(i: x[i])", name->text, name->text);
  const Symbol *symbol = find_symbol(checker, name->text);
  if (symbol && symbol->tensor)
    fail_at(arena, name->span, "'%s' is a tensor, not a function; subscripts go in square brackets", name->text);
  fail_with_idiom(arena, name, "unknown function");
  Strings names = {0};
  FOR_EACH (const FunctionSyntax *, function, file->functions) PUSH(arena, names, function->name->text);
  PUSH(arena, names, "relu");
  PUSH(arena, names, "int");
  for (Op op = 0; op < OP_COUNT; op++) {
    if (is_builtin(op)) PUSH(arena, names, op_info(op)->name);
    if (op_info(op)->kind == KIND_ELEMENTARY)
      PUSH(arena, names, format(arena, "%s%s", SLEEF_PREFIX, op_info(op)->name));
  }
  fail_at(arena, name->span, "unknown function '%s'%s", name->text, suggestion(arena, name->text, names));
}

// Checks that the function exists and takes this many arguments.
void check_call(const Checker *checker, const File *file, const Node *call) {
  const char *name = call->token->text;
  const FunctionSyntax *function = map_get_name(&file->functions_by_name, name);
  CkgenDtype dtype;
  int wanted = 1;
  if (function) {
    wanted = function->parameters.count;
  } else if (!(file == checker->unit->file && find_dtype(checker, name, &dtype)) && !same_name(name, "int") &&
             !same_name(name, "relu")) {
    const Op op = find_builtin(name, file == checker->unit->prelude);
    if (op == OP_COUNT) fail_unknown_function(checker, file, call->token);
    wanted = op_info(op)->operands;
  }
  if (call->count == wanted) return;
  const bool reduces = !function && (same_name(name, "max") || same_name(name, "min"));
  const char *message =
      format(checker->arena, "'%s' takes %d argument%s, not %d%s", name, wanted, wanted == 1 ? "" : "s", call->count,
             reduces ? format(checker->arena, "; over an index it is %s(i: x[i])", name) : "");
  fail_with_note(checker->arena, call->span, message, function ? function->name->span : call->span,
                 function ? "it is defined here" : NULL);
}

static const Expr *apply_cast(const Checker *checker, CkgenDtype dtype, const Expr *value) {
  Pool *pool = checker->pool;
  const CkgenDtypeInfo *info = ckgen_dtype(dtype);
  if (!info->real)
    return expr_clamp(pool, expr_convert(pool, OP_CONVERT, TYPE_I64, as_number(checker, value)), info->lowest,
                      info->highest);
  value = as_real(checker, value);
  if (dtype == CKGEN_F64 || (dtype == CKGEN_F32 && type_of(value) == TYPE_F32))
    return expr_unary(pool, OP_ROUNDED, value);
  return expr_unary(pool,
                    dtype == CKGEN_F16    ? OP_ROUND_F16
                    : dtype == CKGEN_BF16 ? OP_ROUND_BF16
                                          : OP_ROUND_F32,
                    value);
}

static Library choose_library(const Checker *checker, const File *file, const Node *call, const Expr *const *operands) {
  if (starts_with(call->token->text, SLEEF_PREFIX)) return LIBRARY_SLEEF;
  // A function of sizes alone may give a dimension, on which every target must agree.
  if (checker->kernel->strict || (is_static(operands[0]) && is_static(operands[call->count - 1]))) return LIBRARY_C;
  if (checker->unit->math == CKGEN_MATH_SLEEF) return LIBRARY_SLEEF_THEN_C;
  return file == checker->unit->prelude ? LIBRARY_C : LIBRARY_ANY;
}

const Expr *expand_composite(Checker *checker, Op op, Operand argument) {
  const File *prelude = checker->unit->prelude;
  const char *name = format(checker->arena, "library_%s", op_info(op)->name);
  return expand_function(checker, prelude, map_get_name(&prelude->functions_by_name, name), &argument);
}

// Its slope at 0 is 0, where `max` would share the adjoint.
static const Expr *apply_relu(const Checker *checker, const Expr *x) {
  Pool *pool = checker->pool;
  const Expr *zero = expr_real(pool, type_of(x), 0);
  return checker->differentiates ? expr_select(pool, expr_binary(pool, OP_LESS_EQUAL, x, zero), zero, x)
                                 : expr_binary(pool, OP_MAX, zero, x);
}

static const Expr *apply_real_function(Checker *checker, const File *file, const Node *call, Op op,
                                       const Operand *arguments) {
  Kernel *kernel = checker->kernel;
  const Expr *operands[MAX_OPERANDS] = {0};
  for (int at = 0; at < call->count; at++) operands[at] = as_real(checker, arguments[at].expr);
  Head head = {.op = op, .type = kernel->real};
  const Library library = choose_library(checker, file, call, operands);
  if (op_info(op)->kind == KIND_COMPOSITE && library != LIBRARY_ANY) {
    if (!checker->differentiates || !operands[0]->reads)
      return expand_composite(checker, op, (Operand){.expr = operands[0], .span = call->span});
    head.library = library;
  }
  if (op_info(op)->kind == KIND_ELEMENTARY) {
    head.library = library;
    kernel->calls_library |= is_function(head.op);
    kernel->uses_sleef |= is_sleef(head.library);
    kernel->names_sleef |= starts_with(call->token->text, SLEEF_PREFIX);
  }
  return expr_make(checker->pool, head, operands, call->count);
}

const Expr *apply_builtin(Checker *checker, const File *file, const Node *call, const Operand *arguments) {
  Pool *pool = checker->pool;
  const Type real = checker->kernel->real;
  const char *name = call->token->text;
  const Expr *a = arguments[0].expr, *b = arguments[call->count - 1].expr;
  CkgenDtype dtype;
  if (file == checker->unit->file && find_dtype(checker, name, &dtype)) {
    if (same_name(name, "f64") && dtype == CKGEN_F64 && real == TYPE_F32)
      fail_at(checker->arena, call->token->span,
              "this kernel works in f32, and 'f64' cannot widen a value; it works in f64 if any parameter is f64");
    return apply_cast(checker, dtype, a);
  }
  if (same_name(name, "int")) return apply_cast(checker, CKGEN_I64, a);
  if (same_name(name, "relu")) return apply_relu(checker, as_real(checker, a));
  const Op op = find_builtin(name, true);
  switch (op) {
  case OP_MIN:
  case OP_MAX: unify(checker, &a, &b); return expr_binary(pool, op, a, b);
  case OP_ABS: return expr_unary(pool, op, as_number(checker, a));
  case OP_F16_BITS:
  case OP_F32_BITS: return expr_convert(pool, op, TYPE_I64, as_real(checker, a));
  case OP_F16_FROM_BITS:
  case OP_F32_FROM_BITS: return expr_convert(pool, op, real, as_integer(checker, arguments[0], "a bit pattern"));
  case OP_LDEXP:
    b = as_integer(checker, arguments[1], "the exponent of 'ldexp'");
    return expr_binary(pool, op, as_real(checker, a), b);
  default: return apply_real_function(checker, file, call, op, arguments);
  }
}
