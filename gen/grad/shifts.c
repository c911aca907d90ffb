// Finds the extremes on which no output depends, such as the maximum that keeps a softmax from overflowing. Their
// adjoints would cancel, so they get none, and no pass has to find their terms again.
//
// It adds some amount to the extreme, and follows what that does to each later value:
//
//   score - top     gains -amount
//   exp(...)        is scaled by exp(-amount), and so is a sum of those
//   mixed / total   stays as it is
//
// The same finds a value that only scales the results of a product, as the total does in `sum(j: e[j] / total * v[j,
// d])`. Its adjoint then comes from those results, and need not wait for a pass through all the terms.
#include "gen/grad/deriver.h"

#include <math.h>

enum { MOST_FOLLOWERS = 256 }; // of the statements after an extreme, which keeps the search linear

typedef enum { STAYS, GAINS, SCALES, VARIES } Change;

// A value gains `rate * amount`, or is scaled by the exponential of that.
typedef struct {
  Change change;
  double rate;
  const Expr *amount;
} Response;

// Of the results of a product: their logarithms gain `rate` times what the read does, or its logarithm if it is a
// factor.
typedef struct {
  const Expr *read;
  double rate;
  bool is_factor;
} Scale;

typedef struct {
  Pool *pool;
  Map writers;   // by tensor that does not stay
  Map responses; // by such a tensor, and by node
} Follower;

static const Response UNKNOWN = {VARIES, 0, NULL};

static Response response_of(const Follower *follower, const void *node) {
  const Response *known = map_get(&follower->responses, node);
  return known ? *known : (Response){0};
}

