// Builds Loop IR. Folding, sharing and moving invariants out of loops all happen as an instruction is made.
#include "gen/ir/loop.h"

#include <stdlib.h>

static Block *new_block(Builder *builder, Instruction *owner) {
  Block *block = NEW(builder->arena, Block), *parent = builder->block;
  *block = (Block){.parent = parent, .owner = owner, .depth = parent ? parent->depth + 1 : 0};
  return builder->block = block;
}

Builder start_function(Arena *arena, const char *name, Type real, int lanes) {
  Builder builder = {.arena = arena, .function = NEW(arena, Function)};
  *builder.function = (Function){.name = name, .real = real, .lanes = lanes, .body = new_block(&builder, NULL)};
  return builder;
}

static Instruction *create(Builder *builder, Instruction model, Block *block) {
  Instruction *instruction = NEW(builder->arena, Instruction);
  *instruction = model;
  instruction->id = builder->function->instruction_count++;
  instruction->block = block;
  instruction->purpose = builder->purpose;
  instruction->strand = builder->strand;
  return instruction;
}

Instruction *append(Builder *builder, Instruction model) {
  Instruction *instruction = create(builder, model, builder->block), *target = model.operands[0];
  PUSH(builder->arena, builder->block->instructions, instruction);
  if (model.op == OP_SET || writes_memory(model.op)) PUSH(builder->arena, target->writers, instruction);
  return instruction;
}

void append_comment(Builder *builder, const char *text) {
  append(builder, (Instruction){.op = OP_COMMENT, .name = text});
}

Instruction *append_binary(Builder *builder, Op op, Instruction *a, Instruction *b) {
  return append(builder, (Instruction){.op = op, .type = a->type, .varying = a->varying, .operands = {a, b}});
}

Instruction *append_live_count(Builder *builder, const Instruction *lanes_below) {
  Instruction *start = lanes_below->operands[0],
              *end = append_binary(builder, OP_ADD, start, build_integer(builder, builder->function->lanes));
  end = append_binary(builder, OP_MAX, append_binary(builder, OP_MIN, lanes_below->operands[1], end), start);
  return append_binary(builder, OP_SUBTRACT, end, start);
}

Instruction *build_parameter(Builder *builder, const char *name, Type type, CkgenDtype dtype) {
  const Instruction model = {.op = OP_PARAMETER, .type = type, .dtype = dtype, .name = name};
  Instruction *parameter = create(builder, model, builder->function->body);
  PUSH(builder->arena, builder->function->parameters, parameter);
  return parameter;
}

// The outermost block for a value. Nothing leaves a branch, which may be there to save its cost; nor a GPU's loop over
// tasks, which mostly runs once.
static Block *outermost_block(const Builder *builder, const Instruction *model, const Block *floor) {
  int depth = floor ? floor->depth : 0;
  for (int at = 0; at < MAX_INPUTS; at++)
    if (model->operands[at]) depth = (int)greater(depth, model->operands[at]->block->depth);
  Block *block = builder->block;
  while (block->depth > depth && block->owner->op == OP_LOOP && !block->owner->operands[2]) block = block->parent;
  return block;
}

typedef struct {
  int64_t words[4 + MAX_INPUTS];
} Key;

static Key key_of(Instruction model, const Block *floor, int version) {
  Key key = {{model.op | model.type << 8 | model.varying << 12 | model.wraps << 13 | model.library << 14 |
                  model.dtype << 16 | model.is_exact << 20 | model.width << 21,
              model.number.integer, version, floor ? (intptr_t)floor : (intptr_t)model.callee}};
  for (int at = 0; at < MAX_INPUTS; at++) key.words[4 + at] = (intptr_t)model.operands[at];
  const bool commutes = model.op == OP_ADD || model.op == OP_MULTIPLY || model.op == OP_FMA;
  if (commutes && key.words[4] > key.words[5]) {
    key.words[4] = (intptr_t)model.operands[1];
    key.words[5] = (intptr_t)model.operands[0];
  }
  return key;
}

static Instruction *share(Builder *builder, Instruction model, Block *floor, int version, Instruction *known) {
  const Key key = key_of(model, floor, version);
  void **place = map_place(builder->arena, &builder->made, &key, sizeof key);
  if (known) *place = known;
  if (*place && !((Instruction *)*place)->block->closed) return *place;
  if (op_info(model.op)->kind == KIND_LEAF) return *place = create(builder, model, builder->function->body);
  Instruction *made = *place = create(builder, model, outermost_block(builder, &model, floor));
  PUSH(builder->arena, made->block->instructions, made);
  return made;
}

