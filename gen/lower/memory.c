// Lowers the reads and stores of tensors, in the places that homes.c has given them.
#include "gen/ir/packing.h"
#include "gen/ir/words.h"
#include "gen/lower/address.h"
#include "gen/lower/storage.h"
#include "gen/schedule/threads.h"

// When an access may be made.
typedef struct {
  Instruction *guard, *mask; // for all lanes, and for each; NULL if it always holds
  Block *floor;              // the loop that it may not leave
  bool has_word;             // a whole one is sure to be within the tensor
} Permit;

static void raise_floor(Permit *permit, Block *block) {
  if (!permit->floor || permit->floor->depth < block->depth) permit->floor = block;
}

static bool has_factor(const Expr *count, const Expr *factor) {
  return count == factor ||
         (op_of(count) == OP_COUNT_PRODUCT && (count->operands[1] == factor || has_factor(count->operands[0], factor)));
}

// The open loop whose body proves `condition`, which says that an extent is positive.
static const Cursor *proving_loop(const Lowering *lowering, const Expr *condition) {
  if (op_of(condition) != OP_GREATER || !is_integer_constant(condition->operands[1], 0)) return NULL;
  for (const Nest *loop = lowering->leaf->parent; loop; loop = loop->parent) {
    const Cursor *cursor = cursor_of(lowering, loop->index);
    if (has_factor(loop->index->extent, condition->operands[0]) && cursor && !cursor->row_masks &&
        (!cursor->threads || cursor->sure))
      return cursor;
  }
  return NULL;
}

