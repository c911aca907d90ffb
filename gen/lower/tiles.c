// Lowers a reduction whose operands pass through tiles. While the block works on one tile, each thread's part of the
// next is on its way to registers.
#include "gen/lower/lowering.h"
#include "gen/schedule/threads.h"

typedef struct {
  Tile tile;
  const Expr *read;
  Instruction *array;
  Instructions parts; // variables, with the thread's elements of the next tile
} Staged;

typedef VECTOR(Staged *) Stagings;

static Instruction *with_number(Builder *builder, Op op, Instruction *a, int64_t b) {
  return build_binary(builder, op, a, build_integer(builder, b));
}

static int run_of(const Tile *tile) { return tile->loops[tile->rank - 1]->adjacent; }

// Threads take runs of adjacent elements in turn. All lengths are powers of two, so the place of a run is that of the
// thread plus that of the turn.
typedef struct {
  Instruction *own[MOST_TILE_AXES];
  int64_t more[MOST_TILE_AXES];
} Place;

static Place place_of_turn(Lowering *lowering, const Staged *staged, int64_t turn) {
  Builder *builder = &lowering->builder;
  const Tile *tile = &staged->tile;
  const int threads = lowering->root->block_threads;
  Place place;
  int64_t below = 1;
  for (int at = tile->rank - 1; at >= 0; at--) {
    const int unit = at == tile->rank - 1 ? run_of(tile) : 1;
    const int64_t count = tile->lengths[at] / unit;
    Instruction *digit = below >= threads || count == 1 ? build_integer(builder, 0)
                                                        : with_number(builder, OP_QUOTIENT, lowering->thread, below);
    if (below * count < threads) digit = with_number(builder, OP_REMAINDER, digit, count);
    place.own[at] =
        named(lowering, with_number(builder, OP_MULTIPLY, digit, unit), tile->loops[at]->index->name, "_copied");
    place.more[at] = turn * threads / below % count * unit;
    below *= count;
  }
  return place;
}

static int64_t count_turns(const Lowering *lowering, const Tile *tile) {
  return divide_up(tile->elements / run_of(tile), lowering->root->block_threads);
}

static Instruction access_to(Lowering *lowering, const Staged *staged, Op op, Place place) {
  Builder *builder = &lowering->builder;
  const Tile *tile = &staged->tile;
  Instruction access = {
      .op = op, .type = type_of(staged->read), .dtype = staged->array->dtype, .name = staged->read->head.tensor->name};
  Instruction *offset = build_integer(builder, 0);
  for (int at = 0; at < tile->rank; at++) {
    const int64_t length = at == tile->rank - 1 ? tile->row : tile->lengths[at];
    offset = build_binary(builder, OP_ADD, with_number(builder, OP_MULTIPLY, offset, length), place.own[at]);
    access.number.integer = access.number.integer * length + place.more[at];
  }
  access.operands[ACCESS_POINTER] = staged->array;
  access.operands[ACCESS_OFFSET] = named(lowering, offset, staged->array->name, "_at");
  if (tile->width == 1) return access;
  access.op = op == OP_LOAD ? OP_LOAD_GROUP : OP_STORE_GROUP;
  access.type = TYPE_GROUP;
  access.width = tile->width;
  access.operands[ACCESS_MASK] = build_integer(builder, tile->width);
  access.operands[ACCESS_SPREAD] = build_constant(builder, TYPE_BOOL, (Number){.integer = 1});
  return access;
}

// Reads the thread's part of the tile that starts at `origin` of the reduction. What lies past an extent is 0.
static void fetch_tile(Lowering *lowering, const Nest *leaf, Staged *staged, Instruction *origin) {
  Builder *builder = &lowering->builder;
  const Tile *tile = &staged->tile;
  const bool is_first = !staged->parts.count;
  Cursor *outer[MOST_TILE_AXES];
  for (int at = 0; at < tile->rank; at++) outer[at] = cursor_of(lowering, tile->loops[at]->index);
  for (int64_t turn = 0, part = 0; turn < count_turns(lowering, tile); turn++) {
    const Place place = place_of_turn(lowering, staged, turn);
    Cursor *last = NULL;
    for (int at = 0; at < tile->rank; at++) {
      const Nest *loop = tile->loops[at];
      const Range range = loop->index->extent->range;
      const int run = at == tile->rank - 1 ? run_of(tile) : 1;
      Cursor cursor = {.lanes = 1, .copies = run, .threads = 1, .adjacent = run};
      cursor.start = build_binary(builder, OP_ADD, loop == leaf->parent ? origin : outer[at]->origin, place.own[at]);
      cursor.start = with_number(builder, OP_ADD, named(lowering, cursor.start, loop->index->name, ""), place.more[at]);
      cursor.left = build_binary(builder, OP_SUBTRACT, with_number(builder, OP_MAX, lower_extent(lowering, loop), 0),
                                 cursor.start);
      cursor.sure = range.low == range.high && range.low > 0 && range.low % tile->lengths[at] == 0 ? run : 0;
      last = place_cursor(lowering, loop->index, cursor);
      last->block = outer[at] ? outer[at]->block : last->block;
    }
    for (; last->copy < last->copies; last->copy++, part++) {
      first_copy(lowering, leaf, (Indices){0});
      Instruction *value = lower_expr(lowering, staged->read).value;
      if (is_first)
        PUSH(lowering->arena, staged->parts,
             declare_variable(builder, format(lowering->arena, "%s_next", staged->read->head.tensor->name), value));
      else
        set_variable(builder, staged->parts.items[part], value);
    }
  }
  for (int at = 0; at < tile->rank; at++)
    map_put(lowering->arena, &lowering->cursors, tile->loops[at]->index, outer[at]);
}

