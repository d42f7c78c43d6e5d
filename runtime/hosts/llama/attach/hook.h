/* What the parts of the preloaded library share. */
#ifndef QUANTJIT_LLAMA_HOOK_H
#define QUANTJIT_LLAMA_HOOK_H

#include "attach/entry.h"

#define STANDS_IN QUANTJIT_EXPORTED
#define CALLER __builtin_return_address(0)

void say(const char* line);
void repeat_missed_lines(void);

/* These are NULL until, and unless, the plug-in has loaded. */
const struct QuantjitLlamaEntries* loaded_plugin(void);
const struct QuantjitLlamaEntries* load_plugin(void);

/* For a program that has not asked the CPU backend about repacking, and may never. */
void attach_unasked(const void* user);

/* The handle is never closed, as the plug-in keeps pointers into the library. */
void* library_holding(const void* address);
/* ggml's own function. Python loads libraries privately, where RTLD_NEXT does not look, so a
 * library that uses ggml is tried as well, and then the one that served last. */
void* in_ggml(const char* name, const void* user);

#endif
