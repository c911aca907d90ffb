// The conditions that choose among a specialization's variants, in a form that outlasts the compilation.
#ifndef CKGEN_CONDITIONS_H
#define CKGEN_CONDITIONS_H

#include "gen/schedule/schedule.h"

// The last schedule must serve every call.
CkgenConditions write_conditions(Arena *arena, Schedules schedules);

// The place of the first schedule that serves the sizes.
int choose_variant(Arena *arena, CkgenConditions conditions, const int64_t *sizes);

#endif
