// Takes the small elements of a block from chunks of 16 bytes. With a row in each lane, the chunks of all the rows are
// loaded and turned together, which costs about as much as fetching a single element from each.
#include "gen/ir/poly.h"
#include "gen/rewrite/dots.h"

// The bytes that some reads take at constant distances from one place.
typedef struct {
  const Tensor *tensor;
  const Expr *operands[MAX_OPERANDS]; // of a read at that place
  int64_t begin, end;                 // of those that are sure to be within the tensor
  VECTOR(int64_t) chunks;             // where each starts
} Reach;

typedef struct {
  const Expr *node;
  Reach *reach;
  int64_t offset;
  int bytes;
} Piece;

typedef struct {
  const Kernel *kernel;
  Pool *pool;
  Map reaches; // by tensor and operands
  VECTOR(Piece) pieces;
  Map values; // by a piece's node: what takes its place
} Chunker;

static int64_t constant_term(Pool *pool, const Expr *subscript) {
  Map zeros = {0};
  FOR_EACH (const Index *, index, subscript->free) map_put(pool->arena, &zeros, index, expr_integer(pool, 0));
  const Expr *rest = substitute_indices(pool, &zeros, subscript);
  return range_within(rest->range, 0, INT32_MAX) && is_constant(rest) ? integer_of(rest) : 0;
}

static void add_piece(Chunker *chunker, const Expr *node, const Expr *read) {
  Pool *pool = chunker->pool;
  const Tensor *own = read->head.tensor, *tensor = own->is_view ? chunker->kernel->tensors.items[own->owner] : own;
  const int size = ckgen_dtype(own->dtype)->bytes, last = own->rank;
  const Expr *place = read->operands[last], *length = own->dimensions[last - 1];
  if (size > WORD_BYTES || place->reads || (own->is_view && !is_constant(place) && size > 1)) return;
  const int64_t offset = constant_term(pool, place);
  const Expr *key[MAX_OPERANDS + 1] = {0};
  for (int at = 0; at < last; at++) key[at] = read->operands[at];
  key[last] = poly_canonical(pool, expr_with_integer(pool, OP_SUBTRACT, place, offset));
  key[MAX_OPERANDS] = (const Expr *)tensor;
  void **known = map_place(pool->arena, &chunker->reaches, key, sizeof key);
  if (!*known) {
    Reach *reach = *known = NEW(pool->arena, Reach);
    *reach = (Reach){.tensor = tensor, .begin = INT64_MAX};
    for (int at = 0; at <= last; at++) reach->operands[at] = key[at];
  }
  const Piece piece = {node, *known, offset * size, node == read ? size : WORD_BYTES};
  const bool has_row = is_constant(place) && range_within(length->range, offset + 1, INT32_MAX);
  piece.reach->begin = has_row ? 0 : lesser(piece.reach->begin, piece.offset);
  piece.reach->end = greater(piece.reach->end, has_row ? length->range.low * size : piece.offset + piece.bytes);
  PUSH(pool->arena, chunker->pieces, piece);
}

static bool holds(int64_t chunk, Piece piece) {
  const int64_t within = piece.offset - chunk;
  return within >= 0 && within < CHUNK_BYTES && within % WORD_BYTES + piece.bytes <= WORD_BYTES;
}

// The start of a chunk that has the piece within one of its words; or -1.
static int64_t find_chunk(Arena *arena, Piece piece) {
  Reach *reach = piece.reach;
  FOR_EACH (int64_t, chunk, reach->chunks)
    if (holds(chunk, piece)) return chunk;
  const int unit = ckgen_dtype(reach->tensor->dtype)->bytes;
  for (int64_t chunk = piece.offset; chunk >= reach->begin && chunk > piece.offset - CHUNK_BYTES; chunk -= unit) {
    if (chunk + CHUNK_BYTES > reach->end || !holds(chunk, piece)) continue;
    PUSH(arena, reach->chunks, chunk);
    return chunk;
  }
  return -1;
}

// In interleaved rows, the start of the whole word that has a smaller piece; or -1.
static int64_t find_word(Piece piece) {
  const Tensor *tensor = piece.reach->tensor;
  const int64_t lead = tensor->packing.lead, word = piece.offset - (piece.offset - lead) % WORD_BYTES;
  return is_constant(piece.reach->operands[tensor->rank]) && piece.bytes < WORD_BYTES && piece.offset >= lead &&
                 word + WORD_BYTES <= piece.reach->end
             ? word
             : -1;
}

static void place_piece(Chunker *chunker, Piece piece) {
  Pool *pool = chunker->pool;
  const Tensor *tensor = piece.reach->tensor;
  const int64_t chunk = tensor->packing.outer ? find_word(piece) : find_chunk(pool->arena, piece),
                within = piece.offset - chunk;
  if (chunk < 0) return;
  const Expr *subscripts[CKGEN_MAX_RANK];
  for (int at = 0; at < tensor->rank; at++) subscripts[at] = piece.reach->operands[1 + at];
  subscripts[tensor->rank - 1] =
      expr_with_integer(pool, OP_ADD, subscripts[tensor->rank - 1], chunk / ckgen_dtype(tensor->dtype)->bytes);
  const Expr *value = expr_chunk_word(pool, expr_read(pool, tensor, piece.reach->operands[0], subscripts),
                                      tensor->packing.outer ? -1 : (int)within / WORD_BYTES);
  if (op_of(piece.node) == OP_READ) {
    value = expr_with_integer(pool, OP_SHIFT_RIGHT, value, 8 * (within % WORD_BYTES));
    const int64_t mask = (INT64_C(1) << 8 * piece.bytes) - 1;
    if (value->range.high > mask && piece.node->head.tensor->dtype != CKGEN_F16)
      value = expr_with_integer(pool, OP_BIT_AND, value, mask);
    value = element_from_bits(pool, piece.node->head.tensor, value);
    expr_suggest_name(value, piece.node->hint ? piece.node->hint : piece.node->head.tensor->name, true);
  }
  map_put(pool->arena, &chunker->values, piece.node, value);
}

static const Expr *replace_piece(void *data, const Expr *old, const Expr *const *operands) {
  (void)operands;
  const Expr *value = map_get(data, old);
  // A lone word keeps its own read, whatever becomes of other uses of that.
  return value || op_of(old) != OP_WORD ? value : old;
}

const Expr *read_in_chunks(const Kernel *kernel, const Expr *body, Indices rows) {
  Chunker chunker = {.kernel = kernel, .pool = kernel->pool};
  const Exprs nodes = postorder(kernel->pool->arena, &body, 1);
  // Whole words come first, since they leave less choice.
  for (int takes_words = 1; takes_words >= 0; takes_words--)
    FOR_EACH (const Expr *, node, nodes) {
      const Expr *read = takes_words && op_of(node) == OP_WORD ? node->operands[0] : node;
      const Tensor *tensor = (read != node) == takes_words ? read->head.tensor : NULL;
      if (tensor && tensor->role == ROLE_IN && tensor->rank > 1 && mentions_any(read, rows) &&
          !mentions_any(read->operands[tensor->rank], rows))
        add_piece(&chunker, node, read);
    }
  FOR_EACH (Piece, piece, chunker.pieces) place_piece(&chunker, piece);
  return rewrite(&(Rewriter){.pool = kernel->pool, .rule = replace_piece, .data = &chunker.values}, body);
}
