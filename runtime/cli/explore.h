// Finds further trials, which take a kernel where its ordinary ones did not.
#ifndef CLI_EXPLORE_H
#define CLI_EXPLORE_H

#include "runtime/cli/sizes.h"
#include "runtime/cli/trial.h"

// The caller sets the fields before `seen`.
typedef struct {
  const CkgenSpec *spec;
  int number;
  SizeTuples sizes;
  bool avoids_kinks; // no input is put exactly on a threshold

  CkgenWatch seen; // by all the trials so far
  int attempts;
  int64_t steps; // of the interpreter, in those
} Explorer;

// Notes which way the trial's comparisons went. Says whether any was new.
bool cli_note_trial(Explorer *explorer, const Trial *trial);

// Gives a few trials with large inputs, then those that turn a comparison the other way, and then NULL.
Trial *cli_explore(Explorer *explorer);

// A sentence on the comparisons that have gone only one way, or NULL.
const char *cli_describe_unexplored(const Explorer *explorer);

#endif
