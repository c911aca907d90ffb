// Prints each IR, for `ckgen explain --dump`.
#include "gen/ir/loop.h"
#include "gen/ir/notation.h"

// Tensor IR -----------------------------------------------------------------------------------------------------------

void dump_stage(Text *out, const Stage *stage) {
  Arena *arena = out->arena;
  FOR_EACH (const Index *, axis, stage->axes)
    text_print(out, "%s %s < %s: ", is_reduced(stage, axis_at) ? reduction_name(stage->reduction) : "for", axis->name,
               guarded_text(arena, axis->extent));
  if (!is_true(stage->guard)) text_print(out, "if %s: ", guarded_text(arena, stage->guard));
  text_add(out, stage->target->name);
  for (int at = 0; at < stage->target->rank; at++)
    text_print(out, "%s%s", at ? ", " : "[", guarded_text(arena, stage->subscripts[at]));
  text_print(out, "%s %s %s\n", stage->target->rank ? "]" : "", store_symbol(stage), guarded_text(arena, stage->body));
}

void dump_kernel(Text *out, const Kernel *kernel) {
  text_print(out, "kernel %s in %s%s\n", kernel->name, type_name(kernel->real), kernel->strict ? ", strict" : "");
  FOR_EACH (CallCheck, check, kernel->checks) text_print(out, "  refuse if %s\n", expr_text(out->arena, check.fails));
  FOR_EACH (InPlacePair, pair, kernel->in_place)
    text_print(out, "  %s may be %s\n", kernel->tensors.items[pair.output]->name,
               kernel->tensors.items[pair.input]->name);
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (stage->scan && (!stage_at || kernel->stages.items[stage_at - 1]->scan != stage->scan))
      text_print(out, "  %s\n", stage->scan->text);
    text_add(out, stage->scan ? "    " : "  ");
    dump_stage(out, stage);
  }
}

// Loop IR -------------------------------------------------------------------------------------------------------------

static void dump_operand(Text *out, const Instruction *operand) {
  text_add(out, " ");
  if (!operand)
    text_add(out, "-");
  else if (operand->op == OP_CONSTANT)
    print_number(out, operand->type, operand->number);
  else if (operand->op == OP_PARAMETER || operand->op == OP_LANE)
    text_add(out, operand->op == OP_LANE ? "lane" : operand->name);
  else
    text_print(out, "%%%d", operand->id);
}

static void dump_block(Text *out, const Block *block) {
  FOR_EACH (const Instruction *, instruction, block->instructions) {
    const Instruction *result = instruction->counter ? instruction->counter : instruction;
    text_print(out, "%*s", 2 * block->depth + 2, "");
    if (op_info(result->op)->kind != KIND_STATEMENT)
      text_print(out, "%%%d:%s%s = ", result->id, type_name(result->type), result->varying ? "[]" : "");
    text_add(out, instruction->callee ? instruction->callee->name : op_info(instruction->op)->name);
    for (int at = 0; at < count_inputs(instruction); at++)
      if (at < op_info(instruction->op)->operands || input_of(instruction, at))
        dump_operand(out, input_of(instruction, at));
    if (instruction->number.integer) text_print(out, " %+lld", (long long)instruction->number.integer);
    text_print(out, "%s%s%s%s\n", instruction->wraps ? " wraps" : "",
               instruction->least_left > 1 ? format(out->arena, " needs %lld", (long long)instruction->least_left) : "",
               result->name ? "  # " : "", result->name ? result->name : "");
    if (instruction->body) dump_block(out, instruction->body);
  }
}

void dump_function(Text *out, const Function *function) {
  text_print(out, "function %s lanes=%d\n", function->name, function->lanes);
  dump_block(out, function->body);
  FOR_EACH (const Function *, part, function->parts) {
    text_print(out, "function %s of", part->name);
    FOR_EACH (const Instruction *, parameter, part->parameters) dump_operand(out, parameter);
    text_add(out, "\n");
    dump_block(out, part->body);
  }
}
