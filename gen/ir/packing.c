#include "gen/ir/packing.h"

#include "gen/ir/words.h"

#include <string.h>

#include "gen/ir/interleave_rows.inc"

typedef struct {
  int64_t stamp, dimensions[CKGEN_PACKED_HEAD_BYTES / sizeof(int64_t) - 1];
} PackedHead;

int64_t packing_stamp(const CkgenParameter *parameter) {
  static const char layout[] = "of ckgen " CKGEN_VERSION;
  return (int64_t)hash_bytes(layout, sizeof layout) << 24 | parameter->packing.outer << 20 |
         parameter->packing.lead << 16 | parameter->dtype << 8 | parameter->rank;
}

// Places --------------------------------------------------------------------------------------------------------------

static const Expr *count_strips(Pool *pool, const Expr *rows) {
  const Expr *last = expr_with_integer(pool, OP_SUBTRACT, expr_with_integer(pool, OP_MAX, rows, 0), 1);
  return expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_FLOOR_DIVIDE, last, STRIP_ROWS), 1);
}

static const Expr *multiply_dimensions(Pool *pool, const Tensor *tensor, int first, int end) {
  const Expr *product = expr_integer(pool, 1);
  for (int at = first; at < end; at++) product = expr_binary(pool, OP_COUNT_PRODUCT, product, tensor->dimensions[at]);
  return product;
}

Exprs shape_in_rows(Pool *pool, const Tensor *tensor) {
  const int bounds[] = {0, tensor->packing.outer - 1, tensor->packing.outer, tensor->rank - 1, tensor->rank};
  Exprs counts = {0};
  for (int at = 1; at < COUNT_OF(bounds); at++)
    PUSH(pool->arena, counts, multiply_dimensions(pool, tensor, bounds[at - 1], bounds[at]));
  return counts;
}

static const Expr *count_packed_elements(Pool *pool, const Tensor *tensor) {
  Tensor padded = *tensor;
  const Expr **rows = &padded.dimensions[tensor->packing.outer - 1];
  *rows = expr_with_integer(pool, OP_COUNT_PRODUCT, count_strips(pool, *rows), STRIP_ROWS);
  return multiply_dimensions(pool, &padded, 0, padded.rank);
}

PackedPlace find_packed_place(Pool *pool, const Tensor *tensor, const Expr *const *subscripts, const Expr *strip) {
  const int last = tensor->rank - 1, size = ckgen_dtype(tensor->dtype)->bytes;
  const int lead = tensor->packing.lead / size, word = WORD_BYTES / size;
  const Expr *block = expr_integer(pool, 0), *length = tensor->dimensions[last], *place = subscripts[last];
  for (int at = 0; at < last; at++) {
    const bool is_row = at == tensor->packing.outer - 1;
    block = expr_binary(pool, OP_MULTIPLY, block,
                        is_row ? count_strips(pool, tensor->dimensions[at]) : tensor->dimensions[at]);
    block = expr_binary(pool, OP_ADD, block, is_row ? strip : subscripts[at]);
  }
  const Expr *leads = expr_with_integer(pool, OP_LESS, place, lead);
  const Expr *within = expr_with_integer(pool, OP_MODULO, expr_with_integer(pool, OP_SUBTRACT, place, lead), word);
  if (lead) within = expr_select(pool, leads, place, within);
  const Expr *start = expr_binary(pool, OP_SUBTRACT, place, within);
  const Expr *step = expr_with_integer(pool, OP_MIN, expr_binary(pool, OP_SUBTRACT, length, start), word);
  if (lead) step = expr_select(pool, leads, expr_integer(pool, lead), step);
  start = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, block, length), start);
  return (PackedPlace){expr_binary(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, start, STRIP_ROWS), within),
                       step};
}

typedef struct {
  Kernel *kernel;
  Map views; // by the tensor that each stands for
} Placer;

static const Expr *place_read(void *data, const Expr *old, const Expr *const *operands) {
  Placer *placer = data;
  Pool *pool = placer->kernel->pool;
  const Tensor *tensor = old->head.tensor;
  if (!tensor || !tensor->packing.outer) return NULL;
  Tensor *view = map_get(&placer->views, tensor);
  if (!view) {
    map_put(pool->arena, &placer->views, tensor, view = NEW(pool->arena, Tensor));
    *view = (Tensor){.name = format(pool->arena, "%s_strips", tensor->name),
                     .id = placer->kernel->tensors.count,
                     .dtype = tensor->dtype,
                     .type = tensor->type,
                     .range = tensor->range,
                     .rank = 1,
                     .dimensions = {count_packed_elements(pool, tensor)},
                     .is_view = true,
                     .owner = tensor->is_view ? tensor->owner : tensor->id};
    PUSH(pool->arena, placer->kernel->tensors, view);
  }
  const Expr *row = operands[tensor->packing.outer];
  const PackedPlace place =
      find_packed_place(pool, tensor, operands + 1, expr_with_integer(pool, OP_FLOOR_DIVIDE, row, STRIP_ROWS));
  const Expr *lane = expr_with_integer(pool, OP_MODULO, row, STRIP_ROWS);
  const Expr *offset = expr_binary(pool, OP_ADD, place.start, expr_binary(pool, OP_MULTIPLY, lane, place.step));
  return expr_read(pool, view, operands[0], &offset);
}

