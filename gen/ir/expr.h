// The expressions of Tensor IR. Nodes are immutable and shared, so equal expressions are one pointer.
//
// Every node may be evaluated wherever its free indices have values: no operation traps, and a read that is not always
// in range has a guard. An expression can be 100,000 nodes deep, so nothing recurses on operands; see `postorder`.
#ifndef CKGEN_IR_EXPR_H
#define CKGEN_IR_EXPR_H

#include "gen/ir/ops.h"

typedef struct Expr Expr;
typedef VECTOR(const Expr *) Exprs;

typedef struct Index Index;

// For the cost model: an index that a pass makes is about as long as the product of some others, over a divisor.
typedef struct {
  const Index *parts[2]; // either may be NULL
  int divisor;
  const Expr *length; // of the blocks, where either half of an axis has that only from the sizes; or NULL
} Origin;

struct Index {
  const char *name;
  const Expr *extent; // NULL only while the checker has yet to infer it; a negative one is empty
  const Expr *bound;  // of an extent that varies: the greatest that it can be at given sizes, if that is known
  int id;             // in a checked kernel, an index bound further in has a greater id
  Origin origin;
  const Expr *whole;    // of either half of an axis that was split: what they add up to
  const Index *divided; // of the inner half: that axis
  const Expr *mirrored; // of the steps of a reverse scan: the scan's own index
  bool counts_shares;   // and each share's guard lets it store only to elements of its own
  bool stores_apart;    // its values store to distinct elements, or the same value, though no subscript shows that
};

typedef VECTOR(const Index *) Indices;

typedef enum { ROLE_IN, ROLE_OUT, ROLE_INOUT, ROLE_LET, ROLE_CARRY } Role;

// One buffer. A statement reads what the statements before it left there. The role of an `out` that is read, or is not
// filled by one statement, is ROLE_INOUT. Tables and views have the roles of parameters, and follow them.
typedef struct {
  const char *name;
  int id; // its place in the kernel's tensors
  Role role;
  CkgenDtype dtype;
  const char *type_name; // of a parameter: the `type` that a define could still change; or NULL
  Type type;             // of a loaded element
  Range range;           // of an integer element
  int rank;
  const Expr *dimensions[CKGEN_MAX_RANK];
  bool strided, packed;
  CkgenPacking packing;    // a view has that of its owner, unless it is of the packed bytes as they lie
  bool is_revised;         // a temporary that statements store to as they would to an `inout`
  bool is_flag;            // it sums magnitudes only to be tested for 0, so a block of terms may test its own part
  const void *elements;    // of a table of constants
  bool is_view;            // of the bytes of a parameter that holds records; no two views use the same ones
  int owner;               // that parameter
  const CkgenField *field; // until the checker lays records out, each field is a view of its own
  bool is_plain;           // it passes between pieces that are mapped apart, so it is laid out as a parameter is
  bool is_read_by_words;   // and so is one whose readers take several elements at once
  int side;                // of a panel in strips: the dimension that runs across them
  bool in_strips;          // its readers go down its columns, so each register's width of them should lie together
  int zipped_parts;        // of a panel of words: its first, of which each four are best stored as matrices.c zips them
} Tensor;

static inline bool is_parameter(const Tensor *tensor) { return tensor->role <= ROLE_INOUT; }
static inline bool has_plain_layout(const Tensor *tensor) {
  return is_parameter(tensor) || tensor->is_plain || tensor->is_read_by_words;
}
static inline bool is_output(const Tensor *tensor) { return tensor->role == ROLE_OUT || tensor->role == ROLE_INOUT; }
static inline bool is_by_value(const Tensor *tensor) { return tensor->role == ROLE_IN && tensor->rank == 0; }

enum { MAX_OPERANDS = 1 + CKGEN_MAX_RANK };

// The liberty that a sum or a quotient of reals may take. Only rounding.c grants one.
typedef enum {
  ROUNDING_AS_WRITTEN,
  ROUNDING_FUSES_FIRST,
  ROUNDING_FUSES_SECOND,
  ROUNDING_BY_RECIPROCAL,
  ROUNDING_IN_ORDER, // not a liberty: of a reduction, as Stage.in_order
} Rounding;

// What makes a node distinct, beside its operands.
typedef struct {
  Op op;
  Type type;
  Number number;        // a constant; the place of a size or an argument
  const Index *index;   // OP_INDEX, or the binder of OP_REDUCE
  const Tensor *tensor; // OP_READ
  Reduction reduction;  // OP_REDUCE
  bool continues;       // OP_REDUCE: its term is the same reduction's next binder, and shares its accumulator
  Library library;      // elementary functions
  Rounding rounding;
} Head;

struct Expr {
  Head head;
  int id;
  int count;
  const Expr **operands;
  Indices free;     // by rising id
  Range range;      // of an integer or a truth value
  bool wraps;       // the exact result may not fit 64 bits
  bool reads;       // it holds a read or a reduction, so it is more than a function of sizes and indices
  bool calls;       // it holds an elementary or composite function, or a reduction
  const char *hint; // a name for it in generated code
  bool weak_hint;
};

