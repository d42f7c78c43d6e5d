// Opens a GGUF file with foreign tensors for the host, whose reader is shown a copy of the header
// with placeholders. The file is not changed.
#pragma once

#include "attach/entry.h"

namespace quantjit::llama {

struct Plugin;

// As QuantjitLlamaEntries::open_file. `attach` gives the plug-in, or null if it cannot join.
bool open_foreign_file(const QuantjitOpening& opening, Plugin* (*attach)(const QuantjitOpening&),
                       void** result);

// Without the hook, all that can be done for such a file is to say why it fails.
void explain_foreign_file(void* ggml, const char* path);

}  // namespace quantjit::llama
