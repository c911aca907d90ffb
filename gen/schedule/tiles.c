// Tiles of a large contraction's operands. The block copies one to shared memory for several steps of the reduction,
// and its threads then read it from there. A tile is as long along each axis as a step of that axis's loop.
#include "gen/ir/contraction.h"
#include "gen/schedule/threads.h"

enum { SHORTEST_REDUCTION = 2 * TILE_DEPTH };

static AxisSet kept_axes(const Stage *stage) { return (1U << (stage->axes.count - 1)) - 1; }

// It must run along the reduction and a kept axis, and serve the values of another.
static bool is_reused(const Stage *stage, const Access *access) {
  const Tensor *tensor = access->tensor;
  const AxisSet kept = kept_axes(stage);
  if (access->writes || access->aliased || tensor->role != ROLE_IN || !is_real(tensor->type)) return false;
  for (int at = 0; at < tensor->rank; at++)
    if (access->subscripts[at]->reads) return false;
  return access->axes & (kept + 1) && access->axes & kept && (access->axes & kept) != kept;
}

bool is_large_contraction(const Profile *profile) {
  const Stage *stage = profile->stage;
  if (stage->reduced != 1 || stage->scan || is_small_contraction(stage) ||
      LAST(stage->axes)->extent->range.high < SHORTEST_REDUCTION)
    return false;
  FOR_EACH (const Index *, axis, stage->axes)
    if (!is_static(axis->extent)) return false;
  FOR_EACH (Access, access, profile->accesses)
    if (is_reused(stage, &access)) return true;
  return false;
}

// Along the tensor's last dimension that holds the loop's index, or -1.
static int place_in(const Access *access, const Nest *loop) {
  int at = access->tensor->rank - 1;
  while (at >= 0 && !has_index(access->subscripts[at]->free, loop->index)) at--;
  return at;
}

// A row along the reduction is padded, so that threads which read different rows use different banks.
bool find_tile(const Nest *leaf, const Access *access, Tile *tile) {
  const Stage *stage = leaf->profile->stage;
  if (!leaf->parent || !leaf->parent->tile_steps || !is_reused(stage, access)) return false;
  *tile = (Tile){.elements = 1, .element_bytes = access->tensor->type == TYPE_F32 ? 4 : 8};
  bool is_shared = false;
  for (const Nest *loop = leaf->parent; loop; loop = loop->parent) {
    const bool depends = access->axes & axis_bit(stage, loop->index);
    const int64_t length = step_of(loop) * greater(loop->tile_steps, 1);
    is_shared |= !depends && loop->threads > 1;
    if (!depends || length == 1) continue;
    if (length & (length - 1) || tile->rank == MOST_TILE_AXES) return false;
    int at = tile->rank++;
    for (; at && place_in(access, tile->loops[at - 1]) >= place_in(access, loop); at--) {
      tile->loops[at] = tile->loops[at - 1];
      tile->lengths[at] = tile->lengths[at - 1];
    }
    tile->loops[at] = loop;
    tile->lengths[at] = length;
    tile->elements *= length;
  }
  const int last = tile->rank - 1;
  const int threads = root_of(leaf)->block_threads;
  tile->width = (int)lesser(tile->loops[last]->adjacent, GROUP_BYTES / tile->element_bytes);
  tile->row = tile->lengths[last] + (tile->loops[last] == leaf->parent ? tile->width : 0);
  tile->room = tile->elements / tile->lengths[last] * tile->row;
  return is_shared && !(threads & (threads - 1));
}
