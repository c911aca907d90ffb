// Writes what the runtime knows of a compiled kernel.
#include "gen/ir/effort.h"
#include "gen/ir/notation.h"

const char *signature_text(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Text out = {.arena = arena};
  Strings names = {0};
  FOR_EACH (CkgenSize, size, kernel->sizes) PUSH(arena, names, size.name);
  const char *sizes = sizes_text(kernel), *cost = format(arena, "%s_cost", kernel->name);
  while (has_string(names, cost)) cost = format(arena, "%s_", cost);
  text_print(&out, "kernel %s%s(%s) {} kernel %s%s(out %s: u8[%s]) {} ", kernel->name, sizes,
             join(arena, parameter_texts(kernel), ", "), cost, sizes, cost,
             effort_text(arena, find_effort(arena, kernel)));
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    if (parameter.packing.outer)
      text_print(&out, "%s %d %d %d ", CKGEN_INTERLEAVED_MARK, parameter_at, parameter.packing.outer,
                 parameter.packing.lead);
  text_add(&out, CKGEN_IN_PLACE_MARK);
  FOR_EACH (InPlacePair, pair, kernel->in_place) text_print(&out, " %d %d", pair.output, pair.input);
  return out.bytes;
}
