// What one access costs a CPU, apart from the caches.
#ifndef CKGEN_MAP_CPU_ACCESS_H
#define CKGEN_MAP_CPU_ACCESS_H

#include "gen/map/cost.h"

// Where a value that depends on some axes is computed, and how many times side by side.
typedef struct {
  const Nest *loop; // NULL outside all loops
  double copies;
  int lanes;
  AxisSet lane_axis;
} Placement;

Placement place(const Nest *leaf, AxisSet axes);

// Whether two copies of a value share a register of 16-bit lanes.
bool takes_pairs(const Machine *machine, const Nest *leaf, Placement at);

// For all its copies.
typedef struct {
  double moves, slots; // loads or stores, and other operations
  double held;         // registers
  double factors;      // registers of neighbours, which cannot be loaded again as held ones can
  double wait;         // cycles that nothing hides
  double first_wait;   // the same, but once in each iteration of its home's scope
  bool is_scattered;   // its lanes are not adjacent
  bool is_gather;      // and go one by one
} Price;

Price price_access(const Assumptions *assumptions, const Home *home, Use use, Placement at);

#endif
