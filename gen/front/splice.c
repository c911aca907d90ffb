// Copies a checked callee into its caller. Its reads were proved safe for any sizes that its checks pass, so those come
// along, and nothing is checked again.
#include "gen/front/call.h"
#include "gen/ir/poly.h"

static const Expr *both(Pool *pool, const Link *link, const Expr *guard) {
  return link->guard ? expr_binary(pool, OP_AND, link->guard, guard) : guard;
}

static void add_prefix(const Link *link, const Expr *const *own, const Expr **subscripts) {
  for (int at = 0; at < link->tensor->rank; at++)
    subscripts[at] = at < link->count ? link->prefix[at] : own[at - link->count];
}

static const Expr *copy_node(void *data, const Expr *old, const Expr *const *operands) {
  const Call *call = data;
  Pool *pool = call->checker->pool;
  Head head = old->head;
  if (head.op == OP_SIZE) return call->sizes[integer_of(old)];
  if (head.tensor) {
    const Link *link = &call->links[head.tensor->id];
    const Expr *subscripts[CKGEN_MAX_RANK];
    if (link->value) return link->value;
    add_prefix(link, operands + 1, subscripts);
    return expr_read(pool, link->tensor, both(pool, link, operands[0]), subscripts);
  }
  if (!head.index) return NULL;
  head.index = call->indices[head.index->id];
  return expr_make(pool, head, (const Expr *[]){old->count ? operands[0] : NULL, head.index->extent}, old->count);
}

void begin_splice(Call *call) {
  call->rewriter = (Rewriter){.pool = call->checker->pool, .rule = copy_node, .data = call};
}

const Expr *in_caller(Call *call, const Expr *count) {
  const Expr *own = rewrite(&call->rewriter, count);
  return is_static(own) ? poly_canonical(call->checker->pool, own) : own;
}

static void copy_checks(Call *call) {
  Arena *arena = call->checker->arena;
  FOR_EACH (CallCheck, check, call->callee->checks) {
    const Expr *fails = rewrite(&call->rewriter, check.fails);
    const char *message = format(arena, "%s in '%s'", check.message, call->callee->name);
    if (is_true(fails)) fail_at(arena, call->span, "at the sizes of this call, %s", message);
    add_call_check(call->checker, fails, check.error, message);
  }
}

// Tensors and indices -------------------------------------------------------------------------------------------------

static Role role_of_copy(const Call *call, const Tensor *old) {
  if (old->role == ROLE_INOUT) return ROLE_CARRY;
  // Within a scan the callee has none, so nothing assigns its carries again.
  const bool is_set_once =
      old->role == ROLE_OUT || (old->role == ROLE_CARRY && call->checker->scan && !old->is_revised);
  return is_set_once ? ROLE_LET : old->role;
}

static const Tensor *copy_tensor(Call *call, const Tensor *old) {
  Checker *checker = call->checker;
  Tensor *tensor = old->elements ? map_get(&checker->tables, old->elements) : NULL;
  if (tensor) return tensor;
  const char *name = old->field ? format(checker->arena, "%s_%s", old->name, old->field->name) : old->name;
  tensor = add_temporary(checker->kernel, old->elements ? name : format(checker->arena, "%s_%s", call->stem, name),
                         role_of_copy(call, old), old->type, (Indices){0});
  tensor->is_flag = old->is_flag;
  tensor->is_revised = old->is_revised || old->role == ROLE_INOUT;
  for (; tensor->rank < old->rank; tensor->rank++)
    tensor->dimensions[tensor->rank] = in_caller(call, old->dimensions[tensor->rank]);
  if (!old->elements) return tensor;
  tensor->elements = old->elements;
  tensor->dtype = old->dtype;
  tensor->range = old->range;
  map_put(checker->arena, &checker->tables, old->elements, tensor);
  return tensor;
}

