// Takes the adjoints back through a scan, without ever inverting a step.
//
// The steps are cut into segments of about the square root of their number. The forward scan saves its carries at the
// start of each. The reverse one then replays a segment, keeping a history of its steps, and walks back through that.
// What the adjoints do not need dies later, so a linear recurrence ends as one reverse scan.
//
// A scan whose steps multiply small carries by a matrix keeps every step instead, and replays nothing.
#include "gen/grad/reverser.h"

// Segments ------------------------------------------------------------------------------------------------------------

// A power of two, so that a step's place in its segment costs no division. It comes from half the count's exponent.
// Checkpoints that a caller holds come every so many steps instead, which gives them a plain shape.
static const Expr *segment_shift(const Deriver *deriver, const Recording *recording, const Expr *steps) {
  enum { FRACTION_BITS = 23, BIAS = 127, MOST_SHIFT = 31, SAVED_SHIFT = 5 };
  Pool *pool = deriver->pool;
  if (recording->is_saved) return expr_integer(pool, SAVED_SHIFT);
  const Expr *bits =
      expr_convert(pool, OP_F32_BITS, TYPE_I64, expr_convert(pool, OP_CONVERT, deriver->kernel->real, steps));
  const Expr *exponent = expr_binary(pool, OP_SHIFT_RIGHT, bits, expr_integer(pool, FRACTION_BITS));
  const Expr *digits = expr_binary(pool, OP_SUBTRACT, exponent, expr_integer(pool, BIAS - 1));
  return expr_clamp(pool, expr_binary(pool, OP_SHIFT_RIGHT, digits, expr_integer(pool, 1)), 0, MOST_SHIFT);
}

static const Expr *count_steps(const Deriver *deriver, const Scan *scan) {
  return expr_binary(deriver->pool, OP_MAX, scan->index->extent, expr_integer(deriver->pool, 0));
}

static Scan *new_segments(Deriver *deriver, const Recording *recording, const Scan *scan, bool reverse) {
  Pool *pool = deriver->pool;
  const Expr *one = expr_integer(pool, 1), *steps = count_steps(deriver, scan);
  const Expr *last = expr_binary(pool, OP_SHIFT_RIGHT, expr_binary(pool, OP_SUBTRACT, steps, one),
                                 segment_shift(deriver, recording, steps));
  const Expr *count = expr_binary(pool, OP_ADD, last, one);
  expr_suggest_name(count, "segments", false);
  Scan *segments = NEW(deriver->arena, Scan);
  *segments = (Scan){.index = new_index(pool, "segment", count), .reverse = reverse, .has_segments = true};
  return segments;
}

static Scan *new_steps(Deriver *deriver, const Recording *recording, const Scan *scan, const Scan *segments,
                       bool reverse) {
  Pool *pool = deriver->pool;
  const Expr *length = expr_binary(pool, OP_SHIFT_LEFT, expr_integer(pool, 1),
                                   segment_shift(deriver, recording, count_steps(deriver, scan)));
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

// Steps ---------------------------------------------------------------------------------------------------------------

static int steps_dimension(const Tensor *own) { return own->rank > 1; }

const Expr *read_step(Deriver *deriver, const Tensor *steps, const Expr *read, const Expr *step) {
  const int dimension = steps_dimension(read->head.tensor);
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < steps->rank; at++)
    subscripts[at] = at == dimension ? step : read_subscripts(read)[at - (at > dimension)];
  return expr_read(deriver->pool, steps, read_guard(read), subscripts);
}

const Tensor *record_steps(Deriver *deriver, const Tensor *own, const char *name) {
  const Indices axes = shape_of_target(deriver->pool, &(Stage){.target = own});
  Indices shape = {0};
  for (int at = 0; at <= own->rank; at++)
    PUSH(deriver->arena, shape,
         at == steps_dimension(own) ? deriver->scan->index : axes.items[at - (at > steps_dimension(own))]);
  const Tensor *steps =
      add_temporary(deriver->kernel, format(deriver->arena, "%s_steps", name), ROLE_LET, own->type, shape);
  add_draft(deriver, steps, shape, read_at(deriver, own, axes));
  return steps;
}

// Whether a read is of a matrix that every step multiplies by.
static bool is_fixed_matrix(const Deriver *deriver, const Stage *statement, const Expr *read) {
  if (!read->head.tensor || !is_real(type_of(read)) || is_stepwise(deriver, read)) return false;
  int results = 0;
  FOR_EACH (const Index *, index, read->free) results += has_index(statement->axes, index);
  return results && results < read->free.count;
}

