// `ckgen explain SPEC...`: prints the compiler's account of its choices or, with --dump, its IR after one pass.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/cli/commands.h"

Status command_explain(const Options *options, const Specs *specs) {
  for (int s = 0; s < specs->count; s++) {
    char *text = NULL;
    CkgenError error;
    const bool done = options->dump ? ckgen_dump(specs->specs[s], &specs->options[s], options->dump, &text, &error)
                                    : ckgen_explain(specs->specs[s], &specs->options[s], &text, &error);
    if (!done) cli_fail_with(&error);
    if (specs->count > 1) printf("%s%s:\n", s ? "\n" : "", specs->paths[s]);
    fputs(text, stdout);
    free(text);
  }
  return STATUS_DONE;
}
