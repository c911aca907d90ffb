// Runs a Llama-family GGUF file on ckgen's kernels. See docs/llm.md.
#include "llm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char USAGE[] = "usage: llm chat FILE [-t THREADS] [-n TOKENS] [-c CONTEXT]\n"
                            "       llm bench FILE [-t THREADS] [-p PROMPT] [-n TOKENS]\n"
                            "       llm logits FILE [-t THREADS] [-p PROMPT] TOKEN...\n";

enum { MOST_TOKENS = 1 << 24, USUAL_PROMPT = 512, USUAL_STEPS = 32, USUAL_ANSWER = 512, USUAL_CONTEXT = 8192 };

// 0 stands for the default.
typedef struct {
  const char *path;
  int64_t threads, prompt, steps, context;
  int32_t *tokens;
  int64_t token_count;
} Options;

static int64_t or_else(int64_t given, int64_t usual) { return given ? given : usual; }

static double seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// The first round is not timed, since it compiles the kernels.
static void run_bench(const Options *options) {
  const int64_t prompt = or_else(options->prompt, USUAL_PROMPT), steps = or_else(options->steps, USUAL_STEPS);
  const Model model = load_model(options->path);
  Context *context = new_context(&model, prompt + steps);
  int32_t *tokens = allocate(prompt, sizeof *tokens);
  for (int64_t at = 0; at < prompt; at++) tokens[at] = (int32_t)((at + 1) % model.vocabulary);
  for (int round = 0; round < 2; round++) {
    forget_tokens(context);
    const double start = seconds();
    read_tokens(context, tokens, prompt);
    const double middle = seconds();
    for (int64_t step = 0; step < steps; step++) read_tokens(context, &(int32_t){likeliest_token(context)}, 1);
    const double end = seconds();
    if (round)
      printf("{\"prefill\": %.2f, \"decode\": %.2f}\n", (double)prompt / (middle - start),
             (double)steps / (end - middle));
  }
}

// A line after the prompt, and one after each further token.
static void print_logits(const Options *options) {
  const int64_t count = options->token_count, prompt = or_else(options->prompt, count);
  if (!count || prompt > count) fail("give at least one token, and at least as many as -p says");
  const Model model = load_model(options->path);
  Context *context = new_context(&model, count);
  for (int64_t start = 0, end = prompt; end <= count; start = end++) {
    const float *logits = read_tokens(context, options->tokens + start, end - start);
    for (int64_t at = 0; at < model.vocabulary; at++)
      printf("%.9g%c", logits[at], at + 1 < model.vocabulary ? ' ' : '\n');
  }
}

static void run_chat(const Options *options) {
#ifdef HAS_TOKENIZER
  const Model model = load_model(options->path);
  const int64_t usual = model.trained_context < USUAL_CONTEXT ? model.trained_context : USUAL_CONTEXT;
  chat(options->path, &model, new_context(&model, or_else(options->context, usual)),
       or_else(options->steps, USUAL_ANSWER));
#else
  (void)options;
  fail("chat needs llama.cpp's tokenizer: install its library, and build again with `make -B LLAMA=PREFIX`");
#endif
}

typedef struct {
  const char *name, *letters;
  bool takes_tokens;
  void (*run)(const Options *options);
} Command;

static const Command COMMANDS[] = {
    {"chat", "tnc", false, run_chat}, {"bench", "tpn", false, run_bench}, {"logits", "tp", true, print_logits}, {0}};

static _Noreturn void refuse_usage(void) {
  fputs(USAGE, stderr);
  exit(2);
}

static int64_t read_number(const char *what, const char *text, int64_t least) {
  char *end;
  const int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || number < least || number > MOST_TOKENS)
    fail("%s must be a whole number from %d to %d, not '%s'", what, (int)least, MOST_TOKENS, text);
  return number;
}

static Options read_options(const Command *command, char **words, int count) {
  static const char LETTERS[] = "tpnc";
  Options options = {.tokens = allocate(count, sizeof(int32_t))};
  int64_t *const numbers[] = {&options.threads, &options.prompt, &options.steps, &options.context};
  for (int at = 0; at < count; at++) {
    const char *word = words[at];
    if (word[0] == '-') {
      if (strlen(word) != 2 || !strchr(command->letters, word[1]) || ++at == count) refuse_usage();
      *numbers[strchr(LETTERS, word[1]) - LETTERS] = read_number(word, words[at], 1);
    } else if (!options.path) {
      options.path = word;
    } else if (command->takes_tokens) {
      options.tokens[options.token_count++] = (int32_t)read_number("a token", word, 0);
    } else {
      refuse_usage();
    }
  }
  if (!options.path) refuse_usage();
  return options;
}

int main(int count, char **words) {
  if (count == 2 && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h"))) return fputs(USAGE, stdout) < 0;
  const Command *command = COMMANDS;
  while (command->name && (count < 2 || strcmp(command->name, words[1]) != 0)) command++;
  if (!command->name) refuse_usage();
  const Options options = read_options(command, words + 2, count - 2);
  start_threads((int)options.threads);
  command->run(&options);
  if (fflush(stdout) || ferror(stdout)) fail("cannot write the output");
  return 0;
}
