// Gives each tensor its place in Loop IR: a parameter, a part of the workspace, an array on the stack, or registers.
#include "gen/lower/storage.h"

typedef VECTOR(Storage *) Residents;

Storage *storage_of(Lowering *lowering, const Tensor *tensor) {
  Storage *storage = map_get(&lowering->storage, tensor);
  if (storage) return storage;
  const Home *home = map_get(&lowering->schedule->homes.by_tensor, tensor);
  if (home && home->kind == HOME_OUTPUT) {
    // Its one writer comes before the output's one.
    storage = storage_of(lowering, home->host);
    PUSH(lowering->arena, storage->writers, storage->writers.items[0]);
    storage->writers.items[0] = home->uses.items[0].leaf;
  } else {
    storage = NEW(lowering->arena, Storage);
    storage->home = home;
    for (int at = 0; home && at < home->uses.count; at++)
      if (home->uses.items[at].access->writes) PUSH(lowering->arena, storage->writers, home->uses.items[at].leaf);
  }
  map_put(lowering->arena, &lowering->storage, tensor, storage);
  return storage;
}

Instruction *pointer_to(Lowering *lowering, const Tensor *tensor) { return storage_of(lowering, tensor)->pointer; }

Instruction *stride_of(Lowering *lowering, const Tensor *tensor, int dimension) {
  return storage_of(lowering, tensor)->strides[dimension];
}

const char *stride_name(Arena *arena, const Tensor *tensor, int dimension) {
  return tensor->rank == 2 ? format(arena, "%s_stride", tensor->name)
                           : format(arena, "%s_stride%d", tensor->name, dimension);
}

static Instruction *point_to_table(Lowering *lowering, const Tensor *table) {
  Instruction model = {.op = OP_TABLE,
                       .type = TYPE_POINTER,
                       .number.integer = 1,
                       .dtype = table->dtype,
                       .constant = true,
                       .elements = table->elements,
                       .name = table->name};
  for (int at = 0; at < table->rank; at++) model.number.integer *= integer_of(table->dimensions[at]);
  return append(&lowering->builder, model);
}

static void open_view(Lowering *lowering, const Tensor *tensor) {
  const Tensor *owner = tensor->is_view ? lowering->kernel->tensors.items[tensor->owner] : tensor;
  Storage *storage = storage_of(lowering, tensor), *whole = storage_of(lowering, owner);
  storage->pointer =
      append(&lowering->builder, (Instruction){.op = OP_VIEW,
                                               .type = TYPE_POINTER,
                                               .operands = {whole->parameter},
                                               .number.integer = owner->packed ? CKGEN_PACKED_HEAD_BYTES : 0,
                                               .dtype = tensor->dtype,
                                               .constant = tensor->role == ROLE_IN,
                                               .name = tensor->name});
  for (int at = 0; at < tensor->rank; at++) storage->strides[at] = whole->strides[at];
}

void declare_parameters(Lowering *lowering) {
  Builder *builder = &lowering->builder;
  const Kernel *kernel = lowering->kernel;
  const Tensors parameters = {kernel->tensors.items, kernel->parameters.count, 0};
  FOR_EACH (const Tensor *, tensor, parameters) {
    Instruction *parameter =
        build_parameter(builder, tensor->name, is_by_value(tensor) ? tensor->type : TYPE_POINTER, tensor->dtype);
    parameter->constant = tensor->role == ROLE_IN;
    storage_of(lowering, tensor)->pointer = storage_of(lowering, tensor)->parameter = parameter;
  }
  FOR_EACH (InPlacePair, pair, kernel->seeded)
    storage_of(lowering, parameters.items[pair.output])->seed =
        storage_of(lowering, parameters.items[pair.input])->pointer;
  lowering->sizes = NEW_ARRAY(lowering->arena, Instruction *, kernel->sizes.count + 1);
  FOR_EACH (CkgenSize, size, kernel->sizes) {
    lowering->sizes[size_at] = build_parameter(builder, size.name, TYPE_I64, CKGEN_I64);
    lowering->sizes[size_at]->is_count = true;
  }
  FOR_EACH (const Tensor *, tensor, parameters)
    for (int at = 0; tensor->strided && at < tensor->rank - 1; at++)
      storage_of(lowering, tensor)->strides[at] =
          build_parameter(builder, stride_name(lowering->arena, tensor, at), TYPE_I64, CKGEN_I64);
  FOR_EACH (const Tensor *, tensor, kernel->tensors) {
    if (tensor->elements) storage_of(lowering, tensor)->pointer = point_to_table(lowering, tensor);
    if (tensor->is_view || tensor->packed) open_view(lowering, tensor);
  }
}

