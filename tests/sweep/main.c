// The accuracy sweep: runs each f32 built-in through the generated code of every target that this CPU runs, and prints
// its worst error. Exits with 1 if one is over its bound. docs/accuracy.md has the method and the results.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/ckrt.h"
#include "runtime/cli/random.h"
#include "tests/sweep/sweep.h"

static const char usage[] = "usage: sweep [--stride N] [--bound ULP] [FUNCTION]...";
static const int64_t PATTERNS = INT64_C(1) << 32, PAIRS = INT64_C(1) << 28;

// A stride would step over these.
static const float edges[] = {0, FLT_TRUE_MIN, FLT_MIN, 0.5F, 1, 2, 2.5F, 3, 0x1p24F, FLT_MAX, INFINITY, NAN};
enum { SIGNED_EDGES = 2 * sizeof edges / sizeof *edges };

typedef struct {
  Block block;
  float results[CKGEN_TARGET_COUNT][BLOCK];
  const Function *function;
  CkrtModule *modules[CKGEN_TARGET_COUNT];
  const CkrtKernel *loaded[CKGEN_TARGET_COUNT]; // NULL for a target that this CPU cannot run
  Worst worst[CKGEN_TARGET_COUNT];
} Sweep;

static _Noreturn void stop(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(2);
}

// Inputs --------------------------------------------------------------------------------------------------------------

static float from_pattern(uint32_t pattern) {
  float value;
  memcpy(&value, &pattern, sizeof value);
  return value;
}

static float signed_edge(int at) { return at % 2 ? -edges[at / 2] : edges[at / 2]; }

static void fill_edges(Block *block) {
  block->count = SIGNED_EDGES * SIGNED_EDGES;
  block->consecutive = false;
  for (int at = 0; at < block->count; at++) {
    block->x[at] = signed_edge(at / SIGNED_EDGES);
    block->other[at] = signed_edge(at % SIGNED_EDGES);
  }
}

static void fill_patterns(Block *block, int64_t first, int64_t stride) {
  const int count = block->count;
  block->consecutive = stride == 1;
  for (int at = 0; at < count; at++) block->x[at] = from_pattern((uint32_t)(first + at) * (uint32_t)stride);
}

// Most random pairs overflow or vanish, so three in four exponents are aimed at a result in f32's range. One of those
// three has a base near 1, where the exponent magnifies the logarithm's error the most.
static void fill_powers(Block *block, Random *random) {
  for (int at = 0; at < block->count; at++) {
    const uint64_t bits = random_bits(random);
    const float x = at % 4 == 1 ? (float)random_real(random, 0.5, 2) : from_pattern((uint32_t)bits);
    const float aimed = (float)random_real(random, -152, 130) / log2f(fabsf(x));
    block->x[at] = x;
    block->other[at] = at % 4 == 0 ? from_pattern((uint32_t)(bits >> 32)) : x < 0 ? rintf(aimed) : aimed;
  }
}

// In most random pairs one side is too short to matter, so three in four have a ratio within 2^13, and two of those
// within 4.
static void fill_sides(Block *block, Random *random) {
  for (int at = 0; at < block->count; at++) {
    const uint64_t bits = random_bits(random);
    const float x = from_pattern((uint32_t)bits), any = from_pattern((uint32_t)(bits >> 32));
    const double reach = at % 4 == 1 ? 13 : 2;
    block->x[at] = x;
    block->other[at] = at % 4 == 0 ? any : copysignf((float)(x * exp2(random_real(random, -reach, reach))), any);
  }
}

// Sweeping ------------------------------------------------------------------------------------------------------------

static CkgenSpec *load_targets(Sweep *sweep) {
  char text[256];
  snprintf(text, sizeof text, "kernel swept[N](in x, other: f32[N], out y: f32[N]) { y[i] = %s(x[i]%s) }",
           sweep->function->name, sweep->function->reference ? "" : ", other[i]");
  CkgenSpec *spec = NULL;
  CkgenError error;
  if (!ckgen_open(&(CkgenSource){.path = "sweep.ck", .text = text, .length = strlen(text)}, &spec, &error))
    stop(error.message);
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++) {
    const CkrtOptions options = {.engine = CKRT_ENGINE_CC, .target = ckgen_target_name(target), .cache = ""};
    if (ckrt_cpu_runs(target) && !(ckrt_compile_spec(spec, &options, &sweep->modules[target], &error) &&
                                   ckrt_kernel(sweep->modules[target], NULL, &sweep->loaded[target], &error)))
      stop(error.message);
  }
  return spec;
}

