// Rows of x or y, in the caller's memory and in any of the float types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/half.hpp"

namespace qj {

// The values are those of qj_float_type.
enum class FloatType { f32, f16, bf16 };

constexpr int bytes_of(FloatType type) { return type == FloatType::f32 ? 4 : 2; }

inline float float_at(FloatType type, const std::byte* values, std::int64_t index) {
  if (type == FloatType::f32) return reinterpret_cast<const float*>(values)[index];
  const std::uint16_t code = reinterpret_cast<const std::uint16_t*>(values)[index];
  return type == FloatType::f16 ? half_to_float(code) : bfloat_to_float(code);
}

template <class Byte>
struct FloatRows {
  Byte* data = nullptr;
  FloatType type = FloatType::f32;
  std::int64_t stride = 0;  // in elements

  Byte* at(std::int64_t row, std::int64_t column) const {
    return data + (row * stride + column) * bytes_of(type);
  }
  FloatRows from_row(std::int64_t row) const { return {at(row, 0), type, stride}; }
};

using InputRows = FloatRows<const std::byte>;
using OutputRows = FloatRows<std::byte>;

}  // namespace qj
