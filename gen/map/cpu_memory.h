// The caches' part in the cost of a call whose sizes are known.
#ifndef CKGEN_MAP_CPU_MEMORY_H
#define CKGEN_MAP_CPU_MEMORY_H

#include "gen/map/cost.h"

enum { FOLLOWED_STREAMS = 16 }; // that hardware fetches ahead at once

// Where the loops around a stage begin to fit each cache.
typedef struct {
  const Nest *loops[CACHE_LEVELS]; // the outermost whose one iteration fits; NULL if the whole call does
  double entries[CACHE_LEVELS];    // how often the call enters it
  int outgrown;                    // how many caches, from the nearest, have none so far
} Residence;

// In cycles, for the whole call.
typedef struct {
  double near, far; // at full bandwidth, from the second cache and from beyond it
  double stalls;    // at jumps that hardware does not foresee
} Traffic;

// `loop` is NULL for the call itself, which comes first.
Residence enter_loop(const Assumptions *assumptions, const Homes *homes, const Nest *loop, double entries,
                     Residence residence);
Traffic count_traffic(const Assumptions *assumptions, const Home *home, Use use, Residence residence, bool is_gather);
double count_page_cycles(const Assumptions *assumptions, const Homes *homes);

#endif
