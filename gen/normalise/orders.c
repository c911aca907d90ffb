// Sums a product of several factors over one axis at a time, in the order with the fewest terms:
//
//   y[i, l] = sum(j, k: a[i, j] * b[j, k] * c[k, l])        part[i, k] = sum(j: a[i, j] * b[j, k])
//                                                           y[i, l] = sum(k: part[i, k] * c[k, l])
//
// The best order may depend on the sizes. So one is found with all unknown lengths alike, and one with each of them
// short, and a call compares their numbers of terms.
#include "gen/ir/poly.h"
#include "gen/normalise/normalise.h"

enum { USUAL_LENGTH = 256, SHORT_LENGTH = 4, MOST_ORDERS = 3, MOST_SHORT_TRIALS = 12 };

// Bit k stands for the stage's axis k.
typedef uint32_t Axes;

typedef struct {
  const Expr *value;
  Axes axes;
} Factor;

typedef struct {
  Factor items[MOST_FACTORS];
  int count;
} Factors;

typedef struct {
  Kernel *kernel;
  const Stage *stage;
  const Expr *short_extent; // or NULL
  Axes reduced;
  int widest;        // the most axes that a part may have
  const Expr *terms; // of all the steps so far
} Orderer;

// One sum: of the factors that have some axis, over those axes that no other factor has.
typedef struct {
  Factors taken, left;
  Axes summed, kept;
} Step;

static Axes axes_of(const Stage *stage, const Expr *expr) {
  Axes axes = 0;
  FOR_EACH (const Index *, axis, stage->axes) axes |= (Axes)has_index(expr->free, axis) << axis_at;
  return axes;
}

static Step plan_step(const Factors *factors, Axes pending, Axes axis) {
  Step step = {0};
  Axes inside = axis, outside = 0;
  FOR_EACH (Factor, factor, *factors) {
    Factors *side = factor.axes & axis ? &step.taken : &step.left;
    side->items[side->count++] = factor;
    *(factor.axes & axis ? &inside : &outside) |= factor.axes;
  }
  step.summed = inside & pending & ~outside;
  step.kept = inside & ~step.summed;
  return step;
}

// Choosing ------------------------------------------------------------------------------------------------------------

static double count_points(const Orderer *orderer, Axes axes) {
  double points = 1;
  FOR_EACH (const Index *, axis, orderer->stage->axes)
    if (axes >> axis_at & 1)
      points *= is_constant(axis->extent)               ? (double)axis->extent->range.high
                : axis->extent == orderer->short_extent ? SHORT_LENGTH
                                                        : USUAL_LENGTH;
  return points;
}

// A factor whose axes are all among another's costs little, as it can be multiplied into a matrix product's operand.
static double count_products(const Orderer *orderer, const Factors *factors, Axes axes) {
  int sides = 0;
  FOR_EACH (Factor, factor, *factors) {
    bool is_side = true;
    FOR_EACH (Factor, other, *factors)
      is_side &= factor.axes & ~other.axes || (factor.axes == other.axes && factor_at <= other_at);
    sides += is_side;
  }
  return count_points(orderer, axes) * (double)greater(sides - 1, 1);
}

typedef struct {
  double cost;
  Axes axis; // of the first step; none if the rest is one sum
} Plan;

// What is left after some steps depends only on which axes they summed, so `plans` is by `pending`.
static Plan best_plan(const Orderer *orderer, Plan *plans, const Factors *factors, Axes pending) {
  enum { COST_OF_A_PART = 2 }; // for each element, in terms
  const int kept = orderer->stage->axes.count - orderer->stage->reduced;
  Plan *best = &plans[pending >> kept];
  if (best->cost > 0) return *best;
  const Axes results = (1U << kept) - 1;
  *best = (Plan){1 + count_products(orderer, factors, results | pending), 0};
  for (Axes axis = 1U << kept; axis <= pending; axis *= 2) {
    Step step = plan_step(factors, pending, axis);
    if (!(pending & axis) || !step.taken.count || step.summed == pending ||
        __builtin_popcount(step.kept) > orderer->widest)
      continue;
    step.left.items[step.left.count++] = (Factor){NULL, step.kept};
    const double cost = count_products(orderer, &step.taken, step.kept | step.summed) +
                        COST_OF_A_PART * count_points(orderer, step.kept) +
                        best_plan(orderer, plans, &step.left, pending & ~step.summed).cost;
    if (cost < best->cost) *best = (Plan){cost, axis};
  }
  return *best;
}

