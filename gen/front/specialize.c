// Checks the values that a kernel is specialized for, and takes over those of the kernels that it calls.
#include "gen/front/checker.h"

#include <string.h>

// Each variant of a caller is long, so it takes over fewer than it may ask for.
enum { MOST_INHERITED_VARIANTS = 8 };

static int64_t count_variants(const Kernel *kernel) {
  int64_t variants = 1;
  FOR_EACH (Tuples, tuples, kernel->specialized) variants *= greater(tuples.rows.count, 1);
  return variants;
}

static Tuples *find_tuples(const Kernel *kernel, int size) {
  FOR_EACH (Tuples, tuples, kernel->specialized)
    FOR_EACH (int, own, tuples.sizes)
      if (own == size) return &kernel->specialized.items[tuples_at];
  return NULL;
}

static void add_row(Kernel *kernel, Tuples *tuples, const int64_t *row) {
  Arena *arena = kernel->pool->arena;
  FOR_EACH (const int64_t *, other, tuples->rows)
    if (!memcmp(other, row, (size_t)tuples->sizes.count * sizeof *row)) return;
  PUSH(arena, tuples->rows, row);
  FOR_EACH (int, place, tuples->sizes) {
    CkgenSize *size = &kernel->sizes.items[place];
    int64_t *values = size->specialized ? (int64_t *)size->specialized : NEW_ARRAY(arena, int64_t, MAX_VARIANTS + 1);
    size->specialized = values;
    int at = 0;
    while (at < size->specialized_count && values[at] != row[place_at]) at++;
    if (at == size->specialized_count) values[size->specialized_count++] = row[place_at];
  }
}

static Tuples *open_tuples(Checker *checker, Names names) {
  Arena *arena = checker->arena;
  Kernel *kernel = checker->kernel;
  Integers sizes = {0};
  Map seen = {0};
  FOR_EACH (const Token *, name, names) {
    const Symbol *symbol = find_symbol(checker, name->text);
    if (!symbol) fail_unknown_name(checker, name, "");
    if (!symbol->size) fail_at(arena, name->span, "only a size can be specialized, and '%s' is not one", name->text);
    if (map_get(&seen, symbol)) fail_at(arena, name->span, "'%s' is named twice", name->text);
    map_put(arena, &seen, symbol, symbol);
    PUSH(arena, sizes, (int)integer_of(symbol->size));
  }
  FOR_EACH (int, size, sizes) {
    Tuples *earlier = find_tuples(kernel, size);
    if (!earlier) continue;
    if (earlier->sizes.count != sizes.count ||
        memcmp(earlier->sizes.items, sizes.items, (size_t)sizes.count * sizeof size) != 0)
      fail_at(arena, names.items[size_at]->span, "an earlier line specializes '%s' in another list of sizes",
              names.items[size_at]->text);
    return earlier;
  }
  PUSH(arena, kernel->specialized, (Tuples){.sizes = sizes});
  return &LAST(kernel->specialized);
}

static int64_t check_value(Checker *checker, const Token *token) {
  Node node = {.kind = token->kind == TOKEN_NAME ? NODE_NAME : NODE_INTEGER, .token = token, .span = token->span};
  if (token->kind == TOKEN_NAME && !find_declaration(checker->arena, checker->file, SPACE_CONSTANT, token))
    fail_at(checker->arena, token->span, "expected an integer, 0 or more, but found '%s'", token->text);
  const Expr *value = as_integer(checker, check_code(checker, (Code){&node, 1, 1}), "a size");
  if (!is_constant(value) || integer_of(value) < 0) fail_at(checker->arena, token->span, "a size is 0 or more");
  return integer_of(value);
}

void specialize(Checker *checker, const Statement *statement) {
  Tuples *tuples = open_tuples(checker, statement->sizes);
  const int width = statement->sizes.count;
  for (int first = 0; first < statement->values.count; first += width) {
    int64_t *row = NEW_ARRAY(checker->arena, int64_t, width);
    for (int at = 0; at < width; at++) row[at] = check_value(checker, statement->values.items[first + at]);
    add_row(checker->kernel, tuples, row);
    if (count_variants(checker->kernel) > MAX_VARIANTS)
      fail_at(checker->arena, statement->values.items[first]->span,
              "this asks for more than %d specialized variants, which is the limit", MAX_VARIANTS);
  }
}

void inherit_specializations(Checker *checker, const Kernel *callee, const Expr *const *sizes) {
  Kernel *kernel = checker->kernel;
  FOR_EACH (Tuples, theirs, callee->specialized) {
    Tuples own = {0};
    Map seen = {0};
    FOR_EACH (int, size, theirs.sizes) {
      const Expr *value = sizes[size];
      if (op_of(value) != OP_SIZE || map_get(&seen, value) || find_tuples(kernel, (int)integer_of(value))) break;
      map_put(checker->arena, &seen, value, value);
      PUSH(checker->arena, own.sizes, (int)integer_of(value));
    }
    if (own.sizes.count < theirs.sizes.count || count_variants(kernel) * theirs.rows.count > MOST_INHERITED_VARIANTS)
      continue;
    FOR_EACH (const int64_t *, row, theirs.rows) add_row(kernel, &own, row);
    PUSH(checker->arena, kernel->specialized, own);
  }
}