// Homes ---------------------------------------------------------------------------------------------------------------

const Expr *kept_count(Pool *pool, const Home *home, int dimension) {
  if (home->tiles[dimension]) return expr_integer(pool, step_of(home->tiles[dimension]));
  const Expr *count = home->tensor->dimensions[dimension];
  if (is_parameter(home->tensor)) return count;
  count = expr_binary(pool, OP_MAX, count, expr_integer(pool, 0));
  const bool is_padded = dimension == home->innermost && home->padding > 1,
             is_skewed = dimension == home->skewed && home->skew;
  if (!is_padded && !is_skewed) return count;
  if (is_padded) {
    // A count that is too large to round up is far too large to allocate.
    count = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MIN, count, expr_integer(pool, INT64_MAX - home->padding)),
                        expr_integer(pool, home->padding - 1));
    count = expr_binary(pool, OP_BIT_AND, count, expr_integer(pool, -home->padding));
  }
  if (is_skewed)
    count = expr_select(pool, expr_binary(pool, OP_LESS, count, expr_integer(pool, (int64_t)FEWEST_SKEWS * home->skew)),
                        count, expr_binary(pool, OP_BIT_OR, count, expr_integer(pool, home->skew)));
  expr_suggest_name(count, format(pool->arena, "%s_row", home->tensor->name), true);
  return count;
}

static int phase_of(const Schedule *schedule, const Nest *leaf) {
  FOR_EACH (Phase, phase, schedule->phases)
    if (leaf->first <= LAST(phase.roots)->last) return phase_at;
  return schedule->phases.count;
}

// A tensor that passes between pieces takes the place of one that an earlier phase was the last to use. Pages that are
// new to a call cost more than most stages do.
static int find_place(const Schedule *schedule, Integers *last_phases, const Home *home) {
  const bool is_plain = home->tensor->is_plain;
  int place = is_plain ? 0 : last_phases->count;
  const int first = is_plain ? phase_of(schedule, home->uses.items[0].leaf) : 0;
  while (place < last_phases->count && last_phases->items[place] >= first) place++;
  if (place == last_phases->count) PUSH(schedule->kernel->pool->arena, *last_phases, 0);
  last_phases->items[place] = is_plain ? phase_of(schedule, LAST(home->uses).leaf) : schedule->phases.count;
  return place;
}

// Homes of equal size lie together, so that an offset has a term for each size, and not for each home before it.
static const Expr *arrange(const Schedule *schedule, Map *offsets, Nests leaves, HomeKind kind) {
  Pool *pool = schedule->kernel->pool;
  typedef struct {
    const Expr *bytes;
    VECTOR(const Home *) homes;
  } Shelf;
  VECTOR(Shelf *) shelves = {0};
  Map by_bytes = {0};
  FOR_EACH (const Nest *, leaf, leaves) {
    const Home *home = map_get(&schedule->homes.by_tensor, leaf->profile->stage->target);
    if (home->kind != kind || map_get(offsets, home)) continue;
    Tensor kept = *home->tensor;
    for (int at = 0; at < kept.rank; at++) kept.dimensions[at] = kept_count(pool, home, at);
    const Expr *bytes = tensor_bytes(pool, &kept, 0);
    if (!map_get(&by_bytes, bytes)) {
      PUSH(pool->arena, shelves, NEW(pool->arena, Shelf));
      map_put(pool->arena, &by_bytes, LAST(shelves)->bytes = bytes, LAST(shelves));
    }
    Shelf *shelf = map_get(&by_bytes, bytes);
    PUSH(pool->arena, shelf->homes, home);
    map_put(pool->arena, offsets, home, bytes);
  }
  const Expr *used = expr_integer(pool, 0);
  FOR_EACH (const Shelf *, shelf, shelves) {
    const Expr *start = used, *each = expr_binary(pool, OP_COUNT_SUM, expr_integer(pool, 0), shelf->bytes);
    Exprs places = {0};
    Integers last_phases = {0};
    FOR_EACH (const Home *, home, shelf->homes) {
      const int place = find_place(schedule, &last_phases, home);
      const bool is_new = place == places.count;
      if (is_new) PUSH(pool->arena, places, used);
      map_put(pool->arena, offsets, home, places.items[place]);
      if (!is_new) continue;
      const Expr *so_far =
          place ? expr_binary(pool, OP_COUNT_PRODUCT, expr_integer(pool, place + 1), each) : shelf->bytes;
      used = expr_binary(pool, OP_COUNT_SUM, start, so_far);
    }
  }
  return used;
}