void know_value(Builder *builder, Instruction model, Instruction *value) { share(builder, model, NULL, 0, value); }

bool is_known(const Builder *builder, Instruction model) {
  const Key key = key_of(model, NULL, 0);
  const Instruction *value = map_find(&builder->made, &key, sizeof key);
  return value && !value->block->closed;
}

Instruction *build_load(Builder *builder, Instruction model, Block *floor, int version, Instruction *known) {
  return share(builder, model, floor, version, known);
}

Instruction *build_constant(Builder *builder, Type type, Number number) {
  return share(builder, (Instruction){.op = OP_CONSTANT, .type = type, .number = number}, NULL, 0, NULL);
}

Instruction *build_integer(Builder *builder, int64_t value) {
  return build_constant(builder, TYPE_I64, (Number){.integer = value});
}

bool is_number(const Instruction *value, int64_t number) {
  return value->op == OP_CONSTANT && !is_real(value->type) && value->number.integer == number;
}

void suggest_name(Instruction *value, const char *name) {
  if (!value->name) value->name = name;
}

const char *wanted_name(Arena *arena, const Instruction *instruction) {
  static const char *const nouns[OP_COUNT] = {[OP_NEGATE] = "negated",
                                              [OP_ADD] = "terms",
                                              [OP_FMA] = "terms",
                                              [OP_FMA_NEGATED] = "difference",
                                              [OP_FMA_SUBTRACT] = "difference",
                                              [OP_SUBTRACT] = "difference",
                                              [OP_MULTIPLY] = "product",
                                              [OP_MULTIPLY_SHORTS] = "product",
                                              [OP_DIVIDE] = "quotient",
                                              [OP_SELECT] = "chosen",
                                              [OP_CONVERT] = "converted",
                                              [OP_LANE_SUM] = "sum",
                                              [OP_ACROSS] = "all",
                                              [OP_JOIN] = "group",
                                              [OP_MIN] = "capped",
                                              [OP_LESSER] = "capped",
                                              [OP_MAX] = "raised",
                                              [OP_LARGER] = "raised",
                                              [OP_ABS] = "magnitude",
                                              [OP_F32_BITS] = "bits",
                                              [OP_F64_BITS] = "bits",
                                              [OP_COUNT_PRODUCT] = "count",
                                              [OP_COUNT_SUM] = "offset",
                                              [OP_BIT_AND] = "bits",
                                              [OP_BIT_OR] = "bits",
                                              [OP_BIT_XOR] = "bits",
                                              [OP_SHIFT_LEFT] = "shifted",
                                              [OP_SHIFT_RIGHT] = "shifted"};
  while (!instruction->name &&
         (instruction->op == OP_BROADCAST || instruction->op == OP_GET || instruction->op == OP_PART))
    instruction = instruction->operands[0];
  const Instruction *source = instruction->op == OP_CONVERT && !instruction->name ? instruction->operands[0] : NULL;
  if (source && source->name) return format(arena, "%s_%s", source->name, type_name(instruction->type));
  if (instruction->name) return instruction->name;
  const char *noun = instruction->callee              ? instruction->callee->name
                     : instruction->type == TYPE_BOOL ? "test"
                                                      : nouns[instruction->op];
  if (instruction->type == TYPE_I64 && (instruction->op == OP_ADD || instruction->op == OP_SUBTRACT)) noun = "index";
  if (!noun) noun = op_info(instruction->op)->name;
  return instruction->purpose ? format(arena, "%s_%s", instruction->purpose, noun) : noun;
}

int64_t known_steps(const Instruction *loop) {
  const Instruction *begin = loop->operands[0], *end = loop->operands[1];
  if (loop->resumes || loop->operands[2] || begin->op != OP_CONSTANT || end->op != OP_CONSTANT) return -1;
  return divide_up(llabs(end->number.integer - begin->number.integer), llabs(loop->number.integer));
}

Instruction *build_varying(Builder *builder, Type type, Instruction *value) {
  if (value->varying) return value;
  Instruction model = {.op = OP_BROADCAST, .type = type, .varying = true, .operands = {value}};
  if (value->op == OP_CONSTANT) {
    model = (Instruction){.op = OP_CONSTANT, .type = type, .varying = true, .number = value->number};
    if (type == TYPE_I32) model.number.integer = (int32_t)(uint32_t)model.number.integer;
    if (type == TYPE_I16) model.number.integer = (int16_t)(uint16_t)model.number.integer;
  }
  return share(builder, model, NULL, 0, NULL);
}

