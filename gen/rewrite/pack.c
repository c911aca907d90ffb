// Gives the reused operands of a contraction stages that store them. Fused under the loop over a tile, such a stage
// keeps one panel adjacent in memory, in the working type and with the lanes' axis last. An operand that is computed
// is then computed once.
#include "gen/ir/poly.h"
#include "gen/rewrite/parts.h"

enum { SLIGHT_ELEMENTS = 1024 };

// The read that decides an operand's layout and its name.
static const Expr *widest_read(Arena *arena, const Expr *operand) {
  const Exprs nodes = postorder(arena, &operand, 1);
  const Expr *widest = NULL;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && (!widest || node->free.count >= widest->free.count)) widest = node;
  return widest;
}

bool runs_along(Arena *arena, const Expr *operand, const Index *axis) {
  const Expr *read = widest_read(arena, operand);
  return read->count > 1 && has_index(read->operands[read->count - 1]->free, axis);
}

bool is_ready(Arena *arena, const Kernel *kernel, const Expr *operand, const Index *row) {
  return op_of(operand) == OP_READ && operand->head.tensor->dtype == dtype_of_real(kernel->real) &&
         (!runs_along(arena, operand, row) || !poly_slope(kernel->pool, operand->operands[operand->count - 1], row));
}

bool is_slight(const Contraction *contraction) {
  double elements = (double)contraction->column->extent->range.high;
  FOR_EACH (const Index *, axis, contraction->depth) elements *= (double)axis->extent->range.high;
  const bool is_little_reused = contraction->row->extent->range.high <= LONGEST_SIDE;
  return elements <= SLIGHT_ELEMENTS * (is_little_reused ? LONGEST_SIDE : 1);
}

Stage *pack_operand(Kernel *kernel, Stage *reader, const Expr *operand, Indices shape) {
  Pool *pool = kernel->pool;
  const char *name = widest_read(pool->arena, operand)->head.tensor->name;
  const Tensor *panel = add_temporary(kernel, format(pool->arena, "%s_panel", name), ROLE_LET, type_of(operand), shape);
  Stage *copy = new_stage(pool, panel, shape, reader->scan, operand);
  PUSH(pool->arena, copy->texts, format(pool->arena, "Copy a panel of %s.", name));
  reader->body = replace_node(pool, reader->body, operand, expr_read(pool, panel, copy->guard, copy->subscripts));
  return copy;
}

void lay_in_strips(const Stage *copy, const Index *side) {
  Tensor *panel = (Tensor *)copy->target;
  panel->side = find_index(copy->axes, side);
  panel->in_strips = panel->side >= 0;
}

// A panel of windows that overlap would be larger than the tensor.
static bool is_no_larger(Arena *arena, const Stage *stage, const Expr *operand, Indices shape) {
  const Expr *read = widest_read(arena, operand);
  FOR_EACH (const Index *, axis, shape) {
    bool is_bare = false;
    for (int at = 1; at < read->count; at++) is_bare |= bare_index(read->operands[at]) == axis;
    if (!is_static(axis->extent) || (!is_bare && !is_constant(axis->extent))) return false;
  }
  return shape.count <= CKGEN_MAX_RANK && shape.count < stage->axes.count;
}

int place_before(const Kernel *kernel, const Scan *scan, const Expr *operand) {
  if (!scan || has_index(operand->free, scan->index)) return -1;
  const Exprs nodes = postorder(kernel->pool->arena, &operand, 1);
  int first = -1;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (outermost(stage->scan) != outermost(scan)) continue;
    if (first < 0) first = stage_at;
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor == stage->target) return -1;
  }
  return first;
}

static Form pack_operands(const Kernel *old, const Machine *machine, int place, bool is_apart) {
  Arena *arena = old->pool->arena;
  Contraction contraction;
  if (!machine->caches[1].bytes || !find_contraction(arena, old->stages.items[place], &contraction) ||
      is_slight(&contraction))
    return (Form){0};
  Kernel *kernel = begin_form(old);
  Stage *reader = NEW(arena, Stage);
  *reader = *old->stages.items[place];
  Stages copies = {0};
  Integers places = {0};
  FOR_EACH (const Expr *, operand, contraction.right) {
    Indices shape = {0};
    FOR_EACH (const Index *, axis, reader->axes)
      if (has_index(operand->free, axis)) PUSH(arena, shape, axis);
    const bool is_packed = operand->head.tensor && operand->head.tensor->in_strips;
    if (is_packed || !is_no_larger(arena, reader, operand, shape)) continue;
    const int before = place_before(old, reader->scan, operand);
    PUSH(arena, places, before < 0 ? place : before);
    PUSH(arena, copies, pack_operand(kernel, reader, operand, shape));
    lay_in_strips(LAST(copies), contraction.column);
    if (before >= 0) LAST(copies)->scan = NULL;
    // With indices of its own, a copy shares no loop with its reader.
    if (is_apart) take_twins(old->pool, &(Map){0}, LAST(copies), 0);
  }
  FOR_EACH (Stage *, stage, old->stages) {
    FOR_EACH (Stage *, copy, copies)
      if (places.items[copy_at] == stage_at) PUSH(arena, kernel->stages, copy);
    PUSH(arena, kernel->stages, stage_at == place ? reader : stage);
  }
  return (Form){copies.count ? kernel : NULL, NULL};
}

Form with_packed_operands(const Kernel *old, const Machine *machine, int place) {
  return pack_operands(old, machine, place, false);
}

Form with_operands_packed_first(const Kernel *old, const Machine *machine, int place) {
  return pack_operands(old, machine, place, true);
}
