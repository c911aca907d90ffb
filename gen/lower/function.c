// Lowers built-in functions to the prelude's routines or to a library.
//
// A polynomial is one long chain, and a processor looks only so far ahead for other work. So where a stage has several
// copies, a routine takes them together and alternates between their chains.
#include "gen/lower/storage.h"

#include <math.h>

enum { MOST_BATCHED_FUNCTIONS = 8 }; // in a stage, each of whose arguments is walked once more

static Lowering start_routine(const Lowering *caller, const char *name, Op op, int lanes) {
  Lowering lowering = {.arena = caller->arena, .exact = true};
  lowering.builder = start_function(caller->arena, name, caller->builder.function->real, lanes);
  lowering.arguments = NEW_ARRAY(caller->arena, Instruction *, op_info(op)->operands);
  return lowering;
}

static const Function *define_routine(Lowering *caller, const char *name, Op op, bool on_lanes, const Expr *body) {
  const Type real = caller->builder.function->real;
  Lowering lowering = start_routine(caller, name, op, on_lanes ? caller->builder.function->lanes : 1);
  for (int at = 0; at < op_info(op)->operands; at++) {
    lowering.arguments[at] = build_parameter(&lowering.builder, at ? "y" : "x", real, dtype_of_real(real));
    lowering.arguments[at]->varying = on_lanes;
  }
  append(&lowering.builder, (Instruction){.op = OP_RETURN, .operands = {lower_expr(&lowering, body).value}});
  finish_function(&lowering.builder);
  return lowering.builder.function;
}

static const Function *routine(Lowering *caller, Op op, bool on_lanes) {
  if (!caller->called[op][on_lanes])
    caller->called[op][on_lanes] =
        define_routine(caller, op_info(op)->name, op, on_lanes,
                       (on_lanes ? caller->routines->on_lanes : caller->routines->over_library)[op]);
  return caller->called[op][on_lanes];
}

// Where every real is in lanes, the back end may know a function by its name.
static const Function *device_routine(Lowering *caller, Op op) {
  const bool on_lanes = has_only_lanes(caller);
  const Expr *own = caller->routines->on_device[op];
  if (!caller->on_device[op])
    caller->on_device[op] =
        define_routine(caller, format(caller->arena, "%s%s", on_lanes ? "" : "own_", op_info(op)->name), op, on_lanes,
                       own ? own : caller->routines->on_lanes[op]);
  return caller->on_device[op];
}

static bool is_bounded(Op op) {
  return op == OP_SIN || op == OP_COS || op == OP_ASIN || op == OP_ACOS || op == OP_ATAN || op == OP_ATAN2 ||
         op == OP_TANH || op == OP_ERF || op == OP_ERFC;
}

// abs(sleef_f(x)) == inf ? f(x) : sleef_f(x)
static const Function *sleef_routine(Lowering *caller, Head head, bool on_lanes) {
  if (caller->over_sleef[head.op][on_lanes]) return caller->over_sleef[head.op][on_lanes];
  Pool *pool = caller->kernel->pool;
  const int count = op_info(head.op)->operands;
  const Expr *arguments[2];
  for (int at = 0; at < count; at++)
    arguments[at] = expr_make(pool, (Head){.op = OP_ARGUMENT, .type = head.type, .number.integer = at}, NULL, 0);
  head.library = LIBRARY_SLEEF;
  const Expr *quick = expr_make(pool, head, arguments, count);
  head.library = LIBRARY_C;
  const Expr *overflows =
      expr_binary(pool, OP_EQUAL, expr_unary(pool, OP_ABS, quick), expr_real(pool, head.type, INFINITY));
  const Expr *body = expr_select(pool, overflows, expr_make(pool, head, arguments, count), quick);
  const char *name = format(caller->arena, "sleef_%s", op_info(head.op)->name);
  return caller->over_sleef[head.op][on_lanes] = define_routine(caller, name, head.op, on_lanes, body);
}

