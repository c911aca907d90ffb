// Talks with a model. llama.cpp's library turns text into tokens and back, and does none of the arithmetic.
#include "llm.h"

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const struct llama_vocab *vocabulary;
  const char *layout; // the model's chat template
  Context *context;
  llama_chat_message *messages;
  size_t message_count;
  size_t bytes_read; // of the laid-out messages
} Talk;

static void *resize(void *memory, size_t bytes) {
  memory = realloc(memory, bytes);
  if (!memory) fail("out of memory");
  return memory;
}

static void add_message(Talk *talk, const char *role, const char *content) {
  talk->messages = resize(talk->messages, (talk->message_count + 1) * sizeof *talk->messages);
  talk->messages[talk->message_count++] = (llama_chat_message){role, content};
}

// All the messages, and the start of an answer.
static char *lay_out(const Talk *talk) {
  const int32_t length = llama_chat_apply_template(talk->layout, talk->messages, talk->message_count, true, NULL, 0);
  if (length < 0) fail("llama.cpp does not know this model's chat template");
  char *text = resize(NULL, (size_t)length + 1);
  llama_chat_apply_template(talk->layout, talk->messages, talk->message_count, true, text, length);
  text[length] = '\0';
  return text;
}

static void read_question(Talk *talk) {
  char *text = lay_out(talk);
  const size_t whole = strlen(text), old = talk->bytes_read < whole ? talk->bytes_read : whole;
  const int32_t length = (int32_t)(whole - old);
  const int32_t count = -llama_tokenize(talk->vocabulary, text + old, length, NULL, 0, !old, true);
  llama_token *tokens = resize(NULL, ((size_t)count + 1) * sizeof *tokens);
  llama_tokenize(talk->vocabulary, text + old, length, tokens, count, !old, true);
  read_tokens(talk->context, tokens, count);
  talk->bytes_read = whole;
  free(tokens);
  free(text);
}

// The token that ends it is left for the template to supply, before the next question.
static char *answer(Talk *talk, int64_t longest) {
  char *text = text_of("%s", "");
  size_t length = 0;
  for (; longest; longest--) {
    const llama_token token = likeliest_token(talk->context);
    if (llama_vocab_is_eog(talk->vocabulary, token)) break;
    const int32_t bytes = -llama_token_to_piece(talk->vocabulary, token, NULL, 0, 0, true);
    text = resize(text, length + (size_t)bytes + 1);
    llama_token_to_piece(talk->vocabulary, token, text + length, bytes, 0, true);
    text[length + (size_t)bytes] = '\0';
    fputs(text + length, stdout);
    fflush(stdout);
    length += strlen(text + length);
    read_tokens(talk->context, &token, 1);
  }
  puts("");
  talk->bytes_read += length;
  return text;
}

static void log_errors(enum ggml_log_level level, const char *text, void *data) {
  (void)data;
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

void chat(const char *path, const Model *model, Context *context, int64_t longest_answer) {
  llama_log_set(log_errors, NULL);
  struct llama_model_params settings = llama_model_default_params();
  settings.vocab_only = true;
  struct llama_model *tokenizer = llama_model_load_from_file(path, settings);
  if (!tokenizer) fail("llama.cpp cannot read the tokenizer of %s", path);
  Talk talk = {llama_model_get_vocab(tokenizer), llama_model_chat_template(tokenizer, NULL), context, NULL, 0, 0};
  if (llama_vocab_type(talk.vocabulary) == LLAMA_VOCAB_TYPE_NONE || !talk.layout)
    fail("%s has no tokenizer or no chat template", path);
  if (llama_vocab_n_tokens(talk.vocabulary) != model->vocabulary)
    fail("%s is damaged: its tokenizer and its embedding differ in size", path);
  for (;;) {
    if (isatty(STDIN_FILENO)) fputs("> ", stderr);
    char *line = NULL;
    const bool has_ended = getline(&line, &(size_t){0}, stdin) < 0;
    if (has_ended) {
      free(line);
      break;
    }
    line[strcspn(line, "\r\n")] = '\0';
    add_message(&talk, "user", line);
    read_question(&talk);
    add_message(&talk, "assistant", answer(&talk, longest_answer));
  }
  while (talk.message_count) free((char *)talk.messages[--talk.message_count].content);
  free(talk.messages);
  llama_model_free(tokenizer);
}
