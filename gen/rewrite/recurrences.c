// Turns an affine scan into stages that have its steps as one more axis, so that the lanes can run along them. Each
// carry becomes a recurrence, and all else in a step is parallel. With blocks of steps as tasks, it takes three phases:
//
//   for each block:  the product of its factors, and its last state if its first is 0
//   in order:        the state at which each block starts
//   for each block:  the steps, from that state
#include "gen/rewrite/affine.h"
#include "gen/rewrite/parts.h"

#include <float.h>

// A thread of a device takes a block alone, and there must be thousands of those.
enum { BLOCK_STEPS = 4096, THREAD_STEPS = 128 };

// One pass over the steps.
typedef struct {
  Kernel *kernel;
  Pool *pool;
  const Scan *scan;
  Indices steps;        // one index, or a block and its part
  const Expr *position; // the scan's own index
  Map values;           // by a `let` or a carry: the tensor that has its value in every step
  Rewriter rewriter;
} Pass;

static const Expr *widen_node(void *data, const Expr *old, const Expr *const *operands) {
  const Pass *pass = data;
  if (bare_index(old) == pass->scan->index) return pass->position;
  const Tensor *wider = old->head.tensor ? map_get(&pass->values, old->head.tensor) : NULL;
  if (!wider) return NULL;
  const Expr *subscripts[CKGEN_MAX_RANK];
  int count = 0;
  for (int at = 1; at < old->count; at++)
    if (operands[at] != pass->position || wider->rank == old->head.tensor->rank + pass->steps.count)
      subscripts[count++] = operands[at];
  FOR_EACH (const Index *, step, pass->steps) subscripts[count++] = expr_index(pass->pool, step);
  return expr_convert(pass->pool, OP_CONVERT, type_of(old), expr_read(pass->pool, wider, operands[0], subscripts));
}

static void start_pass(Pass *pass, Kernel *kernel, const Scan *scan, int block_steps) {
  Pool *pool = kernel->pool;
  Index *step = (Index *)twin_of(pool, &(Map){0}, scan->index);
  *pass = (Pass){.kernel = kernel, .pool = pool, .scan = scan, .position = expr_index(pool, step)};
  pass->rewriter = (Rewriter){.pool = pool, .rule = widen_node, .data = pass};
  if (block_steps) {
    const Halves halves = halve_axis_by(pool, step, expr_integer(pool, block_steps));
    PUSH(pool->arena, pass->steps, halves.block);
    step = (Index *)halves.part;
    pass->position = step->whole;
  }
  PUSH(pool->arena, pass->steps, step);
  if (!scan->reverse) return;
  const Expr *last = expr_binary(pool, OP_SUBTRACT, scan->index->extent, expr_integer(pool, 1));
  pass->position = expr_binary(pool, OP_SUBTRACT, last, pass->position);
  // Accesses at that subscript are still each step's own, but no longer run forward.
  FOR_EACH (const Index *, index, pass->steps) ((Index *)index)->mirrored = pass->position;
}

// Later reads of `tensor` go to the target of `stage`.
static void note_value(Pass *pass, const Tensor *tensor, const Stage *stage) {
  map_put(pass->pool->arena, &pass->values, tensor, stage->target);
  pass->rewriter.done = (Map){0};
}

static Indices axes_with(const Pass *pass, const Stage *stage, int steps) {
  Indices axes = {0};
  for (int at = 0; at < stage->axes.count - stage->reduced; at++) PUSH(pass->pool->arena, axes, stage->axes.items[at]);
  for (int at = 0; at < steps; at++) PUSH(pass->pool->arena, axes, pass->steps.items[at]);
  return axes;
}

static Stage *add_stage(const Pass *pass, Stage *stage, const Stage *like) {
  stage->texts = like->texts;
  PUSH(pass->pool->arena, pass->kernel->stages, stage);
  return stage;
}

static Stage *add_value(const Pass *pass, const Stage *like, const char *suffix, int steps, const Expr *body) {
  const Indices shape = axes_with(pass, like, steps);
  const char *name = format(pass->pool->arena, "%s%s", like->target->name, suffix);
  const Type type = like->reduction ? like->target->type : type_of(body);
  return add_stage(
      pass, new_stage(pass->pool, add_temporary(pass->kernel, name, ROLE_LET, type, shape), shape, NULL, body), like);
}

static const Expr *reduce_steps(const Pass *pass, Stage *stage, Reduction reduction, const Index *axis) {
  PUSH(pass->pool->arena, stage->axes, axis);
  stage->reduction = reduction;
  stage->reduced = 1;
  return result_of(pass->pool, stage);
}

