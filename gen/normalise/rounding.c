// Floating-point contraction: decides, once for all targets and schedules, which products are fused into a sum and
// which quotients may use a reciprocal. The rule is that a value has the same bits wherever it is read.
//
//   y = x * s + b                 fused: nothing else sees x * s
//   y = x * s + b,  z = x * s     rounded in both
//   y = x * s - top               rounded: a difference may cancel
//
// Two nodes can be one value without being one expression, as `x[n, d] * s` and `x[n, j] * s` are. So the decision is
// made for a family: all that is written alike but for subscripts, signs and the order of operands, through any `let`.
#include "gen/normalise/normalise.h"

#include <math.h>

enum { UNSEEN = -1 };

typedef struct {
  int id;
  Op op;
  int seen_axes; // the most indices that a member has where its own rounding shows, or UNSEEN
  int places;    // at which a member is computed
} Family;

typedef struct {
  Family *family;
  bool is_negative; // as written, by its minus signs and constants
} Member;

typedef struct {
  Kernel *kernel;
  Arena *arena;
  Map families; // by what their members have in common
  Map members;  // by node, and by `let`
} Rounder;

// Families ------------------------------------------------------------------------------------------------------------

static Member member_of(const Rounder *rounder, const void *node) {
  return *(const Member *)map_get(&rounder->members, node);
}

static Family *family_of(const Rounder *rounder, const Expr *node) { return member_of(rounder, node).family; }

static Member find_family(Rounder *rounder, Op op, int64_t first, int64_t second, int64_t third) {
  const int64_t key[] = {op, first, second, third};
  const int id = (int)rounder->families.count;
  void **place = map_place(rounder->arena, &rounder->families, key, sizeof key);
  if (!*place) *(Family *)(*place = NEW(rounder->arena, Family)) = (Family){id, op, UNSEEN, 0};
  return (Member){*place, false};
}

static Member classify_reduction(Rounder *rounder, Reduction reduction, const Expr *term) {
  return find_family(rounder, OP_REDUCE, reduction, family_of(rounder, term)->id, 0);
}

static Member classify_operation(Rounder *rounder, const Expr *node) {
  const Op op = op_of(node) == OP_SUBTRACT ? OP_ADD : op_of(node);
  int64_t ids[3] = {0};
  bool is_negative = false;
  for (int at = 0; at < node->count; at++) {
    ids[at] = family_of(rounder, node->operands[at])->id;
    is_negative ^= member_of(rounder, node->operands[at]).is_negative;
  }
  const bool commutes = op == OP_ADD || op == OP_MULTIPLY || op == OP_FMA || op == OP_MIN || op == OP_MAX;
  const bool swaps = commutes && ids[0] > ids[1];
  Member member = find_family(rounder, op, ids[swaps], ids[!swaps], ids[2]);
  member.is_negative = is_negative && (op == OP_MULTIPLY || op == OP_DIVIDE);
  return member;
}

static Member classify(Rounder *rounder, const Expr *node) {
  const Head *head = &node->head;
  if (!is_real(head->type)) return find_family(rounder, OP_INDEX, 0, 0, 0);
  Member member;
  switch (head->op) {
  case OP_CONSTANT:
    member = find_family(rounder, OP_CONSTANT, (Number){.real = fabs(head->number.real)}.integer, 0, 0);
    member.is_negative = head->number.real < 0;
    return member;
  case OP_READ:
    if (map_get(&rounder->members, head->tensor)) return member_of(rounder, head->tensor);
    return find_family(rounder, OP_READ, head->tensor->id, 0, 0);
  case OP_NEGATE:
    member = member_of(rounder, node->operands[0]);
    member.is_negative = !member.is_negative;
    return member;
  case OP_ROUNDED: return member_of(rounder, node->operands[0]);
  // A mask or a fallback leaves most values as they are.
  case OP_SELECT: return member_of(rounder, node->operands[is_constant(node->operands[1]) ? 2 : 1]);
  case OP_REDUCE: return classify_reduction(rounder, head->reduction, node->operands[0]);
  default: return classify_operation(rounder, node);
  }
}