// Whether the current stage has a term of the maximum that `top` reads, or that it takes with a constant.
static bool is_at_most(Lowering *lowering, const Expr *term, const Expr *top) {
  if (op_of(top) == OP_MAX && is_constant(top->operands[0])) top = top->operands[1];
  const Storage *storage = top->head.tensor ? storage_of(lowering, top->head.tensor) : NULL;
  if (!storage || storage->writers.count != 1) return false;
  const Stage *maximum = storage->writers.items[0]->profile->stage, *own = lowering->leaf->profile->stage;
  if (maximum->reduction != REDUCE_MAX || maximum->body != term || maximum->target->role != ROLE_LET ||
      !is_true(maximum->guard) || maximum->scan != own->scan ||
      !same_subscripts(maximum->subscripts, read_subscripts(top), maximum->target->rank))
    return false;
  FOR_EACH (const Index *, axis, maximum->axes)
    if (!has_index(own->axes, axis)) return false;
  FOR_EACH (Access, access, storage->writers.items[0]->profile->accesses)
    if (!access.aliased && access.tensor->role != ROLE_IN &&
        (access.tensor->role != ROLE_LET || access.tensor->is_revised))
      return false;
  return true;
}

// A softmax's exponentials cannot overflow, which saves much where no instruction scales.
static Op cheapest_function(Lowering *lowering, const Expr *call) {
  const Expr *drop = call->operands[0];
  const bool applies = op_of(call) == OP_EXP && lowering->routines->on_lanes[OP_EXP_OF_DROP] && lowering->leaf &&
                       !lowering->machine->scales && op_of(drop) == OP_SUBTRACT && !fused_product(drop);
  return applies && is_at_most(lowering, drop->operands[0], drop->operands[1]) ? OP_EXP_OF_DROP : op_of(call);
}

Instruction *lower_function(Lowering *lowering, const Expr *expr, Instruction model) {
  Builder *builder = &lowering->builder;
  const bool varying = model.operands[0]->varying || model.operands[expr->count - 1]->varying;
  const bool approximated = expr->head.library == LIBRARY_ANY && builder->function->lanes > 1;
  if (has_only_lanes(lowering) ||
      (lowering->root && model.type == TYPE_F32 && lowering->routines->on_device[model.op])) {
    model.callee = device_routine(lowering, model.op);
    model.op = OP_CALL;
  } else if (approximated && !varying) {
    // Another stage may have the same value on its lanes, and the C library would give other bits.
    model.operands[0] = build_varying(builder, model.type, model.operands[0]);
    return build_unary(builder, OP_FIRST_LANE, lower_function(lowering, expr, model));
  } else if (approximated || op_info(model.op)->kind == KIND_COMPOSITE) {
    model.callee = routine(lowering, approximated ? cheapest_function(lowering, expr) : model.op, varying);
    model.op = OP_CALL;
  } else if (expr->head.library == LIBRARY_SLEEF_THEN_C && !lowering->root && !is_bounded(model.op)) {
    model.callee = sleef_routine(lowering, expr->head, varying);
    model.op = OP_CALL;
  } else {
    model.library = is_sleef(expr->head.library) && !lowering->root ? LIBRARY_SLEEF : LIBRARY_C;
  }
  return build(builder, model);
}

// Batches -------------------------------------------------------------------------------------------------------------

// Replaces the first BATCH registers of an array by the function of each. Second arguments follow them.
static const Function *batch_routine(Lowering *caller, Op op) {
  if (caller->batched[op]) return caller->batched[op];
  Lowering lowering = start_routine(caller, format(caller->arena, "%s_x%d", op_info(op)->name, BATCH), op,
                                    caller->builder.function->lanes);
  Builder *builder = &lowering.builder;
  Instruction *array = build_parameter(builder, "x", TYPE_POINTER, dtype_of_real(builder->function->real));
  for (int at = 0; at < BATCH; at++) {
    builder->strand = at;
    lowering.stamp++;
    for (int operand = 0; operand < op_info(op)->operands; operand++)
      lowering.arguments[operand] = load_register(builder, array, operand * BATCH + at);
    store_register(builder, array, at, lower_expr(&lowering, caller->routines->on_lanes[op]).value);
  }
  finish_function(builder);
  alternate_strands(builder, BATCH);
  return caller->batched[op] = builder->function;
}

