#include "runtime/ops/routing.hpp"

#include <algorithm>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace qj {

std::uint64_t Routing::bytes() const {
  // An expert has a second batch only where rows choose it twice.
  const std::uint64_t most_batches = std::min(slots_, experts_ + chosen_);
  const std::uint64_t words = checked_size(1, slots_, checked_size(1, experts_, 2));
  return round_up<std::uint64_t>(checked_size(words, 8, checked_size(most_batches, sizeof(Batch))),
                                 kLineBytes);
}

void Routing::sort(const std::int32_t* choices, std::uint8_t* memory) const {
  auto* words = reinterpret_cast<std::int64_t*>(memory);
  const std::span starts(words + starts_at(), experts_ + 1);
  const auto place_of = [&](std::int64_t slot) -> std::int64_t& {
    return starts[choices[slot] == kNoExpert ? experts_ : choices[slot]];
  };
  std::ranges::fill(starts, 0);
  for (std::int64_t slot = 0; slot < slots_; ++slot) {
    if (choices[slot] < kNoExpert || choices[slot] >= experts_) {
      fail(Fault::argument, "row {} chooses expert {}; choose from 0 to {}, or -1 for none",
           slot / chosen_, choices[slot], experts_ - 1);
    }
    ++place_of(slot);
  }
  // Each expert fills its part from the back, which leaves `starts` as it should be.
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (std::int64_t slot = slots_ - 1; slot >= 0; --slot) words[1 + --place_of(slot)] = slot;

  auto* batches = reinterpret_cast<Batch*>(words + batches_at());
  words[0] = 0;
  for (std::int64_t expert = 0; expert < experts_; ++expert) {
    for_parts({starts[expert], starts[expert + 1]}, rows_, [&](Range rows) {
      batches[words[0]++] = {expert, rows};
    });
  }
}

std::span<const Batch> Routing::batches(const std::uint8_t* memory) const {
  const auto* words = reinterpret_cast<const std::int64_t*>(memory);
  return {reinterpret_cast<const Batch*>(words + batches_at()), static_cast<std::size_t>(words[0])};
}

std::span<const std::int64_t> Routing::slots(const std::uint8_t* memory) const {
  return {reinterpret_cast<const std::int64_t*>(memory) + 1, static_cast<std::size_t>(slots_)};
}

}  // namespace qj
