// Searches for small, awkward sizes that a kernel accepts.
//
// Each goal pins some sizes: one size to a value around a vector width, or the specialised sizes to one variant. The
// rest are drawn at random until ckgen_shapes accepts the tuple, since a `require` can be any condition.
#include "runtime/cli/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/cli/random.h"
#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

static const int64_t awkward[] = {0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 257, 1031, 4099};

enum {
  FREE = -1,
  ATTEMPTS = 200,           // for a goal that may well be impossible
  PATIENT_ATTEMPTS = 20000, // for one that the check needs
  UNPINNED_GOALS = 8,       // these still find tuples when a `require` rules out every awkward value
  TUPLES_FOR_EACH_VARIANT = 2,
  MOST_GOALS = 1024,
  USUAL_COST = 1 << 21,
  MOST_UNASKED_COST = 1 << 30,
};

typedef struct {
  const CkgenSpec *spec;
  int number;
  const CkgenKernel *kernel;
  size_t tuple_bytes;
  int64_t *given;             // by the user, or FREE
  int64_t *pins;              // `given`, and the present goal's
  int64_t *candidate, *found; // scratch, and the result of the last search
  CkgenShape *shapes;
  CkgenError refusal; // of the last tuple that was refused
  Random random;
  SizeTuples chosen;
} Search;

const char *cli_describe_sizes(const CkgenKernel *kernel, const int64_t *sizes) {
  const char *text = "";
  for (int s = 0; s < kernel->size_count; s++)
    text = cli_format("%s%s%s=%" PRId64, text, s ? " " : "", kernel->sizes[s].name, sizes[s]);
  return text;
}

// The interpreter's work, or that of making and comparing the tensors if it is more.
static double cost_of_candidate(Search *search) {
  double work = 0, elements = 0;
  if (!ckgen_count_work(search->spec, search->number, search->candidate, &work, &search->refusal)) return INFINITY;
  for (int p = 0; p < search->kernel->parameter_count; p++) elements += (double)search->shapes[p].elements;
  return fmax(8 * work, 16 * elements);
}

static bool candidate_writes(const Search *search) {
  for (int p = 0; p < search->kernel->parameter_count; p++)
    if (search->kernel->parameters[p].direction != CKGEN_IN && search->shapes[p].elements) return true;
  return false;
}

// Early attempts give odd, middling values. Later ones give the ones, multiples and powers of two that a tight budget
// or a `require` is likely to want.
static int64_t draw_size(Search *search, int size, int attempt) {
  Random *random = &search->random;
  const CkgenSize *declared = &search->kernel->sizes[size];
  if (declared->specialized_count && random_integer(random, 0, 2) == 0)
    return declared->specialized[random_integer(random, 0, declared->specialized_count - 1)];
  const int64_t other = search->candidate[random_integer(random, 0, search->kernel->size_count - 1)];
  switch (random_integer(random, 0, attempt < 8 ? 1 : attempt < 32 ? 4 : 7)) {
  case 0: return random_integer(random, 1, 5);
  case 1: return random_integer(random, 2, 37);
  case 2: return 1;
  case 3: return other > 0 && other < USUAL_COST ? other * random_integer(random, 1, 3) : 2;
  case 4: return random_integer(random, 1, 2);
  case 5: return random_integer(random, 1, 3) << random_integer(random, 1, 13);
  case 6: return other > 0 && other < USUAL_COST ? other + random_integer(random, -1, 1) : 0;
  default: return random_integer(random, 0, (int64_t)1 << random_integer(random, 6, 12));
  }
}

// Leaves in `found` the first valid tuple that costs at most `enough`, or else the cheapest, and gives its cost.
// That is infinite if there was none.
static double search_pinned(Search *search, int attempts, double enough, bool must_write) {
  double lowest = INFINITY;
  for (int attempt = 0; attempt < attempts && lowest > enough; attempt++) {
    memcpy(search->candidate, search->pins, search->tuple_bytes);
    bool drew = false;
    for (int s = 0; s < search->kernel->size_count; s++) {
      if (search->pins[s] != FREE) continue;
      search->candidate[s] = draw_size(search, s, attempt);
      drew = true;
    }
    if (ckgen_shapes(search->spec, search->number, search->candidate, search->shapes, &search->refusal) &&
        (!must_write || candidate_writes(search)) && cost_of_candidate(search) < lowest) {
      lowest = cost_of_candidate(search);
      memcpy(search->found, search->candidate, search->tuple_bytes);
    }
    if (!drew) break;
  }
  return lowest;
}

