// Guesses the lengths that only a call knows, for each shape of call that a schedule should suit.
#include "gen/ir/grid.h"

#include <math.h>

enum { SHORT_ROW = 96, SHORT_AXIS = 48, FEW_ROWS = 16 };

// A device is given large work. With short rows, the last of several unknown axes gives its length to the first.
static double guess_length(const Outlook *outlook, CallShape shape, const Index *index) {
  const Stage *stage = map_get(&outlook->assumptions.ranks, index);
  const Index *first = NULL, *last = NULL;
  double known = 1, unknown = 0;
  if (!stage) return 256;
  FOR_EACH (const Index *, axis, stage->axes) {
    const int64_t limit = limit_of(outlook, axis);
    if (is_constant(axis->extent) || axis->extent == outlook->row) {
      known *= is_constant(axis->extent) ? (double)greater(limit, 1) : (double)outlook->length;
      continue;
    }
    first = first ? first : axis;
    last = axis;
    unknown++;
  }
  // The first axis around a scan counts sequences, which are few.
  const bool is_few = shape == CALL_FEW_ROWS;
  if (stage->scan && unknown > 1)
    return index == first ? (is_few ? 1 : 4) : fmax(pow(0x1p17 / known, 1 / (unknown - 1)), 8);
  const double length = fmax(pow((stage->scan ? 0x1p19 : unknown > 2 ? 0x1p32 : 0x1p25) / known, 1 / unknown), 64);
  if (is_few && index == first && stage->axes.count > 1 && !is_reduced(stage, find_index(stage->axes, index)))
    return unknown > 3 ? 2 : fmax(length / (unknown > 1 ? 256 : 8), FEW_ROWS);
  if (shape == CALL_SHORT_ROWS && unknown > 2)
    return index == first ? length * pow(length / SHORT_AXIS, unknown - 1) : SHORT_AXIS;
  const double share = shape == CALL_SHORT_ROWS && unknown == 2 ? length / SHORT_ROW : 1;
  return index == last ? length / share : length * share;
}

static double length_of(const Outlook *outlook, CallShape shape, const Index *index) {
  const Origin origin = index->origin;
  if (index->extent == outlook->row) return (double)outlook->length / (shape == CALL_SHORT_ROWS ? 4 : 1);
  if (is_constant(index->extent) || index->divided) return (double)greater(index->extent->range.high, 1);
  if (!origin.parts[0]) return fmin(guess_length(outlook, shape, index), (double)greater(index->extent->range.high, 1));
  return ceil(length_of(outlook, shape, origin.parts[0]) *
              (origin.parts[1] ? length_of(outlook, shape, origin.parts[1]) : 1) / origin.divisor);
}

void guess_lengths(const Outlook *outlook, Nest *nest) {
  if (nest->kind == NEST_STAGE) return;
  const bool is_open_scan = nest->scan && !is_constant(nest->index->extent);
  for (CallShape shape = 0; shape < CALL_SHAPES; shape++)
    nest->lengths[shape] = is_open_scan ? likely_steps(nest->scan, outlook->assumptions.scan_steps)
                                        : length_of(outlook, shape, nest->index);
  FOR_EACH (Nest *, child, nest->children) guess_lengths(outlook, child);
}
