// Parses the command line. Options and operands may come in any order, and the first operand may name a command.
#include "runtime/cli/options.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/ckrt.h"
#include "runtime/cli/support.h"

typedef enum {
  OPTION_OUTPUT,
  OPTION_TARGET,
  OPTION_KERNEL,
  OPTION_DEFINE,
  OPTION_INCLUDE,
  OPTION_PREFIX,
  OPTION_STRATEGY,
  OPTION_MATH,
  OPTION_THREADS,
  OPTION_EMULATE,
  OPTION_TUNE,
  OPTION_DUMP,
  OPTION_JSON,
  OPTION_VERIFY,
  OPTION_NINJA,
  OPTION_DEPFILE,
  OPTION_FORTRAN,
  OPTION_HELP,
  OPTION_VERSION,
  OPTION_COUNT,
} Option;

enum {
  FOR_GENERATE = 1 << COMMAND_GENERATE,
  FOR_RUN = 1 << COMMAND_RUN,
  FOR_CHECK = 1 << COMMAND_CHECK,
  FOR_BENCH = 1 << COMMAND_BENCH,
  FOR_EXPLAIN = 1 << COMMAND_EXPLAIN,
  FOR_ALL = FOR_GENERATE | FOR_RUN | FOR_CHECK | FOR_BENCH | FOR_EXPLAIN,
};

static const struct {
  const char *name;
  char letter;
  bool takes_value;
  int commands;
} known_options[OPTION_COUNT] = {
    [OPTION_OUTPUT] = {"--output", 'o', true, FOR_GENERATE | FOR_RUN},
    [OPTION_TARGET] = {"--target", 't', true, FOR_ALL},
    [OPTION_KERNEL] = {"--kernel", 'k', true, FOR_ALL},
    [OPTION_DEFINE] = {"--define", 'D', true, FOR_ALL},
    [OPTION_INCLUDE] = {"--include", 'I', true, FOR_ALL},
    [OPTION_PREFIX] = {"--prefix", 0, true, FOR_GENERATE | FOR_EXPLAIN},
    [OPTION_STRATEGY] = {"--strategy", 0, true, FOR_ALL},
    [OPTION_MATH] = {"--math", 0, true, FOR_ALL},
    [OPTION_THREADS] = {"--threads", 0, true, FOR_RUN | FOR_CHECK | FOR_BENCH},
    [OPTION_EMULATE] = {"--emulate", 0, false, FOR_RUN | FOR_CHECK | FOR_BENCH},
    [OPTION_TUNE] = {"--tune", 0, false, FOR_BENCH},
    [OPTION_DUMP] = {"--dump", 0, true, FOR_EXPLAIN},
    [OPTION_JSON] = {"--json", 0, false, FOR_BENCH},
    [OPTION_VERIFY] = {"--verify", 0, false, FOR_GENERATE},
    [OPTION_NINJA] = {"--ninja", 0, false, FOR_GENERATE},
    [OPTION_DEPFILE] = {"--depfile", 0, true, FOR_GENERATE},
    [OPTION_FORTRAN] = {"--fortran", 0, false, FOR_GENERATE},
    [OPTION_HELP] = {"--help", 'h', false, FOR_ALL},
    [OPTION_VERSION] = {"--version", 0, false, FOR_ALL},
};

// In the order of Command, from COMMAND_RUN.
static const char *const command_names[] = {"run", "check", "bench", "explain"};

typedef struct {
  Options options;
  const char *spellings[OPTION_COUNT]; // how each option was written, or NULL if it was not given
  const char **operands;
  int operand_count;
  bool may_name_command; // the first operand came before any `--`
} Parser;

static int position_of(const char *name, const char *const *names, int count) {
  for (int n = 0; n < count; n++)
    if (!strcmp(name, names[n])) return n;
  return -1;
}

// The length of NAME in NAME=VALUE, or 0 if the word has another form.
static int assigned_name_length(const char *word) {
  const size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
  return word[length] == '=' ? (int)length : 0;
}

static Assignment split_assignment(const char *word) {
  const int length = assigned_name_length(word);
  if (!length || !word[length + 1]) cli_fail_usage("expected NAME=VALUE, not '%s'", word);
  return (Assignment){cli_format("%.*s", length, word), word + length + 1};
}

// Options -------------------------------------------------------------------------------------------------------------

static void add_target(Options *options, const char *name) {
  enum { REFERENCE = CKGEN_TARGET_COUNT, JIT, FIRST_JIT_TARGET };
  const char *names[FIRST_JIT_TARGET + CKGEN_TARGET_COUNT] = {[REFERENCE] = "ref", [JIT] = "jit"};
  int count = FIRST_JIT_TARGET, jitted[COUNT_OF(names)] = {[JIT] = (int)ckrt_best_target()};
  for (int target = 0; target < CKGEN_TARGET_COUNT; target++) {
    names[target] = ckgen_target_name((CkgenTarget)target);
    if (!CKGEN_IS_CPU(target)) continue;
    jitted[count] = target;
    names[count++] = cli_format("jit-%s", names[target]);
  }
  const int target = position_of(name, names, count);
  if (target == REFERENCE)
    options->reference = true;
  else if (target >= JIT)
    options->jit_targets |= 1U << jitted[target];
  else if (target >= 0)
    options->targets |= 1U << target;
  else
    cli_fail_usage("unknown target '%s' (there are %s)%s", name, cli_join(names, count),
                   cli_suggestion(name, names, count));
}

