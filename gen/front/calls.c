// Checks a call of a kernel: finds the callee's sizes from the shapes, and ties its parameters to the caller's tensors.
#include "gen/front/call.h"
#include "gen/ir/poly.h"
#include "gen/ir/sizes.h"

// What a call has for one of the callee's parameters.
typedef struct {
  Operand operand;  // a scalar, if it has no part
  const Left *left; // of a result; if it is stored to, that is the part
  const Expr *guard;
} Argument;

typedef struct {
  Call call;
  const Statement *statement;
  const Token *declared; // the callee's name
  Argument *arguments;
  Tensors *fields; // by parameter: the callee's tensors that have its elements
} Linker;

static int rank_of(const Linker *linker, int at) {
  const Kernel *callee = linker->call.callee;
  return callee->parameters.items[at].rank - (callee->records.items[at] != NULL);
}

static const char *parameter_text(const Linker *linker, int at) {
  const Kernel *callee = linker->call.callee;
  return format(linker->call.checker->arena, "'%s' of '%s'", callee->parameters.items[at].name, callee->name);
}

static _Noreturn void refuse(const Linker *linker, Span span, const char *message) {
  Arena *arena = linker->call.checker->arena;
  fail_with_note(arena, span, message, linker->declared->span,
                 format(arena, "'%s' is declared here", linker->declared->text));
}

// Arguments -----------------------------------------------------------------------------------------------------------

static void check_count(const Linker *linker, bool are_results, int given) {
  Arena *arena = linker->call.checker->arena;
  Strings names = {0};
  FOR_EACH (CkgenParameter, parameter, linker->call.callee->parameters)
    if ((parameter.direction == CKGEN_OUT) == are_results) PUSH(arena, names, parameter.name);
  if (given == names.count) return;
  refuse(linker, linker->call.span,
         format(arena, "'%s' %s %d %s%s%s, not %d", linker->declared->text, are_results ? "gives" : "takes",
                names.count, are_results ? "result" : "argument", names.count == 1 ? "" : "s",
                names.count ? format(arena, " (%s)", join(arena, names, ", ")) : "", given));
}

static void name_size(const Linker *linker, Operand given) {
  const Call *call = &linker->call;
  Arena *arena = call->checker->arena;
  const char *name = given.label->text;
  Strings names = {0};
  FOR_EACH (CkgenSize, size, call->callee->sizes) {
    PUSH(arena, names, size.name);
    if (!same_name(size.name, name)) continue;
    if (call->sizes[size_at]) fail_at(arena, given.span, "'%s' is given twice", name);
    const Expr *value = as_integer(call->checker, given, "a size");
    if (!is_static(value)) fail_at(arena, given.span, "a size may use only other sizes");
    call->sizes[size_at] = poly_canonical(call->checker->pool, value);
    return;
  }
  refuse(linker, given.label->span,
         format(arena, "'%s' has no size '%s'; only sizes are given by name%s", call->callee->name, name,
                suggestion(arena, name, names)));
}

// An element that is updated was taken for a read.
static Operand as_part(const Linker *linker, Operand operand, int at) {
  Checker *checker = linker->call.checker;
  FOR_EACH (Site, site, checker->sites)
    if (!operand.part && site.read == operand.expr && !site.guarded) operand.part = &checker->sites.items[site_at].part;
  const Role role = operand.part ? operand.part->symbol->role : ROLE_IN;
  if (role != ROLE_INOUT && role != ROLE_OUT)
    refuse(linker, operand.span,
           format(checker->arena, "%s is an 'inout', so it takes an 'inout', or an 'out' that is full",
                  parameter_text(linker, at)));
  return operand;
}

static bool is_dropped(const Linker *linker, const Left *left) {
  return linker->statement->lefts.count > 1 && same_name(left->name->text, "_");
}

