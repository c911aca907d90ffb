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

enum { LANE_BYTES = 4 };

typedef struct {
  Instruction *members[LARGEST_GROUP]; // by displacement
  int count;
  bool is_in_lanes;         // each lane takes a whole row
  bool in_halves;           // its lanes may come in another order
  const Instruction *place; // where all of them are made: the first load, or the last store
} Group;

// Whether the access is to a row of bytes, which one lane can take whole.
static bool fits_lanes(const Machine *machine, const Instruction *access) {
  const Instruction *step = access->operands[ACCESS_SPREAD];
  return ckgen_dtype(access->dtype)->bytes == 1 && step->op == OP_CONSTANT && step->number.integer > 1 &&
         step->number.integer <= LANE_BYTES && (!access->operands[ACCESS_MASK] || machine->cheap_masks);
}

static int group_size(const Function *function, const Machine *machine, const Instruction *access) {
  const Instruction *step = access->operands[ACCESS_SPREAD], *mask = access->operands[ACCESS_MASK];
  if ((access->op != OP_LOAD_STRIDED && access->op != OP_STORE_STRIDED) ||
      (access->type != function->real && access->type != TYPE_I32) ||
      (mask && mask->op != OP_LANES_BELOW && !fits_lanes(machine, access)))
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

// Whether `other` misses the rows that `member` runs through, as the accesses of another copy do.
static bool are_apart(const Instruction *member, const Instruction *other, int lanes) {
  const Instruction *step = member->operands[ACCESS_SPREAD];
  if (other->op != member->op || other->operands[ACCESS_OFFSET] != member->operands[ACCESS_OFFSET] ||
      other->operands[ACCESS_SPREAD] != step || step->op != OP_CONSTANT || !is_shuffled_size(step->number.integer))
    return false;
  const int64_t rows = row_of(other, (int)step->number.integer) - row_of(member, (int)step->number.integer);
  return rows >= lanes || rows <= -lanes;
}

// A load may move up and a store down, even past an input that is the output's buffer, but neither past another use of
// its own pointer. NULL if the accesses from `first` on leave a gap.
static Group *find_group(Arena *arena, Instructions all, int first, int count, int lanes, bool in_one_row,
                         Group *const *groups) {
  enum { FARTHEST = 256 };
  const Instruction *leader = all.items[first];
  Group group = {0};
  for (int at = first; at < all.count && at < first + FARTHEST && group.count < count; at++) {
    Instruction *other = all.items[at];
    if (other->body) return NULL;
    if (other->operands[ACCESS_POINTER] != leader->operands[ACCESS_POINTER]) continue;
    if (groups[other->id] || !are_neighbours(leader, other, count, in_one_row)) {
      if ((is_store(leader->op) || is_store(other->op)) && !(in_one_row && are_apart(leader, other, lanes)))
        return NULL;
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

// How many of the group's elements its live lanes have, or NULL if all lanes are live.
static Instruction *count_live(Builder *builder, const Group *group) {
  const Instruction *mask = group->place->operands[ACCESS_MASK];
  if (!mask) return NULL;
  Instruction *live =
      append_binary(builder, OP_MULTIPLY, append_live_count(builder, mask), build_integer(builder, group->count));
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

static void shuffle(Builder *builder, Instruction **values, int count, bool zips, bool in_halves) {
  for (int round = 1; round < count; round *= 2) {
    Instruction *next[LARGEST_GROUP];
    for (int at = 0; at < count; at++) {
      const int pair = zips ? at / 2 : at % (count / 2) * 2;
      const Op op = zips ? (at % 2 ? OP_ZIP_HIGH : OP_ZIP_LOW) : at < count / 2 ? OP_EVENS : OP_ODDS;
      next[at] = append_binary(builder, op, values[pair], values[pair + (zips ? count / 2 : 1)]);
      next[at]->number.integer = in_halves;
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
  shuffle(&builder, own, count, zips, false);
  for (int at = 0; at < count; at++) store_register(&builder, array, at, own[at]);
  finish_function(&builder);
  array =
      apply_to_registers(caller, builder.function, format(caller->arena, "%s_group", caller->purpose), values, count);
  for (int at = 0; at < count; at++) {
    values[at] = load_register(caller, array, at);
    values[at]->name = caller->purpose;
  }
}

static void move_by_shuffles(Builder *builder, const Group *group, Instruction **values, bool stores) {
  Instruction *live = count_live(builder, group);
  for (int at = 0; at < group->count && !stores; at++) values[at] = append_whole(builder, group, at, live, NULL);
  cast_all(builder, values, group->count, builder->function->real);
  if (group->count % 2)
    shuffle_odd(builder, values, group->count, stores);
  else if (group->count > MOST_INTERLEAVED)
    shuffle_in_routine(builder, values, group->count, stores);
  else
    shuffle(builder, values, group->count, stores, group->in_halves);
  cast_all(builder, values, group->count, group->place->type);
  for (int at = 0; at < group->count && stores; at++) append_whole(builder, group, at, live, values[at]);
}

static Instruction *shift_lanes(Builder *builder, Op op, Instruction *value, int bytes) {
  return bytes ? append_binary(builder, op, value, build_integer(builder, INT64_C(8) * bytes)) : value;
}

// A row of bytes fits one lane, where shifts take it apart.
static void move_within_lanes(Builder *builder, const Group *group, Instruction **values, bool stores) {
  const bool is_signed = ckgen_dtype(group->place->dtype)->lowest < 0;
  Instruction *low_byte = build_varying(builder, TYPE_I32, build_integer(builder, UINT8_MAX)), *row = NULL;
  for (int at = 0; at < group->count && stores; at++) {
    Instruction *byte = is_signed ? append_binary(builder, OP_BIT_AND, values[at], low_byte) : values[at];
    row = at ? append_binary(builder, OP_BIT_OR, row, shift_lanes(builder, OP_SHIFT_LEFT, byte, at)) : byte;
  }
  row = append_whole(builder, group, 0, NULL, row);
  row->width = group->count;
  for (int at = 0; at < group->count && !stores; at++)
    values[at] = is_signed ? shift_lanes(builder, OP_SHIFT_LEFT, row, LANE_BYTES - 1 - at)
                           : shift_lanes(builder, OP_SHIFT_RIGHT_UNSIGNED, row, at);
  for (int at = 0; at < group->count && !stores; at++)
    values[at] = is_signed ? shift_lanes(builder, OP_SHIFT_RIGHT, values[at], LANE_BYTES - 1)
                           : append_binary(builder, OP_BIT_AND, values[at], low_byte);
}

static void replace_group(Builder *builder, const Group *group) {
  const bool stores = is_store(group->place->op);
  builder->purpose = group->place->name;
  Instruction *values[LARGEST_GROUP];
  for (int at = 0; at < group->count; at++) values[at] = group->members[at]->operands[ACCESS_VALUE];
  (group->is_in_lanes ? move_within_lanes : move_by_shuffles)(builder, group, values, stores);
  const Instructions *all = &builder->block->instructions;
  for (int at = 0; at < group->count; at++) {
    // A pointer still lists the old stores, which must keep nothing alive. The loads become the last instructions that
    // were made, so that their users need no change.
    if (!stores) values[at]->id = group->members[at]->id;
    *group->members[at] = stores ? (Instruction){.block = builder->block} : *values[at];
    if (!stores) all->items[all->count - group->count + at] = group->members[at];
  }
}

// Other than on the caches.
static bool has_effect(const Instruction *instruction) {
  if (instruction->op == OP_VARIABLE) return instruction->varying;
  if (instruction->op != OP_IF)
    return op_info(instruction->op)->kind == KIND_STATEMENT && !is_cache_control(instruction->op) &&
           instruction->op != OP_COMMENT;
  FOR_EACH (const Instruction *, inner, instruction->body->instructions)
    if (has_effect(inner)) return true;
  return false;
}

// Whether all that a block stores comes lane by lane from groups of one size, and goes to such groups. Their lanes may
// then be in any one order.
static bool is_free_of_order(Arena *arena, const Block *block, Group *const *groups) {
  Instructions pending = {0};
  Map seen = {0};
  FOR_EACH (Instruction *, instruction, block->instructions)
    if (has_effect(instruction)) PUSH(arena, pending, instruction);
  for (int size = 0; pending.count;) {
    const Instruction *value = POP(pending);
    const Group *group = groups[value->id];
    const OpKind kind = op_info(value->op)->kind;
    if (map_get(&seen, value) || value->op == OP_BROADCAST || value->op == OP_CONSTANT) continue;
    map_put(arena, &seen, value, value);
    if (group) {
      size = size ? size : group->count;
      if (group->count != size || (size != 2 && size != 4) || value->block != block || value->operands[ACCESS_MASK] ||
          group->is_in_lanes || !is_number(value->operands[ACCESS_SPREAD], size))
        return false;
    } else if ((value->op >= OP_BLEND && value->op <= OP_REORDER) ||
               (kind != KIND_ARITHMETIC && kind != KIND_COMPARISON && kind != KIND_CONVERSION &&
                value->op != OP_SELECT && value->op != OP_CALL)) {
      return false;
    }
    for (int at = 0; at < MAX_INPUTS; at++)
      if (value->operands[at] && value->operands[at]->varying) PUSH(arena, pending, value->operands[at]);
  }
  return true;
}

static void find_groups(Builder *builder, const Block *block, Group **groups, const Machine *machine) {
  bool any = false;
  FOR_EACH (Instruction *, instruction, block->instructions) {
    if (instruction->body) find_groups(builder, instruction->body, groups, machine);
    const int count = groups[instruction->id] ? 0 : group_size(builder->function, machine, instruction);
    Group *group = NULL;
    for (int in_one_row = 1; count && !group && in_one_row >= 0; in_one_row--)
      group = find_group(builder->arena, block->instructions, instruction_at, count, builder->function->lanes,
                         in_one_row, groups);
    for (int at = 0; group && at < count; at++) groups[group->members[at]->id] = group;
    if (group) group->is_in_lanes = fits_lanes(machine, instruction);
    any |= group != NULL;
  }
  if (!any || !machine->shuffles_halves || !is_free_of_order(builder->arena, block, groups)) return;
  FOR_EACH (const Instruction *, instruction, block->instructions)
    if (groups[instruction->id]) groups[instruction->id]->in_halves = true;
}

static void replace_groups(Builder *builder, Block *block, Group *const *groups) {
  const Instructions all = block->instructions;
  block->instructions = (Instructions){0};
  FOR_EACH (Instruction *, instruction, all) {
    if (instruction->body) replace_groups(builder, instruction->body, groups);
    builder->block = block;
    const Group *group = groups[instruction->id];
    if (!group)
      PUSH(builder->arena, block->instructions, instruction);
    else if (group->place == instruction)
      replace_group(builder, group);
  }
}

void group_accesses(Builder *builder, const Machine *machine) {
  Group **groups = NEW_ARRAY(builder->arena, Group *, builder->function->instruction_count);
  find_groups(builder, builder->function->body, groups, machine);
  replace_groups(builder, builder->function->body, groups);
}
