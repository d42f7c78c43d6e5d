// Three ways to number a set of values in ascending order. Each has the ranks `first()` to
// `last()`; `rank` finds the nearest value, which `value` and `code` then give. `round` is
// value(rank(x)) for searching: four at once, and possibly the other neighbour of an x near
// halfway.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/descriptor/field.hpp"
#include "formats/quantize/lanes.hpp"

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
  lanes::Ints rank(lanes::Floats x) const {
    const lanes::Floats position = (x - lowest_.value) * inverse_step_ + 0.5F;
    return __builtin_convertvector(
        lanes::min(lanes::max(position, lanes::all(floor_)), lanes::all(steps_)), lanes::Ints);
  }
  float value(int rank) const { return lowest_.value + step_ * static_cast<float>(rank); }
  std::uint32_t code(int rank) const { return lowest_.code + ((rank ^ falls_) - falls_); }
  lanes::Floats round(lanes::Floats x) const {
    return lowest_.value + step_ * __builtin_convertvector(rank(x), lanes::Floats);
  }
  void encode(std::span<const float> values, std::uint32_t* codes) const;

 private:
  Level lowest_;
  int falls_;        // all ones if the codes count down; SSE2 cannot multiply by a sign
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
  int last() const { return static_cast<int>(levels_.size()) - 1; }
  int rank(float x) const {
    return rank_in(by_exponent_ ? exponent_bucket(x) : buckets_.rank(x), x);
  }
  float value(int rank) const { return levels_[rank].value; }
  std::uint32_t code(int rank) const { return levels_[rank].code; }
  lanes::Floats round(lanes::Floats x) const {
    if (value_by_bucket_.empty()) return round_exactly(x);
    const lanes::Ints bucket = buckets_.rank(x);
    const float* values = value_by_bucket_.data();
    return lanes::Floats{values[bucket[0]], values[bucket[1]], values[bucket[2]],
                         values[bucket[3]]};
  }
  void encode(std::span<const float> values, std::uint32_t* codes) const;

 private:
  // So many that few hold a border, and most values need no search.
  static constexpr int kBucketBits = 12;
  static constexpr int kBuckets = 1 << kBucketBits;

  // The leading bits of a float, in ascending order. They suit levels that crowd around zero.
  static int exponent_bucket(float x) {
    const int bits = std::bit_cast<int>(x + 0.0F);  // which makes a zero positive
    return ((bits ^ ((bits >> 31) & INT32_MAX)) >> (32 - kBucketBits)) + kBuckets / 2;
  }
  int rank_in(int bucket, float x) const {
    const std::uint16_t* ranks = &rank_by_bucket_[bucket];
    const float* borders = borders_.data();
    const int rank = ranks[0] + (x > borders[ranks[0]] ? 1 : 0);
    if (!(x > borders[rank])) return rank;
    return std::lower_bound(borders + rank, borders + ranks[1], x) - borders;
  }
  lanes::Floats round_exactly(lanes::Floats x) const;
  // Returns the most borders in one bucket.
  int index_borders();

  std::vector<Level> levels_;
  EvenLadder buckets_;
  bool by_exponent_ = false;
  std::vector<float> borders_;  // the largest value that rounds to each level
  std::vector<std::uint16_t> rank_by_bucket_;
  std::vector<float> value_by_bucket_;  // empty if levels lie too close for even buckets
};

// multiply * field + add, for a float of 16 or 32 bits. Rank -1 is the field's negative zero.
class FloatLadder {
 public:
  FloatLadder(const Field& field, float multiply, float add);

  int first() const { return first_; }
  int last() const { return last_; }
  int rank(float x) const;
  float value(int rank) const;
  std::uint32_t code(int rank) const;
  lanes::Floats round(lanes::Floats x) const;
  void encode(std::span<const float> values, std::uint32_t* codes) const;

 private:
  const Field* field_;
  float magnitude_;
  float add_;
  std::uint32_t sign_bit_;
  std::uint32_t flip_;  // the sign bit if `multiply` is negative
  int last_;
  int first_;
};

}  // namespace qj
