// Lowers expressions for the current copy of each index. This is where a costly choice becomes a branch.
#include "gen/ir/edges.h"
#include "gen/lower/lowering.h"

#include <float.h>
#include <math.h>

// Each level of branching may evaluate shared nodes twice.
enum { MAX_BRANCH_DEPTH = 4 };

typedef struct {
  Lowered lowered;
  int stamp;
  const Block *block;
} Memo;

static const Lowered *recall(const Lowering *lowering, const Expr *expr) {
  const Memo *memo = map_get(&lowering->values, expr);
  return memo && memo->stamp == lowering->stamp && !memo->block->closed ? &memo->lowered : NULL;
}

static void remember(Lowering *lowering, const Expr *expr, Lowered lowered) {
  Memo *memo = map_get(&lowering->values, expr);
  if (!memo) map_put(lowering->arena, &lowering->values, expr, memo = NEW(lowering->arena, Memo));
  *memo = (Memo){lowered, lowering->stamp, lowering->builder.block};
  suggest_name(lowered.value, expr->hint);
  if (lowered.low) suggest_name(lowered.low, expr->hint);
  if (lowered.pair) suggest_name(lowered.pair, expr->hint);
}

// Real arithmetic -----------------------------------------------------------------------------------------------------

static Instruction *fuse(Lowering *lowering, const Expr *product, bool negated, Instruction *addend) {
  Builder *builder = &lowering->builder;
  Instruction *a = lower_expr(lowering, product->operands[0]).value,
              *b = lower_expr(lowering, product->operands[1]).value;
  if (negated) a = build_unary(builder, OP_NEGATE, a);
  return build(builder, (Instruction){.op = OP_FMA, .type = addend->type, .operands = {a, b, addend}});
}

// A gradient skips the products of an adjoint that is 0, as in `d != 0 ? d * w : 0`.
static bool is_skipped_product(const Lowering *lowering, const Expr *term) {
  if (op_of(term) != OP_SELECT || term->calls) return false;
  const Expr *test = term->operands[0], *product = term->operands[1], *otherwise = term->operands[2];
  if (op_of(product) != OP_MULTIPLY || !is_constant(otherwise) || otherwise->head.number.real != 0) return false;
  const bool tests_a_factor = op_of(test) == OP_NOT_EQUAL && test->operands[0] == product->operands[0];
  return tests_a_factor || (lowering->kernel && lowering->kernel->forward);
}

static bool can_take_in(const Lowering *lowering, const Instruction *sum, const Expr *term) {
  return op_of(term) == OP_MULTIPLY && is_real(sum->type) && type_of(term) == sum->type && !lowering->exact &&
         lowering->machine->fuses;
}

// Reals are compared on the lanes that will use the answer, since a scalar flag is slow to become a mask.
static Instruction *lower_mask(Lowering *lowering, const Expr *condition, bool varying) {
  Builder *builder = &lowering->builder;
  if (!varying || op_of(condition) != OP_NOT_EQUAL || !is_real(type_of(condition->operands[0])))
    return lower_expr(lowering, condition).value;
  Instruction *a = lower_expr(lowering, condition->operands[0]).value;
  return build_binary(builder, OP_NOT_EQUAL, build_varying(builder, a->type, a),
                      lower_expr(lowering, condition->operands[1]).value);
}

Instruction *add_term(Lowering *lowering, Instruction *sum, const Expr *term) {
  if (can_take_in(lowering, sum, term)) return fuse(lowering, term, false, sum);
  if (is_skipped_product(lowering, term) && can_take_in(lowering, sum, term->operands[1])) {
    Instruction *fused = fuse(lowering, term->operands[1], false, sum);
    return build_select(&lowering->builder, lower_mask(lowering, term->operands[0], fused->varying), fused, sum);
  }
  const Lowered lowered = lower_expr(lowering, term);
  Instruction *value =
      sum->type == TYPE_I32 ? low_bits(lowered) : build_convert(&lowering->builder, sum->type, lowered.value);
  return build(&lowering->builder,
               (Instruction){.op = OP_ADD, .type = sum->type, .operands = {sum, value}, .wraps = !is_real(sum->type)});
}

