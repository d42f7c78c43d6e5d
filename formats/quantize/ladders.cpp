#include "formats/quantize/ladders.hpp"

#include <cfloat>
#include <cmath>
#include <numeric>

namespace qj {
namespace {

std::vector<Level> sorted_and_distinct(std::vector<Level> levels) {
  std::ranges::stable_sort(levels, {}, &Level::value);
  const auto same = [](Level a, Level b) { return a.value == b.value; };
  levels.erase(std::unique(levels.begin(), levels.end(), same), levels.end());
  return levels;
}

}  // namespace

EvenLadder::EvenLadder(Level from, float to, int steps)
    : lowest_(from.value <= to ? from : Level{to, from.code + steps}),
      direction_(from.value <= to ? 1 : -1),
      steps_(static_cast<float>(steps)),
      step_(static_cast<float>(std::abs(double{to} - from.value) / steps)),
      inverse_step_(1 / std::clamp(step_, FLT_MIN, FLT_MAX)) {}

ListLadder::ListLadder(std::vector<Level> levels)
    : levels_(sorted_and_distinct(std::move(levels))),
      buckets_(levels_.front(), levels_.back().value, kBuckets - 1),
      rank_by_bucket_(kBuckets + 1) {
  for (std::size_t upper = 1; upper < levels_.size(); ++upper) {
    const float lower = levels_[upper - 1].value;
    const float middle = std::midpoint(lower, levels_[upper].value);
    borders_.push_back(levels_[upper].code % 2 == 0 ? std::nextafter(middle, lower) : middle);
    is_crowded_ |= ++rank_by_bucket_[buckets_.rank(borders_.back()) + 1] > 2;
  }
  std::partial_sum(rank_by_bucket_.begin(), rank_by_bucket_.end(), rank_by_bucket_.begin());
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    value_by_bucket_.push_back(value(rank(buckets_.value(bucket))));
  }
}

FloatLadder::FloatLadder(const Field& field, float multiply, float add)
    : field_(&field),
      magnitude_(std::abs(multiply)),
      add_(add),
      sign_bit_(1U << (field.width - 1)),
      flip_(multiply < 0 ? sign_bit_ : 0),
      last_(static_cast<int>(encode_float(field, FLT_MAX))) {}

// Weights have random signs, so these do not branch on them.
int FloatLadder::rank(float x) const {
  const std::uint32_t bits = encode_float(*field_, (x - add_) / magnitude_);
  return static_cast<int>(bits & (sign_bit_ - 1)) ^ -static_cast<int>(bits >= sign_bit_);
}

float FloatLadder::value(int rank) const {
  return magnitude_ * field_->decode(code(rank) ^ flip_, 0) + add_;
}

std::uint32_t FloatLadder::code(int rank) const {
  const auto negative = static_cast<std::uint32_t>(rank >> 31);
  return ((rank ^ negative) | (sign_bit_ & negative)) ^ flip_;
}

}  // namespace qj
