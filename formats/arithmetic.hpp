#pragma once

#include <cstdint>

#include "formats/error.hpp"

namespace qj {

inline constexpr int kLineBytes = 64;  // in a cache

inline void prefetch(const void* start, std::int64_t bytes) {
  for (std::int64_t i = 0; i < bytes; i += kLineBytes)
    __builtin_prefetch(static_cast<const char*>(start) + i);
}

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

constexpr std::uint32_t low_mask(int bits) { return bits >= 32 ? ~0U : (1U << bits) - 1; }

// a * b + c for sizes that come from outside.
inline std::uint64_t checked_size(std::uint64_t a, std::uint64_t b, std::uint64_t c = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    fail(Fault::argument, "a size of {} x {} overflows 63 bits; check the shape and strides", a, b);
  }
  return result;
}

}  // namespace qj
