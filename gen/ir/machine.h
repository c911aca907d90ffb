// What scheduling and lowering know of a target.
#ifndef CKGEN_IR_MACHINE_H
#define CKGEN_IR_MACHINE_H

#include "gen/ir/ops.h"

enum { GROUP_BYTES = 16 };     // the widest access of one thread
enum { HART_LINE_BYTES = 64 }; // which a hart's cache writes back whole

typedef struct {
  const char *name;   // as `-t` takes it
  const char *title;  // for people
  int register_bytes; // 0 if it has one lane
  int registers;
  bool fuses;           // a multiply and an add are one instruction
  bool flushes;         // subnormal numbers to zero
  bool cheap_masks;     // a masked access costs no more than a plain one
  bool interleaves;     // it can move lanes that are a few elements apart without taking them one by one
  bool has_fixed_lanes; // no instruction moves a value to any other lane
  int line_bytes;       // of its caches; 0 if it can neither prefetch nor store past them
  int stack_bytes;      // for the temporaries of a task; larger ones go to the workspace

  int harts; // that share a launch, with caches that are not coherent; or 0

  // Of a GPU. Its stack is the memory that a block's threads share.
  int most_threads; // of a block; 0 if a task has one
  int most_blocks, processors;
  const char *routines; // the prefix of the prelude's functions that take the place of its library's
  const char *products; // the strategy that uses its matrix instruction
  Type fragment_type;
  int fragment_depth; // the terms of one such instruction, which has 8 x 8 results
  bool copies_in_bulk;
  bool packs_groups;    // adjacent elements move together at any address
  bool narrows_indices; // 64-bit arithmetic is slow enough for small calls to get code of their own

  // The costs of cpu_cost.c, in cycles.
  int issue_width, load_width; // operations and loads a cycle
  int latency;                 // of an add or a multiply
  int library_call;
  int cache_bytes; // a cycle, from beyond the first level
} Machine;

static inline int machine_lanes(const Machine *machine, Type real) {
  return machine->register_bytes ? machine->register_bytes / (real == TYPE_F64 ? 8 : 4) : 1;
}

#endif
