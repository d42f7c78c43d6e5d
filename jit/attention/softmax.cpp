#include <cmath>
#include <cstddef>
#include <numbers>

#include "jit/attention/steps.hpp"

namespace qj {
namespace {

// e^x = power * (1 / kLeastWeight + excess), for x up to 0. A NaN stays one.
struct Exponential {
  Value power;
  Value excess;
};

// With x * log2(e) = n + f, a series gives 2^f to a rounding, and 2^n is built from its bits. That
// power is offset so that it becomes zero just under kLeastWeight.
Exponential exponential_parts(Builder& builder, Value x) {
  constexpr int kDegree = 6;
  constexpr float kLowest = -64;
  constexpr float kRounder = 0x1.8p23F - kLowest;
  const Value binary =
      builder(Op::max_float, builder.splat_float(kLowest),
              builder(Op::multiply_float, x, builder.splat_float(std::numbers::log2e_v<float>)));
  const Value rounded = builder(Op::add_float, binary, builder.splat_float(kRounder));
  const Value fraction =
      builder(Op::subtract_float, binary,
              builder(Op::subtract_float, rounded, builder.splat_float(kRounder)));
  const auto coefficient = [&](int k) {
    return builder.splat_float(
        static_cast<float>(std::pow(std::numbers::ln2, k) / std::tgamma(k + 1) / kLeastWeight));
  };
  Value series = coefficient(kDegree);
  for (int k = kDegree - 1; k > 0; --k)
    series = builder(Op::scale_add, series, fraction, coefficient(k));
  return {builder.shift(Op::shift_left32, rounded, 23),
          builder(Op::multiply_float, series, fraction)};
}

Value exponential(Builder& builder, Value x) {
  const auto [power, excess] = exponential_parts(builder, x);
  return builder(Op::multiply_float, power,
                 builder(Op::add_float, excess, builder.splat_float(1 / kLeastWeight)));
}

// From e^(-2|x|) - 1, which keeps its precision near zero.
Value hyperbolic_tangent(Builder& builder, Value x) {
  const Value sign = builder.splat_float(-0.0F);
  const Value negative = builder(Op::bit_or, x, sign);
  const auto [power, excess] =
      exponential_parts(builder, builder(Op::add_float, negative, negative));
  const Value whole =
      builder(Op::scale_add, builder.splat_float(1 / kLeastWeight), power, builder.splat_float(-1));
  const Value less_one = builder(Op::multiply_add, whole, power, excess);
  const Value of_negative =
      builder(Op::divide_float, less_one, builder(Op::add_float, less_one, builder.splat_float(2)));
  return builder(Op::bit_xor, of_negative, builder(Op::and_not, x, sign));
}

// Pairwise, for a short chain of dependencies.
Value fold(Builder& builder, Op op, std::span<const Value> values) {
  if (values.size() == 1) return values[0];
  const Value left = fold(builder, op, values.first(values.size() / 2));
  return builder(op, left, fold(builder, op, values.subspan(values.size() / 2)));
}

Value largest_in_every_lane(Builder& builder, Value vector) {
  std::vector<int> partners(builder.target().lanes());
  for (int distance = 1; distance < std::ssize(partners); distance *= 2) {
    for (int lane = 0; lane < std::ssize(partners); ++lane) partners[lane] = lane ^ distance;
    const Value order = builder.pattern(std::as_bytes(std::span(partners)));
    vector = builder(Op::max_float, vector, builder(Op::permute32, order, vector));
  }
  return vector;
}

Value take_score(Builder& builder, const AttentionVariant& variant, int position) {
  const Address place = {Pointer::scores, 4 * (position % kPanelRows), position / kPanelRows};
  const auto setting = [&](int offset) {
    return builder.load(Op::broadcast, {Pointer::settings, offset});
  };
  Value dot = builder.load(Op::load_state, place);
  builder.store(place, builder.splat(0));
  Value bias = kNoValue;
  if (variant.biased) {
    bias = builder.load(Op::load, {Pointer::biases, 4 * position});
    dot = builder(Op::and_not, builder(Op::equal32, bias, builder.splat_float(-INFINITY)), dot);
  }
  Value factor = setting(offsetof(ScoreSettings, scale));
  if (variant.capped) {
    dot = hyperbolic_tangent(builder, builder(Op::multiply_float, dot, factor));
    factor = setting(offsetof(ScoreSettings, cap));
  }
  return variant.biased ? builder(Op::scale_add, dot, factor, bias)
                        : builder(Op::multiply_float, dot, factor);
}

}  // namespace

void emit_softmax(Builder& builder, const AttentionVariant& variant) {
  const int lanes = builder.target().lanes();
  const Address largest_place = {Pointer::states, offsetof(SoftmaxState, largest)};
  const Address sums_place = {Pointer::states, offsetof(SoftmaxState, sums)};
  builder.loop(kEachGroup);
  std::vector<Value> values;
  for (int position = 0; position < variant.tile; position += lanes)
    values.push_back(take_score(builder, variant, position));

  const Value before = builder.load(Op::load_state, largest_place);
  const Value largest = builder(
      Op::max_float, before, largest_in_every_lane(builder, fold(builder, Op::max_float, values)));
  builder.store(largest_place, largest);
  const auto weight_of = [&](Value score) {
    return exponential(builder, builder(Op::subtract_float, score, largest));
  };
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] = weight_of(values[i]);
    builder.store({Pointer::probabilities, 4 * i * lanes}, values[i]);
  }
  const Value factor = weight_of(before);
  builder.store({Pointer::states, offsetof(SoftmaxState, factor)}, factor);
  const Value added = fold(builder, Op::add_float, values);
  builder.store(sums_place,
                builder(Op::multiply_add, added, factor, builder.load(Op::load_state, sums_place)));

  builder.advance(Pointer::scores, 4 * kPanelRows);
  builder.advance(Pointer::probabilities, 4 * variant.tile);
  builder.advance(Pointer::states, sizeof(SoftmaxState));
  if (variant.biased) builder.advance(Pointer::biases, 4 * variant.tile);
  builder.end_loop();
}

}  // namespace qj