static void keep_found(Search *search) {
  SizeTuples *chosen = &search->chosen;
  for (int t = 0; t < chosen->count; t++)
    if (!memcmp(chosen->tuples[t], search->found, search->tuple_bytes)) return;
  if (chosen->count < MOST_GOALS)
    chosen->tuples[chosen->count++] = memcpy(cli_allocate(search->tuple_bytes, 1), search->found, search->tuple_bytes);
}

static void choose_awkward(Search *search, double budget) {
  for (int a = 0; a < COUNT_OF(awkward); a++) {
    for (int s = 0; s < search->kernel->size_count; s++) {
      if (search->given[s] != FREE) continue;
      search->pins[s] = awkward[a];
      *search->refusal.message = 0;
      const double cost = search_pinned(search, ATTEMPTS, budget, awkward[a] != 0);
      if (cost <= budget) keep_found(search);
      if (isinf(cost) && *search->refusal.message && !search->chosen.refused++)
        search->chosen.refusal = cli_format("%s", search->refusal.message);
      search->pins[s] = FREE;
    }
  }
}

// Pins the values of each specialization that the user's sizes allow. A variant is worth going over the budget for.
static void choose_variants(Search *search, double budget) {
  const CkgenKernel *kernel = search->kernel;
  for (int number = 0; number < (kernel->specialization_count ? kernel->specialization_count : 1); number++) {
    bool is_allowed = true;
    for (int s = 0; s < kernel->size_count && kernel->specialization_count; s++) {
      const int64_t value = kernel->specializations[number * kernel->size_count + s];
      search->pins[s] = value < 0 || search->given[s] != FREE ? search->given[s] : value;
      is_allowed &= value < 0 || search->pins[s] == value;
    }
    for (int t = 0; t < TUPLES_FOR_EACH_VARIANT && is_allowed; t++)
      if (search_pinned(search, ATTEMPTS, budget, true) <= MOST_UNASKED_COST) keep_found(search);
  }
  memcpy(search->pins, search->given, search->tuple_bytes);
}

// Says whether the user gave any size.
static bool read_given(const Options *options, const Search *search) {
  bool any = false;
  for (int s = 0; s < search->kernel->size_count; s++) {
    const CkgenSize *size = &search->kernel->sizes[s];
    const char *text = cli_assigned_value(options, size->name);
    const int64_t value = text ? cli_parse_size(size->name, text) : size->fixed;
    if (size->fixed >= 0 && value != size->fixed)
      cli_fail("size '%s' is %" PRId64 " from -D, but %" PRId64 " from the argument %s=%s", size->name, size->fixed,
               value, size->name, text);
    search->pins[s] = search->given[s] = value < 0 ? FREE : value;
    any |= value >= 0;
  }
  return any;
}

SizeTuples cli_choose_sizes(const Options *options, const CkgenSpec *spec, int kernel) {
  Search search = {.spec = spec, .number = kernel, .kernel = ckgen_kernel(spec, kernel)};
  search.tuple_bytes = (size_t)search.kernel->size_count * sizeof(int64_t);
  search.given = cli_allocate(search.tuple_bytes, 1);
  search.pins = cli_allocate(search.tuple_bytes, 1);
  search.candidate = cli_allocate(search.tuple_bytes, 1);
  search.found = cli_allocate(search.tuple_bytes, 1);
  search.shapes = cli_allocate((size_t)search.kernel->parameter_count, sizeof *search.shapes);
  search.chosen.tuples = cli_allocate(MOST_GOALS, sizeof *search.chosen.tuples);
  const bool asked = read_given(options, &search);

  double cheapest = search_pinned(&search, PATIENT_ATTEMPTS, USUAL_COST, true);
  if (isinf(cheapest) && asked) cheapest = search_pinned(&search, ATTEMPTS, USUAL_COST, false); // such as N=0
  if (isinf(cheapest) || (!asked && cheapest > MOST_UNASKED_COST))
    cli_fail("found no small sizes that kernel '%s' accepts%s; give some as SIZE=N", search.kernel->name,
             *search.refusal.message ? cli_format(" (%s)", search.refusal.message) : "");
  keep_found(&search);

  // Large given sizes leave a little room for the others to vary.
  const double budget = cheapest <= USUAL_COST ? USUAL_COST : 3 * cheapest;
  choose_variants(&search, budget);
  choose_awkward(&search, budget);
  for (int goal = 0; goal < UNPINNED_GOALS; goal++)
    if (search_pinned(&search, PATIENT_ATTEMPTS / UNPINNED_GOALS, budget, true) <= budget) keep_found(&search);
  return search.chosen;
}
