// A call of a kernel. calls.c ties the callee's sizes and parameters to the caller's, and splice.c copies its stages.
#ifndef CKGEN_FRONT_CALL_H
#define CKGEN_FRONT_CALL_H

#include "gen/front/checker.h"

// What stands for one of the callee's tensors: a value, or a part of one of the caller's tensors.
typedef struct {
  const Expr *value;
  const Tensor *tensor;
  const Expr *prefix[CKGEN_MAX_RANK];
  int count;
  const Expr *guard; // NULL if the part is always there
  Symbol *symbol;    // if it is the caller's own output
} Link;

typedef struct {
  Checker *checker;
  const Kernel *callee;
  Span span;
  const char *stem;   // of the names of temporaries
  const Expr **sizes; // the callee's, in the caller's
  Rewriter rewriter;
  Link *links;           // by the callee's tensors; one with neither a value nor a tensor gets a temporary
  const Index **indices; // by the callee's
  Map scans;
} Call;

void begin_splice(Call *call); // once the sizes are known
const Expr *in_caller(Call *call, const Expr *count);

// Adds the callee's checks, temporaries and stages to the caller.
void splice(Call *call);

// f32 stands for the caller's working type, so that a library loses no digits of an f64 kernel's.
static inline CkgenDtype passing_type(const Call *call, CkgenDtype dtype) {
  return dtype == CKGEN_F32 ? dtype_of_real(call->callee->real) : dtype;
}

#endif
