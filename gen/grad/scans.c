// Takes the adjoints back through a scan, without ever inverting a step.
//
// The steps are cut into segments of about the square root of their number. The forward scan saves its carries at the
// start of each. The reverse one then replays a segment, keeping a history of its steps, and walks back through that.
// What the adjoints do not need dies later, so a linear recurrence ends as one reverse scan.
#include "gen/grad/deriver.h"

typedef struct {
  Deriver *deriver;
  const Passage *passage;
  const Tensors *saved; // by carry
  Scan *segments, *replay, *walk;
  Stages opening, rewind, replayed, walked, closing; // before the scans, and then the parts of a segment
} Reverser;

static void write_to(Deriver *deriver, Stages *drafts, const Scan *scan) {
  deriver->drafts = drafts;
  deriver->scan = scan;
}

// Segments ------------------------------------------------------------------------------------------------------------

// A power of two, so that a step's place in its segment costs no division. It comes from half the count's exponent.
static const Expr *segment_shift(const Deriver *deriver, const Expr *steps) {
  enum { FRACTION_BITS = 23, BIAS = 127, MOST_SHIFT = 31 };
  Pool *pool = deriver->pool;
  const Expr *bits =
      expr_convert(pool, OP_F32_BITS, TYPE_I64, expr_convert(pool, OP_CONVERT, deriver->kernel->real, steps));
  const Expr *exponent = expr_binary(pool, OP_SHIFT_RIGHT, bits, expr_integer(pool, FRACTION_BITS));
  const Expr *digits = expr_binary(pool, OP_SUBTRACT, exponent, expr_integer(pool, BIAS - 1));
  return expr_clamp(pool, expr_binary(pool, OP_SHIFT_RIGHT, digits, expr_integer(pool, 1)), 0, MOST_SHIFT);
}

static const Expr *count_steps(const Deriver *deriver, const Scan *scan) {
  return expr_binary(deriver->pool, OP_MAX, scan->index->extent, expr_integer(deriver->pool, 0));
}

static Scan *new_segments(Deriver *deriver, const Scan *scan, bool reverse) {
  Pool *pool = deriver->pool;
  const Expr *one = expr_integer(pool, 1), *steps = count_steps(deriver, scan);
  const Expr *last =
      expr_binary(pool, OP_SHIFT_RIGHT, expr_binary(pool, OP_SUBTRACT, steps, one), segment_shift(deriver, steps));
  const Expr *count = expr_binary(pool, OP_ADD, last, one);
  expr_suggest_name(count, "segments", false);
  Scan *segments = NEW(deriver->arena, Scan);
  *segments = (Scan){.index = new_index(pool, "segment", count), .reverse = reverse, .has_segments = true};
  return segments;
}

static Scan *new_steps(Deriver *deriver, const Scan *scan, const Scan *segments, bool reverse) {
  Pool *pool = deriver->pool;
  const Expr *length =
      expr_binary(pool, OP_SHIFT_LEFT, expr_integer(pool, 1), segment_shift(deriver, count_steps(deriver, scan)));
  expr_suggest_name(length, "segment_length", false);
  Scan *steps = NEW(deriver->arena, Scan);
  *steps = (Scan){.index = scan->index, .reverse = reverse, .outer = segments, .segment_length = length};
  return steps;
}

// A tensor with `count` times the elements of another.
static Tensor *new_series(Deriver *deriver, const Tensor *like, const char *role, Role kind, const Expr *count) {
  if (like->rank == CKGEN_MAX_RANK)
    fail_at(deriver->arena, deriver->span,
            "saving carry '%s' for this gradient takes a rank above %d, which is the limit", like->name,
            CKGEN_MAX_RANK);
  Tensor *series = new_like(deriver, like, format(deriver->arena, "%s_%s", like->name, role), kind);
  for (int at = series->rank++; at > 0; at--) series->dimensions[at] = series->dimensions[at - 1];
  series->dimensions[0] = count;
  return series;
}

static const Expr *read_entry(Deriver *deriver, const Tensor *series, const Expr *place, Indices axes) {
  const Expr *subscripts[CKGEN_MAX_RANK] = {place};
  FOR_EACH (const Index *, axis, axes) subscripts[1 + axis_at] = expr_index(deriver->pool, axis);
  return expr_read(deriver->pool, series, expr_truth(deriver->pool, true), subscripts);
}

static void store_entry(Deriver *deriver, const Tensor *series, const Expr *place, Indices axes, const Expr *value) {
  Stage *stage = add_draft(deriver, series, (Indices){0}, value);
  const Expr *entry = read_entry(deriver, series, place, axes);
  for (int at = 0; at < series->rank; at++) stage->subscripts[at] = read_subscripts(entry)[at];
  stage->axes = axes;
}

