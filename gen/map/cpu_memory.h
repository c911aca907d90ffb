// The caches' part in the cost of a call: counted where its sizes are known, and guessed where they are not.
#ifndef CKGEN_MAP_CPU_MEMORY_H
#define CKGEN_MAP_CPU_MEMORY_H

#include "gen/map/cpu_access.h"

enum { FOLLOWED_STREAMS = 16 }; // that hardware fetches ahead at once

// Where the loops around a stage begin to fit each cache.
typedef struct {
  const Nest *loops[CACHE_LEVELS]; // the outermost whose one iteration fits; NULL if the whole call does
  double entries[CACHE_LEVELS];    // how often the call enters it
  int outgrown;                    // how many caches, from the nearest, have none so far
} Residence;

// In cycles, for one iteration.
typedef struct {
  double near, far; // at full bandwidth, from the second cache and from beyond it
  double stalls;    // at jumps that hardware does not foresee
} Traffic;

// cpu_memory.c. `loop` is NULL for the call itself, which comes first.
Residence enter_loop(const Assumptions *assumptions, const Homes *homes, const Nest *loop, double entries,
                     Residence residence);
Traffic count_traffic(const Assumptions *assumptions, const Home *home, Use use, Residence residence, bool is_gather,
                      double runs); // that the call makes of its loop
double count_page_cycles(const Assumptions *assumptions, const Homes *homes);

// cpu_guesses.c
Traffic guess_traffic(const Assumptions *assumptions, const Nest *root, const Home *home, Use use, Placement at);
double count_streams(const Assumptions *assumptions, const Nest *root, const Home *home,
                     Use use); // that it starts anew in each task

#endif
