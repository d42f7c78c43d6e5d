// Which rows of x meet which expert. A *slot* is one choice of one row, and a row of y. Slots are
// sorted by expert, so that each expert is read once for all its rows.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/ops/partition.hpp"

namespace qj {

// The result lies in the workspace, so this holds only its sizes.
class Routing {
 public:
  static constexpr std::int32_t kNoExpert = -1;

  Routing(std::int64_t rows, std::int64_t chosen, std::int64_t experts)
      : rows_(rows), slots_(rows * chosen), experts_(experts), chosen_(chosen) {}

  std::uint64_t bytes() const;
  // Throws if there is no such expert.
  void sort(const std::int32_t* choices, std::uint8_t* memory) const;

  // None has more rows than x. Those rows count in `slots`.
  std::span<const Batch> batches(const std::uint8_t* memory) const;
  // Those without an expert come after the last batch.
  std::span<const std::int64_t> slots(const std::uint8_t* memory) const;

 private:
  // In words: the number of batches, the slots, where each expert's begin, and the batches.
  std::int64_t starts_at() const { return 1 + slots_; }
  std::int64_t batches_at() const { return starts_at() + experts_ + 1; }

  std::int64_t rows_;
  std::int64_t slots_;
  std::int64_t experts_;
  std::int64_t chosen_;
};

}  // namespace qj
