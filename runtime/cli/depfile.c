#include "runtime/cli/depfile.h"

#include <string.h>

#include "runtime/cli/support.h"

static const char *escaped(const char *path, const char *special) {
  // Make would take the rest of the name for a recipe, a variable or another list.
  const char *stray = strpbrk(path, "\r\n\t\\;=|");
  if (stray) cli_fail("--depfile cannot name '%s', since a rule for Make cannot hold its '%c'", path, *stray);
  if (*path == '.' && path[1] && !path[1 + strspn(path + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")])
    cli_fail("--depfile cannot name '%s', since Make takes such a name for a directive", path);
  char *made = cli_allocate(2 * strlen(path) + 1, 1), *end = made;
  for (; *path; *end++ = *path++)
    if (strchr(special, *path)) *end++ = *path == '$' ? '$' : '\\';
  return made;
}

static const char *as_need(const char *path) { return escaped(path, " #:$"); }

// Only there does `%` make a pattern.
static const char *as_target(const char *path) { return escaped(path, " #:$%"); }

Output cli_depfile(const Options *options, const Specs *specs, const Output *outputs, int count) {
  const Paths imports = cli_list_imports(specs);
  const char *own = as_target(options->depfile), *targets = own, *needs = "", *spares = "";
  for (int at = 0; at < count; at++) targets = cli_format("%s %s", targets, as_target(outputs[at].path));
  for (int at = 0; at < imports.count; at++) {
    needs = cli_format("%s \\\n  %s", needs, as_need(imports.items[at]));
    // So one that is gone runs ckgen again, and does not stop the build.
    spares = cli_format("%s%s:\n", spares, as_target(imports.items[at]));
  }
  char *text = cli_format("%s:%s\n%s", targets, needs, spares);
  return (Output){.path = options->depfile, .body = {text, strlen(text)}, .mark = own, .origin = "by ckgen --depfile"};
}
