#include "runtime/ops/attention/word_sweep.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "formats/arithmetic.hpp"
#include "runtime/ops/attention/lookahead.hpp"

namespace qj {

WordSweep::WordSweep(const AttentionCall& call, const AttentionKernels& kernels,
                     const AttentionBlock& block, ScratchPool& scratch)
    : call_(call),
      kernels_(kernels),
      words_(*kernels.words),
      block_(block),
      layout_(words_.layout),
      pairs_(layout_.key_pairs(call.keys.width)),
      columns_(layout_.columns(call.values.width)),
      visibility_(call, block.sequence),
      room_(plan_room()),
      lease_(scratch, room_.end) {
  Lookahead::list_rows(call.keys, layout_.tile, word_prefetches(call.keys.width),
                       at<std::int64_t>(room_.key_lines));
  Lookahead::list_rows(call.values, layout_.tile, word_prefetches(call.values.width),
                       at<std::int64_t>(room_.value_lines));
  for (std::int64_t head = block.cache_heads.first; head < block.cache_heads.last; ++head)
    for_parts(block.rows, layout_.lanes, [&](Range rows) { start_bundle(head, rows); });

  const Range reach = visibility_.reach_of(block);
  const std::int64_t size = layout_.tile;
  for (std::int64_t first = reach.first / size * size; first < reach.last; first += size)
    take_tile({first, first + size});
}

WordSweep::Room WordSweep::plan_room() const {
  std::uint64_t end = 0;
  const auto take = [&](std::uint64_t bytes) {
    return std::exchange(end, end + round_up<std::uint64_t>(bytes, kLineBytes));
  };
  const std::int64_t tile = layout_.tile;
  const std::int64_t vector_bytes = 4 * layout_.lanes;
  const std::int64_t staged_row_bytes =
      std::max(CacheTile::staged_row_bytes(call_.keys), CacheTile::staged_row_bytes(call_.values));
  return {.states = take(all_bundles() * sizeof(BundleState)),
          .means = take(all_bundles() * columns_ * vector_bytes),
          .queries = take(all_bundles() * pairs_ * vector_bytes),
          .keys = take(4 * tile * pairs_),
          .values = take(4 * layout_.all_values(call_.values.width)),
          .scales = take(4 * layout_.all_scales()),
          .dots = take(4 * WordKernels::kMostBundles * layout_.bundle_dots()),
          .weights = take(4 * WordKernels::kMostBundles * layout_.bundle_weights()),
          .biases = take(4 * layout_.bundle_dots()),
          .by_row = take(std::max({tile, 2 * pairs_, columns_}) * vector_bytes),
          .sights = take(bundles_in(block_.rows) * sizeof(Visibility::Sight)),
          .staging = take(tile * staged_row_bytes),
          .key_lines = take(8 * tile * word_prefetches(call_.keys.width)),
          .value_lines = take(8 * tile * word_prefetches(call_.values.width)),
          .end = end};
}

WordSteps WordSweep::steps_of(Range positions) const {
  return {positions.size() / kWordStep, at<std::int32_t>(room_.keys) + positions.first * pairs_,
          at<std::int32_t>(room_.values) +
              positions.first / kWordStep * WordLayout::value_step(call_.values.width),
          at<float>(room_.scales) + positions.first};
}

// Its queries are rounded as if they were keys, in the room of those.
void WordSweep::start_bundle(std::int64_t head, Range rows) const {
  const int lanes = layout_.lanes;
  const std::span floats(at<float>(room_.by_row), lanes * 2 * pairs_);
  for (std::int64_t row = rows.first; row < rows.last; ++row) {
    call_.rotate_query(call_.query(block_.sequence, head, row),
                       floats.subspan((row - rows.first) * 2 * pairs_, 2 * pairs_));
  }
  std::ranges::fill(floats.subspan(rows.size() * 2 * pairs_), 0.0F);
  const WordSteps rounded = steps_of({0, lanes});
  words_.round_queries->round(rounded, {at<std::uint8_t>(room_.by_row), 4 * 2 * pairs_});

  const std::int64_t bundle = bundle_of(head, rows.first);
  call_.row_kernels->transpose(at<float>(room_.keys), lanes, pairs_,
                               reinterpret_cast<float*>(queries_of(bundle)));
  BundleState& state = at<BundleState>(room_.states)[bundle];
  state.restart();
  const float scale = call_.score_settings().scale;
  for (int lane = 0; lane < lanes; ++lane) state.query_scales[lane] = scale * rounded.scales[lane];
  std::memcpy(state.query_excesses.data(), rounded.scales + layout_.key_excesses_at(), 4 * lanes);
  std::fill_n(means_of(bundle), columns_ * lanes, 0.0F);
}

void WordSweep::take_tile(Range positions) const {
  Range seen;
  auto* sight = at<Visibility::Sight>(room_.sights);
  for_parts(block_.rows, kernels_.grain(), [&](Range rows) {
    AttentionBlock grain = block_;
    grain.rows = rows;
    *sight = visibility_.look(grain, positions);
    extend(seen, sight++->seen);
  });
  if (seen.size() <= 0) return;

  const CacheTile tile(call_, block_.sequence, positions, seen);
  const WordSteps steps =
      steps_of({tile.strips().first * kPanelRows, tile.strips().last * kPanelRows});
  auto* staging = at<std::uint8_t>(room_.staging);
  for (std::int64_t head = block_.cache_heads.first; head < block_.cache_heads.last; ++head) {
    words_.round_keys->round(steps, tile.in_strips(call_.keys, head, false, staging));
    words_.round_values->round(steps, tile.in_strips(call_.values, head, false, staging));
    const Ahead ahead = ahead_of(tile, head);
    sight = at<Visibility::Sight>(room_.sights);
    for_parts(block_.rows, kernels_.grain(),
              [&](Range rows) { take_grain(head, rows, positions, *sight++, ahead); });
  }
}

WordSweep::Ahead WordSweep::ahead_of(const CacheTile& tile, std::int64_t head) const {
  const bool is_last = head + 1 == block_.cache_heads.last;
  const auto list = [&](const CacheView& cache, std::uint64_t lines) -> PrefetchList {
    const StoredRows rows =
        cache.rows_of(block_.sequence, is_last ? block_.cache_heads.first : head + 1);
    return {reinterpret_cast<std::uintptr_t>(rows.first) +
                (is_last ? tile.next_row() : tile.first_row()) * rows.step,
            at<std::int64_t>(lines)};
  };
  return {list(call_.keys, room_.key_lines), list(call_.values, room_.value_lines)};
}

void WordSweep::take_grain(std::int64_t head, Range rows, Range tile, Visibility::Sight sight,
                           const Ahead& ahead) const {
  if (sight.seen.size() <= 0) return;
  const Range own = {sight.seen.first / kWordStep * kWordStep,
                     round_up<std::int64_t>(sight.seen.last, kWordStep)};
  const WordSteps steps = steps_of({own.first - tile.first, own.last - tile.first});
  const std::int64_t first = bundle_of(head, rows.first);
  BundleState* states = at<BundleState>(room_.states) + first;
  auto* dots = at<std::int32_t>(room_.dots);
  auto* weights = at<std::int32_t>(room_.weights);
  auto* biases = at<float>(room_.biases);

  words_.score[bundles_in(rows) - 1]->word_score(steps, queries_of(first), states, dots,
                                                 ahead.keys);
  for_parts(rows, layout_.lanes, [&](Range bundle) {
    if (!sight.is_plain) {
      const std::span by_row(at<float>(room_.by_row), layout_.lanes * own.size());
      visibility_.write_biases(head, bundle, own, by_row.data());
      std::ranges::fill(by_row.subspan(bundle.size() * own.size()), 0.0F);
      call_.row_kernels->transpose(by_row.data(), layout_.lanes, own.size(), biases);
    }
    const std::int64_t i = (bundle.first - rows.first) / layout_.lanes;
    (sight.is_plain ? kernels_.softmax : kernels_.biased_softmax)
        ->word_softmax(steps, dots + i * layout_.bundle_dots(), biases, call_.score_settings(),
                       states[i], weights + i * layout_.bundle_weights());
  });
  words_.mix[bundles_in(rows) - 1]->word_mix(steps, weights, states, means_of(first), ahead.values);
}

Partial WordSweep::partial(std::int64_t cache_head, std::int64_t row) {
  const std::int64_t bundle = bundle_of(cache_head, row);
  auto* by_row = at<float>(room_.by_row);
  if (std::exchange(bundle_by_row_, bundle) != bundle)
    call_.row_kernels->transpose(means_of(bundle), columns_, layout_.lanes, by_row);
  const BundleState& state = at<BundleState>(room_.states)[bundle];
  const std::int64_t lane = (row - block_.rows.first) % layout_.lanes;
  return {state.largest[lane], state.total[lane], by_row + lane * columns_, state.total[lane]};
}

}  // namespace qj
