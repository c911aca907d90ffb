// What scheduling and lowering know of a target. A pass asks for these properties, and never which chip it is.
#ifndef CKGEN_IR_MACHINE_H
#define CKGEN_IR_MACHINE_H

#include "gen/ir/ops.h"

enum { WARP = 32, GROUP_BYTES = 16 }; // threads that run in step, and the widest access of one
enum { RESERVED_BYTES = 4 << 10 };    // of shared memory, for padding and for what threads pass to one another

// One of a GPU's processors, for gpu_cost.c.
typedef struct {
  int schedulers, resident_threads, resident_blocks, registers, shared_bytes;
  int memory_bytes; // a cycle
  int memory_latency, cache_latency, shuffle_latency, barrier_latency;
} Processor;

// What the JIT must say in a CPU's own terms. An intrinsic that it lacks is NULL.
typedef struct {
  const char *attributes;          // of a function
  const char *register_constraint; // in inline assembly
  const char *fence, *scale_f32, *scale_f64, *permute_reals, *permute_integers;
  const char *on_words[OP_COUNT];
} LlvmTarget;

enum { CACHE_LEVELS = 3 };

typedef struct {
  int bytes;        // that a task can count on
  int refill_bytes; // a cycle, from the next level
  int jump_cycles;  // for a line that hardware did not foresee, with as many under way as it allows
} Cache;

typedef struct {
  const char *name;  // as `-t` takes it
  const char *title; // for people

  // Registers and instructions.
  int register_bytes; // 0 if it has one lane
  int registers;
  bool fuses;                // a multiply and an add are one instruction
  bool flushes;              // subnormal numbers to zero
  bool lacks_f64;            // but for the totals of sums
  bool masks_accesses;       // so that idle lanes touch no memory
  bool cheap_masks;          // it has registers for them, and a masked access costs no more than a plain one
  bool interleaves;          // it can move lanes that are a few elements apart without taking them one by one
  bool shuffles_halves;      // of a register apart, and takes more instructions to cross between them
  bool has_narrow_registers; // whose loads and stores move the first lanes alone
  bool has_short_lanes;      // of 16 bits
  bool has_byte_pairs;       // it multiplies bytes and adds the products in pairs
  bool has_byte_dots;        // or in fours, to a sum
  bool has_byte_matrices;    // or two rows of eight by two more
  bool needs_like_signs;     // in both factors of those; otherwise just one has a sign
  bool shifts_bytes;         // of a word, each apart
  bool multiplies_by_lane;   // a factor may be any one lane of a register, but not a place in memory
  bool pairs_accesses;       // one instruction moves two adjacent registers
  bool orders_zeros;         // its minimum and maximum pass any NaN, but put -0 below 0
  bool scales;               // by a power of two, in one instruction
  bool has_fixed_lanes;      // no instruction moves a value to any other lane
  bool has_only_lanes;       // for its reals, so that it has no scalar form of a function or a load
  bool divides_roughly;      // unless it is asked for more
  bool gathers_by_bytes;     // a gather's 32-bit offsets count bytes, not elements
  const char *routines;      // the prefix of the prelude's functions that take the place of its library's
  const char *sleef_family;
  const LlvmTarget *llvm;

  // Memory, in bytes.
  int line_bytes;             // of its caches; 0 if it cannot prefetch
  bool streams;               // a store goes past them only if it is told to
  Cache caches[CACHE_LEVELS]; // the nearest first; any but that may have no bytes
  int stack_bytes;            // for the temporaries of a task; larger ones go to the workspace
  int incoherent_bytes;       // that a worker writes back whole, over what others stored there; or 0
  bool fetches_ahead;         // by itself, along a row

  int workers; // that every call should keep busy; 0 if the caller brings a few threads

  // Of a GPU. Its stack is the memory that a block's threads share.
  int most_threads; // of a block; 0 if a task has one
  int most_blocks, processors;
  Processor processor;
  const char *products; // the strategy that uses its matrix instruction
  Type fragment_type;
  int fragment_depth; // the terms of one such instruction, which has 8 x 8 results
  bool copies_in_bulk;
  bool packs_groups;    // adjacent elements move together at any address
  bool narrows_indices; // 64-bit arithmetic is slow enough for small calls to get code of their own

  // The costs of cpu_cost.c, in cycles.
  int issue_width, load_width; // operations and loads a cycle
  bool single_issue;           // a load or a store takes an operation's slot
  double access_slots;         // otherwise the part of a slot that each takes, since a narrow core must also decode it
  int latency;                 // of an add or a multiply
  int library_call;
  int gather_slots,
      scatter_slots;  // for each lane, beside its load or store. Narrow elements are gathered at the second
  int division_slots; // of two integers, which no lanes can do

  // As fractions of a call's time: for each phase after the first, and for each loop too few that gives tasks.
  double phase_cost, task_loop_cost;
} Machine;

// What recent cores of desktops and servers have in common, or at the least.
#define USUAL_CPU(operations, loads, memory_bytes)                                                                     \
  .caches = {{32 << 10, 48, 2}, {512 << 10, 20, 13}, {16 << 20, (memory_bytes), 40}}, .stack_bytes = 32 << 10,         \
  .fetches_ahead = true, .issue_width = (operations), .load_width = (loads), .latency = 4, .library_call = 20,         \
  .gather_slots = 1, .scatter_slots = 4, .division_slots = 16, .task_loop_cost = 0.1

// The published figures of an H100. Apple publishes too few for its own.
#define LARGE_GPU                                                                                                      \
  .caches[1].bytes = 16 << 20, .caches[0].refill_bytes = 32, .issue_width = 1, .latency = 2,                           \
  .processor = {.schedulers = 4,                                                                                       \
                .resident_threads = 2048,                                                                              \
                .resident_blocks = 32,                                                                                 \
                .registers = 65536,                                                                                    \
                .shared_bytes = 220 << 10,                                                                             \
                .memory_bytes = 13,                                                                                    \
                .memory_latency = 600,                                                                                 \
                .cache_latency = 40,                                                                                   \
                .shuffle_latency = 25,                                                                                 \
                .barrier_latency = 50}

static inline int machine_lanes(const Machine *machine, Type real) {
  return machine->register_bytes ? machine->register_bytes / (real == TYPE_F64 ? 8 : 4) : 1;
}

#endif
