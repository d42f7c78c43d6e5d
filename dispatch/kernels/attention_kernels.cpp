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

bool takes_words(KernelTable& table, const AttentionShape& shape) {
  const Isa isa = table.best().isa;
  return shape.allows_words && isa != Isa::scalar &&
         shape.rows >=
             table.entry(shape.keys, Order::row_major, isa).tuning(shape.mode).attention_word_rows;
}

}  // namespace

// Selects steps of one ISA, until one is refused.
class AttentionKernels::Selector {
 public:
  Selector(KernelTable& table, Tier tier) : table_(table), tier_(tier) {}

  Isa isa() const { return tier_.isa; }
  // `format` is null for a step that reads no cache.
  const AttentionKernel* operator()(const FormatPtr& format, AttentionVariant variant) {
    if (refused() != nullptr) return nullptr;
    variant.tile = tile;
    latest = &table_.select(table_.entry(format, Order::row_major, isa()), variant, *tier_.why);
    return latest->step.get();
  }
  const Selection* refused() const {
    return latest != nullptr && latest->refused ? latest : nullptr;
  }

  int tile = 0;
  const Selection* latest = nullptr;

 private:
  KernelTable& table_;
  Tier tier_;
};

AttentionKernels::AttentionKernels(KernelTable& table, const AttentionShape& shape) {
  Tier tier = table.best();
  if (!takes_words(table, shape)) {
    scores.emplace(table, shape.keys, Order::row_major, shape.mode, shape.rows,
                   KernelSet::Batches::one);
    selection_ = &scores->selection();
    tier = scores->tier();
  }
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
  if (tier.isa == Isa::scalar) {
    selection_ = &table.select(keys, Variant{shape.mode}, *tier.why);
    words.reset();
    tile = tuning_->attention_tile;
    sum_floats = shape.value_width;
    grain_ = 1;
    return nullptr;
  }
  Selector select(table, tier);
  scores ? select_floats(select, shape) : select_words(select, shape);
  if (selection_ == nullptr) selection_ = select.latest;
  return select.refused();
}

void AttentionKernels::select_floats(Selector& select, const AttentionShape& shape) {
  const int width = shape.value_width;
  const Variant& scoring = scores->for_batch(shape.rows)->variant;
  // Decoding V twice costs less than a trip through memory.
  const std::int64_t most_direct = tuning_->attention_direct_rows;
  const bool expands = scoring.batched() && shape.rows > 2 * most_direct;
  const MixTile mixing =
      expands
          ? mix_tile(host_cpu(), select.isa(), width)
          : MixTile{static_cast<int>(ceil_div(shape.rows, ceil_div(shape.rows, most_direct))), 16};
  select.tile = tile = tile_for(shape, *tuning_, expands, scoring.tile_strips);
  sum_floats = round_up(width, mixing.columns);
  grain_ = expands ? std::lcm(scoring.rows, mixing.rows) : shape.rows;

  using Step = AttentionStep;
  const auto direct_mix = [&](int rows) {
    const int stride = rows > 1 ? sum_floats : 0;
    return select(shape.values,
                  {.step = Step::mix, .rows = rows, .width = width, .sum_floats = stride});
  };
  const auto any_mix = [&](int rows) {
    if (!expands) return direct_mix(rows);
    return select(nullptr, {.step = Step::mix_expanded,
                            .rows = rows,
                            .columns = mixing.columns,
                            .sum_floats = sum_floats});
  };
  score = expand = nullptr;
  if (scores_along_rows(shape, select.isa(), *tuning_)) {
    const auto rows = static_cast<int>(shape.rows);
    score = select(shape.keys, {.step = Step::score, .rows = rows, .width = shape.key_width});
  }
  softmax = select(nullptr, {.step = Step::softmax, .capped = shape.capped});
  biased_softmax = select(nullptr, {.step = Step::softmax, .biased = true, .capped = shape.capped});
  if (expands)
    expand =
        select(shape.values, {.step = Step::expand, .width = width, .columns = mixing.columns});
  mix = any_mix(mixing.rows);
  const auto rest = static_cast<int>(shape.rows % mixing.rows);
  last_mix = rest != 0 ? any_mix(rest) : mix;
  lone_mix = direct_mix(1);
}

void AttentionKernels::select_words(Selector& select, const AttentionShape& shape) {
  const int lanes = Target(select.isa()).lanes();
  select.tile = tile = tile_for(shape, *tuning_, true, 1);
  grain_ = WordKernels::kMostBundles * lanes;
  WordKernels& own = words.emplace(WordKernels{{lanes, tile}});

  using Step = AttentionStep;
  // A lone bundle would need more loads than that form saves products.
  const bool winograd = tuning_->attention_winograd != 0 && shape.rows > lanes;
  const auto round = [&](const FormatPtr& format, Step step, int width) {
    return select(format, {.step = step, .width = width, .winograd = winograd});
  };
  own.round_queries = round(nullptr, Step::round_keys, shape.key_width);
  own.round_keys = round(shape.keys, Step::round_keys, shape.key_width);
  own.round_values = round(shape.values, Step::round_values, shape.value_width);
  AttentionVariant weighing = {
      .step = Step::word_softmax, .capped = shape.capped, .winograd = winograd};
  softmax = select(nullptr, weighing);
  weighing.biased = true;
  biased_softmax = select(nullptr, weighing);
  for (const std::int64_t rows : {(shape.rows - 1) % grain_ + 1, std::min(shape.rows, grain_)}) {
    const int bundles = ceil_div(static_cast<int>(rows), lanes);
    const auto product = [&](Step step, int width) {
      return select(nullptr, {.step = step,
                              .rows = bundles * lanes,
                              .width = width,
                              .winograd = winograd && bundles > 1});
    };
    own.score[bundles - 1] = product(Step::word_score, shape.key_width);
    own.mix[bundles - 1] = product(Step::word_mix, shape.value_width);
  }
}

}  // namespace qj
