// A piece is a product with the elementwise stages that follow it, or else all that lies between two of those.
#include "gen/rewrite/pieces.h"

#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

static bool any_has(Exprs operands, const Index *axis) {
  FOR_EACH (const Expr *, operand, operands)
    if (has_index(operand->free, axis)) return true;
  return false;
}

// A batch of products, as in attention, does better among its neighbours, one member at a time.
static bool is_product(Arena *arena, const Stage *stage, Contraction *contraction) {
  if (stage->scan || !find_contraction(arena, stage, contraction) || is_slight(contraction) ||
      is_small_contraction(stage))
    return false;
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent) ||
        (!is_reduced(stage, axis_at) && any_has(contraction->left, axis) && any_has(contraction->right, axis)))
      return false;
  return true;
}

Stages list_products(const Kernel *kernel) {
  Stages products = {0};
  FOR_EACH (Stage *, stage, kernel->stages)
    if (is_product(kernel->pool->arena, stage, &(Contraction){0})) PUSH(kernel->pool->arena, products, stage);
  return products;
}

static bool is_epilogue(const Stage *stage, const Stage *product) {
  if (!product || stage->scan || stage->reduction || stage->axes.count != product->axes.count - product->reduced)
    return false;
  FOR_EACH (const Index *, axis, stage->axes)
    if (axis != product->axes.items[axis_at]) return false;
  return true;
}

// Whether it is worked out from a temporary that is as large as itself.
static bool is_derived(Arena *arena, const Expr *operand) {
  const Exprs nodes = postorder(arena, &operand, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (!node->head.tensor || is_parameter(node->head.tensor) || node->free.count < operand->free.count) continue;
    bool is_plain = node == operand;
    for (int at = 1; at < node->count; at++)
      is_plain &= !node->operands[at]->free.count || bare_index(node->operands[at]);
    if (!is_plain) return true;
  }
  return false;
}

// Such an operand is stored first, or each block of columns would work it out again.
static void store_operands(Kernel *kernel, Stage *product, Exprs operands, bool stores_all) {
  Arena *arena = kernel->pool->arena;
  FOR_EACH (const Expr *, operand, operands) {
    if (operand->free.count > CKGEN_MAX_RANK || !(stores_all || is_derived(arena, operand))) continue;
    Indices shape = {0};
    for (int runs = 0; runs < 2; runs++)
      FOR_EACH (const Index *, axis, product->axes)
        if (has_index(operand->free, axis) && runs_along(arena, operand, axis) == runs) PUSH(arena, shape, axis);
    Stage *copy = pack_operand(kernel, product, operand, shape);
    PUSH(arena, kernel->stages, copy);
  }
}

// Gives a product with two axes of rows, such as sequences and tokens, one axis in their place, since either may be the
// short one. It then stores to a temporary, and the result is the stage that copies from there; or NULL.
static Stage *merge_rows(Kernel *kernel, Stage *product, const Contraction *contraction) {
  Pool *pool = kernel->pool;
  const Index *outer = product->axes.items[0], *inner = contraction->row;
  if (product->axes.count - product->reduced != 3 || outer == inner || any_has(contraction->right, outer) ||
      !poly_nonnegative(pool, outer->extent, (Exprs){0}) || !poly_nonnegative(pool, inner->extent, (Exprs){0}))
    return NULL;
  const Expr *count = poly_canonical(pool, expr_binary(pool, OP_MULTIPLY, outer->extent, inner->extent));
  const Index *row = new_index(pool, format(pool->arena, "%s_%s", outer->name, inner->name), count);
  Map values = {0};
  map_put(pool->arena, &values, outer, expr_binary(pool, OP_FLOOR_DIVIDE, expr_index(pool, row), inner->extent));
  map_put(pool->arena, &values, inner, expr_binary(pool, OP_MODULO, expr_index(pool, row), inner->extent));
  Indices axes = {0};
  FOR_EACH (const Index *, axis, product->axes)
    if (axis != outer) PUSH(pool->arena, axes, axis == inner ? row : axis);
  const Indices shape = {axes.items, 2, 0};
  const Tensor *rows = add_temporary(kernel, format(pool->arena, "%s_rows", product->target->name), ROLE_LET,
                                     type_of(product->body), shape);
  Stage *copy = NEW(pool->arena, Stage);
  *copy = *product;
  *product = *new_stage(pool, rows, shape, NULL, substitute_indices(pool, &values, copy->body));
  product->axes = axes;
  product->reduction = copy->reduction;
  product->reduced = copy->reduced;
  product->in_order = copy->in_order;
  product->texts = copy->texts;
  copy->axes.count -= copy->reduced;
  copy->reduction = REDUCE_NONE;
  copy->reduced = 0;
  const Expr *start = expr_binary(pool, OP_MULTIPLY, expr_index(pool, outer), inner->extent);
  copy->body =
      expr_read(pool, rows, product->guard,
                (const Expr *[]){expr_binary(pool, OP_ADD, start, expr_index(pool, inner)), product->subscripts[1]});
  return copy;
}