// Forward -------------------------------------------------------------------------------------------------------------

static bool outlasts_step(const Deriver *deriver, const Stage *statement) {
  return !map_get(&deriver->stepwise, statement->target);
}

// Adds a statement of a step as the spec has it, with the carries updated in place. `tensors` has those.
static const Stage *repeat_statement(Deriver *deriver, const Stage *statement, Map *tensors) {
  const Tensor *target = statement->target, *carry = map_get(&deriver->carry_of, target);
  if (!outlasts_step(deriver, statement))
    map_put(deriver->arena, tensors, target,
            carry ? map_get(tensors, carry) : new_like(deriver, target, target->name, ROLE_LET));
  Stage *copy = copy_stage(&(Copier){.deriver = deriver, .tensors = *tensors}, statement);
  copy->scan = deriver->scan;
  PUSH(deriver->arena, *deriver->drafts, copy);
  return copy;
}

const Tensors *run_scan_forward(Deriver *deriver, const Passage *passage) {
  Tensors *saved = NEW(deriver->arena, Tensors);
  Map tensors = {0};
  FOR_EACH (Carried, carried, passage->carries) {
    const Stage *definition = carried.definition;
    const bool is_plain =
        carried.initial == definition->target && (is_static(definition->body) || op_of(definition->body) == OP_READ);
    add_draft(deriver, carried.carry, definition->axes,
              is_plain ? definition->body : read_at(deriver, carried.initial, definition->axes));
    map_put(deriver->arena, &tensors, carried.carry, carried.carry);
    map_put(deriver->arena, &tensors, carried.before, carried.carry);
  }
  const Scan *segments = deriver->scan = new_segments(deriver, passage->scan, passage->scan->reverse);
  FOR_EACH (Carried, carried, passage->carries) {
    const Indices axes = carried.definition->axes;
    PUSH(deriver->arena, *saved, new_series(deriver, carried.carry, "saved", ROLE_LET, segments->index->extent));
    store_entry(deriver, LAST(*saved), expr_index(deriver->pool, segments->index), axes,
                read_at(deriver, carried.carry, axes));
  }
  deriver->scan = new_steps(deriver, passage->scan, segments, passage->scan->reverse);
  FOR_EACH (const Stage *, statement, passage->statements)
    if (!is_parameter(statement->target)) repeat_statement(deriver, statement, &tensors);
  deriver->scan = NULL;
  return saved;
}

// Replay --------------------------------------------------------------------------------------------------------------

// The place in a history of what was carried into the current step, or out of it.
static const Expr *history_place(const Reverser *reverser, const Expr *step, bool after) {
  Pool *pool = reverser->deriver->pool;
  const Expr *last = expr_binary(pool, OP_SUBTRACT, reverser->replay->segment_length, expr_integer(pool, 1));
  const Expr *place = expr_binary(pool, OP_BIT_AND, step, last);
  expr_suggest_name(place, "step", false);
  return expr_binary(pool, OP_ADD, place, expr_integer(pool, after != reverser->replay->reverse));
}

static const Expr *first_place(const Reverser *reverser) {
  Pool *pool = reverser->deriver->pool;
  const Scan *replay = reverser->replay;
  if (!replay->reverse) return expr_integer(pool, 0);
  return expr_binary(pool, OP_SUBTRACT, scan_end(pool, replay), scan_begin(pool, replay));
}

// The extreme of a step's terms is found again beside them, so that one of them has its bits.
static bool is_worth_keeping(const Stage *statement) {
  const Reduction reduction = statement->body->head.reduction;
  return !statement->combines && reduction && reduction != REDUCE_MAX && reduction != REDUCE_MIN &&
         statement->target->rank < CKGEN_MAX_RANK;
}

