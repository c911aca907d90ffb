// An unknown size may be 1, 8 or a million. This lists calls that stand for those, and finds how far around one of them
// a schedule that was made for it is still the best.
#include "gen/map/classes.h"

#include <math.h>

enum { LONGEST = 1 << 16, MOST_SHORT_SIZES = 8, LONGEST_SHORT_SIZE = 13 };

// What a class may lose to those before it, along a size that its sample did not single out, to keep its test short.
static const double TOLERATED = 1.1, TOLERATED_BESIDE = 1.3;
static const double CLEAR_WIN = 0.55;

// By size: the shortest guess at an axis that it alone gives, or 0 if it gives none.
static int64_t *guess_sizes(Arena *arena, const Assumptions *general) {
  int64_t *sizes = NEW_ARRAY(arena, int64_t, general->kernel->sizes.count);
  FOR_EACH (const Stage *, stage, general->kernel->stages)
    for (int at = 0; at < stage->axes.count + (stage->scan != NULL); at++) {
      const Index *axis = at < stage->axes.count ? stage->axes.items[at] : stage->scan->index;
      const Exprs nodes = is_static(axis->extent) ? postorder(arena, &axis->extent, 1) : (Exprs){0};
      const Expr *size = NULL;
      int count = 0;
      FOR_EACH (const Expr *, node, nodes)
        if (op_of(node) == OP_SIZE && count++ == 0) size = node;
      if (count != 1) continue;
      const int64_t guess = at < stage->axes.count ? (int64_t)likely_length(general, axis) : general->scan_steps;
      int64_t *known = &sizes[integer_of(size)];
      *known = *known ? lesser(*known, guess) : guess;
    }
  return sizes;
}

static int64_t *scaled(Arena *arena, const Kernel *kernel, const int64_t *sizes, double factor) {
  int64_t *copy = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  for (int at = 0; at < kernel->sizes.count; at++)
    copy[at] = sizes[at] && factor > 0 ? (int64_t)fmax(fmin((double)sizes[at] * factor, LONGEST), 1) : 0;
  return copy;
}

Samples list_samples(Arena *arena, const Assumptions *general) {
  static const struct {
    int64_t length;
    const char *name;
  } shorts[] = {{1, "one"}, {8, "few"}};
  const Kernel *kernel = general->kernel;
  const int64_t *usual = guess_sizes(arena, general);
  const Scan *scan = find_open_scan(kernel);
  bool has_scan = false;
  FOR_EACH (const Stage *, stage, kernel->stages) has_scan |= stage->scan != NULL;
  Samples samples = {0};
  PUSH(arena, samples, (Sample){scaled(arena, kernel, usual, 8), -1, "large", false});
  PUSH(arena, samples, (Sample){scaled(arena, kernel, usual, 1), -1, "usual", false});
  for (int kind = 0; kind < COUNT_OF(shorts); kind++)
    for (int at = 0; at < kernel->sizes.count && at < MOST_SHORT_SIZES; at++) {
      // A short scan is a step of decoding, whose state is as a rule in a cache.
      const bool counts_steps =
          scan && scan->index->extent == expr_size(kernel->pool, at, kernel->sizes.items[at].name);
      // The model does not rank a scan's layouts well enough to choose by its other sizes.
      if (!usual[at] || (has_scan && (!counts_steps || kind))) continue;
      const Sample sample = {scaled(arena, kernel, usual, counts_steps ? 0 : 4), at,
                             counts_steps ? "short"
                                          : format(arena, "%s_%s", shorts[kind].name, kernel->sizes.items[at].name),
                             counts_steps};
      sample.sizes[at] = shorts[kind].length;
      PUSH(arena, samples, sample);
    }
  return samples;
}

double score_at(Arena *arena, Mapping mapping, const int64_t *sizes) {
  const Assumptions assumptions = assume_sizes(arena, mapping.assumptions, sizes);
  return score(&assumptions, &mapping.whole);
}

static double product_of(const Class *class, const int64_t *sizes) {
  double product = 1;
  for (int at = 0; at < class->mapping.assumptions.kernel->sizes.count; at++)
    if (class->least[at]) product *= sizes[at] ? (double)sizes[at] : LONGEST;
  return product;
}

static bool holds(const Class *class, const int64_t *sizes) {
  for (int at = 0; at < class->mapping.assumptions.kernel->sizes.count; at++) {
    const int64_t size = sizes[at] ? sizes[at] : LONGEST;
    if (size < class->least[at] || (class->most[at] && size > class->most[at])) return false;
  }
  return product_of(class, sizes) >= (double)class->least_product;
}