// A stage that is no update. A `let` with a dimension for the steps keeps that, if it may be read after the scan.
static void add_step_stage(Pass *pass, const Stage *old, bool is_final) {
  Stage *stage = NEW(pass->pool->arena, Stage);
  *stage = *old;
  rewrite_stage(&pass->rewriter, stage);
  if (is_parameter(old->target) || (is_final && step_dimension(old) >= 0)) {
    stage->scan = NULL;
    stage->axes = axes_with(pass, old, pass->steps.count);
    add_stage(pass, stage, old);
  } else {
    stage = add_value(pass, old, "", pass->steps.count, stage->body);
    ((Tensor *)stage->target)->range = old->target->range;
    note_value(pass, old->target, stage);
  }
  stage->reduction = old->reduction;
  stage->reduced = old->reduced;
  stage->in_order = old->in_order;
  for (int at = old->axes.count - old->reduced; at < old->axes.count; at++)
    PUSH(pass->pool->arena, stage->axes, old->axes.items[at]);
}

// Recurrences ---------------------------------------------------------------------------------------------------------

static const Expr *recurrence(Pool *pool, Affine step, const Expr *start, const Index *axis, Moment moment) {
  const Head head = {
      .op = OP_RECUR, .type = moment == MOMENT_LAST ? TYPE_F64 : type_of(step.term), .number.integer = moment};
  return expr_make(pool, head, (const Expr *[]){step.factor, step.term, start, expr_index(pool, axis)}, 4);
}

static Affine step_of_pass(Pass *pass, Affine step) {
  return (Affine){rewrite(&pass->rewriter, step.factor), rewrite(&pass->rewriter, step.term)};
}

static const Expr *add_last_state(const Pass *pass, const Stage *update, const char *suffix, Affine step,
                                  const Expr *start, int level) {
  const Index *axis = pass->steps.items[level];
  return reduce_steps(pass,
                      add_value(pass, update, suffix, level, recurrence(pass->pool, step, start, axis, MOMENT_LAST)),
                      REDUCE_LAST, axis);
}

// What a whole block does to the state.
static Affine sum_up_blocks(const Pass *pass, const Stage *update, Affine step) {
  Pool *pool = pass->pool;
  const Type real = pass->kernel->real;
  const Expr *zero = expr_real(pool, real, 0), *one = expr_real(pool, real, 1);
  if (step.factor == one) {
    Stage *sum = add_value(pass, update, "_block", 1, expr_convert(pool, OP_CONVERT, TYPE_F64, step.term));
    return (Affine){expr_real(pool, TYPE_F64, 1), reduce_steps(pass, sum, REDUCE_SUM, LAST(pass->steps))};
  }
  const Expr *product = add_last_state(pass, update, "_decay", (Affine){step.factor, zero}, one, 1);
  // A product that has overflowed must leave a state of 0 alone. A NaN among the factors shows in the term too.
  const Expr *finite = expr_binary(pool, OP_MIN, expr_real(pool, TYPE_F64, DBL_MAX),
                                   expr_binary(pool, OP_MAX, expr_real(pool, TYPE_F64, -DBL_MAX), product));
  return (Affine){
      expr_select(pool, expr_binary(pool, OP_EQUAL, product, product), finite, expr_real(pool, TYPE_F64, 0)),
      add_last_state(pass, update, "_block", step, zero, 1)};
}

typedef struct {
  Affine step, block;
  const Expr *start, *last; // the first for each block; the second may be NULL
} Carry;

typedef struct {
  AffineScan scan;
  Carry *carries;  // by stage
  int block_steps; // or 0
} Converter;

static void add_free_stages(const Converter *converter, Pass *pass, bool is_final) {
  FOR_EACH (const Stage *, stage, converter->scan.stages)
    if (converter->scan.is_free[stage_at]) add_step_stage(pass, stage, is_final);
  FOR_EACH (const Stage *, stage, converter->scan.stages)
    if (stage->target->role == ROLE_CARRY)
      converter->carries[stage_at].step = step_of_pass(pass, converter->scan.updates[stage_at]);
}

static const Expr *with_block(const Pass *from, const Pass *to, const Expr *value) {
  return replace_node(from->pool, value, expr_index(from->pool, from->steps.items[0]),
                      expr_index(to->pool, to->steps.items[0]));
}

