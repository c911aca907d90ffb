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
          divides               ? "'/' is real division and '//' is integer division"
          : strstr(what, "'%'") ? "the remainder of reals is x - y * floor(x / y)"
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
  const Tensor *read = operands->expr->head.tensor;
  if (node->count == 1 && (type_of(operands->expr) == TYPE_BOOL || (read && read->dtype == CKGEN_BOOL)))
    fail_at(checker->arena, node->token->span, "'~' flips all 64 bits, so it would always be true here; write '!'");
  if (node->count == 1)
    return expr_binary(checker->pool, OP_SUBTRACT, expr_integer(checker->pool, -1),
                       as_integer(checker, *operands, what));
  if (node->op == OP_BIT_XOR && (is_real(type_of(operands[0].expr)) || is_real(type_of(operands[1].expr))))
    fail_at(checker->arena, node->token->span, "%s must be an integer; " POWER_ADVICE, what);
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
  case OP_BIT_XOR:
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

// Built-ins that are spelt with other operations --------------------------------------------------------------------

static const Expr *apply_cast(const Checker *checker, CkgenDtype dtype, const Expr *value) {
  Pool *pool = checker->pool;
  if (dtype == CKGEN_BOOL) return as_number(checker, as_condition(checker, value));
  if (!ckgen_dtype(dtype)->real)
    return expr_stored(pool, dtype, expr_convert(pool, OP_CONVERT, TYPE_I64, as_number(checker, value)));
  value = as_real(checker, value);
  const Expr *stored = expr_stored(pool, dtype, value);
  return stored == value ? expr_unary(pool, OP_ROUNDED, value) : stored;
}

static const Expr *apply_int(Checker *checker, const Operand *x) { return apply_cast(checker, CKGEN_I64, x->expr); }

// Its slope at 0 is 0, where `max` would share the adjoint.
static const Expr *apply_relu(Checker *checker, const Operand *argument) {
  Pool *pool = checker->pool;
  const Expr *x = as_real(checker, argument->expr), *zero = expr_real(pool, type_of(x), 0);
  return checker->differentiates ? expr_select(pool, expr_binary(pool, OP_LESS_EQUAL, x, zero), zero, x)
                                 : expr_binary(pool, OP_MAX, zero, x);
}

static const Expr *apply_detach(Checker *checker, const Operand *argument) {
  const Expr *x = as_number(checker, argument->expr);
  if (!checker->differentiates || !is_real(type_of(x)) || !x->reads) return x;
  return expr_binary(checker->pool, OP_SLOPE_OF, x, expr_real(checker->pool, type_of(x), 0));
}

static const Expr *apply_ceil(Checker *checker, const Operand *x) {
  Pool *pool = checker->pool;
  return expr_unary(pool, OP_NEGATE,
                    expr_unary(pool, OP_FLOOR, expr_unary(pool, OP_NEGATE, as_real(checker, x->expr))));
}

static const Expr *apply_trunc(Checker *checker, const Operand *argument) {
  Pool *pool = checker->pool;
  const Expr *x = as_real(checker, argument->expr);
  return expr_select(pool, expr_binary(pool, OP_LESS, x, expr_real(pool, type_of(x), 0)), apply_ceil(checker, argument),
                     expr_unary(pool, OP_FLOOR, x));
}

static const Expr *apply_copysign(Checker *checker, const Operand *arguments) {
  Pool *pool = checker->pool;
  const bool is_wide = checker->kernel->real == TYPE_F64;
  const Expr *size = expr_unary(pool, OP_ABS, as_real(checker, arguments[0].expr)), *zero = expr_integer(pool, 0),
             *bits =
                 expr_convert(pool, is_wide ? OP_F64_BITS : OP_F32_BITS, TYPE_I64, as_real(checker, arguments[1].expr));
  const Expr *is_negative =
      is_wide ? expr_binary(pool, OP_LESS, bits, zero)
              : expr_binary(pool, OP_NOT_EQUAL, expr_binary(pool, OP_SHIFT_RIGHT, bits, expr_integer(pool, 31)), zero);
  return expr_select(pool, is_negative, expr_unary(pool, OP_NEGATE, size), size);
}

// It takes the fewest steps that the argument's range allows, and so stays in 32-bit lanes where it can.
static const Expr *apply_popcount(Checker *checker, const Operand *argument) {
  const Operand x = {.expr = as_integer(checker, *argument, "the argument of 'popcount'"), .span = argument->span};
  const char *name = range_within(x.expr->range, 0, UINT8_MAX)    ? "ones_of_8"
                     : range_within(x.expr->range, 0, UINT32_MAX) ? "ones_of_32"
                                                                  : "ones_of_64";
  return expand_function(checker, map_get_name(&checker->unit->prelude->names[SPACE_FUNCTION], name), &x);
}

typedef struct {
  const char *name;
  int arguments;
  const Expr *(*apply)(Checker *checker, const Operand *arguments);
} Derived;

static const Derived DERIVED[] = {
    {"relu", 1, apply_relu},   {"int", 1, apply_int},           {"detach", 1, apply_detach},    {"ceil", 1, apply_ceil},
    {"trunc", 1, apply_trunc}, {"copysign", 2, apply_copysign}, {"popcount", 1, apply_popcount}};

static const Derived *find_derived(const char *name) {
  for (int at = 0; at < COUNT_OF(DERIVED); at++)
    if (same_name(name, DERIVED[at].name)) return &DERIVED[at];
  return NULL;
}

