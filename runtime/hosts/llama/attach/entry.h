/* What the two ways into a host call in the plug-in: the preloaded hook, and the back end. */
#ifndef QUANTJIT_LLAMA_ENTRY_H
#define QUANTJIT_LLAMA_ENTRY_H

/* Holds the id of the process that the user started, which alone reports a failure to attach. */
#define QUANTJIT_LAUNCHED_VARIABLE "QUANTJIT_RUN_PID"
/* Holds the path of a file in that process's memory, which any descendant with ggml lengthens. */
#define QUANTJIT_MARK_VARIABLE "QUANTJIT_RUN_MARK"
#define QUANTJIT_MARK_NAME "quantjit-run"
/* Where the launcher waits for the program: the path of a file that the back end then makes. */
#define QUANTJIT_SIGN_VARIABLE "QUANTJIT_RUN_SIGN"
/* Has the back end attach at once, print these two lines with a path each, and end the program. */
#define QUANTJIT_TRIAL_VARIABLE "QUANTJIT_RUN_TRIAL"
#define QUANTJIT_TRIAL_BACKEND "quantjit: came in by "
#define QUANTJIT_TRIAL_CPU "quantjit: ggml loaded its CPU back end from "
#define QUANTJIT_INSTALLED_VARIABLE "QUANTJIT_INSTALLED"
#define QUANTJIT_REQUIRE_VARIABLE "QUANTJIT_REQUIRE"
#define QUANTJIT_REQUIRE_MESSAGE "the program ends with a failure, because QUANTJIT_REQUIRE is set"

#ifdef _WIN32
#define QUANTJIT_EXPORTED __declspec(dllexport)
#else
#define QUANTJIT_EXPORTED __attribute__((visibility("default")))
#endif

#include <stddef.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#else
#include <stdbool.h>
#endif

/* What the program gave ggml_numa_init, and on which CPU. */
struct QuantjitNuma {
  int strategy;
  int cpu;
};

/* gguf_init_params */
struct QuantjitGgufParameters {
  bool without_data;
  void** tensors; /* NULL if the caller wants none */
};

/* A program opens a GGUF file. Libraries are dlopen handles. */
struct QuantjitOpening {
  const char* path;
  struct QuantjitGgufParameters parameters;
  void* (*open)(const char* path, struct QuantjitGgufParameters parameters); /* ggml's own */
  void* ggml;
  const void* caller;
  void* caller_library;
  void (*attach)(const void* caller); /* if the plug-in has not tried to yet */
};

struct QuantjitLlamaEntries {
  /* Comes first. */
  void (*print_with)(void (*say)(const char* line));
  /* The first time, the plug-in joins the CPU backend of `registry`, which lies in the dlopen
   * handle `library`, or says why not. */
  void (*attach)(void* library, void* registry, struct QuantjitNuma numa);
  /* This thread begins to load a model, and will offer its weights for repacking. */
  void (*begin_load)(void); /* NOLINT(modernize-redundant-void-arg) */
  /* A tensor got its place in a buffer, on any device. `placer` is ggml's function that did it.
   * Returns whether it may stay there. */
  bool (*note_tensor)(void* tensor, const void* placer);
  /* A buffer holds weights, whether its tensors were placed before or come later. */
  void (*note_weights)(void* buffer, const void* marker);
  /* The program gets ready to compute, so its models are loaded. */
  void (*end_loads)(void); /* NOLINT(modernize-redundant-void-arg) */
  /* The program is an RPC server. */
  void (*watch_server)(void); /* NOLINT(modernize-redundant-void-arg) */
  /* Takes the place of ggml_graph_compute, for a graph that comes through no backend of ours. */
  int (*compute_graph)(int (*compute)(void* graph, void* plan), void* graph, void* plan);

  /* These guard the tensors whose types ggml lacks. */
  /* Returns false if the file has none. Otherwise it sets the result, which is NULL on failure. */
  bool (*open_file)(const struct QuantjitOpening* opening, void** result);
  bool (*can_compute)(void* scheduler, void* graph);
  bool (*can_save)(const void* tensor);
  bool (*can_validate)(int type);
  /* What a context's tensors need beyond the room that `buffer_type` gives them. */
  size_t (*unseen_bytes)(void* context, void* buffer_type);
  /* The program has locked some memory. */
  void (*note_lock)(void); /* NOLINT(modernize-redundant-void-arg) */

  /* The back end calls only these and the first. */
  /* As `attach`, for a process without the hook. */
  void (*attach_unhooked)(void* library, void* registry, struct QuantjitNuma numa);
  /* Says why that ggml will fail to load the file, if it has foreign types. */
  void (*explain_file)(void* ggml, const char* path);
};

QUANTJIT_EXPORTED extern const struct QuantjitLlamaEntries quantjit_llama_entries;

#ifdef __cplusplus
}
#endif

#endif
