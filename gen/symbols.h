// The names of what is generated from a spec.
#ifndef CKGEN_SYMBOLS_H
#define CKGEN_SYMBOLS_H

#include "gen/spec.h"

const char *file_name(const CkgenSpec *spec); // without its folder
const char *stem_of(Arena *arena, const CkgenSpec *spec);
const char *prefix_of(Arena *arena, const CkgenOptions *options);
Integers chosen_kernels(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options);

// Adds a spec's entries to `owners`, which has the kernel of each entry so far, and returns them.
Strings claim_entries(Arena *arena, const CkgenSpec *spec, const CkgenOptions *options, Map *owners);

#endif