static void carve_home(Lowering *lowering, const Home *home, Instruction *start, const Expr *offset) {
  Instruction *skipped = lower_expr(lowering, offset).value;
  suggest_name(skipped, "offset");
  storage_of(lowering, home->tensor)->pointer = build(&lowering->builder, (Instruction){.op = OP_CARVE,
                                                                                        .type = TYPE_POINTER,
                                                                                        .operands = {start, skipped},
                                                                                        .dtype = home->tensor->dtype,
                                                                                        .name = home->tensor->name});
}

static void add_resident(Lowering *lowering, const Home *home) {
  Residents *residents = map_get(&lowering->residents, home->scope);
  if (!residents)
    map_put(lowering->arena, &lowering->residents, home->scope, residents = NEW(lowering->arena, Residents));
  PUSH(lowering->arena, *residents, storage_of(lowering, home->tensor));
}

void lay_out_workspace(Lowering *lowering, Nests leaves, Instruction *start, Instruction *share, Workspace *workspace) {
  Builder *builder = &lowering->builder;
  const Schedule *schedule = lowering->schedule;
  if (!workspace->common_bytes)
    workspace->common_bytes = arrange(schedule, &workspace->offsets, schedule->leaves, HOME_WORKSPACE);
  workspace->share_bytes = arrange(schedule, &workspace->offsets, leaves, HOME_SHARE);
  Instruction *earlier = build_binary(builder, OP_MULTIPLY, share, lower_expr(lowering, workspace->share_bytes).value);
  Instruction *own = build(
      builder,
      (Instruction){.op = OP_CARVE,
                    .type = TYPE_POINTER,
                    .operands = {start, build_binary(builder, OP_ADD,
                                                     lower_expr(lowering, workspace->common_bytes).value, earlier)},
                    .dtype = CKGEN_U8,
                    .name = "own_workspace"});
  Map seen = {0};
  FOR_EACH (const Nest *, leaf, leaves)
    FOR_EACH (Access, access, leaf->profile->accesses) {
      const Home *home = map_get(&schedule->homes.by_tensor, access.tensor);
      if (access.aliased || map_get(&seen, home)) continue;
      map_put(lowering->arena, &seen, home, home);
      if (home->kind == HOME_WORKSPACE || home->kind == HOME_SHARE)
        carve_home(lowering, home, home->kind == HOME_SHARE ? own : start, map_get(&workspace->offsets, home));
      if (home->kind == HOME_REGISTERS || home->kind == HOME_STACK) add_resident(lowering, home);
    }
}

const Nest *register_loop(const Home *home, int dimension) {
  const Use first = home->uses.items[0];
  return enclosing_loop(first.leaf, bare_index(first.access->subscripts[dimension]));
}

void open_homes(Lowering *lowering, const Nest *scope) {
  const Residents *residents = map_get(&lowering->residents, scope);
  if (!residents) return;
  FOR_EACH (Storage *, storage, *residents) {
    const Home *home = storage->home;
    if (home->kind == HOME_STACK) {
      const Instruction array = {.op = OP_ARRAY,
                                 .type = TYPE_POINTER,
                                 .number.integer = greater(home->elements, 1),
                                 .dtype = home->tensor->dtype,
                                 .name = home->tensor->name};
      storage->pointer = append(&lowering->builder, array);
      continue;
    }
    size_t count = 1;
    for (int at = 0; at < home->tensor->rank; at++) count *= (size_t)register_loop(home, at)->copies;
    storage->registers = NEW_ARRAY(lowering->arena, Lowered, count);
  }
}

Lowered *register_at(const Lowering *lowering, const Storage *storage, const Expr *const *subscripts) {
  int at = 0;
  for (int dimension = 0; dimension < storage->home->tensor->rank; dimension++)
    at = at * register_loop(storage->home, dimension)->copies +
         cursor_of(lowering, bare_index(subscripts[dimension]))->copy;
  return &storage->registers[at];
}

// Phases take turns in the room after what they have in common.
const Expr *total_bytes(Pool *pool, const Workspace *workspace, Exprs by_phase) {
  const Expr *zero = expr_integer(pool, 0), *most = zero, *least = zero;
  FOR_EACH (const Expr *, bytes, by_phase) {
    if (bytes == zero) continue;
    most = most == zero ? bytes : expr_binary(pool, OP_MAX, most, bytes);
    least = least == zero ? bytes : expr_binary(pool, OP_MIN, least, bytes);
  }
  const Expr *own = expr_select(pool, expr_binary(pool, OP_LESS, least, zero), least, most);
  return expr_binary(pool, OP_COUNT_SUM, workspace->common_bytes ? workspace->common_bytes : zero, own);
}
