// The two floats of 16 bits. Narrowing rounds to the nearest, with ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace qj {

inline float half_to_float(std::uint32_t code) {
  const std::uint32_t magnitude = code & 0x7FFF;
  float value = magnitude == 0x7C00 ? INFINITY : NAN;
  if (magnitude < 0x7C00) value = std::bit_cast<float>((magnitude << 13) + (112U << 23));
  if (magnitude < 0x0400) value = static_cast<float>(magnitude) * 0x1p-24F;
  return (code & 0x8000) != 0 ? -value : value;
}

inline std::uint16_t float_to_half(float value) {
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 0x1p16F) return sign | 0x7C00;
  if (magnitude < 0x1p-14F) return sign | std::lrint(magnitude * 0x1p24F);
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  return sign | ((bits + 0xFFF + ((bits >> 13) & 1) - (112U << 23)) >> 13);
}

inline float bfloat_to_float(std::uint32_t code) { return std::bit_cast<float>(code << 16); }

inline std::uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & INT32_MAX) > 0x7F800000;
  return (is_nan ? bits | 1U << 22 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

}  // namespace qj
