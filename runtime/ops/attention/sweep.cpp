#include "runtime/ops/attention/sweep.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "formats/arithmetic.hpp"

namespace qj {

Sweep::Sweep(const AttentionCall& call, const AttentionKernels& kernels,
             const AttentionBlock& block, const std::uint8_t* packed, ScratchPool& scratch)
    : call_(call),
      kernels_(kernels),
      block_(block),
      visibility_(call, block.sequence),
      scorer_(call, kernels),
      room_(plan_room()),
      lease_(scratch, room_.end),
      keys_ahead_(call.keys, block, kernels.tile, at<std::int64_t>(room_.key_lines)),
      values_ahead_(call.values, block, kernels.tile, at<std::int64_t>(room_.value_lines)) {
  std::fill_n(at<std::int64_t>(room_.no_lines), kernels.tile, 0);
  scorer_.start(at<std::uint8_t>(room_.scorer));
  for (std::int64_t head = block.cache_heads.first; head < block.cache_heads.last; ++head) {
    if (packed == nullptr) {
      scorer_.pack(block.sequence, head, block.rows, queries_of(head));
    } else {
      // A workspace need not be aligned for vectors.
      std::copy_n(packed + (head * call.rows() + block.rows.first) * scorer_.packed_row_bytes(),
                  rows() * scorer_.packed_row_bytes(), queries_of(head));
    }
  }
  std::fill_n(at<float>(room_.scores), rows() * kernels.tile, 0.0F);
  std::fill_n(at<float>(room_.divisors), all_rows(), 1.0F);
  run(false);
  if (has_finite_sums({0, all_rows()})) return;
  // Zero times NaN is NaN, so a hidden row of V can spoil the sums. That is rare, and leaving out
  // the zeros gives the very bits that a finite row would have.
  run(true);
  if (has_finite_sums({0, all_rows()})) return;
  // Or a sum overflowed, though the mean need not. Each row decides alone, since the rows that
  // share its block depend on the threads.
  for (std::int64_t row = 0; row < all_rows(); ++row) {
    if (!has_finite_sums({row, row + 1})) at<float>(room_.divisors)[row] = kHeadroom;
  }
  run(true);
}

Sweep::Room Sweep::plan_room() const {
  std::uint64_t end = 0;
  const auto take = [&](std::uint64_t bytes) {
    return std::exchange(end, end + round_up<std::uint64_t>(bytes, kLineBytes));
  };
  const std::int64_t tile = kernels_.tile;
  return {.states = take(all_rows() * sizeof(SoftmaxState)),
          .sums = take(4 * all_rows() * kernels_.sum_floats),
          .divisors = take(4 * all_rows()),
          .queries = take(all_rows() * scorer_.packed_row_bytes()),
          .scores = take(4 * rows() * tile),
          .weights = take(4 * rows() * tile),
          .biases = take(4 * scorer_.group_rows() * tile),
          .scorer = take(scorer_.scratch_bytes()),
          .expanded = take(kernels_.expand != nullptr ? 4 * tile * kernels_.sum_floats : 0),
          .staging = take(tile * CacheTile::staged_row_bytes(call_.values)),
          .key_lines = take(8 * Lookahead::lines(call_.keys, tile)),
          .value_lines = take(8 * Lookahead::lines(call_.values, tile)),
          .no_lines = take(8 * tile),
          .end = end};
}

MixRows Sweep::mix_rows(std::int64_t head, std::int64_t row, std::int64_t position) const {
  const std::int64_t index = first_row_of(head) + row;
  return {at<float>(room_.weights) + row * kernels_.tile + position,
          at<SoftmaxState>(room_.states) + index,
          at<float>(room_.sums) + index * kernels_.sum_floats};
}

Partial Sweep::partial(std::int64_t cache_head, std::int64_t row) const {
  const auto [weights, state, sums] = mix_rows(cache_head, row - block_.rows.first, 0);
  const double weight = std::accumulate(state->sums.begin(), state->sums.end(), 0.0);
  return {state->largest[0], static_cast<float>(weight), sums,
          at<float>(room_.divisors)[first_row_of(cache_head) + row - block_.rows.first]};
}

void Sweep::run(bool skips_zero_weights) {
  std::fill_n(at<SoftmaxState>(room_.states), all_rows(), SoftmaxState::empty());
  std::fill_n(at<float>(room_.sums), all_rows() * kernels_.sum_floats, 0.0F);
  const Range reach = visibility_.reach_of(block_);
  const std::int64_t size = kernels_.tile;
  for (std::int64_t first = reach.first / size * size; first < reach.last; first += size) {
    const Range positions = {first, first + size};
    const auto [seen, is_plain] = visibility_.look(block_, positions);
    if (seen.size() <= 0) continue;
    const CacheTile tile(call_, block_.sequence, positions, seen);
    for (std::int64_t head = block_.cache_heads.first; head < block_.cache_heads.last; ++head) {
      scorer_.add_scores(tile, keys_ahead_, head, queries_of(head), rows(),
                         at<float>(room_.scores));
      take_softmax(head, positions, is_plain);
      const StoredRows values = tile.values(head, at<std::uint8_t>(room_.staging));
      if (skips_zero_weights) {
        mix_row_by_row(tile, head, values);
      } else if (kernels_.expand != nullptr) {
        mix_expanded(tile, head, values);
      } else {
        mix_in_place(tile, head, values);
      }
    }
  }
}

bool Sweep::has_finite_sums(Range rows) const {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t carries = 0;
  for (const float sum : std::span(at<float>(room_.sums) + rows.first * kernels_.sum_floats,
                                   rows.size() * kernels_.sum_floats))
    carries |= (std::bit_cast<std::uint32_t>(sum) & kExponent) + (1 << 23);
  return carries >> 31 == 0;
}

void Sweep::take_softmax(std::int64_t head, Range tile, bool is_plain) const {
  const ScoreSettings settings = call_.score_settings();
  auto* biases = at<float>(room_.biases);
  for_parts(block_.rows, scorer_.group_rows(), [&](Range group) {
    if (!is_plain) visibility_.write_biases(head, group, tile, biases);
    const std::int64_t row = group.first - block_.rows.first;
    (is_plain ? kernels_.softmax : kernels_.biased_softmax)
        ->softmax(group.size(), at<float>(room_.scores) + row * tile.size(), biases, settings,
                  at<SoftmaxState>(room_.states) + first_row_of(head) + row,
                  at<float>(room_.weights) + row * tile.size());
  });
}

void Sweep::mix_in_place(const CacheTile& tile, std::int64_t head, StoredRows values) const {
  const Range seen = tile.seen();
  for_parts({0, rows()}, kernels_.mix->variant.rows, [&](Range group) {
    // A batched product leaves K to a second pass, whose list must be long enough.
    const bool fetches_keys =
        group.first != 0 && scorer_.is_batched() && call_.keys.row_bytes >= call_.values.row_bytes;
    kernels_.mix_for(group.size())
        .mix(seen.size(), values, mix_rows(head, group.first, seen.first),
             (fetches_keys ? keys_ahead_ : values_ahead_).at(tile.next_row(), head));
  });
}

void Sweep::mix_expanded(const CacheTile& tile, std::int64_t head, StoredRows values) const {
  const Range seen = tile.seen();
  auto* expanded = at<float>(room_.expanded);
  kernels_.expand->expand(seen.size(), values, expanded);

  // The first calls prefetch K, and the next V.
  const std::int64_t key_lines = Lookahead::lines(call_.keys, kernels_.tile);
  const std::int64_t all_lines = key_lines + Lookahead::lines(call_.values, kernels_.tile);
  std::int64_t fetched = 0;
  const auto next_lines = [&]() -> PrefetchList {
    const std::int64_t first = std::exchange(fetched, fetched + kernels_.tile);
    if (first >= all_lines)
      return {reinterpret_cast<std::uintptr_t>(expanded), at<std::int64_t>(room_.no_lines)};
    PrefetchList list = (first < key_lines ? keys_ahead_ : values_ahead_).at(tile.next_row(), head);
    list.offsets += first < key_lines ? first : first - key_lines;
    return list;
  };
  const AttentionVariant& variant = kernels_.mix->variant;
  for (int column = 0; column < kernels_.sum_floats; column += variant.columns) {
    for_parts({0, rows()}, variant.rows, [&](Range group) {
      MixRows own = mix_rows(head, group.first, seen.first);
      own.sums += column;
      kernels_.mix_for(group.size())
          .mix(seen.size(), StoredRows::of(expanded + column * kernels_.tile), own, next_lines());
    });
  }
}

void Sweep::mix_row_by_row(const CacheTile& tile, std::int64_t head, StoredRows values) const {
  static const SoftmaxState unchanged = SoftmaxState::empty();
  const Range seen = tile.seen();
  for (std::int64_t row = 0; row < rows(); ++row) {
    const auto [weights, state, sums] = mix_rows(head, row, seen.first);
    for (float& sum : std::span(sums, kernels_.sum_floats)) sum *= state->factor[0];
    const float divisor = at<float>(room_.divisors)[first_row_of(head) + row];
    for (float& weight : std::span(at<float>(room_.weights) + row * kernels_.tile, kernels_.tile))
      weight /= divisor;
    for (const float *run = weights, *end = weights + seen.size(); run < end;) {
      const float* zero = std::find(run, end, 0.0F);
      if (zero != run)
        kernels_.lone_mix->mix(zero - run, values.from(run - weights), {run, &unchanged, sums},
                               values_ahead_.at(tile.next_row(), head));
      run = zero + 1;
    }
  }
}

}  // namespace qj
