// Finds what each integer input is for, so that `check` and `bench` can draw values that reach all of the data.
#include "gen/oracle/interpreter.h"

#include <math.h>

// A value that is about `gain` times an element of an input, plus other terms.
typedef struct {
  const Tensor *input; // or NULL
  double gain;
  bool is_difference; // less another such value
} Trace;

typedef struct {
  Interpreter interpreter;
  Trace *values;      // by node
  Trace *counters;    // by node: it runs up to such a value, as an index does whose extent is one
  Trace *temporaries; // by tensor
  CkgenUse *uses;
} Finder;

static void note_use(const Finder *finder, Trace trace, CkgenUseKind kind, int64_t length) {
  enum { MOST_REPEATS = 1024 }; // of one element, by a run that is still taken to be about the data
  if (!trace.input || trace.gain < 1.0 / MOST_REPEATS) return;
  const double span = fmin((double)length / trace.gain, (double)ckgen_dtype(trace.input->dtype)->highest);
  CkgenUse *use = &finder->uses[trace.input->id];
  if (kind > use->kind || (kind == use->kind && span < (double)use->span))
    *use = (CkgenUse){kind, (int64_t)fmin(span, 0x1p62)};
}

static void note_access(Finder *finder, const Tensor *tensor, const Expr *const *subscripts) {
  for (int at = 0; at < tensor->rank; at++) {
    const Trace value = finder->values[subscripts[at]->id], counter = finder->counters[subscripts[at]->id];
    if (!value.input && !counter.input) continue;
    const int64_t length = greater(evaluate_static(&finder->interpreter, tensor->dimensions[at]), 0);
    note_use(finder, value, counter.input ? CKGEN_USE_SEGMENT_START : CKGEN_USE_SUBSCRIPT, length);
    const CkgenUseKind of_segments = counter.is_difference ? CKGEN_USE_SEGMENT_END : CKGEN_USE_SEGMENT_LENGTH;
    note_use(finder, counter, value.input ? of_segments : CKGEN_USE_LENGTH, length);
  }
}

// `target[n] == v` picks a place along an index, and `t < length[n]` masks the rest of one.
static void note_comparison(Finder *finder, const Expr *node) {
  const bool picks = op_of(node) == OP_EQUAL || op_of(node) == OP_NOT_EQUAL;
  for (int side = 0; side < 2; side++) {
    const Index *index = bare_index(node->operands[side]);
    if (index && bound_of(index))
      note_use(finder, finder->values[node->operands[1 - side]->id], picks ? CKGEN_USE_SUBSCRIPT : CKGEN_USE_LENGTH,
               greater(evaluate_static(&finder->interpreter, bound_of(index)), 0));
  }
}

static Trace pass_through(Finder *finder, const Trace *traces, const Expr *node) {
  const Op op = op_of(node);
  const bool scales = op == OP_MULTIPLY || op == OP_FLOOR_DIVIDE;
  if (!scales && op != OP_ADD && op != OP_SUBTRACT && op != OP_MIN && op != OP_MAX && op != OP_SELECT)
    return (Trace){0};
  const int first = op == OP_SELECT, side = traces[node->operands[first]->id].input ? first : first + 1;
  const Expr *other = node->operands[side == first ? first + 1 : first];
  Trace trace = traces[node->operands[side]->id];
  trace.is_difference |= op == OP_SUBTRACT && traces[other->id].input;
  if (!scales || !trace.input) return trace;
  const double factor = is_static(other) ? (double)evaluate_static(&finder->interpreter, other) : 0;
  trace.gain *= op == OP_MULTIPLY ? factor : 1 / fmax(factor, 1);
  return factor > 0 ? trace : (Trace){0};
}

static void visit(Finder *finder, const Expr *node) {
  const Tensor *tensor = node->head.tensor;
  if (op_of(node) == OP_READ) note_access(finder, tensor, read_subscripts(node));
  if (op_info(op_of(node))->kind == KIND_COMPARISON) note_comparison(finder, node);
  if (is_real(type_of(node))) return;
  if (op_of(node) == OP_READ) {
    const bool is_input = tensor->id < finder->interpreter.kernel->parameters.count;
    finder->values[node->id] = is_input ? (Trace){tensor, 1, false} : finder->temporaries[tensor->id];
  } else if (op_of(node) == OP_INDEX) {
    finder->counters[node->id] = finder->values[node->head.index->extent->id];
  } else {
    finder->values[node->id] = pass_through(finder, finder->values, node);
    finder->counters[node->id] = pass_through(finder, finder->counters, node);
  }
}

void find_uses(Arena *arena, const Kernel *kernel, const int64_t *sizes, CkgenUse *uses) {
  const int node_count = kernel->pool->node_count;
  Finder finder = {start_call(arena, kernel, sizes), NEW_ARRAY(arena, Trace, node_count),
                   NEW_ARRAY(arena, Trace, node_count), NEW_ARRAY(arena, Trace, kernel->tensors.count), uses};
  for (int at = 0; at < kernel->parameters.count; at++) uses[at] = (CkgenUse){0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) visit(&finder, node);
    note_access(&finder, stage->target, stage->subscripts);
    finder.temporaries[stage->target->id] = finder.values[stage->body->id];
  }
}
