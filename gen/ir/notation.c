// Prints expressions for diagnostics and dumps, and derived kernels as `.ck` text.
#include "gen/ir/notation.h"

#include <limits.h>
#include <math.h>
#include <string.h>

// Shared nodes are printed at each use, so a text is cut off at some point.
enum { LONGEST_EXPRESSION = 4000, DEEPEST_EXPRESSION = 200 };

typedef enum {
  BINDS_CHOICE,
  BINDS_OR,
  BINDS_AND,
  BINDS_COMPARE,
  BINDS_SUM,
  BINDS_PRODUCT,
  BINDS_BITS,
  BINDS_TIGHTLY
} Binds;

typedef struct {
  const char *symbol;
  Binds binds;
} Infix;

static Infix infix_of(Op op) {
  static const Infix table[OP_COUNT] = {
      [OP_ADD] = {"+", BINDS_SUM},
      [OP_SUBTRACT] = {"-", BINDS_SUM},
      [OP_MULTIPLY] = {"*", BINDS_PRODUCT},
      [OP_COUNT_PRODUCT] = {"*", BINDS_PRODUCT},
      [OP_DIVIDE] = {"/", BINDS_PRODUCT},
      [OP_MODULO] = {"%", BINDS_PRODUCT},
      [OP_FLOOR_DIVIDE] = {"//", BINDS_PRODUCT},
      [OP_BIT_AND] = {"&", BINDS_BITS},
      [OP_BIT_OR] = {"|", BINDS_BITS},
      [OP_BIT_XOR] = {"^", BINDS_BITS},
      [OP_SHIFT_LEFT] = {"<<", BINDS_BITS},
      [OP_SHIFT_RIGHT] = {">>", BINDS_BITS},
      [OP_LESS] = {"<", BINDS_COMPARE},
      [OP_LESS_EQUAL] = {"<=", BINDS_COMPARE},
      [OP_GREATER] = {">", BINDS_COMPARE},
      [OP_GREATER_EQUAL] = {">=", BINDS_COMPARE},
      [OP_EQUAL] = {"==", BINDS_COMPARE},
      [OP_NOT_EQUAL] = {"!=", BINDS_COMPARE},
      [OP_AND] = {"&&", BINDS_AND},
      [OP_OR] = {"||", BINDS_OR},
  };
  return table[op];
}

void print_number(Text *out, Type type, Number number) {
  if (!is_real(type))
    text_print(out, "%lld", (long long)number.integer);
  else if (isinf(number.real))
    text_add(out, number.real < 0 ? "-inf" : "inf");
  else
    text_add(out, format_real(out->arena, number.real, type == TYPE_F32));
}

typedef struct {
  Text text;
  bool guards; // show them
  int depth;
  const Notation *notation;  // if the text must be valid in a spec
  Map implied, contradicted; // the indices that subscript a dimension of their own length, and of another
} Printer;

static void print_expr(Printer *printer, const Expr *expr, Binds context);

static void print_list(Printer *printer, const char *opening, const Expr *const *items, int count,
                       const char *closing) {
  for (int at = 0; at < count; at++) {
    text_add(&printer->text, at ? ", " : opening);
    print_expr(printer, items[at], BINDS_CHOICE);
  }
  if (count) text_add(&printer->text, closing);
}

static bool is_widened(const Expr *expr) { return op_of(expr) == OP_CONVERT && !is_real(type_of(expr->operands[0])); }

// Where an integer meets a real, it needs no cast.
static const Expr *without_cast(const Expr *expr) {
  return is_widened(expr) && is_real(type_of(expr)) ? expr->operands[0] : expr;
}

static bool is_fallback(const Printer *printer, const Expr *expr) {
  const Expr *read = printer->notation && op_of(expr) == OP_SELECT ? expr->operands[1] : NULL;
  return read && op_of(read) == OP_READ &&
         expr->operands[0] == expr_inside(printer->notation->pool, read->head.tensor, read_subscripts(read));
}

