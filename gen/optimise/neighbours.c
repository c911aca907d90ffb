// Loads neighbouring scalars that are each broadcast as one register, whose lanes the products then take directly.
//
//   %1 = load a 0, %2 = broadcast %1, %3 = fma %2 %b0 %c        %1 = load a 0 (on lanes), %3 = fma %b0 %1[0] %c
//   %4 = load a 1, %5 = broadcast %4, %6 = fma %5 %b1 %3   ->                             %6 = fma %b1 %1[1] %3
#include "gen/optimise/optimise.h"

// The scalars that may be loaded together: those at one offset from one pointer, while nothing is stored there.
typedef struct {
  intptr_t block, pointer, offset, op, type, version, number;
} Place;

typedef struct {
  Builder *builder;
  Map broadcasts; // by place
  Map multiplied; // by broadcast
  Map registers;  // by scalar load: the whole load that goes before it
} Finder;

// The elements that a lane takes, if a broadcast is of a plain load; otherwise 0.
static int count_elements(const Function *function, const Instruction *broadcast) {
  const Instruction *load = broadcast->op == OP_BROADCAST ? broadcast->operands[0] : NULL;
  if (!load || !is_load(load->op) || load->block != broadcast->block || load->operands[ACCESS_MASK]) return 0;
  if (load->op == OP_LOAD_WORD) return broadcast->type == TYPE_I32 ? 4 / ckgen_dtype(load->dtype)->bytes : 0;
  return moves_plain_reals(load, function->real) || (load->dtype == CKGEN_I32 && broadcast->type == TYPE_I32);
}

static Place place_of(const Instruction *broadcast, intptr_t version) {
  const Instruction *load = broadcast->operands[0];
  return (Place){(intptr_t)load->block,
                 (intptr_t)load->operands[ACCESS_POINTER],
                 (intptr_t)load->operands[ACCESS_OFFSET],
                 load->op,
                 broadcast->type,
                 version,
                 (intptr_t)load->number.integer};
}

static void find_factors(Finder *finder, const Block *block) {
  FOR_EACH (const Instruction *, user, block->instructions) {
    if (user->body) find_factors(finder, user->body);
    const int last = user->varying ? lane_factor_of(user->op) : -1;
    for (int at = last - 1; last > 0 && at <= last; at++)
      if (user->operands[at]->op == OP_BROADCAST)
        map_put(finder->builder->arena, &finder->multiplied, user->operands[at], user);
  }
}

static Instruction *broadcast_at(const Finder *finder, Place place, int64_t further) {
  place.number += (intptr_t)further;
  Instruction *broadcast = map_find(&finder->broadcasts, &place, sizeof place);
  return broadcast && broadcast->op == OP_BROADCAST ? broadcast : NULL;
}

// Takes a register's worth at a time from a run of scalars that starts at `place`.
static void join_run(Finder *finder, Place place, int step, const int *order) {
  Builder *builder = finder->builder;
  const int lanes = builder->function->lanes;
  for (;; place.number += (intptr_t)lanes * step) {
    const Instruction *earliest = NULL;
    for (int lane = 0; lane < lanes; lane++) {
      const Instruction *broadcast = broadcast_at(finder, place, (int64_t)lane * step);
      if (!broadcast) return;
      if (!earliest || order[broadcast->operands[0]->id] < order[earliest->id]) earliest = broadcast->operands[0];
    }
    Instruction model = *broadcast_at(finder, place, 0)->operands[0];
    model.width = model.op == OP_LOAD_WORD ? 4 : 0;
    model.op = OP_LOAD;
    model.type = (Type)place.type;
    model.varying = true;
    Instruction *whole = append(builder, model);
    builder->block->instructions.count--; // `join_loads` puts it before the earliest
    map_put(builder->arena, &finder->registers, earliest, whole);
    for (int lane = 0; lane < lanes; lane++) {
      Instruction *broadcast = broadcast_at(finder, place, (int64_t)lane * step);
      broadcast->op = OP_SPREAD;
      broadcast->operands[0] = whole;
      broadcast->number.integer = 1 + lane;
    }
  }
}

static void join_loads(Finder *finder, Block *block, int *order) {
  Builder *builder = finder->builder;
  const Instructions all = block->instructions;
  VECTOR(Place) places = {0};
  Map stored = {0}, versions = {0}; // by pointer and by load: the last statement that may have changed its memory
  const Instruction *inner = block->owner;
  FOR_EACH (Instruction *, instruction, all) {
    order[instruction->id] = instruction_at;
    if (instruction->body) join_loads(finder, (inner = instruction)->body, order), stored = (Map){0};
    if (writes_memory(instruction->op))
      map_put(builder->arena, &stored, instruction->operands[ACCESS_POINTER], instruction);
    if (is_load(instruction->op)) {
      const Instruction *store = map_get(&stored, instruction->operands[ACCESS_POINTER]);
      map_put(builder->arena, &versions, instruction, store ? store : inner);
    }
    if (!count_elements(builder->function, instruction) || !map_get(&finder->multiplied, instruction)) continue;
    PUSH(builder->arena, places, place_of(instruction, (intptr_t)map_get(&versions, instruction->operands[0])));
    *map_place(builder->arena, &finder->broadcasts, &LAST(places), sizeof(Place)) = instruction;
  }
  builder->block = block;
  FOR_EACH (Place, place, places) {
    const Instruction *broadcast = broadcast_at(finder, place, 0);
    const int step = broadcast ? count_elements(builder->function, broadcast) : 0;
    if (step && !broadcast_at(finder, place, -step)) join_run(finder, place, step, order);
  }
  const Instructions kept = block->instructions;
  block->instructions = (Instructions){0};
  FOR_EACH (Instruction *, instruction, kept) {
    Instruction *whole = map_get(&finder->registers, instruction);
    if (whole) PUSH(builder->arena, block->instructions, whole);
    PUSH(builder->arena, block->instructions, instruction);
  }
}

static void take_lanes(const Machine *machine, const Block *block) {
  FOR_EACH (Instruction *, user, block->instructions) {
    if (user->body) take_lanes(machine, user->body);
    const int last = lane_factor_of(user->op);
    if (last < 1 || (is_on_words(user->op) && !machine->has_byte_dots)) continue;
    Instruction *spread = user->operands[last], *other = user->operands[last - 1];
    if (spread->op != OP_SPREAD) spread = other, other = user->operands[last];
    if (spread->op != OP_SPREAD) continue;
    user->operands[last - 1] = other;
    user->operands[last] = spread->operands[0];
    user->number = spread->number;
  }
}

void load_neighbours(Builder *builder, const Machine *machine) {
  Finder finder = {.builder = builder};
  Block *body = builder->function->body;
  if (!machine->multiplies_by_lane) return;
  find_factors(&finder, body);
  join_loads(&finder, body, NEW_ARRAY(builder->arena, int, builder->function->instruction_count));
  take_lanes(machine, body);
}
