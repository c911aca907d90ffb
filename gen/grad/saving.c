// Divides a gradient's work between a forward kernel that also stores some of its values, and a backward one that reads
// them. It saves what is costly to find again and small: the sums that go through more terms than any parameter has
// elements, and whatever a scan leaves behind.
#include "gen/grad/deriver.h"

#include "gen/ir/contraction.h"

typedef struct {
  const Expr *lengths[2 * MAX_AXES];
  int count;
} Box;

// False if the length has no bound. A short constant one counts for nothing.
static bool add_length(Box *box, const Expr *length, int64_t negligible) {
  if (!length || box->count == COUNT_OF(box->lengths)) return false;
  if (length->range.high > negligible) box->lengths[box->count++] = length;
  return true;
}

static bool fits_a_parameter(const Kernel *kernel, const Box *box) {
  for (int id = 0; id < kernel->parameters.count; id++) {
    const Tensor *parameter = kernel->tensors.items[id];
    uint32_t taken = 0;
    for (int at = 0; at < box->count; at++) {
      int own = 0;
      while (own < parameter->rank && (taken >> own & 1 || parameter->dimensions[own] != box->lengths[at])) own++;
      if (own < parameter->rank) taken |= 1U << own;
    }
    if (__builtin_popcount(taken) == box->count) return true;
  }
  return false;
}

static bool is_small(const Kernel *kernel, const Tensor *tensor) {
  Box box = {0};
  for (int at = 0; at < tensor->rank; at++) add_length(&box, tensor->dimensions[at], LONGEST_SIDE);
  return fits_a_parameter(kernel, &box);
}

static bool is_costly(const Kernel *kernel, const Stage *statement) {
  enum { FEW_TERMS = 4 };
  Box box = {0};
  bool is_bounded = true;
  FOR_EACH (const Index *, axis, statement->axes) is_bounded &= add_length(&box, bound_of(axis), FEW_TERMS);
  for (const Expr *sum = statement->body; op_of(sum) == OP_REDUCE; sum = sum->operands[0])
    is_bounded &= add_length(&box, bound_of(sum->head.index), FEW_TERMS);
  return !is_bounded || !fits_a_parameter(kernel, &box);
}

// An extreme is found again by comparing its terms, whose bits must then come from the same kernel.
static bool is_worth_saving(const Deriver *deriver, const Stage *statement) {
  const Tensor *target = statement->target;
  if (is_parameter(target) || !is_real(target->type) || map_get(&deriver->partial, target)) return false;
  if (statement->scan) return map_get(&deriver->saved_scans, statement->scan);
  const Reduction reduction = statement->body->head.reduction;
  return target->role == ROLE_LET && (reduction == REDUCE_SUM || (reduction && map_get(&deriver->shifts, target))) &&
         is_small(deriver->kernel, target) && is_costly(deriver->kernel, statement);
}

static void mark_reads(Arena *arena, const Stage *statement, Map *wanted) {
  const Exprs reads = stage_reads(arena, statement);
  FOR_EACH (const Expr *, read, reads) map_put(arena, wanted, read->head.tensor, read);
}

Tensors choose_saved(Deriver *deriver, Stages forward) {
  Arena *arena = deriver->arena;
  Map is_forward = {0}, worthy = {0}, wanted = {0}, repeated = {0}, seen = {0};
  FOR_EACH (const Stage *, statement, forward) {
    map_put(arena, &is_forward, statement, statement);
    if (is_worth_saving(deriver, statement)) map_put(arena, &worthy, statement->target, statement);
  }
  FOR_EACH (const Stage *, statement, deriver->kernel->stages)
    if (!map_get(&is_forward, statement)) mark_reads(arena, statement, &wanted);
  // A scan's statements may read what later ones store.
  for (size_t known = 0; known < wanted.count;) {
    known = wanted.count;
    for (int at = forward.count - 1; at >= 0; at--)
      if (map_get(&wanted, forward.items[at]->target) && !map_get(&worthy, forward.items[at]->target))
        mark_reads(arena, forward.items[at], &wanted);
  }
  FOR_EACH (const Stage *, statement, forward)
    if (statement->scan && map_get(&wanted, statement->target) && !map_get(&worthy, statement->target))
      map_put(arena, &repeated, outermost(statement->scan), statement);
  Tensors saved = {0};
  FOR_EACH (const Stage *, statement, forward) {
    const Tensor *target = statement->target;
    if (!map_get(&wanted, target) || !map_get(&worthy, target)) continue;
    // A scan that must run again gives its other values too, and needs its carries to change.
    if (statement->scan && map_get(&repeated, outermost(statement->scan))) return (Tensors){0};
    if (map_get(&seen, target)) continue;
    map_put(arena, &seen, target, target);
    PUSH(arena, saved, target);
  }
  return saved;
}

// Parameters ----------------------------------------------------------------------------------------------------------

static bool is_taken(const Kernel *kernel, const char *name) {
  FOR_EACH (CkgenSize, size, kernel->sizes)
    if (same_name(size.name, name)) return true;
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    if (same_name(parameter.name, name)) return true;
  return false;
}

// Both kernels must give the same names, so they avoid those of the forward kernel.
static Strings name_saved(const Deriver *deriver, Tensors saved) {
  Strings names = {0};
  FOR_EACH (const Tensor *, tensor, saved) {
    const char *name = format(deriver->arena, "saved_%s", tensor->name);
    for (int number = 2; has_string(names, name) || is_taken(deriver->kernel->forward, name); number++)
      name = format(deriver->arena, "saved_%s%d", tensor->name, number);
    PUSH(deriver->arena, names, name);
  }
  return names;
}

