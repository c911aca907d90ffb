// Prints the statements of a Loop IR function. Variables and counters are slots on the stack, which LLVM moves to
// registers. A routine is written out at each call, so that LLVM need not inline.
#include "gen/emit_llvm/printer.h"

typedef struct {
  Printer *printer;
  const Function *function;
  Value *values; // by instruction; the slot of a variable or of a loop's counter
  Values returned;
  bool is_interleaved;
  bool never_streams; // in this copy of a loop
} Body;

static Value type_of_value(const Body *body, const Instruction *instruction) {
  return type_for(instruction->type, instruction->varying ? lanes_of(body->function, instruction->type) : 1);
}

static Value value_of(const Body *body, const Instruction *instruction) {
  const Value type = type_of_value(body, instruction);
  switch (instruction->op) {
  case OP_CONSTANT:
    return is_real(instruction->type) ? real_like(body->printer, type, instruction->number.real)
                                      : integer_like(body->printer, type, instruction->number.integer);
  case OP_LANE: return lane_numbers(body->printer, type);
  case OP_VARIABLE: return load_slot(body->printer, type, body->values[instruction->id]);
  default: return body->values[instruction->id];
  }
}

static void print_block(Body *body, const Block *block);

static void print_iterations(Body *body, const Instruction *loop, const char *done) {
  Printer *printer = body->printer;
  const Value slot = body->values[loop->id];
  Value end = value_of(body, loop->operands[1]);
  if (loop->least_left > 1)
    end = call(printer, end, "llvm.ssub.sat.i64", (Value[]){end, integer_like(printer, end, loop->least_left - 1)}, 2);
  const char *head = new_label(printer), *inside = new_label(printer);
  statement(printer, "br label %s", head);
  begin_block(printer, head);
  const Value counter = body->values[loop->counter->id] = load_slot(printer, type_for(TYPE_I64, 1), slot);
  const Value runs = compare(printer, loop->number.integer < 0 ? "sge" : "slt", counter, end);
  statement(printer, "br %s, label %s, label %s", typed(printer, runs), inside, done);
  begin_block(printer, inside);
  print_block(body, loop->body);
  store_slot(printer, slot, with_integer(printer, "add nsw", counter, loop->number.integer));
  statement(printer, "br label %s", head);
}

// Whether any of a loop's stores is to go past the caches. It has no text unless the loop is an innermost one that
// may stream, and this is known before it starts.
static Value streams_in(Body *body, const Instruction *loop) {
  Value streams = {0};
  FOR_EACH (const Instruction *, instruction, loop->body->instructions)
    if (instruction->op == OP_LOOP ||
        (instruction->op == OP_STREAM && instruction->operands[ACCESS_SPREAD]->block == loop->body))
      return streams;
  FOR_EACH (const Instruction *, instruction, loop->body->instructions) {
    if (instruction->op != OP_STREAM) continue;
    const Value is_large = value_of(body, instruction->operands[ACCESS_SPREAD]);
    streams = streams.text ? binary(body->printer, "or", streams, is_large) : is_large;
  }
  return streams;
}

// A loop that may stream has a copy that does not, as LLVM sinks each chain below the branches of the stores before it,
// where the chains no longer overlap.
static void print_loop(Body *body, const Instruction *loop) {
  Printer *printer = body->printer;
  body->values[loop->id] =
      loop->resumes ? body->values[loop->resumes->id] : stack_slot(printer, type_for(TYPE_I64, 1), 1);
  if (!loop->resumes) store_slot(printer, body->values[loop->id], value_of(body, loop->operands[0]));
  const char *done = new_label(printer);
  const Value streams = streams_in(body, loop);
  if (streams.text) {
    const char *cached = new_label(printer), *streamed = new_label(printer);
    statement(printer, "br %s, label %s, label %s", typed(printer, streams), streamed, cached);
    begin_block(printer, cached);
    body->never_streams = true;
    print_iterations(body, loop, done);
    body->never_streams = false;
    begin_block(printer, streamed);
  }
  print_iterations(body, loop, done);
  begin_block(printer, done);
}

static void print_branch(Body *body, const Instruction *branch) {
  Printer *printer = body->printer;
  const char *inside = new_label(printer), *done = new_label(printer);
  statement(printer, "br %s, label %s, label %s", typed(printer, value_of(body, branch->operands[0])), inside, done);
  begin_block(printer, inside);
  print_block(body, branch->body);
  statement(printer, "br label %s", done);
  begin_block(printer, done);
}

const char *part_symbol(const Printer *printer, const Function *part) {
  return format(printer->arena, "@variant.%s", part->name);
}

