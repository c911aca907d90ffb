// Reading files, and replacing a set of them at once. Every function fails with a message rather than return an error.
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <stdio.h>

#include "runtime/cli/options.h"

typedef struct {
  char *data;
  size_t length;
} Bytes;

FILE *cli_open_input(const char *path);

// Reads to the end of the file or to `limit` bytes, taking memory only as the bytes arrive. The caller frees `data`,
// which is never null.
Bytes cli_read_at_most(FILE *file, const char *path, size_t limit);

// A file to be written: `head`, then `body`. Two pieces spare a tensor from being copied behind its header.
typedef struct {
  const char *path;
  Bytes head, body;
  const char *mark;   // what its first line holds, and so that of any file that it may replace
  const char *origin; // of such a file, as in "by ckgen run"
} Output;

const char *cli_path_in(const char *folder, const char *name);

// Whether an output's path already holds a file. Fails if it holds an input, or something other than a regular file.
bool cli_output_exists(const Options *options, const char *path);

// As that, but also fails if the file is neither empty nor marked as the output is.
bool cli_replaces_own_file(const Options *options, const Output *output);

// Creates the output folder and brings the files up to date. A file that already has the right bytes is not touched,
// and none is replaced until all have been written in full.
void cli_write_outputs(const Options *options, const Output *outputs, int count);

#endif
