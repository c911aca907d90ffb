// Chooses the schedules of a kernel for a machine.
#ifndef CKGEN_MAP_MAP_H
#define CKGEN_MAP_MAP_H

#include "gen/schedule/schedule.h"

// The strategy that keeps every form of a kernel that applies, whatever it costs.
#define EVERY_FORM "every-form"

// One schedule, or two where short scans or large tensors are better served by another. A call takes the first
// whose condition holds.
Schedules map_kernel(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy);

// Each gives way to the next where it cannot be followed.
extern const char *const CONTRACTION_STRATEGIES[5];

// As map_kernel. The earlier schedules serve short rows, which they keep in registers.
Schedules map_grid(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy);

#endif
