// The reference interpreter. It runs a checked kernel statement by statement, and shares no pass with generated code.
//
// Each operation is rounded to the working type. Unless the kernel is strict, functions and sums are worked out in a
// wider type first.
#include "gen/oracle/interpreter.h"

#include <math.h>
#include <string.h>

static Number load(const Tensor *tensor, const void *elements, int64_t at) {
  if (is_real(tensor->type)) return (Number){.real = ckgen_load_real(tensor->dtype, elements, at)};
  return (Number){.integer = ckgen_load_integer(tensor->dtype, elements, at)};
}

static void store(const Tensor *tensor, void *elements, int64_t at, Number value) {
  if (is_real(tensor->type))
    ckgen_store_real(tensor->dtype, elements, at, value.real);
  else
    ckgen_store_integer(tensor->dtype, elements, at, value.integer);
}

static int64_t element_at(const Interpreter *interpreter, const Tensor *tensor, const Expr *const *subscripts) {
  const CkgenShape *shape = &interpreter->buffers[tensor->id].shape;
  int64_t at = 0;
  for (int dimension = 0; dimension < tensor->rank; dimension++) {
    const int64_t subscript = value_of(interpreter, subscripts[dimension]).integer;
    EXPECT(interpreter->arena, subscript >= 0 && subscript < shape->dimensions[dimension]);
    at = at * shape->dimensions[dimension] + subscript;
  }
  return at;
}

// Reductions ----------------------------------------------------------------------------------------------------------

typedef struct {
  Reduction reduction;
  Type type;
  bool wide;
  Number value;
  long double sum, lost; // a compensated sum
  int64_t best;
  double signed_parts[2]; // of a sum: the sizes of its positive terms, and of its negative ones
} Accumulator;

static Accumulator start_reduction(const Interpreter *interpreter, Reduction reduction, Type type) {
  const bool wide = reduction == REDUCE_SUM && is_real(type) && !interpreter->kernel->strict;
  return (Accumulator){reduction, type, wide, reduction_identity(reduction, type), 0, 0, -1, {0}};
}

static void accumulate(Accumulator *into, Number term, int64_t position) {
  const double part = is_real(into->type) ? term.real : (double)term.integer;
  if (into->reduction == REDUCE_SUM) into->signed_parts[part < 0] += fabs(part);
  if (into->wide) {
    const long double sum = into->sum + term.real;
    if (isfinite(sum))
      into->lost += fabsl(into->sum) >= fabs(term.real) ? (into->sum - sum) + term.real : (term.real - sum) + into->sum;
    into->sum = sum;
  } else if (into->reduction == REDUCE_ARGMAX) {
    const bool beats = is_real(into->type) ? !(term.real <= into->value.real) && !isnan(into->value.real)
                                           : term.integer > into->value.integer;
    if (into->best >= 0 && !beats) return;
    into->value = term;
    into->best = position;
  } else {
    into->value = apply_op(reduction_op(into->reduction), into->type, into->type, (Number[]){into->value, term});
  }
}

static Number finish_reduction(const Accumulator *from) {
  if (from->reduction == REDUCE_ARGMAX) return (Number){.integer = from->best};
  if (!from->wide) return from->value;
  const long double sum = from->sum + from->lost;
  return (Number){.real = from->type == TYPE_F32 ? (float)sum : (double)sum};
}

static double cancelled_of(const Accumulator *sum) { return fmin(sum->signed_parts[0], sum->signed_parts[1]); }

static bool has_time(const Interpreter *interpreter) {
  const CkgenWatch *watch = interpreter->watch;
  return !watch || !watch->most_steps || watch->steps <= watch->most_steps;
}

static void move_to(Interpreter *interpreter, const Index *index, int64_t position) {
  interpreter->positions[index->id] = position;
  evaluate(interpreter, interpreter->work[index->id]);
}

