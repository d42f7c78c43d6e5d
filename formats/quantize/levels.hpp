#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/quantize/field_writer.hpp"
#include "formats/quantize/interval.hpp"
#include "formats/quantize/ladders.hpp"

namespace qj {

// The most bits whose every code is evaluated.
inline constexpr int kMaxListedBits = 12;

using Ladder = std::variant<EvenLadder, ListLadder, FloatLadder>;

// The values that one node of an expression can take, and the joined codes that give them.
class Levels {
 public:
  Levels(const Format& format, const Expression& nodes, int node);

  // Picks the kind of ladder once, for a whole loop.
  template <class Function>
  auto with_ladder(Function function) const {
    return std::visit(function, ladder_);
  }
  const std::vector<int>& fields() const { return fields_; }
  bool is_wide_float() const { return std::holds_alternative<FloatLadder>(ladder_); }
  bool is_even() const { return std::holds_alternative<EvenLadder>(ladder_); }
  // Whether the gaps between the levels are alike, or widen gently away from the middle.
  bool is_regular() const { return is_regular_; }

  std::int64_t count() const { return count_; }
  // In ascending order. An index beyond either end gives that end.
  Level at(std::int64_t index) const {
    const Level level = with_ladder([&](const auto& ladder) {
      const auto rank =
          static_cast<int>(ladder.first() + std::clamp<std::int64_t>(index, 0, count_ - 1));
      return Level{ladder.value(rank), ladder.code(rank)};
    });
    return decode_ ? as_decoded(level) : level;
  }
  std::int64_t index_nearest(float value) const {
    return with_ladder(
        [&](const auto& ladder) { return std::int64_t{ladder.rank(value)} - ladder.first(); });
  }
  float lowest() const { return lowest_; }
  float highest() const { return highest_; }
  // The end that lies further from zero; the positive one if both do.
  float extreme() const { return -lowest_ > highest_ ? lowest_ : highest_; }
  Interval range() const { return {lowest_, highest_}; }
  // Between the extreme and its neighbour.
  float outer_gap() const { return outer_gap_; }
  float fineness() const { return outer_gap_ == 0 ? 0 : std::abs(extreme()) / outer_gap_; }
  // The largest magnitude over the least that is not zero.
  double spread() const { return spread_; }

  void encode(std::span<const float> values, std::uint32_t* codes) const {
    with_ladder([&](const auto& ladder) { ladder.encode(values, codes); });
  }
  // One joined code for each entry along a row-major row, where those bits are still zero.
  void write(std::span<const std::uint32_t> codes, std::uint8_t* row) const {
    for (const FieldWriter& writer : writers_) writer.write(codes, row);
  }

 private:
  Level as_decoded(Level level) const;

  std::vector<int> fields_;
  // Empty where the ladder's values are those of decoding. Near zero, a sum's can differ by far.
  std::function<float(std::uint32_t code)> decode_;
  Ladder ladder_;
  std::vector<FieldWriter> writers_;
  std::int64_t count_;
  float lowest_;
  float highest_;
  float outer_gap_ = 0;
  double spread_ = 1;
  bool is_regular_ = false;
};

}  // namespace qj
