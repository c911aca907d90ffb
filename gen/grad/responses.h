// Adds some amount to a value, and follows what that does to each later one:
//
//   score - top     gains -amount
//   exp(...)        is scaled by exp(-amount), and so is a sum of those
//   mixed / total   stays as it is
#ifndef CKGEN_GRAD_RESPONSES_H
#define CKGEN_GRAD_RESPONSES_H

#include "gen/grad/deriver.h"

enum { MOST_FOLLOWERS = 256 }; // of the statements after the value, which keeps the search linear

typedef enum { STAYS, GAINS, SCALES, VARIES } Change;

// A value gains `rate * amount`, or is scaled by the exponential of that.
typedef struct {
  Change change;
  double rate;
  const Expr *amount;
} Response;

typedef struct {
  Pool *pool;
  Map writers;   // by tensor that does not stay
  Map responses; // by such a tensor, and by node
} Follower;

// The forward statements, in order.
typedef struct {
  Stages statements;
  const Lifetime *lives;
  Map shown; // the tensors that outlive the statements which read them
} Course;

// responses.c
Response response_of(const Follower *follower, const void *node);
void record_response(Follower *follower, const void *node, Response response);
void record_let(Follower *follower, const Stage *statement, Response response);
Response follow_node(const Follower *follower, const Expr *node); // after its operands

// scales.c
void find_scale(Deriver *deriver, const Course *course, int place);

#endif
