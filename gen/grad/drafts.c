// Makes and copies the draft statements of a gradient.
#include "gen/grad/deriver.h"

#include "gen/ir/poly.h"

// Copies --------------------------------------------------------------------------------------------------------------

static Index *begin_index(Copier *copier, const Index *old) {
  const char *name = copier->name_index ? copier->name_index(copier->names, old->name) : old->name;
  Index *index = new_index(copier->deriver->pool, name, NULL);
  index->bound = old->bound;
  map_put(copier->deriver->arena, &copier->indices, old, index);
  return index;
}

// An extent keeps within its bound only while the indices that it depends on are in range.
static const Expr *confine_extent(const Copier *copier, const Index *old, const Expr *extent) {
  Pool *pool = copier->deriver->pool;
  if (!has_index(old->extent->free, copier->solved)) return extent;
  return expr_select(pool, copier->holds, extent, expr_integer(pool, 0));
}

// A binder's extent is rewritten before its term.
static const Index *end_index(const Copier *copier, const Index *old) {
  Index *index = map_get(&copier->indices, old);
  if (index && !index->extent)
    index->extent = confine_extent(copier, old, map_get(&copier->rewriter.done, old->extent));
  return index ? index : old;
}

static const Expr *copy_read(const Copier *copier, const Expr *old, const Expr *const *operands) {
  Pool *pool = copier->deriver->pool;
  const Tensor *tensor = map_get(&copier->tensors, old->head.tensor);
  if (!tensor) tensor = old->head.tensor;
  if (!has_index(old->free, copier->solved)) return expr_read(pool, tensor, operands[0], operands + 1);
  const Expr *subscripts[CKGEN_MAX_RANK];
  const bool is_renamed = bare_index(map_get(&copier->values, copier->solved));
  for (int at = 0; at < tensor->rank; at++)
    subscripts[at] = is_renamed ? operands[1 + at] : poly_canonical(pool, operands[1 + at]);
  const bool is_safe = is_true(expr_inside(pool, tensor, subscripts)) && !map_get(&copier->deriver->partial, tensor);
  return expr_read(pool, tensor, is_safe ? operands[0] : expr_binary(pool, OP_AND, copier->holds, operands[0]),
                   subscripts);
}

static const Expr *copy_node(void *data, const Expr *old, const Expr *const *operands) {
  const Copier *copier = data;
  Pool *pool = copier->deriver->pool;
  if (old == copier->subscript) return copier->place;
  if (op_of(old) == OP_READ) return copy_read(copier, old, operands);
  if (copier->expander && op_of(old) == OP_SLOPE_OF) return operands[0];
  if (copier->expander && op_info(op_of(old))->kind == KIND_COMPOSITE && old->head.library != LIBRARY_ANY)
    return copier->expander->expand(copier->expander->data, op_of(old), operands[0]);
  if (!old->head.index) return NULL;
  Head head = old->head;
  if (head.op == OP_INDEX && map_get(&copier->values, head.index)) return map_get(&copier->values, head.index);
  head.index = end_index(copier, head.index);
  return expr_make(pool, head, (const Expr *[]){old->count ? operands[0] : NULL, head.index->extent}, old->count);
}

const Expr *copy_expr(Copier *copier, const Expr *expr) {
  Deriver *deriver = copier->deriver;
  if (is_static(expr)) return expr;
  copier->rewriter = (Rewriter){deriver->pool, copy_node, copier, copier->rewriter.done};
  // Outer binders must have the lower ids.
  const Exprs nodes = expr->calls ? postorder(deriver->arena, &expr, 1) : (Exprs){0};
  for (int at = nodes.count - 1; at >= 0; at--)
    if (op_of(nodes.items[at]) == OP_REDUCE && !map_get(&copier->indices, nodes.items[at]->head.index))
      begin_index(copier, nodes.items[at]->head.index);
  const size_t known = copier->rewriter.done.count;
  const Expr *copy = rewrite(&copier->rewriter, expr);
  check_size(deriver, (int)(copier->rewriter.done.count - known));
  return copy;
}

const Index *copy_index(Copier *copier, const Index *index) {
  const Expr *extent = confine_extent(copier, index, copy_expr(copier, index->extent));
  Index *copy = begin_index(copier, index);
  copy->extent = extent;
  return copy;
}

Stage *copy_stage(Copier *copier, const Stage *stage) {
  Arena *arena = copier->deriver->arena;
  Stage *copy = NEW(arena, Stage);
  *copy = (Stage){.target = map_get(&copier->tensors, stage->target), .combines = stage->combines, .scan = stage->scan};
  if (!copy->target) copy->target = stage->target;
  FOR_EACH (const Index *, axis, stage->axes) {
    const Index *own = copy_index(copier, axis);
    PUSH(arena, copy->axes, own);
  }
  for (int at = 0; at < stage->target->rank; at++) copy->subscripts[at] = copy_expr(copier, stage->subscripts[at]);
  copy->guard = copy_expr(copier, stage->guard);
  copy->body = copy_expr(copier, stage->body);
  return copy;
}

const Expr *fresh_copy(Deriver *deriver, const Expr *expr) {
  return expr->calls ? copy_expr(&(Copier){.deriver = deriver}, expr) : expr;
}

