// Parses the declarations of a spec. Each function sits under the rule that it reads.
#include "gen/front/parser.h"

// `max(a < b ? a : b, c)` and `max(i < n: x[i])` start alike. A reduction's brackets hold a `:` that no `?` claims.
static void mark_reductions(Arena *arena, Tokens tokens) {
  typedef struct {
    Token *token;
    int questions;
  } Bracket;
  VECTOR(Bracket) open = {0};
  for (Token *token = tokens.items; token->kind != TOKEN_END; token++) {
    if (token_is(token, "(") || token_is(token, "[")) PUSH(arena, open, (Bracket){token, 0});
    if (!open.count) continue;
    if (token_is(token, "?")) LAST(open).questions++;
    if (token_is(token, ":") && LAST(open).questions-- == 0) LAST(open).token->holds_binders = true;
    if (token_is(token, ")") || token_is(token, "]")) open.count--;
  }
}

// ":" dtype [ "[" exprs "]" ]
static ArraySyntax parse_array(Parser *parser, const Token *name, const char *what) {
  expect(parser, ":", format(parser->arena, "and a type after the %s's name", what));
  ArraySyntax array = {.name = name, .dtype = expect_name(parser, "a type")};
  const Token *opening = parser->next;
  if (!accept(parser, "[")) return array;
  do {
    const Token *first = parser->next;
    if (array.dimensions.count == CKGEN_MAX_RANK)
      fail_at(parser->arena, first->span, "'%s' has a rank above %d, which is the limit", name->text, CKGEN_MAX_RANK);
    PUSH(parser->arena, array.dimensions, parse_code(parser));
    PUSH(parser->arena, array.dimension_texts, text_since(parser, first));
  } while (accept(parser, ","));
  expect_closing(parser, "]", opening);
  return array;
}

// param = ( "in" | "out" | "inout" ) names ":" dtype [ "[" exprs "]" [ "strided" | "packed" ] ]
static void parse_parameters(Parser *parser, KernelSyntax *kernel) {
  static const char *directions[] = {[CKGEN_IN] = "in", [CKGEN_OUT] = "out", [CKGEN_INOUT] = "inout"};
  ParameterSyntax parameter = {.direction = CKGEN_IN};
  while (!accept(parser, directions[parameter.direction]))
    if (parameter.direction++ == CKGEN_INOUT)
      fail_expecting_word(parser, "'in', 'out' or 'inout'", directions, COUNT_OF(directions));
  const Names names = parse_names(parser, "the name of a parameter");
  parameter.array = parse_array(parser, names.items[0], "parameter");
  parameter.strided = parameter.array.dimensions.count && accept(parser, "strided");
  parameter.packed = accept(parser, "packed");
  if (parameter.packed && (parameter.direction != CKGEN_IN || !parameter.array.dimensions.count || parameter.strided))
    fail_at(parser->arena, parser->next[-1].span, "only an 'in' tensor that is not 'strided' can be 'packed'");
  if (!token_is(parser->next, ",") && !token_is(parser->next, ")"))
    fail_expecting_word(parser, "',' or ')' after a parameter", (const char *[]){"strided", "packed"}, 2);
  FOR_EACH (const Token *, name, names) {
    parameter.array.name = name;
    PUSH(parser->arena, kernel->parameters, parameter);
  }
}

static Declaration parse_name(Parser *parser, const char *what) {
  return (Declaration){expect_name(parser, what), parser->file, NULL};
}

// NAME "=" dtype
static TypeSyntax parse_type(Parser *parser, const char *context) {
  TypeSyntax type = {.is = parse_name(parser, "the name of a type")};
  expect(parser, "=", context);
  type.dtype = expect_name(parser, "a type");
  return type;
}