static Operand check_target(const Linker *linker, const Left *left) {
  Checker *checker = linker->call.checker;
  if (linker->statement->kind != STATEMENT_STORE || is_dropped(linker, left))
    return (Operand){.span = left->name->span};
  Part *part = NEW(checker->arena, Part);
  part->symbol = find_target(checker, linker->statement, left);
  if (left->subscripts.count > part->symbol->tensor->rank)
    check_rank(checker, left->name->span, part->symbol, left->subscripts.count);
  if (part->symbol->role == ROLE_CARRY && left->subscripts.count)
    fail_at(checker->arena, left->name->span, "each step assigns all of carry '%s'", left->name->text);
  Indices steps = {0};
  FOR_EACH (Subscript, subscript, left->subscripts) {
    const Expr *place = (part->subscripts[part->count++] = check_subscript(checker, &subscript)).expr;
    if (is_full(part->symbol) || is_constant(place)) continue;
    if (!bare_index(place) || steps.count) refuse_subscript(checker, part->symbol, &subscript);
    PUSH(checker->arena, steps, bare_index(place));
    require_span(checker, part->symbol->tensor, subscript_at, &subscript, bare_index(place));
  }
  return (Operand){.part = part, .span = left->name->span};
}

static void deal_arguments(Linker *linker, Operands given) {
  const Kernel *callee = linker->call.callee;
  int count = 0, next = 0, result = 0;
  FOR_EACH (Operand, operand, given) {
    if (operand.label) name_size(linker, operand);
    if (!operand.label && count++ < operand_at)
      fail_at(linker->call.checker->arena, operand.span, "the sizes that are given by name come last");
  }
  check_count(linker, false, count);
  check_count(linker, true, linker->statement->lefts.count);
  FOR_EACH (CkgenParameter, parameter, callee->parameters) {
    Argument *argument = &linker->arguments[parameter_at];
    if (parameter.direction == CKGEN_OUT) argument->left = &linker->statement->lefts.items[result++];
    argument->operand = argument->left ? check_target(linker, argument->left) : given.items[next++];
    if (parameter.direction == CKGEN_INOUT) argument->operand = as_part(linker, argument->operand, parameter_at);
  }
}

// The callee takes it that no two of its tensors are one.
static void refuse_aliases(const Linker *linker) {
  Arena *arena = linker->call.checker->arena;
  Map passed = {0};
  FOR_EACH (CkgenParameter, parameter, linker->call.callee->parameters) {
    const Operand operand = linker->arguments[parameter_at].operand;
    if (!operand.part || parameter.direction == CKGEN_OUT) continue;
    const Token *name = operand.part->symbol->name;
    const CkgenParameter *earlier = map_get(&passed, name);
    if (earlier && (earlier->direction == CKGEN_INOUT || parameter.direction == CKGEN_INOUT))
      fail_at(arena, operand.span, "this call updates '%s', so it cannot take that twice; copy it to a 'let'",
              name->text);
    map_put(arena, &passed, name, &linker->call.callee->parameters.items[parameter_at]);
  }
}

// Shapes --------------------------------------------------------------------------------------------------------------

static const char *argument_shape(const Linker *linker, int at) {
  Arena *arena = linker->call.checker->arena;
  const Part *part = linker->arguments[at].operand.part;
  const Tensor *tensor = part ? part->symbol->tensor : NULL;
  if (!part || part->count == tensor->rank) return "this is a scalar";
  return format(arena, "%s'%s' has the shape %s", part->count ? "this part of " : "", part->symbol->name->text,
                shape_text(arena, tensor->dimensions + part->count, tensor->rank - part->count));
}

static _Noreturn void refuse_shape(Linker *linker, int at, bool knows_sizes) {
  Arena *arena = linker->call.checker->arena;
  const Tensor *wanted = linker->call.callee->tensors.items[at];
  const int rank = rank_of(linker, at);
  const Expr *here[CKGEN_MAX_RANK];
  for (int dimension = 0; knows_sizes && dimension < rank; dimension++)
    here[dimension] = in_caller(&linker->call, wanted->dimensions[dimension]);
  const char *written = rank ? shape_text(arena, wanted->dimensions, rank) : "a scalar",
             *solved = knows_sizes ? shape_text(arena, here, rank) : written;
  refuse(linker, linker->arguments[at].operand.span,
         format(arena, "%s, but %s is %s%s", argument_shape(linker, at), parameter_text(linker, at), written,
                same_name(written, solved) ? "" : format(arena, ", which is %s here", solved)));
}

