// Prints a variant of a kernel as a function, and the dispatch that calls it.
#include "gen/emit_llvm/printer.h"

#include <string.h>

typedef struct {
  const Kernel *kernel;
  const Machine *machine;
  Text functions;
  Declarations declarations;
} LlvmModule;

#define VARIANT_PARAMETERS "i8** %arguments, i64* %numbers, i8* %workspace, i32 %phase, i32 %share, i32 %shares"

static const Value PHASE = {"i32", 1, "%phase"}, SHARE = {"i32", 1, "%share"}, SHARES = {"i32", 1, "%shares"};

static Printer begin_function(LlvmModule *module, Arena *arena) {
  return (Printer){.arena = arena,
                   .machine = module->machine,
                   .declarations = &module->declarations,
                   .stack.arena = arena,
                   .code.arena = arena};
}

static void end_function(LlvmModule *module, const Printer *printer, const char *head) {
  text_print(&module->functions, "\ndefine %s #0 {\nentry:\n%s%s}\n", head, text_string(&printer->stack),
             text_string(&printer->code));
}

static Value load_item(Printer *printer, Type type, const char *array, int at) {
  const Value item = type_for(type, 1), pointer = {format(printer->arena, "%s*", item.element), 1, NULL};
  return load_slot(printer, item,
                   emit(printer, pointer, "getelementptr %s, %s %s, i64 %d", item.element, pointer.element, array, at));
}

static Value load_argument(Printer *printer, const Tensor *tensor) {
  const Value address = load_item(printer, TYPE_POINTER, "%arguments", tensor->id),
              stored = element_type(tensor->dtype, 1);
  if (!is_by_value(tensor)) return address;
  const Value pointer = cast(printer, "bitcast", address, format(printer->arena, "%s*", stored.element));
  return widen_stored(printer, load_slot(printer, stored, pointer), tensor->dtype, type_for(tensor->type, 1));
}

static void define_internal(LlvmModule *module, Printer *printer, const Function *function, Values arguments,
                            const char *head) {
  const Values results = print_inline(printer, function, arguments.items);
  const char *type = results.count ? type_text(printer, results.items[0]) : "void";
  statement(printer, "ret %s", results.count ? typed(printer, results.items[0]) : type);
  // LLVM does not otherwise align the registers that it spills.
  end_function(module, printer,
               format(printer->arena, "internal %s %s alignstack(%d)", type, head, WORKSPACE_ALIGNMENT));
}

static void write_llvm_part(LlvmModule *module, Arena *scratch, const Function *part) {
  Printer printer = begin_function(module, scratch);
  Values arguments = {0};
  Strings declarations = {0};
  FOR_EACH (const Instruction *, parameter, part->parameters) {
    Value argument = type_for(parameter->type, parameter->varying ? part->lanes : 1);
    if (parameter->op == OP_VARIABLE)
      argument = (Value){format(scratch, "%s*", type_text(&printer, argument)), 1, NULL};
    argument.text = format(scratch, "%%a%d", parameter_at);
    PUSH(scratch, arguments, argument);
    PUSH(scratch, declarations, typed(&printer, argument));
  }
  define_internal(module, &printer, part, arguments,
                  format(scratch, "%s(%s)", part_symbol(&printer, part), join(scratch, declarations, ", ")));
}

static void write_variant(LlvmModule *module, Arena *scratch, const Program *program) {
  const Kernel *kernel = module->kernel;
  const Value call[] = {PHASE, SHARE, SHARES};
  const int numbers = program->function->parameters.count - kernel->parameters.count - 1 - COUNT_OF(call);
  Printer printer = begin_function(module, scratch);
  Values arguments = {0};
  for (int at = 0; at < kernel->parameters.count; at++)
    PUSH(scratch, arguments, load_argument(&printer, kernel->tensors.items[at]));
  for (int at = 0; at < numbers; at++) PUSH(scratch, arguments, load_item(&printer, TYPE_I64, "%numbers", at));
  PUSH(scratch, arguments, (Value){"i8*", 1, "%workspace"});
  for (int at = 0; at < COUNT_OF(call); at++) PUSH(scratch, arguments, cast(&printer, "zext", call[at], "i64"));
  define_internal(module, &printer, program->function, arguments, format(scratch, "@variant(%s)", VARIANT_PARAMETERS));
  FOR_EACH (const Function *, part, program->function->parts) write_llvm_part(module, scratch, part);
}

// `sizes` ends with the number of shares.
static Value print_count(Printer *printer, const Kernel *kernel, const Value *sizes, const Expr *count) {
  const Function *function = lower_sizes(printer->arena, kernel, kernel->sizes.count + 1, (Exprs){&count, 1, 0});
  return print_inline(printer, function, sizes).items[0];
}

static void dispatch_to(Printer *printer, const Kernel *kernel, const Value *sizes, const Program *program) {
  const char *run = new_label(printer), *answer = new_label(printer);
  statement(printer, "br %s, label %s, label %s", typed(printer, compare_with(printer, "sge", PHASE, 0)), run, answer);
  begin_block(printer, run);
  statement(printer, "call void @variant(%s)", VARIANT_PARAMETERS);
  statement(printer, "ret i64 0");

  begin_block(printer, answer);
  const Value bytes = print_count(printer, kernel, sizes, program->workspace_bytes);
  const Value asks_phases = compare_with(printer, "eq", PHASE, CKGEN_ASK_PHASES);
  statement(printer, "ret %s",
            typed(printer,
                  choose(printer, asks_phases, integer_like(printer, bytes, program->schedule->phases.count), bytes)));
}

static void write_dispatch(LlvmModule *module, const Program *program) {
  const Kernel *kernel = module->kernel;
  Printer printer = begin_function(module, kernel->pool->arena);
  Value *sizes = NEW_ARRAY(printer.arena, Value, kernel->sizes.count + 1);
  for (int at = 0; at < kernel->sizes.count; at++) sizes[at] = load_item(&printer, TYPE_I64, "%numbers", at);
  sizes[kernel->sizes.count] = cast(&printer, "zext", SHARES, "i64");
  dispatch_to(&printer, kernel, sizes, program);
  end_function(
      module, &printer,
      "i64 @dispatch(i8** %arguments, i64* %numbers, i8* %workspace, i64 %bytes, i32 %phase, i32 %share, i32 %shares)");
}

// If LLVM knew the C library, it would turn pow(8, x) into exp2(3 * x), which is far less accurate.
const char *write_llvm_module(const Kernel *kernel, Arena *scratch, const Program *program) {
  Arena *arena = kernel->pool->arena;
  LlvmModule *module = &(LlvmModule){.kernel = kernel,
                                     .machine = program->schedule->machine,
                                     .functions.arena = arena,
                                     .declarations.text.arena = arena};
  write_variant(module, scratch, program);
  const char *signature = signature_text(module->kernel);
  write_dispatch(module, program);
  return format(arena,
                "@signature = constant [%zu x i8] c\"%s\\00\"\n%s\n%s\nattributes #0 = {nounwind \"no-builtins\" %s}\n",
                strlen(signature) + 1, signature, module->functions.bytes, text_string(&module->declarations.text),
                module->machine->llvm->attributes);
}
