// Classes of call: the mappings of a kernel, and the boxes of sizes that each serves.
#ifndef CKGEN_MAP_CLASSES_H
#define CKGEN_MAP_CLASSES_H

#include "gen/map/survey.h"
#include "gen/rewrite/rewrite.h"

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

// Tries the rewrites of an occasion on a class, under its own assumptions. With EVERY_EFFORT, it keeps all that fit.
enum { EVERY_EFFORT = -1 };
Class rewrite_class(Arena *arena, Class start, Occasion occasion, int64_t most_effort);

typedef struct {
  Box box; // without arrays if it holds every call
  int class;
} Rule;

// A decision list. A call follows the last rule that holds it, and without one takes the first class, which is general.
typedef struct {
  Classes classes;
  VECTOR(Rule) rules;
} Decisions;

void add_class(Arena *arena, Decisions *decisions, Class class, Box box);

// Adds the rules that gain most over the survey, and the candidates that they name, up to `most` classes. The survey
// must still have the general class's cycles.
void add_best_rules(Arena *arena, Survey *survey, Classes candidates, int most, Decisions *decisions);

// The box of a short scan's class: as many steps as it beats its rival on, which may be NULL.
Box bound_steps(Arena *arena, const Class *class, const Mapping *rival);

// Under which a call takes a class, if it has taken no later one.
const Expr *condition_of(const Decisions *decisions, int class);
const Expr *turn_of(const Decisions *decisions, int class); // the same, where the classes take turns

#endif