static bool has_only_terms(Arena *arena, const Expr *count) {
  const Exprs nodes = postorder(arena, &count, 1);
  FOR_EACH (const Expr *, node, nodes) {
    const Op op = op_of(node);
    if (node->count && op != OP_ADD && op != OP_SUBTRACT && op != OP_MULTIPLY && op != OP_NEGATE) return false;
  }
  return true;
}

static bool is_required_zero(const Checker *checker, const Expr *difference) {
  Pool *pool = checker->pool;
  FOR_EACH (CallCheck, check, checker->kernel->checks) {
    const Exprs terms =
        check.error == CALL_REQUIRE ? conjuncts(checker->arena, expr_unary(pool, OP_NOT, check.fails)) : (Exprs){0};
    FOR_EACH (const Expr *, term, terms)
      for (int side = 0; side < 2 && op_of(term) == OP_EQUAL && !is_real(type_of(term->operands[0])); side++)
        if (poly_equal(pool, difference,
                       expr_binary(pool, OP_SUBTRACT, term->operands[side], term->operands[1 - side])))
          return true;
  }
  return false;
}

// A size that was found by dividing leaves the call to test that nothing remained.
static void compare_dimension(Linker *linker, int at, Equation equation) {
  Checker *checker = linker->call.checker;
  Pool *pool = checker->pool;
  const Expr *wanted = in_caller(&linker->call, equation.dimension);
  const Expr *difference = poly_canonical(pool, expr_binary(pool, OP_SUBTRACT, wanted, equation.length));
  if (is_integer_constant(difference, 0) || is_required_zero(checker, difference)) return;
  if (has_only_terms(checker->arena, difference)) refuse_shape(linker, at, true);
  add_call_check(checker, expr_binary(pool, OP_NOT_EQUAL, wanted, equation.length), CALL_BAD_SIZE,
                 format(checker->arena, "%s is not of the form %s, as %s needs",
                        expr_text(checker->arena, equation.length), expr_text(checker->arena, equation.dimension),
                        parameter_text(linker, at)));
}

static void check_size(const Linker *linker, int at) {
  Checker *checker = linker->call.checker;
  const Expr *value = linker->call.sizes[at];
  const char *name = linker->call.callee->sizes.items[at].name, *callee = linker->call.callee->name;
  if (!value)
    refuse(linker, linker->call.span,
           format(checker->arena, "the shapes do not give the size '%s' of '%s'; add '%s = ...' to the call", name,
                  callee, name));
  if (value->range.high < 0)
    fail_at(checker->arena, linker->call.span, "the size '%s' of '%s' is negative here", name, callee);
  add_call_check(checker, overflow_condition(checker->pool, value), CALL_BAD_SIZE,
                 format(checker->arena, "the size '%s' of '%s' overflows", name, callee));
  if (!poly_nonnegative(checker->pool, value, (Exprs){0}))
    add_call_check(checker, expr_binary(checker->pool, OP_LESS, value, expr_integer(checker->pool, 0)), CALL_BAD_SIZE,
                   format(checker->arena, "the size '%s' of '%s' is negative", name, callee));
}

static void find_sizes(Linker *linker) {
  Call *call = &linker->call;
  Arena *arena = call->checker->arena;
  Equations equations = {0};
  Integers owners = {0};
  // The arguments go before the results, so that an error names the right one.
  for (int results = 0; results < 2; results++)
    FOR_EACH (CkgenParameter, parameter, call->callee->parameters) {
      const Argument *argument = &linker->arguments[parameter_at];
      const Part *part = argument->operand.part;
      if ((parameter.direction == CKGEN_OUT) != results || (results && !part)) continue;
      const int rank = part ? part->symbol->tensor->rank - part->count : 0;
      if (rank != rank_of(linker, parameter_at)) refuse_shape(linker, parameter_at, false);
      for (int at = 0; at < rank; at++) {
        PUSH(arena, equations,
             (Equation){call->callee->tensors.items[parameter_at]->dimensions[at],
                        part->symbol->tensor->dimensions[part->count + at]});
        PUSH(arena, owners, parameter_at);
      }
    }
  solve_sizes(call->checker->pool, equations, call->sizes);
  for (int at = 0; at < call->callee->sizes.count; at++) check_size(linker, at);
  begin_splice(call);
  FOR_EACH (Equation, equation, equations) compare_dimension(linker, owners.items[equation_at], equation);
  // So a result has the caller's `D`, and not `2 * (D // 2)`.
  FOR_EACH (Equation, equation, equations)
    if (equation.dimension->count) map_put(arena, &call->rewriter.done, equation.dimension, equation.length);
}

