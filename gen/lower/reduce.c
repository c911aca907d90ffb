// Lowers reductions. Each result has a few accumulators, which take the copies of its terms in turn. An f32 sum is cut
// into runs, and each run is added to an f64 total. All of that depends on the sizes alone.
#include "gen/lower/lowering.h"

enum { LARGE_TILE = 4 }; // results, from which it takes noticeable time to add each to a total of two registers

enum { LARGE_THREAD_TILE = 16 }; // from which a thread has no room for f64 totals, and adds its runs in f32

// A running reduction: a variable inside a loop, and otherwise just its latest value.
typedef struct {
  Instruction *value; // NULL while it has no term
  Instruction *where; // of an argmax
} Partial;

typedef struct {
  const Nest *leaf;
  const Stage *stage;
  Indices kept, reduced;
  const Nest *outermost; // of the loops that it reduces over
  const Nest *run_loop;  // the one that is cut into runs, or NULL
  int64_t run_steps;
  int accumulators;
  Type type; // of an accumulator
  bool rolled, varying;
  bool across_lanes;    // its lanes hold parts of one result
  bool spills_late;     // its last run stays in the accumulators, so a sum of one run never touches its totals
  bool keeps_lanes;     // which its reader adds up
  Partial *partials;    // by result, then by accumulator
  Instruction **totals; // by result
} Sum;

static void plan_runs(Sum *sum) {
  int64_t terms = 1;
  for (int at = sum->reduced.count - 1; at >= 0; at--) {
    const Nest *loop = enclosing_loop(sum->leaf, sum->reduced.items[at]);
    const int64_t count = divide_up(greater(loop->index->extent->range.high, 1), (int64_t)loop->lanes * loop->threads);
    const int64_t room = (int64_t)LONGEST_RUN * sum->accumulators / terms;
    if (count > room && !loop->unrolled) {
      sum->run_loop = loop;
      sum->run_steps = greater(room / loop->copies, 1);
      return;
    }
    terms *= loop->unrolled ? loop->copies : count;
  }
}

// Small integers are added in 32-bit lanes, if no run can overflow them.
static void plan_narrow_runs(Sum *sum) {
  plan_runs(sum);
  Range range = sum->stage->body->range;
  FOR_EACH (const Index *, axis, sum->reduced) {
    const Nest *loop = enclosing_loop(sum->leaf, axis);
    int64_t terms = greater(axis->extent->range.high, 0);
    if (sum->run_loop && loop->depth <= sum->run_loop->depth)
      terms = step_of(loop) * (loop == sum->run_loop ? sum->run_steps : 1);
    bool wraps;
    range = range_of_op(OP_MULTIPLY, (Range[]){range, {0, terms}}, &wraps);
  }
  if (range_within(range, INT32_MIN, INT32_MAX))
    sum->type = TYPE_I32;
  else
    sum->run_loop = NULL;
}

static Sum *sum_of(Lowering *lowering, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  Sum *sum = map_get(&lowering->sums, leaf);
  if (sum || !stage->reduction) return sum;
  const int kept = stage->axes.count - stage->reduced;
  sum = NEW(lowering->arena, Sum);
  *sum = (Sum){.leaf = leaf,
               .stage = stage,
               .kept = {stage->axes.items, kept, 0},
               .reduced = {stage->axes.items + kept, stage->reduced, 0}};
  sum->outermost = enclosing_loop(leaf, sum->reduced.items[0]);
  sum->accumulators = accumulator_count(lowering->machine, leaf);
  FOR_EACH (const Index *, axis, stage->axes) {
    const Nest *loop = enclosing_loop(leaf, axis);
    sum->varying |= loop->lanes > 1;
    sum->across_lanes |= loop->lanes > 1 && axis_at >= kept;
    sum->rolled |= !loop->unrolled && axis_at >= kept;
  }
  if (inherits_lane_sum(&lowering->schedule->homes, leaf)) sum->varying = sum->across_lanes = true;
  if (stage->reduction == REDUCE_LAST) {
    sum->varying &= !sum->across_lanes;
    sum->across_lanes = false;
  }
  sum->keeps_lanes = lane_sum_heir(&lowering->schedule->homes, leaf);
  sum->type = type_of(stage->body);
  if (stage->reduction == REDUCE_SUM && sum->type == TYPE_F32 && !lowering->exact) plan_runs(sum);
  if (stage->reduction == REDUCE_SUM && sum->type == TYPE_I64 && sum->varying && has_narrow_lanes(lowering))
    plan_narrow_runs(sum);
  map_put(lowering->arena, &lowering->sums, leaf, sum);
  return sum;
}