static void measure_block(Sweep *sweep) {
  Block *block = &sweep->block;
  find_references(sweep->function, block);
  find_units(sweep->function->rule, block);
  for (int target = 0; target < CKGEN_TARGET_COUNT; target++) {
    if (!sweep->loaded[target]) continue;
    CkgenError error;
    void *const arguments[] = {block->x, block->other, sweep->results[target]};
    if (!ckrt_call(sweep->loaded[target], &(int64_t){block->count}, arguments, NULL, &error)) stop(error.message);
    const Worst worst = find_worst(block, sweep->results[target], sweep->worst[target].error);
    if (worst.error > 0) sweep->worst[target] = worst;
  }
}

// Gives the number of inputs, without the edges.
static int64_t measure_inputs(Sweep *sweep, int64_t stride) {
  const Function *function = sweep->function;
  const int64_t total = ((function->of_pair ? PAIRS : PATTERNS) + stride - 1) / stride;
  Random random = {0};
  fill_edges(&sweep->block);
  measure_block(sweep);
  for (int64_t first = 0; first < total; first += BLOCK) {
    sweep->block.count = total - first < BLOCK ? (int)(total - first) : BLOCK;
    if (function->of_pair == pow)
      fill_powers(&sweep->block, &random);
    else if (function->of_pair)
      fill_sides(&sweep->block, &random);
    else
      fill_patterns(&sweep->block, first, stride);
    measure_block(sweep);
  }
  return total;
}

// Prints a row for each target, and says whether all are within the bound.
static bool sweep_function(const Function *function, int64_t stride, double bound) {
  Sweep *sweep = aligned_alloc(_Alignof(Sweep), sizeof *sweep);
  if (!sweep) stop("out of memory");
  memset(sweep, 0, sizeof *sweep);
  sweep->function = function;
  CkgenSpec *spec = load_targets(sweep);
  const int64_t inputs = measure_inputs(sweep, stride);
  bool passes = true;
  for (CkgenTarget target = 0; target < CKGEN_TARGET_COUNT; target++) {
    if (!sweep->loaded[target]) continue;
    const Worst worst = sweep->worst[target];
    const bool within = worst.error <= (function->rule == RULE_EXACT ? 0 : bound);
    printf("%-8s  %-6s  %10" PRId64 "  %9.3f  %-6s", function->name, ckgen_target_name(target), inputs, worst.error,
           within ? "ok" : "FAILED");
    if (worst.error > 0) printf("  %a", worst.x);
    if (worst.error > 0 && !function->reference) printf(", %a", worst.other);
    putchar('\n');
    passes &= within;
    ckrt_unload(sweep->modules[target]);
  }
  fflush(stdout);
  ckgen_close(spec);
  free(sweep);
  return passes;
}

// The command line ----------------------------------------------------------------------------------------------------

static double parse_number(const char *word, double lowest) {
  char *end = NULL;
  const double value = word ? strtod(word, &end) : 0;
  if (end == word || *end || !(value >= lowest && value <= UINT32_MAX)) stop(usage);
  return value;
}

static int find_function(const char *name) {
  for (int at = 0; at < function_count; at++)
    if (!strcmp(name, functions[at].name)) return at;
  fprintf(stderr, "there is no function '%s'\n", name);
  stop(usage);
}

int main(int count, char **words) {
  int64_t stride = 1;
  double bound = 4;
  uint64_t chosen = 0;
  for (int at = 1; at < count; at++) {
    if (!strcmp(words[at], "--stride"))
      stride = (int64_t)parse_number(words[++at], 1);
    else if (!strcmp(words[at], "--bound"))
      bound = parse_number(words[++at], 0);
    else
      chosen |= UINT64_C(1) << find_function(words[at]);
  }
  puts("function  target      inputs  worst ULP  result  at");
  bool passes = true;
  for (int at = 0; at < function_count; at++)
    if (!chosen || (chosen >> at) & 1) passes &= sweep_function(&functions[at], stride, bound);
  return !passes;
}
