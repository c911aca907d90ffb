// An unknown size may be 1, 8 or a million. This lists the samples that a kernel is mapped for, and costs each of those
// mappings on a survey of calls. It then builds a decision list: greedily, the box of sizes and the mapping that save
// most, as a mean of logarithms.
#include "gen/map/classes.h"

#include <math.h>

enum { MOST_SHORT_SIZES = 8, CALLS_FOR_A_SIZE = 96, MOST_CALLS = 384, MORE_RULES = 2, RUNGS = 80, FEWEST_POINTS = 256 };

// The model is trusted only beyond these ratios. It ranks the layouts of a scan least well, and a short size but 1 is
// given a class only against a cliff. A loss counts for more than a gain.
static const double DOUBT = 1.08, DOUBT_IF_SHORT = 1.15, DOUBT_IN_A_SCAN = 1.5, WEIGHT_OF_A_LOSS = 4;
// The mean logarithm of the gain that repays a rule, a class, its text, and each bound in its test.
static const double PRICE_OF_A_RULE = 0.002, PRICE_OF_A_CLASS = 0.002, PRICE_OF_A_TEXT_BUDGET = 0.006,
                    PRICE_OF_A_BOUND = 0.001;
// A call stays with an earlier class unless it gains something.
static const double PRICE_OF_A_CALL = 0.02;
static const double STRAINED = 1.5;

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