static void add_targets(Options *options, const char *list) {
  for (;;) {
    const size_t length = strcspn(list, ",");
    add_target(options, cli_format("%.*s", (int)length, list));
    if (!list[length]) return;
    list += length + 1;
  }
}

// The last value for a name wins, so that a build script's defaults can be overridden.
static void add_define(Options *options, const char *word) {
  const Assignment define = split_assignment(word);
  int at = 0;
  while (at < options->define_count && strcmp(options->defines[at].name, define.name) != 0) at++;
  options->defines[at] = (CkgenDefine){define.name, define.value};
  if (at == options->define_count) options->define_count++;
}

static CkgenMath find_math(const char *name) {
  static const char *const names[] = {[CKGEN_MATH_DEFAULT] = "default", [CKGEN_MATH_SLEEF] = "sleef"};
  const int math = position_of(name, names, COUNT_OF(names));
  if (math < 0)
    cli_fail_usage("unknown --math '%s' (there are %s)%s", name, cli_join(names, COUNT_OF(names)),
                   cli_suggestion(name, names, COUNT_OF(names)));
  return (CkgenMath)math;
}

static int read_threads(const char *value) {
  const long count = value[strspn(value, "0123456789")] ? -1 : strtol(value, NULL, 10);
  if (count < 0 || count > CKRT_MAX_THREADS)
    cli_fail_usage("--threads takes 1 to %d, or 0 for one on each CPU, not '%s'", CKRT_MAX_THREADS, value);
  return (int)count;
}

static void set_once(const char **setting, const char *spelling, const char *value) {
  if (*setting && strcmp(*setting, value) != 0)
    cli_fail_usage("%s is given twice, as '%s' and '%s'", spelling, *setting, value);
  *setting = value;
}

static void apply_option(Options *options, Option option, const char *spelling, const char *value) {
  switch (option) {
  case OPTION_OUTPUT: set_once(&options->folder, spelling, value); break;
  case OPTION_TARGET: add_targets(options, value); break;
  case OPTION_KERNEL: set_once(&options->kernel, spelling, value); break;
  case OPTION_DEFINE: add_define(options, value); break;
  case OPTION_INCLUDE: options->folders[options->folder_count++] = value; break;
  case OPTION_DEPFILE: set_once(&options->depfile, spelling, value); break;
  case OPTION_PREFIX: set_once(&options->prefix, spelling, value); break;
  case OPTION_STRATEGY: set_once(&options->strategy, spelling, value); break;
  case OPTION_DUMP: set_once(&options->dump, spelling, value); break;
  case OPTION_MATH: options->math = find_math(value); break;
  case OPTION_THREADS: options->threads = read_threads(value); break;
  case OPTION_EMULATE: options->emulate = true; break;
  case OPTION_TUNE: options->tune = true; break;
  case OPTION_JSON: options->json = true; break;
  case OPTION_VERIFY: options->verify = true; break;
  case OPTION_NINJA: options->ninja = true; break;
  case OPTION_FORTRAN: options->fortran = true; break;
  case OPTION_HELP: options->command = COMMAND_HELP; break;
  case OPTION_VERSION: options->command = COMMAND_VERSION; break;
  case OPTION_COUNT: break;
  }
}

static Option find_option(const char *spelling) {
  const char *names[OPTION_COUNT];
  for (int option = 0; option < OPTION_COUNT; option++) {
    names[option] = known_options[option].name;
    if (!strcmp(spelling, names[option]) || spelling[1] == known_options[option].letter) return (Option)option;
  }
  cli_fail_usage("unknown option '%s'%s", spelling, cli_suggestion(spelling, names, OPTION_COUNT));
}

// Reads `-x`, `-xVALUE`, `-x VALUE`, `--name`, `--name=VALUE` or `--name VALUE`. Says whether it took `next` too.
static bool read_option(Parser *parser, const char *word, const char *next) {
  const bool is_long = word[1] == '-';
  const size_t length = is_long ? strcspn(word, "=") : 2;
  const char *spelling = cli_format("%.*s", (int)length, word);
  const char *attached = word[length] ? word + length + is_long : NULL;
  const Option option = find_option(spelling);
  const bool takes_value = known_options[option].takes_value;
  const char *value = !takes_value ? "" : attached ? attached : next;
  if (!takes_value && attached) cli_fail_usage("%s takes no value", spelling);
  if (!value || (takes_value && !*value && option != OPTION_PREFIX)) cli_fail_usage("%s needs a value", spelling);
  parser->spellings[option] = spelling;
  apply_option(&parser->options, option, spelling, value);
  return takes_value && !attached;
}

