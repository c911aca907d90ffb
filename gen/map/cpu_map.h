// Maps one form of a kernel. choose.c compares the forms, and finishes those that it keeps.
#ifndef CKGEN_MAP_CPU_MAP_H
#define CKGEN_MAP_CPU_MAP_H

#include "gen/map/cpu_tune.h"

typedef struct Mapper Mapper;

typedef struct {
  const Mapper *mapper;
  Assumptions assumptions; // with the form as their kernel
  Candidate whole;         // the cheapest candidate of each group, in turn
} Mapping;

Mapping map_form(Arena *arena, const Kernel *kernel, Assumptions assumptions);

// `strategy` may be NULL.
Schedule *assemble_schedule(const Mapper *mapper, const char *strategy);

#endif
