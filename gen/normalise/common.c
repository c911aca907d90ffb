// Common subexpression elimination for reductions. Each stage takes its terms in an order of its own, so a sum that is
// written twice would have two values. The second becomes a copy of the first:
//
//   let top[n] = max(j: sum(d: q[n, d] * k[j, d]))        top_sum[n, j] = sum(d: q[n, d] * k[j, d]) ...
//   y[n, i] = sum(e: q[n, e] * k[i, e]) - top[n]          y_sum[n, i] = top_sum[n, i] ...
//
// Reductions are compared by a description in which indices are numbered as they appear and each `let` is spelt out.
#include "gen/normalise/normalise.h"

// A reduction whose description would be longer or deeper stays apart.
enum { MOST_WORDS = 1 << 14, DEEPEST = 256 };

// Where an expression stands: in the reduction itself, or in a `let` that is read at some subscripts.
typedef struct Frame {
  int place; // of the stage
  const Expr *const *subscripts;
  const struct Frame *reader;
} Frame;

typedef struct {
  int place;
  Indices indices; // in the order of their appearance
  Exprs premises;  // the guards that only say that its statement runs
  VECTOR(int64_t) words;
  bool is_whole;
} Description;

typedef struct {
  Kernel *kernel;
  Arena *arena;
  Integers *writers; // by tensor: the places of its stages
  Stage **copies;    // by place: a stage to follow that one, or NULL
} Finder;

static bool has_expr(Exprs exprs, const Expr *wanted) {
  FOR_EACH (const Expr *, expr, exprs)
    if (expr == wanted) return true;
  return false;
}

static void describe(const Finder *finder, Description *out, const Expr *expr, const Frame *frame, int depth);

static void describe_index(const Finder *finder, Description *out, const Index *index, const Frame *frame, int depth) {
  const Stage *stage = finder->kernel->stages.items[frame->place];
  for (int at = 0; frame->reader && at < stage->target->rank; at++) {
    if (bare_index(stage->subscripts[at]) != index) continue;
    describe(finder, out, frame->subscripts[at], frame->reader, depth);
    return;
  }
  const int known = find_index(out->indices, index), axis = find_index(stage->axes, index);
  PUSH(finder->arena, out->words, OP_INDEX);
  PUSH(finder->arena, out->words, known);
  if (known >= 0) return;
  PUSH(finder->arena, out->indices, index);
  PUSH(finder->arena, out->words, axis < 0 ? -1 - index->id : is_reduced(stage, axis));
  describe(finder, out, index->extent, frame, depth);
}

static void describe_guard(const Finder *finder, Description *out, const Expr *guard, const Frame *frame, int depth) {
  const Exprs terms = conjuncts(finder->arena, guard);
  FOR_EACH (const Expr *, term, terms) {
    if (!is_static(term) || op_of(term) != OP_GREATER || !is_integer_constant(term->operands[1], 0))
      describe(finder, out, term, frame, depth);
    else if (!has_expr(out->premises, term))
      PUSH(finder->arena, out->premises, term);
  }
  PUSH(finder->arena, out->words, OP_AND);
}

static bool can_spell_out(const Stage *let, const Stage *reduction, const Expr *read) {
  for (int at = 0; at < let->target->rank; at++)
    if (!bare_index(let->subscripts[at])) return false;
  return !let->reduction && is_true(read_guard(read)) && (!let->scan || let->scan == reduction->scan);
}

static void describe_read(const Finder *finder, Description *out, const Expr *read, const Frame *frame, int depth) {
  const Tensor *tensor = read->head.tensor;
  const Stages stages = finder->kernel->stages;
  int version = -1;
  FOR_EACH (int, writer, finder->writers[tensor->id])
    if (writer < frame->place) version = writer;
  if (tensor->role == ROLE_LET && can_spell_out(stages.items[version], stages.items[out->place], read)) {
    describe(finder, out, stages.items[version]->body, &(Frame){version, read_subscripts(read), frame}, depth);
    return;
  }
  PUSH(finder->arena, out->words, OP_READ);
  PUSH(finder->arena, out->words, tensor->id);
  PUSH(finder->arena, out->words, version);
  // Before a scan, a carry has yet to take the values that the same read gives within it.
  if (tensor->role == ROLE_CARRY || tensor->role == ROLE_INOUT)
    PUSH(finder->arena, out->words, (intptr_t)stages.items[frame->place]->scan);
  describe_guard(finder, out, read_guard(read), frame, depth);
  for (int at = 0; at < tensor->rank; at++) describe(finder, out, read_subscripts(read)[at], frame, depth);
}

