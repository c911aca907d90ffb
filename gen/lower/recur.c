// Lowers `h = factor * h + term` along a loop. The state passes from step to step in f64.
//
// With the lanes along that loop, each lane first composes its step with those of the lanes below it, in log2(lanes)
// rounds. The state then enters all lanes at once, and the next register waits for only one multiply-add.
#include "gen/lower/lowering.h"

#include <math.h>

typedef struct {
  Instruction *factor, *term; // the first is NULL if it is 1
} Step;

static Indices other_axes(const Stage *stage) { return (Indices){stage->axes.items, stage->axes.count - 1, 0}; }

void open_recurrences(Lowering *lowering, const Nest *loop) {
  Builder *builder = &lowering->builder;
  for (int at = loop->first; at <= loop->last; at++) {
    const Nest *leaf = lowering->schedule->leaves.items[at];
    const Stage *stage = leaf->profile->stage;
    if (recurring_axis(stage) != loop->index) continue;
    Instructions *states = NEW(lowering->arena, Instructions);
    first_copy(lowering, leaf, other_axes(stage));
    do {
      Instruction *start = build_convert(builder, TYPE_F64, lower_expr(lowering, stage->body->operands[2]).value);
      if (lane_loop(leaf) && lane_loop(leaf) != loop) start = build_varying(builder, TYPE_F64, start);
      PUSH(lowering->arena, *states,
           declare_variable(builder, format(lowering->arena, "%s_state", stage->target->name), start));
    } while (next_copy(lowering, other_axes(stage)));
    map_put(lowering->arena, &lowering->states, leaf, states);
  }
}

static Instruction *on_lanes(Builder *builder, double value) {
  const Type real = builder->function->real;
  return build_varying(builder, real, build_constant(builder, real, (Number){.real = value}));
}

static Instruction *apply_step(Builder *builder, Step step, Instruction *state) {
  if (!step.factor) return build_binary(builder, OP_ADD, state, step.term);
  return build(builder, (Instruction){.op = OP_FMA, .type = state->type, .operands = {step.factor, state, step.term}});
}

static void advance(Builder *builder, Instruction *state, Step step) {
  const Step wide = {step.factor ? build_convert(builder, TYPE_F64, step.factor) : NULL,
                     build_convert(builder, TYPE_F64, step.term)};
  set_variable(builder, state, apply_step(builder, wide, get_variable(builder, state)));
}

static Instruction *rearrange(Builder *builder, Op op, Instruction *a, Instruction *b, uint64_t pattern) {
  return build(builder,
               (Instruction){.op = op, .type = a->type, .operands = {a, b}, .number.integer = (int64_t)pattern});
}

static Instruction *rotate_up(Builder *builder, Instruction *value, int distance) {
  const int lanes = builder->function->lanes;
  uint64_t pattern = 0;
  for (int lane = 0; lane < lanes; lane++) pattern |= (uint64_t)((lane - distance + lanes) % lanes) << 4 * lane;
  return rearrange(builder, OP_REORDER, value, NULL, pattern);
}

static Instruction *shift_up(Builder *builder, Instruction *value, int distance, Instruction *filling) {
  return rearrange(builder, OP_BLEND, rotate_up(builder, value, distance), filling, (1U << distance) - 1);
}

static Step rotate_step(Builder *builder, Step step, int distance) {
  return (Step){step.factor ? rotate_up(builder, step.factor, distance) : NULL,
                rotate_up(builder, step.term, distance)};
}

static Step first_step(Builder *builder, Step step) {
  return (Step){step.factor ? build_unary(builder, OP_FIRST_LANE, step.factor) : NULL,
                build_unary(builder, OP_FIRST_LANE, step.term)};
}

static Step compose_lanes(Builder *builder, Step step) {
  for (int distance = 1; distance < builder->function->lanes; distance *= 2) {
    step.term = apply_step(builder, step, shift_up(builder, step.term, distance, on_lanes(builder, 0)));
    if (step.factor)
      step.factor = build_binary(builder, OP_MULTIPLY, step.factor,
                                 shift_up(builder, step.factor, distance, on_lanes(builder, 1)));
  }
  return step;
}

