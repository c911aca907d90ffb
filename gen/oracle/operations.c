// Takes a checked kernel, and gives its real operations with the indices over which each is repeated. No schedule or
// target enters, so the count is the same however the kernel is compiled.
#include "gen/oracle/operations.h"

static int operations_of(const Expr *node) {
  // The binders of one reduction share an accumulator, so only the innermost counts.
  if (op_of(node) == OP_REDUCE) return !node->head.continues && is_real(type_of(node->operands[0]));
  if (!is_real(type_of(node))) return 0;
  switch (op_of(node)) {
  case OP_FMA: return 2;
  case OP_NEGATE:
  case OP_ROUND_F16:
  case OP_ROUND_BF16:
  case OP_ROUND_F32:
  case OP_SLOPE_OF:
  case OP_ROUNDED: return 0;
  default: return op_info(op_of(node))->kind == KIND_ARITHMETIC || is_function(op_of(node));
  }
}

static void add_index(Arena *arena, Indices *indices, const Index *index) {
  if (has_index(*indices, index)) return;
  FOR_EACH (const Index *, outer, index->extent->free) add_index(arena, indices, outer);
  PUSH(arena, *indices, index);
}

// A carry changes from step to step, so all that is in a scan is repeated over the scan's index.
static Tally tally_over(Arena *arena, const Stage *stage, Indices indices, int operations) {
  Tally tally = {.operations = operations};
  if (stage->scan) add_index(arena, &tally.indices, stage->scan->index);
  FOR_EACH (const Index *, index, indices) add_index(arena, &tally.indices, index);
  return tally;
}

Tallies tally_operations(Arena *arena, const Kernel *kernel) {
  Tallies tallies = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (stage->combines && is_real(stage->target->type)) PUSH(arena, tallies, tally_over(arena, stage, stage->axes, 1));
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      if (!operations_of(node)) continue;
      Tally tally = tally_over(arena, stage, node->free, operations_of(node));
      if (op_of(node) == OP_REDUCE) add_index(arena, &tally.indices, node->head.index);
      PUSH(arena, tallies, tally);
    }
  }
  return tallies;
}
