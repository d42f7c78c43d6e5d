// Three ways to number a set of values in ascending order. Each has the ranks `first()` to
// `last()`; `rank` finds the nearest value, which `value` and `code` then give. `round` is
// value(rank(x)) for searching: quick, and possibly the other neighbour of an x near halfway.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "formats/descriptor/field.hpp"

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
  int rank(float x) const {
    const float position = (x - lowest_.value) * inverse_step_ + 0.5F;
    return static_cast<int>(std::min(std::max(floor_, position), steps_));
  }
  float value(int rank) const { return lowest_.value + step_ * static_cast<float>(rank); }
  std::uint32_t code(int rank) const { return lowest_.code + direction_ * rank; }
  float round(float x) const { return value(rank(x)); }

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
  int rank(float x) const {
    const std::uint16_t* ranks = &rank_by_bucket_[buckets_.rank(x)];
    const float* borders = borders_.data();
    return std::lower_bound(borders + ranks[0], borders + ranks[1], x) - borders;
  }
  float value(int rank) const { return levels_[rank].value; }
  std::uint32_t code(int rank) const { return levels_[rank].code; }
  float round(float x) const { return value_by_bucket_[buckets_.rank(x)]; }
  // Whether levels lie too close for `round` to tell them apart.
  bool is_crowded() const { return is_crowded_; }

 private:
  // So many that few hold a border, and most values need no search.
  static constexpr int kBuckets = 4096;

  std::vector<Level> levels_;
  EvenLadder buckets_;
  std::vector<float> borders_;  // the largest value that rounds to each level but the last
  std::vector<std::uint16_t> rank_by_bucket_;
  std::vector<float> value_by_bucket_;
  bool is_crowded_ = false;
};

// multiply * field + add, for a float of 16 or 32 bits. Rank -1 is the field's negative zero.
class FloatLadder {
 public:
  FloatLadder(const Field& field, float multiply, float add);

  int first() const { return ~last_; }
  int last() const { return last_; }
  int rank(float x) const;
  float value(int rank) const;
  std::uint32_t code(int rank) const;
  float round(float x) const { return value(rank(x)); }

 private:
  const Field* field_;
  float magnitude_;
  float add_;
  std::uint32_t sign_bit_;
  std::uint32_t flip_;  // the sign bit if `multiply` is negative
  int last_;
};

}  // namespace qj
