// Works out the constant shapes of tables and fields, and the elements of tables.
#include "gen/front/checker.h"
#include "gen/oracle/oracle.h"

enum { MAX_ELEMENTS = 1 << 20 };

int64_t check_shape(Checker *apart, const ArraySyntax *array, int64_t *dimensions) {
  int64_t elements = 1;
  FOR_EACH (Code, code, array->dimensions) {
    const Operand written = check_static(apart, code, "a dimension");
    const Expr *count = as_integer(apart, written, "a dimension");
    dimensions[code_at] = evaluate_sizes(apart->arena, apart->kernel, NULL, (Exprs){&count, 1, 0})[0];
    if (dimensions[code_at] < 1) fail_at(apart->arena, written.span, "this dimension must be 1 or more");
    if (dimensions[code_at] > MAX_ELEMENTS / elements)
      fail_at(apart->arena, written.span, "'%s' has more than 1,048,576 elements, which is the limit",
              array->name->text);
    elements *= dimensions[code_at];
  }
  return elements;
}

static Exprs check_elements(Checker *apart, const FunctionSyntax *constant, CkgenDtype dtype) {
  const char *what = format(apart->arena, "an element of '%s'", constant->is.name->text);
  // A file's size limits the operations that are written out.
  apart->progress->operations -= constant->body.count;
  const Operands elements = check_values(apart, constant->body);
  Exprs values = {0};
  FOR_EACH (Operand, element, elements) {
    const Operand value = require_static(apart, require_number(apart, element), 0, "an element");
    PUSH(apart->arena, values, ckgen_dtype(dtype)->real ? as_real(apart, value.expr) : as_integer(apart, value, what));
  }
  return values;
}

// Its tensor, but for the dimensions' nodes and the working type, which each kernel has its own of.
typedef struct {
  CkgenDtype dtype;
  int64_t dimensions[CKGEN_MAX_RANK];
  Range range;
  void *elements;
} Table;

// Plain numbers are the same whatever types a call replaces, so they are worked out once for each type of element.
static void **table_place(const Checker *checker, const FunctionSyntax *constant, CkgenDtype dtype) {
  FOR_EACH (Node, node, constant->body)
    if (node.kind != NODE_INTEGER && node.kind != NODE_REAL && node.kind != NODE_OPERATOR)
      return resolved_place(checker, constant);
  const int64_t key[] = {(intptr_t)constant, dtype, checker->kernel->real, 0}; // longer than that one's
  return map_place(checker->arena, &checker->progress->resolved, key, sizeof key);
}

static const Table *resolve_table(const Checker *checker, const FunctionSyntax *constant) {
  Arena *arena = checker->arena;
  Checker apart = check_apart(checker, &constant->is);
  const CkgenDtype dtype = resolve_dtype(&apart, apart.file, constant->table->dtype);
  Table *table = *table_place(checker, constant, dtype);
  if (table) return table;
  *(table = NEW(arena, Table)) = (Table){.dtype = dtype, .range = {INT64_MAX, INT64_MIN}};
  const int64_t count = check_shape(&apart, constant->table, table->dimensions);
  if (count != constant->ends.count)
    fail_at(arena, constant->is.name->span, "the shape of '%s' has %lld element%s, but its list has %d",
            constant->is.name->text, (long long)count, count == 1 ? "" : "s", constant->ends.count);
  const int64_t *values = evaluate_sizes(arena, apart.kernel, NULL, check_elements(&apart, constant, table->dtype));
  // Where there is no f64, an f32 kernel can still read it.
  if (table->dtype == CKGEN_F64 && checker->kernel->real == TYPE_F32) table->dtype = CKGEN_F32;
  const CkgenDtypeInfo *info = ckgen_dtype(table->dtype);
  table->elements = allocate(arena, (size_t)count, (size_t)info->bytes);
  FOR_EACH (int, end, constant->ends) {
    const Number value = {.integer = values[end_at]};
    if (info->real) {
      ckgen_store_real(table->dtype, table->elements, end_at, value.real);
      if (value.real != value.real) fail_at(arena, constant->body.items[end - 1].span, "a table cannot hold a NaN");
      continue;
    }
    if (value.integer < info->lowest || value.integer > info->highest)
      fail_at(arena, constant->body.items[end - 1].span, "%lld does not fit %s", (long long)value.integer, info->name);
    ckgen_store_integer(table->dtype, table->elements, end_at, value.integer);
    table->range = (Range){lesser(table->range.low, value.integer), greater(table->range.high, value.integer)};
  }
  *table_place(checker, constant, dtype) = table;
  return table;
}

Symbol *find_table(Checker *checker, const FunctionSyntax *constant) {
  Arena *arena = checker->arena;
  Symbol *symbol = map_get(&checker->tables, constant);
  if (symbol) return symbol;
  const Table *table = resolve_table(checker, constant);
  Tensor *tensor = add_temporary(checker->kernel, constant->is.name->text, ROLE_IN, TYPE_I64, (Indices){0});
  map_put(arena, &checker->tables, table->elements, tensor); // for the kernels that it calls
  type_elements(checker, tensor, table->dtype == CKGEN_BOOL ? CKGEN_U8 : table->dtype);
  if (!is_real(tensor->type)) tensor->range = table->range;
  tensor->elements = table->elements;
  for (; tensor->rank < constant->table->dimensions.count; tensor->rank++)
    tensor->dimensions[tensor->rank] = expr_integer(checker->pool, table->dimensions[tensor->rank]);
  *(symbol = NEW(arena, Symbol)) = (Symbol){.name = constant->is.name, .role = ROLE_IN, .tensor = tensor};
  map_put(arena, &checker->tables, constant, symbol);
  return symbol;
}