// Calls ---------------------------------------------------------------------------------------------------------------

static bool is_builtin(Op op) {
  static const Op plain[] = {OP_MIN, OP_MAX,   OP_ABS,      OP_SQRT,     OP_RSQRT,         OP_FLOOR,        OP_ROUND,
                             OP_FMA, OP_LDEXP, OP_F16_BITS, OP_F32_BITS, OP_F16_FROM_BITS, OP_F32_FROM_BITS};
  for (int at = 0; at < COUNT_OF(plain); at++)
    if (op == plain[at]) return true;
  return is_function(op);
}

static bool is_for_prelude(Op op) {
  return op == OP_SCALE || op == OP_F64_BITS || op == OP_F64_FROM_BITS || op == OP_SHIFT_RIGHT_UNSIGNED;
}

// The operation that a built-in's name stands for, or OP_COUNT.
static Op find_builtin(const char *name, bool in_prelude) {
  const bool sleef = starts_with(name, SLEEF_PREFIX);
  for (Op op = 0; op < OP_COUNT; op++) {
    const bool offered =
        sleef ? op_info(op)->kind == KIND_ELEMENTARY : is_builtin(op) || (in_prelude && is_for_prelude(op));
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
  if (find_declaration(arena, file, SPACE_KERNEL, name))
    fail_at(arena, name->span,
            "'%s' is a kernel, so it takes and gives whole tensors, in a statement such as 'let y = %s(x)'", name->text,
            name->text);
  fail_with_idiom(arena, name, "unknown function");
  Strings names = {0};
  list_declarations(arena, file, SPACE_FUNCTION, &names);
  list_declarations(arena, file, SPACE_KERNEL, &names);
  for (int at = 0; at < COUNT_OF(DERIVED); at++) PUSH(arena, names, DERIVED[at].name);
  for (Op op = 0; op < OP_COUNT; op++) {
    if (is_builtin(op)) PUSH(arena, names, op_info(op)->name);
    if (op_info(op)->kind == KIND_ELEMENTARY)
      PUSH(arena, names, format(arena, "%s%s", SLEEF_PREFIX, op_info(op)->name));
  }
  fail_at(arena, name->span, "unknown function '%s'%s", name->text, suggest_declaration(arena, name->text, names));
}

bool is_callable(const Checker *checker, const File *file, const Token *name) {
  return find_declaration(checker->arena, file, SPACE_FUNCTION, name) || is_type(checker, file, name) ||
         find_derived(name->text) || find_builtin(name->text, file == checker->unit->prelude) != OP_COUNT;
}

// Checks that the function exists and takes this many arguments.
void check_call(const Checker *checker, const File *file, const Node *call) {
  const char *name = call->token->text;
  if (!is_callable(checker, file, call->token)) fail_unknown_function(checker, file, call->token);
  const FunctionSyntax *function = find_declaration(checker->arena, file, SPACE_FUNCTION, call->token);
  const int wanted = function                              ? function->parameters.count
                     : is_type(checker, file, call->token) ? 1
                     : find_derived(name)                  ? find_derived(name)->arguments
                                                           : op_info(find_builtin(name, true))->operands;
  if (call->count == wanted) return;
  const bool reduces = !function && (same_name(name, "max") || same_name(name, "min"));
  const char *message =
      format(checker->arena, "'%s' takes %d argument%s, not %d%s", name, wanted, wanted == 1 ? "" : "s", call->count,
             reduces ? format(checker->arena, "; over an index it is %s(i: x[i])", name) : "");
  fail_with_note(checker->arena, call->span, message, function ? function->is.name->span : call->span,
                 function ? "it is defined here" : NULL);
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
  return expand_function(checker, map_get_name(&prelude->names[SPACE_FUNCTION], name), &argument);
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
  if (is_type(checker, file, call->token)) {
    const CkgenDtype dtype = resolve_dtype(checker, file, call->token);
    if (same_name(name, "f64") && dtype == CKGEN_F64 && real == TYPE_F32)
      fail_at(checker->arena, call->token->span,
              "this kernel works in f32, and 'f64' cannot widen a value; it works in f64 if any parameter is f64, or "
              "under 'numerics f64'");
    return apply_cast(checker, dtype, a);
  }
  if (find_derived(name)) return find_derived(name)->apply(checker, arguments);
  const Op op = find_builtin(name, true);
  switch (op) {
  case OP_MIN:
  case OP_MAX: unify(checker, &a, &b); return expr_binary(pool, op, a, b);
  case OP_ABS: return expr_unary(pool, op, as_number(checker, a));
  case OP_F16_BITS:
  case OP_F32_BITS:
  case OP_F64_BITS: return expr_convert(pool, op, TYPE_I64, as_real(checker, a));
  case OP_SHIFT_RIGHT_UNSIGNED: return expr_binary(pool, op, a, b);
  case OP_F16_FROM_BITS:
  case OP_F32_FROM_BITS:
  case OP_F64_FROM_BITS: return expr_convert(pool, op, real, as_integer(checker, arguments[0], "a bit pattern"));
  case OP_LDEXP:
    b = as_integer(checker, arguments[1], "the exponent of 'ldexp'");
    return expr_binary(pool, op, as_real(checker, a), b);
  default: return apply_real_function(checker, file, call, op, arguments);
  }
}