static Instruction *lower_sum(Lowering *lowering, const Expr *expr, Instruction *a, Instruction *b) {
  Builder *builder = &lowering->builder;
  const bool subtracts = op_of(expr) == OP_SUBTRACT;
  const Expr *product = fused_product(expr);
  if (!product || !lowering->machine->fuses) return build_binary(builder, op_of(expr), a, b);
  if (expr->head.rounding == ROUNDING_FUSES_SECOND) return fuse(lowering, product, subtracts, a);
  return fuse(lowering, product, false, subtracts ? build_unary(builder, OP_NEGATE, b) : b);
}

// The prelude's bounds allow for an error of one place. Arithmetic on sizes and indices may give a subscript, on which
// the call's checks rely.
static bool must_round_correctly(const Lowering *lowering, const Expr *expr) {
  return lowering->machine && lowering->machine->divides_roughly &&
         (lowering->kernel->divides_exactly || lowering->exact || !expr->reads);
}

static Instruction *real_constant(Lowering *lowering, Type type, double value) {
  return build_constant(&lowering->builder, type, (Number){.real = value});
}

// The power of two that brings a divisor to where its reciprocal is a normal number. That of a huge one would be
// flushed to zero, if the caller has asked for that, and that of a subnormal one would overflow.
static Instruction *lift_of(Lowering *lowering, Instruction *divisor) {
  Builder *builder = &lowering->builder;
  const Type type = divisor->type;
  const double least_normal = type == TYPE_F32 ? FLT_MIN : DBL_MIN;
  Instruction *size = build_unary(builder, OP_ABS, divisor);
  Instruction *is_huge = build_binary(builder, OP_GREATER, size, real_constant(lowering, type, 0.5 / least_normal));
  Instruction *lift =
      build_select(builder, is_huge, real_constant(lowering, type, 0x1p-4), real_constant(lowering, type, 1));
  if (lowering->machine->flushes) return lift;
  Instruction *is_tiny = build_binary(builder, OP_LESS, size, real_constant(lowering, type, least_normal));
  return build_select(builder, is_tiny, real_constant(lowering, type, 0x1p64), lift);
}

// A quotient by one value for all lanes, or for many of a thread's, is a product with its reciprocal.
static Instruction *lower_quotient(Lowering *lowering, const Expr *expr, Instruction *a, Instruction *b) {
  Builder *builder = &lowering->builder;
  // An operand that is uniform only in an interior must be treated as it is at the edges.
  const bool is_reused = lowering->cut_loop
                             ? may_vary(lowering, expr->operands[0]) && !may_vary(lowering, expr->operands[1])
                             : lowering->root || (a->varying && !b->varying);
  if (expr->head.rounding != ROUNDING_BY_RECIPROCAL || !is_reused)
    return build(builder, (Instruction){.op = OP_DIVIDE,
                                        .type = a->type,
                                        .operands = {a, b},
                                        .is_exact = must_round_correctly(lowering, expr)});
  const char *name = b->name ? b->name : "divisor";
  Instruction *lift = named(lowering, lift_of(lowering, b), name, "_lift");
  Instruction *inverse = build_binary(builder, OP_DIVIDE, real_constant(lowering, b->type, 1),
                                      build_binary(builder, OP_MULTIPLY, b, lift));
  return build_binary(builder, OP_MULTIPLY, build_binary(builder, OP_MULTIPLY, a, lift),
                      named(lowering, inverse, name, "_inverse"));
}

// Such as `(q & 15) - 8`, where there are 16 lanes.
static bool is_table_of_small_integer(const Lowering *lowering, const Expr *integer) {
  const Op op = op_of(integer);
  if ((op != OP_ADD && op != OP_SUBTRACT) || type_of(integer) != TYPE_I64 || !is_constant(integer->operands[1]))
    return false;
  const Lowered *key = recall(lowering, integer->operands[0]);
  return key && key->low && !key->slope && lowering->machine && !lowering->machine->has_fixed_lanes &&
         range_within(integer->operands[0]->range, 0, lowering->builder.function->lanes - 1) &&
         range_within(integer->range, -UINT16_MAX, UINT16_MAX);
}