// Rewriting -----------------------------------------------------------------------------------------------------------

// Whether the node only scales its first operand, by what the sum does not change.
static bool is_scaling(const Orderer *orderer, const Expr *node) {
  return op_of(node) == OP_NEGATE ||
         (op_of(node) == OP_DIVIDE && !(axes_of(orderer->stage, node->operands[1]) & orderer->reduced));
}

static const Expr *product_of(Pool *pool, const Factors *factors) {
  const Expr *product = factors->items[0].value;
  for (int at = 1; at < factors->count; at++)
    product = expr_binary(pool, OP_MULTIPLY, product, factors->items[at].value);
  return product;
}

static void add_axes(const Orderer *orderer, Indices *list, Axes axes) {
  FOR_EACH (const Index *, axis, orderer->stage->axes)
    if (axes >> axis_at & 1 && !has_index(*list, axis)) PUSH(orderer->kernel->pool->arena, *list, axis);
}

// That of the widest factor, with the others' axes in the place of one that is summed.
static Indices shape_of_part(const Orderer *orderer, const Step *step) {
  Factor widest = step->taken.items[0];
  FOR_EACH (Factor, factor, step->taken)
    if (__builtin_popcount(factor.axes) > __builtin_popcount(widest.axes)) widest = factor;
  const Exprs nodes = postorder(orderer->kernel->pool->arena, &widest.value, 1);
  Indices shape = {0};
  FOR_EACH (const Expr *, node, nodes) {
    const Axes axis = bare_index(node) ? axes_of(orderer->stage, node) : 0;
    add_axes(orderer, &shape, axis & step->summed ? step->kept & ~widest.axes : axis);
  }
  return shape;
}

static void add_sum(Orderer *orderer, Stage *sum, Axes summed) {
  Pool *pool = orderer->kernel->pool;
  add_axes(orderer, &sum->axes, summed);
  sum->reduction = REDUCE_SUM;
  sum->reduced = __builtin_popcount(summed);
  sum->texts = orderer->stage->texts;
  PUSH(pool->arena, orderer->kernel->stages, sum);
  const Expr *terms = expr_integer(pool, 1);
  FOR_EACH (const Index *, axis, sum->axes) terms = expr_binary(pool, OP_MULTIPLY, terms, axis->extent);
  orderer->terms = expr_binary(pool, OP_ADD, orderer->terms, terms);
}

static Factor sum_part(Orderer *orderer, const Step *step) {
  Pool *pool = orderer->kernel->pool;
  const Expr *term = product_of(pool, &step->taken);
  const Indices shape = shape_of_part(orderer, step);
  const Tensor *part = add_temporary(orderer->kernel, format(pool->arena, "%s_part", orderer->stage->target->name),
                                     ROLE_LET, type_of(term), shape);
  add_sum(orderer, new_stage(pool, part, shape, orderer->stage->scan, term), step->summed);
  return (Factor){read_in_full(pool, part, shape), step->kept};
}

