#pragma once

#include <cstdlib>
#include <vector>

#include "io/settings.hpp"
#include "speed/timing/memory.hpp"

namespace jitbench {

// Copies of one matrix in one allocation, as a peer's are, so that small ones lie in huge pages
// too.
class WeightCopies {
 public:
  WeightCopies(const AnyWeights& packed, std::size_t count);

  const std::vector<AnyWeights>& all() const { return copies_; }

 private:
  HugePages memory_{nullptr, nullptr};
  std::vector<AnyWeights> copies_;
};

}  // namespace jitbench
