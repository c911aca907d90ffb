// The invariants of each IR. They run after every pass, so a fault in the compiler is an error rather than a wrong
// kernel.
#include "gen/ir/loop.h"
#include "gen/ir/tensor.h"

// Tensor IR -----------------------------------------------------------------------------------------------------------

static void verify_node(Arena *arena, const Expr *node, const bool *defined) {
  const OpInfo *info = op_info(op_of(node));
  EXPECT(arena, op_of(node) < OP_PARAMETER && op_of(node) != OP_ARGUMENT);
  EXPECT(arena, info->operands == VARIADIC || info->operands == node->count);
  if (op_of(node) == OP_READ) {
    const Tensor *tensor = node->head.tensor;
    EXPECT(arena, defined[tensor->id] && node->count == 1 + tensor->rank && type_of(read_guard(node)) == TYPE_BOOL);
    for (int at = 0; at < tensor->rank; at++) EXPECT(arena, type_of(read_subscripts(node)[at]) == TYPE_I64);
  }
  if (op_of(node) == OP_SELECT)
    EXPECT(arena, type_of(node->operands[0]) == TYPE_BOOL && type_of(node->operands[1]) == type_of(node->operands[2]));
  if (info->kind == KIND_ARITHMETIC || info->kind == KIND_COMPARISON)
    for (int at = 1; at < node->count && op_of(node) != OP_LDEXP; at++)
      EXPECT(arena, type_of(node->operands[at]) == type_of(node->operands[0]));
}

static void verify_bound(Arena *arena, const Stage *stage, const Expr *expr) {
  FOR_EACH (const Index *, index, expr->free)
    EXPECT(arena, has_index(stage->axes, index) || (stage->scan && stage->scan->index == index));
}

static void verify_stage(Arena *arena, const Stage *stage, const bool *defined, bool normal) {
  EXPECT(arena, stage->target->role != ROLE_IN && stage->axes.count <= MAX_AXES && type_of(stage->guard) == TYPE_BOOL);
  EXPECT(arena, type_of(stage->body) == stage->target->type || stage->reduction == REDUCE_ARGMAX);
  EXPECT(arena, normal ? !stage->combines && !stage->reduced == !stage->reduction : !stage->reduction);
  FOR_EACH (const Index *, axis, stage->axes) {
    EXPECT(arena, find_index(stage->axes, axis) == axis_at);
    EXPECT(arena, bound_of(axis) || is_reduced(stage, axis_at) || stage->target->role == ROLE_CARRY);
    verify_bound(arena, stage, axis->extent);
  }
  for (int at = 0; at < stage->target->rank; at++) verify_bound(arena, stage, stage->subscripts[at]);
  verify_bound(arena, stage, stage->guard);
  verify_bound(arena, stage, stage->body);
  const Exprs nodes = stage_nodes(arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    verify_node(arena, node, defined);
    EXPECT(arena, op_of(node) != OP_REDUCE || !has_index(stage->axes, node->head.index));
  }
}

void verify_kernel(const Kernel *kernel, bool normal) {
  Arena *arena = arena_scratch(kernel->pool->arena);
  bool *defined = NEW_ARRAY(arena, bool, kernel->tensors.count);
  FOR_EACH (const Tensor *, tensor, kernel->tensors) {
    EXPECT(arena, tensor->id == tensor_at);
    defined[tensor_at] = tensor->role == ROLE_IN || tensor->role == ROLE_INOUT;
  }
  FOR_EACH (InPlacePair, pair, kernel->seeded) defined[pair.output] = true;
  Map ended = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Scan *previous = stage_at ? kernel->stages.items[stage_at - 1]->scan : NULL;
    if (previous && previous != stage->scan && previous != outermost(stage->scan))
      map_put(arena, &ended, previous, previous);
    if (previous && outermost(previous) != outermost(stage->scan))
      map_put(arena, &ended, outermost(previous), previous);
    EXPECT(arena, !map_get(&ended, stage->scan) && !map_get(&ended, outermost(stage->scan)));
    defined[stage->target->id] |= stage->accumulates;
    verify_stage(arena, stage, defined, normal);
    defined[stage->target->id] = true;
  }
  FOR_EACH (const Tensor *, tensor, kernel->tensors) EXPECT(arena, !is_output(tensor) || defined[tensor_at]);
  arena_clear(arena);
}