static void reduce(Interpreter *interpreter, const Expr *node, Accumulator *into) {
  const int64_t extent = value_of(interpreter, node->operands[1]).integer;
  for (int64_t position = 0; position < extent && has_time(interpreter); position++) {
    move_to(interpreter, node->head.index, position);
    if (node->head.continues)
      reduce(interpreter, node->operands[0], into);
    else
      accumulate(into, value_of(interpreter, node->operands[0]), position);
  }
}

// Expressions ---------------------------------------------------------------------------------------------------------

static Number follow_tape(const Interpreter *interpreter, Number value) {
  Tape *tape = interpreter->tape;
  if (tape && tape->next < 0) PUSH(interpreter->arena, tape->values, value);
  return tape && tape->next >= 0 && tape->next < tape->values.count ? tape->values.items[tape->next++] : value;
}

static Number evaluate_node(Interpreter *interpreter, const Expr *node) {
  const Head *head = &node->head;
  Number operands[MAX_OPERANDS];
  for (int at = 0; at < node->count; at++) operands[at] = value_of(interpreter, node->operands[at]);
  switch (head->op) {
  case OP_CONSTANT: return head->number;
  case OP_SIZE: return (Number){.integer = interpreter->sizes[head->number.integer]};
  case OP_INDEX: return (Number){.integer = interpreter->positions[head->index->id]};
  case OP_SELECT:
    return value_of(interpreter, node->operands[value_of(interpreter, node->operands[0]).integer ? 1 : 2]);
  case OP_READ:
    if (!value_of(interpreter, read_guard(node)).integer) return (Number){0};
    return load(head->tensor, interpreter->buffers[head->tensor->id].elements,
                element_at(interpreter, head->tensor, read_subscripts(node)));
  case OP_SLOPE_OF: return follow_tape(interpreter, operands[0]);
  case OP_REDUCE: {
    Accumulator accumulator = start_reduction(interpreter, head->reduction, type_of(node->operands[0]));
    reduce(interpreter, node, &accumulator);
    interpreter->cancelled = cancelled_of(&accumulator);
    return finish_reduction(&accumulator);
  }
  default: break;
  }
  if (is_function(head->op))
    return (Number){
        .real = apply_function(interpreter->arena, &interpreter->sleef, head->op, head->type, head->library, operands)};
  return apply_op(head->op, head->type, type_of(node->operands[0]), operands);
}

static Number watched_value(Interpreter *interpreter, const Expr *node) {
  const Number value = evaluate_node(interpreter, node);
  return interpreter->watch ? observe(interpreter, node, value) : value;
}

static Number look_up(Interpreter *interpreter, Table *table) {
  int64_t at = 0;
  FOR_EACH (int, axis, table->axes) at = at * table->extents[axis] + interpreter->positions[table->indices[axis]->id];
  if (!table->known[at]) table->values[at] = watched_value(interpreter, table->node);
  table->known[at] = true;
  return table->values[at];
}

void evaluate(Interpreter *interpreter, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes) {
    Table *table = interpreter->tables[node->id];
    interpreter->values[node->id] = table ? look_up(interpreter, table) : watched_value(interpreter, node);
  }
}

// Gives each node to the innermost index that it depends on. Returns those that depend on none, or only on `held`.
static Exprs distribute(Interpreter *interpreter, Exprs nodes, const Index *held) {
  Exprs rest = {0};
  Map continued = {0};
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.continues) map_put(interpreter->arena, &continued, node->operands[0], node);
  FOR_EACH (const Expr *, node, nodes) {
    if (map_get(&continued, node)) continue;
    const Index *innermost = node->free.count ? LAST(node->free) : held;
    Exprs *list = innermost == held ? &rest : &interpreter->work[innermost->id];
    PUSH(interpreter->arena, *list, node);
  }
  return rest;
}

int64_t evaluate_static(Interpreter *interpreter, const Expr *expr) {
  evaluate(interpreter, postorder(interpreter->arena, &expr, 1));
  return value_of(interpreter, expr).integer;
}

// Statements ----------------------------------------------------------------------------------------------------------