static Instruction *fold_integers(Builder *builder, const Instruction *model) {
  Instruction *a = model->operands[0], *b = model->operands[1];
  const OpKind kind = op_info(model->op)->kind;
  if (!b || is_real(a->type) || (kind != KIND_ARITHMETIC && kind != KIND_COMPARISON)) return NULL;
  if (!model->varying && a->op == OP_CONSTANT && b->op == OP_CONSTANT)
    return build_constant(builder, model->type,
                          apply_op(model->op, model->type, a->type, (Number[]){a->number, b->number}));
  switch (model->op) {
  case OP_ADD: return is_number(a, 0) ? b : is_number(b, 0) ? a : NULL;
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT:
  case OP_SUBTRACT: return is_number(b, 0) ? a : NULL;
  case OP_COUNT_PRODUCT:
  case OP_MULTIPLY: return is_number(a, 1) || is_number(b, 0) ? b : is_number(b, 1) || is_number(a, 0) ? a : NULL;
  case OP_QUOTIENT:
  case OP_FLOOR_DIVIDE: return is_number(b, 1) ? a : NULL;
  case OP_AND: return a == b || is_number(b, 1) || is_number(a, 0) ? a : is_number(a, 1) || is_number(b, 0) ? b : NULL;
  case OP_OR: return a == b || is_number(b, 0) || is_number(a, 1) ? a : is_number(a, 0) || is_number(b, 1) ? b : NULL;
  default: break;
  }
  // C compilers warn of a comparison with itself.
  if (a == b && model->op >= OP_LESS && model->op <= OP_NOT_EQUAL)
    return build_constant(builder, TYPE_BOOL, apply_op(model->op, TYPE_BOOL, TYPE_I64, (Number[]){{0}, {0}}));
  return NULL;
}

static Instruction *negate_comparison(Builder *builder, const Instruction *comparison) {
  static const Op opposites[OP_COUNT] = {
      [OP_LESS] = OP_GREATER_EQUAL, [OP_LESS_EQUAL] = OP_GREATER, [OP_GREATER] = OP_LESS_EQUAL,
      [OP_GREATER_EQUAL] = OP_LESS, [OP_EQUAL] = OP_NOT_EQUAL,    [OP_NOT_EQUAL] = OP_EQUAL};
  if (!opposites[comparison->op] || comparison->varying || is_real(comparison->operands[0]->type)) return NULL;
  return build_binary(builder, opposites[comparison->op], comparison->operands[0], comparison->operands[1]);
}

// A run of lanes is tested at its ends. Its start is far from overflow.
static Instruction *fold_any(Builder *builder, const Instruction *mask) {
  if (mask->op == OP_CONSTANT) return build_constant(builder, TYPE_BOOL, mask->number);
  if (mask->op == OP_LANES_BELOW) return build_binary(builder, OP_LESS, mask->operands[0], mask->operands[1]);
  const Instruction *run = mask->op == OP_NOT ? mask->operands[0] : mask;
  if (run->op != OP_LANES_BELOW) return NULL;
  return build_binary(builder, OP_GREATER,
                      build_binary(builder, OP_ADD, run->operands[0], build_integer(builder, builder->function->lanes)),
                      run->operands[1]);
}

// C compilers fold a negation into a multiply-add only if nothing else uses it.
static Instruction *fold_fma(Builder *builder, Instruction model) {
  for (int at = 0; at < 3 && model.varying && model.type == builder->function->real; at++)
    if (model.operands[at]->op == OP_NEGATE) {
      model.op = at < 2 ? OP_FMA_NEGATED : OP_FMA_SUBTRACT;
      model.operands[at] = model.operands[at]->operands[0];
      return build(builder, model);
    }
  return NULL;
}