// Loop IR -------------------------------------------------------------------------------------------------------------

static void verify_types(Arena *arena, const Instruction *instruction) {
  const OpKind kind = op_info(instruction->op)->kind;
  const Instruction *a = instruction->operands[0], *b = instruction->operands[1],
                    *mask = instruction->operands[ACCESS_MASK];
  EXPECT(arena, instruction->varying || (instruction->type != TYPE_I32 && instruction->type != TYPE_I16));
  if (kind == KIND_ARITHMETIC || kind == KIND_COMPARISON) {
    EXPECT(arena, a && a->varying == instruction->varying &&
                      instruction->type == (kind == KIND_COMPARISON ? TYPE_BOOL : a->type));
    EXPECT(arena, !b || b->op == OP_CONSTANT ||
                      (b->varying == a->varying && (b->type == a->type || instruction->op == OP_LDEXP)));
  } else if (instruction->op == OP_LOAD_GROUP || instruction->op == OP_STORE_GROUP) {
    EXPECT(arena, a && a->type == TYPE_POINTER && mask && mask->type == TYPE_I64 && is_group_size(instruction->width));
  } else if (is_access(instruction->op)) {
    const Instruction *value = instruction->operands[ACCESS_VALUE];
    EXPECT(arena, a && a->type == TYPE_POINTER && b && b->type == TYPE_I64 && !b->varying);
    EXPECT(arena,
           !mask || (has_live_count(instruction) ? mask->type == TYPE_I64
                                                 : mask->type == TYPE_BOOL && mask->varying == instruction->varying));
    EXPECT(arena, is_load(instruction->op) || (!a->constant && value && value->type == instruction->type &&
                                               value->varying == instruction->varying));
  } else if (instruction->op == OP_SET) {
    EXPECT(arena, a && b && a->op == OP_VARIABLE && a->type == b->type && a->varying == b->varying);
  } else if (instruction->op == OP_LOOP) {
    EXPECT(arena, (a ? !a->varying : instruction->resumes != NULL) && b && !b->varying);
  } else if (instruction->op == OP_IF) {
    EXPECT(arena, a && a->type == TYPE_BOOL && !a->varying);
  } else if (instruction->op == OP_RUN) {
    const Instruction *result = result_of(instruction->callee);
    EXPECT(arena,
           a ? result && a->op == OP_VARIABLE && a->type == result->type && a->varying == result->varying : !result);
    EXPECT(arena, instruction->arguments.count == instruction->callee->parameters.count);
    FOR_EACH (const Instruction *, parameter, instruction->callee->parameters) {
      const Instruction *argument = instruction->arguments.items[parameter_at];
      EXPECT(arena, argument->type == parameter->type && argument->varying == parameter->varying);
      EXPECT(arena, parameter->op != OP_VARIABLE || argument->op == OP_VARIABLE);
    }
  }
}

static void verify_block(Arena *arena, const Block *block, bool *visible) {
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    for (int at = 0; at < count_inputs(instruction); at++) {
      const Instruction *operand = input_of(instruction, at);
      EXPECT(arena, !operand || visible[operand->id] ||
                        (op_info(operand->op)->kind == KIND_LEAF && operand->op != OP_COUNTER));
    }
    EXPECT(arena, !instruction->resumes || visible[instruction->resumes->id]);
    verify_types(arena, instruction);
    if (instruction->counter) visible[instruction->counter->id] = true;
    if (instruction->body) verify_block(arena, instruction->body, visible);
    if (instruction->counter) visible[instruction->counter->id] = false;
    visible[instruction->id] = true;
  }
  FOR_EACH (const Instruction *, instruction, block->instructions) visible[instruction->id] = false;
}

void verify_function(Arena *arena, const Function *function) {
  bool *visible = NEW_ARRAY(arena, bool, function->instruction_count);
  FOR_EACH (const Instruction *, parameter, function->parameters) visible[parameter->id] = true;
  verify_block(arena, function->body, visible);
  FOR_EACH (const Function *, part, function->parts) verify_function(arena, part);
}
