#pragma once

#include <cstdint>
#include <vector>

namespace jitbench {

// `m` rows of `k` Gaussian values, the same on every call.
std::vector<float> random_activations(std::uint64_t m, std::uint64_t k);

}  // namespace jitbench
