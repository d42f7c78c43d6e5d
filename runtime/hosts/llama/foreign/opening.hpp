// Opens a GGUF file with foreign tensors for the host, whose reader is shown a copy of the header
// with placeholders. The file is not changed.
#pragma once

#include "attach/entry.h"

namespace quantjit::llama {

struct Plugin;

// As QuantjitLlamaEntries::open_file. `attach` gives the plug-in, or null if it cannot join.
bool open_foreign_file(const QuantjitOpening& opening, Plugin* (*attach)(const QuantjitOpening&),
                       void** result);

}  // namespace quantjit::llama
