// Lowers the homes of tensors, and the reads and stores that go to them.
#include "gen/ir/address.h"
#include "gen/ir/grid.h"

typedef struct {
  const Home *home;
  Instruction *pointer; // or the value itself, if it is passed by value
  Instruction *strides[CKGEN_MAX_RANK];
  VECTOR(const Nest *) writers; // in the order in which they run
  Lowered *registers;           // by copy; variables, for a carry
  Instruction *seed;            // what the first step of a scan reads instead, until it has stored; or NULL
  int version;                  // counts the stages that have stored to it
  bool streamed;
  Instructions forwarded; // the current stage's stores, whose values a later load can reuse
  Map gathered;           // by the start of a group: its elements so far
} Storage;

typedef VECTOR(Storage *) Residents;

static Storage *storage_of(Lowering *lowering, const Tensor *tensor) {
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

void declare_parameters(Lowering *lowering) {
  Builder *builder = &lowering->builder;
  const Kernel *kernel = lowering->kernel;
  const Tensors parameters = {kernel->tensors.items, kernel->parameters.count, 0};
  FOR_EACH (const Tensor *, tensor, parameters) {
    Instruction *parameter =
        build_parameter(builder, tensor->name, is_by_value(tensor) ? tensor->type : TYPE_POINTER, tensor->dtype);
    parameter->constant = tensor->role == ROLE_IN;
    storage_of(lowering, tensor)->pointer = parameter;
  }
  FOR_EACH (InPlacePair, pair, kernel->seeded)
    storage_of(lowering, parameters.items[pair.output])->seed =
        storage_of(lowering, parameters.items[pair.input])->pointer;
  lowering->sizes = NEW_ARRAY(lowering->arena, Instruction *, kernel->sizes.count);
  FOR_EACH (CkgenSize, size, kernel->sizes)
    lowering->sizes[size_at] = build_parameter(builder, size.name, TYPE_I64, CKGEN_I64);
  FOR_EACH (const Tensor *, tensor, parameters)
    for (int at = 0; tensor->strided && at < tensor->rank - 1; at++)
      storage_of(lowering, tensor)->strides[at] =
          build_parameter(builder, stride_name(lowering->arena, tensor, at), TYPE_I64, CKGEN_I64);
}

// Homes ---------------------------------------------------------------------------------------------------------------

const Expr *kept_count(Pool *pool, const Home *home, int dimension) {
  if (home->tiles[dimension]) return expr_integer(pool, step_of(home->tiles[dimension]));
  const Expr *count = home->tensor->dimensions[dimension];
  if (is_parameter(home->tensor)) return count;
  count = expr_binary(pool, OP_MAX, count, expr_integer(pool, 0));
  if (dimension != home->innermost || home->padding == 1) return count;
  // A count that is too large to round up is far too large to allocate.
  count = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MIN, count, expr_integer(pool, INT64_MAX - home->padding)),
                      expr_integer(pool, home->padding - 1));
  count = expr_binary(pool, OP_BIT_AND, count, expr_integer(pool, -home->padding));
  expr_suggest_name(count, format(pool->arena, "%s_row", home->tensor->name), true);
  return count;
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
    FOR_EACH (const Home *, home, shelf->homes) {
      map_put(pool->arena, offsets, home, used);
      const Expr *so_far =
          home_at ? expr_binary(pool, OP_COUNT_PRODUCT, expr_integer(pool, home_at + 1), each) : shelf->bytes;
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

// The loop that spreads one dimension of a value in registers over copies.
static const Nest *register_loop(const Home *home, int dimension) {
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

static Lowered *register_at(const Lowering *lowering, const Storage *storage, const Expr *const *subscripts) {
  int at = 0;
  for (int dimension = 0; dimension < storage->home->tensor->rank; dimension++)
    at = at * register_loop(storage->home, dimension)->copies +
         cursor_of(lowering, bare_index(subscripts[dimension]))->copy;
  return &storage->registers[at];
}

// Accesses ------------------------------------------------------------------------------------------------------------

// When an access may be made.
typedef struct {
  Instruction *guard, *mask; // for all lanes, and for each; NULL if it always holds
  Block *floor;              // the loop that it may not leave
} Permit;

static void raise_floor(Permit *permit, Block *block) {
  if (!permit->floor || permit->floor->depth < block->depth) permit->floor = block;
}

// The open loop whose body proves `condition`, which says that an extent is positive.
static const Cursor *proving_loop(const Lowering *lowering, const Expr *condition) {
  if (op_of(condition) != OP_GREATER || !is_integer_constant(condition->operands[1], 0)) return NULL;
  for (const Nest *loop = lowering->leaf->parent; loop; loop = loop->parent) {
    const Cursor *cursor = cursor_of(lowering, loop->index);
    if (loop->index->extent == condition->operands[0] && cursor && (!cursor->threads || cursor->sure)) return cursor;
  }
  return NULL;
}

static bool is_written_in(const Storage *storage, const Nest *loop) {
  int low = 0, high = storage->writers.count;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (storage->writers.items[middle]->first < loop->first)
      low = middle + 1;
    else
      high = middle;
  }
  return low < storage->writers.count && encloses(loop, storage->writers.items[low]);
}

static Permit permit_for(Lowering *lowering, const Storage *storage, const Expr *guard) {
  Permit permit = {0};
  Exprs terms = {0};
  if (!is_true(guard)) PUSH(lowering->arena, terms, guard);
  while (terms.count) {
    const Expr *term = POP(terms);
    if (op_of(term) == OP_AND) {
      PUSH(lowering->arena, terms, term->operands[1]);
      PUSH(lowering->arena, terms, term->operands[0]);
    } else if (proving_loop(lowering, term)) {
      raise_floor(&permit, proving_loop(lowering, term)->block);
    } else {
      Instruction *holds = lower_expr(lowering, term).value, **all = holds->varying ? &permit.mask : &permit.guard;
      *all = *all ? build_binary(&lowering->builder, OP_AND, *all, holds) : holds;
      suggest_name(*all, "inside");
    }
  }
  for (const Nest *loop = lowering->leaf->parent; loop; loop = loop->parent)
    if (is_written_in(storage, loop) && cursor_of(lowering, loop->index))
      raise_floor(&permit, cursor_of(lowering, loop->index)->block);
  return permit;
}

static Offset subscript_offset(Lowering *lowering, const Home *home, int dimension, const Expr *subscript,
                               Permit permit) {
  if (home->tiles[dimension]) {
    const Cursor *cursor = cursor_of(lowering, bare_index(subscript));
    const Offset copy = {.constant = copy_offset(cursor),
                         .step = cursor->lanes > 1 ? build_integer(&lowering->builder, 1) : NULL};
    return cursor->own ? add_offsets(lowering, uniform_offset(lowering, cursor->own, 0), copy) : copy;
  }
  if (!permit.guard && !permit.mask) return offset_of(lowering, subscript);
  return guarded_offset(lowering, subscript, permit.guard, permit.mask, dimension == home->innermost);
}

// A temporary is row-major too, but with its `innermost` dimension moved last.
static Offset element_offset(Lowering *lowering, const Storage *storage, const Expr *const *subscripts, Permit permit) {
  const Home *home = storage->home;
  const int rank = home->tensor->rank;
  Offset offset = {0};
  for (int place = 0; place < rank; place++) {
    const int dimension = place == rank - 1 ? home->innermost : place + (place >= home->innermost);
    Offset part = subscript_offset(lowering, home, dimension, subscripts[dimension], permit);
    if (storage->strides[dimension])
      part = scale_offset(lowering, part, storage->strides[dimension]);
    else if (place && !home->tensor->strided)
      offset = scale_offset(lowering, offset,
                            lower_expr(lowering, kept_count(lowering->kernel->pool, home, dimension)).value);
    offset = add_offsets(lowering, offset, part);
  }
  return offset;
}

static Instruction *both(Builder *builder, Instruction *a, Instruction *b) {
  return a && b ? build_binary(builder, OP_AND, a, b) : a ? a : b;
}

static Instruction *pointer_to_read(Lowering *lowering, const Storage *storage) {
  const Nest *leaf = lowering->leaf;
  if (!storage->seed || leaf->profile->stage->scan != storage->writers.items[0]->profile->stage->scan ||
      leaf->first > storage->writers.items[0]->first)
    return storage->pointer;
  const Cursor *step = cursor_of(lowering, leaf->profile->stage->scan->index);
  Instruction *is_first = build_binary(&lowering->builder, OP_EQUAL, step->start, step->block->owner->operands[0]);
  return build_pointer_choice(&lowering->builder, is_first, storage->seed, storage->pointer, "previous");
}

static Instruction describe_access(Lowering *lowering, const Storage *storage, const Expr *const *subscripts,
                                   Permit permit, bool stores) {
  Builder *builder = &lowering->builder;
  const Home *home = storage->home;
  const Tensor *tensor = home->tensor;
  Instruction access = {.type = tensor->type,
                        .operands = {stores ? storage->pointer : pointer_to_read(lowering, storage)},
                        .dtype = tensor->dtype,
                        .name = tensor->name};
  address_access(lowering, element_offset(lowering, storage, subscripts, permit), stores, &access);
  if (!access.varying) {
    // The lanes' steps in two dimensions may cancel, and then only a live lane vouches for the address.
    Instruction *any =
        permit.mask ? build_unary(builder, OP_ANY, both(builder, permit.mask, live_lanes(lowering))) : NULL;
    access.operands[ACCESS_MASK] = both(builder, permit.guard, any);
    return access;
  }
  // A tile has room for its idle lanes, and so has a padded row.
  const Nest *tile = home->tiles[home->innermost];
  const bool padded = (tile ? tile->lanes > 1 : home->padding > 1 && bare_index(subscripts[home->innermost])) &&
                      !access.operands[ACCESS_SPREAD];
  Instruction *mask = both(builder, both(builder, padded ? NULL : live_lanes(lowering), permit.mask), permit.guard);
  access.operands[ACCESS_MASK] = mask ? build_varying(builder, TYPE_BOOL, mask) : NULL;
  if (access.type == TYPE_I64 && tensor->dtype != CKGEN_I64 && has_narrow_lanes(lowering)) access.type = TYPE_I32;
  return access;
}

// Masks the idle threads, and gives the access to the whole group instead if the current copy is part of one.
static Instruction describe_thread_access(Lowering *lowering, const Storage *storage, const Expr *const *subscripts,
                                          const Expr *guard, Instruction access, int *part) {
  const int rank = storage->home->tensor->rank;
  const Index *axis = group_axis(storage->home, lowering->leaf, subscripts);
  if (axis && has_index(guard->free, axis)) axis = NULL;
  Indices indices = {0};
  for (int at = 0; at <= rank; at++)
    FOR_EACH (const Index *, index, (at < rank ? subscripts[at] : guard)->free)
      if (!has_index(indices, index)) PUSH(lowering->arena, indices, index);
  Instruction *mask =
      both(&lowering->builder, is_store(access.op) ? storing_threads(lowering) : lowering->loads_only_if,
           access.operands[ACCESS_MASK]);
  access.operands[ACCESS_MASK] = live_threads(lowering, mask, indices, axis);
  if (!axis) return access;
  const int width = group_width(storage->home, lowering->leaf, subscripts);
  *part = cursor_of(lowering, axis)->copy % width;
  return group_access(lowering, storage->home, access, axis, width);
}

// A gather within one register's worth of elements is a load of those, and a permute. NULL for any other load.
static Instruction *load_from_table(Lowering *lowering, const Storage *storage, const Expr *read, Instruction load,
                                    Permit permit) {
  Builder *builder = &lowering->builder;
  const Tensor *tensor = read->head.tensor;
  Instruction *keys = load.operands[ACCESS_SPREAD];
  if (load.op != OP_GATHER || keys->type != TYPE_I32 || load.type == TYPE_I64 || load.type == TYPE_F64 ||
      !is_true(read_guard(read)) || !is_parameter(tensor) || lowering->machine->has_fixed_lanes)
    return NULL;
  const Range range = read_subscripts(read)[tensor->rank - 1]->range;
  const Expr *count = tensor->dimensions[tensor->rank - 1];
  const int lanes = builder->function->lanes;
  if (keys != lower_expr(lowering, read_subscripts(read)[tensor->rank - 1]).low || !range_within(range, 0, lanes - 1) ||
      count->range.low < lanes)
    return NULL;
  load.op = OP_LOAD;
  load.operands[ACCESS_MASK] = load.operands[ACCESS_SPREAD] = NULL;
  return build_permute(builder, build_load(builder, load, permit.floor, storage->version, NULL), keys);
}

Lowered lower_read(Lowering *lowering, const Expr *read) {
  Builder *builder = &lowering->builder;
  const Tensor *tensor = read->head.tensor;
  const Storage *storage = storage_of(lowering, tensor);
  if (is_by_value(tensor)) return (Lowered){.value = storage->pointer};
  if (storage->home->kind == HOME_REGISTERS) {
    const Lowered held = *register_at(lowering, storage, read_subscripts(read));
    return tensor->role == ROLE_CARRY ? lowered_from(lowering, get_variable(builder, held.value)) : held;
  }
  Instruction *from_tile = read_from_tile(lowering, read);
  if (from_tile) return (Lowered){.value = from_tile};
  const Permit permit = permit_for(lowering, storage, read_guard(read));
  Instruction load = describe_access(lowering, storage, read_subscripts(read), permit, false);
  int part = 0;
  if (lowering->root)
    load = describe_thread_access(lowering, storage, read_subscripts(read), read_guard(read), load, &part);
  if (load.op == OP_LOAD_GROUP)
    return (Lowered){.value = build_part(builder, build_load(builder, load, permit.floor, storage->version, NULL),
                                         tensor->type, load.dtype, part)};
  Instruction *picked = load_from_table(lowering, storage, read, load, permit);
  return lowered_from(lowering, picked ? picked : build_load(builder, load, permit.floor, storage->version, NULL));
}

static void store_in_register(Lowering *lowering, const Storage *storage, const Stage *stage, Lowered value) {
  Builder *builder = &lowering->builder;
  const Tensor *tensor = stage->target;
  Lowered *held = register_at(lowering, storage, stage->subscripts);
  if (tensor->role != ROLE_CARRY) {
    *held = value;
    suggest_name(value.value, tensor->name);
  } else if (held->value) {
    set_variable(builder, held->value, value.value);
  } else {
    bool varying = false;
    for (int at = 0; at < tensor->rank; at++) varying |= register_loop(storage->home, at)->lanes > 1;
    held->value = declare_variable(builder, tensor->name,
                                   varying ? build_varying(builder, tensor->type, value.value) : value.value);
  }
}

Instruction *is_large(Lowering *lowering, const Tensor *tensor) {
  Instruction *large = lower_expr(lowering, has_at_least(lowering->kernel->pool, tensor, STREAMED_BYTES)).value;
  suggest_name(large, "is_large");
  return large;
}

void fence_streams(Lowering *lowering) {
  Instruction *any = build_constant(&lowering->builder, TYPE_BOOL, (Number){0});
  FOR_EACH (const Home *, home, lowering->schedule->homes.list)
    if (storage_of(lowering, home->tensor)->streamed)
      any = build_binary(&lowering->builder, OP_OR, any, is_large(lowering, home->tensor));
  if (is_number(any, 0)) return;
  open_if(&lowering->builder, any);
  append(&lowering->builder, (Instruction){.op = OP_FENCE});
  close_block(&lowering->builder);
}

// Fetches the line that holds the current copy's first lane, or one further on if `bytes_ahead` is not NULL.
void lower_prefetch(Lowering *lowering, const Access *access, Instruction *bytes_ahead) {
  const Storage *storage = storage_of(lowering, access->tensor);
  Offset offset = element_offset(lowering, storage, access->subscripts, (Permit){0});
  Instruction prefetch = {.operands = {storage->pointer}};
  offset.step = NULL;
  address_access(lowering, offset, false, &prefetch);
  prefetch.op = bytes_ahead ? OP_PREFETCH_NEXT : OP_PREFETCH;
  prefetch.operands[2] = bytes_ahead;
  append(&lowering->builder, prefetch);
}

// A group is stored once its last element is known.
static void store_in_group(Lowering *lowering, Storage *storage, Instruction store, Instruction *element, int part) {
  const intptr_t key[] = {(intptr_t)store.operands[ACCESS_OFFSET], (intptr_t)store.number.integer};
  void **place = map_place(lowering->arena, &storage->gathered, key, sizeof key);
  if (!part) *place = NEW_ARRAY(lowering->arena, Instruction *, store.width);
  Instruction **elements = *place;
  elements[part] = element;
  if (part < store.width - 1) return;
  store.operands[ACCESS_VALUE] = join_elements(lowering, elements, store.width, store.dtype);
  append(&lowering->builder, store);
}

// Stores the current copy of the current stage.
void lower_store(Lowering *lowering, Lowered value) {
  Builder *builder = &lowering->builder;
  const Stage *stage = lowering->leaf->profile->stage;
  Storage *storage = storage_of(lowering, stage->target);
  if (storage->home->kind == HOME_REGISTERS) {
    store_in_register(lowering, storage, stage, value);
    return;
  }
  const Permit permit = permit_for(lowering, storage, stage->guard);
  Instruction store = describe_access(lowering, storage, stage->subscripts, permit, true);
  Instruction *stored = store.type == TYPE_I32 ? low_bits(value) : value.value;
  suggest_name(stored, stage->target->role == ROLE_CARRY || stage->target->role == ROLE_INOUT
                           ? format(lowering->arena, "%s_new", stage->target->name)
                           : stage->target->name);
  int part = 0;
  if (lowering->root) store = describe_thread_access(lowering, storage, stage->subscripts, stage->guard, store, &part);
  if (store.op == OP_STORE_GROUP) {
    store_in_group(lowering, storage, store, stored, part);
    return;
  }
  store.operands[ACCESS_VALUE] = store.varying ? build_varying(builder, store.type, stored) : stored;
  if (storage->home->streams && store.op == OP_STORE && !store.operands[ACCESS_MASK] &&
      !is_number(is_large(lowering, stage->target), 0)) {
    store.op = OP_STREAM;
    store.operands[ACCESS_SPREAD] = is_large(lowering, stage->target);
    storage->streamed = true;
  }
  Instruction *made = append(builder, store);

  const bool lossless = store.dtype == (store.type == TYPE_F32   ? CKGEN_F32
                                        : store.type == TYPE_F64 ? CKGEN_F64
                                                                 : CKGEN_I64);
  if (lossless && is_true(stage->guard) && store.op == OP_STORE && !lowering->leaf->profile->ordered)
    PUSH(lowering->arena, storage->forwarded, made);
}

// Ends a stage. Earlier loads of its target are stale, and what it stored need not be loaded again.
void finish_stores(Lowering *lowering) {
  const Stage *stage = lowering->leaf->profile->stage;
  Storage *storage = storage_of(lowering, stage->target);
  storage->version++;
  FOR_EACH (const Instruction *, store, storage->forwarded) {
    Instruction load = *store;
    load.op = OP_LOAD;
    load.operands[ACCESS_VALUE] = NULL;
    build_load(&lowering->builder, load, permit_for(lowering, storage, stage->guard).floor, storage->version,
               store->operands[ACCESS_VALUE]);
  }
  storage->forwarded.count = 0;
}
