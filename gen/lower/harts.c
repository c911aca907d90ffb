// Lowers a schedule for harts whose caches are not coherent. Each phase is a launch, and each hart has a share of it.
//
// A tensor goes through the caches if every line that is written belongs to one task. That depends on its address and
// its sizes, so the launch measures each tensor that it touches, and is told which of them are shared.
#include "gen/ir/packing.h"
#include "gen/lower/storage.h"

enum { MOST_SPANS = 62 };

// Spans ---------------------------------------------------------------------------------------------------------------

static bool is_in(Nests leaves, const Nest *leaf) {
  return leaf->first >= leaves.items[0]->first && leaf->first <= LAST(leaves)->first;
}

static bool is_written(const Home *home, Nests leaves) {
  for (int at = 0; home && at < home->uses.count; at++)
    if (home->uses.items[at].access->writes && is_in(leaves, home->uses.items[at].leaf)) return true;
  return false;
}

// A temporary is row-major, but with its `innermost` dimension last.
static int dimension_at(const Home *home, int place) {
  return place == home->tensor->rank - 1 ? home->innermost : place + (place >= home->innermost);
}

// The place in memory order of a dimension that every use subscripts by the loop's index, or -1.
static int place_of_loop(const Home *home, Nests leaves, const Nest *loop) {
  for (int place = 0; place < home->tensor->rank; place++) {
    bool holds = true;
    FOR_EACH (Use, use, home->uses)
      holds &= !is_in(leaves, use.leaf) || bare_index(use.access->subscripts[dimension_at(home, place)]) == loop->index;
    if (holds) return place;
  }
  return -1;
}

// Counts of bytes that must all be whole lines for no two tasks to write the same one, beside a tensor's strides.
static Exprs find_grains(Pool *pool, const Home *home, Phase phase, Nests leaves) {
  const int rank = home->tensor->rank;
  const Nest *finest = NULL;
  int last = -1;
  Exprs grains = {0};
  FOR_EACH (const Nest *, loop, phase.task_loops) {
    const int place = place_of_loop(home, leaves, loop);
    if (place < 0) {
      PUSH(pool->arena, grains, expr_integer(pool, 1));
      return grains;
    }
    if (place > last) finest = loop;
    last = (int)greater(last, place);
  }
  const Expr *bytes = expr_integer(pool, ckgen_dtype(home->tensor->dtype)->bytes);
  for (int place = rank - 1; place >= (home->tensor->strided ? rank - 1 : last) && finest; place--) {
    if (place == last) PUSH(pool->arena, grains, expr_binary(pool, OP_COUNT_PRODUCT, bytes, task_length(pool, finest)));
    bytes = expr_binary(pool, OP_COUNT_PRODUCT, bytes, kept_count(pool, home, dimension_at(home, place)));
  }
  // The last line of a whole tensor may be partial. The launch sees whether another tensor has the rest of it.
  if (last > 0 || home->tensor->strided) PUSH(pool->arena, grains, bytes);
  return grains;
}

static Instruction *stride_bytes(Lowering *lowering, const Tensor *tensor, int dimension) {
  Builder *builder = &lowering->builder;
  return build(builder, (Instruction){.op = OP_MULTIPLY,
                                      .type = TYPE_I64,
                                      .wraps = true,
                                      .operands = {stride_of(lowering, tensor, dimension),
                                                   build_integer(builder, ckgen_dtype(tensor->dtype)->bytes)}});
}

// The bytes from a parameter's first to its last. Those of an empty strided one do not matter.
static Instruction *measure_reach(Lowering *lowering, const Tensor *tensor) {
  Builder *builder = &lowering->builder;
  const int outer = tensor->strided ? tensor->rank - 1 : 0;
  Instruction *reach = lower_expr(lowering, given_bytes(lowering->kernel->pool, tensor, outer)).value;
  for (int at = 0; at < outer; at++) {
    Instruction *steps = build_binary(builder, OP_SUBTRACT, lower_expr(lowering, tensor->dimensions[at]).value,
                                      build_integer(builder, 1));
    Instruction *more = build(builder, (Instruction){.op = OP_MULTIPLY,
                                                     .type = TYPE_I64,
                                                     .wraps = true,
                                                     .operands = {steps, stride_bytes(lowering, tensor, at)}});
    reach = build(builder, (Instruction){.op = OP_ADD, .type = TYPE_I64, .wraps = true, .operands = {reach, more}});
  }
  return reach;
}

