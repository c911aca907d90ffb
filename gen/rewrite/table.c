// The rewrites that the chooser tries.
#include "gen/rewrite/rewrite.h"

const Rewrite REWRITES[] = {
    {"recomputed", with_recomputed_values, false, FOR_EVERY_CALL, 1},
    {"flat", with_flat_rows, false, FOR_EVERY_CALL, 1},
    {"short", with_carries_in_place, false, FOR_SHORT_SCANS, 1},
    // The walk down columns that blocks replace is helped by prefetching, and needs no workspace.
    {"blocks", with_sums_in_blocks, false, FOR_LARGE_CALLS, 0.75},
    // Blocks of the depth break up the rows that hardware fetches ahead.
    {"blocked", with_cache_blocks, true, FOR_A_CLASS, 0.9},
    {"packed", with_packed_operands, true, FOR_A_CLASS, 1},
    {"prepacked", with_operands_packed_first, true, FOR_A_CLASS, 1},
    {0},
};