void check_size(Deriver *deriver, int operations) {
  deriver->operations += operations;
  if (deriver->operations > 1000000)
    fail_at(deriver->arena, deriver->span,
            "deriving this gradient takes more than 1,000,000 operations, which is the limit");
}

// Shapes --------------------------------------------------------------------------------------------------------------

void enclose(const Deriver *deriver, Indices indices, Indices *closed) {
  FOR_EACH (const Index *, index, indices) {
    if (has_index(*closed, index) || (deriver->scan && index == deriver->scan->index)) continue;
    enclose(deriver, index->extent->free, closed);
    PUSH(deriver->arena, *closed, index);
  }
}

bool can_store(Indices shape) {
  FOR_EACH (const Index *, index, shape)
    if (!bound_of(index)) return false;
  return shape.count <= CKGEN_MAX_RANK;
}

bool is_stepwise(const Deriver *deriver, const Expr *expr) {
  if (!deriver->scan || is_static(expr)) return false;
  Indices indices = {0};
  Exprs roots = {0};
  enclose(deriver, expr->free, &indices);
  FOR_EACH (const Index *, index, indices) PUSH(deriver->arena, roots, index->extent);
  PUSH(deriver->arena, roots, expr);
  const Exprs nodes = postorder(deriver->arena, roots.items, roots.count);
  FOR_EACH (const Expr *, node, nodes)
    if (bare_index(node) == deriver->scan->index || map_get(&deriver->stepwise, node->head.tensor)) return true;
  return false;
}

// Statements ----------------------------------------------------------------------------------------------------------

Tensor *new_like(Deriver *deriver, const Tensor *like, const char *name, Role role) {
  Tensor *tensor = add_temporary(deriver->kernel, name, role, like->type, (Indices){0});
  for (; tensor->rank < like->rank; tensor->rank++) tensor->dimensions[tensor->rank] = like->dimensions[tensor->rank];
  if (map_get(&deriver->partial, like)) map_put(deriver->arena, &deriver->partial, tensor, tensor);
  return tensor;
}

const char *adjoint_name(const Deriver *deriver, const Tensor *tensor) {
  return format(deriver->arena, "d_%s", tensor->name);
}

// The statement of an output has its adjoint as the target. Parts are numbered now, so that their adjoints match.
const char *part_name(Deriver *deriver, const Stage *statement, const char *role) {
  const Tensor *target = statement->target;
  const char *name =
      format(deriver->arena, "%s_%s", target->name + (target->role == ROLE_IN ? sizeof "d_" - 1 : 0), role);
  int *count = map_get_name(&deriver->parts, name);
  if (!count) map_put_name(deriver->arena, &deriver->parts, name, count = NEW(deriver->arena, int));
  return ++*count > 1 ? format(deriver->arena, "%s%d", name, *count) : name;
}

Stage *add_draft(Deriver *deriver, const Tensor *target, Indices shape, const Expr *body) {
  Stage *stage = new_stage(deriver->pool, target, shape, deriver->scan, body);
  PUSH(deriver->arena, *deriver->drafts, stage);
  return stage;
}

const Expr *read_at(Deriver *deriver, const Tensor *tensor, Indices shape) {
  return read_in_full(deriver->pool, tensor, shape);
}

const Expr *add_let(Deriver *deriver, const char *name, Indices shape, const Expr *value) {
  const Tensor *tensor = add_temporary(deriver->kernel, name, ROLE_LET, type_of(value), shape);
  FOR_EACH (const Index *, index, shape)
    if (!is_static(index->extent)) map_put(deriver->arena, &deriver->partial, tensor, tensor);
  if (deriver->scan) map_put(deriver->arena, &deriver->stepwise, tensor, tensor);
  add_draft(deriver, tensor, shape, value);
  return read_at(deriver, tensor, shape);
}

const Expr *store_if_possible(Deriver *deriver, const char *name, const Expr *value) {
  Indices shape = {0};
  enclose(deriver, value->free, &shape);
  shape = with_picks_first(deriver->arena, value, shape);
  return can_store(shape) && value->count && op_of(value) != OP_READ ? add_let(deriver, name, shape, value) : value;
}

// Values --------------------------------------------------------------------------------------------------------------

const Expr *reduce_over(Deriver *deriver, Reduction reduction, Indices binders, const Expr *term) {
  for (int at = binders.count - 1; at >= 0; at--) {
    const Head head = {.op = OP_REDUCE,
                       .type = reduction == REDUCE_ARGMAX ? TYPE_I64 : type_of(term),
                       .index = binders.items[at],
                       .reduction = reduction,
                       .continues = at < binders.count - 1};
    term = expr_make(deriver->pool, head, (const Expr *[]){term, head.index->extent}, 2);
  }
  return fresh_copy(deriver, term);
}

const Expr *number(const Deriver *deriver, double value) {
  return expr_real(deriver->pool, deriver->kernel->real, value);
}

const Expr *masked_value(const Deriver *deriver, Flow flow) {
  return expr_select(deriver->pool, flow.mask, flow.value, number(deriver, 0));
}
