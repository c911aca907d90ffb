// Chooses the schedules of a kernel for a machine.
#ifndef CKGEN_MAP_MAP_H
#define CKGEN_MAP_MAP_H

#include "gen/schedule/schedule.h"

// Strategies for testing. One keeps every form of a kernel that applies, whatever it costs. In the other the classes
// take turns, by the sum of the sizes, so that small calls reach them all.
#define EVERY_FORM "every-form"
#define EVERY_CLASS "every-class"
// And this maps in pieces any kernel that has a product, with the variants taking turns.
#define EVERY_PIECE "every-piece"
// And this leaves out a target's extension.
#define EVERY_CPU "every-cpu"

static inline bool is_for_testing(const char *strategy) { return starts_with(strategy, "every-"); }

// A schedule for each class of call. A call takes the first whose condition holds, and the last has none.
Schedules map_kernel(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy);

// Each gives way to the next where it cannot be followed.
extern const char *const CONTRACTION_STRATEGIES[5];

// As map_kernel. The earlier schedules serve short rows, which they keep in registers.
Schedules map_grid(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy);

#endif
