// The buffer type in which llama.cpp stores the weights that the plug-in takes.
#pragma once

#include "plugin.hpp"
#include "weight.hpp"

namespace quantjit::llama {

// ggml's callbacks carry no state, so this is called once. `handler` answers for its operations.
Words make_buffer_type(Plugin& shared, ExtraBufferType& handler);

}  // namespace quantjit::llama
