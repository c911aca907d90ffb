// Gives the shapes of a kernel's outputs as formulas of those of its inputs, for a host whose lengths are symbols.
#include "gen/ir/notation.h"
#include "gen/ir/sizes.h"
#include "gen/spec.h"

typedef struct {
  const CkgenSpec *spec;
  int kernel;
  const bool *is_given;
  char *result;
} Request;

static const Expr *put_value(void *values, const Expr *old, const Expr *const *operands) {
  (void)operands;
  return op_of(old) == OP_SIZE ? ((const Expr **)values)[integer_of(old)] : NULL;
}

// The lengths are further sizes, after the kernel's own.
static const Expr **solve_by_lengths(Pool *pool, const Kernel *kernel, const bool *is_given) {
  const Expr **values = NEW_ARRAY(pool->arena, const Expr *, kernel->sizes.count + 1);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    values[size_at] = size.fixed >= 0     ? expr_integer(pool, size.fixed)
                      : is_given[size_at] ? expr_size(pool, size_at, size.name)
                                          : NULL;
  Equations equations = {0};
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    for (int at = 0; parameter.direction != CKGEN_OUT && at < parameter.rank; at++) {
      const Expr *length = expr_size(pool, kernel->sizes.count + equations.count, "length");
      PUSH(pool->arena, equations, (Equation){kernel->tensors.items[parameter_at]->dimensions[at], length});
    }
  solve_sizes(pool, equations, values);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    if (!values[size_at])
      fail(pool->arena, CKGEN_FAULT_OTHER, "kernel '%s': the shapes do not give the size '%s', so it must be given",
           kernel->name, size.name);
  return values;
}

static void print_node(Text *out, const Expr *node) {
  const char *type = is_real(type_of(node)) ? "real" : "integer";
  text_print(out, "%d %s %s", node->id, type, op_info(op_of(node))->name);
  if (is_constant(node) && is_real(type_of(node)))
    text_print(out, " %s", guarded_text(out->arena, node));
  else if (!node->count)
    text_print(out, " %lld", (long long)integer_of(node));
  for (int at = 0; at < node->count; at++) text_print(out, " %d", node->operands[at]->id);
  text_add(out, "\n");
}

static void write_formulas(Arena *arena, void *data) {
  Request *request = data;
  require_kernel(arena, request->spec, request->kernel);
  const Kernel *kernel = request->spec->kernels.items[request->kernel];
  Pool pool = {.arena = arena};
  const Expr **values = solve_by_lengths(&pool, kernel, request->is_given);
  Rewriter rewriter = {.pool = &pool, .rule = put_value, .data = (void *)values};
  Exprs results = {0};
  for (int at = 0; at < kernel->sizes.count; at++) PUSH(arena, results, values[at]);
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    for (int at = 0; parameter.direction == CKGEN_OUT && at < parameter.rank; at++)
      PUSH(arena, results, rewrite(&rewriter, kernel->tensors.items[parameter_at]->dimensions[at]));
  const Exprs nodes = postorder(arena, results.items, results.count);
  Text out = {.arena = arena};
  FOR_EACH (const Expr *, node, nodes) print_node(&out, node);
  FOR_EACH (const Expr *, result, results) text_print(&out, "%d ", result->id);
  request->result = text_for_caller(&out);
}

bool ckgen_write_formulas(const CkgenSpec *spec, int kernel, const bool *is_given, char **text, CkgenError *error) {
  Request request = {spec, kernel, is_given, NULL};
  const bool done = protect(write_formulas, &request, NULL, error);
  *text = request.result;
  return done;
}
