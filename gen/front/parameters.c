// Checks a kernel's sizes, its parameters and the values that it is specialized for, and adds them to the kernel.
#include "gen/front/checker.h"
#include "gen/ir/poly.h"

#include <errno.h>
#include <stdlib.h>

static int64_t fixed_size(const Checker *checker, const char *name) {
  int64_t fixed = -1;
  FOR_EACH (CkgenDefine, define, checker->unit->defines) {
    if (!same_name(define.name, name)) continue;
    char *end;
    errno = 0;
    fixed = strtoll(define.value, &end, 10);
    if (errno || *end || *define.value < '0' || *define.value > '9')
      fail(checker->arena, CKGEN_FAULT_OPTION, "'%s' is a size, so it takes an integer of 0 or more, not '%s'", name,
           define.value);
  }
  return fixed;
}

void declare_size(Checker *checker, const Token *name) {
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  const CkgenSize size = {.name = name->text, .fixed = fixed_size(checker, name->text)};
  const Expr *value = declare_symbol(checker, name)->size = expr_size(pool, checker->kernel->sizes.count, name->text);
  PUSH(arena, checker->kernel->sizes, size);
  if (size.fixed >= 0)
    add_call_check(checker, expr_binary(pool, OP_NOT_EQUAL, value, expr_integer(pool, size.fixed)), CALL_BAD_SIZE,
                   format(arena, "'%s' is fixed at %lld", size.name, (long long)size.fixed));
}

static const Expr *check_dimension(Checker *checker, const ParameterSyntax *syntax, int at) {
  Pool *pool = checker->pool;
  const Operand written = check_static(checker, syntax->dimensions.items[at], "a dimension");
  const Expr *count = as_integer(checker, written, "a dimension"), *overflows = overflow_condition(pool, count);
  const char *which =
      format(checker->arena, "the dimension %s of '%s'", syntax->dimension_texts.items[at], syntax->name->text);
  if (count->range.high < 0) fail_at(checker->arena, written.span, "%s is negative", which);
  add_call_check(checker, overflows, CALL_BAD_SIZE, format(checker->arena, "%s overflows", which));
  if (!poly_nonnegative(pool, count, (Exprs){0}))
    add_call_check(checker, expr_binary(pool, OP_LESS, count, expr_integer(pool, 0)), CALL_BAD_SIZE,
                   format(checker->arena, "%s is negative", which));
  return poly_canonical(pool, count);
}

void declare_parameter(Checker *checker, const ParameterSyntax *syntax) {
  static const Role roles[] = {[CKGEN_IN] = ROLE_IN, [CKGEN_OUT] = ROLE_OUT, [CKGEN_INOUT] = ROLE_INOUT};
  Kernel *kernel = checker->kernel;
  CkgenParameter parameter = {.name = syntax->name->text,
                              .direction = syntax->direction,
                              .dtype = resolve_dtype(checker, syntax->dtype),
                              .rank = syntax->dimensions.count,
                              .strided = syntax->strided};
  const CkgenDtypeInfo *info = ckgen_dtype(parameter.dtype);
  Tensor *tensor = NEW(checker->arena, Tensor);
  *tensor = (Tensor){.name = parameter.name,
                     .id = kernel->tensors.count,
                     .role = roles[syntax->direction],
                     .dtype = parameter.dtype,
                     .type = info->real ? kernel->real : TYPE_I64,
                     .range = {info->lowest, info->highest},
                     .rank = parameter.rank,
                     .strided = syntax->strided && parameter.rank > 1};
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *count = tensor->dimensions[at] = check_dimension(checker, syntax, at);
    parameter.dimensions[at] = syntax->dimension_texts.items[at];
    parameter.bare_sizes[at] = op_of(count) == OP_SIZE ? (int)integer_of(count) : -1;
  }
  declare_symbol(checker, syntax->name)->tensor = tensor;
  PUSH(checker->arena, kernel->tensors, tensor);
  PUSH(checker->arena, kernel->parameters, parameter);
}

void specialize(Checker *checker, const Statement *statement) {
  Arena *arena = checker->arena;
  const Token *name = statement->name;
  const Symbol *symbol = find_symbol(checker, name->text);
  if (!symbol) fail_unknown_name(checker, name, "");
  if (!symbol->size) fail_at(arena, name->span, "only a size can be specialized, and '%s' is not one", name->text);
  CkgenSize *size = &checker->kernel->sizes.items[integer_of(symbol->size)];
  int64_t *values = size->specialized ? (int64_t *)size->specialized : NEW_ARRAY(arena, int64_t, MAX_VARIANTS + 1);
  size->specialized = values;
  FOR_EACH (const Token *, token, statement->values) {
    const int64_t value = integer_value(arena, token);
    if (value < 0) fail_at(arena, token->span, "a size is 0 or more");
    int at = 0;
    while (at < size->specialized_count && values[at] != value) at++;
    if (at == size->specialized_count) values[size->specialized_count++] = value;
    int64_t variants = 1;
    FOR_EACH (CkgenSize, other, checker->kernel->sizes) variants *= greater(other.specialized_count, 1);
    if (variants > MAX_VARIANTS)
      fail_at(arena, token->span, "this asks for more than %d specialized variants, which is the limit", MAX_VARIANTS);
  }
}