// Converts the integer for each value of its key, outside all loops, and picks from that.
static Instruction *lower_table(Lowering *lowering, const Expr *integer) {
  Builder *builder = &lowering->builder;
  Instruction *lane = build(builder, (Instruction){.op = OP_LANE, .type = TYPE_I32, .varying = true});
  Instruction *table = build_convert(
      builder, TYPE_F32,
      build_binary(builder, op_of(integer), lane, build_integer(builder, integer_of(integer->operands[1]))));
  suggest_name(table, "table");
  return build_permute(builder, table, recall(lowering, integer->operands[0])->low);
}

// Whether an f32 has no fraction, unless it is too low to matter as an exponent. Subtracting a large constant, which
// was added in order to round, leaves none, unless it is fused with a product.
static bool is_whole(const Expr *real) {
  if (op_of(real) != OP_SUBTRACT) return op_of(real) == OP_ROUND || op_of(real) == OP_FLOOR;
  return !fused_product(real) && is_constant(real->operands[1]) &&
         real->operands[1]->head.number.real >= 0x1p23 + WIDEST_EXPONENT;
}

static const Expr *clamped_by(const Expr *real, Op op, double limit) {
  return op_of(real) == op && is_constant(real->operands[0]) && real->operands[0]->head.number.real == limit
             ? real->operands[1]
             : NULL;
}

// The whole real that an exponent is converted from, before the clamps that `ldexp` adds; or NULL.
static const Expr *real_exponent(const Expr *exponent) {
  const Expr *capped =
      op_of(exponent) == OP_CONVERT ? clamped_by(exponent->operands[0], OP_MIN, WIDEST_EXPONENT) : NULL;
  const Expr *real = capped ? clamped_by(capped, OP_MAX, -WIDEST_EXPONENT) : NULL;
  return real && is_whole(real) ? real : NULL;
}

// Whether the choice is `input[...] ?? 0`, which is what a guarded load gives anyway.
static bool falls_back_to_zero(const Expr *choice) {
  const Expr *test = choice->operands[0], *read = choice->operands[1], *fallback = choice->operands[2];
  if (!read->head.tensor || read->head.tensor->role != ROLE_IN || !read->head.tensor->rank || !is_constant(fallback) ||
      fallback->head.number.integer != 0)
    return false;
  const Expr *guard = read_guard(read);
  return guard == test || (op_of(guard) == OP_AND && (guard->operands[0] == test || guard->operands[1] == test));
}

static Instruction *lower_real_op(Lowering *lowering, const Expr *expr, const Lowered *operands) {
  Instruction model = {.op = op_of(expr), .type = type_of(expr)};
  for (int at = 0; at < expr->count; at++) model.operands[at] = operands[at].value;
  Instruction *a = operands[0].value, *b = operands[expr->count - 1].value;
  switch (model.op) {
  case OP_ADD:
  case OP_SUBTRACT: return lower_sum(lowering, expr, a, b);
  case OP_DIVIDE: return lower_quotient(lowering, expr, a, b);
  case OP_MIN:
  case OP_MAX:
    if (a->op == OP_CONSTANT) model.op = model.op == OP_MIN ? OP_LESSER : OP_LARGER;
    break;
  case OP_RSQRT: model.is_exact = must_round_correctly(lowering, expr); break;
  case OP_ROUNDED: return a;
  case OP_AND: return both_hold(lowering, a, b);
  case OP_SELECT: {
    if (falls_back_to_zero(expr) && a->varying <= operands[1].value->varying) return operands[1].value;
    Instruction *load = load_either(lowering, expr, a);
    if (load) return load;
    break;
  }
  case OP_CONVERT:
    if (is_table_of_small_integer(lowering, expr->operands[0])) return lower_table(lowering, expr->operands[0]);
    model.operands[0] = narrowest(operands[0], expr->operands[0]->range);
    break;
  case OP_LDEXP:
    if (b->varying && has_narrow_lanes(lowering) && real_exponent(expr->operands[1]))
      return build_binary(&lowering->builder, OP_LDEXP_REAL, a,
                          lower_expr(lowering, real_exponent(expr->operands[1])).value);
    model.operands[1] = narrowest(operands[1], expr->operands[1]->range);
    if (a->varying && has_narrow_lanes(lowering))
      model.operands[1] = build_varying(&lowering->builder, TYPE_I32, model.operands[1]);
    break;
  case OP_F16_FROM_BITS:
  case OP_F32_FROM_BITS: model.operands[0] = low_bits(operands[0]); break;
  default: break;
  }
  return is_function(model.op) ? lower_function(lowering, expr, model) : build(&lowering->builder, model);
}

