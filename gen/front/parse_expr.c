// Parses expressions into postfix code. Recursion follows brackets and prefix operators only, and counts its depth.
#include "gen/front/parser.h"

typedef enum { LEVEL_NONE, LEVEL_OR, LEVEL_AND, LEVEL_COMPARE, LEVEL_BITS, LEVEL_SUM, LEVEL_PRODUCT } Level;

typedef struct {
  const char *text;
  Op op;
  Level level;
} Operator;

static const Operator *binary_operator(const Token *token) {
  static const Operator table[] = {
      {"+", OP_ADD, LEVEL_SUM},          {"-", OP_SUBTRACT, LEVEL_SUM},
      {"*", OP_MULTIPLY, LEVEL_PRODUCT}, {"/", OP_DIVIDE, LEVEL_PRODUCT},
      {"%", OP_MODULO, LEVEL_PRODUCT},   {"//", OP_FLOOR_DIVIDE, LEVEL_PRODUCT},
      {"|", OP_BIT_OR, LEVEL_BITS},      {"&", OP_BIT_AND, LEVEL_BITS},
      {"<<", OP_SHIFT_LEFT, LEVEL_BITS}, {">>", OP_SHIFT_RIGHT, LEVEL_BITS},
      {"<", OP_LESS, LEVEL_COMPARE},     {"<=", OP_LESS_EQUAL, LEVEL_COMPARE},
      {">", OP_GREATER, LEVEL_COMPARE},  {">=", OP_GREATER_EQUAL, LEVEL_COMPARE},
      {"==", OP_EQUAL, LEVEL_COMPARE},   {"!=", OP_NOT_EQUAL, LEVEL_COMPARE},
      {"&&", OP_AND, LEVEL_AND},         {"||", OP_OR, LEVEL_OR},
      {"^", OP_BIT_XOR, LEVEL_BITS},
  };
  for (int at = 0; at < COUNT_OF(table) && token->kind == TOKEN_SYMBOL; at++)
    if (token_is(token, table[at].text)) return &table[at];
  return NULL;
}

static void nest(Parser *parser, Code *code, void (*parse_inner)(Parser *, Code *)) {
  if (++parser->depth > MAX_NESTING)
    fail_at(parser->arena, parser->next[-1].span, "this is nested more than %d deep, which is the limit", MAX_NESTING);
  parse_inner(parser, code);
  parser->depth--;
}

static void add_node(Parser *parser, Code *code, const Token *first, Node node) {
  node.span = span_since(parser, first);
  PUSH(parser->arena, *code, node);
}

// exprs, up to the bracket that matches the token just read. In a call, each may follow NAME "=".
static int parse_list(Parser *parser, Code *code, const char *closing) {
  Token *opening = parser->next - 1;
  int count = 0;
  opening->tight_before = true;
  if (!token_is(parser->next, ")")) {
    do {
      const Token *first = parser->next;
      const bool is_labelled = *closing == ')' && first->kind == TOKEN_NAME && token_is(first + 1, "=");
      if (is_labelled) parser->next += 2;
      nest(parser, code, parse_expression);
      if (is_labelled) add_node(parser, code, first, (Node){.kind = NODE_LABEL, .token = first, .count = 1});
      count++;
    } while (accept(parser, ","));
  }
  expect_closing(parser, closing, opening);
  return count;
}

// ( "sum" | "prod" | "max" | "min" | "argmax" ) "(" binders ":" expr ")"
static void parse_reduction(Parser *parser, Code *code, const Token *name) {
  Token *opening = parser->next - 1;
  Node node = {.kind = NODE_REDUCE, .token = name};
  Strings names = {0};
  for (Reduction reduction = REDUCE_SUM; reduction <= REDUCE_ARGMAX; reduction++) {
    PUSH(parser->arena, names, reduction_name(reduction));
    if (token_is(name, reduction_name(reduction))) node.reduction = reduction;
  }
  static const char *const idioms[][2] = {{"mean", "sum(i: x[i]) / N"},
                                          {"argmin", "argmax(i: -x[i])"},
                                          {"logsumexp", "top + log(sum(i: exp(x[i] - top))), with top = max(i: x[i])"},
                                          {"any", "max(i: x[i] != 0)"},
                                          {"all", "min(i: x[i] != 0)"}};
  for (int at = 0; at < COUNT_OF(idioms); at++)
    if (token_is(name, idioms[at][0]))
      fail_at(parser->arena, name->span, "'%s' is not a reduction; write %s", name->text, idioms[at][1]);
  if (!node.reduction)
    fail_at(parser->arena, name->span, "'%s' is not a reduction, so it takes no ':'%s", name->text,
            suggestion(parser->arena, name->text, names));
  do {
    const Token *binder = expect_name(parser, "the name of an index");
    if (token_is(parser->next, "<="))
      fail_at(parser->arena, parser->next->span, "an index runs to below its extent; write '%s < ... + 1'",
              binder->text);
    const bool is_range = accept(parser, "in"), bounded = is_range || accept(parser, "<");
    if (bounded) nest(parser, code, parse_expression);
    if (is_range && !accept_tight(parser, "..")) fail_expecting(parser, "'..' and the end of the range");
    if (is_range) nest(parser, code, parse_expression);
    add_node(parser, code, binder, (Node){.kind = NODE_BIND, .token = binder, .count = bounded + is_range});
    node.count++;
  } while (accept(parser, ","));
  opening->tight_before = parser->next->tight_before = true;
  expect(parser, ":", "after the indices of a reduction");
  nest(parser, code, parse_expression);
  expect_closing(parser, ")", opening);
  add_node(parser, code, name, node);
}