static void enrol(Rounder *rounder, const void *node, Member member) {
  Member *kept = NEW(rounder->arena, Member);
  *kept = member;
  map_put(rounder->arena, &rounder->members, node, kept);
}

// Uses ----------------------------------------------------------------------------------------------------------------

static void see(const Rounder *rounder, const Expr *node) {
  Family *family = family_of(rounder, node);
  family->seen_axes = (int)greater(family->seen_axes, node->free.count);
}

static bool is_real_sum(const Expr *node) {
  return is_real(type_of(node)) && (op_of(node) == OP_ADD || op_of(node) == OP_SUBTRACT);
}

static bool are_both(const Rounder *rounder, const Expr *node, Op op) {
  return family_of(rounder, node->operands[0])->op == op && family_of(rounder, node->operands[1])->op == op;
}

// A constant does not count, so that a polynomial with negative coefficients still has one operation for each.
static bool is_difference(const Rounder *rounder, const Expr *sum) {
  const Member a = member_of(rounder, sum->operands[0]), b = member_of(rounder, sum->operands[1]);
  if (a.family->op == OP_CONSTANT || b.family->op == OP_CONSTANT) return false;
  return (a.is_negative != b.is_negative) != (op_of(sum) == OP_SUBTRACT);
}

// A term with fewer indices than its sum is computed once, outside a loop, where no addition could take it in. One that
// reads nothing may give a subscript, on which the call's checks rely.
static void note_term(const Rounder *rounder, const Expr *term, int sum_axes) {
  if (term->free.count < sum_axes || !term->reads) see(rounder, term);
}

static void note_operands(const Rounder *rounder, const Expr *node) {
  const bool adds = is_real_sum(node) && !is_difference(rounder, node);
  for (int at = 0; at < node->count; at++)
    if (adds)
      note_term(rounder, node->operands[at], node->free.count);
    else
      see(rounder, node->operands[at]);
  if (op_of(node) == OP_DIVIDE) family_of(rounder, node)->places++;
  // Two quotients may cancel as two products do, so neither may take a reciprocal.
  if (is_real_sum(node) && are_both(rounder, node, OP_DIVIDE))
    for (int at = 0; at < 2; at++) family_of(rounder, node->operands[at])->places++;
}

// An extent is held by its index too, so all of it stays as written.
static void note_extent(const Rounder *rounder, const Expr *extent) {
  const Exprs nodes = is_static(extent) ? (Exprs){0} : postorder(rounder->arena, &extent, 1);
  FOR_EACH (const Expr *, node, nodes) {
    see(rounder, node);
    family_of(rounder, node)->places++;
  }
}

static void note_stage(Rounder *rounder, const Stage *stage, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes) {
    if (!map_get(&rounder->members, node)) enrol(rounder, node, classify(rounder, node));
    note_operands(rounder, node);
    if (op_of(node) == OP_REDUCE) note_extent(rounder, node->operands[1]);
  }
  FOR_EACH (const Index *, axis, stage->axes) note_extent(rounder, axis->extent);

  const Expr *body = stage->body;
  const bool accumulates = stage->scan && stage->target->role == ROLE_CARRY && is_real_sum(body);
  if (stage->reduction == REDUCE_SUM)
    note_term(rounder, body, stage->reduced);
  else if (stage->reduction || !accumulates)
    see(rounder, body);
  if (stage->target->role == ROLE_LET)
    enrol(rounder, stage->target,
          stage->reduction ? classify_reduction(rounder, stage->reduction, body) : member_of(rounder, body));
}

static bool share_a_factor(const Expr *a, const Expr *b) {
  return a->count == 2 && b->count == 2 &&
         (a->operands[0] == b->operands[0] || a->operands[0] == b->operands[1] || a->operands[1] == b->operands[0] ||
          a->operands[1] == b->operands[1]);
}

