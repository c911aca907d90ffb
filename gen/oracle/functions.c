// The reference values of built-in functions: the C library's or SLEEF's where the spec asks for their bits, and
// otherwise a result from a wider type, rounded once.
#include "gen/oracle/functions.h"

#include <dlfcn.h>
#include <math.h>

#ifdef __APPLE__
#define SLEEF_LIBRARY "libsleef.3.dylib"
#else
#define SLEEF_LIBRARY "libsleef.so.3"
#endif

// clang-format off
#define OF_ONE_ARGUMENT(X)                                                                                             \
  X(EXP, exp) X(EXP2, exp2) X(EXPM1, expm1) X(LOG, log) X(LOG2, log2) X(LOG10, log10) X(LOG1P, log1p)                  \
  X(SIN, sin) X(COS, cos) X(TAN, tan) X(ASIN, asin) X(ACOS, acos) X(ATAN, atan)                                        \
  X(SINH, sinh) X(COSH, cosh) X(TANH, tanh) X(ERF, erf) X(ERFC, erfc) X(CBRT, cbrt)
// clang-format on

static double from_c_library(Op op, bool single, double x, double y) {
  switch (op) {
#define X(constant, name)                                                                                              \
  case OP_##constant: return single ? name##f((float)x) : name(x);
    OF_ONE_ARGUMENT(X)
#undef X
  case OP_ATAN2: return single ? atan2f((float)x, (float)y) : atan2(x, y);
  case OP_HYPOT: return single ? hypotf((float)x, (float)y) : hypot(x, y);
  default: return single ? powf((float)x, (float)y) : pow(x, y);
  }
}

static long double in_wide_type(Op op, long double x, long double y) {
  switch (op) {
#define X(constant, name)                                                                                              \
  case OP_##constant: return name##l(x);
    OF_ONE_ARGUMENT(X)
#undef X
  case OP_SIGMOID: return x < 0 ? expl(x) / (1 + expl(x)) : 1 / (1 + expl(-x));
  case OP_SILU: return x == -INFINITY ? -0.0L : x * in_wide_type(OP_SIGMOID, x, 0);
  case OP_SOFTPLUS: return (x > 0 ? x : 0) + log1pl(expl(-fabsl(x)));
  case OP_GELU: return x == -INFINITY ? -0.0L : x * (erfcl(-x / sqrtl(2)) / 2);
  case OP_ATAN2: return atan2l(x, y);
  case OP_HYPOT: return hypotl(x, y);
  default: return powl(x, y);
  }
}

// SLEEF is opened here, and stays open, so that ckgen itself builds and runs without it.
static void *find_in_sleef(Arena *arena, Op op, bool single) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("fma")) fail(arena, CKGEN_FAULT_OTHER, "the sleef_ functions need a CPU with FMA");
#endif
  void *library = dlopen(SLEEF_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  const char *name = sleef_symbol(arena, op, single ? TYPE_F32 : TYPE_F64, 1, NULL);
  void *entry = library ? dlsym(library, name) : NULL;
  if (!entry) fail(arena, CKGEN_FAULT_OTHER, "sleef_%s needs the SLEEF library: %s", op_info(op)->name, dlerror());
  return entry;
}

static double from_sleef(Arena *arena, Sleef *sleef, Op op, bool single, double x, double y) {
  if (!sleef->entries[op]) sleef->entries[op] = find_in_sleef(arena, op, single);
  const union {
    void *address;
    float (*single)(float);
    float (*single_pair)(float, float);
    double (*wide)(double);
    double (*wide_pair)(double, double);
  } entry = {sleef->entries[op]};
  if (op_info(op)->operands == 2) return single ? entry.single_pair((float)x, (float)y) : entry.wide_pair(x, y);
  return single ? entry.single((float)x) : entry.wide(x);
}

double apply_function(Arena *arena, Sleef *sleef, Op op, Type type, Library library, const Number *operands) {
  const bool single = type == TYPE_F32;
  const double x = operands[0].real, y = op_info(op)->operands == 2 ? operands[1].real : 0;
  // No library has these. A kernel keeps them whole only if it is to be differentiated.
  if (op_info(op)->kind == KIND_COMPOSITE) library = LIBRARY_ANY;
  if (library == LIBRARY_C) return from_c_library(op, single, x, y);
  if (is_sleef(library)) {
    const double result = from_sleef(arena, sleef, op, single, x, y);
    return library == LIBRARY_SLEEF_THEN_C && isinf(result) ? from_c_library(op, single, x, y) : result;
  }
  const long double result = in_wide_type(op, x, y);
  return single ? (float)result : (double)result;
}
