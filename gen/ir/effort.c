// A rough cost of a kernel, as a polynomial in its extents, by which the runtime tells how many threads a call repays.
#include "gen/ir/effort.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TERMS = 16 };

static int compare_nodes(const void *a, const void *b) {
  return (*(const Expr *const *)a)->id - (*(const Expr *const *)b)->id;
}

static void add_extent(Arena *arena, EffortTerm *term, const Index *index) {
  const Expr *bound = bound_of(index);
  if (bound && !is_constant(bound))
    PUSH(arena, term->extents, bound);
  else
    term->factor *= bound ? (double)greater(integer_of(bound), 0) : GUESS_FOR_DATA;
}

// `inner` may be NULL. A kernel with very many kinds of loop is judged by its first.
static void add_term(Arena *arena, Effort *effort, const Stage *stage, Indices indices, const Index *inner, int cost) {
  EffortTerm term = {.factor = cost};
  if (stage->scan && !has_index(indices, stage->scan->index)) add_extent(arena, &term, stage->scan->index);
  FOR_EACH (const Index *, index, indices) add_extent(arena, &term, index);
  if (inner) add_extent(arena, &term, inner);
  if (term.extents.count > 1)
    qsort((void *)term.extents.items, (size_t)term.extents.count, sizeof(Expr *), compare_nodes);
  for (int at = 0; at < effort->count; at++) {
    const Exprs known = effort->items[at].extents;
    if (known.count != term.extents.count || !same_subscripts(known.items, term.extents.items, known.count)) continue;
    effort->items[at].factor += term.factor;
    return;
  }
  if (effort->count < MOST_TERMS) PUSH(arena, *effort, term);
}

Effort find_effort(Arena *arena, const Kernel *kernel) {
  Effort effort = {0};
  FOR_EACH (const Stage *, stage, kernel->stages) {
    add_term(arena, &effort, stage, stage->axes, NULL, 1);
    const Exprs nodes = stage_nodes(arena, stage);
    FOR_EACH (const Expr *, node, nodes) {
      const bool reduces = op_of(node) == OP_REDUCE;
      if (node->reads || node->calls)
        add_term(arena, &effort, stage, node->free, reduces ? node->head.index : NULL,
                 reduces ? 1 : op_info(op_of(node))->cost);
    }
  }
  return effort;
}

const char *effort_text(Arena *arena, Effort effort) {
  Strings terms = {0};
  FOR_EACH (EffortTerm, term, effort) {
    Text text = {.arena = arena};
    text_print(&text, "%lld", (long long)(term.factor < 0x1p40 ? term.factor : 0x1p40));
    FOR_EACH (const Expr *, extent, term.extents) {
      const char *written = expr_text(arena, extent);
      if (!strstr(written, "...")) text_print(&text, op_of(extent) == OP_SIZE ? " * %s" : " * max(%s, 0)", written);
    }
    PUSH(arena, terms, text.bytes);
  }
  return terms.count ? join(arena, terms, " + ") : "0";
}
