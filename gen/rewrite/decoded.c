// Stores all that a stage of dot products computes from its weights alone: their words, decoded and turned, and their
// scales. Fused under the loop over the weights' rows, that is a panel which serves every row of activations.
#include "gen/rewrite/dots.h"

// The last axis of the results that chunks are read along, or NULL. Those that no chunk varies with go in `others`.
static const Index *find_rows(Arena *arena, const Stage *stage, Indices *others) {
  const Exprs nodes = stage_nodes(arena, stage);
  const Index *rows = NULL;
  for (int at = 0; at < stage->axes.count - stage->reduced; at++) {
    bool has_chunks = false;
    FOR_EACH (const Expr *, node, nodes)
      has_chunks |= op_of(node) == OP_WORD && node->operands[0]->head.tensor->role == ROLE_IN &&
                    has_index(node->free, stage->axes.items[at]);
    if (has_chunks)
      rows = stage->axes.items[at];
    else
      PUSH(arena, *others, stage->axes.items[at]);
  }
  return rows;
}

static bool fits_word(const Expr *value) {
  return type_of(value) == TYPE_F32 ||
         (type_of(value) == TYPE_I64 &&
          (range_within(value->range, INT32_MIN, INT32_MAX) || range_within(value->range, 0, UINT32_MAX)));
}

// The largest values that vary with the rows and not with the others, in the order in which they are needed.
static Exprs find_decoded(Arena *arena, const Expr *body, const Index *rows, Indices others) {
  const Exprs nodes = postorder(arena, &body, 1);
  Map needed = {0};
  Exprs backward = {0}, found = {0};
  map_put(arena, &needed, body, body);
  for (int at = nodes.count - 1; at >= 0; at--) {
    const Expr *node = nodes.items[at];
    if (!map_get(&needed, node) || !node->reads || !has_index(node->free, rows)) continue;
    const bool is_fused = fused_product(map_get(&needed, node)) == node;
    if (!mentions_any(node, others) && fits_word(node) && !is_fused)
      PUSH(arena, backward, node);
    else if (op_of(node) != OP_READ && op_of(node) != OP_WORD)
      for (int operand = 0; operand < node->count; operand++) map_put(arena, &needed, node->operands[operand], node);
  }
  while (backward.count) PUSH(arena, found, POP(backward));
  return found;
}

// Gives the number of those that are words of signed dot products.
static int put_weights_first(Arena *arena, const Expr *body, Exprs *decoded) {
  const Exprs nodes = postorder(arena, &body, 1);
  Map weights = {0};
  Exprs first = {0}, rest = {0};
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_DOT_SIGNED) map_put(arena, &weights, node->operands[1], node);
  FOR_EACH (const Expr *, part, *decoded) PUSH(arena, *(map_get(&weights, part) ? &first : &rest), part);
  *decoded = first;
  FOR_EACH (const Expr *, part, rest) PUSH(arena, *decoded, part);
  return first.count;
}

static const Expr *replace_decoded(void *values, const Expr *old, const Expr *const *operands) {
  (void)operands;
  return map_get(values, old);
}

Form with_decoded_weights(const Kernel *old, const Machine *machine, int place) {
  Pool *pool = old->pool;
  const Stage *site = old->stages.items[place];
  Indices others = {0}, shape = {0};
  const Index *rows = machine->has_byte_pairs ? find_rows(pool->arena, site, &others) : NULL;
  if (!rows || !others.count || op_of(site->body) == OP_ROW) return (Form){0};
  Exprs decoded = find_decoded(pool->arena, site->body, rows, others);
  const int words = machine->has_byte_matrices ? put_weights_first(pool->arena, site->body, &decoded) : 0;
  FOR_EACH (const Index *, axis, site->axes)
    if (!has_index(others, axis)) PUSH(pool->arena, shape, axis);
  if (!decoded.count || shape.count >= CKGEN_MAX_RANK) return (Form){0};

  Kernel *kernel = begin_form_at(old, place);
  Tensor *panel = add_temporary(kernel, format(pool->arena, "%s_panel", site->target->name), ROLE_LET, TYPE_I64, shape);
  panel->dimensions[panel->rank++] = expr_integer(pool, decoded.count);
  panel->dtype = CKGEN_I32;
  panel->zipped_parts = words - words % CHUNK_WORDS;
  panel->range = (Range){INT32_MIN, INT32_MAX};
  Stage *copy = new_stage(pool, panel, shape, NULL, NULL), *reader = NEW(pool->arena, Stage);
  Exprs parts = {0};
  Map values = {0};
  FOR_EACH (const Expr *, part, decoded) {
    const bool is_real_value = is_real(type_of(part));
    PUSH(pool->arena, parts, is_real_value ? expr_convert(pool, OP_F32_BITS, TYPE_I64, part) : part);
    copy->subscripts[shape.count] = expr_integer(pool, part_at);
    const Expr *bits = expr_read(pool, panel, copy->guard, copy->subscripts);
    map_put(pool->arena, &values, part,
            is_real_value ? expr_convert(pool, OP_F32_FROM_BITS, TYPE_F32, bits)
                          : expr_on_words(pool, OP_BITS, part->range, &bits));
  }
  copy->subscripts[shape.count] = expr_integer(pool, 0);
  copy->body = expr_row(pool, parts);
  PUSH(pool->arena, copy->texts, "Decode a panel of the weights.");
  lay_in_strips(copy, rows);
  PUSH(pool->arena, kernel->stages, copy);
  *reader = *site;
  reader->body = rewrite(&(Rewriter){.pool = pool, .rule = replace_decoded, .data = &values}, site->body);
  return (Form){end_form_with(kernel, old, place, reader), NULL};
}