// Owns the nodes of one kernel.
typedef struct {
  Arena *arena;
  Map nodes;
  int node_count, index_count;
} Pool;

// Makes a node, simplified. Real arithmetic is never reordered.
const Expr *expr_make(Pool *pool, Head head, const Expr *const *operands, int count);

const Expr *expr_integer(Pool *pool, int64_t value);
const Expr *expr_real(Pool *pool, Type type, double value);
const Expr *expr_truth(Pool *pool, bool value);
const Expr *expr_size(Pool *pool, int place, const char *name);
const Expr *expr_index(Pool *pool, const Index *index);
const Expr *expr_unary(Pool *pool, Op op, const Expr *a);
const Expr *expr_binary(Pool *pool, Op op, const Expr *a, const Expr *b);
const Expr *expr_with_integer(Pool *pool, Op op, const Expr *a, int64_t b);
const Expr *expr_select(Pool *pool, const Expr *condition, const Expr *then, const Expr *otherwise);
const Expr *expr_convert(Pool *pool, Op op, Type type, const Expr *a);
const Expr *expr_clamp(Pool *pool, const Expr *integer, int64_t low, int64_t high);
const Expr *expr_stored(Pool *pool, CkgenDtype dtype, const Expr *value); // what an element of that type would keep
const Expr *expr_read(Pool *pool, const Tensor *tensor, const Expr *guard, const Expr *const *subscripts);

// Whether the subscripts are within the tensor.
const Expr *expr_inside(Pool *pool, const Tensor *tensor, const Expr *const *subscripts);

// Names a node for generated code, unless it has a name. A weak name gives way to a later one.
void expr_suggest_name(const Expr *expr, const char *name, bool weak);

Index *new_index(Pool *pool, const char *name, const Expr *extent);

static inline Op op_of(const Expr *expr) { return expr->head.op; }
static inline Type type_of(const Expr *expr) { return expr->head.type; }
static inline bool is_constant(const Expr *expr) { return op_of(expr) == OP_CONSTANT; }
static inline bool is_real_zero(const Expr *expr) {
  return is_constant(expr) && is_real(type_of(expr)) && expr->head.number.real == 0;
}
static inline int64_t integer_of(const Expr *constant) { return constant->head.number.integer; }
static inline bool is_static(const Expr *expr) { return !expr->reads && !expr->free.count; } // of sizes alone
static inline const Index *bare_index(const Expr *expr) { return op_of(expr) == OP_INDEX ? expr->head.index : NULL; }
static inline bool is_place_of(const Expr *subscript, const Index *index) {
  return index && (bare_index(subscript) == index || subscript == index->whole || subscript == index->mirrored);
}
// The index that a subscript is, or the inner half of the axis that it was; or NULL.
static inline const Index *inner_index(const Expr *subscript) {
  FOR_EACH (const Index *, index, subscript->free)
    if (index->divided && subscript == index->whole) return index;
  return bare_index(subscript);
}
static inline const Expr *read_guard(const Expr *read) { return read->operands[0]; }
static inline const Expr *const *read_subscripts(const Expr *read) { return read->operands + 1; }
static inline const Expr *bound_of(const Index *index) {
  return is_static(index->extent) ? index->extent : index->bound;
}
bool is_integer_constant(const Expr *expr, int64_t value);
static inline bool is_true(const Expr *expr) { return is_integer_constant(expr, 1); }

// The product that a sum takes in unrounded, on a machine that can; or NULL.
const Expr *fused_product(const Expr *sum);

// The conditions that must all hold for this one to, each once.
Exprs conjuncts(Arena *arena, const Expr *condition);

bool same_subscripts(const Expr *const *a, const Expr *const *b, int rank);

// Or -1.
static inline int find_index(Indices indices, const Index *index) {
  FOR_EACH (const Index *, held, indices)
    if (held == index) return held_at;
  return -1;
}
static inline bool has_index(Indices indices, const Index *index) { return find_index(indices, index) >= 0; }

static inline bool has_indices(Indices indices, Indices wanted) {
  FOR_EACH (const Index *, index, wanted)
    if (!has_index(indices, index)) return false;
  return true;
}

// Each node under the roots once, operands first, and a reduction's extent before its term.
Exprs postorder(Arena *arena, const Expr *const *roots, int count);

// Rebuilds expressions from the leaves up. `rule` gets each old node and its new operands, and gives the new node, or
// NULL for the same operation on those operands. Results are remembered from one call to the next, in `done`. A
// caller may put its own replacements there, and then needs no rule.
typedef struct {
  Pool *pool;
  const Expr *(*rule)(void *data, const Expr *old, const Expr *const *operands);
  void *data;
  Map done;
} Rewriter;

const Expr *rewrite(Rewriter *rewriter, const Expr *root);

// The expression with `to` wherever it has `from`.
const Expr *replace_node(Pool *pool, const Expr *expr, const Expr *from, const Expr *to);

// In the spec's notation, with `...` for what is too deep to show.
const char *expr_text(Arena *arena, const Expr *expr);

#endif
