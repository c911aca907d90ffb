// Checks a kernel's sizes and its parameters, and adds them to the kernel.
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

static void declare_size(Checker *checker, const Token *name) {
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  const CkgenSize size = {.name = name->text, .fixed = checker->caller ? -1 : fixed_size(checker, name->text)};
  const Expr *value = declare_symbol(checker, name)->size = expr_size(pool, checker->kernel->sizes.count, name->text);
  PUSH(arena, checker->kernel->sizes, size);
  if (size.fixed >= 0)
    add_call_check(checker, expr_binary(pool, OP_NOT_EQUAL, value, expr_integer(pool, size.fixed)), CALL_BAD_SIZE,
                   format(arena, "'%s' is fixed at %lld", size.name, (long long)size.fixed));
}

static const Expr *check_dimension(Checker *checker, const ArraySyntax *syntax, int at) {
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

// Those who read a signature know the sizes, but not the spec's constants.
static bool names_only_sizes(const Checker *checker, Code code) {
  FOR_EACH (Node, node, code)
    if ((node.kind == NODE_NAME || node.kind == NODE_READ) && !find_symbol(checker, node.token->text)) return false;
  return true;
}

void type_elements(const Checker *checker, Tensor *tensor, CkgenDtype dtype) {
  const CkgenDtypeInfo *info = ckgen_dtype(dtype);
  tensor->dtype = dtype;
  tensor->type = info->real ? checker->kernel->real : TYPE_I64;
  tensor->range = (Range){info->lowest, info->highest};
}

static void declare_parameter(Checker *checker, const ParameterSyntax *syntax) {
  static const Role roles[] = {[CKGEN_IN] = ROLE_IN, [CKGEN_OUT] = ROLE_OUT, [CKGEN_INOUT] = ROLE_INOUT};
  Arena *arena = checker->arena;
  Kernel *kernel = checker->kernel;
  const ArraySyntax *array = &syntax->array;
  const ElementType type = resolve_type(checker, checker->file, array->dtype);
  CkgenParameter parameter = {.name = array->name->text,
                              .direction = syntax->direction,
                              .dtype = type.dtype,
                              .rank = array->dimensions.count,
                              .strided = syntax->strided,
                              .packed = syntax->packed};
  Tensor *tensor = NEW(arena, Tensor);
  *tensor = (Tensor){.name = parameter.name,
                     .id = kernel->parameters.count,
                     .type_name = type.name,
                     .role = roles[syntax->direction],
                     .rank = parameter.rank,
                     .packed = syntax->packed};
  type_elements(checker, tensor, type.dtype);
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *count = tensor->dimensions[at] = check_dimension(checker, array, at);
    parameter.dimensions[at] = names_only_sizes(checker, array->dimensions.items[at]) ? array->dimension_texts.items[at]
                                                                                      : expr_text(arena, count);
    parameter.bare_sizes[at] = op_of(count) == OP_SIZE ? (int)integer_of(count) : -1;
  }
  Symbol *symbol = declare_symbol(checker, array->name);
  symbol->role = tensor->role;
  symbol->tensor = tensor;
  if (type.record) {
    *(symbol->tensor = NEW(arena, Tensor)) = *tensor;
    declare_fields(checker, symbol, type.record);
    add_field_views(checker, symbol);
    parameter.dimensions[parameter.rank] = format(arena, "%lld", (long long)type.record->bytes);
    parameter.bare_sizes[parameter.rank++] = -1;
    tensor->dimensions[tensor->rank++] = expr_integer(checker->pool, type.record->bytes);
    if (tensor->role == ROLE_OUT) tensor->role = ROLE_INOUT;
  }
  tensor->strided = syntax->strided && tensor->rank > 1;
  kernel->tensors.items[tensor->id] = tensor;
  PUSH(arena, kernel->parameters, parameter);
  PUSH(arena, kernel->records, type.record);
}

void declare_kernel_parameters(Checker *checker) {
  FOR_EACH (const Token *, name, checker->syntax->sizes) declare_size(checker, name);
  // Their fields, and the tables that their shapes read, come after them all.
  for (int at = 0; at < checker->syntax->parameters.count; at++) PUSH(checker->arena, checker->kernel->tensors, NULL);
  FOR_EACH (ParameterSyntax, parameter, checker->syntax->parameters) declare_parameter(checker, &parameter);
}
