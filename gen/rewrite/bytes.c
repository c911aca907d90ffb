// Computes four small integers at once, in the bytes of one word. It walks their expressions together, and where those
// are alike and no byte can carry into the next, one operation serves for all: adjacent reads are one word, a field of
// each byte is a shift and a mask, and a table of 16 is a shuffle. Any others are computed one by one and joined.
#include "gen/ir/poly.h"
#include "gen/rewrite/dots.h"

enum { DEEPEST = 12, TABLE_BYTES = 16, SIGN = 128 };

static const int64_t EACH_BYTE = 0x01010101;

typedef struct {
  const Expr *of[WORD_BYTES];
} Four;

// Each byte of `(word >> shift) & mask` is an element plus `bias`. The shift and the mask wait, as the next may merge
// with them.
typedef struct {
  const Expr *word; // NULL if the elements could not be packed
  int shift;        // to the left if it is negative
  int64_t mask;     // for each byte
  int64_t bias;
} Bytes;

static Bytes bytes_of(const Expr *word, int64_t bias) { return (Bytes){word, 0, UINT8_MAX, bias}; }

static const Expr *low_word(Pool *pool, const Expr *value) {
  return range_within(value->range, 0, UINT32_MAX) ? value : expr_on_words(pool, OP_BITS, ANY_WORD, &value);
}

static const Expr *with_each(Pool *pool, Op op, const Expr *word, int64_t byte) {
  return low_word(pool, expr_with_integer(pool, op, word, byte * EACH_BYTE));
}

static const Expr *word_of(Pool *pool, Bytes bytes) {
  const Expr *word = expr_with_integer(pool, bytes.shift < 0 ? OP_SHIFT_LEFT : OP_SHIFT_RIGHT, bytes.word,
                                       bytes.shift < 0 ? -bytes.shift : bytes.shift);
  return bytes.mask == UINT8_MAX ? word : with_each(pool, OP_BIT_AND, word, bytes.mask);
}

const Expr *flip_signs(Pool *pool, const Expr *word) {
  if (op_of(word) == OP_LOOK_UP) {
    const Expr *entries[CHUNK_WORDS];
    for (int at = 0; at < CHUNK_WORDS; at++) entries[at] = flip_signs(pool, word->operands[0]->operands[at]);
    return expr_on_words(pool, OP_LOOK_UP, ANY_WORD,
                         (const Expr *[]){expr_on_words(pool, OP_QUAD, ANY_WORD, entries), word->operands[1]});
  }
  const bool is_flipped = op_of(word) == OP_BIT_XOR && is_integer_constant(word->operands[1], SIGN * EACH_BYTE);
  return is_flipped ? word->operands[0] : with_each(pool, OP_BIT_XOR, word, SIGN);
}

const Expr *alternate_bytes(Pool *pool, const Expr *word, int first) {
  return expr_with_integer(pool, OP_BIT_AND, expr_with_integer(pool, OP_SHIFT_RIGHT, word, INT64_C(8) * first),
                           0x00FF00FF);
}

static const Expr *with_bias(Pool *pool, Bytes bytes, int64_t bias) {
  const Expr *word = word_of(pool, bytes);
  return bias < bytes.bias ? with_each(pool, OP_SUBTRACT, word, bytes.bias - bias)
                           : with_each(pool, OP_ADD, word, bias - bytes.bias);
}

static Range hull_of(Four four) {
  Range hull = four.of[0]->range;
  for (int at = 1; at < WORD_BYTES; at++)
    hull = (Range){lesser(hull.low, four.of[at]->range.low), greater(hull.high, four.of[at]->range.high)};
  return hull;
}

static bool are_bytes(Four four) {
  const Range hull = hull_of(four);
  return type_of(four.of[0]) == TYPE_I64 && range_within(hull, INT16_MIN, INT16_MAX) &&
         hull.high - hull.low <= UINT8_MAX;
}

static Four operands_of(Four four, int operand) {
  for (int at = 0; at < WORD_BYTES; at++) four.of[at] = four.of[at]->operands[operand];
  return four;
}

static bool are_equal(Four four) {
  return four.of[0] == four.of[1] && four.of[0] == four.of[2] && four.of[0] == four.of[3];
}

static bool are_alike_nodes(Four four) {
  for (int at = 1; at < WORD_BYTES; at++)
    if (op_of(four.of[at]) != op_of(four.of[0]) || four.of[at]->head.tensor != four.of[0]->head.tensor) return false;
  return true;
}

static Bytes pack(Pool *pool, Four four, int depth);

static Bytes join_singly(Pool *pool, Four four) {
  const Range hull = hull_of(four);
  const int64_t bias = range_within(hull, 0, UINT8_MAX) ? 0 : -hull.low;
  if (are_equal(four))
    return bytes_of(with_each(pool, OP_MULTIPLY, expr_with_integer(pool, OP_ADD, four.of[0], bias), 1), bias);
  const Expr *word = expr_integer(pool, 0);
  for (int at = 0; at < WORD_BYTES; at++) {
    const Expr *byte = expr_with_integer(pool, OP_ADD, four.of[at], bias);
    word = expr_binary(pool, OP_BIT_OR, word, expr_with_integer(pool, OP_SHIFT_LEFT, byte, INT64_C(8) * at));
  }
  return bytes_of(word, bias);
}

