// Counts what a tree of loops brings from beyond the second cache. A loop whose single iteration fits that cache
// fetches all that it touches once; any other fetches again in each iteration.
#include "gen/map/cost.h"

#include <math.h>

typedef struct {
  const Assumptions *assumptions;
  const Homes *homes;
} Counter;

double typical_bytes(const Assumptions *assumptions, const Tensor *tensor) {
  double bytes = ckgen_dtype(tensor->dtype)->bytes;
  for (int at = 0; at < tensor->rank; at++) {
    const double count = typical_value(assumptions, tensor->dimensions[at]);
    bytes *= count < 0 ? INFINITY : count;
  }
  return bytes;
}

// What one access touches in all the iterations of the loops from `depth` inward.
static double bytes_of_use(const Counter *counter, const Home *home, Use use, int depth) {
  const Stage *stage = use.leaf->profile->stage;
  const Tensor *tensor = home->tensor;
  const double element = ckgen_dtype(tensor->dtype)->bytes;
  double bytes = element, adjacent = element;
  if (home->scope) depth = (int)greater(depth, home->scope->depth + 1);
  for (const Nest *loop = use.leaf->parent; loop; loop = loop->parent) {
    const AxisSet bit = axis_bit(stage, loop->index) & use.access->axes;
    if (!bit || (loop->scan && !is_parameter(tensor) && home->scope)) continue;
    const double length =
        loop->scan ? iteration_count(counter->assumptions, loop) : likely_length(counter->assumptions, loop->index);
    const double covered = loop->depth >= depth ? length : fmin((double)step_of(loop), length);
    bytes *= covered;
    if (bit & use.access->contiguous) adjacent *= covered;
  }
  const double columns = tensor->rank ? typical_value(counter->assumptions, tensor->dimensions[tensor->rank - 1]) : 1,
               row = columns < 0 ? INFINITY : columns * element, whole = typical_bytes(counter->assumptions, tensor);
  // A column brings whole lines.
  const double line = fmin(counter->assumptions->machine->line_bytes, row);
  return fmin(is_parameter(tensor) ? bytes * fmax(line / adjacent, 1) : bytes, whole);
}

static double footprint(const Counter *counter, const Nest *nest, int depth) {
  double total = 0;
  FOR_EACH (const Home *, home, counter->homes->list) {
    if (home->kind == HOME_REGISTERS || home->kind == HOME_STACK || home->kind == HOME_OUTPUT) continue;
    double most = 0;
    FOR_EACH (Use, use, home->uses)
      if (encloses(nest, use.leaf)) most = fmax(most, bytes_of_use(counter, home, use, depth));
    total += most;
  }
  return total;
}

static double count_nest(const Counter *counter, const Nest *nest) {
  if (nest->kind == NEST_STAGE || is_innermost(nest) ||
      footprint(counter, nest, nest->depth + 1) <= counter->assumptions->machine->second_cache)
    return footprint(counter, nest, nest->depth);
  double each = 0;
  FOR_EACH (const Nest *, child, nest->children) each += count_nest(counter, child);
  return each * fmax(iteration_count(counter->assumptions, nest), 1);
}

double count_far_bytes(const Assumptions *assumptions, const Homes *homes, const Nest *root) {
  const Counter counter = {assumptions, homes};
  if (!assumptions->sizes || !assumptions->machine->second_cache) return 0;
  return footprint(&counter, root, 0) <= assumptions->machine->second_cache ? 0 : count_nest(&counter, root);
}