// A zip undoes an unzip. It also goes before an operation on each lane with a constant, as that of decoding a word,
// where one zip may serve several.
static Instruction *fold_zip(Builder *builder, Instruction model) {
  Instruction *a = model.operands[0], *b = model.operands[1];
  if (model.number.integer || (a->op == OP_EVENS && (a->number.integer || b->number.integer))) return NULL; // by halves
  if (a == b && (a->op == OP_CONSTANT || a->op == OP_BROADCAST)) return a;
  if (a->op == OP_EVENS && b->op == OP_ODDS && a->operands[0] == b->operands[0] && a->operands[1] == b->operands[1])
    return a->operands[model.op == OP_ZIP_HIGH];
  const bool is_by_lanes =
      a->op == OP_F32_BITS || a->op == OP_SHIFT_BYTES || a->op == OP_BIT_AND || a->op == OP_BIT_XOR;
  if (!is_by_lanes || a->op != b->op || a->operands[1] != b->operands[1] ||
      (a->operands[1] && a->operands[1]->op != OP_CONSTANT))
    return NULL;
  Instruction *zipped = build_binary(builder, model.op, a->operands[0], b->operands[0]);
  return build(builder, (Instruction){.op = a->op, .type = a->type, .operands = {zipped, a->operands[1]}});
}

static Instruction *fold(Builder *builder, const Instruction *model) {
  Instruction *a = model->operands[0], *b = model->operands[1];
  switch (model->op) {
  case OP_SELECT:
    return a->op == OP_CONSTANT ? model->operands[a->number.integer ? 1 : 2] : b == model->operands[2] ? b : NULL;
  case OP_CONVERT:
    if (a->type == TYPE_I64 && model->type == TYPE_I32 && a->op == OP_CONVERT && a->operands[0]->type == TYPE_I32)
      return a->operands[0];
    return a->type == model->type ? a : NULL;
  case OP_FMA: return fold_fma(builder, *model);
  case OP_ZIP_LOW:
  case OP_ZIP_HIGH: return fold_zip(builder, *model);
  case OP_STEPS:
    if (a->op == OP_CONSTANT && b->op == OP_CONSTANT)
      return build_integer(builder, divide_up(a->number.integer, b->number.integer));
    return is_number(b, 1) ? a : NULL;
  case OP_ANY: return fold_any(builder, a);
  case OP_NEGATE: return a->op == OP_NEGATE ? a->operands[0] : NULL;
  case OP_NOT:
    if (a->op == OP_CONSTANT) return build_constant(builder, TYPE_BOOL, (Number){.integer = !a->number.integer});
    return a->op == OP_NOT ? a->operands[0] : negate_comparison(builder, a);
  default: return fold_integers(builder, model);
  }
}

// A choice may have one condition for all lanes, and a shift one constant count.
static bool may_stay_uniform(Op op, int at, const Instruction *operand) {
  const bool shifts =
      op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT || op == OP_SHIFT_RIGHT_UNSIGNED || op == OP_SHIFT_BYTES;
  return (op == OP_SELECT && at == 0) || (shifts && at == 1 && operand->op == OP_CONSTANT) || op == OP_LANES_BELOW;
}

Instruction *build(Builder *builder, Instruction model) {
  Type integers = TYPE_I64;
  for (int at = 0; at < MAX_INPUTS && model.operands[at]; at++) {
    model.varying |= model.operands[at]->varying;
    if (model.operands[at]->type == TYPE_I32) integers = TYPE_I32;
  }
  if (model.type == TYPE_I32 && op_info(model.op)->kind != KIND_CONVERSION) integers = TYPE_I32;
  if (model.type == TYPE_I16) integers = TYPE_I16;
  for (int at = 0; at < MAX_INPUTS && model.operands[at] && model.varying; at++) {
    Instruction *operand = model.operands[at];
    if (!may_stay_uniform(model.op, at, operand))
      model.operands[at] = build_varying(builder, is_integer(operand->type) ? integers : operand->type, operand);
  }
  if (model.op >= OP_ANY && model.op <= OP_LANE_MAX) model.varying = false;
  if (model.varying) model.wraps = false; // lanes always wrap
  Instruction *folded = model.operands[0] ? fold(builder, &model) : NULL;
  if (folded) return model.varying ? build_varying(builder, model.type, folded) : folded;
  return share(builder, model, NULL, 0, NULL);
}

Instruction *build_unary(Builder *builder, Op op, Instruction *a) {
  return build(builder, (Instruction){.op = op, .type = a->type, .operands = {a}});
}

Instruction *build_binary(Builder *builder, Op op, Instruction *a, Instruction *b) {
  const Type type = op_info(op)->kind == KIND_COMPARISON ? TYPE_BOOL : a->type == TYPE_I64 ? b->type : a->type;
  return build(builder, (Instruction){.op = op, .type = type, .operands = {a, b}});
}

Instruction *build_select(Builder *builder, Instruction *condition, Instruction *then, Instruction *otherwise) {
  const Type type = then->type == TYPE_I64 ? otherwise->type : then->type;
  return build(builder, (Instruction){.op = OP_SELECT, .type = type, .operands = {condition, then, otherwise}});
}

