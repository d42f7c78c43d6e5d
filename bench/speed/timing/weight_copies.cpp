#include "speed/timing/weight_copies.hpp"

#include <algorithm>

namespace jitbench {

WeightCopies::WeightCopies(const AnyWeights& packed, std::size_t count) {
  const std::span<const std::byte> bytes = packed.bytes();
  const std::size_t stride = round_up(bytes.size(), kCacheLineSize);
  memory_ = allocate_huge_pages(stride * count);

  const quantjit::Shape shape{.out = packed.out(), .in = packed.in()};
  for (std::size_t i = 0; i < count; ++i) {
    const std::span copy(memory_.get() + i * stride, bytes.size());
    std::copy(bytes.begin(), bytes.end(), copy.begin());
    copies_.emplace_back(packed.format(), packed.order(), shape, copy);
  }
}

}  // namespace jitbench