static void print_operator(Printer *printer, const Expr *expr, Binds context) {
  Text *out = &printer->text;
  const Infix infix = infix_of(op_of(expr));
  const bool brackets = infix.binds < context || (infix.binds == BINDS_BITS && context != BINDS_CHOICE);
  if (brackets) text_add(out, "(");
  if (op_of(expr) == OP_SELECT) {
    for (int at = 0; at < 3; at++) {
      text_add(out, at == 0 ? "" : at == 1 ? " ? " : " : ");
      print_expr(printer, expr->operands[at], at == 2 ? BINDS_CHOICE : BINDS_OR);
    }
  } else {
    const Expr *a = expr->operands[0], *b = expr->operands[1];
    print_expr(printer, op_of(expr) == OP_DIVIDE || !is_widened(b) ? without_cast(a) : a,
               infix.binds + (infix.binds == BINDS_COMPARE));
    text_print(out, " %s ", infix.symbol);
    print_expr(printer, without_cast(b), infix.binds + 1);
  }
  if (brackets) text_add(out, ")");
}

static void print_read(Printer *printer, const Expr *read, const Expr *fallback, Binds context) {
  const bool falls_back = fallback || (printer->notation && !is_static(read_guard(read)));
  const bool brackets = falls_back && context != BINDS_CHOICE;
  const Tensor *tensor = read->head.tensor;
  const int outer = tensor->rank - (tensor->field ? tensor->field->rank : 0);
  text_print(&printer->text, "%s%s", brackets ? "(" : "", tensor->name);
  print_list(printer, "[", read_subscripts(read), outer, "]");
  if (tensor->field) text_print(&printer->text, ".%s", tensor->field->name);
  print_list(printer, "[", read_subscripts(read) + outer, tensor->rank - outer, "]");
  if (printer->guards && !is_true(read_guard(read))) print_list(printer, "{if ", read->operands, 1, "}");
  if (falls_back) text_add(&printer->text, fallback ? " ?? " : " ?? 0");
  if (fallback) print_expr(printer, fallback, BINDS_TIGHTLY);
  if (brackets) text_add(&printer->text, ")");
}

static void print_binder(Printer *printer, const Index *index) {
  text_add(&printer->text, index->name);
  if (map_get(&printer->implied, index) && !map_get(&printer->contradicted, index)) return;
  text_add(&printer->text, " < ");
  print_expr(printer, index->extent, BINDS_SUM);
}

static void print_reduction(Printer *printer, const Expr *expr) {
  text_print(&printer->text, "%s(", reduction_name(expr->head.reduction));
  for (bool more = true; more; expr = expr->operands[0]) {
    more = expr->head.continues;
    print_binder(printer, expr->head.index);
    text_add(&printer->text, more ? ", " : ": ");
  }
  print_list(printer, "", &expr, 1, ")");
}

static void print_call(Printer *printer, const Expr *expr) {
  const Head head = expr->head;
  const char *name = op_info(head.op)->name;
  if (head.op == OP_CONVERT || head.op == OP_ROUNDED) name = is_real(head.type) ? type_name(head.type) : "int";
  if (head.op >= OP_ROUND_F16 && head.op <= OP_ROUND_F32) name += strlen("round_");
  const Expr *operands[MAX_OPERANDS];
  for (int at = 0; at < expr->count; at++)
    operands[at] = head.op == OP_MIN || head.op == OP_MAX || head.op == OP_ABS || head.op == OP_CONVERT
                       ? expr->operands[at]
                       : without_cast(expr->operands[at]);
  text_print(&printer->text, "%s%s",
             is_sleef(head.library) && op_info(head.op)->kind == KIND_ELEMENTARY ? "sleef_" : "", name);
  print_list(printer, "(", operands, expr->count, ")");
}

static void print_node(Printer *printer, const Expr *expr, Binds context) {
  Text *out = &printer->text;
  const Head head = expr->head;
  const char *name = printer->notation ? map_get(&printer->notation->names, expr) : NULL;
  if (name || head.op == OP_SIZE || head.op == OP_INDEX) {
    text_add(out, name ? name : head.index ? head.index->name : expr->hint);
  } else if (is_fallback(printer, expr)) {
    print_read(printer, expr->operands[1], expr->operands[2], context);
  } else if (infix_of(head.op).symbol || head.op == OP_SELECT) {
    print_operator(printer, expr, context);
  } else if (head.op == OP_CONSTANT) {
    print_number(out, head.type, head.number);
  } else if (head.op == OP_READ) {
    print_read(printer, expr, NULL, context);
  } else if (head.op == OP_REDUCE) {
    print_reduction(printer, expr);
  } else if (head.op == OP_NEGATE || head.op == OP_NOT) {
    text_add(out, head.op == OP_NOT ? "!" : "-");
    print_expr(printer, expr->operands[0], BINDS_TIGHTLY);
  } else {
    print_call(printer, expr);
  }
}

