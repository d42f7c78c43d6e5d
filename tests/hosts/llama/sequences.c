// Takes a model through one use of its memory, and writes the logits of every token to a file.
// Usage: sequences MODEL USE FILE
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSequences = 3, kDraft = 3, kSkipped = 77 };

static struct llama_context* context;
static FILE* file;

static void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "cannot %s\n", what);
  exit(EXIT_FAILURE);
}

// Each digit of `sequences` names one that gets these positions.
static void decode(const char* sequences, int first, int count) {
  struct llama_batch batch = llama_batch_init(count * kSequences, 0, 1);
  for (const char* digit = sequences; *digit != '\0'; ++digit) {
    for (int position = first; position < first + count; ++position) {
      const int i = batch.n_tokens++;
      batch.token[i] = 3 + (position * 37 + *digit * 11) % 256;
      batch.pos[i] = position;
      batch.n_seq_id[i] = 1;
      batch.seq_id[i][0] = *digit - '0';
      batch.logits[i] = 1;
    }
  }
  require(llama_decode(context, batch) == 0, "decode");
  const size_t width = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  for (int i = 0; i < batch.n_tokens; ++i)
    fwrite(llama_get_logits_ith(context, i), sizeof(float), width, file);
  llama_batch_free(batch);
}

static void cut(void) {
  const int counts[] = {1, 2, 17, 1, 1, 3, 45};
  for (int i = 0, first = 0; i < 7; first += counts[i++]) decode("0", first, counts[i]);
}

static void parallel(void) {
  decode("012", 0, 9);
  decode("012", 9, 1);
  decode("20", 10, 1);
  decode("1", 10, 1);
  decode("210", 11, 2);
  // Two sequences now start from one state.
  llama_memory_seq_rm(llama_get_memory(context), 1, -1, -1);
  llama_memory_seq_cp(llama_get_memory(context), 0, 1, -1, -1);
  decode("01", 13, 1);
  decode("10", 14, 4);
}

static void restored(void) {
  decode("0", 0, 20);
  const size_t size = llama_state_seq_get_size(context, 0);
  uint8_t* state = malloc(size);
  require(llama_state_seq_get_data(context, state, size, 0) == size, "save");
  decode("0", 20, 5);
  require(llama_state_seq_set_data(context, state, size, 0) == size, "restore");
  decode("0", 20, 5);
  free(state);
}

static void rolled_back(void) {
  decode("0", 0, 20);
  for (int back = 1, end = 20; back <= kDraft; ++back) {
    decode("0", end, kDraft + 1);
    end += kDraft + 1 - back;
    require(llama_memory_seq_rm(llama_get_memory(context), 0, end, -1), "roll back");
  }
  decode("0", 26, 1);
}

int main(int count, char** arguments) {
  require(count == 4, "run without MODEL USE FILE");
  const char* use = arguments[2];
  ggml_backend_load_all();
  struct llama_model* model =
      llama_model_load_from_file(arguments[1], llama_model_default_params());
  require(model != NULL, "load");
  struct llama_context_params options = llama_context_default_params();
  options.n_ctx = 256;
  options.n_seq_max = kSequences;
  options.kv_unified = true;
  options.n_threads = options.n_threads_batch = 2;
  options.type_k = options.type_v = GGML_TYPE_F32;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;  // it would round to f16
  const bool rolls_back = strcmp(use, "rolled_back") == 0;
#ifdef HAS_ROLLBACK
  if (rolls_back) options.n_rs_seq = kDraft;
#endif
  context = llama_init_from_model(model, options);
  file = fopen(arguments[3], "wb");
  require(context != NULL && file != NULL, "start");
#ifdef HAS_ROLLBACK
  if (rolls_back && llama_n_rs_seq(context) == 0) return kSkipped;
#else
  if (rolls_back) return kSkipped;
#endif
  if (strcmp(use, "whole") == 0) decode("0", 0, 70);
  if (strcmp(use, "cut") == 0) cut();
  if (strcmp(use, "parallel") == 0) parallel();
  if (strcmp(use, "restored") == 0) restored();
  if (rolls_back) rolled_back();
  llama_free(context);
  llama_model_free(model);
  return fclose(file);
}