static Instruction *identity(Builder *builder, Reduction reduction, Type type, bool varying) {
  Instruction *value = build_constant(builder, type == TYPE_I32 ? TYPE_I64 : type, reduction_identity(reduction, type));
  return varying ? build_varying(builder, type, value) : value;
}

// Terms that come in any order may leave either zero as their extreme.
static Instruction *combine(Lowering *lowering, Reduction reduction, Instruction *a, Instruction *b) {
  Op op = reduction_op(reduction);
  if ((op == OP_MIN || op == OP_MAX) && is_real(a->type) && (a->varying || b->varying) && !lowering->exact &&
      lowering->machine->orders_zeros)
    op = op == OP_MIN ? OP_MINIMUM : OP_MAXIMUM;
  return build(&lowering->builder,
               (Instruction){.op = op, .type = a->type, .operands = {a, b}, .wraps = !is_real(a->type)});
}

// An argmax whose terms are all the lowest value takes none of them, and must then give its first index.
static Instruction *first_index(Lowering *lowering, const Expr *extent, bool varying) {
  Pool *pool = lowering->kernel->pool;
  const Expr *first = expr_select(pool, expr_binary(pool, OP_GREATER, extent, expr_integer(pool, 0)),
                                  expr_integer(pool, 0), expr_integer(pool, -1));
  Instruction *value = lower_expr(lowering, first).value;
  return varying ? build_varying(&lowering->builder, TYPE_I64, value) : value;
}

static Partial declare_partial(Lowering *lowering, const char *name, Reduction reduction, Type type, const Expr *extent,
                               bool varying) {
  Builder *builder = &lowering->builder;
  Partial partial = {.value = declare_variable(builder, name, identity(builder, reduction, type, varying))};
  if (reduction == REDUCE_ARGMAX)
    partial.where =
        declare_variable(builder, format(lowering->arena, "%s_at", name), first_index(lowering, extent, varying));
  return partial;
}

// An accumulator has the name of its `let` only if it ends as that value.
static const char *partial_name(const Lowering *lowering, const Sum *sum) {
  const Tensor *target = sum->stage->target;
  const bool whole = sum->rolled && sum->accumulators == 1 && !sum->across_lanes && !sum->run_loop;
  return whole && target->role == ROLE_LET
             ? target->name
             : format(lowering->arena, "%s_%s", target->name, whole ? reduction_name(sum->stage->reduction) : "part");
}

static void start_partials(Lowering *lowering, Sum *sum) {
  const Stage *stage = sum->stage;
  const int count = count_copies(lowering, sum->kept) * sum->accumulators;
  sum->partials = NEW_ARRAY(lowering->arena, Partial, count);
  if (!sum->rolled && stage->reduction != REDUCE_ARGMAX) return;
  const char *name = partial_name(lowering, sum);
  first_copy(lowering, sum->leaf, sum->kept);
  for (int at = 0; at < count; at++)
    sum->partials[at] =
        declare_partial(lowering, name, stage->reduction, sum->type, sum->reduced.items[0]->extent, sum->varying);
}

// Terms ---------------------------------------------------------------------------------------------------------------

static void take_if_greater(Builder *builder, Partial partial, Instruction *term, Instruction *index,
                            Instruction *live) {
  Instruction *best = get_variable(builder, partial.value), *takes = build_binary(builder, OP_GREATER, term, best);
  if (is_real(term->type)) {
    // The first NaN beats all, and nothing beats it.
    takes = build_unary(builder, OP_NOT, build_binary(builder, OP_LESS_EQUAL, term, best));
    takes = build_binary(builder, OP_AND, takes, build_binary(builder, OP_EQUAL, best, best));
  }
  if (live) takes = build_binary(builder, OP_AND, takes, live);
  suggest_name(takes, "takes");
  // The next term waits only for this.
  Instruction *greatest = build_binary(builder, OP_MAX, term, best);
  set_variable(builder, partial.value, live ? build_select(builder, live, greatest, best) : greatest);
  set_variable(builder, partial.where, build_select(builder, takes, index, get_variable(builder, partial.where)));
}

static Instruction *with_term(Lowering *lowering, Reduction reduction, Instruction *before, const Expr *term) {
  if (reduction == REDUCE_SUM) return add_term(lowering, before, term);
  Instruction *value = lower_expr(lowering, term).value;
  if (reduction == REDUCE_LAST) return value;
  // The first operand of MIN and MAX is tested for NaN, which should not lengthen the accumulator's chain.
  return lowering->exact ? combine(lowering, reduction, before, value) : combine(lowering, reduction, value, before);
}

