// The chooser for a kernel of many large products, such as a whole layer of a model.
#ifndef CKGEN_MAP_PROGRAMS_H
#define CKGEN_MAP_PROGRAMS_H

#include "gen/map/classes.h"

// For a test one product is enough, and a second class has every form.
bool is_program(const Kernel *kernel, const Machine *machine, bool is_test);
Decisions map_program(Arena *arena, Assumptions assumptions, bool is_test);

#endif
