// Reads and opens the specs, and checks that the options name things that are in them.
#include "runtime/cli/specs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/cli/files.h"
#include "runtime/cli/support.h"

// The manual's commands name specs/NAME.ck, and an installation from pip has no such folder at hand.
static CkgenImport find_shipped(const char *path) {
  static const char folder[] = "specs/";
  if (strncmp(path, folder, strlen(folder)) != 0 || lstat("specs", &(struct stat){0}) == 0) return (CkgenImport){0};
  int number = 0;
  while (ckgen_shipped(number).path && strcmp(ckgen_shipped(number).path, path + strlen(folder)) != 0) number++;
  return ckgen_shipped(number);
}

static Bytes read_text(const char *path) {
  FILE *file = cli_open_input(path);
  const Bytes text = cli_read_at_most(file, path, CKGEN_MAX_SOURCE_BYTES + 1);
  fclose(file);
  if (text.length <= CKGEN_MAX_SOURCE_BYTES) return text;
  free(text.data);
  cli_fail("'%s' is larger than a spec's limit of %d MiB", path, CKGEN_MAX_SOURCE_BYTES >> 20);
}

static CkgenSpec *open_spec(const Options *options, const char *path) {
  const CkgenImport shipped = find_shipped(path);
  if (shipped.path)
    fprintf(stderr, "ckgen: note: there is no folder 'specs' here, so this is the shipped %s\n", shipped.path);
  const Bytes text = shipped.path ? (Bytes){0} : read_text(path);
  const CkgenSource source = {.path = path,
                              .text = shipped.path ? shipped.text : text.data,
                              .length = shipped.path ? shipped.length : text.length,
                              .defines = options->defines,
                              .define_count = options->define_count,
                              .math = options->math};
  const CkgenImports imports = {.is_file = true, .folders = options->folders, .folder_count = options->folder_count};
  CkgenSpec *spec = NULL;
  CkgenError error;
  const bool opened = ckgen_open_with(&source, &imports, &spec, &error);
  free(text.data);
  if (!opened) cli_fail_with(&error);
  return spec;
}

static const char **kernel_names(const CkgenSpec *spec) {
  const char **names = cli_allocate((size_t)ckgen_kernel_count(spec), sizeof *names);
  for (int k = 0; k < ckgen_kernel_count(spec); k++) names[k] = ckgen_kernel(spec, k)->name;
  return names;
}

int cli_choose_kernel(const Specs *specs) {
  const int count = ckgen_kernel_count(specs->specs[0]);
  if (specs->options[0].kernel != CKGEN_ALL_KERNELS) return specs->options[0].kernel;
  if (!count) cli_fail("'%s' has no kernel", specs->paths[0]);
  if (count > 1)
    cli_fail_usage("'%s' has %d kernels; choose one with -k: %s", specs->paths[0], count,
                   cli_join(kernel_names(specs->specs[0]), count));
  return 0;
}

static const char *suggest_size(const Specs *specs, const char *name) {
  for (int s = 0; s < specs->count; s++) {
    for (int k = 0; k < ckgen_kernel_count(specs->specs[s]); k++) {
      const CkgenKernel *kernel = ckgen_kernel(specs->specs[s], k);
      const char **names = cli_allocate((size_t)kernel->size_count, sizeof *names);
      for (int n = 0; n < kernel->size_count; n++) names[n] = kernel->sizes[n].name;
      const char *hint = cli_suggestion(name, names, kernel->size_count);
      if (*hint) return hint;
    }
  }
  return "";
}

static void check_define(const Specs *specs, const CkgenDefine *define) {
  for (int s = 0; s < specs->count; s++)
    if (ckgen_uses_define(specs->specs[s], define->name)) return;
  cli_fail("-D %s=%s: there is no type or size '%s' in %s%s", define->name, define->value, define->name,
           cli_join(specs->paths, specs->count), suggest_size(specs, define->name));
}

static _Noreturn void fail_no_kernel(const Specs *specs, const char *name) {
  const char *hint = "";
  for (int s = 0; s < specs->count && !*hint; s++)
    hint = cli_suggestion(name, kernel_names(specs->specs[s]), ckgen_kernel_count(specs->specs[s]));
  cli_fail("there is no kernel '%s' in %s%s", name, cli_join(specs->paths, specs->count), hint);
}

static void keep_kernel(Specs *specs, const char *name) {
  bool found = false;
  for (int s = 0; s < specs->count; s++) {
    CkgenError error;
    if (ckgen_find_kernel(specs->specs[s], name, &specs->options[s].kernel, &error))
      found = true;
    else if (specs->count == 1)
      cli_fail_with(&error);
    else
      specs->options[s].kernel = CKGEN_ALL_KERNELS;
  }
  if (!found) fail_no_kernel(specs, name);
  int kept = 0;
  for (int s = 0; s < specs->count; s++) {
    if (specs->options[s].kernel == CKGEN_ALL_KERNELS) {
      ckgen_close(specs->specs[s]);
      continue;
    }
    specs->paths[kept] = specs->paths[s];
    specs->specs[kept] = specs->specs[s];
    specs->options[kept++] = specs->options[s];
  }
  specs->count = kept;
}

static void check_strategy(const Specs *specs) {
  CkgenError error;
  for (int s = 0; s < specs->count; s++) {
    if (ckgen_has_strategy(specs->specs[s], &specs->options[s], &error)) return;
    if (s == specs->count - 1) cli_fail_with(&error);
  }
}

Specs cli_open_specs(const Options *options) {
  const size_t count = (size_t)options->spec_count;
  Specs specs = {cli_allocate(count, sizeof(char *)), cli_allocate(count, sizeof(CkgenSpec *)),
                 cli_allocate(count, sizeof(CkgenOptions)), options->spec_count};
  for (int s = 0; s < specs.count; s++) {
    specs.paths[s] = options->specs[s];
    specs.specs[s] = open_spec(options, options->specs[s]);
    specs.options[s] = (CkgenOptions){options->targets | options->jit_targets, CKGEN_ALL_KERNELS, options->prefix,
                                      options->strategy, options->fortran};
  }
  for (int d = 0; d < options->define_count; d++) check_define(&specs, &options->defines[d]);
  if (options->kernel) keep_kernel(&specs, options->kernel);
  if (options->strategy) check_strategy(&specs);
  return specs;
}

Paths cli_list_imports(const Specs *specs) {
  size_t most = 0;
  for (int s = 0; s < specs->count; s++) most += (size_t)ckgen_imports(specs->specs[s]).file_count;
  Paths paths = {cli_allocate(most, sizeof *paths.items), 0};
  for (int s = 0; s < specs->count; s++) {
    const CkgenImports imports = ckgen_imports(specs->specs[s]);
    for (const CkgenImport *file = imports.files; file && file < imports.files + imports.file_count; file++) {
      bool is_new = !file->is_shipped;
      for (int at = 0; at < paths.count && is_new; at++) is_new = strcmp(paths.items[at], file->path) != 0;
      if (is_new) paths.items[paths.count++] = file->path;
    }
  }
  return paths;
}

void cli_close_specs(const Specs *specs) {
  for (int s = 0; s < specs->count; s++) ckgen_close(specs->specs[s]);
}
