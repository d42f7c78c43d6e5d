// The buffer type in which llama.cpp stores the weights that the plug-in takes.
#pragma once

#include "plugin.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {

// ggml's callbacks carry no state, so this is called once.
Words make_buffer_type(Plugin& shared);

// Whether a tensor, or the one that it views, was given panels there. It may be null.
bool is_prepacked(const Tensor* tensor);
// Lets ggml's own code compute `op`: the tensors that it reads get their plain bytes, and those
// that it may write are served from these from then on.
void unpack_for(const Tensor& op);

}  // namespace quantjit::llama
