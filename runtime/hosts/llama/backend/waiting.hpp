// A program that gives its ggml no work hears nothing, and --numa comes after the back ends load.
// So the plug-in waits.
#pragma once

#include "attach/entry.h"

namespace quantjit::llama {

// Until the program asks for the CPU's extra buffer types, or makes a backend on it.
void attach_at_first_use(const QuantjitLlamaEntries& plugin, void* library, void* registry);

}  // namespace quantjit::llama
