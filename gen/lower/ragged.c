// Lowers a loop whose extent differs between the copies of the loops around it, as in a tile of a triangle's rows. The
// copies go together while all have whole steps, and each then takes only what it has left.
#include "gen/lower/lowering.h"

const Ragged *find_ragged_rows(Lowering *lowering, const Nest *loop) {
  const Expr *extent = loop->index->extent;
  Indices rows = {0};
  FOR_EACH (const Index *, index, extent->free) {
    const Cursor *cursor = cursor_of(lowering, index);
    if (!lowering->root && cursor->end - cursor->first > 1) PUSH(lowering->arena, rows, index);
  }
  if (!rows.count) return NULL;
  Ragged *ragged = NEW(lowering->arena, Ragged);
  *ragged = (Ragged){.rows = rows, .extents = NEW_ARRAY(lowering->arena, Instruction *, count_copies(lowering, rows))};
  first_copy(lowering, lowering->schedule->leaves.items[loop->first], rows);
  do {
    Instruction *own = named(lowering, lower_expr(lowering, extent).value, loop->index->name, "_count");
    ragged->extents[current_copy(lowering, rows)] = own;
    ragged->least = ragged->least ? build_binary(&lowering->builder, OP_MIN, ragged->least, own) : own;
    ragged->most = ragged->most ? build_binary(&lowering->builder, OP_MAX, ragged->most, own) : own;
  } while (next_copy(lowering, rows));
  named(lowering, ragged->least, loop->index->name, "_least");
  named(lowering, ragged->most, loop->index->name, "_most");
  return ragged;
}

static void lower_under_masks(Lowering *lowering, const Nest *loop, const Ragged *ragged, Cursor cursor, bool quoted) {
  const int count = count_copies(lowering, ragged->rows);
  cursor.rows = ragged->rows;
  cursor.row_masks = NEW_ARRAY(lowering->arena, Instruction *, count);
  for (int at = 0; at < count; at++)
    if (ragged->extents[at])
      cursor.last_mask = cursor.row_masks[at] = lanes_below(
          lowering, cursor.start, build_binary(&lowering->builder, OP_MAX, ragged->extents[at], cursor.start));
  lower_body(lowering, loop, cursor, quoted);
}

// Each copy of the rows from `first_row` on gets a branch.
static void lower_in_branches(Lowering *lowering, const Nest *loop, const Ragged *ragged, Cursor cursor,
                              int first_row) {
  if (first_row == ragged->rows.count) {
    first_copy(lowering, lowering->leaf, ragged->rows);
    Instruction *extent = ragged->extents[current_copy(lowering, ragged->rows)];
    open_if(&lowering->builder, build_binary(&lowering->builder, OP_LESS, cursor.start, extent));
    lower_body(lowering, loop, cursor, true);
    close_block(&lowering->builder);
    return;
  }
  Cursor *row = cursor_of(lowering, ragged->rows.items[first_row]);
  const Cursor all = *row;
  for (row->first = all.first; row->first < all.end; row->first++) {
    row->end = row->first + 1;
    lower_in_branches(lowering, loop, ragged, cursor, first_row + 1);
  }
  *row = all;
}

void lower_ragged_steps(Lowering *lowering, const Nest *loop, Stretch stretch, bool quoted) {
  Builder *builder = &lowering->builder;
  Stretch common = stretch;
  common.end =
      stretch.partial ? build_binary(builder, OP_MIN, stretch.end, stretch.ragged->least) : stretch.ragged->least;
  Instruction *whole = lower_whole_steps(lowering, loop, common, true, quoted);
  Instruction *rest = open_loop(builder, loop->index->name, NULL, stretch.end, loop->lanes);
  rest->resumes = whole;
  const Cursor cursor = {.start = rest->counter, .copies = 1};
  if (loop->lanes > 1)
    lower_under_masks(lowering, loop, stretch.ragged, cursor, quoted);
  else
    lower_in_branches(lowering, loop, stretch.ragged, cursor, 0);
  close_block(builder);
}
