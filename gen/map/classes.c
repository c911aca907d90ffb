// Builds a kernel's decision list. Greedily, it adds the box of sizes and the mapping that save most over the survey,
// as a mean of logarithms.
#include "gen/map/classes.h"

#include "gen/map/forms.h"

#include <math.h>

enum { MORE_RULES = 2, RUNGS = 80 }; // the first beyond one for each class

// The model is trusted only beyond these ratios. It ranks the layouts of a scan least well, and a short size but 1 is
// given a class only against a cliff. A loss counts for more than a gain.
static const double DOUBT = 1.08, DOUBT_IF_SHORT = 1.15, DOUBT_IN_A_SCAN = 1.5, WEIGHT_OF_A_LOSS = 4;
// The mean logarithm of the gain that repays a rule, a class, its text, and each bound in its test.
static const double PRICE_OF_A_RULE = 0.002, PRICE_OF_A_CLASS = 0.002, PRICE_OF_A_TEXT_BUDGET = 0.006,
                    PRICE_OF_A_BOUND = 0.001;
// A call stays with an earlier class unless it gains something.
static const double PRICE_OF_A_CALL = 0.02;
// What any call costs its caller, whichever class serves it.
static const double CYCLES_TO_CALL = 40;

// Forms ---------------------------------------------------------------------------------------------------------------

static Outcome outcome_of(Arena *arena, Class class) {
  Mapping *mapping = NEW(arena, Mapping);
  *mapping = class.mapping;
  return (Outcome){{mapping->assumptions.kernel, class.needs},
                   class.purpose,
                   score(&mapping->assumptions, &mapping->whole),
                   &mapping->whole.homes,
                   mapping};
}

typedef struct {
  Arena *arena;
  Assumptions assumptions;
} Call;

static Outcome map_for_call(const void *mapper, const Kernel *form) {
  const Call *call = mapper;
  return outcome_of(call->arena, (Class){.mapping = map_form(call->arena, form, call->assumptions)});
}

Class rewrite_class(Arena *arena, Class start, Occasion occasion, int64_t most_effort) {
  const Call call = {arena, start.mapping.assumptions};
  const Search search = {
      call.assumptions.machine, map_for_call, &call, most_effort == EVERY_EFFORT, call.assumptions.effort, most_effort,
      &call.assumptions};
  const Outcome best = best_form(&search, outcome_of(arena, start), occasion);
  return (Class){.mapping = *(const Mapping *)best.mapping, .purpose = best.purpose, .needs = best.form.needs};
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
      if (begin && end == begin + 1) continue; // less than an octave holds too few calls to judge by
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
  const int count = (int)lesser(fit.kernel->sizes.count, MOST_TESTED_SIZES);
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
    if (stage->scan && stage->reduction && !class->needs) return DOUBT_IN_A_SCAN;
  if (survey->calls.count == 1) return 1;
  const Sample sample = class->sample;
  return sample.short_size < 0 || sample.sizes[sample.short_size] == 1 ? DOUBT : DOUBT_IF_SHORT;
}

// A search may close in on no calls at all, so it starts in several ways.
static Fit find_best_box(Arena *arena, const Survey *survey, const Class *class, const double *cycles) {
  Fit start = {survey, class->mapping.assumptions.kernel, NEW_ARRAY(arena, double, survey->calls.count), {0}, 0},
      best = start;
  const double doubt = log(doubt_about(survey, class));
  double most = 0;
  for (int at = 0; at < survey->calls.count; at++) {
    if (cycles[at] == 0) continue;
    const double gain = log((survey->cycles[at] + CYCLES_TO_CALL) / (cycles[at] + CYCLES_TO_CALL));
    start.gains[at] =
        ((gain < 0 ? WEIGHT_OF_A_LOSS * gain : fmax(gain - doubt, 0)) - PRICE_OF_A_CALL) * survey->weights[at];
    most += fmax(start.gains[at], 0);
  }
  if (survey->calls.count == 1)
    return (Fit){survey, start.kernel, start.gains, new_box(arena, start.kernel), start.gains[0]};
  for (int way = 0; way < 2 * lesser(start.kernel->sizes.count, MOST_TESTED_SIZES) && most > PRICE_OF_A_RULE; way++) {
    const Fit fit = class->sample.sizes[way / 2] ? fit_box(arena, start, class->sample, way / 2, way % 2) : start;
    if (fit.value > best.value) best = fit;
  }
  return best;
}

// Rules ---------------------------------------------------------------------------------------------------------------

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

static bool covers(const Kernel *kernel, Box outer, Box inner) {
  if (!outer.least || !inner.least) return !outer.least;
  for (int at = 0; at < kernel->sizes.count; at++)
    if (inner.least[at] < outer.least[at] || (outer.most[at] && (!inner.most[at] || inner.most[at] > outer.most[at])))
      return false;
  return inner.least_product >= outer.least_product;
}

// A later rule may take all the calls of an earlier one, and so leave its class with none.
static void drop_dead_classes(Arena *arena, Decisions *decisions) {
  const Decisions all = *decisions;
  const Kernel *kernel = all.classes.items[0].mapping.assumptions.kernel;
  bool *is_used = NEW_ARRAY(arena, bool, all.classes.count);
  int *numbers = NEW_ARRAY(arena, int, all.classes.count);
  decisions->rules.count = decisions->classes.count = 0;
  FOR_EACH (Rule, rule, all.rules) {
    bool is_dead = false;
    for (const Rule *later = all.rules.items + rule_at + 1; later < all.rules.items + all.rules.count; later++)
      is_dead |=
          (later->class < rule.class || !all.classes.items[later->class].needs) && covers(kernel, later->box, rule.box);
    if (!is_dead) PUSH(arena, decisions->rules, rule);
    is_used[rule.class] |= !is_dead;
  }
  FOR_EACH (Class, class, all.classes) {
    numbers[class_at] = decisions->classes.count;
    if (!class_at || is_used[class_at]) PUSH(arena, decisions->classes, class);
  }
  FOR_EACH (Rule, rule, decisions->rules) decisions->rules.items[rule_at].class = numbers[rule.class];
}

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
  double *cycles = NEW_ARRAY(arena, double, survey->calls.count);
  for (int at = 0; at < survey->calls.count; at++) cycles[at] = survey->cycles[at];
  PUSH(arena, contenders, (Contender){general, cycles, 0, 0});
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
    if (!winner) break;
    if (winner->number >= 0) {
      PUSH(arena, decisions->rules, (Rule){best.box, winner->number});
    } else {
      winner->number = decisions->classes.count;
      add_class(arena, decisions, winner->class, best.box);
    }
    FOR_EACH (Assumptions, call, survey->calls)
      if (holds(best.kernel, &best.box, call.sizes) && winner->cycles[call_at] > 0)
        survey->cycles[call_at] = winner->cycles[call_at];
  }
  drop_dead_classes(arena, decisions);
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

// Conditions ----------------------------------------------------------------------------------------------------------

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
