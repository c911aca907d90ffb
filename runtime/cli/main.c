// The ckgen program: parses the command line, opens the specs and runs one command.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "runtime/cli/commands.h"

static const char help[] =
    "Usage: ckgen SPEC... -o DIR [--verify]       write each spec's code for every target\n"
    "       ckgen run SPEC NAME=VALUE... -o DIR   run a kernel on .npy files and numbers\n"
    "       ckgen check SPEC... [SIZE=N]...       compare every target with the interpreter\n"
    "       ckgen bench SPEC SIZE=N... [--json]   time a kernel against this machine's limit\n"
    "       ckgen explain SPEC... [--dump PASS]   show what was fused, and where each axis went\n"
    "\n"
    "Compiles kernels written in index notation (.ck files) to C, AVX2, AVX-512, NEON, CUDA, Metal and ET-SoC.\n"
    "\n"
    "Options:\n"
    "  -o, --output DIR         the folder to write to; it is created if need be\n"
    "  -t, --target T[,T]...    c, avx2, avx512, neon, cuda, metal or et; for run, check and bench also jit,\n"
    "                           which needs no C compiler; for run and check also ref, the interpreter\n"
    "                           (default: all; for run and bench, the best on this CPU)\n"
    "  -k, --kernel NAME        only this kernel\n"
    "  -D, --define NAME=VALUE  override a type (real=f16), or fix a size (D=4096)\n"
    "  -I, --include DIR        also look for imports in this folder\n"
    "      --prefix P           start the generated symbols with P (default: ck_)\n"
    "      --strategy NAME      force a schedule that explain lists\n"
    "      --math sleef         use SLEEF's 1-ULP functions for built-ins; link with -lsleef\n"
    "      --threads N          threads for run, check and bench (default: 1; 0: one for each CPU)\n"
    "      --emulate            run a device's code on the CPU, and check it; bench then counts\n"
    "      --tune               make bench time every strategy, and name the fastest\n"
    "      --json               print bench's figures as one JSON object\n"
    "      --verify             write nothing; print a diff and exit 1 if DIR is out of date\n"
    "      --ninja              also write build.ninja, which regenerates DIR and builds libkernels.a\n"
    "      --depfile FILE       also write a rule for Make that lists what the specs import\n"
    "      --fortran            also write STEM_fortran.f90, a module that declares the entries\n"
    "      --dump PASS          print the IR after check, normalise, nest, map or lower\n"
    "  -h, --help               print this text\n"
    "      --version            print the version\n"
    "\n"
    "run, check and bench build the generated C with $CC (default: cc) in a folder under $TMPDIR.\n"
    "Compiled kernels are kept in $CKGEN_CACHE (default: ~/.cache/ckgen).\n"
    "Exit status: 0 done; 1 a fault in the spec, the data or the check; 2 wrong usage.\n"
    "\n"
    "Examples:\n"
    "  ckgen specs/wkv7.ck -o out\n"
    "  ckgen run specs/rmsnorm.ck -k rmsnorm x=x.npy w=w.npy eps=1e-6 -o out\n";

static Status run_on_specs(const Options *options) {
  static Status (*const commands[])(const Options *, const Specs *) = {
      [COMMAND_GENERATE] = command_generate, [COMMAND_RUN] = command_run,         [COMMAND_CHECK] = command_check,
      [COMMAND_BENCH] = command_bench,       [COMMAND_EXPLAIN] = command_explain,
  };
  const Specs specs = cli_open_specs(options);
  const Status status = commands[options->command](options, &specs);
  cli_close_specs(&specs);
  return status;
}

int main(int count, char **words) {
  signal(SIGXFSZ, SIG_IGN); // a file size limit should fail the write, which then cleans up
  signal(SIGCHLD, SIG_DFL); // if the parent ignored it, the C compiler's status would be lost
  const Options options = cli_parse_options(count, words);
  Status status = STATUS_DONE;
  if (options.command == COMMAND_HELP)
    fputs(help, stdout);
  else if (options.command == COMMAND_VERSION)
    puts("ckgen " CKGEN_VERSION);
  else
    status = run_on_specs(&options);
  if (fflush(stdout) != 0 || ferror(stdout)) cli_fail("cannot write to standard output: %s", strerror(errno));
  return (int)status;
}
