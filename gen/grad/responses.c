// How each operation passes on a change of its operands.
#include "gen/grad/responses.h"

#include <math.h>

static const Response UNKNOWN = {VARIES, 0, NULL};

Response response_of(const Follower *follower, const void *node) {
  const Response *known = map_get(&follower->responses, node);
  return known ? *known : (Response){0};
}

void record_response(Follower *follower, const void *node, Response response) {
  Response *kept = NEW(follower->pool->arena, Response);
  *kept = response;
  map_put(follower->pool->arena, &follower->responses, node, kept);
}

static Response times(Response response, double factor) {
  response.rate *= factor;
  return response;
}

// Of a sum of gains, or a product of scales.
static Response combine(Change change, Response a, Response b) {
  if ((a.change && a.change != change) || (b.change && b.change != change)) return UNKNOWN;
  if (!a.change || !b.change) return a.change ? a : b;
  if (a.amount != b.amount) return UNKNOWN;
  return a.rate == -b.rate ? (Response){0} : (Response){change, a.rate + b.rate, a.amount};
}

static bool absorbs(const Expr *value, Change change) {
  return is_constant(value) && (change == SCALES ? value->head.number.real == 0 : isinf(value->head.number.real));
}

// Of a choice between two values, and of a sum of two that are scaled.
static Response in_common(const Follower *follower, const Expr *first, const Expr *second) {
  const Response a = response_of(follower, first), b = response_of(follower, second);
  if (absorbs(first, b.change)) return b;
  if (absorbs(second, a.change)) return a;
  return a.change == b.change && a.rate == b.rate && a.amount == b.amount ? a : UNKNOWN;
}

static Response follow_product(const Follower *follower, const Expr *node, Response a, Response b) {
  const bool divides = op_of(node) == OP_DIVIDE;
  if (a.change != GAINS && b.change != GAINS) return combine(SCALES, a, times(b, divides ? -1 : 1));
  if ((a.change && b.change) || (divides && b.change)) return UNKNOWN;
  const Expr *factor = node->operands[a.change == GAINS];
  Response gain = a.change ? a : b;
  if (is_constant(factor)) return times(gain, divides ? 1 / factor->head.number.real : factor->head.number.real);
  gain.amount = expr_binary(follower->pool, op_of(node), gain.amount, factor);
  return gain;
}

static Response follow_read(const Follower *follower, const Expr *read) {
  const Stage *writer = map_get(&follower->writers, read->head.tensor);
  if (!writer) return (Response){0};
  Response response = response_of(follower, read->head.tensor);
  Map places = {0};
  for (int at = 0; at < writer->target->rank; at++)
    map_put(follower->pool->arena, &places, bare_index(writer->subscripts[at]), read_subscripts(read)[at]);
  response.amount = substitute_indices(follower->pool, &places, response.amount);
  return response;
}

static Response convert(Response response, Change from, Change to, double factor) {
  return response.change == from ? (Response){to, response.rate * factor, response.amount} : UNKNOWN;
}

Response follow_node(const Follower *follower, const Expr *node) {
  static const double LN_2 = 0.69314718055994530942;
  if (op_of(node) == OP_READ) return follow_read(follower, node);
  bool changes = false;
  for (int at = 0; at < node->count; at++) changes |= response_of(follower, node->operands[at]).change != STAYS;
  if (!changes) return (Response){0};
  const Expr *const *operands = node->operands;
  const Response a = response_of(follower, operands[0]), b = response_of(follower, operands[node->count - 1]);
  if (op_info(op_of(node))->kind == KIND_COMPARISON)
    return absorbs(operands[1], a.change) || absorbs(operands[0], b.change) ? (Response){0} : UNKNOWN;
  switch (op_of(node)) {
  case OP_ADD:
  case OP_SUBTRACT:
    if (a.change == SCALES || b.change == SCALES) return in_common(follower, operands[0], operands[1]);
    return combine(GAINS, a, times(b, op_of(node) == OP_ADD ? 1 : -1));
  case OP_MULTIPLY:
  case OP_DIVIDE: return follow_product(follower, node, a, b);
  case OP_NEGATE: return times(a, a.change == GAINS ? -1 : 1);
  case OP_SELECT: return in_common(follower, operands[1], operands[2]);
  case OP_EXP: return convert(a, GAINS, SCALES, 1);
  case OP_EXP2: return convert(a, GAINS, SCALES, LN_2);
  case OP_LOG: return convert(a, SCALES, GAINS, 1);
  case OP_LOG2: return convert(a, SCALES, GAINS, 1 / LN_2);
  case OP_ROUND_F16:
  case OP_ROUND_BF16:
  case OP_ROUND_F32: return a;
  case OP_REDUCE:
    return node->head.reduction == REDUCE_SUM && a.change == SCALES && !has_index(a.amount->free, node->head.index)
               ? a
               : UNKNOWN;
  default: return UNKNOWN;
  }
}

void record_let(Follower *follower, const Stage *statement, Response response) {
  map_put(follower->pool->arena, &follower->writers, statement->target, statement);
  record_response(follower, statement->target, response);
}
