// Without the hook, nothing tells where a load puts its weights. But ggml's scheduler asks the CPU
// about each of them before it runs a graph.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

// Counts the weights among `op` and its sources, each once in the life of its buffer.
void note_first_uses(Plugin& shared, const Tensor& op);

}  // namespace quantjit::llama
