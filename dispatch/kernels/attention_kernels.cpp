#include "dispatch/kernels/attention_kernels.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// It has no integer form, and its loop must fit the cache of decoded instructions.
bool scores_along_rows(const AttentionShape& shape, Target target, const Tuning& tuning) {
  constexpr std::int64_t kMostProducts = 160;
  return shape.keys->effective(shape.mode) == Activations::f32 &&
         shape.rows <= tuning.attention_score_rows &&
         shape.rows * ceil_div(shape.key_width, target.lanes()) <= kMostProducts;
}

// A power of two that fits the caches, rounded up to whole tiles of the product.
int tile_for(const AttentionShape& shape, const Tuning& tuning, bool expands, int strips) {
  const std::int64_t fitting = expands
                                   ? (tuning.attention_expanded_kib << 10) / (4 * shape.value_width)
                                   : (tuning.attention_tile_kib << 10) / shape.position_bytes;
  const std::uint64_t positions =
      std::clamp<std::int64_t>(fitting, kShortestAttentionTile, tuning.attention_tile);
  return round_up(static_cast<int>(std::bit_floor(positions)), kPanelRows * std::max(strips, 1));
}

}  // namespace

AttentionKernels::AttentionKernels(KernelTable& table, const AttentionShape& shape)
    : scores(table, shape.keys, Order::row_major, shape.mode, shape.rows, KernelSet::Batches::one),
      selection_(&scores.selection()) {
  Tier tier = scores.tier();
  while (const Selection* refused = select_all(table, tier, shape)) {
    selection_ = refused;
    tier = table.below(tier, *refused);
  }
  isa = tier.isa;
}

const Selection* AttentionKernels::select_all(KernelTable& table, Tier tier,
                                              const AttentionShape& shape) {
  KernelTable::Entry& keys = table.entry(shape.keys, Order::row_major, tier.isa);
  tuning_ = &keys.tuning(shape.mode);
  const int width = shape.value_width;
  if (tier.isa == Isa::scalar) {
    selection_ = &table.select(keys, Variant{shape.mode}, *tier.why);
    tile = tuning_->attention_tile;
    sum_floats = width;
    grain_ = 1;
    return nullptr;
  }
  const Variant& scoring = scores.for_batch(shape.rows)->variant;
  // Decoding V twice costs less than a trip through memory.
  const std::int64_t most_direct = tuning_->attention_direct_rows;
  const bool expands = scoring.batched() && shape.rows > 2 * most_direct;
  const MixTile mixing =
      expands
          ? mix_tile(host_cpu(), tier.isa, width)
          : MixTile{static_cast<int>(ceil_div(shape.rows, ceil_div(shape.rows, most_direct))), 16};
  tile = tile_for(shape, *tuning_, expands, scoring.tile_strips);
  sum_floats = round_up(width, mixing.columns);
  grain_ = expands ? std::lcm(scoring.rows, mixing.rows) : shape.rows;

  KernelTable::Entry& values = table.entry(shape.values, Order::row_major, tier.isa);
  KernelTable::Entry& floats = table.entry(nullptr, Order::row_major, tier.isa);
  const Selection* refused = nullptr;
  const auto select = [&](KernelTable::Entry& entry, AttentionVariant variant) {
    variant.tile = tile;
    const Selection& chosen =
        refused != nullptr ? *refused : table.select(entry, variant, *tier.why);
    if (chosen.refused) refused = &chosen;
    return chosen.step.get();
  };
  using Step = AttentionStep;
  const auto direct_mix = [&](int rows) {
    const int stride = rows > 1 ? sum_floats : 0;
    return select(values, {.step = Step::mix, .rows = rows, .width = width, .sum_floats = stride});
  };
  const auto any_mix = [&](int rows) {
    if (!expands) return direct_mix(rows);
    return select(floats, {.step = Step::mix_expanded,
                           .rows = rows,
                           .columns = mixing.columns,
                           .sum_floats = sum_floats});
  };
  score = expand = nullptr;
  if (scores_along_rows(shape, tier.isa, *tuning_)) {
    const auto rows = static_cast<int>(shape.rows);
    score = select(keys, {.step = Step::score, .rows = rows, .width = shape.key_width});
  }
  softmax = select(floats, {.step = Step::softmax, .capped = shape.capped});
  biased_softmax = select(floats, {.step = Step::softmax, .biased = true, .capped = shape.capped});
  if (expands)
    expand = select(values, {.step = Step::expand, .width = width, .columns = mixing.columns});
  mix = any_mix(mixing.rows);
  const auto rest = static_cast<int>(shape.rows % mixing.rows);
  last_mix = rest != 0 ? any_mix(rest) : mix;
  lone_mix = direct_mix(1);
  return refused;
}

}  // namespace qj
