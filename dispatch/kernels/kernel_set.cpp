#include "dispatch/kernels/kernel_set.hpp"

#include <algorithm>

namespace qj {
namespace {

// A call to experts needs a kernel for each height of tile, which multiplies what one may cost.
constexpr std::uint64_t kMostStepsOfCall = 1 << 28;

const Selection& too_costly() {
  static const Selection refusal = {
      .reason =
          "the kernels for one call were refused, because together they take too long to emit "
          "and check; use smaller blocks or tables, or a shorter `value`",
      .refused = true,
      .past_a_limit = true};
  return refusal;
}

}  // namespace

KernelSet::KernelSet(KernelTable& table, const FormatPtr& format, Order order, Activations mode,
                     std::uint64_t m, Batches batches, bool amx)
    : mode_(mode), tier_(table.best()) {
  while (const Selection* refused = select_all(table, format, order, m, batches, amx)) {
    tier_ = table.below(tier_, *refused);
    direct_ = {};
    batched_ = {};
    amx = false;
  }
}

KernelSet::KernelSet(const Kernel& kernel, const Tuning& tuning)
    : mode_(kernel.variant.mode), tuning_(&tuning) {
  place_of(kernel.variant) = &kernel;
}

const Kernel*& KernelSet::place_of(const Variant& variant) {
  return variant.batched() ? batched_[variant.rows - 1] : direct_[variant.rows - 1];
}

const Selection* KernelSet::select_all(KernelTable& table, const FormatPtr& format, Order order,
                                       std::uint64_t m, Batches batches, bool amx) {
  KernelTable::Entry& entry = table.entry(format, order, tier_.isa);
  tuning_ = &(amx ? entry.amx_tuning(mode_) : entry.tuning(mode_));
  if (tier_.isa == Isa::scalar) {
    selection_ = &table.select(entry, Variant{mode_}, *tier_.why);
    return nullptr;
  }
  const Variant largest = tuning_->variant_for(mode_, m);
  const Selection* refused = nullptr;
  std::uint64_t steps = 0;
  const auto select = [&](Variant variant, int rows) -> const Selection* {
    if (refused == nullptr && steps > kMostStepsOfCall) refused = &too_costly();
    if (refused != nullptr) return nullptr;
    variant.rows = rows;
    const Selection& selection = table.select(entry, variant, *tier_.why);
    place_of(variant) = selection.kernel.get();
    steps += selection.steps;
    if (selection.refused) refused = &selection;
    return &selection;
  };
  selection_ = select(largest, largest.rows);
  if (batches == Batches::many) {
    for (int rows = 1; rows < m && rows <= tuning_->direct_rows; ++rows)
      select(tuning_->variant_for(mode_, rows), rows);
    for (int rows = 1; largest.batched() && rows < largest.rows; ++rows) select(largest, rows);
  } else if (largest.batched() && m % largest.rows != 0) {
    select(largest, static_cast<int>(m % largest.rows));
  }
  return refused;
}

}  // namespace qj
