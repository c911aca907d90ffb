// The rule for Make that `--depfile` writes. CMake and Ninja read the same form.
#ifndef CLI_DEPFILE_H
#define CLI_DEPFILE_H

#include "runtime/cli/files.h"
#include "runtime/cli/specs.h"

// The file itself and the `outputs` depend on all that the specs import.
Output cli_depfile(const Options *options, const Specs *specs, const Output *outputs, int count);

#endif