// NAME [ "(" NAME "=" dtype { "," NAME "=" dtype } ")" ]
// | ( "grad" | "saving" | "grad_saved" | "batch" ) "(" NAME "," names ")"
static void parse_derived_kernel(Parser *parser, KernelSyntax *kernel) {
  kernel->origin = expect_name(parser, "the name of a kernel, or 'grad'");
  const Token *opening = parser->next;
  if (!accept(parser, "(")) return;
  static const char *const words[] = {[DERIVES_GRADIENT] = "grad",
                                      [DERIVES_SAVING] = "saving",
                                      [DERIVES_FROM_SAVED] = "grad_saved",
                                      [DERIVES_BATCH] = "batch"};
  int word = 0;
  while (word < COUNT_OF(words) && !token_is(kernel->origin, words[word])) word++;
  if (word < COUNT_OF(words) && parser->next->kind == TOKEN_NAME && !token_is(parser->next + 1, "=")) {
    kernel->derivation = (Derivation)word;
    kernel->origin = parser->next++;
    expect(parser, ",",
           word == DERIVES_BATCH ? "and the inputs that differ within the batch"
                                 : "and the inputs to differentiate by");
    kernel->chosen = parse_names(parser, "the name of an input");
  } else {
    do
      PUSH(parser->arena, kernel->types, parse_type(parser, "after the type's name, or else grad(KERNEL, INPUT, ...)"));
    while (accept(parser, ","));
  }
  expect_closing(parser, ")", opening);
}

// "kernel" NAME [ "[" names "]" ] "(" param { "," param } [ "," ] ")" body | "kernel" NAME "=" derived
static const KernelSyntax *parse_kernel(Parser *parser) {
  KernelSyntax *kernel = NEW(parser->arena, KernelSyntax);
  kernel->is = parse_name(parser, "the name of the kernel");
  const Token *opening = parser->next;
  if (accept(parser, "=")) {
    parse_derived_kernel(parser, kernel);
    return kernel;
  }
  if (accept(parser, "[")) {
    kernel->sizes = parse_names(parser, "the name of a size");
    expect_closing(parser, "]", opening);
  }
  opening = parser->next;
  expect(parser, "(", "before the kernel's parameters");
  do parse_parameters(parser, kernel);
  while (accept(parser, ",") && !token_is(parser->next, ")"));
  expect_closing(parser, ")", opening);
  parse_body(parser, kernel, NULL);
  return kernel;
}

// "fn" NAME "(" names ")" "=" expr
static const FunctionSyntax *parse_function(Parser *parser) {
  FunctionSyntax *function = NEW(parser->arena, FunctionSyntax);
  function->is = parse_name(parser, "the name of the function");
  const Token *opening = parser->next;
  expect(parser, "(", "after the function's name");
  function->parameters = parse_names(parser, "the name of an argument");
  expect_closing(parser, ")", opening);
  expect(parser, "=", "before the function's value");
  function->body = parse_code(parser);
  return function;
}

// "const" NAME "=" expr | "const" NAME ":" dtype "[" exprs "]" "=" "[" exprs [ "," ] "]"
static const FunctionSyntax *parse_constant(Parser *parser) {
  FunctionSyntax *constant = NEW(parser->arena, FunctionSyntax);
  constant->is = parse_name(parser, "the name of the constant");
  ArraySyntax *table = token_is(parser->next, ":") ? NEW(parser->arena, ArraySyntax) : NULL;
  if (table) *table = parse_array(parser, constant->is.name, "table");
  if (table && !table->dimensions.count)
    fail_at(parser->arena, table->dtype->span, "only a table has a type, and then a shape too; a number has neither");
  constant->table = table;
  expect(parser, "=", "before the constant's value");
  const Token *opening = parser->next;
  if (!table) {
    if (token_is(opening, "["))
      fail_at(parser->arena, opening->span, "a table needs a type and a shape, as in 'const %s: f32[4] = [...]'",
              constant->is.name->text);
    constant->body = parse_code(parser);
    return constant;
  }
  expect(parser, "[", "before the table's elements");
  do {
    if (token_is(parser->next, "["))
      fail_at(parser->arena, parser->next->span, "a table is written flat, in row-major order");
    parse_expression(parser, &constant->body);
    PUSH(parser->arena, constant->ends, constant->body.count);
  } while (accept(parser, ",") && !token_is(parser->next, "]"));
  expect_closing(parser, "]", opening);
  return constant;
}

