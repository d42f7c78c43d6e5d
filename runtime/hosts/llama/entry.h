/* What the preloaded hook calls in the plug-in, which it loads only once llama.cpp needs it. */
#ifndef QUANTJIT_LLAMA_ENTRY_H
#define QUANTJIT_LLAMA_ENTRY_H

/* Holds the id of the process that the user started, which alone reports a failure to attach. */
#define QUANTJIT_LAUNCHED_VARIABLE "QUANTJIT_RUN_PID"

#ifdef __cplusplus
extern "C" {
#endif

/* What the program gave ggml_numa_init, and on which CPU. */
struct QuantjitNuma {
  int strategy;
  int cpu;
};

struct QuantjitLlamaEntries {
  /* The first time, the plug-in joins the CPU backend of `registry`, which lies in the dlopen
   * handle `library`, or says why not. It prints with `say`. */
  void (*attach)(void* library, void* registry, struct QuantjitNuma numa,
                 void (*say)(const char* line));
  /* This thread begins to load a model, and will offer its weights for repacking. */
  void (*begin_load)(void); /* NOLINT(modernize-redundant-void-arg) */
  /* A tensor got its place in a buffer, on any device. `placer` is ggml's function that did it. */
  void (*note_tensor)(const void* tensor, const void* placer);
  /* A buffer holds weights, whether its tensors were placed before or come later. */
  void (*note_weights)(void* buffer, const void* marker);
  /* The program gets ready to compute, so its models are loaded. */
  void (*end_loads)(void); /* NOLINT(modernize-redundant-void-arg) */
  /* The program is an RPC server. */
  void (*watch_server)(void); /* NOLINT(modernize-redundant-void-arg) */
};

__attribute__((
    visibility("default"))) extern const struct QuantjitLlamaEntries quantjit_llama_entries;

#ifdef __cplusplus
}
#endif

#endif
