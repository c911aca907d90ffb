// rival FILE PROMPT TOKEN...: prints llama.cpp's logits as `llm logits FILE -p PROMPT TOKEN...` prints ckgen's.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int word_count, char **words) {
  enum { FIRST_TOKEN = 3, MOST_TOKENS = 512 };
  const int count = word_count - FIRST_TOKEN;
  if (count < 1 || count > MOST_TOKENS) return 2;
  llama_token tokens[MOST_TOKENS];
  for (int at = 0; at < count; at++) tokens[at] = (llama_token)strtol(words[FIRST_TOKEN + at], NULL, 10);
  llama_backend_init();
  // With no device but the CPU, products do not go to a BLAS.
  struct llama_model_params model_settings = llama_model_default_params();
  model_settings.devices = (ggml_backend_dev_t[]){NULL};
  struct llama_model *model = llama_model_load_from_file(words[1], model_settings);
  if (!model) return 1;
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = MOST_TOKENS;
  settings.n_threads = settings.n_threads_batch = 1;
  struct llama_context *context = llama_init_from_model(model, settings);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  for (int start = 0, end = (int)strtol(words[2], NULL, 10); end <= count; start = end++) {
    if (!context || llama_decode(context, llama_batch_get_one(tokens + start, end - start))) return 1;
    const float *logits = llama_get_logits_ith(context, -1);
    for (int at = 0; at < vocabulary; at++) printf("%.9g%c", logits[at], at + 1 < vocabulary ? ' ' : '\n');
  }
  llama_free(context);
  llama_model_free(model);
  return 0;
}
