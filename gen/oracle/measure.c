// Measures a call of a checked kernel from its sizes, without running it: the interpreter's work, a rough cost of the
// compiled code, and the real operations. Each fails if the call would be refused.
#include "gen/ir/effort.h"
#include "gen/oracle/interpreter.h"
#include "gen/oracle/operations.h"

static double count_values(Interpreter *interpreter, const Index *index) {
  return bound_of(index) ? (double)greater(evaluate_static(interpreter, bound_of(index)), 0) : GUESS_FOR_DATA;
}

double count_work(Arena *arena, const Kernel *kernel, const int64_t *sizes) {
  Interpreter interpreter = start_call(arena, kernel, sizes);
  double work = 0;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    double elements = stage->scan ? count_values(&interpreter, stage->scan->index) : 1, visits = 1;
    FOR_EACH (const Index *, axis, stage->axes) elements *= count_values(&interpreter, axis);
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      if (op_of(node) != OP_REDUCE) continue;
      double terms = count_values(&interpreter, node->head.index);
      FOR_EACH (const Index *, outer, node->free)
        if (!has_index(stage->axes, outer) && (!stage->scan || outer != stage->scan->index))
          terms *= count_values(&interpreter, outer);
      visits += terms;
    }
    work += elements * visits;
  }
  return work;
}

double estimate_cost(Arena *arena, const Kernel *kernel, const int64_t *sizes) {
  Interpreter interpreter = start_call(arena, kernel, sizes);
  const Effort effort = find_effort(arena, kernel);
  double cost = 0;
  FOR_EACH (EffortTerm, term, effort) {
    FOR_EACH (const Expr *, extent, term.extents)
      term.factor *= (double)greater(evaluate_static(&interpreter, extent), 0);
    cost += term.factor;
  }
  return cost;
}

static bool bounds_another(Indices indices, const Index *index) {
  FOR_EACH (const Index *, other, indices)
    if (has_index(other->extent->free, index)) return true;
  return false;
}

// The tuples of the indices from `first` on, outermost first. Only an index that another's extent needs is stepped.
static double count_tuples(Interpreter *interpreter, Indices indices, int first) {
  if (first == indices.count) return 1;
  const Index *index = indices.items[first];
  Exprs *nodes = &interpreter->work[index->id];
  if (!nodes->count) *nodes = postorder(interpreter->arena, &index->extent, 1);
  evaluate(interpreter, *nodes);
  const int64_t extent = greater(value_of(interpreter, index->extent).integer, 0);
  if (!bounds_another(indices, index)) return (double)extent * count_tuples(interpreter, indices, first + 1);
  double tuples = 0;
  for (int64_t position = 0; position < extent; position++) {
    interpreter->positions[index->id] = position;
    tuples += count_tuples(interpreter, indices, first + 1);
  }
  return tuples;
}

double count_operations(Arena *arena, const Kernel *kernel, const int64_t *sizes) {
  Interpreter interpreter = start_call(arena, kernel, sizes);
  const Tallies tallies = tally_operations(arena, kernel);
  double operations = 0;
  FOR_EACH (Tally, tally, tallies) {
    FOR_EACH (const Index *, index, tally.indices)
      if (index->extent->reads) return -1;
    operations += tally.operations * count_tuples(&interpreter, tally.indices, 0);
  }
  return operations;
}
