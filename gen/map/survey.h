// An unknown size may be 1, 8 or a million. These are the calls that stand for those: a few samples that a kernel is
// mapped for, and a survey of many on which each mapping is then costed.
#ifndef CKGEN_MAP_SURVEY_H
#define CKGEN_MAP_SURVEY_H

#include "gen/map/cpu_map.h"

enum { MOST_TESTED_SIZES = 8 }; // a later size gets no sample and no bound

// By size: the most axes that it gives to one stage. One that gives none is not open, and is left to guesses.
int *count_axes(Arena *arena, const Kernel *kernel);

// The values that a size takes in these calls: 1, 2, 3, 4, 6, 8, 12 and so on.
int64_t rung(int number);

// A call for which a kernel is mapped.
typedef struct {
  int64_t *sizes;   // as in Assumptions
  int short_size;   // the one that is far below its guess, or -1
  const char *name; // one word
  bool is_short_scan;
} Sample;

typedef VECTOR(Sample) Samples;

// Calls of every plausible shape, and the cycles of each under the classes so far.
typedef struct {
  VECTOR(Assumptions) calls;
  double *cycles, *weights;
  double best_rate; // the fewest cycles that any of them takes for each point of its work
} Survey;

// The weightiest come first.
Samples list_samples(Arena *arena, const Kernel *kernel);
Sample sample_for_needs(Arena *arena, const Kernel *kernel); // a large call, but with few rows for any softmax
Survey survey_calls(Arena *arena, Mapping general);
Assumptions assume_sample(Arena *arena, Assumptions general, Sample sample);
double score_at(Arena *arena, Mapping mapping, Sample sample);

// Whether a mapping does so badly on a call that another may well do better.
bool is_strained(Arena *arena, const Survey *survey, Mapping mapping, const int64_t *sizes);

// The cycles of each call, or 0 for one that fails `needs`, which may be NULL.
double *cost_calls(Arena *arena, const Survey *survey, Mapping mapping, const Expr *needs);

#endif
