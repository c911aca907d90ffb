// Writes the conditions of schedules as steps without pointers, and evaluates those. A cache can keep them, so a later
// process finds a call's variant without the mapper. `T < 9`, and then the general variant, is:
//
//   0: size 1    1: constant 9    2: less 0 1    3: return 0 if 2    4: return 1
//
// They are not a spec's text, as a signature is, since that cannot spell every operation and is slower to evaluate.
#include "gen/conditions.h"

#include "gen/oracle/functions.h"

enum { MOST_OPERANDS = 3, MOST_QUICK_STEPS = 256, UNDECIDED = -1 };

typedef struct {
  Number number; // a constant, the place of a size, or the variant to return
  uint8_t op, type, from, library;
  int32_t operands[MOST_OPERANDS]; // earlier steps; -1 after the last
} Step;

typedef struct {
  Arena *arena;
  VECTOR(Step) steps;
  Map places; // by node
} Writer;

static void add_step(Writer *writer, Head head, const Expr *const *operands, int count) {
  Step step = {head.number, head.op, head.type, count ? type_of(operands[0]) : TYPE_NONE, head.library, {-1, -1, -1}};
  EXPECT(writer->arena, count <= MOST_OPERANDS);
  for (int at = 0; at < count; at++) step.operands[at] = *(const int *)map_get(&writer->places, operands[at]);
  PUSH(writer->arena, writer->steps, step);
}

static void add_condition(Writer *writer, const Expr *condition) {
  EXPECT(writer->arena, is_static(condition));
  const Exprs nodes = postorder(writer->arena, &condition, 1);
  FOR_EACH (const Expr *, node, nodes) {
    if (map_get(&writer->places, node)) continue;
    int *place = NEW(writer->arena, int);
    *place = writer->steps.count;
    map_put(writer->arena, &writer->places, node, place);
    add_step(writer, node->head, node->operands, node->count);
  }
}

CkgenConditions write_conditions(Arena *arena, Schedules schedules) {
  Writer writer = {.arena = arena};
  EXPECT(arena, !LAST(schedules)->only_if);
  FOR_EACH (const Schedule *, schedule, schedules) {
    if (schedule->only_if) add_condition(&writer, schedule->only_if);
    add_step(&writer, (Head){.op = OP_RETURN, .number.integer = schedule_at}, &schedule->only_if,
             schedule->only_if != NULL);
  }
  return (CkgenConditions){writer.steps.items, (size_t)writer.steps.count * sizeof(Step)};
}

static Number evaluate_step(Arena *arena, const Step *step, const Number *values, const int64_t *sizes) {
  if (step->op == OP_CONSTANT) return step->number;
  if (step->op == OP_SIZE) return (Number){.integer = sizes[step->number.integer]};
  Number operands[MOST_OPERANDS] = {0};
  for (int at = 0; at < MOST_OPERANDS && step->operands[at] >= 0; at++) operands[at] = values[step->operands[at]];
  if (step->op == OP_SELECT) return operands[operands[0].integer ? 1 : 2];
  if (!is_function(step->op)) return apply_op(step->op, step->type, step->from, operands);
  Sleef sleef = {0};
  return (Number){.real = apply_function(arena, &sleef, step->op, step->type, step->library, operands)};
}

// Without an arena it stops at the first real, which needs the default rounding and may need a library.
static int run_steps(Arena *arena, const Step *steps, Number *values, const int64_t *sizes) {
  for (int at = 0;; at++) {
    const Step *step = &steps[at];
    if (!arena && is_real(step->type)) return UNDECIDED;
    if (step->op != OP_RETURN)
      values[at] = evaluate_step(arena, step, values, sizes);
    else if (step->operands[0] < 0 || values[step->operands[0]].integer)
      return (int)step->number.integer;
  }
}

int choose_variant(Arena *arena, CkgenConditions conditions, const int64_t *sizes) {
  return run_steps(arena, conditions.data, NEW_ARRAY(arena, Number, conditions.bytes / sizeof(Step)), sizes);
}

typedef struct {
  CkgenConditions conditions;
  const int64_t *sizes;
  int variant;
} Request;

static void run_request(Arena *arena, void *data) {
  Request *request = data;
  request->variant = choose_variant(arena, request->conditions, request->sizes);
}

// Every call that is prepared comes here, and `protect` would cost more than the usual conditions do.
bool ckgen_choose_variant(CkgenConditions conditions, const int64_t *sizes, int *variant, CkgenError *error) {
  Number values[MOST_QUICK_STEPS];
  Request request = {conditions, sizes, UNDECIDED};
  if (conditions.bytes <= MOST_QUICK_STEPS * sizeof(Step))
    request.variant = run_steps(NULL, conditions.data, values, sizes);
  const bool done = request.variant != UNDECIDED || protect(run_request, &request, NULL, error);
  *variant = request.variant;
  return done;
}
