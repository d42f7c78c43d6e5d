// Weights that are multiplied where the host put them. Their bytes are only read.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

// Whether the plug-in computes `op` from the plain bytes of its first source.
bool serves_in_place(Plugin& plugin, const Tensor& op);

}  // namespace quantjit::llama
