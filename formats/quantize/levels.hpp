#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "formats/descriptor/format.hpp"
#include "formats/quantize/ladders.hpp"

namespace qj {

using Ladder = std::variant<EvenLadder, ListLadder, FloatLadder>;

// The values that one node of an expression can take, and the joined codes that give them.
class Levels {
 public:
  Levels(const Format& format, const Expression& nodes, int node);

  const std::vector<int>& fields() const { return fields_; }
  bool is_wide_float() const { return std::holds_alternative<FloatLadder>(ladder_); }

  float lowest() const { return lowest_; }
  float highest() const { return highest_; }
  // The end that lies further from zero; the positive one if both do.
  float extreme() const { return -lowest_ > highest_ ? lowest_ : highest_; }
  bool has_both_signs() const { return lowest_ < 0 && highest_ > 0; }

  // The nearest level, then the one on the other side of `value`; or the nearest twice.
  std::array<Level, 2> around(float value) const;
  // For searching: see ladders.hpp.
  void round(std::span<const float> values, float* rounded) const;
  void encode(std::span<const float> values, std::uint32_t* codes) const;

 private:
  std::vector<int> fields_;
  Ladder ladder_;
  float lowest_;
  float highest_;
};

}  // namespace qj
