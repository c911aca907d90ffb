#include "runtime/cli/depfile.h"

#include <string.h>

#include "runtime/cli/support.h"

// Make has no escape for the others, and would take the rest of the name for a recipe, a pattern or a variable.
static const char *as_word(const char *path) {
  const char *stray = strpbrk(path, "\r\n\t\\;=%|*?[(");
  if (stray)
    cli_fail("--depfile cannot name '%s', since Make has no way to write character %d of it", path,
             (int)(stray - path) + 1);
  char *made = cli_allocate(2 * strlen(path) + 1, 1), *end = made;
  for (; *path; *end++ = *path++)
    if (strchr(" #:$", *path)) *end++ = *path == '$' ? '$' : '\\';
  return made;
}

Output cli_depfile(const Options *options, const Specs *specs, const Output *outputs, int count) {
  const Paths imports = cli_list_imports(specs);
  const char *own = as_word(options->depfile), *targets = own, *needs = "", *spares = "";
  for (int at = 0; at < count; at++) targets = cli_format("%s %s", targets, as_word(outputs[at].path));
  for (int at = 0; at < imports.count; at++) {
    needs = cli_format("%s \\\n  %s", needs, as_word(imports.items[at]));
    // So one that is gone runs ckgen again, and does not stop the build.
    spares = cli_format("%s%s:\n", spares, as_word(imports.items[at]));
  }
  char *text = cli_format("%s:%s\n%s", targets, needs, spares);
  return (Output){.path = options->depfile, .body = {text, strlen(text)}, .mark = own, .origin = "by ckgen --depfile"};
}
