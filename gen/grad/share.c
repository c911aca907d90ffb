// Keeps the adjoints of one statement from computing a costly value twice.
#include "gen/grad/deriver.h"

enum { MOST_REPEATED_NODES = 6 };

typedef struct {
  Deriver *deriver;
  const Stage *statement;
  Arrivals arrivals;
  Map uses, sizes; // by node of the arrivals
} Sharer;

static int *counter(Arena *arena, Map *counters, const Expr *node) {
  int *count = map_get(counters, node);
  if (!count) map_put(arena, counters, node, count = NEW(arena, int));
  return count;
}

static void count_uses(Sharer *sharer) {
  Arena *arena = sharer->deriver->arena;
  Exprs roots = {0};
  FOR_EACH (Arrival, arrival, sharer->arrivals) {
    PUSH(arena, roots, arrival.flow.mask);
    PUSH(arena, roots, arrival.flow.value);
  }
  const Exprs nodes = postorder(arena, roots.items, roots.count);
  sharer->uses = (Map){0};
  FOR_EACH (const Expr *, root, roots) ++*counter(arena, &sharer->uses, root);
  FOR_EACH (const Expr *, node, nodes)
    for (int at = 0; at < node->count; at++) ++*counter(arena, &sharer->uses, node->operands[at]);
}

static bool changes_extent(const Expr *old, const Expr *const *operands) {
  return op_of(old) == OP_REDUCE && operands[1] != old->operands[1];
}

// Where the slope of silu is needed too, its value costs only a product.
static const Expr *reuse_gate(void *data, const Expr *old, const Expr *const *operands) {
  const Sharer *sharer = data;
  Pool *pool = sharer->deriver->pool;
  if (changes_extent(old, operands)) return old;
  Head gate = old->head;
  gate.op = OP_SIGMOID;
  if (op_of(old) != OP_SILU || !map_get(&sharer->uses, expr_make(pool, gate, old->operands, 1))) return NULL;
  const Expr *finite = expr_binary(pool, OP_MAX, number(sharer->deriver, -1000), operands[0]);
  return expr_binary(pool, OP_MULTIPLY, finite, expr_make(pool, gate, operands, 1));
}

// A costly value that is used twice gets a `let`, if that is no larger than the statement's own result.
static const Expr *share_node(void *data, const Expr *old, const Expr *const *operands) {
  Sharer *sharer = data;
  Deriver *deriver = sharer->deriver;
  if (changes_extent(old, operands)) return old;
  const Expr *node = expr_make(deriver->pool, old->head, operands, old->count);
  if (op_of(node) == OP_READ || !node->reads) return node;
  int size = node->calls ? MOST_REPEATED_NODES + 1 : 1;
  for (int at = 0; at < node->count; at++) size += *counter(deriver->arena, &sharer->sizes, node->operands[at]);
  *counter(deriver->arena, &sharer->sizes, node) = (int)lesser(size, MOST_REPEATED_NODES + 1);
  if (size <= MOST_REPEATED_NODES || !is_real(type_of(node)) || op_of(node) == OP_REDUCE ||
      *counter(deriver->arena, &sharer->uses, old) < 2)
    return node;
  const Indices axes = sharer->statement->axes;
  Indices shape = {0};
  enclose(deriver, node->free, &shape);
  FOR_EACH (const Index *, index, shape)
    if (!has_index(axes, index)) return node;
  if (shape.count < axes.count) return node;
  return add_let(deriver,
                 part_name(deriver, sharer->statement, is_function(op_of(node)) ? op_info(op_of(node))->name : "slope"),
                 axes, node);
}

static void rewrite_arrivals(Sharer *sharer, const Expr *(*rule)(void *, const Expr *, const Expr *const *)) {
  count_uses(sharer);
  Rewriter rewriter = {.pool = sharer->deriver->pool, .rule = rule, .data = sharer};
  for (int at = 0; at < sharer->arrivals.count; at++) {
    Flow *flow = &sharer->arrivals.items[at].flow;
    flow->mask = rewrite(&rewriter, flow->mask);
    flow->value = rewrite(&rewriter, flow->value);
  }
}

void share_values(Deriver *deriver, const Stage *statement, Arrivals arrivals) {
  Sharer sharer = {.deriver = deriver, .statement = statement, .arrivals = arrivals};
  if (!deriver->kernel->strict) rewrite_arrivals(&sharer, reuse_gate);
  rewrite_arrivals(&sharer, share_node);
}