static void describe(const Finder *finder, Description *out, const Expr *expr, const Frame *frame, int depth) {
  out->is_whole &= depth++ < DEEPEST && out->words.count < MOST_WORDS && op_of(expr) != OP_REDUCE;
  if (!out->is_whole) return;
  if (is_static(expr)) {
    PUSH(finder->arena, out->words, OP_CONSTANT);
    PUSH(finder->arena, out->words, expr->id);
  } else if (op_of(expr) == OP_INDEX) {
    describe_index(finder, out, expr->head.index, frame, depth);
  } else if (op_of(expr) == OP_READ) {
    describe_read(finder, out, expr, frame, depth);
  } else {
    PUSH(finder->arena, out->words, op_of(expr) | type_of(expr) << 8 | expr->head.library << 16);
    for (int at = 0; at < expr->count; at++) describe(finder, out, expr->operands[at], frame, depth);
  }
}

static Description *describe_reduction(const Finder *finder, int place) {
  const Stage *stage = finder->kernel->stages.items[place];
  const Frame frame = {.place = place};
  Description *out = NEW(finder->arena, Description);
  *out = (Description){.place = place, .is_whole = true};
  PUSH(finder->arena, out->words, stage->reduction);
  PUSH(finder->arena, out->words, (intptr_t)stage->scan);
  describe(finder, out, stage->body, &frame, 0);
  FOR_EACH (const Index *, axis, stage->axes)
    if (!has_index(out->indices, axis)) describe_index(finder, out, axis, &frame, 0);
  return out;
}

static Indices kept_axes(Arena *arena, const Stage *stage) {
  Indices kept = {0};
  for (int at = 0; at < stage->axes.count - stage->reduced; at++) PUSH(arena, kept, stage->axes.items[at]);
  return kept;
}

static void become_copy(Pool *pool, Stage *stage, const Tensor *source, const Expr *const *subscripts) {
  stage->axes = kept_axes(pool->arena, stage);
  stage->reduction = REDUCE_NONE;
  stage->reduced = 0;
  stage->body = expr_read(pool, source, expr_truth(pool, true), subscripts);
}

// An output cannot be read, and a carry may change, so the reduction gets a `let` before either.
static void store_in_let(const Finder *finder, int place) {
  Pool *pool = finder->kernel->pool;
  Stage *stage = finder->kernel->stages.items[place];
  if (stage->target->role == ROLE_LET) return;
  Stage *copy = finder->copies[place] = NEW(pool->arena, Stage);
  *copy = *stage;
  const Indices shape = kept_axes(pool->arena, stage);
  const char *name = format(pool->arena, "%s_%s", stage->target->name, reduction_name(stage->reduction));
  stage->target = add_temporary(finder->kernel, name, ROLE_LET, stage->target->type, shape);
  FOR_EACH (const Index *, axis, shape) stage->subscripts[axis_at] = expr_index(pool, axis);
  become_copy(pool, copy, stage->target, stage->subscripts);
  PUSH(finder->arena, finder->writers[stage->target->id], place);
}

static void reuse(const Finder *finder, const Description *first, const Description *second) {
  Pool *pool = finder->kernel->pool;
  FOR_EACH (const Expr *, premise, first->premises)
    if (!has_expr(second->premises, premise)) return;
  store_in_let(finder, first->place);
  const Stage *source = finder->kernel->stages.items[first->place];
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < source->target->rank; at++) {
    const int number = find_index(first->indices, bare_index(source->subscripts[at]));
    subscripts[at] = number < 0 ? source->subscripts[at] : expr_index(pool, second->indices.items[number]);
  }
  become_copy(pool, finder->kernel->stages.items[second->place], source->target, subscripts);
}

void share_reductions(Kernel *kernel) {
  if (kernel->strict) return;
  Arena *arena = arena_scratch(kernel->pool->arena);
  const Stages stages = kernel->stages;
  const Finder finder = {kernel, arena, NEW_ARRAY(arena, Integers, kernel->tensors.count + stages.count),
                         NEW_ARRAY(arena, Stage *, stages.count)};
  Map known = {0};
  FOR_EACH (const Stage *, stage, stages) {
    const Description *own = stage->reduction && !stage->target->is_flag ? describe_reduction(&finder, stage_at) : NULL;
    PUSH(arena, finder.writers[stage->target->id], stage_at);
    if (!own || !own->is_whole) continue;
    void **first = map_place(arena, &known, own->words.items, (size_t)own->words.count * sizeof(int64_t));
    if (*first)
      reuse(&finder, *first, own);
    else
      *first = (void *)own;
  }
  kernel->stages = (Stages){0};
  FOR_EACH (Stage *, stage, stages) {
    PUSH(kernel->pool->arena, kernel->stages, stage);
    if (finder.copies[stage_at]) PUSH(kernel->pool->arena, kernel->stages, finder.copies[stage_at]);
  }
  arena_clear(arena);
  remove_dead_stages(kernel);
}
