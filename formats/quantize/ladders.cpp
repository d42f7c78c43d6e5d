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

lanes::Bits bits_of(lanes::Floats x) { return std::bit_cast<lanes::Bits>(x); }

// Rounds to the nearest, with ties to even.
lanes::Bits without_low_bits(lanes::Bits bits, int count) {
  return (bits + ((1U << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

// float_to_half, for values within its range.
lanes::Bits to_halves(lanes::Floats x) {
  const lanes::Floats magnitude = lanes::max(x, -x);
  const lanes::Bits normal = without_low_bits(bits_of(magnitude) - (112U << 23), 13);
  // The last bit of 0.5 is worth as much as that of a subnormal half.
  const lanes::Bits subnormal = bits_of(magnitude + 0.5F) - bits_of(lanes::all(0.5F));
  return (magnitude < 0x1p-14F ? subnormal : normal) | ((bits_of(x) >> 16) & 0x8000);
}

}  // namespace

EvenLadder::EvenLadder(Level from, float to, int steps)
    : lowest_(from.value <= to ? from : Level{to, from.code + steps}),
      falls_(from.value <= to ? 0 : -1),
      steps_(static_cast<float>(steps)),
      step_(static_cast<float>(std::abs(double{to} - from.value) / steps)),
      inverse_step_(1 / std::clamp(step_, FLT_MIN, FLT_MAX)) {}

void EvenLadder::encode(std::span<const float> values, std::uint32_t* codes) const {
  // With a copy that the codes cannot overlap, the loop is vectorized.
  std::ranges::transform(values, codes, [*this](float x) { return code(rank(x)); });
}

ListLadder::ListLadder(std::vector<Level> levels)
    : levels_(sorted_and_distinct(std::move(levels))),
      buckets_({levels_.front().value, 0}, levels_.back().value, kBuckets - 1) {
  for (std::size_t upper = 1; upper < levels_.size(); ++upper) {
    const float lower = levels_[upper - 1].value;
    const float middle = std::midpoint(lower, levels_[upper].value);
    borders_.push_back(levels_[upper].code % 2 == 0 ? std::nextafter(middle, lower) : middle);
  }
  borders_.push_back(INFINITY);
  if (index_borders() > 2) {
    by_exponent_ = true;
    index_borders();
    return;
  }
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    value_by_bucket_.push_back(value(rank(buckets_.value(bucket))));
  }
}

int ListLadder::index_borders() {
  rank_by_bucket_.assign(kBuckets + 1, 0);
  for (const float border : std::span(borders_).first(last())) {
    ++rank_by_bucket_[(by_exponent_ ? exponent_bucket(border) : buckets_.rank(border)) + 1];
  }
  const int most = std::ranges::max(rank_by_bucket_);
  std::partial_sum(rank_by_bucket_.begin(), rank_by_bucket_.end(), rank_by_bucket_.begin());
  return most;
}

lanes::Floats ListLadder::round_exactly(lanes::Floats x) const {
  return lanes::each(x, [this](float one) { return value(rank(one)); });
}

void ListLadder::encode(std::span<const float> values, std::uint32_t* codes) const {
  if (by_exponent_) {
    for (const float x : values) *codes++ = code(rank_in(exponent_bucket(x), x));
    return;
  }
  buckets_.encode(values, codes);  // a bucket's code is its number
  for (std::size_t i = 0; i < values.size(); ++i)
    codes[i] = code(rank_in(static_cast<int>(codes[i]), values[i]));
}

FloatLadder::FloatLadder(const Field& field, float multiply, float add)
    : field_(&field),
      magnitude_(std::abs(multiply)),
      add_(add),
      sign_bit_(1U << (field.width - 1)),
      flip_(multiply < 0 ? sign_bit_ : 0),
      last_(static_cast<int>(encode_float(field, FLT_MAX))),
      first_(~last_) {
  const auto [low, high] =
      std::minmax({multiply * field.least_written + add, multiply * field.most_written + add});
  // A limit of zero allows one of the two zeros.
  if (std::isfinite(low)) first_ = rank(low + 0.0F);
  if (std::isfinite(high)) last_ = rank(high);
}

// Weights have random signs, so these do not branch on them.
int FloatLadder::rank(float x) const {
  const std::uint32_t bits = encode_float(*field_, (x - add_) / magnitude_);
  const int rank = static_cast<int>(bits & (sign_bit_ - 1)) ^ -static_cast<int>(bits >= sign_bit_);
  return std::clamp(rank, first_, last_);
}

float FloatLadder::value(int rank) const {
  return magnitude_ * field_->decode(code(rank) ^ flip_, 0) + add_;
}

lanes::Floats FloatLadder::round(lanes::Floats x) const {
  return lanes::each(x, [this](float one) { return value(rank(one)); });
}

void FloatLadder::encode(std::span<const float> values, std::uint32_t* codes) const {
  const lanes::Floats least = lanes::all(field_->decode(code(first_) ^ flip_, 0));
  const lanes::Floats most = lanes::all(field_->decode(code(last_) ^ flip_, 0));
  const auto narrow_all = [&, *this](auto narrow) {
    std::size_t i = 0;
    for (; i + lanes::kCount <= values.size(); i += lanes::kCount) {
      const lanes::Floats x = (lanes::load(&values[i]) - add_) / magnitude_;
      const lanes::Bits some = narrow(lanes::min(lanes::max(x, least), most)) ^ flip_;
      std::memcpy(codes + i, &some, sizeof some);
    }
    for (; i < values.size(); ++i) codes[i] = code(rank(values[i]));
  };
  if (field_->type == FieldType::f16) return narrow_all([](auto x) { return to_halves(x); });
  if (field_->type == FieldType::bf16)
    return narrow_all([](auto x) { return without_low_bits(bits_of(x), 16); });
  narrow_all([](auto x) { return bits_of(x); });
}

std::uint32_t FloatLadder::code(int rank) const {
  const auto negative = static_cast<std::uint32_t>(rank >> 31);
  return ((rank ^ negative) | (sign_bit_ & negative)) ^ flip_;
}

}  // namespace qj
