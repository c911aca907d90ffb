// Each piece gets the form that suits it alone. What suits a product depends most on how many rows reuse its weights,
// so the classes are for one row, for several and for many, and the rows of the first product tell them apart.
#include "gen/map/programs.h"

#include "gen/ir/contraction.h"
#include "gen/rewrite/pairs.h"
#include "gen/rewrite/pieces.h"

#include <math.h>

enum {
  FEWEST_PRODUCTS = 5, // the search of the whole tries fewer one by one
  MOST_PRODUCTS = 256, // each piece takes time for every tensor
  MOST_PRODUCTS_OF_PAIRS = 7,
  EFFORT_FOR_A_PIECE = 100000,
  SEVERAL_ROWS = 8,
  MANY_ROWS = 256,
  USUAL_SIDE = 2048, // of a matrix of weights
};

static const double WORTH_A_CLASS = 0.9;

bool is_program(const Kernel *kernel, const Machine *machine, bool is_test) {
  const int products = machine->register_bytes && !machine->workers ? list_products(kernel).count : 0;
  // The tiles of one layer's pairs are nearly all of its kernel, and gain from a search of the whole.
  for (int place = 0;
       !is_test && products <= MOST_PRODUCTS_OF_PAIRS && products >= FEWEST_PRODUCTS && place < kernel->stages.count;
       place++)
    if (find_pairs(kernel, place, &(Pairs){0})) return false;
  return products >= (is_test ? 1 : FEWEST_PRODUCTS) && products <= MOST_PRODUCTS;
}

typedef struct {
  Arena *arena;
  Pieces pieces;
  Assumptions assumptions;
  const Expr *rows;
  int64_t *sizes; // of a usual call
  int64_t most_effort;
} Program;

// Samples -------------------------------------------------------------------------------------------------------------

static Integers list_sizes(Arena *arena, const Expr *extent) {
  const Exprs nodes = postorder(arena, &extent, 1);
  Integers sizes = {0};
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_SIZE) PUSH(arena, sizes, (int)integer_of(node));
  return sizes;
}

// The sizes that have no value yet get one each, so that the extent comes near to its target.
static void fill_sizes(const Program *program, int64_t *sizes, const Expr *extent, double target) {
  const Integers all = list_sizes(program->arena, extent);
  Integers open = {0};
  FOR_EACH (int, size, all)
    if (!sizes[size]) PUSH(program->arena, open, size);
  FOR_EACH (int, size, open) sizes[size] = 1;
  FOR_EACH (int, size, open) {
    const Assumptions own = assume_sizes(program->arena, program->assumptions, sizes);
    const double left = target / fmax(typical_value(&own, extent), 1);
    sizes[size] = (int64_t)exp2(round(log2(fmax(left, 1)) / (open.count - size_at)));
  }
}

static void find_usual_sizes(Program *program, Stages products) {
  const Kernel *kernel = program->assumptions.kernel;
  program->sizes = NEW_ARRAY(program->arena, int64_t, kernel->sizes.count);
  fill_sizes(program, program->sizes, program->rows, MANY_ROWS);
  FOR_EACH (const Stage *, product, products)
    FOR_EACH (const Index *, axis, product->axes) fill_sizes(program, program->sizes, axis->extent, USUAL_SIDE);
}

// The last size of the rows has nearly all of them, as a sequence has more tokens than a batch has sequences.
static Assumptions with_rows(const Program *program, int rows) {
  const Integers own = list_sizes(program->arena, program->rows);
  const int count = program->assumptions.kernel->sizes.count;
  int64_t *sizes = NEW_ARRAY(program->arena, int64_t, count);
  for (int at = 0; at < count; at++) sizes[at] = program->sizes[at];
  FOR_EACH (int, size, own) sizes[size] = size_at < own.count - 1;
  fill_sizes(program, sizes, program->rows, rows);
  return assume_sizes(program->arena, program->assumptions, sizes);
}

// Classes -------------------------------------------------------------------------------------------------------------

typedef struct {
  Arena *arena;
  Assumptions assumptions;
  int64_t most_effort;
  bool is_general; // so its forms must be right for every call
} Call;

