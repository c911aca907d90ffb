// Chooses layouts for blocks of threads. gpu_map.c lists candidates, gpu_tune.c spreads each over the threads,
// gpu_cost.c ranks them, and gpu_barriers.c orders what threads pass to one another.
#ifndef CKGEN_MAP_GPU_H
#define CKGEN_MAP_GPU_H

#include "gen/map/cost.h"
#include "gen/rewrite/rewrite.h"
#include "gen/schedule/threads.h"

typedef struct {
  Assumptions assumptions;
  const Expr *row; // an extent that is taken to be about `length`, or NULL
  int64_t length;
  bool is_bound;        // it is known to be no more
  bool is_large;        // only large calls are served
  const Spread *spread; // or only those with few results, whose terms this has cut into blocks; or NULL
} Outlook;

// The most values that an index can have.
static inline int64_t limit_of(const Outlook *outlook, const Index *index) {
  return outlook->is_bound && index->extent == outlook->row ? outlook->length : index->extent->range.high;
}

void guess_lengths(const Outlook *outlook, Nest *nest); // before an estimate
Cost estimate_grid(const Outlook *outlook, const Homes *homes, Nests leaves, const Nest *root);

typedef enum {
  STYLE_FREE,
  STYLE_POINTS, // each result of a small contraction has a thread
  STYLE_SLABS,  // a thread steps through the first of its inner axes
  STYLE_CUT,    // as free, in more launches that have more tasks
  STYLE_SPREAD, // likewise, wherever two stages would have fewer together
  STYLE_TILES,  // large contractions read from tiles
  STYLE_PLAIN,  // as free, with no search
} Style;

// Gives the loops of a root their threads and copies. The cost is infinite if no layout is valid.
Cost tune_grid(Arena *arena, const Outlook *outlook, Nest *root, const int *use_counts, Style style);

void place_barriers(Arena *arena, const Schedule *schedule);

#endif
