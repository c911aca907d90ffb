// Lowers a schedule for blocks of threads. Each phase is a launch, whose blocks take its tasks in turn.
#include "gen/lower/lowering.h"
#include "gen/schedule/threads.h"

// The launcher refuses a number of tasks that overflows, so here the product is a plain one.
static void lower_tasks(Lowering *lowering, Nests loops, Instruction *block, Instruction *blocks) {
  Builder *builder = &lowering->builder;
  Instruction **steps = NEW_ARRAY(lowering->arena, Instruction *, loops.count), *tasks = build_integer(builder, 1);
  FOR_EACH (const Nest *, loop, loops) {
    steps[loop_at] = lower_expr(lowering, count_steps(lowering->kernel->pool, loop)).value;
    steps[loop_at]->is_index |= lowering->machine->narrows_indices && steps[loop_at]->op != OP_CONSTANT;
    tasks = build_binary(builder, OP_MULTIPLY, tasks, steps[loop_at]);
  }
  Instruction *loop = open_loop(builder, "task", block, named(lowering, tasks, "tasks", ""), 1), *rest = loop->counter;
  loop->operands[2] = blocks;
  Cursor innermost = {0};
  for (int at = loops.count - 1; at >= 0 && !is_number(tasks, 0); at--) {
    const Nest *own = loops.items[at];
    Instruction *step = is_number(steps[at], 1) ? build_integer(builder, 0)
                        : at                    ? build_binary(builder, OP_REMAINDER, rest, steps[at])
                                                : rest;
    Instruction *origin = build_binary(builder, OP_MULTIPLY, step, build_integer(builder, step_of(own)));
    const Cursor cursor = spread_cursor(lowering, own, origin, lower_extent(lowering, own));
    place_cursor(lowering, own->index, cursor);
    if (own == LAST(loops)) innermost = cursor;
    rest = build_binary(builder, OP_QUOTIENT, rest, steps[at]);
  }
  if (!is_number(tasks, 0)) {
    open_bulk_copies(lowering);
    lower_body(lowering, LAST(loops), innermost, false);
    close_bulk_copies(lowering);
  }
  close_block(builder);
}

static bool passes_through_memory(const Schedule *schedule, const Nest *root) {
  FOR_EACH (const Home *, home, schedule->homes.list) {
    int uses = 0, stores = 0;
    FOR_EACH (Use, use, home->uses) {
      uses += encloses(root, use.leaf);
      stores += encloses(root, use.leaf) && use.access->writes;
    }
    if (home->kind != HOME_REGISTERS && home->kind != HOME_STACK && stores && uses > 1) return true;
  }
  return false;
}

void require_alignment(Lowering *lowering, const Tensor *tensor, const Expr *count, int width) {
  FOR_EACH (Alignment, known, lowering->alignments)
    if (known.tensor == tensor && known.count == count && known.width == width) return;
  PUSH(lowering->arena, lowering->alignments, (Alignment){tensor, count, width});
}

static const Function *lower_alignment_test(const Lowering *launch, Exprs given) {
  Lowering lowering = start_launch(launch->arena, launch->schedule, launch->routines, given);
  Builder *builder = &lowering.builder;
  Instruction *all = build_constant(builder, TYPE_BOOL, (Number){.integer = 1});
  Map seen = {0};
  FOR_EACH (Alignment, need, launch->alignments) {
    Instructions tests = {0}, counts = {0};
    if (need.count) PUSH(lowering.arena, counts, lower_expr(&lowering, need.count).value);
    if (need.tensor)
      PUSH(lowering.arena, tests,
           build(builder, (Instruction){.op = OP_IS_ALIGNED,
                                        .type = TYPE_BOOL,
                                        .operands = {pointer_to(&lowering, need.tensor)}}));
    for (int at = 0; need.tensor && need.tensor->strided && at < need.tensor->rank - 1; at++)
      PUSH(lowering.arena, counts, stride_of(&lowering, need.tensor, at));
    FOR_EACH (Instruction *, count, counts)
      PUSH(lowering.arena, tests,
           build_binary(builder, OP_EQUAL,
                        build_binary(builder, OP_BIT_AND, count, build_integer(builder, need.width - 1)),
                        build_integer(builder, 0)));
    FOR_EACH (Instruction *, test, tests) {
      if (!map_get(&seen, test)) all = build_binary(builder, OP_AND, all, test);
      map_put(lowering.arena, &seen, test, test);
    }
  }
  append(builder, (Instruction){.op = OP_RETURN, .operands = {all}});
  finish_function(builder);
  return builder->function;
}

static Launch lower_launch(Lowering lowering, Exprs given, Phase phase, Workspace *bytes) {
  Builder *builder = &lowering.builder;
  const Nest *root = lowering.root = phase.roots.items[0];
  Instruction *workspace = build_parameter(builder, "workspace", TYPE_POINTER, CKGEN_U8);
  lowering.aligned = build_parameter(builder, "aligned", TYPE_BOOL, CKGEN_U8);
  lowering.thread = build_parameter(builder, "thread", TYPE_I64, CKGEN_I64);
  Instruction *block = build_parameter(builder, "block", TYPE_I64, CKGEN_I64),
              *blocks = build_parameter(builder, "blocks", TYPE_I64, CKGEN_I64);
  lowering.scratch = append(builder, (Instruction){.op = OP_ARRAY,
                                                   .type = TYPE_POINTER,
                                                   .number.integer = root->block_threads,
                                                   .dtype = CKGEN_I64,
                                                   .name = "scratch"});
  lowering.passes_through_memory = passes_through_memory(lowering.schedule, root);
  const Instructions parameters = builder->function->parameters;
  for (int at = lowering.kernel->parameters.count; at < parameters.count; at++)
    parameters.items[at]->is_index =
        lowering.machine->narrows_indices && parameters.items[at]->type == TYPE_I64 && !parameters.items[at]->is_data;
  lay_out_workspace(&lowering, (Nests){lowering.schedule->leaves.items + root->first, root->last + 1 - root->first, 0},
                    workspace, block, bytes);
  if (phase.task_loops.count)
    lower_tasks(&lowering, phase.task_loops, block, blocks);
  else
    lower_nest(&lowering, root, false, NULL);
  finish_function(builder);
  delay_stores(lowering.arena, builder->function->body);
  keep_products(builder->function->body, lowering.exact);
  lift_arrays(lowering.arena, builder->function->body);
  if (lowering.machine->narrows_indices) mark_indices(lowering.arena, builder->function);
  verify_function(lowering.arena, builder->function);
  return (Launch){.function = builder->function,
                  .is_aligned = lowering.alignments.count ? lower_alignment_test(&lowering, given) : NULL,
                  .threads = root->block_threads};
}

GridProgram lower_grid(Arena *arena, const Schedule *schedule, const Routines *routines) {
  return lower_launches(arena, schedule, routines, lower_launch);
}
