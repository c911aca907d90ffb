// The interpreter's state, with which eval.c runs a kernel and measure.c counts its work.
#ifndef CKGEN_ORACLE_INTERPRETER_H
#define CKGEN_ORACLE_INTERPRETER_H

#include "gen/oracle/functions.h"
#include "gen/oracle/oracle.h"

typedef struct {
  void *elements;
  CkgenShape shape;
} Buffer;

// The values of a reduction that skips an outer axis of its statement, so that each is worked out once.
typedef struct {
  const Expr *node;
  Integers axes;          // of the statement, that it depends on
  const Index **indices;  // by axis
  const int64_t *extents; // by axis
  size_t count;
  Number *values;
  bool *known;
} Table;

// The values that `detach` has given, in turn. One run writes them, and another reads them.
typedef struct {
  VECTOR(Number) values;
  int next; // -1 while it is written
} Tape;

typedef struct {
  Arena *arena;
  const Kernel *kernel;
  const int64_t *sizes;
  Buffer *buffers;
  Number *values;     // by node
  int64_t *positions; // by index
  Exprs *work;        // by index: the nodes to evaluate when it moves, being the innermost that they depend on
  Table **tables;     // by node, for the statement that is running
  Tape *tape;         // or NULL
  Sleef sleef;
  CkgenWatch *watch;                    // or NULL
  CkgenComparison **comparisons;        // by node, if there is a watch
  double cancelled, cancelled_integers; // the size of the terms that did so in the last reduction; the most in any
} Interpreter;

static inline Number value_of(const Interpreter *interpreter, const Expr *expr) {
  return interpreter->values[expr->id];
}

// Makes the checks of a call, and finds the shapes of the parameters.
Interpreter start_call(Arena *arena, const Kernel *kernel, const int64_t *sizes);

void evaluate(Interpreter *interpreter, Exprs nodes); // in order, so each must follow its operands
int64_t evaluate_static(Interpreter *interpreter, const Expr *expr);

// watch.c. `observe` gets each node's value, and gives the one to go on with.
void start_watching(Interpreter *interpreter, CkgenWatch *watch);
Number observe(Interpreter *interpreter, const Expr *node, Number value);
Number observe_total(const Interpreter *interpreter, Type type, Number total, double cancelled); // of a `+=`

#endif
