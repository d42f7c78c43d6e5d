// Three ways to number a set of values in ascending order. Each has the ranks `first()` to
// `last()`; `rank` finds the nearest value, and `at` gives it with its code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "formats/field.hpp"

namespace qj {

struct Level {
  float value = 0;
  std::uint32_t code = 0;
};

// Evenly spaced values, whose codes count up or down modulo a power of two.
class EvenLadder {
 public:
  EvenLadder(Level from, float to, int steps);

  static int first() { return 0; }
  int last() const { return static_cast<int>(steps_); }
  int rank(float value) const {
    const float position = (value - lowest_.value) * inverse_step_ + 0.5F;
    return static_cast<int>(std::min(std::max(position, floor_), steps_));
  }
  Level at(int rank) const {
    return {lowest_.value + step_ * static_cast<float>(rank), lowest_.code + direction_ * rank};
  }

 private:
  Level lowest_;
  int direction_;
  float floor_ = 0;  // GCC would branch on a literal, and then not vectorize
  float steps_;
  float step_;
  float inverse_step_;
};

// Any list of values. A tie goes to the even code.
class ListLadder {
 public:
  // Of equal values, the first is kept.
  explicit ListLadder(std::vector<Level> levels);

  static int first() { return 0; }
  int last() const { return static_cast<int>(borders_.size()); }
  int rank(float value) const {
    const std::uint16_t* ranks = &rank_by_bucket_[bucket(value)];
    if (ranks[0] == ranks[1]) return ranks[0];
    const float* borders = borders_.data();
    return std::lower_bound(borders + ranks[0], borders + ranks[1], value) - borders;
  }
  Level at(int rank) const { return levels_[rank]; }

 private:
  // So many that few hold a border, and most values need no search.
  static constexpr int kBuckets = 4096;

  int bucket(float value) const { return buckets_.rank(value); }

  std::vector<Level> levels_;
  EvenLadder buckets_;
  std::vector<float> borders_;  // the largest value that rounds to each level but the last
  std::vector<std::uint16_t> rank_by_bucket_;
};

// multiply * field + add, for a float of 16 or 32 bits. Rank -1 is the field's negative zero.
class FloatLadder {
 public:
  FloatLadder(const Field& field, float multiply, float add);

  int first() const { return ~last_; }
  int last() const { return last_; }
  int rank(float value) const;
  Level at(int rank) const;

 private:
  const Field* field_;
  float magnitude_;
  float add_;
  std::uint32_t sign_bit_;
  std::uint32_t flip_;  // the sign bit if `multiply` is negative
  int last_;
};

}  // namespace qj
