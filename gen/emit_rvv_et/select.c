// Copies a function's loops, branches and uniform integers, and turns all else into steps. The prelude's routines are
// inlined, since a call would need a convention for registers that the C compiler does not know of.
#include "gen/emit_rvv_et/et.h"
#include "gen/optimise/optimise.h"

#include <string.h>

// The function that is being copied: the launch, or a routine at one of its calls.
typedef struct {
  Selector *selector;
  Value *values;
  bool *is_used_whole; // beyond its first lane
  Value result;
} Walk;

static bool is_plain(const Instruction *instruction) {
  return !instruction || (!instruction->varying && !is_real(instruction->type));
}

static uint32_t bits_of(double real) {
  const float single = (float)real;
  uint32_t bits;
  memcpy(&bits, &single, sizeof bits);
  return bits;
}

static Value value_of(const Walk *walk, const Instruction *instruction) {
  Selector *selector = walk->selector;
  if (!instruction) return (Value){0};
  if (instruction->op == OP_LANE) return (Value){.lanes = lane_multiples(selector, 1)};
  if (instruction->op != OP_CONSTANT) return walk->values[instruction->id];
  const Type type = instruction->type;
  if (is_real(type))
    return (Value){.lanes = constant_lanes(selector, bits_of(instruction->number.real)),
                   .low = constant_lanes(selector, 0)};
  const Value scalar = {
      .scalar = build_constant(&selector->builder, type == TYPE_I32 ? TYPE_I64 : type, instruction->number)};
  return instruction->varying && type != TYPE_I64 ? (Value){.lanes = in_register(selector, scalar, type)} : scalar;
}

static Lanes *cook(Selector *selector, const char *recipe, Lanes *a, Lanes *b, Lanes *c) {
  return follow_recipe(selector, recipe, (Lanes *[]){a, b, c}, c ? 3 : b ? 2 : 1);
}

// Variables -----------------------------------------------------------------------------------------------------------

static void move(Selector *selector, Lanes *to, Value from) {
  LaneLoop loop = {0};
  if (to->place == IN_WIDE_SPILL && (!from.lanes || from.lanes->place != to->place))
    from.lanes = finish_lane_loop(selector, &loop, to->place, each_lane_of(selector, &loop, from, 0).text);
  EXPECT(selector->arena, from.lanes);
  const bool is_constant = from.lanes->is_constant;
  add_step(selector, is_constant ? constant_pattern(selector->arena, from.lanes->bits) : NULL,
           (Lanes *[STEP_LANES]){to, is_constant ? NULL : from.lanes}, (Instruction){0});
}

static Value assign(Selector *selector, Value to, Value from) {
  move(selector, to.lanes, from);
  if (to.low) move(selector, to.low, (Value){.lanes = from.low});
  return to;
}

static Value new_value(Selector *selector, const Instruction *instruction) {
  const Value value = {.lanes = new_lanes(selector, instruction->type == TYPE_I64 ? IN_WIDE_SPILL : IN_REGISTER),
                       .low = instruction->type == TYPE_F64 ? new_lanes(selector, IN_REGISTER) : NULL};
  value.lanes->is_variable = instruction->op == OP_VARIABLE;
  if (value.low) value.low->is_variable = value.lanes->is_variable;
  return value;
}

// What the vector unit lacks ------------------------------------------------------------------------------------------

static Value add_pairs(Selector *selector, Value a, Value b) {
  Lanes *sum = cook(selector, "add_f32", a.lanes, b.lanes, NULL),
        *rest = cook(selector, "sum_error", a.lanes, b.lanes, sum);
  rest = cook(selector, "add_f32", rest, cook(selector, "add_f32", a.low, b.low, NULL), NULL);
  rest = cook(selector, "finite", rest, NULL, NULL);
  Lanes *high = cook(selector, "add_unless_zero", sum, rest, NULL);
  Lanes *low = cook(selector, "subtract_f32", rest, cook(selector, "subtract_f32", high, sum, NULL), NULL);
  return (Value){.lanes = high, .low = cook(selector, "finite", low, NULL, NULL)};
}

// The support routine that does an operation between integers and the bits of reals, or NULL.
static const char *routine_on_bits(const Instruction *instruction) {
  const Type from = instruction->operands[0]->type, to = instruction->type;
  if (instruction->op == OP_SIN) return "ckg_sine($0, 0)";
  if (instruction->op == OP_COS) return "ckg_sine($0, 1)";
  if (instruction->op != OP_CONVERT) return NULL;
  return from == TYPE_I64 && is_real(to)   ? "ckg_real_bits($0)"
         : is_real(from) && to == TYPE_I64 ? "ckg_truncate($0)"
                                           : NULL;
}

