// Turns strided accesses that together cover adjacent elements, such as both parts of complex numbers, into whole
// registers and shuffles.
//
// With `count` accesses, element `lane * count + part` belongs to access `part`. Taking the even and the odd lanes of
// each pair of registers moves the lowest bit of that number to the top, so log2(count) rounds sort them all. Zipping
// undoes a round. As many accesses as there are lanes make a square, whose rows may be any distance apart.
//
// With an odd count, the elements of one access are all in different lanes. Blends gather them, and a permute sorts
// them.
#include "gen/optimise/optimise.h"

typedef struct {
  Instruction *members[LARGEST_GROUP]; // by displacement
  int count;
  const Instruction *place; // where all of them are made: the first load, or the last store
} Group;

static int group_size(const Function *function, const Instruction *access) {
  const Instruction *step = access->operands[ACCESS_SPREAD], *mask = access->operands[ACCESS_MASK];
  if ((access->op != OP_LOAD_STRIDED && access->op != OP_STORE_STRIDED) ||
      (access->type != function->real && access->type != TYPE_I32) || (mask && mask->op != OP_LANES_BELOW))
    return 0;
  if (is_number(step, -1)) return !mask;
  return step->op == OP_CONSTANT && is_shuffled_size(step->number.integer)   ? (int)step->number.integer
         : step->op != OP_CONSTANT || step->number.integer > function->lanes ? function->lanes
                                                                             : 0;
}

static int64_t row_of(const Instruction *access, int count) {
  return apply_op(OP_FLOOR_DIVIDE, TYPE_I64, TYPE_I64, (Number[]){access->number, {.integer = count}}).integer;
}

static bool are_neighbours(const Instruction *a, const Instruction *b, int count, bool in_one_row) {
  if (in_one_row && row_of(a, count) != row_of(b, count)) return false;
  for (int at = 0; at < ACCESS_VALUE; at++)
    if (a->operands[at] != b->operands[at]) return false;
  return a->op == b->op && (uint64_t)a->number.integer - (uint64_t)b->number.integer + count - 1 < 2U * count - 1;
}

// A load may move up and a store down, even past an input that is the output's buffer, but neither past another use of
// its own pointer. NULL if the accesses from `first` on leave a gap.
static Group *find_group(Arena *arena, Instructions all, int first, int count, bool in_one_row, Group *const *groups) {
  enum { FARTHEST = 256 };
  const Instruction *leader = all.items[first];
  Group group = {0};
  for (int at = first; at < all.count && at < first + FARTHEST && group.count < count; at++) {
    Instruction *other = all.items[at];
    if (other->body) return NULL;
    if (other->operands[ACCESS_POINTER] != leader->operands[ACCESS_POINTER]) continue;
    if (groups[other->id] || !are_neighbours(leader, other, count, in_one_row)) {
      if (is_store(leader->op) || is_store(other->op)) return NULL;
      continue;
    }
    int slot = group.count++;
    for (; slot && group.members[slot - 1]->number.integer > other->number.integer; slot--)
      group.members[slot] = group.members[slot - 1];
    group.members[slot] = other;
    group.place = is_store(leader->op) ? other : leader;
  }
  for (int at = 1; at < count; at++)
    if (at >= group.count || group.members[at]->number.integer - group.members[at - 1]->number.integer != 1)
      return NULL;
  Group *kept = NEW(arena, Group);
  *kept = group;
  return kept;
}

static Instruction *append_binary(Builder *builder, Op op, Instruction *a, Instruction *b) {
  return append(builder, (Instruction){.op = op, .type = a->type, .varying = a->varying, .operands = {a, b}});
}

