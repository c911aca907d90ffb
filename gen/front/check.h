// From syntax to Tensor IR: resolves names, infers types and extents, and checks shapes and bounds.
#ifndef CKGEN_CHECK_H
#define CKGEN_CHECK_H

#include "gen/front/syntax.h"
#include "gen/ir/tensor.h"

// A parsed spec, with what it is compiled against.
typedef struct {
  const File *file, *prelude;
  VECTOR(CkgenDefine) defines;
  CkgenMath math;
  bool is_signature, is_wide;
} Unit;

// Parses a spec and all that it imports. `imports->files` is then what each `import` got, in the arena.
const File *read_spec(Arena *arena, const CkgenSource *source, CkgenImports *imports);

const char *defined_value(const Unit *unit, const char *name); // or NULL

// Checks what no kernel need use: the types, the constants and the functions.
void check_declarations(Arena *arena, const Unit *unit);

// The result has a pool of its own, so it does not depend on the file's other kernels.
Kernel *check_kernel(Arena *arena, const Unit *unit, const KernelSyntax *syntax);

// A function of the prelude, as an expression of OP_ARGUMENT nodes.
const Expr *check_routine(Pool *pool, const File *prelude, const char *name, Type real);

#endif