// Choices -------------------------------------------------------------------------------------------------------------

bool is_saturation(const Expr *expr) {
  if (op_of(expr) != OP_SELECT || !is_real(type_of(expr))) return false;
  const Expr *then = expr->operands[1], *otherwise = expr->operands[2];
  return is_constant(then) && is_constant(otherwise) &&
         (isinf(then->head.number.real) || isinf(otherwise->head.number.real));
}

// The prelude's routines are too cheap to be worth a test of the lanes.
static bool is_costly_arm(const Lowering *lowering, const Expr *arm, const Instruction *condition) {
  const bool by_library =
      lowering->exact || !condition->varying || (lowering->kernel->real == TYPE_F64 && lowering->kernel->uses_sleef);
  const bool rare = is_saturation(arm) && condition->varying && lowering->leaf && lowering->leaf->profile->long_chain;
  return ((arm->calls && by_library) || rare) && !recall(lowering, arm) && lowering->branch_depth < MAX_BRANCH_DEPTH;
}

bool may_vary(const Lowering *lowering, const Expr *expr) {
  if (!lowering->leaf) return lowering->builder.function->lanes > 1;
  const Cursor *lanes = lane_cursor(lowering);
  FOR_EACH (const Index *, index, expr->free)
    if (lanes && cursor_of(lowering, index) == lanes) return true;
  return false;
}

static void lower_arm(Lowering *lowering, Instruction *result, Instruction *condition, const Expr *arm, bool blends) {
  Builder *builder = &lowering->builder;
  open_if(builder, condition->varying ? build_unary(builder, OP_ANY, condition) : condition);
  Instruction *value = lower_expr(lowering, arm).value;
  if (blends && condition->varying) value = build_select(builder, condition, value, get_variable(builder, result));
  set_variable(builder, result, value);
  close_block(builder);
}

// Runs a costly arm only if some lane takes it.
static Lowered lower_branches(Lowering *lowering, const Expr *expr, Instruction *condition) {
  Builder *builder = &lowering->builder;
  const Expr *then = expr->operands[1], *otherwise = expr->operands[2];
  const bool then_waits = is_costly_arm(lowering, then, condition),
             otherwise_waits = is_costly_arm(lowering, otherwise, condition);
  lowering->branch_depth++;
  Instruction *initial = then_waits && otherwise_waits ? build_constant(builder, type_of(expr), (Number){0})
                                                       : lower_expr(lowering, then_waits ? otherwise : then).value;
  if (may_vary(lowering, expr)) initial = build_varying(builder, initial->type, initial);
  Instruction *result = declare_variable(builder, expr->hint ? expr->hint : "chosen", initial);
  if (then_waits) lower_arm(lowering, result, condition, then, !otherwise_waits);
  if (otherwise_waits) lower_arm(lowering, result, build_unary(builder, OP_NOT, condition), otherwise, true);
  lowering->branch_depth--;
  return lowered_from(lowering, result);
}

// Walking -------------------------------------------------------------------------------------------------------------

static bool branches(const Lowering *lowering, const Expr *expr) {
  const Lowered *condition = op_of(expr) == OP_SELECT ? recall(lowering, expr->operands[0]) : NULL;
  return condition && condition->value->op != OP_CONSTANT &&
         (is_costly_arm(lowering, expr->operands[1], condition->value) ||
          is_costly_arm(lowering, expr->operands[2], condition->value));
}