// How many of the group's elements its live lanes have, or NULL if all lanes are live.
static Instruction *count_live(Builder *builder, const Group *group) {
  const Instruction *mask = group->place->operands[ACCESS_MASK];
  if (!mask) return NULL;
  Instruction *start = mask->operands[0],
              *end = append_binary(builder, OP_ADD, start, build_integer(builder, builder->function->lanes));
  end = append_binary(builder, OP_MAX, append_binary(builder, OP_MIN, mask->operands[1], end), start);
  Instruction *live = append_binary(builder, OP_MULTIPLY, append_binary(builder, OP_SUBTRACT, end, start),
                                    build_integer(builder, group->count));
  live->name = "live_elements";
  return live;
}

static Instruction *append_whole(Builder *builder, const Group *group, int part, Instruction *live,
                                 Instruction *value) {
  const int64_t start = (int64_t)part * builder->function->lanes;
  Instruction access = *group->members[0];
  access.op = value ? OP_STORE : OP_LOAD;
  Instruction *step = access.operands[ACCESS_SPREAD];
  if (group->count == 1)
    access.number.integer -= builder->function->lanes - 1;
  else if (step->op == OP_CONSTANT)
    access.number.integer += step->number.integer == group->count ? start : part * step->number.integer;
  else if (part)
    access.operands[ACCESS_OFFSET] =
        append_binary(builder, OP_ADD, access.operands[ACCESS_OFFSET],
                      append_binary(builder, OP_MULTIPLY, step, build_integer(builder, part)));
  access.operands[ACCESS_SPREAD] = NULL;
  access.operands[ACCESS_VALUE] = value;
  if (live)
    access.operands[ACCESS_MASK] = append(builder, (Instruction){.op = OP_LANES_BELOW,
                                                                 .type = TYPE_BOOL,
                                                                 .varying = true,
                                                                 .operands = {build_integer(builder, start), live}});
  return append(builder, access);
}

static void shuffle(Builder *builder, Instruction **values, int count, bool zips) {
  for (int round = 1; round < count; round *= 2) {
    Instruction *next[LARGEST_GROUP];
    for (int at = 0; at < count; at++) {
      const int pair = zips ? at / 2 : at % (count / 2) * 2;
      const Op op = zips ? (at % 2 ? OP_ZIP_HIGH : OP_ZIP_LOW) : at < count / 2 ? OP_EVENS : OP_ODDS;
      next[at] = append_binary(builder, op, values[pair], values[pair + (zips ? count / 2 : 1)]);
    }
    for (int at = 0; at < count; at++) values[at] = next[at];
  }
}

static Instruction *append_pattern(Builder *builder, Op op, Instruction *a, Instruction *b, uint64_t pattern) {
  return append(
      builder, (Instruction){
                   .op = op, .type = a->type, .varying = true, .operands = {a, b}, .number.integer = (int64_t)pattern});
}

// Moves lanes to or from where the elements of access `part` lie in their registers. A lone access runs backward.
static Instruction *sort_lanes(Builder *builder, Instruction *value, int count, int part, bool zips) {
  const int lanes = builder->function->lanes;
  uint64_t pattern = 0;
  for (int lane = 0; lane < lanes; lane++) {
    const int place = count == 1 ? lanes - 1 - lane : (lane * count + part) % lanes;
    pattern |= (uint64_t)(zips ? lane : place) << 4 * (zips ? place : lane);
  }
  return append_pattern(builder, OP_REORDER, value, NULL, pattern);
}

static void shuffle_odd(Builder *builder, Instruction **values, int count, bool zips) {
  const int lanes = builder->function->lanes;
  Instruction *blended[LARGEST_GROUP];
  for (int at = 0; at < count && zips; at++) values[at] = sort_lanes(builder, values[at], count, at, true);
  for (int to = 0; to < count; to++) {
    blended[to] = values[0];
    for (int from = 1; from < count; from++) {
      uint64_t mask = 0;
      for (int lane = 0; lane < lanes; lane++)
        mask |= (uint64_t)(((zips ? to : from) * lanes + lane) % count == (zips ? from : to)) << lane;
      blended[to] = append_pattern(builder, OP_BLEND, blended[to], values[from], mask);
    }
  }
  for (int at = 0; at < count; at++)
    values[at] = zips ? blended[at] : sort_lanes(builder, blended[at], count, at, false);
}

