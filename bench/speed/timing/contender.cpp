#include "speed/timing/contender.hpp"

#include <cmath>

namespace jitbench {

std::uint64_t Workload::copies(std::uint64_t weight_bytes) const {
  // A model's weights come from memory, not from cache. That decides the speed of small batches.
  constexpr std::uint64_t kComputeBoundBatch = 64;
  return in_cache || m >= kComputeBoundBatch ? 1 : copies_to_outgrow_caches(weight_bytes);
}

double relative_rms_difference(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    magnitude += std::pow(double{expected[i]}, 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / magnitude);
}

}  // namespace jitbench
