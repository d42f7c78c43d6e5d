#include "jit/lower/table_lookup.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace qj {
namespace {

// Each part of 16 holds its difference from the next, and answers for every index up to its own
// end. So the differences cancel down to the entry, and one addition tests the range.
Value shuffle_parts(Builder& builder, std::span<const std::uint8_t> table, Value index) {
  const auto entry = [&](std::size_t i) { return i < table.size() ? table[i] : 0; };
  Value found = kNoValue;
  for (std::size_t first = 0; first < table.size(); first += kShuffleEntries) {
    const std::size_t end = first + kShuffleEntries;
    std::array<std::uint8_t, kShuffleEntries> part{};
    for (std::size_t i = first; i < end; ++i)
      part[i - first] = entry(i) ^ entry(i + kShuffleEntries);
    const Value within = end < table.size()
                             ? builder(Op::saturating_add8, index, builder.splat8(0x80 - end))
                             : index;
    const Value entries = builder.pattern(std::as_bytes(std::span(part)));
    found = builder.accumulate(Op::bit_xor, found, builder(Op::shuffle8, entries, within));
  }
  return found;
}

}  // namespace

Value look_up_bytes(Builder& builder, std::span<const std::uint8_t> table, Value index) {
  if (table.size() > kShuffleEntries && builder.target().has(kAvx512Vbmi)) {
    std::vector<std::uint8_t> padded(table.begin(), table.end());
    padded.resize(std::bit_ceil(table.size()));
    return permute_bytes(builder, padded, index, kNoValue);
  }
  // The top bit of an index selects zero, so each half of 256 entries answers for itself.
  constexpr std::size_t kHalf = 128;
  const Value low = shuffle_parts(builder, table.first(std::min(table.size(), kHalf)), index);
  if (table.size() <= kHalf) return low;
  const Value flipped = builder(Op::bit_xor, index, builder.splat8(kHalf));
  return builder(Op::bit_or, low, shuffle_parts(builder, table.subspan(kHalf), flipped));
}

Value permute_bytes(Builder& builder, std::span<const std::uint8_t> table, Value low, Value high) {
  constexpr std::size_t kVectorBytes = 64;
  const std::size_t half = table.size() / 2;
  if (half < kVectorBytes) return builder(Op::permute8, low, builder.pattern(std::as_bytes(table)));
  if (half == kVectorBytes) {
    const Value first = builder.pattern(std::as_bytes(table.first(half)));
    return builder(Op::permute_two8, first, low, builder.pattern(std::as_bytes(table.last(half))));
  }
  const Value lower = permute_bytes(builder, table.first(half), low, high);
  const Value upper = permute_bytes(builder, table.last(half), low, high);
  const int bit = std::countr_zero(half);
  std::array<std::uint8_t, 8> spread{};
  spread.fill(1 << bit % 8);
  return builder(Op::select_bits, lower, upper, builder.xor_bits(bit < 8 ? low : high, spread));
}

Value look_up_words(Builder& builder, std::span<const std::uint16_t> table, Value index) {
  constexpr std::size_t kVectorWords = 32;
  const std::size_t half = table.size() / 2;
  if (half > kVectorWords) {
    const Value low = look_up_words(builder, table.first(half), index);
    const Value high = look_up_words(builder, table.last(half), index);
    const Value at_top = builder.shift(Op::shift_left16, index, 15 - std::countr_zero(half));
    return builder(Op::select_bits, low, high, builder.shift(Op::shift_signed16, at_top, 15));
  }
  const std::size_t part = std::min(table.size(), kVectorWords);
  const Value first = builder.pattern(std::as_bytes(table.first(part)));
  return builder(Op::permute_two16, first, index, builder.pattern(std::as_bytes(table.last(part))));
}

Value look_up_floats(Builder& builder, std::vector<float> table, Value index) {
  const std::size_t lanes = builder.target().lanes();
  if (table.size() > 2 * lanes && table.size() <= 4 * lanes && builder.target().has(kAvx512)) {
    const auto middle = table.begin() + 2 * builder.target().lanes();
    const Value low = look_up_floats(builder, {table.begin(), middle}, index);
    const Value high = look_up_floats(builder, {middle, table.end()}, index);
    const Value at_top = builder.shift(Op::shift_left32, index, 31 - std::countr_zero(2 * lanes));
    return builder(Op::select_bits, low, high, builder.shift(Op::shift_signed32, at_top, 31));
  }
  if (table.size() > 2 * lanes)
    return builder.gather(builder.intern(std::as_bytes(std::span(table))), index);
  const bool fits_one = table.size() <= lanes;
  table.resize(2 * lanes);
  const Value low = builder.pattern(std::as_bytes(std::span(table).first(lanes)));
  if (fits_one) return builder(Op::permute32, index, low);
  const Value high = builder.pattern(std::as_bytes(std::span(table).last(lanes)));
  if (builder.target().has(kAvx512)) return builder(Op::permute_two32, index, low, high);
  const Value from_low = builder(Op::permute32, index, low);
  const Value from_high = builder(Op::permute32, index, high);
  return builder(Op::select32, from_low, from_high, builder.shift(Op::shift_left32, index, 28));
}

}  // namespace qj
