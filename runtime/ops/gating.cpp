#include "runtime/ops/gating.hpp"

#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>

namespace qj {
namespace {

using FourFloats [[gnu::vector_size(16)]] = float;
using FourWords [[gnu::vector_size(16)]] = std::uint32_t;

FourFloats magnitude(FourFloats x) {
  return std::bit_cast<FourFloats>(std::bit_cast<FourWords>(x) & 0x7FFFFFFFU);
}

// The coefficients begin with the highest power's.
FourFloats polynomial(FourFloats x, float highest, auto... others) {
  FourFloats sum = FourFloats{} + highest;
  ((sum = sum * x + others), ...);
  return sum;
}

// For x of at most about zero. What would be subnormal becomes zero.
FourFloats exponential(FourFloats x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves a biased exponent in the low bits
  const FourFloats shifted = x * std::numbers::log2e_v<float> + kRounder;
  const FourFloats n = shifted - kRounder;
  // ln 2 in two parts, the first of which multiplies exactly.
  const FourFloats rest = x - n * 0x1.62E4p-1F - n * 0x1.7F7D1Cp-20F;
  const FourFloats power =
      polynomial(rest, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F) *
      std::bit_cast<FourFloats>(std::bit_cast<FourWords>(shifted) << 23);
  return x < -87.0F ? FourFloats{} : power;
}

FourFloats sigmoid(FourFloats x) {
  const FourFloats small = exponential(-magnitude(x));
  return (x < 0.0F ? small : FourFloats{} + 1.0F) / (1.0F + small);
}

// By the fit for erfc in Numerical Methods, whose relative error stays under 1.2e-7.
FourFloats normal_distribution(FourFloats x) {
  const FourFloats z = magnitude(x) * (1 / std::numbers::sqrt2_v<float>);
  const FourFloats t = 2.0F / (2.0F + z);
  const FourFloats fit =
      polynomial(t, 0.17087277F, -0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F, -0.18628806F,
                 0.09678418F, 0.37409196F, 1.00002368F, -1.26551223F);
  const FourFloats tail = 0.5F * t * exponential(fit - z * z);
  return x < 0.0F ? tail : 1.0F - tail;
}

template <class Factor>
void scale_by(std::span<float> values, Factor factor) {
  for (std::size_t i = 0; i < values.size(); i += 4) {
    FourFloats x;
    std::memcpy(&x, &values[i], sizeof x);
    x *= factor(x);
    std::memcpy(&values[i], &x, sizeof x);
  }
}

}  // namespace

void apply_gating(Gating gating, std::span<float> values) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  if (gating == Gating::silu) scale_by(values, [](FourFloats x) { return sigmoid(x); });
  if (gating == Gating::gelu) scale_by(values, [](FourFloats x) { return normal_distribution(x); });
  if (gating == Gating::gelu_tanh) {
    scale_by(values, [](FourFloats x) { return sigmoid(kSlope * (x + 0.044715F * x * x * x)); });
  }
}

}  // namespace qj