// Links ---------------------------------------------------------------------------------------------------------------

static void check_elements(const Linker *linker, int at) {
  const Kernel *callee = linker->call.callee;
  const Operand operand = linker->arguments[at].operand;
  const Symbol *symbol = operand.part ? operand.part->symbol : NULL;
  const ElementType wanted = {callee->parameters.items[at].dtype, callee->records.items[at], NULL},
                    given = {symbol                           ? symbol->tensor->dtype
                             : is_real(type_of(operand.expr)) ? dtype_of_real(callee->real)
                                                              : CKGEN_I64,
                             symbol ? symbol->record : NULL, NULL};
  const CkgenDirection direction = callee->parameters.items[at].direction;
  const bool truncates = direction == CKGEN_IN && ckgen_dtype(given.dtype)->real && !ckgen_dtype(wanted.dtype)->real;
  const bool is_same = given.dtype == wanted.dtype || given.dtype == passing_type(&linker->call, wanted.dtype);
  if (same_record(wanted.record, given.record) && !truncates && (direction != CKGEN_INOUT || is_same)) return;
  refuse(linker, operand.span,
         format(linker->call.checker->arena, "this is of %s, but %s is of %s", type_spelling(given),
                parameter_text(linker, at), type_spelling(wanted)));
}

static Link link_to(const Argument *argument, Symbol *symbol) {
  const Part *part = argument->operand.part;
  Link link = {.tensor = symbol->tensor, .count = part->count, .guard = argument->guard};
  for (int at = 0; at < part->count; at++) link.prefix[at] = part->subscripts[at].expr;
  return link;
}

static Stage *add_let(const Linker *linker, const char *name, Type type, const Expr *const *dimensions, int rank) {
  Checker *checker = linker->call.checker;
  Tensor *tensor = add_temporary(checker->kernel, format(checker->arena, "%s_%s", linker->call.stem, name), ROLE_LET,
                                 type, (Indices){0});
  for (; tensor->rank < rank; tensor->rank++) tensor->dimensions[tensor->rank] = dimensions[tensor->rank];
  Stage *stage =
      new_stage(checker->pool, tensor, shape_of_target(checker->pool, &(Stage){.target = tensor}), checker->scan, NULL);
  add_stage(checker, stage, linker->statement->text);
  return stage;
}

// For a value that reads: the callee may update what that is, and each of its statements must have indices of its own.
static const Expr *keep_value(const Linker *linker, const char *name, const Expr *value) {
  Stage *stage = add_let(linker, name, type_of(value), NULL, 0);
  stage->body = value;
  return read_in_full(linker->call.checker->pool, stage->target, (Indices){0});
}

static const Expr *as_element(const Linker *linker, const Tensor *wanted, const Expr *value) {
  const Checker *checker = linker->call.checker;
  value = is_real(wanted->type) ? as_real(checker, value) : as_number(checker, value);
  return expr_stored(checker->pool, passing_type(&linker->call, wanted->dtype), value);
}

static bool fits(const Linker *linker, const Tensor *given, const Tensor *wanted) {
  if (given->type != wanted->type) return false;
  if (!is_real(given->type)) return range_within(given->range, wanted->range.low, wanted->range.high);
  return given->dtype == wanted->dtype || passing_type(&linker->call, wanted->dtype) == dtype_of_real(given->type);
}

// The callee sees what a tensor of its own type would hold.
static Link convert(const Linker *linker, Link link, const Tensor *wanted) {
  Pool *pool = linker->call.checker->pool;
  const Expr *subscripts[CKGEN_MAX_RANK];
  Stage *stage = add_let(linker, wanted->name, wanted->type, link.tensor->dimensions + link.count, wanted->rank);
  for (int at = 0; at < link.tensor->rank; at++)
    subscripts[at] = at < link.count ? link.prefix[at] : stage->subscripts[at - link.count];
  stage->body =
      as_element(linker, wanted, expr_read(pool, link.tensor, link.guard ? link.guard : stage->guard, subscripts));
  return (Link){.tensor = stage->target};
}

