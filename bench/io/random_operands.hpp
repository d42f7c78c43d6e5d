#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

// `m` rows of `k` Gaussian values, the same on every call.
std::vector<float> random_activations(std::uint64_t m, std::uint64_t k);
void make_readable_by_peers(std::span<std::byte> blocks);
// Weights that a peer can multiply too, the same on every call.
AnyWeights random_weights(const Format& format, const quantjit::Shape& shape,
                          Order order = Order::row_major);

}  // namespace jitbench
