// Unified diffs.
#ifndef CLI_DIFF_H
#define CLI_DIFF_H

#include "runtime/cli/files.h"

// Prints to standard output a diff with which `patch -p0` turns `old` into `fresh`, and says whether they differ.
// A null `old` is a missing file.
bool cli_print_diff(const char *path, const Bytes *old, const Bytes *fresh);

#endif
