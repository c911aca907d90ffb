// Selects loads and stores. Each is told whether its tensor must go past the cache in this launch.
//
// In their patterns, `$a` is the address, `$2` that flag, `$3` a guard or a step, and `$4` a value.
#include "gen/emit_rvv_et/et.h"

enum { FLAG = 2, FARTHEST_STEP = 1 << 24 }; // a gather's offsets are in bytes, and have 32 bits

typedef struct {
  Selector *selector;
  const Instruction *instruction;
  const Value *operands;
  Instruction model; // with the address and the flag
  const char *address;
  int bytes, stride; // of an element, or of half an f64; and between elements
} Transfer;

static const char *read_pattern(const Transfer *access, const char *address) {
  const CkgenDtype dtype = access->instruction->dtype;
  const CkgenDtypeInfo *type = ckgen_dtype(dtype);
  const char *cast = type->real || type->lowest < 0 ? "" : format(access->selector->arena, "(%s)", type->c_type);
  return format(access->selector->arena, "%sckg_read(%s, %d, $2)", cast, address, access->bytes);
}

// One element ---------------------------------------------------------------------------------------------------------

static Instruction *read_scalar(const Transfer *access) {
  Instruction model = access->model, *guard = model.operands[3] = access->operands[ACCESS_MASK].scalar;
  const char *read = read_pattern(access, access->address);
  model.name = access->instruction->name;
  return add_value_step(access->selector, guard ? format(access->selector->arena, "^3 ? %s : 0", read) : read, NULL,
                        model);
}

static void write_scalar(const Transfer *access, Instruction *value) {
  Instruction model = access->model, *guard = model.operands[3] = access->operands[ACCESS_MASK].scalar;
  model.operands[4] = value;
  add_step(access->selector,
           format(access->selector->arena, "%sckg_write(%s, %d, $2, $4)", guard ? "if ($3) " : "", access->address,
                  access->bytes),
           (Lanes *[STEP_LANES]){0}, model);
}

// Lanes. `value` is empty for a load ----------------------------------------------------------------------------------

static Lanes *move_lane_by_lane(const Transfer *access, Value value) {
  Selector *selector = access->selector;
  Arena *arena = selector->arena;
  const Value spread = access->operands[ACCESS_SPREAD], mask = access->operands[ACCESS_MASK];
  const Instruction *own = access->instruction->operands[ACCESS_SPREAD];
  LaneLoop loop = {.model = access->model};
  const char *place = !own ? "ckg_lane" : each_lane_of(selector, &loop, spread, 3).text;
  if (own && !own->varying) place = format(arena, "ckg_multiply(ckg_lane, %s)", place);
  const char *address =
                 format(arena, "%s + %s%s", access->address, access->stride > access->bytes ? "2 * " : "", place),
             *live = mask.lanes ? each_lane_of(selector, &loop, mask, 0).text : NULL;
  if (is_load(access->instruction->op)) {
    const char *read = read_pattern(access, address);
    return finish_lane_loop(selector, &loop, access->bytes == 8 ? IN_WIDE_SPILL : IN_REGISTER,
                            live ? format(arena, "%s ? %s : 0", live, read) : read);
  }
  const char *stored = each_lane_of(selector, &loop, value, 4).text;
  return add_step(selector,
                  format(arena, "CKG_EACH(%sckg_write(%s, %d, $2, %s))", live ? format(arena, "if (%s) ", live) : "",
                         address, access->bytes, stored),
                  loop.lanes, loop.model);
}

// `offsets` is NULL for adjacent words.
static Lanes *move_packed(const Transfer *access, Value value, Lanes *offsets) {
  Selector *selector = access->selector;
  Arena *arena = selector->arena;
  Lanes *mask = access->operands[ACCESS_MASK].lanes;
  const char *moved = value.lanes ? "@1" : "@0",
             *mnemonic = format(arena, "%s%c", value.lanes ? "fsc" : "fg", " bh w"[access->bytes]);
  const char *pattern = offsets ? format(arena, "CKG_SCATTERED(%s.ps, %sg.ps, %s, @2, %s, $2)", mnemonic, mnemonic,
                                         moved, access->address)
                                : format(arena, "CKG_%s%s(%s, %s, $2)", value.lanes ? "STORE" : "LOAD",
                                         mask ? "_SOME" : "", moved, access->address);
  Lanes *const lanes[STEP_LANES] = {value.lanes ? NULL : new_lanes(selector, IN_REGISTER), value.lanes, offsets, mask};
  Lanes *loaded =
      add_step(selector, mask ? format(arena, "CKG_MASKED(@3, %s)", pattern) : pattern, lanes, access->model);
  return loaded && mask ? follow_recipe(selector, "and", (Lanes *[]){loaded, mask}, 2) : loaded;
}

static Lanes *multiply(Selector *selector, Lanes *a, Lanes *b) {
  return follow_recipe(selector, "multiply_i32", (Lanes *[]){a, b}, 2);
}

