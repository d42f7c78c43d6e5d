// How a matrix would run: from GGUF under quantjit-run, and from a checkpoint in quantjit.torch.
#pragma once

#include <compare>

#include "io/model.hpp"

namespace jitbench {

struct Serving {
  Order order = Order::panel;
  Activations mode = Activations::automatic;
  // The host multiplies in the other cases.
  bool generates = true;
  bool reads_prompts = true;

  auto operator<=>(const Serving&) const = default;
};

inline constexpr Serving kLeftToHost = {.order = Order::row_major,
                                        .mode = Activations::f32,
                                        .generates = false,
                                        .reads_prompts = false};

// It follows QUANTJIT_ACT and QUANTJIT_PREPACK, and takes it that the copies are made.
Serving serving_in_llama(const AnyWeights& weights);

}  // namespace jitbench