static void settle_argument(const Linker *linker, Rewriter *reads, int at) {
  Checker *checker = linker->call.checker;
  Argument *argument = &linker->arguments[at];
  const Tensor *wanted = linker->call.callee->tensors.items[at];
  if (!argument->operand.part) {
    // Nor may the callee's subscripts become the scan's index, which would make them places of its steps.
    const Expr *value = as_element(linker, wanted, rewrite(reads, argument->operand.expr));
    linker->call.links[at].value = value->reads || value->free.count ? keep_value(linker, wanted->name, value) : value;
    return;
  }
  Part *part = NEW(checker->arena, Part);
  *part = *argument->operand.part;
  const Expr *guard = rewrite(reads, check_bounds(checker, &(Site){.part = *part, .scope = checker->scope}));
  for (Operand *subscript = part->subscripts; subscript < part->subscripts + part->count; subscript++) {
    subscript->expr = rewrite(reads, subscript->expr);
    if (subscript->expr->reads) subscript->expr = keep_value(linker, "at", subscript->expr);
  }
  if (guard->reads) guard = as_condition(checker, keep_value(linker, "inside", as_number(checker, guard)));
  argument->guard = is_true(guard) ? NULL : guard;
  argument->operand.part = part;
}

static Symbol *symbol_for(const Part *part, int field) {
  return part->symbol->record ? &part->symbol->fields[field] : part->symbol;
}

static void note_link(Checker *checker, const Link *link, Symbol *symbol, Span span) {
  Stage place = {0};
  for (int at = 0; at < link->count; at++) place.subscripts[at] = link->prefix[at];
  note_store(checker, symbol, &place, span);
}

static void link_input(Linker *linker, int at) {
  Checker *checker = linker->call.checker;
  const Argument *argument = &linker->arguments[at];
  FOR_EACH (const Tensor *, wanted, linker->fields[at]) {
    Symbol *symbol = symbol_for(argument->operand.part, wanted_at);
    Link link = link_to(argument, symbol);
    Site site = {.part = *argument->operand.part, .span = argument->operand.span};
    site.part.symbol = symbol;
    note_read(checker, symbol, site.span);
    if (checker->scan) PUSH(checker->arena, checker->scan_reads, site);
    if (wanted->role == ROLE_INOUT)
      note_link(checker, &link, link.symbol = symbol, site.span);
    else if (!wanted->field && !fits(linker, symbol->tensor, wanted))
      link = convert(linker, link, wanted);
    linker->call.links[wanted->id] = link;
  }
}

static bool shares_target(const Linker *linker, int at) {
  for (const Argument *earlier = linker->arguments; earlier < linker->arguments + at; earlier++)
    if (earlier->left && earlier->operand.part &&
        earlier->operand.part->symbol == linker->arguments[at].operand.part->symbol)
      return true;
  return false;
}

// The callee fills an `out` itself, unless it would read back other than it had stored.
static void link_output(Linker *linker, int at) {
  const Argument *argument = &linker->arguments[at];
  const Part *part = argument->operand.part;
  if (shares_target(linker, at)) return;
  FOR_EACH (const Tensor *, own, linker->fields[at]) {
    Symbol *symbol = symbol_for(part, own_at);
    bool is_direct = !is_full(symbol) && (own->role == ROLE_OUT || own->dtype == symbol->tensor->dtype);
    for (int dimension = 0; dimension < own->rank; dimension++)
      is_direct &=
          in_caller(&linker->call, own->dimensions[dimension]) == symbol->tensor->dimensions[part->count + dimension];
    if (!is_direct) continue;
    Link *link = &linker->call.links[own->id];
    *link = link_to(argument, symbol);
    link->symbol = symbol;
    if (own->role == ROLE_INOUT) symbol->tensor->role = ROLE_INOUT;
  }
}

// Results -------------------------------------------------------------------------------------------------------------

