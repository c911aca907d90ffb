// The specs named on the command line, opened and narrowed by -k.
#ifndef CLI_SPECS_H
#define CLI_SPECS_H

#include "runtime/cli/options.h"

typedef struct {
  const char **paths;
  CkgenSpec **specs;
  CkgenOptions *options; // for each spec
  int count;             // at least 1; a spec that lacks the kernel of -k is left out
} Specs;

// Fails on a faulty spec, or if -D, -k or --strategy names something that no spec has.
Specs cli_open_specs(const Options *options);
typedef struct {
  const char **items;
  int count;
} Paths;

// Each file that they import once, but for the shipped ones, which are a part of the program.
Paths cli_list_imports(const Specs *specs);

void cli_close_specs(const Specs *specs);

// For the commands that run one kernel: the only one, or that of -k.
int cli_choose_kernel(const Specs *specs);

#endif
