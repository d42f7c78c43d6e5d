/* What the preloaded hook calls in the plug-in, which it loads only once llama.cpp needs it. */
#ifndef QUANTJIT_LLAMA_ENTRY_H
#define QUANTJIT_LLAMA_ENTRY_H

/* Holds the id of the process that the user started, which alone reports a failure to attach. */
#define QUANTJIT_LAUNCHED_VARIABLE "QUANTJIT_RUN_PID"

#ifdef __cplusplus
extern "C" {
#endif

/* Joins the CPU backend of `registry`, which lies in the dlopen handle `library`, or says why not.
 */
__attribute__((visibility("default"))) void quantjit_llama_attach(void* library, void* registry);

#ifdef __cplusplus
}
#endif

#endif
