// Finds a value that only scales the results of a product, as the total does in `sum(j: e[j] / total * v[j, d])`.
// Its adjoint then comes from those results, and need not wait for a pass through all the terms.
#include "gen/grad/responses.h"

#include <math.h>

// Of the results of a product: their logarithms gain `rate` times what the read does, or its logarithm if it is a
// factor.
typedef struct {
  const Expr *read;
  double rate;
  bool is_factor;
} Scale;

static bool is_product_of(const Stage *statement, const Response result) {
  return statement->body->head.reduction == REDUCE_SUM && statement->axes.count > result.amount->free.count;
}

// The adjoint reads the scale beside the product's result, outside any guard that the terms have.
static bool stays_in_range(const Expr *node, const Expr *scale) {
  if (!node->head.tensor || is_static(read_guard(node))) return true;
  for (int at = 0; scale->head.tensor && at < scale->head.tensor->rank; at++) {
    const Index *index = bare_index(read_subscripts(scale)[at]);
    if (!index || bound_of(index) != scale->head.tensor->dimensions[at]) return false;
  }
  return true;
}

// A result of 0 says nothing of the slope of a factor that is 0, unless its own slope is then 0 too.
static bool has_no_slope_at_zero(const Course *course, const Tensor *factor) {
  const Stage *writer = course->statements.items[course->lives[factor->id].first];
  const Op op = op_of(writer->body);
  return writer->target == factor && !writer->combines &&
         (op == OP_EXP || op == OP_EXP2 || op == OP_RSQRT ||
          (op == OP_DIVIDE && is_constant(writer->body->operands[0])));
}

// Whether only the results of products show what `read` does to the statement at `place`, and are scaled by it.
static bool scales_products(Deriver *deriver, const Course *course, int place, const Expr *read, Change change) {
  Follower follower = {.pool = deriver->pool};
  VECTOR(const Stage *) products = {0};
  Map results = {0};
  for (int at = place, last = place; at <= last; at++) {
    const Stage *statement = course->statements.items[at];
    const Exprs nodes = stage_nodes(deriver->arena, statement);
    FOR_EACH (const Expr *, node, nodes) {
      const Response response =
          at == place && node == read ? (Response){change, 1, read} : follow_node(&follower, node);
      if (response.change == VARIES || (at == place && node != read && node->head.tensor == read->head.tensor))
        return false;
      if (response.change && !stays_in_range(node, response.amount)) return false;
      record_response(&follower, node, response);
    }
    const Response result = response_of(&follower, statement->body);
    if (!result.change) continue;
    if (at > place + MOST_FOLLOWERS || statement->scan || statement->target->role != ROLE_LET || statement->combines ||
        map_get(&course->shown, statement->target) || !isfinite(result.rate))
      return false;
    if (!statement->body->head.reduction) {
      record_let(&follower, statement, result);
      last = (int)greater(last, course->lives[statement->target->id].last);
      continue;
    }
    if (!is_product_of(statement, result) || result.amount->head.tensor != read->head.tensor ||
        map_get(&deriver->scales, statement->target))
      return false;
    if (change == SCALES && result.rate > 0 && !has_no_slope_at_zero(course, read->head.tensor)) return false;
    Scale *scale = NEW(deriver->arena, Scale);
    *scale = (Scale){result.amount, result.rate, change == SCALES};
    map_put(deriver->arena, &results, statement->target, scale);
    PUSH(deriver->arena, products, statement);
  }
  FOR_EACH (const Stage *, product, products)
    map_put(deriver->arena, &deriver->scales, product->target, map_get(&results, product->target));
  return products.count;
}

void find_scale(Deriver *deriver, const Course *course, int place) {
  const Stage *statement = course->statements.items[place];
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  FOR_EACH (const Expr *, read, nodes) {
    const Tensor *tensor = read->head.tensor;
    if (!tensor || tensor->role != ROLE_LET || !map_get(&deriver->active, tensor) ||
        map_get(&deriver->shifts, tensor) || read->free.count + 1 != statement->axes.count ||
        !is_static(read_guard(read)) || statement->body->head.reduction)
      continue;
    if (scales_products(deriver, course, place, read, SCALES) || scales_products(deriver, course, place, read, GAINS)) {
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