static void print_expr(Printer *printer, const Expr *expr, Binds context) {
  printer->depth++;
  if (printer->depth > DEEPEST_EXPRESSION || printer->text.length > LONGEST_EXPRESSION)
    text_add(&printer->text, "...");
  else
    print_node(printer, expr, context);
  printer->depth--;
}

const char *expr_text(Arena *arena, const Expr *expr) {
  Printer printer = {.text.arena = arena};
  print_expr(&printer, expr, BINDS_CHOICE);
  return printer.text.bytes;
}

const char *guarded_text(Arena *arena, const Expr *expr) {
  Printer printer = {.text.arena = arena, .guards = true};
  print_expr(&printer, expr, BINDS_CHOICE);
  return printer.text.bytes;
}

// Statements ----------------------------------------------------------------------------------------------------------

void declare_count(Notation *notation, const Expr *count, const char *name) {
  PUSH(notation->arena, notation->lets,
       format(notation->arena, "let %s = %s", name, expr_text(notation->arena, count)));
  map_put(notation->arena, &notation->names, count, name);
}

const char *scan_text(const Notation *notation, const Scan *scan) {
  Printer printer = {.text.arena = notation->arena, .notation = notation};
  text_print(&printer.text, "scan %s < ", scan->index->name);
  print_expr(&printer, scan->index->extent, BINDS_SUM);
  if (scan->outer) text_print(&printer.text, " in %s", scan->outer->index->name);
  if (scan->reverse) text_add(&printer.text, " reverse");
  return printer.text.bytes;
}

// An index needs no extent if it subscripts dimensions of that length, and of no other.
static void weigh_dimensions(Printer *printer, const Tensor *tensor, const Expr *const *subscripts) {
  for (int at = 0; at < tensor->rank; at++) {
    const Index *index = bare_index(subscripts[at]);
    if (index)
      map_put(printer->text.arena, spans(subscripts[at], tensor, at) ? &printer->implied : &printer->contradicted,
              index, index);
  }
}

const char *store_symbol(const Stage *stage) {
  static const char *const symbols[] = {
      [REDUCE_NONE] = "=", [REDUCE_SUM] = "+=", [REDUCE_MAX] = "max=", [REDUCE_MIN] = "min="};
  return symbols[stage->combines];
}

const char *statement_text(Notation *notation, const Stage *stage) {
  const Tensor *target = stage->target;
  Printer printer = {.text.arena = notation->arena, .notation = notation};
  const Exprs nodes = stage_nodes(notation->arena, stage);
  bool defines = !is_parameter(target) && !map_get(&notation->defined, target);
  for (int at = 0; at < target->rank; at++) defines &= bare_index(stage->subscripts[at]) != NULL;
  map_put(notation->arena, &notation->defined, target, target);
  FOR_EACH (const Expr *, node, nodes)
    if (node->head.tensor && is_static(read_guard(node)))
      weigh_dimensions(&printer, node->head.tensor, read_subscripts(node));
  if (!defines) weigh_dimensions(&printer, target, stage->subscripts);
  text_print(&printer.text, "%s%s", !defines ? "" : target->role == ROLE_LET ? "let " : "carry ", target->name);
  for (int at = 0; at < target->rank; at++) {
    const Index *axis = bare_index(stage->subscripts[at]);
    text_add(&printer.text, at ? ", " : "[");
    if (has_index(stage->axes, axis))
      print_binder(&printer, axis);
    else
      print_expr(&printer, stage->subscripts[at], BINDS_CHOICE);
  }
  text_print(&printer.text, "%s %s ", target->rank ? "]" : "", store_symbol(stage));
  print_expr(&printer, stage->body, BINDS_CHOICE);
  return printer.text.bytes;
}

// Kernels -------------------------------------------------------------------------------------------------------------

// Breaks a long line before an operator, in as few brackets as it can.
static void add_line(Text *out, int depth, const char *line) {
  enum { WIDTH = 120 };
  for (int indent = 2 * depth; *line; indent = 2 * depth + 4) {
    const int whole = (int)strlen(line);
    int length = whole, nesting = 0, best = INT_MAX;
    for (int end = 1; whole > WIDTH - indent && end <= WIDTH - indent; end++) {
      const char last = line[end - 1];
      nesting += (last == '(') - (last == ')') + 4 * ((last == '[') - (last == ']'));
      const int cost = nesting +
                       (strchr("+-?:&|", line[end + 1]) ? 0
                        : strchr("*/", line[end + 1])   ? 1
                                                        : WIDTH) +
                       (end < WIDTH / 3 ? 2 * WIDTH : 0);
      if (line[end] != ' ' || cost > best) continue;
      best = cost;
      length = end;
    }
    text_print(out, "%*s%.*s\n", indent, "", length, line);
    line += length + (line[length] == ' ');
  }
}