static void add_product(Kernel *kernel, Stage *product, Contraction contraction) {
  Arena *arena = kernel->pool->arena;
  Stage *copy = merge_rows(kernel, product, &contraction);
  if (!copy || find_contraction(arena, product, &contraction)) {
    store_operands(kernel, product, contraction.left, copy);
    store_operands(kernel, product, contraction.right, false);
  }
  PUSH(arena, kernel->stages, product);
  if (copy) PUSH(arena, kernel->stages, copy);
}

// A scan's state stays within one piece, so that it may have any layout.
static bool *find_starts(const Kernel *kernel, const Lifetime *lives) {
  Arena *arena = kernel->pool->arena;
  bool *starts = NEW_ARRAY(arena, bool, kernel->stages.count);
  const Stage *product = NULL;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (is_epilogue(stage, product)) continue;
    starts[stage_at] = product;
    product = is_product(arena, stage, &(Contraction){0}) ? stage : NULL;
    starts[stage_at] |= product != NULL;
  }
  for (const Lifetime *life = lives; life < lives + kernel->tensors.count; life++)
    for (int at = life->first + 1; life->is_state && at <= life->last; at++) starts[at] = false;
  return starts;
}

// Later stages read copies of the states that are finished by `place`, so that those need not outlive their piece.
static void copy_states(Kernel *kernel, const Kernel *old, const Lifetime *lives, int place, Redirection *copies) {
  Pool *pool = kernel->pool;
  FOR_EACH (const Tensor *, state, old->tensors) {
    const Lifetime life = lives[state_at];
    if (!life.is_state || life.last_store >= place || life.last < place || map_get(&copies->tensors, state)) continue;
    const Indices shape = shape_of_target(pool, &(Stage){.target = state});
    const Tensor *copy =
        add_temporary(kernel, format(pool->arena, "%s_final", state->name), ROLE_LET, state->type, shape);
    Stage *stage = new_stage(pool, copy, shape, NULL, read_in_full(pool, state, shape));
    PUSH(pool->arena, stage->texts, format(pool->arena, "Keep the last value of %s.", state->name));
    PUSH(pool->arena, kernel->stages, stage);
    map_put(pool->arena, &copies->tensors, state, copy);
  }
}

Pieces cut_into_pieces(const Kernel *old) {
  Arena *arena = old->pool->arena;
  Kernel *kernel = begin_form(old);
  const Lifetime *old_lives = find_lifetimes(old);
  Redirection copies = {.pool = old->pool};
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    if (is_product(arena, stage, &(Contraction){0})) copy_states(kernel, old, old_lives, original_at, &copies);
    if (!has_varying_extents(stage, stage_nodes(arena, stage)))
      rewrite_stage(&(Rewriter){.pool = old->pool, .rule = redirect_read, .data = &copies}, stage);
    Contraction contraction;
    if (is_product(arena, stage, &contraction))
      add_product(kernel, stage, contraction);
    else
      PUSH(arena, kernel->stages, stage);
  }
  const Lifetime *lives = find_lifetimes(kernel);
  const bool *starts = find_starts(kernel, lives);
  Pieces pieces = {with_indices_apart(kernel, starts), {0}};
  int *piece_of = NEW_ARRAY(arena, int, kernel->stages.count + 1);
  for (int at = 1; at <= kernel->stages.count; at++) {
    piece_of[at] = pieces.ends.count;
    if (at == kernel->stages.count || starts[at]) PUSH(arena, pieces.ends, at);
  }
  FOR_EACH (const Tensor *, tensor, pieces.kernel->tensors)
    ((Tensor *)tensor)->is_plain =
        is_parameter(tensor) || piece_of[lives[tensor_at].first + 1] != piece_of[lives[tensor_at].last + 1];
  return pieces;
}

// The roles are changed in place and put back, since copies of the tensors would need copies of all that reads them.
Form rewrite_pieces(Pieces pieces, Form (*rewrite)(const void *data, const Kernel *piece), const void *data) {
  const Kernel *old = pieces.kernel;
  Arena *arena = old->pool->arena;
  Role *roles = NEW_ARRAY(arena, Role, old->tensors.count);
  FOR_EACH (const Tensor *, tensor, old->tensors) roles[tensor_at] = tensor->role;
  Kernel *whole = begin_form(old);
  const Expr *needs = NULL;
  FOR_EACH (int, end, pieces.ends) {
    const int first = end_at ? pieces.ends.items[end_at - 1] : 0;
    Kernel *piece = begin_form(whole);
    piece->stages = (Stages){old->stages.items + first, end - first, 0};
    FOR_EACH (const Tensor *, tensor, old->tensors)
      if (tensor->is_plain) ((Tensor *)tensor)->role = ROLE_IN;
    FOR_EACH (const Stage *, stage, piece->stages) {
      const Role role = roles[stage->target->id];
      if (stage->target->is_plain)
        ((Tensor *)stage->target)->role = role == ROLE_LET || role == ROLE_OUT ? ROLE_OUT : ROLE_INOUT;
    }
    const Form form = rewrite(data, piece);
    whole->tensors = form.kernel->tensors;
    FOR_EACH (Stage *, stage, form.kernel->stages) PUSH(arena, whole->stages, stage);
    needs = both_needs(old->pool, needs, form.needs);
  }
  FOR_EACH (const Tensor *, tensor, old->tensors) ((Tensor *)tensor)->role = roles[tensor_at];
  verify_kernel(whole, true);
  return (Form){whole, needs};
}
