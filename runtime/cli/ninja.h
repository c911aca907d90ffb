// The build.ninja of `--ninja`.
#ifndef CLI_NINJA_H
#define CLI_NINJA_H

#include "runtime/cli/files.h"
#include "runtime/cli/specs.h"

// `generated` has the files of each spec. Running the file's own command gives the same text again.
Output cli_ninja_file(const Options *options, const Specs *specs, const CkgenFiles *generated);

#endif
