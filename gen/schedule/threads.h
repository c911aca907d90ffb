// Schedules for a machine whose tasks run on blocks of threads.
//
// The trees are those of schedule.h, but a loop has threads in place of lanes. Each thread runs scalar code, and knows
// its place along a loop from one digit of its number.
#ifndef CKGEN_SCHEDULE_THREADS_H
#define CKGEN_SCHEDULE_THREADS_H

#include "gen/schedule/schedule.h"

enum { FRAGMENT_SIDE = 8 };

// Tiles ---------------------------------------------------------------------------------------------------------------

enum { TILE_DEPTH = 16, MOST_TILE_AXES = 4 };

typedef struct {
  int rank;
  const Nest *loops[MOST_TILE_AXES]; // in the tensor's order
  int64_t lengths[MOST_TILE_AXES];
  int64_t elements, row, room; // the last two with their padding
  int element_bytes, width;    // of its accesses
} Tile;

bool is_large_contraction(const Profile *profile);
bool find_tile(const Nest *leaf, const Access *access, Tile *tile); // false if the access has none

// Accesses ------------------------------------------------------------------------------------------------------------

// The outer loops whose steps are a root's tasks.
int count_task_loops(const Nest *root);

// The axis along which a leaf's threads move several elements of a tensor at once, or NULL; and how many that is.
const Index *group_axis(const Home *home, const Nest *leaf, const Expr *const *subscripts);
int group_width(const Home *home, const Nest *leaf, const Expr *const *subscripts);

// Whether the leaf's values only go to memory, so that threads which do not store them need not load for them.
bool is_done_once(const Homes *homes, const Nest *leaf);

// The warps that hold the threads which store a leaf's results.
int count_storing_warps(const Nest *leaf);

#endif
