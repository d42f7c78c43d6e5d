#include "speed/timing/contender.hpp"

#include <cmath>

#include "io/terminal.hpp"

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

std::optional<double> tolerable_difference(const Contender& rival, const Contender& ours,
                                           const Workload& workload) {
  // Engines round activations in different groups, which costs each about 1%, and one that
  // saturates on extreme codes is off by 5%. Misread weights differ by about 100%.
  constexpr double kAgreementTolerance = 0.15;
  const double difference = relative_rms_difference(rival.output(), ours.output());
  if (difference <= kAgreementTolerance) return difference;
  const AnyWeights& weights = workload.weights;
  note(fmt::format("leaving out {}: it disagrees with quantjit by {:.1f}% on {} {} x {} at M = {}",
                   rival.method().engine, 100 * difference, weights.format().name(), weights.out(),
                   weights.in(), workload.m));
  return {};
}

void require_agreement(std::uint64_t disagreements) {
  if (disagreements == 0) return;
  fail(
      "{} peer results were left out because they disagree with quantjit; run `jitbench verify`, "
      "and check that the peer means the same format by that GGUF id",
      disagreements);
}

}  // namespace jitbench
