#include "jit/attention/scores.hpp"

#include <cmath>
#include <cstddef>
#include <numbers>

namespace qj {
namespace {

// e^x = power * (1 / kLeastWeight + excess), for x up to 0. A NaN stays one.
struct Exponential {
  Value power;
  Value excess;
};

// With x * log2(e) = n + f, a series gives 2^f, and 2^n is built from its bits. That
// power is offset so that it becomes zero just under kLeastWeight.
Exponential exponential_parts(Builder& builder, Value x, int degree) {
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
  Value series = coefficient(degree);
  for (int k = degree - 1; k > 0; --k)
    series = builder(Op::scale_add, series, fraction, coefficient(k));
  return {builder.shift(Op::shift_left32, rounded, 23),
          builder(Op::multiply_float, series, fraction)};
}

// From e^(-2|x|) - 1, which keeps its precision near zero.
Value hyperbolic_tangent(Builder& builder, Value x) {
  const Value sign = builder.splat_float(-0.0F);
  const Value negative = builder(Op::bit_or, x, sign);
  const auto [power, excess] =
      exponential_parts(builder, builder(Op::add_float, negative, negative), kExactDegree);
  const Value whole =
      builder(Op::scale_add, builder.splat_float(1 / kLeastWeight), power, builder.splat_float(-1));
  const Value less_one = builder(Op::multiply_add, whole, power, excess);
  const Value of_negative =
      builder(Op::divide_float, less_one, builder(Op::add_float, less_one, builder.splat_float(2)));
  return builder(Op::bit_xor, of_negative, builder(Op::and_not, x, sign));
}

}  // namespace

Value score_of(Builder& builder, const AttentionVariant& variant, Value dot, Value scale,
               const Address& bias_place) {
  Value bias = kNoValue;
  if (variant.biased) {
    bias = builder.load(Op::load, bias_place);
    dot = builder(Op::and_not, builder(Op::equal32, bias, builder.splat_float(-INFINITY)), dot);
  }
  if (variant.capped) {
    dot = hyperbolic_tangent(builder, builder(Op::multiply_float, dot, scale));
    scale = builder.load(Op::broadcast, {Pointer::settings, offsetof(ScoreSettings, cap)});
  }
  return variant.biased ? builder(Op::scale_add, dot, scale, bias)
                        : builder(Op::multiply_float, dot, scale);
}

Value exponential(Builder& builder, Value x, int degree) {
  const auto [power, excess] = exponential_parts(builder, x, degree);
  return builder(Op::multiply_float, power,
                 builder(Op::add_float, excess, builder.splat_float(1 / kLeastWeight)));
}

}  // namespace qj