// False, with nothing added, if the stage is best as it is.
static bool sum_in_steps(Orderer *orderer) {
  const Stage *stage = orderer->stage;
  Pool *pool = orderer->kernel->pool;
  const int kept = stage->axes.count - stage->reduced;
  Axes pending = orderer->reduced = ((1U << stage->reduced) - 1) << kept;
  Exprs scalings = {0};
  const Expr *term = stage->body;
  for (; is_scaling(orderer, term); term = term->operands[0]) PUSH(pool->arena, scalings, term);

  const Exprs values = list_factors(pool->arena, term, 0);
  Factors factors = {0};
  orderer->widest = kept;
  FOR_EACH (const Expr *, value, values) {
    factors.items[factors.count++] = (Factor){value, axes_of(stage, value)};
    orderer->widest = (int)lesser(greater(orderer->widest, value->free.count), CKGEN_MAX_RANK);
  }
  Plan *plans = NEW_ARRAY(pool->arena, Plan, 1U << stage->reduced);
  for (Axes axis; (axis = best_plan(orderer, plans, &factors, pending).axis);) {
    const Step step = plan_step(&factors, pending, axis);
    factors = step.left;
    factors.items[factors.count++] = sum_part(orderer, &step);
    pending &= ~step.summed;
  }
  if (pending == orderer->reduced) return false;

  Stage *last = NEW(pool->arena, Stage);
  *last = *stage;
  last->axes = (Indices){0};
  add_axes(orderer, &last->axes, (1U << kept) - 1);
  for (last->body = product_of(pool, &factors); scalings.count; scalings.count--) {
    const Expr *scaling = LAST(scalings), *operands[] = {last->body, scaling->operands[scaling->count - 1]};
    last->body = expr_make(pool, scaling->head, operands, scaling->count);
  }
  add_sum(orderer, last, pending);
  return true;
}

static bool has_orders(const Kernel *kernel, const Stage *stage) {
  return stage->reduction == REDUCE_SUM && stage->reduced > 1 && may_reorder(kernel, stage) &&
         !has_varying_extents(stage, stage_nodes(kernel->pool->arena, stage));
}

static Orderer order_for(const Kernel *old, const Expr *short_extent) {
  Orderer orderer = {.kernel = begin_form(old), .short_extent = short_extent, .terms = expr_integer(old->pool, 0)};
  FOR_EACH (Stage *, stage, old->stages) {
    orderer.stage = stage;
    const int first = orderer.kernel->stages.count;
    if (!has_orders(old, stage) || !sum_in_steps(&orderer)) PUSH(old->pool->arena, orderer.kernel->stages, stage);
    for (int at = first; LAST(orderer.kernel->stages) != stage && at < orderer.kernel->stages.count; at++)
      group_term(orderer.kernel, orderer.kernel->stages.items[at]);
  }
  orderer.terms = poly_canonical(old->pool, orderer.terms);
  return orderer;
}

static Exprs list_open_extents(const Kernel *kernel) {
  Exprs extents = {0};
  Map seen = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (!has_orders(kernel, stage)) continue;
    FOR_EACH (const Index *, axis, stage->axes) {
      if (is_constant(axis->extent) || map_get(&seen, axis->extent) || extents.count == MOST_SHORT_TRIALS) continue;
      map_put(kernel->pool->arena, &seen, axis->extent, axis);
      PUSH(kernel->pool->arena, extents, axis->extent);
    }
  }
  return extents;
}

Orders order_sums(const Kernel *kernel) {
  Pool *pool = kernel->pool;
  Orderer found[MOST_ORDERS] = {order_for(kernel, NULL)};
  int count = 1;
  const Exprs extents = found->kernel->stages.count > kernel->stages.count ? list_open_extents(kernel) : (Exprs){0};
  for (int trial = 0; trial < extents.count && count < MOST_ORDERS; trial++) {
    found[count] = order_for(kernel, extents.items[trial]);
    // The terms of a sum that stays whole are not counted.
    bool is_new = found[count].kernel->stages.count >= found->kernel->stages.count;
    for (int at = 0; at < count; at++) is_new &= found[at].terms != found[count].terms;
    count += is_new;
  }
  Orders orders = {0};
  while (count--) {
    const Expr *is_best = expr_truth(pool, true);
    for (int at = 0; at < count; at++)
      is_best = expr_binary(pool, OP_AND, is_best, expr_binary(pool, OP_LESS, found[count].terms, found[at].terms));
    PUSH(pool->arena, orders, (Order){found[count].kernel, count ? is_best : NULL});
  }
  return orders;
}
