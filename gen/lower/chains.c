// Interleaves the copies of a stage whose arithmetic is one long chain, such as a polynomial that the spec spells out.
// A processor looks only so far ahead for other work. The builder keeps each value where it was first asked for, so
// this only has to ask in the right order.
#include "gen/lower/lowering.h"

typedef struct {
  int copies[MAX_AXES]; // by axis
  Map values;
} Strand;

static void lower_in_strand(Lowering *lowering, Strand *strand, const Expr *node) {
  const Map outer = lowering->values;
  FOR_EACH (const Index *, axis, lowering->leaf->profile->stage->axes)
    cursor_of(lowering, axis)->copy = strand->copies[axis_at];
  lowering->values = strand->values;
  lower_expr(lowering, node);
  strand->values = lowering->values;
  lowering->values = outer;
}

// The values of the chain, up to any arm that a branch may skip.
static Exprs find_links(Arena *arena, const Profile *profile) {
  const Exprs nodes = postorder(arena, &profile->stage->body, 1);
  Exprs links = {0};
  Map later = {0};
  FOR_EACH (const Expr *, node, nodes) {
    bool waits = node->calls || is_saturation(node);
    for (int at = 0; at < node->count; at++) waits |= map_get(&later, node->operands[at]) != NULL;
    if (waits) map_put(arena, &later, node, node);
    const bool is_value = op_of(node) != OP_ROW && (op_of(node) != OP_READ || !profile->has_words);
    if (!waits && node->reads && is_value) PUSH(arena, links, node);
  }
  return links;
}

void interleave_chains(Lowering *lowering, const Nest *leaf) {
  const Stage *stage = leaf->profile->stage;
  VECTOR(Strand) strands = {0};
  first_copy(lowering, leaf, stage->axes);
  do {
    Strand strand = {0};
    FOR_EACH (const Index *, axis, stage->axes) strand.copies[axis_at] = cursor_of(lowering, axis)->copy;
    PUSH(lowering->arena, strands, strand);
  } while (next_copy(lowering, stage->axes));
  const int prefetches = lowering->prefetches.count;
  if ((strands.count == 1 && !prefetches) || !lane_cursor(lowering)) return;

  const Exprs links = find_links(lowering->arena, leaf->profile);
  // A word that has been loaded serves a whole side of the tile at once.
  const int together = leaf->profile->has_words ? strands.count : BATCH;
  for (int first = 0; first < strands.count; first += together)
    FOR_EACH (const Expr *, link, links) {
      release_prefetches(lowering, prefetches * (links.count - 1 - link_at) / links.count);
      for (int at = first; at < first + together && at < strands.count; at++)
        lower_in_strand(lowering, &strands.items[at], link);
    }
}