static void record(Follower *follower, const void *node, Response response) {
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

static Response follow_node(const Follower *follower, const Expr *node) {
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

static void record_let(Follower *follower, const Stage *statement, Response response) {
  map_put(follower->pool->arena, &follower->writers, statement->target, statement);
  record(follower, statement->target, response);
}

// `shown` has the tensors that outlive the statements which read them.
static bool cancels(Deriver *deriver, Stages statements, const Lifetime *lives, const Map *shown, int place) {
  const Stage *shift = statements.items[place];
  Follower follower = {.pool = deriver->pool};
  record_let(&follower, shift,
             (Response){GAINS, 1, expr_read(deriver->pool, shift->target, shift->guard, shift->subscripts)});
  for (int at = place + 1, last = lives[shift->target->id].last; at <= last; at++) {
    if (at > place + MOST_FOLLOWERS) return false;
    const Stage *statement = statements.items[at];
    const Exprs nodes = stage_nodes(deriver->arena, statement);
    FOR_EACH (const Expr *, node, nodes) {
      const Response response = follow_node(&follower, node);
      if (response.change == VARIES || !isfinite(response.rate)) return false;
      if (response.change) record(&follower, node, response);
    }
    const Response result = response_of(&follower, statement->body);
    if (!result.change) continue;
    if (statement->target->role != ROLE_LET || statement->combines || map_get(shown, statement->target)) return false;
    record_let(&follower, statement, result);
    last = (int)greater(last, lives[statement->target->id].last);
  }
  return true;
}

// Scales --------------------------------------------------------------------------------------------------------------

static bool is_product_of(const Stage *statement, const Response result) {
  return statement->body->head.reduction == REDUCE_SUM && statement->axes.count > result.amount->free.count;
}

// Whether only the results of products show what `read` does to the statement at `place`, and are scaled by it.
static bool scales_products(Deriver *deriver, Stages statements, const Lifetime *lives, const Map *shown, int place,
                            const Expr *read, Change change) {
  Follower follower = {.pool = deriver->pool};
  VECTOR(const Stage *) products = {0};
  Map results = {0};
  for (int at = place, last = place; at <= last; at++) {
    const Stage *statement = statements.items[at];
    const Exprs nodes = stage_nodes(deriver->arena, statement);
    FOR_EACH (const Expr *, node, nodes) {
      const Response response =
          at == place && node == read ? (Response){change, 1, read} : follow_node(&follower, node);
      if (response.change == VARIES || (at == place && node != read && node->head.tensor == read->head.tensor))
        return false;
      record(&follower, node, response);
    }
    const Response result = response_of(&follower, statement->body);
    if (!result.change) continue;
    if (at > place + MOST_FOLLOWERS || statement->scan || statement->target->role != ROLE_LET || statement->combines ||
        map_get(shown, statement->target) || !isfinite(result.rate))
      return false;
    if (!statement->body->head.reduction) {
      record_let(&follower, statement, result);
      last = (int)greater(last, lives[statement->target->id].last);
      continue;
    }
    if (!is_product_of(statement, result) || result.amount->head.tensor != read->head.tensor ||
        map_get(&deriver->scales, statement->target))
      return false;
    Scale *scale = NEW(deriver->arena, Scale);
    *scale = (Scale){result.amount, result.rate, change == SCALES};
    map_put(deriver->arena, &results, statement->target, scale);
    PUSH(deriver->arena, products, statement);
  }
  FOR_EACH (const Stage *, product, products)
    map_put(deriver->arena, &deriver->scales, product->target, map_get(&results, product->target));
  return products.count;
}

static void find_scale(Deriver *deriver, Stages statements, const Lifetime *lives, const Map *shown, int place) {
  const Stage *statement = statements.items[place];
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  FOR_EACH (const Expr *, read, nodes) {
    const Tensor *tensor = read->head.tensor;
    if (!tensor || tensor->role != ROLE_LET || !map_get(&deriver->active, tensor) ||
        map_get(&deriver->shifts, tensor) || read->free.count + 1 != statement->axes.count ||
        !is_static(read_guard(read)) || statement->body->head.reduction)
      continue;
    if (scales_products(deriver, statements, lives, shown, place, read, SCALES) ||
        scales_products(deriver, statements, lives, shown, place, read, GAINS)) {
      map_put(deriver->arena, &deriver->bypassed, statement->target, tensor);
      return;
    }
  }
}

void contribute_to_scale(Deriver *deriver, const Stage *product, Flow flow) {
  Pool *pool = deriver->pool;
  const Scale *scale = map_get(&deriver->scales, product->target);
  if (!scale) return;
  const Expr *result = expr_read(pool, product->target, product->guard, product->subscripts);
  const Expr *slope = scale->is_factor ? expr_binary(pool, OP_DIVIDE, result, scale->read) : result;
  flow = close_gaps(deriver, flow, expr_binary(pool, OP_MULTIPLY, flow.value, slope));
  flow.value = scale->rate == -1 ? expr_unary(pool, OP_NEGATE, flow.value)
                                 : expr_binary(pool, OP_MULTIPLY, flow.value, number(deriver, scale->rate));
  // A sum with no terms has no slope, whatever would have scaled them.
  flow.mask = expr_binary(pool, OP_AND, flow.mask, expr_binary(pool, OP_NOT_EQUAL, result, number(deriver, 0)));
  contribute(deriver, scale->read->head.tensor, read_subscripts(scale->read), flow);
}

// Kernels -------------------------------------------------------------------------------------------------------------

// An extreme may be scaled or bounded before it is used as a shift.
static bool follows_extreme(const Deriver *deriver, const Stage *statement, const Map *extremes) {
  const Reduction reduction = statement->body->head.reduction;
  if (reduction) return reduction == REDUCE_MAX || reduction == REDUCE_MIN;
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (map_get(extremes, node->head.tensor) && node->free.count == statement->axes.count) return true;
  return false;
}

void detach_shifts(Deriver *deriver, Passages passages) {
  Arena *arena = deriver->arena;
  Kernel whole = *deriver->kernel;
  Map shown = {0}, extremes = {0};
  whole.stages = (Stages){0};
  FOR_EACH (Passage, passage, passages) {
    FOR_EACH (Stage *, statement, passage.statements) PUSH(arena, whole.stages, statement);
    FOR_EACH (Carried, carried, passage.carries) {
      map_put(arena, &shown, carried.initial, carried.carry);
      map_put(arena, &shown, carried.after, carried.carry);
    }
  }
  const Lifetime *lives = find_lifetimes(&whole);
  FOR_EACH (const Stage *, statement, whole.stages) {
    const Tensor *target = statement->target;
    if (target->role != ROLE_LET || statement->combines || !is_real(target->type) || map_get(&shown, target) ||
        !follows_extreme(deriver, statement, &extremes))
      continue;
    if (cancels(deriver, whole.stages, lives, &shown, statement_at))
      map_put(arena, &deriver->shifts, target, target);
    else
      map_put(arena, &extremes, target, target);
  }
  // The test for an empty sum would have no slope of its own.
  for (int place = 0; place < whole.stages.count && !deriver->is_derived_again; place++)
    if (!whole.stages.items[place]->scan) find_scale(deriver, whole.stages, lives, &shown, place);
}