// Gives the walk back each value of a step: the carries and the sums from their histories, and the rest anew.
static void replay(Reverser *reverser) {
  Deriver *deriver = reverser->deriver;
  Pool *pool = deriver->pool;
  const Passage *passage = reverser->passage;
  const Expr *step = expr_index(pool, passage->scan->index), *length = reverser->replay->segment_length;
  const Expr *before = history_place(reverser, step, false), *after = history_place(reverser, step, true);
  Map tensors = {0}, histories = {0};
  FOR_EACH (Carried, carried, passage->carries) {
    const Indices axes = carried.definition->axes;
    const Tensor *again = new_like(deriver, carried.carry, carried.carry->name, ROLE_CARRY);
    const Tensor *history = new_series(deriver, carried.carry, "history", ROLE_CARRY,
                                       expr_binary(pool, OP_ADD, length, expr_integer(pool, 1)));
    write_to(deriver, &reverser->rewind, reverser->segments);
    add_draft(
        deriver, again, axes,
        read_entry(deriver, reverser->saved->items[carried_at], expr_index(pool, reverser->segments->index), axes));
    store_entry(deriver, history, first_place(reverser), axes, read_at(deriver, again, axes));
    write_to(deriver, &reverser->walked, reverser->walk);
    add_draft(deriver, carried.before, axes, read_entry(deriver, history, before, axes));
    map_put(deriver->arena, &tensors, carried.carry, again);
    map_put(deriver->arena, &tensors, carried.before, again);
    map_put(deriver->arena, &histories, carried.after, history);
  }
  FOR_EACH (const Stage *, statement, passage->statements) {
    if (outlasts_step(deriver, statement)) continue;
    const Indices axes = statement->axes;
    const Tensor *history = map_get(&histories, statement->target);
    const Expr *place = history ? after : reverser->replay->reverse ? after : before;
    if (!history && passage->carries.count && is_worth_keeping(statement))
      history = new_series(deriver, statement->target, "history", ROLE_CARRY, length);
    write_to(deriver, &reverser->replayed, reverser->replay);
    const Stage *again = repeat_statement(deriver, statement, &tensors);
    if (history) store_entry(deriver, history, place, again->axes, read_at(deriver, again->target, again->axes));
    write_to(deriver, &reverser->walked, reverser->walk);
    if (statement->combines) {
      Stage *copy = NEW(deriver->arena, Stage);
      *copy = *statement;
      copy->scan = reverser->walk;
      PUSH(deriver->arena, reverser->walked, copy);
      continue;
    }
    const bool is_extreme = statement->body->head.reduction && !is_worth_keeping(statement);
    add_draft(deriver, statement->target, axes,
              history && !is_extreme ? read_entry(deriver, history, place, axes) : statement->body);
  }
}

// What a step gives to tensors from before the scan -------------------------------------------------------------------

// A slice for each step of a subscript such as `t % 2` would take far more memory than the tensor has.
static bool cycles(const Reverser *reverser, const Expr *subscript) {
  const Exprs nodes = postorder(reverser->deriver->arena, &subscript, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->free.count && (op_of(node) == OP_MODULO || op_of(node) == OP_BIT_AND) &&
        node->operands[1] != reverser->walk->index->extent)
      return true;
  return false;
}

// The dimension whose subscript depends on the step alone, or -1.
static int find_step_dimension(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution) {
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *subscript = contribution->subscripts[at];
    if (!subscript->reads && subscript->free.count == 1 && subscript->free.items[0] == reverser->walk->index &&
        !cycles(reverser, subscript))
      return at;
  }
  return -1;
}

static void contribute_after(Reverser *reverser, const Tensor *tensor, const Expr *const *subscripts, Flow flow) {
  reverser->deriver->scan = NULL;
  contribute(reverser->deriver, tensor, subscripts, flow);
  reverser->deriver->scan = reverser->walk;
}

// Each step fills its own slice of a temporary. The contributions all have the same subscript in that dimension.
static void add_slices(Reverser *reverser, const Tensor *tensor, Contributions contributions, int dimension) {
  Deriver *deriver = reverser->deriver;
  const Index *step = reverser->walk->index;
  const Indices whole = name_axes(deriver, tensor, contributions);
  const Expr *place = contributions.items[0].subscripts[dimension];
  Tensor slice = *tensor;
  Indices axes = {0};
  slice.rank = 0;
  FOR_EACH (const Index *, axis, whole) {
    if (axis_at == dimension) continue;
    for (int at = 0; at < contributions.count; at++)
      contributions.items[at].subscripts[slice.rank] = contributions.items[at].subscripts[axis_at];
    slice.dimensions[slice.rank++] = axis->extent;
    PUSH(deriver->arena, axes, axis);
  }
  const Flow flow = gather(deriver, &slice, contributions, axes);
  whole.items[dimension] = step;
  const Tensor *slices =
      add_temporary(deriver->kernel, format(deriver->arena, "%s_steps", adjoint_name(deriver, tensor)), ROLE_LET,
                    tensor->type, whole);
  const Stage *writer = add_draft(deriver, slices, whole, flow.value);
  map_put(deriver->arena, &deriver->slicers, slices, writer);
  map_put(deriver->arena, &deriver->sliced, writer, tensor);
  const Expr *subscripts[CKGEN_MAX_RANK];
  FOR_EACH (const Index *, axis, whole)
    subscripts[axis_at] = axis_at == dimension ? place : expr_index(deriver->pool, axis);
  contribute_after(reverser, tensor, subscripts, flow_of(deriver, slices, whole, flow.has_gaps));
}