static const char *tuple_text(Arena *arena, Strings parts) {
  return format(arena, parts.count > 1 ? "(%s)" : "%s", join(arena, parts, ", "));
}

static const char *specialize_text(const Kernel *kernel, Tuples tuples) {
  Arena *arena = kernel->pool->arena;
  Strings names = {0}, rows = {0};
  FOR_EACH (int, size, tuples.sizes) PUSH(arena, names, kernel->sizes.items[size].name);
  FOR_EACH (const int64_t *, row, tuples.rows) {
    Strings values = {0};
    for (int at = 0; at < names.count; at++) PUSH(arena, values, format(arena, "%lld", (long long)row[at]));
    PUSH(arena, rows, tuple_text(arena, values));
  }
  return format(arena, "specialize %s = %s", tuple_text(arena, names), join(arena, rows, ", "));
}

static bool has_wide_parameter(const Kernel *kernel) {
  FOR_EACH (CkgenParameter, parameter, kernel->parameters)
    if (parameter.dtype == CKGEN_F64) return true;
  return false;
}

const char *body_text(const Notation *notation, const Kernel *kernel) {
  Arena *arena = notation->arena;
  Text out = {.arena = arena};
  if (kernel->strict) add_line(&out, 1, "numerics strict");
  if (kernel->real == TYPE_F64 && !has_wide_parameter(kernel)) add_line(&out, 1, "numerics f64");
  FOR_EACH (CallCheck, check, kernel->checks) {
    if (check.error != CALL_REQUIRE) continue;
    add_line(&out, 1, format(arena, "require %s", expr_text(arena, expr_unary(kernel->pool, OP_NOT, check.fails))));
  }
  FOR_EACH (Tuples, tuples, kernel->specialized) add_line(&out, 1, specialize_text(kernel, tuples));
  FOR_EACH (const char *, let, notation->lets) add_line(&out, 1, let);
  const Scan *open[2];
  int depth = 0;
  for (int at = 0; at <= kernel->stages.count; at++) {
    const Scan *scan = at < kernel->stages.count ? kernel->stages.items[at]->scan : NULL;
    for (; depth && open[depth - 1] != scan && open[depth - 1] != outermost(scan); depth--) add_line(&out, depth, "}");
    while (scan && (!depth || open[depth - 1] != scan)) {
      open[depth] = depth ? scan : outermost(scan);
      add_line(&out, depth + 1, format(arena, "%s {", open[depth]->text));
      depth++;
    }
    if (at < kernel->stages.count) add_line(&out, depth + 1, LAST(kernel->stages.items[at]->texts));
  }
  return text_string(&out);
}

const char *sizes_text(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Strings names = {0};
  FOR_EACH (CkgenSize, size, kernel->sizes) PUSH(arena, names, size.name);
  return names.count ? format(arena, "[%s]", join(arena, names, ", ")) : "";
}

Strings parameter_texts(const Kernel *kernel) {
  static const char *const directions[] = {[CKGEN_IN] = "in", [CKGEN_OUT] = "out", [CKGEN_INOUT] = "inout"};
  Arena *arena = kernel->pool->arena;
  Strings texts = {0};
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) {
    Printer printer = {.text.arena = arena};
    text_print(&printer.text, "%s %s: %s", directions[parameter.direction], parameter.name,
               ckgen_dtype(parameter.dtype)->name);
    print_list(&printer, "[", kernel->tensors.items[parameter_at]->dimensions, parameter.rank, "]");
    if (parameter.strided) text_add(&printer.text, " strided");
    if (parameter.packed) text_add(&printer.text, " packed");
    PUSH(arena, texts, printer.text.bytes);
  }
  return texts;
}

const char *kernel_text(const Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  return format(arena, "kernel %s%s(\n  %s,\n) {\n%s}\n", kernel->name, sizes_text(kernel),
                join(arena, parameter_texts(kernel), ",\n  "), kernel->body_text);
}