static int parse_subscripts(Parser *parser, Code *code) {
  const int count = accept(parser, "[") ? parse_list(parser, code, "]") : 0;
  if (token_is(parser->next, "["))
    fail_at(parser->arena, parser->next->span, "all subscripts go in one pair of brackets, as in x[i, j]");
  return count;
}

// primary = INT | REAL | NAME [ "[" exprs "]" ] [ "." NAME [ "[" exprs "]" ] ] | NAME "(" exprs ")" | "(" expr ")"
//         | reduction
static void parse_primary(Parser *parser, Code *code) {
  const Token *first = parser->next;
  Node node = {.kind = NODE_NAME, .token = first};
  if (accept(parser, "(")) {
    nest(parser, code, parse_expression);
    expect_closing(parser, ")", first);
    LAST(*code).span = span_since(parser, first);
    return;
  }
  if (first->kind == TOKEN_INTEGER || first->kind == TOKEN_REAL) {
    node.kind = first->kind == TOKEN_INTEGER ? NODE_INTEGER : NODE_REAL;
    parser->next++;
  } else {
    if (token_is(first, ":") && (token_is(first - 1, "[") || token_is(first - 1, ",")))
      fail_at(parser->arena, first->span, "there are no slices; name an index, as in sum(d: x[n, d])");
    expect_name(parser, "an expression");
    if (token_is(parser->next, "[")) {
      node.kind = NODE_READ;
      node.count = parse_subscripts(parser, code);
    } else if (accept(parser, "(")) {
      if (first[1].holds_binders) {
        parse_reduction(parser, code, first);
        return;
      }
      node.kind = NODE_CALL;
      node.count = parse_list(parser, code, ")");
    }
  }
  add_node(parser, code, first, node);
  if ((node.kind != NODE_NAME && node.kind != NODE_READ) || !accept_tight(parser, ".")) return;
  node = (Node){.kind = NODE_FIELD, .token = expect_name(parser, "the name of a field")};
  if (token_is(parser->next, "(") && token_is(first + 1, "."))
    fail_at(parser->arena, first->span, "a function belongs to no module or value; write %s(...)", node.token->text);
  node.count = parse_subscripts(parser, code);
  add_node(parser, code, first, node);
}

// unary = ( "-" | "!" | "~" ) unary | primary [ "??" unary ]
static void parse_unary(Parser *parser, Code *code) {
  Token *first = parser->next;
  if (accept(parser, "-") || accept(parser, "!") || accept(parser, "~")) {
    first->tight_after = true;
    nest(parser, code, parse_unary);
    const Op op = token_is(first, "-") ? OP_NEGATE : token_is(first, "~") ? OP_BIT_XOR : OP_NOT;
    add_node(parser, code, first, (Node){.kind = NODE_OPERATOR, .token = first, .count = 1, .op = op});
    return;
  }
  parse_primary(parser, code);
  const Token *mark = parser->next;
  if (!accept(parser, "??")) return;
  if (LAST(*code).kind != NODE_READ && LAST(*code).kind != NODE_FIELD)
    fail_at(parser->arena, mark->span, "'?\?' needs a tensor read on its left, as in x[i - 1] ?? 0");
  LAST(*code).guarded = true;
  nest(parser, code, parse_unary);
  add_node(parser, code, first, (Node){.kind = NODE_FALLBACK, .token = mark, .count = 2});
}

// Parses operators above `floor`. `*previous` is the last binary operator within the same brackets.
static void parse_binary(Parser *parser, Code *code, Level floor, const Operator **previous) {
  const Token *first = parser->next;
  parse_unary(parser, code);
  Level last = LEVEL_NONE;
  for (const Operator *binary; (binary = binary_operator(parser->next)) && binary->level > floor;) {
    const Token *token = parser->next++;
    if (*previous && *previous != binary && ((*previous)->level == LEVEL_BITS || binary->level == LEVEL_BITS))
      fail_at(parser->arena, token->span, "'%s' beside '%s' needs parentheses%s", binary->text, (*previous)->text,
              binary->op == OP_BIT_XOR || (*previous)->op == OP_BIT_XOR ? "; " POWER_ADVICE : "");
    if (last == LEVEL_COMPARE && binary->level == LEVEL_COMPARE)
      fail_at(parser->arena, token->span, "comparisons do not chain; join them with '&&'");
    if (binary->op == OP_MULTIPLY && token_is(parser->next, "*"))
      fail_at(parser->arena, token->span, "there is no '**'; write a power as pow(x, y)");
    *previous = binary;
    last = binary->level;
    parse_binary(parser, code, binary->level, previous);
    add_node(parser, code, first, (Node){.kind = NODE_OPERATOR, .token = token, .count = 2, .op = binary->op});
  }
}

// expr = { binary "?" expr ":" } binary
void parse_expression(Parser *parser, Code *code) {
  Names pending = {0}; // the first token and the `?` of each open choice
  for (;;) {
    const Token *first = parser->next;
    const Operator *previous = NULL;
    parse_binary(parser, code, LEVEL_NONE, &previous);
    if (!accept(parser, "?")) break;
    PUSH(parser->arena, pending, first);
    PUSH(parser->arena, pending, parser->next - 1);
    nest(parser, code, parse_expression);
    expect(parser, ":", "to go with the '?'");
  }
  while (pending.count) {
    const Node node = {.kind = NODE_OPERATOR, .token = POP(pending), .count = 3, .op = OP_SELECT};
    add_node(parser, code, POP(pending), node);
  }
}

Code parse_code(Parser *parser) {
  Code code = {0};
  parse_expression(parser, &code);
  return code;
}