Instruction *build_pointer_choice(Builder *builder, Instruction *condition, Instruction *then, Instruction *otherwise,
                                  const char *name) {
  return build(builder, (Instruction){.op = OP_SELECT,
                                      .type = TYPE_POINTER,
                                      .operands = {condition, then, otherwise},
                                      .dtype = then->dtype,
                                      .constant = true,
                                      .name = name});
}

Instruction *build_convert(Builder *builder, Type type, Instruction *a) {
  return build(builder, (Instruction){.op = OP_CONVERT, .type = type, .operands = {a}});
}

Instruction *build_part(Builder *builder, Instruction *group, Type type, CkgenDtype dtype, int at) {
  return build(builder,
               (Instruction){.op = OP_PART, .type = type, .operands = {group}, .number.integer = at, .dtype = dtype});
}

Instruction *build_permute(Builder *builder, Instruction *table, Instruction *keys) {
  if (keys->op == OP_BIT_AND && is_number(keys->operands[1], builder->function->lanes - 1)) keys = keys->operands[0];
  return build(builder, (Instruction){.op = OP_PERMUTE, .type = table->type, .operands = {table, keys}});
}

static Instruction *access_register(Builder *builder, Instruction *array, int at, Instruction *value) {
  return append(builder, (Instruction){.op = value ? OP_STORE : OP_LOAD,
                                       .type = builder->function->real,
                                       .varying = true,
                                       .operands = {array, build_integer(builder, 0), [ACCESS_VALUE] = value},
                                       .number.integer = (int64_t)at * builder->function->lanes,
                                       .dtype = array->dtype,
                                       .name = array->name});
}

Instruction *load_register(Builder *builder, Instruction *array, int at) {
  return access_register(builder, array, at, NULL);
}

void store_register(Builder *builder, Instruction *array, int at, Instruction *value) {
  access_register(builder, array, at, value);
}

Instruction *apply_to_registers(Builder *builder, const Function *routine, const char *name, Instruction *const *values,
                                int count) {
  Instruction *array = append(builder, (Instruction){.op = OP_ARRAY,
                                                     .type = TYPE_POINTER,
                                                     .number.integer = (int64_t)count * builder->function->lanes,
                                                     .dtype = routine->parameters.items[0]->dtype,
                                                     .name = name});
  for (int at = 0; at < count; at++) store_register(builder, array, at, values[at]);
  append(builder, (Instruction){.op = OP_APPLY, .operands = {array}, .callee = routine});
  return array;
}

Instruction *declare_variable(Builder *builder, const char *name, Instruction *initial) {
  return append(
      builder,
      (Instruction){
          .op = OP_VARIABLE, .type = initial->type, .varying = initial->varying, .operands = {initial}, .name = name});
}

Instruction *get_variable(Builder *builder, Instruction *variable) {
  return append(
      builder,
      (Instruction){.op = OP_GET, .type = variable->type, .varying = variable->varying, .operands = {variable}});
}

void set_variable(Builder *builder, Instruction *variable, Instruction *value) {
  const bool unchanged = value->op == OP_GET && value->operands[0] == variable && value->block == builder->block &&
                         (!variable->writers.count || LAST(variable->writers)->id < value->id);
  if (unchanged) return;
  if (variable->varying) value = build_varying(builder, variable->type, value);
  append(builder, (Instruction){.op = OP_SET, .operands = {variable, value}});
}

// A loop or branch joins its block when it closes, after all that was moved out of it.
Instruction *open_loop(Builder *builder, const char *name, Instruction *begin, Instruction *end, int64_t step) {
  Instruction *loop =
      create(builder, (Instruction){.op = OP_LOOP, .operands = {begin, end}, .number.integer = step}, builder->block);
  loop->body = new_block(builder, loop);
  loop->counter = create(builder, (Instruction){.op = OP_COUNTER, .type = TYPE_I64, .name = name}, loop->body);
  return loop;
}

Instruction *open_if(Builder *builder, Instruction *condition) {
  Instruction *branch = create(builder, (Instruction){.op = OP_IF, .operands = {condition}}, builder->block);
  branch->body = new_block(builder, branch);
  return branch;
}

void close_block(Builder *builder) {
  Block *block = builder->block;
  block->closed = true;
  builder->block = block->parent;
  PUSH(builder->arena, builder->block->instructions, block->owner);
}
