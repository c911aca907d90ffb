// The forms for many small contractions: copies of their inputs, which a block keeps in its shared memory, and matrix
// products. Such a stage gets indices of its own for its inner axes, so that it shares no inner loop with another.
#include "gen/ir/contraction.h"
#include "gen/ir/machine.h"
#include "gen/rewrite/rewrite.h"

enum { LARGEST_SLICE = 16 << 10, MOST_COPIES = 16 };

// Products ------------------------------------------------------------------------------------------------------------

static bool is_product(const Kernel *kernel, const Stage *stage) {
  if (!may_reorder(kernel, stage) || !is_small_contraction(stage) ||
      has_varying_extents(stage, stage_nodes(kernel->pool->arena, stage)))
    return false;
  FOR_EACH (const Index *, axis, stage->axes)
    if ((axis_at && !is_constant(axis->extent)) ||
        (!is_reduced(stage, axis_at) && !is_parallel(kernel->pool, stage, axis)))
      return false;
  return true;
}

static Stage *as_product(Pool *pool, const Stage *old) {
  Stage *stage = NEW(pool->arena, Stage);
  *stage = *old;
  stage->manner = MANNER_PRODUCT;
  take_twins(pool, &(Map){0}, stage, 1);
  return stage;
}

static const Kernel *mark_products(const Kernel *old, Type fragment_type) {
  if (old->real != fragment_type) return NULL;
  Kernel *kernel = begin_form(old);
  bool any = false;
  FOR_EACH (Stage *, stage, old->stages) {
    PUSH(old->pool->arena, kernel->stages, is_product(old, stage) ? as_product(old->pool, stage) : stage);
    any |= LAST(kernel->stages) != stage;
  }
  return any ? kernel : NULL;
}

// An index that one stage sums over may be an axis of another, and would then be spread over threads in both.
static const Kernel *part_sums(const Kernel *old) {
  Kernel *kernel = begin_form(old);
  Map twins = {0};
  FOR_EACH (const Stage *, original, old->stages) {
    Stage *stage = NEW(old->pool->arena, Stage);
    *stage = *original;
    if (is_small_contraction(stage) && !has_varying_extents(stage, stage_nodes(old->pool->arena, stage)))
      take_twins(old->pool, &twins, stage, stage->axes.count - 1);
    PUSH(old->pool->arena, kernel->stages, stage);
  }
  return kernel;
}

// Copies --------------------------------------------------------------------------------------------------------------

// What is known of the reads of one input.
typedef struct {
  const Index *slices; // that all of them have as their first subscript
  bool is_unfit, is_reused;
  int first_reader;
} Reads;

// Those of one value of the first subscript, or -1 unless that is a small constant.
static int64_t slice_bytes(const Tensor *tensor) {
  int64_t bytes = tensor->type == TYPE_F32 ? 4 : 8;
  for (int at = 1; at < tensor->rank; at++) {
    if (!is_constant(tensor->dimensions[at]) || !range_within(tensor->dimensions[at]->range, 1, LARGEST_SLICE / bytes))
      return -1;
    bytes *= integer_of(tensor->dimensions[at]);
  }
  return tensor->rank > 1 ? bytes : -1;
}

static Reads *survey_reads(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Reads *all = NEW_ARRAY(arena, Reads, kernel->tensors.count);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    const Exprs nodes = stage_nodes(arena, stage);
    const bool is_plain = !stage->scan && stage->axes.count && !has_varying_extents(stage, nodes);
    FOR_EACH (const Expr *, node, nodes) {
      const Tensor *tensor = node->head.tensor;
      if (!tensor || tensor->role != ROLE_IN || slice_bytes(tensor) < 0) continue;
      Reads *reads = &all[tensor->id];
      const Expr *first = read_subscripts(node)[0];
      if (!reads->slices) *reads = (Reads){bare_index(first), reads->is_unfit, false, stage_at};
      reads->is_unfit |= !is_plain || !spans(first, tensor, 0) || bare_index(first) != reads->slices ||
                         reads->slices != stage->axes.items[0];
      reads->is_reused |= stage->reduction && node->free.count < stage->axes.count;
    }
  }
  return all;
}

static bool can_copy_in_bulk(const Tensor *tensor) {
  return !tensor->strided && tensor->dtype == CKGEN_F64 && slice_bytes(tensor) % GROUP_BYTES == 0;
}

