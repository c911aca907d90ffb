// Makes one load of two reads of inputs.
//
// The new load is made now, so the current stage must itself read the inputs. A value that an earlier stage loaded and
// passed on is no proof of that, since an output in the input's place may have been stored since.
#include "gen/lower/lowering.h"

// The load that an expression is, if it reads an input; otherwise NULL.
static Instruction *input_load(Lowering *lowering, const Expr *expr) {
  Instruction *value = expr->head.tensor && expr->head.tensor->role == ROLE_IN && !expr->head.tensor->elements
                           ? lower_expr(lowering, expr).value
                           : NULL;
  return value && value->op == OP_LOAD ? value : NULL;
}

static Instruction *load_for_both(Builder *builder, Instruction load, const Instruction *a, const Instruction *b) {
  return build_load(builder, load, a->block->depth > b->block->depth ? a->block : b->block, 0, NULL);
}

// A last term that both offsets have stays outside the choice, which can then leave that term's loop.
static Instruction *choose_offset(Builder *builder, Instruction *condition, Instruction *then, Instruction *otherwise) {
  Instruction *zero = build_integer(builder, 0), *last = then->op == OP_ADD ? then->operands[1] : then;
  if (last != (otherwise->op == OP_ADD ? otherwise->operands[1] : otherwise))
    return build_select(builder, condition, then, otherwise);
  Instruction *start = build_select(builder, condition, then == last ? zero : then->operands[0],
                                    otherwise == last ? zero : otherwise->operands[0]);
  suggest_name(start, "at_source");
  return build_binary(builder, OP_ADD, start, last);
}

Instruction *load_either(Lowering *lowering, const Expr *choice, Instruction *condition) {
  Builder *builder = &lowering->builder;
  const Instruction *then = input_load(lowering, choice->operands[1]),
                    *otherwise = input_load(lowering, choice->operands[2]);
  if (condition->varying || condition->op == OP_CONSTANT || !then || !otherwise || !then->varying ||
      !otherwise->varying || then->dtype != otherwise->dtype || then->number.integer != otherwise->number.integer)
    return NULL;
  Instruction *mask = otherwise->operands[ACCESS_MASK], *own = then->operands[ACCESS_MASK];
  if (own != mask &&
      own != build_varying(builder, TYPE_BOOL, mask ? build_binary(builder, OP_AND, mask, condition) : condition))
    return NULL;
  Instruction load = {.op = OP_LOAD, .type = then->type, .varying = true, .number = then->number, .dtype = then->dtype};
  load.operands[ACCESS_POINTER] = build_pointer_choice(builder, condition, then->operands[ACCESS_POINTER],
                                                       otherwise->operands[ACCESS_POINTER], "source");
  load.operands[ACCESS_OFFSET] =
      choose_offset(builder, condition, then->operands[ACCESS_OFFSET], otherwise->operands[ACCESS_OFFSET]);
  load.operands[ACCESS_MASK] = mask;
  return load_for_both(builder, load, then, otherwise);
}

static Instruction *uniform_byte(Lowering *lowering, const Expr *expr) {
  Instruction *load = input_load(lowering, expr);
  return load && load->dtype == CKGEN_U8 && !load->varying && !load->operands[ACCESS_MASK] ? load : NULL;
}

// What an expression is 256 times, or NULL.
static const Expr *high_byte(const Expr *expr) {
  if (op_of(expr) == OP_SHIFT_LEFT) return is_integer_constant(expr->operands[1], 8) ? expr->operands[0] : NULL;
  for (int side = 0; side < 2 && op_of(expr) == OP_MULTIPLY; side++)
    if (is_integer_constant(expr->operands[side], 256)) return expr->operands[1 - side];
  return NULL;
}

Instruction *load_pair(Lowering *lowering, const Expr *sum) {
  if (op_of(sum) != OP_ADD && op_of(sum) != OP_BIT_OR) return NULL;
  const int side = high_byte(sum->operands[1]) != NULL;
  const Expr *shifted = high_byte(sum->operands[side]);
  const Instruction *high = shifted ? uniform_byte(lowering, shifted) : NULL,
                    *low = high ? uniform_byte(lowering, sum->operands[1 - side]) : NULL;
  if (!low || (uint64_t)high->number.integer - (uint64_t)low->number.integer != 1 ||
      high->operands[ACCESS_POINTER] != low->operands[ACCESS_POINTER] ||
      high->operands[ACCESS_OFFSET] != low->operands[ACCESS_OFFSET])
    return NULL;
  const Instruction pair = {.op = OP_LOAD_PAIR,
                            .type = low->type,
                            .operands = {low->operands[ACCESS_POINTER], low->operands[ACCESS_OFFSET]},
                            .number = low->number,
                            .dtype = CKGEN_U8};
  return load_for_both(&lowering->builder, pair, low, high);
}
