// Lets a test see which way the interpreter's comparisons go, and how far rounding could move its results.
#include "gen/oracle/interpreter.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SHORT_DIGITS = 16 };

static bool compares_data(const Expr *node) {
  const Op op = op_of(node);
  const bool compares = op_info(op)->kind == KIND_COMPARISON || op == OP_MIN || op == OP_MAX;
  return compares && node->reads && node->operands[0] != node->operands[1];
}

void start_watching(Interpreter *interpreter, CkgenWatch *watch) {
  Arena *arena = interpreter->arena;
  interpreter->watch = watch;
  interpreter->comparisons = NEW_ARRAY(arena, CkgenComparison *, interpreter->kernel->pool->node_count);
  int count = 0;
  FOR_EACH (const Stage *, stage, interpreter->kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    watch->has_scan |= stage->scan != NULL;
    FOR_EACH (const Expr *, node, nodes) {
      watch->has_ties |=
          op_of(node) == OP_ROUND || op_of(node) == OP_FLOOR ||
          (op_of(node) == OP_CONVERT && !is_real(type_of(node)) && is_real(type_of(node->operands[0]))) ||
          (op_of(node) == OP_REDUCE && node->head.reduction >= REDUCE_MAX);
      if (!compares_data(node) || interpreter->comparisons[node->id] || count == CKGEN_MOST_WATCHED) continue;
      CkgenComparison *comparison = interpreter->comparisons[node->id] = &watch->comparisons[count++];
      if (count <= watch->comparison_count) continue;
      snprintf(comparison->text, sizeof comparison->text, "%s", expr_text(arena, node));
      comparison->is_real = is_real(type_of(node->operands[0]));
    }
  }
  watch->comparison_count = count;
}

static double operand_of(const Interpreter *interpreter, const Expr *node, int at) {
  const Number value = value_of(interpreter, node->operands[at]);
  return is_real(type_of(node->operands[at])) ? value.real : (double)value.integer;
}

static void record(const Interpreter *interpreter, const Expr *node, Number value, CkgenComparison *comparison) {
  const double first = operand_of(interpreter, node, 0), second = operand_of(interpreter, node, 1);
  if (isnan(first) || isnan(second)) return;
  // A tie does not show which operand a `min` takes.
  if (op_info(op_of(node))->kind == KIND_COMPARISON)
    comparison->has_given[value.integer != 0] = true;
  else if (first != second)
    comparison->has_given[first < second] = true;
  const bool reads_both = node->operands[0]->reads && node->operands[1]->reads;
  comparison->threshold = (reads_both ? fabs(first) > fabs(second) : !node->operands[0]->reads) ? first : second;
}

// A term of a running sum. Compiled code may add a few of those in f32 before they reach the wide total.
static bool is_widened_term(const Expr *node) {
  return op_of(node) == OP_CONVERT && type_of(node) == TYPE_F64 && type_of(node->operands[0]) == TYPE_F32;
}

static bool rounds(const Expr *node) {
  switch (op_of(node)) {
  case OP_CONVERT: return is_widened_term(node);
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
  case OP_DIVIDE:
  case OP_SQRT:
  case OP_RSQRT:
  case OP_FMA: return is_real(type_of(node));
  case OP_REDUCE:
    return is_real(type_of(node)) && (node->head.reduction == REDUCE_SUM || node->head.reduction == REDUCE_PROD);
  default: return is_function(op_of(node));
  }
}

static bool is_short(double value) {
  int exponent;
  const double digits = ldexp(frexp(value, &exponent), SHORT_DIGITS);
  return digits == floor(digits);
}

// Arithmetic among short values most likely is, as that on subscripts and masks.
static bool is_exact(const Interpreter *interpreter, const Expr *node, double value) {
  bool exact = is_short(value);
  for (int at = 0; at < node->count; at++) exact &= is_short(operand_of(interpreter, node, at));
  return exact;
}

// From -1 to 1.
static double draw(uint64_t seed, double value) {
  uint64_t key[2] = {0, seed};
  memcpy(key, &value, sizeof value);
  return (hash_bytes((const char *)key, sizeof key) & UINT16_MAX) * (2.0 / UINT16_MAX) - 1;
}

// Compiled code may multiply the parts of a sum by a factor before they cancel, which rounds even exact ones.
// The bound of `gelu` is relative to its argument.
static double cancelled_in(Interpreter *interpreter, const Expr *node) {
  if (op_of(node) == OP_GELU) return fmin(fabs(operand_of(interpreter, node, 0)), 8) * 2;
  if (op_of(node) == OP_REDUCE) {
    if (is_real(type_of(node))) return interpreter->cancelled;
    interpreter->cancelled_integers = fmax(interpreter->cancelled_integers, interpreter->cancelled);
  }
  if (op_of(node) != OP_CONVERT || !is_real(type_of(node)) || is_real(type_of(node->operands[0]))) return 0;
  const Expr *integer = node->operands[0];
  const bool may_be_sum = op_of(integer) == OP_READ ? integer->head.tensor->role == ROLE_LET : integer->calls;
  return may_be_sum ? interpreter->cancelled_integers : 0;
}

// The error depends on the value alone, so that `z == max(z)` still holds somewhere. An approximation also errs alike
// on neighbouring arguments, which adds up in a recurrence.
static double add_noise(double value, double cancelled, bool is_single, bool is_approximate, uint64_t seed) {
  const double ulps = CKGEN_NOISE_ULPS * draw(seed, value) + (is_approximate ? draw(seed, 0) : 0);
  const double moved =
      value + (fabs(value) + cancelled / CKGEN_NOISE_ULPS) * ulps * (is_single ? FLT_EPSILON : DBL_EPSILON);
  return !isfinite(moved) ? value : is_single ? (float)moved : moved;
}

Number observe(Interpreter *interpreter, const Expr *node, Number value) {
  CkgenWatch *watch = interpreter->watch;
  watch->steps++;
  if (interpreter->comparisons[node->id]) record(interpreter, node, value, interpreter->comparisons[node->id]);
  const double cancelled = cancelled_in(interpreter, node);
  if (!rounds(node) && cancelled == 0) return value;
  const bool is_single = type_of(node) == TYPE_F32 || is_widened_term(node), is_approximate = is_function(op_of(node));
  const bool is_subnormal = value.real != 0 && fabs(value.real) < (is_single ? FLT_MIN : DBL_MIN);
  const bool is_huge = fabs(value.real) > (is_single ? FLT_MAX : DBL_MAX) / 1024;
  if (is_subnormal || is_huge) {
    bool from_finite = true;
    for (int at = 0; at < node->count; at++) from_finite &= isfinite(operand_of(interpreter, node, at)) != 0;
    watch->left_range |= from_finite;
    if (watch->poisons && from_finite) return (Number){.real = is_huge ? NAN : 0};
  }
  if (!watch->noise || (!is_approximate && cancelled == 0 && is_exact(interpreter, node, value.real))) return value;
  // Two sums of the same terms may be added in different orders.
  const uint64_t seed = watch->noise + (op_of(node) == OP_REDUCE ? (uint64_t)node->id << 32 : 0);
  return (Number){
      .real = is_subnormal && is_approximate ? 0 : add_noise(value.real, cancelled, is_single, is_approximate, seed)};
}

Number observe_total(const Interpreter *interpreter, Type type, Number total, double cancelled) {
  const CkgenWatch *watch = interpreter->watch;
  if (!watch || !watch->noise || !is_real(type) || cancelled == 0) return total;
  return (Number){.real = add_noise(total.real, cancelled, type == TYPE_F32, false, watch->noise)};
}
