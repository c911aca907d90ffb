// What the parts of the accuracy sweep share. functions.c has the reference values, measure.c the errors, and main.c
// the inputs and the table.
#ifndef SWEEP_H
#define SWEEP_H

#include <stdbool.h>
#include <stdint.h>

// Inputs a call. It divides a binade, and the arrays of one block stay in the second-level cache.
enum { BLOCK = 1 << 14 };

typedef enum {
  RULE_RESULT,   // within the bound, in units in the last place of the result
  RULE_ARGUMENT, // likewise, of the argument
  RULE_EXACT,
} Rule;

typedef struct {
  const char *name;
  double (*reference)(double); // NULL for a function of two arguments, which has `of_pair`
  Rule rule;
  double (*of_pair)(double, double);
} Function;

extern const Function functions[];
extern const int function_count;

typedef struct {
  _Alignas(64) float x[BLOCK], other[BLOCK];
  double wanted[BLOCK];
  double per_unit[BLOCK]; // 1 over the unit of error
  int count;
  bool consecutive; // `x` holds every number of a stretch of one binade
} Block;

typedef struct {
  double error; // infinite for a wrong NaN or infinity
  float x, other;
} Worst;

void find_references(const Function *function, Block *block);
void find_units(Rule rule, Block *block);

// The worst of a block's results if its error exceeds `known`, and otherwise an error of 0.
Worst find_worst(const Block *block, const float *results, double known);

#endif