typedef struct {
  int64_t at;
  Number value;
} Store;

typedef struct {
  const Stage *stage;
  Exprs invariants;
  int64_t *extents;
  bool runs;
  bool deferred; // its stores wait, because it reads its own target or adds to it
  VECTOR(Store) stores;
  VECTOR(Table) tables;
  Accumulator *sums; // by element, for `+=` and the like; one that has no term yet has no reduction
} Step;

static void plan_table(Interpreter *interpreter, Step *step, const Expr *reduction) {
  enum { MOST_ENTRIES = 1 << 24 };
  const Stage *stage = step->stage;
  Table table = {.node = reduction, .indices = stage->axes.items, .extents = step->extents, .count = 1};
  FOR_EACH (const Index *, index, reduction->free) {
    const int axis = find_index(stage->axes, index);
    if (stage->scan && index == stage->scan->index) continue;
    if (axis < 0 || !is_static(index->extent) || step->extents[axis] > MOST_ENTRIES / (int64_t)table.count) return;
    table.count *= (size_t)step->extents[axis];
    PUSH(interpreter->arena, table.axes, axis);
  }
  if (!table.axes.count || LAST(table.axes) < table.axes.count) return;
  table.values = NEW_ARRAY(interpreter->arena, Number, table.count);
  table.known = NEW_ARRAY(interpreter->arena, bool, table.count);
  PUSH(interpreter->arena, step->tables, table);
}

static Step plan_step(Interpreter *interpreter, const Stage *stage) {
  const Exprs nodes = stage_nodes(interpreter->arena, stage);
  Step step = {.stage = stage, .runs = true, .deferred = stage->combines};
  step.invariants = distribute(interpreter, nodes, stage->scan ? stage->scan->index : NULL);
  step.extents = NEW_ARRAY(interpreter->arena, int64_t, stage->axes.count);
  FOR_EACH (const Index *, axis, stage->axes) {
    if (!is_static(axis->extent)) continue;
    step.extents[axis_at] = evaluate_static(interpreter, axis->extent);
    step.runs &= step.extents[axis_at] > 0;
  }
  FOR_EACH (const Expr *, node, nodes) {
    step.deferred |= node->head.tensor == stage->target;
    if (step.runs && op_of(node) == OP_REDUCE) plan_table(interpreter, &step, node);
  }
  if (stage->combines)
    step.sums =
        NEW_ARRAY(interpreter->arena, Accumulator, (size_t)interpreter->buffers[stage->target->id].shape.elements);
  return step;
}

static void visit_element(Interpreter *interpreter, Step *step) {
  const Stage *stage = step->stage;
  if (!value_of(interpreter, stage->guard).integer) return;
  const Tensor *target = stage->target;
  void *elements = interpreter->buffers[target->id].elements;
  const Store pending = {element_at(interpreter, target, stage->subscripts), value_of(interpreter, stage->body)};
  if (!step->deferred) {
    store(target, elements, pending.at, pending.value);
    return;
  }
  if (!stage->combines || !step->sums[pending.at].reduction) PUSH(interpreter->arena, step->stores, pending);
  if (!stage->combines) return;
  Accumulator *sum = &step->sums[pending.at];
  if (!sum->reduction) {
    *sum = start_reduction(interpreter, stage->combines, target->type);
    sum->value = load(target, elements, pending.at);
    if (sum->wide) accumulate(sum, sum->value, 0);
  }
  accumulate(sum, pending.value, 0);
}

static void visit_axis(Interpreter *interpreter, Step *step, int axis) {
  if (axis == step->stage->axes.count) {
    visit_element(interpreter, step);
    return;
  }
  const Index *index = step->stage->axes.items[axis];
  const int64_t extent = is_static(index->extent) ? step->extents[axis] : value_of(interpreter, index->extent).integer;
  for (int64_t position = 0; position < extent && has_time(interpreter); position++) {
    move_to(interpreter, index, position);
    visit_axis(interpreter, step, axis + 1);
  }
}