// A thread's load past an extent gives 0, and so does a term that is made of such loads alone.
static bool vanishes(const Expr *term, Indices reduced, int depth) {
  const Op op = op_of(term);
  if (op == OP_READ) {
    FOR_EACH (const Index *, axis, reduced)
      if (!has_index(term->free, axis)) return false;
    return term->head.tensor->role == ROLE_IN;
  }
  bool all = depth && (op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_ABS || op == OP_CONVERT);
  for (int at = 0; at < term->count && all; at++) all = vanishes(term->operands[at], reduced, depth - 1);
  return all;
}

static Instruction *live_terms(Lowering *lowering, const Sum *sum) {
  enum { DEEPEST = 3 };
  if (sum->across_lanes) return live_lanes(lowering);
  const bool adds_zero =
      sum->stage->reduction == REDUCE_SUM && !lowering->exact && vanishes(sum->stage->body, sum->reduced, DEEPEST);
  return adds_zero ? NULL : live_threads(lowering, NULL, sum->reduced, NULL);
}

static void take_term(Lowering *lowering, const Sum *sum, Partial *partial) {
  Builder *builder = &lowering->builder;
  const Stage *stage = sum->stage;
  Instruction *term = lower_expr(lowering, stage->body).value, *live = live_terms(lowering, sum);
  if (stage->reduction == REDUCE_ARGMAX) {
    take_if_greater(builder, *partial, term, lower_index(lowering, cursor_of(lowering, sum->reduced.items[0])).value,
                    live);
    return;
  }
  Instruction *before = sum->rolled ? get_variable(builder, partial->value) : partial->value;
  const bool starts = !before && !lowering->exact && is_real(sum->type);
  if (!before) before = identity(builder, stage->reduction, sum->type, sum->varying);
  Instruction *after = starts ? term : with_term(lowering, stage->reduction, before, stage->body);
  if (live) after = build_select(builder, live, after, before);
  if (!sum->rolled && !after->name) after->name = partial_name(lowering, sum);
  if (sum->rolled)
    set_variable(builder, partial->value, after);
  else
    partial->value = after;
}

void accumulate(Lowering *lowering, const Nest *leaf) {
  const Sum *sum = sum_of(lowering, leaf);
  first_copy(lowering, leaf, sum->stage->axes);
  do {
    const int result = current_copy(lowering, sum->kept),
              accumulator = current_copy(lowering, sum->reduced) % sum->accumulators;
    take_term(lowering, sum, &sum->partials[result * sum->accumulators + accumulator]);
  } while (next_copy(lowering, sum->stage->axes));
}

// Results -------------------------------------------------------------------------------------------------------------

static Instruction *across_lanes(Builder *builder, Reduction reduction, Instruction *value) {
  static const Op ops[] = {[REDUCE_SUM] = OP_LANE_SUM,
                           [REDUCE_PROD] = OP_LANE_PRODUCT,
                           [REDUCE_MAX] = OP_LANE_MAX,
                           [REDUCE_MIN] = OP_LANE_MIN};
  const Type type = value->type == TYPE_I32 ? TYPE_I64 : value->type;
  return build(
      builder,
      (Instruction){.op = ops[reduction], .type = type, .operands = {build_varying(builder, value->type, value)}});
}

static Instruction *across(Lowering *lowering, const Sum *sum, Reduction reduction, Instruction *value) {
  return sum->across_lanes ? across_lanes(&lowering->builder, reduction, value)
                           : across_threads(lowering, sum->leaf, reduction, value);
}

// The least index among the lanes or threads that hold the greatest value.
static Instruction *best_place(Lowering *lowering, const Sum *sum, Partial partial) {
  Builder *builder = &lowering->builder;
  Instruction *holds = build_binary(builder, OP_EQUAL, partial.value, across(lowering, sum, REDUCE_MAX, partial.value));
  if (is_real(partial.value->type))
    holds = build_binary(builder, OP_OR, holds, build_binary(builder, OP_NOT_EQUAL, partial.value, partial.value));
  return across(lowering, sum, REDUCE_MIN,
                build_select(builder, holds, partial.where, build_integer(builder, INT64_MAX)));
}

