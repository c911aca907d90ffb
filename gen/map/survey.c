#include "gen/map/survey.h"

#include "gen/rewrite/softmax.h"

#include <math.h>

enum { CALLS_FOR_A_SIZE = 96, MOST_CALLS = 384, FEWEST_POINTS = 256 };

static const double STRAINED = 1.5; // over the best rate

// Samples -------------------------------------------------------------------------------------------------------------

typedef struct {
  const char *name;
  int64_t length; // of its short size
  double place;   // of the others in their ranges
} Shape;

// The size that alone gives an axis of a stage, its scan's being the last; or -1.
static int size_of_axis(Arena *arena, const Stage *stage, int axis) {
  if (axis == stage->axes.count && !stage->scan) return -1;
  const Expr *bound = bound_of(axis < stage->axes.count ? stage->axes.items[axis] : stage->scan->index);
  const Exprs nodes = bound ? postorder(arena, &bound, 1) : (Exprs){0};
  int size = -1, count = 0;
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE && count++ == 0) size = (int)integer_of(node);
  return count == 1 ? size : -1;
}

int *count_axes(Arena *arena, const Kernel *kernel) {
  int *most = NEW_ARRAY(arena, int, kernel->sizes.count + 1);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    int *own = NEW_ARRAY(arena, int, kernel->sizes.count + 1);
    for (int at = 0; at <= stage->axes.count; at++) {
      const int size = size_of_axis(arena, stage, at);
      if (size >= 0) most[size] = (int)greater(most[size], ++own[size]);
    }
  }
  return most;
}

typedef struct {
  const int *most;     // by size, as `count_axes` gives them
  const int *families; // by size: the first of those that it shares a stage with, at any remove
  const bool *is_head; // by size: it is that of the vectors that attention compares or mixes
} Axes;

static void note_heads(Arena *arena, const Softmax *softmax, const Stage *stage, int first, int end, bool *is_head) {
  for (int at = first; at < end; at++)
    if (!has_index(softmax->rows, stage->axes.items[at]) && size_of_axis(arena, stage, at) >= 0)
      is_head[size_of_axis(arena, stage, at)] = true;
}

static const bool *find_heads(Arena *arena, const Kernel *kernel) {
  bool *is_head = NEW_ARRAY(arena, bool, kernel->sizes.count + 1);
  for (int place = 0; place < kernel->stages.count && kernel->stages.count <= MOST_COPIED_STAGES; place++) {
    Softmax softmax;
    if (!find_softmax(kernel, place, &softmax)) continue;
    FOR_EACH (WeightedSum, sum, softmax.sums) {
      const Stage *mix = kernel->stages.items[sum.place];
      if (mix->axes.count == softmax.rows.count + 1) continue;
      note_heads(arena, &softmax, mix, 0, mix->axes.count - 1, is_head);
      FOR_EACH (const Stage *, product, softmax.products)
        note_heads(arena, &softmax, product, product->target->rank, product->axes.count, is_head);
    }
  }
  return is_head;
}

static Axes find_axes(Arena *arena, const Kernel *kernel) {
  int *families = NEW_ARRAY(arena, int, kernel->sizes.count);
  for (int at = 0; at < kernel->sizes.count; at++) families[at] = at;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    int joined = -1;
    for (int axis = 0; axis <= stage->axes.count; axis++) {
      const int size = size_of_axis(arena, stage, axis);
      if (size < 0) continue;
      const int own = families[size], other = joined < 0 ? own : joined;
      joined = (int)lesser(own, other);
      for (int at = 0; at < kernel->sizes.count; at++)
        if (families[at] == own || families[at] == other) families[at] = joined;
    }
  }
  return (Axes){count_axes(arena, kernel), families, find_heads(arena, kernel)};
}

int64_t rung(int number) { return number < 1 ? 1 : (int64_t)(2 + (number + 1) % 2) << (number - 1) / 2; }

// The logarithm of the elements that each value of a size stands for, as a number of blocks does.
static double count_block_octaves(const Kernel *kernel, int size) {
  double most = 1;
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    const Tensor *tensor = kernel->tensors.items[parameter_at];
    double elements = 1;
    int at = tensor->rank - 1;
    for (; at > 0 && is_constant(tensor->dimensions[at]); at--) elements *= (double)integer_of(tensor->dimensions[at]);
    if (at >= 0 && parameter.bare_sizes[at] == size) most = fmax(most, elements);
  }
  return log2(most);
}

static bool counts_steps(const Kernel *kernel, int size) {
  const Scan *scan = find_open_scan(kernel);
  return scan && scan->index->extent == expr_size(kernel->pool, size, kernel->sizes.items[size].name);
}