// The call that one copy makes. `arguments` are laid out as in the batch's array.
static Instruction call_of_copy(Lowering *lowering, Op op, Instruction *const *arguments, int copy) {
  return (Instruction){.op = OP_CALL,
                       .type = lowering->builder.function->real,
                       .varying = true,
                       .operands = {arguments[copy], op_info(op)->operands == 2 ? arguments[BATCH + copy] : NULL},
                       .callee = routine(lowering, op, true)};
}

// Makes the results known to the builder, which finds them when each copy asks for its own call.
static void call_batch(Lowering *lowering, Op op, Instruction *const *arguments) {
  Builder *builder = &lowering->builder;
  Instruction *array =
      apply_to_registers(builder, batch_routine(lowering, op), format(lowering->arena, "%s_batch", op_info(op)->name),
                         arguments, BATCH * op_info(op)->operands);
  for (int at = 0; at < BATCH; at++) {
    Instruction *result = load_register(builder, array, at);
    result->name = op_info(op)->name;
    know_value(builder, call_of_copy(lowering, op, arguments, at), result);
  }
}

// The chains of f64 are so long that a batch pays even with a branch or a second argument.
static bool can_batch(const Lowering *lowering, const Expr *node) {
  if (!is_function(op_of(node)) || node->head.library != LIBRARY_ANY) return false;
  return type_of(node) == TYPE_F64 || (node->count == 1 && !lowering->routines->on_lanes[op_of(node)]->calls);
}

static void batch_copies(Lowering *lowering, const Nest *leaf, const Expr *function) {
  Builder *builder = &lowering->builder;
  const Indices axes = leaf->profile->stage->axes;
  Instruction *arguments[2 * BATCH] = {0};
  int count = 0;
  first_copy(lowering, leaf, axes);
  const Op op = cheapest_function(lowering, function);
  do {
    bool fresh = false;
    for (int at = 0; at < function->count; at++) {
      Instruction *argument = lower_expr(lowering, function->operands[at]).value;
      fresh |= argument->varying && argument->block == builder->block;
      arguments[at * BATCH + count] = argument;
    }
    for (int at = count; fresh && at < function->count * BATCH; at += BATCH)
      arguments[at] = build_varying(builder, type_of(function), arguments[at]);
    fresh = fresh && !is_known(builder, call_of_copy(lowering, op, arguments, count));
    for (int at = 0; at < count; at++)
      fresh &= arguments[at] != arguments[count] || arguments[BATCH + at] != arguments[BATCH + count];
    count += fresh;
    if (count < BATCH) continue;
    call_batch(lowering, op, arguments);
    count = 0;
  } while (next_copy(lowering, axes));
}

void batch_functions(Lowering *lowering, const Nest *leaf) {
  Exprs functions = {0};
  const Exprs nodes = has_functions(leaf) && lowering->builder.function->lanes > 1 && !has_only_lanes(lowering)
                          ? postorder(lowering->arena, &leaf->profile->stage->body, 1)
                          : (Exprs){0};
  FOR_EACH (const Expr *, node, nodes) {
    if (op_of(node) == OP_REDUCE) return;
    if (can_batch(lowering, node)) PUSH(lowering->arena, functions, node);
  }
  for (int at = 0; at < functions.count && at < MOST_BATCHED_FUNCTIONS; at++)
    batch_copies(lowering, leaf, functions.items[at]);
}