static void print_run(Body *body, const Instruction *run) {
  Printer *printer = body->printer;
  Strings arguments = {0};
  FOR_EACH (const Instruction *, argument, run->arguments) {
    const bool by_reference = sets_input(run, MAX_INPUTS + argument_at);
    PUSH(printer->arena, arguments,
         typed(printer, by_reference ? body->values[argument->id] : value_of(body, argument)));
  }
  const char *target =
      format(printer->arena, "%s(%s)", part_symbol(printer, run->callee), join(printer->arena, arguments, ", "));
  const Instruction *variable = run->operands[0];
  if (!variable) {
    statement(printer, "call void %s", target);
    return;
  }
  const Value type = type_of_value(body, variable);
  store_slot(printer, body->values[variable->id], emit(printer, type, "call %s %s", type_text(printer, type), target));
}

// An array lasts for its block, as in C, so that the versions of a loop can have theirs in the same bytes of stack.
static Value mark_lifetime(Printer *printer, const char *event, Value array) {
  call(printer, (Value){"void", 1, NULL}, format(printer->arena, "llvm.lifetime.%s.p0i8", event),
       (Value[]){{"i64", 1, "-1"}, array}, 2);
  return array;
}

static Value point_to_table(Printer *printer, const Instruction *table) {
  const long long bytes = table->number.integer * ckgen_dtype(table->dtype)->bytes;
  Text *globals = &printer->declarations->text;
  text_print(globals, "@table%d = private constant [%lld x i8] c\"", table->id, bytes);
  for (long long at = 0; at < bytes; at++) text_print(globals, "\\%02X", ((const unsigned char *)table->elements)[at]);
  text_add(globals, "\", align 64\n");
  return emit(printer, type_for(TYPE_POINTER, 1), "bitcast [%lld x i8]* @table%d to i8*", bytes, table->id);
}

static Value print_value(Body *body, const Instruction *instruction) {
  Printer *printer = body->printer;
  const Op op = instruction->op;
  const Value type = type_of_value(body, instruction);
  Value operands[MAX_INPUTS] = {{0}};
  for (int at = 0; at < MAX_INPUTS; at++)
    if (instruction->operands[at]) operands[at] = value_of(body, instruction->operands[at]);
  if (takes_one_lane(instruction))
    operands[lane_factor_of(op)] = spread_lane(printer, operands[lane_factor_of(op)], taken_lane(instruction));
  if (instruction->callee) {
    const Values results = print_inline(printer, instruction->callee, operands);
    return results.count ? results.items[0] : type;
  }
  if (op == OP_STREAM && body->never_streams) operands[ACCESS_SPREAD].text = NULL;
  if (is_access(op) || is_cache_control(op)) return print_access(printer, instruction, type, operands);
  switch (op) {
  case OP_SPREAD:
  case OP_GET: return operands[0];
  case OP_RETURN: PUSH(printer->arena, body->returned, operands[0]); return type;
  case OP_ARRAY: {
    const Value slot = stack_slot(printer, element_type(instruction->dtype, 1), instruction->number.integer);
    return mark_lifetime(printer, "start", cast(printer, "bitcast", slot, type.element));
  }
  case OP_TABLE: return point_to_table(printer, instruction);
  case OP_VARIABLE: {
    const Value slot = stack_slot(printer, type, 1);
    store_slot(printer, slot, operands[0]);
    return slot;
  }
  default: return print_operation(printer, instruction, type, operands);
  }
}

// LLVM's scheduler would put interleaved chains one after another again, to save registers. It keeps effects in order.
// With a result and no access to memory, the effect goes away with a value that is found to repeat an earlier one.
static void keep_in_order(Printer *printer, Value value) {
  if (value.lanes > 1 && is_real_value(value))
    emit(printer, type_for(TYPE_I32, 1), "call i32 asm sideeffect \"\", \"=r,%s\"(%s) readnone",
         printer->machine->llvm->register_constraint, typed(printer, value));
}

static void print_block(Body *body, const Block *block) {
  FOR_EACH (const Instruction *, instruction, block->instructions) switch (instruction->op) {
    case OP_COMMENT: break;
    case OP_LOOP: print_loop(body, instruction); break;
    case OP_IF: print_branch(body, instruction); break;
    case OP_RUN: print_run(body, instruction); break;
    case OP_SET:
      store_slot(body->printer, body->values[instruction->operands[0]->id], value_of(body, instruction->operands[1]));
      break;
    default:
      body->values[instruction->id] = print_value(body, instruction);
      if (body->is_interleaved && !is_load(instruction->op) && !is_store(instruction->op))
        keep_in_order(body->printer, body->values[instruction->id]);
      break;
    }
  FOR_EACH (const Instruction *, instruction, block->instructions)
    if (instruction->op == OP_ARRAY) mark_lifetime(body->printer, "end", body->values[instruction->id]);
}

Values print_inline(Printer *printer, const Function *function, const Value *arguments) {
  Body body = {printer, function, NEW_ARRAY(printer->arena, Value, function->instruction_count), {0}, false, false};
  FOR_EACH (const Instruction *, instruction, function->body->instructions)
    body.is_interleaved |= instruction->strand > 0;
  FOR_EACH (const Instruction *, parameter, function->parameters) body.values[parameter->id] = arguments[parameter_at];
  print_block(&body, function->body);
  return body.returned;
}