static Instruction *gather_partials(Lowering *lowering, const Sum *sum, int result) {
  Builder *builder = &lowering->builder;
  const Reduction reduction = sum->stage->reduction;
  Partial *partials = NEW_ARRAY(lowering->arena, Partial, sum->accumulators);
  for (int at = 0; at < sum->accumulators; at++) partials[at] = sum->partials[result * sum->accumulators + at];
  if (reduction == REDUCE_ARGMAX)
    return sum->across_lanes || sum->outermost->threads > 1 ? best_place(lowering, sum, *partials) : partials->where;
  for (int gap = 1; gap < sum->accumulators; gap *= 2)
    for (int at = 0; at + gap < sum->accumulators; at += 2 * gap)
      partials[at].value = combine(lowering, reduction, partials[at].value, partials[at + gap].value);
  if (sum->keeps_lanes) return build_varying(builder, sum->type, partials->value);
  return across(lowering, sum, reduction, partials->value);
}

void open_reductions(Lowering *lowering, const Nest *loop) {
  Builder *builder = &lowering->builder;
  for (int at = loop->first; at <= loop->last; at++) {
    Sum *sum = sum_of(lowering, lowering->schedule->leaves.items[at]);
    if (!sum || sum->outermost != loop) continue;
    const int count = count_copies(lowering, sum->kept);
    sum->spills_late =
        sum->run_loop == loop && sum->type == TYPE_F32 && sum->varying && !sum->across_lanes && count >= LARGE_TILE;
    if (!sum->run_loop || sum->spills_late) start_partials(lowering, sum);
    if (!sum->run_loop) continue;
    const char *name = format(lowering->arena, "%s_total", sum->stage->target->name);
    const Type type = !is_real(sum->type)                                                     ? TYPE_I64
                      : lowering->root && count >= LARGE_THREAD_TILE && !sum->stage->in_order ? TYPE_F32
                                                                                              : TYPE_F64;
    sum->totals = NEW_ARRAY(lowering->arena, Instruction *, count);
    for (int result = 0; result < count; result++)
      sum->totals[result] =
          declare_variable(builder, name, identity(builder, REDUCE_SUM, type, sum->varying && !sum->across_lanes));
  }
}

int64_t run_length(Lowering *lowering, const Nest *loop) {
  int64_t steps = 0;
  for (int at = loop->first; at <= loop->last; at++) {
    const Sum *sum = sum_of(lowering, lowering->schedule->leaves.items[at]);
    if (sum && sum->run_loop == loop) steps = steps ? lesser(steps, sum->run_steps) : sum->run_steps;
  }
  return steps * step_of(loop);
}

void open_runs(Lowering *lowering, const Nest *loop) {
  for (int at = loop->first; at <= loop->last; at++) {
    Sum *sum = sum_of(lowering, lowering->schedule->leaves.items[at]);
    if (sum && sum->run_loop == loop && !sum->spills_late) start_partials(lowering, sum);
  }
}

static Instruction *total_with_run(Lowering *lowering, const Sum *sum, int result) {
  Builder *builder = &lowering->builder;
  Instruction *total = sum->totals[result],
              *run = build_convert(builder, total->type, gather_partials(lowering, sum, result));
  return combine(lowering, REDUCE_SUM, get_variable(builder, total), run);
}

void close_runs(Lowering *lowering, const Nest *loop, Instruction *more) {
  Builder *builder = &lowering->builder;
  for (int at = loop->first; at <= loop->last; at++) {
    const Sum *sum = sum_of(lowering, lowering->schedule->leaves.items[at]);
    if (!sum || sum->run_loop != loop) continue;
    const int results = count_copies(lowering, sum->kept);
    if (sum->spills_late) open_if(builder, more);
    for (int result = 0; result < results; result++)
      set_variable(builder, sum->totals[result], total_with_run(lowering, sum, result));
    if (!sum->spills_late) continue;
    for (int part = 0; part < results * sum->accumulators; part++)
      set_variable(builder, sum->partials[part].value, identity(builder, REDUCE_SUM, sum->type, true));
    close_block(builder);
  }
}

// Brings the earlier runs back into the accumulators, if there were any.
static void recall_totals(Lowering *lowering, const Sum *sum, const Nest *loop, Instruction *extent) {
  Builder *builder = &lowering->builder;
  open_if(builder, build_binary(builder, OP_GREATER, extent, build_integer(builder, run_length(lowering, loop))));
  for (int result = 0; result < count_copies(lowering, sum->kept); result++) {
    Instruction *first = sum->partials[(ptrdiff_t)result * sum->accumulators].value,
                *run = build_convert(builder, TYPE_F64, get_variable(builder, first));
    set_variable(builder, first,
                 build_convert(builder, TYPE_F32, combine(lowering, REDUCE_SUM, sum->totals[result], run)));
  }
  close_block(builder);
}

