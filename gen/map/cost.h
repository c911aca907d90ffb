// What the cost models take for granted about a call, and what they make of a tree of loops.
#ifndef CKGEN_MAP_COST_H
#define CKGEN_MAP_COST_H

#include "gen/schedule/schedule.h"

typedef struct {
  const Machine *machine;
  const Kernel *kernel;
  int64_t scan_steps;   // taken for a scan of unknown length
  double text_budget;   // the instructions that are as bad as doubling the time, to the caches, the C compiler and the
                        // reader
  const int64_t *sizes; // of a typical call, with 0 for one that is left to guesses; or NULL
  Map *lengths;         // by expression or index: what those make it, once asked for
  int64_t *effort;      // counts the accesses that have been costed, as a measure of the time spent that repeats
  Map segments;         // the indices that run along a sparse row, which is as a rule short
  Map ranks;            // by index: the stage with the most axes that holds it
} Assumptions;

typedef struct {
  double cycles;
  double by_limit[LIMIT_COUNT]; // the cycles of the loops that each one bounds
  double far;                   // those that traffic from beyond the second cache would take alone
  double instructions;          // in the text, not executed
} Cost;

// As fmin and fmax, which would be calls in the model's innermost loops.
static inline double least_of(double a, double b) { return a < b || b != b ? a : b; }
static inline double most_of(double a, double b) { return a > b || b != b ? a : b; }

static inline bool knows_memory(const Assumptions *assumptions) {
  return assumptions->sizes && assumptions->machine->caches[1].bytes;
}

// They hold for the kernel's other forms too, so that costs can be compared.
Assumptions assume(Arena *arena, const Kernel *kernel, const Machine *machine, int64_t scan_steps);
Assumptions assume_sizes(Arena *arena, Assumptions general, const int64_t *sizes);
double likely_length(const Assumptions *assumptions, const Index *index);

// The value of an expression of sizes alone, in the typical call; or -1 if that leaves it open.
double typical_value(const Assumptions *assumptions, const Expr *expr);
bool fails_in_call(const Assumptions *assumptions, const Expr *condition); // as far as is known. It may be NULL

double likely_steps(const Scan *scan, int64_t steps); // of one run, if the whole recurrence takes `steps`

// What lowering makes of a loop: whole steps first, and then what they leave over.
typedef struct {
  int copies;
  double runs;
} Body;

typedef struct {
  int count; // 0 if the loop's length is not known
  Body items[3];
} Bodies;

Bodies list_bodies(const Assumptions *assumptions, const Nest *loop);
double iteration_count(const Assumptions *assumptions, const Nest *loop); // in whole steps
Cost estimate(const Assumptions *assumptions, const Homes *homes, const Nest *root);

// Whether the code will fetch ahead for an access that hardware would not follow.
bool is_prefetched(const Assumptions *assumptions, Use use);

// Whether an output is stored in whole registers, one after another through all of it.
bool can_stream(const Kernel *kernel, const Home *home);

// Fills in the prefetches of loops, and the homes that stream.
void plan_traffic(Arena *arena, const Assumptions *assumptions, const Homes *homes, Nests roots);

// Whether the root goes through items, whose fetching its loops now share.
bool plan_items(Arena *arena, const Assumptions *assumptions, const Homes *homes, Nest *root);

// Of the whole tensor in the typical call; infinite if that is not known.
double typical_bytes(const Assumptions *assumptions, const Tensor *tensor);

#endif