const Class *class_at(Classes classes, const int64_t *sizes) {
  int at = classes.count - 1;
  while (at && !holds(&classes.items[at], sizes)) at--;
  return &classes.items[at];
}

static bool suits(Arena *arena, const Class *class, Classes earlier, const int64_t *sizes, double tolerated) {
  return score_at(arena, class->mapping, sizes) <=
         tolerated * score_at(arena, class_at(earlier, sizes)->mapping, sizes);
}

// The last value that suits as one size is doubled or halved, or 0 if all do.
static int64_t walk(Arena *arena, const Class *class, Classes earlier, Sample sample, int size, bool rises) {
  const double tolerated = sample.short_size < 0 ? TOLERATED : sample.short_size == size ? 1 : TOLERATED_BESIDE;
  for (int64_t last = sample.sizes[size]; rises ? last < LONGEST : last > 1;) {
    int64_t *sizes = scaled(arena, class->mapping.assumptions.kernel, sample.sizes, 1);
    sizes[size] = rises ? 2 * last : last / 2;
    const bool is_unsure = !sample.is_short_scan && sizes[size] <= LONGEST_SHORT_SIZE;
    if (!suits(arena, class, earlier, sizes, is_unsure ? CLEAR_WIN : tolerated)) return rises ? 2 * last - 1 : last;
    last = sizes[size];
  }
  return 0;
}

// The last value of a sample's short size at which the class clearly wins. The steps are finer than doubling, since the
// rival is at its best where the size just fills its lanes.
static int64_t walk_short_size(Arena *arena, const Class *class, Classes earlier, Sample sample) {
  int64_t last = sample.sizes[sample.short_size];
  while (last < LONGEST_SHORT_SIZE) {
    int64_t *sizes = scaled(arena, class->mapping.assumptions.kernel, sample.sizes, 1);
    sizes[sample.short_size] = lesser(last + greater(last / 3, 1), LONGEST_SHORT_SIZE);
    if (!suits(arena, class, earlier, sizes, CLEAR_WIN)) break;
    last = sizes[sample.short_size];
  }
  return last;
}

void find_bounds(Arena *arena, Class *class, Classes earlier, Sample sample) {
  const Kernel *kernel = class->mapping.assumptions.kernel;
  class->least = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  class->most = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  double corner = 1;
  for (int at = 0; at < kernel->sizes.count; at++) {
    if (!sample.sizes[at]) continue;
    corner *= (double)(class->least[at] = greater(walk(arena, class, earlier, sample, at, false), 1));
    class->most[at] = at == sample.short_size && !sample.is_short_scan ? walk_short_size(arena, class, earlier, sample)
                                                                       : walk(arena, class, earlier, sample, at, true);
  }
  if (sample.short_size >= 0) {
    // The gain is least at the far end of the short size, so the others are walked from there too.
    Sample edge = sample;
    edge.sizes = scaled(arena, kernel, sample.sizes, 1);
    edge.sizes[sample.short_size] = class->most[sample.short_size];
    for (int at = 0; at < kernel->sizes.count && edge.sizes[sample.short_size]; at++)
      if (sample.sizes[at] && at != sample.short_size)
        class->least[at] = greater(class->least[at], walk(arena, class, earlier, edge, at, false));
    return;
  }
  // A call that is small in every way may not repay what each size alone would.
  const int64_t *last = sample.sizes;
  while (product_of(class, last) > corner && suits(arena, class, earlier, scaled(arena, kernel, last, 0.5), 1))
    last = scaled(arena, kernel, last, 0.5);
  if (product_of(class, last) > corner) class->least_product = (int64_t)fmin(product_of(class, last), 0x1p40);
}

const Expr *condition_of(const Class *class) {
  const Kernel *kernel = class->mapping.assumptions.kernel;
  Pool *pool = kernel->pool;
  const Expr *all = class->needs ? class->needs : expr_truth(pool, true), *product = expr_integer(pool, 1);
  for (int at = 0; class->least && at < kernel->sizes.count; at++) {
    const Expr *size = expr_size(pool, at, kernel->sizes.items[at].name);
    if (class->least[at]) product = expr_binary(pool, OP_COUNT_PRODUCT, product, size);
    if (class->least[at] > 1)
      all = expr_binary(pool, OP_AND, all,
                        expr_binary(pool, OP_GREATER_EQUAL, size, expr_integer(pool, class->least[at])));
    if (class->most[at])
      all = expr_binary(pool, OP_AND, all, expr_binary(pool, OP_LESS, size, expr_integer(pool, class->most[at] + 1)));
  }
  return class->least_product
             ? expr_binary(pool, OP_AND, all,
                           expr_binary(pool, OP_GREATER_EQUAL, product, expr_integer(pool, class->least_product)))
             : all;
}