static Form rewrite_piece(const void *data, const Kernel *piece) {
  const Call *call = data;
  Assumptions assumptions = call->assumptions;
  assumptions.effort = NEW(call->arena, int64_t);
  Class class = {.mapping = map_form(call->arena, piece, assumptions)};
  class = rewrite_class(call->arena, class, FOR_EVERY_CALL, call->most_effort);
  if (!call->is_general) class = rewrite_class(call->arena, class, FOR_A_CLASS, call->most_effort);
  return (Form){class.mapping.assumptions.kernel, class.needs};
}

static Class map_pieces(const Program *program, int rows, const char *purpose) {
  const Call call = {program->arena, with_rows(program, rows), program->most_effort, !purpose};
  const Form form = rewrite_pieces(program->pieces, rewrite_piece, &call);
  return (Class){.mapping = map_form(program->arena, form.kernel, call.assumptions), purpose, form.needs};
}

static double score_with_rows(const Program *program, const Class *class, int rows) {
  Assumptions assumptions = with_rows(program, rows);
  assumptions.kernel = class->mapping.assumptions.kernel;
  return score(&assumptions, &class->mapping.whole);
}

// It serves from the fewest rows at which it beats the class before.
static void try_class(const Program *program, Decisions *decisions, int rows, const char *purpose) {
  Pool *pool = program->pieces.kernel->pool;
  Class class = map_pieces(program, rows, purpose);
  const Class *rival = &LAST(decisions->classes);
  if (score_with_rows(program, &class, rows) > WORTH_A_CLASS * score_with_rows(program, rival, rows)) return;
  while (rows > 2 && score_with_rows(program, &class, rows / 2) < score_with_rows(program, rival, rows / 2)) rows /= 2;
  const Expr *enough = is_constant(program->rows)
                           ? expr_truth(pool, true)
                           : expr_binary(pool, OP_GREATER_EQUAL, program->rows, expr_integer(pool, rows - rows / 4));
  class.needs = both_needs(pool, enough, class.needs);
  add_class(program->arena, decisions, class, (Box){0});
}

// Pieces would store the values of pairs whole, so those are tiled before the kernel is cut.
static void serve_pairs(Program program, const Kernel *kernel, Decisions *decisions) {
  const Machine *machine = program.assumptions.machine;
  const Form form = with_many_pairs_in_tiles(kernel, machine, 0);
  if (!form.kernel) return;
  program.pieces = cut_into_pieces(form.kernel);
  program.assumptions = assume(program.arena, program.pieces.kernel, machine, program.assumptions.scan_steps);
  Class class = map_pieces(&program, MANY_ROWS, "pairs");
  class.needs = both_needs(kernel->pool, both_needs(kernel->pool, form.needs, class.needs),
                           has_whole_steps(kernel->pool, class.mapping.whole.roots));
  add_class(program.arena, decisions, class, (Box){0});
}

Decisions map_program(Arena *arena, Assumptions assumptions, bool is_test) {
  Program program = {.arena = arena,
                     .most_effort = is_test ? EVERY_EFFORT : EFFORT_FOR_A_PIECE,
                     .pieces = cut_into_pieces(assumptions.kernel)};
  program.assumptions = assume(arena, program.pieces.kernel, assumptions.machine, assumptions.scan_steps);
  const Stages products = list_products(program.pieces.kernel);
  Contraction first;
  const bool has_rows = products.count && find_contraction(arena, products.items[0], &first);
  program.rows = has_rows ? first.row->extent : expr_integer(assumptions.kernel->pool, 1);
  find_usual_sizes(&program, products);
  Decisions decisions = {0};
  PUSH(arena, decisions.classes, map_pieces(&program, 1, NULL));
  if (is_test) {
    add_class(arena, &decisions, map_pieces(&program, MANY_ROWS, "many"), (Box){0});
    return decisions;
  }
  if (!is_constant(program.rows) && !assumptions.kernel->is_fallback)
    try_class(&program, &decisions, SEVERAL_ROWS, "several");
  try_class(&program, &decisions, MANY_ROWS, "many");
  serve_pairs(program, assumptions.kernel, &decisions);
  return decisions;
}