// Plain copies of one shape have the same indices, and so share their loops.
static Stage *copy_of(Kernel *kernel, const Tensor *input, const Index *slices, bool in_bulk, Map *made) {
  Pool *pool = kernel->pool;
  Indices shape = {0};
  PUSH(pool->arena, shape, slices);
  for (int at = 1; at < input->rank; at++) {
    const int64_t key[] = {at, integer_of(input->dimensions[at]), in_bulk ? input->id : -1};
    void **index = map_place(pool->arena, made, key, sizeof key);
    if (!*index) *index = new_index(pool, format(pool->arena, "copy%d", at), input->dimensions[at]);
    PUSH(pool->arena, shape, *index);
  }
  Tensor *staged = add_temporary(kernel, format(pool->arena, "%s_staged", input->name), ROLE_LET, input->type, shape);
  staged->range = input->range;
  Stage *copy = new_stage(pool, staged, shape, NULL, NULL);
  copy->body = expr_read(pool, input, copy->guard, copy->subscripts);
  copy->manner = in_bulk ? MANNER_BULK : MANNER_PLAIN;
  PUSH(pool->arena, copy->texts, format(pool->arena, "Copy a slice of %s.", input->name));
  return copy;
}

// NULL if there is nothing to copy. The room bounds the bytes of the copies and the products.
static const Kernel *stage_inputs(const Kernel *old, const Machine *machine, bool in_bulk) {
  int64_t room = machine->stack_bytes - RESERVED_BYTES;
  Arena *arena = old->pool->arena;
  const Reads *all = survey_reads(old);
  Kernel *kernel = begin_form(old);
  Redirection redirection = {.pool = old->pool};
  Stages copies = {0};
  Map indices = {0};
  int place = old->stages.count, bulk_copies = 0;
  FOR_EACH (const Stage *, stage, old->stages)
    if (stage->manner == MANNER_PRODUCT && !is_parameter(stage->target)) room -= greater(slice_bytes(stage->target), 0);
  for (int reused = 1; reused >= !in_bulk; reused--)
    FOR_EACH (const Tensor *, input, old->tensors) {
      const Reads reads = all[input_at];
      const bool is_bulk = in_bulk && can_copy_in_bulk(input);
      if (!reads.slices || reads.is_unfit || reads.is_reused != reused || !(reused || is_bulk) ||
          slice_bytes(input) > room || copies.count == MOST_COPIES)
        continue;
      room -= slice_bytes(input);
      bulk_copies += is_bulk;
      place = (int)lesser(place, reads.first_reader);
      PUSH(arena, copies, copy_of(kernel, input, reads.slices, is_bulk, &indices));
      map_put(arena, &redirection.tensors, input, LAST(copies)->target);
    }
  if (!(in_bulk ? bulk_copies : copies.count)) return NULL;
  Rewriter rewriter = {.pool = old->pool, .rule = redirect_read, .data = &redirection};
  FOR_EACH (const Stage *, original, old->stages) {
    for (int at = 0; at < copies.count && original_at == place; at++) PUSH(arena, kernel->stages, copies.items[at]);
    Stage *stage = NEW(arena, Stage);
    *stage = *original;
    rewrite_stage(&rewriter, stage);
    PUSH(arena, kernel->stages, stage);
  }
  return kernel;
}

static bool has_small_contraction(const Kernel *kernel) {
  FOR_EACH (const Stage *, stage, kernel->stages)
    if (is_small_contraction(stage)) return true;
  return false;
}

static const Kernel *staged_if_any(const Kernel *kernel, const Machine *machine) {
  const Kernel *staged = stage_inputs(kernel, machine, false);
  return staged ? staged : kernel;
}

Form with_staged_inputs(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  return (Form){has_small_contraction(old) ? NULL : stage_inputs(old, machine, false), NULL};
}

Form with_own_sums(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  return (Form){has_small_contraction(old) ? part_sums(staged_if_any(old, machine)) : NULL, NULL};
}

Form with_products(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  const Kernel *products = mark_products(old, machine->fragment_type);
  return (Form){products ? staged_if_any(products, machine) : NULL, NULL};
}

Form with_products_in_bulk(const Kernel *old, const Machine *machine, int place) {
  (void)place;
  const Kernel *products = machine->copies_in_bulk ? mark_products(old, machine->fragment_type) : NULL;
  return (Form){products ? stage_inputs(products, machine, true) : NULL, NULL};
}
