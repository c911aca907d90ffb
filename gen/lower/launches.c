// What the lowerings for devices share: a launch for each phase, and the counts that the host works out for them.
#include "gen/lower/lowering.h"

// Each block of a launch that needs a workspace has its own, so there are no more of them than fill a large device.
enum { MOST_BLOCKS_WITH_WORKSPACE = 1024 };

const Expr *task_length(Pool *pool, const Nest *loop) {
  return loop->task_length ? loop->task_length : expr_integer(pool, step_of(loop));
}

const Expr *count_steps(Pool *pool, const Nest *loop) {
  const Expr *one = expr_integer(pool, 1),
             *extent = expr_binary(pool, OP_MAX, loop->index->extent, expr_integer(pool, 0));
  if (loop->unrolled || (step_of(loop) == 1 && !loop->task_length)) return loop->unrolled ? one : extent;
  const Expr *last =
      expr_binary(pool, OP_FLOOR_DIVIDE, expr_binary(pool, OP_SUBTRACT, extent, one), task_length(pool, loop));
  const Expr *steps = expr_binary(pool, OP_ADD, last, one);
  expr_suggest_name(steps, format(pool->arena, "%s_steps", loop->index->name), true);
  return steps;
}

const Expr *count_tasks(Pool *pool, Phase phase) {
  const Expr *tasks = expr_integer(pool, 1);
  FOR_EACH (const Nest *, loop, phase.task_loops)
    tasks = expr_binary(pool, OP_COUNT_PRODUCT, tasks, count_steps(pool, loop));
  expr_suggest_name(tasks, "tasks", true);
  return tasks;
}

// A library function of the sizes may give an extent, on which the device must agree with the host to the last bit. So
// the host works out each integer or truth that comes of one.
static Exprs find_given(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Exprs roots = {0}, given = {0};
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    for (int at = 0; at < tensor->rank; at++) PUSH(arena, roots, tensor->dimensions[at]);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->calls && is_static(node)) PUSH(arena, roots, node);
    FOR_EACH (const Index *, axis, stage->axes) PUSH(arena, roots, axis->extent);
    if (stage->scan) PUSH(arena, roots, stage->scan->index->extent);
  }
  const Exprs nodes = postorder(arena, roots.items, roots.count);
  FOR_EACH (const Expr *, node, nodes)
    if (node->calls && is_static(node) && !is_real(type_of(node)) && is_real(type_of(node->operands[0])) &&
        given.count < CKGEN_MAX_GIVEN)
      PUSH(arena, given, node);
  return given;
}

static void declare_given(Lowering *lowering, Exprs given) {
  FOR_EACH (const Expr *, value, given) {
    Instruction *parameter = build_parameter(&lowering->builder, "given", type_of(value), CKGEN_I64);
    parameter->is_data = true;
    map_put(lowering->arena, &lowering->given, value, parameter);
  }
}

Lowering start_launch(Arena *arena, const Schedule *schedule, const Routines *routines, Exprs given) {
  Lowering lowering = start_lowering(arena, schedule, routines);
  declare_given(&lowering, given);
  return lowering;
}

GridProgram lower_launches(Arena *arena, const Schedule *schedule, const Routines *routines,
                           LaunchLowering *lower_launch) {
  Pool *pool = schedule->kernel->pool;
  const Expr *zero = expr_integer(pool, 0), *overflows = expr_truth(pool, false);
  GridProgram program = {.schedule = schedule, .given = find_given(schedule->kernel)};
  Exprs counts = {0}, own_bytes = {0};
  Workspace bytes = {0};
  FOR_EACH (Phase, phase, schedule->phases) {
    Launch launch = lower_launch(start_launch(arena, schedule, routines, program.given), program.given, phase, &bytes);
    const Expr *tasks = count_tasks(pool, phase);
    PUSH(arena, counts, tasks);
    const Machine *machine = schedule->machine;
    const int most = machine->workers            ? machine->workers
                     : bytes.share_bytes == zero ? machine->most_blocks
                                                 : MOST_BLOCKS_WITH_WORKSPACE;
    launch.blocks = expr_binary(pool, OP_MIN, tasks, expr_integer(pool, most));
    PUSH(arena, own_bytes, expr_binary(pool, OP_COUNT_PRODUCT, bytes.share_bytes, launch.blocks));
    overflows = expr_binary(pool, OP_OR, overflows, expr_binary(pool, OP_LESS, tasks, zero));
    PUSH(arena, program.launches, launch);
  }
  program.workspace_bytes = expr_select(pool, overflows, expr_integer(pool, -1), total_bytes(pool, &bytes, own_bytes));
  PUSH(arena, counts, program.workspace_bytes);
  program.is_small =
      schedule->machine->narrows_indices ? is_small_call(schedule->kernel, counts) : expr_truth(pool, false);
  return program;
}