static Value select_lane_by_lane(Selector *selector, const Instruction *instruction, const Value *operands,
                                 const char *routine) {
  Arena *arena = selector->arena;
  LaneLoop loop = {0};
  Phrase phrases[MAX_INPUTS] = {{0}};
  for (int at = 0; at < MAX_INPUTS && instruction->operands[at]; at++) {
    EXPECT(arena, routine || !is_real(instruction->operands[at]->type));
    phrases[at] = each_lane_of(selector, &loop, operands[at], at);
  }
  // Idle lanes hold anything, so their integers must wrap.
  Instruction one = *instruction;
  one.wraps = one.op == OP_ADD || one.op == OP_SUBTRACT || one.op == OP_MULTIPLY || one.op == OP_NEGATE ||
              one.op == OP_SHIFT_LEFT;
  const Phrase phrase = routine ? fill_pattern(arena, routine, PRECEDENCE_ATOM, phrases, 0)
                                : spell_uniform(&(Speller){.arena = arena, .dialect = &ET_DIALECT}, &one, phrases);
  return (Value){.lanes = finish_lane_loop(selector, &loop, one.type == TYPE_I64 ? IN_WIDE_SPILL : IN_REGISTER,
                                           one.type == TYPE_BOOL ? format(arena, "-(%s)", phrase.text) : phrase.text)};
}

static Value reduce_integers(Selector *selector, const Instruction *instruction, Value value) {
  static const char *const symbols[OP_COUNT] = {
      [OP_LANE_SUM] = "add", [OP_LANE_PRODUCT] = "multiply", [OP_LANE_MIN] = "min", [OP_LANE_MAX] = "max"};
  LaneLoop loop = {0};
  const char *term = each_lane_of(selector, &loop, value, 0).text;
  return (Value){.scalar = add_value_step(
                     selector, format(selector->arena, "CKG_REDUCE(ckg_%s, %s)", symbols[instruction->op], term),
                     loop.lanes[1], loop.model)};
}

// Arithmetic ----------------------------------------------------------------------------------------------------------

// The most particular recipe, or NULL. A pair counts as its first half, and a scalar integer as its low bits.
static Lanes *select_packed(const Walk *walk, const Instruction *instruction, const char *name, const Value *operands) {
  Selector *selector = walk->selector;
  Arena *arena = selector->arena;
  const Type from = instruction->operands[0]->type == TYPE_F64 ? TYPE_F32 : instruction->operands[0]->type,
             to = instruction->type == TYPE_F64 ? TYPE_F32 : instruction->type;
  const char *typed = format(arena, "%s_%s", name, type_name(from));
  const char *const names[] = {instruction->is_exact ? format(arena, "%s_exactly", name) : "",
                               walk->is_used_whole[instruction->id] ? "" : format(arena, "%s_first", typed),
                               format(arena, "%s_%s", typed, type_name(to)), typed, name};
  for (int choice = 0; choice < COUNT_OF(names); choice++) {
    if (!map_get_name(&selector->recipes, names[choice])) continue;
    Lanes *lanes[MAX_INPUTS];
    int count = 0;
    for (; count < MAX_INPUTS && instruction->operands[count]; count++)
      lanes[count] = in_register(selector, operands[count], instruction->operands[count]->type);
    return follow_recipe(selector, names[choice], lanes, count);
  }
  return NULL;
}

static void select_block(Walk *walk, const Block *block);

static void find_whole_uses(const Block *block, bool *is_used_whole) {
  FOR_EACH (const Instruction *, user, block->instructions) {
    for (int at = 0; at < MAX_INPUTS; at++)
      if (user->operands[at] && (!is_store(user->op) || user->varying)) is_used_whole[user->operands[at]->id] = true;
    if (user->body) find_whole_uses(user->body, is_used_whole);
  }
}

static Walk start_walk(Selector *selector, const Function *function) {
  const Walk walk = {selector,
                     NEW_ARRAY(selector->arena, Value, function->instruction_count),
                     NEW_ARRAY(selector->arena, bool, function->instruction_count),
                     {0}};
  find_whole_uses(function->body, walk.is_used_whole);
  return walk;
}

static Value select_call(const Walk *caller, const Instruction *call, const Value *operands) {
  Lanes *direct = select_packed(caller, call, call->callee->name, operands);
  if (direct) return (Value){.lanes = direct};
  Walk walk = start_walk(caller->selector, call->callee);
  FOR_EACH (const Instruction *, parameter, call->callee->parameters)
    walk.values[parameter->id] = operands[parameter_at];
  select_block(&walk, call->callee->body);
  return walk.result;
}