const Kernel *with_packed_places(const Kernel *old) {
  Arena *arena = old->pool->arena;
  Placer placer = {.kernel = begin_form(old)};
  Rewriter rewriter = {.pool = old->pool, .rule = place_read, .data = &placer};
  FOR_EACH (Stage *, original, old->stages) {
    const Exprs nodes = stage_nodes(arena, original);
    bool needs_places = false, has_words = false;
    FOR_EACH (const Expr *, node, nodes) {
      needs_places |= node->head.tensor && node->head.tensor->packing.outer;
      has_words |= op_of(node) == OP_WORD;
    }
    Stage *stage = original;
    if (needs_places && !has_words && !has_varying_extents(original, nodes)) {
      *(stage = NEW(arena, Stage)) = *original;
      rewrite_stage(&rewriter, stage);
    }
    PUSH(arena, placer.kernel->stages, stage);
  }
  return placer.views.count ? placer.kernel : old;
}

// Buffers -------------------------------------------------------------------------------------------------------------

const Expr *given_bytes(Pool *pool, const Tensor *tensor, int first) {
  const Expr *bytes = tensor->packing.outer ? count_packed_elements(pool, tensor) : tensor_bytes(pool, tensor, first);
  return tensor->packed ? expr_binary(pool, OP_COUNT_SUM, bytes, expr_integer(pool, CKGEN_PACKED_HEAD_BYTES)) : bytes;
}

static int64_t count_bytes(const CkgenParameter *parameter, const CkgenShape *shape) {
  Number operands[] = {{.integer = ckgen_dtype(parameter->dtype)->bytes}, {0}};
  for (int at = 0; at < parameter->rank; at++) {
    operands[1].integer = shape->dimensions[at];
    operands[0] = apply_op(OP_COUNT_PRODUCT, TYPE_I64, TYPE_I64, operands);
  }
  return operands[0].integer;
}

int64_t ckgen_packed_bytes(const CkgenParameter *parameter, const CkgenShape *shape) {
  CkgenShape padded = *shape;
  if (parameter->packing.outer) {
    int64_t *rows = &padded.dimensions[parameter->packing.outer - 1];
    const Number strips[] = {{.integer = *rows < 0 ? -1 : divide_up(*rows, STRIP_ROWS)}, {.integer = STRIP_ROWS}};
    *rows = apply_op(OP_COUNT_PRODUCT, TYPE_I64, TYPE_I64, strips).integer;
  }
  const Number operands[] = {{.integer = count_bytes(parameter, &padded)}, {.integer = CKGEN_PACKED_HEAD_BYTES}};
  return apply_op(OP_COUNT_SUM, TYPE_I64, TYPE_I64, operands).integer;
}

void ckgen_pack(const CkgenParameter *parameter, const CkgenShape *shape, const void *elements, void *packed) {
  PackedHead head = {.stamp = packing_stamp(parameter)};
  const int64_t bytes = count_bytes(parameter, shape);
  memcpy(head.dimensions, shape->dimensions, (size_t)parameter->rank * sizeof *head.dimensions);
  memcpy(packed, &head, sizeof head);
  if (bytes <= 0) return;
  unsigned char *place = (unsigned char *)packed + sizeof head;
  if (!parameter->packing.outer) {
    memcpy(place, elements, (size_t)bytes);
    return;
  }
  int64_t groups = 1;
  for (int at = 0; at < parameter->packing.outer - 1; at++) groups *= shape->dimensions[at];
  const int64_t rows = shape->dimensions[parameter->packing.outer - 1],
                block_bytes = shape->dimensions[parameter->rank - 1];
  ckg_interleave_rows(place, elements, groups, rows, bytes / groups / rows / block_bytes, block_bytes,
                      parameter->packing.lead);
}

bool ckgen_packed_shape(const CkgenParameter *parameter, const void *packed, CkgenShape *shape) {
  PackedHead head;
  memcpy(&head.stamp, packed, sizeof head.stamp);
  if (head.stamp != packing_stamp(parameter)) return false;
  memcpy(&head, packed, sizeof head);
  memcpy(shape->dimensions, head.dimensions, sizeof shape->dimensions);
  shape->elements = count_bytes(parameter, shape) / ckgen_dtype(parameter->dtype)->bytes;
  return ckgen_packed_bytes(parameter, shape) >= 0;
}