// A remainder or a read in a form that needs no division and no gather; or NULL.
static const Expr *without_edges(Lowering *lowering, const Expr *expr) {
  if (!lowering->leaf || lowering->root) return NULL;
  if (expr->head.tensor) return read_in_branches(lowering, expr);
  for (int at = expr->free.count - 1; at >= 0 && op_of(expr) == OP_MODULO; at--) {
    const Expr *choice = unwrap_remainder(lowering->kernel->pool, expr, expr->free.items[at]);
    if (choice) return choice;
  }
  return NULL;
}

static Lowered lower_node(Lowering *lowering, const Expr *expr) {
  Builder *builder = &lowering->builder;
  const Expr *settled = lowering->settled ? map_get(lowering->settled, expr) : NULL;
  if (is_proven(lowering, expr)) return lower_expr(lowering, expr_truth(lowering->kernel->pool, true));
  if (settled && settled != expr && (!expr->reads || is_constant(settled))) return lower_expr(lowering, settled);
  const Expr *plainer = without_edges(lowering, expr);
  if (plainer) return lower_expr(lowering, plainer);
  switch (op_of(expr)) {
  case OP_CONSTANT: return (Lowered){.value = build_constant(builder, type_of(expr), expr->head.number)};
  case OP_SIZE: return (Lowered){.value = lowering->sizes[integer_of(expr)]};
  case OP_ARGUMENT: return (Lowered){.value = lowering->arguments[integer_of(expr)]};
  case OP_INDEX: return lower_index(lowering, cursor_of(lowering, expr->head.index));
  case OP_READ: return lower_read(lowering, expr);
  case OP_REDUCE: return lower_inner_reduction(lowering, expr);
  case OP_RECUR: return (Lowered){.value = lower_recurrence(lowering, expr)};
  default: break;
  }
  if (is_on_words(op_of(expr))) return lower_word_op(lowering, expr);
  if (map_get(&lowering->given, expr)) return (Lowered){.value = map_get(&lowering->given, expr)};
  if (branches(lowering, expr)) return lower_branches(lowering, expr, recall(lowering, expr->operands[0])->value);
  Lowered operands[MAX_INPUTS] = {{0}};
  for (int at = 0; at < expr->count; at++) operands[at] = *recall(lowering, expr->operands[at]);
  if (type_of(expr) == TYPE_I64) {
    Instruction *pair = has_only_lanes(lowering) ? NULL : load_pair(lowering, expr);
    return pair ? (Lowered){.value = pair} : lower_integer_op(lowering, expr, operands);
  }
  if (type_of(expr->operands[0]) == TYPE_I64 && type_of(expr) == TYPE_BOOL)
    return (Lowered){.value = lower_integer_comparison(lowering, expr, operands)};
  return (Lowered){.value = lower_real_op(lowering, expr, operands)};
}

// The first operand that must be lowered before `expr`, or NULL.
static const Expr *missing_operand(const Lowering *lowering, const Expr *expr) {
  if (op_of(expr) == OP_REDUCE || branches(lowering, expr)) return NULL;
  if (op_of(expr) == OP_WORD) expr = expr->operands[0];
  for (int at = 0; at < expr->count; at++)
    if (!recall(lowering, expr->operands[at])) return expr->operands[at];
  return NULL;
}

Lowered lower_expr(Lowering *lowering, const Expr *expr) {
  const int base = lowering->pending.count;
  if (!recall(lowering, expr)) PUSH(lowering->arena, lowering->pending, expr);
  while (lowering->pending.count > base) {
    const Expr *top = LAST(lowering->pending), *operand = missing_operand(lowering, top);
    if (operand) {
      PUSH(lowering->arena, lowering->pending, operand);
    } else {
      lowering->pending.count--;
      remember(lowering, top, lower_node(lowering, top));
    }
  }
  return *recall(lowering, expr);
}
