// Lowers a schedule to the program of one share: each phase in a branch, over the share's range of its tasks.
#include "gen/lower/lowering.h"

typedef struct {
  Instruction *workspace, *phase, *share, *shares;
} Call;

static Instruction *count_of(Lowering *lowering, const Nest *loop) {
  Builder *builder = &lowering->builder;
  Instruction *extent = lower_extent(lowering, loop);
  return loop->index->extent->range.low < 0 ? build_binary(builder, OP_MAX, extent, build_integer(builder, 0)) : extent;
}

// Opens one loop over the rows of tasks, and sets the indices of the outer task loops from it.
static Instruction *open_rows(Lowering *lowering, Nests outer, const char *name, Instruction *begin, Instruction *end) {
  Builder *builder = &lowering->builder;
  Instruction *row = open_loop(builder, name, begin, end, 1)->counter, *rest = row;
  for (int at = outer.count - 1; at >= 0; at--) {
    Instruction *count = count_of(lowering, outer.items[at]);
    if (is_number(count, 0)) count = build_integer(builder, 1);
    Instruction *index = at ? build_binary(builder, OP_REMAINDER, rest, count) : rest;
    place_cursor(lowering, outer.items[at]->index,
                 (Cursor){.start = named(lowering, index, outer.items[at]->index->name, ""), .lanes = 1, .copies = 1});
    rest = build_binary(builder, OP_QUOTIENT, rest, count);
  }
  return row;
}

// A share's tasks are steps `first` to `last` of the inner loop, counted through all its rows.
typedef struct {
  Instruction *first, *last;
  Instruction *step, *tiles, *extent; // of the inner loop
} Tasks;

// Only the first row may begin late and only the last end early, which is worked out once because rows may be short.
static void lower_rows(Lowering *lowering, Nests outer, const Nest *inner, Tasks tasks) {
  Builder *builder = &lowering->builder;
  const char *name = inner->index->name, *row_name = outer.count == 1 ? outer.items[0]->index->name : "task_row";
  Instruction *zero = build_integer(builder, 0), *one = build_integer(builder, 1);
  const Op divide = tasks.tiles->op == OP_CONSTANT && tasks.tiles->number.integer ? OP_QUOTIENT : OP_FLOOR_DIVIDE;
  Instruction *first_row = named(lowering, build_binary(builder, divide, tasks.first, tasks.tiles), row_name, "_begin");
  Instruction *last_row =
      named(lowering,
            build_binary(builder, OP_FLOOR_DIVIDE, build_binary(builder, OP_SUBTRACT, tasks.last, one), tasks.tiles),
            row_name, "_last");
  Instruction *end_row = build_select(builder, build_binary(builder, OP_LESS, tasks.first, tasks.last),
                                      build_binary(builder, OP_ADD, last_row, one), zero);
  Instruction *skipped =
      build_binary(builder, OP_SUBTRACT, tasks.first, build_binary(builder, OP_MULTIPLY, first_row, tasks.tiles));
  Instruction *taken =
      build_binary(builder, OP_SUBTRACT, tasks.last,
                   build_binary(builder, OP_MULTIPLY, build_binary(builder, OP_MAX, last_row, zero), tasks.tiles));
  Instruction *last_end = named(
      lowering, build_binary(builder, OP_MIN, build_binary(builder, OP_MULTIPLY, taken, tasks.step), tasks.extent),
      name, "_last_end");
  Instruction *begin = declare_variable(builder, format(lowering->arena, "%s_begin", name),
                                        build_binary(builder, OP_MULTIPLY, skipped, tasks.step));

  Instruction *row = open_rows(lowering, outer, row_name, first_row, named(lowering, end_row, row_name, "_end"));
  Instruction *end = build_select(builder, build_binary(builder, OP_EQUAL, row, last_row), last_end, tasks.extent);
  lower_nest(lowering, inner, false,
             &(Stretch){get_variable(builder, begin), named(lowering, end, name, "_end"), tasks.extent, true, NULL});
  set_variable(builder, begin, zero);
  close_block(builder);
  FOR_EACH (const Nest *, loop, outer) map_put(lowering->arena, &lowering->cursors, loop->index, NULL);
}