static void add_span(Lowering *measurer, Launch *launch, const Tensor *tensor, Phase phase, Nests leaves) {
  Builder *builder = &measurer->builder;
  const Home *home = map_get(&measurer->schedule->homes.by_tensor, tensor);
  Instruction *grain = build_integer(builder, -1);
  // Several views may store to one line, so a record's are never taken to be a hart's own.
  if (tensor->role == ROLE_INOUT && measurer->kernel->records.items[tensor->id]) {
    grain = build_integer(builder, 1);
    launch->usually_shared |= INT64_C(1) << launch->spans.count;
  } else if (is_written(home, leaves)) {
    const Exprs grains = find_grains(measurer->kernel->pool, home, phase, leaves);
    bool never_holds = false;
    grain = NULL;
    FOR_EACH (const Expr *, bytes, grains) {
      never_holds |= is_constant(bytes) && integer_of(bytes) % measurer->machine->incoherent_bytes;
      Instruction *own = lower_expr(measurer, bytes).value;
      grain = grain ? build_binary(builder, OP_BIT_OR, grain, own) : own;
    }
    for (int at = 0; tensor->strided && at < tensor->rank - 1; at++)
      grain = build_binary(builder, OP_BIT_OR, grain, stride_bytes(measurer, tensor, at));
    grain = build_binary(builder, OP_BIT_AND, grain, build_integer(builder, measurer->machine->incoherent_bytes - 1));
    launch->usually_shared |= (int64_t)never_holds << launch->spans.count;
  }
  append(builder, (Instruction){.op = OP_RETURN,
                                .operands = {is_parameter(tensor) ? measure_reach(measurer, tensor)
                                                                  : build_integer(builder, 0)}});
  append(builder, (Instruction){.op = OP_RETURN, .operands = {grain}});
  PUSH(measurer->arena, launch->spans, is_parameter(tensor) ? tensor->id : -1);
}

// With more tensors than a word has bits, all of them count as shared.
static void find_spans(Lowering *lowering, Launch *launch, Exprs given, Phase phase, Nests leaves) {
  Arena *arena = lowering->arena;
  Tensors touched = {0};
  for (int at = 0; at < lowering->kernel->parameters.count; at++) {
    const Tensor *tensor = lowering->kernel->tensors.items[at];
    if (!is_by_value(tensor) && storage_of(lowering, tensor)->parameter->live) PUSH(arena, touched, tensor);
  }
  Map seen = {0};
  FOR_EACH (const Nest *, leaf, leaves) {
    const Home *home = map_get(&lowering->schedule->homes.by_tensor, leaf->profile->stage->target);
    if (home->kind == HOME_WORKSPACE && !map_get(&seen, home)) PUSH(arena, touched, home->tensor);
    map_put(arena, &seen, home, home);
  }
  Lowering measurer = start_launch(arena, lowering->schedule, lowering->routines, given);
  const bool are_too_many = touched.count > MOST_SPANS;
  launch->usually_shared = are_too_many;
  FOR_EACH (const Tensor *, tensor, touched) {
    pointer_to(lowering, tensor)->sharing = UINT64_C(1) << launch->spans.count;
    if (!are_too_many) add_span(&measurer, launch, tensor, phase, leaves);
  }
  FOR_EACH (const Tensor *, tensor, lowering->kernel->tensors)
    if (tensor->is_view)
      pointer_to(lowering, tensor)->sharing =
          pointer_to(lowering, lowering->kernel->tensors.items[tensor->owner])->sharing;
  finish_function(&measurer.builder);
  launch->measure = measurer.builder.function;
}

// Launches ------------------------------------------------------------------------------------------------------------

static Launch lower_launch(Lowering lowering, Exprs given, Phase phase, Workspace *bytes) {
  Builder *builder = &lowering.builder;
  const int first = phase.roots.items[0]->first;
  const Nests leaves = {lowering.schedule->leaves.items + first, LAST(phase.roots)->last + 1 - first, 0};
  Instruction *workspace = build_parameter(builder, "workspace", TYPE_POINTER, CKGEN_U8);
  Instruction *share = build_parameter(builder, "share", TYPE_I64, CKGEN_I64);
  Instruction *shares = build_parameter(builder, "shares", TYPE_I64, CKGEN_I64);
  lay_out_workspace(&lowering, leaves, workspace, share, bytes);
  lower_share(&lowering, phase, share, shares);
  finish_function(builder);
  load_early(lowering.arena, builder->function->body);
  verify_function(lowering.arena, builder->function);
  Launch launch = {.function = builder->function, .threads = 1};
  if (phase.task_loops.count) find_spans(&lowering, &launch, given, phase, leaves);
  return launch;
}

GridProgram lower_harts(Arena *arena, const Schedule *schedule, const Routines *routines) {
  return lower_launches(arena, schedule, routines, lower_launch);
}
