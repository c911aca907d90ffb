// Moves scales out of a sum whose other factors are small integers, which leaves sums that dots.c can write out:
//
//   sum(i < 256: (d * scale[i // 16] * level(i) - m) * q[i])
//   sum(g < 16: d * scale[g] * sum(j < 16: level(16 * g + j) * q[16 * g + j]) - m * sum(j < 16: q[16 * g + j]))
#include "gen/ir/poly.h"
#include "gen/rewrite/dots.h"

enum { FEWEST_TERMS = 8, MOST_PRODUCTS = 4, DEEPEST = 10, MOST_NODES = 400 };

// A scale that is the same throughout a group, times up to two integers that are not.
typedef struct {
  const Expr *scale; // NULL for 1
  const Expr *integers[2];
  int count;
} Product;

typedef VECTOR(Product) Products;

typedef struct {
  Pool *pool;
  Type type;           // of the sum
  Indices group;       // the axes of the integer sums
  const Index *column; // the last of the results
  const Machine *machine;
} Expander;

static const Expr *times(Pool *pool, const Expr *a, const Expr *b) {
  return a && b ? expr_binary(pool, OP_MULTIPLY, a, b) : a ? a : b;
}

static Products only(const Expander *expander, Product product) {
  Products products = {0};
  PUSH(expander->pool->arena, products, product);
  return products;
}

static Products multiply(const Expander *expander, Products left, Products right) {
  Products products = {0};
  FOR_EACH (Product, a, left)
    FOR_EACH (Product, b, right) {
      Product both = a;
      if (a.count + b.count > 2) return (Products){0};
      both.scale = times(expander->pool, a.scale, b.scale);
      for (int at = 0; at < b.count; at++) both.integers[both.count++] = b.integers[at];
      PUSH(expander->pool->arena, products, both);
    }
  return products;
}

// Whether it is a weight less an offset from data that its group shares. An activation's offset also leaves the sum
// where bytes multiply much faster than the shorts that it would make.
static bool has_zero_point(const Expander *expander, const Expr *expr) {
  for (int side = 0; side < 2 && (op_of(expr) == OP_ADD || op_of(expr) == OP_SUBTRACT); side++)
    if (expr->operands[side]->reads && !mentions_any(expr->operands[side], expander->group))
      return has_index(expr->operands[!side]->free, expander->column) ||
             (expander->machine && expander->machine->has_byte_dots && is_narrow(expr->operands[!side]) &&
              !is_narrow(expr));
  return false;
}

// The products that add up to it; or none if it is no such sum.
static Products expand(const Expander *expander, const Expr *expr, int depth) {
  Pool *pool = expander->pool;
  const Op op = op_of(expr);
  if (!mentions_any(expr, expander->group))
    return only(expander, (Product){.scale = expr_convert(pool, OP_CONVERT, expander->type, expr)});
  const bool is_integer = type_of(expr) == TYPE_I64;
  if (is_integer && !has_zero_point(expander, expr) && (is_narrow(expr) || (is_short(expr) && op != OP_MULTIPLY)))
    return only(expander, (Product){.integers = {expr}, .count = 1});
  if (!depth || expr->wraps || (!is_integer && type_of(expr) != expander->type)) return (Products){0};
  if (!is_integer && (op == OP_CONVERT || op == OP_ROUNDED)) return expand(expander, expr->operands[0], depth - 1);
  if (op != OP_MULTIPLY && op != OP_ADD && op != OP_SUBTRACT) return (Products){0};
  Products a = expand(expander, expr->operands[0], depth - 1), b = expand(expander, expr->operands[1], depth - 1);
  if (!a.count || !b.count || a.count + b.count > MOST_PRODUCTS) return (Products){0};
  if (op == OP_MULTIPLY) return multiply(expander, a, b);
  const Expr *minus = expr_convert(pool, OP_CONVERT, expander->type, expr_integer(pool, -1));
  FOR_EACH (Product, product, b) {
    if (op == OP_SUBTRACT) product.scale = product.scale ? expr_unary(pool, OP_NEGATE, product.scale) : minus;
    PUSH(pool->arena, a, product);
  }
  return a;
}

// Whether some product has weights with rows of their own, and is not the whole of a plain integer sum already.
static bool gives_dots(const Stage *stage, Products products) {
  bool has_dot = false;
  FOR_EACH (Product, product, products) {
    if (!product.count) return false;
    for (int at = 0; at < 2 * (stage->axes.count - stage->reduced) && product.count == 2; at++) {
      const Expr *own = product.integers[at % 2], *other = product.integers[1 - at % 2];
      has_dot |= is_narrow(own) && has_index(own->free, stage->axes.items[at / 2]) &&
                 !has_index(other->free, stage->axes.items[at / 2]);
    }
  }
  return has_dot && (products.count > 1 || products.items[0].scale || is_real(type_of(stage->body)));
}