// Integers are shuffled as the reals that have their bits.
static void cast_all(Builder *builder, Instruction **values, int count, Type type) {
  for (int at = 0; at < count; at++)
    if (values[at]->type != type)
      values[at] = append(builder, (Instruction){.op = is_real(type) ? OP_F32_FROM_BITS : OP_F32_BITS,
                                                 .type = type,
                                                 .varying = true,
                                                 .operands = {values[at]}});
}

// A long network is a routine, so that it is written once and away from the kernel's loops.
static void shuffle_in_routine(Builder *caller, Instruction **values, int count, bool zips) {
  const Type real = caller->function->real;
  Builder builder = start_function(caller->arena, format(caller->arena, "%s_x%d", zips ? "zip" : "unzip", count), real,
                                   caller->function->lanes);
  Instruction *own[LARGEST_GROUP], *array = build_parameter(&builder, "x", TYPE_POINTER, dtype_of_real(real));
  for (int at = 0; at < count; at++) own[at] = load_register(&builder, array, at);
  shuffle(&builder, own, count, zips);
  for (int at = 0; at < count; at++) store_register(&builder, array, at, own[at]);
  finish_function(&builder);
  array =
      apply_to_registers(caller, builder.function, format(caller->arena, "%s_group", caller->purpose), values, count);
  for (int at = 0; at < count; at++) {
    values[at] = load_register(caller, array, at);
    values[at]->name = caller->purpose;
  }
}

static void replace_group(Builder *builder, const Group *group) {
  const bool stores = is_store(group->place->op);
  builder->purpose = group->place->name;
  Instruction *values[LARGEST_GROUP], *live = count_live(builder, group);
  for (int at = 0; at < group->count; at++)
    values[at] = stores ? group->members[at]->operands[ACCESS_VALUE] : append_whole(builder, group, at, live, NULL);
  cast_all(builder, values, group->count, builder->function->real);
  (group->count % 2                  ? shuffle_odd
   : group->count > MOST_INTERLEAVED ? shuffle_in_routine
                                     : shuffle)(builder, values, group->count, stores);
  cast_all(builder, values, group->count, group->place->type);
  if (stores) {
    for (int at = 0; at < group->count; at++) append_whole(builder, group, at, live, values[at]);
    // Their pointer still lists the old stores, which must keep nothing alive.
    for (int at = 0; at < group->count; at++) *group->members[at] = (Instruction){.block = builder->block};
    return;
  }
  // The loads become the last round's results, so that their users need no change.
  const Instructions *all = &builder->block->instructions;
  for (int at = 0; at < group->count; at++) {
    values[at]->id = group->members[at]->id;
    *group->members[at] = *values[at];
    all->items[all->count - group->count + at] = group->members[at];
  }
}

static void group_block(Builder *builder, Block *block, Group **groups) {
  const Instructions all = block->instructions;
  block->instructions = (Instructions){0};
  FOR_EACH (Instruction *, instruction, all) {
    if (instruction->body) group_block(builder, instruction->body, groups);
    builder->block = block;
    const int count = groups[instruction->id] ? 0 : group_size(builder->function, instruction);
    Group *group = NULL;
    for (int in_one_row = 1; count && !group && in_one_row >= 0; in_one_row--)
      group = find_group(builder->arena, all, instruction_at, count, in_one_row, groups);
    for (int at = 0; group && at < count; at++) groups[group->members[at]->id] = group;
    group = groups[instruction->id];
    if (!group)
      PUSH(builder->arena, block->instructions, instruction);
    else if (group->place == instruction)
      replace_group(builder, group);
  }
}

void group_accesses(Builder *builder) {
  group_block(builder, builder->function->body,
              NEW_ARRAY(builder->arena, Group *, builder->function->instruction_count));
}