// By size: the most axes that it gives to one stage. One that gives none is not open, and is left to guesses.
static int *count_axes(Arena *arena, const Kernel *kernel) {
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

// 1, 2, 3, 4, 6, 8, 12 and so on.
static int64_t rung(int number) { return number < 1 ? 1 : (int64_t)(2 + (number + 1) % 2) << (number - 1) / 2; }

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
static bool may_be_short(CkgenSize size) { return !size.specialized_count || size.specialized[0] < 32; }

// Fills in the open sizes that are not short. Each has a place from 0 to 1 in a range that goes from a call that the
// nearest cache holds to one that none does; or that lies about the values that the spec names for it.
static void draw_long_sizes(const Kernel *kernel, const int *axes, const double *places, int64_t *sizes) {
  int count = 0;
  for (int at = 0; at < kernel->sizes.count; at++)
    count += sizes[at] ? 0 : kernel->sizes.items[at].specialized_count ? axes[at] > 0 : axes[at];
  FOR_EACH (CkgenSize, size, kernel->sizes) {
    if (!axes[size_at] || sizes[size_at]) continue;
    const double block = count_block_octaves(kernel, size_at);
    double low = counts_steps(kernel, size_at) ? log2(LONGEST_SHORT_SCAN + 1)
                 : count > 3 || block > 2      ? 3
                                               : 4,
           high = fmax(6 + 18.0 / count - block, low + 4);
    if (size.specialized_count) {
      low = log2((double)greater(size.specialized[0], 4)) - 1;
      high = log2((double)greater(size.specialized[size.specialized_count - 1], 8)) + 4.0 / axes[size_at];
    }
    sizes[size_at] = rung((int)(2 * (low + places[size_at] * (high - low))));
  }
}

static Sample make_sample(Arena *arena, const Kernel *kernel, const int *axes, Shape shape, int short_size) {
  Sample sample = {NEW_ARRAY(arena, int64_t, kernel->sizes.count), short_size, shape.name, false};
  double *places = NEW_ARRAY(arena, double, kernel->sizes.count);
  for (int at = 0; at < kernel->sizes.count; at++) places[at] = shape.place;
  if (short_size >= 0) {
    sample.sizes[short_size] = shape.length;
    sample.is_short_scan = counts_steps(kernel, short_size);
    sample.name =
        sample.is_short_scan ? "short" : format(arena, "%s_%s", shape.name, kernel->sizes.items[short_size].name);
  }
  if (!sample.is_short_scan) draw_long_sizes(kernel, axes, places, sample.sizes);
  return sample;
}

Samples list_samples(Arena *arena, const Kernel *kernel) {
  static const Shape SHAPES[] = {
      {"large", 0, 0.9}, {"one", 1, 0.5}, {"usual", 0, 0.5}, {"few", 4, 0.7}, {"several", 8, 0.7}};
  const int *axes = count_axes(arena, kernel);
  Samples samples = {0};
  for (const Shape *shape = SHAPES; shape < SHAPES + COUNT_OF(SHAPES); shape++) {
    if (!shape->length) PUSH(arena, samples, make_sample(arena, kernel, axes, *shape, -1));
    for (int at = 0; shape->length && at < kernel->sizes.count && at < MOST_SHORT_SIZES; at++)
      if (axes[at] && may_be_short(kernel->sizes.items[at]) && (shape->length == 1 || !counts_steps(kernel, at)))
        PUSH(arena, samples, make_sample(arena, kernel, axes, *shape, at));
  }
  const Scan *scan = find_open_scan(kernel);
  if (scan && is_constant(scan->index->extent))
    PUSH(arena, samples, (Sample){NEW_ARRAY(arena, int64_t, kernel->sizes.count), -1, "short", true});
  return samples;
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
static int64_t *draw_sizes(Arena *arena, const Kernel *kernel, const int *axes, int point) {
  static const int64_t SHORTS[] = {1, 1, 1, 1, 2, 3, 4, 4, 6, 8, 8, 12};
  int64_t *sizes = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
  double *places = NEW_ARRAY(arena, double, kernel->sizes.count);
  for (int at = 0, open = 0; at < kernel->sizes.count; at++) {
    if (!axes[at]) continue;
    const double place = 3 * spread(point, open++);
    if (place < 1 && may_be_short(kernel->sizes.items[at]) && !counts_steps(kernel, at))
      sizes[at] = SHORTS[(int)(place * COUNT_OF(SHORTS))];
    places[at] = fabs(place - 1) / 2;
  }
  draw_long_sizes(kernel, axes, places, sizes);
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

// A call that fails `needs` has no cost.
static double *cost_calls(Arena *arena, const Survey *survey, Mapping mapping, const Expr *needs) {
  Pool *pool = mapping.assumptions.kernel->pool;
  const Expr *fails = needs ? expr_select(pool, needs, expr_integer(pool, 1), expr_integer(pool, 2)) : NULL;
  double *cycles = NEW_ARRAY(arena, double, survey->calls.count);
  FOR_EACH (Assumptions, call, survey->calls) {
    call.kernel = mapping.assumptions.kernel;
    cycles[call_at] = fails && typical_value(&call, fails) > 1 ? 0 : score(&call, &mapping.whole);
  }
  return cycles;
}

Survey survey_calls(Arena *arena, Mapping general) {
  const Kernel *kernel = general.assumptions.kernel;
  const int *axes = count_axes(arena, kernel);
  Survey survey = {.best_rate = INFINITY};
  int count = 0;
  for (int at = 0; at < kernel->sizes.count; at++) count += axes[at] ? CALLS_FOR_A_SIZE : 0;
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

// Boxes ---------------------------------------------------------------------------------------------------------------

static double product_of(const Kernel *kernel, const int64_t *sizes) {
  double product = 1;
  for (int at = 0; at < kernel->sizes.count; at++) product *= (double)greater(sizes[at], 1);
  return product;
}

static bool holds(const Kernel *kernel, const Box *box, const int64_t *sizes) {
  for (int at = 0; at < kernel->sizes.count; at++)
    if (sizes[at] < box->least[at] || (box->most[at] && sizes[at] > box->most[at])) return false;
  return !box->least_product || product_of(kernel, sizes) >= (double)box->least_product;
}

typedef struct {
  const Survey *survey;
  const Kernel *kernel;
  double *gains; // by call, times its weight
  Box box;
  double value;
} Fit;

static int rung_below(double value) {
  return (int)fmin(value < 2 ? 0 : 2 * floor(log2(value)) - (value < 1.5 * exp2(floor(log2(value)))), RUNGS - 1);
}

static double price_of(const Fit *fit) {
  int bounds = fit->box.least_product != 0;
  for (int at = 0; at < fit->kernel->sizes.count; at++) bounds += (fit->box.least[at] != 0) + (fit->box.most[at] != 0);
  return PRICE_OF_A_BOUND * bounds;
}

// Gives a size, or the product if that is -1, its best range of rungs. What suits a long size suits a longer one too,
// so only a short one has an upper bound.
static void move_bounds(Fit *fit, int size) {
  enum { HIGHEST_LIMIT = 1024 };
  int64_t unused, *least = size < 0 ? &fit->box.least_product : &fit->box.least[size],
                  *most = size < 0 ? &unused : &fit->box.most[size];
  *least = *most = 0;
  double below[RUNGS + 1] = {0}; // the gains of the calls under each rung
  FOR_EACH (Assumptions, call, fit->survey->calls)
    if (holds(fit->kernel, &fit->box, call.sizes))
      below[1 + rung_below(size < 0 ? product_of(fit->kernel, call.sizes) : (double)call.sizes[size])] +=
          fit->gains[call_at];
  for (int at = 0; at < RUNGS; at++) below[at + 1] += below[at];
  const double price = price_of(fit);
  fit->value = -INFINITY;
  for (int end = RUNGS; end > 0; end--)
    for (int begin = 0; begin < end && (end == RUNGS || (size >= 0 && rung(end) <= HIGHEST_LIMIT)); begin++) {
      const double value = below[end] - below[begin] - price - PRICE_OF_A_BOUND * ((begin > 0) + (end < RUNGS));
      if (value <= fit->value + 1e-9) continue;
      fit->value = value;
      *least = begin ? rung(begin) : 0;
      *most = end < RUNGS ? rung(end) - 1 : 0;
    }
}

static Box new_box(Arena *arena, const Kernel *kernel) {
  return (Box){NEW_ARRAY(arena, int64_t, kernel->sizes.count), NEW_ARRAY(arena, int64_t, kernel->sizes.count), 0};
}

// Improves a box a bound at a time, from the size `first` on. With `from_long`, it starts with only the calls whose
// other sizes are not far below the sample's.
static Fit fit_box(Arena *arena, Fit fit, Sample sample, int first, bool from_long) {
  enum { ROUNDS = 2 };
  const int count = fit.kernel->sizes.count;
  fit.box = new_box(arena, fit.kernel);
  for (int at = 0; at < count && from_long; at++)
    if (at != first && sample.sizes[at] > 3) fit.box.least[at] = rung(rung_below(sqrt((double)sample.sizes[at])));
  for (int step = 0; step < ROUNDS * count; step++) {
    const int at = (first + step) % count;
    if (sample.sizes[at]) move_bounds(&fit, at);
    if (step % count == count - 1 && count > 1) move_bounds(&fit, -1);
  }
  return fit;
}

static double doubt_about(const Survey *survey, const Class *class) {
  FOR_EACH (const Stage *, stage, class->mapping.assumptions.kernel->stages)
    if (stage->scan && stage->reduction) return DOUBT_IN_A_SCAN;
  return survey->calls.count == 1                                                             ? 1
         : class->sample.short_size < 0 || class->sample.sizes[class->sample.short_size] == 1 ? DOUBT
                                                                                              : DOUBT_IF_SHORT;
}

// A search may close in on no calls at all, so it starts in several ways.
static Fit find_best_box(Arena *arena, const Survey *survey, const Class *class, const double *cycles) {
  Fit start = {survey, class->mapping.assumptions.kernel, NEW_ARRAY(arena, double, survey->calls.count), {0}, 0},
      best = start;
  const double doubt = log(doubt_about(survey, class));
  double most = 0;
  for (int at = 0; at < survey->calls.count; at++) {
    if (cycles[at] == 0) continue;
    const double gain = log(survey->cycles[at] / cycles[at]);
    start.gains[at] =
        ((gain < 0 ? WEIGHT_OF_A_LOSS * gain : fmax(gain - doubt, 0)) - PRICE_OF_A_CALL) * survey->weights[at];
    most += fmax(start.gains[at], 0);
  }
  if (survey->calls.count == 1)
    return (Fit){survey, start.kernel, start.gains, new_box(arena, start.kernel), start.gains[0]};
  for (int way = 0; way < 2 * start.kernel->sizes.count && most > PRICE_OF_A_RULE; way++) {
    const Fit fit = class->sample.sizes[way / 2] ? fit_box(arena, start, class->sample, way / 2, way % 2) : start;
    if (fit.value > best.value) best = fit;
  }
  return best;
}

void add_class(Arena *arena, Decisions *decisions, Class class, Box box) {
  PUSH(arena, decisions->rules, (Rule){box, decisions->classes.count});
  PUSH(arena, decisions->classes, class);
}

typedef struct {
  Class class;
  const double *cycles; // by call
  double price;
  int number; // among the classes, or -1
} Contender;

void add_best_rules(Arena *arena, Survey *survey, Classes candidates, int most, Decisions *decisions) {
  VECTOR(Contender) contenders = {0};
  FOR_EACH (Class, class, candidates) {
    const Assumptions *own = &class.mapping.assumptions;
    const double text = count_instructions(own, &class.mapping.whole) / own->text_budget;
    PUSH(arena, contenders,
         (Contender){class, cost_calls(arena, survey, class.mapping, class.needs),
                     PRICE_OF_A_CLASS + PRICE_OF_A_TEXT_BUDGET * text, -1});
  }
  // The general class can take back a part of another's box.
  Class general = decisions->classes.items[0];
  general.sample = candidates.items[0].sample;
  PUSH(arena, contenders, (Contender){general, cost_calls(arena, survey, general.mapping, NULL), 0, 0});
  while (decisions->rules.count < most + MORE_RULES) {
    Fit best = {0};
    Contender *winner = NULL;
    FOR_EACH (Contender, contender, contenders) {
      if (contender.number < 0 && decisions->classes.count == most) continue;
      Fit fit = find_best_box(arena, survey, &contender.class, contender.cycles);
      fit.value -= PRICE_OF_A_RULE + (contender.number < 0 ? contender.price : 0);
      if (fit.value <= best.value) continue;
      best = fit;
      winner = &contenders.items[contender_at];
    }
    if (!winner) return;
    if (winner->number >= 0) PUSH(arena, decisions->rules, (Rule){best.box, winner->number});
    if (winner->number < 0) {
      winner->number = decisions->classes.count;
      add_class(arena, decisions, winner->class, best.box);
    }
    FOR_EACH (Assumptions, call, survey->calls)
      if (holds(best.kernel, &best.box, call.sizes) && winner->cycles[call_at] > 0)
        survey->cycles[call_at] = winner->cycles[call_at];
  }
}

Box bound_steps(Arena *arena, const Class *class, const Mapping *rival) {
  const Kernel *kernel = class->mapping.assumptions.kernel;
  const Box box = new_box(arena, kernel);
  if (class->sample.short_size < 0) return box;
  int64_t *most = &box.most[class->sample.short_size];
  for (*most = 1; *most < LONGEST_SHORT_SCAN; *most = 2 * *most + 1) {
    Sample longer = class->sample;
    longer.sizes = NEW_ARRAY(arena, int64_t, kernel->sizes.count);
    longer.sizes[longer.short_size] = *most + 1;
    if (rival && score_at(arena, class->mapping, longer) > score_at(arena, *rival, longer)) break;
  }
  return box;
}

static const Expr *condition_of_box(const Kernel *kernel, Box box) {
  Pool *pool = kernel->pool;
  const int *axes = count_axes(pool->arena, kernel);
  const Expr *all = expr_truth(pool, true), *product = expr_integer(pool, 1);
  for (int at = 0; box.least && at < kernel->sizes.count; at++) {
    const Expr *size = expr_size(pool, at, kernel->sizes.items[at].name);
    if (axes[at]) product = expr_binary(pool, OP_COUNT_PRODUCT, product, size);
    if (box.least[at])
      all =
          expr_binary(pool, OP_AND, all, expr_binary(pool, OP_GREATER_EQUAL, size, expr_integer(pool, box.least[at])));
    if (box.most[at])
      all = expr_binary(pool, OP_AND, all, expr_binary(pool, OP_LESS, size, expr_integer(pool, box.most[at] + 1)));
  }
  if (!box.least_product) return all;
  return expr_binary(pool, OP_AND, all,
                     expr_binary(pool, OP_GREATER_EQUAL, product, expr_integer(pool, box.least_product)));
}

static bool meet(const Kernel *kernel, Box a, Box b) {
  for (int at = 0; a.least && b.least && at < kernel->sizes.count; at++)
    if ((a.most[at] && a.most[at] < b.least[at]) || (b.most[at] && b.most[at] < a.least[at])) return false;
  return true;
}

const Expr *condition_of(const Decisions *decisions, int class) {
  const Kernel *kernel = decisions->classes.items[0].mapping.assumptions.kernel;
  Pool *pool = kernel->pool;
  const Expr *serves = expr_truth(pool, !class), *needs = decisions->classes.items[class].needs;
  FOR_EACH (Rule, rule, decisions->rules) {
    bool takes_back = false;
    for (int at = 0; at < rule_at && rule.class < class; at++)
      takes_back |= decisions->rules.items[at].class == class && meet(kernel, decisions->rules.items[at].box, rule.box);
    if (class && rule.class == class) serves = expr_binary(pool, OP_OR, serves, condition_of_box(kernel, rule.box));
    if (takes_back)
      serves = expr_binary(pool, OP_AND, serves, expr_unary(pool, OP_NOT, condition_of_box(kernel, rule.box)));
  }
  return needs ? expr_binary(pool, OP_AND, needs, serves) : serves;
}

const Expr *turn_of(const Decisions *decisions, int class) {
  const Class *own = &decisions->classes.items[class];
  const Kernel *kernel = own->mapping.assumptions.kernel;
  Pool *pool = kernel->pool;
  const Expr *sum = expr_integer(pool, 0);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    sum =
        expr_binary(pool, OP_ADD, sum,
                    expr_binary(pool, OP_BIT_AND, expr_size(pool, size_at, size.name), expr_integer(pool, UINT16_MAX)));
  const Expr *turn = expr_binary(pool, OP_MODULO, sum, expr_integer(pool, decisions->classes.count)),
             *serves = class ? expr_binary(pool, OP_EQUAL, turn, expr_integer(pool, class)) : expr_truth(pool, true);
  return own->needs ? expr_binary(pool, OP_AND, own->needs, serves) : serves;
}
