#include "dispatch/attention/attention_kernels.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

// A tile of all heads, and the next one that is being prefetched, should stay in L2.
constexpr std::int64_t kMostTileBytes = 320 << 10;
constexpr int kShortestTile = 32;
constexpr int kLongestTile = 128;
constexpr int kMostExpandedFloats = 32 << 10;

struct MixTile {
  int rows;
  int columns;
};

// The sums take what the operands leave of the registers. The first of equally fitting ones holds.
constexpr MixTile kWideMixTiles[] = {{6, 64}, {8, 48}, {4, 80}, {12, 32}};
constexpr MixTile kNarrowMixTile = {6, 16};

MixTile mix_tile_for(Target target, int width) {
  if (!target.has(kAvx512)) return kNarrowMixTile;
  return std::ranges::min(kWideMixTiles, {},
                          [&](const MixTile& tile) { return round_up(width, tile.columns); });
}

// It has no integer form, and its loop must fit the cache of decoded instructions.
bool scores_along_rows(const AttentionShape& shape, Target target) {
  constexpr std::int64_t kMostRows = 8;
  constexpr std::int64_t kMostProducts = 160;
  return shape.keys->effective(shape.mode) == Activations::f32 && shape.rows <= kMostRows &&
         shape.rows * ceil_div(shape.key_width, target.lanes()) <= kMostProducts;
}

}  // namespace

AttentionKernels::AttentionKernels(AttentionTable& table, const AttentionShape& shape)
    : scores(table.products, shape.keys, Order::row_major, shape.mode, shape.rows,
             KernelSet::Batches::one),
      selection_(&scores.selection()),
      grain_(shape.rows) {
  for (auto next = kIsas.rbegin(); (isa = *next) != Isa::scalar; ++next) {
    if (isa <= scores.selection().isa && host_cpu().runs(isa) && select_all(table, shape)) return;
  }
  tile = kLongestTile;
  sum_floats = shape.value_width;
  grain_ = 1;
}

bool AttentionKernels::select_all(AttentionTable& table, const AttentionShape& shape) {
  const Variant& scoring = scores.for_batch(shape.rows)->variant;
  const int width = shape.value_width;
  // Decoding V twice costs less than a trip through memory.
  const std::int64_t most_direct = Target(isa).has(kAvx512) ? 8 : 4;
  const bool expands = scoring.batched() && shape.rows > 2 * most_direct;
  MixTile mixing = mix_tile_for(isa, width);
  if (!expands)
    mixing = {static_cast<int>(ceil_div(shape.rows, ceil_div(shape.rows, most_direct))), 16};
  const std::int64_t fitting =
      expands ? kMostExpandedFloats / width : kMostTileBytes / shape.position_bytes;
  tile = static_cast<int>(std::bit_floor<std::uint64_t>(
      std::clamp<std::int64_t>(fitting, kShortestTile, kLongestTile)));
  tile = round_up(tile, kPanelRows * std::max(scoring.tile_strips, 1));
  sum_floats = round_up(width, mixing.columns);
  grain_ = expands ? std::lcm(scoring.rows, mixing.rows) : shape.rows;

  bool is_whole = true;
  const auto select = [&](const FormatPtr& format, AttentionVariant variant) {
    variant.tile = tile;
    const AttentionSelection* chosen = is_whole ? &table.select(format, isa, variant) : nullptr;
    if (is_whole && !chosen->step) {
      is_whole = false;
      selection_ = chosen;
    }
    return is_whole ? chosen->step.get() : nullptr;
  };
  const auto direct_mix = [&](int rows) {
    return select(shape.values, {.step = AttentionStep::mix,
                                 .rows = rows,
                                 .width = width,
                                 .sum_floats = rows > 1 ? sum_floats : 0});
  };
  const auto any_mix = [&](int rows) {
    if (!expands) return direct_mix(rows);
    return select(nullptr, {.step = AttentionStep::mix_expanded,
                            .rows = rows,
                            .columns = mixing.columns,
                            .sum_floats = sum_floats});
  };
  score = !scores_along_rows(shape, isa) ? nullptr
                                         : select(shape.keys, {.step = AttentionStep::score,
                                                               .rows = static_cast<int>(shape.rows),
                                                               .width = shape.key_width});
  softmax = select(nullptr, {.step = AttentionStep::softmax, .capped = shape.capped});
  biased_softmax =
      select(nullptr, {.step = AttentionStep::softmax, .biased = true, .capped = shape.capped});
  expand = !expands
               ? nullptr
               : select(shape.values,
                        {.step = AttentionStep::expand, .width = width, .columns = mixing.columns});
  mix = any_mix(mixing.rows);
  const auto rest = static_cast<int>(shape.rows % mixing.rows);
  last_mix = rest != 0 ? any_mix(rest) : mix;
  lone_mix = direct_mix(1);
  return is_whole;
}

}  // namespace qj