// A spec that names long values for a size expects none of a few.
static bool may_be_short(const Kernel *kernel, Axes axes, int at) {
  const CkgenSize size = kernel->sizes.items[at];
  return size.specialized_count ? size.specialized[0] < 32 : !axes.is_head[at];
}

// Fills in the open sizes that are not short. Each has a place from 0 to 1 in a range that goes from a call that the
// nearest cache holds to one that none does; or that lies about the values that the spec names for it.
static void draw_long_sizes(Arena *arena, const Kernel *kernel, Axes all, const double *places, int64_t *sizes) {
  const int *axes = all.most;
  int *counts = NEW_ARRAY(arena, int, kernel->sizes.count); // of the long axes that multiply, by family
  for (int at = 0; at < kernel->sizes.count; at++)
    counts[all.families[at]] += sizes[at] ? 0 : kernel->sizes.items[at].specialized_count ? axes[at] > 0 : axes[at];
  FOR_EACH (CkgenSize, size, kernel->sizes) {
    if (!axes[size_at] || sizes[size_at]) continue;
    const int count = counts[all.families[size_at]];
    const double block = count_block_octaves(kernel, size_at);
    double low = counts_steps(kernel, size_at) ? log2(LONGEST_SHORT_SCAN + 1)
                 : count > 3 || block > 2      ? 3
                                               : 4,
           high = fmax(6 + 18.0 / count - block, low + 4);
    if (all.is_head[size_at]) {
      low = 5;
      high = 7.5;
    }
    if (size.specialized_count) {
      low = log2((double)greater(size.specialized[0], 4)) - 1;
      high = log2((double)greater(size.specialized[size.specialized_count - 1], 8)) + 4.0 / axes[size_at];
    }
    sizes[size_at] = rung((int)(2 * (low + places[size_at] * (high - low))));
  }
}

static Sample make_sample(Arena *arena, const Kernel *kernel, Axes axes, Shape shape, int short_size) {
  Sample sample = {NEW_ARRAY(arena, int64_t, kernel->sizes.count), short_size, shape.name, false};
  double *places = NEW_ARRAY(arena, double, kernel->sizes.count);
  for (int at = 0; at < kernel->sizes.count; at++) places[at] = shape.place;
  if (short_size >= 0) {
    sample.sizes[short_size] = shape.length;
    sample.is_short_scan = counts_steps(kernel, short_size);
    sample.name =
        sample.is_short_scan ? "short" : format(arena, "%s_%s", shape.name, kernel->sizes.items[short_size].name);
  }
  if (!sample.is_short_scan) draw_long_sizes(arena, kernel, axes, places, sample.sizes);
  return sample;
}

Samples list_samples(Arena *arena, const Kernel *kernel) {
  static const Shape SHAPES[] = {
      {"large", 0, 0.9}, {"one", 1, 0.5}, {"usual", 0, 0.5}, {"few", 4, 0.7}, {"several", 8, 0.7}};
  const Axes axes = find_axes(arena, kernel);
  Samples samples = {0};
  for (const Shape *shape = SHAPES; shape < SHAPES + COUNT_OF(SHAPES); shape++) {
    if (!shape->length) PUSH(arena, samples, make_sample(arena, kernel, axes, *shape, -1));
    for (int at = 0; shape->length && at < kernel->sizes.count && at < MOST_TESTED_SIZES; at++)
      if (axes.most[at] && may_be_short(kernel, axes, at) && (shape->length == 1 || !counts_steps(kernel, at)))
        PUSH(arena, samples, make_sample(arena, kernel, axes, *shape, at));
  }
  const Scan *scan = find_open_scan(kernel);
  if (scan && is_constant(scan->index->extent))
    PUSH(arena, samples, (Sample){NEW_ARRAY(arena, int64_t, kernel->sizes.count), -1, "short", true});
  return samples;
}

Sample sample_for_needs(Arena *arena, const Kernel *kernel) {
  const Axes axes = find_axes(arena, kernel);
  int most = 0;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    int own = 0;
    for (int at = 0; at < stage->axes.count; at++) own += size_of_axis(arena, stage, at) >= 0;
    most = (int)greater(most, own);
  }
  // Five long axes would make a call that no memory holds.
  Sample sample = make_sample(arena, kernel, axes, (Shape){"few", 0, most > 4 ? 0.65 : 0.9}, -1);
  for (int place = 0; place < kernel->stages.count; place++) {
    Softmax softmax;
    const Indices rows = find_softmax(kernel, place, &softmax) ? softmax.rows : (Indices){0};
    FOR_EACH (const Index *, row, rows) {
      const Expr *extent = (row->divided ? row->divided : row)->extent;
      if (op_of(extent) == OP_SIZE && extent != softmax.key->extent) sample.sizes[integer_of(extent)] = 4;
    }
  }
  return sample;
}