static void store_result(const Linker *linker, int at) {
  Checker *checker = linker->call.checker;
  Pool *pool = checker->pool;
  const Argument *argument = &linker->arguments[at];
  FOR_EACH (const Tensor *, own, linker->fields[at]) {
    Symbol *symbol = symbol_for(argument->operand.part, own_at);
    const Link *result = &linker->call.links[own->id], place = link_to(argument, symbol);
    const bool was_full = is_full(symbol);
    note_link(checker, &place, symbol, argument->operand.span);
    if (result->symbol) continue;
    Tensor slice = {.rank = own->rank};
    for (int dimension = 0; dimension < own->rank; dimension++)
      slice.dimensions[dimension] = symbol->tensor->dimensions[place.count + dimension];
    const Indices shape = shape_of_target(pool, &(Stage){.target = &slice});
    const Operand value = {.expr = read_in_full(pool, result->tensor, shape), .span = argument->operand.span};
    Stage *stage = new_stage(pool, symbol->tensor, shape, checker->scan, value_for(checker, symbol, value));
    for (int dimension = 0; dimension < symbol->tensor->rank; dimension++)
      stage->subscripts[dimension] =
          dimension < place.count ? place.prefix[dimension] : expr_index(pool, shape.items[dimension - place.count]);
    if (was_full && symbol->role != ROLE_CARRY) stage->guard = expr_inside(pool, symbol->tensor, stage->subscripts);
    add_stage(checker, stage, linker->statement->text);
  }
}

// A carry, or a `let` that has the scan's index, is a copy of the result.
static void define_copy(const Linker *linker, int at) {
  Checker *checker = linker->call.checker;
  const Left *left = linker->arguments[at].left;
  const Tensor *result = linker->call.links[at].tensor;
  if (!result) fail_at(checker->arena, left->name->span, "only a plain 'let' can hold records");
  if (result->rank + left->subscripts.count > CKGEN_MAX_RANK)
    fail_at(checker->arena, left->name->span, "'%s' has a rank above %d, which is the limit", left->name->text,
            CKGEN_MAX_RANK);
  const Indices own = shape_of_target(checker->pool, &(Stage){.target = result});
  Indices shape = {0};
  if (left->subscripts.count) PUSH(checker->arena, shape, checker->scan->index);
  FOR_EACH (const Index *, index, own) PUSH(checker->arena, shape, index);
  define(checker, left->name, linker->statement->kind == STATEMENT_CARRY ? ROLE_CARRY : ROLE_LET, shape,
         read_in_full(checker->pool, result, own), linker->statement->text);
}

static void name_result(Linker *linker, int at) {
  Checker *checker = linker->call.checker;
  const CkgenRecord *record = linker->call.callee->records.items[at];
  Symbol *symbol = declare_symbol(checker, linker->arguments[at].left->name);
  symbol->role = ROLE_LET;
  symbol->scan = checker->scan;
  symbol->tensor = (Tensor *)linker->call.links[linker->fields[at].items[0]->id].tensor;
  if (!record) {
    symbol->tensor->name = symbol->name->text;
    return;
  }
  const Tensor first = *symbol->tensor;
  *(symbol->tensor = NEW(checker->arena, Tensor)) = first;
  symbol->tensor->rank = rank_of(linker, at);
  symbol->tensor->dtype = CKGEN_U8;
  declare_fields(checker, symbol, record);
  FOR_EACH (const Tensor *, own, linker->fields[at])
    symbol->fields[own_at].tensor = (Tensor *)linker->call.links[own->id].tensor;
}

// Statements ----------------------------------------------------------------------------------------------------------

static void link_parameters(Linker *linker) {
  Checker *checker = linker->call.checker;
  const Kernel *callee = linker->call.callee;
  FOR_EACH (const Tensor *, tensor, callee->tensors)
    if (tensor->field || (tensor_at < callee->records.count && !callee->records.items[tensor_at]))
      PUSH(checker->arena, linker->fields[tensor->field ? tensor->owner : tensor_at], tensor);
  Rewriter reads = settle_reads(checker);
  for (int at = 0; at < callee->parameters.count; at++) {
    const Argument *argument = &linker->arguments[at];
    if (!argument->left || argument->operand.part) check_elements(linker, at);
    if (!argument->left) settle_argument(linker, &reads, at);
    if (argument->operand.part) (argument->left ? link_output : link_input)(linker, at);
  }
}

