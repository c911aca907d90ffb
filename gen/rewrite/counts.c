// A scatter of rows, such as an embedding's gradient, adds in wide copies for the sake of the rows that get many terms.
// Most get few, and for those a sum in place is as good. So it counts each row's terms first, and copies only the
// crowded.
#include "gen/rewrite/parts.h"

enum {
  SHORT_SUM = 256,     // terms, as in one run of any f32 sum
  TERMS_FOR_A_ROW = 64 // on average, above which crowded rows would not be rare
};

typedef struct {
  Kernel *kernel;
  const Stage *scatter;
  const Stage *last;     // which stores the copies back
  const Expr *terms;     // that may meet
  int most;              // of them that may be added in place
  Indices keys;          // the axes along which terms may meet
  const Expr *is_inside; // the bounds tests of the subscripts that those give
  const Expr *subscripts[CKGEN_MAX_RANK];
  Tensor *counts;
} Counter;

static bool has_key(const Counter *counter, const Expr *expr) {
  FOR_EACH (const Index *, key, counter->keys)
    if (has_index(expr->free, key)) return true;
  return false;
}

// False unless the stage at `place` is a scatter of reals into wide copies, which could add in place instead.
static bool begin_counter(Counter *counter, const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *scatter = old->stages.items[place];
  if (machine->workers || !scatter->is_staged || scatter->scan || old->stages.count > MOST_COPIED_STAGES) return false;
  const Stage *last = old->stages.items[place + 1];
  const Exprs nodes = stage_nodes(pool->arena, scatter);
  if (old->stages.items[place - 1]->target != scatter->target || !is_real(last->target->type) ||
      op_of(scatter->body) != OP_ADD || has_varying_extents(scatter, nodes))
    return false;
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor == last->target) return false;
  // Rows may have been merged in the scatter and not in its copies, or the other way round.
  FOR_EACH (const Index *, axis, scatter->axes)
    if (!has_index(last->axes, axis)) return false;
  *counter = (Counter){.kernel = begin_form_at(old, place - 1),
                       .scatter = scatter,
                       .last = last,
                       .terms = expr_integer(pool, 1),
                       .most = last->target->dtype == dtype_of_real(old->real) ? SHORT_SUM : 1};
  FOR_EACH (const Index *, axis, scatter->axes) {
    if (is_parallel(pool, scatter, axis)) continue;
    PUSH(pool->arena, counter->keys, axis);
    counter->terms = expr_binary(pool, OP_COUNT_PRODUCT, counter->terms, axis->extent);
  }
  return true;
}

// False unless the keys alone choose a row, and some other axis runs along it.
static bool find_rows(Counter *counter) {
  Pool *pool = counter->kernel->pool;
  const Stage *scatter = counter->scatter;
  Tensor *counts = counter->counts = add_temporary(
      counter->kernel, format(pool->arena, "%s_count", scatter->target->name), ROLE_CARRY, TYPE_I64, (Indices){0});
  for (int at = 0; at < scatter->target->rank; at++) {
    const Expr *subscript = scatter->subscripts[at];
    if (!has_key(counter, subscript)) continue;
    FOR_EACH (const Index *, index, subscript->free)
      if (!has_index(counter->keys, index)) return false;
    counts->dimensions[counts->rank] = scatter->target->dimensions[at];
    counter->subscripts[counts->rank++] = subscript;
  }
  counter->is_inside = expr_inside(pool, counts, counter->subscripts);
  return counts->rank && counter->keys.count < scatter->axes.count;
}

static void add_count(const Counter *counter, const Expr *count) {
  Arena *arena = counter->kernel->pool->arena;
  Stage *stage = NEW(arena, Stage);
  *stage = (Stage){.target = counter->counts, .guard = counter->is_inside, .body = count, .axes = counter->keys};
  for (int at = 0; at < counter->counts->rank; at++) stage->subscripts[at] = counter->subscripts[at];
  PUSH(arena, stage->texts, "Count the terms of each row.");
  PUSH(arena, counter->kernel->stages, stage);
}

static Stage *add_only_if(const Counter *counter, const Stage *old, const Expr *condition) {
  Pool *pool = counter->kernel->pool;
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  stage->guard = expr_binary(pool, OP_AND, old->guard, condition);
  stage->scatters = REDUCE_NONE;
  stage->is_staged = false;
  PUSH(pool->arena, counter->kernel->stages, stage);
  return stage;
}

static void add_in_place(const Counter *counter, const Expr *condition) {
  Pool *pool = counter->kernel->pool;
  const Stage *last = counter->last;
  const Expr *term = expr_convert(pool, OP_CONVERT, last->target->type, counter->scatter->body->operands[1]);
  add_only_if(counter, last, condition)->body = expr_binary(pool, OP_ADD, result_of(pool, last), term);
}

static Form end_counter(const Counter *counter, const Kernel *old, int place, const Expr *room) {
  Pool *pool = old->pool;
  for (int at = place + 2; at < old->stages.count; at++)
    PUSH(pool->arena, counter->kernel->stages, old->stages.items[at]);
  room = expr_binary(pool, OP_MAX, room, expr_integer(pool, counter->most));
  return (Form){counter->kernel, expr_binary(pool, OP_LESS_EQUAL, counter->terms, room)};
}

Form with_few_terms_in_place(const Kernel *old, const Machine *machine, int place) {
  Counter counter;
  if (!begin_counter(&counter, old, machine, place) || counter.most == 1) return (Form){0};
  add_in_place(&counter, expr_truth(old->pool, true));
  return end_counter(&counter, old, place, expr_integer(old->pool, 0));
}

Form with_counted_rows(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  Counter counter;
  if (!begin_counter(&counter, old, machine, place) || !find_rows(&counter)) return (Form){0};
  const Expr *count = expr_read(pool, counter.counts, counter.is_inside, counter.subscripts);
  const Expr *is_crowded = expr_binary(pool, OP_GREATER, count, expr_integer(pool, counter.most));
  add_count(&counter, expr_integer(pool, 0));
  add_count(&counter, expr_binary(pool, OP_ADD, count, expr_integer(pool, 1)));
  add_in_place(&counter, expr_unary(pool, OP_NOT, is_crowded));
  for (int at = place - 1; at <= place + 1; at++) {
    Stage *rare = add_only_if(&counter, old->stages.items[at], is_crowded);
    rare->is_rare = true;
    take_twins(pool, &(Map){0}, rare, 0);
  }
  const Expr *room = expr_integer(pool, counter.most > 1 ? TERMS_FOR_A_ROW : 1);
  for (int at = 0; at < counter.counts->rank; at++)
    room = expr_binary(pool, OP_COUNT_PRODUCT, room, counter.counts->dimensions[at]);
  return end_counter(&counter, old, place, room);
}
