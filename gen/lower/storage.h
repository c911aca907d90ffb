// Where a tensor is in the function that is being written. homes.c settles that, and memory.c goes there.
#ifndef CKGEN_LOWER_STORAGE_H
#define CKGEN_LOWER_STORAGE_H

#include "gen/lower/lowering.h"

typedef struct {
  const Home *home;
  Instruction *parameter; // as it is passed; `pointer` may be a view of it
  Instruction *pointer;   // or the value itself, if it is passed by value
  Instruction *strides[CKGEN_MAX_RANK];
  VECTOR(const Nest *) writers; // in the order in which they run
  Lowered *registers;           // by copy; variables, for a carry
  Instruction *seed;            // what the first step of a scan reads instead, until it has stored; or NULL
  int version;                  // counts the stages that have stored to it
  bool streamed;
  Map paired;             // by offset: the current stage's stores that the copy before has made
  Instructions forwarded; // the current stage's stores, whose values a later load can reuse
  Map gathered;           // by the start of a group: its elements so far
} Storage;

bool is_written_in(const Storage *storage, const Nest *loop);
Storage *storage_of(Lowering *lowering, const Tensor *tensor);

// The loop that spreads one dimension of a value in registers over copies.
const Nest *register_loop(const Home *home, int dimension);
Lowered *register_at(const Lowering *lowering, const Storage *storage, const Expr *const *subscripts);

#endif
