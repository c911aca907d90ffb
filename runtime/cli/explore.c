// Each attempt moves some of the inputs: to about the threshold of a comparison that has gone only one way, or to
// another scale altogether. The interpreter says whether that turned it.
#include "runtime/cli/explore.h"

#include <math.h>

#include "runtime/cli/support.h"

enum {
  FEWEST_ATTEMPTS = 16,
  MOST_ATTEMPTS = 256,
  USUAL_STEPS = 1 << 25,
  MIDDLING_WORK = 1 << 13,
  WIDEST_EXPONENT = 24
};

typedef struct {
  double low, high; // where the inputs move to
  double grain;     // if not 0, what the new values are multiples of
  int one_in;       // of their elements
  bool is_real;     // the inputs that move; the others are integers
  bool spares_some; // of those inputs
} Move;

static const Move FIRST_MOVES[] = {
    // Functions change their formulas and saturate within these.
    {.is_real = true, .low = -16, .high = 16, .one_in = 2},
    {.is_real = true, .low = -150, .high = 150, .one_in = 2},
    {.is_real = true, .low = -3000, .high = 3000, .one_in = 2},
    // A greatest or least value must not start from 0.
    {.is_real = true, .low = -300, .high = -290, .one_in = 1},
    {.is_real = true, .low = 290, .high = 300, .one_in = 1},
    // Zeros, equal values and ties of rounding.
    {.is_real = true, .low = -2, .high = 2, .one_in = 1, .grain = 0.5},
    {.is_real = true, .low = -1, .high = 1, .one_in = 1, .grain = 0x1p-9},
};

static bool is_open(const CkgenComparison *comparison) {
  return !comparison->has_given[0] || !comparison->has_given[1];
}

bool cli_note_trial(Explorer *explorer, const Trial *trial) {
  bool is_new = false;
  for (int c = 0; c < trial->watch->comparison_count; c++) {
    const CkgenComparison *own = &trial->watch->comparisons[c];
    CkgenComparison *seen = &explorer->seen.comparisons[c];
    if (!seen->has_given[0] && !seen->has_given[1]) {
      *seen = *own;
      is_new |= own->has_given[0] || own->has_given[1];
    }
    for (int side = 0; side < 2; side++) {
      is_new |= own->has_given[side] && !seen->has_given[side];
      seen->has_given[side] |= own->has_given[side];
    }
  }
  explorer->seen.has_ties |= trial->watch->has_ties;
  if (!trial->is_extreme && trial->watch->steps > explorer->seen.steps) explorer->seen.steps = trial->watch->steps;
  explorer->seen.comparison_count = trial->watch->comparison_count;
  return is_new;
}

// The first from `start` on, going round.
static const CkgenComparison *find_open(const Explorer *explorer, int start) {
  for (int step = 0; step < explorer->seen.comparison_count; step++) {
    const CkgenComparison *comparison = &explorer->seen.comparisons[(start + step) % explorer->seen.comparison_count];
    if (is_open(comparison)) return comparison;
  }
  return NULL;
}

static Move choose_move(const Explorer *explorer, const CkgenComparison *comparison, Random *random) {
  // An integer may come from a real, and a real from an integer.
  Move move = {.is_real = comparison->is_real == (random_integer(random, 0, 4) > 0),
               .one_in = random_integer(random, 0, 2) ? 3 : 1,
               .spares_some = random_integer(random, 0, 1)};
  const double threshold = comparison->threshold;
  const int64_t kind = random_integer(random, explorer->avoids_kinks, 2);
  const int exponent = (int)random_integer(random, move.is_real ? -WIDEST_EXPONENT : 0, WIDEST_EXPONENT);
  if (kind == 0) {
    move.low = move.high = threshold;
  } else if (kind == 1 && isfinite(threshold) && threshold != 0) {
    move.high = 2 * fabs(threshold);
    move.low = -move.high;
  } else {
    const int64_t signs = random_integer(random, -1, 1);
    move.low = signs > 0 ? 0 : -ldexp(1, exponent);
    move.high = signs < 0 ? 0 : ldexp(1, exponent);
  }
  return move;
}