// A task is one step of the last task loop. A share's range of tasks may begin and end in the middle of that loop.
static void lower_tasks(Lowering *lowering, Nests loops, Call call) {
  Builder *builder = &lowering->builder;
  const Nest *inner = POP(loops);
  const char *name = inner->index->name;
  Instruction *one = build_integer(builder, 1), *step = inner->task_length
                                                            ? lower_expr(lowering, inner->task_length).value
                                                            : build_integer(builder, step_of(inner));
  Instruction *extent = count_of(lowering, inner), *tiles = build_binary(builder, OP_STEPS, extent, step),
              *tasks = tiles;
  named(lowering, tiles, name, "_steps");
  FOR_EACH (const Nest *, loop, loops) tasks = build_binary(builder, OP_COUNT_PRODUCT, count_of(lowering, loop), tasks);
  suggest_name(tasks, "tasks");
  Instruction bound = {.op = OP_SHARE_START, .type = TYPE_I64, .operands = {tasks, call.share, call.shares}};
  Instruction *first = build(builder, bound);
  bound.operands[1] = build_binary(builder, OP_ADD, call.share, one);
  Instruction *last = build(builder, bound);

  if (loops.count) {
    lower_rows(
        lowering, loops, inner,
        (Tasks){named(lowering, first, "first_task", ""), named(lowering, last, "end_task", ""), step, tiles, extent});
    return;
  }
  Instruction *begin = build_binary(builder, OP_MULTIPLY, first, step),
              *end = build_binary(builder, OP_MULTIPLY, last, step);
  if (step != one) end = build_binary(builder, OP_MIN, end, extent);
  lower_nest(
      lowering, inner, false,
      &(Stretch){named(lowering, begin, name, "_begin"), named(lowering, end, name, "_end"), extent, true, NULL});
}

// Where outer task loops have steps of several values too, a task is one step of each, and is found by division.
static void lower_tile_tasks(Lowering *lowering, Nests loops, Instruction *share, Instruction *shares) {
  Builder *builder = &lowering->builder;
  Pool *pool = lowering->kernel->pool;
  Instructions steps = {0};
  Instruction *tasks = build_integer(builder, 1);
  FOR_EACH (const Nest *, loop, loops) {
    PUSH(lowering->arena, steps, lower_expr(lowering, count_steps(pool, loop)).value);
    tasks = build_binary(builder, OP_COUNT_PRODUCT, LAST(steps), tasks);
  }
  if (is_number(tasks, 0)) return;
  Instruction bound = {
      .op = OP_SHARE_START, .type = TYPE_I64, .operands = {named(lowering, tasks, "tasks", ""), share, shares}};
  Instruction *first = build(builder, bound);
  bound.operands[1] = build_binary(builder, OP_ADD, share, build_integer(builder, 1));
  Instruction *rest =
      open_loop(builder, "task", first, named(lowering, build(builder, bound), "end_task", ""), 1)->counter;
  for (int at = loops.count - 1; at >= 0; at--) {
    const Nest *loop = loops.items[at];
    Instruction *length = lower_expr(lowering, task_length(pool, loop)).value, *extent = count_of(lowering, loop);
    Instruction *begin = build_binary(builder, OP_MULTIPLY,
                                      at ? build_binary(builder, OP_REMAINDER, rest, steps.items[at]) : rest, length);
    Instruction *end = build_binary(builder, OP_MIN, build_binary(builder, OP_ADD, begin, length), extent);
    Stretch *stretch = NEW(lowering->arena, Stretch);
    *stretch = (Stretch){named(lowering, begin, loop->index->name, "_begin"),
                         named(lowering, end, loop->index->name, "_end"), extent, true, NULL};
    map_put(lowering->arena, &lowering->stretches, loop, stretch);
    rest = build_binary(builder, OP_QUOTIENT, rest, steps.items[at]);
  }
  lower_nest(lowering, loops.items[0], false, NULL);
  close_block(builder);
}

void lower_share(Lowering *lowering, Phase phase, Instruction *share, Instruction *shares) {
  bool has_tiles = false;
  FOR_EACH (const Nest *, loop, phase.task_loops) has_tiles |= loop != LAST(phase.task_loops) && step_of(loop) > 1;
  if (has_tiles)
    lower_tile_tasks(lowering, phase.task_loops, share, shares);
  else if (phase.task_loops.count)
    lower_tasks(lowering, phase.task_loops, (Call){.share = share, .shares = shares});
  else
    FOR_EACH (const Nest *, root, phase.roots) lower_nest(lowering, root, false, NULL);
}