static void find_starts(const Converter *converter, const Pass *final) {
  Pass first, middle;
  start_pass(&first, final->kernel, final->scan, converter->block_steps);
  start_pass(&middle, final->kernel, final->scan, converter->block_steps);
  add_free_stages(converter, &first, false);
  FOR_EACH (const Stage *, stage, converter->scan.stages)
    if (stage->target->role == ROLE_CARRY)
      converter->carries[stage_at].block = sum_up_blocks(&first, stage, converter->carries[stage_at].step);
  const int begin = final->kernel->stages.count;
  FOR_EACH (const Stage *, stage, converter->scan.stages) {
    Carry *carry = &converter->carries[stage_at];
    if (stage->target->role != ROLE_CARRY) continue;
    const Affine block = {with_block(&first, &middle, carry->block.factor),
                          with_block(&first, &middle, carry->block.term)};
    const Expr *starts = recurrence(final->pool, block, carry->start, middle.steps.items[0], MOMENT_BEFORE);
    if (carry->last) carry->last = add_last_state(&middle, stage, "_last", block, carry->start, 0);
    carry->start = with_block(&middle, final, result_of(middle.pool, add_value(&middle, stage, "_start", 1, starts)));
  }
  // A loop over rows around all three phases would leave only the rows as tasks.
  Map twins = {0};
  for (int at = begin; at < final->kernel->stages.count; at++)
    take_twins(final->pool, &twins, final->kernel->stages.items[at], 0);
}

static void add_state(const Converter *converter, Pass *pass, int place, Moment moment) {
  const Stage *update = converter->scan.stages.items[place];
  const Carry carry = converter->carries[place];
  const Expr *state = recurrence(pass->pool, carry.step, carry.start, LAST(pass->steps), moment);
  note_value(pass, update->target,
             add_value(pass, update, moment == MOMENT_BEFORE ? "_before" : "", pass->steps.count, state));
}

static void add_steps(const Converter *converter, Pass *pass) {
  add_free_stages(converter, pass, true);
  // All states come first, as a store may take the place of an input that their steps read.
  const Tensor **after = NEW_ARRAY(pass->pool->arena, const Tensor *, converter->scan.stages.count);
  FOR_EACH (const Stage *, stage, converter->scan.stages) {
    Carry *carry = &converter->carries[stage_at];
    if (stage->target->role != ROLE_CARRY) continue;
    add_state(converter, pass, stage_at, MOMENT_AFTER);
    after[stage_at] = LAST(pass->kernel->stages)->target;
    add_state(converter, pass, stage_at, MOMENT_BEFORE);
    if (carry->last && pass->steps.count == 1)
      carry->last = add_last_state(pass, stage, "_last", carry->step, carry->start, 0);
  }
  FOR_EACH (const Stage *, stage, converter->scan.stages)
    if (after[stage_at])
      note_value(pass, stage->target, &(Stage){.target = after[stage_at]});
    else if (!converter->scan.is_free[stage_at])
      add_step_stage(pass, stage, true);
}

static Form convert_scan(const Kernel *old, const Machine *machine, int place, bool in_blocks) {
  Pool *pool = old->pool;
  Converter converter = {.block_steps = !in_blocks ? 0 : machine->processors ? THREAD_STEPS : BLOCK_STEPS};
  if (machine->workers || machine->lacks_f64 || old->stages.count > MOST_COPIED_STAGES ||
      !find_affine_scan(old, place, &converter.scan))
    return (Form){0};
  const Stages stages = converter.scan.stages;
  const Scan *scan = stages.items[0]->scan;
  const Lifetime *lives = find_lifetimes(old);
  Kernel *kernel = begin_form_at(old, place);
  converter.carries = NEW_ARRAY(pool->arena, Carry, stages.count);
  FOR_EACH (const Stage *, stage, stages) {
    const Expr *start = expr_read(pool, stage->target, stage->guard, stage->subscripts);
    if (stage->target->role == ROLE_CARRY)
      converter.carries[stage_at] =
          (Carry){.start = start, .last = lives[stage->target->id].last >= place + stages.count ? start : NULL};
  }

  Pass pass;
  start_pass(&pass, kernel, scan, converter.block_steps);
  if (in_blocks) find_starts(&converter, &pass);
  add_steps(&converter, &pass);
  const Expr *needs = NULL;
  FOR_EACH (const Stage *, stage, stages) {
    const Expr *last = converter.carries[stage_at].last;
    if (last) needs = expr_binary(pool, OP_GREATER, scan->index->extent, expr_integer(pool, 0));
    if (last)
      add_stage(
          &pass,
          new_stage(pool, stage->target, stage->axes, NULL, expr_convert(pool, OP_CONVERT, stage->target->type, last)),
          stage);
  }
  for (int at = place + stages.count; at < old->stages.count; at++)
    PUSH(pool->arena, kernel->stages, old->stages.items[at]);
  remove_dead_stages(kernel);
  return (Form){kernel, needs};
}

Form with_lanes_along_steps(const Kernel *old, const Machine *machine, int place) {
  return convert_scan(old, machine, place, false);
}

Form with_steps_in_blocks(const Kernel *old, const Machine *machine, int place) {
  return convert_scan(old, machine, place, true);
}