// Reads ---------------------------------------------------------------------------------------------------------------

static bool starts_word(Pool *pool, const Tensor *interleaved, const Expr *place) {
  const Expr *within = expr_with_integer(
      pool, OP_MODULO, expr_with_integer(pool, OP_SUBTRACT, place, interleaved->packing.lead), WORD_BYTES);
  return is_integer_constant(within, 0);
}

static bool are_adjacent(Pool *pool, Four reads) {
  const Tensor *tensor = reads.of[0]->head.tensor;
  if (tensor->role != ROLE_IN || !tensor->rank || ckgen_dtype(tensor->dtype)->bytes != 1) return false;
  const Expr *first = reads.of[0]->operands[tensor->rank];
  if (tensor->packing.outer && !starts_word(pool, tensor, first)) return false;
  for (int at = 1; at < WORD_BYTES; at++)
    if (!same_subscripts(reads.of[at]->operands, reads.of[0]->operands, tensor->rank) ||
        !poly_equal(pool, reads.of[at]->operands[tensor->rank], expr_with_integer(pool, OP_ADD, first, at)))
      return false;
  return true;
}

static Bytes look_up(Pool *pool, Four reads, int depth) {
  const Tensor *table = reads.of[0]->head.tensor;
  if (table->rank != 1 || table->role != ROLE_IN) return (Bytes){0};
  const Four keys = operands_of(reads, 1), guards = operands_of(reads, 0);
  const Range used = hull_of(keys);
  const int64_t bias = greater(-table->range.low, 0);
  if (!are_equal(guards) || !is_static(guards.of[0]) || !range_within(used, 0, TABLE_BYTES - 1) ||
      table->dimensions[0]->range.low <= used.high || !range_within(table->range, -bias, UINT8_MAX - bias))
    return (Bytes){0};
  const Expr *words[CHUNK_WORDS];
  for (int word = 0; word < CHUNK_WORDS; word++) {
    Four entries;
    for (int at = 0; at < WORD_BYTES; at++) {
      const Expr *key = expr_integer(pool, lesser(WORD_BYTES * word + at, used.high));
      entries.of[at] = expr_read(pool, table, expr_truth(pool, true), &key);
    }
    words[word] = with_bias(pool,
                            are_alike_nodes(entries) && entries.of[0]->head.tensor && are_adjacent(pool, entries)
                                ? pack(pool, entries, depth)
                                : join_singly(pool, entries),
                            bias);
  }
  const Expr *operands[] = {expr_on_words(pool, OP_QUAD, ANY_WORD, words), with_bias(pool, pack(pool, keys, depth), 0)};
  return bytes_of(expr_on_words(pool, OP_LOOK_UP, ANY_WORD, operands), bias);
}

static Bytes pack_reads(Pool *pool, Four reads, int depth) {
  if (!are_adjacent(pool, reads)) return look_up(pool, reads, depth);
  const Expr *word = expr_word(pool, reads.of[0]);
  return reads.of[0]->head.tensor->dtype == CKGEN_I8 ? bytes_of(flip_signs(pool, word), SIGN) : bytes_of(word, 0);
}

// Fields --------------------------------------------------------------------------------------------------------------

// `(source >> shift) & mask`, however that was written.
typedef struct {
  const Expr *source;
  int64_t shift, mask; // the second is -1 if there is none
} Field;

// The constant that an operation has last, if that is not negative; otherwise -1.
static int64_t constant_of(const Expr *node, Op op) {
  return op_of(node) == op && is_constant(node->operands[1]) ? greater(integer_of(node->operands[1]), -1) : -1;
}

static bool is_power_of_two(int64_t value) { return value > 0 && !(value & (value - 1)); }

static Field field_of(const Expr *node) {
  Field field = {node, 0, constant_of(node, OP_BIT_AND)};
  if (is_power_of_two(constant_of(node, OP_MODULO))) field.mask = constant_of(node, OP_MODULO) - 1;
  if (field.mask >= 0) field.source = node = node->operands[0];
  const int64_t divisor = constant_of(node, OP_FLOOR_DIVIDE);
  const int64_t shift =
      is_power_of_two(divisor) ? __builtin_ctzll((uint64_t)divisor) : constant_of(node, OP_SHIFT_RIGHT);
  return shift < 0 ? field : (Field){node->operands[0], shift, field.mask};
}

// A product sets four adjacent bits eight apart.
static Bytes spread_bits(Pool *pool, Field first) {
  const Expr *bits = expr_with_integer(pool, OP_SHIFT_RIGHT, first.source, first.shift);
  bits = expr_with_integer(pool, OP_MULTIPLY, expr_with_integer(pool, OP_BIT_AND, bits, 15), 0x00204081);
  return (Bytes){bits, 0, 1, 0};
}