// The 32 bits that an operation on reals gives, as the integer or the truth that it should be.
static Value from_bits(Selector *selector, const Instruction *instruction, Lanes *lanes) {
  Builder *builder = &selector->builder;
  LaneLoop loop = {0};
  if (is_plain(instruction)) {
    Instruction *bits = first_lane(selector, lanes);
    return (Value){.scalar = instruction->type == TYPE_BOOL
                                 ? build_binary(builder, OP_NOT_EQUAL, bits, build_integer(builder, 0))
                                 : bits};
  }
  if (instruction->type != TYPE_I64) return (Value){.lanes = lanes};
  const char *bits = each_lane_of(selector, &loop, (Value){.lanes = lanes}, 0).text;
  return (Value){.lanes =
                     finish_lane_loop(selector, &loop, IN_WIDE_SPILL, format(selector->arena, "(uint32_t)%s", bits))};
}

static Value select_with_routine(Selector *selector, const Instruction *instruction, const Value *operands,
                                 const char *routine) {
  if (operands->scalar) return (Value){.lanes = broadcast(selector, routine, operands->scalar)};
  if (instruction->varying) return select_lane_by_lane(selector, instruction, operands, routine);
  Instruction *bits = first_lane(selector, operands->lanes);
  return (Value){.scalar = add_value_step(selector, routine, NULL, (Instruction){.operands = {bits}, .name = "whole"})};
}

static Value select_arithmetic(const Walk *walk, const Instruction *instruction, const Value *operands) {
  Selector *selector = walk->selector;
  const Op op = instruction->op;
  const Type from = instruction->operands[0]->type, to = instruction->type;
  const char *routine = routine_on_bits(instruction);
  if (routine) return select_with_routine(selector, instruction, operands, routine);
  if (op == OP_CONVERT && (is_real(from) ? is_real(to) : from == TYPE_I32 && to == TYPE_I64)) return *operands;
  if (op == OP_ROUND_F32) return (Value){.lanes = operands->lanes};
  if (op == OP_F32_FROM_BITS || (op == OP_CONVERT && from == TYPE_I64))
    return (Value){.lanes = in_register(selector, *operands, from)};
  if (op == OP_F32_BITS) return from_bits(selector, instruction, operands->lanes);
  if (op == OP_ADD && to == TYPE_F64) return add_pairs(selector, operands[0], operands[1]);
  const bool is_wide = op == OP_SELECT ? to == TYPE_I64 : from == TYPE_I64 && !is_real(to);
  Lanes *lanes = is_wide ? NULL : select_packed(walk, instruction, op_info(op)->name, operands);
  if (!lanes) return select_lane_by_lane(selector, instruction, operands, NULL);
  if (op == OP_SELECT && to == TYPE_F64)
    return (Value){
        .lanes = lanes,
        .low = cook(selector, "select", in_register(selector, *operands, from), operands[1].low, operands[2].low)};
  return from_bits(selector, instruction, lanes);
}

static Value select_on_lanes(const Walk *walk, const Instruction *instruction, const Value *operands) {
  Selector *selector = walk->selector;
  Builder *builder = &selector->builder;
  const Op op = instruction->op;
  switch (op) {
  case OP_VARIABLE:
  case OP_GET: return assign(selector, new_value(selector, instruction), *operands);
  case OP_SET: return assign(selector, operands[0], operands[1]);
  case OP_CALL: return select_call(walk, instruction, operands);
  case OP_BROADCAST:
    return operands->lanes || instruction->type == TYPE_I64
               ? *operands
               : (Value){.lanes = in_register(selector, *operands, instruction->type)};
  case OP_LANES_BELOW: {
    Lanes *count = add_step(selector, "CKG_BROADCAST(@0, ckg_count_below($0, $1))",
                            (Lanes *[STEP_LANES]){new_lanes(selector, IN_REGISTER)},
                            (Instruction){.operands = {operands[0].scalar, operands[1].scalar}});
    return (Value){.lanes = cook(selector, "less_i32", lane_multiples(selector, 1), count, NULL)};
  }
  case OP_ANY:
    return (Value){.scalar = build_binary(
                       builder, OP_NOT_EQUAL,
                       add_value_step(selector, "CKG_MASK_OF(@1)", operands->lanes, (Instruction){.name = "taken"}),
                       build_integer(builder, 0))};
  default:
    return op >= OP_LANE_SUM && op <= OP_LANE_MAX && !is_real(instruction->type)
               ? reduce_integers(selector, instruction, *operands)
               : select_arithmetic(walk, instruction, operands);
  }
}

// Control -------------------------------------------------------------------------------------------------------------

