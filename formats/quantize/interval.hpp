#pragma once

#include <algorithm>

namespace qj {

struct Interval {
  double low = 0;
  double high = 0;

  double clamp(double value) const { return std::min(std::max(value, low), high); }
  bool is_point() const { return low == high; }
  bool has_sign_of(double value) const { return value < 0 ? low < 0 : high > 0; }
  bool has_both_signs() const { return low < 0 && high > 0; }
  // Its part on one side of zero.
  Interval towards(double sign) const {
    return sign < 0 ? Interval{low, std::min(high, 0.0)} : Interval{std::max(low, 0.0), high};
  }
  Interval including(Interval other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  double extreme() const { return -low > high ? low : high; }
  double magnitude() const { return std::max(-low, high); }
};

inline Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

// What `given` must be multiplied by to give `wanted`; 0 if nothing would do.
inline double ratio(double wanted, double given) { return given == 0 ? 0 : wanted / given; }

}  // namespace qj
