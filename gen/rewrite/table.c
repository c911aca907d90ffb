// The rewrites that the choosers try.
#include "gen/rewrite/rewrite.h"

const Rewrite REWRITES[] = {
    // Its gain shows only once the integers are narrow.
    {"taps", with_taps_spelt_out, AT_ANY_STAGE, FOR_EVERY_CALL, 1.2},
    // It loses nothing, and a model may not see what it gains.
    {"narrow", with_narrow_integers, AT_THE_KERNEL, FOR_EVERY_CALL, 1.1},
    {"recomputed", with_recomputed_values, AT_THE_KERNEL, FOR_EVERY_CALL, 1},
    // The model counts what the components have in common once for each.
    {"components", with_components_apart, AT_ANY_STAGE, FOR_EVERY_CALL, 1.3},
    // Its gain shows only once the rows are flat.
    {"apart", with_sums_apart, AT_ANY_STAGE, FOR_EVERY_CALL, 1.2},
    // Rows that leave lanes idle cost more than the model shows.
    {"flat", with_flat_rows, AT_THE_KERNEL, FOR_EVERY_CALL, 1.1},
    {"unravelled", with_unravelled_axes, AT_THE_KERNEL, FOR_EVERY_CALL, 1},
    // It loses nothing, and most of its gain shows only in later forms.
    {"grouped", with_groups_of_rows, AT_ANY_STAGE, FOR_EVERY_CALL, 1.2},

    {"short", with_carries_in_place, AT_THE_KERNEL, FOR_SHORT_SCANS, 1},
    // The walk down columns that blocks replace is helped by prefetching, and needs no workspace.
    {"blocks", with_sums_in_blocks, AT_ANY_STAGE, FOR_LARGE_CALLS, 0.8},
    {"windows", with_whole_windows, AT_ANY_STAGE, FOR_A_CLASS, 0.9},
    {"tiled", with_halos, AT_THE_KERNEL, FOR_A_CLASS, 1},
    // A value in a workspace costs more than a sample shows, once the call is larger.
    {"inlined", with_inlined_value, AT_STORED_VALUES, FOR_A_CLASS, 1.1},
    {"searched", with_searched_blocks, AT_ANY_STAGE, FOR_A_CLASS, 0.9},
    {"cut", with_cut, AT_ANY_STAGE, FOR_A_CLASS, 0.9},
    // Those that contest their stages are the last of their occasion.
    {"pairs", with_pairs_in_tiles, AT_CONTESTED_STAGES, FOR_A_CLASS, 1},
    // The model does not see the keys that it skips.
    {"online", with_online_softmax, AT_CONTESTED_STAGES, FOR_A_CLASS, 2},
    // Blocks of the depth break up the rows that hardware fetches ahead.
    {"blocked", with_cache_blocks, AT_CONTESTED_STAGES, FOR_A_CLASS, 0.9},
    {"decoded", with_decoded_weights, AT_CONTESTED_STAGES, FOR_A_CLASS, 1},
    {"packed", with_packed_operands, AT_CONTESTED_STAGES, FOR_A_CLASS, 1},
    {"prepacked", with_operands_packed_first, AT_CONTESTED_STAGES, FOR_A_CLASS, 1},
    {"counted", with_counted_rows, AT_CONTESTED_STAGES, FOR_A_CLASS, 0.9},
    // It is one task, which costs only at the longest rows, and the samples with few terms have those.
    {"direct", with_few_terms_in_place, AT_CONTESTED_STAGES, FOR_A_CLASS, 2},
    {"binned", with_private_bins, AT_CONTESTED_STAGES, FOR_A_CLASS, 0.9},
    {"chunked", with_steps_in_blocks, AT_CONTESTED_STAGES, FOR_A_CLASS, 0.9},
    {"along", with_lanes_along_steps, AT_CONTESTED_STAGES, FOR_A_CLASS, 0.9},
    {"split", with_blocks_as_tasks, AT_ANY_STAGE, FOR_IDLE_THREADS, 0.9},
    {"owned", with_owned_ranges, AT_ANY_STAGE, FOR_IDLE_THREADS, 0.9},
    {"spread", with_keys_as_tasks, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"channels", with_shared_inputs_in_blocks, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"convolved", with_windows_as_rows, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"recurrent", with_fixed_matrix_in_blocks, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"bounded", with_many_rows_in_blocks, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"incremental", with_incremental_reductions, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    {"listed", with_rows_by_matrix, AT_ANY_STAGE, FOR_ITS_NEEDS, 1},
    // The last of these serves a call that meets the needs of several.
    {"pairs", with_many_pairs_in_tiles, AT_THE_KERNEL, FOR_ITS_NEEDS, 1},
    {"split", with_spread_totals, AT_THE_KERNEL, FOR_MANY_WORKERS, 1},

    {"ahead", with_own_reads_ahead, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"ahead-shared", with_shared_reads_ahead, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"staged", with_staged_inputs, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"1d", with_own_sums, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"kstep", with_own_sums, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"products", with_products, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    {"dmma_tma", with_products_in_bulk, AT_THE_KERNEL, FOR_A_STRATEGY, 1},
    // Where the channels have no bound, they may be far more than the model guesses.
    {"channels", with_shared_inputs_in_blocks, AT_ANY_STAGE, FOR_A_STRATEGY, 4},
    {"split", with_short_parts, AT_ANY_STAGE, FOR_A_STRATEGY, 1},
    {"split", with_long_parts, AT_ANY_STAGE, FOR_A_STRATEGY, 1},
    {0},
};
