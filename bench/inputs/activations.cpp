#include "inputs/activations.hpp"

#include <random>

namespace jitbench {

std::vector<float> random_activations(std::uint64_t m, std::uint64_t k) {
  std::mt19937 engine;
  std::normal_distribution<float> gaussian;
  std::vector<float> x(m * k);
  for (float& value : x) value = gaussian(engine);
  return x;
}

}  // namespace jitbench