static const Expr *inline_decoder(void *data, const Expr *old, const Expr *const *operands) {
  const Users *users = data;
  const Stage *let = old->head.tensor ? users->writers[old->head.tensor->id] : NULL;
  if (!let || let->reduction || !is_static(operands[0]) || (!is_real(type_of(old)) && is_narrow(old))) return NULL;
  const Exprs nodes = postorder(users->pool->arena, &let->body, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->calls || op_of(node) == OP_DIVIDE) return NULL;
  return value_at(users->pool, let, operands[0], operands + 1);
}

typedef struct {
  Pool *pool;
  const Index *axis;
  int64_t length;
  const Expr *group, *place;
} Cut;

static const Expr *cut_node(void *data, const Expr *old, const Expr *const *operands) {
  const Cut *cut = data;
  Pool *pool = cut->pool;
  if (bare_index(old) == cut->axis)
    return expr_binary(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, cut->group, cut->length), cut->place);
  // In this form the constructors see which digits matter.
  const Expr *divisor = divisor_of(pool, old);
  if (!divisor || bare_index(old->operands[0]) != cut->axis) return NULL;
  return expr_binary(pool, is_remainder(old) ? OP_MODULO : OP_FLOOR_DIVIDE, operands[0], divisor);
}

// The stage with its last axis in so many groups of that length.
static Stage *in_groups(Pool *pool, const Stage *whole, const Expr *count, int64_t length) {
  const Index *axis = LAST(whole->axes);
  Index *group = new_index(pool, format(pool->arena, "%s_group", axis->name), count);
  if (!is_constant(count)) group->origin = (Origin){.parts = {axis}, .divisor = (int)length};
  const Index *place = new_index(pool, axis->name, expr_integer(pool, length));
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *whole;
  Cut cut = {pool, axis, length, expr_index(pool, group), expr_index(pool, place)};
  stage->body = rewrite(&(Rewriter){.pool = pool, .rule = cut_node, .data = &cut}, whole->body);
  stage->axes = (Indices){0};
  FOR_EACH (const Index *, each, whole->axes) PUSH(pool->arena, stage->axes, each == axis ? group : each);
  return reducing(pool->arena, stage, REDUCE_SUM, place);
}

static bool reads_strips(Arena *arena, const Expr *weights) {
  const Exprs nodes = postorder(arena, &weights, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && node->head.tensor->packing.outer) return true;
  return false;
}

// A factor that makes a dot product of the sum of some weights, which would otherwise be widened one by one.
static const Expr *add_ones(Kernel *kernel, Indices group) {
  Pool *pool = kernel->pool;
  Tensor *ones = add_temporary(kernel, "ones", ROLE_LET, TYPE_I64, group);
  ones->range = (Range){0, 1}; // or the product would be simplified
  PUSH(pool->arena, kernel->stages, new_stage(pool, ones, group, NULL, expr_integer(pool, 1)));
  return read_in_full(pool, ones, group);
}

static const Expr *add_integer_sum(Kernel *kernel, const Stage *whole, const Expander *expander, Product product) {
  Pool *pool = kernel->pool;
  const Indices group = expander->group;
  const Expr *first = product.integers[0];
  const bool has_few_lanes = expander->machine && machine_lanes(expander->machine, TYPE_F32) <= CHUNK_WORDS;
  if (product.count == 1 && is_narrow(first) && has_index(first->free, expander->column) &&
      (has_few_lanes || reads_strips(pool->arena, first)))
    product.integers[1] = add_ones(kernel, group);
  const Expr *term = times(pool, product.integers[0], product.integers[1]);
  Indices shape = {0};
  FOR_EACH (const Index *, axis, whole->axes)
    if (!has_index(group, axis) && has_index(term->free, axis)) PUSH(pool->arena, shape, axis);
  Tensor *sum = add_temporary(kernel, format(pool->arena, "%s_dot", whole->target->name), ROLE_LET, TYPE_I64, shape);
  Stage *stage = new_stage(pool, sum, shape, NULL, term);
  sum->range = term->range;
  FOR_EACH (const Index *, axis, group) {
    reducing(pool->arena, stage, REDUCE_SUM, axis);
    sum->range =
        range_of_op(OP_MULTIPLY, (Range[]){sum->range, {0, greater(axis->extent->range.high, 0)}}, &(bool){false});
  }
  PUSH(pool->arena, kernel->stages, stage);
  return read_in_full(pool, sum, shape);
}