static void fill_tile(Lowering *lowering, const Staged *staged) {
  Builder *builder = &lowering->builder;
  const Tile *tile = &staged->tile;
  const int run = run_of(tile);
  const bool has_spare_threads = tile->elements / run < lowering->root->block_threads;
  if (has_spare_threads) open_if(builder, with_number(builder, OP_LESS, lowering->thread, tile->elements / run));
  for (int part = 0; part < staged->parts.count; part += tile->width) {
    Place place = place_of_turn(lowering, staged, part / run);
    place.more[tile->rank - 1] += part % run;
    Instruction store = access_to(lowering, staged, OP_STORE, place), *values[GROUP_BYTES] = {0};
    for (int at = 0; at < tile->width; at++) values[at] = get_variable(builder, staged->parts.items[part + at]);
    store.operands[ACCESS_VALUE] =
        tile->width > 1 ? join_elements(lowering, values, tile->width, store.dtype) : *values;
    append(builder, store);
  }
  if (has_spare_threads) close_block(builder);
}

Instruction *read_from_tile(Lowering *lowering, const Expr *read) {
  const Staged *staged = map_get(&lowering->tiles, read);
  if (!staged) return NULL;
  Builder *builder = &lowering->builder;
  const Tile *tile = &staged->tile;
  Place place = {0};
  for (int at = 0; at < tile->rank; at++) {
    const Cursor *cursor = cursor_of(lowering, tile->loops[at]->index);
    place.own[at] = cursor->own;
    place.more[at] = copy_offset(cursor);
  }
  const int part = (int)(place.more[tile->rank - 1] % tile->width);
  place.more[tile->rank - 1] -= part;
  Instruction *loaded = build_load(builder, access_to(lowering, staged, OP_LOAD, place),
                                   cursor_of(lowering, lowering->leaf->parent->index)->block, 0, NULL);
  return tile->width > 1 ? build_part(builder, loaded, type_of(read), staged->array->dtype, part) : loaded;
}

// A thread fetches for others too, so the guard may depend only on the place in the tile.
static bool guards_whole_tile(const Nest *leaf, const Access *access, const Expr *guard) {
  FOR_EACH (const Index *, index, guard->free)
    if (!(access->axes & axis_bit(leaf->profile->stage, index))) return false;
  return !guard->reads;
}

static Stagings open_tiles(Lowering *lowering, const Nest *leaf) {
  Stagings stagings = {0};
  const Exprs nodes = postorder(lowering->arena, &leaf->profile->stage->body, 1);
  FOR_EACH (Access, access, leaf->profile->accesses) {
    Staged *staged = NEW(lowering->arena, Staged);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor && read_subscripts(node) == access.subscripts) staged->read = node;
    if (!staged->read || !guards_whole_tile(leaf, &access, read_guard(staged->read)) ||
        !find_tile(leaf, &access, &staged->tile))
      continue;
    staged->array =
        append(&lowering->builder, (Instruction){.op = OP_ARRAY,
                                                 .type = TYPE_POINTER,
                                                 .number.integer = staged->tile.room,
                                                 .dtype = staged->tile.element_bytes == 4 ? CKGEN_F32 : CKGEN_F64,
                                                 .name = format(lowering->arena, "%s_tile", access.tensor->name)});
    PUSH(lowering->arena, stagings, staged);
  }
  return stagings;
}

// Then terms past the extent need no mask.
static bool pads_with_zeros(const Lowering *lowering, const Stage *stage) {
  const Expr *body = stage->body;
  return stage->reduction == REDUCE_SUM && op_of(body) == OP_MULTIPLY && map_get(&lowering->tiles, body->operands[0]) &&
         map_get(&lowering->tiles, body->operands[1]);
}

void lower_tiled_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  const Nest *leaf = loop->children.items[0];
  const char *name = loop->index->name;
  const int64_t depth = step_of(loop) * loop->tile_steps;
  const Stagings stagings = open_tiles(lowering, leaf);
  FOR_EACH (Staged *, staged, stagings) fetch_tile(lowering, leaf, staged, stretch.begin);

  Instruction *origin =
      open_loop(builder, format(lowering->arena, "%s_tile", name), stretch.begin, stretch.end, depth)->counter;
  FOR_EACH (const Staged *, staged, stagings) fill_tile(lowering, staged);
  lower_barrier(lowering, BARRIER_BLOCK);
  Instruction *next = named(lowering, with_number(builder, OP_ADD, origin, depth), name, "_next");
  Instruction *left = build_binary(builder, OP_SUBTRACT, stretch.end, origin);
  open_if(builder, with_number(builder, OP_GREATER, left, depth));
  FOR_EACH (Staged *, staged, stagings) fetch_tile(lowering, leaf, staged, next);
  close_block(builder);

  FOR_EACH (const Staged *, staged, stagings) map_put(lowering->arena, &lowering->tiles, staged->read, staged);
  const bool pads = pads_with_zeros(lowering, leaf->profile->stage) && run_length(lowering, loop) % depth == 0;
  Instruction *within =
      open_loop(builder, format(lowering->arena, "%s_step", name), build_integer(builder, 0),
                pads ? build_integer(builder, depth) : with_number(builder, OP_MIN, left, depth), step_of(loop))
          ->counter;
  Cursor cursor = spread_cursor(lowering, loop, build_binary(builder, OP_ADD, origin, within), stretch.extent);
  cursor.own = build_binary(builder, OP_ADD, within, cursor.own);
  if (pads) cursor.sure = step_of(loop);
  lower_body(lowering, loop, cursor, quoted);
  close_block(builder);
  lowering->tiles = (Map){0};
  lower_barrier(lowering, BARRIER_BLOCK);
  close_block(builder);
}