static void give_flag(Selector *selector, const Instruction *old, const Instruction *pointer) {
  Builder *builder = &selector->builder;
  Instruction *flag = build_integer(builder, 0);
  if (old->op == OP_SELECT)
    flag = build_select(builder, pointer->operands[0], map_get(&selector->flags, pointer->operands[1]),
                        map_get(&selector->flags, pointer->operands[2]));
  else if (old->sharing)
    flag = build_binary(builder, OP_BIT_AND, selector->shared, build_integer(builder, (int64_t)old->sharing));
  if (flag->op != OP_CONSTANT) suggest_name(flag, format(selector->arena, "%s_shared", old->name));
  map_put(selector->arena, &selector->flags, pointer, flag);
}

static Value copy(Selector *selector, const Instruction *instruction, const Value *operands) {
  Instruction model = *instruction;
  for (int at = 0; at < MAX_INPUTS; at++) model.operands[at] = operands[at].scalar;
  model.writers = (Instructions){0};
  model.live = false;
  Instruction *made = append(&selector->builder, model);
  if (made->type == TYPE_POINTER) give_flag(selector, instruction, made);
  return (Value){.scalar = made};
}

static Value copy_block(Walk *walk, const Instruction *old, const Value *operands) {
  Selector *selector = walk->selector;
  Builder *builder = &selector->builder;
  Loop *outer = selector->loop;
  Instruction *made = old->op == OP_IF ? open_if(builder, operands->scalar)
                                       : open_loop(builder, old->counter->name, operands[0].scalar, operands[1].scalar,
                                                   old->number.integer);
  if (old->op == OP_LOOP) {
    made->least_left = old->least_left;
    made->resumes = value_of(walk, old->resumes).scalar;
    walk->values[old->counter->id].scalar = made->counter;
    *(selector->loop = NEW(selector->arena, Loop)) =
        (Loop){outer, selector->steps.count, 0, outer ? outer->depth + 1 : 1};
  }
  select_block(walk, old->body);
  if (old->op == OP_LOOP) selector->loop->end = selector->steps.count;
  selector->loop = outer;
  close_block(builder);
  return (Value){.scalar = made};
}

static void select_block(Walk *walk, const Block *block) {
  Selector *selector = walk->selector;
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    Value operands[MAX_INPUTS], *value = &walk->values[instruction->id];
    bool stays = is_plain(instruction);
    for (int at = 0; at < MAX_INPUTS; at++) {
      operands[at] = value_of(walk, instruction->operands[at]);
      stays &= is_plain(instruction->operands[at]);
    }
    selector->builder.purpose = instruction->purpose;
    if (instruction->op == OP_RETURN)
      walk->result = *operands;
    else if (instruction->body)
      *value = copy_block(walk, instruction, operands);
    else if (is_access(instruction->op))
      *value = select_access(selector, instruction, operands);
    else
      *value = stays ? copy(selector, instruction, operands) : select_on_lanes(walk, instruction, operands);
    if (instruction->type == TYPE_F64 && !value->low) value->low = constant_lanes(selector, 0);
    if (instruction->type == TYPE_F32) value->low = NULL;
    if (value->lanes && !value->lanes->name && !value->lanes->is_constant) value->lanes->name = instruction->name;
  }
}

// A real that is passed by value comes as its bits.
static void declare(Selector *selector, const Walk *walk, const Function *function) {
  Builder *builder = &selector->builder;
  FOR_EACH (const Instruction *, old, function->parameters) {
    const bool is_pointer = old->type == TYPE_POINTER;
    Instruction *made = walk->values[old->id].scalar =
        build_parameter(builder, old->name, is_pointer ? TYPE_POINTER : TYPE_I64, is_pointer ? old->dtype : CKGEN_I64);
    made->constant = old->constant;
  }
  selector->shared = build_parameter(builder, "shared", TYPE_I64, CKGEN_I64);
  selector->opening_statement = append(builder, (Instruction){.op = OP_OPAQUE});
  FOR_EACH (const Instruction *, old, function->parameters) {
    Value *value = &walk->values[old->id];
    if (old->type == TYPE_POINTER) give_flag(selector, old, value->scalar);
    if (!is_real(old->type) || !old->live) continue;
    *value = (Value){.lanes = broadcast(selector, "$0", value->scalar)};
    if (old->dtype != CKGEN_F32)
      value->lanes =
          cook(selector, old->dtype == CKGEN_F16 ? "f16_from_bits" : "bf16_from_bits", value->lanes, NULL, NULL);
    value->lanes->name = old->name;
  }
}

const Function *select_steps(Arena *arena, const Function *function, Steps *opening, Steps *steps) {
  Selector selector = {.arena = arena, .builder = start_function(arena, function->name, function->real, 1)};
  read_recipes(&selector);
  Walk walk = start_walk(&selector, function);
  declare(&selector, &walk, function);
  select_block(&walk, function->body);
  finish_function(&selector.builder);
  *opening = selector.opening;
  *steps = selector.steps;
  return selector.builder.function;
}
