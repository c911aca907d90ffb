// Lowers the accesses in which a thread moves several adjacent elements at once. Each is made whole where the launch
// finds everything aligned, and element by element otherwise, so the results do not depend on addresses.
#include "gen/lower/lowering.h"

// Adds what makes an access aligned to the launch's test, unless it always is. Gives whether it is.
static Instruction *find_alignment(Lowering *lowering, const Home *home, const Index *axis, int width) {
  const Tensor *tensor = home->tensor;
  const int last = tensor->rank - 1;
  const Expr *counts[] = {(axis->divided ? axis->divided : axis)->extent,
                          last && !home->tiles[last] && !tensor->strided ? tensor->dimensions[last] : NULL};
  bool depends = is_parameter(tensor);
  if (depends) require_alignment(lowering, tensor, NULL, width);
  for (int at = 0; at < COUNT_OF(counts); at++) {
    if (!counts[at] || (is_constant(counts[at]) && integer_of(counts[at]) % width == 0)) continue;
    require_alignment(lowering, NULL, counts[at], width);
    depends = true;
  }
  return depends ? lowering->aligned : build_constant(&lowering->builder, TYPE_BOOL, (Number){.integer = 1});
}

Instruction group_access(Lowering *lowering, const Home *home, Instruction access, const Index *axis, int width) {
  Builder *builder = &lowering->builder;
  Cursor first = *cursor_of(lowering, axis), last = first;
  access.number.integer -= first.copy % width;
  first.copy -= first.copy % width;
  last.copy = first.copy + width - 1;
  Instruction *count = may_be_idle(&last)
                           ? build_binary(builder, OP_SUBTRACT, first.left, build_integer(builder, copy_offset(&first)))
                           : build_integer(builder, width);
  Instruction *mask = access.operands[ACCESS_MASK];
  access.operands[ACCESS_MASK] = named(
      lowering, mask ? build_select(builder, mask, count, build_integer(builder, 0)) : count, axis->name, "_count");
  access.operands[ACCESS_SPREAD] = lowering->machine->packs_groups ? NULL : find_alignment(lowering, home, axis, width);
  access.op = is_store(access.op) ? OP_STORE_GROUP : OP_LOAD_GROUP;
  access.type = TYPE_GROUP;
  access.width = width;
  return access;
}

Instruction *join_elements(Lowering *lowering, Instruction *const *elements, int width, CkgenDtype dtype) {
  enum { MOST_OPERANDS = 4 };
  Instruction join = {.op = OP_JOIN, .type = TYPE_GROUP, .dtype = dtype, .width = width};
  for (int at = 0; at < (width > MOST_OPERANDS ? 2 : width); at++)
    join.operands[at] =
        width > MOST_OPERANDS ? join_elements(lowering, elements + at * width / 2, width / 2, dtype) : elements[at];
  return append(&lowering->builder, join);
}