static void run_step(Interpreter *interpreter, Step *step) {
  if (!step->runs) return;
  const Stage *stage = step->stage;
  evaluate(interpreter, step->invariants);
  step->stores.count = 0;
  FOR_EACH (Table, table, step->tables) {
    memset(table.known, false, table.count);
    interpreter->tables[table.node->id] = &step->tables.items[table_at];
  }
  visit_axis(interpreter, step, 0);
  FOR_EACH (Table, table, step->tables) interpreter->tables[table.node->id] = NULL;
  FOR_EACH (Store, pending, step->stores) {
    Accumulator *sum = stage->combines ? &step->sums[pending.at] : NULL;
    store(stage->target, interpreter->buffers[stage->target->id].elements, pending.at,
          sum ? observe_total(interpreter, sum->type, finish_reduction(sum), cancelled_of(sum)) : pending.value);
    if (sum) *sum = (Accumulator){0};
  }
}

// Runs the steps from `first` on that belong to a scan, or to one within it, and gives the end of those.
static int run_scan(Interpreter *interpreter, Step *steps, int first, const Scan *scan) {
  const int total = interpreter->kernel->stages.count;
  int end = first;
  while (end < total && (steps[end].stage->scan == scan || outermost(steps[end].stage->scan) == scan)) end++;
  int64_t begin = 0, count = evaluate_static(interpreter, scan->index->extent);
  if (scan->outer) {
    const int64_t length = evaluate_static(interpreter, scan->segment_length);
    begin = interpreter->positions[scan->outer->index->id] * length;
    count = lesser(count - begin, length);
  }
  for (int64_t step = 0; step < count; step++) {
    interpreter->positions[scan->index->id] = begin + (scan->reverse ? count - 1 - step : step);
    for (int at = first; at < end;)
      if (steps[at].stage->scan == scan)
        run_step(interpreter, &steps[at++]);
      else
        at = run_scan(interpreter, steps, at, steps[at].stage->scan);
  }
  return end;
}

static void run_stages(Interpreter *interpreter) {
  const Stages stages = interpreter->kernel->stages;
  Step *steps = NEW_ARRAY(interpreter->arena, Step, stages.count);
  FOR_EACH (const Stage *, stage, stages) steps[stage_at] = plan_step(interpreter, stage);
  for (int at = 0; at < stages.count;)
    if (steps[at].stage->scan)
      at = run_scan(interpreter, steps, at, outermost(steps[at].stage->scan));
    else
      run_step(interpreter, &steps[at++]);
}

// Calls ---------------------------------------------------------------------------------------------------------------

static _Noreturn void refuse_call(const Interpreter *interpreter, const char *cause) {
  Arena *arena = interpreter->arena;
  Strings sizes = {0};
  FOR_EACH (CkgenSize, size, interpreter->kernel->sizes)
    PUSH(arena, sizes, format(arena, "%s = %lld", size.name, (long long)interpreter->sizes[size_at]));
  fail(arena, CKGEN_FAULT_OTHER, "kernel '%s' cannot run%s%s: %s", interpreter->kernel->name, sizes.count ? " at " : "",
       join(arena, sizes, ", "), cause);
}

static CkgenShape shape_of(Interpreter *interpreter, const Tensor *tensor) {
  CkgenShape shape = {.elements = 1};
  for (int at = 0; at < tensor->rank; at++) {
    shape.dimensions[at] = greater(evaluate_static(interpreter, tensor->dimensions[at]), 0);
    if (!shape.dimensions[at]) shape.elements = 0;
  }
  int64_t bytes;
  bool overflows = false;
  for (int at = 0; at < tensor->rank; at++)
    overflows |= __builtin_mul_overflow(shape.elements, shape.dimensions[at], &shape.elements);
  if (overflows || __builtin_mul_overflow(shape.elements, ckgen_dtype(tensor->dtype)->bytes, &bytes))
    refuse_call(interpreter, format(interpreter->arena, "the size of '%s' in bytes overflows", tensor->name));
  return shape;
}