static void inline_call(Checker *checker, const Statement *statement, const KernelSyntax *syntax, Operands given) {
  Arena *arena = checker->arena;
  const Span span = LAST(statement->code).span;
  if (statement->combines)
    fail_at(arena, span, "the results of a kernel are stored with '=' alone; keep them in a 'let'");
  const Kernel *callee = check_callee(checker, syntax, given, span);
  Linker linker = {.call = {.checker = checker,
                            .callee = callee,
                            .span = span,
                            .stem = statement->lefts.count ? statement->lefts.items[0].name->text : callee->name,
                            .sizes = NEW_ARRAY(arena, const Expr *, callee->sizes.count + 1),
                            .links = NEW_ARRAY(arena, Link, callee->tensors.count)},
                   .statement = statement,
                   .declared = syntax->is.name,
                   .arguments = NEW_ARRAY(arena, Argument, callee->parameters.count),
                   .fields = NEW_ARRAY(arena, Tensors, callee->parameters.count)};
  deal_arguments(&linker, given);
  refuse_aliases(&linker);
  find_sizes(&linker);
  link_parameters(&linker);
  splice(&linker.call);
  for (int at = 0; at < callee->parameters.count; at++) {
    const Left *left = linker.arguments[at].left;
    if (!left || is_dropped(&linker, left)) continue;
    if (statement->kind == STATEMENT_STORE)
      store_result(&linker, at);
    else if (statement->kind == STATEMENT_CARRY || left->subscripts.count)
      define_copy(&linker, at);
    else
      name_result(&linker, at);
  }
}

// The first subscript on the left that a result cannot have, or NULL.
static const Subscript *find_new_index(const Checker *checker, const Statement *statement) {
  FOR_EACH (Left, left, statement->lefts)
    FOR_EACH (Subscript, subscript, left.subscripts) {
      const bool is_step = subscript.name && !subscript.code.count && find_binding(checker, subscript.name->text);
      if (statement->kind == STATEMENT_STORE ? !is_step && !is_written_constant(checker, &subscript)
                                             : !is_step || subscript_at)
        return &left.subscripts.items[subscript_at];
    }
  return NULL;
}

// As in `y = f(x)`, where `f` is no function.
static bool stores_whole_tensor(const Checker *checker, const Statement *statement) {
  const Node *top = &LAST(statement->code);
  const Symbol *symbol = find_symbol(checker, statement->lefts.items->name->text);
  return top->kind == NODE_CALL && statement->kind == STATEMENT_STORE && symbol && symbol->tensor &&
         symbol->tensor->rank && !statement->lefts.items->subscripts.count &&
         !is_callable(checker, checker->file, top->token);
}

// A function of the same name is meant, unless the call has what only a kernel's can.
bool check_kernel_call(Checker *checker, const Statement *statement) {
  Arena *arena = checker->arena;
  const Node *top = &LAST(statement->code);
  const bool names_kernel = top->kind == NODE_CALL && is_declared(checker->file, SPACE_KERNEL, top->token->text);
  const Subscript *index = names_kernel ? find_new_index(checker, statement) : NULL;
  bool is_kernel = statement->lefts.count != 1 || stores_whole_tensor(checker, statement);
  if (is_kernel && !names_kernel) {
    Strings names = {0};
    list_declarations(arena, checker->file, SPACE_KERNEL, &names);
    if (top->kind == NODE_CALL)
      fail_at(arena, top->token->span, "unknown kernel '%s'%s", top->token->text,
              suggest_declaration(arena, top->token->text, names));
    fail_at(arena, top->span, "only a call of a kernel has %s",
            statement->lefts.count ? "several results" : "no result");
  }
  is_kernel |= names_kernel && !is_callable(checker, checker->file, top->token);
  if (is_kernel && index)
    fail_at(arena, index->span,
            "'%s' is a kernel, so its result is a whole tensor, or a part at the scan's index or at constants; only a "
            "function can be called for each value of an index",
            top->token->text);
  if (!names_kernel || index) return false;
  const Operands given = check_values(checker, (Code){statement->code.items, statement->code.count - 1, 0});
  FOR_EACH (Operand, operand, given) is_kernel |= operand.part || operand.label;
  if (is_kernel)
    inline_call(checker, statement, find_declaration(arena, checker->file, SPACE_KERNEL, top->token), given);
  else
    start_statement(checker);
  return is_kernel;
}