static Bytes pack_fields(Pool *pool, Four four, int depth) {
  const Field first = field_of(four.of[0]);
  Four sources;
  bool are_aligned = first.source != four.of[0] && first.shift < 8, are_bits = first.mask == 1;
  for (int at = 0; at < WORD_BYTES; at++) {
    const Field own = field_of(four.of[at]);
    sources.of[at] = own.source;
    are_aligned &= own.shift == first.shift && own.mask == first.mask;
    are_bits &= own.source == first.source && own.shift == first.shift + at && own.mask == 1;
  }
  if (are_bits) return spread_bits(pool, first);
  if (!are_aligned || !are_bytes(sources)) return (Bytes){0};
  Bytes bytes = pack(pool, sources, depth);
  if (bytes.bias) {
    // The low bits of an i8 are those of its byte.
    if (bytes.bias != SIGN || first.mask < 0 || first.mask > UINT8_MAX >> first.shift) return (Bytes){0};
    bytes = bytes_of(flip_signs(pool, word_of(pool, bytes)), 0);
  }
  return (Bytes){bytes.word, bytes.shift + (int)first.shift, bytes.mask >> first.shift & first.mask, 0};
}

// Arithmetic ----------------------------------------------------------------------------------------------------------

static Bytes scale(Pool *pool, Four four, int64_t factor, int depth) {
  if (factor < 1 || factor > UINT8_MAX || !are_bytes(four)) return (Bytes){0};
  const Bytes bytes = pack(pool, four, depth);
  if ((hull_of(four).high + bytes.bias) * factor > UINT8_MAX) return (Bytes){0};
  if (is_power_of_two(factor) && bytes.mask * factor <= UINT8_MAX)
    return (Bytes){bytes.word, bytes.shift - __builtin_ctzll((uint64_t)factor), bytes.mask * factor,
                   bytes.bias * factor};
  return bytes_of(low_word(pool, expr_with_integer(pool, OP_MULTIPLY, word_of(pool, bytes), factor)),
                  bytes.bias * factor);
}

static Bytes choose(Pool *pool, Four choices, int depth) {
  const Four conditions = operands_of(choices, 0);
  if (!are_equal(conditions)) return (Bytes){0};
  const Range hull = hull_of(choices);
  const int64_t bias = range_within(hull, 0, UINT8_MAX) ? 0 : -hull.low;
  const Expr *then = with_bias(pool, pack(pool, operands_of(choices, 1), depth), bias);
  return bytes_of(
      expr_select(pool, conditions.of[0], then, with_bias(pool, pack(pool, operands_of(choices, 2), depth), bias)),
      bias);
}

static Bytes pack_operation(Pool *pool, Four four, int depth) {
  const Op op = op_of(four.of[0]);
  if (op == OP_READ) return pack_reads(pool, four, depth);
  if (op == OP_SELECT) return choose(pool, four, depth);
  if (four.of[0]->count != 2) return (Bytes){0};
  const bool swaps = (op == OP_ADD || op == OP_MULTIPLY) && is_constant(four.of[0]->operands[0]);
  const Four a = operands_of(four, swaps), b = operands_of(four, !swaps);
  if (!are_bytes(a) || !are_bytes(b)) return (Bytes){0};
  const bool is_by_constant = are_equal(b) && is_constant(b.of[0]);
  const int64_t constant = is_by_constant ? integer_of(b.of[0]) : 0;
  if (op == OP_MULTIPLY) return scale(pool, a, constant, depth);
  if (op == OP_SHIFT_LEFT) return scale(pool, a, is_by_constant && constant < 8 ? INT64_C(1) << constant : 0, depth);
  if (is_by_constant && (op == OP_ADD || op == OP_SUBTRACT)) {
    Bytes bytes = pack(pool, a, depth);
    bytes.bias += op == OP_ADD ? -constant : constant;
    return bytes;
  }
  if (op != OP_ADD && op != OP_BIT_AND && op != OP_BIT_OR && op != OP_BIT_XOR) return (Bytes){0};
  const Bytes first = pack(pool, a, depth), second = pack(pool, b, depth);
  const int64_t bias = first.bias + second.bias;
  if (op == OP_ADD ? hull_of(a).high + hull_of(b).high + bias > UINT8_MAX : first.bias || second.bias)
    return (Bytes){0};
  return bytes_of(low_word(pool, expr_binary(pool, op, word_of(pool, first), word_of(pool, second))), bias);
}

static Bytes pack(Pool *pool, Four four, int depth) {
  if (!depth || are_equal(four)) return join_singly(pool, four);
  Bytes bytes = pack_fields(pool, four, depth - 1);
  if (!bytes.word && are_alike_nodes(four)) bytes = pack_operation(pool, four, depth - 1);
  return bytes.word ? bytes : join_singly(pool, four);
}

const Expr *pack_bytes(Pool *pool, const Expr *const elements[WORD_BYTES], int64_t bias) {
  Four four;
  for (int at = 0; at < WORD_BYTES; at++) four.of[at] = elements[at];
  return with_bias(pool, pack(pool, four, DEEPEST), bias);
}
