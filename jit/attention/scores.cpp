#include "jit/attention/scores.hpp"

#include <cmath>
#include <cstddef>
#include <numbers>
#include <vector>

#include "formats/range.hpp"

namespace qj {
namespace {

// (2^f - 1) / f, from the constant term on, for f within a half of 0.
std::vector<double> series_of(Precision precision) {
  // These have the least greatest error.
  if (precision == Precision::of_words) return {0.6932829, 0.2422110, 0.0550088};
  std::vector<double> terms;
  for (int k = 1; k <= 6; ++k) terms.push_back(std::pow(std::numbers::ln2, k) / std::tgamma(k + 1));
  return terms;
}

// e^x = power * (1 / kLeastWeight + series * fraction), for x up to 0. A NaN stays one.
struct Exponential {
  Value power;
  Value series;
  Value fraction;
};

// With x * log2(e) = n + f, a series gives 2^f, and 2^n is built from its bits. That power is
// offset so that it becomes zero just under kLeastWeight. Each is a long chain of dependencies, so
// they all take one operation before any takes the next.
std::vector<Exponential> exponential_parts(Builder& builder, std::span<const Value> xs,
                                           Precision precision) {
  constexpr float kLowest = -64;
  const Value lowest = builder.splat_float(kLowest * std::numbers::ln2_v<float>);
  const Value rounder = builder.splat_float(0x1.8p23F - kLowest);
  const Value to_binary = builder.splat_float(std::numbers::log2e_v<float>);
  const std::vector<double> terms = series_of(precision);
  const auto term = [&](std::size_t k) {
    return builder.splat_float(static_cast<float>(terms[k] / kLeastWeight));
  };

  std::vector<Exponential> all;
  for (const Value x : xs)
    all.push_back(
        {.series = term(terms.size() - 1), .fraction = builder(Op::max_float, lowest, x)});
  for (Exponential& e : all) e.power = builder(Op::multiply_add, rounder, e.fraction, to_binary);
  for (Exponential& e : all)
    e.fraction = builder(Op::scale_add, e.fraction, to_binary,
                         builder(Op::subtract_float, rounder, e.power));
  for (std::size_t k = terms.size() - 1; k-- > 0;) {
    for (Exponential& e : all) e.series = builder(Op::scale_add, e.series, e.fraction, term(k));
  }
  for (Exponential& e : all) e.power = builder.shift(Op::shift_left32, e.power, 23);
  return all;
}

// From e^(-2|x|) - 1, which keeps its precision near zero.
Value hyperbolic_tangent(Builder& builder, Value x) {
  const Value sign = builder.splat_float(-0.0F);
  const Value negative = builder(Op::bit_or, x, sign);
  const Value doubled = builder(Op::add_float, negative, negative);
  const auto [power, series, fraction] =
      exponential_parts(builder, {&doubled, 1}, Precision::exact)[0];
  const Value excess = builder(Op::multiply_float, series, fraction);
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

void exponentiate(Builder& builder, std::span<Value> values, Precision precision) {
  // Each needs three registers.
  for_parts({0, std::ssize(values)}, builder.target().registers() / 4, [&](Range part) {
    auto result = values.begin() + part.first;
    for (const auto [power, series, fraction] :
         exponential_parts(builder, values.subspan(part.first, part.size()), precision)) {
      *result++ =
          builder(Op::multiply_float, power,
                  builder(Op::scale_add, series, fraction, builder.splat_float(1 / kLeastWeight)));
    }
  });
}

}  // namespace qj
