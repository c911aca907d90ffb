// Tunes the copies of a candidate schedule's loops by the cost model.
#ifndef CKGEN_MAP_CPU_TUNE_H
#define CKGEN_MAP_CPU_TUNE_H
#include "gen/map/cost.h"

typedef struct {
  const char *name;
  const char *shape; // equal for equal trees
  Nests roots;
  Homes homes;
} Candidate;

// Cycles, with charges for the length of the text and for each phase.
double score(const Assumptions *assumptions, const Candidate *candidate);

bool leaves_threads_idle(const Assumptions *assumptions, const Candidate *candidate); // for much of its time
double count_instructions(const Assumptions *assumptions, const Candidate *candidate);
Limit greatest_limit(const Assumptions *assumptions, const Candidate *candidate);

typedef enum {
  TUNE_LITTLE,  // unrolls only the loops that run once
  TUNE_SINGLY,  // then changes one index at a time
  TUNE_IN_PAIRS // goes on from there with two at a time, which finds the shapes of register tiles
} Tuning;

// It gives up where it has no hope of a score below `rival`.
void tune(Arena *arena, const Assumptions *assumptions, const Candidate *candidate, Tuning tuning, double rival);

#endif
