// The kernels with which one call multiplies by one matrix. They share the layout of prepared
// activations, so they are all of one ISA: the best in which none of them is refused.
#pragma once

#include <array>

#include "dispatch/kernels/table.hpp"

namespace qj {

class KernelSet {
 public:
  // Whether the call is one batch of `m` rows, or any number of batches of up to `m`.
  enum class Batches { one, many };

  // With `amx`, which needs a table of that ISA, the batched kernels use the tiles.
  KernelSet(KernelTable& table, const FormatPtr& format, Order order, Activations mode,
            std::uint64_t m, Batches batches, bool amx = false);
  // One kernel that is still on trial, for batches of exactly its height.
  KernelSet(const Kernel& kernel, const Tuning& tuning);

  Activations mode() const { return mode_; }
  // Of the whole tiles of the largest batch.
  Activations served_mode(const Format& format) const { return selection_->mode(format, mode_); }
  const Tuning& tuning() const { return *tuning_; }
  Tier tier() const { return tier_; }
  // That of the whole tiles of the largest batch.
  const Selection& selection() const { return *selection_; }
  bool interprets() const { return !selection_->kernel; }

  // The kernel for the whole tiles of a batch; null if the interpreter serves.
  const Kernel* for_batch(std::int64_t m) const {
    if (m <= tuning_->direct_rows) return direct_[std::max<std::int64_t>(m, 1) - 1];
    return for_tile(std::min<std::int64_t>(m, tuning_->tile_rows));
  }
  // The batched kernel for a tile, which may be a short last one.
  const Kernel* for_tile(std::int64_t rows) const { return batched_[rows - 1]; }

 private:
  const Kernel*& place_of(const Variant& variant);
  // Returns the first that was refused, or null.
  const Selection* select_all(KernelTable& table, const FormatPtr& format, Order order,
                              std::uint64_t m, Batches batches, bool amx);

  Activations mode_;
  Tier tier_{};
  const Tuning* tuning_ = nullptr;
  const Selection* selection_ = nullptr;
  std::array<const Kernel*, kMaxTileRows> direct_{};
  std::array<const Kernel*, kAmxRows> batched_{};
};

}  // namespace qj
