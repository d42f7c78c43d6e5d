// Weights that are multiplied where the host put them. Their bytes are only read.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

// Whether the plug-in computes `op` from the plain bytes of its first source.
bool serves_in_place(Plugin& plugin, const Tensor& op);

// For a tensor that it serves. The result lasts until this thread's next call.
const AnyWeights& view_in_place(Plugin& plugin, const Tensor& weights);

}  // namespace quantjit::llama