bool is_written_in(const Storage *storage, const Nest *loop) {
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
      if (is_number(holds, 1)) continue;
      *all = both_hold(lowering, *all, holds);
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

// Every access is to a whole register of one strip.
static Offset strip_offset(Lowering *lowering, const Home *home, Offset row, Offset column) {
  Pool *pool = lowering->kernel->pool;
  const Expr *rows = expr_integer(pool, 1);
  for (int at = 0; at < home->tensor->rank; at++)
    if (at != home->innermost) rows = expr_binary(pool, OP_MULTIPLY, rows, kept_count(pool, home, at));
  Instruction *step = column.step;
  column.step = NULL;
  Offset offset = add_offsets(lowering, scale_offset(lowering, column, lower_expr(lowering, rows).value),
                              scale_offset(lowering, row, build_integer(&lowering->builder, home->padding)));
  offset.step = step;
  return offset;
}

// A temporary is row-major too, but with its `innermost` dimension moved last.
static Offset element_offset(Lowering *lowering, const Storage *storage, const Expr *const *subscripts, Permit permit) {
  const Home *home = storage->home;
  const int rank = home->tensor->rank;
  Offset offset = {0};
  for (int place = 0; place < rank; place++) {
    const int dimension = place == rank - 1 ? home->innermost : place + (place >= home->innermost);
    Offset part = subscript_offset(lowering, home, dimension, subscripts[dimension], permit);
    if (home->has_strips && place == rank - 1) return strip_offset(lowering, home, offset, part);
    if (storage->strides[dimension])
      part = scale_offset(lowering, part, storage->strides[dimension]);
    else if (place && !home->tensor->strided)
      offset = scale_offset(lowering, offset,
                            lower_expr(lowering, kept_count(lowering->kernel->pool, home, dimension)).value);
    offset = add_offsets(lowering, offset, part);
  }
  return offset;
}

// Lanes along the rows begin at a whole register, and so stay within a strip.
static Offset interleaved_offset(Lowering *lowering, const Tensor *tensor, const Expr *const *subscripts,
                                 Permit permit) {
  Pool *pool = lowering->kernel->pool;
  const Expr *row = subscripts[tensor->packing.outer - 1];
  const Cursor *lanes = inner_index(row) ? cursor_of(lowering, inner_index(row)) : NULL;
  bool is_across = lanes && lanes->lanes > 1 && !permit.mask;
  for (int at = 0; at < tensor->rank; at++)
    is_across &= at == tensor->packing.outer - 1 || !may_vary(lowering, subscripts[at]);
  const Expr *first = row;
  if (is_across) {
    Index *alone = new_index(pool, "row", inner_index(row)->extent);
    place_cursor(
        lowering, alone,
        (Cursor){.start = lanes->masks ? lanes->start : lower_expr(lowering, row).start, .lanes = 1, .copies = 1});
    first = expr_index(pool, alone);
  }
  const PackedPlace place = find_packed_place(
      pool, tensor, subscripts, expr_with_integer(pool, OP_SHIFT_RIGHT, first, __builtin_ctz(STRIP_ROWS)));
  const Expr *step = permit.has_word ? expr_integer(pool, WORD_BYTES / ckgen_dtype(tensor->dtype)->bytes) : place.step;
  const Expr *lane = is_across && lanes->lanes * (lanes->masks ? lanes->copies : 1) == STRIP_ROWS
                         ? expr_integer(pool, 0)
                         : expr_with_integer(pool, OP_BIT_AND, first, STRIP_ROWS - 1);
  const Expr *whole = expr_binary(pool, OP_ADD, place.start, expr_binary(pool, OP_MULTIPLY, lane, step));
  Offset offset = permit.guard || permit.mask ? guarded_offset(lowering, whole, permit.guard, permit.mask, true)
                                              : offset_of(lowering, whole);
  if (is_across && lanes->masks) {
    const Expr *further = expr_with_integer(pool, OP_MULTIPLY, step, copy_offset(lanes));
    offset = add_offsets(lowering, offset, offset_of(lowering, further));
  }
  if (is_across) offset.step = lower_expr(lowering, step).value;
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

static bool may_be_stored(const Lowering *lowering, const Storage *storage, const Nest *loop) {
  FOR_EACH (InPlacePair, pair, lowering->kernel->in_place)
    if (pair.input == storage->home->tensor->id) return true;
  return is_written_in(storage, loop);
}

// A step that has backed up keeps away from the elements of the one before, which another share may be storing.
static Permit keep_to_fresh(Lowering *lowering, const Storage *storage, Permit permit) {
  Builder *builder = &lowering->builder;
  const Home *home = storage->home;
  for (const Nest *loop = lowering->leaf->parent; loop; loop = loop->parent) {
    const Cursor *cursor = loop->backing ? cursor_of(lowering, loop->index) : NULL;
    if (!cursor || !cursor->fresh || !may_be_stored(lowering, storage, loop) ||
        (home->scope && home->scope->depth >= loop->depth && home->kind != HOME_OUTPUT))
      continue;
    Instruction *start = build_binary(builder, OP_ADD, cursor->start, build_integer(builder, copy_offset(cursor)));
    Instruction *is_old = build(builder, (Instruction){.op = cursor->lanes > 1 ? OP_LANES_BELOW : OP_LESS,
                                                       .type = TYPE_BOOL,
                                                       .varying = cursor->lanes > 1,
                                                       .operands = {start, cursor->fresh}});
    Instruction **all = is_old->varying ? &permit.mask : &permit.guard;
    *all = both(builder, *all, named(lowering, build_unary(builder, OP_NOT, is_old), "is_new", ""));
  }
  return permit;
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
  address_access(lowering,
                 tensor->packing.outer ? interleaved_offset(lowering, tensor, subscripts, permit)
                                       : element_offset(lowering, storage, subscripts, permit),
                 stores, &access);
  permit = keep_to_fresh(lowering, storage, permit);
  if (!access.varying) {
    // The lanes' steps in two dimensions may cancel, and then only a live lane vouches for the address.
    Instruction *any =
        permit.mask ? build_unary(builder, OP_ANY, both(builder, permit.mask, live_lanes(lowering))) : NULL;
    access.operands[ACCESS_MASK] = both(builder, permit.guard, any);
    return access;
  }
  // A tile has room for its idle lanes, and so has a padded row.
  const Nest *tile = home->tiles[home->innermost];
  const bool has_idle_copies = lane_cursor(lowering) && lane_cursor(lowering)->masks;
  const bool padded =
      (tile ? tile->lanes > 1 : home->padding > 1 && bare_index(subscripts[home->innermost]) && !has_idle_copies) &&
      !access.operands[ACCESS_SPREAD];
  // So has a strip, for lanes along its rows.
  const bool is_in_strip =
      tensor->packing.outer && access.op != OP_GATHER && may_vary(lowering, subscripts[tensor->packing.outer - 1]);
  Instruction *mask =
      both(builder, both(builder, padded || is_in_strip ? NULL : live_lanes(lowering), permit.mask), permit.guard);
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
static Instruction *load_from_table(Lowering *lowering, const Expr *read, Instruction load, Block *floor, int version) {
  Builder *builder = &lowering->builder;
  const Tensor *tensor = read->head.tensor;
  Instruction *keys = load.operands[ACCESS_SPREAD];
  if (load.op != OP_GATHER || keys->type != TYPE_I32 || load.type == TYPE_I64 || load.type == TYPE_F64 ||
      !is_true(read_guard(read)) || lowering->machine->has_fixed_lanes ||
      !is_table_read(tensor, read_subscripts(read), builder->function->lanes) ||
      keys != lower_expr(lowering, read_subscripts(read)[tensor->rank - 1]).low)
    return NULL;
  load.op = OP_LOAD;
  load.operands[ACCESS_MASK] = load.operands[ACCESS_SPREAD] = NULL;
  return build_permute(builder, build_load(builder, load, floor, version, NULL), keys);
}

// Loads all of the short row that holds an element of an input, so that shuffles can serve even if only a part of it is
// used. What is not used dies later.
static void load_row(Lowering *lowering, const Expr *read, Instruction load, Block *floor, int version) {
  const Tensor *tensor = read->head.tensor;
  if (load.op != OP_LOAD_STRIDED || !is_read_in_rows(tensor) || lowering->machine->has_fixed_lanes) return;
  const int64_t length = integer_of(tensor->dimensions[tensor->rank - 1]);
  const Instruction *place = lower_expr(lowering, read_subscripts(read)[tensor->rank - 1]).value;
  if (!is_number(load.operands[ACCESS_SPREAD], length) || place->op != OP_CONSTANT || place->number.integer < 0 ||
      place->number.integer >= length)
    return;
  load.number.integer -= place->number.integer;
  for (int at = 0; at < length; at++, load.number.integer++) build_load(&lowering->builder, load, floor, version, NULL);
}

Load describe_load(Lowering *lowering, const Expr *load) {
  const Expr *read = op_of(load) == OP_WORD ? load->operands[0] : load;
  const Storage *storage = storage_of(lowering, read->head.tensor);
  Permit permit = permit_for(lowering, storage, read_guard(read));
  permit.has_word = read != load;
  // What has been settled holds only while the interior runs.
  for (int at = 0; at < read->count && lowering->settled && !lowering->is_settled_whole; at++)
    if (map_get(lowering->settled, read->operands[at]) != read->operands[at])
      raise_floor(&permit, cursor_of(lowering, lowering->cut_loop->index)->block);
  return (Load){describe_access(lowering, storage, read_subscripts(read), permit, false), permit.floor,
                storage->version};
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
  Instruction *unzipped = read_zipped(lowering, read);
  if (unzipped) return lowered_from(lowering, unzipped);
  const Load whole = describe_load(lowering, read);
  Instruction load = whole.access;
  int part = 0;
  if (lowering->root)
    load = describe_thread_access(lowering, storage, read_subscripts(read), read_guard(read), load, &part);
  if (load.op == OP_LOAD_GROUP)
    return (Lowered){.value = build_part(builder, build_load(builder, load, whole.floor, whole.version, NULL),
                                         tensor->type, load.dtype, part)};
  load_row(lowering, read, load, whole.floor, whole.version);
  Instruction *picked = load_from_table(lowering, read, load, whole.floor, whole.version);
  Lowered element = (tensor->dtype == CKGEN_U32 ? lowered_from_unsigned : lowered_from)(
      lowering, picked ? picked : build_load(builder, load, whole.floor, whole.version, NULL));
  if (widen_to_pair(lowering, &load)) element.pair = build_load(builder, load, whole.floor, whole.version, NULL);
  return element;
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
Instruction describe_prefetch(Lowering *lowering, const Access *access, Instruction *bytes_ahead) {
  const Storage *storage = storage_of(lowering, access->tensor);
  Offset offset = element_offset(lowering, storage, access->subscripts, (Permit){0});
  Instruction prefetch = {.operands = {storage->pointer}};
  offset.step = NULL;
  address_access(lowering, offset, false, &prefetch);
  prefetch.op = bytes_ahead ? OP_PREFETCH_NEXT : OP_PREFETCH;
  prefetch.operands[2] = bytes_ahead;
  return prefetch;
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

// Whether the store has been made, with that of the next copy or of the one before.
static bool store_in_pairs(Lowering *lowering, Storage *storage, Instruction store, Lowered value) {
  intptr_t key[] = {(intptr_t)store.operands[ACCESS_OFFSET], (intptr_t)store.number.integer};
  if (map_find(&storage->paired, key, sizeof key)) return true;
  if (!is_true(lowering->leaf->profile->stage->guard) || !widen_to_pair(lowering, &store)) return false;
  store.operands[ACCESS_VALUE] = short_bits(lowering, value);
  if (!store.operands[ACCESS_VALUE]) return false;
  key[1] += lowering->builder.function->lanes;
  *map_place(lowering->arena, &storage->paired, key, sizeof key) = append(&lowering->builder, store);
  return true;
}

static Instruction as_stream(Lowering *lowering, Storage *storage, Instruction store) {
  store.op = OP_STREAM;
  store.operands[ACCESS_MASK] = NULL;
  store.operands[ACCESS_SPREAD] = is_large(lowering, storage->home->tensor);
  storage->streamed = true;
  return store;
}

// Every row has edges, and nothing would fetch their lines ahead of plain stores.
static void stream_at_edge(Lowering *lowering, Storage *storage, Instruction store) {
  Builder *builder = &lowering->builder;
  Instruction *is_partial = build_unary(builder, OP_ANY, build_unary(builder, OP_NOT, store.operands[ACCESS_MASK]));
  const Instruction whole = as_stream(lowering, storage, store);
  open_if(builder, is_partial);
  append(builder, store);
  close_block(builder);
  open_if(builder, build_unary(builder, OP_NOT, is_partial));
  append(builder, whole);
  close_block(builder);
}

void lower_store_at(Lowering *lowering, const Expr *const *subscripts, Lowered value) {
  Builder *builder = &lowering->builder;
  const Stage *stage = lowering->leaf->profile->stage;
  Storage *storage = storage_of(lowering, stage->target);
  if (storage->home->kind == HOME_REGISTERS) {
    store_in_register(lowering, storage, stage, value);
    return;
  }
  const Permit permit = permit_for(lowering, storage, stage->guard);
  Instruction store = describe_access(lowering, storage, subscripts, permit, true);
  Instruction *stored = store.type == TYPE_I32 ? low_bits(value) : value.value;
  suggest_name(stored, stage->target->role == ROLE_CARRY || stage->target->role == ROLE_INOUT
                           ? format(lowering->arena, "%s_new", stage->target->name)
                           : stage->target->name);
  int part = 0;
  if (lowering->root) store = describe_thread_access(lowering, storage, subscripts, stage->guard, store, &part);
  if (store.op == OP_STORE_GROUP) {
    store_in_group(lowering, storage, store, stored, part);
    return;
  }
  if (store_in_pairs(lowering, storage, store, value)) return;
  store.operands[ACCESS_VALUE] = store.varying ? build_varying(builder, store.type, stored) : stored;
  if (storage->home->streams && store.op == OP_STORE && !is_number(is_large(lowering, stage->target), 0)) {
    if (store.operands[ACCESS_MASK] && lowering->cut_loop && is_true(stage->guard)) {
      stream_at_edge(lowering, storage, store);
      return;
    }
    if (!store.operands[ACCESS_MASK]) store = as_stream(lowering, storage, store);
  }
  Instruction *made = append(builder, store);

  const bool lossless = store.dtype == (store.type == TYPE_F32   ? CKGEN_F32
                                        : store.type == TYPE_F64 ? CKGEN_F64
                                                                 : CKGEN_I64);
  if (lossless && is_true(stage->guard) && store.op == OP_STORE && !lowering->leaf->profile->ordered)
    PUSH(lowering->arena, storage->forwarded, made);
}

// Stores the current copy of the current stage.
void lower_store(Lowering *lowering, Lowered value) {
  lower_store_at(lowering, lowering->leaf->profile->stage->subscripts, value);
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
  storage->paired = (Map){0};
}
