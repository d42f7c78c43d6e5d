#include "runtime/ops/attention/visibility.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

template <class Bits>
Bits bits_at(const std::byte* from) {
  Bits bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

std::uint64_t minus_infinities(FloatType type) {
  if (type == FloatType::f32) return 0xFF800000FF800000;
  return type == FloatType::f16 ? 0xFC00FC00FC00FC00 : 0xFF80FF80FF80FF80;
}

// Drops the hidden positions at both ends.
template <class IsHidden>
Range trim(Range range, IsHidden is_hidden) {
  while (range.size() > 0 && is_hidden(range.first)) ++range.first;
  while (range.size() > 0 && is_hidden(range.last - 1)) --range.last;
  return range;
}

}  // namespace

void extend(Range& seen, Range more) {
  if (more.size() <= 0) return;
  seen = seen.size() <= 0 ? more
                          : Range{std::min(seen.first, more.first), std::max(seen.last, more.last)};
}

Visibility::Visibility(const AttentionCall& call, std::int64_t sequence)
    : call_(call),
      sequence_(sequence),
      length_(call.lengths != nullptr ? call.lengths[sequence] : call.positions),
      hidden_(minus_infinities(call.mask_type)) {}

Range Visibility::reach(Range tokens) const {
  const std::int64_t first = call_.window != 0 ? position_of(tokens.first) + 1 - call_.window : 0;
  const std::int64_t last = call_.causal ? position_of(tokens.last) : length_;
  return {std::max<std::int64_t>(first, 0), std::max<std::int64_t>(last, 0)};
}

Range Visibility::reach_of(const AttentionBlock& block) const {
  const std::int64_t group = call_.group();
  return block.positions.within(
      reach({block.rows.first / group, ceil_div(block.rows.last, group)}));
}

const std::byte* Visibility::mask_at(const Query& query, std::int64_t position) const {
  return call_.mask + (query.offset(call_.mask_strides) + position) * bytes_of(call_.mask_type);
}

std::uint32_t Visibility::bits_of(const std::byte* value) const {
  return call_.mask_type == FloatType::f32 ? bits_at<std::uint32_t>(value)
                                           : std::uint32_t{bits_at<std::uint16_t>(value)} << 16;
}

bool Visibility::is_hidden(const std::byte* value) const {
  return bits_of(value) == bits_of(reinterpret_cast<const std::byte*>(&hidden_));
}

Visibility::Sight Visibility::look(const AttentionBlock& block, Range tile) const {
  const std::int64_t group = call_.group();
  const bool by_head = call_.mask_strides.head != 0;
  const Range heads = by_head
                          ? Range{block.cache_heads.first * group, block.cache_heads.last * group}
                          : Range{0, 1};
  Sight sight = {{}, call_.alibi == nullptr};
  for (std::int64_t token = block.rows.first / group; token * group < block.rows.last; ++token) {
    const Range open = tile.within(reach({token, token + 1}));
    sight.is_plain &= open == tile;
    if (call_.mask == nullptr) {
      extend(sight.seen, open);
    } else if (open.size() > 0) {
      for (std::int64_t head = heads.first; head < heads.last; ++head)
        look_through_mask({sequence_, token, head}, open, sight);
    }
  }
  if (call_.listed_rows == nullptr) return sight;
  const auto is_missing = [&](std::int64_t p) { return call_.cache_row(sequence_, p) < 0; };
  for (std::int64_t p = sight.seen.first; sight.is_plain && p < sight.seen.last; ++p)
    sight.is_plain = !is_missing(p);
  sight.seen = trim(sight.seen, is_missing);
  return sight;
}

void Visibility::look_through_mask(const Query& query, Range open, Sight& sight) const {
  const int bytes = bytes_of(call_.mask_type);
  const std::byte* values = mask_at(query, open.first);
  // The rows of a mask are too many streams for the CPU to follow.
  if (open.last + open.size() <= length_)
    prefetch(values + open.size() * bytes, open.size() * bytes);
  if (std::memcmp(values, values + bytes, (open.size() - 1) * bytes) == 0) {
    sight.is_plain &= bits_of(values) << 1 == 0;
    if (!is_hidden(values)) extend(sight.seen, open);
    return;
  }
  sight.is_plain = false;
  const auto at = [&](std::int64_t p) { return values + (p - open.first) * bytes; };
  Range seen = open;
  const int in_word = sizeof hidden_ / bytes;
  while (seen.size() >= in_word && bits_at<std::uint64_t>(at(seen.last - in_word)) == hidden_)
    seen.last -= in_word;
  while (seen.size() >= in_word && bits_at<std::uint64_t>(at(seen.first)) == hidden_)
    seen.first += in_word;
  extend(sight.seen, trim(seen, [&](std::int64_t p) { return is_hidden(at(p)); }));
}

void Visibility::write_biases(std::int64_t cache_head, Range rows, Range tile,
                              float* biases) const {
  const bool heads_differ =
      call_.mask_strides.head != 0 || call_.mask_factors != nullptr || call_.alibi != nullptr;
  for (std::int64_t row = rows.first; row < rows.last; ++row, biases += tile.size()) {
    if (row != rows.first && row % call_.group() != 0 && !heads_differ) {
      std::copy_n(biases - tile.size(), tile.size(), biases);
    } else {
      write_row(call_.query(sequence_, cache_head, row), tile, std::span(biases, tile.size()));
    }
  }
}

void Visibility::write_row(const Query& query, Range tile, std::span<float> biases) const {
  std::ranges::fill(biases, -INFINITY);
  const Range open = tile.within(reach({query.token, query.token + 1}));
  if (open.size() <= 0) return;
  const std::span own = biases.subspan(open.first - tile.first, open.size());
  if (call_.mask != nullptr) {
    call_.row_kernels->widen(call_.mask_type, mask_at(query, open.first), own.data(), open.size());
  } else {
    std::ranges::fill(own, 0.0F);
  }
  if (call_.mask_factors != nullptr) {
    const float factor = call_.mask_factors[query.head];
    for (float& bias : own) bias = bias == -INFINITY ? bias : bias * factor;
  }
  for (std::int64_t p = open.first; call_.alibi != nullptr && p < open.last; ++p) {
    const auto distance = static_cast<float>(std::abs(position_of(query.token) - p));
    own[p - open.first] -= call_.alibi[query.head] * distance;
  }
  for (std::int64_t p = open.first; call_.listed_rows != nullptr && p < open.last; ++p) {
    if (call_.cache_row(sequence_, p) < 0) own[p - open.first] = -INFINITY;
  }
}

}  // namespace qj
