#pragma once

#include <cfloat>
#include <cmath>

namespace qj {

// The one tolerance of every cross-check, for rounding_error.
inline constexpr double kTolerance = 4e-6;

// The error of a sum, relative to `magnitude`: the same sum with every term made positive.
inline double rounding_error(double actual, double expected, double magnitude) {
  // Whether an infinite term gives infinity or NaN depends on the order of the additions.
  if (!std::isfinite(actual) && !(std::abs(expected) <= FLT_MAX)) return 0;
  // Subnormal terms have an absolute error.
  const double error = std::abs(actual - expected) / (magnitude + FLT_MIN / kTolerance);
  return std::isnan(error) ? HUGE_VAL : error;
}

}  // namespace qj