void close_reductions(Lowering *lowering, const Nest *loop, Instruction *extent) {
  for (int at = loop->first; at <= loop->last; at++) {
    const Sum *sum = sum_of(lowering, lowering->schedule->leaves.items[at]);
    if (!sum || sum->outermost != loop) continue;
    if (sum->spills_late) recall_totals(lowering, sum, loop, extent);
    first_copy(lowering, sum->leaf, sum->kept);
    do {
      const int result = current_copy(lowering, sum->kept);
      Instruction *value = sum->run_loop && !sum->spills_late
                               ? build_convert(&lowering->builder, sum->stage->target->type, sum->totals[result])
                               : gather_partials(lowering, sum, result);
      if (!sum->rolled && op_info(value->op)->kind == KIND_ARITHMETIC) value->name = sum->stage->target->name;
      lower_store(lowering, lowered_from(lowering, value));
    } while (next_copy(lowering, sum->kept));
    finish_stores(lowering);
  }
}

// Reductions within an expression -------------------------------------------------------------------------------------

static void lower_inner_loop(Lowering *lowering, const Expr *reduction, Partial partial) {
  Builder *builder = &lowering->builder;
  const Head head = reduction->head;
  const Expr *term = reduction->operands[0];
  Instruction *extent = lower_expr(lowering, reduction->operands[1]).value;
  Instruction *counter = open_loop(builder, head.index->name, build_integer(builder, 0), extent, 1)->counter;
  place_cursor(lowering, head.index, (Cursor){.start = counter, .lanes = 1, .copies = 1});
  if (head.continues) {
    lower_inner_loop(lowering, term, partial);
  } else {
    Instruction *value = lower_expr(lowering, term).value;
    if (head.reduction == REDUCE_ARGMAX)
      take_if_greater(builder, partial, value, counter, NULL);
    else
      set_variable(builder, partial.value,
                   with_term(lowering, head.reduction, get_variable(builder, partial.value), term));
  }
  close_block(builder);
}

// With the bits that a stage's runs would give.
static Instruction *lower_inner_runs(Lowering *lowering, const Expr *sum) {
  Builder *builder = &lowering->builder;
  const bool varying = may_vary(lowering, sum);
  Instruction *extent = lower_expr(lowering, sum->operands[1]).value;
  Instruction *total = declare_variable(builder, "total", identity(builder, REDUCE_SUM, TYPE_F64, varying));
  Instruction *begin = open_loop(builder, "run", build_integer(builder, 0), extent, LONGEST_RUN)->counter;
  Instruction *run = declare_variable(builder, "sum", identity(builder, REDUCE_SUM, TYPE_F32, varying));
  Instruction *end =
      build_binary(builder, OP_MIN, build_binary(builder, OP_ADD, begin, build_integer(builder, LONGEST_RUN)), extent);
  Instruction *counter = open_loop(builder, sum->head.index->name, begin, end, 1)->counter;
  place_cursor(lowering, sum->head.index, (Cursor){.start = counter, .lanes = 1, .copies = 1});
  set_variable(builder, run, add_term(lowering, get_variable(builder, run), sum->operands[0]));
  close_block(builder);
  set_variable(builder, total,
               combine(lowering, REDUCE_SUM, get_variable(builder, total),
                       build_convert(builder, TYPE_F64, get_variable(builder, run))));
  close_block(builder);
  return build_convert(builder, TYPE_F32, get_variable(builder, total));
}

// A reduction that has no stage runs in a plain loop where it is needed, with the lanes of its reader.
Lowered lower_inner_reduction(Lowering *lowering, const Expr *reduction) {
  if (reduction->head.rounding == ROUNDING_IN_ORDER && type_of(reduction) == TYPE_F32 && !reduction->head.continues)
    return lowered_from(lowering, lower_inner_runs(lowering, reduction));
  const Reduction kind = reduction->head.reduction;
  const Type type = type_of(reduction->operands[0]),
             wide = kind == REDUCE_SUM && is_real(type) && !lowering->exact ? TYPE_F64 : type;
  const Partial partial = declare_partial(lowering, reduction_name(kind), kind, wide, reduction->operands[1],
                                          may_vary(lowering, reduction));
  lower_inner_loop(lowering, reduction, partial);
  return lowered_from(lowering, partial.where ? partial.where : build_convert(&lowering->builder, type, partial.value));
}
