// The commands. Each takes the specs that the options chose, and gives the exit status or exits with a message.
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "runtime/cli/options.h"
#include "runtime/cli/specs.h"
#include "runtime/cli/support.h"

Status command_generate(const Options *options, const Specs *specs);
Status command_run(const Options *options, const Specs *specs);
Status command_check(const Options *options, const Specs *specs);
Status command_bench(const Options *options, const Specs *specs);
Status command_explain(const Options *options, const Specs *specs);

#endif
