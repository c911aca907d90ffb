// `ckgen SPEC... -o DIR`: generates every file in memory, then writes them or, with --verify, compares them.
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"
#include "runtime/cli/depfile.h"
#include "runtime/cli/diff.h"
#include "runtime/cli/files.h"
#include "runtime/cli/ninja.h"

// Prints the diff that would bring one file up to date. Says whether there was any.
static bool report_if_stale(const Options *options, const Output *output) {
  if (!cli_output_exists(options, output->path)) return cli_print_diff(output->path, NULL, &output->body);
  FILE *file = cli_open_input(output->path);
  const Bytes old = cli_read_at_most(file, output->path, SIZE_MAX);
  fclose(file);
  const bool stale = cli_print_diff(output->path, &old, &output->body);
  free(old.data);
  return stale;
}

static Status verify(const Options *options, const Output *outputs, int count) {
  int stale = 0;
  for (int o = 0; o < count; o++) stale += report_if_stale(options, &outputs[o]);
  if (!stale) return STATUS_DONE;
  fflush(stdout);
  fprintf(stderr, "ckgen: error: %d %s in '%s' %s out of date; run again without --verify\n", stale,
          stale == 1 ? "file" : "files", options->folder, stale == 1 ? "is" : "are");
  return STATUS_FAULT;
}

Status command_generate(const Options *options, const Specs *specs) {
  CkgenError error;
  if (!ckgen_check_together((const CkgenSpec *const *)specs->specs, specs->options, specs->count, &error))
    cli_fail_with(&error);
  CkgenFiles *generated = cli_allocate((size_t)specs->count, sizeof *generated);
  int count = options->ninja || options->depfile;
  for (int s = 0; s < specs->count; s++) {
    if (!ckgen_generate(specs->specs[s], &specs->options[s], &generated[s], &error)) cli_fail_with(&error);
    count += generated[s].count;
    for (const char *note = generated[s].notes; *note; note = strchr(note, '\n') + 1)
      fprintf(stderr, "ckgen: note: %.*s\n", (int)strcspn(note, "\n"), note);
  }

  Output *outputs = cli_allocate((size_t)count, sizeof *outputs), *next = outputs;
  for (int s = 0; s < specs->count; s++) {
    for (int f = 0; f < generated[s].count; f++) {
      const CkgenFile *file = &generated[s].files[f];
      *next++ = (Output){.path = cli_path_in(options->folder, file->name),
                         .body = {file->text, file->length},
                         .mark = cli_format("%.*s", (int)strcspn(file->text, "\n"), file->text), // it names the spec
                         .origin = cli_format("by ckgen from a spec with the name of '%s'", specs->paths[s])};
    }
  }
  if (options->ninja) *next = cli_ninja_file(options, specs, generated);
  if (options->depfile) *next = cli_depfile(options, specs, outputs, count - 1);
  Status status = STATUS_DONE;
  if (options->verify)
    status = verify(options, outputs, count);
  else
    cli_write_outputs(options, outputs, count);
  for (int s = 0; s < specs->count; s++) ckgen_free_files(&generated[s]);
  return status;
}