static Interpreter start_interpreter(Arena *arena, const Kernel *kernel, const int64_t *sizes) {
  Interpreter interpreter = {.arena = arena, .kernel = kernel, .sizes = sizes};
  interpreter.buffers = NEW_ARRAY(arena, Buffer, kernel->tensors.count);
  interpreter.values = NEW_ARRAY(arena, Number, kernel->pool->node_count);
  interpreter.tables = NEW_ARRAY(arena, Table *, kernel->pool->node_count);
  interpreter.positions = NEW_ARRAY(arena, int64_t, kernel->pool->index_count);
  interpreter.work = NEW_ARRAY(arena, Exprs, kernel->pool->index_count);
  return interpreter;
}

Interpreter start_call(Arena *arena, const Kernel *kernel, const int64_t *sizes) {
  Interpreter interpreter = start_interpreter(arena, kernel, sizes);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    if (sizes[size_at] < 0) refuse_call(&interpreter, format(arena, "'%s' is negative", size.name));
  FOR_EACH (CallCheck, check, kernel->checks)
    if (evaluate_static(&interpreter, check.fails)) refuse_call(&interpreter, check.message);
  for (int at = 0; at < kernel->parameters.count; at++)
    interpreter.buffers[at].shape = shape_of(&interpreter, kernel->tensors.items[at]);
  return interpreter;
}

void evaluate_shapes(Arena *arena, const Kernel *kernel, const int64_t *sizes, CkgenShape *shapes) {
  const Interpreter interpreter = start_call(arena, kernel, sizes);
  for (int at = 0; at < kernel->parameters.count; at++) shapes[at] = interpreter.buffers[at].shape;
}

const int64_t *evaluate_sizes(Arena *arena, const Kernel *kernel, const int64_t *sizes, Exprs values) {
  Interpreter interpreter = start_interpreter(arena, kernel, sizes);
  int64_t *results = NEW_ARRAY(arena, int64_t, values.count);
  FOR_EACH (const Expr *, value, values)
    results[value_at] = is_constant(value) ? value->head.number.integer : evaluate_static(&interpreter, value);
  return results;
}

static void run_call(Interpreter interpreter, void *const *arguments, CkgenWatch *watch) {
  Arena *arena = interpreter.arena;
  const Kernel *kernel = interpreter.kernel;
  if (watch) start_watching(&interpreter, watch);
  bool stores = false;
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    stores |= is_output(tensor) && interpreter.buffers[tensor_at].shape.elements;
  if (!stores) return;
  FOR_EACH (const Tensor *, tensor, kernel->tensors) {
    Buffer *buffer = &interpreter.buffers[tensor_at];
    buffer->shape = shape_of(&interpreter, tensor);
    buffer->elements = tensor->elements ? (void *)tensor->elements
                       : is_parameter(tensor)
                           ? arguments[tensor->is_view ? tensor->owner : tensor_at]
                           : allocate(arena, (size_t)buffer->shape.elements, (size_t)ckgen_dtype(tensor->dtype)->bytes);
  }
  run_stages(&interpreter);
}

void interpret(Arena *arena, const Kernel *kernel, const int64_t *sizes, void *const *arguments, CkgenWatch *watch) {
  run_call(start_call(arena, kernel, sizes), arguments, watch);
}

void interpret_held(Arena *arena, const Kernel *kernel, const int64_t *sizes, void *const *arguments,
                    void *const *held) {
  Tape tape = {.next = -1};
  bool detaches = false;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = held ? stage_nodes(arena, stage) : (Exprs){0};
    FOR_EACH (const Expr *, node, nodes) detaches |= op_of(node) == OP_SLOPE_OF;
  }
  for (int is_last = !detaches; is_last < 2; is_last++) {
    Interpreter interpreter = start_call(arena, kernel, sizes);
    interpreter.tape = detaches ? &tape : NULL;
    run_call(interpreter, is_last ? arguments : held, NULL);
    tape.next = 0;
  }
}
