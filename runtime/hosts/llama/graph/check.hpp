// QUANTJIT_CHECK=1: ggml computes each of the library's pieces too, from the same inputs.
#pragma once

#include "graph/shadow.hpp"

namespace quantjit::llama {

// Goes on with the library's results. Throws if any is far from ggml's.
int run_and_check(Plugin& plugin, const Plan& plan, Shadow& shadow, std::span<std::byte> workspace,
                  const Shadow::Compute& compute);

}  // namespace quantjit::llama
