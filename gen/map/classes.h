// Classes of call: the mappings of a kernel, and the boxes of sizes that each serves.
#ifndef CKGEN_MAP_CLASSES_H
#define CKGEN_MAP_CLASSES_H

#include "gen/map/cpu_map.h"

// A call for which a kernel is mapped.
typedef struct {
  int64_t *sizes;   // as in Assumptions
  int short_size;   // the one that is far below its guess, or -1
  const char *name; // one word
  bool is_short_scan;
} Sample;

typedef VECTOR(Sample) Samples;

typedef struct {
  int64_t *least, *most; // by size; 0 for no bound
  int64_t least_product; // of the open sizes
} Box;

typedef struct {
  Mapping mapping;
  const char *purpose;
  const Expr *needs; // for its form to be right; or NULL
  Sample sample;
} Class;

typedef VECTOR(Class) Classes;

typedef struct {
  Box box; // without arrays if it holds every call
  int class;
} Rule;

// A decision list. A call follows the last rule that holds it, and without one takes the first class, which is general.
typedef struct {
  Classes classes;
  VECTOR(Rule) rules;
} Decisions;

// Calls of every plausible shape, and the cycles of each under the classes so far.
typedef struct {
  VECTOR(Assumptions) calls;
  double *cycles, *weights;
  double best_rate; // the fewest cycles that any of them takes for each point of its work
} Survey;

// The weightiest come first.
Samples list_samples(Arena *arena, const Kernel *kernel);
Survey survey_calls(Arena *arena, Mapping general);
Assumptions assume_sample(Arena *arena, Assumptions general, Sample sample);
double score_at(Arena *arena, Mapping mapping, Sample sample);

// Whether a mapping does so badly on a call that another may well do better.
bool is_strained(Arena *arena, const Survey *survey, Mapping mapping, const int64_t *sizes);

void add_class(Arena *arena, Decisions *decisions, Class class, Box box);

// Adds the rules that gain most over the survey, and the candidates that they name, up to `most` classes.
void add_best_rules(Arena *arena, Survey *survey, Classes candidates, int most, Decisions *decisions);

// The box of a short scan's class: as many steps as it beats its rival on, which may be NULL.
Box bound_steps(Arena *arena, const Class *class, const Mapping *rival);

// Under which a call takes a class, if it has taken no later one.
const Expr *condition_of(const Decisions *decisions, int class);
const Expr *turn_of(const Decisions *decisions, int class); // the same, where the classes take turns

#endif