// Operands ------------------------------------------------------------------------------------------------------------

static Command find_command(const char *word) {
  const int position = position_of(word, command_names, COUNT_OF(command_names));
  if (position >= 0) return (Command)(COMMAND_RUN + position);
  if (!strpbrk(word, "./") && access(word, F_OK) != 0) {
    cli_fail_usage("'%s' is neither a command (%s) nor a file%s", word,
                   cli_join(command_names, COUNT_OF(command_names)),
                   cli_suggestion(word, command_names, COUNT_OF(command_names)));
  }
  return COMMAND_GENERATE;
}

static void read_operands(Parser *parser) {
  Options *options = &parser->options;
  if (parser->may_name_command) options->command = find_command(parser->operands[0]);
  for (int at = options->command != COMMAND_GENERATE; at < parser->operand_count; at++) {
    const char *word = parser->operands[at];
    const bool assigns = options->command == COMMAND_RUN || options->command == COMMAND_BENCH ||
                         (options->command == COMMAND_CHECK && assigned_name_length(word));
    if (assigns && options->spec_count) {
      const Assignment assignment = split_assignment(word);
      if (cli_assigned_value(options, assignment.name)) cli_fail_usage("'%s' is given twice", assignment.name);
      options->assignments[options->assignment_count++] = assignment;
    } else if (options->command == COMMAND_EXPLAIN && options->spec_count && assigned_name_length(word) &&
               !strchr(word, '.')) {
      cli_fail_usage("explain takes a size as -D %s", word);
    } else {
      options->specs[options->spec_count++] = word;
    }
  }
}

static void check_combination(const Parser *parser) {
  const Options *options = &parser->options;
  const Command command = options->command;
  const char *doing =
      command == COMMAND_GENERATE ? "generating code" : cli_format("'ckgen %s'", command_names[command - COMMAND_RUN]);
  if (!options->spec_count) cli_fail_usage("no spec is given");
  for (int option = 0; option < OPTION_COUNT; option++)
    if (parser->spellings[option] && !(known_options[option].commands & (1 << command)))
      cli_fail_usage("%s does not apply to %s", parser->spellings[option], doing);
  if (!options->folder && (known_options[OPTION_OUTPUT].commands & (1 << command)))
    cli_fail_usage("%s needs an output folder: add -o DIR", doing);
  if (options->reference && command != COMMAND_RUN && command != COMMAND_CHECK)
    cli_fail_usage("target 'ref' is the interpreter, which only 'ckgen run' and 'ckgen check' take");
  if (options->depfile && (options->verify || options->ninja))
    cli_fail_usage("--depfile does not apply with %s",
                   options->verify ? "--verify" : "--ninja, whose file lists the imports itself");
  if (options->reference && options->strategy) cli_fail_usage("--strategy does not apply to target 'ref'");
  if (options->jit_targets && (command == COMMAND_GENERATE || command == COMMAND_EXPLAIN))
    cli_fail_usage("target 'jit' compiles in memory, which only run, check and bench do");
  if (options->emulate && !(options->targets & ~(uint32_t)CKGEN_CPU_TARGETS) &&
      (command != COMMAND_CHECK || options->targets || options->jit_targets))
    cli_fail_usage("--emulate needs -t cuda, -t metal or -t et");
  if (options->tune && (options->strategy || options->emulate))
    cli_fail_usage("--tune times every strategy, so it takes neither --strategy nor --emulate");
  const bool several =
      options->reference + __builtin_popcount(options->targets) + __builtin_popcount(options->jit_targets) > 1;
  if ((command == COMMAND_RUN || command == COMMAND_BENCH) && several) cli_fail_usage("%s takes one target", doing);
}

Options cli_parse_options(int count, char *const *words) {
  Parser parser = {.options = {.program = words[0], .threads = 1},
                   .operands = cli_allocate((size_t)count, sizeof(char *))};
  Options *options = &parser.options;
  options->specs = cli_allocate((size_t)count, sizeof *options->specs);
  options->assignments = cli_allocate((size_t)count, sizeof *options->assignments);
  options->defines = cli_allocate((size_t)count, sizeof *options->defines);
  options->folders = cli_allocate((size_t)count, sizeof *options->folders);
  bool options_ended = false;
  for (int at = 1; at < count; at++) {
    const char *word = words[at];
    if (options_ended || word[0] != '-' || !word[1]) {
      if (!parser.operand_count) parser.may_name_command = !options_ended;
      parser.operands[parser.operand_count++] = word;
    } else if (!strcmp(word, "--")) {
      options_ended = true;
    } else {
      at += read_option(&parser, word, words[at + 1]);
      if (options->command == COMMAND_HELP || options->command == COMMAND_VERSION) return *options;
    }
  }
  read_operands(&parser);
  check_combination(&parser);
  return *options;
}

const char *cli_assigned_value(const Options *options, const char *name) {
  for (int a = 0; a < options->assignment_count; a++)
    if (!strcmp(options->assignments[a].name, name)) return options->assignments[a].value;
  return NULL;
}