// An extent may hold a reduction, whose index a gradient numbers after this one.
static void copy_index(Call *call, const Index *old) {
  if (call->indices[old->id]) return;
  Index *index = new_index(call->checker->pool, old->name, NULL);
  const Exprs nodes = old->extent->calls ? postorder(call->checker->arena, &old->extent, 1) : (Exprs){0};
  call->indices[old->id] = index;
  for (int at = nodes.count - 1; at >= 0; at--)
    if (op_of(nodes.items[at]) == OP_REDUCE) copy_index(call, nodes.items[at]->head.index);
  index->extent = in_caller(call, old->extent);
  if (old->bound) index->bound = in_caller(call, old->bound);
}

// In the order of their ids, since an index that is bound further in must have a greater one.
static void copy_indices(Call *call) {
  Arena *arena = call->checker->arena;
  const int count = call->callee->pool->index_count;
  const Index **olds = NEW_ARRAY(arena, const Index *, count);
  call->indices = NEW_ARRAY(arena, const Index *, count);
  FOR_EACH (const Stage *, stage, call->callee->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    for (const Scan *scan = stage->scan; scan; scan = scan->outer) olds[scan->index->id] = scan->index;
    FOR_EACH (const Index *, axis, stage->axes) olds[axis->id] = axis;
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.index) olds[node->head.index->id] = node->head.index;
  }
  for (int id = 0; id < count; id++)
    if (olds[id]) copy_index(call, olds[id]);
}

static const Scan *copy_scan(Call *call, const Scan *old) {
  Scan *scan = map_get(&call->scans, old);
  if (scan) return scan;
  *(scan = NEW(call->checker->arena, Scan)) = *old;
  scan->index = call->indices[old->index->id];
  if (old->outer) scan->outer = copy_scan(call, old->outer);
  if (old->segment_length) scan->segment_length = rewrite(&call->rewriter, old->segment_length);
  map_put(call->checker->arena, &call->scans, old, scan);
  return scan;
}

// Stages --------------------------------------------------------------------------------------------------------------

static void copy_stage(Call *call, const Stage *old) {
  Checker *checker = call->checker;
  Arena *arena = checker->arena;
  Pool *pool = checker->pool;
  if (old->scan && checker->scan)
    fail_at(arena, call->span, "'%s' has a scan, and scans do not nest", call->callee->name);
  const Link *link = &call->links[old->target->id];
  Stage own = *old, *stage = NEW(arena, Stage);
  rewrite_stage(&call->rewriter, &own);
  *stage = (Stage){.target = link->tensor,
                   .guard = both(pool, link, own.guard),
                   .body = own.body,
                   .combines = old->combines,
                   .scan = old->scan ? copy_scan(call, old->scan) : checker->scan};
  add_prefix(link, own.subscripts, stage->subscripts);
  FOR_EACH (const Index *, axis, old->axes) PUSH(arena, stage->axes, call->indices[axis->id]);
  PUSH(arena, stage->texts, format(arena, "%s: %s", call->callee->name, LAST(old->texts)));
  const CkgenDtype dtype = passing_type(call, old->target->dtype);
  if (!link->symbol && is_output(old->target)) {
    add_rounded_store(checker->kernel, stage, dtype);
    return;
  }
  if (link->symbol && link->tensor->dtype != old->target->dtype)
    stage->body =
        value_for(checker, link->symbol, (Operand){.expr = expr_stored(pool, dtype, own.body), .span = call->span});
  PUSH(arena, checker->kernel->stages, stage);
}

void splice(Call *call) {
  Kernel *kernel = call->checker->kernel;
  const Kernel *callee = call->callee;
  kernel->calls_library |= callee->calls_library;
  kernel->uses_sleef |= callee->uses_sleef;
  kernel->names_sleef |= callee->names_sleef;
  inherit_specializations(call->checker, callee, call->sizes);
  copy_checks(call);
  FOR_EACH (const Tensor *, old, callee->tensors) {
    Link *link = &call->links[old_at];
    const bool has_records = old_at < callee->records.count && callee->records.items[old_at];
    if (!link->value && !link->tensor && !has_records) link->tensor = copy_tensor(call, old);
  }
  copy_indices(call);
  FOR_EACH (const Stage *, stage, callee->stages) copy_stage(call, stage);
}