static void make_move(Trial *trial, Move move) {
  Random *random = &trial->random;
  for (int p = 0; p < trial->kernel->parameter_count; p++) {
    const CkgenDtype dtype = trial->kernel->parameters[p].dtype;
    const CkgenDtypeInfo *type = ckgen_dtype(dtype);
    if (!trial->inputs[p] || type->real != move.is_real || (move.spares_some && random_integer(random, 0, 1))) continue;
    for (int64_t at = 0; at < trial->shapes[p].elements; at++) {
      if (random_integer(random, 1, move.one_in) > 1) continue;
      double value = move.low == move.high ? move.low : random_real(random, move.low, move.high);
      if (move.grain != 0) value = move.grain * round(value / move.grain);
      if (type->real)
        ckgen_store_real(dtype, trial->inputs[p], at, value);
      else if (value >= (double)type->lowest && value < (double)type->highest + 1)
        ckgen_store_integer(dtype, trial->inputs[p], at, (int64_t)value);
    }
  }
}

// Of a few tuples, the one whose work is nearest to that wanted.
static const int64_t *choose_sizes(const Explorer *explorer, Random *random, double wanted) {
  enum { DRAWS = 6 };
  const int64_t *chosen = NULL;
  double best = 0;
  for (int draw = 0; draw < DRAWS; draw++) {
    const int64_t *sizes = explorer->sizes.tuples[random_integer(random, 0, explorer->sizes.count - 1)];
    double work = 0;
    CkgenError error;
    if (!ckgen_count_work(explorer->spec, explorer->number, sizes, &work, &error)) cli_fail_with(&error);
    if (chosen && fabs(log(work / wanted)) >= fabs(log(best / wanted))) continue;
    chosen = sizes;
    best = work;
  }
  return chosen;
}

// Only a value on its threshold tells `>` from `>=`.
static void meet_thresholds(const Explorer *explorer, Trial *trial) {
  const int count = explorer->seen.comparison_count;
  for (int c = 0; c < count; c++) {
    const CkgenComparison *each = &explorer->seen.comparisons[c];
    if (isfinite(each->threshold))
      make_move(trial,
                (Move){.low = each->threshold, .high = each->threshold, .one_in = 2 * count, .is_real = each->is_real});
  }
}

// Gives false if the attempt is not one for this explorer.
static bool make_attempt(const Explorer *explorer, Trial *trial, int attempt, const CkgenComparison *open) {
  if (attempt > COUNT_OF(FIRST_MOVES)) {
    make_move(trial, choose_move(explorer, open, &trial->random));
  } else if (attempt == COUNT_OF(FIRST_MOVES)) {
    meet_thresholds(explorer, trial);
    return !explorer->avoids_kinks && explorer->seen.comparison_count;
  } else {
    make_move(trial, FIRST_MOVES[attempt]);
    return !explorer->avoids_kinks || FIRST_MOVES[attempt].grain == 0;
  }
  return true;
}

Trial *cli_explore(Explorer *explorer) {
  const CkgenKernel *kernel = ckgen_kernel(explorer->spec, explorer->number);
  const bool has_branches = explorer->seen.comparison_count || explorer->seen.has_ties || kernel->calls_library;
  // An input that has moved far may be an extent.
  const int64_t most_steps = 2 * explorer->seen.steps + USUAL_STEPS / 64;
  while (has_branches && explorer->attempts < (explorer->steps < USUAL_STEPS ? MOST_ATTEMPTS : FEWEST_ATTEMPTS)) {
    const int attempt = explorer->attempts++;
    cli_show_progress("%s: further inputs %d", kernel->name, attempt + 1);
    const bool is_fixed = attempt <= COUNT_OF(FIRST_MOVES);
    Random random = {(uint64_t)attempt};
    const CkgenComparison *open = find_open(explorer, (int)random_integer(&random, 0, CKGEN_MOST_WATCHED));
    if (!is_fixed && !open) break;
    // Whole registers and a tail should both meet the new values, but some thresholds need few terms.
    const int64_t *sizes = choose_sizes(explorer, &random, is_fixed || attempt % 4 ? MIDDLING_WORK : 1);
    Trial *trial = cli_begin_extreme_trial(explorer->spec, explorer->number, sizes, attempt);
    if (make_attempt(explorer, trial, attempt, open)) {
      cli_interpret_trial(trial, most_steps);
      explorer->steps += trial->watch->steps;
      if (trial->watch->steps <= most_steps && (cli_note_trial(explorer, trial) || is_fixed)) return trial;
    }
    cli_end_trial(trial);
  }
  return NULL;
}

const char *cli_describe_unexplored(const Explorer *explorer) {
  int count = 0;
  for (int c = 0; c < explorer->seen.comparison_count; c++) count += is_open(&explorer->seen.comparisons[c]);
  if (!count) return NULL;
  return cli_format("%d comparison%s went only one way, the first being %s", count, count == 1 ? "" : "s",
                    find_open(explorer, 0)->text);
}
