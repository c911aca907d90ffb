// Chooses the layout of each `packed` input. Weights that go into sums of integer products have their rows interleaved,
// as the tiles of those sums take them. Any choice would be right for any kernel, so this only has to be a good guess.
#include "gen/front/checker.h"
#include "gen/ir/words.h"

#include <stdlib.h>
#include <string.h>

static void set_packing(Kernel *kernel, int owner, CkgenPacking packing) {
  kernel->parameters.items[owner].packing = packing;
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    if ((tensor->is_view ? tensor->owner : tensor->id) == owner) ((Tensor *)tensor)->packing = packing;
}

// Words start where the longest field does. A block that is only bytes is taken to have its odd ones first.
static int count_lead(const Kernel *kernel, const Tensor *tensor) {
  const CkgenRecord *record = kernel->records.items[tensor->id];
  const Expr *bytes = tensor->dimensions[tensor->rank - 1];
  if (!record) return tensor->rank > 2 && is_constant(bytes) ? (int)(integer_of(bytes) % WORD_BYTES) : 0;
  const CkgenField *longest = record->fields;
  for (const CkgenField *field = longest; field < record->fields + record->field_count; field++)
    if (field->elements > longest->elements) longest = field;
  return (int)(longest->offset % WORD_BYTES);
}

static void interleave(Kernel *kernel, const Tensor *tensor, const Index *rows) {
  const CkgenRecord *record = kernel->records.items[tensor->id];
  const int lead = count_lead(kernel, tensor);
  // No element may span two words.
  if (ckgen_dtype(tensor->dtype)->bytes > 1 || (record && (record->alignment > WORD_BYTES || lead % record->alignment)))
    return;
  for (int at = 0; at < tensor->rank - 1; at++)
    if (tensor->dimensions[at] == rows->extent) set_packing(kernel, tensor->id, (CkgenPacking){at + 1, lead});
}

// The packed input that some integers come from, or NULL. `sources` has that of each `let` so far.
static const Tensor *find_source(const Kernel *kernel, const Map *sources, const Expr *integers) {
  const Exprs nodes = postorder(kernel->pool->arena, &integers, 1);
  FOR_EACH (const Expr *, node, nodes) {
    const Tensor *tensor = node->head.tensor;
    if (tensor && tensor->is_view) tensor = kernel->tensors.items[tensor->owner];
    if (tensor && (tensor->packed || map_get(sources, tensor)))
      return tensor->packed ? tensor : map_get(sources, tensor);
  }
  return NULL;
}

static void weigh_product(Kernel *kernel, const Map *sources, const Stage *stage, const Expr *product) {
  for (int side = 0; side < 2; side++) {
    const Expr *own = product->operands[side], *other = product->operands[!side];
    const Tensor *source = other->reads ? find_source(kernel, sources, own) : NULL;
    FOR_EACH (const Index *, axis, stage->axes)
      if (source && has_index(own->free, axis) && !has_index(other->free, axis)) interleave(kernel, source, axis);
  }
}

static void read_packings(Kernel *kernel, const char *signature) {
  for (char *rest = (char *)signature; (rest = strstr(rest, CKGEN_INTERLEAVED_MARK));) {
    const long owner = strtol(rest + strlen(CKGEN_INTERLEAVED_MARK), &rest, 10), outer = strtol(rest, &rest, 10),
               lead = strtol(rest, &rest, 10);
    if (owner >= 0 && owner < kernel->parameters.count && kernel->parameters.items[owner].packed && outer > 0 &&
        outer < kernel->parameters.items[owner].rank && lead >= 0 && lead < WORD_BYTES)
      set_packing(kernel, (int)owner, (CkgenPacking){outer, lead});
  }
}

// No pass could move the reads in those.
static bool has_extents_that_vary(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.index && !is_static(node->head.index->extent)) return true;
  }
  return false;
}

void choose_packings(const Unit *unit, Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  bool has_any = false;
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) has_any |= parameter.packed;
  if (has_any && unit->is_signature) read_packings(kernel, unit->file->source->text);
  if (!has_any || kernel->real != TYPE_F32 || has_extents_that_vary(kernel)) return;
  Map sources = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.reduction == REDUCE_SUM && type_of(node) == TYPE_I64 && op_of(node->operands[0]) == OP_MULTIPLY)
        weigh_product(kernel, &sources, stage, node->operands[0]);
    if (stage->target->type == TYPE_I64)
      map_put(arena, &sources, stage->target, find_source(kernel, &sources, stage->body));
  }
}