static Instruction *spread_state(Builder *builder, Instruction *state) {
  const Type real = builder->function->real;
  return build_varying(builder, real, build_convert(builder, real, get_variable(builder, state)));
}

// One lane after another, each in turn the first.
static void step_through_lanes(Builder *builder, Step step, Instruction *state, Instruction *results) {
  const int lanes = builder->function->lanes;
  const Step left = {declare_variable(builder, "factors", step.factor), declare_variable(builder, "terms", step.term)};
  open_loop(builder, "lane", build_integer(builder, 0), build_integer(builder, lanes), 1);
  const Step now = {get_variable(builder, left.factor), get_variable(builder, left.term)},
             next = rotate_step(builder, now, -1);
  advance(builder, state, first_step(builder, now));
  Instruction *with_first =
      rearrange(builder, OP_BLEND, get_variable(builder, results), spread_state(builder, state), 1);
  set_variable(builder, results, rotate_up(builder, with_first, -1));
  set_variable(builder, left.factor, next.factor);
  set_variable(builder, left.term, next.term);
  close_block(builder);
}

// A product of factors may overflow where no state does, and then the steps are taken as they are written.
static Instruction *advance_lanes(Builder *builder, Step step, Instruction *state, Instruction *before) {
  const Step composed = compose_lanes(builder, step), all = first_step(builder, rotate_step(builder, composed, 1));
  Instruction *after = apply_step(builder, composed, before);
  if (!step.factor) {
    advance(builder, state, all);
    return after;
  }
  Instruction *results = declare_variable(builder, "states", after);
  Instruction *is_finite =
      build_binary(builder, OP_LESS, build_unary(builder, OP_ABS, after), on_lanes(builder, INFINITY));
  Instruction *overflows = build_unary(builder, OP_ANY, build_unary(builder, OP_NOT, is_finite));
  suggest_name(overflows, "overflows");
  open_if(builder, build_unary(builder, OP_NOT, overflows));
  advance(builder, state, all);
  close_block(builder);
  open_if(builder, overflows);
  step_through_lanes(builder, step, state, results);
  close_block(builder);
  return results;
}

Instruction *lower_recurrence(Lowering *lowering, const Expr *recurrence) {
  Builder *builder = &lowering->builder;
  const Stage *stage = lowering->leaf->profile->stage;
  const Moment moment = (Moment)integer_of(recurrence);
  const Instructions *states = map_get(&lowering->states, lowering->leaf);
  Instruction *state = states->items[current_copy(lowering, other_axes(stage))];
  const bool only_adds = is_constant(recurrence->operands[0]) && recurrence->operands[0]->head.number.real == 1;
  Step step = {only_adds ? NULL : lower_expr(lowering, recurrence->operands[0]).value,
               lower_expr(lowering, recurrence->operands[1]).value};
  if (cursor_of(lowering, LAST(stage->axes))->lanes == 1) {
    Instruction *before = get_variable(builder, state);
    advance(builder, state, step);
    return build_convert(builder, type_of(recurrence), moment == MOMENT_BEFORE ? before : get_variable(builder, state));
  }
  // An idle lane's step changes nothing.
  Instruction *live = live_lanes(lowering), *before = spread_state(builder, state);
  for (int at = only_adds; at < 2; at++) {
    Instruction **part = at ? &step.term : &step.factor;
    *part = build_varying(builder, (*part)->type, *part);
    if (live) *part = build_select(builder, live, *part, on_lanes(builder, !at));
  }
  Instruction *after = advance_lanes(builder, step, state, before);
  return moment == MOMENT_LAST    ? get_variable(builder, state)
         : moment == MOMENT_AFTER ? after
                                  : shift_up(builder, after, 1, before);
}