static void describe_saved(Kernel *kernel, Tensor *tensor, const char *name, Role role) {
  Arena *arena = kernel->pool->arena;
  CkgenParameter parameter = {.name = tensor->name = name,
                              .direction = role == ROLE_IN ? CKGEN_IN : CKGEN_OUT,
                              .dtype = tensor->dtype,
                              .rank = tensor->rank};
  tensor->role = role;
  tensor->is_revised = false;
  for (int at = 0; at < tensor->rank; at++) {
    const Expr *count = tensor->dimensions[at] =
        expr_binary(kernel->pool, OP_MAX, tensor->dimensions[at], expr_integer(kernel->pool, 0));
    parameter.dimensions[at] = expr_text(arena, count);
    parameter.bare_sizes[at] = op_of(count) == OP_SIZE ? (int)integer_of(count) : -1;
  }
  PUSH(arena, kernel->parameters, parameter);
  PUSH(arena, kernel->records, NULL);
}

// Puts the tensors in the order of the parameters, which name them.
static void renumber(Kernel *kernel, Tensors parameters) {
  Arena *arena = kernel->pool->arena;
  const Tensors old = kernel->tensors;
  Map placed = {0};
  FOR_EACH (const Tensor *, tensor, parameters) map_put(arena, &placed, tensor, tensor);
  kernel->tensors = parameters;
  for (int is_given = 1; is_given >= 0; is_given--)
    FOR_EACH (const Tensor *, tensor, old)
      if (!map_get(&placed, tensor) && is_parameter(tensor) == is_given &&
          (!is_given || tensor->is_view || tensor->elements))
        PUSH(arena, kernel->tensors, tensor);
  FOR_EACH (const Tensor *, tensor, kernel->tensors) ((Tensor *)tensor)->id = tensor_at;
  FOR_EACH (const Tensor *, tensor, kernel->tensors)
    if (tensor->is_view) ((Tensor *)tensor)->owner = old.items[tensor->owner]->id;
}

static void keep_parameter(Kernel *kernel, const Kernel *from, int place) {
  PUSH(kernel->pool->arena, kernel->parameters, from->parameters.items[place]);
  PUSH(kernel->pool->arena, kernel->records, from->records.items[place]);
}

static Kernel without_parameters(Kernel *kernel) {
  const Kernel old = *kernel;
  kernel->parameters.count = kernel->parameters.capacity = kernel->records.count = kernel->records.capacity = 0;
  kernel->parameters.items = NULL;
  kernel->records.items = NULL;
  return old;
}

void read_saved(Deriver *deriver, Tensors saved, int first_seed) {
  Arena *arena = deriver->arena;
  Kernel *kernel = deriver->kernel;
  const Strings names = name_saved(deriver, saved);
  const Kernel old = without_parameters(kernel);
  Tensors parameters = {0};
  for (int at = 0; at < old.parameters.count; at++) {
    for (int own = 0; at == first_seed && own < saved.count; own++) {
      describe_saved(kernel, (Tensor *)saved.items[own], names.items[own], ROLE_IN);
      PUSH(arena, parameters, saved.items[own]);
    }
    keep_parameter(kernel, &old, at);
    PUSH(arena, parameters, old.tensors.items[at]);
  }
  renumber(kernel, parameters);
  kernel->stages = (Stages){0};
  FOR_EACH (Stage *, statement, old.stages)
    if (statement->target->role != ROLE_IN) PUSH(arena, kernel->stages, statement);
}

void write_saved(Deriver *deriver, Tensors saved, Stages forward, const Map *parameters) {
  Arena *arena = deriver->arena;
  Kernel *kernel = deriver->kernel;
  const Strings names = name_saved(deriver, saved);
  without_parameters(kernel);
  Tensors order = {0};
  Map read = {0}, writers = {0};
  for (int at = 0; at < kernel->forward->parameters.count; at++) {
    const Tensor *old = kernel->forward->tensors.items[at];
    keep_parameter(kernel, kernel->forward, at);
    Tensor *own = map_get(is_output(old) ? &deriver->results : parameters, old);
    if (is_output(old)) own->role = ROLE_OUT;
    PUSH(arena, order, own);
  }
  kernel->stages = forward;
  deriver->drafts = &kernel->stages;
  FOR_EACH (const Stage *, statement, forward) {
    Stage *whole = NEW(arena, Stage);
    *whole = *statement;
    whole->scan = NULL;
    map_put(arena, &writers, statement->target, whole);
    mark_reads(arena, statement, &read);
  }
  FOR_EACH (const Tensor *, tensor, saved) {
    Tensor *output = (Tensor *)tensor;
    if (map_get(&read, tensor) || tensor->role != ROLE_LET) {
      const Indices shape = shape_of_target(deriver->pool, map_get(&writers, tensor));
      output = new_like(deriver, tensor, tensor->name, ROLE_LET);
      add_draft(deriver, output, shape, read_at(deriver, tensor, shape));
    }
    describe_saved(kernel, output, names.items[tensor_at], ROLE_OUT);
    PUSH(arena, order, output);
  }
  renumber(kernel, order);
  kernel->forward = NULL;
  kernel->saves = true;
}