// The survey ----------------------------------------------------------------------------------------------------------

// Halton's sequence, which covers a cube evenly with few points.
static double spread(int point, int dimension) {
  static const int PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37};
  const int base = PRIMES[dimension % COUNT_OF(PRIMES)];
  double value = 0, weight = 1;
  for (int rest = point + 1 + dimension / COUNT_OF(PRIMES); rest; rest /= base) value += rest % base * (weight /= base);
  return value;
}

// A size is short in a third of the calls. Short scans have a class apart.
static int64_t *draw_sizes(Arena *arena, const Kernel *kernel, Axes axes, int point) {
  static const int64_t SHORTS[] = {1, 1, 1, 1, 2, 3, 4, 4, 6, 8, 8, 12};
  int64_t *sizes = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  double *places = NEW_ARRAY(arena, double, kernel->sizes.count);
  for (int at = 0, open = 0; at < kernel->sizes.count; at++) {
    if (!axes.most[at]) continue;
    const double place = 3 * spread(point, open++);
    if (place < 1 && may_be_short(kernel, axes, at) && !counts_steps(kernel, at))
      sizes[at] = SHORTS[(int)(place * COUNT_OF(SHORTS))];
    places[at] = fabs(place - 1) / 2;
  }
  draw_long_sizes(arena, kernel, axes, places, sizes);
  return sizes;
}

static double count_points(const Assumptions *assumptions) {
  double total = 0;
  FOR_EACH (const Stage *, stage, assumptions->kernel->stages) {
    double points = stage->scan ? (double)assumptions->scan_steps : 1;
    FOR_EACH (const Index *, axis, stage->axes) points *= likely_length(assumptions, axis);
    total += points;
  }
  return total;
}

double *cost_calls(Arena *arena, const Survey *survey, Mapping mapping, const Expr *needs) {
  double *cycles = NEW_ARRAY(arena, double, survey->calls.count);
  FOR_EACH (Assumptions, call, survey->calls) {
    call.kernel = mapping.assumptions.kernel;
    cycles[call_at] = fails_in_call(&call, needs) ? 0 : score(&call, &mapping.whole);
  }
  return cycles;
}

Survey survey_calls(Arena *arena, Mapping general) {
  const Kernel *kernel = general.assumptions.kernel;
  const Axes axes = find_axes(arena, kernel);
  Survey survey = {.best_rate = INFINITY};
  int count = 0;
  for (int at = 0; at < kernel->sizes.count; at++) count += axes.most[at] ? CALLS_FOR_A_SIZE : 0;
  for (int point = 0; point < lesser(greater(count, 1), MOST_CALLS); point++)
    PUSH(arena, survey.calls, assume_sizes(arena, general.assumptions, draw_sizes(arena, kernel, axes, point)));
  survey.cycles = cost_calls(arena, &survey, general, NULL);
  survey.weights = NEW_ARRAY(arena, double, survey.calls.count);
  double total = 0;
  FOR_EACH (Assumptions, call, survey.calls) {
    const double points = count_points(&call);
    survey.best_rate = fmin(survey.best_rate, survey.cycles[call_at] / points);
    // Nobody minds the time of a tiny call.
    total += survey.weights[call_at] = fmin(fmax(log2(points / FEWEST_POINTS) / 8, 0.1), 1);
  }
  for (int at = 0; at < survey.calls.count; at++) survey.weights[at] /= total;
  return survey;
}

// The steps of a short scan say nothing of what the caches hold.
Assumptions assume_sample(Arena *arena, Assumptions general, Sample sample) {
  Assumptions assumptions = assume_sizes(arena, general, sample.sizes);
  if (sample.is_short_scan) assumptions.sizes = NULL;
  return assumptions;
}

double score_at(Arena *arena, Mapping mapping, Sample sample) {
  const Assumptions assumptions = assume_sample(arena, mapping.assumptions, sample);
  return score(&assumptions, &mapping.whole);
}

bool is_strained(Arena *arena, const Survey *survey, Mapping mapping, const int64_t *sizes) {
  const Assumptions own = assume_sizes(arena, mapping.assumptions, sizes);
  return score(&own, &mapping.whole) / count_points(&own) > STRAINED * survey->best_rate;
}
