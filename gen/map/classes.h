// Classes of call: boxes of sizes, each with the mapping that serves it.
#ifndef CKGEN_MAP_CLASSES_H
#define CKGEN_MAP_CLASSES_H

#include "gen/map/cpu_map.h"

// A call on which a class is modelled.
typedef struct {
  int64_t *sizes;   // as in Assumptions
  int short_size;   // the one that is far below its guess, or -1
  const char *name; // one word
  bool is_short_scan;
} Sample;

typedef VECTOR(Sample) Samples;

typedef struct {
  Mapping mapping;
  const char *purpose;
  const Expr *needs;     // for its form to be right; or NULL
  int64_t *least, *most; // by size
  int64_t least_product; // of the sizes that it depends on
} Class;

// A call takes the last that holds it. The first holds all.
typedef VECTOR(Class) Classes;

// The calls that a kernel should not be far from its best on, the weightiest first.
Samples list_samples(Arena *arena, const Assumptions *general);

double score_at(Arena *arena, Mapping mapping, const int64_t *sizes);
const Class *class_at(Classes classes, const int64_t *sizes);

// Widens a class from its sample in each direction, for as long as it does better than those before it.
void find_bounds(Arena *arena, Class *class, Classes earlier, Sample sample);

const Expr *condition_of(const Class *class);

#endif