// Two products may be opposite, as in a complex number times its conjugate. Where their sum goes on into a longer one,
// or into a carry, it is part of a dot product, and stays fused unless they have a factor in common.
static void note_pairs(const Rounder *rounder, Exprs nodes) {
  FOR_EACH (const Expr *, node, nodes) {
    if (!is_real_sum(node) || !are_both(rounder, node, OP_MULTIPLY)) continue;
    if (family_of(rounder, node)->seen_axes == UNSEEN && !share_a_factor(node->operands[0], node->operands[1]))
      continue;
    see(rounder, node->operands[0]);
    see(rounder, node->operands[1]);
  }
}

// Decisions -----------------------------------------------------------------------------------------------------------

static bool can_fuse(const Rounder *rounder, const Expr *term) {
  return op_of(term) == OP_MULTIPLY && family_of(rounder, term)->seen_axes == UNSEEN;
}

// Whether a reciprocal is taken depends on the schedule, so it may be only where the quotient has one place.
static bool can_invert(const Rounder *rounder, const Expr *quotient) {
  const Expr *divisor = quotient->operands[1];
  return !rounder->kernel->divides_exactly && divisor->reads && divisor->free.count < quotient->free.count &&
         family_of(rounder, quotient)->places == 1;
}

static const Expr *decide(void *data, const Expr *old, const Expr *const *operands) {
  const Rounder *rounder = data;
  Head head = old->head;
  Pool *pool = rounder->kernel->pool;
  if (head.rounding == ROUNDING_IN_ORDER && !head.continues) // its term is seen, and so its twin's is rounded too
    return expr_make(pool, head, (const Expr *[]){expr_unary(pool, OP_ROUNDED, operands[0]), operands[1]}, 2);
  if (is_real_sum(old)) {
    const Expr *a = old->operands[0], *b = old->operands[1];
    // Of two, the choice must not depend on which is written first.
    if (can_fuse(rounder, b)) head.rounding = ROUNDING_FUSES_SECOND;
    if (can_fuse(rounder, a) && (!can_fuse(rounder, b) || family_of(rounder, a)->id > family_of(rounder, b)->id))
      head.rounding = ROUNDING_FUSES_FIRST;
  }
  if (op_of(old) == OP_DIVIDE && can_invert(rounder, old)) head.rounding = ROUNDING_BY_RECIPROCAL;
  return expr_make(pool, head, operands, old->count);
}

void choose_roundings(Kernel *kernel) {
  if (kernel->strict) return;
  Arena *arena = arena_scratch(kernel->pool->arena);
  Rounder rounder = {.kernel = kernel, .arena = arena};
  Exprs *nodes = NEW_ARRAY(arena, Exprs, kernel->stages.count);
  FOR_EACH (const Stage *, stage, kernel->stages)
    note_stage(&rounder, stage, nodes[stage_at] = stage_nodes(arena, stage));
  for (int at = 0; at < kernel->stages.count; at++) note_pairs(&rounder, nodes[at]);

  Rewriter rewriter = {.pool = kernel->pool, .rule = decide, .data = &rounder};
  FOR_EACH (Stage *, stage, kernel->stages) {
    // A sum takes in its products unless they are rounded here. Those of a matrix product stay fused, though a few of
    // them, such as its diagonal, are seen elsewhere.
    const Expr *term = stage->body;
    const bool rounds = stage->reduction == REDUCE_SUM && op_of(term) == OP_MULTIPLY && is_real(type_of(term)) &&
                        family_of(&rounder, term)->seen_axes >= (stage->in_order ? 0 : term->free.count);
    rewrite_stage(&rewriter, stage);
    if (rounds) stage->body = expr_unary(kernel->pool, OP_ROUNDED, stage->body);
  }
  arena_clear(arena);
}