// The call decides whether the step is short enough for a gather.
static Lanes *move_either_way(const Transfer *access, Value value) {
  Selector *selector = access->selector;
  Builder *builder = &selector->builder;
  Instruction *step = access->operands[ACCESS_SPREAD].scalar,
              *is_near = add_value_step(
                  selector, format(selector->arena, "(uint64_t)#0 + %d < %d", FARTHEST_STEP, 2 * FARTHEST_STEP), NULL,
                  (Instruction){.operands = {step}, .name = "is_near"});
  Lanes *result = value.lanes ? NULL : new_lanes(selector, IN_REGISTER);
  for (int near = 1; near >= 0; near--) {
    open_if(builder, build_binary(builder, OP_EQUAL, is_near, build_integer(builder, near)));
    Lanes *moved =
        near
            ? move_packed(access, value,
                          multiply(selector, broadcast(selector, "$0", step), lane_multiples(selector, access->stride)))
            : move_lane_by_lane(access, value);
    if (result) {
      result->is_variable = true;
      add_step(selector, NULL, (Lanes *[STEP_LANES]){result, moved}, (Instruction){0});
    }
    close_block(builder);
  }
  return result;
}

static Lanes *move_lanes(const Transfer *access, Value value) {
  Selector *selector = access->selector;
  const Instruction *spread = access->instruction->operands[ACCESS_SPREAD];
  const int64_t step = !spread ? 1 : spread->op == OP_CONSTANT && !spread->varying ? spread->number.integer : 0;
  if (access->bytes == 8 || (spread && spread->varying && spread->type == TYPE_I64) || step > FARTHEST_STEP ||
      step < -FARTHEST_STEP)
    return move_lane_by_lane(access, value);
  if (step)
    return move_packed(access, value,
                       step == 1 && access->stride == 4 ? NULL
                                                        : lane_multiples(selector, (int32_t)step * access->stride));
  if (!spread->varying) return move_either_way(access, value);
  return move_packed(
      access, value,
      multiply(selector, access->operands[ACCESS_SPREAD].lanes, constant_lanes(selector, (uint32_t)access->stride)));
}

// Types ---------------------------------------------------------------------------------------------------------------

static Lanes *converted(Selector *selector, const char *recipe, Lanes *lanes) {
  return recipe ? follow_recipe(selector, recipe, &lanes, 1) : lanes;
}

static Value load(const Transfer *access) {
  static const char *const recipes[CKGEN_DTYPE_COUNT] = {
      [CKGEN_F16] = "f16_from_bits", [CKGEN_BF16] = "bf16_from_bits", [CKGEN_U8] = "from_u8", [CKGEN_U16] = "from_u16"};
  const Instruction *instruction = access->instruction;
  Selector *selector = access->selector;
  if (!instruction->varying && !is_real(instruction->type)) return (Value){.scalar = read_scalar(access)};
  Lanes *raw = instruction->varying ? move_lanes(access, (Value){0})
               : access->bytes == 4 && !instruction->operands[ACCESS_MASK]
                   ? add_step(selector, format(selector->arena, "CKG_LOAD_ONE(@0, %s, $2)", access->address),
                              (Lanes *[STEP_LANES]){new_lanes(selector, IN_REGISTER)}, access->model)
                   : broadcast(selector, "$0", read_scalar(access));
  return (Value){.lanes = converted(selector, recipes[instruction->dtype], raw)};
}

static void store(const Transfer *access, Value value) {
  static const char *const recipes[CKGEN_DTYPE_COUNT] = {[CKGEN_F16] = "f16_bits", [CKGEN_BF16] = "bf16_bits"};
  value.lanes = converted(access->selector, recipes[access->instruction->dtype], value.lanes);
  if (access->instruction->varying)
    move_lanes(access, value);
  else
    write_scalar(access, value.scalar ? value.scalar : first_lane(access->selector, value.lanes));
}

Value select_access(Selector *selector, const Instruction *instruction, const Value *operands) {
  const int bytes = ckgen_dtype(instruction->dtype)->bytes;
  const bool is_pair = instruction->dtype == CKGEN_F64;
  Instruction *pointer = operands[ACCESS_POINTER].scalar, *flag = map_get(&selector->flags, pointer);
  Transfer access = {selector,
                     instruction,
                     operands,
                     {.operands = {pointer, operands[ACCESS_OFFSET].scalar, [FLAG] = flag},
                      .number = instruction->number},
                     is_pair ? "(uint32_t *)($a)" : "$a",
                     is_pair ? 4 : bytes,
                     bytes},
           low = access;
  low.address = "(uint32_t *)($a) + 1";
  if (is_store(instruction->op)) {
    store(&access, operands[ACCESS_VALUE]);
    if (is_pair) store(&low, (Value){.lanes = operands[ACCESS_VALUE].low});
    return (Value){0};
  }
  Value value = load(&access);
  if (instruction->type == TYPE_F64) value.low = is_pair ? load(&low).lanes : constant_lanes(selector, 0);
  return value;
}
