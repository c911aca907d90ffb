#include "gen/ir/packing.h"

#include <string.h>

typedef struct {
  int64_t stamp, dimensions[CKGEN_PACKED_HEAD_BYTES / sizeof(int64_t) - 1];
} PackedHead;

int64_t packing_stamp(const CkgenParameter *parameter) {
  static const char layout[] = "plain, of ckgen " CKGEN_VERSION;
  return (int64_t)hash_bytes(layout, sizeof layout) << 16 | parameter->dtype << 8 | parameter->rank;
}

const Expr *given_bytes(Pool *pool, const Tensor *tensor, int first) {
  const Expr *bytes = tensor_bytes(pool, tensor, first);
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
  const Number operands[] = {{.integer = count_bytes(parameter, shape)}, {.integer = CKGEN_PACKED_HEAD_BYTES}};
  return apply_op(OP_COUNT_SUM, TYPE_I64, TYPE_I64, operands).integer;
}

void ckgen_pack(const CkgenParameter *parameter, const CkgenShape *shape, const void *elements, void *packed) {
  PackedHead head = {.stamp = packing_stamp(parameter)};
  const int64_t bytes = count_bytes(parameter, shape);
  memcpy(head.dimensions, shape->dimensions, (size_t)parameter->rank * sizeof *head.dimensions);
  memcpy(packed, &head, sizeof head);
  if (bytes > 0) memcpy((char *)packed + sizeof head, elements, (size_t)bytes);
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