// Gives the bytes that the phase's shares need for themselves. Those without a task, which come last, need none.
static const Expr *lay_out_phase(Lowering *lowering, Phase phase, Call call, Workspace *bytes) {
  Pool *pool = lowering->kernel->pool;
  const int first = phase.roots.items[0]->first;
  const Nests leaves = {lowering->schedule->leaves.items + first, LAST(phase.roots)->last + 1 - first, 0};
  const Expr *tasks = count_tasks(pool, phase), *shares = expr_shares(lowering->kernel);
  Instruction *slot = build_binary(&lowering->builder, OP_MIN, call.share, lower_expr(lowering, tasks).value);
  lay_out_workspace(lowering, leaves, call.workspace, slot, bytes);
  return expr_binary(pool, OP_COUNT_PRODUCT, bytes->share_bytes, expr_binary(pool, OP_MIN, tasks, shares));
}

static const Expr *lower_phase(Lowering *lowering, Phase phase, int number, Call call, Workspace *bytes) {
  Builder *builder = &lowering->builder;
  Instruction *runs = build_constant(builder, TYPE_BOOL, (Number){.integer = 1});
  if (lowering->schedule->phases.count > 1)
    runs = build_binary(builder, OP_EQUAL, call.phase, build_integer(builder, number));
  if (!phase.task_loops.count)
    runs = build_binary(builder, OP_AND, runs, build_binary(builder, OP_EQUAL, call.share, build_integer(builder, 0)));
  if (!is_number(runs, 1)) open_if(builder, runs);
  lowering->last_comment = NULL;
  const Expr *own_bytes = lay_out_phase(lowering, phase, call, bytes);
  lower_share(lowering, phase, call.share, call.shares);
  if (!is_number(runs, 1)) close_block(builder);
  return own_bytes;
}

Lowering start_lowering(Arena *arena, const Schedule *schedule, const Routines *routines) {
  const Kernel *kernel = schedule->kernel;
  Lowering lowering = {.arena = arena,
                       .kernel = kernel,
                       .machine = schedule->machine,
                       .schedule = schedule,
                       .routines = routines,
                       .exact = kernel->strict};
  lowering.builder = start_function(arena, kernel->name, kernel->real, machine_lanes(schedule->machine, kernel->real));
  declare_parameters(&lowering);
  return lowering;
}

Program lower(Arena *arena, const Schedule *schedule, const Routines *routines) {
  Lowering lowering = start_lowering(arena, schedule, routines);
  Builder *builder = &lowering.builder;
  Call call;
  call.workspace = build_parameter(builder, "workspace", TYPE_POINTER, CKGEN_U8);
  call.phase = build_parameter(builder, "phase", TYPE_I64, CKGEN_I64);
  call.share = build_parameter(builder, "share", TYPE_I64, CKGEN_I64);
  call.shares = lowering.sizes[schedule->kernel->sizes.count] = build_parameter(builder, "shares", TYPE_I64, CKGEN_I64);

  Workspace bytes = {0};
  Exprs own_bytes = {0};
  FOR_EACH (Phase, phase, schedule->phases) {
    const Expr *own = lower_phase(&lowering, phase, phase_at, call, &bytes);
    PUSH(arena, own_bytes, own);
  }
  fence_streams(&lowering);
  simplify_offsets(builder);
  group_accesses(builder, schedule->machine);
  unmask_tails(builder, schedule->machine);
  load_neighbours(builder, schedule->machine);
  multiply_matrices(builder, schedule->machine);
  finish_function(builder);
  if (schedule->machine->multiplies_by_lane) delay_factors(arena, builder->function);
  if (schedule->machine->pairs_accesses) pair_accesses(arena, builder->function);
  outline_function(builder);
  return (Program){schedule, builder->function, total_bytes(schedule->kernel->pool, &bytes, own_bytes)};
}

const Function *lower_sizes(Arena *arena, const Kernel *kernel, int size_count, Exprs values) {
  Lowering lowering = {
      .builder = start_function(arena, kernel->name, kernel->real, 1), .arena = arena, .kernel = kernel, .exact = true};
  lowering.sizes = NEW_ARRAY(arena, Instruction *, size_count);
  for (int at = 0; at < size_count; at++)
    lowering.sizes[at] = build_parameter(&lowering.builder, "size", TYPE_I64, CKGEN_I64);
  FOR_EACH (const Expr *, value, values)
    append(&lowering.builder, (Instruction){.op = OP_RETURN, .operands = {lower_expr(&lowering, value).value}});
  finish_function(&lowering.builder);
  return lowering.builder.function;
}
