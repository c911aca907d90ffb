// Maps one form of a kernel. choose.c compares the forms, and finishes those that it keeps.
#ifndef CKGEN_MAP_CPU_MAP_H
#define CKGEN_MAP_CPU_MAP_H

#include "gen/map/cpu_tune.h"

typedef struct Mapper Mapper;

typedef struct {
  const Mapper *mapper;
  Assumptions assumptions; // with the form as their kernel
  const char *strategy;    // for the groups that have it; or NULL
  Candidate whole;         // that or else the cheapest candidate of each group, in turn
} Mapping;

typedef VECTOR(Mapping) Mappings;

Mapping map_form(Arena *arena, const Kernel *kernel, Assumptions assumptions);

// The mapping itself, and then those in the strategies that come nearest to it. They may well win at other sizes.
Mappings list_close_mappings(Mapping mapping);

// `forced` is a strategy, or NULL.
Schedule *assemble_schedule(Mapping mapping, const char *forced);

#endif
