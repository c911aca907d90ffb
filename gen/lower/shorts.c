// Makes integers in 16-bit lanes too, where their low bits are enough. One register then holds two copies, so the first
// of each pair does the work and the store of both, and the second's values die. Pixels and samples gain most.
#include "gen/lower/lowering.h"

enum { SIGN_SHIFT = 15, DEEPEST_TEST = 4 };

static bool fits_short(Range range) { return range_within(range, INT16_MIN, INT16_MAX); }

static bool leads_a_pair(const Lowering *lowering) {
  const Cursor *cursor = lowering->leaf && lowering->leaf->profile->has_shorts ? lane_cursor(lowering) : NULL;
  return cursor && lowering->machine->has_short_lanes && has_narrow_lanes(lowering) && cursor->copy % 2 == 0 &&
         cursor->copy + 1 < cursor->end && !cursor->masks && (!cursor->last_mask || cursor->copy + 2 < cursor->copies);
}

bool widen_to_pair(const Lowering *lowering, Instruction *access) {
  if ((access->op != OP_LOAD && access->op != OP_STORE) || access->type != TYPE_I32 || access->operands[ACCESS_MASK] ||
      ckgen_dtype(access->dtype)->bytes > 2 || !leads_a_pair(lowering))
    return false;
  access->type = TYPE_I16;
  return true;
}

Instruction *short_bits(Lowering *lowering, Lowered integer) {
  return integer.value->varying ? integer.pair : build_varying(&lowering->builder, TYPE_I16, integer.value);
}

static Instruction *build_short(Lowering *lowering, Op op, Instruction *a, Instruction *b) {
  return build(&lowering->builder, (Instruction){.op = op, .type = TYPE_I16, .varying = true, .operands = {a, b}});
}

// `a - b`, if that fits; or NULL.
static Instruction *subtract_shorts(Lowering *lowering, const Expr *a, const Expr *b) {
  bool wraps;
  if (type_of(a) != TYPE_I64 ||
      !range_within(range_of_op(OP_SUBTRACT, (Range[]){a->range, b->range}, &wraps), -INT16_MAX, INT16_MAX))
    return NULL;
  Instruction *first = short_bits(lowering, lower_expr(lowering, a)),
              *second = short_bits(lowering, lower_expr(lowering, b));
  return first && second ? build_short(lowering, OP_SUBTRACT, first, second) : NULL;
}

// Lanes whose sign bits tell where a test holds; or NULL.
static Instruction *sign_of_test(Lowering *lowering, const Expr *test, int depth) {
  const Op op = op_of(test);
  Instruction *ones = build_integer(&lowering->builder, -1);
  if (op == OP_AND || op == OP_OR || op == OP_NOT) {
    Instruction *a = depth ? sign_of_test(lowering, test->operands[0], depth - 1) : NULL,
                *b = a && op != OP_NOT ? sign_of_test(lowering, test->operands[1], depth - 1) : ones;
    return a && b ? build_short(lowering,
                                op == OP_AND  ? OP_BIT_AND
                                : op == OP_OR ? OP_BIT_OR
                                              : OP_BIT_XOR,
                                a, b)
                  : NULL;
  }
  if (op < OP_LESS || op > OP_NOT_EQUAL) return NULL;
  const bool mirrors = op == OP_GREATER || op == OP_LESS_EQUAL;
  Instruction *difference = subtract_shorts(lowering, test->operands[mirrors], test->operands[!mirrors]);
  if (!difference || op == OP_LESS || op == OP_GREATER) return difference;
  if (op != OP_EQUAL && op != OP_NOT_EQUAL) return build_short(lowering, OP_BIT_XOR, difference, ones);
  Instruction *distance = build_short(lowering, OP_ABS, difference, NULL);
  return op == OP_EQUAL ? build_short(lowering, OP_ADD, distance, ones)
                        : build_short(lowering, OP_NEGATE, distance, NULL);
}

static Instruction *choose_short(Lowering *lowering, const Expr *test, Instruction *then, Instruction *otherwise) {
  Instruction *sign = sign_of_test(lowering, test, DEEPEST_TEST);
  if (!sign) return NULL;
  Instruction *mask = build_short(lowering, OP_SHIFT_RIGHT, sign, build_integer(&lowering->builder, SIGN_SHIFT));
  return build_short(lowering, OP_BIT_XOR, otherwise,
                     build_short(lowering, OP_BIT_AND, build_short(lowering, OP_BIT_XOR, then, otherwise), mask));
}

Instruction *lower_short_op(Lowering *lowering, const Expr *expr, const Lowered *operands, Instruction model) {
  if (!leads_a_pair(lowering) || type_of(expr->operands[expr->count - 1]) != TYPE_I64) return NULL;
  const int first = model.op == OP_SELECT;
  Instruction *a = short_bits(lowering, operands[first]),
              *b = expr->count > 1 ? short_bits(lowering, operands[first + 1]) : NULL, *count = model.operands[1];
  if (!a || (expr->count > 1 && !b)) return NULL;
  const Range range = expr->operands[first]->range;
  const bool is_short_shift = b && count->op == OP_CONSTANT && count->number.integer <= SIGN_SHIFT;
  switch (model.op) {
  case OP_BIT_AND: return build_short(lowering, model.op, a, count->op == OP_CONSTANT ? count : b); // it may be a `%`
  case OP_NEGATE:
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
  case OP_BIT_OR:
  case OP_BIT_XOR: return build_short(lowering, model.op, a, b);
  case OP_SHIFT_LEFT: return is_short_shift ? build_short(lowering, model.op, a, count) : NULL;
  case OP_SHIFT_RIGHT:
    if (!is_short_shift || (!fits_short(range) && !range_within(range, 0, UINT16_MAX))) return NULL;
    return build_short(lowering, fits_short(range) ? model.op : OP_SHIFT_RIGHT_UNSIGNED, a, count);
  case OP_ABS:
  case OP_MIN:
  case OP_MAX:
    return fits_short(range) && fits_short(expr->operands[expr->count - 1]->range)
               ? build_short(lowering, model.op, a, b)
               : NULL;
  case OP_SELECT:
    if (model.operands[0]->op == OP_CONSTANT) return is_number(model.operands[0], 1) ? a : b;
    return choose_short(lowering, expr->operands[0], a, b);
  default: return NULL;
  }
}
