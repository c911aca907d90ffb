// The command line, parsed and checked as far as it can be without reading a file.
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "gen/ckgen.h"

typedef enum {
  COMMAND_GENERATE,
  COMMAND_RUN,
  COMMAND_CHECK,
  COMMAND_BENCH,
  COMMAND_EXPLAIN,
  COMMAND_HELP,
  COMMAND_VERSION
} Command;

// An operand NAME=VALUE of `run`, `check` or `bench`.
typedef struct {
  const char *name, *value;
} Assignment;

typedef struct {
  const char *program; // as it was called
  Command command;
  const char **specs;
  int spec_count;
  Assignment *assignments;
  int assignment_count;
  CkgenDefine *defines;
  int define_count;
  const char **folders; // of `-I`
  int folder_count;
  uint32_t targets;     // as in CkgenOptions
  uint32_t jit_targets; // likewise, for `-t jit` and `-t jit-TARGET`
  int threads;          // 0 for one on each CPU
  bool reference;       // `-t ref`
  bool verify, ninja, fortran, json, emulate, tune;
  CkgenMath math;
  const char *folder, *kernel, *prefix, *strategy, *dump, *depfile; // NULL unless given
} Options;

// Exits with STATUS_USAGE on any fault.
Options cli_parse_options(int count, char *const *words);

// The value assigned to `name`, or NULL.
const char *cli_assigned_value(const Options *options, const char *name);

#endif