// "record" NAME "{" field { "," field } [ "," ] "}", where field = names ":" dtype [ "[" exprs "]" ]
static const TypeSyntax *parse_record(Parser *parser) {
  TypeSyntax *record = NEW(parser->arena, TypeSyntax);
  record->is = parse_name(parser, "the name of the record");
  const Token *opening = parser->next;
  expect(parser, "{", "before the record's fields");
  do {
    const Names names = parse_names(parser, "the name of a field");
    ArraySyntax field = parse_array(parser, names.items[0], "field");
    FOR_EACH (const Token *, name, names) {
      field.name = name;
      PUSH(parser->arena, record->fields, field);
    }
  } while (accept(parser, ",") && !token_is(parser->next, "}"));
  if (parser->next->kind == TOKEN_NAME) fail_expecting(parser, "',' between two fields");
  expect_closing(parser, "}", opening);
  return record;
}

static void declare(Parser *parser, Space space, const char *what, const Declaration *declaration) {
  Arena *arena = parser->arena;
  const Token *name = declaration->name;
  const Declaration *earlier = map_get_name(&parser->file->names[space], name->text);
  if (earlier)
    fail_with_note(arena, name->span, format(arena, "%s '%s' is defined twice", what, name->text), earlier->name->span,
                   "it was first defined here");
  ((Declaration *)declaration)->end = parser->next;
  map_put_name(arena, &parser->file->names[space], name->text, declaration);
}

// "import" STRING | "type" NAME "=" dtype | record | constant | function | kernel
static void parse_declaration(Parser *parser) {
  static const char *words[] = {"kernel", "fn", "type", "const", "record", "import"};
  Arena *arena = parser->arena;
  File *file = parser->file;
  if (accept(parser, "import")) {
    if (parser->next->kind != TOKEN_STRING) fail_expecting(parser, "a file's name in double quotes");
    PUSH(arena, file->imports, parser->next++);
  } else if (accept(parser, "type")) {
    TypeSyntax *type = NEW(arena, TypeSyntax);
    *type = parse_type(parser, "after the type's name");
    PUSH(arena, file->types, type);
    declare(parser, SPACE_TYPE, "type", &type->is);
  } else if (accept(parser, "record")) {
    PUSH(arena, file->types, parse_record(parser));
    declare(parser, SPACE_TYPE, "type", &LAST(file->types)->is);
  } else if (accept(parser, "const")) {
    PUSH(arena, file->functions, parse_constant(parser));
    declare(parser, SPACE_CONSTANT, "constant", &LAST(file->functions)->is);
  } else if (accept(parser, "fn")) {
    PUSH(arena, file->functions, parse_function(parser));
    declare(parser, SPACE_FUNCTION, "function", &LAST(file->functions)->is);
  } else if (accept(parser, "kernel")) {
    PUSH(arena, file->kernels, parse_kernel(parser));
    declare(parser, SPACE_KERNEL, "kernel", &LAST(file->kernels)->is);
  } else {
    fail_expecting_word(parser, "'kernel', 'fn', 'type', 'const', 'record' or 'import'", words, COUNT_OF(words));
  }
}

File *parse(Arena *arena, const Source *source) {
  const Tokens tokens = lex(arena, source);
  mark_reductions(arena, tokens);
  Parser parser = {.arena = arena, .file = NEW(arena, File), .next = tokens.items};
  parser.file->source = source;
  PUSH(arena, parser.file->visible, parser.file);
  PUSH(arena, parser.file->distances, 0);
  while (parser.next->kind != TOKEN_END) parse_declaration(&parser);
  return parser.file;
}
