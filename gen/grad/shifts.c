// Finds the extremes on which no output depends, such as the maximum that keeps a softmax from overflowing. Their
// adjoints would cancel, so they get none, and no pass has to find their terms again.
#include "gen/grad/responses.h"

#include <math.h>

static bool cancels(Deriver *deriver, const Course *course, int place) {
  const Stage *shift = course->statements.items[place];
  Follower follower = {.pool = deriver->pool};
  record_let(&follower, shift,
             (Response){GAINS, 1, expr_read(deriver->pool, shift->target, shift->guard, shift->subscripts)});
  for (int at = place + 1, last = course->lives[shift->target->id].last; at <= last; at++) {
    if (at > place + MOST_FOLLOWERS) return false;
    const Stage *statement = course->statements.items[at];
    const Exprs nodes = stage_nodes(deriver->arena, statement);
    FOR_EACH (const Expr *, node, nodes) {
      const Response response = follow_node(&follower, node);
      if (response.change == VARIES || !isfinite(response.rate)) return false;
      if (response.change) record_response(&follower, node, response);
    }
    const Response result = response_of(&follower, statement->body);
    if (!result.change) continue;
    if (statement->target->role != ROLE_LET || statement->combines || map_get(&course->shown, statement->target))
      return false;
    record_let(&follower, statement, result);
    last = (int)greater(last, course->lives[statement->target->id].last);
  }
  return true;
}

// An extreme may be scaled or bounded before it is used as a shift.
static bool follows_extreme(const Deriver *deriver, const Stage *statement, const Map *extremes) {
  const Reduction reduction = statement->body->head.reduction;
  if (reduction) return reduction == REDUCE_MAX || reduction == REDUCE_MIN;
  const Exprs nodes = postorder(deriver->arena, &statement->body, 1);
  FOR_EACH (const Expr *, node, nodes)
    if (map_get(extremes, node->head.tensor) && node->free.count == statement->axes.count) return true;
  return false;
}

void detach_shifts(Deriver *deriver, Passages passages) {
  Arena *arena = deriver->arena;
  Kernel whole = *deriver->kernel;
  Course course = {0};
  Map extremes = {0};
  whole.stages = (Stages){0};
  FOR_EACH (Passage, passage, passages) {
    FOR_EACH (Stage *, statement, passage.statements) PUSH(arena, whole.stages, statement);
    FOR_EACH (Carried, carried, passage.carries) {
      map_put(arena, &course.shown, carried.initial, carried.carry);
      map_put(arena, &course.shown, carried.after, carried.carry);
    }
  }
  course.statements = whole.stages;
  course.lives = find_lifetimes(&whole);
  FOR_EACH (const Stage *, statement, whole.stages) {
    const Tensor *target = statement->target;
    if (target->role != ROLE_LET || statement->combines || !is_real(target->type) || map_get(&course.shown, target) ||
        !follows_extreme(deriver, statement, &extremes))
      continue;
    if (cancels(deriver, &course, statement_at))
      map_put(arena, &deriver->shifts, target, target);
    else
      map_put(arena, &extremes, target, target);
  }
  // The test for an empty sum would have no slope of its own.
  for (int place = 0; place < whole.stages.count && !deriver->is_derived_again; place++)
    if (!whole.stages.items[place]->scan) find_scale(deriver, &course, place);
}