// One long axis, or a few that can be written out.
static bool is_group(Indices axes) {
  int64_t terms = 1;
  if (axes.count == 1) return axes.items[0]->extent->range.high >= FEWEST_TERMS;
  FOR_EACH (const Index *, axis, axes) {
    if (!is_constant(axis->extent) || !range_within(axis->extent->range, 1, MOST_DOT_TERMS / terms)) return false;
    terms *= integer_of(axis->extent);
  }
  return terms >= FEWEST_TERMS;
}

// False, with nothing added, if the stage's last `count` axes are not a group.
static bool add_scaled_sums(Kernel *kernel, const Stage *whole, int count, const Machine *machine) {
  Pool *pool = kernel->pool;
  const Expander expander = {pool,
                             type_of(whole->body),
                             {whole->axes.items + whole->axes.count - count, count, 0},
                             whole->axes.items[whole->axes.count - whole->reduced - 1],
                             machine};
  const Products products = is_group(expander.group) ? expand(&expander, whole->body, DEEPEST) : (Products){0};
  if (!products.count || !gives_dots(whole, products) || whole->axes.count - count > CKGEN_MAX_RANK) return false;
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *whole;
  stage->body = NULL;
  FOR_EACH (Product, product, products) {
    const Expr *sum = add_integer_sum(kernel, whole, &expander, product);
    const Expr *term = times(pool, product.scale, expr_convert(pool, OP_CONVERT, expander.type, sum));
    stage->body = stage->body ? expr_binary(pool, OP_ADD, stage->body, term) : term;
  }
  stage->axes.count -= count;
  stage->axes.capacity = 0;
  stage->reduced -= count;
  if (!stage->reduced) stage->reduction = REDUCE_NONE;
  PUSH(pool->arena, kernel->stages, stage);
  return true;
}

static bool add_groups_of(Kernel *kernel, const Stage *whole, int64_t length, const Machine *machine) {
  Pool *pool = kernel->pool;
  const Expr *depth = LAST(whole->axes)->extent, *count = poly_quotient(pool, depth, expr_integer(pool, length));
  const bool is_exact = poly_equal(pool, expr_with_integer(pool, OP_MULTIPLY, count, length), depth);
  const Indices kept = result_axes(whole);
  if (depth->range.high <= length || (!is_exact && (depth->range.low < 0 || kept.count > CKGEN_MAX_RANK)) ||
      !add_scaled_sums(kernel, in_groups(pool, whole, count, length), 1, machine))
    return false;
  if (is_exact) return true;
  Stage *groups = LAST(kernel->stages);
  groups->target = add_temporary(kernel, format(pool->arena, "%s_groups", whole->target->name), ROLE_LET,
                                 type_of(whole->body), kept);
  FOR_EACH (const Index *, axis, kept) groups->subscripts[axis_at] = expr_index(pool, axis);
  add_rest_of_sum(kernel, whole, result_of(pool, groups), length);
  return true;
}

static bool add_in_groups(Kernel *kernel, const Stage *whole, const Machine *machine) {
  for (int count = whole->reduced; count; count--)
    if (add_scaled_sums(kernel, whole, count, machine)) return true;
  for (int64_t length = MOST_DOT_TERMS; length >= FEWEST_TERMS && whole->axes.count < MAX_AXES; length /= 2)
    if (add_groups_of(kernel, whole, length, machine)) return true;
  return false;
}

static bool reads_bytes(Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes)
    if (type_of(node) == TYPE_I64 && is_narrow(node)) return true;
  return false;
}

const Kernel *with_scales_outside(const Kernel *old, const Machine *machine) {
  Pool *pool = old->pool;
  Kernel *kernel = begin_form(old);
  Users users = find_users(old);
  Rewriter decoders = {.pool = pool, .rule = inline_decoder, .data = &users};
  bool any = false;
  FOR_EACH (Stage *, original, old->stages) {
    Stage stage = *original;
    const Exprs nodes = stage.reduction == REDUCE_SUM ? stage_nodes(pool->arena, &stage) : (Exprs){0};
    const bool fits = reads_bytes(nodes) && stage.reduced < stage.axes.count && nodes.count <= MOST_NODES &&
                      !stage.scan && !stage.accumulates && may_reorder(old, &stage) &&
                      !has_varying_extents(&stage, nodes) && is_true(stage.guard);
    if (fits) stage.body = rewrite(&decoders, stage.body);
    if (fits && add_in_groups(kernel, &stage, machine))
      any = true;
    else
      PUSH(pool->arena, kernel->stages, original);
  }
  if (!any) return old;
  remove_dead_stages(kernel);
  return kernel;
}