static int find_widest(Arena *arena, const Passage *passage) {
  int widest = -1;
  FOR_EACH (const Stage *, statement, passage->statements) {
    const Exprs nodes = stage_nodes(arena, statement);
    if (step_dimension(statement) >= 0) widest = (int)greater(widest, statement->target->rank - 1);
    FOR_EACH (const Expr *, node, nodes)
      for (int at = 1; node->head.tensor && at < node->count; at++)
        if (bare_index(node->operands[at]) == passage->scan->index)
          widest = (int)greater(widest, node->head.tensor->rank - 1);
  }
  return widest;
}

// All steps are kept only if they take no more room than some other tensor's do, or if the gradient is to have one
// of its own, which segments cannot.
static bool keeps_all_steps(Deriver *deriver, const Passage *passage, int widest) {
  bool multiplies = false;
  deriver->scan = passage->scan;
  FOR_EACH (const Stage *, statement, passage->statements) {
    const Exprs nodes =
        statement->body->head.reduction == REDUCE_SUM ? stage_nodes(deriver->arena, statement) : (Exprs){0};
    FOR_EACH (const Expr *, node, nodes) multiplies |= is_fixed_matrix(deriver, statement, node);
  }
  deriver->scan = NULL;
  bool keeps = multiplies || deriver->is_derived_again;
  if (deriver->is_derived_again) widest = CKGEN_MAX_RANK - 1;
  FOR_EACH (Carried, carried, passage->carries) keeps &= carried.carry->rank <= widest;
  return keeps && passage->carries.count;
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

// The extreme of a step's terms is found again beside them, so that one of them has its bits.
static bool is_worth_keeping(const Stage *statement) {
  const Reduction reduction = statement->body->head.reduction;
  return !statement->combines && reduction && reduction != REDUCE_MAX && reduction != REDUCE_MIN &&
         statement->target->rank < CKGEN_MAX_RANK;
}

static void run_keeping_steps(Deriver *deriver, const Passage *passage, Map *tensors, Recording *recording) {
  Scan *scan = NEW(deriver->arena, Scan);
  *scan = *passage->scan;
  deriver->scan = scan;
  int widest = 0;
  FOR_EACH (Carried, carried, passage->carries) {
    map_put(deriver->arena, &recording->steps, carried.before,
            record_steps(deriver, carried.carry, carried.carry->name));
    widest = (int)greater(widest, carried.carry->rank);
  }
  FOR_EACH (const Stage *, statement, passage->statements) {
    if (statement->target->role == ROLE_IN) continue;
    const Tensor *own = repeat_statement(deriver, statement, tensors)->target;
    int axes = 0;
    for (int at = 0; at < own->rank; at++) axes += !is_constant(own->dimensions[at]);
    if (!outlasts_step(deriver, statement) && is_worth_keeping(statement) && axes <= widest &&
        !map_get(&deriver->partial, own))
      map_put(deriver->arena, &recording->steps, statement->target, record_steps(deriver, own, own->name));
  }
}

static void run_in_segments(Deriver *deriver, const Passage *passage, Map *tensors, Recording *recording) {
  Tensors *saved = &recording->checkpoints;
  const Scan *segments = deriver->scan = new_segments(deriver, recording, passage->scan, passage->scan->reverse);
  FOR_EACH (Carried, carried, passage->carries) {
    const Indices axes = carried.definition->axes;
    PUSH(deriver->arena, *saved, new_series(deriver, carried.carry, "checkpoint", ROLE_LET, segments->index->extent));
    store_entry(deriver, LAST(*saved), expr_index(deriver->pool, segments->index), axes,
                read_at(deriver, carried.carry, axes));
  }
  deriver->scan = new_steps(deriver, recording, passage->scan, segments, passage->scan->reverse);
  FOR_EACH (const Stage *, statement, passage->statements)
    if (statement->target->role != ROLE_IN) repeat_statement(deriver, statement, tensors);
}

Recording *run_scan_forward(Deriver *deriver, const Passage *passage) {
  Recording *recording = NEW(deriver->arena, Recording);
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
  recording->widest = find_widest(deriver->arena, passage);
  recording->has_all_steps = keeps_all_steps(deriver, passage, recording->widest);
  // Checkpoints of a state that is far larger than a step's inputs must stay few.
  recording->is_saved = deriver->saves;
  FOR_EACH (Carried, carried, passage->carries) recording->is_saved &= carried.carry->rank <= recording->widest + 1;
  const int first = deriver->drafts->count;
  if (recording->has_all_steps)
    run_keeping_steps(deriver, passage, &tensors, recording);
  else
    run_in_segments(deriver, passage, &tensors, recording);
  deriver->scan = NULL;
  for (int at = first; at < deriver->drafts->count && recording->is_saved; at++)
    map_put(deriver->arena, &deriver->saved_scans, deriver->drafts->items[at]->scan, recording);
  return recording;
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

static void walk_again(Reverser *reverser, const Stage *statement) {
  Stage *copy = NEW(reverser->deriver->arena, Stage);
  *copy = *statement;
  copy->scan = reverser->walk;
  PUSH(reverser->deriver->arena, reverser->walked, copy);
}

static void recall_step(Reverser *reverser, const Tensor *own, Indices axes) {
  Deriver *deriver = reverser->deriver;
  const Expr *step = expr_index(deriver->pool, reverser->walk->index);
  add_draft(deriver, own, axes,
            read_step(deriver, map_get(&reverser->recording->steps, own), read_at(deriver, own, axes), step));
}

// Gives the walk back each value of a step, from those that were kept for all steps.
static void recall(Reverser *reverser) {
  write_to(reverser->deriver, &reverser->walked, reverser->walk);
  FOR_EACH (Carried, carried, reverser->passage->carries)
    recall_step(reverser, carried.before, carried.definition->axes);
  FOR_EACH (const Stage *, statement, reverser->passage->statements) {
    if (map_get(&reverser->recording->steps, statement->target))
      recall_step(reverser, statement->target, statement->axes);
    else if (!outlasts_step(reverser->deriver, statement))
      walk_again(reverser, statement);
  }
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
    add_draft(deriver, again, axes,
              read_entry(deriver, reverser->recording->checkpoints.items[carried_at],
                         expr_index(pool, reverser->segments->index), axes));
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
      walk_again(reverser, statement);
      continue;
    }
    const bool is_extreme = statement->body->head.reduction && !is_worth_keeping(statement);
    add_draft(deriver, statement->target, axes,
              history && !is_extreme ? read_entry(deriver, history, place, axes) : statement->body);
  }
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
static void pass_on_carries(Reverser *reverser) {
  Deriver *deriver = reverser->deriver;
  Stages stores = {0};
  Map stored = {0};
  FOR_EACH (Carried, carried, reverser->passage->carries) {
    const Tensor *adjoint = map_get(&reverser->adjoints, carried.after);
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

static void walk_back(Reverser *reverser, const Map *seeds) {
  Deriver *deriver = reverser->deriver;
  const Stages statements = reverser->passage->statements;
  write_to(deriver, &reverser->walked, reverser->walk);
  for (int at = statements.count - 1; at >= 0; at--) {
    const Stage *statement = statements.items[at];
    if (is_output(statement->target)) continue;
    const Flow *seed = map_get(seeds, statement);
    const Tensor *adjoint = map_get(&reverser->adjoints, statement->target);
    propagate(deriver, statement,
              seed      ? *seed
              : adjoint ? add_to_carry(deriver, statement, adjoint)
                        : settle_adjoint(deriver, statement));
  }
  FOR_EACH (const Tensor *, tensor, deriver->escapes)
    let_escape(reverser, tensor, *(Contributions *)map_get(&deriver->escaping, tensor));
  deriver->escapes = (Tensors){0};
  deriver->escaping = (Map){0};
  pass_on_carries(reverser);
}

void run_scan_backward(Deriver *deriver, const Passage *passage, Recording *recording) {
  Arena *arena = deriver->arena;
  Stages *drafts = deriver->drafts;
  const Scan *scan = passage->scan;
  Reverser reverser = {deriver, passage, recording, .segments = new_segments(deriver, recording, scan, !scan->reverse)};
  reverser.replay = new_steps(deriver, recording, scan, reverser.segments, scan->reverse);
  reverser.walk = new_steps(deriver, recording, scan, reverser.segments, !scan->reverse);
  Map seeds = {0};
  FOR_EACH (const Stage *, statement, passage->statements) {
    if (!outlasts_step(deriver, statement) || is_output(statement->target)) continue;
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
    map_put(arena, &reverser.adjoints, carried.after, adjoint);
    map_put(arena, &reverser.adjoints, adjoint, adjoint);
  }
  (recording->has_all_steps ? recall : replay)(&reverser);
  walk_back(&reverser, &seeds);

  write_to(deriver, drafts, NULL);
  const Stages parts[] = {reverser.opening, reverser.rewind, reverser.replayed, reverser.walked, reverser.closing};
  for (int at = 0; at < COUNT_OF(parts); at++)
    FOR_EACH (Stage *, stage, parts[at]) PUSH(arena, *drafts, stage);
  FOR_EACH (Carried, carried, passage->carries) {
    const Tensor *adjoint = map_get(&reverser.adjoints, carried.after);
    if (!adjoint) continue;
    const Flow first = flow_of(deriver, adjoint, carried.definition->axes, true);
    contribute(deriver, carried.initial, read_subscripts(first.value), first);
  }
}