// The indices of a running total for a read that is the same in each step; false if it can have none. Those of the
// statement are kept too, so that their loops can still go around the scan: all if that costs no more than its result,
// and otherwise the first, which counts sequences as a rule.
static bool shape_total(const Reverser *reverser, const Tensor *tensor, const Contribution *contribution,
                        Indices *shape) {
  const Deriver *deriver = reverser->deriver;
  const Flow *flow = &contribution->flow;
  Indices needed = {0};
  for (int at = 0; at < tensor->rank; at++) {
    if (is_stepwise(deriver, contribution->subscripts[at])) return false;
    enclose(deriver, contribution->subscripts[at]->free, &needed);
  }
  int kept = flow->results;
  FOR_EACH (const Index *, index, needed) {
    if (!is_static(index->extent)) return false;
    if (find_index(flow->context, index) >= flow->results) kept = (int)lesser(kept, 1);
  }
  FOR_EACH (const Index *, index, flow->context)
    if (has_index(needed, index) || (index_at < kept && is_static(index->extent))) PUSH(deriver->arena, *shape, index);
  return can_store(*shape);
}

// Each segment has a sum of its own, so that a long scan loses no more accuracy than a short one.
static void add_total(Reverser *reverser, const Tensor *tensor, Contribution contribution, Indices shape) {
  Deriver *deriver = reverser->deriver;
  const Flow term = sum_but_for(deriver, contribution.flow, shape);
  const Tensor *sums[2];
  for (int at = 0; at < 2; at++) {
    const char *name = format(deriver->arena, "%s_%s", adjoint_name(deriver, tensor), at ? "part" : "total");
    sums[at] = add_temporary(deriver->kernel, name, ROLE_CARRY, tensor->type, shape);
    write_to(deriver, at ? &reverser->rewind : &reverser->opening, at ? reverser->segments : NULL);
    add_draft(deriver, sums[at], shape, number(deriver, 0));
  }
  const Flow total = flow_of(deriver, sums[0], shape, is_sparse(term)), part = flow_of(deriver, sums[1], shape, false);
  write_to(deriver, &reverser->closing, reverser->segments);
  add_draft(deriver, sums[0], shape, add_flows(deriver, total, part).value);
  write_to(deriver, &reverser->walked, reverser->walk);
  add_draft(deriver, sums[1], shape, add_flows(deriver, part, term).value);
  contribute_after(reverser, tensor, contribution.subscripts, total);
}

static void let_escape(Reverser *reverser, const Tensor *tensor, Contributions contributions) {
  Deriver *deriver = reverser->deriver;
  const Tensor *sums = NULL;
  bool *is_done = NEW_ARRAY(deriver->arena, bool, contributions.count);
  FOR_EACH (Contribution, contribution, contributions) {
    if (is_done[contribution_at]) continue;
    const int dimension = find_step_dimension(reverser, tensor, &contribution);
    Indices shape = {0};
    if (dimension >= 0) {
      Contributions alike = {0};
      FOR_EACH (Contribution, other, contributions) {
        if (is_done[other_at] || other.subscripts[dimension] != contribution.subscripts[dimension]) continue;
        is_done[other_at] = true;
        PUSH(deriver->arena, alike, other);
      }
      add_slices(reverser, tensor, alike, dimension);
    } else if (shape_total(reverser, tensor, &contribution, &shape)) {
      add_total(reverser, tensor, contribution, shape);
    } else {
      write_to(deriver, &reverser->opening, NULL);
      if (!sums) sums = begin_sums(deriver, tensor, contributions);
      write_to(deriver, &reverser->walked, reverser->walk);
      scatter(deriver, sums, contribution);
    }
  }
  if (!sums) return;
  const Flow flow = flow_of(deriver, sums, name_axes(deriver, tensor, contributions), true);
  contribute_after(reverser, tensor, read_subscripts(flow.value), flow);
}

// The walk back -------------------------------------------------------------------------------------------------------

// The adjoint of a step's last assignment to a carry takes the place of that which came in from the next step.
static Flow add_to_carry(Deriver *deriver, const Stage *statement, const Tensor *adjoint) {
  const Flow own = gather(deriver, statement->target, take_pending(deriver, statement->target), statement->axes);
  if (own.value)
    add_draft(deriver, adjoint, statement->axes,
              add_flows(deriver, flow_of(deriver, adjoint, statement->axes, true), own).value);
  return flow_of(deriver, adjoint, statement->axes, own.has_gaps);
}

