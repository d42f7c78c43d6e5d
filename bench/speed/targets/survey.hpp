// Runs the races behind the speed targets.
#pragma once

#include <optional>
#include <vector>

#include "speed/targets/race.hpp"
#include "speed/targets/sample.hpp"

namespace jitbench {

class Survey {
 public:
  Survey(std::vector<Peer> peers, int rounds) : peers_(std::move(peers)), rounds_(rounds) {}

  void measure_large(const Format& format, const quantjit::Shape& shape, std::uint64_t threads);
  // What does not depend on the large shapes.
  void measure_small(const Format& format);

  const std::vector<Sample>& samples() const { return samples_; }
  std::uint64_t disagreements() const { return disagreements_; }

 private:
  void measure_batch(const AnyWeights& weights, std::uint64_t m, std::uint64_t threads);
  void measure_row_times(const AnyWeights& weights, std::uint64_t threads);
  void record(Figure figure, const Format& format, std::uint64_t m, std::optional<double> value);

  std::vector<Peer> peers_;
  int rounds_;
  std::vector<Sample> samples_;
  std::uint64_t disagreements_ = 0;
};

}  // namespace jitbench