static bool reads_any(Arena *arena, const Expr *value, const Map *tensors) {
  const Exprs nodes = postorder(arena, &value, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (map_get(tensors, node->head.tensor)) return true;
  return false;
}

// Each of the new adjoints must be worked out from all the old ones.
static void pass_on_carries(Reverser *reverser, const Map *adjoints) {
  Deriver *deriver = reverser->deriver;
  Stages stores = {0};
  Map stored = {0};
  FOR_EACH (Carried, carried, reverser->passage->carries) {
    const Tensor *adjoint = map_get(adjoints, carried.after);
    if (!adjoint) continue;
    const Indices axes = carried.definition->axes;
    const Expr *value =
        value_or_zero(deriver, gather(deriver, carried.before, take_pending(deriver, carried.before), axes));
    if (value == read_at(deriver, adjoint, axes)) continue;
    if (reads_any(deriver->arena, value, &stored))
      value = add_let(deriver, adjoint_name(deriver, carried.before), axes, value);
    PUSH(deriver->arena, stores, new_stage(deriver->pool, adjoint, axes, reverser->walk, value));
    map_put(deriver->arena, &stored, adjoint, adjoint);
  }
  FOR_EACH (Stage *, store, stores) PUSH(deriver->arena, reverser->walked, store);
}

static void walk_back(Reverser *reverser, const Map *adjoints, const Map *seeds) {
  Deriver *deriver = reverser->deriver;
  const Stages statements = reverser->passage->statements;
  write_to(deriver, &reverser->walked, reverser->walk);
  for (int at = statements.count - 1; at >= 0; at--) {
    const Stage *statement = statements.items[at];
    const Flow *seed = map_get(seeds, statement);
    const Tensor *adjoint = map_get(adjoints, statement->target);
    propagate(deriver, statement,
              seed      ? *seed
              : adjoint ? add_to_carry(deriver, statement, adjoint)
                        : settle_adjoint(deriver, statement));
  }
  FOR_EACH (const Tensor *, tensor, deriver->escapes)
    let_escape(reverser, tensor, *(Contributions *)map_get(&deriver->escaping, tensor));
  deriver->escapes = (Tensors){0};
  deriver->escaping = (Map){0};
  pass_on_carries(reverser, adjoints);
}

void run_scan_backward(Deriver *deriver, const Passage *passage, const Tensors *saved) {
  Arena *arena = deriver->arena;
  Stages *drafts = deriver->drafts;
  const Scan *scan = passage->scan;
  Reverser reverser = {deriver, passage, saved, .segments = new_segments(deriver, scan, !scan->reverse)};
  reverser.replay = new_steps(deriver, scan, reverser.segments, scan->reverse);
  reverser.walk = new_steps(deriver, scan, reverser.segments, !scan->reverse);
  Map adjoints = {0}, seeds = {0};
  FOR_EACH (const Stage *, statement, passage->statements) {
    if (!outlasts_step(deriver, statement)) continue;
    Flow *seed = NEW(arena, Flow);
    *seed = settle_adjoint(deriver, statement);
    map_put(arena, &seeds, statement, seed);
  }
  FOR_EACH (Carried, carried, passage->carries) {
    if (!map_get(&deriver->active, carried.carry)) continue;
    const Indices axes = carried.definition->axes;
    const Flow last = gather(deriver, carried.carry, take_pending(deriver, carried.carry), axes);
    const Tensor *adjoint = new_like(deriver, carried.carry, adjoint_name(deriver, carried.carry), ROLE_CARRY);
    add_draft(deriver, adjoint, axes, value_or_zero(deriver, last));
    map_put(arena, &adjoints, carried.after, adjoint);
  }
  replay(&reverser);
  walk_back(&reverser, &adjoints, &seeds);

  write_to(deriver, drafts, NULL);
  const Stages parts[] = {reverser.opening, reverser.rewind, reverser.replayed, reverser.walked, reverser.closing};
  for (int at = 0; at < COUNT_OF(parts); at++)
    FOR_EACH (Stage *, stage, parts[at]) PUSH(arena, *drafts, stage);
  FOR_EACH (Carried, carried, passage->carries) {
    const Tensor *adjoint = map_get(&adjoints, carried.after);
    if (!adjoint) continue;
    const Flow first = flow_of(deriver, adjoint, carried.definition->axes, true);
    contribute(deriver, carried.initial, read_subscripts(first.value), first);
  }
}
